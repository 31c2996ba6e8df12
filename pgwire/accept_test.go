package pgwire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// packet is an opening packet with a NUL after each word.
func packet(code uint32, words ...string) []byte {
	body := binary.BigEndian.AppendUint32(nil, code)
	for _, word := range words {
		body = appendCString(body, word)
	}
	return append(binary.BigEndian.AppendUint32(nil, uint32(4+len(body))), body...)
}

// scriptedConn is a client that has said all it will.
type scriptedConn struct {
	net.Conn
	said  *bytes.Reader
	heard bytes.Buffer
	ip    net.IP
}

func script(packets ...[]byte) *scriptedConn {
	return &scriptedConn{said: bytes.NewReader(slices.Concat(packets...)), ip: net.IPv6loopback}
}

func (c *scriptedConn) Read(p []byte) (int, error)  { return c.said.Read(p) }
func (c *scriptedConn) Write(p []byte) (int, error) { return c.heard.Write(p) }
func (c *scriptedConn) RemoteAddr() net.Addr        { return &net.TCPAddr{IP: c.ip} }
func (c *scriptedConn) SetDeadline(time.Time) error { return nil }

var plainHello = packet(protocol30, "user", "ann", "")

func TestNegotiateAnswers(t *testing.T) {
	const admitted = "R\x00\x00\x00\x08\x00\x00\x00\x00"
	for name, c := range map[string]struct {
		conn *scriptedConn
		want string
	}{
		"GSS, then TLS": {script(packet(gssRequestCode), packet(sslRequestCode), plainHello), "NN"},
		"3.2":           {script(packet(protocol32, "user", "ann", "")), ""},
		"3.9999":        {script(packet(protocol30+9999, "user", "ann", "")), "v\x00\x00\x00\x0c\x00\x03\x00\x02\x00\x00\x00\x00"},
		"extension":     {script(packet(protocol30, "user", "ann", "_pq_.x", "1", "")), "v\x00\x00\x00\x13\x00\x03\x00\x00\x00\x00\x00\x01_pq_.x\x00"},
	} {
		startup := Door{}.Open(c.conn)
		if _, _, err := startup.Negotiate(); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if conn, _ := startup.Admit(); conn != net.Conn(c.conn) {
			t.Errorf("%s: admitted a %T, not the bare connection", name, conn)
		}
		if got := c.conn.heard.String(); got != c.want+admitted {
			t.Errorf("%s: the client heard %q, want %q", name, got, c.want+admitted)
		}
	}
}

func TestNegotiateRefuses(t *testing.T) {
	for name, c := range map[string]struct {
		said []byte
		code string
	}{
		"protocol 2":     {packet(2<<16, "user", "ann", ""), pgerr.NotSupported},
		"TLS twice":      {slices.Concat(packet(sslRequestCode), packet(sslRequestCode)), pgerr.NotSupported},
		"huge":           {[]byte("\x7f\xff\xff\xff"), pgerr.ProtocolViolation},
		"tiny":           {[]byte("\x00\x00\x00\x04"), pgerr.ProtocolViolation},
		"HTTP":           {[]byte("GET / HTTP/1.1\r\n"), pgerr.ProtocolViolation},
		"no terminator":  {packet(protocol30, "user", "ann"), pgerr.ProtocolViolation},
		"no user":        {packet(protocol30, "database", "shop", ""), pgerr.InvalidAuthorization},
		"replication":    {packet(protocol30, "user", "ann", "replication", "on", ""), pgerr.NotSupported},
		"bare word":      {packet(protocol30, "user", "ann", "options", "-c a=b c", ""), pgerr.SyntaxError},
		"option's value": {packet(protocol30, "user", "ann", "options", "-c a", ""), pgerr.SyntaxError},
	} {
		if _, _, err := (Door{}).Open(script(c.said)).Negotiate(); !pgerr.Is(err, c.code) {
			t.Errorf("%s: got %v, want %s", name, err, c.code)
		}
	}
}

func TestPlaintextFromAnotherHost(t *testing.T) {
	for _, door := range []Door{{}, {AllowPlaintext: true}, {Encrypted: true}} {
		conn := script(plainHello)
		conn.ip = net.IPv4(192, 0, 2, 1)
		_, _, err := door.Open(conn).Negotiate()
		if allowed := door.AllowPlaintext || door.Encrypted; allowed == pgerr.Is(err, pgerr.InvalidAuthorization) {
			t.Errorf("%+v: got %v", door, err)
		}
	}
}

func TestCancelRequest(t *testing.T) {
	secret := strings.Repeat("k", 31)
	_, cancel, err := Door{}.Open(script(packet(cancelRequestCode, "\x00\x00\x00\x07"+secret))).Negotiate()
	if diff := cmp.Diff(&CancelRequest{PID: 7, Secret: []byte(secret + "\x00")}, cancel); err != nil || diff != "" {
		t.Fatal(err, diff)
	}
}

func TestHelloSettings(t *testing.T) {
	hello, _, err := Door{}.Open(script(packet(protocol30, "user", "Ann", "replication", "Off", "TimeZone", "UTC",
		"options", ` -c timezone=GMT -csearch_path=a,\ b	--Work-Mem=8MB -c a.b=c\\d=e -c empty= -e`, ""))).Negotiate()
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]string{"timezone": "UTC", "search_path": "a, b", "work_mem": "8MB", "a.b": `c\d=e`, "empty": "", "datestyle": "euro"}
	if diff := cmp.Diff(want, hello.Settings); diff != "" || hello.User != "Ann" || hello.Database != "Ann" {
		t.Fatalf("got %+v\n%s", hello, diff)
	}
}

func initialResponse(mechanism, first string) []byte {
	return append(binary.BigEndian.AppendUint32(appendCString(nil, mechanism), uint32(len(first))), first...)
}

func TestScramRefusesAnAlteredChannel(t *testing.T) {
	exchange := scramServer{endPoint: []byte("ours")}
	if _, err := exchange.challenge(initialResponse(scramMechanism, "y,,n=,r=abc")); !pgerr.Is(err, pgerr.InvalidAuthorization) {
		t.Errorf("a client that was not shown channel binding: got %v", err)
	}
	if _, err := exchange.challenge(initialResponse(scramPlusMechanism, scramBoundHeader+"n=,r=abc")); err != nil {
		t.Fatal(err)
	}
	final := bindingAttribute(scramBoundHeader, []byte("theirs")) + "," + exchange.nonce + ",p=" + b64.EncodeToString(make([]byte, 32))
	if _, _, err := exchange.verify(final); !pgerr.Is(err, pgerr.InvalidAuthorization) {
		t.Errorf("a client that saw another certificate: got %v", err)
	}
}

func TestMockVerifierLooksReal(t *testing.T) {
	genuine, _ := ParseVerifier(secretVerifier)
	ann, again, bob := MockVerifier([]byte("k"), "ann"), MockVerifier([]byte("k"), "ann"), MockVerifier([]byte("k"), "bob")
	if ann.salting != again.salting || ann.salting == bob.salting || len(ann.salting) != len(genuine.salting) {
		t.Fatalf("ann has %s, then %s; bob has %s; a real role %s", ann.salting, again.salting, bob.salting, genuine.salting)
	}
}

// FuzzLogin holds that no bytes log in without the password, or panic.
func FuzzLogin(f *testing.F) {
	first := AppendFrame(nil, MsgPassword, initialResponse(scramMechanism, "n,,n=,r=abc"))
	f.Add(slices.Concat(packet(sslRequestCode), plainHello, first, AppendFrame(nil, MsgPassword, []byte("c=biws,r=abc,p=AAAA"))))
	f.Add(packet(protocol32, "user", "ann", "options", `-c a=b\ c --d=e -S 1`, "_pq_.x", "", ""))
	f.Add(packet(cancelRequestCode, "1234567"))
	f.Add([]byte("\x16\x03\x01\x00\x00"))
	verifier, _ := ParseVerifier(secretVerifier)
	f.Fuzz(func(t *testing.T, said []byte) {
		startup := Door{}.Open(script(said))
		if hello, _, _ := startup.Negotiate(); hello == nil {
			return
		}
		if _, err := startup.Authenticate(verifier); err == nil {
			t.Fatal("logged in")
		}
	})
}

// FuzzScramFinal reaches the proof, which needs the server's nonce.
func FuzzScramFinal(f *testing.F) {
	f.Add("n,,n=,r=abc", "c=biws,", ",p="+b64.EncodeToString(make([]byte, 32)))
	f.Add("y,,n=ann,r=abc,x=y", "c=eSws,", ",x=y,p=")
	verifier, _ := ParseVerifier(secretVerifier)
	f.Fuzz(func(t *testing.T, first, beforeNonce, afterNonce string) {
		exchange := scramServer{verifier: verifier}
		if _, err := exchange.challenge(initialResponse(scramMechanism, first)); err != nil {
			return
		}
		_, _, err := exchange.verify(beforeNonce + exchange.nonce + afterNonce)
		if _, refused := errors.AsType[*pgerr.Error](err); !refused && !errors.Is(err, ErrWrongPassword) {
			t.Fatalf("got %v", err)
		}
	})
}
