package pghash

import (
	"bytes"
	"encoding/binary"
	"math"
	"strconv"
)

const (
	// shortDecimal is how many digits are handled without allocating.
	shortDecimal = 64
	// maxExponent is below that at which Postgres's versions differ on overflow.
	maxExponent = 1000
	// typmodHeader is added to a numeric's and a varchar's typmod.
	typmodHeader = 4
)

// decimal is the number 0.digits × 10^point.
type decimal struct {
	// digits are ASCII and may have zeros at either end.
	digits   []byte
	point    int
	negative bool
	// special marks NaN and the infinities, which all hash alike.
	special bool
}

func (t Type) hashNumeric(v Value) (uint64, bool) {
	var (
		digits [shortDecimal]byte
		d      decimal
		ok     bool
	)
	switch v.OID {
	case numericOID:
		d, ok = readDecimal(v, digits[:0])
	case int2OID, int4OID, int8OID:
		var n int64
		n, ok = integerOf(v)
		d = integerDecimal(n, digits[:0])
	}
	if !ok {
		return 0, false
	}
	if t.Typmod >= typmodHeader {
		d = d.rounded(t.scale())
	}
	return d.hash(), true
}

// scale returns a numeric's scale, a signed field of 11 bits in its typmod.
func (t Type) scale() int { return int((t.Typmod - typmodHeader) << 21 >> 21) }

// readDecimal reads v as a numeric, appending its digits to buf.
func readDecimal(v Value, buf []byte) (decimal, bool) {
	if v.Form == BinaryForm {
		return binaryDecimal(v.Data, buf)
	}
	if n, ok := parseInteger(v.Data); ok {
		return integerDecimal(n, buf), true
	}
	return parseDecimal(v.Data, buf)
}

func integerDecimal(n int64, buf []byte) decimal {
	negative, digits := cutSign(strconv.AppendInt(buf, n, 10))
	return decimal{digits: digits, point: len(digits), negative: negative}
}

func parseDecimal(text, digits []byte) (decimal, bool) {
	negative, text := cutSign(trimSpace(text))
	if isWord(text, "nan") || isWord(text, "inf") || isWord(text, "infinity") {
		return decimal{special: true}, true
	}
	exponent := 0
	if e := bytes.IndexAny(text, "eE"); e >= 0 {
		var err error
		exponent, err = strconv.Atoi(string(text[e+1:]))
		if err != nil || exponent > maxExponent || exponent < -maxExponent {
			return decimal{}, false
		}
		text = text[:e]
	}
	point := -1
	for i, c := range text {
		switch {
		case digitValue(c) < 10:
			digits = append(digits, c)
		case c == '.' && point < 0:
			point = len(digits)
		case c != '_' || !betweenDigits(text, i, 10):
			return decimal{}, false
		}
	}
	if point < 0 {
		point = len(digits)
	}
	return decimal{digits: digits, point: point + exponent, negative: negative}, len(digits) > 0
}

// binaryDecimal reads a count, a weight, a sign and a scale, and then that many
// digits of base 10000.
func binaryDecimal(data, digits []byte) (decimal, bool) {
	const header, positive, negative = 8, 0x0000, 0x4000
	be := binary.BigEndian
	if len(data) < header || len(data) != header+2*int(be.Uint16(data)) {
		return decimal{}, false
	}
	weight, sign, scale := int(int16(be.Uint16(data[2:]))), be.Uint16(data[4:]), int(be.Uint16(data[6:]))
	if sign != positive && sign != negative {
		return decimal{special: true}, true
	}
	for data = data[header:]; len(data) > 0; data = data[2:] {
		n := be.Uint16(data)
		if n > 9999 {
			return decimal{}, false
		}
		digits = append(digits, '0'+byte(n/1000), '0'+byte(n/100%10), '0'+byte(n/10%10), '0'+byte(n%10))
	}
	point := 4 * (weight + 1)
	// Postgres drops the digits that the scale hides.
	digits = digits[:max(0, min(len(digits), point+scale))]
	return decimal{digits: digits, point: point, negative: sign == negative}, true
}

// rounded rounds half away from zero, overwriting d's digits.
func (d decimal) rounded(scale int) decimal {
	keep := d.point + scale
	if keep >= len(d.digits) {
		return d
	}
	if keep < 0 || d.digits[keep] < '5' {
		d.digits = d.digits[:max(keep, 0)]
		return d
	}
	for keep > 0 && d.digits[keep-1] == '9' {
		keep--
	}
	if keep == 0 {
		d.digits[0] = '0'
		keep, d.point = 1, d.point+1
	}
	d.digits = d.digits[:keep]
	d.digits[keep-1]++
	return d
}

// digit returns the value of the digit at index i, and 0 outside the digits.
func (d decimal) digit(i int) int64 {
	if i < 0 || i >= len(d.digits) {
		return 0
	}
	return int64(d.digits[i] - '0')
}

// int64 returns the part before the point, if it fits.
func (d decimal) int64() (int64, bool) {
	var n int64
	for i := range d.point {
		if n > (math.MaxInt64-d.digit(i))/10 {
			return 0, false
		}
		n = n*10 + d.digit(i)
	}
	if d.negative {
		n = -n
	}
	return n, !d.special
}

// hash is hash_numeric_extended, which ignores the sign and the scale.
func (d decimal) hash() uint64 {
	if d.special {
		return 0
	}
	significant := bytes.TrimLeft(d.digits, "0")
	d.point -= len(d.digits) - len(significant)
	d.digits = bytes.TrimRight(significant, "0")
	if len(d.digits) == 0 {
		return math.MaxUint64
	}
	// Regroup into digits of base 10000, of which the first counts 10000^weight.
	weight := (d.point - 1) >> 2
	groups := make([]byte, 0, shortDecimal)
	for i := d.point - 4*(weight+1); i < len(d.digits); i += 4 {
		group := d.digit(i)*1000 + d.digit(i+1)*100 + d.digit(i+2)*10 + d.digit(i+3)
		groups = binary.LittleEndian.AppendUint16(groups, uint16(group))
	}
	return hashBytes(groups) ^ uint64(weight)
}
