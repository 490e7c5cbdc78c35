// Package keyindex finds rows by key in data files. A data file never changes,
// so each has an index of its own, derived from its key columns when first needed.
package keyindex

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"lakesync/lakehouse/radix"
)

// Key stands for the key values of a row, in a fixed size. Widening a column's
// type does not change it.
type Key struct {
	// Prefix sorts as the first key column does, so that a file's bounds on
	// that column tell which keys it can hold.
	Prefix uint64
	// Rest is zero if Prefix says everything, as it does for one integer.
	// Otherwise it is the other values, or 127 bits of their SHA-256 if they
	// are over 15 bytes long.
	Rest [2]uint64
}

// Compare orders keys.
func Compare(a, b Key) int {
	if a.Prefix != b.Prefix {
		return cmp.Compare(a.Prefix, b.Prefix)
	}
	return cmp.Or(cmp.Compare(a.Rest[0], b.Rest[0]), cmp.Compare(a.Rest[1], b.Rest[1]))
}

// Span is a closed range of prefixes.
type Span struct{ Low, High uint64 }

// Everything is the span of all keys.
var Everything = Span{0, math.MaxUint64}

// Overlaps reports whether a key can be in both spans.
func (s Span) Overlaps(other Span) bool { return s.Low <= other.High && other.Low <= s.High }

// Within returns the part of the sorted keys that is in the span, and where it starts.
func (s Span) Within(keys []Key) (start int, part []Key) {
	start, _ = slices.BinarySearchFunc(keys, s.Low, func(k Key, low uint64) int { return cmp.Compare(k.Prefix, low) })
	end, _ := slices.BinarySearchFunc(keys, s.High, func(k Key, high uint64) int {
		return cmp.Or(cmp.Compare(k.Prefix, high), -1)
	})
	return start, keys[start:max(start, end)]
}

// Extend returns the least span that also holds the keys with these values in their first column.
func (s Span) Extend(first arrow.Array) Span {
	prefixOf := Prefixes(first)
	for row := range first.Len() {
		prefix := prefixOf(row)
		s.Low, s.High = min(s.Low, prefix), max(s.High, prefix)
	}
	return s
}

// Prefixes returns the function that gives the prefix of a row's key, given the first key column.
func Prefixes(first arrow.Array) func(row int) uint64 {
	prefixOf, hasNulls := encoderOf(first).prefix, first.NullN() > 0
	return func(row int) (prefix uint64) {
		if prefixOf != nil && (!hasNulls || first.IsValid(row)) {
			prefix, _ = prefixOf(row)
		}
		return prefix
	}
}

// IntegerPrefix returns the prefix of an integer, date or time.
func IntegerPrefix(v int64) uint64 { return uint64(v) ^ 1<<63 }

// BytesPrefix returns the prefix of a string or binary value.
func BytesPrefix(v []byte) uint64 { return radix.PrefixOf(v) }

// DecimalPrefix returns the prefix of a decimal, and whether that is all of it.
func DecimalPrefix(v decimal128.Num) (prefix uint64, whole bool) {
	switch low := int64(v.LowBits()); {
	case v.HighBits() == low>>63:
		return IntegerPrefix(low), true
	case v.Sign() < 0:
		return 0, false
	}
	return math.MaxUint64, false
}

// What precedes each value in the encoding of Rest.
const (
	isNull = iota
	isPrefix
	follows
)

// Append appends the key of each row, given the key columns.
func Append(keys []Key, columns []arrow.Array) []Key {
	encoders := make([]encoder, len(columns))
	for i, column := range columns {
		encoders[i] = encoderOf(column)
	}
	first := columns[0]
	keys = slices.Grow(keys, first.Len())
	var rest []byte
	for row := range first.Len() {
		var key Key
		var whole bool
		if prefix := encoders[0].prefix; prefix != nil && first.IsValid(row) {
			key.Prefix, whole = prefix(row)
		}
		if !whole || len(columns) > 1 {
			rest = rest[:0]
			for i, column := range columns {
				switch {
				case i == 0 && whole:
					rest = append(rest, isPrefix)
				case column.IsNull(row):
					rest = append(rest, isNull)
				default:
					rest = encoders[i].value(append(rest, follows), row)
				}
			}
			key.Rest = condense(rest)
		}
		keys = append(keys, key)
	}
	return keys
}

// condense keeps its two forms apart by the last byte: a length, or the high bit.
func condense(encoded []byte) [2]uint64 {
	var rest [sha256.Size]byte
	if len(encoded) < 16 {
		rest[15] = byte(copy(rest[:], encoded))
	} else {
		rest = sha256.Sum256(encoded)
		rest[15] |= 0x80
	}
	return [2]uint64{binary.BigEndian.Uint64(rest[:]), binary.BigEndian.Uint64(rest[8:])}
}

// encoder reads one column. No encoded value is the beginning of another.
type encoder struct {
	prefix func(row int) (prefix uint64, whole bool) // nil if the type has none
	value  func(out []byte, row int) []byte
}

func encoderOf(column arrow.Array) encoder {
	switch c := column.(type) {
	case *array.Int32:
		return integers(c.Values())
	case *array.Int64:
		return integers(c.Values())
	case *array.Date32:
		return integers(c.Values())
	case *array.Time64:
		return integers(c.Values())
	case *array.Timestamp:
		return integers(c.Values())
	case *array.String:
		return encoderOf(array.NewBinaryData(array.NewData(arrow.BinaryTypes.Binary, c.Len(), c.Data().Buffers(), nil, c.NullN(), c.Offset())))
	case *array.Binary:
		return encoder{
			func(row int) (uint64, bool) { return BytesPrefix(c.Value(row)), false },
			func(out []byte, row int) []byte {
				return append(binary.AppendUvarint(out, uint64(c.ValueLen(row))), c.Value(row)...)
			},
		}
	case *array.Decimal128:
		return encoder{
			func(row int) (uint64, bool) { return DecimalPrefix(c.Value(row)) },
			func(out []byte, row int) []byte {
				return binary.AppendUvarint(binary.AppendVarint(out, c.Value(row).HighBits()), c.Value(row).LowBits())
			},
		}
	case *array.Float32:
		return floats(c.Values())
	case *array.Float64:
		return floats(c.Values())
	case *array.List:
		elements := encoderOf(c.ListValues())
		return encoder{value: func(out []byte, row int) []byte {
			start, end := c.ValueOffsets(row)
			out = binary.AppendVarint(out, end-start)
			for i := int(start); i < int(end); i++ {
				if c.ListValues().IsNull(i) {
					out = append(out, 0)
				} else {
					out = elements.value(append(out, 1), i)
				}
			}
			return out
		}}
	}
	return encoder{value: func(out []byte, row int) []byte { return append(append(out, column.ValueStr(row)...), 0) }}
}

func integers[T ~int32 | ~int64](values []T) encoder {
	return encoder{
		func(row int) (uint64, bool) { return IntegerPrefix(int64(values[row])), true },
		func(out []byte, row int) []byte { return binary.AppendVarint(out, int64(values[row])) },
	}
}

func floats[T float32 | float64](values []T) encoder {
	return encoder{value: func(out []byte, row int) []byte {
		return binary.BigEndian.AppendUint64(out, math.Float64bits(float64(values[row])))
	}}
}
