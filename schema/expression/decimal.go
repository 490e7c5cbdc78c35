package expression

import (
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/shopspring/decimal"

	"lakesync/schema"
)

// Where the types show that a result has at most 38 digits, it is computed in 128 bits. Any other takes big numbers, and is then checked.

func bigDecimal(n decimal128.Num, t schema.Type) decimal.Decimal {
	return decimal.NewFromBigInt(n.BigInt(), -t.Scale)
}

// asBig reads any number as a decimal.Decimal. A float counts by the shortest digits that identify it.
func asBig(v *Value) *Value {
	switch v.Type.Kind {
	case schema.Decimal:
		return apply1(v.Type, v, total(func(n decimal128.Num) decimal.Decimal { return bigDecimal(n, v.Type) }))
	case schema.Float, schema.Double:
		return apply1(v.Type, v, func(f float64) (d decimal.Decimal, err error) {
			if _, err := finite(f); err != nil {
				return d, err
			}
			if v.is(schema.Float) {
				return decimal.NewFromFloat32(float32(f)), nil
			}
			return decimal.NewFromFloat(f), nil
		})
	default:
		return apply1(longType, v, total(decimal.NewFromInt))
	}
}

// roundTo rounds half away from zero.
func roundTo(d decimal.Decimal, t schema.Type) (n decimal128.Num, err error) {
	const mostBits = 127
	if unscaled := d.Shift(t.Scale).Round(0).BigInt(); unscaled.BitLen() <= mostBits {
		if n = decimal128.FromBigInt(unscaled); n.FitsInPrecision(t.Precision) {
			return n, nil
		}
	}
	return n, errOutOfRange(t)
}

// rescale converts an integer or a decimal.
func rescale(v *Value, to schema.Type) *Value {
	from := exactType(v)
	if from.Scale > to.Scale || from.Precision-from.Scale > to.Precision-to.Scale {
		return apply1(to, asBig(v), func(d decimal.Decimal) (decimal128.Num, error) { return roundTo(d, to) })
	}
	if !v.is(schema.Decimal) {
		v = apply1(from, v, total(decimal128.FromI64))
	}
	if from.Scale == to.Scale {
		return &Value{Type: to, read: v.read}
	}
	factor := decimal128.GetScaleMultiplier(int(to.Scale - from.Scale))
	return apply1(to, v, total(factor.Mul))
}

// leastInexactScale is the fewest digits after the point of a result that has to be rounded.
const leastInexactScale = 6

// decimalResult returns the type of an operator's result, by Flink's rules. Where that takes more than 38 digits, it keeps the scales of the operands.
func decimalResult(operator string, a, b schema.Type) (t schema.Type, alwaysFits bool) {
	wholeA, wholeB := a.Precision-a.Scale, b.Precision-b.Scale
	whole, scale := max(wholeA, wholeB)+1, max(a.Scale, b.Scale)
	switch operator {
	case "*":
		whole, scale = wholeA+wholeB+1, a.Scale+b.Scale
	case "/":
		whole, scale = wholeA+b.Scale, max(leastInexactScale, a.Scale+b.Precision+1)
	case "%":
		whole = max(min(wholeA, wholeB), 1)
	}
	if whole+scale <= schema.MaxPrecision {
		return schema.DecimalType(whole+scale, scale), true
	}
	return schema.DecimalType(schema.MaxPrecision, min(scale, max(schema.MaxPrecision-whole, a.Scale, b.Scale, leastInexactScale))), false
}

// calculateExactly takes integers and decimals.
func calculateExactly(operator string, a, b *Value) *Value {
	t, alwaysFits := decimalResult(operator, exactType(a), exactType(b))
	switch {
	case !alwaysFits:
	case operator == "+":
		return apply2(t, rescale(a, t), rescale(b, t), func(x, y decimal128.Num) (decimal128.Num, error) { return x.Add(y), nil })
	case operator == "-":
		return apply2(t, rescale(a, t), rescale(b, t), func(x, y decimal128.Num) (decimal128.Num, error) { return x.Sub(y), nil })
	case operator == "*":
		return apply2(t, rescale(a, exactType(a)), rescale(b, exactType(b)), func(x, y decimal128.Num) (decimal128.Num, error) { return x.Mul(y), nil })
	}
	operate := map[string]func(x, y decimal.Decimal) decimal.Decimal{
		"+": decimal.Decimal.Add, "-": decimal.Decimal.Sub, "*": decimal.Decimal.Mul, "%": decimal.Decimal.Mod,
		"/": func(x, y decimal.Decimal) decimal.Decimal { return x.DivRound(y, t.Scale) },
	}[operator]
	return apply2(t, asBig(a), asBig(b), func(x, y decimal.Decimal) (decimal128.Num, error) {
		if y.IsZero() && (operator == "/" || operator == "%") {
			return decimal128.Num{}, errDivisionByZero
		}
		return roundTo(operate(x, y), t)
	})
}
