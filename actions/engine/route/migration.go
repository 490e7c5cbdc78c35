package route

import (
	"bytes"
	"context"
	"slices"
	"time"

	"lakesync/actions/engine/derive/cascade"
	"lakesync/actions/engine/derive/omission"
	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/transformed"
	"lakesync/cdc"
	"lakesync/schema"
)

// Migration is one set of changes to the routes: those of a start, or those of one batch's events.
// It notes them by target. Reshape then brings each target's layout in line, and begins the copies that are due.
type Migration struct {
	// starting is false for the events that come while the job runs.
	starting bool
	changes  map[*Target]*change
}

// change is what has happened to a target's routes.
type change struct {
	added, recopy []*Route
	// origins and initials are as in schema.Evolution.
	origins  map[string]string
	initials map[string]schema.Constant
	altered  map[*Route]alteration
	// restaged has the stored definitions of those altered routes whose stages have changed.
	restaged map[*Route]*transformed.Outdated
	// contradicted is as in plan.Reshaping. hasNewOptions means that the stored rows are to follow other options.
	contradicted, hasNewOptions bool
}

// NewMigration returns one without changes.
func NewMigration(starting bool) *Migration {
	return &Migration{starting: starting, changes: map[*Target]*change{}}
}

func (m *Migration) changeOf(t *Target) *change {
	if m.changes[t] == nil {
		m.changes[t] = &change{altered: map[*Route]alteration{}, restaged: map[*Route]*transformed.Outdated{}}
	}
	return m.changes[t]
}

// Touches reports whether a target needs Reshape.
func (m *Migration) Touches(t *Target) bool { return m.changes[t] != nil }

// AddsTo reports whether a target has got a new route.
func (m *Migration) AddsTo(t *Target) bool { return m.Touches(t) && len(m.changes[t].added) > 0 }

// IsContradicted reports whether Restore has found that a target has to be written anew.
func (m *Migration) IsContradicted(t *Target) bool { return m.Touches(t) && m.changes[t].contradicted }

// followsOptions reports whether the stored rows are to follow other options or stages.
func (c *change) followsOptions() bool { return c.hasNewOptions || len(c.restaged) > 0 }

// awaitsCopy reports whether a route that was there before has a copy to begin or to finish.
func (c *change) awaitsCopy(r *Route) bool { return r.awaitsCopy() || slices.Contains(c.recopy, r) }

// start gives a route a table as its source has found it. A table that a stream brings while the job runs has no changes before that.
func (m *Migration) start(r *Route, f cdc.Found) {
	r.table = f.Table
	r.startAt(f.Since, m.starting || r.Source.CanCopy())
}

// Add gives a table that is new to the job its route.
func (m *Migration) Add(source *Source, f cdc.Found, t *Target) error {
	name, naming := f.Table.Schema().Name, t.set.job.Naming
	var others []*schema.Table
	for _, other := range t.Live() {
		if !naming.Merges(other.Name(), name) {
			return schema.Usagef("%s and %s would both be written to %s; tell them apart with --table_mapping, or leave one out", other.Name(), name, t.Table)
		}
		others = append(others, other.table.Schema())
	}
	change := m.changeOf(t)
	if err := naming.CheckAlike(f.Table.Schema(), others, len(t.routes)-len(change.added) > 1); err != nil {
		return err
	}
	change.added = append(change.added, m.attach(source, f, t))
	return nil
}

func (m *Migration) attach(source *Source, f cdc.Found, t *Target) *Route {
	r := &Route{Source: source, Target: t, label: t.newLabel(source, f.Table.Schema().Name, nil)}
	r.flags.Partial = f.WithoutCopy
	m.start(r, f)
	m.changeOf(t)
	source.register(r)
	t.routes = append(t.routes, r)
	return r
}

// newLabel returns a label that no route of the target has, other than the one that is to bear it.
func (t *Target) newLabel(source *Source, name schema.Name, bearer *Route) string {
	label := t.set.job.Label(source.Address(), name)
	if slices.ContainsFunc(t.routes, func(other *Route) bool { return other != bearer && other.label == label }) {
		return source.Address() + "/" + label
	}
	return label
}

// Recopy has a route copied again, from the table that now bears its name. requested means that --recopy asks for that.
func (m *Migration) Recopy(r *Route, f cdc.Found, requested bool) {
	m.start(r, f)
	r.flags.Detached, r.flags.Requested, r.flags.Doubt = false, requested, cascade.NoDoubt
	r.renamedTo, r.cascades = nil, cascadeState{}
	change := m.changeOf(r.Target)
	change.recopy = append(change.recopy, r)
}

// Replay is Recopy for a stream, which is read again from its start.
func (m *Migration) Replay(r *Route) {
	stream := r.Source.Stream
	earliest, whole := stream.Earliest()
	r.table = stream.ResetDefinition(r.table)
	r.startAt(earliest, true)
	r.flags.Detached, r.flags.Requested, r.flags.Partial = false, true, !whole
	r.missing = omission.Missing{}
	change := m.changeOf(r.Target)
	change.recopy = append(change.recopy, r)
}

// Reattach has a stream's table that is selected again go on where it was left.
func (m *Migration) Reattach(r *Route) {
	m.changeOf(r.Target)
	r.flags.Detached = false
}

// Detach keeps a route's rows, and follows its table no further. A new copy that is not complete gives way to the rows from before it.
func (m *Migration) Detach(ctx context.Context, r *Route, cause string) error {
	if !r.IsLive() {
		return nil
	}
	if r.Name().IsWorking() {
		r.GiveUp(cause)
		return nil
	}
	t := r.Target
	t.set.job.Log.Warn("the target keeps the rows of a table that is synced no more", "table", r.label, "target", t.Table, "cause", cause)
	if m.changeOf(t).awaitsCopy(r) || !r.Source.CanCopy() {
		if err := r.removeStaged(ctx); err != nil {
			return err
		}
	}
	r.endCopy()
	r.flags = state.Flags{Detached: true, Staged: r.flags.Staged}
	return nil
}

// DetachAbsent is Detach for a table that the source does not show. The source shows the present, and the log may yet show where the table went.
func (m *Migration) DetachAbsent(ctx context.Context, r *Route, cause string) error {
	if r.IsLive() && r.renamedTo == nil && r.Source.CanCopy() {
		r.renamedTo = new(r.Name())
	}
	return m.Detach(ctx, r, cause)
}

// RenewDefinition gives a route a definition with the same columns, whose foreign keys the stored one lacked.
// One commit stores it together with the doubt, so the comparison stays due until it is done, and is due only once.
func (r *Route) RenewDefinition(table cdc.Table) {
	r.table = table
	r.suspect(cascade.AnyColumn)
}

// NoteEvent precedes the handling of any event of a live route, which happened at some time.
func (r *Route) NoteEvent(e cdc.Event, at time.Time) error {
	r.moveToEvent()
	return r.Target.Changelog.AddEvent(r.origin(), e, at)
}

// Truncate follows a TRUNCATE.
func (m *Migration) Truncate(ctx context.Context, r *Route) error {
	m.changeOf(r.Target)
	return r.truncate(ctx, r.logTime())
}

func (r *Route) alteration(next cdc.Table, effect cdc.Effect, cause string) plan.Alteration {
	t := r.Target
	a := plan.Alteration{
		Job: t.set.job, Old: r.table.Schema(), Next: next.Schema(), Effect: effect, Cause: cause, Label: r.label,
		Target: t.Name, Main: t.Table.Main().Layout(), Layout: r.branch().Layout(), HasDefaults: t.Table.HasDefaults(), HasHistory: t.wantsHistory(),
	}
	if outdated, isOutdated := r.table.(*transformed.Outdated); isOutdated {
		a.Restaged = outdated.Current.Schema()
	}
	for _, other := range t.routes {
		if other != r {
			a.Others = append(a.Others, other.table.Schema())
		}
	}
	return a
}

// Alter follows a change of definition whose outcome the log tells.
func (m *Migration) Alter(r *Route, e cdc.Event) error {
	if !r.Source.CanCopy() {
		return m.grow(r, e)
	}
	t, log := r.Target, r.Target.set.job.Log
	a := r.alteration(e.Next, e.Effect, e.Cause)
	if err := a.CheckPolicy(); err != nil {
		return err
	}
	if err := a.CheckRenames(true); err != nil {
		return err
	}
	t.diverge(e.RowsRemoved || len(e.Origins) > 0 || !a.Old.SameColumns(a.Next))
	t.outgrown = t.outgrown || e.RowsRemoved && t.diverged && t.ignoresRemovals()
	r.suspectAfter(e)
	isRedefined := !bytes.Equal(r.table.Definition(), e.Next.Definition()) || len(e.Origins) > 0
	r.table = e.Next

	change := m.changeOf(t)
	change.altered[r] = alteration{old: a.Old, RowChange: e.RowChange, cause: e.Cause, changesRows: a.ChangesRows(), isSpelledOut: a.IsSpelledOut()}
	switch {
	// The comparison needs a snapshot, which a new storage engine may not give.
	case r.flags.Doubt != cascade.NoDoubt && a.Old.UnsureInDeletes != nil && a.Next.LacksSnapshots:
		log.Info("copying the table again", "table", r.label, "cause", e.Cause)
		r.flags.Doubt, change.recopy = cascade.NoDoubt, append(change.recopy, r)
	case a.ChangesRows() && r.copy == nil: // Reshape finds out whether the lake will do
	case a.ChangesRows() || r.copy != nil && r.copy.Splits.Order() != r.copyable().Order():
		log.Info("copying the table again", "table", r.label, "cause", e.Cause)
		change.recopy = append(change.recopy, r)
	case isRedefined:
		log.Info("following a schema change", "table", r.label, "statement", e.Cause)
		if r.copy != nil {
			r.copy.Splits.Reread()
		}
	case r.copy != nil:
		r.copy.Splits.RetryFailed()
	}
	if a.FollowsFieldIDs() {
		change.origins, change.initials = map[string]string{}, a.Initials()
		for name, origin := range e.Origins {
			change.origins[a.Job.Shape.Name(name)] = a.Job.Shape.Name(origin)
		}
	}
	return nil
}

// grow is Alter for a table of a stream, whose rows stay as they are.
func (m *Migration) grow(r *Route, e cdc.Event) error {
	if !r.flags.Requested {
		if err := r.alteration(e.Next, cdc.Effect{}, e.Cause).CheckPolicy(); err != nil {
			return err
		}
	}
	if err := plan.CheckWithheld(r.table.Schema(), e.Next.Schema(), e.Effect, e.Cause, r.Target.Name); err != nil {
		return err
	}
	r.Target.set.job.Log.Info("following a schema change", "table", r.label, "cause", e.Cause)
	r.table = e.Next
	m.changeOf(r.Target)
	return nil
}

// CheckReplacement precedes a Recopy for an event whose outcome the log does not tell. It fails if the job may not follow the table that has come of it.
func (r *Route) CheckReplacement(next cdc.Table, e cdc.Event) error {
	a := r.alteration(next, cdc.Effect{}, e.Cause)
	if err := a.CheckPolicy(); err != nil {
		return err
	}
	if err := a.CheckRenames(false); err != nil {
		return err
	}
	r.Target.diverge(!a.Old.SameColumns(a.Next))
	if r.copy == nil {
		r.restarts = 0
	}
	if e.Kind != cdc.Unreadable {
		return nil
	}
	r.restarts++
	return cdc.CheckCopyRestarts(r.label, r.restarts, e)
}
