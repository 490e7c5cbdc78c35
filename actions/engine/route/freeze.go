package route

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	"lakesync/actions/engine/commit"
	"lakesync/actions/engine/derive/cascade"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/state"
	"lakesync/cdc"
	"lakesync/lakehouse"
)

// Advance takes every route to its log's position, and does what has to precede a round there.
// It reports whether the logs have reached the positions of all routes.
func (s *Set) Advance(ctx context.Context) (allPassed bool, err error) {
	allPassed = true
	for _, source := range s.Sources {
		allPassed = allPassed && source.Cursor.Started()
		for _, r := range source.Live() {
			allPassed = r.advance() && allPassed
		}
	}
	for _, t := range s.Targets() {
		if err := t.beforeRound(ctx); err != nil {
			return false, retry.ForTarget(t.Name, err)
		}
		allPassed = allPassed && (t.isStreamed() || !t.isBehindHistory())
	}
	return allPassed && !slices.ContainsFunc(s.wides, (*Wide).isAhead), s.StepWides(ctx, false)
}

func (t *Target) beforeRound(ctx context.Context) error {
	if t.isStreamed() { // whose new copy is complete once its stream has caught up
		if err := t.promote(ctx); err != nil {
			return err
		}
	}
	if err := t.rejects.Check(t.set.job.RejectedShare, t.Table.String()); err != nil {
		return err
	}
	if err := t.updateHistory(ctx, t.logTime()); err != nil {
		return err
	}
	return t.deadLetters.WriteHeld(ctx, t.position)
}

// AwaitsRows reports whether a copy, a build, a comparison or a stream that is read again has yet to bring some target to the boundary at which the others are.
func (s *Set) AwaitsRows() bool {
	isApart := func(r *Route) bool { return r.AwaitsComparison() || r.isAhead() || r.Target.isBehindHistory() }
	return s.IsCopying() || s.AwaitsBuild() || slices.ContainsFunc(s.Sources, func(source *Source) bool { return slices.ContainsFunc(source.routes, isApart) })
}

// Freeze returns the tables' part of a round of a job's epoch, and goes on as if that were committed.
func (s *Set) Freeze(epoch int64) commit.Round {
	round := s.FreezeOnly(epoch, func(string) bool { return true })
	for _, t := range s.Targets() {
		if !t.isHeld() {
			for _, r := range t.routes {
				r.cascades.applied = false
			}
		}
	}
	return round
}

// FreezeOnly is Freeze for a round that commits only some targets, and their side tables. No cascade may have changed those since the last round.
func (s *Set) FreezeOnly(epoch int64, includes func(target string) bool) commit.Round {
	sideTables := s.SideTables.Freeze(includes)
	return commit.Round{SideTables: sideTables, Targets: s.freezeTargets(epoch, func(name string, _ *lakehouse.Table) bool { return includes(name) })}
}

// FreezeNew is Freeze for a round that does nothing but create the targets that the catalog lacks.
func (s *Set) FreezeNew(epoch int64) commit.Round {
	return commit.Round{Targets: s.freezeTargets(epoch, func(_ string, table *lakehouse.Table) bool { return !table.Exists() })}
}

// freezeTargets lists every target, and gives only the included ones something to commit.
func (s *Set) freezeTargets(epoch int64, includes func(name string, table *lakehouse.Table) bool) (parts []commit.Target) {
	for _, t := range s.Targets() {
		part, isIncluded := commit.Target{Name: t.Name, Table: t.Table}, includes(t.Name, t.Table)
		if isIncluded {
			part = t.freeze(epoch)
		}
		if t.history != nil && t.history.Table().Exists() {
			parts = append(parts, t.history.Part(part, lakehouse.Stamp{Position: t.position()}, t.logs(), isIncluded && !t.isHeld()))
		}
		parts = append(parts, part)
	}
	return append(parts, s.freezeWides(epoch, parts, includes)...)
}

// isHeld reports whether a target cannot be committed. After a failover the log may bring a route
// changes before it has passed the route's position. Neither position then describes the rows.
func (t *Target) isHeld() bool {
	return slices.ContainsFunc(t.routes, func(r *Route) bool { return r.IsLive() && r.received })
}

func (t *Target) freeze(epoch int64) commit.Target {
	part := commit.Target{Name: t.Name, Table: t.Table, Condition: t.Condition()}
	live := t.Live()
	for _, r := range live {
		part.Depth = max(part.Depth, r.cascadedAncestors())
	}
	if t.isHeld() {
		return part
	}
	stored := t.stateWithoutPositions(t.set.job.Name, epoch)
	now := t.fingerprint(stored, part.Condition)
	// A descendant is committed even if it has not changed, so that its position is never behind its cascaded ancestors'.
	if part.Depth == 0 && !t.needsCommit(now, part.Condition) {
		return part
	}
	t.committed = now
	// The next change is another matter. Until now, another target's failure could have had the job meet the same one again.
	if t.gaveUpDeriving {
		t.gaveUpDeriving = false
		delete(t.set.underivable, t.Name)
	}
	t.addPositions(&stored)
	part.Stamp = &lakehouse.Stamp{Consistent: part.Condition.IsConsistent(), Dropped: len(live) == 0, Position: t.position()}
	part.Stamp.State, _ = json.Marshal(stored) // its parts have been marshalled before
	if part.Condition.IsAtBoundary() {
		mark, _ := json.Marshal(stored.Mark(t.Table.Main().Layout())) // as the state
		part.Stamp.Mark = string(mark)
	}
	return part
}

func (t *Target) needsCommit(now *fingerprint, c state.Condition) bool {
	if !t.Table.Exists() || !now.equals(t.committed) || t.Table.Changed() || t.Table.UpkeepNeedsCommit() {
		return true
	}
	// The next checkpoint will be at an earlier position, and would take the target back with it.
	if slices.ContainsFunc(t.routes, func(r *Route) bool { return r.onlyInCheckpoint && r.isAhead() }) {
		return true
	}
	// A checkpoint needs a snapshot, which a table that began without a copy may still lack.
	return t.Table.Version().Snapshot == 0 && c.IsAtBoundary()
}

// fingerprint is all of a target's state that calls for a commit when it changes. Positions that
// only follow the log are no part of it, since the job's checkpoint moves those on for an idle target.
type fingerprint struct {
	state      string
	tables     []cdc.Table
	starts     int
	consistent bool
}

func (t *Target) fingerprint(stored state.Target, c state.Condition) *fingerprint {
	encoded, _ := json.Marshal(stored) // only text, numbers and marshalled positions
	f := &fingerprint{state: string(encoded), consistent: c.IsConsistent()}
	for _, r := range t.routes {
		f.tables = append(f.tables, r.table)
		f.starts += r.starts
	}
	return f
}

func (f *fingerprint) equals(other *fingerprint) bool {
	return other != nil && f.state == other.state && f.starts == other.starts && f.consistent == other.consistent &&
		slices.EqualFunc(f.tables, other.tables, func(a, b cdc.Table) bool { return a == b || bytes.Equal(a.Definition(), b.Definition()) })
}

// stateWithoutPositions also lacks the definitions.
func (t *Target) stateWithoutPositions(owner string, epoch int64) state.Target {
	stored := state.Target{
		Job: owner, Epoch: epoch, Recipe: t.recipe, Replacing: t.replacing, Recopies: t.recopies, Diverged: t.diverged, Outgrown: t.outgrown,
		Unaudited: t.Changelog.Unaudited(), Lacking: t.lacking, Comparisons: t.historyComparisons(), DropsTombstones: t.dropsTombstones,
		Wides: t.wides,
	}
	if t.replacing {
		stored.MainRecipe = map[string]string{}
		maps.Copy(stored.MainRecipe, t.mainRecipe)
	}
	for _, r := range t.routes {
		route := state.Route{
			Server: cmp.Or(r.formerServer, r.Source.Address()), Name: r.Name(), Label: r.label, Copy: r.stoppedCopy, Ahead: state.Encode(r.ahead),
			RenamedTo: r.renamedTo, Compared: map[cascade.Doubt]json.RawMessage{}, Missing: r.missing, Flags: r.flags,
		}
		for doubt, position := range r.cascades.compared {
			route.Compared[doubt] = state.Encode(position)
		}
		if r.copy != nil {
			route.Copy = new(r.copy.Splits.State())
		}
		stored.Routes = append(stored.Routes, route)
	}
	return stored
}

func (t *Target) addPositions(stored *state.Target) {
	for i, r := range t.routes {
		r.onlyInCheckpoint = false
		route := &stored.Routes[i]
		route.Definition = state.Intern(&stored.Definitions, r.table.Definition())
		route.Position = state.Intern(&stored.Positions, state.Encode(r.position))
		if r.HasForeignKeys() {
			route.LastCascade = state.Encode(r.lastCascade())
		}
		for _, key := range r.table.Schema().OwnForeignKeys() {
			if !slices.Contains(stored.Cascades, key.String()) {
				stored.Cascades = append(stored.Cascades, key.String())
			}
		}
	}
}
