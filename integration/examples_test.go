package integration

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

const examplesDir = "../caddyfile-examples"

var (
	exampleCluster  = regexp.MustCompile(`cluster (\w+) \{`)
	exampleListener = regexp.MustCompile(`[\d.]*:6432`)
	exampleReplica  = regexp.MustCompile(`10\.0\.1\.\d:5432`)
)

// localExample reads an example and points all of its addresses at this test's servers.
func localExample(t *testing.T, c *harness.Cluster, file string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(examplesDir, file))
	if err != nil {
		t.Fatal(err)
	}
	pairs := []string{
		"{env.PGSHARD_PASSWORD}", harness.ServicePassword, "10.0.0.0/8", "127.0.0.0/8",
		"http://:8080 {", "http://" + harness.FreeAddr(t) + " {\nbind 127.0.0.1",
	}
	for i, node := range c.Nodes {
		pairs = append(pairs, "10.0.0."+strconv.Itoa(i+1)+":5432", node.Addr())
	}
	local := exampleListener.ReplaceAllString(strings.NewReplacer(pairs...).Replace(string(text)), c.Addr)
	return exampleReplica.ReplaceAllStringFunc(local, func(string) string { return harness.FreeAddr(t) }) // a replica that is down
}

func useExample(t *testing.T, c *harness.Cluster, cluster string) {
	t.Helper()
	conn := pgtest.Connect(t, localpg.URL(c.Addr, localpg.Superuser, localpg.Password, cluster))
	pgtest.Exec(t, conn, "CREATE TABLE accounts (id int PRIMARY KEY)")
	pgtest.Exec(t, conn, "INSERT INTO accounts VALUES (1), (2), (42)")
	if sum := pgtest.Value[int](t, conn, "SELECT sum(id) FROM accounts"); sum != 45 {
		t.Fatalf("the ids add up to %d", sum)
	}
}

func TestCaddyfileExamples(t *testing.T) {
	files, _ := filepath.Glob(examplesDir + "/*.caddyfile")
	if len(files) == 0 {
		t.Fatal("no examples")
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			c := harness.Prepare(t, nil)
			c.Proxy = c.NewProxy(t, harness.Config{})
			text := localExample(t, c, filepath.Base(file))
			if strings.Contains(text, "example.com") { // it needs a public name
				if _, err := c.Adapt(t, text); err != nil {
					t.Fatal(err)
				}
				return
			}
			name := exampleCluster.FindStringSubmatch(text)[1]
			text = exampleCluster.ReplaceAllString(text, "$0\ndatabase "+c.Database)
			c.Run(t, strings.Replace(text, "\n{\n", "\n{\nadmin "+c.AdminAddr+"\n", 1))
			if !strings.Contains(text, "proxy_protocol") {
				useExample(t, c, name)
			} else if err := loginFrom(t, "192.0.2.7", conninfo(c, c.Addr, "sslmode=require dbname="+name)); err != nil {
				t.Fatal(err)
			}
		})
	}
}

func TestJSONExample(t *testing.T) {
	c := harness.Prepare(t, nil)
	c.Proxy = c.NewProxy(t, harness.Config{})
	// Caddy starts with no pgshard app, and a layer4 server of its own on the port.
	c.Run(t, "{\nadmin "+c.AdminAddr+"\nlayer4 {\n"+c.Addr+" {\nroute {\necho\n}\n}\n}\n}")
	var config struct{ Apps json.RawMessage }
	text := strings.Replace(localExample(t, c, "shop.json"), `"shop": {`, `"shop": {"database": "`+c.Database+`",`, 1)
	if err := json.Unmarshal([]byte(text), &config); err != nil {
		t.Fatal(err)
	}
	for _, call := range [][3]string{
		{"PATCH", "/config/apps", string(config.Apps)},
		{"POST", "/config/apps/pgshard/clusters/shop/catalog/tables", `{"name": "countries", "policy": "replicated"}`},
	} {
		if status, body := c.Admin(t, call[0], call[1], call[2]); status != http.StatusOK {
			t.Fatal(body)
		}
	}
	useExample(t, c, "shop")
	pgtest.Exec(t, pgtest.Connect(t, conninfo(c, c.Addr, "dbname=shop")), "CREATE TABLE countries AS SELECT 'NO' AS code")
	if copies := pgtest.Value[int](t, c.ConnectNode(t, 1), "SELECT count(*) FROM countries"); copies != 1 {
		t.Fatalf("n2 has %d rows of the table that the admin API placed", copies)
	}
}
