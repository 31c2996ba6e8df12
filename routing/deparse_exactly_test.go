package routing

import (
	"os"
	"strings"
	"testing"
)

func TestSyntaxSurvivesDeparsing(t *testing.T) {
	data, err := os.ReadFile("testdata/syntax.sql")
	if err != nil {
		t.Fatal(err)
	}
	for sql := range strings.Lines(string(data)) {
		stmt, err := parse(sql)
		if err != nil {
			t.Fatalf("%s: %v", sql, err)
		}
		if checkDeparses(stmt) != nil {
			again, err := deparseExactly(stmt)
			t.Errorf("%sbecame\n%s %v", sql, again, err)
		}
	}
}
