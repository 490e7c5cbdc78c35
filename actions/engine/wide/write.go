package wide

import (
	"context"
	"fmt"
	"slices"

	"lakesync/cdc"
	"lakesync/lakehouse/keyindex"
)

// Step gives the table what the captured changes do to it.
func (t *Table) Step(ctx context.Context) (err error) {
	defer t.dropCaptured()
	if len(t.pending) == 0 {
		return nil
	}
	t.hasMoved = true
	transactions := number(t.pending)
	s := &step{
		plan: t.plan, inputs: inputsOf(t.plan, t.branches), timelines: make([]*timeline, len(t.branches)), wide: t.branch(),
		batchBytes: t.cfg.Job.BufferBytes / 8, eachMoment: t.keepsChanges(), isBuilt: t.isBuilt,
		emit: func(ctx context.Context, before, after joined, at []moment) error {
			return t.write(ctx, before, after, func(row int) *transaction { return transactions[at[row]-1] })
		},
	}
	for place := 0; place < len(s.inputs) && err == nil; place++ {
		s.timelines[place], err = newTimeline(ctx, s.inputs[place], t.captured[place])
		t.captured[place] = nil
	}
	if err == nil {
		err = s.run(ctx)
	}
	if err != nil {
		return fmt.Errorf("join the changes for %s: %w", t.Lake, err)
	}
	return nil
}

func (t *Table) keepsChanges() bool { return t.history != nil || t.changelog.IsOn() }

// ShowsOrder reports whether the order of the inputs' changes among each other makes a difference, and not only their outcome.
func (t *Table) ShowsOrder() bool { return t.keepsChanges() || t.plan != nil && t.plan.HasLookups() }

func (t *Table) isBuilt(key keyindex.Key) bool {
	build := t.stored.Build
	return build == nil || build.Mends || key.Prefix < build.Next
}

// write takes rows before and after some changes. transactionOf is only for a table with a history or a changelog.
func (t *Table) write(ctx context.Context, before, after joined, transactionOf func(row int) *transaction) error {
	differs := make([]bool, len(after.isPresent))
	var ops []cdc.Op
	for row := range differs {
		if differs[row] = after.differsFrom(before, row); differs[row] {
			ops = append(ops, operation(before.isPresent[row], after.isPresent[row]))
		}
	}
	if ops == nil {
		return nil
	}
	t.counters.Changed(ops)
	if err := t.record(before, after, differs, transactionOf); err != nil {
		return err
	}
	t.branch().Apply(keptColumns(after.columns, differs), negated(kept(after.isPresent, differs)), nil)
	return t.spillIfFull(ctx)
}

func operation(wasPresent, isPresent bool) cdc.Op {
	switch {
	case !wasPresent:
		return cdc.Insert
	case !isPresent:
		return cdc.Delete
	}
	return cdc.Update
}

func negated(mask []bool) []bool {
	mask = slices.Clone(mask)
	for row := range mask {
		mask[row] = !mask[row]
	}
	return mask
}

// spillIfFull bounds the memory of a step, however many rows one change reaches.
func (t *Table) spillIfFull(ctx context.Context) error {
	buffered := t.Lake.Buffered() + t.cfg.SideTables.Buffered()
	if t.history != nil {
		buffered += t.history.Buffered()
	}
	if buffered <= t.cfg.Job.BufferBytes/4 {
		return nil
	}
	if err := t.cfg.SideTables.Flush(); err != nil {
		return err
	}
	return t.Spill(ctx)
}

// Spill moves the rows that wait in memory to the disk.
func (t *Table) Spill(ctx context.Context) error {
	if t.history != nil {
		if err := t.history.Spill(); err != nil {
			return err
		}
	}
	return t.Lake.Flush(ctx)
}
