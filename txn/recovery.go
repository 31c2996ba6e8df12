package txn

import (
	"context"
	"maps"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/zap"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

const (
	// retryPause separates tries at something that a client is waiting for.
	retryPause = 20 * time.Millisecond
	// busyPause separates tries at something that others may be working on.
	busyPause = 200 * time.Millisecond
	// abandonedAge is the age at which a prepared transaction's open decider is ended.
	abandonedAge = 3 * time.Second
)

// outcome is what became of a transaction.
type outcome uint8

const (
	undecided outcome = iota
	committed
	aborted
)

// verb is the statement, and its tag, that ends a prepared transaction in this way.
func (o outcome) verb() string {
	if o == committed {
		return "COMMIT PREPARED"
	}
	return "ROLLBACK PREPARED"
}

// leftover is a transaction that was found prepared.
type leftover struct {
	name
	prepared time.Time
}

// InDoubt is a prepared transaction that its commit has left behind on a node.
type InDoubt struct {
	Name, Node, Decider string
	Age                 time.Duration
}

// InDoubt lists what recovery has tried to finish and could not.
func (c *Coordinator) InDoubt() []InDoubt {
	var list []InDoubt
	s := c.setup.Load()
	for id := range s.members.All() {
		for _, l := range *s.nodes[id].leftovers.Load() {
			list = append(list, InDoubt{l.String(), s.nodes[id].Name, c.nameOf(l.decider), time.Since(l.prepared)})
		}
	}
	return list
}

// keepRecovering finishes what any proxy has left prepared on one node.
func (c *Coordinator) keepRecovering(ctx context.Context, n *node) {
	for {
		pause := c.setup.Load().RecoveryInterval
		stamp := n.stamp()
		if n.lease.Load().standing != absent {
			thorough := n.recovered.Load() != stamp
			clean, err := c.recoverNode(ctx, n, thorough)
			if err != nil {
				c.log.Debug("cannot list prepared transactions", zap.String("node", n.Name), zap.Error(err))
			} else if thorough {
				n.recovered.Store(stamp)
				c.changed.fire()
			}
			if !clean {
				pause = min(pause, busyPause)
			}
		}
		if !sleep(ctx, pause, n.recoverNow) {
			return
		}
	}
}

// recoverNode makes one pass, and reports whether it left nothing behind.
//
// A thorough pass follows a gap in what this proxy knows of the node. It takes
// every transaction that it finds for a hazard. Other passes leave young ones
// to the proxies that are committing them.
func (c *Coordinator) recoverNode(ctx context.Context, n *node, thorough bool) (clean bool, err error) {
	// A hazard was prepared before the listing, so if it is not listed it has ended.
	hazards := c.gate.pendingOn(n.ID)
	found, err := c.listPrepared(ctx, n)
	if err != nil {
		return false, err
	}
	gone := maps.Clone(hazards)
	var stuck []leftover
	var silent catalog.NodeSet
	clean = true
	for _, l := range found {
		delete(gone, l.id)
		switch {
		case c.commits.has(l.id):
		case !thorough && time.Since(l.prepared) < busyPause:
			clean = false
		case !c.recoverOne(ctx, n, l, hazards[l.id], &silent):
			clean, stuck = false, append(stuck, l)
			if thorough {
				c.gate.suspect(l.name, n.ID)
			}
		}
	}
	for id := range gone {
		c.gate.settle(id, n.ID.Set())
	}
	n.leftovers.Store(&stuck)
	return clean, nil
}

// recoverOne reports whether it ended the transaction. Deciders that prove slow
// to answer are added to silent, and not asked again in this pass.
func (c *Coordinator) recoverOne(ctx context.Context, n *node, l leftover, o outcome, silent *catalog.NodeSet) bool {
	if o == undecided && !silent.Has(l.decider) {
		asked := time.Now()
		abandoned := n.lease.Load().standing == alone || time.Since(l.prepared) >= abandonedAge
		if o = c.readDecision(ctx, l.name, abandoned); time.Since(asked) >= serviceTimeout {
			*silent |= l.decider.Set()
		}
	}
	if o == undecided || n.endPrepared(ctx, l.name, o) != nil {
		return false
	}
	c.gate.settle(l.id, n.ID.Set())
	c.stats.recovered.Add(1)
	c.log.Info("recovered a prepared transaction",
		zap.String("node", n.Name), zap.Stringer("name", l.name), zap.Bool("committed", o == committed))
	return true
}

func (c *Coordinator) listPrepared(ctx context.Context, n *node) ([]leftover, error) {
	type row struct {
		Name string
		Age  time.Duration
	}
	rows, err := query(ctx, n, pgx.RowToStructByPos[row],
		`SELECT gid, clock_timestamp() - prepared FROM pg_prepared_xacts WHERE database = current_database()`)
	var found []leftover
	for _, r := range rows {
		if name, ours := parseName(c.setup.Load().cluster, r.Name); ours {
			found = append(found, leftover{name, time.Now().Add(-r.Age)})
		}
	}
	return found, err
}

// readDecision asks the deciding node. If endDecider is set, a decider that is
// still open is ended, so that the next reading gets an answer.
func (c *Coordinator) readDecision(ctx context.Context, t name, endDecider bool) outcome {
	n := c.setup.Load().nodes[t.decider]
	if n == nil || n.lease.Load().failure != nil {
		return undecided
	}
	answer, err := query(ctx, n, pgx.RowTo[*bool],
		`SELECT pgshard.read_decision($1, $2, $3)`, t.id[:], t.deciderPID, endDecider)
	switch {
	case err != nil:
		c.log.Debug("cannot read a decision", zap.String("node", n.Name), zap.Error(err))
		return undecided
	case answer[0] == nil:
		return undecided
	case *answer[0]:
		return committed
	default:
		return aborted
	}
}

// endPrepared succeeds once the transaction has ended, whoever ended it.
func (n *node) endPrepared(ctx context.Context, t name, o outcome) error {
	ctx, cancel := context.WithTimeout(ctx, serviceTimeout)
	defer cancel()
	for {
		err := n.exec(ctx, o.verb()+" "+sqltext.Literal(t.String()))
		if pgerr.Is(err, pgerr.UndefinedObject) {
			return nil
		}
		// NotReady means that another backend is ending it at this moment.
		if !pgerr.Is(err, pgerr.NotReady) || !sleep(ctx, retryPause, nil) {
			return err
		}
	}
}
