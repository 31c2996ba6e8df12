// Package pgwire speaks the Postgres protocol: frames, startup, TLS, SCRAM,
// cancel requests and COPY rows. It knows nothing of SQL or of placement.
package pgwire

import "encoding/binary"

// HeaderSize is the length of a frame's type byte and length word.
const HeaderSize = 5

// Frame is one whole message, header included, so it can be relayed as it is.
type Frame []byte

// Type returns the message's type byte.
func (f Frame) Type() byte { return f[0] }

// Body returns what follows the header.
func (f Frame) Body() []byte { return f[HeaderSize:] }

// The types of message that a client sends.
const (
	MsgBind         = 'B'
	MsgClose        = 'C'
	MsgCopyFail     = 'f'
	MsgDescribe     = 'D'
	MsgExecute      = 'E'
	MsgFlush        = 'H'
	MsgFunctionCall = 'F'
	MsgParse        = 'P'
	MsgPassword     = 'p'
	MsgQuery        = 'Q'
	MsgSync         = 'S'
	MsgTerminate    = 'X'
)

// The types of message that either side sends.
const (
	MsgCopyData = 'd'
	MsgCopyDone = 'c'
)

// The types of message that a server sends.
const (
	MsgAuthentication       = 'R'
	MsgBackendKeyData       = 'K'
	MsgBindComplete         = '2'
	MsgCloseComplete        = '3'
	MsgCommandComplete      = 'C'
	MsgCopyInResponse       = 'G'
	MsgCopyOutResponse      = 'H'
	MsgDataRow              = 'D'
	MsgEmptyQuery           = 'I'
	MsgError                = 'E'
	MsgFunctionCallResponse = 'V'
	MsgNoData               = 'n'
	MsgNotice               = 'N'
	MsgNotification         = 'A'
	MsgParameterDescription = 't'
	MsgParameterStatus      = 'S'
	MsgParseComplete        = '1'
	MsgPortalSuspended      = 's'
	MsgReadyForQuery        = 'Z'
	MsgRowDescription       = 'T'
)

// TxStatus is the transaction status in ReadyForQuery.
type TxStatus byte

// The transaction statuses.
const (
	TxIdle   TxStatus = 'I'
	TxOpen   TxStatus = 'T'
	TxFailed TxStatus = 'E'
)

// Object is what Describe or Close names.
type Object byte

// The objects.
const (
	Statement Object = 'S'
	Portal    Object = 'P'
)

// AppendFrame appends a message of the given type and body.
func AppendFrame(dst []byte, typ byte, body []byte) []byte {
	dst = binary.BigEndian.AppendUint32(append(dst, typ), uint32(len(body)+4))
	return append(dst, body...)
}

// BeginFrame appends a header and returns its offset, for EndFrame.
func BeginFrame(dst []byte, typ byte) (_ []byte, start int) {
	return append(dst, typ, 0, 0, 0, 0), len(dst)
}

// EndFrame fills in the length of the message that began at start.
func EndFrame(dst []byte, start int) []byte {
	binary.BigEndian.PutUint32(dst[start+1:], uint32(len(dst)-start-1))
	return dst
}

// Cut takes the first of several whole frames.
func Cut(frames []byte) (first Frame, rest []byte) {
	size := frameSize(frames)
	return frames[:size:size], frames[size:]
}
