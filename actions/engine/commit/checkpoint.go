package commit

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"

	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
	"lakesync/cdc"
)

// checkpointer ends a round: it saves the checkpoint, acknowledges that to the sources, and sets the tags.
type checkpointer struct {
	cfg Config
	// tagged is how far this worker has got, if the job is a group's. Each worker tags its own targets.
	tagged state.Tags
}

func (c *checkpointer) isInGroup() bool { return c.cfg.Record.Lease.Group != "" }

func (c *checkpointer) record(ctx context.Context, round Round, committed bool) error {
	// A tag that an earlier attempt has left unfinished belongs to the saved checkpoint, which this round is about to replace.
	if unfinished := c.cfg.Record.Record.Tags; unfinished.Pending != "" && !c.isInGroup() {
		if err := c.finishTag(ctx, round, unfinished); err != nil {
			return err
		}
	}
	b := round.Boundary
	tags := c.dueTags(round)
	if b.Checkpoint != nil && tags.Pending != "" {
		if _, err := c.save(ctx, round, tags); err != nil {
			return err
		}
		return c.finishTag(ctx, round, tags)
	}
	if b.SavesCheckpoint(committed) {
		saved, err := c.save(ctx, round, tags)
		if saved || err != nil {
			return err
		}
	}
	if b.IdleDue || c.hasNewShortfalls() {
		return c.cfg.Record.Lease.Annotate(ctx) // so that status sees how the job stands
	}
	return nil
}

// claim precedes the first commit to any target. A job of streams needs no claims, since it finds its targets by listing the lake.
func (c *checkpointer) claim(ctx context.Context, targets []Target) error {
	record := c.cfg.Record.Record
	var unknown []string
	for _, t := range targets {
		_, isListed := record.Tables[t.Name]
		if t.Stamp != nil && t.HasRoutes() && !isListed && !slices.Contains(record.Claimed, t.Name) {
			unknown = append(unknown, t.Name)
		}
	}
	if unknown == nil || c.cfg.Assignment != nil {
		return nil
	}
	return c.cfg.Record.Save(ctx, func(record *state.Record) { record.Claimed = append(record.Claimed, unknown...) })
}

// hasNewShortfalls reports whether the record has yet to tell of them. Workers that share the record each tell their own.
func (c *checkpointer) hasNewShortfalls() bool {
	stored := status.DecodeNotes(c.cfg.Record.Lease.Notes())
	return !c.isInGroup() && !slices.Equal(c.cfg.Progress.Notes().Shortfalls(), stored.Shortfalls())
}

// save writes the record, unless it has all of the round already.
func (c *checkpointer) save(ctx context.Context, round Round, tags state.Tags) (saved bool, err error) {
	b := round.Boundary
	own := *b.Checkpoint
	own.Tables = map[string]state.Entry{}
	for _, t := range round.Targets {
		own.Tables[t.Name] = state.Entry{Version: t.Table.Version(), Outside: t.Condition.Outside(), HistoryOf: t.HistoryOf, IsWide: t.IsWide, Streams: t.Streams}
	}
	for _, t := range round.Obsolete {
		if t.Table.Exists() { // without a version, so that it resumes from its own position
			own.Tables[t.Name] = state.Entry{Outside: state.IsWorking}
		}
	}
	maps.Copy(own.Tables, b.Checkpoint.Tables)
	update := func(record *state.Record) {
		if c.cfg.Assignment != nil {
			record.Checkpoint = record.Merge(own)
		} else {
			record.Checkpoint, record.Claimed = own, nil
		}
		record.Tags, record.Names, record.Inspections = tags, b.Names.With(record.Names), b.Inspections
		record.Slot = c.slotName()
		record.SettleRequests(b.Time)
	}

	next := c.cfg.Record.Record
	update(&next)
	if reflect.DeepEqual(next, c.cfg.Record.Record) {
		return false, nil
	}
	if err := c.cfg.Record.Save(ctx, update); err != nil {
		return false, err
	}
	return true, c.acknowledge(ctx, c.cfg.Record.Record.Checkpoint, b.Unwritten)
}

func (c *checkpointer) slotName() string {
	for _, source := range c.cfg.Sources {
		if slot, ok := source.(cdc.ReplicationSlot); ok {
			return slot.SlotName()
		}
	}
	return ""
}

// acknowledge tells the sources how far the lake has got. It goes by the saved checkpoint alone: the coordinator has read on
// since the round was frozen, and a source that discarded its log up to there would lose changes that a restart needs.
func (c *checkpointer) acknowledge(ctx context.Context, saved state.Checkpoint, unwritten []string) error {
	if c.cfg.Assignment != nil {
		return c.acknowledgeToGroup(ctx, saved)
	}
	for _, source := range c.cfg.Sources {
		slot, ok := source.(cdc.ReplicationSlot)
		if !ok {
			continue
		}
		before, err := saved.Confirmable(source, unwritten)
		if err == nil && before != nil {
			err = slot.ConfirmFlush(before)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// acknowledgeToGroup is only for tools that watch a group's lag, so its failure is none of the job's.
func (c *checkpointer) acknowledgeToGroup(ctx context.Context, saved state.Checkpoint) (err error) {
	positions := map[string]cdc.Position{}
	for _, source := range c.cfg.Sources {
		positions[source.Address()], err = source.RestorePosition(saved.Positions[source.Address()])
		if err != nil {
			return err
		}
	}
	err = c.cfg.Assignment.Acknowledge(ctx, positions)
	if err != nil && !errors.Is(err, cdc.ErrReassigned) && ctx.Err() == nil {
		c.cfg.Job.Log.Warn("could not commit the offsets to the Kafka consumer group, so its lag may look too high", "cause", err)
	}
	return nil
}
