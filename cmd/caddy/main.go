// Command caddy is Caddy with its standard modules, layer4 and pgshard.
package main

import (
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddy-pgshard/caddy-pgshard"
)

func main() {
	caddycmd.Main()
}
