package txn

import (
	"fmt"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// part is a branch and how far it has come.
type part struct {
	Branch
	state partState
	// mayLinger is set if the node may hold a prepared transaction that the connection cannot end.
	mayLinger bool
	// err is why the part is lost.
	err error
}

type partState uint8

const (
	open partState = iota
	prepared
	ended
	lost
)

// exchange sends sql to all of the parts at once, and returns the first failure.
func (t *commit) exchange(sql, tag string, parts ...*part) (first error) {
	for _, p := range parts {
		p.Send(sql)
	}
	for _, p := range parts {
		if err := t.receive(p, tag); first == nil {
			first = err
		}
	}
	return first
}

// receive reads the reply to the statement with that tag.
func (t *commit) receive(p *part, want string) error {
	t.awaited.set(p.Branch, time.Now())
	tag, err := p.Wait()
	t.awaited.set(nil, time.Time{})

	switch _, refused := refusal(err); {
	case err != nil && !refused:
		p.Abandon()
		p.state, p.err, p.mayLinger = lost, err, p.state == prepared || want == prepareTag
		return errRolledBack(t.c.nameOf(p.Node()), err)
	case p.state == prepared:
		p.state, p.mayLinger = ended, err != nil
	case tag == prepareTag:
		p.state = prepared
	case tag == "COMMIT", tag == "ROLLBACK":
		p.state = ended
	}
	// A failed transaction answers COMMIT and PREPARE with ROLLBACK, and no error.
	if err == nil && tag != want {
		return pgerr.New(pgerr.InFailedTransaction,
			fmt.Sprintf("the transaction was rolled back: its part on node %q had failed", t.c.nameOf(p.Node())), hintRetry)
	}
	return err
}
