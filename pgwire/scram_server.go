package pgwire

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgproto3/v2"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// maxSASLBytes bounds a client's SCRAM message.
const maxSASLBytes = 1024

// ErrWrongPassword means that a well-formed proof did not match the verifier.
var ErrWrongPassword = errors.New("wrong password")

// Authenticate has the client prove that it knows the verifier's password. The
// server's own proof is held back to travel with Admit or Refuse.
func (s *Startup) Authenticate(verifier Verifier) (*ScramKey, error) {
	exchange := scramServer{verifier: verifier, endPoint: s.endPoint}
	first, err := s.ask(&pgproto3.AuthenticationSASL{AuthMechanisms: exchange.mechanisms()})
	if err != nil {
		return nil, err
	}
	challenge, err := exchange.challenge(first)
	if err != nil {
		return nil, err
	}
	final, err := s.ask(&pgproto3.AuthenticationSASLContinue{Data: []byte(challenge)})
	if err != nil {
		return nil, err
	}
	key, signature, err := exchange.verify(string(final))
	if err != nil {
		return nil, err
	}
	s.held = compose(s.held, &pgproto3.AuthenticationSASLFinal{Data: []byte(signature)})
	return key, nil
}

// ask sends an authentication request and returns the body of the answer.
func (s *Startup) ask(request pgproto3.BackendMessage) ([]byte, error) {
	if err := s.send(request); err != nil {
		return nil, err
	}
	answer, err := readExactly(s.conn, maxSASLBytes)
	if err != nil {
		return nil, err
	}
	if answer.Type() != MsgPassword {
		return nil, violation(fmt.Sprintf("expected SASL response, got message type %d", answer.Type()))
	}
	return answer.Body(), nil
}

// scramServer is the server's half of one exchange (RFC 5802).
type scramServer struct {
	verifier Verifier
	// endPoint is nil when there is no channel to bind to.
	endPoint []byte

	header, nonce, transcript string
}

func (s *scramServer) mechanisms() []string {
	if s.endPoint != nil {
		return []string{scramPlusMechanism, scramMechanism}
	}
	return []string{scramMechanism}
}

// challenge answers the body of a SASLInitialResponse.
func (s *scramServer) challenge(initial []byte) (string, error) {
	d := decoder{rest: initial}
	mechanism, first := d.cstring(), d.bytes(int(int32(d.uint32())))
	if d.finish() != nil {
		return "", malformedScram("the first message has the wrong length")
	}
	// The user name is ignored, as in Postgres: the startup message gave it.
	fields := strings.Split(string(first), ",")
	if len(fields) < 4 || fields[1] != "" || !strings.HasPrefix(fields[2], "n=") || !strings.HasPrefix(fields[3], "r=") {
		return "", malformedScram("the first message is not a header, a name and a nonce")
	}
	if strings.ContainsFunc(fields[3], func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", malformedScram("the nonce is not printable")
	}
	s.header = fields[0] + ",,"
	if err := s.checkBinding(string(mechanism)); err != nil {
		return "", err
	}
	s.nonce = fields[3] + rand.Text()
	challenge := s.nonce + "," + s.verifier.salting
	s.transcript = strings.Join(fields[2:], ",") + "," + challenge
	return challenge, nil
}

// checkBinding holds the client's mechanism and header against what was offered.
func (s *scramServer) checkBinding(mechanism string) error {
	offered := s.endPoint != nil
	switch {
	case mechanism == scramPlusMechanism && offered:
		if s.header == scramBoundHeader {
			return nil
		}
	case mechanism != scramMechanism:
		return violation("client selected an invalid SASL authentication mechanism")
	case s.header == "y,," && offered:
		return pgerr.New(pgerr.InvalidAuthorization, "SCRAM channel binding negotiation error",
			"The client was told that the proxy has no channel binding. Something between them is altering the connection.")
	case s.header == "n,,", s.header == "y,,":
		return nil
	}
	return malformedScram("the channel binding does not suit the mechanism")
}

// verify checks the client's final message and returns the server's.
func (s *scramServer) verify(final string) (*ScramKey, string, error) {
	signed, proofText, _ := strings.Cut(final, ",p=")
	fields := strings.Split(signed, ",")
	var proof [sha256.Size]byte
	if len(fields) < 2 || fields[1] != s.nonce || !decodeKey(&proof, proofText) {
		return nil, "", malformedScram("the last message is not a binding, the nonce and a proof")
	}
	if fields[0] != bindingAttribute(s.header, s.endPoint) {
		return nil, "", pgerr.New(pgerr.InvalidAuthorization, "SCRAM channel binding check failed",
			"The client saw another certificate than the proxy's. Something between them is ending TLS.")
	}
	transcript := s.transcript + "," + signed
	key := &ScramKey{verifier: s.verifier, clientKey: s.verifier.mask(proof, transcript)}
	if stored := sha256.Sum256(key.clientKey[:]); subtle.ConstantTimeCompare(stored[:], s.verifier.storedKey[:]) != 1 {
		return nil, "", ErrWrongPassword
	}
	return key, s.verifier.serverFinal(transcript), nil
}

func malformedScram(reason string) error {
	return violation("malformed SCRAM message: " + reason)
}
