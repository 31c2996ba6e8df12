// Package move carries schema, roles and rows from node to node, over the
// service role's connections. What moves, and when, is for its caller to decide.
package move

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

// begin fixes how values are written as text, and keeps triggers, rules, foreign
// keys and fences from acting on rows that only change nodes. The short
// deadlock_timeout is what makes autovacuum give way to a lock.
const begin = `BEGIN;
SET LOCAL session_replication_role = replica; SET LOCAL row_security = off; SET LOCAL jit = off;
SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL IntervalStyle = iso_8601; SET LOCAL extra_float_digits = 3;
SET LOCAL xmloption = content; SET LOCAL array_nulls = on; SET LOCAL lc_monetary = 'C';
SET LOCAL deadlock_timeout = '5ms'; SET LOCAL lock_timeout = %d; SET LOCAL idle_in_transaction_session_timeout = %d`

// Limits bound how long a Tx can keep others waiting.
type Limits struct {
	// Lock is the longest wait for a lock.
	Lock time.Duration
	// Idle ends the transaction on a node if its proxy falls silent.
	Idle time.Duration
}

// Tx is one transaction on several nodes.
type Tx struct {
	nodes    catalog.NodeSet
	branches [catalog.MaxNodes]*branch
}

// Begin opens a transaction on each of nodes. The caller must Close it.
func Begin(ctx context.Context, nodes catalog.NodeSet, service func(catalog.NodeID) *pgxpool.Pool, limits Limits) (*Tx, error) {
	tx := &Tx{nodes: nodes}
	err := tx.each(nodes, func(node catalog.NodeID) error {
		conn, err := service(node).Acquire(ctx)
		if err != nil {
			return err
		}
		tx.branches[node] = &branch{node: node, lent: conn, conn: conn.Conn().PgConn()}
		_, err = conn.Exec(ctx, fmt.Sprintf(begin, limits.Lock.Milliseconds(), limits.Idle.Milliseconds()))
		return err
	})
	if err != nil {
		tx.Close()
		return nil, err
	}
	return tx, nil
}

func (tx *Tx) each(nodes catalog.NodeSet, work func(catalog.NodeID) error) error {
	var group errgroup.Group
	for node := range nodes.All() {
		group.Go(func() error { return work(node) })
	}
	return group.Wait()
}

// Conn returns the transaction's connection to a node.
func (tx *Tx) Conn(node catalog.NodeID) *pgx.Conn { return tx.branches[node].lent.Conn() }

// LockMode is one of Postgres's table lock modes.
type LockMode string

// The modes that a move uses.
const (
	// AgainstWriters lets only plain reads through.
	AgainstWriters LockMode = "EXCLUSIVE"
	AgainstAll     LockMode = "ACCESS EXCLUSIVE"
)

// Lock locks the tables on every node.
func (tx *Tx) Lock(ctx context.Context, tables []catalog.Name, mode LockMode) error {
	names := make([]string, len(tables))
	for i, table := range tables {
		names[i] = "ONLY " + table.SQL()
	}
	sql := fmt.Sprintf("LOCK %s IN %s MODE", strings.Join(names, ", "), mode)
	return tx.each(tx.nodes, func(node catalog.NodeID) error {
		_, err := tx.Conn(node).Exec(ctx, sql)
		return err
	})
}

// Commit commits on every node or on none.
func (tx *Tx) Commit(ctx context.Context, coordinator *txn.Coordinator) error {
	var branches []txn.Branch
	for node := range tx.nodes.All() {
		branches = append(branches, tx.branches[node])
	}
	return coordinator.Commit(ctx, branches)
}

// Close rolls back what was not committed, and returns the connections.
func (tx *Tx) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for node, b := range tx.branches {
		if b == nil {
			continue
		}
		if !b.conn.IsBusy() && b.conn.TxStatus() != 'I' {
			_ = b.conn.Exec(ctx, "ROLLBACK").Close() // the pool closes a connection that is not idle
		}
		b.lent.Release()
		tx.branches[node] = nil
	}
}

// branch lets the coordinator commit a service connection's transaction.
type branch struct {
	node catalog.NodeID
	lent *pgxpool.Conn
	conn *pgconn.PgConn
	// pgconn has one query in flight at a time, so the others are queued.
	running *pgconn.MultiResultReader
	queued  []string
}

func (b *branch) Node() catalog.NodeID { return b.node }
func (b *branch) PID() uint32          { return b.conn.PID() }
func (b *branch) Role() txn.BranchRole { return txn.Writer }
func (b *branch) Abandon()             { _ = b.conn.Conn().Close() }

func (b *branch) Send(sql string) {
	b.queued = append(b.queued, sql)
	b.startNext()
}

func (b *branch) startNext() {
	if b.running == nil && len(b.queued) > 0 {
		b.running, b.queued = b.conn.Exec(context.Background(), b.queued[0]), b.queued[1:]
	}
}

func (b *branch) Wait() (tag string, err error) {
	results, err := b.running.ReadAll()
	b.running = nil
	defer b.startNext()
	if _, refused := errors.AsType[*pgconn.PgError](err); err != nil && (!refused || b.conn.IsClosed()) {
		return "", fmt.Errorf("%w: %v", txn.ErrLost, err) //nolint:errorlint // a FATAL is no answer to the query
	}
	if err == nil && len(results) > 0 {
		tag = results[len(results)-1].CommandTag.String()
	}
	return tag, err
}
