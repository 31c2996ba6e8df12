package pgwire

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// MaxFrameSize is Postgres's own limit on one message.
const MaxFrameSize = 1 << 30

// bulkSize is the buffer that a Reader moves to once its source keeps it full.
const bulkSize = 128 << 10

// Reader cuts a stream into frames. A frame is valid until the next call of
// Next, Peek or Rest. A read that fails, as on a deadline, loses no bytes.
type Reader struct {
	// Limit is the largest frame accepted.
	Limit int

	src        io.Reader
	small, buf []byte
	start, end int
}

// NewReader returns a Reader that holds size bytes while it is at rest.
func NewReader(src io.Reader, size int) *Reader {
	buf := make([]byte, size)
	return &Reader{Limit: MaxFrameSize, src: src, small: buf, buf: buf}
}

// Next returns the next frame.
func (r *Reader) Next() (Frame, error) {
	frame, err := r.Peek()
	r.start += len(frame)
	return frame, err
}

// Peek returns the next frame without consuming it.
func (r *Reader) Peek() (Frame, error) {
	if err := r.fill(HeaderSize); err != nil {
		return nil, err
	}
	size := frameSize(r.buf[r.start:])
	if size < HeaderSize {
		return nil, pgerr.New(pgerr.ProtocolViolation, "invalid message length", "")
	}
	if size > r.Limit {
		return nil, pgerr.New(pgerr.LimitExceeded,
			fmt.Sprintf("a message of %d bytes is over the limit of %d", size, r.Limit),
			"Send less in one message; COPY has no limit.")
	}
	if err := r.fill(size); err != nil {
		return nil, err
	}
	return r.buf[r.start : r.start+size : r.start+size], nil
}

// Ready reports whether Next would return without reading.
func (r *Reader) Ready() bool {
	held := r.end - r.start
	return held >= HeaderSize && held >= frameSize(r.buf[r.start:])
}

// Buffered returns the bytes that were read but not yet consumed.
func (r *Reader) Buffered() []byte { return r.buf[r.start:r.end] }

// Rest gives up a buffer that has grown, if nothing is left in it.
func (r *Reader) Rest() {
	if r.start == r.end {
		r.buf, r.start, r.end = r.small, 0, 0
	}
}

func frameSize(header []byte) int {
	return int(binary.BigEndian.Uint32(header[1:])) + 1
}

// fill reads until n bytes are held.
func (r *Reader) fill(n int) error {
	for r.end-r.start < n {
		r.makeRoom(n)
		got, err := r.src.Read(r.buf[r.end:])
		r.end += got
		if got == 0 && err != nil {
			return err
		}
	}
	return nil
}

// makeRoom grows the buffer only as bytes arrive, so that a header alone cannot
// make it large.
func (r *Reader) makeRoom(need int) {
	held, buf := r.Buffered(), r.buf
	switch {
	case r.end == len(buf) && len(buf) < bulkSize:
		buf = make([]byte, bulkSize)
	case len(held) == len(buf):
		buf = make([]byte, min(need, 4*len(buf)))
	case r.start == 0:
		return
	}
	r.buf, r.start, r.end = buf, 0, copy(buf, held)
}
