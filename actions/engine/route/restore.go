package route

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"lakesync/actions/engine/derive/omission"
	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/state"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// Restore gives a target the routes that it has stored, at the positions from which they go on. checkpoint is that of the job which owns it.
// If the stored rows cannot simply be carried on, it says why in contradiction, and the migration will write the target anew.
func (m *Migration) Restore(ctx context.Context, t *Target, stored state.Target, checkpoint state.Checkpoint) (contradiction, err error) {
	job := t.set.job
	t.replacing = stored.Replacing && t.Table.Staging() != nil
	t.recipe, t.mainRecipe, t.lacking = stored.Recipe, stored.RecipeOfMain(), stored.Lacking
	t.recopies, t.diverged, t.outgrown = stored.Recopies, stored.Diverged, stored.Outgrown
	t.comparisons, t.dropsTombstones = stored.Comparisons, stored.DropsTombstones
	t.storedWides = stored.Wides
	t.Changelog.Restore(stored.Unaudited)

	facts := plan.Stored{Name: t.Name, Table: t.Table.String(), Drift: t.Table.CheckUntouched(), Diverged: t.diverged, Replacing: t.replacing}
	rollback, isRolledBack := errors.AsType[*lakehouse.RolledBack](facts.Drift)
	if isRolledBack {
		var positions []json.RawMessage
		positions, facts.Drift = stored.Rewind(t.Table.Main().Layout(), rollback)
		if facts.Drift == nil {
			job.Log.Warn("the target was rolled back, and resumes from that snapshot's position", "target", t.Table, "snapshot", rollback.Snapshot)
			stored.Positions, checkpoint = positions, state.Checkpoint{}
		}
	}
	// A commit of staged rows leaves the table's version as it is, so a checkpoint from before a stream was rewound would pass for a later one.
	if t.isStreamed() && t.Table.Staging() != nil {
		checkpoint = state.Checkpoint{}
	}
	for _, route := range stored.Routes {
		source, isOwn := t.set.Sources.Of(route, stored)
		if source == nil {
			t.unmerged, facts.LostServer = true, cmp.Or(facts.LostServer, route.Server)
			continue
		}
		r, err := t.restoreRoute(source, route, stored, checkpoint)
		if err != nil {
			return nil, err
		}
		t.routes = append(t.routes, r)
		if isOwn {
			source.register(r)
		} else {
			r.formerServer = route.Server
		}
	}
	if !isRolledBack {
		committed := t.stateWithoutPositions(stored.Job, stored.Epoch)
		committed.Wides = stored.Wides
		t.committed = t.fingerprint(committed, t.Condition())
	}

	change := m.changeOf(t)
	for _, r := range t.routes {
		if job.Shape.RejectUnconvertible { // the user accepts that such rows are only in the dead letters
			r.missing = omission.Missing{}
		}
		if r.flags.Staged && t.Table.Staging() == nil { // another engine has removed the branch
			r.flags.Staged, r.stoppedCopy = false, nil
			if r.IsLive() {
				change.recopy = append(change.recopy, r)
			}
		}
	}
	change.restage(t)
	if facts.LostServer == "" {
		var design *schema.Design
		design, facts.DesignError = t.design()
		facts.RecipeChanges = plan.RecipeChanges(stored.Recipe, t.recipe)
		// Two jobs with their own options would otherwise take turns at rewriting the target.
		if facts.RecipeChanges != "" && stored.Job == job.Name && plan.OnlyReshapes(stored.Recipe, t.recipe) {
			change.hasNewOptions = true
			p, err := reshaper{t, *change}.plan(ctx, design)
			if err != nil {
				return nil, err
			}
			if p.conversions != nil || len(change.restaged) > 0 {
				facts.RecipeChanges = ""
			}
		}
		if len(change.restaged) > 0 && stored.Job != job.Name {
			facts.RecipeChanges = cmp.Or(facts.RecipeChanges, "the job "+stored.Job+" had other projections or filters")
		}
	}
	contradiction = plan.Contradiction(job, facts)
	change.contradicted = contradiction != nil
	return contradiction, nil
}

func (t *Target) restoreRoute(source *Source, route state.Route, stored state.Target, checkpoint state.Checkpoint) (r *Route, err error) {
	r = &Route{Source: source, Target: t, label: route.Label, flags: route.Flags, renamedTo: route.RenamedTo, missing: route.Missing}
	r.table, err = source.Conn.RestoreTable(route.Name, stored.Definitions[route.Definition])
	if err != nil {
		return nil, err
	}
	r.position, err = source.Conn.RestorePosition(stored.Positions[route.Position])
	if err == nil && r.IsLive() { // the checkpoint has moved on without a detached route
		r.stoppedCopy = route.Copy
		own := r.position
		r.position, err = checkpoint.Resume(t.Name, t.Table.Version(), source.Conn, own)
		r.onlyInCheckpoint = err == nil && !own.Covers(r.position)
	}
	if err != nil {
		return nil, err
	}
	r.ahead, err = state.Decode(source.Conn, route.Ahead)
	if err != nil {
		return nil, err
	}
	r.cascades.last, err = state.Decode(source.Conn, route.LastCascade)
	return r, err
}

// DropStale follows Restore. It forgets the shards whose rows drop_shard has removed, and detaches the tables that are no longer selected.
func (m *Migration) DropStale(ctx context.Context, t *Target) error {
	t.forget(func(r *Route) bool { return r.flags.Removed })
	for _, r := range t.Live() {
		if t.set.job.Feeds(r.Name(), t.Name) {
			continue
		}
		if err := m.Detach(ctx, r, "it is no longer selected"); err != nil {
			return err
		}
	}
	return nil
}
