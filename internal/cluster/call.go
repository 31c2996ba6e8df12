package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/internal/move"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// operation is a function of schema pgshard that takes and returns JSON.
type operation string

// The operations that run with the rights of whoever's connection it is.
const (
	opFindRows  operation = "find_rows"
	opOwns      operation = "owns"
	opTemporary operation = "describe_temporary"
)

// The operations that need a superuser's rights.
const (
	opChangesSince  operation = "changes_since"
	opOwnChanges    operation = "own_changes"
	opLogChange     operation = "log_change"
	opSetNotice     operation = "set_notice"
	opDescribe      operation = "describe"
	opBuiltins      operation = "describe_builtins"
	opEstimates     operation = "estimates"
	opRoster        operation = "roster"
	opDeclareLayout operation = "declare_layout"
	opSetMember     operation = "set_member"
	opDropMember    operation = "drop_member"
	opSetGroup      operation = "set_group"
	opSetRecords    operation = "set_records"
	opSetFences     operation = "set_fences"
	opHashKeys      operation = "hash_keys"
	opSetMove       operation = "set_move"
	opLogSwitch     operation = "log_switch"
	opSizes         operation = "sizes"
	opObstacle      operation = "obstacle"
)

func (op operation) privileged() bool {
	return !slices.Contains([]operation{opFindRows, opOwns, opTemporary}, op)
}

// caller runs operations on nodes: as the service role, or in a client's transaction.
type caller interface {
	call(ctx context.Context, node member, op operation, args []byte) (answer []byte, err error)
}

// call runs an operation and decodes its answer.
func call[Answer any](ctx context.Context, via caller, node member, op operation, args any) (answer Answer, err error) {
	request, err := json.Marshal(args)
	if err != nil {
		return answer, err
	}
	reply, err := via.call(ctx, node, op, request)
	if err != nil {
		return answer, err
	}
	return answer, json.Unmarshal(reply, &answer)
}

// do runs an operation that has no answer.
func do(ctx context.Context, via caller, node member, op operation, args any) error {
	_, err := call[struct{}](ctx, via, node, op, args)
	return err
}

// runQuery bounds the wait for locks: deparsing a view locks its tables.
const runQuery = "SELECT pgshard.run($1, $2) FROM set_config('lock_timeout', '1s', true)"

// call runs an operation as the service role, in a transaction of its own.
func (t *nodeTable) call(ctx context.Context, node member, op operation, args []byte) (answer []byte, err error) {
	n, err := t.usable(node.Name)
	if err != nil {
		return nil, err
	}
	err = n.service.QueryRow(ctx, runQuery, op, args).Scan(&answer)
	return answer, n.blame(err)
}

// txCaller runs operations as the service role, inside a transaction on several nodes.
type txCaller struct{ *move.Tx }

func (tx txCaller) call(ctx context.Context, node member, op operation, args []byte) (answer []byte, err error) {
	err = tx.Conn(node.ID).QueryRow(ctx, "SELECT pgshard.run($1, $2)", op, args).Scan(&answer)
	return answer, err
}

// Asker runs the proxy's own queries on a client's connections, inside its transaction.
type Asker interface {
	// Ask returns the one value that sql gives. Both are ASCII.
	Ask(ctx context.Context, node catalog.NodeID, sql string) (string, error)
}

// clientCaller runs operations in a client's transaction, and signs those that need it.
type clientCaller struct {
	asker  Asker
	secret []byte
	// xids holds the transaction's id on each node, once it is known.
	xids map[catalog.NodeID]string
}

func (c *clientCaller) call(ctx context.Context, node member, op operation, args []byte) ([]byte, error) {
	encoded := base64.StdEncoding.EncodeToString(args)
	sql := fmt.Sprintf("SELECT pgshard.call('%s', '%s')", op, encoded)
	if op.privileged() {
		signature, err := c.sign(ctx, node.ID, string(op)+" "+encoded)
		if err != nil {
			return nil, err
		}
		sql = fmt.Sprintf("SELECT pgshard.call_signed('%s', '%s', '%x')", op, encoded, signature)
	}
	answer, err := c.asker.Ask(ctx, node.ID, sql)
	if err != nil {
		return nil, err
	}
	return base64.StdEncoding.DecodeString(answer)
}

// sign computes what pgshard.call_signed expects. Stock Postgres has no HMAC,
// so this nests two keyed hashes as HMAC does.
func (c *clientCaller) sign(ctx context.Context, node catalog.NodeID, request string) ([]byte, error) {
	if c.xids[node] == "" {
		xid, err := c.asker.Ask(ctx, node, "SELECT pg_catalog.pg_current_xact_id()")
		if err != nil {
			return nil, err
		}
		c.xids[node] = xid
	}
	inner := sha256.Sum256(slices.Concat(c.secret, []byte(c.xids[node]+" "+request)))
	outer := sha256.Sum256(slices.Concat(c.secret, inner[:]))
	return outer[:], nil
}

func isLockTimeout(err error) bool { return pgerr.Is(err, pgerr.LockNotAvailable) }
