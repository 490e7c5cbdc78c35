package sorter

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/radix"
)

// Curve says how several columns make one order.
type Curve string

const (
	// Lexical sorts by the first column, then by the next.
	Lexical Curve = "order"
	// ZOrder and Hilbert keep rows close that are close in all columns, going
	// by the first eight bytes of each value.
	ZOrder  Curve = "zorder"
	Hilbert Curve = "hilbert"
)

// Order is an ascending order of rows, with NULL first.
type Order struct {
	Columns []int
	Curve   Curve
}

// Sort orders rows of some batches.
func (o Order) Sort(from []arrow.RecordBatch, picks []batches.Pick) []batches.Pick {
	keys := make([]*array.Binary, len(from))
	for i, batch := range from {
		keys[i] = o.keys(batch)
	}
	return sortPicks(keys, picks)
}

func sortPicks(keys []*array.Binary, picks []batches.Pick) []batches.Pick {
	if len(picks) == 0 {
		return nil
	}
	keyAt := func(place int32) []byte { return keys[picks[place].Batch].Value(int(picks[place].Row)) }
	common := keyAt(0)
	for place := range int32(len(picks)) {
		for key := keyAt(place); !bytes.HasPrefix(key, common); {
			common = common[:len(common)-1]
		}
	}
	items := make([]radix.Item, len(picks))
	for place := range int32(len(picks)) {
		items[place] = radix.Item{Prefix: radix.PrefixOf(keyAt(place)[len(common):]), Place: place}
	}
	sorted := make([]batches.Pick, len(picks))
	for i, item := range radix.Sort(items, func(a, b int32) int { return bytes.Compare(keyAt(a), keyAt(b)) }) {
		sorted[i] = picks[item.Place]
	}
	return sorted
}

// keys returns for each row bytes that sort as the row does.
func (o Order) keys(batch arrow.RecordBatch) *array.Binary {
	encoders := make([]encoder, len(o.Columns))
	for i, place := range o.Columns {
		encoders[i] = encoderOf(batch.Column(place))
	}
	keys := array.NewBinaryBuilder(memory.DefaultAllocator, arrow.BinaryTypes.Binary)
	keys.Reserve(int(batch.NumRows()))
	keys.ReserveData(int(batch.NumRows()) * 9 * len(encoders)) // what integers take
	var key []byte
	point := make([]uint64, len(encoders))
	for row := range int(batch.NumRows()) {
		key = key[:0]
		for i, encode := range encoders {
			switch valid := batch.Column(o.Columns[i]).IsValid(row); {
			case o.Curve == Lexical && valid:
				key = encode(append(key, 1), row)
			case o.Curve == Lexical:
				key = append(key, 0)
			case valid:
				key = append(encode(key[:0], row), 0, 0, 0, 0, 0, 0, 0, 0)
				point[i] = binary.BigEndian.Uint64(key)
			default:
				point[i] = 0
			}
		}
		if o.Curve == Hilbert {
			untangle(point)
		}
		if o.Curve != Lexical {
			key = interleave(key[:0], point)
		}
		keys.Append(key)
	}
	return keys.NewBinaryArray()
}

// encoder appends a value so that none is the beginning of another.
type encoder func(out []byte, row int) []byte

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
	case *array.Float32:
		return floats(c.Values())
	case *array.Float64:
		return floats(c.Values())
	case *array.Decimal128:
		if c.DataType().(*arrow.Decimal128Type).Precision <= 18 {
			return func(out []byte, row int) []byte { return appendInteger(out, int64(c.Value(row).LowBits())) }
		}
		return func(out []byte, row int) []byte {
			return binary.BigEndian.AppendUint64(appendInteger(out, c.Value(row).HighBits()), c.Value(row).LowBits())
		}
	case *array.Binary:
		return func(out []byte, row int) []byte { return appendText(out, c.ValueString(row)) }
	}
	return func(out []byte, row int) []byte { return appendText(out, column.ValueStr(row)) }
}

func appendInteger(out []byte, v int64) []byte {
	return binary.BigEndian.AppendUint64(out, uint64(v)^1<<63)
}

func integers[T ~int32 | ~int64](values []T) encoder {
	return func(out []byte, row int) []byte { return appendInteger(out, int64(values[row])) }
}

func floats[T float32 | float64](values []T) encoder {
	return func(out []byte, row int) []byte {
		bits := int64(math.Float64bits(float64(values[row])))
		return appendInteger(out, bits^int64(uint64(bits>>63)>>1)) // the negative ones count down
	}
}

// appendText keeps more of a value than any file's bounds do, and far less than an object's size.
func appendText(out []byte, text string) []byte {
	const significant = 256
	for i := range min(len(text), significant) {
		out = append(out, text[i])
		if text[i] == 0 {
			out = append(out, 0xFF)
		}
	}
	return append(out, 0, 0)
}

func interleave(out []byte, point []uint64) []byte {
	n := 0
	for bit := 63; bit >= 0; bit-- {
		for _, coordinate := range point {
			if n%8 == 0 {
				out = append(out, 0)
			}
			out[n/8] |= byte(coordinate>>bit&1) << (7 - n%8)
			n++
		}
	}
	return out
}

// untangle changes a point so that its interleaved bits are its place on the
// Hilbert curve, by Skilling's method.
func untangle(point []uint64) {
	for bit := uint64(1) << 63; bit > 1; bit >>= 1 {
		for i := range point {
			if point[i]&bit != 0 {
				point[0] ^= bit - 1
			} else {
				swap := (point[0] ^ point[i]) & (bit - 1)
				point[0] ^= swap
				point[i] ^= swap
			}
		}
	}
	for i := 1; i < len(point); i++ {
		point[i] ^= point[i-1]
	}
	var flip uint64
	for bit := uint64(1) << 63; bit > 1; bit >>= 1 {
		if point[len(point)-1]&bit != 0 {
			flip ^= bit - 1
		}
	}
	for i := range point {
		point[i] ^= flip
	}
}
