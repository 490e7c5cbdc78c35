package route

import (
	"context"
	"slices"

	"lakesync/schema"
)

// promote moves the staged rows to the main branch, once every staged copy is complete.
func (t *Target) promote(ctx context.Context) error {
	if t.Table.Staging() == nil {
		return nil
	}
	staged := t.staged()
	if slices.ContainsFunc(staged, func(r *Route) bool { return r.copy != nil || !r.Source.CanCopy() && !r.Source.Cursor.IsCurrent() }) {
		return nil
	}
	if len(staged) == 0 || t.set.job.Lake.ReadOnly {
		t.Table.DropStaging()
		t.replacing, t.dropsTombstones = false, false
		return nil
	}
	if err := t.buryMissing(ctx); err != nil {
		return err
	}
	if err := t.clearMain(ctx); err != nil {
		return err
	}
	for _, r := range staged {
		r.flags.Staged, r.flags.Requested = false, false
	}
	t.outgrown = t.outgrown && !t.replacing
	t.replacing, t.dropsTombstones, t.mainRecipe = false, false, t.recipe
	t.recopies++
	t.Table.KeepHead()
	return t.Table.Promote(ctx, t.outlastsCopies() && t.Table.Main().Layout().Mode != schema.Append)
}

// clearMain removes the rows that the staged ones replace, and gives a new layout those of the dropped shards.
func (t *Target) clearMain(ctx context.Context) error {
	main, staging := t.Table.Main(), t.Table.Staging()
	switch {
	case t.replacing:
		conversions, err := t.conversions(main.Layout(), t.mainRecipe, staging.Layout(), func(r *Route) bool { return !r.IsLive() && !r.flags.Staged })
		if err == nil && len(conversions) > 0 {
			err = staging.Import(ctx, main, t.set.job.BufferBytes/2, conversions...)
		}
		if err != nil {
			return err
		}
		return main.Remove(ctx, nil)
	case t.outlastsCopies():
		return nil
	}
	for _, r := range t.staged() {
		if err := main.Remove(ctx, r.stagedMarks()); err != nil {
			return err
		}
	}
	return nil
}

func (r *Route) stagedMarks() schema.Marks {
	layout := r.Target.Table.Staging().Layout()
	return layout.Labels(r.Target.recipe, r.Name(), r.label).InKey(layout)
}

// removeStaged drops what a route has in the staging branch.
func (r *Route) removeStaged(ctx context.Context) error {
	if !r.flags.Staged {
		return nil
	}
	r.flags.Staged = false
	return r.Target.Table.Staging().Remove(ctx, r.stagedMarks())
}
