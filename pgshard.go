// Package pgshard registers the pgshard app and its layer4 handler with Caddy.
// It is the import that xcaddy looks for.
package pgshard

import (
	_ "github.com/mholt/caddy-l4" // layer4's other matchers and handlers

	_ "github.com/caddy-pgshard/caddy-pgshard/module" // the app and the handler
)
