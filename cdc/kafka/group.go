package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"lakesync/cdc"
)

// member is this process in its consumer group. Its client only holds the
// membership, and fetches nothing: the offsets to read from are the lake's.
type member struct {
	*Config
	client *kgo.Client

	mu         sync.Mutex
	subscribed map[string]bool
	wish       subscription
	// id and generation are those of the latest rebalance, which gave seat.
	id         string
	generation int32
	membership *membership // nil while it has none
	failure    error
	// news is closed, and replaced, when any of that changes.
	news chan struct{}
}

// membership is a set of topics, for as long as every rebalance gives the same.
type membership struct {
	member *member
	topics []string
	lost   chan struct{}
}

func join(cfg *Config) (_ *member, err error) {
	m := &member{Config: cfg, subscribed: map[string]bool{}, news: make(chan struct{})}
	m.client, err = cfg.connect(context.Background(),
		kgo.ConsumerGroup(cfg.Group), kgo.Balancers(balancer{m}), kgo.DisableAutoCommit(), kgo.WithHooks(m),
		kgo.SessionTimeout(cfg.SessionTimeout), kgo.RebalanceTimeout(cfg.SessionTimeout), kgo.HeartbeatInterval(cfg.Heartbeat),
		kgo.OnPartitionsAssigned(m.assigned),
		kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return nil, nil
		}))
	return m, err
}

func (m *member) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), m.Heartbeat)
	defer cancel()
	_ = m.client.LeaveGroupContext(ctx) // otherwise the others wait for the session to time out
	m.client.Close()
}

func (m *member) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	close(m.news)
	m.news = make(chan struct{})
}

// until waits for a condition, which it tests under the lock.
func (m *member) until(ctx context.Context, holds func() bool) error {
	for {
		m.mu.Lock()
		done, news, failure := holds(), m.news, m.failure
		m.failure = nil
		m.mu.Unlock()
		if done {
			return nil
		} else if failure != nil {
			return failure
		}
		select {
		case <-news:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (m *member) unseat() {
	if m.membership != nil {
		close(m.membership.lost)
		m.membership = nil
	}
}

func (m *member) assigned(_ context.Context, client *kgo.Client, partitions map[string][]int32) {
	topics := slices.Sorted(maps.Keys(partitions))
	id, generation := client.GroupMetadata()
	m.update(func() {
		m.id, m.generation, m.failure, m.wish.Topics = id, generation, nil, topics
		if m.membership == nil || !slices.Equal(m.membership.topics, topics) {
			m.unseat()
			m.membership = &membership{m, topics, make(chan struct{})}
		}
	})
}

// OnGroupManageError implements kgo.HookGroupManageError. The client goes on to join again.
func (m *member) OnGroupManageError(err error) {
	m.update(func() {
		m.unseat()
		switch {
		case errors.Is(err, kerr.InconsistentGroupProtocol):
			m.failure = fmt.Errorf("another job or kind of consumer is in the group %s; stop it, or choose another properties.group.id", m.Group)
		case errors.Is(err, kerr.InvalidSessionTimeout):
			m.failure = fmt.Errorf("%w; choose another properties.session.timeout.ms", m.explain(err))
		case !isEviction(err):
			m.failure = m.explain(err)
		}
	})
}

func isEviction(err error) bool {
	return errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.RebalanceInProgress)
}

func (m *member) subscribe(topics []string) {
	m.update(func() {
		topics = slices.DeleteFunc(topics, func(name string) bool { return m.subscribed[name] })
		for _, name := range topics {
			m.subscribed[name] = true
		}
	})
	m.client.AddConsumeTopics(topics...)
}

func (m *member) await(ctx context.Context, topics []string) (s *membership, err error) {
	m.subscribe(topics)
	slow := time.AfterFunc(10*time.Second, func() {
		m.Log.Info("waiting for the group to assign topics; a worker that has died stays in the consumer group until its session times out", "group", m.Group, "timeout", m.SessionTimeout)
	})
	defer slow.Stop()
	err = m.until(ctx, func() bool {
		s = m.membership
		return s != nil
	})
	return s, err
}

// tie gives the seat up, and has the group deal again.
func (m *member) tie(topics []string) {
	m.update(func() {
		m.wish.Ties = append(m.wish.Ties, topics)
		m.unseat()
	})
	m.client.ForceRebalance()
}

// as sends a request as the holder of the seat. If a rebalance has come between, it is sent again after that.
func (s *membership) as(ctx context.Context, send func(id string, generation int32) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, s.member.SessionTimeout+s.member.Timeout, fmt.Errorf("%w: the consumer group %s keeps rebalancing; check for workers that keep restarting", cdc.ErrUnavailable, s.member.Group))
	defer cancel()
	var id string
	for generation := int32(-1); ; {
		var held bool
		err := s.member.until(ctx, func() bool {
			fresh := s.member.id != id || s.member.generation != generation
			id, generation, held = s.member.id, s.member.generation, s.member.membership == s
			return fresh || !held
		})
		if err != nil {
			return err
		} else if !held {
			return cdc.ErrReassigned
		}
		if err := send(id, generation); !isEviction(err) {
			return s.member.explain(err)
		}
	}
}

func (s *membership) confirm(ctx context.Context) error {
	return s.as(ctx, func(id string, generation int32) error {
		request := kmsg.NewPtrHeartbeatRequest()
		request.Group, request.MemberID, request.Generation = s.member.Group, id, generation
		response, err := request.RequestWith(ctx, s.member.client)
		if err != nil {
			return err
		} else if response.ErrorCode == kerr.RebalanceInProgress.Code {
			return nil // the present generation still holds
		}
		return kerr.ErrorForCode(response.ErrorCode)
	})
}

func (s *membership) commit(ctx context.Context, positions map[string]cdc.Position) error {
	offsets := map[string]map[int32]kgo.EpochOffset{}
	for name, at := range positions {
		offsets[name] = map[int32]kgo.EpochOffset{}
		for partition, offset := range at.(position).Offsets {
			offsets[name][int32(partition)] = kgo.EpochOffset{Epoch: -1, Offset: offset}
		}
	}
	return s.as(ctx, func(string, int32) (err error) {
		s.member.client.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, failure error) {
			if err = failure; err != nil {
				return
			}
			for _, topic := range response.Topics {
				for _, partition := range topic.Partitions {
					err = cmp.Or(err, kerr.ErrorForCode(partition.ErrorCode))
				}
			}
		})
		return err
	})
}
