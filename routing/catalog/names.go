package catalog

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// maxIdentBytes is NAMEDATALEN - 1. Postgres cuts longer names.
const maxIdentBytes = 63

// ParseName reads a table's or function's name, spelled as in SQL. The schema
// defaults to public.
func ParseName(sql string) (Name, error) {
	first, rest, ok := cutIdent(sql)
	if ok && rest == "" {
		return Name{Schema: "public", Name: first}, nil
	}
	if qualified, dot := strings.CutPrefix(rest, "."); ok && dot {
		if second, rest, ok := cutIdent(qualified); ok && rest == "" {
			return Name{Schema: first, Name: second}, nil
		}
	}
	return Name{}, fmt.Errorf("%#q is not a valid SQL name", sql)
}

// ParseIdent reads one unqualified name, spelled as in SQL.
func ParseIdent(sql string) (string, error) {
	ident, rest, ok := cutIdent(sql)
	if !ok || rest != "" {
		return "", fmt.Errorf("%#q is not a valid SQL name", sql)
	}
	return ident, nil
}

// TruncateIdent cuts a name to the length that Postgres keeps.
func TruncateIdent(ident string) string {
	if len(ident) <= maxIdentBytes {
		return ident
	}
	end := maxIdentBytes
	for end > 0 && !utf8.RuneStart(ident[end]) {
		end--
	}
	return ident[:end]
}

// cutIdent returns the stored form of the identifier that sql starts with.
func cutIdent(sql string) (ident, rest string, ok bool) {
	if quoted, found := strings.CutPrefix(sql, `"`); found {
		ident, rest = cutQuoted(quoted)
	} else {
		ident, rest = cutBare(sql)
	}
	return TruncateIdent(ident), rest, ident != "" && utf8.ValidString(ident) && !strings.Contains(ident, "\x00")
}

// cutQuoted reads up to the closing quote; ident is empty if there is none.
func cutQuoted(sql string) (ident, rest string) {
	for i := 0; i < len(sql); i++ {
		switch {
		case strings.HasPrefix(sql[i:], `""`):
			i++
		case sql[i] == '"':
			return strings.ReplaceAll(sql[:i], `""`, `"`), sql[i+1:]
		}
	}
	return "", sql
}

// cutBare folds only ASCII letters, as Postgres does in UTF-8.
func cutBare(sql string) (ident, rest string) {
	var folded []byte
	for i := range len(sql) {
		c := sql[i]
		switch {
		case 'A' <= c && c <= 'Z':
			c += 'a' - 'A'
		case 'a' <= c && c <= 'z', c == '_', c >= utf8.RuneSelf:
		case i > 0 && ('0' <= c && c <= '9' || c == '$'):
		default:
			return string(folded), sql[i:]
		}
		folded = append(folded, c)
	}
	return string(folded), ""
}
