package pghash

import (
	"math"
	"strconv"
	"time"
)

// unixAt2000 is Postgres's epoch in Unix time.
const unixAt2000 = 946_684_800

// isoMoment is a date with the time and UTC offset that were written after it.
type isoMoment struct {
	midnight, clock, offset moment
	zoned                   bool
}

// parseISO reads `2001-02-03[ 04:05[:06[.7]]][ +08[:09]][ BC]` and the variants
// of it that drivers write. With the year first and in full, no DateStyle
// changes the meaning.
func parseISO(text []byte) (iso isoMoment, ok bool) {
	s := isoScanner{rest: text}
	year := s.number(4, 4, 9999)
	s.expect("-")
	month := s.number(1, 2, 12)
	s.expect("-")
	day := s.number(1, 2, 31)

	// After a T, Postgres reads even -13:59 as a time.
	timed := s.skip("T")
	separated := timed || s.skip(" ")
	if timed || separated && s.atDigit() {
		iso.clock = s.clock()
		s.skip(" ")
	}
	// Straight after a date, Postgres reads a minus as a part of the date.
	if separated {
		iso.offset, iso.zoned = s.zone()
		s.skip(" ")
	}
	if year == 0 || month == 0 {
		return iso, false
	}
	if separated && s.skip("BC") {
		year = 1 - year
	}
	date := time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC)
	iso.midnight = moment(date.Unix()-unixAt2000) * microsPerSecond
	return iso, !s.failed && len(s.rest) == 0 && date.Day() == day
}

// isoScanner consumes text, and remembers whether any of it was unexpected.
type isoScanner struct {
	rest   []byte
	failed bool
}

func (s *isoScanner) skip(word string) bool {
	found := len(s.rest) >= len(word) && isWord(s.rest[:len(word)], word)
	if found {
		s.rest = s.rest[len(word):]
	}
	return found
}

func (s *isoScanner) expect(word string) {
	if !s.skip(word) {
		s.failed = true
	}
}

func (s *isoScanner) atDigit() bool { return len(s.rest) > 0 && digitValue(s.rest[0]) < 10 }

func (s *isoScanner) number(minDigits, maxDigits, limit int) int {
	n, digits := 0, 0
	for ; digits < maxDigits && s.atDigit(); digits++ {
		n, s.rest = n*10+int(s.rest[0]-'0'), s.rest[1:]
	}
	if digits < minDigits || n > limit {
		s.failed = true
	}
	return n
}

func (s *isoScanner) clock() moment {
	seconds := s.number(1, 2, 23) * 3600
	s.expect(":")
	seconds += s.number(2, 2, 59) * 60
	if !s.skip(":") {
		return moment(seconds) * microsPerSecond
	}
	seconds += s.number(2, 2, 59)
	return moment(seconds)*microsPerSecond + s.fraction()
}

// fraction rounds through a float, as Postgres does.
func (s *isoScanner) fraction() moment {
	start := s.rest
	if !s.skip(".") {
		return 0
	}
	s.number(1, 9, math.MaxInt32)
	f, err := strconv.ParseFloat(string(start[:len(start)-len(s.rest)]), 64)
	s.failed = s.failed || err != nil
	return moment(math.RoundToEven(f * microsPerSecond))
}

func (s *isoScanner) zone() (offset moment, found bool) {
	sign := moment(1)
	switch {
	case s.skip("Z"), s.skip("UTC"):
		// Run together with BC, these would be another word.
		s.failed = s.failed || len(s.rest) > 0 && s.rest[0] != ' '
		return 0, true
	case s.skip("-"):
		sign = -1
	case !s.skip("+"):
		return 0, false
	}
	seconds := s.number(2, 2, 15) * 3600
	if s.atDigit() {
		seconds += s.number(2, 2, 59) * 60
	} else if s.skip(":") {
		seconds += s.number(2, 2, 59) * 60
		if s.skip(":") {
			seconds += s.number(2, 2, 59)
		}
	}
	return sign * moment(seconds) * microsPerSecond, true
}
