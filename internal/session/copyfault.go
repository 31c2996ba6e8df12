package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

// insertBuffer is how many rows Postgres reads before it indexes them.
const insertBuffer = 1000

// copyFault is an error of a COPY FROM, and the client's line that it is about, or 0.
type copyFault struct {
	err  error
	line int64
}

func (f *copyFault) Error() string { return f.err.Error() }
func (f *copyFault) Unwrap() error { return f.err }

// rank orders faults as one Postgres would meet them.
func (f *copyFault) rank() int64 {
	switch {
	case errors.Is(f.err, errClientGone):
		return 0
	case f.line == 0:
		return math.MaxInt64
	case pgerr.Is(f.err, pgerr.UniqueViolation), pgerr.Is(f.err, pgerr.ExclusionViolation):
		return (f.line + insertBuffer - 1) / insertBuffer * insertBuffer
	default:
		return f.line
	}
}

// skippedRows adds up the nodes' notices of how many rows ON_ERROR has skipped.
type skippedRows struct {
	notice *pgerr.Error
	count  int64
}

// atLine gives an error of the proxy's own the context that Postgres would.
func (c *copyIn) atLine(err error, line int64) error {
	e := *pgerr.From(err)
	e.Where = fmt.Sprintf("COPY %s, line %d", c.table, line)
	return &copyFault{err: &e, line: line}
}

// finish ends the COPY on every node, and returns the first fault in the client's
// data. Even after a failure the nodes get all the rows before it, since one of
// those may be at fault too.
func (c *copyIn) finish(cause error) error {
	canceled := context.Cause(c.s.ctx)
	cause = cmp.Or(cause, canceled)
	last := pgwire.AppendFrame(nil, pgwire.MsgCopyDone, nil)
	if cause != nil || c.failed.Load() {
		last = pgwire.AppendText(nil, pgwire.MsgCopyFail, "the COPY has failed elsewhere")
	}
	for _, stream := range c.streams {
		if cause == nil && !stream.started {
			cause = stream.start()
		}
		// A COPY that started now would have missed the cancel.
		if canceled == nil || stream.done != nil {
			cause = cmp.Or(cause, stream.end(last))
		}
	}

	var faults []*copyFault
	for _, stream := range c.streams {
		if stream.wait(); stream.failure != nil {
			faults = append(faults, stream.failure)
		}
	}
	// At the same line, a node's own words come before the proxy's.
	if own, ok := errors.AsType[*copyFault](cause); ok {
		faults = append(faults, own)
	} else if cause != nil {
		faults = append(faults, &copyFault{err: cause})
	}
	if len(faults) == 0 {
		return nil
	}
	return slices.MinFunc(faults, func(a, b *copyFault) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.line, b.line))
	}).err
}

// traceContext makes the context of a node's error or notice name the client's
// line, which it returns. In every language that context has a line with COPY,
// the table and then the number.
func (n *copyStream) traceContext(e *pgerr.Error) (line int64) {
	entries := strings.Split(e.Where, "\n")
	for i, entry := range entries {
		head, word := entry, strings.Index(entry, "COPY")
		if word == 0 {
			head = entry[len("COPY"):]
		}
		if _, tail, named := strings.Cut(head, n.copy.table); named && word >= 0 {
			var traced string
			traced, line = n.traceLine(tail)
			entries[i] = entry[:len(entry)-len(tail)] + traced
			break
		}
	}
	e.Where = strings.Join(entries, "\n")
	return line
}

// traceLine replaces the first number in text, a line of the node's, by the client's.
func (n *copyStream) traceLine(text string) (traced string, line int64) {
	line, known := n.lines.find(parseNumber(text))
	if !known {
		return replaceNumber(text, "?"), 0
	}
	return replaceNumber(text, strconv.FormatInt(line, 10)), line
}

var firstNumber = regexp.MustCompile(`[0-9]+`)

// parseNumber returns the first number in text, or 0.
func parseNumber(text string) int64 {
	n, _ := strconv.ParseInt(firstNumber.FindString(text), 10, 64)
	return n
}

func replaceNumber(text, number string) string {
	if at := firstNumber.FindStringIndex(text); at != nil {
		return text[:at[0]] + number + text[at[1]:]
	}
	return text
}
