package pghash

import "math"

const (
	microsPerSecond = 1_000_000
	microsPerDay    = 86_400 * microsPerSecond
	// maxDays keeps a date's microseconds within an int64.
	maxDays = math.MaxInt64/microsPerDay - 2
	// maxPrecision is the most fractional digits that a timestamp has.
	maxPrecision = 6
)

// A moment is microseconds since 2000-01-01, as Postgres stores a timestamp.
type moment int64

const (
	infinity      moment = math.MaxInt64
	minusInfinity moment = math.MinInt64
)

func (m moment) finite() bool { return m != infinity && m != minusInfinity }

func (t Type) hashMoment(v Value, env Env) (uint64, bool) {
	// Dates reach further than moments do.
	if t.Kind == Date && v.OID == dateOID && v.Form == BinaryForm {
		days, ok := binaryInteger(v.Data, int4OID)
		return hashInt64(days), ok
	}
	m, ok := momentOf(v, env)
	if (v.OID == timestamptzOID) != (t.Kind == Timestamptz) && m.finite() {
		ok = ok && isUTC(env.TimeZone)
	}
	if t.Kind == Date {
		return hashInt64(m.days()), ok
	}
	return hashInt64(int64(m.rounded(t.Typmod))), ok
}

// momentOf reads v as its own type.
func momentOf(v Value, env Env) (moment, bool) {
	if v.OID != dateOID && v.OID != timestampOID && v.OID != timestamptzOID || v.Form == NumberForm {
		return 0, false
	}
	if v.Form == BinaryForm {
		return binaryMoment(v)
	}
	text := trimSpace(v.Data)
	switch {
	case isWord(text, "infinity"):
		return infinity, true
	case isWord(text, "-infinity"):
		return minusInfinity, true
	}
	iso, ok := parseISO(text)
	switch v.OID {
	case dateOID:
		return iso.midnight, ok
	case timestampOID:
		return iso.midnight + iso.clock, ok
	default:
		return iso.midnight + iso.clock - iso.offset, ok && (iso.zoned || isUTC(env.TimeZone))
	}
}

func binaryMoment(v Value) (moment, bool) {
	if v.OID != dateOID {
		micros, ok := binaryInteger(v.Data, int8OID)
		return moment(micros), ok
	}
	switch days, ok := binaryInteger(v.Data, int4OID); days {
	case math.MaxInt32:
		return infinity, true
	case math.MinInt32:
		return minusInfinity, true
	default:
		return moment(days * microsPerDay), ok && -maxDays < days && days < maxDays
	}
}

// isUTC is the only question asked of a time zone: the rules of any other are
// in the nodes' zone database, which need not match the proxy's.
func isUTC(zone string) bool {
	switch zone {
	case "UTC", "Etc/UTC", "GMT", "Etc/GMT", "UCT", "Etc/UCT", "Zulu", "Universal", "<+00>-00":
		return true
	default:
		return false
	}
}

// days returns the date that m falls on, as Postgres stores it.
func (m moment) days() int64 {
	switch {
	case m == infinity:
		return math.MaxInt32
	case m == minusInfinity:
		return math.MinInt32
	case m%microsPerDay < 0:
		return int64(m/microsPerDay) - 1
	default:
		return int64(m / microsPerDay)
	}
}

// rounded keeps precision fractional digits, rounding halves away from 2000-01-01.
func (m moment) rounded(precision int32) moment {
	if precision < 0 || precision >= maxPrecision || !m.finite() {
		return m
	}
	unit := moment(math.Pow10(maxPrecision - int(precision)))
	if m < 0 {
		return (m - unit/2) / unit * unit
	}
	return (m + unit/2) / unit * unit
}
