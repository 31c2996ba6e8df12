package pgwire

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/jackc/pgproto3/v2"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// ALPN is the protocol's name in a TLS handshake.
const ALPN = "postgresql"

const (
	// maxStartupBytes is Postgres's own bound on an opening packet.
	maxStartupBytes = 10000
	// maxCancelKeyBytes is the longest secret of protocol 3.2.
	maxCancelKeyBytes = 256
	// tlsHandshakeRecord opens direct TLS. No valid packet length starts with it.
	tlsHandshakeRecord = 0x16
	// refusalTimeout bounds the writing of a last error.
	refusalTimeout = time.Second
)

// Door is the terms on which a client may come in.
type Door struct {
	// TLS picks the configuration for a handshake. It is nil if the door offers
	// no TLS. The configuration must supply its certificate by GetCertificate.
	TLS func(*tls.ClientHelloInfo) (*tls.Config, error)
	// Encrypted says that an earlier handler has already ended TLS.
	Encrypted bool
	// AllowPlaintext lets clients beyond loopback skip TLS.
	AllowPlaintext bool
	// LoginTimeout bounds everything up to Admit.
	LoginTimeout time.Duration
}

// Startup is a client's connection until it is admitted or refused.
type Startup struct {
	door Door
	conn net.Conn
	// endPoint identifies the certificate that was served, for channel binding.
	endPoint []byte
	// held is sent ahead of the next message.
	held []byte
}

// CancelRequest asks to cancel the statement of the client with this key.
type CancelRequest struct {
	PID    uint32
	Secret []byte
}

// Open starts the clock on a new client.
func (d Door) Open(conn net.Conn) *Startup {
	_ = conn.SetDeadline(time.Now().Add(d.LoginTimeout)) // a broken connection fails its first read
	return &Startup{door: d, conn: conn}
}

// Negotiate settles encryption and the protocol version, and returns what the
// client came for: either a Hello or a CancelRequest.
func (s *Startup) Negotiate() (*Hello, *CancelRequest, error) {
	code, payload, err := s.negotiateEncryption()
	if err != nil {
		return nil, nil, err
	}
	if code == cancelRequestCode {
		// The key is its own proof, and most drivers send it in plaintext.
		if len(payload) <= 4 || len(payload) > 4+maxCancelKeyBytes {
			return nil, nil, errors.New("invalid length of cancel request")
		}
		return nil, &CancelRequest{PID: binary.BigEndian.Uint32(payload), Secret: payload[4:]}, nil
	}
	hello, err := parseHello(code, payload)
	if err != nil {
		return nil, nil, err
	}
	if err := s.checkPlaintext(); err != nil {
		return nil, nil, err
	}
	if code > protocol32 || len(hello.extensions) > 0 {
		s.held = appendVersionOffer(s.held, min(code, protocol32), hello.extensions)
	}
	return hello, nil, nil
}

// negotiateEncryption returns the first packet that is not a request for encryption.
func (s *Startup) negotiateEncryption() (code uint32, payload []byte, err error) {
	first := make([]byte, 1)
	if _, err := io.ReadFull(s.conn, first); err != nil {
		return 0, nil, err
	}
	s.conn = Replay(s.conn, first)
	if first[0] == tlsHandshakeRecord {
		if err := s.acceptDirectTLS(); err != nil {
			return 0, nil, err
		}
	}
	// Each request may come once; a second is taken for an unknown protocol.
	for askedTLS, askedGSS := false, false; ; {
		if code, payload, err = s.readPacket(); err != nil {
			return 0, nil, err
		}
		switch {
		case code == sslRequestCode && !askedTLS:
			askedTLS, err = true, s.answerSSLRequest()
		case code == gssRequestCode && !askedGSS:
			askedGSS, err = true, s.answer('N')
		default:
			return code, payload, nil
		}
		if err != nil {
			return 0, nil, err
		}
	}
}

func (s *Startup) readPacket() (code uint32, payload []byte, err error) {
	length := make([]byte, 4)
	if _, err := io.ReadFull(s.conn, length); err != nil {
		return 0, nil, err
	}
	packet, err := readSized(s.conn, binary.BigEndian.Uint32(length), maxStartupBytes)
	if err != nil {
		return 0, nil, err
	}
	d := decoder{rest: packet}
	if code = d.uint32(); d.bad {
		return 0, nil, violation("invalid length of startup packet")
	}
	return code, d.rest, nil
}

func (s *Startup) answer(choice byte) error {
	_, err := s.conn.Write([]byte{choice})
	return err
}

// answerSSLRequest leaves any bytes that came too early to fail the handshake.
func (s *Startup) answerSSLRequest() error {
	if !s.offersTLS() {
		return s.answer('N')
	}
	if err := s.answer('S'); err != nil {
		return err
	}
	_, err := s.handshake()
	return err
}

func (s *Startup) offersTLS() bool { return s.door.TLS != nil && !s.door.Encrypted }

func (s *Startup) acceptDirectTLS() error {
	if !s.offersTLS() {
		return errors.New("the client opened with TLS, which this listener does not offer")
	}
	protocol, err := s.handshake()
	if err == nil && protocol != ALPN {
		return errors.New("the client opened with TLS, but not for the postgresql protocol")
	}
	return err
}

// handshake switches to TLS and returns the protocol that ALPN settled on.
func (s *Startup) handshake() (protocol string, err error) {
	secured := tls.Server(bare(s.conn), &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: s.configFor})
	if err := secured.Handshake(); err != nil {
		return "", fmt.Errorf("TLS handshake: %w", err)
	}
	s.conn, s.door.Encrypted = secured, true
	return secured.ConnectionState().NegotiatedProtocol, nil
}

// configFor notes the certificate that is served. A resumed session would serve
// none, and so leave nothing to bind the channel to.
func (s *Startup) configFor(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	shared, err := s.door.TLS(hello)
	if err != nil {
		return nil, err
	}
	config := shared.Clone()
	config.SessionTicketsDisabled = true
	config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		cert, err := shared.GetCertificate(hello)
		if err == nil && cert != nil && cert.Leaf != nil {
			s.endPoint = endPointHash(cert.Leaf)
		}
		return cert, err
	}
	return config, nil
}

func (s *Startup) checkPlaintext() error {
	if s.door.Encrypted || s.door.AllowPlaintext || isLocal(s.conn.RemoteAddr()) {
		return nil
	}
	hint := "Connect with sslmode=verify-full or sslmode=require."
	if s.door.TLS == nil {
		hint = "Add `tls` or `allow_plaintext` to the pgshard handler in the Caddyfile."
	}
	return pgerr.New(pgerr.InvalidAuthorization, "connections from other hosts must use TLS", hint)
}

func isLocal(peer net.Addr) bool {
	switch peer := peer.(type) {
	case *net.TCPAddr:
		return peer.IP.IsLoopback()
	case *net.UnixAddr:
		return true
	}
	return false
}

// appendVersionOffer appends a NegotiateProtocolVersion, which pgproto3 lacks.
func appendVersionOffer(dst []byte, version uint32, declined []string) []byte {
	body := binary.BigEndian.AppendUint32(nil, version)
	body = binary.BigEndian.AppendUint32(body, uint32(len(declined)))
	for _, name := range declined {
		body = appendCString(body, name)
	}
	return AppendFrame(dst, 'v', body)
}

// Admit sends AuthenticationOk, stops the clock and returns the connection to
// go on with. No byte has been read from it beyond the login.
func (s *Startup) Admit() (net.Conn, error) {
	if err := s.send(&pgproto3.AuthenticationOk{}); err != nil {
		return nil, err
	}
	return bare(s.conn), s.conn.SetDeadline(time.Time{})
}

// Refuse tells the client why it is not let in, if it is still listening.
func (s *Startup) Refuse(reason *pgerr.Error) {
	_ = s.conn.SetWriteDeadline(time.Now().Add(refusalTimeout))
	_, _ = s.conn.Write(AppendFatal(s.held, reason))
}

// Close ends the connection, in TLS's orderly way if it has that.
func (s *Startup) Close() error { return s.conn.Close() }

func (s *Startup) send(message pgproto3.BackendMessage) error {
	_, err := s.conn.Write(compose(s.held, message))
	s.held = nil
	return err
}
