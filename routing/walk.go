package routing

import (
	"reflect"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"
)

// walk visits root and then, unless visit returns false, each part of it in
// field order. A *pg.Node is visited before what it wraps, so visit can
// replace the content. Some parts, such as an INSERT's *pg.RangeVar, have no wrapper.
func walk(root proto.Message, visit func(proto.Message) bool) {
	if root != nil && !reflect.ValueOf(root).IsNil() && visit(root) {
		eachChild(root, func(child proto.Message) { walk(child, visit) })
	}
}

// eachChild calls f for the direct parts of parent that are not nil.
func eachChild(parent proto.Message, f func(proto.Message)) {
	eachField(reflect.ValueOf(parent).Elem(), f)
}

// eachField skips the three fields that the protobuf runtime keeps for itself.
func eachField(message reflect.Value, f func(proto.Message)) {
	for i := range message.NumField() {
		switch field := message.Field(i); {
		case !field.CanInterface():
		case field.Kind() == reflect.Pointer && !field.IsNil():
			f(field.Interface().(proto.Message))
		case field.Kind() == reflect.Interface && !field.IsNil():
			eachField(field.Elem().Elem(), f)
		case field.Kind() == reflect.Slice && field.Type().Elem().Kind() == reflect.Pointer:
			for j := range field.Len() {
				if item := field.Index(j); !item.IsNil() {
					f(item.Interface().(proto.Message))
				}
			}
		}
	}
}

// find returns every part of root that has the type T, outermost first.
func find[T proto.Message](root proto.Message) (found []T) {
	walk(root, func(m proto.Message) bool {
		if match, ok := m.(T); ok {
			found = append(found, match)
		}
		return true
	})
	return found
}

// treeDepth counts the levels of a tree, without the *pg.Node wrappers.
func treeDepth(root proto.Message) (depth int) {
	eachChild(root, func(child proto.Message) { depth = max(depth, treeDepth(child)) })
	if _, wrapper := root.(*pg.Node); wrapper {
		return depth
	}
	return depth + 1
}
