package session

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// runPrepare keeps SQL's prepared statements with the protocol's, as Postgres does.
func (s *Session) runPrepare(x *execution) error {
	c := x.plan.Control
	var types []uint32
	if len(c.ParamTypes) > 0 {
		d, err := s.describe(selectParams(len(c.ParamTypes), func(i int) string { return "::" + c.ParamTypes[i] }), nil)
		if err != nil {
			return err
		}
		types = d.params
	}
	st, err := s.newStatement(s.encode([]byte(c.Body)), types)
	if err != nil {
		return err
	}
	st.source = string(x.args.Text.SQL)
	return s.store(c.Name, st)
}

// selectParams returns SELECT $1, $2, … with a suffix after each.
func selectParams(n int, suffix func(i int) string) []byte {
	items := make([]string, n)
	for i := range items {
		items[i] = "$" + strconv.Itoa(i+1) + suffix(i)
	}
	return []byte("SELECT " + strings.Join(items, ", "))
}

func (s *Session) runDeallocate(c *routing.Control) error {
	if c.Name == "" {
		s.dropStatements()
		return nil
	}
	_, err := s.findStatement([]byte(c.Name))
	s.dropStatement(c.Name)
	return err
}

func (s *Session) describeExecute(st *statement) *description {
	d := &description{params: st.types}
	if target := s.statements[st.plan.Control.Name]; target != nil {
		d.fields = target.fields()
	}
	return d
}

func (s *Session) runExecute(x *execution) error {
	inner, err := s.bindExecute(x.plan.Control, x.binding.ResultFormats)
	if err != nil {
		return err
	}
	inner.owed = x.owed
	s.tx.depth++
	defer func() { s.tx.depth-- }()
	return s.execute(&inner)
}

// bindExecute returns the execution that an EXECUTE stands for.
func (s *Session) bindExecute(c *routing.Control, formats []int16) (execution, error) {
	st, err := s.findStatement([]byte(c.Name))
	if err == nil {
		err = s.revalidate(st)
	}
	if err != nil {
		return execution{}, err
	}
	binding := &pgwire.Binding{ResultFormats: formats}
	if types := st.params(); len(types) > 0 {
		if len(c.Arguments) != len(types) {
			wrong := pgerr.New(pgerr.SyntaxError, fmt.Sprintf(`wrong number of parameters for prepared statement "%s"`, c.Name), "")
			wrong.Detail = fmt.Sprintf("Expected %d parameters but got %d.", len(types), len(c.Arguments))
			return execution{}, wrong
		}
		if binding.Params, err = s.evaluateArguments(c.Arguments, types); err != nil {
			return execution{}, err
		}
	}
	return s.bind(st, binding, 0), nil
}

// evaluateArguments has Postgres compute EXECUTE's arguments and coerce them as
// it would, by executing a statement that only returns its parameters.
func (s *Session) evaluateArguments(arguments []string, types []uint32) (values [][]byte, err error) {
	list := strings.Join(arguments, ", ")
	var text routing.Text
	text.Scan([]byte("SELECT "+list), s.settings.backslashQuotes)
	plan, err := s.scope.Plan(&text)
	if err != nil {
		return nil, err
	}
	evaluate := func(b *branch) error {
		echo := selectParams(len(types), func(int) string { return "" })
		name, _ := b.conn.Prepare(pool.Statement{
			ID: pool.Identify(uint64(s.snapshot.Epoch), echo, types), SQL: echo, Types: s.typesFor(b.node, types),
		})
		b.conn.Sync()
		b.query("EXECUTE " + sqltext.Ident(name) + "(" + list + ")")
		if _, err := b.finish(); err != nil {
			return err
		}
		_, err := b.each(func(row [][]byte) error {
			for _, value := range row {
				values = append(values, bytes.Clone(value))
			}
			return nil
		})
		return err
	}
	if plan.Effects == 0 {
		err = s.aside(evaluate)
		return values, err
	}
	node, whole := plan.OneNode(&routing.Args{Text: &text, Env: s.env()}, s.tx.nodes)
	if !whole || plan.Effects&^pipelinedEffects&^catalog.NextValue != 0 {
		return nil, pgerr.Refuse("an argument of EXECUTE reads several nodes or the session's state",
			"Compute the value in a statement of its own.")
	}
	s.begin()
	if err := s.takeSnapshots(); err != nil {
		return nil, err
	}
	b, err := s.join(node, branchRole(plan.Effects))
	if err == nil {
		err = evaluate(b)
	}
	return values, err
}
