package session

import (
	"fmt"

	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// describeDDL shows Postgres only the part of a statement that it understands.
func (s *Session) describeDDL(st *statement) (*description, error) {
	if plan := st.plan.DDL; plan.SQL != string(st.text.SQL) {
		return s.describeRaw(s.encode([]byte(plan.SQL)), st.types)
	}
	return s.describeRaw(st.sql, st.types)
}

// runDDL runs a statement on every node that it concerns, all or none, and has
// the cluster take in what it changed.
func (s *Session) runDDL(x *execution) error {
	plan := x.plan.DDL
	switch {
	case plan.NeedsBlock && s.tx.phase != open && !s.tx.script:
		return needsBlock("LOCK TABLE")
	case x.plan.NoTransaction && s.tx.phase == idle:
		return s.runOnEachNode(x)
	}
	s.begin()
	run, err := s.newDDLRun(x)
	if err != nil {
		return err
	}
	if plan.Momentary && len(run.branches) > 1 {
		if err := run.fixMoments(); err != nil {
			return err
		}
	}
	if err := run.everywhere(); err != nil {
		return err
	}
	if plan.RestartsSequences {
		if err := s.sealRestarted(run.except(run.home)); err != nil {
			return err
		}
	}
	if err := s.checkEmpty(plan.MustBeEmpty); err != nil {
		return err
	}
	if err := s.takeInChanges(x); err != nil {
		return err
	}
	if plan.Fill != nil && plan.Fill.Insert != "" {
		return s.fill(x, plan.Fill)
	}
	if plan.Refill != nil {
		return s.refill(plan.Refill)
	}
	return run.answer()
}

// takeInChanges has the rest of the transaction planned by the schema that it has made.
func (s *Session) takeInChanges(x *execution) error {
	if !x.plan.Effects.Any(catalog.ChangesSchema) {
		return nil
	}
	if plan := x.plan.DDL; plan.Fill == nil || !plan.Fill.Temporary {
		snapshot, err := s.cluster.AfterDDL(s.ctx, s, s.snapshot, cluster.Change{Placing: plan.Placing, Everything: plan.ChangesOwners})
		if err != nil {
			return err
		}
		s.tx.private = snapshot
	}
	// Dropping a table also drops the temporary views of it.
	if s.temporary != nil || x.plan.Effects.Any(catalog.UsesTemporary) {
		return s.readTemporary()
	}
	return nil
}

func (s *Session) readTemporary() (err error) {
	s.temporary, err = s.cluster.Temporary(s.ctx, s)
	return err
}

// homeSQL returns what the home node runs: the client's statement, with every
// value that must be the same on all nodes worked out.
func (s *Session) homeSQL(plan *routing.DDLPlan) (sql string, err error) {
	switch {
	case plan.Fill != nil:
		return plan.Fill.Create, nil
	case len(plan.Passwords) > 0:
		verifiers := make([]string, len(plan.Passwords))
		for i, password := range plan.Passwords {
			if verifiers[i], err = pgwire.NewVerifier(password.Value); err != nil {
				return "", err
			}
		}
		return plan.WithVerifiers(verifiers), nil
	case len(plan.NewColumns) > 0:
		constants := make([]string, len(plan.NewColumns))
		for i, column := range plan.NewColumns {
			if constants[i], err = s.Ask(s.ctx, s.snapshot.Home, constantSQL(column.Default)); err != nil {
				return "", err
			}
		}
		return plan.WithConstants(constants), nil
	}
	return plan.SQL, nil
}

// constantSQL returns a query that spells an expression's value as a constant.
func constantSQL(expression string) string {
	return fmt.Sprintf("SELECT pgshard.constant(value) FROM (SELECT %s) AS computed (value)", expression)
}

func (s *Session) checkEmpty(checks []routing.Emptiness) error {
	for _, check := range checks {
		for node := range check.Nodes.All() {
			filled, err := s.Ask(s.ctx, node, fmt.Sprintf("SELECT pgshard.has_pages(%s)", relationSQL(check.Table)))
			if err != nil {
				return err
			}
			if filled == "t" {
				return check.Refusal
			}
		}
	}
	return nil
}

// relationSQL returns a regclass value, which is NULL if there is no such relation.
func relationSQL(name catalog.Name) string {
	return "pg_catalog.to_regclass(" + sqltext.Literal(name.SQL()) + ")"
}
