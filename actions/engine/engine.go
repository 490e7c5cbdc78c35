// Package engine keeps targets equal to their sources: it copies tables while it follows
// the log, and commits both at transaction boundaries. A row takes this path:
//
//	source ─▶ cdc/logreader ─▶ coordinator ─▶ route ─▶ transform ─▶ commit ─▶ lakehouse
//	   └────▶ backfill's workers ─▶ transform ─▶ files ──────────────┘
//
// The supervisor makes attempts. There is one way to recover from a fault: drop the attempt, and start again from what the lake has stored.
package engine

import (
	"context"
	"errors"
	"sync"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/status"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// Sync runs a job until it has caught up, if it is bounded, or until stop ends; it then commits what it has.
func Sync(stop context.Context, job config.Job, progress *status.Progress) error {
	s, err := newSupervisor(stop, &job, progress)
	if err != nil && stop.Err() != nil {
		err = retry.ErrStopped
	}
	if err != nil {
		return retry.Ending(err, job.Bounded)
	}
	defer s.lake.Close()

	// life ends early only if another run takes the job over.
	afterStop := context.WithoutCancel(stop)
	life, end := context.WithCancelCause(afterStop)
	var renewing sync.WaitGroup
	renewing.Go(func() { end(s.keepLease(life)) })
	err = s.runWithRetry(life, stop)
	end(nil)
	if job.Streams != nil {
		job.Streams.Leave()
	}
	renewing.Wait()

	// A command line that is refused before the job is claimed may not even be this job's.
	_, isUsage := errors.AsType[*schema.UsageError](err)
	if err != nil && !errors.Is(err, retry.ErrStopped) && (s.lease.Held() || !isUsage) {
		progress.Failed(err, true)
		if !s.lease.Held() && !errors.Is(err, lakehouse.ErrJobHeld) && !lakehouse.IsRetryable(err) {
			_ = s.lease.Annotate(afterStop) // the caller reports the failure itself
		}
	}
	if failure := s.lease.Release(afterStop); failure != nil {
		job.Log.Warn("could not release the job, so a run on another host has to wait for the lease to lapse", "cause", failure)
	}
	return retry.Ending(err, job.Bounded)
}

// DryRun checks the sources and returns what Sync would do. It writes nothing.
func DryRun(ctx context.Context, job config.Job) (*status.Plan, error) {
	job.Lake.ReadOnly = true
	s, err := newSupervisor(ctx, &job, status.NewProgress())
	if err != nil {
		return nil, err
	}
	defer s.lake.Close()
	a := s.newAttempt()
	defer a.close()
	if err := a.plan(ctx); err != nil {
		return nil, err
	}
	return a.router.Describe(), nil
}
