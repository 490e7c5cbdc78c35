// Package stats makes and checks the statistics by which readers skip files and
// manifests: column metrics, and partition summaries. It does no I/O.
//
// A value is held in Iceberg's single-value serialization. A nil slice is no
// value, and an empty one is the empty string or the empty binary.
package stats

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"math/big"

	"github.com/apache/iceberg-go"
)

// bounds are the least and the greatest of some values. Neither is NaN.
type bounds struct{ lower, upper []byte }

// include extends the bounds to other's, which has both of its own.
func (b *bounds) include(t iceberg.Type, other bounds) {
	if b.lower == nil || compare(t, other.lower, b.lower) < 0 {
		b.lower = other.lower
	}
	if b.upper == nil || compare(t, other.upper, b.upper) > 0 {
		b.upper = other.upper
	}
}

// admit reports whether other lies within the bounds. A missing bound admits everything.
func (b bounds) admit(t iceberg.Type, other bounds) bool {
	if other.lower == nil {
		return true
	}
	if b.lower != nil && (!isWellFormed(t, b.lower) || compare(t, b.lower, other.lower) > 0) {
		return false
	}
	return b.upper == nil || isWellFormed(t, b.upper) && compare(t, b.upper, other.upper) >= 0
}

// withBothZeros has a bound of zero admit -0.0 and +0.0. SQL takes the two for
// equal, while Iceberg's Java library orders them when it skips files.
func (b bounds) withBothZeros(t iceberg.Type) bounds {
	if !isFloating(t) {
		return b
	}
	if b.lower != nil && decodeFloat(b.lower) == 0 {
		b.lower = encodeFloat(t, math.Copysign(0, -1))
	}
	if b.upper != nil && decodeFloat(b.upper) == 0 {
		b.upper = encodeFloat(t, 0)
	}
	return b
}

func isFloating(t iceberg.Type) bool {
	switch t.(type) {
	case iceberg.Float32Type, iceberg.Float64Type:
		return true
	default:
		return false
	}
}

func isWellFormed(t iceberg.Type, value []byte) bool {
	switch t.(type) {
	case iceberg.StringType, iceberg.BinaryType:
		return true
	case iceberg.BooleanType:
		return len(value) == 1
	case iceberg.DecimalType:
		return len(value) > 0
	default:
		return len(value) == 4 || len(value) == 8
	}
}

// compare orders well-formed values as Iceberg does, with -0.0 before +0.0.
// A number may have the width of the type that its column had before a promotion.
func compare(t iceberg.Type, a, b []byte) int {
	switch t.(type) {
	case iceberg.StringType, iceberg.BinaryType, iceberg.BooleanType:
		return bytes.Compare(a, b)
	case iceberg.DecimalType:
		return decodeUnscaled(a).Cmp(decodeUnscaled(b))
	case iceberg.Float32Type, iceberg.Float64Type:
		x, y := decodeFloat(a), decodeFloat(b)
		if x == y {
			return cmp.Compare(math.Copysign(1, x), math.Copysign(1, y))
		}
		return cmp.Compare(x, y)
	default:
		return cmp.Compare(decodeInteger(a), decodeInteger(b))
	}
}

func decodeInteger(value []byte) int64 {
	if len(value) == 4 {
		return int64(int32(binary.LittleEndian.Uint32(value)))
	}
	return int64(binary.LittleEndian.Uint64(value))
}

func decodeFloat(value []byte) float64 {
	if len(value) == 4 {
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(value)))
	}
	return math.Float64frombits(binary.LittleEndian.Uint64(value))
}

// decodeUnscaled reads big-endian two's complement.
func decodeUnscaled(value []byte) *big.Int {
	n := new(big.Int).SetBytes(value)
	if value[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(value))))
	}
	return n
}

func encodeInteger(t iceberg.Type, n int64) []byte {
	switch t.(type) {
	case iceberg.Int32Type, iceberg.DateType:
		return binary.LittleEndian.AppendUint32(nil, uint32(n))
	default:
		return binary.LittleEndian.AppendUint64(nil, uint64(n))
	}
}

func encodeFloat(t iceberg.Type, x float64) []byte {
	if t.Equals(iceberg.PrimitiveTypes.Float32) {
		return binary.LittleEndian.AppendUint32(nil, math.Float32bits(float32(x)))
	}
	return binary.LittleEndian.AppendUint64(nil, math.Float64bits(x))
}

// encode takes a value as iceberg-go has it in a partition or a literal. Its Go
// type differs between a file that was just written and one from a manifest.
func encode(t iceberg.Type, value any) ([]byte, error) {
	switch v := value.(type) {
	case nil:
		return nil, nil
	case string:
		return append([]byte{}, v...), nil
	case []byte:
		return append([]byte{}, v...), nil
	case bool:
		return iceberg.BoolLiteral(v).MarshalBinary()
	case int:
		return encodeInteger(t, int64(v)), nil
	case int32:
		return encodeInteger(t, int64(v)), nil
	case int64:
		return encodeInteger(t, v), nil
	case iceberg.Date:
		return encodeInteger(t, int64(v)), nil
	case iceberg.Time:
		return encodeInteger(t, int64(v)), nil
	case iceberg.Timestamp:
		return encodeInteger(t, int64(v)), nil
	case float32:
		return encodeFloat(t, float64(v)), nil
	case float64:
		return encodeFloat(t, v), nil
	case iceberg.Decimal:
		return iceberg.DecimalLiteral(v).MarshalBinary()
	case iceberg.DecimalLiteral:
		return v.MarshalBinary()
	default:
		return nil, fmt.Errorf("a value of Go type %T is no %s", value, t)
	}
}

func isNaN(t iceberg.Type, value []byte) bool {
	return value != nil && isFloating(t) && math.IsNaN(decodeFloat(value))
}
