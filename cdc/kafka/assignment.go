package kafka

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"lakesync/cdc"
)

// Topics implements cdc.Streams.
type Topics struct {
	cfg    *Config
	member *member // nil outside the group
}

// New returns the topics of a job. It connects to nothing yet.
func New(cfg Config) *Topics { return &Topics{cfg: &cfg} }

// Group implements cdc.Streams.
func (t *Topics) Group() string { return t.cfg.Group }

// Peek implements cdc.Streams.
func (t *Topics) Peek(ctx context.Context) (cdc.Assignment, error) { return t.open(ctx, false) }

// Join implements cdc.Streams.
func (t *Topics) Join(ctx context.Context) (cdc.Assignment, error) { return t.open(ctx, true) }

// Leave implements cdc.Streams.
func (t *Topics) Leave() {
	if t.member != nil {
		t.member.leave()
		t.member = nil
	}
}

type assignment struct {
	*Config
	client *kgo.Client
	admin  *kadm.Client
	reader *reader
	// all has the job's topics, and own those of this assignment, as subscribed gives them.
	all, own   map[string]position
	latest     atomic.Pointer[map[string]position]
	topics     []*topic
	membership *membership // nil outside a group

	// looking lets one lookAgain ask at a time, for all topics that are in wanted by then.
	looking sync.Mutex
	wanted  sync.Map
	// grown is set once a look has shown new partitions.
	grown atomic.Bool

	outdated chan struct{}
	end      context.CancelFunc
	watching sync.WaitGroup
}

func (t *Topics) open(ctx context.Context, joining bool) (_ cdc.Assignment, err error) {
	s := &assignment{Config: t.cfg, outdated: make(chan struct{})}
	ctx, s.end = context.WithCancel(ctx)
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if s.client, err = s.connect(ctx); err != nil {
		return nil, err
	}
	s.admin = kadm.NewClient(s.client)
	if err = s.Relist(ctx); err != nil {
		return nil, err
	}
	s.all = *s.latest.Load()
	if len(s.all) == 0 && joining {
		s.Log.Warn(s.Pattern.String() + " matches no topic yet; check topic-pattern if the topics should already exist")
	}
	s.own = s.all
	if joining && s.Group != "" && len(s.all) > 0 {
		if err := t.sit(ctx, s); err != nil {
			return nil, err
		}
	}
	first, err := s.listed(ctx, s.admin.ListStartOffsets, s.own)
	if err != nil {
		return nil, err
	}
	epochs, err := s.currentEpochs(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(s.own)) {
		s.topics = append(s.topics, &topic{
			share: s, first: first[name], history: epochHistory{current: epochs[name], ends: map[partitionEpoch]kadm.OffsetForLeaderEpoch{}},
		})
	}
	if err := s.lookAtEnds(ctx, s.topics); err != nil || !joining {
		return s, err
	}
	if s.reader, err = s.newReader(ctx); err != nil {
		return nil, err
	}
	s.watching.Go(func() { s.reader.fail(s.watch(ctx)) })
	return s, nil
}

// narrow limits an assignment to what the group gives this process.
func (t *Topics) sit(ctx context.Context, s *assignment) (err error) {
	if t.member == nil {
		if t.member, err = join(s.Config); err != nil {
			return err
		}
	}
	if s.membership, err = t.member.await(ctx, slices.Collect(maps.Keys(s.all))); err != nil {
		return err
	}
	// The group may deal a topic that is newer than the listing, and for long one that has been deleted.
	if slices.ContainsFunc(s.membership.topics, func(name string) bool { return !s.Has(name) }) {
		if err := s.Relist(ctx); err != nil {
			return err
		}
	}
	s.all, s.own = *s.latest.Load(), map[string]position{}
	for _, name := range s.membership.topics {
		if s.Has(name) {
			s.own[name] = s.all[name]
		}
	}
	return nil
}

// lookAtEnds notes how far committed records reach.
func (s *assignment) lookAtEnds(ctx context.Context, topics []*topic) error {
	asked, wanted := time.Now(), map[string]position{}
	for _, t := range topics {
		wanted[t.Address()] = t.first
	}
	ends, err := s.listed(ctx, func(ctx context.Context, names ...string) (kadm.ListedOffsets, error) {
		offsets, err := s.admin.ListCommittedOffsets(ctx, names...)
		for name, partitions := range offsets {
			if len(partitions) > len(wanted[name].Offsets) {
				s.grown.Store(true)
			}
		}
		return offsets, err
	}, wanted)
	if err != nil {
		return err
	}
	for _, t := range topics {
		t.end.Store(&endOffsets{ends[t.Address()], asked})
	}
	return nil
}

// lookAgain notes how far a topic reaches now. The logs that ask at about one time share a request.
func (s *assignment) lookAgain(ctx context.Context, t *topic) error {
	asked := time.Now()
	s.wanted.Store(t, true)
	s.looking.Lock()
	defer s.looking.Unlock()
	if t.end.Load().time.After(asked) {
		return nil
	}
	topics := []*topic{t}
	for other := range s.wanted.Range {
		s.wanted.Delete(other)
		if other != t {
			topics = append(topics, other.(*topic))
		}
	}
	return s.lookAtEnds(ctx, topics)
}

// heartbeat is how often an idle log tells where it stands.
const heartbeat = 2 * time.Second

// watch shows that the cluster lives while the topics are idle, and finds out when the assignment is outdated.
func (s *assignment) watch(ctx context.Context) error {
	beats, discoveries := time.Tick(heartbeat), time.Tick(s.Discovery)
	var unseated <-chan struct{}
	if s.membership != nil {
		unseated = s.membership.lost
	}
	for changed := false; !changed; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-unseated:
			changed = true
		case <-discoveries:
			if err := s.Relist(ctx); err != nil {
				return err
			}
			changed = s.differs(*s.latest.Load())
		case <-beats:
			if err := s.lookAtEnds(ctx, s.topics); err != nil {
				return err
			}
			// Keys have moved to the new partitions, so their rows are stale until those are read.
			changed = s.grown.Load()
		}
	}
	close(s.outdated)
	return nil
}

// differs reports whether a new listing concerns this assignment. In a group, a new topic is for the next rebalance to deal.
func (s *assignment) differs(all map[string]position) bool {
	if s.membership == nil {
		return !reflect.DeepEqual(all, s.all)
	}
	s.membership.member.subscribe(slices.Collect(maps.Keys(all)))
	return slices.ContainsFunc(s.membership.topics, func(name string) bool { return !reflect.DeepEqual(all[name], s.all[name]) })
}

func (s *assignment) Streams() []cdc.Stream {
	streams := make([]cdc.Stream, len(s.topics))
	for i, t := range s.topics {
		streams[i] = t
	}
	return streams
}

func (s *assignment) Has(address string) bool { return (*s.latest.Load())[address].Topic != "" }

func (s *assignment) Relist(ctx context.Context) error {
	all, err := s.subscribed(ctx, s.admin)
	if err == nil {
		s.latest.Store(&all)
	}
	return err
}

func (s *assignment) Outdated() <-chan struct{} { return s.outdated }

func (s *assignment) Confirm(ctx context.Context) error {
	if s.membership == nil {
		return nil
	}
	return s.membership.confirm(ctx)
}

func (s *assignment) Tie(addresses []string) {
	if s.membership != nil {
		s.membership.member.tie(addresses)
	}
}

func (s *assignment) Acknowledge(ctx context.Context, positions map[string]cdc.Position) error {
	if s.membership == nil || len(positions) == 0 {
		return nil
	}
	return s.membership.commit(ctx, positions)
}

func (s *assignment) Close() {
	s.end()
	s.watching.Wait()
	if s.reader != nil {
		s.reader.close()
	}
	if s.client != nil {
		s.client.Close()
	}
}
