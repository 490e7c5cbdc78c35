package engine

import (
	"context"
	"time"

	"lakesync/actions/engine/commit"
	"lakesync/actions/engine/config"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/route"
	"lakesync/actions/engine/router"
	"lakesync/actions/engine/status"
	"lakesync/cdc"
	"lakesync/cdc/logreader"
)

// applier takes the logs' transactions: their changes to the routes, and their events to the router.
type applier struct {
	job      *config.Job
	progress *status.Progress
	routes   *route.Set
	router   *router.Router
	reader   *logreader.Reader
	writer   *writer
	derived  *derived
	rounds   *rounds
	// midway is set while the targets hold a part of a transaction, or of its events.
	midway bool
}

// applyTransaction applies batches up to a boundary.
func (a *applier) applyTransaction(ctx context.Context, first logreader.Delivery) error {
	source, hasChanges := a.routes.Sources[first.Log], false
	for batch, err := range a.reader.Transaction(ctx, first) {
		if err != nil {
			return a.logFailed(ctx, source, err)
		}
		a.midway = true
		hasChanges = hasChanges || len(batch.Changes)+len(batch.Parents) > 0
		if err := a.applyChanges(ctx, source, batch); err != nil {
			return err
		}
		if batch.End != nil {
			if err := a.reachBoundary(ctx, source, batch.Batch, hasChanges); err != nil {
				return err
			}
		}
		if batch.End == nil || !a.rounds.due { // one flush after the other would put the round off
			a.rounds.flushLarge(ctx)
		}
	}
	return nil
}

func (a *applier) logFailed(ctx context.Context, source *route.Source, err error) error {
	// Otherwise one bad message would keep every later run from getting anywhere.
	if !source.CanCopy() && !retry.IsRetryable(err) && !a.midway && ctx.Err() == nil {
		if err := a.rounds.commitNow(ctx, commit.Last); err != nil {
			return err
		}
	}
	return a.router.WrapLogError(source, err)
}

func (a *applier) applyChanges(ctx context.Context, source *route.Source, batch logreader.Batch) error {
	if err := a.writer.write(ctx, source, a.derived.holdBack(source, batch)...); err != nil {
		return err
	}
	err := a.derived.afterBatch(ctx, source, batch.HasEvents())
	if err != nil || batch.End == nil || a.routes.CapturedBytes() <= a.job.BufferBytes/2 {
		return err
	}
	return a.derived.stepWides(ctx)
}

// reachBoundary follows the changes of a batch that ends at one. hasChanges tells whether there were any since the last boundary.
func (a *applier) reachBoundary(ctx context.Context, source *route.Source, batch *cdc.Batch, hasChanges bool) error {
	if targets := a.router.CommitsBefore(source, batch.Events); !hasChanges && targets != nil {
		if err := a.rounds.commitBeforeEvent(ctx, targets); err != nil {
			return err
		}
	}
	// The commit above is at the boundary before this one, so it may hold nothing of this batch.
	if batch.Malformed != nil {
		if err := a.writer.writeMalformed(ctx, source, batch.Malformed, &a.progress.Malformed); err != nil {
			return err
		}
	}
	before, after := source.Cursor.Advance(batch)
	if batch.HasEvents() {
		if err := a.applyEvents(ctx, source, batch); err != nil {
			return err
		}
	}
	a.midway = false
	a.progress.Applied(source.Address(), batch, after-before)

	a.rounds.uncommitted = a.rounds.uncommitted || hasChanges || len(batch.Events)+len(batch.Malformed) > 0
	if !a.rounds.uncommitted && !a.rounds.inFlight() {
		a.progress.Reached(a.routes.Sources.Earliest(time.Now(), (*logreader.Cursor).SourceTime))
	}
	if n := a.job.CommitTransactions; n > 0 && after/n > before/n {
		// The next round has to be frozen at this very boundary.
		a.rounds.due = true
		return a.rounds.await()
	}
	return nil
}

func (a *applier) applyEvents(ctx context.Context, source *route.Source, batch *cdc.Batch) error {
	if err := a.rounds.await(); err != nil {
		return err
	}
	if err := a.derived.stepWides(ctx); err != nil {
		return err
	}
	sequel, err := a.router.ApplyEvents(ctx, source, batch)
	if err != nil {
		return err
	}
	if err := a.rounds.createTargets(ctx); err != nil {
		return err
	}
	if err := sequel.Moves.Finish(ctx, source); err != nil {
		return err
	}
	rewriteIsLeft, err := a.routes.FinishSmallRewrites(ctx)
	if err == nil {
		err = a.routes.UpdateHistories(ctx, batch.Time)
	}
	if err == nil {
		err = a.routes.StepWides(ctx, true)
	}
	switch {
	case err != nil:
		return err
	case rewriteIsLeft:
		return a.rounds.commitAndEnd(ctx, retry.ErrRewrite)
	case sequel.NewKey:
		return a.rounds.commitAndEnd(ctx, retry.ErrNewKey)
	}
	return nil
}

// writer gives changes to their routes, and keeps the memory that they take within the job's limit.
type writer struct {
	job    *config.Job
	routes *route.Set
	buffer *commit.Buffer
	rounds *rounds
}

func (w *writer) write(ctx context.Context, source *route.Source, batch ...cdc.Changes) error {
	for _, changes := range batch {
		r := source.Route(changes.Table)
		if changes.AfterTruncation {
			if err := w.truncate(ctx, r, changes); err != nil {
				return err
			}
		}
		if err := r.Apply(changes); err != nil {
			return retry.ForTarget(r.Target.Name, err)
		}
	}
	if len(batch) == 0 {
		return nil
	}
	if w.routes.StepCannotWait() {
		if err := w.stepWides(ctx); err != nil {
			return err
		}
	}
	return w.flushIfFull(ctx)
}

func (w *writer) truncate(ctx context.Context, r *route.Route, changes cdc.Changes) error {
	if err := w.stepWides(ctx); err != nil {
		return err
	}
	if err := r.TruncateBefore(ctx, changes); err != nil {
		return retry.ForTarget(r.Target.Name, err)
	}
	return w.stepWides(ctx)
}

func (w *writer) stepWides(ctx context.Context) error {
	if err := w.rounds.await(); err != nil {
		return err
	}
	return w.routes.StepWides(ctx, true)
}

func (w *writer) writeMalformed(ctx context.Context, source *route.Source, messages []cdc.Malformed, counters *status.Counters) error {
	if err := w.rounds.await(); err != nil {
		return err
	}
	if err := w.routes.SideTables.AddMalformed(ctx, source.Cursor, messages, counters); err != nil {
		return err
	}
	return w.flushIfFull(ctx)
}

// flushIfFull lets the changes that arrive during a round take the memory that the round has left.
func (w *writer) flushIfFull(ctx context.Context) error {
	if w.rounds.inFlight() && w.buffer.Bytes() <= w.rounds.room {
		return nil
	}
	if err := w.rounds.await(); err != nil {
		return err
	}
	return w.routes.FlushIfFull(ctx)
}
