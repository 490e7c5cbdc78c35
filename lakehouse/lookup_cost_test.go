package lakehouse

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

func ints(values []int32) arrow.Array {
	builder := array.NewInt32Builder(memory.DefaultAllocator)
	builder.AppendValues(values, nil)
	return builder.NewArray()
}

// copyChildren commits files of so many rows. k counts them, and v is an int that parentOf gives.
func copyChildren(t testing.TB, lake *Lake, files, rowsEach int, parentOf func(k int64) int32) {
	t.Helper()
	layout := pairs()
	layout.Fields[1].Type = schema.Int.Type()
	target, err := lake.OpenTable(t.Context(), "t")
	require.NoError(t, err)
	require.NoError(t, target.Define(layout))
	require.NoError(t, target.Create(t.Context(), json.RawMessage("{}")))
	copying := target.Main().BeginCopy(false)
	var k int64
	for range files {
		const batches = 100
		chunk := copying.NewChunk()
		for range batches {
			keys, parents := make([]int64, rowsEach/batches), make([]int32, rowsEach/batches)
			for i := range keys {
				keys[i], parents[i] = k, parentOf(k)
				k++
			}
			require.NoError(t, chunk.Write(append(longs(keys), ints(parents))))
		}
		_, err = chunk.Finish(t.Context())
		require.NoError(t, err)
		require.NoError(t, copying.Add(t.Context(), chunk))
	}
	require.NoError(t, target.Commit(t.Context(), Stamp{State: json.RawMessage("{}")}))
}

// deleteChildren looks up at least one batch of the parents' rows, up to a limit, and deletes them.
func deleteChildren(t testing.TB, b *Branch, parents []int32, limit int) (deleted int) {
	t.Helper()
	var found [][]arrow.Array
	for columns, err := range b.Lookup(t.Context(), []Probe{{Field: 2, Values: ints(parents)}}, []schema.FieldID{1, 2}) {
		require.NoError(t, err)
		found, deleted = append(found, columns), deleted+columns[0].Len()
		if deleted >= limit {
			break
		}
	}
	for _, columns := range found {
		b.Apply(columns, slices.Repeat([]bool{true}, columns[0].Len()), nil)
	}
	return deleted
}

func processorTime(b *testing.B) time.Duration {
	b.Helper()
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkDeleteChildren opens a table of 20 million rows, whose children are scattered, and deletes those of some parents.
func BenchmarkDeleteChildren(b *testing.B) {
	const parents, largest = 500_000, 0
	lake, err := Open(b.Context(), Config{
		Catalog: catalog.Config{Warehouse: b.TempDir()}, Database: "ods", CacheDir: b.TempDir(), IndexMemory: 32 << 20, RowGroupBytes: 2 << 20, Cores: 2,
	})
	require.NoError(b, err)
	random := rand.New(rand.NewPCG(1, 2))
	copyChildren(b, lake, 20, 1_000_000, func(int64) int32 {
		if random.IntN(4) == 0 {
			return largest
		}
		return 1 + random.Int32N(parents)
	})
	hundred := make([]int32, 100)
	for i := range hundred {
		hundred[i] = 1 + random.Int32N(parents)
	}
	for _, c := range []struct {
		name    string
		cold    bool
		parents []int32
	}{{"cold", true, hundred}, {"warm", false, hundred}, {"5 million", false, []int32{largest}}} {
		b.Run(c.name, func(b *testing.B) {
			began := processorTime(b)
			for b.Loop() {
				if c.cold {
					require.NoError(b, os.RemoveAll(lake.cfg.CacheDir))
				}
				target, err := lake.OpenTable(b.Context(), "t")
				require.NoError(b, err)
				const page, buffer = 100_000, 128 << 20
				for deleteChildren(b, target.Main(), c.parents, page) >= page {
					if target.Buffered() > buffer {
						require.NoError(b, target.Flush(b.Context()))
					}
				}
				require.NoError(b, target.Flush(b.Context()))
			}
			b.ReportMetric((processorTime(b)-began).Seconds()/float64(b.N), "CPU-s/op")
		})
	}
}

// indexesOf counts the stored indexes, those of the key apart.
func indexesOf(t *testing.T, target *Table) (keys, others int) {
	t.Helper()
	stored, _ := os.ReadDir(target.cache().Dir) // missing until the first is built
	for _, index := range stored {
		if strings.Count(index.Name(), "-") == 1 {
			keys++
		} else {
			others++
		}
	}
	return keys, others
}

func lakeOfSmallGroups(t *testing.T) *Lake {
	t.Helper()
	lake := testLake(t)
	lake.cfg.RowGroupBytes, lake.indexes = 8<<10, keyindex.NewBudget(0, lake.cfg.Cache)
	return lake
}

func TestALookupIndexesOnlyWhatBoundsAdmitAndOnlyOnce(t *testing.T) {
	lake := lakeOfSmallGroups(t)
	copyChildren(t, lake, 3, 2000, func(k int64) int32 { return int32(k / 10) })
	target := open(t, lake, nil)
	require.Equal(t, 10, deleteChildren(t, target.Main(), []int32{301}, math.MaxInt))
	commitNow(t, target)
	keys, others := indexesOf(t, target)
	require.Zero(t, keys, "the rows that were found are deleted by their places")
	require.Equal(t, 1, others)

	index := filesUnder(t, target.cache().Dir)[0]
	built, err := os.Open(index) // while it is open, no other file gets its inode
	require.NoError(t, err)
	defer built.Close()
	before, err := built.Stat()
	require.NoError(t, err)
	target = open(t, lake, nil)
	require.Equal(t, 10, deleteChildren(t, target.Main(), []int32{301, 302}, math.MaxInt))
	info, err := os.Stat(index)
	require.NoError(t, err)
	require.True(t, os.SameFile(before, info), "the next run finds the index")

	require.NoError(t, target.Main().Remove(t.Context(), nil))
	require.Empty(t, filesUnder(t, target.cache().Dir))
}

func TestPagingDoesNotReturnToExhaustedRowGroups(t *testing.T) {
	const rows, page = 40_000, 1000
	lake := lakeOfSmallGroups(t)
	copyChildren(t, lake, 2, rows/2, func(k int64) int32 { return int32(k % 2) })
	target := open(t, lake, nil)
	deleted := 0
	for deleted < rows/2 {
		found := deleteChildren(t, target.Main(), []int32{1}, page)
		require.Positive(t, found)
		require.Less(t, found, 2*page)
		deleted += found
	}
	require.Equal(t, rows/2, deleted)
	require.NoError(t, os.RemoveAll(lake.cfg.CacheDir))
	require.Zero(t, deleteChildren(t, target.Main(), []int32{1}, page))
	_, rebuilt := indexesOf(t, target)
	require.LessOrEqual(t, rebuilt, 5, "only the row groups of the last page are searched again")
	require.Equal(t, rows/2, deleteChildren(t, target.Main(), []int32{0}, math.MaxInt))
}
