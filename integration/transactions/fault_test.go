package transactions

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// The nodes of a transfer from account 2 to account 3, as indexes.
const decider, participant = 1, 2

var transferStatements = []string{"BEGIN", add(2, -1), add(3, 1), "COMMIT"}

// step is a statement of commit or recovery, known by its text and its node.
type step struct {
	name string
	node int
	text string
}

var (
	commitSteps = []step{
		{"open the decision", decider, "CALL pgshard.decide"},
		{"prepare", participant, "PREPARE TRANSACTION"},
		{"commit", decider, "COMMIT\x00"},
		{"commit prepared", participant, "COMMIT PREPARED"},
	}
	recoverySteps = []step{
		{"list", participant, "FROM pg_prepared_xacts"},
		{"read the decision", decider, "SELECT pgshard.read_decision"},
		{"commit prepared", participant, "COMMIT PREPARED"},
		{"forget", decider, "DELETE FROM pgshard.decision"},
	}
)

// fault is what happens once a step has been caught.
type fault string

const (
	cut       fault = "cut"
	hang      fault = "hang"
	killProxy fault = "kill the proxy"
	killNode  fault = "kill the node"
)

// faulty is a cluster whose first proxy reaches each node through a relay.
type faulty struct {
	*harness.Cluster
	relays []*harness.Relay
	// transfers counts those that must have committed.
	transfers int
}

func newFaulty(t *testing.T, f fault) *faulty {
	t.Helper()
	var own localpg.Servers
	if f == killNode {
		own = pgtest.StartMany(t, 3, localpg.Options{})
	}
	c := &faulty{Cluster: harness.Prepare(t, own)}
	config := harness.Config{Nodes: c.NodeLines(), Catalog: layout, Cluster: "txn {\nrecovery_interval 300ms\n}"}
	for i := range config.Nodes {
		c.relays = append(c.relays, harness.NewRelay(t, config.Nodes[i].Addr))
		config.Nodes[i].Addr = c.relays[i].Addr
	}
	c.Proxy = c.StartProxy(t, config)
	openAccounts(t, c.Cluster, 3)
	return c
}

// inflict waits for a trap to spring, and then does its worst. What it kills, it starts again.
func (c *faulty) inflict(t *testing.T, f fault, s step, trap <-chan *harness.Link) {
	t.Helper()
	link := sprung(t, trap)
	switch f {
	case hang:
	case cut:
		link.Cut()
	case killProxy:
		c.Kill()
		link.Cut()
		c.Restart(t)
	case killNode:
		c.Nodes[s.node].Kill()
		link.Cut()
		if err := c.Nodes[s.node].Restart(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
}

func sprung(t *testing.T, trap <-chan *harness.Link) *harness.Link {
	t.Helper()
	select {
	case link := <-trap:
		return link
	case <-time.After(patience):
		t.Fatal("the step was never reached")
		return nil
	}
}

func wantNoAnswer(t *testing.T, done <-chan error) {
	t.Helper()
	if <-done == nil {
		t.Error("the client was answered before the commit had ended")
	}
}

// check reads through a proxy without waiting for recovery: the first answer that
// it gives must be right. Then nothing may be left prepared, or locked.
func (c *faulty) check(t *testing.T, proxy *harness.Proxy) {
	t.Helper()
	conn := proxy.Connect(t)
	defer conn.Close(t.Context())
	var got []int
	harness.Eventually(t, "an answer", func() bool {
		return conn.QueryRow(t.Context(), `SELECT array_agg(balance ORDER BY id) FROM accounts`).Scan(&got) == nil
	})
	if want := []int{0, -c.transfers, c.transfers}; !slices.Equal(got, want) {
		t.Fatalf("the balances are %v, want %v", got, want)
	}
	awaitOnNodes(t, c.Cluster, 0, countPrepared)
	mustRun(t, conn, transferStatements...)
	c.transfers++
}

// breakCommit breaks one step of a transfer, and checks what its client is told.
func (c *faulty) breakCommit(t *testing.T, f fault, i int, moment harness.Moment) {
	t.Helper()
	s := commitSteps[i]
	conn := c.Connect(t)
	mustRun(t, conn, transferStatements[:3]...)
	trap := c.relays[s.node].Trap(s.text, moment)
	done := start(conn, "COMMIT")
	c.inflict(t, f, s, trap)

	commits := i == 3 || i == 2 && moment == harness.BeforeReply
	if commits {
		c.transfers++
	}
	switch err := <-done; {
	case f == killProxy:
	case f == killNode && s.name == "commit" && pgerr.Is(err, pgerr.OutcomeUnknown):
	case commits && err != nil, !commits && !pgerr.Is(err, pgerr.ConnectionFailure):
		t.Fatalf("COMMIT gave %v, but committed is %v", err, commits)
	default:
		mustRun(t, conn, "SELECT 1")
	}
}

func TestEveryStepOfCommitSurvives(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*testing.T){}
	for _, f := range []fault{cut, hang, killProxy, killNode} {
		for _, moment := range []harness.Moment{harness.BeforeRequest, harness.BeforeReply} {
			tests[fmt.Sprint(f, " ", moment)] = func(t *testing.T) {
				c := newFaulty(t, f)
				for i, s := range commitSteps {
					t.Log(s.name)
					c.breakCommit(t, f, i, moment)
					c.check(t, c.Proxy)
				}
			}
		}
	}
	together(t, tests)
}

func TestEveryStepOfRecoverySurvives(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*testing.T){}
	for _, f := range []fault{cut, hang, killProxy, killNode} {
		tests[string(f)] = func(t *testing.T) {
			c := newFaulty(t, f)
			for _, s := range recoverySteps {
				t.Log(s.name)
				c.strand(t, commitSteps[3])
				c.transfers++
				trap := c.relays[s.node].Trap(s.text, harness.BeforeRequest)
				c.Restart(t)
				c.inflict(t, f, s, trap)
				c.check(t, c.Proxy)
			}
			awaitOnNodes(t, c.Cluster, 0, `SELECT count(*) FROM pgshard.decision`)
		}
	}
	together(t, tests)
}

// strand kills the proxy just before a step of a transfer, and leaves it dead.
func (c *faulty) strand(t *testing.T, s step) *harness.Link {
	t.Helper()
	conn := c.Connect(t)
	mustRun(t, conn, transferStatements[:3]...)
	trap := c.relays[s.node].Trap(s.text, harness.BeforeRequest)
	done := start(conn, "COMMIT")
	link := sprung(t, trap)
	c.Kill()
	wantNoAnswer(t, done)
	return link
}

func TestAnotherProxyRecovers(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*testing.T){}
	// The trapped connection stays open, so at "commit" the decider outlives its proxy.
	for transfers, s := range commitSteps[2:] {
		tests[s.name] = func(t *testing.T) {
			c := newFaulty(t, killProxy)
			other := c.StartProxy(t, harness.Config{Catalog: layout})
			c.check(t, other)
			c.strand(t, s)
			c.transfers += transfers
			c.check(t, other)
		}
	}
	together(t, tests)
}

// The prepared parts of DDL hold locks that a new proxy needs in order to read the schema.
func TestProxyDiesWhileCommittingDDL(t *testing.T) {
	t.Parallel()
	c := newFaulty(t, killProxy)
	c.Setup(t, `CREATE VIEW rich AS SELECT id FROM accounts WHERE balance > 0`)
	trap := c.relays[participant].Trap("COMMIT PREPARED", harness.BeforeRequest)
	done := start(c.Connect(t), `ALTER TABLE accounts ADD note text CHECK (note <> '')`)
	c.inflict(t, killProxy, step{}, trap)
	wantNoAnswer(t, done)
	mustRun(t, c.Connect(t), `SELECT note FROM accounts`, `ALTER TABLE accounts DROP note`)
	c.check(t, c.Proxy)
}

func TestClientDiesInMidCommit(t *testing.T) {
	t.Parallel()
	c := newFaulty(t, cut)
	conn := c.Connect(t)
	mustRun(t, conn, transferStatements[:3]...)
	trap := c.relays[decider].Trap(commitSteps[2].text, harness.BeforeReply)
	socket := conn.PgConn().Conn()
	done := start(conn, "COMMIT")
	link := sprung(t, trap)
	_ = socket.Close()
	wantNoAnswer(t, done)
	link.Cut()
	c.transfers++
	c.check(t, c.Proxy)
}

func TestLostDeciderIsReportedAsUnknown(t *testing.T) {
	t.Parallel()
	c := newFaulty(t, killNode)
	conn := c.Connect(t)
	mustRun(t, conn, transferStatements[:3]...)
	trap := c.relays[decider].Trap(commitSteps[2].text, harness.BeforeReply)
	done := start(conn, "COMMIT")
	link := sprung(t, trap)
	c.Nodes[decider].Kill()
	link.Cut()
	harness.WantError(t, <-done, pgerr.OutcomeUnknown)

	mustRun(t, conn, `SELECT sum(balance) FROM accounts WHERE id IN (1, 3)`)
	if err := c.Nodes[decider].Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	c.transfers++
	c.check(t, c.Proxy)
}

func TestLossOfTheHomeNode(t *testing.T) {
	t.Parallel()
	c := newFaulty(t, killNode)
	other := c.StartProxy(t, harness.Config{Catalog: layout})
	c.check(t, other)
	writer, reader := c.Connect(t), other.Connect(t)
	c.Nodes[0].Kill()

	// The leases that were held before must have had time to run out.
	for until := time.Now().Add(3 * time.Second); time.Now().Before(until); time.Sleep(100 * time.Millisecond) {
		mustRun(t, writer, transferStatements...)
		c.transfers++
		if got := pgtest.Value[int](t, reader, `SELECT max(balance) - min(balance) FROM accounts WHERE id IN (2, 3)`); got != 2*c.transfers {
			t.Fatalf("the accounts differ by %d after %d transfers", got, c.transfers)
		}
	}
	mustRun(t, reader, "BEGIN ISOLATION LEVEL REPEATABLE READ", add(2, 0), add(3, 0), "COMMIT")
	mustRun(t, c.Connect(t), add(2, 0))
	harness.WantError(t, run(writer, add(1, 0)), pgerr.ConnectionFailure)
	harness.WantError(t, run(writer, `CREATE TABLE more ()`), pgerr.ConnectionFailure)

	if err := c.Nodes[0].Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	c.check(t, other)
}
