package route

import (
	"context"
	"slices"

	"lakesync/actions/engine/derive/cascade"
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
	isSettled := r.IsLive() && !r.awaitsCopy() && r.flags.Doubt == cascade.NoDoubt && r.ahead == nil && !r.flags.Partial
	return isSettled && len(t.routes) == 1 && t.isMirror() && t.Table.Staging() == nil && !t.Table.Trimmed() && !t.keysRepeat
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
	if err != nil || len(t.routes) > 1 || !t.isMirror() || job.KeepsDeleted(layout) || t.keysRepeat || r.projection.MayReject() || t.set.underivable[t.Name] != nil {
		delete(t.set.underivable, t.Name)
		job.Log.Info("copying the renamed table, since its earlier target's rows do not fit", "table", r.label, "from", move.from)
		return nil //nolint:nilerr // the copy goes on
	}
	job.Log.Info("moving the rows of a renamed table", "table", r.label, "from", move.from)
	r.endCopy()
	r.cascades.last = move.lastCascade
	if err := t.promote(ctx); err != nil {
		return err
	}
	t.Table.Main().BeginImport(move.rows, lakehouse.Conversion{Convert: migration.Convert})
	return nil
}

// MayBeRenamed reports whether the source no longer lists some table whose rows could follow it to another name.
func (s *Source) MayBeRenamed(listed []schema.Name) bool {
	isListed := map[schema.Name]bool{}
	for _, name := range listed {
		isListed[name] = true
	}
	return slices.ContainsFunc(s.routes, func(r *Route) bool { return !isListed[r.Name()] && r.hasAllRows() })
}
