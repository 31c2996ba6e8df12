package cluster

import (
	"context"
	"fmt"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

const (
	opOpenView  operation = "open_view"
	opCloseView operation = "close_view"
)

// FillView lets insert write to a materialized view that asker's transaction
// has just emptied, and so has locked. An error must abort the statement.
func (c *Cluster) FillView(ctx context.Context, asker Asker, view *catalog.Relation, insert func() error) error {
	home := c.view.Load().homeMember()
	file, err := asker.Ask(ctx, home.ID, fmt.Sprintf("SELECT pg_catalog.pg_relation_filenode(%d)", view.OID))
	if err != nil {
		return err
	}
	request := struct {
		View uint32 `json:"view"`
		File string `json:"file"`
	}{view.OID, file}
	via := &clientCaller{asker: asker, secret: c.identity.Load().Secret, xids: map[catalog.NodeID]string{}}
	if err := do(ctx, via, home, opOpenView, request); err != nil {
		return err
	}
	if err := insert(); err != nil {
		return err
	}
	return do(ctx, via, home, opCloseView, request)
}
