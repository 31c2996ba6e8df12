package session

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// copyTick is the longest that rows, or a node's error, wait for a silent client.
const copyTick = 100 * time.Millisecond

// copyIn is one COPY FROM across nodes. The client's data flows from the splitter
// through the dealer to a copyStream for each node. Rows that need something from
// the home node wait in a batch on the way.
type copyIn struct {
	s    *Session
	plan *routing.CopyInPlan
	// sql is the nodes' statement, and table its name, in the client's encoding.
	sql    []byte
	table  string
	format pgwire.CopyFormat

	splitter *pgwire.CopySplitter
	dealer   *copyDealer
	batch    rowBatch
	// header is kept for streams that start again. rows counts the other rows.
	header *pgwire.CopyRow
	rows   int64

	// streams is in the order of the nodes; byNode indexes it.
	streams []*copyStream
	byNode  [catalog.MaxNodes]*copyStream
	// failed is set as soon as a node reports an error.
	failed atomic.Bool
	// output guards the session, and skipped, against the streams' readers.
	output  sync.Mutex
	skipped skippedRows
}

// runCopyIn deals the client's rows out to the table's nodes.
func (s *Session) runCopyIn(x *execution) error {
	s.begin()
	c, err := s.newCopyIn(x)
	if err != nil {
		return err
	}
	if err = c.start(); err == nil {
		err = c.receive()
	}
	if err := c.finish(err); err != nil {
		return err
	}
	return c.report()
}

func (s *Session) newCopyIn(x *execution) (*copyIn, error) {
	plan := x.plan.CopyIn
	branches, err := s.joinAll(plan.Table.Placement.Nodes, branchRole(x.plan.Effects))
	if err != nil {
		return nil, err
	}
	if err := s.useSequencesOn(branches, &x.plan.Sequences); err != nil {
		return nil, err
	}
	// The statement lies in the buffer that the data is about to overwrite.
	c := &copyIn{s: s, plan: plan, sql: slices.Clone(x.sql), table: string(s.encode([]byte(plan.Table.Name.Name)))}
	if plan.Added > 0 {
		c.sql = s.encode([]byte(plan.SQL))
	}
	if c.format, err = s.copyFormat(&plan.Options, len(plan.Columns)-plan.Added); err != nil {
		return nil, err
	}
	c.format.Version = oldestVersion(branches)
	env := s.env()
	env.SameEncoding = c.format.Encoding == s.snapshot.Encoding
	c.splitter, c.dealer = pgwire.NewCopySplitter(&c.format), newCopyDealer(plan, &c.format, env)

	for i, b := range branches {
		stream := &copyStream{
			copy: c, branch: b, held: b.node == s.snapshot.Home && !plan.Divisible,
			echo: i > 0 && plan.Table.Placement.Policy == catalog.Replicated,
		}
		c.streams, c.byNode[b.node] = append(c.streams, stream), stream
	}
	return c, nil
}

// oldestVersion is the major version by which data is split, so that no node
// takes a row for the end of its share.
func oldestVersion(branches []*branch) int {
	oldest := math.MaxInt
	for _, b := range branches {
		oldest = min(oldest, int(parseNumber(b.conn.Parameters()["server_version"])))
	}
	return oldest
}

// copyFormat describes the data of a COPY in either direction.
func (s *Session) copyFormat(o *routing.CopyOptions, columns int) (pgwire.CopyFormat, error) {
	format := pgwire.CopyFormat{
		Delimiter: o.Delimiter, Quote: o.Quote, Escape: o.Escape, Header: o.Header, Columns: columns,
		Encoding: s.settings.values["client_encoding"],
	}
	switch {
	case o.Binary:
		format.Kind = pgwire.CopyBinary
	case o.CSV:
		format.Kind = pgwire.CopyCSV
	}
	if o.Encoding != "" && !o.Binary {
		var err error
		if format.Encoding, err = s.encodingName(o.Encoding); err != nil {
			return format, err
		}
	}
	// Postgres converts nothing from or to SQL_ASCII.
	if format.Encoding == "SQL_ASCII" || s.snapshot.Encoding == "SQL_ASCII" {
		format.Encoding = s.snapshot.Encoding
	}
	format.Null, format.Default = o.Null, o.Default
	if format.Encoding != "UTF8" && format.Encoding != "SQL_ASCII" && !isASCII([]byte(o.Null+*cmp.Or(o.Default, new("")))) {
		return format, errCopyEncoding("a NULL or DEFAULT string")
	}
	return format, nil
}

func errCopyEncoding(what string) error {
	return pgerr.Refuse(fmt.Sprintf("COPY across nodes cannot put %s outside ASCII into this encoding", what), "Use UTF8.")
}

// encodingName returns Postgres's own name for an encoding, or "" if it knows none.
func (s *Session) encodingName(written string) (name string, err error) {
	err = s.aside(func(b *branch) error {
		b.query("SELECT pg_catalog.pg_encoding_to_char(pg_catalog.pg_char_to_encoding(" + sqltext.Literal(written) + "))")
		_, err := b.each(func(values [][]byte) error {
			name = string(values[0])
			return nil
		})
		return err
	})
	return name, err
}

// start has the nodes check the statement, and then asks the client for its data.
func (c *copyIn) start() error {
	for _, stream := range c.streams {
		if !stream.held {
			if err := stream.start(); err != nil {
				return err
			}
		}
	}
	if err := c.plan.Options.Unsupported; err != nil {
		return err
	}
	c.output.Lock()
	defer c.output.Unlock()
	if err := c.s.write(pgwire.AppendCopyResponse(nil, pgwire.MsgCopyInResponse, c.format.Kind, c.format.Columns)); err != nil {
		return err
	}
	return c.s.flush()
}

// receive reads the client's data, until it ends or something fails.
func (c *copyIn) receive() error {
	s := c.s
	tick := time.AfterFunc(copyTick, s.wake)
	defer tick.Stop()
	for ended := false; !ended && !c.failed.Load(); {
		if s.ctx.Err() != nil {
			return context.Cause(s.ctx)
		}
		woken, err := s.receive()
		if woken {
			tick.Reset(copyTick)
			err = c.flushStreams()
		} else if err == nil {
			frame, _ := s.in.Next()
			ended, err = c.handle(frame)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *copyIn) handle(frame pgwire.Frame) (ended bool, err error) {
	switch frame.Type() {
	case pgwire.MsgCopyData:
		for piece := range slices.Chunk(frame.Body(), flushSize) {
			c.splitter.Feed(piece)
			if err := c.takeRows(); err != nil || c.failed.Load() {
				return false, err
			}
		}
		return false, nil
	case pgwire.MsgCopyDone:
		c.splitter.End()
		if err := c.takeRows(); err != nil {
			return true, err
		}
		return true, c.dealBatch()
	case pgwire.MsgCopyFail:
		reason, _ := pgwire.DecodeText(frame)
		return true, c.atLine(pgerr.New(pgerr.QueryCanceled, "COPY from stdin failed: "+string(reason), ""), c.splitter.Line())
	case pgwire.MsgFlush, pgwire.MsgSync:
		return false, nil
	default:
		return true, errNotCopy(frame)
	}
}

// takeRows passes on the rows that are whole so far.
func (c *copyIn) takeRows() error {
	var row pgwire.CopyRow
	for {
		found, err := c.splitter.Next(&row)
		if err != nil {
			// The rows before the fault may hold an earlier one.
			return cmp.Or(c.dealBatch(), c.atLine(err, c.splitter.Line()))
		}
		if !found {
			return nil
		}
		if err := c.take(&row); err != nil {
			return err
		}
	}
}

func (c *copyIn) take(row *pgwire.CopyRow) error {
	if row.Header {
		return c.takeHeader(*row)
	}
	c.rows++
	// Rows keep their order, so none may overtake one that waits.
	if c.plan.Added+len(c.plan.Defaulted)+len(c.batch.rows) == 0 {
		if sent, err := c.deal(row); sent || err != nil {
			return err
		}
	}
	if c.batch.add(row); c.batch.full() {
		return c.dealBatch()
	}
	return nil
}

// deal sends a row to its nodes, unless Postgres must first be asked about its key.
func (c *copyIn) deal(row *pgwire.CopyRow) (sent bool, err error) {
	nodes, fault := c.dealer.deal(row)
	for node := range nodes.All() {
		if err := c.byNode[node].send(row); err != nil {
			return false, err
		}
	}
	if fault != nil {
		return false, c.atLine(fault, row.Line)
	}
	return nodes != 0, nil
}

func (c *copyIn) flushStreams() error {
	for _, stream := range c.streams {
		if !stream.held {
			if err := stream.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

// report answers a COPY that every node has completed.
func (c *copyIn) report() error {
	var stored int64
	for _, stream := range c.streams {
		if !stream.echo {
			stored += stream.stored
		}
	}
	if limit := c.plan.RejectLimit; limit > 0 && c.rows-stored > limit {
		return pgerr.New(pgerr.InvalidText,
			fmt.Sprintf("skipped more than REJECT_LIMIT (%d) rows due to data type incompatibility", limit), "")
	}
	if notice := c.skipped.notice; notice != nil {
		if notice.Message = replaceNumber(notice.Message, strconv.FormatInt(c.skipped.count, 10)); c.skipped.count > 1 {
			notice.Message = strings.Replace(notice.Message, "row was", "rows were", 1)
		}
		if err := c.s.write(pgwire.AppendNotice(nil, notice)); err != nil {
			return err
		}
	}
	return c.s.completeRows("COPY", stored)
}
