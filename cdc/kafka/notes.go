package kafka

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// A job's notes are in the topic with its state. They are written outside its transactions,
// so that a failure can be noted without shutting out another run.

// notePrefix begins the key of each note.
const notePrefix = "note "

// WriteNote implements cdc.Topics.
func (p *ProducerConfig) WriteNote(ctx context.Context, name string, note json.RawMessage) error {
	client, err := p.connect(ctx, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DisableIdempotentWrite(), kgo.UnknownTopicRetries(0))
	if err != nil {
		return err
	}
	defer client.Close()
	return p.explain(client.ProduceSync(ctx, &kgo.Record{Topic: p.stateTopic(), Key: []byte(notePrefix + name), Value: note}).FirstErr())
}

// ReadNotes implements cdc.Topics.
func (p *ProducerConfig) ReadNotes(ctx context.Context) (map[string]json.RawMessage, error) {
	topic := p.stateTopic()
	client, err := p.connect(ctx, kgo.KeepControlRecords())
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
	if err == nil {
		err = ends.Error()
	}
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil, fmt.Errorf("there is no topic %s, so no job has run with this topic.prefix: %w", topic, err)
	} else if err != nil {
		return nil, p.explain(err)
	}

	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().AtStart()}})
	notes := map[string]json.RawMessage{}
	for next := int64(0); next < ends[topic][0].Offset; {
		polling, cancel := context.WithTimeout(ctx, p.Timeout)
		fetches := client.PollFetches(polling)
		cancel()
		if err := fetches.Err(); err != nil {
			return nil, p.explain(err)
		}
		for record := range fetches.RecordsAll() {
			next = record.Offset + 1
			if name, isNote := strings.CutPrefix(string(record.Key), notePrefix); isNote {
				notes[name] = record.Value
			}
		}
	}
	return notes, nil
}
