package schema

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	arrowdecimal "github.com/apache/arrow-go/v18/arrow/decimal"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/parquet/variant"
	"github.com/go-faster/jx"
	"github.com/shopspring/decimal"
)

// In memory a variant is its JSON, so all that handles rows takes it for text. That JSON is what VariantJSON gives,
// so a value reads the same before it is written and after. arrow-go's own conversions round large numbers.

// ParseVariant keeps each number exactly, or fails.
func ParseVariant(text string) (variant.Value, error) {
	var b variant.Builder
	d := jx.DecodeStr(text)
	err := appendVariant(&b, d)
	if err == nil && d.Next() != jx.Invalid {
		err = errors.New("more follows its end")
	}
	if err != nil {
		return variant.Value{}, err
	}
	return b.Build()
}

func appendVariant(b *variant.Builder, d *jx.Decoder) error {
	switch start := b.Offset(); d.Next() {
	case jx.Object:
		var fields []variant.FieldEntry
		err := d.Obj(func(d *jx.Decoder, key string) error {
			fields = append(fields, b.NextField(start, key))
			return appendVariant(b, d)
		})
		if err == nil && b.FinishObject(start, fields) != nil { // its error has the name, which may be secret
			err = errors.New("an object has a name twice")
		}
		return err
	case jx.Array:
		var offsets []int
		err := d.Arr(func(d *jx.Decoder) error {
			offsets = append(offsets, b.NextElement(start))
			return appendVariant(b, d)
		})
		return errors.Join(err, b.FinishArray(start, offsets))
	case jx.String:
		text, err := d.Str()
		return errors.Join(err, b.AppendString(text))
	case jx.Number:
		number, err := d.Num()
		if err != nil {
			return err
		}
		return appendVariantNumber(b, string(number))
	case jx.Bool:
		truth, err := d.Bool()
		return errors.Join(err, b.AppendBool(truth))
	default:
		return errors.Join(d.Null(), b.AppendNull())
	}
}

// appendVariantNumber takes an integer, a decimal or a double: the first that holds the number as it is written.
func appendVariantNumber(b *variant.Builder, text string) error {
	f, err := strconv.ParseFloat(text, 64)
	if f == 0 && math.Signbit(f) && !strings.ContainsAny(strings.ToLower(text), "123456789") {
		return b.AppendFloat64(f)
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return b.AppendInt(n)
	}
	whole, fraction, _ := strings.Cut(text, ".")
	digits := max(len(strings.TrimLeft(whole+fraction, "-0")), len(fraction))
	if !strings.ContainsAny(text, "eE") && digits <= MaxPrecision {
		unscaled, scale := decimal128.FromBigInt(decimal.RequireFromString(whole+fraction).BigInt()), uint8(len(fraction))
		switch {
		case digits <= 9:
			return b.AppendDecimal4(scale, arrowdecimal.Decimal32(unscaled.LowBits()))
		case digits <= 18:
			return b.AppendDecimal8(scale, arrowdecimal.Decimal64(unscaled.LowBits()))
		}
		return b.AppendDecimal16(scale, unscaled)
	}
	// Comparing an exponent of millions would take as many digits.
	const largestExponent = 400
	exact, invalid := decimal.NewFromString(text)
	if err != nil || invalid != nil || max(exact.Exponent(), -exact.Exponent()) > largestExponent || !exact.Equal(decimal.NewFromFloat(f)) {
		return errors.New("a number has too many digits")
	}
	return b.AppendFloat64(f)
}

// VariantJSON returns compact JSON, with the members of each object in the order of their names.
func VariantJSON(v variant.Value) (string, error) {
	var out jx.Encoder
	err := writeVariant(&out, v)
	return string(out.Bytes()), err
}

func writeVariant(out *jx.Encoder, v variant.Value) (err error) {
	exact := func(unscaled decimal128.Num, scale uint8) {
		out.RawStr(decimal.NewFromBigInt(unscaled.BigInt(), -int32(scale)).StringFixed(int32(scale)))
	}
	switch value := v.Value().(type) {
	case variant.ObjectValue:
		out.ObjStart()
		for name, member := range value.Values() {
			out.FieldStart(name)
			err = errors.Join(err, writeVariant(out, member))
		}
		out.ObjEnd()
	case variant.ArrayValue:
		out.ArrStart()
		for element := range value.Values() {
			err = errors.Join(err, writeVariant(out, element))
		}
		out.ArrEnd()
	case string:
		out.Str(value)
	case float64: // with an exponent, by which it is read as a double again
		out.RawStr(strconv.FormatFloat(value, 'e', -1, 64))
	case variant.DecimalValue[arrowdecimal.Decimal32]:
		exact(decimal128.FromI64(int64(value.Value.(arrowdecimal.Decimal32))), value.Scale)
	case variant.DecimalValue[arrowdecimal.Decimal64]:
		exact(decimal128.FromI64(int64(value.Value.(arrowdecimal.Decimal64))), value.Scale)
	case variant.DecimalValue[arrowdecimal.Decimal128]:
		exact(value.Value.(arrowdecimal.Decimal128), value.Scale)
	default:
		var encoded []byte
		encoded, err = v.MarshalJSON()
		out.Raw(encoded)
	}
	return err
}

// asVariant returns a JSON text as a variant is in memory.
func asVariant(text string) (string, error) {
	v, err := ParseVariant(text)
	if err != nil {
		return "", Remap(fmt.Errorf("a variant cannot hold the JSON: %w", err), DefaultMapping)
	}
	return VariantJSON(v)
}
