package session

import "github.com/caddy-pgshard/caddy-pgshard/routing"

// chain runs the WITH queries, and then the main statement with its rows going to the client.
func (r *writeRun) chain(chain *routing.Chain) (count int64, err error) {
	for i, step := range chain.Steps {
		command, err := chain.Command(i, len(r.x.args.Types))
		if err != nil {
			return 0, err
		}
		if i == len(chain.Steps)-1 {
			return r.runInner(command, r.toClient())
		}
		if step.Rows, err = r.collect(command, step.Writes()); err != nil {
			return 0, err
		}
		if err := r.findCollations(chain, i, command); err != nil {
			return 0, err
		}
	}
	return 0, nil
}

// findCollations lets the later steps sort and compare a step's text as Postgres would.
func (r *writeRun) findCollations(chain *routing.Chain, i int, command routing.Command) error {
	sql, err := chain.CollationsSQL(i, command)
	if sql == "" || err != nil {
		return err
	}
	types, binding, err := r.bind(make([][][]byte, len(command.Arrays)), nil)
	if err != nil {
		return err
	}
	return r.s.aside(func(b *branch) error {
		b.send([]byte(sql), types, binding, false)
		rows, err := b.rows()
		for _, row := range rows {
			for column, collation := range row {
				chain.Steps[i].Rows.Columns[column].Collation = collation
			}
		}
		return err
	})
}
