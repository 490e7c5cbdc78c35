package rowhistory

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/actions/engine/state"
	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/catalog"
	"lakesync/schema"
)

// Table is a history in the lake.
type Table struct {
	*lakehouse.Table
	// Stored is its state, as the next commit is to have it.
	Stored state.History
	// memory is about what a comparison, or the versions of a round, may take.
	memory int64
}

// OpenTable opens the history of a target, whether it exists yet or not. It fails if another table has the name.
func OpenTable(ctx context.Context, lake *lakehouse.Lake, target string, memory int64) (*Table, error) {
	table, err := lake.OpenTable(ctx, target+state.HistorySuffix)
	if err != nil && !errors.Is(err, catalog.ErrNotIceberg) {
		return nil, err
	}
	if err == nil {
		t := &Table{Table: table, Stored: state.DecodeHistory(table.State()), memory: memory}
		if !t.Exists() || t.Stored.Kind == state.HistoryKind {
			t.Stored.Kind = state.HistoryKind
			return t, nil
		}
	}
	return nil, fmt.Errorf("cannot write the history of %s into %s: another table has that name; rename or remove it", target, lake.FullName(target+state.HistorySuffix))
}

func (t *Table) layout() schema.History {
	h := schema.History{FieldOf: t.Stored.FieldOf}
	if t.Main() != nil {
		h.Layout = t.Main().Layout()
	}
	return h
}

// forgetUnknownFields leaves the fields that a target has never committed to be matched by their names. Their ids may go to others.
func (t *Table) forgetUnknownFields(target *lakehouse.Table) {
	isSame := target.Exists() && t.Stored.Target == target.Version().Table
	t.Stored.FieldOf = maps.Clone(t.Stored.FieldOf)
	maps.DeleteFunc(t.Stored.FieldOf, func(id, _ schema.FieldID) bool { return !isSame || id > target.LastCommittedFieldID() })
}

// Follows reports whether the history has the layout that one of its target calls for.
func (t *Table) Follows(target *schema.Layout) bool {
	next := t.layout().Follow(target, t.LastFieldID(), "").Next
	return t.Main() != nil && next.Layout.Equal(t.Main().Layout()) && maps.Equal(next.FieldOf, t.Stored.FieldOf)
}

// follow changes the layout, and reports whether that calls for a comparison. label is as in schema.History.Follow.
func (t *Table) follow(ctx context.Context, target *schema.Layout, label string) (mayDiffer bool, err error) {
	change := t.layout().Follow(target, t.LastFieldID(), label)
	switch next := change.Next.Layout; {
	case t.Main() == nil:
		err = t.Define(next)
	case change.Convert != nil:
		err = t.Main().Convert(ctx, next, lakehouse.Conversion{Convert: change.Convert})
	case !next.Equal(t.Main().Layout()):
		err = t.Main().Evolve(ctx, next)
	}
	t.Stored.FieldOf = change.Next.FieldOf
	return change.MayDiffer, err
}

// Target is what a history is compared with.
type Target struct {
	Table *lakehouse.Table
	// Projections are those of its source tables.
	Projections []*schema.Projection
	// Position spells where it stands.
	Position string
}

// withVersioner gives the history the versions that use makes. layout is the one in which the target gets its rows.
func (t *Table) withVersioner(layout *schema.Layout, projections []*schema.Projection, onlyCounts bool, use func(*versioner) error) (Differences, error) {
	editor, err := t.Main().NewEditor()
	if err != nil {
		return Differences{}, err
	}
	v := &versioner{layout: t.Main().Layout(), editor: editor, memory: t.memory / 2, onlyCounts: onlyCounts}
	defer v.close()
	for field, place := range t.layout().Places(layout) {
		if place >= 0 && !slices.ContainsFunc(projections, func(p *schema.Projection) bool { return p.IsVolatile(field) }) {
			v.compared = append(v.compared, place)
		}
	}
	if err := use(v); err != nil {
		return v.counts, err
	}
	err = v.finish()
	return v.counts, err
}

// Differences compares the current versions with a target's rows, which are under a layout that the history follows.
func (t *Table) Differences(ctx context.Context, target Target) (Differences, error) {
	return t.compare(ctx, target, time.Time{}, true)
}

// Mend is Differences, and gives each row that differs a version from some time on.
func (t *Table) Mend(ctx context.Context, target Target, at time.Time) (Differences, error) {
	return t.compare(ctx, target, at, false)
}

func (t *Table) compare(ctx context.Context, target Target, at time.Time, onlyCounts bool) (Differences, error) {
	main := target.Table.Main()
	if err := main.Flush(ctx); err != nil {
		return Differences{}, err
	}
	parts, err := target.Table.Parts()
	if err != nil {
		return Differences{}, err
	}
	return t.withVersioner(main.Layout(), target.Projections, onlyCounts, func(v *versioner) error {
		for _, part := range parts {
			err := part.Read(ctx, func(columns []arrow.Array) error {
				changes, err := t.asChanges(main.Layout(), columns, at, target.Position)
				if changes == nil {
					return err
				}
				return v.apply(ctx, changes)
			})
			if err != nil {
				return err
			}
		}
		if target.Table.Trimmed() { // the source may still have the rows that an action has removed
			return nil
		}
		return v.endUnfound(ctx, at.UnixMicro())
	})
}

// asChanges returns the changes that would insert those of a target's rows which are no tombstones, or nil.
func (t *Table) asChanges(layout *schema.Layout, columns []arrow.Array, at time.Time, position string) ([]arrow.Array, error) {
	isTombstone := layout.IsTombstone(columns)
	columns = batches.Select(columns, func(row int) bool { return !isTombstone(row) })
	if columns == nil {
		return nil, nil
	}
	values, err := t.layout().Values(layout, columns)
	if err != nil {
		return nil, err
	}
	stamps := newStamps(columns[0].Len())
	for range columns[0].Len() {
		stamps.addChange(0, at.UnixMicro(), false, position)
	}
	return stamps.finish(values), nil
}
