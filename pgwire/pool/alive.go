package pool

import (
	"crypto/tls"
	"errors"
	"os"
	"syscall"
)

// alive reports whether an idle connection is still open. A node says nothing
// on one unless it is closing it.
func (c *Conn) alive() bool { return len(c.in.Buffered()) == 0 && c.silent() }

// silent reports whether the socket is open and has nothing to read.
func (c *Conn) silent() bool {
	socket := c.link.Conn
	if secure, ok := socket.(*tls.Conn); ok {
		socket = secure.NetConn()
	}
	raw, err := socket.(syscall.Conn).SyscallConn()
	if err != nil {
		return false
	}
	var peeked error
	err = raw.Control(func(fd uintptr) {
		_, _, peeked = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
	})
	return err == nil && errors.Is(peeked, syscall.EAGAIN)
}

func isTimeout(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }
