package kafka

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"lakesync/cdc"
	"lakesync/cdc/kafka/formats"
)

const (
	// replayFetchBytes is small because it counts compressed bytes, and messages with schemas shrink fifty-fold.
	replayFetchBytes = 256 << 10
	// replayBatchBytes of messages make one batch of rows.
	replayBatchBytes = 4 << 20
)

// Replay implements cdc.TopicWriter.
func (c *topicWriter) Replay(ctx context.Context, after json.RawMessage, apply func([]arrow.Array, []bool) error) (err error) {
	var from position
	if after == nil {
		from, err = c.findBeginning(ctx)
	} else {
		from, err = c.checkKept(ctx, after)
	}
	if err != nil {
		return err
	}
	rows, bytes := formats.NewRereader(ctx, c.layout, c.producer.WithSchemas), 0
	err = c.scan(ctx, from, kgo.ReadCommitted(), func(record *kgo.Record) error {
		if record.Attrs.IsControl() {
			return nil
		}
		if err := rows.Add(record.Key, record.Value); err != nil {
			return fmt.Errorf("%w: %s: %w", cdc.ErrCannotReplay, locate(record), err)
		}
		bytes += len(record.Key) + len(record.Value)
		if bytes < replayBatchBytes {
			return nil
		}
		bytes = 0
		return apply(rows.Take())
	})
	if err != nil || bytes == 0 {
		return err
	}
	return apply(rows.Take())
}

// start returns the oldest offsets that the topic still has.
func (c *topicWriter) start(ctx context.Context) (position, error) {
	starts, err := c.producer.listed(ctx, c.producer.admin.ListStartOffsets, map[string]position{c.topic.Topic: c.topic})
	return starts[c.topic.Topic], err
}

// findBeginning returns the offsets after the last truncation, or the first ones.
func (c *topicWriter) findBeginning(ctx context.Context) (position, error) {
	start, err := c.start(ctx)
	if err != nil {
		return position{}, err
	}
	beginning := start.with(make([]int64, len(start.Offsets)))
	err = c.scan(ctx, start, kgo.ReadCommitted(), func(record *kgo.Record) error {
		if barrierWidth(record) > 0 {
			beginning.Offsets[record.Partition] = record.Offset + 1
		}
		return nil
	})
	if err == nil && !beginning.Covers(start) {
		err = fmt.Errorf("%w: retention has removed the messages before %s", cdc.ErrCannotReplay, start)
	}
	return beginning, err
}

// checkKept fails unless the topic has every record after some offsets. Compaction removes a delete in the end,
// which misleads only a reader that has the row already. Aborted records are read too, or they would look like a gap.
func (c *topicWriter) checkKept(ctx context.Context, after json.RawMessage) (position, error) {
	var from position
	err := json.Unmarshal(after, &from)
	if err != nil || len(from.Offsets) != len(c.ends) || !c.end().Covers(from) {
		return from, fmt.Errorf("%w: %s has never been at %s", cdc.ErrCannotReplay, c.topic.Topic, after)
	}
	next := slices.Clone(from.Offsets)
	return from, c.scan(ctx, from, kgo.ReadUncommitted(), func(record *kgo.Record) error {
		if record.Offset != next[record.Partition] {
			return fmt.Errorf("%w: some messages are gone before %s", cdc.ErrCannotReplay, locate(record))
		}
		next[record.Partition]++
		return nil
	})
}

// scan visits the records from some offsets to the topic's end, with the markers of transactions.
func (c *topicWriter) scan(ctx context.Context, from position, isolation kgo.IsolationLevel, visit func(*kgo.Record) error) error {
	end, unfinished := c.end(), map[int32]kgo.Offset{}
	for partition, offset := range from.Offsets {
		if offset < end.Offsets[partition] {
			unfinished[int32(partition)] = kgo.NewOffset().At(offset)
		}
	}
	if len(unfinished) == 0 {
		return nil
	}
	client, err := c.producer.connect(ctx, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{c.topic.Topic: maps.Clone(unfinished)}),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()), kgo.FetchIsolationLevel(isolation), kgo.KeepControlRecords(),
		kgo.FetchMaxBytes(replayFetchBytes), kgo.MaxConcurrentFetches(1), kgo.FetchMaxWait(time.Second/20))
	if err != nil {
		return err
	}
	defer client.Close()
	for len(unfinished) > 0 {
		fetches, err := c.poll(ctx, client)
		if err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			if record.Offset+1 >= end.Offsets[record.Partition] {
				delete(unfinished, record.Partition)
			}
			if err := visit(record); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *topicWriter) poll(ctx context.Context, client *kgo.Client) (kgo.Fetches, error) {
	limited, cancel := context.WithTimeout(ctx, c.producer.Timeout)
	defer cancel()
	fetches := client.PollFetches(limited)
	err := fetches.Err()
	switch {
	case errors.Is(err, kerr.OffsetOutOfRange):
		return nil, fmt.Errorf("%w: retention has removed some of %s", cdc.ErrCannotReplay, c.topic.Topic)
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return nil, fmt.Errorf("%w: %w", cdc.ErrCannotReplay, c.producer.explain(err))
	case errors.Is(err, context.DeadlineExceeded):
		// If the brokers answer, no wait would help.
		if _, err := c.start(ctx); err != nil {
			return nil, err
		}
		return nil, fmt.Errorf("%w: %s has given no record for %s", cdc.ErrCannotReplay, c.topic.Topic, c.producer.Timeout)
	}
	return fetches, c.producer.explain(err)
}
