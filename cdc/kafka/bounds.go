package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"lakesync/cdc"
	"lakesync/schema"
)

// subscribed returns the job's topics, each at the position before its very first message.
func (c *Config) subscribed(ctx context.Context, admin *kadm.Client) (map[string]position, error) {
	details, err := admin.ListTopics(ctx, c.Topics...)
	if err != nil {
		return nil, c.explain(err)
	}
	topics := map[string]position{}
	for name, detail := range details {
		if c.Pattern != nil {
			if matches, err := c.Pattern.Match(name); err != nil {
				return nil, err
			} else if !matches || strings.HasSuffix(name, stateSuffix) {
				continue
			}
		}
		if errors.Is(detail.Err, kerr.UnknownTopicOrPartition) || errors.Is(detail.Err, kerr.InvalidTopicException) {
			return nil, fmt.Errorf("%w: Kafka has no topic %s; create it, or wait for it with topic-pattern", cdc.ErrUnavailable, name)
		} else if detail.Err != nil {
			return nil, c.explain(fmt.Errorf("topic %s: %w", name, detail.Err))
		}
		topics[name] = position{Topic: name, ID: detail.ID.String(), Offsets: make([]int64, len(detail.Partitions))}
	}
	if len(topics) == 0 {
		return topics, c.Pattern.CheckSpelling(details.Names())
	}
	return topics, nil
}

type listOffsets func(ctx context.Context, topics ...string) (kadm.ListedOffsets, error)

// listed returns where each of the topics stands by one kind of offset.
func (c Connection) listed(ctx context.Context, list listOffsets, topics map[string]position) (map[string]position, error) {
	if len(topics) == 0 { // which would ask for all
		return nil, nil
	}
	offsets, err := list(ctx, slices.Collect(maps.Keys(topics))...)
	if err = cmp.Or(err, offsets.Error()); err != nil {
		return nil, c.explain(err)
	}
	positions := map[string]position{}
	for name, topic := range topics {
		at := topic.with(topic.Offsets)
		for partition := range at.Offsets {
			found, ok := offsets.Lookup(name, int32(partition))
			at.Offsets[partition] = found.Offset
			if !ok || found.Offset < 0 {
				return nil, fmt.Errorf("%w: Kafka has no offsets of %s, partition %d", cdc.ErrUnavailable, name, partition)
			}
		}
		positions[name] = at
	}
	return positions, nil
}

// StartupMode says where a topic with no saved position begins.
type StartupMode int

// The startup modes.
const (
	GroupOffsets StartupMode = iota
	Earliest
	Latest
	AtOffsets
	AtTime
)

// Startup is a mode with what it needs.
type Startup struct {
	Mode StartupMode
	// Reset is Earliest or Latest, for a partition that the mode says nothing of. Any other refuses that.
	Reset StartupMode
	// Offsets are of the first topic.
	Offsets map[int32]int64
	Time    time.Time
}

// Origins implements cdc.Assignment.
func (s *assignment) Origins(ctx context.Context) (map[string]cdc.Position, error) {
	first, err := s.listed(ctx, s.admin.ListStartOffsets, s.all)
	if err != nil {
		return nil, err
	}
	chosen := first
	switch s.Startup.Mode {
	case Earliest:
	case Latest:
		chosen, err = s.listed(ctx, s.admin.ListCommittedOffsets, s.all)
	case AtTime:
		chosen, err = s.listed(ctx, func(ctx context.Context, topics ...string) (kadm.ListedOffsets, error) {
			return s.admin.ListOffsetsAfterMilli(ctx, s.Startup.Time.UnixMilli(), topics...)
		}, s.all)
	default:
		chosen, err = s.givenOffsets(ctx, first)
	}
	origins := map[string]cdc.Position{}
	for name, at := range chosen {
		at.Partial = slices.Max(at.Offsets) > 0
		origins[name] = at
	}
	return origins, err
}

// givenOffsets returns the user's, or else the group's.
func (s *assignment) givenOffsets(ctx context.Context, first map[string]position) (map[string]position, error) {
	last, err := s.listed(ctx, s.admin.ListCommittedOffsets, s.all)
	if err != nil {
		return nil, err
	}
	var committed kadm.OffsetResponses
	if s.Group != "" {
		committed, err = s.admin.FetchOffsets(ctx, s.Group)
		if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			return nil, s.explain(err)
		}
	}
	positions := map[string]position{}
	for name, at := range first {
		var specific map[int32]int64
		if s.Startup.Mode == AtOffsets && name == s.Topics[0] {
			specific = s.Startup.Offsets
		}
		for partition, offset := range specific {
			if p := int(partition); p >= len(at.Offsets) || offset < at.Offsets[p] || offset > last[name].Offsets[p] {
				return nil, schema.Usagef("scan.startup.specific-offsets: partition %d has no offset %d; the topic reaches from %s to %s", partition, offset, at, last[name])
			}
		}
		at = at.with(at.Offsets)
		for partition := range at.Offsets {
			offset, given := specific[int32(partition)]
			if found, ok := committed.Lookup(name, int32(partition)); !given && ok && found.At >= 0 {
				offset, given = found.At, true
			}
			switch {
			case given:
				at.Offsets[partition] = offset
			case s.Startup.Reset == Latest:
				at.Offsets[partition] = last[name].Offsets[partition]
			case s.Startup.Reset != Earliest:
				return nil, schema.Usagef("there is no offset to begin %s, partition %d at, and properties.auto.offset.reset is none; set it to earliest", name, partition)
			}
		}
		positions[name] = at
	}
	return positions, nil
}
