package module

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the expected JSON")

func adapt(name string, text []byte) ([]byte, error) {
	config, _, err := caddyconfig.GetAdapter("caddyfile").Adapt(text, map[string]any{"filename": name})
	return config, err
}

func readFile(t testing.TB, name string) []byte {
	t.Helper()
	text, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestAdapt(t *testing.T) {
	const source, expected = "testdata/everything.caddyfile", "testdata/everything.json"
	for _, newline := range []string{"\n", "\r\n"} {
		config, err := adapt(source, bytes.ReplaceAll(readFile(t, source), []byte("\n"), []byte(newline)))
		if err != nil {
			t.Fatal(err)
		}
		var got bytes.Buffer
		if err := json.Indent(&got, append(config, '\n'), "", "\t"); err != nil {
			t.Fatal(err)
		}
		if *update {
			if err := os.WriteFile(expected, got.Bytes(), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if diff := cmp.Diff(string(readFile(t, expected)), got.String()); diff != "" {
			t.Fatal(diff)
		}
	}
}

// The surroundings of a mistake.
const (
	inApp     = "{;pgshard {;%s;};}"
	inCluster = "{;pgshard {;cluster c {;service_role a b;catalog {;node n1 h:1;};%s;};};}"
	inCatalog = "{;pgshard {;cluster c {;service_role a b;catalog {;node n1 h:1;%s;};};};}"
	inHandler = "{;layer4 {;:1 {;route {;%s;};};};}"
)

// Semicolons end lines, and ! marks the line that the error must name.
var mistakes = []struct{ frame, lines, remedy string }{
	{inApp, "!clutser c", "use one of cluster"},
	{inApp, "!cluster c {;catalog {;node n1 h:1;};}", "add `service_role"},
	{inApp, "!cluster c {;service_role a b;}", "node n1 10.0.0.1:5432"},
	{inCluster, "};!cluster c {", "a name of its own"},
	{inCluster, "!service_role x y", "keep one"},
	{inCluster, "!database a b", "write `database <name>`"},
	{inCluster, "routing {;!strict true;}", "write `strict`"},
	{inCluster, "pool {;!mode statement;}", "transaction or session"},
	{inCluster, "pool {;!size 0;}", "from 1 up"},
	{inCluster, "pool {;!wait_timeout 30;}", "such as 500ms"},
	{inCluster, "merge {;!memory_limit lots;}", "such as 256MiB"},
	{inCatalog, "!node n2 10.0.0.2", "write host:port"},
	{inCatalog, "!node n1 h:2", "a name of its own"},
	{inCatalog, "!node n2 h:1", "a server of its own"},
	{inCatalog, "node n2 h:2 {;!sslmode on;}", "verify-full"},
	{inCatalog, "!home n9", "use one of n1"},
	{inCatalog, "!home n1 {;drain;}", "takes no block"},
	{inCatalog, "!group g n1 n9", "use one of n1"},
	{inCatalog, "!group n1 n1", "rename the group"},
	{inCatalog, "!table t range id", "use hash, replicated"},
	{inCatalog, "!table t hash", "table t hash id"},
	{inCatalog, "!table t hash a, b", "with spaces"},
	{inCatalog, "!table t hash a A", "each column once"},
	{inCatalog, "!table t replicated id", "make this a hash table"},
	{inCatalog, "!table order-lines global", "double quotes"},
	{inCatalog, `!table "a.b" global`, "leave the quotes out"},
	{inCatalog, "table t global;!table Public.T random", "remove one"},
	{inCatalog, "table t hash id {;!partitions 65537;}", "1 to 65536"},
	{inCatalog, "table t hash id {;!to eu;}", "`group` line"},
	{inCatalog, "table t global {;!to n1;}", "remove `to`"},
	{inCatalog, "table t hash id {;!pin 1 n9;pin 2 n1;}", "use one of n1"},
	{inCatalog, "table t hash a b {;!pin 1 n1;}", "one value for each"},
	{inCatalog, "node n2 h:2 {;drain;};table t hash id {;!pin 1 n2;}", "pin it elsewhere"},
	{inCatalog, "node n2 h:2 {;drain;};table t hash id {;!to n2;}", "add a node"},
	{inCatalog, "table t hash id {;!close_to u;}", "correct the name"},
	{inCatalog, "table t hash id {;!close_to u;};table u hash id {;close_to t;}", "circle"},
	{inCatalog, "table u hash id;table t hash id {;to n1;!close_to u;}", "set those on u"},
	{inCatalog, "table t replicated;!function f a t", "name a hash table"},
	{inCatalog, "!default_policy random", "global or hash"},
	{inHandler, "!pgshard {;tls a;tls_files b c;}", "keep one"},
	{inHandler, "pgshard {;!tls_files b;}", "<certificate> <key>"},
}

func TestMistakesNameTheirLineAndRemedy(t *testing.T) {
	for _, m := range mistakes {
		before, after, _ := strings.Cut(strings.ReplaceAll(fmt.Sprintf(m.frame, m.lines), ";", "\n"), "!")
		place := fmt.Sprintf("at my.caddyfile:%d", strings.Count(before, "\n")+1)
		_, err := adapt("my.caddyfile", []byte(before+after))
		if err == nil || !strings.HasSuffix(err.Error(), place) || !strings.Contains(err.Error(), m.remedy) {
			t.Errorf("%s: got %v, want %q %s", m.lines, err, m.remedy, place)
		}
	}
}

func TestJSONIsChecked(t *testing.T) {
	const role, nodes = `"service_role": {"name": "a"}`, `"catalog": {"nodes": [{"name": "n1", "address": "h:1"}]}`
	for text, want := range map[string]string{
		nodes: "no service role",
		role:  "no node",
		role + `, "catalog": {"nodes": [{"name": "n1", "address": "{env.PGSHARD_UNSET}"}]}`: "write host:port",
		role + "," + nodes + `, "pool": {"size": -1}`:                                       "size is negative",
		role + "," + nodes + `, "pool": {"mode": "statement"}`:                              "transaction or session",
	} {
		var c Cluster
		if err := caddy.StrictUnmarshalJSON([]byte("{"+text+"}"), &c); err != nil {
			t.Fatal(err)
		}
		if _, err := c.resolve("c"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

// FuzzCatalogBlock holds that whatever adapts is also sound as JSON.
func FuzzCatalogBlock(f *testing.F) {
	for _, m := range mistakes {
		f.Add(strings.ReplaceAll(m.lines, "!", ""))
	}
	f.Add(`table "A".b hash "c d" e {;pin 1 2 n1;};function f a t`)
	f.Fuzz(func(t *testing.T, lines string) {
		if strings.Contains(lines, "import") {
			t.Skip("it would read files")
		}
		adapted, err := adapt("", []byte(strings.ReplaceAll(fmt.Sprintf(inCatalog, lines), ";", "\n")))
		if err != nil {
			return
		}
		var config struct{ Apps struct{ Pgshard App } }
		if err := json.Unmarshal(adapted, &config); err != nil {
			t.Fatal(err)
		}
		for _, c := range config.Apps.Pgshard.Clusters {
			if err := c.Catalog.Validate(); err != nil && !strings.Contains(err.Error(), "sslmode") {
				t.Fatal(err)
			}
		}
	})
}
