package integration

import "testing"

func TestAnotherVersionInstallsItsFunctionsOverTheStoredCatalog(t *testing.T) {
	c := pooled(t, "")
	c.Kill()
	for i := range c.Nodes {
		mustRun(t, c.ConnectNode(t, i), "UPDATE pgshard.identity SET installed = 'earlier'")
	}
	c.Restart(t)
	c.Setup(t, "INSERT INTO t VALUES (31, 0), (32, 0)", "ALTER TABLE t ADD COLUMN w int")
	c.CompareTables(t)
	if got := valueOf[string](t, c.ConnectNode(t, 1), "SELECT installed FROM pgshard.identity"); got == "earlier" {
		t.Error("the functions were not installed again")
	}
}
