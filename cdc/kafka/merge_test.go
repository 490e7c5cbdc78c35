package kafka

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"lakesync/cdc"
	"lakesync/cdc/kafka/formats"
	"lakesync/schema"
)

// recordOf takes "SECOND OP ID", with the other key of a change of key after it. The operation t is a tombstone.
func recordOf(text string) *kgo.Record {
	var second int64
	var op, id, other string
	_, _ = fmt.Sscan(text, &second, &op, &id, &other) // the last may be missing
	record := &kgo.Record{Topic: "pet", Timestamp: time.Unix(second, 0), Key: fmt.Appendf(nil, `{"id":%s}`, id)}
	image, header := "before", newKeyHeader
	if op == "c" {
		image, header = "after", oldKeyHeader
	}
	if op != "t" {
		record.Value = fmt.Appendf(nil, `{"op":%q,"source":{"db":"zoo","table":"pet"},%q:%s}`, op, image, record.Key)
	}
	if other != "" {
		record.Headers = []kgo.RecordHeader{{Key: header, Value: fmt.Appendf(nil, `{"id":%s}`, other)}}
	}
	return record
}

// inOrder returns the changes that a log makes of some partitions. It gets one record at a time, of the last partition first.
func inOrder(t *testing.T, partitions ...string) string {
	t.Helper()
	cfg := &Config{Config: formats.Config{Format: "debezium-json"}, BufferBytes: 1 << 30}
	from := position{Topic: "pet", Offsets: make([]int64, len(partitions))}
	end, source := from.with(from.Offsets), &topic{share: &assignment{Config: cfg}, first: from}
	l := source.newLog(t.Context(), &reader{Config: cfg, life: t.Context(), room: semaphore.NewWeighted(1)}, from, 0)
	l.begun, l.inbox = true, make(chan fetched, 100)
	for partition, texts := range slices.Backward(partitions) {
		for text := range strings.SplitSeq(texts, ",") {
			record := recordOf(text)
			record.Partition, record.Offset = int32(partition), end.Offsets[partition]
			end.Offsets[partition]++
			l.inbox <- fetched{records: []*kgo.Record{record}}
		}
	}
	source.end.Store(&endOffsets{end, time.Now()})
	name := schema.Name{Database: "zoo", Table: "pet"}
	pet, err := cfg.newTable(name, definition{Columns: []column{{Name: "id", Type: schema.String.Type()}}, Key: []string{"id"}})
	require.NoError(t, err)
	l.Follow(pet, from, cdc.Interest{Identity: []bool{true}})

	var story []string
	for batches := 0; !l.at().Covers(end); batches++ {
		require.Less(t, batches, 20, "the log does not get on")
		batch, err := l.Next()
		require.NoError(t, err)
		decoded, _ := batch.Decode()
		for _, changes := range decoded {
			for row, op := range changes.Ops {
				story = append(story, map[cdc.Op]string{cdc.Insert: "+", cdc.Delete: "-", cdc.KeyChangeBefore: "<", cdc.Update: ">"}[op]+changes.Rows.Column(0).ValueStr(row))
			}
		}
	}
	return strings.Join(story, " ")
}

func TestPartitionsAreMergedByTime(t *testing.T) {
	assert.Equal(t, "+1 +2 -1 +3 -2", inOrder(t, "1 c 1, 2 c 2, 4 c 3", "3 d 1", "4 d 2"))
	assert.Equal(t, "+3 +1 +2", inOrder(t, "5 c 1, 1 c 2", "3 c 3"), "a partition keeps its own order")
}

func TestHalvesOfAKeyChangeAreJoined(t *testing.T) {
	for name, c := range map[string]struct {
		partitions []string
		want       string
	}{
		"in one partition":             {[]string{"1 d 1 2, 1 t 1 2, 1 c 2 1, 1 c 1"}, "<1 >2 +1"},
		"the delete first":             {[]string{"1 d 1 2, 1 t 1 2, 1 c 1", "1 d 2, 1 c 2 1"}, "-2 <1 >2 +1"},
		"the insert first":             {[]string{"1 c 2 1, 1 d 2", "1 c 1, 1 d 1 2, 1 t 1 2"}, "+1 <1 >2 -2"},
		"two that cross":               {[]string{"1 d 1 2, 1 t 1 2, 1 c 3 4", "1 c 2 1, 1 d 4 3, 1 t 4 3"}, "<1 >2 <4 >3"},
		"a delete that is sent twice":  {[]string{"1 d 1 2, 1 t 1 2, 2 d 1 2, 2 t 1 2", "2 c 2 1"}, "<1 >2 -1"},
		"without the insert":           {[]string{"1 d 1 2, 1 t 1 2, 2 c 1", "100 d 1"}, "-1 +1 -1"},
		"without the delete":           {[]string{"1 c 2 1", "100 d 2"}, "+2 -2"},
		"with halves of other changes": {[]string{"1 d 1 2", "2 c 2 3"}, "-1 +2"},
	} {
		assert.Equal(t, c.want, inOrder(t, c.partitions...), name)
	}
}

func TestPositionsKeepTheEpochsOfTheirOffsets(t *testing.T) {
	a := position{Offsets: []int64{5, 9, 3}, Epochs: []int32{1, 2, noEpoch}}
	b := position{Offsets: []int64{7, 9, 3, 4}, Epochs: []int32{3, noEpoch, 0}}
	assert.Equal(t, []int32{3, 2, 0, noEpoch}, a.later(b).Epochs)
	assert.Equal(t, []int32{1, 2, 0, noEpoch}, a.earlier(b).Epochs)
	assert.Equal(t, []int32{1, noEpoch, noEpoch}, a.movedTo(1, 4).Epochs)
}
