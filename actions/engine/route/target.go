package route

import (
	"context"
	"slices"
	"strings"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/rowhistory"
	"lakesync/actions/engine/sidetable"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// Target is an Iceberg table with the routes that feed it.
type Target struct {
	Name      string
	Table     *lakehouse.Table
	Changelog *sidetable.Changelog

	set         *Set
	routes      []*Route
	counters    *status.Counters
	deadLetters *sidetable.DeadLetters
	rejects     plan.Rejects
	// history is nil unless the job keeps one.
	history *rowhistory.History
	// wides names the wide tables that read it, and storedWides is as in state.Target. isMarked is set while its main branch has a mark for them.
	wides, storedWides []string
	isMarked           bool

	// These are as in state.Target.
	recipe, mainRecipe            map[string]string
	lacking                       []string
	recopies                      int
	comparisons                   int64
	replacing, diverged, outgrown bool
	dropsTombstones               bool

	// keysRepeat means that several rows of the source may have one key in the target.
	keysRepeat bool
	// unmerged has the target give up _source if it is left with one route. Either its other routes were on a server that
	// the job no longer names, or it has only just got a second, which may turn out to be the first under a new name.
	unmerged bool
	// original is set for the target of a working table. It names that of the original.
	original string
	// released means that the table has been handed on, to be rewritten in the background.
	released bool
	// gaveUpDeriving means that a copy has taken the place of a rewrite since the last commit.
	gaveUpDeriving bool
	// committed is its state as of its last commit, or nil if it needs a commit whatever its state.
	committed *fingerprint
}

// Routes returns all, detached ones included, in the order that decides the target's columns.
func (t *Target) Routes() []*Route { return slices.Clone(t.routes) }

// Live returns the routes that are not detached.
func (t *Target) Live() []*Route { return where(t.routes, (*Route).IsLive) }

func (t *Target) staged() []*Route {
	return where(t.routes, func(r *Route) bool { return r.flags.Staged })
}

// Labels returns those of its routes.
func (t *Target) Labels() (labels []string) {
	for _, r := range t.routes {
		labels = append(labels, r.label)
	}
	return labels
}

func (t *Target) origins() (origins []sidetable.Origin) {
	for _, r := range t.routes {
		origins = append(origins, r.origin())
	}
	return origins
}

func (t *Target) described() (tables []schema.Shard) {
	for _, r := range t.routes {
		tables = append(tables, r.described())
	}
	return tables
}

// KeysRepeat reports whether several rows of the source may become one.
func (t *Target) KeysRepeat() bool { return t.keysRepeat }

// UsesZone reports whether some of its values depend on the time zone.
func (t *Target) UsesZone() bool { return t.recipe[schema.ZoneOption] != "" }

// SetLacking takes the labels of the selected tables that belong in the target, and cannot be synced.
func (t *Target) SetLacking(labels []string) { t.lacking = labels }

// Condition returns what its routes say about its rows.
func (t *Target) Condition() state.Condition {
	c := state.Condition{Phase: state.PhaseWithoutRoutes(t.lacking), Partial: t.Table.Trimmed(), Working: t.IsWorking()}
	positions := map[*Source]cdc.Position{}
	for _, r := range t.Live() {
		c.Phase = c.Phase.Join(r.Phase())
		c.Partial = c.Partial || r.flags.Partial
		c.Ahead = c.Ahead || r.isAhead()
		other, seen := positions[r.Source]
		c.Scattered = c.Scattered || r.ahead != nil || seen && !cdc.Same(other, r.position)
		positions[r.Source] = r.position
	}
	return c
}

// hasAllRows reports whether the main branch awaits no copy and no rewrite.
func (t *Target) hasAllRows() bool {
	return t.Table.State() != nil && t.Table.Staging() == nil && !t.IsBeingRewritten() && !slices.ContainsFunc(t.Live(), (*Route).awaitsCopy)
}

// isMerged reports whether the target keeps _source, however few routes it is left with.
func (t *Target) isMerged() bool {
	main := t.Table.Main()
	if main == nil || !main.Layout().HasSourceField() || t.unmerged {
		return false
	}
	return !t.replacing || t.Table.Staging().Layout().HasSourceField()
}

func (t *Target) isStreamed() bool { return t.set.job.Streams != nil }

func (t *Target) keepsDeleted() bool { return t.set.job.KeepsDeleted(t.Table.Main().Layout()) }

// ignoresRemovals is plan.IgnoresRemovals.
func (t *Target) ignoresRemovals() bool {
	return plan.IgnoresRemovals(t.set.job, t.Table.Main().Layout(), t.wantsHistory())
}

// isMirror reports whether the target is to have the rows and the columns of a database's tables, and no others.
func (t *Target) isMirror() bool {
	return !t.isStreamed() && !t.keepsDeleted() && !t.set.job.IsAdditive(t.Table.Main().Layout())
}

// outlastsCopies is keepsDeleted, but for an append-only target whose stream has all versions too.
func (t *Target) outlastsCopies() bool {
	return t.keepsDeleted() && (!t.isStreamed() || t.Table.Main().Layout().Mode != schema.Append)
}

// diverge takes note of a change that lenient follows otherwise than mirror would.
func (t *Target) diverge(differs bool) {
	t.diverged = t.diverged || differs && t.set.job.SchemaChange == config.Lenient
}

// position spells where the routes stand.
func (t *Target) position() string { return t.spell((*Route).Position) }

func (t *Target) spell(positionOf func(*Route) cdc.Position) string {
	var positions []string
	for _, r := range t.Live() {
		if position := positionOf(r).String(); !slices.Contains(positions, position) {
			positions = append(positions, position)
		}
	}
	return strings.Join(positions, " ")
}

// forget drops the routes that match from the target's state.
func (t *Target) forget(match func(*Route) bool) {
	for _, r := range where(t.routes, match) {
		r.endCopy()
		r.Source.unregister(r)
	}
	t.routes = slices.DeleteFunc(t.routes, match)
}

// LeaveOut takes the target out of the attempt, before anything is written to it.
func (t *Target) LeaveOut() { t.forget(anyRoute) }

// OpenSideTables opens those that the target needs, and its history. It writes nothing. others names all targets of the job.
func (t *Target) OpenSideTables(ctx context.Context, others []string) error {
	if err := t.openHistory(ctx, others); err != nil {
		return err
	}
	live := t.Live()
	if slices.ContainsFunc(live, func(r *Route) bool { return r.projection.MayReject() }) {
		if err := t.deadLetters.Open(ctx); err != nil {
			return err
		}
	}
	if t.Changelog.IsOn() || !slices.ContainsFunc(live, func(r *Route) bool { return t.set.job.HasChangelog(r.Name()) }) {
		return nil
	}
	if name := t.Name + state.ChangelogSuffix; slices.Contains(others, name) {
		return schema.Usagef("%s would be both a target and the changelog of %s; give that target another name with --table_mapping", name, t.Name)
	}
	return t.Changelog.Open(ctx)
}
