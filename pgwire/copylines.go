package pgwire

import "bytes"

// lineState is a CopySplitter's state in the text and CSV formats.
type lineState struct {
	// ending is that of the first line, which all the others must have too.
	ending string
	quoted bool
	// stops are the bytes that the scan must look at; it leaps over the rest.
	stops []stop
}

// stop remembers where a byte next occurs, so that each is searched for once.
type stop struct {
	b  byte
	at int
}

func newLineState(f *CopyFormat) lineState {
	stops := []stop{{b: '\n'}, {b: '\r'}, {b: '\\'}}
	if f.Kind == CopyCSV {
		stops[2].b = f.Quote
		if f.Escape != f.Quote {
			stops = append(stops, stop{b: f.Escape})
		}
	}
	return lineState{stops: stops}
}

func (l *lineState) forgetStops() {
	for i := range l.stops {
		l.stops[i].at = -1
	}
}

// nextStop returns the offset of the first stop from pos on, or len(view).
func (l *lineState) nextStop(view []byte, pos int) int {
	first := len(view)
	for i := range l.stops {
		stop := &l.stops[i]
		if stop.at < pos {
			stop.at = len(view)
			if n := bytes.IndexByte(view[pos:], stop.b); n >= 0 {
				stop.at = pos + n
			}
		}
		first = min(first, stop.at)
	}
	return first
}

// endMarkerSize is the most that must be seen to judge `\.` and what follows it.
const endMarkerSize = len("\\.\r\n")

func (s *CopySplitter) nextLine(row *CopyRow) (bool, error) {
	csv := s.format.Kind == CopyCSV
	if csv && s.pos == s.start && s.view[s.pos] == '\\' && s.format.Version < 18 {
		if s.mustWait(endMarkerSize) {
			return false, nil
		}
		if s.atCSVEndMarker() {
			return s.endMarker(row)
		}
	}
	for {
		s.pos = s.lines.nextStop(s.view, s.pos)
		if s.pos == len(s.view) {
			return s.starve(row), nil
		}
		c := s.view[s.pos]
		if c != '\n' && s.mustWait(endMarkerSize) {
			return false, nil
		}
		switch {
		case s.lines.quoted:
			s.stepInQuotes(c)
		case c == '\n' || c == '\r':
			return s.endLine(row)
		case csv:
			s.lines.quoted = c == s.format.Quote
			s.pos++
		case s.ahead(1) == '.':
			return s.endMarker(row)
		default:
			s.pos = min(s.pos+2, len(s.view))
		}
	}
}

func (s *CopySplitter) mustWait(n int) bool { return s.pos+n > len(s.view) && !s.ended }

// ahead returns the byte n past the scan's position, or 0 past the end.
func (s *CopySplitter) ahead(n int) byte {
	if s.pos+n < len(s.view) {
		return s.view[s.pos+n]
	}
	return 0
}

func (s *CopySplitter) stepInQuotes(c byte) {
	f := s.format
	switch next := s.ahead(1); {
	case c == f.Quote:
		s.lines.quoted = false
	case c == f.Escape && (next == f.Escape || next == f.Quote):
		s.pos++
	case c == countedBreak(s.lines.ending == "\n"):
		s.line++
	}
	s.pos++
}

// countedBreak is the byte that Postgres counts as a line inside quotes.
func countedBreak(afterLF bool) byte {
	if afterLF {
		return '\n'
	}
	return '\r'
}

// Lines returns how many lines a server counts for row, which depends on
// whether it is the first that the server gets.
func (f *CopyFormat) Lines(row *CopyRow, first bool) int {
	switch {
	case f.Kind == CopyCSV:
		afterLF := !first && (row.Ending == 0 || row.Ending == 1 && row.Data[len(row.Data)-1] == '\n')
		return 1 + bytes.Count(row.Content(), []byte{countedBreak(afterLF)})
	case f.Kind == CopyBinary && row.Header:
		return 0
	default:
		return 1
	}
}

func (s *CopySplitter) endLine(row *CopyRow) (bool, error) {
	ending := "\n"
	if s.view[s.pos] == '\r' {
		if ending = "\r"; s.ahead(1) == '\n' && s.lines.ending != "\r" {
			ending = "\r\n"
		}
	}
	if s.lines.ending == "" {
		s.lines.ending = ending
	}
	if ending == s.lines.ending {
		return s.take(row, s.pos+len(ending), len(ending)), nil
	}
	name, escape := "carriage return", `\r`
	if ending == "\n" {
		name, escape = "newline", `\n`
	}
	if s.format.Kind == CopyCSV {
		return false, badCopy("unquoted "+name+" found in data", "Use quoted CSV field to represent "+name+".")
	}
	return false, badCopy("literal "+name+" found in data", `Use "`+escape+`" to represent `+name+".")
}

func (s *CopySplitter) atCSVEndMarker() bool {
	last := s.ahead(2)
	if s.lines.ending == "\r\n" {
		if last != '\r' {
			return false
		}
		last = s.ahead(3)
	}
	return s.ahead(1) == '.' && (last == '\r' || last == '\n')
}

// endMarker ends the data at `\.`.
func (s *CopySplitter) endMarker(row *CopyRow) (bool, error) {
	notAlone := "end-of-copy marker is not alone on its line"
	if s.format.Version < 18 {
		notAlone = "end-of-copy marker corrupt"
	}
	last := s.ahead(2)
	if s.lines.ending == "\r\n" && last == '\r' {
		last = s.ahead(3)
	}
	switch {
	case last != '\r' && last != '\n':
		return false, badCopy(notAlone, "")
	case !bytes.HasPrefix(s.view[s.pos+2:], []byte(s.lines.ending)):
		return false, badCopy("end-of-copy marker does not match previous newline style", "")
	case s.pos > s.start && s.format.Version >= 18:
		return false, badCopy(notAlone, "")
	default:
		return s.takeLast(row, s.pos), nil
	}
}
