package pgwire

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// CopyRow is one row of COPY data, as the client wrote it.
type CopyRow struct {
	// Data includes the line's ending, which is its last Ending bytes.
	Data   []byte
	Ending int
	// Line is the number that Postgres would give the row in an error.
	Line int64
	// Header marks the header line, or the header of binary data.
	Header bool
}

// Content returns the row without its line ending.
func (r *CopyRow) Content() []byte { return r.Data[:len(r.Data)-r.Ending] }

// CopySplitter cuts COPY data into rows where Postgres would. It reports only
// faults that lie between rows. A row that is malformed in itself is handed on,
// so that the server which gets it says what is wrong.
type CopySplitter struct {
	format *CopyFormat
	// data[start:] is not yet handed out, and is scanned up to pos. view is
	// data, or its masked copy.
	data, view []byte
	start, pos int
	masked     bool
	masker     masker

	line int64
	// wantHeader holds until the header is out; ended once no more data will
	// come; done once no more rows will.
	wantHeader, ended, done bool

	lines lineState
	// fieldsLeft counts the unscanned fields of a binary row.
	fieldsLeft int
}

// NewCopySplitter returns a splitter for data in the given format.
func NewCopySplitter(format *CopyFormat) *CopySplitter {
	return &CopySplitter{
		format: format, masked: format.hidesASCII(), masker: format.masker(),
		wantHeader: format.Header || format.Kind == CopyBinary,
		lines:      newLineState(format),
	}
}

// Feed adds data, which may start and end anywhere. It makes earlier rows invalid.
func (s *CopySplitter) Feed(data []byte) {
	if s.done {
		return
	}
	if s.start > 0 {
		s.data = s.data[:copy(s.data, s.data[s.start:])]
		if s.masked {
			s.view = s.view[:copy(s.view, s.view[s.start:])]
		}
		s.pos, s.start = s.pos-s.start, 0
	}
	s.data = append(s.data, data...)
	if s.masked {
		s.view = s.masker.append(s.view, data)
	} else {
		s.view = s.data
	}
	s.lines.forgetStops()
}

// End says that all the data has been fed.
func (s *CopySplitter) End() { s.ended = true }

// Line returns the line that is being read, for an error's context.
func (s *CopySplitter) Line() int64 { return s.line + 1 }

// Next fills in the next row, and reports false if there is none so far.
func (s *CopySplitter) Next(row *CopyRow) (found bool, err error) {
	switch {
	case s.done || s.start == len(s.data):
		return false, nil
	case s.format.Kind != CopyBinary:
		found, err = s.nextLine(row)
	case s.wantHeader:
		found = s.nextBinaryHeader(row)
	default:
		found, err = s.nextBinaryRow(row)
	}
	if !found && err == nil && len(s.data)-s.start > MaxFrameSize {
		err = pgerr.New(pgerr.LimitExceeded, "a row of COPY data is longer than 1 GB",
			"Check the format, and look for a quote that is never closed.")
	}
	return found, err
}

// take hands out the data up to end.
func (s *CopySplitter) take(row *CopyRow, end, ending int) bool {
	if !s.wantHeader || s.format.Kind != CopyBinary {
		s.line++
	}
	*row = CopyRow{Data: s.data[s.start:end], Ending: ending, Line: s.line, Header: s.wantHeader}
	s.start, s.pos, s.wantHeader = end, end, false
	return true
}

// takeLast hands out the data up to end, if there is any, and ignores the rest.
func (s *CopySplitter) takeLast(row *CopyRow, end int) bool {
	s.done = true
	return end > s.start && s.take(row, end, 0)
}

// starve is the answer when the row is not whole.
func (s *CopySplitter) starve(row *CopyRow) bool {
	return s.ended && s.takeLast(row, len(s.data))
}

func (s *CopySplitter) nextBinaryHeader(row *CopyRow) bool {
	const fixed = len(CopyBinaryHeader)
	if len(s.data) < fixed {
		return s.starve(row)
	}
	extension := int(int32(binary.BigEndian.Uint32(s.data[fixed-4:])))
	switch {
	case extension < 0 || !bytes.HasPrefix(s.data, []byte(binarySignature)):
		return s.takeLast(row, fixed)
	case len(s.data) < fixed+extension:
		return s.starve(row)
	default:
		return s.take(row, fixed+extension, 0)
	}
}

func (s *CopySplitter) nextBinaryRow(row *CopyRow) (bool, error) {
	if s.pos == s.start {
		rest := s.data[s.start:]
		// Postgres takes half a field count for the end of the data.
		if len(rest) < 2 || string(rest) == CopyBinaryTrailer {
			return false, nil
		}
		switch count := int(int16(binary.BigEndian.Uint16(rest))); count {
		case -1:
			return false, badCopy("received copy data after EOF marker", "")
		case s.format.Columns:
			s.pos, s.fieldsLeft = s.pos+2, count
		default:
			return false, badCopy(fmt.Sprintf("row field count is %d, expected %d", count, s.format.Columns), "")
		}
	}
	for ; s.fieldsLeft > 0; s.fieldsLeft-- {
		if s.pos+4 > len(s.data) {
			return s.starve(row), nil
		}
		size := int(int32(binary.BigEndian.Uint32(s.data[s.pos:])))
		if size < -1 {
			return s.takeLast(row, s.pos+4), nil
		}
		s.pos += 4 + max(size, 0)
	}
	if s.pos > len(s.data) {
		return s.starve(row), nil
	}
	return s.take(row, s.pos, 0), nil
}

func badCopy(message, hint string) error { return pgerr.New(pgerr.BadCopyFormat, message, hint) }
