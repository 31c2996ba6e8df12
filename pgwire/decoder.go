package pgwire

import (
	"bytes"
	"encoding/binary"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// decoder reads the fields of a message body. After a short read it gives zero
// values, and finish reports the fault.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) bytes(n int) []byte {
	if n < 0 || n > len(d.rest) {
		d.bad, d.rest = true, nil
		return nil
	}
	field := d.rest[:n:n]
	d.rest = d.rest[n:]
	return field
}

func (d *decoder) byte() byte {
	if b := d.bytes(1); b != nil {
		return b[0]
	}
	return 0
}

func (d *decoder) uint16() uint16 {
	if b := d.bytes(2); b != nil {
		return binary.BigEndian.Uint16(b)
	}
	return 0
}

func (d *decoder) uint32() uint32 {
	if b := d.bytes(4); b != nil {
		return binary.BigEndian.Uint32(b)
	}
	return 0
}

func (d *decoder) cstring() []byte {
	s := d.bytes(bytes.IndexByte(d.rest, 0))
	d.byte()
	return s
}

// values reads a counted list of values, in which nil is NULL.
func (d *decoder) values(dst [][]byte) [][]byte {
	for n := d.uint16(); n > 0 && !d.bad; n-- {
		if size := int32(d.uint32()); size == -1 {
			dst = append(dst, nil)
		} else {
			dst = append(dst, d.bytes(int(size)))
		}
	}
	return dst
}

func (d *decoder) formats(dst []int16) []int16 {
	for n := d.uint16(); n > 0 && !d.bad; n-- {
		dst = append(dst, int16(d.uint16()))
	}
	return dst
}

func (d *decoder) oids(dst []uint32) []uint32 {
	for n := d.uint16(); n > 0 && !d.bad; n-- {
		dst = append(dst, d.uint32())
	}
	return dst
}

func (d *decoder) finish() error {
	if d.bad || len(d.rest) > 0 {
		return pgerr.New(pgerr.ProtocolViolation, "invalid message format", "")
	}
	return nil
}
