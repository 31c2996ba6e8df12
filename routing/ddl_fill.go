package routing

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Fill is CREATE TABLE AS or SELECT INTO, in steps: the home node makes the
// table without rows, the others make one with the same columns, and an INSERT
// fills it by its placement.
type Fill struct {
	// Table is the new table.
	Table     catalog.Name
	Temporary bool
	// Create makes it on the home node.
	Create string
	// Insert is empty for WITH NO DATA.
	Insert string

	stmt *pg.CreateTableAsStmt
}

// CreateLike returns Create with the given query in place of the client's,
// which may need parameters or temporary tables that other nodes lack.
func (f *Fill) CreateLike(query string) (string, error) {
	tree, err := parse(query)
	if err != nil {
		return "", err
	}
	stmt := proto.CloneOf(f.stmt)
	stmt.Query = tree
	return deparseCreateAs(stmt)
}

func deparseCreateAs(stmt *pg.CreateTableAsStmt) (string, error) {
	return deparseExactly(&pg.Node{Node: &pg.Node_CreateTableAsStmt{CreateTableAsStmt: proto.CloneOf(stmt)}})
}

// asCreateTable returns SELECT INTO as CREATE TABLE AS, and any other statement as it is.
func asCreateTable(stmt *pg.Node) *pg.Node {
	first := stmt.GetSelectStmt()
	for first.GetLarg() != nil {
		first = first.Larg
	}
	if first.GetIntoClause() == nil {
		return stmt
	}
	create := &pg.CreateTableAsStmt{Query: stmt, Into: first.IntoClause, Objtype: pg.ObjectType_OBJECT_TABLE}
	first.IntoClause = nil
	return &pg.Node{Node: &pg.Node_CreateTableAsStmt{CreateTableAsStmt: create}}
}

func (s *Scope) planCreateAs(text *Text, stmt *pg.CreateTableAsStmt) (*Plan, error) {
	text.pinAll()
	plan := s.everywhere(text)
	target := stmt.Into.Rel
	name := catalog.Name{Schema: s.creationSchema(target.Schemaname), Name: target.Relname}
	if s.isTemporaryTarget(target) {
		name.Schema = temporarySchema
		plan.Effects, plan.DDL.Nodes = temporaryDDL, s.Snapshot.Home.Set()
	}
	reach := s.reachOf(nil, stmt.Query)
	switch {
	case stmt.Query.GetSelectStmt() == nil:
		return nil, pgerr.Refuse("CREATE TABLE AS EXECUTE is not supported", "Write the query in place of EXECUTE.")
	case name.Schema == temporarySchema && (stmt.Into.SkipData || s.isAllAtHome(reach) || s.relationIn(name.Schema, name.Name) != nil):
		plan = s.temporaryPlan(false)
		plan.Effects |= reach.Effects
		return plan, nil
	case stmt.Objtype == pg.ObjectType_OBJECT_MATVIEW:
		return plan, s.planMaterializedView(text, plan, name, stmt, reach)
	}

	fill := &Fill{Table: name, Temporary: name.Schema == temporarySchema, stmt: stmt}
	var err error
	if !stmt.Into.SkipData && s.relationIn(name.Schema, name.Name) == nil {
		if fill.Insert, err = s.insertInto(name, stmt.Query.GetSelectStmt()); err != nil {
			return nil, err
		}
	}
	stmt.Into.SkipData = true
	fill.Create, err = deparseCreateAs(stmt)
	plan.DDL.Fill, plan.DDL.NoRetry = fill, true
	return plan, err
}

// insertInto returns an INSERT of query's rows that means the same once table exists.
func (s *Scope) insertInto(table catalog.Name, query *pg.SelectStmt) (string, error) {
	query = proto.CloneOf(query)
	shadowed := s.relation("", table.Name)
	isCTE := slices.ContainsFunc(find[*pg.CommonTableExpr](query), func(cte *pg.CommonTableExpr) bool { return cte.Ctename == table.Name })
	for _, relation := range find[*pg.RangeVar](query) {
		switch {
		case shadowed == nil || writtenName(relation) != catalog.Name{Name: table.Name}:
		case isCTE:
			return "", pgerr.Refuse(fmt.Sprintf("%q names the new table, an existing one and a WITH query", table.Name), "Rename the WITH query.")
		default:
			relation.Schemaname = shadowed.Name.Schema
		}
	}
	insert := &pg.InsertStmt{
		Relation:   &pg.RangeVar{Schemaname: table.Schema, Relname: table.Name, Inh: true, Relpersistence: "p"},
		SelectStmt: &pg.Node{Node: &pg.Node_SelectStmt{SelectStmt: query}},
		Override:   pg.OverridingKind_OVERRIDING_NOT_SET,
	}
	// A WITH query that writes must be at the top.
	insert.WithClause, query.WithClause = query.WithClause, nil
	return deparseExactly(&pg.Node{Node: &pg.Node_InsertStmt{InsertStmt: insert}})
}
