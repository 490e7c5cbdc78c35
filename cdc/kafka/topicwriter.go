package kafka

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"

	"lakesync/cdc"
	"lakesync/cdc/kafka/formats"
	"lakesync/schema"
)

// topicWriter implements cdc.TopicWriter.
type topicWriter struct {
	producer *producer
	table    schema.Name
	// topic is where it ended when the writer was opened.
	topic       position
	written     bool
	partitioner kgo.TopicPartitioner
	layout      *schema.Layout
	writer      *formats.Writer
	// ends has where each partition ends once the records that it has taken are committed.
	ends []atomic.Int64
	// settle is noteEnd, bound once so that a record costs no allocation.
	settle func(*kgo.Record, error)
}

func newTopicWriter(o *producer, table schema.Name, topic position) *topicWriter {
	// By the key, as Java's clients do, so that stream joins find their partners.
	c := &topicWriter{producer: o, table: table, topic: topic, partitioner: kgo.StickyKeyPartitioner(nil).ForTopic(topic.Topic)}
	c.ends, c.settle = make([]atomic.Int64, len(topic.Offsets)), c.noteEnd
	for partition, end := range topic.Offsets {
		c.ends[partition].Store(end)
	}
	return c
}

// noteEnd counts the marker that will commit the record. A broker writes that only after it has
// confirmed the commit, so asking for the end would leave a record that retention can remove unread.
func (c *topicWriter) noteEnd(record *kgo.Record, err error) {
	c.producer.settle(record, err)
	end := &c.ends[record.Partition]
	if err == nil && record.Offset >= 0 {
		end.Store(max(end.Load(), record.Offset+2))
	}
}

func (c *topicWriter) end() position {
	end := c.topic.with(c.topic.Offsets)
	for partition := range c.ends {
		end.Offsets[partition] = c.ends[partition].Load()
	}
	return end
}

func (c *topicWriter) Offsets() json.RawMessage {
	offsets, _ := json.Marshal(c.end()) // text and numbers cannot fail
	return offsets
}

func (c *topicWriter) Form() string {
	return fmt.Sprintf("topic %s, %s, schemas.enable=%t", c.topic.ID, schema.Count(len(c.topic.Offsets), "partition"), c.producer.WithSchemas)
}

func (c *topicWriter) IsEmpty() bool { return !c.written && slices.Max(c.topic.Offsets) == 0 }

func (c *topicWriter) SetLayout(layout *schema.Layout) {
	c.layout = layout
	from := formats.Source{Connector: c.producer.Connector, Name: c.producer.Prefix, Database: c.producer.Database}
	c.writer = formats.NewWriter(from, c.topic.Topic, c.table, layout, c.producer.WithSchemas)
}

func (c *topicWriter) put(key, value []byte) error {
	record := &kgo.Record{Topic: c.topic.Topic, Key: key, Value: value}
	record.Partition, c.written = int32(c.partitioner.Partition(record, len(c.topic.Offsets))), true
	return c.producer.produce(record, c.settle)
}

// Send spells a change of key as Debezium does: as a delete and an insert.
func (c *topicWriter) Send(columns []arrow.Array, changes cdc.Changes) error {
	var origin formats.Origin
	for row, op := range changes.Ops {
		before, after := formats.NoRow, row
		switch {
		case op == cdc.UpdateBefore:
			continue
		case op.IsOld():
			origin.Op, before, after = "d", row, formats.NoRow
		case op == cdc.Update && row > 0 && changes.Ops[row-1] == cdc.UpdateBefore:
			origin.Op, before = "u", row-1
		case op == cdc.Update && (row == 0 || changes.Ops[row-1] != cdc.KeyChangeBefore): // the log lacks the old row
			origin.Op = "u"
		default:
			origin.Op = "c"
		}
		origin.Millis, origin.Position = changes.Times[row]/1000, changes.Commits[row].String()
		key := c.writer.Key(columns, row)
		err := c.put(key, c.writer.Value(columns, before, after, origin))
		if err == nil && after == formats.NoRow && c.producer.Tombstones {
			err = c.put(key, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *topicWriter) SendCopied(columns []arrow.Array, at cdc.Position) error {
	origin := formats.Origin{Op: "r", Millis: time.Now().UnixMilli(), Position: at.String()}
	for row := range columns[0].Len() {
		if err := c.put(c.writer.Key(columns, row), c.writer.Value(columns, formats.NoRow, row, origin)); err != nil {
			return err
		}
	}
	return nil
}

// Truncate writes a barrier, whose key is its own so that compaction keeps it.
func (c *topicWriter) Truncate(at cdc.Position) error {
	key := fmt.Appendf(nil, `{"truncation":%q}`, uuid.NewString())
	value := c.writer.Value(nil, formats.NoRow, formats.NoRow, formats.Origin{Op: "t", Millis: time.Now().UnixMilli(), Position: at.String()})
	width := []kgo.RecordHeader{{Key: barrierHeader, Value: []byte(strconv.Itoa(len(c.topic.Offsets)))}}
	c.written = true
	for partition := range c.topic.Offsets {
		if err := c.producer.produce(&kgo.Record{Topic: c.topic.Topic, Partition: int32(partition), Key: key, Value: value, Headers: width}, c.settle); err != nil {
			return err
		}
	}
	return nil
}
