package pgwire

import (
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"fmt"

	"github.com/xdg-go/stringprep"
)

// NewVerifier returns what Postgres would store for a password, with a new salt.
func NewVerifier(password string) (string, error) {
	// As in Postgres, a password that SASLprep rejects is used as it is.
	if prepared, err := stringprep.SASLprep.Prepare(password); err == nil && prepared != "" {
		password = prepared
	}
	salt := make([]byte, scramSaltBytes)
	rand.Read(salt)
	salted, err := pbkdf2.Key(sha256.New, password, salt, scramIterations, sha256.Size)
	if err != nil {
		return "", err
	}
	clientKey, serverKey := sign(salted, "Client Key"), sign(salted, "Server Key")
	storedKey := sha256.Sum256(clientKey[:])
	return fmt.Sprintf("%s$%d:%s$%s:%s", scramMechanism, scramIterations,
		b64.EncodeToString(salt), b64.EncodeToString(storedKey[:]), b64.EncodeToString(serverKey[:])), nil
}
