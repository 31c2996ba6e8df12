package pgwire

import (
	"bytes"
	"encoding/binary"
)

// The decoders in this file point into the frame, and reuse the receiver's slices.

// Parse prepares a statement.
type Parse struct {
	Name, SQL []byte
	// Types may be short or hold zeros; Postgres infers those.
	Types []uint32
}

// Decode reads the message from f.
func (m *Parse) Decode(f Frame) error {
	d := decoder{rest: f.Body()}
	m.Name, m.SQL, m.Types = d.cstring(), d.cstring(), d.oids(m.Types[:0])
	return d.finish()
}

// AppendParse encodes a Parse.
func AppendParse(dst []byte, name string, sql []byte, types []uint32) []byte {
	dst, start := BeginFrame(dst, MsgParse)
	dst = appendCString(appendCString(dst, name), sql)
	dst = binary.BigEndian.AppendUint16(dst, uint16(len(types)))
	for _, oid := range types {
		dst = binary.BigEndian.AppendUint32(dst, oid)
	}
	return EndFrame(dst, start)
}

// Binding is the values and formats that a Bind carries. A list of formats is
// empty for all text, or has one entry for all, or one for each.
type Binding struct {
	ParamFormats []int16
	// Params has nil for NULL.
	Params        [][]byte
	ResultFormats []int16
}

// The formats of a value.
const (
	TextFormat   int16 = 0
	BinaryFormat int16 = 1
)

// FormatOf returns the format of value i under a Binding's list of formats.
func FormatOf(formats []int16, i int) int16 {
	switch {
	case len(formats) == 1:
		return formats[0]
	case i < len(formats):
		return formats[i]
	}
	return TextFormat
}

// Bind makes a portal of a statement.
type Bind struct {
	Portal, Statement []byte
	Binding
}

// Decode reads the message from f.
func (m *Bind) Decode(f Frame) error {
	d := decoder{rest: f.Body()}
	m.Portal, m.Statement = d.cstring(), d.cstring()
	m.ParamFormats = d.formats(m.ParamFormats[:0])
	m.Params = d.values(m.Params[:0])
	m.ResultFormats = d.formats(m.ResultFormats[:0])
	return d.finish()
}

// AppendBind encodes a Bind.
func AppendBind(dst []byte, portal, statement string, b *Binding) []byte {
	dst, start := BeginFrame(dst, MsgBind)
	dst = appendCString(appendCString(dst, portal), statement)
	dst = appendValues(appendFormats(dst, b.ParamFormats), b.Params)
	return EndFrame(appendFormats(dst, b.ResultFormats), start)
}

// DecodeExecute reads an Execute. A limit of 0 asks for every row.
func DecodeExecute(f Frame) (portal []byte, limit int, err error) {
	d := decoder{rest: f.Body()}
	portal, limit = d.cstring(), max(0, int(int32(d.uint32())))
	return portal, limit, d.finish()
}

// AppendExecute encodes an Execute.
func AppendExecute(dst []byte, portal string, limit int) []byte {
	dst, start := BeginFrame(dst, MsgExecute)
	return EndFrame(binary.BigEndian.AppendUint32(appendCString(dst, portal), uint32(limit)), start)
}

// DecodeNamed reads a Describe or a Close.
func DecodeNamed(f Frame) (object Object, name []byte, err error) {
	d := decoder{rest: f.Body()}
	object, name = Object(d.byte()), d.cstring()
	d.bad = d.bad || object != Statement && object != Portal
	return object, name, d.finish()
}

// AppendNamed encodes a Describe or a Close.
func AppendNamed(dst []byte, typ byte, object Object, name string) []byte {
	dst, start := BeginFrame(dst, typ)
	return EndFrame(appendCString(append(dst, byte(object)), name), start)
}

// DecodeText reads a message that is one string: Query, CopyFail or CommandComplete.
func DecodeText(f Frame) ([]byte, error) {
	d := decoder{rest: f.Body()}
	text := d.cstring()
	return text, d.finish()
}

// AppendText encodes a message that is one string.
func AppendText[T string | []byte](dst []byte, typ byte, text T) []byte {
	dst, start := BeginFrame(dst, typ)
	return EndFrame(appendCString(dst, text), start)
}

func appendCString[T string | []byte](dst []byte, s T) []byte {
	return append(append(dst, s...), 0)
}

func appendFormats(dst []byte, formats []int16) []byte {
	dst = binary.BigEndian.AppendUint16(dst, uint16(len(formats)))
	for _, format := range formats {
		dst = binary.BigEndian.AppendUint16(dst, uint16(format))
	}
	return dst
}

func appendValues(dst []byte, values [][]byte) []byte {
	dst = binary.BigEndian.AppendUint16(dst, uint16(len(values)))
	for _, value := range values {
		if value == nil {
			dst = append(dst, 0xff, 0xff, 0xff, 0xff)
		} else {
			dst = append(binary.BigEndian.AppendUint32(dst, uint32(len(value))), value...)
		}
	}
	return dst
}

// BindsUnnamed reports whether a Bind names the unnamed statement.
func BindsUnnamed(f Frame) bool {
	d := decoder{rest: f.Body()}
	d.cstring()
	return len(d.cstring()) == 0 && !d.bad
}

// SyncAfterFlush reports whether received bytes start with a Flush and a Sync.
func SyncAfterFlush(received []byte) bool {
	return bytes.HasPrefix(received, []byte("H\x00\x00\x00\x04S\x00\x00\x00\x04"))
}

// DecodeFunctionOID reads which function a FunctionCall names.
func DecodeFunctionOID(f Frame) (uint32, error) {
	d := decoder{rest: f.Body()}
	oid := d.uint32()
	d.rest = nil
	return oid, d.finish()
}
