package lakehouse

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/store"
	"lakesync/schema"
)

func testLake(t *testing.T) *Lake {
	t.Helper()
	return openLake(t, Config{Catalog: catalog.Config{Warehouse: t.TempDir()}, Database: "ods", CacheDir: t.TempDir(), IndexMemory: 1 << 10, RowGroupBytes: 1 << 20, SortBytes: 1 << 20, Cores: 3})
}

// openLake spares the tests the wait for the disk.
func openLake(t *testing.T, cfg Config) *Lake {
	t.Helper()
	lake, err := Open(store.WithInterceptor(t.Context(), func(op store.Op, _ string, call func() error) error {
		if op == store.OpSync {
			return nil
		}
		return call()
	}), cfg)
	require.NoError(t, err)
	return lake
}

func (t *Table) Commit(ctx context.Context, stamp Stamp) error {
	p, err := t.Prepare(ctx, stamp)
	if err != nil {
		return err
	}
	return p.Publish(ctx)
}

func pairs(partition ...schema.Partition) *schema.Layout {
	return &schema.Layout{
		Fields: []schema.Field{{ID: 1, Name: "k", Type: schema.Long.Type(), Required: true}, {ID: 2, Name: "v", Type: schema.Long.Type()}},
		Key:    []string{"k"}, Mode: schema.Upsert, Partition: partition,
	}
}

func open(t *testing.T, lake *Lake, layout *schema.Layout) *Table {
	t.Helper()
	target, err := lake.OpenTable(t.Context(), "t")
	require.NoError(t, err)
	if !target.Exists() {
		require.NoError(t, target.Define(layout))
		require.NoError(t, target.Create(t.Context(), json.RawMessage("{}")))
	}
	return target
}

func longs(columns ...[]int64) (arrays []arrow.Array) {
	for _, values := range columns {
		builder := array.NewInt64Builder(memory.DefaultAllocator)
		builder.AppendValues(values, nil)
		arrays = append(arrays, builder.NewArray())
	}
	return arrays
}

func commitNow(t *testing.T, target *Table) {
	t.Helper()
	require.NoError(t, target.Commit(t.Context(), Stamp{State: json.RawMessage("{}")}))
}

// scanner is iceberg-go's, which the writer does not use.
func scanner(metadata table.Metadata, options ...table.ScanOption) *table.Scan {
	return table.New([]string{"t"}, metadata, "", icebergio.LoadFSFunc(nil, "/"), nil).Scan(options...)
}

func scan(t *testing.T, metadata table.Metadata, options ...table.ScanOption) map[int64]int64 {
	t.Helper()
	batches, err := scanner(metadata, options...).ToArrowTable(t.Context())
	require.NoError(t, err)
	rows := map[int64]int64{}
	for reader := array.NewTableReader(batches, -1); reader.Next(); {
		batch := reader.RecordBatch()
		for i, k := range batch.Column(0).(*array.Int64).Values() {
			rows[k] = batch.Column(1).(*array.Int64).Value(i)
		}
	}
	require.Len(t, rows, int(batches.NumRows()), "a key has two rows")
	return rows
}

// A source changes while its chunks are read, and each is published at some
// later time. Flushes, commits and restarts fall anywhere.
func TestTheLogWinsOverChunks(t *testing.T) {
	const keys, chunkKeys = 60, 10
	for round := range uint64(6) {
		random, lake := testseed.Rand(t, round), testLake(t)
		layout := pairs([]schema.Partition{{Column: "v", Transform: "bucket[3]"}}[:round%2]...)
		target, source := open(t, lake, layout), map[int64]int64{}
		for k := range int64(keys) {
			source[k] = 0
		}
		copying, read, published := target.Main().BeginCopy(false), map[int64]*Chunk{}, map[int64]bool{}

		for step := int64(1); len(published) < keys/chunkKeys || step < 150; step++ {
			k := random.Int64N(keys)
			switch n := k / chunkKeys; random.IntN(12) {
			case 0, 1:
				if chunk := read[n]; chunk != nil {
					require.NoError(t, copying.Add(t.Context(), chunk))
					published[n], read[n] = true, nil
				} else if !published[n] {
					read[n] = copying.NewChunk()
					for k, v := range source {
						if k/chunkKeys == n {
							require.NoError(t, read[n].Write(longs([]int64{k}, []int64{v})))
						}
					}
					_, err := read[n].Finish(t.Context())
					require.NoError(t, err)
				}
			case 2:
				require.NoError(t, target.Flush(t.Context()))
			case 3:
				commitNow(t, target)
				if random.IntN(3) == 0 {
					require.NoError(t, os.RemoveAll(lake.cfg.CacheDir))
					target = open(t, lake, layout)
					copying, read = target.Main().BeginCopy(false), map[int64]*Chunk{}
				}
			case 4, 5, 6:
				delete(source, k)
				target.Main().Apply(longs([]int64{k}, []int64{0}), []bool{true}, copying)
			default:
				source[k] = step
				target.Main().Apply(longs([]int64{k}, []int64{step}), []bool{false}, copying)
			}
		}
		commitNow(t, target)
		require.Equal(t, source, scan(t, target.metadata), "round %d", round)
		assert.Less(t, len(target.main.files.manifests), mergeAtCount+2)
		for _, f := range target.main.files.data {
			assert.LessOrEqual(t, len(f.deletes), 1)
		}
	}
}

func TestStaleWriterCannotCommit(t *testing.T) {
	lake := testLake(t)
	first := open(t, lake, pairs())
	second := open(t, openLake(t, lake.cfg), pairs())
	commitNow(t, first)
	assert.ErrorIs(t, second.Commit(t.Context(), Stamp{State: json.RawMessage("{}")}), catalog.ErrConflict)
}

func TestOpenMendsTheHintAndRefusesWhatItCannotWrite(t *testing.T) {
	lake := testLake(t)
	target := open(t, lake, pairs())
	commitNow(t, target)
	hint := filepath.Join(target.metadata.Location(), "metadata", "version-hint.text")
	require.NoError(t, os.WriteFile(hint, []byte("1"), 0o600))
	open(t, lake, nil)
	content, err := os.ReadFile(hint)
	require.NoError(t, err)
	assert.Equal(t, "2", string(content))

	require.NoError(t, os.CopyFS(filepath.Join(lake.cfg.Catalog.Warehouse, "ods", "copied"), os.DirFS(target.metadata.Location())))
	_, err = lake.OpenTable(t.Context(), "copied")
	assert.ErrorContains(t, err, "was moved or copied")

	newer := iceberg.Properties{stateProperty: fmt.Sprintf(`{"version": %d}`, stateVersion+1)}
	_, err = target.tracker.commit(t.Context(), target.metadata, []table.Update{table.NewSetPropertiesUpdate(newer)})
	require.NoError(t, err)
	_, err = lake.OpenTable(t.Context(), "t")
	assert.ErrorContains(t, err, "a newer lakesync wrote it")
}

func TestRollbackIsNoticed(t *testing.T) {
	lake := testLake(t)
	target := open(t, lake, pairs())
	commitNow(t, target)
	earlier := target.stored.Head
	commitNow(t, target)
	require.NoError(t, open(t, lake, nil).CheckUntouched())
	_, err := target.tracker.commit(t.Context(), target.metadata, []table.Update{table.NewSetSnapshotRefUpdate(table.MainBranch, earlier, table.BranchRef, 0, 0, 0)})
	require.NoError(t, err)
	assert.ErrorContains(t, open(t, lake, nil).CheckUntouched(), "rolled back")
}

// iceberg-go would take the bounds of the short values for the whole file's.
func TestLongValuesLeaveNoFalseBounds(t *testing.T) {
	lake, layout := testLake(t), pairs()
	layout.Fields[1].Type, lake.cfg.RowGroupBytes = schema.String.Type(), 1
	target := open(t, lake, layout)
	for k, v := range []string{"a", strings.Repeat("z", 5000)} {
		text := array.NewStringBuilder(memory.DefaultAllocator)
		text.Append(v)
		target.Main().Apply(append(longs([]int64{int64(k)}), text.NewArray()), []bool{false}, nil)
	}
	commitNow(t, target)
	require.Len(t, target.main.files.data, 1)
	bounds := maps.Clone(target.main.files.data[0].entry.file.UpperBoundValues())
	assert.Contains(t, bounds, 1)
	assert.NotContains(t, bounds, 2)
}

func TestTheIDOfAColumnThatBothBranchesHadIsNotGivenOutAgain(t *testing.T) {
	target, wider := open(t, testLake(t), pairs()), pairs()
	wider.Fields = append(wider.Fields, schema.Field{ID: 3, Name: "gone", Type: schema.Long.Type()})
	require.NoError(t, target.Main().Evolve(t.Context(), wider))
	require.NoError(t, target.Stage(wider))
	target.Main().Apply(longs([]int64{1}, []int64{2}, []int64{3}), []bool{false}, nil)
	require.NoError(t, target.Main().Evolve(t.Context(), pairs()))
	require.NoError(t, target.Staging().Evolve(t.Context(), pairs()))
	assert.EqualValues(t, 3, target.LastFieldID())
}

func TestTheIDOfAColumnThatNoCommitHasSeenIsNotGivenOutAgain(t *testing.T) {
	lake := testLake(t)
	target, wider := open(t, lake, pairs()), pairs()
	wider.Fields = append(wider.Fields, schema.Field{ID: 3, Name: "gone", Type: schema.Long.Type()})
	require.NoError(t, target.Main().Evolve(t.Context(), wider))
	target.Main().Apply(longs([]int64{1}, []int64{2}, []int64{3}), []bool{false}, nil)
	require.NoError(t, target.Main().Evolve(t.Context(), pairs()))
	assert.EqualValues(t, 3, target.LastFieldID())

	commitNow(t, target)
	reopened := open(t, lake, nil)
	assert.Equal(t, 3, reopened.metadata.LastColumnID())
	assert.Len(t, reopened.metadata.CurrentSchema().Fields(), 2)
}
