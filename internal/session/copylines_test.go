package session

import "testing"

func TestLineLogRemembersRecentLines(t *testing.T) {
	// Each row takes two of the node's lines, and ends 300 of the client's further on.
	const rows = spanLines * spansKept
	var log lineLog
	for row := range int64(rows) {
		log.add(300*(row+1), 2)
	}
	for nodeLine, want := range map[int64]int64{
		2 * rows: 300 * rows, 2*rows - 1: 300 * rows, 2*rows - 2: 300 * (rows - 1),
		rows + spanLines + 2: 150 * (rows + spanLines + 2),
		0:                    0, 1: 0, rows: 0, 2*rows + 1: 0,
	} {
		if got, known := log.find(nodeLine); got != want || known != (want != 0) {
			t.Errorf("the node's line %d is %d (known: %v), want %d", nodeLine, got, known, want)
		}
	}
	if len(log.spans) > spansKept {
		t.Errorf("%d spans are kept", len(log.spans))
	}
}
