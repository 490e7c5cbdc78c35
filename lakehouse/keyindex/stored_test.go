package keyindex

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
)

// countedIndex knows how often it was built.
type countedIndex struct {
	*Index
	keys   []Key
	builds int
}

func newCountedIndex(c Cache, name string, keys []Key) *countedIndex {
	x := &countedIndex{keys: keys}
	x.Index = c.Index(name, int64(len(keys)), func(add func([]Key) error) error {
		x.builds++
		return add(keys)
	})
	return x
}

// check requires the index to find its first and its last row.
func (x *countedIndex) check(t *testing.T) {
	t.Helper()
	wanted := slices.SortedFunc(slices.Values([]Key{x.keys[0], x.keys[len(x.keys)-1]}), Compare)
	var rows []uint32
	require.NoError(t, x.Find(wanted, func(_ int, row uint32) { rows = append(rows, row) }))
	require.ElementsMatch(t, []uint32{0, uint32(len(x.keys) - 1)}, rows)
}

func randomKeys(t *testing.T, count int) []Key {
	t.Helper()
	random, keys := testseed.Rand(t, 0), make([]Key, count)
	for i := range keys {
		keys[i] = Key{random.Uint64(), [2]uint64{random.Uint64(), random.Uint64()}}
	}
	return keys
}

func storedBytes(t *testing.T, c Cache) (bytes int64) {
	t.Helper()
	files, _ := os.ReadDir(c.Dir) // missing until the first is stored
	for _, file := range files {
		info, err := file.Info()
		require.NoError(t, err)
		bytes += info.Size()
	}
	return bytes
}

func TestPackedNumbersComeBack(t *testing.T) {
	random := testseed.Rand(t, 0)
	for range 2000 {
		base, slope, spread, shift := random.Uint64(), random.Uint64()>>random.IntN(65), random.IntN(65), random.IntN(64)
		numbers := make([]uint64, 1+random.IntN(20))
		for i := range numbers {
			numbers[i] = base + slope*uint64(i) + random.Uint64()>>spread<<shift
		}
		if random.IntN(4) == 0 {
			slope = 0
		}
		list, rest := cutPacked(append(appendPacked(nil, numbers, slope), 7), len(numbers))
		require.Equal(t, []uint64{7}, rest)
		for i, n := range numbers {
			require.Equal(t, n, list.at(i))
		}
	}
}

func TestBytesThatAnIndexTakesForARow(t *testing.T) {
	const rows = 200_000
	random := testseed.Rand(t, 0)
	integers := func(of func(row int64) int64) arrow.Array {
		values := array.NewInt64Builder(memory.DefaultAllocator)
		for row := range int64(rows) {
			values.Append(of(row))
		}
		return values.NewArray()
	}
	texts, uuids := make([]string, rows), array.NewStringBuilder(memory.DefaultAllocator)
	for i := range texts {
		texts[i] = uuid.NewString()
	}
	slices.Sort(texts)
	uuids.AppendValues(texts, nil)
	var last int64
	for name, c := range map[string]struct {
		columns []arrow.Array
		most    float64
	}{
		"counted":      {[]arrow.Array{integers(func(row int64) int64 { return 1e9 + row })}, 0.01},
		"with gaps":    {[]arrow.Array{integers(func(int64) int64 { last += 1 + random.Int64N(20); return last })}, 3.01},
		"two integers": {[]arrow.Array{integers(func(row int64) int64 { return row / 4 }), integers(func(row int64) int64 { return row % 4 })}, 3.01},
		"UUID":         {[]arrow.Array{uuids.NewArray()}, 25.01},
	} {
		cache := newCache(t, 0, math.MaxInt64)
		newCountedIndex(cache, "x", Append(nil, c.columns)).check(t)
		assert.Positive(t, storedBytes(t, cache), name)
		assert.LessOrEqual(t, float64(storedBytes(t, cache))/rows, c.most, name)
	}
}

func TestTheLeastRecentlyUsedIndexIsEvicted(t *testing.T) {
	const limit = 1 << 20
	cache, keys := newCache(t, 0, limit), randomKeys(t, 11_000) // three such indexes fit
	for i := range 3 {
		newCountedIndex(cache, fmt.Sprint(i), keys).check(t)
		stored := time.Now().Add(time.Duration(i-10) * time.Hour)
		require.NoError(t, os.Chtimes(filepath.Join(cache.Dir, fmt.Sprint(i)), stored, stored))
	}
	for _, step := range []struct {
		name   string
		builds int
	}{{"0", 0}, {"3", 1}, {"0", 0}, {"2", 0}, {"3", 0}, {"1", 1}} {
		x := newCountedIndex(cache, step.name, keys)
		x.check(t)
		require.Equal(t, step.builds, x.builds, step.name)
		require.LessOrEqual(t, storedBytes(t, cache), int64(limit))
	}
}

func TestAnIndexWithoutRoomStillFindsItsRows(t *testing.T) {
	keys := randomKeys(t, segmentRows+50_000)
	for name, c := range map[string]struct {
		memory, disk int64
		builds       int
	}{"none": {0, 0, 2}, "for its first segment": {0, 7 << 20, 2}, "too little memory": {7 << 20, 0, 2}, "memory": {16 << 20, 0, 1}} {
		t.Run(name, func(t *testing.T) {
			cache := newCache(t, c.memory, c.disk)
			x := newCountedIndex(cache, "x", keys)
			x.check(t)
			x.check(t)
			assert.Equal(t, c.builds, x.builds)
			assert.Zero(t, storedBytes(t, cache))
			x.Drop()
			assert.Equal(t, c.memory, cache.Budget.memory.Load())
			assert.True(t, cache.Budget.disk.Reserve(c.disk), "nothing stays reserved")
		})
	}
}

func TestABagOutlivesTheCache(t *testing.T) {
	cache, keys := newCache(t, 100, 0), randomKeys(t, segmentRows+1000)
	bag := cache.NewBag()
	for _, part := range [][]Key{keys[:10], keys[10:20], keys[20:]} {
		for _, key := range part {
			bag.Add(key)
		}
		require.NoError(t, bag.Spill())
	}
	require.NoError(t, os.RemoveAll(cache.Budget.disk.Dir()))
	span := Span{1 << 62, 1 << 63}
	var got []Key
	require.NoError(t, bag.Scan(span, func(entries []Entry) error {
		for _, e := range entries {
			got = append(got, e.Key)
		}
		return nil
	}))
	_, want := span.Within(slices.SortedFunc(slices.Values(keys), Compare))
	assert.True(t, slices.Equal(want, slices.SortedFunc(slices.Values(got), Compare)))
	bag.Clear()
	assert.EqualValues(t, 100, cache.Budget.memory.Load())
}
