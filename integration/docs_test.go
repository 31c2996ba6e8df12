package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
)

var (
	caddyfileBlock = regexp.MustCompile("(?s)```caddyfile\n(.*?)```")
	relativeLink   = regexp.MustCompile(`\]\(([\w./-]+)(#[\w-]+)?\)`)
)

// inCaddyfile completes a catalog block, or a few lines of one.
func inCaddyfile(text string) string {
	switch text = strings.TrimSpace(text); {
	case strings.Contains(text, "pgshard {"):
		return text
	case !strings.HasPrefix(text, "catalog {"):
		text = "catalog {\nnode n1 10.0.0.1:5432\nnode n2 10.0.0.2:5432\nnode n3 10.0.0.3:5432\n" + text + "\n}"
	}
	return "{\npgshard {\ncluster shop {\nservice_role pgshard secret\n" + text + "\n}\n}\n}"
}

func TestDocsHaveValidCaddyfilesAndLinks(t *testing.T) {
	pages, _ := filepath.Glob(harness.Path("docs/*.md"))
	proxy := harness.Prepare(t, nil).NewProxy(t, harness.Config{})
	for _, page := range append(pages, harness.Path("README.md")) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, block := range caddyfileBlock.FindAllStringSubmatch(string(text), -1) {
			if _, err := proxy.Adapt(t, inCaddyfile(block[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
		for _, link := range relativeLink.FindAllStringSubmatch(string(text), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), link[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}
