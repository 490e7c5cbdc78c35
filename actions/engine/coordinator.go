package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"lakesync/actions/engine/backfill"
	"lakesync/actions/engine/commit"
	"lakesync/actions/engine/config"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/route"
	"lakesync/actions/engine/router"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
	"lakesync/cdc"
	"lakesync/cdc/logreader"
)

// coordinator is the one goroutine that owns an attempt's routes. It takes one input at a time:
// a transaction of some log, a worker's message, the result of a round, or a timer. Between two, every log stands at a boundary.
type coordinator struct {
	job      *config.Job
	progress *status.Progress
	routes   *route.Set
	router   *router.Router
	pauses   *retry.Pauses
	record   *state.JobRecord
	// reassigned is closed once it is time for other streams. It is nil for databases.
	reassigned <-chan struct{}
	// rewritten is closed once a target that is left out for a rewrite can be included again.
	rewritten <-chan struct{}

	reader     *logreader.Reader
	applier    *applier
	copier     *copier
	builder    *builder
	reconciler *reconciler
	rounds     *rounds
}

func (a *attempt) newCoordinator() *coordinator {
	c := &coordinator{job: a.job, progress: a.progress, routes: a.routes, router: a.router, pauses: a.carry.Pauses, record: a.record, rewritten: a.rewritten, reader: logreader.New(a.job.Parallelism)}
	if a.connection.Assignment != nil {
		c.reassigned = a.connection.Assignment.Outdated()
	}
	committer := commit.NewCommitter(commit.Config{
		Job: a.job, Lake: a.lake, Record: a.record, Progress: a.progress,
		Sources: a.routes.Sources.Conns(), Assignment: a.connection.Assignment, OneByOne: a.oneByOne,
	}, a.buffer)
	throttle := cdc.NewThrottle(a.job.RowsPerSecond)

	c.rounds = newRounds(a, committer)
	writer := &writer{job: a.job, routes: a.routes, buffer: a.buffer, rounds: c.rounds}
	derived := newDerived(a.job, a.routes.Sources, writer)
	c.copier = &copier{job: a.job, progress: a.progress, routes: a.routes, rounds: c.rounds, derived: derived, throttle: throttle}
	c.copier.pool = backfill.NewPool[*route.Chunk](a.job.Parallelism, throttle)
	c.rounds.derived, c.rounds.copier = derived, c.copier
	c.applier = &applier{job: a.job, progress: a.progress, routes: a.routes, router: a.router, reader: c.reader, writer: writer, derived: derived, rounds: c.rounds}
	c.builder = &builder{job: a.job, routes: a.routes, reader: c.reader, applier: c.applier, derived: derived, rounds: c.rounds}
	c.reconciler = newReconciler(c, derived, writer, throttle)
	return c
}

func (c *coordinator) run(ctx, stop context.Context) ending {
	for i, source := range c.routes.Sources {
		c.reader.Start(ctx, i, source.Log, func(batch *cdc.Batch) { c.progress.Fetched(source.Address(), batch) })
	}
	err := c.loop(ctx, stop)
	switch {
	// On a line that keeps dropping, a run might otherwise never get to commit.
	case errors.Is(err, cdc.ErrUnavailable) && !c.applier.midway && !c.rounds.hasFailed():
		err = errors.Join(err, c.rounds.commitNow(ctx, commit.Last))
	case err != nil:
		_ = c.rounds.await() // it was frozen before the error, so it may land. The next attempt meets any failure of its own again.
	}
	return ending{err: err, progressed: c.rounds.progressed, stopping: c.rounds.stopping}
}

// wait returns once the attempt's other goroutines have ended, after the end of their context. ctx is for the last upkeep.
func (c *coordinator) wait(ctx context.Context) {
	c.reader.Wait()
	c.copier.pool.Wait()
	c.rounds.close(ctx)
}

func (c *coordinator) loop(ctx, stop context.Context) error {
	for {
		if err := c.copier.tend(ctx); err != nil {
			return err
		}
		if !c.rounds.inFlight() {
			done, err := c.betweenRounds(ctx, stop)
			if done || err != nil {
				return err
			}
		}
		if err := c.handleNext(ctx, stop); err != nil {
			return err
		}
	}
}

// betweenRounds begins a round if one is due, or ends a bounded run that has caught up.
func (c *coordinator) betweenRounds(ctx, stop context.Context) (done bool, err error) {
	if c.router.NeedsNewPlan() {
		return false, c.rounds.commitAndEnd(ctx, retry.ErrNewTables)
	}
	done, err = c.caughtUp(ctx)
	if err == nil && (done || c.rounds.due) {
		done, err = c.reconciler.beforeRound(ctx, stop, done)
	}
	switch {
	case err != nil:
		return false, err
	case done:
		return true, c.finish(ctx, stop)
	case !c.rounds.due:
		return false, nil
	case !c.job.Bounded && c.pauses.AreDue(time.Now(), c.router.HasUnsynced(), c.routes.IsCopying()):
		return false, c.rounds.commitAndEnd(ctx, retry.ErrPausedDue)
	case c.hasRequest(ctx):
		return false, c.rounds.commitAndEnd(ctx, retry.ErrRequest)
	}
	return false, c.rounds.begin(ctx, commit.Periodic)
}

// hasRequest reports whether another run has asked for a new copy, and the job is free to make it.
// Where a read costs a request to a server, it goes by the record as it was last saved.
func (c *coordinator) hasRequest(ctx context.Context) bool {
	if c.job.Streams != nil || c.router.IsRewriting() {
		return false
	}
	if c.job.Lake.Catalog.IsLocal() {
		_ = c.record.Read(ctx) // the next write of the record meets any trouble too
	}
	return slices.ContainsFunc(c.record.Record.Requests, state.RecopyRequest.IsNew)
}

// caughtUp reports whether a bounded run is done: its copies and builds are complete, and each log has reached what was its end at that moment.
func (c *coordinator) caughtUp(ctx context.Context) (bool, error) {
	if !c.job.Bounded || len(c.pauses.Rewriting()) > 0 {
		return false, nil
	}
	done := !c.routes.IsCopying() && !c.routes.AwaitsBuild()
	for _, source := range c.routes.Sources {
		if c.routes.IsCopying() {
			source.Cursor.ForgetStop()
			continue
		}
		caughtUp, err := source.CaughtUp(ctx)
		if err != nil {
			return false, err
		}
		done = done && caughtUp
	}
	return done, nil
}

// finish ends a bounded run that has caught up, once no upkeep is due. A stop cuts the wait short, and is then no interruption.
func (c *coordinator) finish(ctx, stop context.Context) error {
	if err := c.routes.Sources.CheckAllArrived(); err != nil {
		return err
	}
	for again := true; again; again = c.routes.UpkeepNeedsCommit() {
		if err := c.rounds.commitNow(ctx, commit.CaughtUp); err != nil {
			return err
		}
		select {
		case <-c.rounds.committer.UpkeepDone():
		case <-stop.Done():
			return nil
		}
	}
	return nil
}

// handleNext waits for an input, and handles it. Where several are ready the first of these wins,
// so a busy log cannot put off a stop or a round, and the same inputs always have the same outcome.
func (c *coordinator) handleNext(ctx, stop context.Context) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case stop.Err() != nil:
		c.rounds.stopping = true
		return c.rounds.commitAndEnd(ctx, retry.ErrStopped)
	case isClosed(c.reassigned):
		return c.rounds.commitAndEnd(ctx, cdc.ErrReassigned)
	case isClosed(c.rewritten):
		return c.rounds.commitAndEnd(ctx, retry.ErrRewrite)
	case len(c.rounds.committer.Done()) > 0:
		return c.rounds.await()
	case c.rounds.becameDue():
		return nil
	}
	select {
	case message := <-c.copier.pool.Messages():
		return message()
	default:
	}
	if c.builder.hasWork() {
		return c.builder.work(ctx)
	}

	select {
	case delivery := <-c.reader.Deliveries():
		return c.applier.applyTransaction(ctx, delivery)
	case message := <-c.copier.pool.Messages():
		return message()
	case result := <-c.rounds.committer.Done():
		return c.rounds.finish(result)
	case <-c.rounds.timer.C:
		c.rounds.due = true
	case <-c.reassigned:
	case <-c.rewritten:
	case <-stop.Done():
	case <-ctx.Done():
	}
	return nil
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
