package routing

import (
	"strconv"

	"github.com/jackc/pgx/v5/pgtype"
	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

// keyValue says where one execution finds a value for a key column.
type keyValue struct {
	origin valueOrigin
	// index is the literal's or the parameter's, from 0.
	index    int
	constant pghash.Value
	negated  bool
	// cast is the type that the value is cast to, or 0. For an array it is the element's.
	cast  uint32
	array bool
	// keyType and use are how it is hashed.
	keyType pghash.Type
	use     pghash.Use
	// expr is the value as it is written.
	expr *pg.Node
}

type valueOrigin uint8

const (
	nullValue valueOrigin = iota
	literalValue
	paramValue
	constantValue
)

// valueSet is the values that a column is compared with.
type valueSet struct {
	values []keyValue
	// cases splits values by the branches of an OR or IN. Sets from the same one share choice.
	cases  [][]keyValue
	choice *int
}

// keyCasts holds the key types by the names that the grammar gives them.
var keyCasts = map[string]uint32{
	"int2": pgtype.Int2OID, "int4": pgtype.Int4OID, "int8": pgtype.Int8OID,
	"text": pgtype.TextOID, "varchar": pgtype.VarcharOID, "bpchar": pgtype.BPCharOID,
	"uuid": pgtype.UUIDOID, "bytea": pgtype.ByteaOID, "numeric": pgtype.NumericOID, "bool": pgtype.BoolOID,
	"date": pgtype.DateOID, "timestamp": pgtype.TimestampOID, "timestamptz": pgtype.TimestamptzOID,
}

// valueOf recognizes a constant or a parameter in b, perhaps with one cast.
func (a *analysis) valueOf(b *block, expr *pg.Node, keyType pghash.Type, use pghash.Use) (keyValue, bool) {
	v := keyValue{keyType: keyType, use: use, expr: expr}
	if cast := expr.GetTypeCast(); cast != nil {
		if v.cast, v.array = keyCast(cast.TypeName); v.cast == 0 || v.array {
			return v, false
		}
		expr = cast.Arg
	}
	return v, a.findOrigin(&v, b, expr)
}

// arrayValues recognizes the array of `= ANY (...)`.
func (a *analysis) arrayValues(b *block, expr *pg.Node, keyType pghash.Type) (values []keyValue, ok bool) {
	v := keyValue{keyType: keyType, array: true, expr: expr}
	if cast := expr.GetTypeCast(); cast != nil {
		if v.cast, v.array = keyCast(cast.TypeName); v.cast == 0 || !v.array {
			return nil, false
		}
		expr = cast.Arg
	}
	if expr.GetAArrayExpr() == nil {
		ok = a.findOrigin(&v, b, expr)
		return []keyValue{v}, ok
	}
	for _, element := range expr.GetAArrayExpr().Elements {
		value, ok := a.valueOf(b, element, keyType, pghash.Compare)
		if !ok || v.cast != 0 && value.cast != 0 && v.cast != value.cast {
			return nil, false
		}
		if v.cast != 0 && value.cast == 0 {
			value.cast = v.cast
			value.expr = &pg.Node{Node: &pg.Node_TypeCast{TypeCast: &pg.TypeCast{Arg: element, TypeName: &pg.TypeName{
				Names: v.expr.GetTypeCast().TypeName.Names, Typemod: -1,
			}}}}
		}
		values = append(values, value)
	}
	return values, true
}

// keyCast returns the key type that name spells without a modifier, or 0.
func keyCast(name *pg.TypeName) (oid uint32, array bool) {
	schema, base := qualifiedName(name.Names)
	if len(name.Typmods) > 0 || schema != "" && schema != systemSchema {
		return 0, false
	}
	return keyCasts[base], len(name.ArrayBounds) > 0
}

func (a *analysis) findOrigin(v *keyValue, b *block, expr *pg.Node) bool {
	if param := expr.GetParamRef(); param != nil {
		v.origin, v.index = paramValue, int(param.Number)-1
		return v.index >= 0
	}
	constant := expr.GetAConst()
	if constant == nil || constant.Isnull {
		return constant != nil
	}
	if text := a.textOf(b); text != nil {
		if i, negated, ok := text.literalAt(constant.Location); ok {
			v.origin, v.index, v.negated = literalValue, i, negated
			return true
		}
	}
	v.origin = constantValue
	switch c := constant.Val.(type) {
	case *pg.A_Const_Ival:
		v.constant = pghash.Value{Data: strconv.AppendInt(nil, int64(c.Ival.Ival), 10), Form: pghash.NumberForm}
	case *pg.A_Const_Fval:
		v.constant = pghash.Value{Data: []byte(c.Fval.Fval), Form: pghash.NumberForm}
	case *pg.A_Const_Sval:
		v.constant = pghash.Value{Data: []byte(c.Sval.Sval)}
	case *pg.A_Const_Boolval:
		v.constant = pghash.Value{Data: strconv.AppendBool(nil, c.Boolval.Boolval), OID: pgtype.BoolOID}
	default:
		return false
	}
	return true
}

// hashes reads the hashes of one keyValue: none for NULL, several for an array.
type hashes struct {
	from     *keyValue
	env      pghash.Env
	value    pghash.Value
	pending  bool
	elements arrayReader
	// uncertain is set once a value could not be hashed.
	uncertain bool
}

// read starts on the value that args give v. Escapes are decoded into buf.
func (v *keyValue) read(args *Args, snapshot *catalog.Snapshot, buf []byte) hashes {
	h := hashes{from: v, env: args.Env, value: v.constant, pending: v.origin != nullValue}
	ok := true
	switch v.origin {
	case literalValue:
		if h.value, ok = args.Text.Value(v.index, buf); v.negated {
			h.value.Data = append(append(buf[:0], '-'), h.value.Data...)
		}
		fallthrough
	case constantValue:
		h.env.SameEncoding = snapshot.Encoding == "UTF8"
	case paramValue:
		if ok = v.index < len(args.Params) && v.index < len(args.Types); ok {
			h.value = pghash.Value{Data: args.Params[v.index], OID: v.paramType(args.Types[v.index], snapshot)}
			h.pending = h.value.Data != nil
			if args.Binary(v.index) {
				h.value.Form = pghash.BinaryForm
			}
		}
	}
	if ok && h.pending && v.array {
		h.elements, ok = readArray(h.value)
	}
	h.uncertain = !ok
	return h
}

// paramType sees through a domain where that cannot round or pad the value.
func (v *keyValue) paramType(oid uint32, snapshot *catalog.Snapshot) uint32 {
	for oid >= catalog.FirstUserOID && v.keyType.Typmod < 0 && v.keyType.Kind != pghash.Numeric {
		domain := snapshot.Types[oid]
		if domain == nil || domain.Kind != catalog.DomainType {
			break
		}
		oid = domain.Inner
	}
	return oid
}

// next returns the next hash. After the last, see whether h is uncertain.
func (h *hashes) next() (hash uint64, ok bool) {
	if h.uncertain || !h.pending {
		return 0, false
	}
	value := h.value
	if h.pending = h.from.array; h.pending {
		if value, ok = h.elements.next(); !ok {
			h.uncertain = h.elements.failed
			return 0, false
		}
	}
	hash, ok = h.from.hash(value, h.env)
	h.uncertain = !ok
	return hash, ok
}

func (v *keyValue) hash(value pghash.Value, env pghash.Env) (hash uint64, certain bool) {
	switch {
	case v.cast == 0 || v.cast == value.OID:
	case value.OID == 0 && value.Form == pghash.TextForm:
		value.OID = v.cast
	default:
		// A cast converts as storing would. The column must not convert it again.
		cast, _ := pghash.TypeOf(v.cast, -1)
		if cast.Family() != v.keyType.Family() || v.use == pghash.Assign && v.keyType.Typmod >= 0 {
			return 0, false
		}
		return cast.Hash(value, pghash.Assign, env)
	}
	return v.keyType.Hash(value, v.use, env)
}
