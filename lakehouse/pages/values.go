package pages

import (
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"lakesync/lakehouse/batches"
)

// values gives the plain encoding of one physical type, and keeps the bounds of what it has seen.
type values interface {
	// append takes one or more rows, of which none is NULL.
	append(plain []byte, from arrow.Array, start, end int) []byte
	bounds() (low, high []byte, known bool)
	// width is that of each value, or zero if each has its length in front.
	width() int
}

func valuesOf(column *schema.Column, kind arrow.DataType) values {
	if list, ok := kind.(*arrow.ListType); ok {
		kind = list.Elem()
	}
	if kind.ID() == arrow.DECIMAL128 {
		return &decimals{column: column}
	}
	switch column.PhysicalType() {
	case parquet.Types.Boolean:
		return &booleans{}
	case parquet.Types.Int32:
		return &numbers[int32]{}
	case parquet.Types.Int64:
		return &numbers[int64]{}
	case parquet.Types.Float:
		return &numbers[float32]{}
	case parquet.Types.Double:
		return &numbers[float64]{}
	default:
		return &texts{}
	}
}

// extent is the least and the greatest value.
type extent[T any] struct {
	low, high T
	known     bool
}

func (e *extent[T]) begin(first T) {
	if !e.known {
		*e = extent[T]{first, first, true}
	}
}

// numbers are in Arrow as they are in Parquet, on the little-endian machines that both expect.
type numbers[T byte | int32 | int64 | float32 | float64] struct{ extent[T] }

func (n *numbers[T]) append(plain []byte, from arrow.Array, start, end int) []byte {
	return n.appendAll(plain, arrow.GetValues[T](from.Data(), 1)[start:end])
}

func (n *numbers[T]) appendAll(plain []byte, values []T) []byte {
	n.begin(values[0])
	n.low, n.high = min(n.low, slices.Min(values)), max(n.high, slices.Max(values))
	return append(plain, arrow.GetBytes(values)...)
}

func (n *numbers[T]) bounds() (low, high []byte, known bool) {
	ordered := n.low <= n.high // not after a NaN
	least, greatest := n.low, n.high
	// Parquet wants a bound of zero to admit both -0.0 and +0.0. An integer has one zero, and stays as it is.
	var zero T
	if least == 0 {
		least = -zero
	}
	if greatest == 0 {
		greatest = zero
	}
	return arrow.GetBytes([]T{least}), arrow.GetBytes([]T{greatest}), n.known && ordered
}

func (n *numbers[T]) width() int { return int(unsafe.Sizeof(n.low)) }

// booleans take a byte each until their page is packed.
type booleans struct{ numbers[byte] }

func (b *booleans) append(plain []byte, from arrow.Array, start, end int) []byte {
	for row := start; row < end; row++ {
		plain = b.appendAll(plain, []byte{byte(bit(from.(*array.Boolean).Value(row)))})
	}
	return plain
}

type decimals struct {
	extent[decimal128.Num]
	column *schema.Column
}

func (d *decimals) append(plain []byte, from arrow.Array, start, end int) []byte {
	values := from.(*array.Decimal128).Values()[start:end]
	d.begin(values[0])
	for _, value := range values {
		if value.Less(d.low) {
			d.low = value
		} else if d.high.Less(value) {
			d.high = value
		}
	}
	return d.appendAll(plain, values...)
}

func (d *decimals) appendAll(plain []byte, values ...decimal128.Num) []byte {
	width, isInteger := d.width(), d.column.PhysicalType() != parquet.Types.FixedLenByteArray
	for _, value := range values {
		if isInteger {
			plain = binary.LittleEndian.AppendUint64(plain, value.LowBits())[:len(plain)+width]
		} else {
			var all [16]byte
			binary.BigEndian.PutUint64(all[:], uint64(value.HighBits()))
			binary.BigEndian.PutUint64(all[8:], value.LowBits())
			plain = append(plain, all[len(all)-width:]...)
		}
	}
	return plain
}

func (d *decimals) bounds() (low, high []byte, known bool) {
	return d.appendAll(nil, d.low), d.appendAll(nil, d.high), d.known
}

func (d *decimals) width() int {
	if physical := d.column.PhysicalType(); physical != parquet.Types.FixedLenByteArray {
		return physical.ByteSize()
	}
	return d.column.TypeLength()
}

type texts struct{ extent[[]byte] }

func (t *texts) append(plain []byte, from arrow.Array, start, end int) []byte {
	offsets, data := batches.Texts(from)
	t.begin(data[offsets[start]:offsets[start+1]])
	if bytes := int(offsets[end] - offsets[start]); bytes >= batches.LargeBytes {
		plain = slices.Grow(plain, bytes+4*(end-start)+pageLevels) // at once, and with room for the page's levels
	}
	for row := start; row < end; row++ {
		value := data[offsets[row]:offsets[row+1]]
		plain = append(binary.LittleEndian.AppendUint32(plain, uint32(len(value))), value...)
		if less(value, t.low) {
			t.low = value
		} else if less(t.high, value) {
			t.high = value
		}
	}
	return plain
}

// less mostly gets by without a call.
func less(a, b []byte) bool {
	if len(a) > 0 && len(b) > 0 && a[0] != b[0] {
		return a[0] < b[0]
	}
	return string(a) < string(b)
}

func (t *texts) bounds() (low, high []byte, known bool) {
	// Copies, so that the footer holds on to no batch. They are not nil, which would mean no bound.
	keep := func(bound []byte) []byte { return append([]byte{}, bound[:min(len(bound), boundBytes+1)]...) }
	return keep(t.low), keep(t.high), t.known
}

func (t *texts) width() int { return 0 }
