package pgwire

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/testcert"
)

// keyFor derives from a password what a client's proof would reveal.
func keyFor(t *testing.T, stored, password string) *ScramKey {
	t.Helper()
	verifier, ok := ParseVerifier(stored)
	if !ok {
		t.Fatalf("cannot read the verifier %q", stored)
	}
	saltText, _, _ := strings.Cut(strings.TrimPrefix(verifier.salting, "s="), ",")
	salt, _ := b64.DecodeString(saltText)
	salted, err := pbkdf2.Key(sha256.New, password, salt, scramIterations, sha256.Size)
	if err != nil {
		t.Fatal(err)
	}
	return &ScramKey{verifier: verifier, clientKey: sign(salted, "Client Key")}
}

// query runs sql on a link and returns its first value.
func query(link *Link, sql string) (value string, err error) {
	if _, err := link.Conn.Write(AppendText(nil, MsgQuery, sql)); err != nil {
		return "", err
	}
	for {
		frame, err := readFromNode(link.Conn)
		if err != nil || frame.Type() == MsgReadyForQuery {
			return value, err
		}
		if frame.Type() == MsgDataRow {
			values, _ := DecodeDataRow(nil, frame)
			value = string(values[0])
		}
	}
}

const testHBA = `local all all trust
host all trusted 127.0.0.1/32 trust
host all cleartext 127.0.0.1/32 password
hostssl all only_tls 127.0.0.1/32 scram-sha-256
hostnossl all only_plain 127.0.0.1/32 scram-sha-256
host all postgres,anyone 127.0.0.1/32 scram-sha-256
`

func TestDial(t *testing.T) {
	cert, stranger := testcert.New(t, "127.0.0.1"), testcert.New(t, "127.0.0.1")
	node := pgtest.Start(t, localpg.Options{
		Settings: map[string]string{"ssl": "on"},
		Files:    map[string][]byte{"server.crt": cert.CertPEM, "server.key": cert.KeyPEM, "pg_hba.conf": []byte(testHBA)},
	})
	admin := pgtest.Connect(t, node.URL("postgres"))
	keys := map[string]*ScramKey{}
	for _, role := range []string{"anyone", "trusted", "cleartext", "only_tls", "only_plain"} {
		pgtest.Exec(t, admin, "CREATE ROLE "+role+" LOGIN PASSWORD 'secret'")
		keys[role] = keyFor(t, pgtest.Value[string](t, admin, "SELECT rolpassword FROM pg_authid WHERE rolname = $1", role), "secret")
	}
	dial := func(role, mode, root string, key *ScramKey) (*Link, error) {
		return Dial(t.Context(), Target{Address: node.Addr(), Database: "postgres", SSLMode: mode, SSLRootCert: root}, Login{User: role, Key: key})
	}

	for _, c := range []struct{ role, mode, root, want string }{
		{"anyone", "", "", "anyone true"},
		{"anyone", "disable", "", "anyone false"},
		{"anyone", "allow", "", "anyone false"},
		{"anyone", "require", "", "anyone true"},
		{"anyone", "verify-ca", cert.CertFile, "anyone true"},
		{"anyone", "verify-full", cert.CertFile, "anyone true"},
		{"anyone", "verify-full", stranger.CertFile, "unknown authority"},
		{"only_tls", "allow", "", "only_tls true"},
		{"only_tls", "disable", "", "pg_hba.conf"},
		{"only_plain", "prefer", "", "only_plain false"},
		{"only_plain", "require", "", "pg_hba.conf"},
		{"trusted", "disable", "", "trusted false"},
		{"cleartext", "", "", "does not offer SCRAM"},
	} {
		link, err := dial(c.role, c.mode, c.root, keys[c.role])
		var got string
		if err == nil {
			got, err = query(link, "SELECT current_user || ' ' || ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
			link.Conn.Close()
		}
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s with sslmode=%s: got %q, want %q", c.role, c.mode, got, c.want)
		}
	}

	t.Run("another verifier", func(t *testing.T) {
		if _, err := dial("anyone", "", "", keys["only_tls"]); !pgerr.Is(err, pgerr.InvalidPassword) {
			t.Fatalf("got %v, want 28P01", err)
		}
	})

	t.Run("cancel", func(t *testing.T) {
		link, err := dial("anyone", "require", "", keys["anyone"])
		if err != nil {
			t.Fatal(err)
		}
		defer link.Conn.Close()
		ended := make(chan error)
		go func() {
			_, err := query(link, "SELECT pg_sleep(60)")
			ended <- err
		}()
		for !pgtest.Value[bool](t, admin, "SELECT wait_event IS NOT DISTINCT FROM 'PgSleep' FROM pg_stat_activity WHERE pid = $1", link.PID) {
			time.Sleep(time.Millisecond)
		}
		if err := link.Cancel(t.Context()); err != nil {
			t.Fatal(err)
		}
		if err := <-ended; !pgerr.Is(err, pgerr.QueryCanceled) {
			t.Fatalf("got %v, want 57014", err)
		}
	})
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

func TestDialGivesUpOnASilentNode(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := Dial(ctx, Target{Address: listen(t).Addr().String()}, Login{User: "anyone"})
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v, want the deadline", err)
	}
}

// secretVerifier is a verifier of the password "secret".
const secretVerifier = "SCRAM-SHA-256$4096:D4LD/QoqEaiYrvH79pM2DA==$Zhfl3GScneVT77eoSrxdrGyZjBmBYUwvBXtuiQcqlJc=:vH/fm+dDhyFtP+oWF3TZs/ubHQLKPNzaQ7QojpxM/KM="

// openDoor admits those who know the password "secret", and then hangs up.
func openDoor(t *testing.T, door Door) (address string) {
	t.Helper()
	listener := listen(t)
	verifier, _ := ParseVerifier(secretVerifier)
	admit := func(startup *Startup) error {
		if _, _, err := startup.Negotiate(); err != nil {
			return err
		}
		if _, err := startup.Authenticate(verifier); err != nil {
			return err
		}
		conn, err := startup.Admit()
		if err == nil {
			_, err = conn.Write(AppendReady(AppendBackendKeyData(nil, 1, []byte("four")), TxIdle))
		}
		return err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			startup := door.Open(conn)
			if err := admit(startup); err != nil {
				startup.Refuse(pgerr.From(err))
			}
			startup.Close()
		}
	}()
	return listener.Addr().String()
}

func tlsDoor(cert *testcert.Cert) Door {
	config := &tls.Config{
		NextProtos:     []string{ALPN},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &cert.Pair, nil },
	}
	return Door{LoginTimeout: time.Minute, TLS: func(*tls.ClientHelloInfo) (*tls.Config, error) { return config, nil }}
}

func TestDoorAdmitsADriver(t *testing.T) {
	cert := testcert.New(t, "127.0.0.1")
	address := openDoor(t, tlsDoor(cert))
	for options, want := range map[string]string{
		"password=secret sslmode=disable":                                               "",
		"password=secret sslmode=disable max_protocol_version=3.2":                      "",
		"password=secret sslmode=require channel_binding=require":                       "",
		"password=secret sslmode=require channel_binding=disable":                       "",
		"password=secret sslmode=require channel_binding=require sslnegotiation=direct": "",
		"password=secret sslmode=verify-full sslrootcert=" + cert.CertFile:              "",
		"password=guess sslmode=require":                                                ErrWrongPassword.Error(),
		"password=secret replication=database":                                          "replication connections",
	} {
		conn, err := pgconn.Connect(t.Context(), Target{Address: address}.ConnString()+" user=anyone "+options)
		if err == nil {
			conn.Close(t.Context())
		}
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", options, err, want)
		}
	}
}

func TestDoorRefusesPlaintextAheadOfTheHandshake(t *testing.T) {
	cert := testcert.New(t, "127.0.0.1")
	conn, err := net.Dial("tcp", openDoor(t, tlsDoor(cert)))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := conn.Write(append(packet(sslRequestCode), plainHello...)); err != nil {
		t.Fatal(err)
	}
	answer := make([]byte, 1)
	if _, err := conn.Read(answer); err == nil && tls.Client(conn, cert.ClientConfig()).Handshake() == nil {
		t.Fatal("the handshake succeeded")
	}
}

func TestDoorRefusesDirectTLSWithoutALPN(t *testing.T) {
	cert := testcert.New(t, "127.0.0.1")
	conn, err := tls.Dial("tcp", openDoor(t, tlsDoor(cert)), cert.ClientConfig())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := readFromNode(conn); err == nil || !strings.Contains(err.Error(), "not for the postgresql protocol") {
		t.Fatalf("got %v, want a refusal", err)
	}
}

func TestDoorClosesOnASilentClient(t *testing.T) {
	conn, err := net.Dial("tcp", openDoor(t, Door{LoginTimeout: 10 * time.Millisecond}))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := readFromNode(conn); err == nil || !strings.Contains(err.Error(), "timeout") {
		t.Fatalf("got %v, want a timeout", err)
	}
}
