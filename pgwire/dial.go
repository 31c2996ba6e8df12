package pgwire

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/jackc/pgproto3/v2"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// maxGreetingBytes bounds a node's message before its first ReadyForQuery.
const maxGreetingBytes = 1 << 20

var errNoTLS = errors.New("the node does not accept TLS")

// Target is a database on one server.
type Target struct {
	// Address is host:port.
	Address  string
	Database string
	// SSLMode is one of libpq's modes; empty means prefer.
	SSLMode     string
	SSLRootCert string
}

// Login is a role and its means of proof. Key may be nil for a node that trusts the proxy.
type Login struct {
	User string
	Key  *ScramKey
}

// Link is a connection to a node, logged in and past its first ReadyForQuery.
type Link struct {
	Conn net.Conn
	PID  uint32
	// Parameters holds what the node reported at login.
	Parameters map[string]string

	secret uint32
	// tls is nil for a link in plaintext.
	tls *tls.Config
}

var conninfoEscaper = strings.NewReplacer(`\`, `\\`, `'`, `\'`)

// ConnString returns the target in libpq's keyword form.
func (t Target) ConnString() string {
	host, port, _ := net.SplitHostPort(t.Address) // checked with the config
	pairs := [][2]string{{"host", host}, {"port", port}, {"dbname", t.Database}, {"sslmode", cmp.Or(t.SSLMode, "prefer")}}
	if t.SSLRootCert != "" {
		pairs = append(pairs, [2]string{"sslrootcert", t.SSLRootCert})
	}
	words := make([]string, len(pairs))
	for i, pair := range pairs {
		words[i] = pair[0] + "='" + conninfoEscaper.Replace(pair[1]) + "'"
	}
	return strings.Join(words, " ")
}

// Dial connects and logs in; ctx bounds only that. A refusal, by the node or for
// want of a way to log in, is a *pgerr.Error. Any other error is the network's.
func Dial(ctx context.Context, target Target, login Login) (*Link, error) {
	config, err := pgconn.ParseConfig(target.ConnString())
	if err != nil {
		return nil, err
	}
	network, address := pgconn.NetworkAddress(config.Host, config.Port)
	attempt := func(security *tls.Config, optional bool) (link *Link, reached bool, err error) {
		link = &Link{tls: security, Parameters: map[string]string{}}
		if link.Conn, err = new(net.Dialer).DialContext(ctx, network, address); err != nil {
			return nil, false, err
		}
		if err := link.bounded(ctx, func() error { return link.logIn(target, login, optional) }); err != nil {
			return nil, true, err
		}
		return link, true, nil
	}
	// prefer and allow have a second choice, for a node that rejects the first.
	twoChoices := len(config.Fallbacks) > 0
	link, reached, err := attempt(config.TLSConfig, twoChoices)
	if err == nil || !reached || !twoChoices || !mayBeAboutTLS(err) {
		return link, err
	}
	link, _, secondErr := attempt(config.Fallbacks[0].TLSConfig, false)
	if errors.Is(secondErr, errNoTLS) {
		return nil, err
	}
	return link, secondErr
}

// mayBeAboutTLS is true of a failed handshake and of a refusal by pg_hba.conf.
func mayBeAboutTLS(err error) bool {
	refusal, refused := errors.AsType[*pgerr.Error](err)
	return !refused || refusal.Code == pgerr.InvalidAuthorization
}

// bounded runs an exchange that ctx can cut short. It closes the link on failure.
func (l *Link) bounded(ctx context.Context, exchange func() error) error {
	socket := l.Conn
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	err := exchange()
	if !stop() {
		return ctx.Err()
	}
	if err != nil {
		_ = socket.Close()
	}
	return err
}

func (l *Link) logIn(target Target, login Login, tlsOptional bool) error {
	if err := l.secure(); errors.Is(err, errNoTLS) && tlsOptional {
		l.tls = nil
	} else if err != nil {
		return err
	}
	startup := &pgproto3.StartupMessage{
		ProtocolVersion: protocol30,
		Parameters:      map[string]string{"user": login.User, "database": target.Database},
	}
	if err := writeMessage(l.Conn, startup); err != nil {
		return err
	}
	if err := authenticate(l.Conn, login); err != nil {
		return err
	}
	return l.readGreeting()
}

// secure switches the link to TLS, if it is to have any.
func (l *Link) secure() error {
	if l.tls == nil {
		return nil
	}
	if err := writeMessage(l.Conn, &pgproto3.SSLRequest{}); err != nil {
		return err
	}
	var answer [1]byte
	if _, err := io.ReadFull(l.Conn, answer[:]); err != nil {
		return err
	}
	switch answer[0] {
	case 'N':
		return errNoTLS
	case 'S':
		secured := tls.Client(l.Conn, l.tls)
		l.Conn = secured
		return secured.Handshake()
	default:
		return fmt.Errorf("the node answered a request for TLS with %q", answer[0])
	}
}

func (l *Link) readGreeting() error {
	for {
		frame, err := readFromNode(l.Conn)
		if err != nil {
			return err
		}
		switch frame.Type() {
		case MsgReadyForQuery:
			return nil
		case MsgBackendKeyData:
			d := decoder{rest: frame.Body()}
			l.PID, l.secret = d.uint32(), d.uint32()
			err = d.finish()
		case MsgParameterStatus:
			var name, value string
			name, value, err = DecodeParameterStatus(frame)
			l.Parameters[name] = value
		default:
			err = fmt.Errorf("the node sent message %q during login", frame.Type())
		}
		if err != nil {
			return err
		}
	}
}

func readAuthRequest(conn net.Conn) (request uint32, data []byte, err error) {
	frame, err := readFromNode(conn)
	if err != nil {
		return 0, nil, err
	}
	d := decoder{rest: frame.Body()}
	if request = d.uint32(); frame.Type() != MsgAuthentication || d.bad {
		return 0, nil, fmt.Errorf("the node sent message %q in place of an authentication request", frame.Type())
	}
	return request, d.rest, nil
}

// readFromNode skips notices, and returns an ErrorResponse as an error.
func readFromNode(conn net.Conn) (Frame, error) {
	for {
		frame, err := readExactly(conn, maxGreetingBytes)
		switch {
		case err != nil:
			return nil, err
		case frame.Type() == MsgError:
			return nil, DecodeError(frame)
		case frame.Type() != MsgNotice:
			return frame, nil
		}
	}
}

// Cancel asks the node to cancel the link's running statement. It returns once
// the node has signalled the backend, so the request cannot hit a later
// statement. It may be called while the link is in use.
func (l *Link) Cancel(ctx context.Context) error {
	node := l.Conn.RemoteAddr()
	conn, err := new(net.Dialer).DialContext(ctx, node.Network(), node.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	side := &Link{Conn: conn, tls: l.tls}
	return side.bounded(ctx, func() error {
		if err := side.secure(); err != nil {
			return err
		}
		if err := writeMessage(side.Conn, &pgproto3.CancelRequest{ProcessID: l.PID, SecretKey: l.secret}); err != nil {
			return err
		}
		// The node answers by closing, which may arrive as a reset.
		_, _ = io.Copy(io.Discard, side.Conn)
		return nil
	})
}
