package route

import (
	"context"
	"fmt"
	"slices"

	"lakesync/actions/engine/backfill"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/transform"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// Copy is the copy of one route, while it lasts.
type Copy struct {
	Splits *backfill.Copy[*Chunk]
	// Low is the low watermark of all chunks: where the log began to be watched for this copy.
	Low cdc.Position
	// IsMultiset means that the target has no key by which the log could win, so the table is read whole and counted.
	IsMultiset bool
	// lake notes the keys that the log deletes, and drops them from the chunks.
	lake *lakehouse.Copy
}

// Copy returns the one under way, or nil.
func (r *Route) Copy() *Copy { return r.copy }

func (r *Route) copyable() cdc.Copyable { return r.table.(cdc.Copyable) }

// beginCopy goes on from a state, in place of any copy under way.
func (r *Route) beginCopy(ctx context.Context, from state.Copy) error {
	r.endCopy()
	rows, bytes, err := r.copyable().Estimate(ctx)
	if err != nil {
		return fmt.Errorf("estimate the size of %s: %w", r.label, err)
	}
	t := r.Target
	r.copy = &Copy{
		Splits: backfill.NewCopy[*Chunk](from, t.set.job.NewSizer(rows, bytes, from.Rows).ForFiles()), Low: r.position,
		IsMultiset: r.branch().Layout().Mode == schema.Multiset, lake: r.branch().BeginCopy(t.keysRepeat),
	}
	if r.Source.Cursor.Passed(r.position) {
		r.copy.Low = r.Source.Cursor.Applied()
	}
	r.flags.Partial = false
	t.set.copying = append(t.set.copying, r)
	t.counters.CopyBegan()
	return nil
}

// endCopy stops the route's copy, complete or not.
func (r *Route) endCopy() {
	r.stoppedCopy = nil
	if r.copy == nil {
		return
	}
	r.copy.Splits.Reread()
	r.copy.lake.End()
	r.copy = nil
	set := r.Target.set
	set.copying = where(set.copying, func(other *Route) bool { return other != r })
}

// observe tells the count of a multiset of changes from the log.
func (c *Copy) observe(out transform.Output) {
	if !c.IsMultiset {
		return
	}
	for _, split := range c.Splits.Started() {
		if chunk := split.Chunk; chunk.tally != nil {
			chunk.tally.Observe(keyindex.Append(nil, chunk.Stage.Layout.KeyColumns(out.Columns)), out.Deleted, out.Commits)
		}
	}
}

// AddChunks gives the target the chunks that the log has passed. The last one ends the copy.
func (r *Route) AddChunks(ctx context.Context) error {
	t, c, log := r.Target, r.copy, r.Source.Cursor
	for split := c.Splits.Take(log.Passed); split != nil; split = c.Splits.Take(log.Passed) {
		if err := r.addChunk(ctx, split); err != nil {
			return fmt.Errorf("add copied rows to %s: %w", t.Table, err)
		}
	}
	if !c.Splits.IsComplete() {
		return nil
	}
	t.set.job.Log.Debug("copied the table", "table", r.label, "rows", c.Splits.Rows())
	r.endCopy()
	if !slices.ContainsFunc(t.routes, (*Route).awaitsCopy) {
		t.counters.CopyEnded()
		t.rejects.Whole = t.rejects.Rows >= c.Splits.Rows()
	}
	return t.promote(ctx)
}

func (r *Route) addChunk(ctx context.Context, split *backfill.Split[*Chunk]) error {
	t := r.Target
	t.rejects.Rows += split.Rows
	t.rejects.Rejected += split.Chunk.rejected
	for _, letters := range split.Chunk.deadLetters {
		if err := t.deadLetters.AddCopied(ctx, letters, r.Source.Cursor.Applied()); err != nil {
			return err
		}
	}
	return r.copy.lake.Add(ctx, split.Chunk.files)
}
