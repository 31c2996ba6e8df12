// Package pgerr holds the one error type that reaches clients, whether a node
// or the proxy raised it.
package pgerr

import (
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
)

// Error has every field of an ErrorResponse.
type Error = pgconn.PgError

// The SQLSTATEs that the proxy raises or reacts to.
const (
	CannotConnect         = "08001"
	ConnectionFailure     = "08006"
	OutcomeUnknown        = "08007"
	ProtocolViolation     = "08P01"
	NotSupported          = "0A000"
	UntranslatableChar    = "22P05"
	InvalidByteSequence   = "22021"
	CardinalityViolation  = "21000"
	InvalidParameter      = "22023"
	InvalidDatetime       = "22007"
	InvalidText           = "22P02"
	BadCopyFormat         = "22P04"
	NotNullViolation      = "23502"
	UniqueViolation       = "23505"
	ExclusionViolation    = "23P01"
	ActiveTransaction     = "25001"
	ReadOnlyTransaction   = "25006"
	NoActiveTransaction   = "25P01"
	InFailedTransaction   = "25P02"
	UndefinedStatement    = "26000"
	InvalidAuthorization  = "28000"
	InvalidPassword       = "28P01"
	UndefinedCursor       = "34000"
	InvalidSavepoint      = "3B001"
	UndefinedDatabase     = "3D000"
	SerializationFailure  = "40001"
	Deadlock              = "40P01"
	InsufficientPrivilege = "42501"
	SyntaxError           = "42601"
	UndefinedObject       = "42704"
	UndefinedTable        = "42P01"
	DuplicateCursor       = "42P03"
	DuplicateStatement    = "42P05"
	OutOfMemory           = "53200"
	TooManyConnections    = "53300"
	LimitExceeded         = "54000"
	NotReady              = "55000"
	LockNotAvailable      = "55P03"
	QueryCanceled         = "57014"
	AdminShutdown         = "57P01"
	CannotConnectNow      = "57P03"
	Internal              = "XX000"
)

// New returns an error of the proxy's own: message says why, hint what to do.
func New(code, message, hint string) *Error {
	return &Error{Severity: "ERROR", SeverityUnlocalized: "ERROR", Code: code, Message: message, Hint: hint}
}

// Refuse declines a statement that could not be given one Postgres's answer.
func Refuse(message, hint string) *Error {
	return New(NotSupported, message, hint)
}

// From returns the Error in err's chain, or reports err as an internal error.
func From(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return New(Internal, fmt.Sprintf("pgshard: %v", err), "See the proxy's log.")
}

// Is reports whether err carries the SQLSTATE code.
func Is(err error, code string) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Code == code
}
