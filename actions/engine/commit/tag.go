package commit

import (
	"context"
	"slices"
	"time"

	"github.com/apache/iceberg-go/table"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/state"
	"lakesync/lakehouse/history"
)

func (c *checkpointer) dueTags(round Round) state.Tags {
	if c.isInGroup() {
		return round.Boundary.DueTags(c.cfg.Job.Tagging, c.tagged)
	}
	done := c.cfg.Record.Record.Tags
	due := round.Boundary.DueTags(c.cfg.Job.Tagging, done)
	// Another job, whose targets this one has taken over, may have published the tag.
	if due != done && slices.ContainsFunc(round.Targets, func(t Target) bool { return t.hasTag(due.Pending) }) {
		due.Pending = ""
	}
	return due
}

func (t Target) hasTag(name string) bool { return t.Table.History().Head(name) != nil }

// finishTag sets the pending tag on the snapshots of the saved checkpoint, and never on later ones.
// So however often a crash comes between two tables, all that have the tag are of one instant.
func (c *checkpointer) finishTag(ctx context.Context, round Round, tags state.Tags) error {
	name, saved := tags.Pending, c.cfg.Record.Record.Tables
	if len(round.Boundary.Outcome.Paused) > 0 {
		c.cfg.Job.Log.Warn("the paused tables do not get the tag, since they are behind the others; status says why they are paused", "tag", name)
	}
	inside := filter(slices.Concat(round.Targets, round.Rewriting), func(t Target) bool {
		entry, isListed := saved[t.Name]
		return isListed && entry.Outside == "" && (!c.isInGroup() || !t.hasTag(name))
	})
	err := ForEach(ctx, c.cfg.Job, inside, func(ctx context.Context, t Target) error {
		return t.Table.Retag(ctx, func(h *history.History) {
			snapshot, err := t.Table.SnapshotOf(saved[t.Name].Version)
			if err != nil {
				c.cfg.Job.Log.Warn("a table does not get the tag", "target", t.Name, "tag", name, "cause", err)
				return
			}
			setAutomaticTag(h, name, snapshot, c.cfg.Job.Tagging)
		})
	})
	if err != nil {
		return err
	}
	c.tagged = state.Tags{Through: tags.Through}
	return c.cfg.Record.Save(ctx, func(record *state.Record) { record.Tags = c.tagged })
}

func setAutomaticTag(h *history.History, name string, snapshot *table.Snapshot, tagging config.Tagging) {
	h.SetTag(name, snapshot, tagging.Retain)
	automatic := filter(h.Refs(table.TagRef), func(tag string) bool {
		_, err := time.Parse(tagging.Layout, tag)
		return err == nil
	})
	for ; tagging.Keep > 0 && len(automatic) > tagging.Keep; automatic = automatic[1:] {
		h.RemoveRef(automatic[0])
	}
}
