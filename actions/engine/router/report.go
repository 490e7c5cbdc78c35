package router

import (
	"maps"
	"slices"
	"strings"
	"time"

	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/route"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
	"lakesync/cdc/logreader"
	"lakesync/schema"
)

// Outcome returns how the job stands once all that is applied is committed.
func (r *Router) Outcome() status.Outcome {
	o := status.Outcome{
		Job: r.job.Name, Database: r.job.Lake.Database, Positions: map[string]string{}, Tables: []status.TableSummary{},
		Skipped: r.skips.All(), Unsynced: r.skips.Unsynced(), Paused: []status.Skipped{},
		AtBoundary: map[string]bool{}, Current: r.routes.Sources.Every((*logreader.Cursor).IsCurrent),
	}
	if r.connection.Assignment != nil {
		o.HasStream = r.connection.Assignment.Has
	}
	for _, name := range r.carry.Pauses.Targets() {
		o.Paused = append(o.Paused, status.Skipped{Table: name, Reason: r.carry.Pauses.Cause(name).Error()})
	}
	for _, source := range r.routes.Sources {
		o.Positions[source.Address()] = source.Cursor.Applied().String()
	}
	for name, labels := range r.rewriting() {
		o.Tables = append(o.Tables, status.TableSummary{Target: name, Sources: labels, Phase: state.Rewriting})
	}
	for _, t := range slices.DeleteFunc(r.usersTargets(), (*route.Target).IsBeingRewritten) {
		c := t.Condition()
		o.Tables = append(o.Tables, status.TableSummary{Target: t.Name, Sources: t.Labels(), Phase: c.Phase, Consistent: c.IsConsistent()})
		if c.IsAtBoundary() {
			o.AtBoundary[t.Name] = true
		}
		for _, live := range t.Live() {
			if reason := live.ExplainMissing(); reason != "" {
				o.Unsynced = append(o.Unsynced, status.Skipped{Table: live.Label(), Reason: reason})
			}
		}
	}
	for _, w := range r.routes.Wides() {
		if w.Misfit() != nil {
			o.Paused = append(o.Paused, status.Skipped{Table: w.Name, Reason: w.Misfit().Error()})
			continue
		}
		c := w.Condition()
		o.Tables = append(o.Tables, status.TableSummary{Target: w.Name, Sources: w.Inputs(), Phase: c.Phase, Consistent: c.IsConsistent()})
		if c.IsAtBoundary() {
			o.AtBoundary[w.Name] = true
		}
	}
	slices.SortFunc(o.Tables, func(a, b status.TableSummary) int { return strings.Compare(a.Target, b.Target) })
	return o
}

// usersTargets leaves out those of working tables.
func (r *Router) usersTargets() []*route.Target {
	return slices.DeleteFunc(r.routes.Targets(), (*route.Target).IsWorking)
}

// Describe returns what the planned attempt would do.
func (r *Router) Describe() *status.Plan {
	r.warnOfHazards()
	outcome := r.Outcome()
	var notes status.Notes
	notes.Take(outcome, time.Now())
	described := &status.Plan{
		Job: r.job.Name, Database: r.job.Lake.Database, Tables: []status.TargetPlan{}, Skipped: outcome.Skipped, Paused: outcome.Paused, Shortfall: notes.ShortfallError(),
	}
	for _, t := range r.usersTargets() {
		action, branch := "resume", t.Table.Main()
		switch {
		case !t.Table.Exists():
			action = "create"
		case t.Table.Staging() != nil:
			action, branch = "recopy", t.Table.Staging()
		case t.IsBeingRewritten():
			action = "rewrite"
		case slices.ContainsFunc(t.Routes(), func(r *route.Route) bool { return r.Copy() != nil }):
			action = "copy"
		}
		planned := status.TargetPlan{Target: t.Name, Table: t.Table.String(), Sources: t.Labels(), Stages: map[string][]string{}, Action: action, LayoutPlan: status.PlanOf(branch.Layout())}
		for _, live := range t.Live() {
			if transform := live.Table().Schema().Transform; transform != nil {
				planned.Stages[live.Label()] = transform.Stages
			}
		}
		described.Tables = append(described.Tables, planned)
	}
	for _, w := range r.routes.Wides() {
		action := map[state.Phase]string{state.Synced: "resume", state.Copying: "copy", state.Recopying: "recopy"}[w.Phase()]
		if !w.Lake.Exists() {
			action = "create"
		}
		if w.Layout() != nil && w.Misfit() == nil {
			described.Tables = append(described.Tables, status.TargetPlan{Target: w.Name, Table: w.Lake.String(), Sources: w.Inputs(), Action: action, LayoutPlan: status.PlanOf(w.Layout())})
		}
	}
	return described
}

// Announce logs what the attempt is about to do, and what may go wrong with it.
func (r *Router) Announce() {
	log := r.job.Log.With("job", r.job.Name, "tables", len(r.usersTargets()))
	if r.connection.Assignment != nil {
		log.Info("syncing", "topics", len(r.routes.Sources))
	} else {
		log.Info("syncing", "to_copy", len(r.routes.Copying()))
	}
	r.warnOfSkips(nil)
	r.warnOfHazards()
}

// warnOfSkips logs those that are not among some earlier ones, with a line for each reason.
func (r *Router) warnOfSkips(earlier plan.Skips) {
	labels := r.skips.Since(earlier)
	for _, reason := range slices.Sorted(maps.Keys(labels)) {
		r.job.Log.Warn("skipping", "tables", schema.Enumerate(labels[reason]), "reason", reason)
	}
}

func (r *Router) warnOfHazards() {
	for _, t := range r.routes.Targets() {
		if first := t.Routes()[0]; t.KeysRepeat() && (first.Source.CanCopy() || len(first.Table().Schema().Key) > 0) {
			r.job.Log.Warn("--primary_keys leaves out part of the source's key, so rows that share the new key become one", "target", t.Table)
		}
	}
}
