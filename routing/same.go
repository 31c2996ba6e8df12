package routing

import (
	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// sameExpression reports whether two expressions of one block are spelled
// alike, apart from how they name their columns. The plan then holds only
// while their literals stay equal.
func (p *readPlanner) sameExpression(x, y *pg.Node) bool {
	if x == nil || y == nil {
		return false
	}
	c := comparison{a: p.a}
	if !c.messages(x.ProtoReflect(), y.ProtoReflect()) {
		return false
	}
	p.plan.sameLiterals = append(p.plan.sameLiterals, c.literals...)
	return true
}

type comparison struct {
	a        *analysis
	literals [][2]int
}

func (c *comparison) messages(x, y protoreflect.Message) bool {
	switch left := x.Interface().(type) {
	case *pg.ColumnRef:
		first, second := c.a.bindings[left], c.a.bindings[y.Interface().(*pg.ColumnRef)]
		if first.column.item != nil && first.column == second.column {
			return true
		}
	case *pg.A_Const:
		i, _, leftIsLiteral := c.a.text.literalAt(left.Location)
		j, _, rightIsLiteral := c.a.text.literalAt(y.Interface().(*pg.A_Const).Location)
		if leftIsLiteral != rightIsLiteral {
			return false
		}
		if leftIsLiteral && i != j {
			c.literals = append(c.literals, [2]int{i, j})
		}
	}
	same := true
	compare := func(field protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
		same = field.Name() == "location" || x.Has(field) == y.Has(field) && c.fields(field, x.Get(field), y.Get(field))
		return same
	}
	if x.Range(compare); same {
		y.Range(func(field protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
			same = x.Has(field) || field.Name() == "location"
			return same
		})
	}
	return same
}

func (c *comparison) fields(field protoreflect.FieldDescriptor, x, y protoreflect.Value) bool {
	switch {
	case field.Message() == nil:
		return x.Equal(y)
	case !field.IsList():
		return c.messages(x.Message(), y.Message())
	case x.List().Len() != y.List().Len():
		return false
	}
	for i := range x.List().Len() {
		if !c.messages(x.List().Get(i).Message(), y.List().Get(i).Message()) {
			return false
		}
	}
	return true
}
