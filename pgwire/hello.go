package pgwire

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Protocol 3.0 fixes the length of a cancel secret. For 3.2 this is Postgres's choice.
const shortSecretBytes, longSecretBytes = 4, 32

// Hello is a client's StartupMessage.
type Hello struct {
	User, Database string
	// Settings holds the other parameters and those within `options`, by their
	// names in lower case.
	Settings map[string]string
	// SecretSize is the length of cancel secret that suits the client's protocol.
	SecretSize int

	// extensions are the protocol options that the client asked for.
	extensions []string
}

func parseHello(version uint32, payload []byte) (*Hello, error) {
	if version>>16 != protocol30>>16 {
		return nil, pgerr.Refuse(
			fmt.Sprintf("unsupported frontend protocol %d.%d: server supports 3.0 to 3.2", version>>16, version&0xffff),
			"Use a newer driver.")
	}
	// Each name and value ends in a NUL, and one more ends the list.
	words := strings.Split(string(payload), "\x00")
	pairs := len(words) - 2
	if pairs < 0 || pairs%2 != 0 || words[pairs] != "" || words[pairs+1] != "" {
		return nil, violation("invalid startup packet layout: expected terminator as last byte")
	}
	hello := &Hello{Settings: map[string]string{}, SecretSize: shortSecretBytes}
	if version >= protocol32 {
		hello.SecretSize = longSecretBytes
	}
	var options string
	for pair := range slices.Chunk(words[:pairs], 2) {
		switch name, value := pair[0], pair[1]; {
		case name == "":
			return nil, violation("invalid startup packet layout: a parameter has no name")
		case name == "user":
			hello.User = catalog.TruncateIdent(value)
		case name == "database":
			hello.Database = catalog.TruncateIdent(value)
		case name == "options":
			options = value
		case name == "replication":
			if !isFalse(value) {
				return nil, pgerr.Refuse("replication connections are not supported", "Connect to each node directly.")
			}
		case strings.HasPrefix(name, "_pq_."):
			hello.extensions = append(hello.extensions, name)
		default:
			hello.Settings[settingName(name)] = value
		}
	}
	if hello.User == "" {
		return nil, pgerr.New(pgerr.InvalidAuthorization, "no PostgreSQL user name specified in startup packet", "Connect with a user name.")
	}
	hello.Database = cmp.Or(hello.Database, hello.User)
	settings, err := parseOptions(options)
	if err != nil {
		return nil, err
	}
	maps.Copy(settings, hello.Settings) // a parameter outranks an option
	hello.Settings = settings
	return hello, nil
}

// isFalse follows Postgres's parse_bool, which takes any unique prefix.
func isFalse(value string) bool {
	return slices.Contains([]string{"0", "f", "fa", "fal", "fals", "false", "n", "no", "of", "off"}, strings.ToLower(value))
}

// settingName folds only ASCII letters, as Postgres does for these names.
func settingName(name string) string {
	folded := []byte(name)
	for i, c := range folded {
		if 'A' <= c && c <= 'Z' {
			folded[i] += 'a' - 'A'
		}
	}
	return string(folded)
}

// parseOptions reads a backend's command line: -c name=value, --name=value, and
// the short forms -e and -S.
func parseOptions(options string) (map[string]string, error) {
	settings := map[string]string{}
	for words := splitOptions(options); len(words) > 0; {
		word := words[0]
		words = words[1:]
		flag, argument := word[:min(2, len(word))], word[min(2, len(word)):]
		if argument == "" && (flag == "-c" || flag == "-S") && len(words) > 0 {
			argument, words = words[0], words[1:]
		}
		switch {
		case word == "-e":
			settings["datestyle"] = "euro"
		case word == "--" && len(words) == 0:
		case flag == "-S" && argument != "":
			settings["work_mem"] = argument
		case (flag == "-c" || flag == "--") && argument != "":
			name, value, found := strings.Cut(argument, "=")
			if !found {
				return nil, pgerr.New(pgerr.SyntaxError, "-c "+argument+" requires a value", "Write -c name=value.")
			}
			settings[settingName(strings.ReplaceAll(name, "-", "_"))] = value
		default:
			return nil, pgerr.New(pgerr.SyntaxError, "invalid command-line argument for server process: "+word,
				"Write each option as -c name=value, with a backslash before any space in the value.")
		}
	}
	return settings, nil
}

// splitOptions splits at white space; a backslash makes the next byte literal.
func splitOptions(options string) []string {
	var words []string
	var word []byte
	escaped := false
	for _, c := range []byte(options) {
		switch {
		case escaped:
			word, escaped = append(word, c), false
		case c == '\\':
			escaped = true
		case !strings.ContainsRune(" \t\n\v\f\r", rune(c)):
			word = append(word, c)
		case len(word) > 0:
			words, word = append(words, string(word)), nil
		}
	}
	if len(word) > 0 {
		words = append(words, string(word))
	}
	return words
}
