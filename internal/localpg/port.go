package localpg

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

const host = "127.0.0.1"

// Ports come from below the kernel's ephemeral range, so that no outgoing
// connection takes one while its server restarts.
const (
	firstPort = 12000
	portCount = 20000
)

// reservations hold the UDP twin of each port handed out, until this program
// ends. That keeps FreePort in other programs off it while no server listens.
var reservations struct {
	sync.Mutex
	sockets []net.PacketConn
}

// FreePort reserves an unused TCP port on 127.0.0.1.
func FreePort() (port int, err error) {
	for range 100 {
		port = firstPort + rand.N(portCount)
		if err = reserve(net.JoinHostPort(host, strconv.Itoa(port))); err == nil {
			return port, nil
		}
	}
	return 0, fmt.Errorf("finding a free port: %w", err)
}

func reserve(addr string) error {
	socket, err := net.ListenPacket("udp", addr)
	if err != nil {
		return err
	}
	if err := CheckFree(addr); err != nil {
		return errors.Join(err, socket.Close())
	}
	reservations.Lock()
	defer reservations.Unlock()
	reservations.sockets = append(reservations.sockets, socket)
	return nil
}

// CheckFree fails if a TCP address is taken. Caddy itself would share it with another Caddy.
func CheckFree(addr string) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	return listener.Close()
}
