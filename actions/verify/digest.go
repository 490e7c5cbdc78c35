package verify

import (
	"hash/maphash"
	"math/bits"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// Digests are seeded anew in each process, so two rows that collide do so only once.
var (
	seed       = maphash.MakeSeed()
	nullDigest = maphash.String(seed, "NULL")
	multiplier = maphash.String(seed, "multiplier") | 1<<63 | 1
)

func mix(digest, value uint64) uint64 {
	high, low := bits.Mul64(digest^value^nullDigest, multiplier)
	return high ^ low
}

// digests returns one for each row, of the given fields.
func digests(columns []arrow.Array, fields []int) []uint64 {
	sums := make([]uint64, columns[0].Len())
	for _, field := range fields {
		digestColumn(sums, columns[field])
	}
	return sums
}

func digestColumn(sums []uint64, column arrow.Array) {
	value, hasNulls := valueDigests(column), column.NullN() > 0
	for row := range sums {
		if hasNulls && column.IsNull(row) {
			sums[row] = mix(sums[row], multiplier)
		} else {
			sums[row] = mix(sums[row], value(row))
		}
	}
}

func digestAt(column arrow.Array, row int) uint64 {
	return digests([]arrow.Array{array.NewSlice(column, int64(row), int64(row)+1)}, []int{0})[0]
}

// valueDigests tells apart all values that differ in a bit.
func valueDigests(column arrow.Array) func(row int) uint64 {
	switch c := column.(type) {
	case *array.Int32, *array.Date32, *array.Float32:
		values := arrow.GetValues[uint32](c.Data(), 1)
		return func(row int) uint64 { return uint64(values[row]) }
	case *array.Int64, *array.Time64, *array.Timestamp, *array.Float64:
		values := arrow.GetValues[uint64](c.Data(), 1)
		return func(row int) uint64 { return values[row] }
	case *array.Decimal128:
		return func(row int) uint64 { return mix(mix(0, uint64(c.Value(row).HighBits())), c.Value(row).LowBits()) }
	case *array.String:
		return func(row int) uint64 { return maphash.String(seed, c.Value(row)) }
	case *array.Binary:
		return func(row int) uint64 { return maphash.Bytes(seed, c.Value(row)) }
	case *array.List:
		items := make([]uint64, c.ListValues().Len())
		digestColumn(items, c.ListValues())
		return func(row int) (sum uint64) {
			for i, end := c.ValueOffsets(row); i < end; i++ {
				sum = mix(sum, items[i])
			}
			return sum
		}
	}
	return func(row int) uint64 { return maphash.String(seed, column.ValueStr(row)) }
}

// keys returns what identifies each row, and its digest. In a target that keeps every version, that is part of the key.
// fixed is as in entry, or nil if no cascade updates a field.
func (t *table) keys(columns []arrow.Array) (keys []keyindex.Key, sums, fixed []uint64) {
	keys, sums = keyindex.Append(nil, t.snapshot.Layout.KeyColumns(columns)), digests(columns, t.fixedFields)
	if len(t.updatedFields) > 0 {
		fixed = slices.Clone(sums)
	}
	for _, field := range t.updatedFields {
		digestColumn(sums, columns[field])
	}
	if t.snapshot.Layout.Mode == schema.Append {
		for row := range keys {
			keys[row].Rest[0] ^= sums[row]
		}
	}
	return keys, sums, fixed
}

func (f *route) entries(columns []arrow.Array, note func(row int) uint32) []entry {
	keys, sums, fixed := f.table.keys(columns)
	entries := make([]entry, len(keys))
	for row, key := range keys {
		entries[row] = entry{key: key, table: f.table.place, route: f.place, digest: sums[row], note: note(row)}
	}
	for row, sum := range fixed {
		entries[row].fixed = uint32(sum)
	}
	return entries
}

// lakeEntries tells the routes apart only where that matters: a doubt concerns one of them.
func (t *table) lakeEntries(columns []arrow.Array) []entry {
	entries := t.routes[0].entries(columns, func(int) uint32 { return 0 })
	if len(t.routes) == 1 || !hasForeignKeys(t.snapshot) {
		return entries
	}
	f := t.routes[0]
	matches := f.Projection.Marks().Match(t.snapshot.Layout, columns)
	for row := range entries {
		if !matches(row) {
			f = t.routeOf(columns, row)
			matches = f.Projection.Marks().Match(t.snapshot.Layout, columns)
		}
		entries[row].route = f.place
	}
	return entries
}
