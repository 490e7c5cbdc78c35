package expression

import (
	"errors"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/schema"
)

func init() {
	define("[]", "value, value", func(_ *binder, args []*Value) (*Value, error) {
		switch subject, index := args[0], args[1]; {
		case subject.isUntyped():
			return subject, nil
		case subject.isJSON && index.is(schema.String, schema.Int, schema.Long):
			return subscriptJSON(subject, index, index.is(schema.String)), nil
		case subject.Type.IsList() && index.is(schema.Int, schema.Long):
			place := readerOf[int64](index)
			return element(subject, func(c *cursor) int64 {
				if n, valid := place(c); valid {
					return n
				}
				return 0
			}), nil
		default:
			return nil, fmt.Errorf("a value of type %s takes no subscript of type %s; only a list and PARSE_JSON(text) take any", subject.typeName(), index.typeName())
		}
	})
	define("CARDINALITY", "list", func(_ *binder, args []*Value) (*Value, error) {
		return apply1(intType, args[0], total(func(l list) int64 { return int64(l.to - l.from) })), nil
	})
	define("ELEMENT", "list", func(_ *binder, args []*Value) (*Value, error) {
		single := apply1(args[0].Type, args[0], func(l list) (list, error) {
			if l.to-l.from > 1 {
				return l, errors.New("the list has more than one element")
			}
			return l, nil
		})
		return element(single, func(*cursor) int64 { return 1 }), nil
	})
	define("ARRAY_POSITION", "list, value", (*binder).search)
	define("ARRAY_CONTAINS", "list, value", func(b *binder, args []*Value) (*Value, error) {
		place, err := b.search(args)
		if err != nil {
			return nil, err
		}
		return asCondition(place), nil
	})
}

// element returns that of a list at a place from 1, or NULL.
func element(of *Value, place func(*cursor) int64) *Value {
	read := readerOf[list](of)
	return fromArray(of.Type.Element(), func(c *cursor) (arrow.Array, int) {
		l, valid := read(c)
		if n := place(c); valid && 0 < n && n <= int64(l.to-l.from) {
			return l.elements, l.from + int(n) - 1
		}
		return nil, 0
	})
}

// search returns the first place of a value in a list, or 0.
func (b *binder) search(args []*Value) (*Value, error) {
	candidate := element(args[0], func(c *cursor) int64 { return c.element })
	candidate.Volatile = true // it is no literal
	equal, err := b.compare("=", candidate, args[1])
	if err != nil {
		return nil, err
	}
	lists, matches := readerOf[list](args[0]), readerOf[bool](equal)
	return newValue(intType, func(c *cursor) (int64, bool) {
		l, valid := lists(c)
		if !valid || !args[1].read.isValid(c) {
			return 0, false
		}
		for place := range int64(l.to - l.from) {
			c.element = place + 1
			if holds, valid := matches(c); holds && valid {
				return place + 1, true
			}
		}
		return 0, true
	}), nil
}
