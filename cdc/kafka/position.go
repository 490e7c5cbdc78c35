package kafka

import (
	"fmt"
	"slices"
	"strings"

	"lakesync/cdc"
)

// position has the next offset of each partition of one topic. It is immutable.
type position struct {
	Topic string `json:"topic"`
	// ID tells the topic from an earlier one of its name. Old brokers have none.
	ID string `json:"id,omitempty"`
	// Offsets is zero for a partition that it is too short for.
	Offsets []int64 `json:"offsets"`
	// Epochs has the leader epoch of the record before each offset, and is noEpoch for a partition that it is too short for.
	Epochs []int32 `json:"epochs,omitempty"`
	// Partial means that some messages before it were passed over.
	Partial bool `json:"partial,omitempty"`
}

func (p position) offset(partition int) int64 {
	if partition < len(p.Offsets) {
		return p.Offsets[partition]
	}
	return 0
}

func (p position) epoch(partition int) int32 {
	if partition < len(p.Epochs) {
		return p.Epochs[partition]
	}
	return noEpoch
}

// Covers implements cdc.Position.
func (p position) Covers(other cdc.Position) bool {
	o, ok := other.(position)
	if !ok || o.ID != p.ID {
		return false
	}
	for partition, offset := range o.Offsets {
		if p.offset(partition) < offset {
			return false
		}
	}
	return true
}

// String gives each partition that has begun with its next offset.
func (p position) String() string {
	var parts []string
	for partition, offset := range p.Offsets {
		if offset > 0 || len(p.Offsets) == 1 {
			parts = append(parts, fmt.Sprintf("%d:%d", partition, offset))
		}
	}
	return p.Topic + "@" + strings.Join(parts, ",")
}

func (p position) with(offsets []int64) position {
	p.Offsets, p.Epochs = slices.Clone(offsets), nil
	return p
}

func (p position) withEpochs(epochs []int32) position {
	p.Epochs = nil
	if slices.ContainsFunc(epochs, func(epoch int32) bool { return epoch != noEpoch }) {
		p.Epochs = slices.Clone(epochs)
	}
	return p
}

// movedTo returns the position with one partition at another offset.
func (p position) movedTo(partition int, offset int64) position {
	offsets, epochs := make([]int64, max(len(p.Offsets), partition+1)), slices.Clone(p.Epochs)
	copy(offsets, p.Offsets)
	offsets[partition] = offset
	if partition < len(epochs) {
		epochs[partition] = noEpoch
	}
	return p.with(offsets).withEpochs(epochs)
}

func (p position) combine(other position, choose func(a, b int64) int64) position {
	if p.ID != other.ID {
		return p
	}
	offsets := make([]int64, max(len(p.Offsets), len(other.Offsets)))
	epochs := slices.Repeat([]int32{noEpoch}, len(offsets))
	for i := range offsets {
		offsets[i] = choose(p.offset(i), other.offset(i))
		for _, side := range []position{p, other} {
			if side.offset(i) == offsets[i] {
				epochs[i] = max(epochs[i], side.epoch(i))
			}
		}
	}
	p.Offsets, p.Partial = offsets, (p.Partial || other.Partial) && slices.Max(offsets) > 0
	return p.withEpochs(epochs)
}

func (p position) earlier(other position) position {
	return p.combine(other, func(a, b int64) int64 { return min(a, b) })
}

func (p position) later(other position) position {
	return p.combine(other, func(a, b int64) int64 { return max(a, b) })
}
