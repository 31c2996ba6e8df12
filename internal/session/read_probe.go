package session

import (
	"fmt"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

const undefinedParameter = "42P02"

// These methods make a readRun a routing.Prober.

func (r *readRun) Check() error {
	if r.x.stmt != nil {
		return nil
	}
	d, err := r.s.describeRaw(r.x.sql, r.x.args.Types)
	if err == nil && len(d.params) > len(r.x.args.Params) {
		return pgerr.New(undefinedParameter, fmt.Sprintf("there is no parameter $%d", len(r.x.args.Params)+1), "")
	}
	return err
}

func (r *readRun) Describe(sql string) ([]routing.Column, error) {
	b, err := r.s.consult(r.s.snapshot.Home)
	if err != nil {
		return nil, err
	}
	d, err := b.describe(r.s.encode([]byte(sql)), r.x.args.Types)
	if err != nil {
		return nil, withoutPosition(err)
	}
	columns := make([]routing.Column, len(d.fields))
	for i, field := range d.fields {
		name, err := r.s.decode([]byte(field.Name))
		if err != nil {
			return nil, err
		}
		columns[i] = routing.Column{Name: string(name), Type: field.Type, Typmod: field.Typmod}
	}
	return columns, nil
}

func (r *readRun) Row(node catalog.NodeID, sql string) ([]string, error) {
	b, err := r.s.consult(node)
	if err != nil {
		return nil, err
	}
	binding := &pgwire.Binding{ParamFormats: r.x.args.Formats, Params: r.x.args.Params}
	b.send([]byte(sql), r.x.args.Types, binding, false)
	rows, err := b.rows()
	if len(rows) == 0 {
		return nil, withoutPosition(err)
	}
	return rows[0], err
}
