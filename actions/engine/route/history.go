package route

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/rowhistory"
	"lakesync/cdc/logreader"
	"lakesync/schema"
)

// wantsHistory reports whether the job keeps every version of the target's rows.
func (t *Target) wantsHistory() bool {
	return slices.ContainsFunc(t.routes, func(r *Route) bool { return t.set.job.HasHistory(r.Name()) })
}

// openHistory writes nothing. others names all targets of the job.
func (t *Target) openHistory(ctx context.Context, others []string) error {
	if !t.wantsHistory() {
		return nil
	}
	if err := schema.CheckHistory(t.receivingLayout(), t.Table.String()); err != nil || t.history != nil {
		return err
	}
	if name := rowhistory.Name(t.Name); slices.Contains(others, name) {
		return schema.Usagef("%s would be both a target and the history of %s; give that target another name with --table_mapping", name, t.Name)
	}
	table, err := rowhistory.OpenTable(ctx, t.set.lake, t.Name, t.set.job.BufferBytes/2)
	if err != nil {
		return err
	}
	reached, err := t.set.SideTables.RestoreReached(table.Stored.Through)
	if err != nil {
		return err
	}
	at := rowhistory.CommittedTime(t.Table, t.set.progress.Notes(), t.logTime())
	t.history, err = rowhistory.Open(table, t.set.buffer, reached, t.Table, t.comparisons, at)
	// The target may not get the same changes as last time: a cascade that was then in doubt may now be worked out.
	if err == nil && t.isBehindHistory() {
		t.history.OutdateOnce(at)
	}
	return err
}

// receivingLayout returns the layout in which the target gets the log's changes.
func (t *Target) receivingLayout() *schema.Layout {
	if t.replacing {
		return t.Table.Staging().Layout()
	}
	return t.Table.Main().Layout()
}

// logTime returns when the sources were where the target's logs stand. It takes the earliest, so that no change which is yet to come is earlier.
func (t *Target) logTime() time.Time {
	return slices.MinFunc(t.routes, func(a, b *Route) int { return a.logTime().Compare(b.logTime()) }).logTime()
}

// logTime returns when the source was where the route's log stands, as far as that has told.
func (r *Route) logTime() time.Time {
	switch at := r.Source.Cursor.Time(); {
	case !at.IsZero():
		return at
	case r.Target.history != nil:
		return r.Target.history.Opened()
	}
	return time.Now()
}

func (t *Target) logs() (logs []*logreader.Cursor) {
	for _, r := range t.routes {
		if !slices.Contains(logs, r.Source.Cursor) {
			logs = append(logs, r.Source.Cursor)
		}
	}
	return logs
}

// isBehindHistory reports whether the target has yet to get changes that its history has.
func (t *Target) isBehindHistory() bool {
	return t.history != nil && slices.ContainsFunc(t.Live(), func(r *Route) bool { return t.history.IsAheadOf(r.Source.Cursor, r.reached()) })
}

// UpdateHistories follows any change to the routes, once the new targets exist and the small rewrites are done. It precedes the next changes from a log.
// at is the time of the events that have changed the routes, or zero at a start.
func (s *Set) UpdateHistories(ctx context.Context, at time.Time) error {
	for _, t := range s.Targets() {
		if err := t.updateHistory(ctx, cmp.Or(at, t.logTime())); err != nil {
			return retry.ForTarget(t.Name, err)
		}
	}
	return nil
}

// updateHistory has the history follow the target's layout, and whatever has changed its rows at some time without a change in the log.
func (t *Target) updateHistory(ctx context.Context, at time.Time) error {
	h := t.history
	if h == nil {
		return nil
	}
	shape := rowhistory.Shape{Layout: t.receivingLayout(), Label: t.routes[0].label}
	for _, r := range t.Live() {
		shape.Projections = append(shape.Projections, r.projection)
	}
	if err := h.Follow(ctx, shape, at); err != nil {
		return fmt.Errorf("change the columns of %s: %w", h.Table(), err)
	}
	h.NoteBulkChanges(t.Table.Main(), at)
	if !h.IsStale() || !t.hasAllRows() || t.isBehindHistory() {
		return nil
	}
	differences, err := h.Refresh(ctx, rowhistory.Target{Table: t.Table, Projections: shape.Projections, Position: t.spell((*Route).reached)})
	if err != nil {
		return fmt.Errorf("compare %s with %s: %w", h.Table(), t.Table, err)
	}
	t.set.job.Log.Debug("compared the history with its target", "target", t.Table, "differing", differences.Total())
	return nil
}

// historyComparisons is as state.Target.Comparisons.
func (t *Target) historyComparisons() int64 {
	switch {
	case t.history != nil:
		return t.history.Comparisons()
	case t.wantsHistory(): // which is yet to be opened
		return t.comparisons
	}
	return 0
}
