package pghash

// Hash returns the hash of the key that v names in a column of type t.
//
// When certain is true, Postgres either rejects the value or, for Assign,
// stores a key with this hash or, for Compare, finds it equal only to keys with
// this hash. It does not allocate for values of ordinary length.
func (t Type) Hash(v Value, use Use, env Env) (hash uint64, certain bool) {
	if use == Compare {
		t.Typmod = -1
	}
	switch {
	case v.OID != 0 && v.OID != unknownOID:
	case v.Form == NumberForm:
		v.OID = numericOID
	default:
		v.OID = t.OID()
	}

	switch t.Kind {
	case Int2, Int4, Int8:
		n, ok := integerOf(v)
		return hashInt64(n), ok
	case Text, Varchar, Char:
		return t.hashText(v, use, env)
	case Numeric:
		return t.hashNumeric(v)
	case Date, Timestamp, Timestamptz:
		return t.hashMoment(v, env)
	}
	// No other type turns into the remaining ones without a cast.
	if v.OID != t.OID() || v.Form == NumberForm {
		return 0, false
	}
	switch t.Kind {
	case UUID:
		id, ok := uuidOf(v)
		return hashBytes(id[:]), ok
	case Bytea:
		return hashBytea(v, env)
	default:
		return hashBool(v)
	}
}

// Combine folds one column's hash into a key's, as hash_record_extended does.
// The accumulator starts at 0, so a key of one column has that column's hash.
func Combine(acc, column uint64) uint64 { return acc*31 + column }
