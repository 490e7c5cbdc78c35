package route

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"lakesync/actions/engine/derive/cascade"
	"lakesync/actions/engine/derive/omission"
	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/state"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/schema"
)

// Apply transforms some changes, and buffers the result in the target and its side tables.
func (r *Route) Apply(changes cdc.Changes) error {
	if changes.Ahead != nil {
		r.ahead = changes.Ahead
	}
	if len(changes.Ops) == 0 {
		return nil
	}
	t, stage := r.Target, r.Stage()
	if err := plan.CheckAppendable(t.set.job, stage.Table, stage.Layout, changes.Ops); err != nil {
		return err
	}
	out, err := stage.Changes(changes)
	if err != nil {
		return r.explainRowError(err)
	}
	t.rejects.Rejected += int64(len(out.Rejected) + len(out.Incomplete))
	t.rejects.Rows += t.counters.Changed(changes.Ops)
	r.received = true
	r.noteMissing(changes)
	if r.mayMissDeletes(changes) {
		r.suspect(cascade.AnyColumn)
	}
	if err := t.Changelog.Add(r.origin(), r.table.Schema(), changes); err != nil {
		return err
	}
	if err := t.deadLetters.AddLogged(r.Source.Cursor, out, changes.Commits); err != nil {
		return err
	}
	if out.Columns == nil {
		return nil
	}

	if t.history != nil {
		if err := t.history.Add(r.Source.Cursor, out); err != nil {
			return err
		}
		// The target never gets these changes if the new copy is given up, as it is when the table is dropped.
		if r.flags.Staged {
			t.history.Outdate(time.UnixMicro(slices.Max(out.Times)))
		}
	}
	if err := r.capture(out); err != nil {
		return err
	}
	columns, err := r.withDeletions(stage.Layout, out)
	if err != nil {
		return err
	}
	branch := r.branch()
	var during *lakehouse.Copy
	if r.copy != nil {
		during = r.copy.lake
		r.copy.observe(out)
	}
	return t.set.buffer.Write(batches.Weight(batches.ColumnsSize(out.Columns)), func() error {
		branch.Apply(columns, out.Deleted, during)
		return nil
	})
}

func (r *Route) explainRowError(err error) error {
	if _, ofRow := errors.AsType[*schema.RowError](err); !ofRow || !r.Source.CanCopy() {
		return err
	}
	return fmt.Errorf("%w\nthe log keeps that value, so correct the row at the source and then run once with --recopy %s; or pass --on_bad_row dead_letter to set such rows aside",
		err, schema.ShellPattern(r.Target.Name))
}

// mayMissDeletes reports whether the target finds the rows that some changes delete by values which the log may have wrong.
func (r *Route) mayMissDeletes(changes cdc.Changes) bool {
	table := r.table.Schema()
	if table.UnsureInDeletes == nil || r.Target.keepsDeleted() || !slices.Contains(changes.Ops, cdc.Delete) {
		return false
	}
	isUnsure := func(name string) bool { return slices.Contains(table.UnsureInDeletes, name) }
	for place, identifies := range r.projection.Identity() {
		if column := table.Columns[place]; identifies && (isUnsure(column.Name) || slices.ContainsFunc(column.Inputs, isUnsure)) {
			return true
		}
	}
	return false
}

// noteMissing keeps the route incomplete until the rows that still lack values have come whole, unless the user accepts rejected rows.
func (r *Route) noteMissing(changes cdc.Changes) {
	if r.Target.set.job.Shape.RejectUnconvertible || len(changes.Omissions) == 0 && r.missing.IsZero() {
		return
	}
	var key []string
	for place, identifies := range r.projection.Identity() {
		if identifies && r.branch().Layout().Mode == schema.Upsert {
			key = append(key, r.table.Schema().Columns[place].Name)
		}
	}
	r.missing.Observe(r.table.Schema(), key, changes)
}

// ExplainMissing says which rows of an incomplete route are missing, or returns "".
func (r *Route) ExplainMissing() string {
	if r.missing.IsZero() {
		return ""
	}
	return r.missing.Explain(r.Target.Name, state.DeadLetterTable)
}

// EarlierRows returns where the values are found that a stream's messages leave out.
func (r *Route) EarlierRows() omission.Target {
	return omission.Target{Rows: r.branch(), Projection: r.projection, KeepsDeleted: r.Target.set.job.Lake.IgnoreDeletes}
}

// TruncateBefore is for changes that follow a truncation in their first transaction.
func (r *Route) TruncateBefore(ctx context.Context, changes cdc.Changes) error {
	t, origin, at := r.Target, r.origin(), r.logTime()
	origin.Position = changes.Ahead // all that tells of the transaction if its rows are left out
	if len(changes.Ops) > 0 {
		at = time.UnixMicro(changes.Times[0])
	}
	if len(changes.Commits) > 0 {
		origin.Position = changes.Commits[0]
	}
	if err := t.Changelog.AddEvent(origin, cdc.Event{Kind: cdc.Truncated}, at); err != nil {
		return err
	}
	if err := r.truncate(ctx, at); err != nil {
		return err
	}
	if err := t.promote(ctx); err != nil {
		return err
	}
	return t.updateHistory(ctx, at)
}

func (r *Route) truncate(ctx context.Context, at time.Time) error {
	t, job := r.Target, r.Target.set.job
	if t.ignoresRemovals() {
		job.Log.Info("the table was truncated, and its target keeps the rows", "table", r.label)
		t.diverge(true)
		t.outgrown = t.diverged
		return nil
	}
	job.Log.Info("the table was truncated", "table", r.label)
	// Whatever the table holds from now on comes through the log.
	r.endCopy()
	r.missing = omission.Missing{}
	r.flags.Partial = false
	if !r.flags.Staged {
		t.Table.KeepHead()
	}
	return r.branch().Delete(ctx, r.projection.Marks(), lakehouse.DeletionAt(r.projection, at))
}
