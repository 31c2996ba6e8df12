// Command pgbin prints the directory of the Postgres programs that localpg would use.
package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
)

func main() {
	initdb, err := localpg.Program("initdb")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(filepath.Dir(initdb))
}
