package publish

import (
	"context"
	"errors"
	"time"

	"lakesync/actions/engine/commit"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/status"
	"lakesync/cdc"
	"lakesync/cdc/logreader"
)

// coordinator is the one goroutine that sends. Between two of its inputs the log stands at a boundary.
type coordinator struct {
	cfg      *Config
	progress *status.Progress
	// stop ends when the job is told to stop.
	stop       context.Context
	tables     *tables
	committer  *committer
	reader     *logreader.Reader
	cascades   *cascades
	copier     *copier
	reconciler *reconciler
}

func newCoordinator(a *attempt, stop context.Context) *coordinator {
	c := &coordinator{cfg: a.cfg, progress: a.carry.progress, stop: stop, tables: a.tables, committer: a.committer, reader: logreader.New(1)}
	c.cascades = newCascades(a.tables, a.committer, stop)
	c.copier = newCopier(a.tables, c.cascades)
	c.reconciler = newReconciler(c)
	return c
}

func (c *coordinator) run(ctx context.Context) error {
	err := c.loop(ctx)
	if errors.Is(err, retry.ErrStopped) { // the log stands at a boundary
		if err := c.cascades.commitRound(ctx, true); err != nil {
			return err
		}
	}
	return err
}

// wait returns once the other goroutines have ended, after the end of their context.
func (c *coordinator) wait() {
	c.reader.Wait()
	c.copier.pool.Wait()
}

func (c *coordinator) loop(ctx context.Context) error {
	if err := c.cascades.tendReplicas(ctx); err != nil {
		return err
	}
	source := c.tables.source
	c.reader.Start(ctx, 0, source.Log, func(batch *cdc.Batch) { c.progress.Fetched(source.Address(), batch) })
	timer := time.NewTimer(c.cfg.CommitInterval)
	defer timer.Stop()
	for {
		if err := c.copier.tend(ctx); err != nil {
			return err
		}
		caughtUp, err := c.caughtUp(ctx)
		if err != nil {
			return errors.Join(err, c.cascades.commit(ctx, true))
		}
		if !caughtUp {
			err = c.handleNext(ctx, timer)
		} else {
			caughtUp, err = c.reconciler.settle(ctx)
			if caughtUp {
				return c.finish(ctx)
			}
		}
		if err != nil {
			return err
		}
	}
}

func (c *coordinator) handleNext(ctx context.Context, timer *time.Timer) error {
	select {
	case delivery := <-c.reader.Deliveries():
		return c.sendTransaction(ctx, delivery)
	case message := <-c.copier.pool.Messages():
		return message()
	case <-c.stop.Done():
		return retry.ErrStopped
	case <-timer.C:
	}
	began := time.Now()
	if err := c.cascades.commitRound(ctx, false); err != nil {
		return err
	}
	timer.Reset(commit.Delay(c.cfg.CommitInterval, time.Since(began)))
	return c.reconciler.afterRound(ctx)
}

func (c *coordinator) caughtUp(ctx context.Context) (bool, error) {
	cursor := c.tables.source.Cursor
	if !c.cfg.Bounded || len(c.tables.copying) > 0 {
		cursor.ForgetStop()
		return false, nil
	}
	return cursor.CaughtUp(ctx, func() bool { return c.tables.ahead != nil && !cursor.Passed(c.tables.ahead) })
}

// finish ends a bounded run that has caught up.
func (c *coordinator) finish(ctx context.Context) error {
	if err := c.cascades.commitRound(ctx, true); err != nil {
		return err
	}
	if err := c.tables.replicas.finishUpkeep(ctx, c.stop); err != nil {
		return err
	}
	return status.Notes{Unsynced: c.tables.skips.Unsynced()}.ShortfallError()
}

// sendTransaction sends batches up to a boundary.
func (c *coordinator) sendTransaction(ctx context.Context, first logreader.Delivery) error {
	for batch, err := range c.reader.Transaction(ctx, first) {
		if err == nil {
			err = c.cascades.take(ctx, batch)
		}
		if err == nil && batch.End != nil {
			err = c.reachBoundary(ctx, batch.Batch)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *coordinator) reachBoundary(ctx context.Context, batch *cdc.Batch) error {
	source := c.tables.source
	before, after := source.Cursor.Advance(batch)
	c.progress.Applied(source.Address(), batch, after-before)
	if len(batch.Events) == 0 {
		return nil
	}
	for _, e := range batch.Events {
		if err := applyEvent(ctx, c.tables, e); err != nil {
			return err
		}
	}
	return c.cascades.tendReplicas(ctx)
}
