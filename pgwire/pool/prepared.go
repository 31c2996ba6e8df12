package pool

import (
	"encoding/binary"
	"hash/maphash"
	"strconv"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

// MaxPrepared is the most statements that one connection keeps prepared.
const MaxPrepared = 500

// StatementID identifies a statement and all that its meaning depends on. The
// zero ID is for a statement that must be parsed each time.
type StatementID [2]uint64

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

// Identify returns the ID of a statement. Statements with different contexts
// never share an ID, so a change of schema or settings parses them afresh.
func Identify(context uint64, sql []byte, types []uint32) StatementID {
	var room [256]byte
	rest := binary.BigEndian.AppendUint64(room[:0], context)
	for _, oid := range types {
		rest = binary.BigEndian.AppendUint32(rest, oid)
	}
	var id StatementID
	for i, seed := range seeds {
		id[i] = maphash.Comparable(seed, [2]uint64{maphash.Bytes(seed, sql), maphash.Bytes(seed, rest)})
	}
	return id
}

// Statement is SQL to prepare, in the node's OIDs and the client's encoding.
type Statement struct {
	ID    StatementID
	SQL   []byte
	Types []uint32
}

// Prepare returns the name under which the node knows st. If it does not know
// it yet, Prepare adds a Parse to the open request and says so.
func (c *Conn) Prepare(st Statement) (name string, parsing bool) {
	c.extend()
	if name, parsing = c.parse(st); parsing {
		c.requests[len(c.requests)-1].parses++
	}
	return name, parsing
}

func (c *Conn) parse(st Statement) (name string, parsing bool) {
	p := &c.prepared
	if st.ID != (StatementID{}) {
		if name, known := p.names.Get(st.ID); known {
			return name, false
		}
		p.serial++
		name = "pgshard_" + strconv.Itoa(p.serial)
		p.names.Add(st.ID, name)
	}
	p.unconfirmed = append(p.unconfirmed, st.ID)
	c.out = pgwire.AppendParse(c.out, name, st.SQL, st.Types)
	return name, true
}

// preparedSet is the statements that a node has prepared on one connection.
type preparedSet struct {
	names  *simplelru.LRU[StatementID, string]
	serial int
	// unconfirmed holds the statements whose Parse is not yet answered, oldest first.
	unconfirmed []StatementID
	evicted     []string
}

func (p *preparedSet) init() {
	p.names, _ = simplelru.NewLRU(MaxPrepared, func(_ StatementID, name string) { // fails only for size 0
		p.evicted = append(p.evicted, name)
	})
}

// appendCloses goes first in a request, where no error can make the node skip it.
func (p *preparedSet) appendCloses(out []byte) []byte {
	for _, name := range p.evicted {
		out = pgwire.AppendNamed(out, pgwire.MsgClose, pgwire.Statement, name)
	}
	p.evicted = p.evicted[:0]
	return out
}

func (p *preparedSet) confirm() { p.dropUnconfirmed(1) }

// reject forgets the oldest n statements, whose Parse failed or was skipped.
func (p *preparedSet) reject(n int) {
	for _, id := range p.unconfirmed[:n] {
		p.names.Remove(id)
	}
	p.dropUnconfirmed(n)
}

func (p *preparedSet) dropUnconfirmed(n int) {
	p.unconfirmed = p.unconfirmed[:copy(p.unconfirmed, p.unconfirmed[n:])]
}

// review starts afresh when an error shows that statements have gone stale
// behind the proxy's back, through DDL on the node or DEALLOCATE in a function.
func (p *preparedSet) review(failure *pgerr.Error) {
	if failure.Code == pgerr.UndefinedStatement || failure.Routine == "RevalidateCachedQuery" {
		p.names.Purge()
	}
}
