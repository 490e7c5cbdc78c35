package engine

import (
	"context"
	"slices"

	"lakesync/schema"
)

// promote shows the staged rows, once every staged copy is complete.
func (r *run) promote(ctx context.Context, t *target) error {
	staged := t.staged()
	if t.table.Staging() == nil || slices.ContainsFunc(staged, func(sh *shard) bool { return sh.copy != nil || sh.isReplaying() }) {
		return nil
	}
	t.changed = true
	if len(staged) == 0 || r.Lake.ReadOnly {
		t.table.DropStaging()
		t.replacing = false
		return nil
	}
	if err := r.clearMain(ctx, t); err != nil {
		return err
	}
	for _, sh := range staged {
		sh.Staged, sh.Requested = false, false
	}
	t.outgrown, t.replacing, t.recopies, t.mainRecipe = t.outgrown && !t.replacing, false, t.recopies+1, t.recipe
	t.table.KeepHead()
	return t.table.Promote(ctx, r.outlastsCopies(t) && t.table.Main().Layout().Mode != schema.Append)
}

// clearMain removes the rows that the staged ones replace, and gives a new layout those of the dropped shards.
func (r *run) clearMain(ctx context.Context, t *target) error {
	main, staging := t.table.Main(), t.table.Staging()
	switch {
	case t.replacing:
		conversions, err := r.conversions(t, main.Layout(), t.mainRecipe, staging.Layout(), func(sh *shard) bool { return sh.Detached && !sh.Staged })
		if err != nil {
			return err
		}
		if len(conversions) > 0 {
			if err := staging.Import(ctx, main, r.BufferBytes/2, conversions...); err != nil {
				return err
			}
		}
		return main.Remove(ctx, nil)
	case r.outlastsCopies(t):
		return nil
	}
	for _, sh := range t.staged() {
		if err := main.Remove(ctx, sh.stagedMarks()); err != nil {
			return err
		}
	}
	return nil
}

func (sh *shard) stagedMarks() schema.Marks {
	layout := sh.target.table.Staging().Layout()
	return layout.Labels(sh.target.recipe, sh.name(), sh.label).InKey(layout)
}

// removeStaged drops what a shard has in the staging branch.
func (sh *shard) removeStaged(ctx context.Context) error {
	if !sh.Staged {
		return nil
	}
	sh.Staged = false
	return sh.target.table.Staging().Remove(ctx, sh.stagedMarks())
}
