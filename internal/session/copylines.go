package session

import (
	"encoding/binary"
	"sync"
)

// A node's lines can be traced back for spansKept spans of spanLines: further
// than the rows that sockets and the node's own insert buffer can hold.
const spanLines, spansKept = 4096, 1024

// lineLog maps the lines that one node has been sent to the client's lines. It
// takes about a byte for a line, and forgets the old ones.
type lineLog struct {
	mu sync.Mutex
	// spans is a ring.
	spans []lineSpan
	// sent counts the node's lines, of which the last is the client's line last.
	sent, last int64
}

// lineSpan holds how far the client's line has advanced from start at each line of the node.
type lineSpan struct {
	start int64
	steps []byte
}

// add notes a row that ends on the client's line, and that the node counts as n lines.
func (l *lineLog) add(line int64, n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for range n {
		i := int(l.sent / spanLines % spansKept)
		if i == len(l.spans) {
			l.spans = append(l.spans, lineSpan{})
		}
		span := &l.spans[i]
		if l.sent%spanLines == 0 {
			span.start, span.steps = l.last, span.steps[:0]
		}
		span.steps = binary.AppendUvarint(span.steps, uint64(line-l.last))
		l.sent, l.last = l.sent+1, line
	}
}

// find returns the client's line for one of the node's.
func (l *lineLog) find(nodeLine int64) (line int64, known bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if nodeLine < 1 || nodeLine > l.sent || l.sent-nodeLine >= (spansKept-1)*spanLines {
		return 0, false
	}
	span := l.spans[(nodeLine-1)/spanLines%spansKept]
	line, steps := span.start, span.steps
	for range (nodeLine-1)%spanLines + 1 {
		step, size := binary.Uvarint(steps)
		line, steps = line+int64(step), steps[size:]
	}
	return line, true
}
