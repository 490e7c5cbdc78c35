// Package router decides which source tables a job follows, and into which targets: from the lake and
// the sources' listings when an attempt starts, and from the log's events while it runs.
//
// It gathers facts, has package plan decide, and has package route make the change. The coordinator's goroutine
// uses it, and never during a round.
package router

import (
	"context"
	"errors"
	"maps"
	"slices"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/route"
	"lakesync/actions/engine/state"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// Carryover is what a run's routers pass on from one attempt to the next.
type Carryover struct {
	Pauses *retry.Pauses
	// RestartRecopy has an interrupted --recopy begin again, which would otherwise resume.
	RestartRecopy bool
	// LogIsGone names the targets that the next plan is to copy afresh, since the source no longer has their log.
	LogIsGone []string
	// Underivable is as in route.NewSet.
	Underivable map[string]error
	// hasSeenRenames means that an attempt has followed the logs up to the present, so no start need put off a new table any more.
	hasSeenRenames bool
	// fed has the streams of each target, since a paused one has no routes to tell.
	fed map[string][]string
	// findings counts, by target, the attempts that inspections have ended since it was last complete.
	findings map[string]int
}

// NewCarryover returns that of a run which has made no attempt.
func NewCarryover(job *config.Job) *Carryover {
	return &Carryover{Pauses: retry.NewPauses(job), Underivable: map[string]error{}, fed: map[string][]string{}, findings: map[string]int{}}
}

func (c *Carryover) noteFed(target string, streams ...string) {
	c.fed[target] = schema.Distinct(c.fed[target], streams)
}

// Router is that of one attempt.
type Router struct {
	// Inspector watches the sources for changes that their logs lack.
	Inspector *Inspector

	job        *config.Job
	record     *state.JobRecord
	carry      *Carryover
	connection *Connection
	routes     *route.Set
	opener     *opener

	// wanted names the targets of the selected tables, and skips has those tables that are not synced.
	wanted []string
	skips  plan.Skips
	// names is set once the options have been checked against the sources.
	names       *schema.NameCheck
	zoneChecked map[*route.Source]bool
	// streamStarts has where each stream's log began.
	streamStarts  state.Positions
	resumedRecopy bool
	// putOff has the new tables that the start has left for the log to bring.
	putOff []putOffTable
}

// New returns a router for sources that are yet to be opened.
func New(job *config.Job, lake *lakehouse.Lake, record *state.JobRecord, carry *Carryover, connection *Connection, routes *route.Set) *Router {
	r := &Router{
		job: job, record: record, carry: carry, connection: connection, routes: routes,
		skips: plan.Skips{}, zoneChecked: map[*route.Source]bool{}, streamStarts: state.Positions{},
	}
	r.opener = &opener{job: job, lake: lake, record: record, carry: carry, connection: connection, routes: routes, openings: map[string]*opening{}}
	r.Inspector = &Inspector{job: job, carry: carry, routes: routes, skips: r.skips}
	return r
}

// Plan works out where each selected table stands. It writes nothing.
func (r *Router) Plan(ctx context.Context) error {
	r.routes.SetSources(r.connection.Sources)
	p := r.newPass(true)
	if r.connection.Assignment != nil {
		return planStreams(ctx, p)
	}
	return planDatabases(ctx, p)
}

// OpenLogs follows the plan, once the job is this run's. Each log begins at the earliest position that is needed of it.
func (r *Router) OpenLogs(ctx context.Context) error {
	if err := r.publishTables(ctx); err != nil {
		return err
	}
	if r.connection.Assignment != nil {
		if err := (streamPlacer{r}).placeAll(ctx); err != nil {
			return err
		}
	}
	for _, source := range r.routes.Sources {
		if err := r.openLog(ctx, source); err != nil {
			return r.WrapLogError(source, err)
		}
	}
	return nil
}

func (r *Router) openLog(ctx context.Context, source *route.Source) error {
	if source.CanCopy() {
		if err := source.SeekEarliest(ctx); err != nil {
			return err
		}
	}
	log, err := source.Conn.OpenLog(ctx, source.Cursor.Applied(), r.job.CommitTransactions)
	if err != nil {
		return err
	}
	source.Log = log
	for _, route := range source.Live() {
		route.Follow()
	}
	return nil
}

// publishTables has each replication slot log the job's tables. That comes after the plan, which writes nothing, and so may call for a new plan.
func (r *Router) publishTables(ctx context.Context) error {
	for _, source := range r.routes.Sources {
		if source.Slot == nil {
			continue
		}
		// A new slot must not stand in for one that is lost.
		if err := source.SeekEarliest(ctx); err != nil {
			return err
		}
		var names []schema.Name
		for _, route := range source.Live() {
			names = append(names, route.Name())
		}
		if err := source.EnsurePublished(ctx, names); err != nil {
			return err
		}
	}
	return nil
}

// WrapLogError marks a log's error as that of the targets which it concerns, if not all.
func (r *Router) WrapLogError(source *route.Source, err error) error {
	if cause, ok := errors.AsType[*cdc.TableError](err); ok {
		target := r.job.Naming.Target(cause.Table)
		r.noteSource(target, source)
		return retry.ForTarget(target, err)
	}
	if !errors.Is(err, cdc.ErrPositionLost) || !source.CanCopy() {
		return err
	}
	// The log may still serve the tables that are ahead of where it was to begin.
	lost := &retry.TargetError{Err: err}
	for _, route := range source.Live() {
		if source.Cursor.Applied().Covers(route.Position()) {
			lost.Targets = append(lost.Targets, route.Target.Name)
		}
	}
	return lost
}

// Concerned returns the targets that an error concerns.
func (r *Router) Concerned(err error) []string {
	if failed, ok := errors.AsType[*retry.TargetError](err); ok && len(failed.Targets) > 0 {
		return failed.Targets
	}
	return r.wanted
}

// Recopied returns the targets of the selected tables that --recopy names.
func (r *Router) Recopied() (targets []string) {
	for _, name := range r.connection.Inventory().Selected {
		if r.job.Recopies(name) {
			targets = append(targets, r.job.Naming.Target(name))
		}
	}
	return schema.Distinct(targets)
}

// noteSource is for a target of which a log has told.
func (r *Router) noteSource(target string, source *route.Source) {
	if source.Stream != nil {
		r.carry.noteFed(target, source.Address())
	}
}

// Pause is retry.Pauses.Pause, among the targets that the attempt has met.
func (r *Router) Pause(err error) bool { return r.carry.Pauses.Pause(err, r.wanted) }

// ResumedRecopy reports whether the attempt has gone on with a copy that --recopy had begun.
func (r *Router) ResumedRecopy() bool { return r.resumedRecopy }

// HasUnsynced reports whether some selected table cannot be synced.
func (r *Router) HasUnsynced() bool { return len(r.skips.Unsynced()) > 0 }

// Names returns those of the options that the job has run with.
func (r *Router) Names() schema.AcceptedNames { return r.names.Accepted(nil) }

// StreamsOf returns the streams that feed a target.
func (r *Router) StreamsOf(target string) []string { return r.carry.fed[target] }

// Checkpoint returns the part of one that the router knows: where the logs stand, and where the paused targets were left.
// unwritten names those paused targets in which the job has stored nothing.
func (r *Router) Checkpoint() (own *state.Checkpoint, unwritten []string) {
	own = &state.Checkpoint{Positions: state.Positions{}, Tables: map[string]state.Entry{}}
	for _, source := range r.routes.Sources {
		own.Positions[source.Address()] = state.Encode(source.Cursor.Applied())
	}
	last := r.record.Record.Checkpoint
	for _, name := range r.carry.Pauses.Targets() {
		switch {
		case r.connection.Assignment != nil:
			r.carry.noteFed(name, last.Tables[name].Streams...)
			own.Tables[name] = last.PausedOnStreams(name, r.carry.fed[name], r.streamStarts)
		case r.job.IsWide(name):
			own.Tables[name] = state.Entry{Version: last.Tables[name].Version, Outside: state.IsPaused, IsWide: true}
		default:
			own.Tables[name] = last.LeftBehind(name, state.IsPaused)
		}
		if o := r.opener.openings[name]; o != nil && o.unwritten {
			unwritten = append(unwritten, name)
		}
	}
	for name := range r.rewriting() {
		own.Tables[name] = last.LeftBehind(name, state.IsRewritten)
	}
	if r.connection.Assignment != nil {
		own.Filters = map[string]string{}
		for address := range maps.Keys(own.Positions) {
			own.Filters[address] = r.job.SelectionID
		}
	}
	return own, unwritten
}

// rewriting returns the labels of the source tables of each target that is left out for a rewrite, or is about to be.
func (r *Router) rewriting() map[string][]string {
	all := maps.Clone(r.carry.Pauses.Rewriting())
	for _, t := range r.routes.Targets() {
		if t.IsBeingRewritten() {
			all[t.Name] = t.Labels()
		}
	}
	return all
}

// IsRewriting reports whether some target is left out for a rewrite, or is about to be.
func (r *Router) IsRewriting() bool {
	return len(r.carry.Pauses.Rewriting()) > 0 || slices.ContainsFunc(r.routes.Targets(), (*route.Target).IsBeingRewritten)
}

func (r *Router) isRewriting(target string) bool {
	t := r.routes.Target(target)
	return r.carry.Pauses.Rewriting()[target] != nil || t != nil && t.IsBeingRewritten()
}

// skip is for a table that is left out by the user's choice.
func (r *Router) skip(source *route.Source, name schema.Name, reason string) {
	r.skips[r.job.Label(source.Address(), name)] = plan.Skip{Target: r.job.Naming.Target(name), Reason: reason, Chosen: true}
}

func (r *Router) want(target string) {
	if !slices.Contains(r.wanted, target) {
		r.wanted = append(r.wanted, target)
	}
}
