package txn

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

const (
	checkConstraints = "SET CONSTRAINTS ALL IMMEDIATE"
	prepareTag       = "PREPARE TRANSACTION"
	enterTableGate   = "CALL pgshard.enter_gate()"
)

// commit is one run of Commit.
type commit struct {
	c      *Coordinator
	name   name
	secret string
	// quoted is the name as an SQL literal.
	quoted string

	decider *part
	// others are the writers that prepare, in the order of their nodes.
	others  []*part
	readers []*part

	// unguarded is set while the commit may be one that only this proxy's readers can see coming.
	unguarded atomic.Bool
	awaited   awaited
}

// Commit commits all of the branches or none, and ends each whatever happens:
// its connection is then outside any transaction, or abandoned. Each branch must
// be in a transaction block that has not failed. If several have the role
// MustDecide, the first decides, and Postgres says whether the rest can prepare.
//
// An error means that nothing was committed, unless its SQLSTATE is 08007. Once
// the nodes have been told to commit, ctx no longer has any effect.
func (c *Coordinator) Commit(ctx context.Context, branches []Branch) error {
	t := &commit{c: c, secret: rand.Text()}
	t.name = name{cluster: c.setup.Load().cluster, id: idOf(t.secret)}
	c.commits.add(t.name.id, t)
	defer c.commits.remove(t.name.id)

	t.cast(branches)
	var err error
	switch {
	case t.decider == nil:
	case len(t.others) == 0:
		err = t.commitAlone()
	default:
		err = t.commitAcross(ctx)
	}
	if err != nil {
		t.rollBack()
		return err
	}
	// Readers end last, since their locks may be what protects the writes. The
	// outcome is settled, and a reader that fails has nothing to lose.
	_ = t.exchange("COMMIT", "COMMIT", t.readers...)
	return nil
}

// cast gives each branch its part. Of the branches with the strongest role, the first decides.
func (t *commit) cast(branches []Branch) {
	parts := make([]part, len(branches))
	for i, b := range branches {
		p := &parts[i]
		p.Branch = b
		if b.Role() == Reader {
			t.readers = append(t.readers, p)
			continue
		}
		t.others = append(t.others, p)
		t.name.writers |= b.Node().Set()
	}
	if len(t.others) == 0 {
		return
	}
	t.decider = slices.MaxFunc(t.others, func(a, b *part) int { return cmp.Compare(a.Role(), b.Role()) })
	t.name.decider, t.name.deciderPID = t.decider.Node(), t.decider.PID()
	t.others = slices.DeleteFunc(t.others, func(p *part) bool { return p == t.decider })
	slices.SortFunc(t.others, func(a, b *part) int { return cmp.Compare(a.Node(), b.Node()) })
}

// commitAlone commits the only writer. There is no decision to read if its reply is lost.
func (t *commit) commitAlone() error {
	err := t.exchange("COMMIT", "COMMIT", t.decider)
	if t.decider.state == lost {
		t.c.stats.unknown.Add(1)
		return errUnknown(t.c.nameOf(t.name.decider), t.decider.err)
	}
	return err
}

// commitAcross runs the four steps. docs/transactions.md says why their order is safe.
func (t *commit) commitAcross(ctx context.Context) error {
	t.quoted = sqltext.Literal(t.name.String())
	if err := t.c.await(ctx, t.name.writers, (*node).committable); err != nil {
		return err
	}
	if err := t.openDecision(); err != nil {
		return err
	}

	// The flag rises first, so that a lease cannot be shared behind this commit's back.
	t.unguarded.Store(true)
	tenure := t.c.tenure(t.name.writers)
	t.unguarded.Store(tenure.alone)
	if err := t.prepare(!tenure.alone); err != nil {
		return err
	}

	// A proxy that takes over these nodes after this check will find them prepared.
	if err := t.c.await(ctx, t.name.writers, (*node).committable); err != nil {
		return err
	}
	if tenure.alone && t.c.tenure(t.name.writers).terms != tenure.terms {
		return pgerr.New(pgerr.SerializationFailure,
			"the transaction was rolled back: the proxy's lease on a node changed during the commit", hintRetry)
	}

	turn := t.c.gate.enterToCommit(t.name)
	defer t.c.gate.leave(turn)
	if err := t.decide(); err != nil {
		return err
	}
	t.finish()
	t.c.stats.commits.Add(1)
	return nil
}

// openDecision is step 1. With more than one writer to prepare, all of them run
// their constraints now, so that a transaction with a prepared part never waits
// for a row and cannot be in a deadlock.
func (t *commit) openDecision() error {
	writers := strconv.FormatInt(int64(t.name.writers), 10) //nolint:gosec // The bits are what is stored.
	t.decider.Send(checkConstraints + "; CALL pgshard.decide('" + t.secret + "', " + writers + ")")
	var err error
	if len(t.others) > 1 {
		err = t.exchange(checkConstraints, "SET CONSTRAINTS", t.others...)
	}
	if own := t.receive(t.decider, "CALL"); own != nil {
		return withHint(own, pgerr.ReadOnlyTransaction, hintReadOnly)
	}
	return err
}

// prepare is step 2. A guarded commit locks the gate table, and so goes from node
// to node in the order in which readers lock it.
func (t *commit) prepare(guarded bool) error {
	sql := prepareTag + " " + t.quoted
	var err error
	if guarded {
		for i := 0; i < len(t.others) && err == nil; i++ {
			err = t.exchange(checkConstraints+"; "+enterTableGate+"; "+sql, prepareTag, t.others[i])
		}
	} else {
		err = t.exchange(sql, prepareTag, t.others...)
	}
	return withHint(err, pgerr.NotSupported, hintDecide)
}

// decide is step 3, the commit point.
func (t *commit) decide() error {
	if err := t.exchange("COMMIT", "COMMIT", t.decider); err != nil {
		return t.learnDecision(err)
	}
	return nil
}

// learnDecision finds out what became of a COMMIT that was not acknowledged.
func (t *commit) learnDecision(failure error) error {
	ctx, cancel := context.WithTimeout(t.c.lifetime, serviceTimeout)
	defer cancel()
	outcome := t.c.readDecision(ctx, t.name, true)
	for outcome == undecided && sleep(ctx, retryPause, nil) {
		outcome = t.c.readDecision(ctx, t.name, true)
	}

	switch outcome {
	case committed:
		return nil
	case aborted:
		t.c.gate.settle(t.name.id, t.name.writers)
		// Another proxy may have finished the commit and forgotten its decision.
		// Only a part that is still prepared proves that there never was one.
		if t.endPrepared(aborted) != 0 {
			return failure
		}
	case undecided:
		for _, p := range t.others {
			t.leaveToRecovery(p)
		}
	}
	t.c.stats.unknown.Add(1)
	return errUnknown(t.c.nameOf(t.name.decider), cmp.Or(t.decider.err, failure))
}

// finish is step 4. The transaction is durable, so no failure here reaches the
// client: the gate stays shut for what is left, until recovery has finished it.
func (t *commit) finish() {
	settled := t.endPrepared(committed)
	for _, p := range t.others {
		if settled.Has(p.Node()) {
			continue
		}
		// The client's connection may be lost, or may have prepared as a SET LOCAL ROLE.
		if n := t.c.setup.Load().nodes[p.Node()]; n != nil && n.endPrepared(t.c.lifetime, t.name, committed) == nil {
			settled |= p.Node().Set()
			continue
		}
		t.c.gate.markCommitted(t.name.id)
		t.leaveToRecovery(p)
	}
	t.c.gate.settle(t.name.id, settled)
}

// endPrepared ends the prepared parts on their own connections, and returns the nodes where it did.
func (t *commit) endPrepared(o outcome) (done catalog.NodeSet) {
	verb := o.verb()
	sql := verb + " " + t.quoted
	for _, p := range t.others {
		if p.state == prepared {
			p.Send(sql)
		}
	}
	for _, p := range t.others {
		if p.state == prepared && t.receive(p, verb) == nil {
			done |= p.Node().Set()
		}
	}
	return done
}

// leaveToRecovery holds back the node's statements until recovery has had a go at the part.
func (t *commit) leaveToRecovery(p *part) {
	if p.state == prepared {
		p.state = ended
	}
	t.c.commits.remove(t.name.id)
	if n := t.c.setup.Load().nodes[p.Node()]; n != nil {
		n.setbacks.Add(1)
		n.recoverNow.ring()
	}
}

// rollBack ends whatever is still open or prepared.
func (t *commit) rollBack() {
	parts := slices.Concat(t.others, t.readers)
	if t.decider != nil {
		parts = append(parts, t.decider)
	}
	parts = slices.DeleteFunc(parts, func(p *part) bool { return p.state != open })
	if t.exchange("ROLLBACK", "ROLLBACK", parts...) != nil {
		for _, p := range parts {
			if p.state != ended {
				p.Abandon()
			}
		}
	}
	t.endPrepared(aborted)
	for _, p := range t.others {
		if p.mayLinger {
			t.leaveToRecovery(p)
		}
	}
}
