package engine

import (
	"context"
	"slices"
	"time"

	"lakesync/actions/engine/commit"
	"lakesync/actions/engine/config"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/route"
	"lakesync/actions/engine/router"
	"lakesync/cdc/logreader"
	"lakesync/lakehouse"
)

// rounds is the coordinator's side of the commits. It freezes each round, and waits for the one in flight where the coordinator needs the lake.
type rounds struct {
	job       *config.Job
	lake      *lakehouse.Lake
	lease     *lakehouse.Job
	routes    *route.Set
	router    *router.Router
	committer *commit.Committer
	derived   *derived
	copier    *copier

	// timer fires when the next periodic round is due. It does not run during one.
	timer *time.Timer
	due   bool
	// uncommitted is set once a log has brought something since the last round was frozen.
	uncommitted bool
	// idleAt is when a round last looked at the idle targets.
	idleAt time.Time
	// progressed and stopping are as in ending.
	progressed, stopping bool

	// These tell of the round in flight. room is the memory for the changes that arrive during it. began is zero unless it is periodic.
	room      int64
	began     time.Time
	isCurrent bool
	// rewrites are the targets that the attempt's last round has left to be converted in the background, and committed then.
	rewrites []commit.Target
}

func newRounds(a *attempt, committer *commit.Committer) *rounds {
	return &rounds{
		job: a.job, lake: a.lake, lease: a.record.Lease, routes: a.routes, router: a.router, committer: committer,
		timer: time.NewTimer(a.job.CommitInterval), idleAt: time.Now(), room: a.job.BufferBytes,
	}
}

func (r *rounds) inFlight() bool { return r.committer.InFlight() }

func (r *rounds) hasFailed() bool { return r.committer.Failure() != nil }

// becameDue reports whether the timer has fired.
func (r *rounds) becameDue() bool {
	select {
	case <-r.timer.C:
		r.due = true
		return true
	default:
		return false
	}
}

// await returns once the lake is the coordinator's, and has all the writes that came during the last round.
func (r *rounds) await() error {
	if !r.inFlight() {
		return r.committer.Failure()
	}
	return r.finish(<-r.committer.Done())
}

func (r *rounds) finish(result commit.Result) error {
	r.progressed = r.progressed || result.Concluded && (result.Committed || r.isCurrent)
	if !r.began.IsZero() {
		r.timer.Reset(commit.Delay(r.job.CommitInterval, time.Since(r.began)))
		r.began = time.Time{}
	}
	return r.committer.Finish(result)
}

// begin freezes a round at the logs' present boundaries, and hands it to the committer.
func (r *rounds) begin(ctx context.Context, kind commit.Kind) error {
	if err := r.await(); err != nil {
		return err
	}
	began := time.Now()
	idleDue := began.Sub(r.idleAt) >= r.job.IdleInterval()
	replan, err := r.router.Inspector.BeforeRound(ctx, idleDue)
	if err != nil {
		return err
	}
	round, err := r.freeze(ctx, kind, idleDue)
	if err != nil {
		return err
	}
	if idleDue {
		r.idleAt = began // from which the timer counts too, or a round that is one interval later would just miss it
	}
	r.committer.Start(ctx, round)
	if kind == commit.Periodic {
		r.began = began
		r.timer.Stop()
	}
	if replan && !r.stopping {
		return r.awaitAndEnd(retry.ErrUnlogged)
	}
	if kind >= commit.Last { // the source may be away
		return nil
	}
	for _, source := range r.routes.Sources {
		if err := source.CheckArrivals(ctx); err != nil {
			return err
		}
	}
	return nil
}

// flushLarge has the committer write the changes that are enough for a file of their own, while the log is read on.
func (r *rounds) flushLarge(ctx context.Context) {
	if r.inFlight() {
		return
	}
	if large := r.routes.WithLargeBuffers(); large != nil {
		r.room = r.job.BufferBytes / 8
		r.committer.StartFlush(ctx, large)
	}
}

// advance brings the routes to the logs' present boundaries, as in route.Set.Advance.
func (r *rounds) advance(ctx context.Context) (allPassed bool, err error) {
	if err := r.derived.flush(ctx); err != nil {
		return false, err
	}
	if err := r.copier.addChunks(ctx, r.routes.Copying()...); err != nil {
		return false, err
	}
	return r.routes.Advance(ctx)
}

// freezeTables takes the targets whose rewrite is left out of the round.
func (r *rounds) freezeTables() commit.Round {
	round := r.routes.Freeze(r.lease.Epoch())
	round.Obsolete = r.router.Obsolete()
	round.Targets = slices.DeleteFunc(round.Targets, func(t commit.Target) bool {
		isLeft := t.HasRoutes() && r.routes.Target(t.Name).IsBeingRewritten()
		if isLeft {
			round.Rewriting = append(round.Rewriting, t)
		}
		return isLeft
	})
	r.rewrites = append(r.rewrites, round.Rewriting...)
	return round
}

func (r *rounds) freeze(ctx context.Context, kind commit.Kind, idleDue bool) (commit.Round, error) {
	allPassed, err := r.advance(ctx)
	if err != nil {
		return commit.Round{}, err
	}
	sources, now := r.routes.Sources, time.Now()
	r.due, r.uncommitted, r.room = false, false, max(r.job.BufferBytes-r.routes.Buffered(), r.job.BufferBytes/8)
	r.isCurrent = allPassed && sources.Every((*logreader.Cursor).IsRecent)

	b := &commit.Boundary{
		Names: r.router.Names(), Inspections: r.router.Inspector.Stored(), Outcome: r.router.Outcome(), AwaitsRows: r.routes.AwaitsRows() || r.router.IsRewriting(),
		Time: now, LogTime: sources.Earliest(now, (*logreader.Cursor).Time), SourceTime: sources.Earliest(now, (*logreader.Cursor).SourceTime),
		Kind: kind, IdleDue: idleDue,
	}
	b.Backlog = r.job.Bounded || now.Sub(b.LogTime) > r.job.CommitInterval+time.Minute
	if allPassed {
		b.Checkpoint, b.Unwritten = r.router.Checkpoint()
	}
	round := r.freezeTables()
	round.Boundary = b
	searched := r.derived.takeSearched()
	for i, t := range round.Targets {
		round.Targets[i].Streams = r.router.StreamsOf(t.Owner())
		round.Targets[i].Searched = searched[t.Name] && t.Table.Exists()
	}
	return round, nil
}

// commitNow returns once a round at the logs' present boundaries is committed.
func (r *rounds) commitNow(ctx context.Context, kind commit.Kind) error {
	if err := r.begin(ctx, kind); err != nil {
		return err
	}
	return r.await()
}

// commitBeforeEvent commits what some targets have got before a schema change of theirs.
//
// It commits the other targets too where they depend on that: after cascades, with wide tables, where the change may stop the job, and where readers see whole rounds.
func (r *rounds) commitBeforeEvent(ctx context.Context, targets []string) error {
	if err := r.await(); err != nil {
		return err
	}
	if r.derived.hadCascades() || len(r.job.Wides) > 0 || r.job.SchemaChange != config.Mirror || r.job.Streams != nil || r.lake.IsTransactional() {
		return r.commitNow(ctx, commit.BeforeEvent)
	}
	replan, err := r.router.Inspector.BeforeRound(ctx, false)
	if err != nil {
		return err
	}
	if replan {
		return r.commitAndEnd(ctx, retry.ErrUnlogged)
	}
	if _, err := r.advance(ctx); err != nil {
		return err
	}
	r.committer.Start(ctx, r.routes.FreezeOnly(r.lease.Epoch(), func(target string) bool { return slices.Contains(targets, target) }))
	return r.await()
}

// commitAndEnd commits the attempt's last round, and returns why it ends.
func (r *rounds) commitAndEnd(ctx context.Context, cause error) error {
	if err := r.begin(ctx, commit.Last); err != nil {
		return err
	}
	return r.awaitAndEnd(cause)
}

func (r *rounds) awaitAndEnd(cause error) error {
	if err := r.await(); err != nil {
		return err
	}
	return cause
}

// commitPlan commits the targets as the start of the attempt has left them, before any log is read.
func (r *rounds) commitPlan(ctx context.Context) error {
	r.committer.Start(ctx, r.freezeTables())
	err := r.await()
	r.timer.Reset(r.job.CommitInterval)
	return err
}

// createTargets adds the new ones to the catalog. A table is created before any file is written into it.
func (r *rounds) createTargets(ctx context.Context) error {
	if !r.routes.HasNewTables() {
		return nil
	}
	r.committer.Start(ctx, r.routes.FreezeNew(r.lease.Epoch()))
	return r.await()
}

func (r *rounds) close(ctx context.Context) {
	r.timer.Stop()
	r.committer.Close(ctx)
}
