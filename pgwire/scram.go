package pgwire

import (
	"crypto"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	_ "crypto/sha512" // for the hashes of endPointHash
	"crypto/subtle"
	"crypto/x509"
	"encoding/base64"
	"strconv"
	"strings"
)

const (
	scramMechanism     = "SCRAM-SHA-256"
	scramPlusMechanism = "SCRAM-SHA-256-PLUS"
	// scramBoundHeader opens an exchange that is bound to the server's certificate.
	scramBoundHeader = "p=tls-server-end-point,,"
	// The salt length and iteration count that Postgres gives new passwords.
	scramSaltBytes  = 16
	scramIterations = 4096
)

var b64 = base64.StdEncoding

// Verifier is what Postgres stores of a password, in pg_authid.rolpassword.
type Verifier struct {
	// salting is the salt and the iteration count, as a server announces them.
	salting   string
	storedKey [sha256.Size]byte
	serverKey [sha256.Size]byte
}

// ParseVerifier reads "SCRAM-SHA-256$iterations:salt$storedKey:serverKey".
func ParseVerifier(stored string) (v Verifier, ok bool) {
	parts := strings.Split(stored, "$")
	if len(parts) != 3 || parts[0] != scramMechanism {
		return v, false
	}
	iterations, salt, _ := strings.Cut(parts[1], ":")
	storedKey, serverKey, _ := strings.Cut(parts[2], ":")
	v.salting = "s=" + salt + ",i=" + iterations
	return v, decodeKey(&v.storedKey, storedKey) && decodeKey(&v.serverKey, serverKey)
}

// MockVerifier stands in for a role that cannot log in by password. It shows
// the same salt on every attempt, as a real role does, and accepts no proof.
func MockVerifier(secret []byte, user string) Verifier {
	salt := sign(secret, user)
	v := Verifier{salting: "s=" + b64.EncodeToString(salt[:scramSaltBytes]) + ",i=" + strconv.Itoa(scramIterations)}
	rand.Read(v.storedKey[:])
	return v
}

// ScramKey is what a client's proof reveals: enough to log in as its role to
// any server with the same verifier. It is immutable, and as secret as a password.
type ScramKey struct {
	verifier  Verifier
	clientKey [sha256.Size]byte
}

// String keeps the key out of logs.
func (*ScramKey) String() string { return "(SCRAM key)" }

// mask turns a ClientKey into its proof for one exchange, and a proof back into the key.
func (v *Verifier) mask(key [sha256.Size]byte, transcript string) [sha256.Size]byte {
	signature := sign(v.storedKey[:], transcript)
	subtle.XORBytes(key[:], key[:], signature[:])
	return key
}

// serverFinal is the message by which a server shows that it holds the verifier.
func (v *Verifier) serverFinal(transcript string) string {
	signature := sign(v.serverKey[:], transcript)
	return "v=" + b64.EncodeToString(signature[:])
}

func sign(key []byte, message string) [sha256.Size]byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(message))
	return [sha256.Size]byte(mac.Sum(nil))
}

func decodeKey(key *[sha256.Size]byte, text string) bool {
	raw, err := b64.DecodeString(text)
	copy(key[:], raw)
	return err == nil && len(raw) == len(key)
}

// bindingAttribute opens the client's final message.
func bindingAttribute(header string, endPoint []byte) string {
	if header == scramBoundHeader {
		header += string(endPoint)
	}
	return "c=" + b64.EncodeToString([]byte(header))
}

// endPointHash is RFC 5929's tls-server-end-point, or nil for a certificate
// whose signature names no hash.
func endPointHash(cert *x509.Certificate) []byte {
	var kind crypto.Hash
	switch cert.SignatureAlgorithm {
	case x509.MD5WithRSA, x509.SHA1WithRSA, x509.ECDSAWithSHA1, x509.SHA256WithRSA, x509.SHA256WithRSAPSS, x509.ECDSAWithSHA256:
		kind = crypto.SHA256
	case x509.SHA384WithRSA, x509.SHA384WithRSAPSS, x509.ECDSAWithSHA384:
		kind = crypto.SHA384
	case x509.SHA512WithRSA, x509.SHA512WithRSAPSS, x509.ECDSAWithSHA512:
		kind = crypto.SHA512
	default:
		return nil
	}
	hash := kind.New()
	hash.Write(cert.Raw)
	return hash.Sum(nil)
}
