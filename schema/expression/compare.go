package expression

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/shopspring/decimal"

	"lakesync/schema"
)

// comparisons tells for each operator whether it holds if the left is less than the right, equal, or greater.
var comparisons = map[string][3]bool{
	"=": {false, true, false}, "<>": {true, false, true}, "<": {true, false, false}, "<=": {true, true, false}, ">": {false, false, true}, ">=": {false, true, true},
}

func init() {
	for operator := range comparisons {
		define(operator, "value, value", func(b *binder, args []*Value) (*Value, error) { return b.compare(operator, args[0], args[1]) })
	}
	define("BETWEEN", "value, value, value", func(b *binder, args []*Value) (*Value, error) {
		above, err := b.call(">=", args[0], args[1])
		if err != nil {
			return nil, err
		}
		below, err := b.call("<=", args[0], args[2])
		if err != nil {
			return nil, err
		}
		return and([]*Value{above, below}), nil
	})
	define("IN", "value, value...", func(b *binder, args []*Value) (*Value, error) {
		equalities, err := bindAll(args[1:], func(listed *Value) (*Value, error) { return b.compare("=", args[0], listed) })
		if err != nil {
			return nil, err
		}
		v := or(equalities)
		v.comparison = comparisonOf(args[0], "IN", args[1:])
		return v, nil
	})
	define("IS DISTINCT FROM", "value, value", func(b *binder, args []*Value) (*Value, error) {
		differs, err := b.compare("<>", args[0], args[1])
		if err != nil {
			return nil, err
		}
		read := readerOf[bool](differs)
		return newValue(booleanType, func(c *cursor) (bool, bool) {
			if holds, valid := read(c); valid {
				return holds, true
			}
			return args[0].read.isValid(c) != args[1].read.isValid(c), true
		}), nil
	})
}

func (b *binder) compare(operator string, x, y *Value) (*Value, error) {
	order, err := b.order(x, y)
	if err != nil {
		return nil, err
	}
	holds := comparisons[operator]
	v := apply1(booleanType, order, total(func(sign int) bool { return holds[sign+1] }))
	v.comparison = comparisonOf(x, operator, []*Value{y})
	return v, nil
}

// order returns the value that is -1, 0 or 1 as x is less than y, equal or greater. Numbers compare by value, and texts by their code points.
func (b *binder) order(x, y *Value) (*Value, error) {
	x, y = asNumber(x), asNumber(y)
	t, err := commonType([]*Value{x, y})
	switch {
	case err != nil:
		return nil, err
	case t.IsList():
		return nil, fmt.Errorf("values of type %s cannot be compared", t)
	case t.Precision == schema.MaxPrecision: // no type may hold both
		return ordered(asBig(x), asBig(y), decimal.Decimal.Cmp), nil
	}
	both, err := b.unify([]*Value{x, y})
	if err != nil {
		return nil, err
	}
	switch t.Kind {
	case schema.Decimal:
		return ordered(both[0], both[1], decimal128.Num.Cmp), nil
	case schema.Float, schema.Double:
		return ordered(both[0], both[1], cmp.Compare[float64]), nil
	case schema.String, schema.Binary:
		return ordered(both[0], both[1], strings.Compare), nil
	default:
		return ordered(both[0], both[1], cmp.Compare[int64]), nil
	}
}

func ordered[T any](x, y *Value, compare func(T, T) int) *Value {
	return apply2(intType, x, y, func(x, y T) (int, error) { return compare(x, y), nil })
}

// comparisonOf returns nil unless the subject is a column, and the others are literal integers or texts as that is.
func comparisonOf(subject *Value, operator string, others []*Value) *schema.Comparison {
	c := &schema.Comparison{Column: subject.column, Operator: operator}
	for _, other := range others {
		if n, isLiteral := literalOf[int64](other); isLiteral && other.is(schema.Int, schema.Long) && subject.is(schema.Int, schema.Long, schema.Decimal) {
			c.Integers = append(c.Integers, n)
		}
		if s, isLiteral := literalOf[string](other); isLiteral && other.is(schema.String) && subject.is(schema.String) {
			c.Texts = append(c.Texts, s)
		}
	}
	isEquality := slices.Contains([]string{"=", "IN"}, operator)
	if c.Column == "" || len(c.Integers)+len(c.Texts) < len(others) || c.Texts != nil && !isEquality {
		return nil
	}
	return c
}
