package demo

import (
	"context"
	_ "embed"

	"github.com/jackc/pgx/v5"
)

//go:embed shop.sql
var shopSQL string

// loadShop creates and fills the shop in one transaction, unless an earlier run did.
func loadShop(ctx context.Context, conn *pgx.Conn) error {
	var loaded bool
	if err := conn.QueryRow(ctx, "SELECT to_regclass('accounts') IS NOT NULL").Scan(&loaded); err != nil || loaded {
		return err
	}
	_, err := conn.Exec(ctx, shopSQL)
	return err
}
