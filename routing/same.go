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

// comparison compares trees. Without an analysis it compares only their spelling.
type comparison struct {
	a        *analysis
	literals [][2]int
}

// meansNothing reports whether a field only says where or how something was written.
func meansNothing(field protoreflect.FieldDescriptor) bool {
	return field.Name() == "location" || field.Name() == "funcformat"
}

func (c *comparison) messages(x, y protoreflect.Message) bool {
	if c.a != nil {
		if same, decided := c.leaves(x.Interface(), y.Interface()); decided {
			return same
		}
	}
	same := true
	x.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		same = meansNothing(field) || y.Has(field) && c.fields(field, value, y.Get(field))
		return same
	})
	y.Range(func(field protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
		same = same && (meansNothing(field) || x.Has(field))
		return same
	})
	return same
}

func (c *comparison) leaves(x, y protoreflect.ProtoMessage) (same, decided bool) {
	switch left := x.(type) {
	case *pg.ColumnRef:
		first, second := c.a.bindings[left].column, c.a.bindings[y.(*pg.ColumnRef)].column
		if first.item == nil || second.item == nil {
			return false, first != second
		}
		// Each copy of a subquery has columns of its own, which are compared by name.
		return first == second, first.item.block.contains(second.item.block) || second.item.block.contains(first.item.block)
	case *pg.A_Const:
		i, _, leftIsLiteral := c.a.text.literalAt(left.Location)
		j, _, rightIsLiteral := c.a.text.literalAt(y.(*pg.A_Const).Location)
		if leftIsLiteral && rightIsLiteral && i != j {
			c.literals = append(c.literals, [2]int{i, j})
		}
		return false, leftIsLiteral != rightIsLiteral
	}
	return false, false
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
