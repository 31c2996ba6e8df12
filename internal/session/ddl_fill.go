package session

import (
	"cmp"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
)

// fill inserts the rows of CREATE TABLE AS.
func (s *Session) fill(x *execution, fill *routing.Fill) error {
	tag, err := s.insertSelected(fill.Insert, x.args.Types, x.binding)
	if err != nil {
		return err
	}
	return s.complete(tag)
}

// refill inserts the rows of a materialized view, with its owner's rights.
func (s *Session) refill(refill *routing.Refill) error {
	if err := s.refresh(); err != nil {
		return err
	}
	view := s.snapshot.Relations[refill.View]
	var tag string
	err := s.asRole(view.Owner, func() error {
		return s.cluster.FillView(s.ctx, s, view, func() (err error) {
			tag, err = s.insertSelected("INSERT INTO "+view.Name.SQL()+" "+view.Definition, nil, &textBinding)
			return err
		})
	})
	if err != nil {
		return err
	}
	return s.complete(cmp.Or(refill.Tag, tag))
}

// asRole runs do as a role that the client may become.
func (s *Session) asRole(role string, do func() error) error {
	if role == s.settings.role {
		return do()
	}
	become := func(role string) error {
		sql := "SELECT pg_catalog.set_config('role', " + sqltext.Literal(role) + ", true)"
		return s.runInner(sql, nil, &textBinding, func(pgwire.Frame) error { return nil })
	}
	own := cmp.Or(s.settings.values[roleSetting], "none")
	if err := become(role); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	return become(own)
}

// insertSelected runs an INSERT that stands for a query, and returns that query's tag.
func (s *Session) insertSelected(sql string, types []uint32, binding *pgwire.Binding) (tag string, err error) {
	err = s.runInner(sql, types, binding, func(frame pgwire.Frame) error {
		if frame.Type() == pgwire.MsgCommandComplete {
			tag = "SELECT" + strings.TrimPrefix(string(pgwire.Tag(frame)), "INSERT 0")
		}
		return nil
	})
	if err != nil {
		return "", withoutPosition(err)
	}
	return tag, nil
}
