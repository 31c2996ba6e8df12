package session

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
)

// runOverSessionView answers a query over pg_prepared_statements or pg_cursors from the client's own.
func (s *Session) runOverSessionView(x *execution) error {
	list := s.listPrepared
	if x.plan.SessionView == routing.CursorsView {
		list = s.listCursors
	}
	rows, err := list()
	if err != nil {
		return err
	}
	sql, err := x.args.Text.WithRows(x.plan.SessionView, string(rows))
	if err != nil {
		return err
	}
	sink := s.sink
	return s.runInner(sql, x.args.Types, x.binding, func(frame pgwire.Frame) error {
		switch {
		case frame.Type() == pgwire.MsgRowDescription && x.owed&owesFields == 0:
			return nil
		case sink != nil:
			return sink(frame)
		}
		return s.write(frame)
	})
}

func (s *Session) listPrepared() (json.RawMessage, error) {
	type row struct {
		Name      string    `json:"name"`
		Statement string    `json:"statement"`
		Time      time.Time `json:"prepare_time"`
		Params    []uint32  `json:"parameter_types"`
		Results   []uint32  `json:"result_types"`
		FromSQL   bool      `json:"from_sql"`
	}
	rows := []row{}
	for name, st := range s.statements {
		if !st.named {
			continue
		}
		sql, _ := s.decode(st.sql) // it was decoded once before
		r := row{name, cmp.Or(st.source, string(sql)), st.stored, append([]uint32{}, st.params()...), nil, st.source != ""}
		for _, field := range st.fields() {
			r.Results = append(r.Results, field.Type)
		}
		rows = append(rows, r)
	}
	return json.Marshal(rows)
}

// cursorRow is a row of pg_cursors.
type cursorRow struct {
	Name       string    `json:"name"`
	Statement  string    `json:"statement"`
	Holdable   bool      `json:"is_holdable"`
	Binary     bool      `json:"is_binary"`
	Scrollable bool      `json:"is_scrollable"`
	Created    time.Time `json:"creation_time"`
}

// nodeCursorsSQL leaves out the proxy's own portals.
const nodeCursorsSQL = `SELECT COALESCE(pg_catalog.json_agg(c), '[]') FROM pg_catalog.pg_cursors c
WHERE name OPERATOR(pg_catalog.!~) '^(pgshard_|$)'`

// listCursors asks the nodes, which also know the cursors that functions have
// opened, and adds the cursors and portals that span nodes.
func (s *Session) listCursors() (json.RawMessage, error) {
	rows := []cursorRow{}
	for name, c := range s.cursors.named {
		if c.gathered {
			rows = append(rows, c.listing(name))
		}
	}
	for name, p := range s.portals {
		if p.branch == nil || name == "" {
			sql, _ := s.decode(p.stmt.sql) // it was decoded once before
			rows = append(rows, cursorRow{Name: name, Statement: string(sql), Created: time.Now()})
		}
	}
	for node := range s.nodesWithCursors().All() {
		answer, err := s.Ask(s.ctx, node, nodeCursorsSQL)
		var found []cursorRow
		if err == nil {
			err = json.Unmarshal([]byte(answer), &found)
		}
		if err != nil {
			return nil, err
		}
		for _, row := range found {
			if c := s.cursors.named[row.Name]; c == nil || !c.gathered {
				rows = append(rows, row)
			}
		}
	}
	return json.Marshal(rows)
}

func (c *cursor) listing(name string) cursorRow {
	return cursorRow{name, c.statement, c.hold, c.declared.Binary, c.declared.Scroll, c.created}
}
