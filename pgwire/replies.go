package pgwire

import (
	"bytes"
	"encoding/binary"

	"github.com/jackc/pgproto3/v2"
)

// Field describes one column of a result.
type Field struct {
	Name   string
	Table  uint32
	Column uint16
	Type   uint32
	Size   int16
	Typmod int32
}

// DecodeRowDescription reads a result's columns. The slice is not nil.
func DecodeRowDescription(f Frame) ([]Field, error) {
	d := decoder{rest: f.Body()}
	fields := []Field{}
	for n := d.uint16(); n > 0 && !d.bad; n-- {
		fields = append(fields, Field{
			Name: string(d.cstring()), Table: d.uint32(), Column: d.uint16(),
			Type: d.uint32(), Size: int16(d.uint16()), Typmod: int32(d.uint32()),
		})
		d.uint16()
	}
	return fields, d.finish()
}

// AppendRowDescription describes a result, or says NoData if fields is nil.
func AppendRowDescription(dst []byte, fields []Field, formats []int16) []byte {
	if fields == nil {
		return AppendFrame(dst, MsgNoData, nil)
	}
	msg := pgproto3.RowDescription{Fields: make([]pgproto3.FieldDescription, len(fields))}
	for i, f := range fields {
		msg.Fields[i] = pgproto3.FieldDescription{
			Name: []byte(f.Name), TableOID: f.Table, TableAttributeNumber: f.Column,
			DataTypeOID: f.Type, DataTypeSize: f.Size, TypeModifier: f.Typmod, Format: FormatOf(formats, i),
		}
	}
	return compose(dst, &msg)
}

// MapRowDescription replaces, in place, the table and type OIDs that oids holds.
func MapRowDescription(f Frame, oids map[uint32]uint32) {
	const typeOffset, fieldSize = 6, 18
	d := decoder{rest: f.Body()}
	for n := d.uint16(); n > 0; n-- {
		d.cstring()
		field := d.bytes(fieldSize)
		if d.bad {
			return
		}
		for _, at := range [...][]byte{field, field[typeOffset:]} {
			if oid, ok := oids[binary.BigEndian.Uint32(at)]; ok {
				binary.BigEndian.PutUint32(at, oid)
			}
		}
	}
}

// DecodeParameterDescription reads a statement's parameter types.
func DecodeParameterDescription(f Frame) ([]uint32, error) {
	d := decoder{rest: f.Body()}
	types := d.oids(nil)
	return types, d.finish()
}

// AppendParameterDescription lists a statement's parameter types.
func AppendParameterDescription(dst []byte, types []uint32) []byte {
	return compose(dst, &pgproto3.ParameterDescription{ParameterOIDs: types})
}

// DecodeDataRow appends a row's values, which point into f, to dst. nil is NULL.
func DecodeDataRow(dst [][]byte, f Frame) ([][]byte, error) {
	d := decoder{rest: f.Body()}
	dst = d.values(dst)
	return dst, d.finish()
}

// AppendDataRow encodes a row.
func AppendDataRow(dst []byte, values [][]byte) []byte {
	dst, start := BeginFrame(dst, MsgDataRow)
	return EndFrame(appendValues(dst, values), start)
}

// Tag returns the text of a CommandComplete.
func Tag(f Frame) []byte { return bytes.TrimSuffix(f.Body(), []byte{0}) }

// DecodeParameterStatus reads a setting that the server reports.
func DecodeParameterStatus(f Frame) (name, value string, err error) {
	d := decoder{rest: f.Body()}
	name, value = string(d.cstring()), string(d.cstring())
	return name, value, d.finish()
}

// AppendParameterStatus reports a setting.
func AppendParameterStatus(dst []byte, name, value string) []byte {
	return compose(dst, &pgproto3.ParameterStatus{Name: name, Value: value})
}

// AppendBackendKeyData gives a client what it needs to cancel a statement.
func AppendBackendKeyData(dst []byte, pid uint32, secret []byte) []byte {
	dst, start := BeginFrame(dst, MsgBackendKeyData)
	return EndFrame(append(binary.BigEndian.AppendUint32(dst, pid), secret...), start)
}

// AppendNotification delivers a NOTIFY.
func AppendNotification(dst []byte, pid uint32, channel, payload string) []byte {
	return compose(dst, &pgproto3.NotificationResponse{PID: pid, Channel: channel, Payload: payload})
}

// AppendReady ends a reply.
func AppendReady(dst []byte, status TxStatus) []byte {
	return append(dst, MsgReadyForQuery, 0, 0, 0, 5, byte(status))
}

// compose encodes msg. pgproto3 fails only past the protocol's own limits,
// which what a node has sent cannot exceed.
func compose(dst []byte, msg pgproto3.BackendMessage) []byte {
	out, err := msg.Encode(dst)
	if err != nil {
		panic(err)
	}
	return out
}
