package integration

import (
	"fmt"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
)

// On one Postgres the migration would simply wait for the transaction.
func TestMigrationGivesWayRatherThanDeadlock(t *testing.T) {
	c := harness.Start(t, harness.Config{Catalog: "table t hash id", Cluster: "txn {\ndeadlock_check 4ms\n}"})
	c.Setup(t, "CREATE TABLE t (id int PRIMARY KEY, v int)")
	client, migrator, second := c.Connect(t), c.Connect(t), c.ConnectNode(t, 1)
	atHome, onSecond := keyOn(t, client, "n1"), keyOn(t, client, "n2")
	for round := range 5 {
		mustRun(t, client, "BEGIN", fmt.Sprint("UPDATE t SET v = 1 WHERE id = ", onSecond))
		migrated := make(chan error, 1)
		go func() {
			_, err := migrator.Exec(t.Context(), fmt.Sprintf("ALTER TABLE t ADD c%d int", round))
			migrated <- err
		}()
		harness.Eventually(t, "the migration to wait", func() bool {
			return valueOf[bool](t, second, "SELECT count(*) > 0 FROM pg_locks WHERE relation = 't'::regclass AND NOT granted")
		})
		mustRun(t, client, fmt.Sprint("UPDATE t SET v = 1 WHERE id = ", atHome), "COMMIT")
		if err := <-migrated; err != nil {
			t.Fatal(err)
		}
	}
}
