package session

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

// spoolMemory is how much of a spool stays in memory; the rest goes to a file.
const spoolMemory = 1 << 20

// spool holds the rows of a statement across nodes that the client takes a few
// at a time. The nodes are then free for its other statements.
type spool struct {
	memory bytes.Buffer
	file   *os.File
	writer *bufio.Writer
	reader *pgwire.Reader
	tag    string
}

func (sp *spool) add(frame pgwire.Frame) (err error) {
	if sp.file == nil && sp.memory.Len() < spoolMemory {
		sp.memory.Write(frame)
		return nil
	}
	if sp.file == nil {
		if sp.file, err = os.CreateTemp("", "pgshard-portal-"); err != nil {
			return err
		}
		sp.writer = bufio.NewWriterSize(sp.file, flushSize)
		if err := os.Remove(sp.file.Name()); err != nil {
			return err
		}
	}
	_, err = sp.writer.Write(frame)
	return err
}

// rewind turns from writing to reading.
func (sp *spool) rewind() error {
	var rows io.Reader = &sp.memory
	if sp.file != nil {
		if err := sp.writer.Flush(); err != nil {
			return err
		}
		rows = io.MultiReader(rows, io.NewSectionReader(sp.file, 0, 1<<62))
	}
	sp.reader = pgwire.NewReader(rows, clientBufferSize)
	return nil
}

// each rewinds the spool and passes on its rows.
func (sp *spool) each(row func(pgwire.Frame) error) error {
	err := sp.rewind()
	for err == nil {
		var frame pgwire.Frame
		if frame, err = sp.reader.Next(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = row(frame)
		}
	}
	return err
}

func (sp *spool) close() {
	if sp != nil && sp.file != nil {
		_ = sp.file.Close()
	}
}

// limitRows runs a statement whole, and gives the client as many rows as it asked for.
func (s *Session) limitRows(x *execution) error {
	limit := x.limit
	if x.limit = 0; limit == 0 || x.stmt.fields() == nil {
		return s.run(x)
	}
	sp, rows := new(spool), 0
	s.sink = func(frame pgwire.Frame) error {
		switch {
		case frame.Type() == pgwire.MsgCommandComplete:
			sp.tag = string(pgwire.Tag(frame))
		case frame.Type() == pgwire.MsgDataRow && (x.portal != nil || rows < limit):
			rows++
			return sp.add(frame)
		}
		return nil
	}
	err := s.run(x)
	s.sink = nil
	if x.portal != nil {
		x.portal.spool = sp
	} else {
		defer sp.close()
	}
	if err == nil {
		err = sp.rewind()
	}
	if err != nil || limit == bindOnly {
		return err
	}
	return s.sendSpooled(sp, limit)
}

func (s *Session) sendSpooled(sp *spool, limit int) error {
	for sent := 0; limit == 0 || sent < limit; sent++ {
		frame, err := sp.reader.Next()
		if errors.Is(err, io.EOF) {
			// The tag counts the rows of this Execute alone.
			if space := strings.LastIndexByte(sp.tag, ' '); space > 0 {
				return s.completeRows(sp.tag[:space], int64(sent))
			}
			return s.complete(sp.tag)
		}
		if err == nil {
			err = s.write(frame)
		}
		if err != nil {
			return err
		}
	}
	s.signal(pgwire.MsgPortalSuspended)
	return nil
}
