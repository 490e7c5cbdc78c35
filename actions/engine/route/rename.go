package route

import (
	"context"
	"fmt"
	"slices"

	"lakesync/actions/engine/derive/cascade"
	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/retry"
	"lakesync/cdc"
	"lakesync/schema"
)

// A table that is renamed, and keeps its target, keeps its route: its rows take its new name in the lake, and the
// log is followed under that name. Otherwise the table would be in the target twice, once as a dropped shard and once as a new one.

// Rename moves the routes whose tables a statement has renamed. It returns the events that are left to apply.
func (m *Migration) Rename(ctx context.Context, s *Source, renames []cdc.Rename, events []cdc.Event) ([]cdc.Event, error) {
	type move struct {
		cdc.Rename
		route *Route
	}
	var moves []move
	for _, rename := range renames {
		if r := s.renamedRoute(rename.From, events); r != nil {
			moves = append(moves, move{rename, r})
		}
	}
	// Whatever bore the new names before is gone.
	for _, r := range s.routes {
		if slices.ContainsFunc(renames, func(rename cdc.Rename) bool { return r.wentTo(rename.To) }) {
			r.renamedTo = nil
		}
	}
	// A name is taken only once its route has left it. The routes of a swap stay, and get other rows.
	for {
		i := slices.IndexFunc(moves, func(next move) bool {
			return !slices.ContainsFunc(moves, func(other move) bool { return other.route.Name() == next.To && other.route != next.route })
		})
		if i < 0 {
			return events, nil
		}
		next := moves[i]
		moves = slices.Delete(moves, i, i+1)
		followed, err := m.rename(ctx, next.route, next.Rename)
		if err != nil {
			return nil, retry.ForTarget(next.route.Target.Name, err)
		}
		if followed {
			events = slices.DeleteFunc(events, func(e cdc.Event) bool { return e.Table == next.To })
		}
	}
}

// wentTo reports whether a detached route's table bore a name up to the statement at hand.
func (r *Route) wentTo(name schema.Name) bool {
	return r.renamedTo != nil && *r.renamedTo == name && !r.position.Covers(r.Source.Cursor.Applied())
}

// renamedRoute returns the route of the table that bore a name up to the statement at hand, or nil.
func (s *Source) renamedRoute(name schema.Name, events []cdc.Event) *Route {
	if r := s.Route(name); r != nil && r.IsLive() {
		// Without an event, the route is that of a later table of the name.
		if slices.ContainsFunc(events, func(e cdc.Event) bool { return e.Table == name }) {
			return r
		}
		return nil
	}
	if i := slices.IndexFunc(s.routes, func(r *Route) bool { return r.wentTo(name) }); i >= 0 {
		return s.routes[i]
	}
	return nil
}

// rename gives a route its table's new name, if that feeds the same target. It reports whether the route goes on as it was.
func (m *Migration) rename(ctx context.Context, r *Route, rename cdc.Rename) (followed bool, err error) {
	s, t, job := r.Source, r.Target, r.Target.set.job
	r.moveToEvent()
	r.renamedTo = &rename.To
	r.starts++
	if !job.Feeds(rename.To, t.Name) {
		return false, nil
	}
	table, err := r.renamed(rename)
	if err != nil || !slices.Equal(table.Schema().Excluded, r.table.Schema().Excluded) {
		return false, err
	}
	if err := r.checkRestaged(rename); err != nil {
		return false, err
	}
	job.Log.Info("following a renamed table", "table", r.label, "to", rename.To)
	t.Table.KeepHead()
	change := m.changeOf(t)

	// The start may have met the table under its new name, and begun to copy it. A stream's successor is a table that has been dropped.
	successor := s.Route(rename.To)
	if successor == r {
		successor = nil
	}
	isCopied := successor != nil && successor.IsLive() && s.CanCopy()
	if isCopied && !t.keepsDeleted() && !t.hasTombstones() {
		return false, r.removeInFavourOf(ctx, successor)
	}
	label := t.newLabel(s, rename.To, r)
	if successor != nil {
		label = successor.label
		if !t.keepsDeleted() && !isCopied {
			err = successor.removeInFavourOf(ctx, r)
		}
	}
	// The successor has not had the deletes since the rename. Its new copy finds those only among the rows of the main branch.
	if isCopied && t.hasTombstones() {
		err = r.removeStaged(ctx)
	}
	if err != nil {
		return false, err
	}
	if err := r.relabel(ctx, rename.To, label); err != nil {
		return false, err
	}
	if isCopied {
		r.forgetInFavourOf(successor)
		if t.Table.Main().Layout().Mode != schema.Append { // the relabelled rows may have replaced newer ones
			change.recopy = append(change.recopy, successor)
		}
		return false, nil
	}

	t.forget(func(other *Route) bool { return other == successor })
	isIntact := rename.Intact && job.Shape.Mapping.SurvivesRename(r.table.Schema(), rename.To)
	s.unregister(r)
	r.table, r.label = table, label
	s.register(r)
	if r.IsLive() {
		r.renamedTo = nil
	}
	if rename.CascadesMissed {
		r.suspect(cascade.AnyColumn)
	}
	return isIntact && r.IsLive() && r.copy == nil && !r.flags.Staged, nil
}

// checkRestaged fails unless the route may go on under a name that has other stages.
func (r *Route) checkRestaged(rename cdc.Rename) error {
	switch {
	case !rename.Restaged:
		return nil
	case !r.Source.CanCopy():
		return fmt.Errorf("%s has been renamed to %s, and other projections or filters apply to the new name; make the patterns of --projection and --filter match both names", rename.From, rename.To)
	case r.Target.set.job.Recopies(rename.To):
		return nil
	}
	return plan.CheckWithheld(r.table.Schema(), rename.Next.Schema(), cdc.Effect{}, "it has been renamed", r.Target.Name)
}

// renamed returns the route's table under its new name.
func (r *Route) renamed(rename cdc.Rename) (cdc.Table, error) {
	if rename.Next != nil {
		return rename.Next, nil
	}
	return r.Source.Conn.RestoreTable(rename.To, r.table.Definition())
}

// mainMarks returns nil if the route has no rows in the main branch.
func (r *Route) mainMarks() schema.Marks {
	t := r.Target
	return t.marksIn(t.Table.Main().Layout(), t.mainRecipe)[slices.Index(t.routes, r)]
}

// relabel gives the route's rows the values that name another table.
func (r *Route) relabel(ctx context.Context, name schema.Name, label string) error {
	t, buffer := r.Target, r.Target.set.job.BufferBytes/2
	main := t.Table.Main()
	marks, labels := r.mainMarks(), main.Layout().Labels(t.mainRecipe, name, label)
	if marks != nil && len(labels) > 0 {
		if err := main.Relabel(ctx, marks, labels, buffer); err != nil {
			return err
		}
	}
	if !r.flags.Staged {
		return nil
	}
	staging := t.Table.Staging()
	return staging.Relabel(ctx, r.stagedMarks(), staging.Layout().Labels(t.recipe, name, label), buffer)
}

// removeInFavourOf takes the route out of its target, with its rows. heir is another route of the same table.
func (r *Route) removeInFavourOf(ctx context.Context, heir *Route) error {
	t := r.Target
	// Readers keep a main branch that is being replaced as it is.
	if marks := r.mainMarks(); marks != nil && !t.replacing {
		if err := t.Table.Main().Remove(ctx, marks); err != nil {
			return err
		}
	}
	if err := r.removeStaged(ctx); err != nil {
		return err
	}
	r.forgetInFavourOf(heir)
	return nil
}

// forgetInFavourOf gives the heir the earlier of the two places, since rows without marks are the first route's.
func (r *Route) forgetInFavourOf(heir *Route) {
	routes := r.Target.routes
	if i, j := slices.Index(routes, r), slices.Index(routes, heir); i < j {
		routes[i], routes[j] = heir, r
	}
	r.Target.forget(func(other *Route) bool { return other == r })
}
