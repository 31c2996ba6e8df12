package pgwire

import "unicode/utf8"

// CopyKind is one of COPY's three formats.
type CopyKind uint8

// The formats of COPY.
const (
	CopyText CopyKind = iota
	CopyCSV
	CopyBinary
)

// CopyFormat is what decides where the rows and fields of COPY data are.
type CopyFormat struct {
	Kind                     CopyKind
	Delimiter, Quote, Escape byte
	Null                     string
	// Default, if not nil, is the field that asks for its column's default.
	Default *string
	// Header says that the first line is no row.
	Header bool
	// Encoding is the data's, under the name that Postgres reports.
	Encoding string
	// Columns is the number of fields in a row.
	Columns int
	// Version is the server's major version: 18 changed what `\.` means.
	Version int
}

const (
	binarySignature = "PGCOPY\n\xff\r\n\x00"
	// CopyBinaryHeader starts binary COPY data, and CopyBinaryTrailer ends it.
	CopyBinaryHeader  = binarySignature + "\x00\x00\x00\x00\x00\x00\x00\x00"
	CopyBinaryTrailer = "\xff\xff"
)

// hidesASCII reports whether the later bytes of a character can look like a
// backslash or a delimiter.
func (f *CopyFormat) hidesASCII() bool {
	switch f.Encoding {
	case "SJIS", "SHIFT_JIS_2004", "BIG5", "GBK", "UHC", "GB18030", "JOHAB":
		return f.Kind != CopyBinary
	default:
		return false
	}
}

// masker copies text with the second byte of each character made harmless, so
// that scanners need not know encodings. GB18030's four bytes pass as two pairs.
type masker struct {
	// kana says that the bytes from 0xa1 to 0xdf stand alone.
	kana     bool
	trailing bool
}

func (f *CopyFormat) masker() masker {
	return masker{kana: f.Encoding == "SJIS" || f.Encoding == "SHIFT_JIS_2004"}
}

func (m *masker) append(dst, text []byte) []byte {
	for _, c := range text {
		if m.trailing {
			c, m.trailing = utf8.RuneSelf, false
		} else {
			m.trailing = c >= utf8.RuneSelf && (!m.kana || c < 0xa1 || c > 0xdf)
		}
		dst = append(dst, c)
	}
	return dst
}

// AppendCopyResponse encodes a CopyInResponse or a CopyOutResponse.
func AppendCopyResponse(dst []byte, typ byte, kind CopyKind, columns int) []byte {
	var format byte
	if kind == CopyBinary {
		format = 1
	}
	dst, start := BeginFrame(dst, typ)
	dst = append(dst, format, byte(columns>>8), byte(columns))
	for range columns {
		dst = append(dst, 0, format)
	}
	return EndFrame(dst, start)
}
