package routing

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// CopyOptions are the options of a COPY that shape its data, with Postgres's
// defaults filled in. They mean something once Postgres has accepted them.
type CopyOptions struct {
	CSV, Binary              bool
	Delimiter, Quote, Escape byte
	Null                     string
	// Default is nil unless that option is given.
	Default *string
	Header  bool
	// Encoding is as it was written; it is empty for the client's.
	Encoding string
	// Unsupported says why the proxy cannot follow options that Postgres accepts.
	Unsupported error

	given map[string]copyArgument
}

// Names reports whether an option such as force_quote applies to a column.
func (o *CopyOptions) Names(option, column string) bool {
	return slices.Contains(o.given[option], column) || slices.Contains(o.given[option], everyColumn)
}

var knownCopyOptions = []string{
	"format", "freeze", "delimiter", "null", "default", "header", "quote", "escape", "force_quote",
	"force_not_null", "force_null", "on_error", "reject_limit", "encoding", "log_verbosity",
}

// planCopy plans COPY in either direction.
func (s *Scope) planCopy(text *Text) (*Plan, error) {
	text.pinAll()
	syntax, ok := readCopy(text.lexer())
	if !ok {
		_, err := text.parse()
		return nil, cmp.Or[error](err, pgerr.Refuse("pgshard cannot read this COPY statement", "Write its options as plain strings."))
	}
	if syntax.from {
		return s.planCopyIn(text, syntax)
	}
	return s.planCopyOut(text, syntax)
}

func errCopyOnServer() error {
	return pgerr.Refuse("COPY with a file or a program on the server works only on global tables",
		`Use STDIN or STDOUT, or psql's \copy.`)
}

// copiedColumns returns the columns of a COPY's data, or false if the list is wrong.
func copiedColumns(table *catalog.Relation, listed []string) (columns []catalog.Column, ok bool) {
	stored := slices.DeleteFunc(slices.Clone(table.Columns), func(c catalog.Column) bool { return c.Generated })
	if listed == nil {
		return stored, true
	}
	for _, name := range listed {
		i := columnIndex(stored, name)
		if i < 0 {
			return nil, false
		}
		columns = append(columns, stored[i])
		stored = slices.Delete(stored, i, i+1)
	}
	return columns, true
}

func columnIndex(columns []catalog.Column, name string) int {
	return slices.IndexFunc(columns, func(c catalog.Column) bool { return c.Name == name })
}

func readCopyOptions(given map[string]copyArgument) CopyOptions {
	o := CopyOptions{Delimiter: '\t', Null: `\N`, Encoding: given["encoding"].String(), given: given}
	switch format := given["format"].String(); format {
	case "", "text":
	case "csv":
		o.CSV, o.Delimiter, o.Null = true, ',', ""
	case "binary":
		o.Binary = true
	default:
		o.refuse("FORMAT " + format)
	}
	o.Delimiter = o.character("delimiter", o.Delimiter)
	o.Quote = o.character("quote", '"')
	o.Escape = o.character("escape", o.Quote)
	if null, ok := given["null"]; ok {
		o.Null = null.String()
	}
	if marker, ok := given["default"]; ok {
		o.Default = new(marker.String())
	}
	if header, ok := given["header"]; ok {
		o.readHeader(strings.ToLower(header.String()))
	}
	for name := range given {
		if !slices.Contains(knownCopyOptions, name) {
			o.refuse("the option " + name)
		}
	}
	return o
}

func (o *CopyOptions) readHeader(value string) {
	switch value {
	case "", "true", "on", "1", "match":
		o.Header = true
	case "false", "off", "0":
	default:
		o.refuse("HEADER " + value)
	}
}

func (o *CopyOptions) character(option string, otherwise byte) byte {
	value := o.given[option].String()
	if value == "" {
		return otherwise
	}
	if value[0] >= utf8.RuneSelf {
		o.refuse("a " + option + " outside ASCII")
	}
	return value[0]
}

func (o *CopyOptions) refuse(what string) {
	o.Unsupported = pgerr.Refuse(fmt.Sprintf("COPY across nodes does not support %s", what), "Choose other options.")
}
