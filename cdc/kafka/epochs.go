package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"

	"lakesync/cdc"
)

// A replica that becomes leader without all records gives their offsets to new ones. So an offset
// alone does not say which records lie before it. With the leader epoch of the last of them, it does.

// noEpoch is for an offset that no record of a known epoch precedes, as after a startup mode or in a position of the first release.
const noEpoch = -1

// epochHistory asks one topic's leaders where their epochs ended.
type epochHistory struct {
	// current has each partition's epoch as of when the assignment was opened. It is nil if the brokers keep none.
	current []int32
	mu      sync.Mutex
	// ends has the answers so far, since the tables of a topic mostly ask the same.
	ends map[partitionEpoch]kadm.OffsetForLeaderEpoch
}

type partitionEpoch struct{ partition, epoch int32 }

// currentEpochs returns those of the topics whose brokers keep them.
func (s *assignment) currentEpochs(ctx context.Context) (map[string][]int32, error) {
	if len(s.own) == 0 { // which would ask for all
		return nil, nil
	}
	details, err := s.admin.ListTopics(ctx, slices.Collect(maps.Keys(s.own))...)
	if err = cmp.Or(err, details.Error()); err != nil {
		return nil, s.explain(err)
	}
	epochs := map[string][]int32{}
	for name, detail := range details {
		for _, partition := range detail.Partitions.Sorted() {
			epochs[name] = append(epochs[name], partition.LeaderEpoch)
		}
		if slices.Contains(epochs[name], noEpoch) {
			delete(epochs, name)
		}
	}
	return epochs, nil
}

// forks returns the partitions that have lost records before a position, each with the last offset that may be as it was.
func (t *topic) forks(ctx context.Context, p position) (map[int32]int64, error) {
	h := &t.history
	h.mu.Lock()
	defer h.mu.Unlock()
	var past []partitionEpoch
	var request kadm.OffsetForLeaderEpochRequest
	for partition, current := range h.current {
		asked := partitionEpoch{int32(partition), p.epoch(partition)}
		if asked.epoch == noEpoch || asked.epoch == current {
			continue
		}
		past = append(past, asked)
		if _, known := h.ends[asked]; !known {
			request.Add(p.Topic, asked.partition, asked.epoch)
		}
	}
	if err := t.askEpochEnds(ctx, request); err != nil {
		return nil, err
	}
	forks := map[int32]int64{}
	for _, asked := range past {
		// A leader that has no record of the epoch answers with an earlier one, or with none.
		end, offset := h.ends[asked], p.Offsets[asked.partition]
		if end.LeaderEpoch != asked.epoch || end.EndOffset < offset {
			forks[asked.partition] = max(min(end.EndOffset, offset), 0)
		}
	}
	return forks, nil
}

func (t *topic) askEpochEnds(ctx context.Context, request kadm.OffsetForLeaderEpochRequest) error {
	if request == nil {
		return nil
	}
	answers, err := t.share.admin.OffsetForLeaderEpoch(ctx, request)
	if err != nil {
		return t.share.explain(err)
	}
	for partition, epoch := range request[t.Address()] {
		answer, answered := answers[t.Address()][partition]
		if !answered {
			return fmt.Errorf("%w: Kafka has no leader epochs of %s, partition %d", cdc.ErrUnavailable, t.Address(), partition)
		} else if answer.Err != nil {
			return t.share.explain(fmt.Errorf("%s, partition %d: %w", t.Address(), partition, answer.Err))
		}
		t.history.ends[partitionEpoch{partition, epoch}] = answer
	}
	return nil
}
