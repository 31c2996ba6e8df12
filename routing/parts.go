package routing

import (
	"slices"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// partAlias starts the alias of the subquery that unnests a part. Its number follows.
const partAlias = "_pgshard_part"

// addPart makes stmt a part. It returns a query for the part's rows, whose
// columns have the given names, or nil if they cannot travel.
func (p *readPlanner) addPart(step *Step, stmt *pg.SelectStmt, name func(i int, described string) string) (*pg.SelectStmt, error) {
	columns, err := p.columnsOf(stmt)
	if err != nil || !canTravel(columns) {
		return nil, err
	}
	width := len(columns)
	if stmt, step.Columns, err = packed(stmt, columns); err != nil {
		return nil, err
	}
	for i := range width {
		step.Columns[i].Name = name(i, step.Columns[i].Name)
	}
	if err := p.render(step, stmt); err != nil {
		return nil, err
	}
	part := len(p.plan.Parts)
	p.plan.Parts = append(p.plan.Parts, step)
	rows, err := parseGenerated(carriedSQL(step.Columns, partAlias+strconv.Itoa(part), func(i int) string {
		return "'" + inputNode(part, i).GetAConst().GetSval().Sval + "'"
	}))
	if err == nil {
		rows.TargetList = rows.TargetList[:width]
	}
	return rows, err
}

func byPosition(i int, _ string) string          { return positionName(i) }
func asDescribed(_ int, described string) string { return described }

func inputNode(part, column int) *pg.Node { return holeNode(inputHole, part*inputStride+column) }

// render gives a step its SQL and completes its inputs.
func (p *readPlanner) render(step *Step, stmt *pg.SelectStmt) (err error) {
	if step.sql, err = newTemplate(p.text, selectNode(stmt)); err != nil {
		return err
	}
	split := step.Inputs
	step.Inputs = nil
	for _, hole := range step.sql {
		if hole.hole != inputHole || hole.index%inputStride != 0 {
			continue
		}
		input := Input{Part: hole.index / inputStride}
		same := func(other Input) bool { return other.Part == input.Part }
		if i := slices.IndexFunc(step.Inputs, same); i >= 0 {
			step.Inputs[i] = input // a second use may need every row
		} else if i := slices.IndexFunc(split, same); i >= 0 {
			step.Inputs = append(step.Inputs, split[i])
		} else {
			step.Inputs = append(step.Inputs, input)
		}
	}
	return nil
}

// spreadStep returns a step that runs on the nodes of s.
func (p *readPlanner) spreadStep(what string, b *block, s *spread) *Step {
	if join := s.repartitioned; join != nil {
		return &Step{What: what + " of " + join.What, Inputs: join.Inputs, rule: join.rule}
	}
	step := &Step{What: what + " of " + listTables(p.tablesIn(b)), ReadsTables: true, rule: p.a.nodeRule(s.drivers)}
	for _, rows := range p.inputsIn(b) {
		if input := s.splitInput(rows); input.Key != nil {
			step.Inputs = append(step.Inputs, input)
		}
	}
	return step
}

// splitInput says by which key a part's rows are tied to the drivers, if they are.
func (s *spread) splitInput(rows *block) Input {
	input := Input{Part: rows.part()}
	var key []InputKey
	found := 0
	for i, f := range rows.result.fields {
		part, local := s.local[f.column]
		keyType, hashable := keyTypeOf(f.definition)
		if !local || !hashable || input.Map != nil && input.Map != part.group {
			continue
		}
		if input.Map == nil {
			input.Map, key = part.group, make([]InputKey, part.width)
		}
		if key[part.position].Type.Kind == 0 {
			key[part.position] = InputKey{i, keyType}
			found++
		}
	}
	if found == len(key) {
		input.Key = key
	}
	return input
}

func listTables(tables []*fromItem) string {
	var names []string
	for _, table := range tables {
		if name := table.relation.Name.Name; !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// part returns the part whose rows b unpacks, or -1.
func (b *block) part() int {
	if len(b.items) == 1 {
		if number, found := strings.CutPrefix(b.items[0].name, partAlias); found {
			if part, err := strconv.Atoi(number); err == nil {
				return part
			}
		}
	}
	return -1
}

func (b *block) carries() bool { return b.part() >= 0 }

// inputsIn returns the blocks in b that unpack a part.
func (p *readPlanner) inputsIn(b *block) (found []*block) {
	if b.carries() {
		return []*block{b}
	}
	for _, child := range b.children {
		found = append(found, p.inputsIn(child)...)
	}
	return found
}

// carriedColumns describes each part's columns as the catalog would, so that facts can pass through them.
func (p *readPlanner) carriedColumns() (parts [][]catalog.Column) {
	for _, step := range p.plan.Parts {
		var columns []catalog.Column
		for _, c := range step.Columns {
			columns = append(columns, catalog.Column{Type: c.Type, Typmod: c.Typmod, Collation: c.Collation})
		}
		parts = append(parts, columns)
	}
	return parts
}

// replaceSelect makes stmt the same as with, which may hold parts of stmt.
func replaceSelect(stmt, with *pg.SelectStmt) {
	with = proto.CloneOf(with)
	proto.Reset(stmt)
	proto.Merge(stmt, with)
}
