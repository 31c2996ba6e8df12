package pgwire

import (
	"strconv"

	"github.com/jackc/pgproto3/v2"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// DecodeError reads an ErrorResponse or a NoticeResponse.
func DecodeError(f Frame) *pgerr.Error {
	var e pgerr.Error
	texts := map[byte]*string{
		'S': &e.Severity, 'V': &e.SeverityUnlocalized, 'C': &e.Code, 'M': &e.Message, 'D': &e.Detail,
		'H': &e.Hint, 'q': &e.InternalQuery, 'W': &e.Where, 's': &e.SchemaName, 't': &e.TableName,
		'c': &e.ColumnName, 'd': &e.DataTypeName, 'n': &e.ConstraintName, 'F': &e.File, 'R': &e.Routine,
	}
	numbers := map[byte]*int32{'P': &e.Position, 'p': &e.InternalPosition, 'L': &e.Line}
	d := decoder{rest: f.Body()}
	for code := d.byte(); code != 0; code = d.byte() {
		value := string(d.cstring())
		if text, ok := texts[code]; ok {
			*text = value
		} else if number, ok := numbers[code]; ok {
			n, _ := strconv.ParseInt(value, 10, 32)
			*number = int32(n)
		}
	}
	return &e
}

// AppendError encodes e as an ErrorResponse.
func AppendError(dst []byte, e *pgerr.Error) []byte {
	return compose(dst, errorResponse(e))
}

// AppendFatal encodes e as the error that ends a connection.
func AppendFatal(dst []byte, e *pgerr.Error) []byte {
	msg := errorResponse(e)
	msg.Severity, msg.SeverityUnlocalized = "FATAL", "FATAL"
	return compose(dst, msg)
}

// AppendNotice encodes e as a NoticeResponse.
func AppendNotice(dst []byte, e *pgerr.Error) []byte {
	return compose(dst, (*pgproto3.NoticeResponse)(errorResponse(e)))
}

// AppendWarning encodes a NoticeResponse of severity WARNING.
func AppendWarning(dst []byte, code, message string) []byte {
	return compose(dst, &pgproto3.NoticeResponse{Severity: "WARNING", SeverityUnlocalized: "WARNING", Code: code, Message: message})
}

func errorResponse(e *pgerr.Error) *pgproto3.ErrorResponse {
	return &pgproto3.ErrorResponse{
		Severity: e.Severity, SeverityUnlocalized: e.SeverityUnlocalized, Code: e.Code, Message: e.Message,
		Detail: e.Detail, Hint: e.Hint, Position: e.Position, InternalPosition: e.InternalPosition,
		InternalQuery: e.InternalQuery, Where: e.Where, SchemaName: e.SchemaName, TableName: e.TableName,
		ColumnName: e.ColumnName, DataTypeName: e.DataTypeName, ConstraintName: e.ConstraintName,
		File: e.File, Line: e.Line, Routine: e.Routine,
	}
}
