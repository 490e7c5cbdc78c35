package keyindex

import (
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
	"lakesync/lakehouse/cache"
)

func column(t *testing.T, kind arrow.DataType, values string) arrow.Array {
	t.Helper()
	a, _, err := array.FromJSON(memory.DefaultAllocator, kind, strings.NewReader(values))
	require.NoError(t, err)
	return a
}

func newCache(t *testing.T, memory, disk int64) Cache {
	t.Helper()
	dir := t.TempDir()
	space := cache.NewSpace(dir, disk, slog.New(slog.DiscardHandler))
	return Cache{Dir: filepath.Join(dir, "keys", strings.Repeat("a", 32)), Budget: NewBudget(memory, space)}
}

func TestDifferentValuesHaveDifferentKeys(t *testing.T) {
	text, long := arrow.BinaryTypes.String, arrow.PrimitiveTypes.Int64
	for _, columns := range [][]arrow.Array{
		{column(t, text, `[null, "", "\u0000", "a", "a\u0000", "the same first eight 1", "the same first eight 2"]`)},
		{column(t, text, `["", "a", "ab", "ab", "ab"]`), column(t, text, `["ab", "b", "", null, "\u0000"]`)},
		{column(t, long, `[null, "-9223372036854775808", -1, 0, 1]`)},
		{column(t, &arrow.Decimal128Type{Precision: 20}, `["-9223372036854775809", "-9223372036854775808", "9223372036854775807", "9223372036854775808"]`)},
		{column(t, arrow.ListOf(text), `[null, [], [""], ["a", "b"], ["ab"]]`)},
	} {
		keys := Append(nil, columns)
		assert.True(t, slices.IsSortedFunc(keys, func(a, b Key) int { return Compare(Key{Prefix: a.Prefix}, Key{Prefix: b.Prefix}) }), "%v", columns)
		assert.Len(t, slices.Compact(slices.SortedFunc(slices.Values(keys), Compare)), len(keys), "%v", columns)
	}
	narrow, wide := column(t, arrow.PrimitiveTypes.Int32, `[-7]`), column(t, long, `[-7]`)
	assert.Equal(t, Append(nil, []arrow.Array{narrow, narrow}), Append(nil, []arrow.Array{wide, wide}), "widening keeps the key")
}

func TestIndexFindsEveryRow(t *testing.T) {
	random := testseed.Rand(t, 0)
	for _, rows := range []int{1, 1000, segmentRows + 3} {
		keys, want := make([]Key, rows), map[Key][]uint32{}
		for row := range keys {
			keys[row] = Key{Prefix: random.Uint64N(uint64(rows)), Rest: [2]uint64{0, random.Uint64N(2)}}
			if keys[row].Prefix%97 == 0 {
				want[keys[row]] = append(want[keys[row]], uint32(row))
			}
		}
		var probes []Key
		for prefix := uint64(0); prefix < uint64(rows)+200; prefix += 97 {
			probes = append(probes, Key{Prefix: prefix}, Key{prefix, [2]uint64{0, 1}})
		}

		cache, builds := newCache(t, 0, math.MaxInt64), 0
		check := func(wantBuilds int) {
			index := cache.Index("x", int64(rows), func(add func([]Key) error) error {
				builds++
				return add(keys)
			})
			got := map[Key][]uint32{}
			require.NoError(t, index.Find(probes, func(i int, row uint32) { got[probes[i]] = append(got[probes[i]], row) }))
			require.Equal(t, want, got)
			require.Equal(t, wantBuilds, builds)
		}
		check(1)
		check(1) // the next run finds it on disk

		path := cache.Dir + "/x"
		stored, err := os.ReadFile(path)
		require.NoError(t, err)
		stored[len(stored)/2] ^= 1
		require.NoError(t, os.WriteFile(path, stored, 0o600))
		check(2)
		require.NoError(t, os.Truncate(path, 16))
		check(3)
	}
}

func TestHashIndexNamesEveryRowAndFewOthers(t *testing.T) {
	random := testseed.Rand(t, 0)
	for _, rows := range []int{1, 9, 1000, 2*segmentRows + 3} {
		values := array.NewInt64Builder(memory.DefaultAllocator)
		var want []uint32
		for row := range rows {
			value := random.Int64N(int64(rows))
			values.Append(value)
			if value%97 == 0 {
				want = append(want, uint32(row))
			}
		}
		all := values.NewArray()
		source := func(add func([]arrow.Array) error) error {
			const batch = 30_000
			for first := 0; first < rows; first += batch {
				require.NoError(t, add([]arrow.Array{array.NewSlice(all, int64(first), int64(min(first+batch, rows)))}))
			}
			return nil
		}
		var hashes []Hash
		for value := 0; value < rows; value += 97 {
			hashes = append(hashes, Key{Prefix: IntegerPrefix(int64(value))}.Hash())
		}
		got := map[uint32]bool{}
		index := newCache(t, 0, math.MaxInt64).HashIndex("x", int64(rows))
		for range 2 { // while it is built, and from its file
			clear(got)
			require.NoError(t, index.Find(source, hashes, func(row uint32) { got[row] = true }))
			for _, row := range want {
				require.True(t, got[row], "row %d of %d", row, rows)
			}
			assert.Less(t, len(got)-len(want), 10+len(hashes)/100)
		}
	}
}
