package session

import (
	"bytes"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/korean"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/traditionalchinese"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// Nodes speak the client's encoding, so rows and parameters pass untouched. Only
// SQL text is converted: to UTF-8 for planning, and back.

// codecs holds the encodings other than UTF-8, by Postgres's names.
var codecs = map[string]encoding.Encoding{
	"LATIN1": charmap.ISO8859_1, "LATIN2": charmap.ISO8859_2, "LATIN3": charmap.ISO8859_3, "LATIN4": charmap.ISO8859_4,
	"LATIN5": charmap.ISO8859_9, "LATIN6": charmap.ISO8859_10, "LATIN7": charmap.ISO8859_13, "LATIN8": charmap.ISO8859_14,
	"LATIN9": charmap.ISO8859_15, "LATIN10": charmap.ISO8859_16,
	"ISO_8859_5": charmap.ISO8859_5, "ISO_8859_6": charmap.ISO8859_6, "ISO_8859_7": charmap.ISO8859_7, "ISO_8859_8": charmap.ISO8859_8,
	"KOI8R": charmap.KOI8R, "KOI8U": charmap.KOI8U, "WIN866": charmap.CodePage866, "WIN874": charmap.Windows874,
	"WIN1250": charmap.Windows1250, "WIN1251": charmap.Windows1251, "WIN1252": charmap.Windows1252,
	"WIN1253": charmap.Windows1253, "WIN1254": charmap.Windows1254, "WIN1255": charmap.Windows1255,
	"WIN1256": charmap.Windows1256, "WIN1257": charmap.Windows1257, "WIN1258": charmap.Windows1258,
	"SJIS": japanese.ShiftJIS, "EUC_JP": japanese.EUCJP, "EUC_KR": korean.EUCKR, "UHC": korean.EUCKR,
	"EUC_CN": simplifiedchinese.GBK, "GBK": simplifiedchinese.GBK, "GB18030": simplifiedchinese.GB18030,
	"BIG5": traditionalchinese.Big5,
}

// checkEncoding refuses an encoding in which the proxy cannot read SQL.
func (s *Session) checkEncoding() error {
	if name := s.settings.values["client_encoding"]; s.settings.codec == nil && name != "UTF8" && name != "SQL_ASCII" {
		return pgerr.Refuse(fmt.Sprintf("client encoding %s is not supported", name), "Set client_encoding to UTF8.")
	}
	return nil
}

// decode converts the client's text to UTF-8.
func (s *Session) decode(text []byte) ([]byte, error) { return decodeFrom(s.settings.codec, text) }

func decodeFrom(codec encoding.Encoding, text []byte) ([]byte, error) {
	if codec == nil || isASCII(text) {
		return text, nil
	}
	decoded, err := codec.NewDecoder().Bytes(text)
	if err != nil || bytes.ContainsRune(decoded, utf8.RuneError) {
		return nil, pgerr.New(pgerr.InvalidByteSequence, "invalid byte sequence for the client's encoding",
			"Check that client_encoding names the encoding that the client really sends.")
	}
	return decoded, nil
}

// encode converts UTF-8 to the client's encoding. Text that has no such form, as
// a view's may not, becomes a statement that Postgres rejects whole.
func (s *Session) encode(text []byte) []byte {
	if s.settings.codec == nil || isASCII(text) {
		return text
	}
	encoded, err := s.settings.codec.NewEncoder().Bytes(text)
	if err != nil {
		return []byte(`"this needs a character that client_encoding lacks; use UTF8"`)
	}
	return encoded
}

// encodeError converts the proxy's own messages. A node's, which name their
// routine, are in the client's encoding already.
func (s *Session) encodeError(e *pgerr.Error) *pgerr.Error {
	if s.settings.codec == nil || e.Routine != "" {
		return e
	}
	encoded, encoder := *e, encoding.ReplaceUnsupported(s.settings.codec.NewEncoder())
	encoded.Message, _ = encoder.String(e.Message)
	encoded.Hint, _ = encoder.String(e.Hint)
	return &encoded
}
