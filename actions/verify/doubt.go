package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"lakesync/actions/engine/derive/cascade"
	"lakesync/actions/engine/observe"
	"lakesync/cdc"
	"lakesync/schema"
)

// A cascade that cannot be worked out leaves a route in doubt. Its sync then compares the table with the source,
// and mends just those kinds of difference that the doubt explains. So these do not last if the sync has done so
// since low, whatever their cause. All others are real.

// parentChanges is what a route knows of the changes that may cascade to it.
type parentChanges struct {
	// lastParent is the transaction of the latest, and lastParentUpdate that of the latest that is no delete.
	lastParent, lastParentUpdate cdc.Position
	doubt                        cascade.Doubt
	// doubted counts the differing rows that the doubt explains.
	doubted int64
	// comparesAll means that the sync compares all columns once references may have changed.
	comparesAll bool
}

var (
	errDoubted  = errors.New("its differences may come from cascades that only its sync can follow")
	errCaughtUp = errors.New("the sync has got past the cascades that kept the comparison from a verdict")
)

// noteParents reports whether any of a batch's parent changes are new to the route, and of one of its ancestors.
func (f *route) noteParents(parents []cdc.ParentChanges) (reached bool) {
	var last, lastUpdate int64
	for _, p := range parents {
		isAncestor := slices.ContainsFunc(f.Definition.Schema().ForeignKeys, func(key schema.ForeignKey) bool { return key.Parent == p.Table })
		if !isAncestor || f.at.Covers(p.Commits[len(p.Commits)-1]) {
			continue
		}
		for i, sequence := range p.Sequence {
			if sequence > last {
				last, f.lastParent = sequence, p.Commits[i]
			}
			if sequence > lastUpdate && !p.Deleted[i] {
				lastUpdate, f.lastParentUpdate = sequence, p.Commits[i]
			}
		}
	}
	return last > 0
}

func (t *table) hasParentChanges() bool {
	return slices.ContainsFunc(t.routes, func(f *route) bool { return f.lastParent != nil })
}

func (t *table) isInDoubt() bool {
	return slices.ContainsFunc(t.routes, func(f *route) bool { return f.doubt != cascade.NoDoubt })
}

// divideFields takes a computed field for one that cascades update, if they update any.
func (t *table) divideFields() {
	unchanged := map[schema.FieldID]bool{}
	updated := map[schema.FieldID]bool{}
	for _, f := range t.routes {
		if updatedColumns(f.Table) == nil {
			continue
		}
		compared := cascade.Stored{Table: f.Table, Branch: t.snapshot.Table.Main(), Projection: f.Projection}.ColumnsToCompare(cascade.ReferencesChanged)
		f.comparesAll = !slices.Contains(compared, false)
		for i, column := range f.Projection.Stored() {
			if compared[i] {
				updated[column.Field.ID] = true
			} else {
				unchanged[column.Field.ID] = true
			}
		}
	}
	for _, place := range t.snapshot.Compared {
		id := t.snapshot.Layout.Fields[place].ID
		if len(updated) == 0 || unchanged[id] && !updated[id] {
			t.fixedFields = append(t.fixedFields, place)
		} else {
			t.updatedFields = append(t.updatedFields, place)
		}
	}
}

// updatedColumns names those that a table's foreign keys can assign to.
func updatedColumns(table *schema.Table) (columns []string) {
	for _, key := range table.OwnForeignKeys() {
		if key.OnDelete == schema.SetNull || key.OnUpdate != schema.NoAction {
			columns = append(columns, key.Columns...)
		}
	}
	return columns
}

// doubtExplains reports whether the route's sync mends a difference when it ends the route's doubt.
func (f *route) doubtExplains(k *tally, kind Kind) bool {
	switch f.doubt {
	case cascade.NoDoubt:
		return false
	case cascade.RowsRemoved:
		return kind == Extra
	case cascade.ReferencesChanged:
		return kind == Extra || f.comparesAll || kind == Changed && k.fixedMatched && k.expected == 1
	default:
		return true
	}
}

// settleDoubts waits for the sync to get past the cascades that explain some of a table's differences.
func (c *comparison) settleDoubts(ctx context.Context, t *table) error {
	doubted := slices.DeleteFunc(slices.Clone(t.routes), func(f *route) bool { return f.doubted == 0 })
	if len(doubted) == 0 {
		return nil
	}
	var latest *observe.Snapshot
	err := c.awaitSync(ctx, t, func() (err error) {
		latest, err = c.observer.Latest(ctx, t.check.Target)
		if err == nil {
			err = t.checkSame(latest)
		}
		if err != nil {
			return err
		}
		for _, f := range doubted {
			if latest.IgnoredCascades || f.lastParent != nil && !latest.Routes[f.place].Position.Covers(f.lastParent) {
				return errDoubted
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, f := range doubted {
		if wasCompared(latest.Routes[f.place], f.doubt, c.low[f.Source]) {
			t.counts.Rewritten += f.doubted
			continue
		}
		if t.check.waitingSince.IsZero() {
			t.check.waitingSince = time.Now()
		} else if time.Since(t.check.waitingSince) > c.RetryFor {
			return fmt.Errorf("%w, and those have not paused in %s", errDoubted, c.RetryFor)
		}
		return errCaughtUp
	}
	return nil
}

// wasCompared reports whether the sync has ended a doubt, or a greater one, at a position past low.
func wasCompared(f *observe.Route, doubt cascade.Doubt, low cdc.Position) bool {
	for ended, position := range f.Compared {
		if ended >= doubt && position.Covers(low) && !low.Covers(position) {
			return true
		}
	}
	return false
}
