package pgwire

import (
	"encoding/binary"
	"io"
	"net"

	"github.com/jackc/pgproto3/v2"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// Until login ends, nothing is read ahead. So no plaintext can be carried over
// into a TLS session, and the connection is handed on with no bytes in limbo.

// The first word of an opening packet.
const (
	protocol30        = 3 << 16
	protocol32        = 3<<16 | 2
	cancelRequestCode = 1234<<16 | 5678
	sslRequestCode    = 1234<<16 | 5679
	gssRequestCode    = 1234<<16 | 5680
)

// readExactly reads one message, whose body may have up to limit bytes.
func readExactly(conn io.Reader, limit uint32) (Frame, error) {
	header := make([]byte, HeaderSize)
	if _, err := io.ReadFull(conn, header); err != nil {
		return nil, err
	}
	body, err := readSized(conn, binary.BigEndian.Uint32(header[1:]), limit)
	return append(header, body...), err
}

// readSized reads what follows a length word, which counts itself.
func readSized(conn io.Reader, length, limit uint32) ([]byte, error) {
	if length < 4 || length-4 > limit {
		return nil, violation("invalid message length during login")
	}
	body := make([]byte, length-4)
	_, err := io.ReadFull(conn, body)
	return body, err
}

func writeMessage(conn io.Writer, message pgproto3.Message) error {
	encoded, err := message.Encode(nil)
	if err == nil {
		_, err = conn.Write(encoded)
	}
	return err
}

func violation(message string) error {
	return pgerr.New(pgerr.ProtocolViolation, message, "The peer must speak version 3 of the Postgres protocol.")
}

// Replay returns a connection that yields consumed before conn's own bytes.
func Replay(conn net.Conn, consumed []byte) net.Conn {
	if len(consumed) == 0 {
		return conn
	}
	return &replayConn{Conn: conn, unread: consumed}
}

type replayConn struct {
	net.Conn
	unread []byte
}

func (c *replayConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// bare sheds the replays that have run out.
func bare(conn net.Conn) net.Conn {
	if replay, ok := conn.(*replayConn); ok && len(replay.unread) == 0 {
		return bare(replay.Conn)
	}
	return conn
}
