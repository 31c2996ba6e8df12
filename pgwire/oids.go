package pgwire

import (
	"encoding/binary"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// OIDMap rewrites the type OIDs inside a node's binary arrays and records to
// the home node's, which are the ones that clients know. Values on their way to
// a node need nothing: Postgres checks only the OIDs of built-in types.
type OIDMap struct {
	// Types is by home OID.
	Types  map[uint32]*catalog.Type
	ToHome map[uint32]uint32
}

// concerns reports whether a binary value of a type, given by its home OID, can
// hold an OID that differs between nodes.
func (m OIDMap) concerns(oid uint32) bool {
	if oid < catalog.FirstUserOID {
		return oid == pgtype.RecordOID || oid == pgtype.RecordArrayOID
	}
	switch t := m.Types[oid]; {
	case t == nil:
		return false
	case t.Kind == catalog.ArrayType, t.Kind == catalog.CompositeType:
		return true
	default:
		return m.concerns(t.Inner)
	}
}

// BinaryColumns has the type of each column of a result that needs rewriting, and
// 0 for the others. It is nil if none does.
type BinaryColumns []uint32

// Columns returns the columns that need rewriting, of fields in home OIDs.
func (m OIDMap) Columns(fields []Field, formats []int16) (columns BinaryColumns) {
	for i, field := range fields {
		columns = m.addColumn(columns, i, field.Type, FormatOf(formats, i))
	}
	return columns
}

// DescribedColumns is Columns for a RowDescription in home OIDs.
func (m OIDMap) DescribedColumns(f Frame) (columns BinaryColumns) {
	d := decoder{rest: f.Body()}
	for i := range int(d.uint16()) {
		d.cstring()
		d.bytes(6) // the table and the column
		oid := d.uint32()
		d.bytes(6) // the size and the typmod
		columns = m.addColumn(columns, i, oid, int16(d.uint16()))
	}
	return columns
}

func (m OIDMap) addColumn(columns BinaryColumns, i int, oid uint32, format int16) BinaryColumns {
	if format != BinaryFormat || m.ToHome == nil || !m.concerns(oid) {
		return columns
	}
	return append(append(columns, make(BinaryColumns, i-len(columns))...), oid)
}

// Row rewrites a DataRow in place.
func (m OIDMap) Row(f Frame, columns BinaryColumns) {
	d := decoder{rest: f.Body()}
	for _, oid := range columns[:min(len(columns), int(d.uint16()))] {
		m.next(&d, oid)
	}
}

// value rewrites a binary value of a type, given by its home OID, in place.
func (m OIDMap) value(value []byte, oid uint32) {
	if !m.concerns(oid) {
		return
	}
	d := decoder{rest: value}
	switch t := m.Types[oid]; {
	case oid == pgtype.RecordOID || t != nil && t.Kind == catalog.CompositeType:
		for d.uint32(); len(d.rest) > 0; {
			m.next(&d, m.rewrite(&d))
		}
	case oid == pgtype.RecordArrayOID || t.Kind == catalog.ArrayType:
		dimensions := int(d.uint32())
		d.uint32() // whether it has NULLs
		element := m.rewrite(&d)
		d.bytes(8 * dimensions)
		m.rest(&d, element)
	case t.Kind == catalog.RangeType:
		d.byte() // which bounds it has
		m.rest(&d, t.Inner)
	case t.Kind == catalog.MultirangeType:
		d.uint32() // how many ranges it has
		m.rest(&d, t.Inner)
	default:
		m.value(value, t.Inner)
	}
}

// rewrite replaces the OID that comes next, and returns the new one.
func (m OIDMap) rewrite(d *decoder) uint32 {
	field := d.bytes(4)
	if field == nil {
		return 0
	}
	if home, ok := m.ToHome[binary.BigEndian.Uint32(field)]; ok {
		binary.BigEndian.PutUint32(field, home)
	}
	return binary.BigEndian.Uint32(field)
}

// next rewrites the value that comes next, after its length.
func (m OIDMap) next(d *decoder, oid uint32) {
	if size := int32(d.uint32()); size > 0 {
		m.value(d.bytes(int(size)), oid)
	}
}

// rest rewrites all the values that are left.
func (m OIDMap) rest(d *decoder, oid uint32) {
	for len(d.rest) > 0 && m.concerns(oid) {
		m.next(d, oid)
	}
}
