package route

import (
	"context"
	"maps"
	"slices"

	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// A table that is renamed to a name with another target takes its rows along. Its new route begins like any other,
// with a copy as of the rename, so whatever is committed meanwhile is right. Receive then puts the old target's rows in place of that copy.

// Move is a renamed table's rows, as its former target had them at the rename.
type Move struct {
	// Found is the table under its new name.
	Found cdc.Found

	from        string
	rows        lakehouse.FrozenRows
	stored      schema.StoredRows
	lastCascade cdc.Position
}

// MoveOf returns nil unless the lake has all that a copy of a renamed table would give. It precedes the handling of the rename's events.
func (s *Source) MoveOf(ctx context.Context, rename cdc.Rename, events []cdc.Event) (_ *Move, err error) {
	r := s.renamedRoute(rename.From, events)
	if r == nil || !rename.Intact || rename.CascadesMissed || !r.hasAllRows() {
		return nil, nil
	}
	t, job, old := r.Target, r.Target.set.job, r.table.Schema()
	if job.Naming.Target(rename.To) == t.Name || !job.Shape.Mapping.SurvivesRename(old, rename.To) {
		return nil, nil
	}
	table, err := r.renamed(rename)
	if err != nil || !slices.Equal(table.Schema().Excluded, old.Excluded) {
		return nil, err
	}
	if hadAny, err := t.deadLetters.EverHadAny(ctx); hadAny || err != nil {
		return nil, err
	}
	main := t.Table.Main()
	move := &Move{
		Found: cdc.Found{Table: table, Since: s.Cursor.Applied()}, from: r.label,
		stored: schema.StoredRows{Layout: main.Layout(), Table: old, Recipe: t.mainRecipe}, lastCascade: r.lastCascade(),
	}
	move.rows, err = main.FreezeRows(ctx)
	return move, err
}

// hasAllRows reports whether the main branch holds the rows of the route's table, and nothing else.
func (r *Route) hasAllRows() bool {
	t := r.Target
	isWhole := r.IsLive() && !r.flags.Partial && !t.Table.Trimmed() && !t.hasTombstones()
	return isWhole && len(t.routes) == 1 && t.isSettled() && t.checkRowForRow(r.branch().Layout()) == nil
}

// canReceive reports whether a Move could stand in for a copy of the route.
func (r *Route) canReceive() bool {
	t, layout := r.Target, r.branch().Layout()
	// Only a copy shows which of the target's own rows are gone.
	return t.checkRowForRow(layout) == nil && !r.projection.MayReject() && layout.Tombstones == nil
}

// Receive ends the copy of a route that has just begun with a move's table, if the move's rows will do instead.
// The target has to exist by now. Its files follow in Set.FinishSmallRewrites, or in the background.
func (r *Route) Receive(ctx context.Context, move *Move) error {
	t, job := r.Target, r.Target.set.job
	if r.table != move.Found.Table || r.copy == nil {
		return nil
	}
	layout := r.branch().Layout()
	migration, err := job.Shape.Migrate(r.described(), move.stored, schema.RowChange{}, layout)
	isAlone := !t.IsBeingRewritten() && !slices.ContainsFunc(t.routes, func(other *Route) bool { return other != r && other.awaitsCopy() })
	if err != nil || !isAlone || !r.canReceive() || t.set.underivable[t.Name] != nil {
		t.gaveUpDeriving = true
		job.Log.Info("copying the renamed table, since its earlier target's rows do not fit", "table", r.label, "from", move.from)
		return nil //nolint:nilerr // the copy goes on
	}
	job.Log.Info("moving the rows of a renamed table", "table", r.label, "from", move.from)
	conversion := lakehouse.Conversion{Convert: migration.Convert}
	// The working table's rows have the times at which the tool copied them.
	if move.stored.Table.Name.Original() == r.Name() {
		conversion.Kept, err = t.Table.Main().KeepField(ctx, job.Shape.TimeField(), layout)
		if err != nil {
			return err
		}
	}
	r.endCopy()
	r.cascades.last = move.lastCascade
	if err := t.promote(ctx); err != nil {
		return err
	}
	t.Table.Main().BeginImport(move.rows, conversion)
	return nil
}

// MayBeRenamed reports whether the source no longer lists some table whose rows could follow it to another name.
func (s *Source) MayBeRenamed(listed []schema.Name) bool {
	unlisted := maps.Clone(s.byName)
	for _, name := range listed {
		delete(unlisted, name)
	}
	return slices.ContainsFunc(slices.Collect(maps.Values(unlisted)), func(r *Route) bool { return !r.Name().IsWorking() && r.hasAllRows() })
}
