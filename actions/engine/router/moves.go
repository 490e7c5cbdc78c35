package router

import (
	"context"
	"slices"

	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/route"
	"lakesync/cdc"
	"lakesync/cdc/logreader"
	"lakesync/schema"
)

// Moves are the tables that one statement has renamed, and whose rows can follow them to other targets, by their new names.
type Moves map[schema.Name]*route.Move

// findMoves precedes any change to the routes, since a swap replaces the very rows that it moves.
func (r *Router) findMoves(ctx context.Context, source *route.Source, batch *cdc.Batch) (Moves, error) {
	moves := Moves{}
	for _, rename := range batch.Renames {
		// Without an event, the new name is not selected, or its route is that of a later table.
		hasEvent := slices.ContainsFunc(batch.Events, func(e cdc.Event) bool { return e.Table == rename.To })
		waits := source.Route(rename.To) == nil && plan.WaitsForNextStart(r.job, false) != "" && !slices.Contains(r.putOff, putOffTable{source, rename.To})
		if !hasEvent || waits {
			continue
		}
		move, err := source.MoveOf(ctx, rename, batch.Events)
		if err != nil {
			return nil, retry.ForTarget(r.job.Naming.Target(rename.From), err)
		}
		if move != nil {
			moves[rename.To] = move
		}
	}
	return moves, nil
}

// Finish follows Router.ApplyEvents, once the new targets have been created.
func (m Moves) Finish(ctx context.Context, source *route.Source) error {
	for _, r := range source.Live() {
		if move := m[r.Name()]; move != nil {
			if err := r.Receive(ctx, move); err != nil {
				return retry.ForTarget(r.Target.Name, err)
			}
		}
	}
	return nil
}

// putsOff reports whether a start leaves a table that is new to the job for the log to bring. It may be one that the job has under an earlier name.
func (d databaseStart) putsOff(name schema.Name) bool {
	r := d.pass.router
	target := r.routes.Target(r.job.Naming.Target(name))
	if !d.awaitsRenames || target == nil || target.Table.Exists() {
		return false
	}
	r.putOff = append(r.putOff, putOffTable{d.source, name})
	return true
}

type putOffTable struct {
	source *route.Source
	name   schema.Name
}

// NeedsNewPlan reports whether the logs have got to where the attempt began, and have not brought all the tables that its start has put off.
// The next attempt copies those.
func (r *Router) NeedsNewPlan() bool {
	// A wide table gets its inputs only when an attempt starts.
	isAwaited := slices.ContainsFunc(r.routes.Wides(), (*route.Wide).LacksInputs)
	r.putOff = slices.DeleteFunc(r.putOff, func(t putOffTable) bool { return t.source.Route(t.name) != nil && !isAwaited })
	if len(r.putOff) == 0 || !r.routes.Sources.Every(func(log *logreader.Cursor) bool { return log.Passed(log.StartHead) }) {
		return false
	}
	r.carry.hasSeenRenames = true
	return true
}
