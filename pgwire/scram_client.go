package pgwire

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgproto3/v2"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// The authentication requests that the proxy can answer.
const (
	authOK           = 0
	authSASL         = 10
	authSASLContinue = 11
	authSASLFinal    = 12
)

// authenticate answers a node's requests, up to AuthenticationOk.
func authenticate(conn net.Conn, login Login) error {
	request, data, err := readAuthRequest(conn)
	if err != nil || request == authOK {
		return err
	}
	offered := strings.Split(string(data), "\x00")
	if request != authSASL || !slices.Contains(offered, scramMechanism) {
		return pgerr.New(pgerr.InvalidAuthorization, fmt.Sprintf("the node does not offer SCRAM to role %q", login.User),
			"Use scram-sha-256 for the proxy's address in the node's pg_hba.conf.")
	}
	if login.Key == nil {
		return pgerr.New(pgerr.InvalidPassword, fmt.Sprintf("the proxy holds no key for role %q", login.User), "Connect again.")
	}
	if err := proveKey(conn, login, offered); err != nil {
		return err
	}
	_, err = expectAuthRequest(conn, authOK)
	return err
}

// proveKey is the client's half of a SCRAM exchange, from the ClientKey on.
func proveKey(conn net.Conn, login Login, offered []string) error {
	mechanism, header, endPoint := chooseBinding(conn, offered)
	nonce := "r=" + rand.Text()
	first := "n=," + nonce
	if err := writeMessage(conn, &pgproto3.SASLInitialResponse{AuthMechanism: mechanism, Data: []byte(header + first)}); err != nil {
		return err
	}
	challenge, err := expectAuthRequest(conn, authSASLContinue)
	if err != nil {
		return err
	}
	verifier := &login.Key.verifier
	bothNonces, salting, _ := strings.Cut(challenge, ",")
	if !strings.HasPrefix(bothNonces, nonce) {
		return errors.New("the node's SCRAM nonce does not extend ours")
	}
	if salting != verifier.salting {
		return pgerr.New(pgerr.InvalidPassword, fmt.Sprintf("the node holds another password for role %q than the one that the client proved", login.User),
			"If the password has changed, connect again. Otherwise set it through the proxy, with ALTER ROLE, so that every node has the same.")
	}
	signed := bindingAttribute(header, endPoint) + "," + bothNonces
	transcript := first + "," + challenge + "," + signed
	proof := verifier.mask(login.Key.clientKey, transcript)
	if err := writeMessage(conn, &pgproto3.SASLResponse{Data: []byte(signed + ",p=" + b64.EncodeToString(proof[:]))}); err != nil {
		return err
	}
	signature, err := expectAuthRequest(conn, authSASLFinal)
	if err == nil && !hmac.Equal([]byte(signature), []byte(verifier.serverFinal(transcript))) {
		return errors.New("the node's SCRAM signature is wrong")
	}
	return err
}

// chooseBinding binds the exchange to the node's certificate where it can.
func chooseBinding(conn net.Conn, offered []string) (mechanism, header string, endPoint []byte) {
	if secured, ok := conn.(*tls.Conn); ok {
		endPoint = endPointHash(secured.ConnectionState().PeerCertificates[0])
	}
	switch {
	case endPoint == nil:
		return scramMechanism, "n,,", nil
	case slices.Contains(offered, scramPlusMechanism):
		return scramPlusMechanism, scramBoundHeader, endPoint
	default:
		return scramMechanism, "y,,", nil
	}
}

func expectAuthRequest(conn net.Conn, want uint32) (string, error) {
	request, data, err := readAuthRequest(conn)
	if err == nil && request != want {
		err = fmt.Errorf("the node sent authentication request %d in place of %d", request, want)
	}
	return string(data), err
}
