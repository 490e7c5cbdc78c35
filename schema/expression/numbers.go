package expression

import (
	"errors"
	"fmt"
	"math"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/shopspring/decimal"

	"lakesync/schema"
)

var (
	errDivisionByZero = errors.New("division by zero")
	errOverflow       = errOutOfRange(longType)
)

func init() {
	for _, operator := range []string{"+", "-"} {
		define(operator, "value, value", func(b *binder, args []*Value) (*Value, error) { return b.addOrSubtract(operator, args[0], args[1]) })
	}
	for name, operator := range map[string]string{"*": "*", "/": "/", "%, MOD": "%"} {
		define(name, "number, number", func(_ *binder, args []*Value) (*Value, error) { return calculate(operator, args[0], args[1]), nil })
	}
	define("unary -", "number", func(_ *binder, args []*Value) (*Value, error) { return oneToOne(negate(args[0])), nil })
	define("ABS", "number", func(_ *binder, args []*Value) (*Value, error) { return absolute(args[0]), nil })
	define("CEIL, CEILING", "number", func(_ *binder, args []*Value) (*Value, error) { return rounded(args[0], 0, decimal.Decimal.Ceil), nil })
	define("FLOOR", "number", func(_ *binder, args []*Value) (*Value, error) { return rounded(args[0], 0, decimal.Decimal.Floor), nil })
	define("ROUND", "number, integer?", func(_ *binder, args []*Value) (*Value, error) {
		places, isLiteral := literalOf[int64](optional(args, 1, constantOf(intType, int64(0))))
		if !isLiteral || max(places, -places) > schema.MaxPrecision {
			return nil, fmt.Errorf("the places of ROUND decide its type, and have to be a literal from -%d to %[1]d", schema.MaxPrecision)
		}
		return rounded(args[0], int32(places), func(d decimal.Decimal) decimal.Decimal { return d.Round(int32(places)) }), nil
	})
}

func (b *binder) addOrSubtract(operator string, x, y *Value) (*Value, error) {
	if x.span != nil && operator == "+" {
		x, y = y, x
	}
	if y.span != nil {
		return b.shift(x, *y.span, constantOf(longType, map[string]int64{"+": 1, "-": -1}[operator]))
	}
	operands, err := b.fit(operator, function{parameters: "number, number"}, []*Value{x, y})
	if err != nil {
		return nil, err
	}
	result := calculate(operator, operands[0], operands[1])
	result.OneToOne = !result.is(schema.Double)
	return result, nil
}

// calculate gives a long for the sum or product of two integers, so that no two ints overflow. Their quotient is an integer too.
func calculate(operator string, a, b *Value) *Value {
	switch {
	case a.is(schema.Float, schema.Double), b.is(schema.Float, schema.Double):
		operate := floatOperators[operator]
		return apply2(doubleType, convertNumber(a, doubleType), convertNumber(b, doubleType), func(x, y float64) (float64, error) {
			if y == 0 && (operator == "/" || operator == "%") {
				return 0, errDivisionByZero
			}
			return finite(operate(x, y))
		})
	case a.is(schema.Decimal), b.is(schema.Decimal):
		return calculateExactly(operator, a, b)
	case operator == "%" && a.is(schema.Int):
		return apply2(intType, a, b, integerOperators[operator])
	}
	return apply2(longType, a, b, integerOperators[operator])
}

var floatOperators = map[string]func(x, y float64) float64{
	"+": func(x, y float64) float64 { return x + y },
	"-": func(x, y float64) float64 { return x - y },
	"*": func(x, y float64) float64 { return x * y },
	"/": func(x, y float64) float64 { return x / y },
	"%": math.Mod,
}

var integerOperators = map[string]func(x, y int64) (int64, error){
	"+": func(x, y int64) (int64, error) { return unless((x+y > x) != (y > 0), x+y) },
	"-": func(x, y int64) (int64, error) { return unless((x-y < x) != (y > 0), x-y) },
	"*": multiply,
	"/": func(x, y int64) (int64, error) {
		if y == 0 {
			return 0, errDivisionByZero
		}
		return unless(x == math.MinInt64 && y == -1, x/y)
	},
	"%": func(x, y int64) (int64, error) {
		if y == 0 {
			return 0, errDivisionByZero
		}
		return x % y, nil
	},
}

func multiply(x, y int64) (int64, error) {
	return unless(x != 0 && (x*y/x != y || x == -1 && y == math.MinInt64), x*y)
}

func unless(overflows bool, result int64) (int64, error) {
	if overflows {
		return 0, errOverflow
	}
	return result, nil
}

func negate(v *Value) *Value {
	switch v.Type.Kind {
	case schema.Decimal:
		return apply1(v.Type, v, total(decimal128.Num.Negate))
	case schema.Float, schema.Double:
		return apply1(v.Type, v, total(func(f float64) float64 { return 0 - f }))
	default:
	}
	negated := apply1(longType, v, func(n int64) (int64, error) { return unless(n == math.MinInt64, -n) })
	if v.digits > 0 { // a literal
		negated.Type, negated.digits = v.Type, v.digits
	}
	return negated
}

func absolute(v *Value) *Value {
	switch v.Type.Kind {
	case schema.Decimal:
		return apply1(v.Type, v, total(decimal128.Num.Abs))
	case schema.Float, schema.Double:
		return apply1(v.Type, v, total(math.Abs))
	default:
		return apply1(longType, v, func(n int64) (int64, error) { return unless(n == math.MinInt64, max(n, -n)) })
	}
}

// rounded applies a rounding to so many places after the point.
func rounded(v *Value, places int32, round func(decimal.Decimal) decimal.Decimal) *Value {
	t := v.Type
	switch {
	case v.is(schema.Float, schema.Double):
		return apply1(t, asBig(v), func(d decimal.Decimal) (float64, error) { return finite(round(d).InexactFloat64()) })
	case places >= t.Scale:
		return v
	case v.is(schema.Decimal):
		scale := max(places, 0)
		t = schema.DecimalType(min(t.Precision-t.Scale+scale+1, schema.MaxPrecision), scale)
		return apply1(t, asBig(v), func(d decimal.Decimal) (decimal128.Num, error) { return roundTo(round(d), t) })
	}
	return apply1(longType, asBig(v), func(d decimal.Decimal) (int64, error) {
		whole := round(d).BigInt()
		return unless(!whole.IsInt64(), whole.Int64())
	})
}
