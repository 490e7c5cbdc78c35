package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"lakesync/cdc"
	"lakesync/cdc/kafka/formats"
)

// reader fetches for the logs of many topics through one client.
type reader struct {
	*Config
	client *kgo.Client
	// life ends, for all its logs, with a failure that is no one topic's.
	life    context.Context
	cancel  context.CancelCauseFunc
	polling sync.WaitGroup
	logs    sync.Map // of *intake, by topic
	// room is the memory left for the records that logs have been given.
	room *semaphore.Weighted
	// turns limits the partitions whose long backlogs are merged at a time, and merging counts them.
	turns   *semaphore.Weighted
	merging atomic.Int64
	// inflation is the most that a batch has grown by in being decompressed.
	inflation atomic.Int64
	// probes keeps the logs that merely wait their turn from asking the brokers why.
	probes *rate.Limiter
}

// fetched is the next records of one partition, or why there are none.
type fetched struct {
	records []*kgo.Record
	weight  int64
	err     error
}

// maxBatchBytes bounds what one batch of records may decompress to.
const maxBatchBytes = 8 * formats.MaxBytes

func (c *Config) newReader(ctx context.Context) (_ *reader, err error) {
	r := &reader{Config: c, room: semaphore.NewWeighted(c.BufferBytes / 2), probes: rate.NewLimiter(4, 16)}
	r.turns = semaphore.NewWeighted(2 * r.widestTurn())
	r.life, r.cancel = context.WithCancelCause(ctx)
	// The marks that end transactions have offsets too, which a log has to pass to reach the end.
	r.client, err = c.connect(ctx, kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxWait(time.Second/4), kgo.FetchMaxBytes(leastFetch), kgo.MaxDecompressBatchBytes(maxBatchBytes), kgo.WithHooks(r))
	if err != nil {
		return nil, err
	}
	r.polling.Go(func() { r.fail(r.poll()) })
	return r, nil
}

func (r *reader) fail(err error) {
	if err != nil {
		r.cancel(err)
	}
}

func (r *reader) close() {
	r.cancel(nil)
	r.polling.Wait()
	r.client.Close()
}

// add fetches a topic from where its intake stands. By the epochs the client notices a leader that lacks the records before.
func (r *reader) add(in *intake) {
	r.logs.Store(in.topic.Address(), in)
	offsets := map[int32]kgo.Offset{}
	for partition, offset := range in.next {
		offsets[int32(partition)] = kgo.NoResetOffset().At(offset).WithEpoch(in.epochs[partition])
	}
	r.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{in.topic.Address(): offsets})
}

// widestTurn is the most partitions that one turn counts as, which is half of all. Each may hold a producer's batch, of up to 1 MiB by default.
func (r *reader) widestTurn() int64 { return max(r.BufferBytes>>20/2, 1) }

// askTurn returns nil if the turn begins at once, and otherwise a channel that is closed when it does.
func (r *reader) askTurn(partitions int64) <-chan struct{} {
	width := min(partitions, r.widestTurn())
	if r.turns.TryAcquire(width) {
		r.merging.Add(partitions)
		return nil
	}
	granted := make(chan struct{})
	r.polling.Go(func() {
		if r.turns.Acquire(r.life, width) == nil {
			r.merging.Add(partitions)
			close(granted)
		}
	})
	return granted
}

func (r *reader) endTurn(partitions int64) {
	r.merging.Add(-partitions)
	r.turns.Release(min(partitions, r.widestTurn()))
}

// queueBytes is the memory for the records of one of so many partitions.
func (r *reader) queueBytes(partitions int) int64 {
	return r.BufferBytes / 2 / max(r.merging.Load(), int64(partitions))
}

const leastFetch, mostFetch = 32 << 10, 2 << 20

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (r *reader) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	if grown := int64(1 + (batch.UncompressedBytes+batch.NumRecords*recordOverhead)/(batch.CompressedBytes+64)); grown > r.inflation.Load() {
		r.inflation.Store(grown)
	}
}

func (r *reader) poll() (err error) {
	for err == nil {
		fetches := r.client.PollFetches(r.life)
		if err = context.Cause(r.life); err != nil {
			break
		}
		// A fetch is limited by its compressed size, and messages with schemas shrink a hundredfold.
		size := int32(min(max(r.BufferBytes/4/max(r.inflation.Load(), 1)/int64(max(len(r.client.DiscoveredBrokers()), 1)), leastFetch), mostFetch))
		r.client.UpdateFetchMaxBytes(size, max(size/int32(max(r.merging.Load(), 1)), 1))
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			if err == nil {
				err = r.deliver(p)
			}
		})
	}
	return err
}

func (r *reader) deliver(p kgo.FetchTopicPartition) error {
	found, known := r.logs.Load(p.Topic)
	if !known || len(p.Records) == 0 && p.Err == nil {
		return r.explain(p.Err)
	}
	in, next := found.(*intake), fetched{records: p.Records}
	switch _, rolledBack := errors.AsType[*kgo.ErrDataLoss](p.Err); {
	case rolledBack, errors.Is(p.Err, kerr.OffsetOutOfRange):
		// The next start finds out what is lost, and whether that is allowed.
		next.err = fmt.Errorf("%w: %s, partition %d: %w", cdc.ErrUnavailable, p.Topic, p.Partition, p.Err)
	case errors.Is(p.Err, kgo.ErrMaxDecompress):
		next.err = fmt.Errorf("%s, partition %d has a batch of records of over %d MiB, which is the limit; have the topic's producer write smaller batches", p.Topic, p.Partition, maxBatchBytes>>20)
	case p.Err != nil:
		next.err = r.explain(fmt.Errorf("%s, partition %d: %w", p.Topic, p.Partition, p.Err))
	}
	next.weight = min(weightOf(p.Records), r.BufferBytes/2)
	if r.room.Acquire(r.life, next.weight) == nil {
		select {
		case in.inbox <- next:
		case <-r.life.Done():
		}
	}
	return context.Cause(r.life)
}
