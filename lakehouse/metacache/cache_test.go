package metacache

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"runtime"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// aged returns the metadata of a new table with so many snapshots, as it is read from its file.
func aged(t *testing.T, snapshots int) table.Metadata {
	columns := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "k", Type: iceberg.PrimitiveTypes.Int64})
	metadata, err := table.NewMetadata(columns, iceberg.UnpartitionedSpec, table.UnsortedSortOrder, "/lake/"+uuid.NewString(), iceberg.Properties{"p": "v"})
	require.NoError(t, err)
	var updates []table.Update
	var parent *int64
	for i := range int64(snapshots) {
		s := &table.Snapshot{
			SnapshotID: i + 1, ParentSnapshotID: parent, SequenceNumber: i + 1, TimestampMs: time.Now().UnixMilli(), ManifestList: uuid.NewString(),
			Summary: &table.Summary{Operation: table.OpAppend, Properties: iceberg.Properties{"position": uuid.NewString(), "rows": fmt.Sprint(rand.Int())}},
		}
		updates, parent = append(updates, table.NewAddSnapshotUpdate(s)), &s.SnapshotID
	}
	updates = append(updates, table.NewSetSnapshotRefUpdate(table.MainBranch, *parent, table.BranchRef, 0, 0, 0), table.NewSetSnapshotRefUpdate("tag", 1, table.TagRef, 0, 0, 0))
	metadata, err = table.UpdateTableMetadata(metadata, updates, "v1.metadata.json")
	require.NoError(t, err)
	encoded, err := json.Marshal(metadata)
	require.NoError(t, err)
	metadata, err = table.ParseMetadataBytes(encoded)
	require.NoError(t, err)
	return metadata
}

func scratchIn(t *testing.T) func() (*os.File, error) {
	dir := t.TempDir()
	return func() (*os.File, error) { return os.CreateTemp(dir, "") }
}

func hold(t *testing.T, c *Cache, metadata table.Metadata) table.Metadata {
	h, err := c.Hold(metadata, nil)
	require.NoError(t, err)
	return h
}

// answers returns, as JSON, what each method of table.Metadata without arguments gives. That of an iterator is all that it yields, in any order.
func answers(t *testing.T, metadata table.Metadata) string {
	all := map[string]any{"by id": metadata.SnapshotByID(2), "by name": metadata.SnapshotByName("tag"), "spec": metadata.PartitionSpecByID(0)}
	for method := range reflect.TypeFor[table.Metadata]().Methods() {
		if method.Type.NumIn() > 0 {
			continue
		}
		answer, yielded := reflect.ValueOf(metadata).MethodByName(method.Name).Call(nil)[0], map[string]any{}
		switch {
		case answer.Kind() != reflect.Func:
			all[method.Name] = answer.Interface()
			continue
		case answer.Type().CanSeq2():
			for key, value := range answer.Seq2() {
				yielded[key.String()] = value.Interface()
			}
		default:
			for value := range answer.Seq() {
				yielded[fmt.Sprint(len(yielded))] = value.Interface()
			}
		}
		all[method.Name] = yielded
	}
	encoded, err := json.Marshal(all)
	require.NoError(t, err)
	return string(encoded)
}

func TestHeldMetadataAnswersAsTheOriginalWhereverItIsKept(t *testing.T) {
	for place, cfg := range map[string]Config{
		"memory":      {PackedBytes: 1 << 20},
		"a file":      {Scratch: scratchIn(t)},
		"a full disk": {Scratch: func() (*os.File, error) { return nil, errors.New("no space left") }},
	} {
		t.Run(place, func(t *testing.T) {
			c := New(cfg)
			var originals, all []table.Metadata
			for i := range 30 {
				original := aged(t, 2+i%7*10)
				h := hold(t, c, original)
				if i%3 > 0 { // the others leave their slots to later ones
					originals, all = append(originals, original), append(all, h)
				}
				runtime.GC()
			}
			for i, h := range all {
				require.Nil(t, h.(*held).parsed.Value())
				assert.Equal(t, place == "a file", h.(*held).packed.content == nil)
				assert.Equal(t, answers(t, originals[i]), answers(t, h))
				assert.True(t, h.Equals(originals[i]) && h.Equals(hold(t, c, originals[i])))
				assert.False(t, h.Equals(originals[(i+1)%len(all)]))
			}
		})
	}
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestTheMemoryOfAnIdleTableDoesNotGrowWithItsAge(t *testing.T) {
	const tables = 100
	c := New(Config{InUse: 1, Scratch: scratchIn(t)})
	all := []table.Metadata{hold(t, c, aged(t, 100))}
	before := liveHeap()
	for range tables {
		all = append(all, hold(t, c, aged(t, 100)))
	}
	assert.Less(t, (liveHeap()-before)/tables, int64(3000), "parsed, each takes over 50,000 bytes")
	runtime.KeepAlive(all)
}

func TestTheLastUsedStayParsed(t *testing.T) {
	c := New(Config{InUse: 2, PackedBytes: 1 << 20})
	first, second := hold(t, c, aged(t, 2)), hold(t, c, aged(t, 2))
	first.CurrentSnapshot()
	third := hold(t, c, aged(t, 2))
	runtime.GC()
	for h, isParsed := range map[table.Metadata]bool{first: true, second: false, third: true} {
		assert.Equal(t, isParsed, h.(*held).parsed.Value() != nil)
	}
}

func TestADamagedScratchFileNeverPassesForMetadata(t *testing.T) {
	c := New(Config{Scratch: scratchIn(t)})
	h := hold(t, c, aged(t, 20))
	runtime.GC()
	_, err := c.packer.file.WriteAt([]byte("damage"), h.(*held).packed.slot.bytes/2)
	require.NoError(t, err)
	assert.Panics(t, func() { h.Snapshots() })
}

func TestTheScratchFileReusesItsSlots(t *testing.T) {
	c, metadata := New(Config{Scratch: scratchIn(t)}), aged(t, 20)
	size := hold(t, c, metadata).(*held).packed.slot.size()
	require.Eventually(t, func() bool {
		runtime.GC()
		c.packer.mu.Lock()
		defer c.packer.mu.Unlock()
		return len(c.packer.free[size]) > 0
	}, time.Minute, time.Millisecond)
	hold(t, c, metadata)
	assert.Equal(t, size, c.packer.end)
}
