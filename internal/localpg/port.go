package localpg

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
)

const host = "127.0.0.1"

// Ports come from below the kernel's ephemeral range, so that no outgoing
// connection takes one while its server restarts.
const (
	firstPort = 12000
	portCount = 20000
)

var (
	portOffset = rand.Int32N(portCount) // keeps programs that run at once apart
	portsTried atomic.Int32
)

// FreePort is a port on 127.0.0.1 that is unused and was not returned before.
func FreePort() (int, error) {
	var err error
	for range 100 {
		port := firstPort + int(portOffset+portsTried.Add(1))%portCount
		var listener net.Listener
		if listener, err = net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port))); err == nil {
			return port, listener.Close()
		}
	}
	return 0, fmt.Errorf("finding a free port: %w", err)
}
