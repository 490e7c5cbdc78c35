package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"lakesync/actions/engine/commit"
	"lakesync/actions/engine/config"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/router"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/store"
	"lakesync/schema"
)

// supervisor makes one run's attempts at a job. It owns the retries, the pauses and the lease.
type supervisor struct {
	job      *config.Job
	progress *status.Progress
	lake     *lakehouse.Lake
	lease    *lakehouse.Job
	record   *state.JobRecord
	policy   retry.Policy
	carry    *router.Carryover
	rewriter *commit.Rewriter

	// connected means that the sources have answered, and failed that an attempt has failed, and may have left files behind.
	connected, failed bool
	standingBy        bool
	toldOneByOne      sync.Once
}

func newSupervisor(ctx context.Context, job *config.Job, progress *status.Progress) (*supervisor, error) {
	lake, err := lakehouse.Open(ctx, job.Lake)
	if err != nil {
		return nil, err
	}
	lease := lake.Job(job.Name)
	if job.Streams != nil {
		lease.Group = job.Streams.Group()
	}
	lease.Annotator = func(stored json.RawMessage) json.RawMessage { return progress.EncodeNotes(stored, lease.Group != "") }
	return &supervisor{
		job: job, progress: progress, lake: lake, lease: lease, record: &state.JobRecord{Lease: lease},
		policy: retry.Policy{ConnectRetries: job.ConnectRetries, RetryFor: job.RetryFor}, carry: router.NewCarryover(job),
		rewriter: commit.NewRewriter(job, lease, progress),
	}, nil
}

// keepLease returns once the job is lost. It has a goroutine of its own because
// one large transaction can keep the coordinator busy for longer than a lease.
func (s *supervisor) keepLease(ctx context.Context) error {
	for cdc.Sleep(ctx, s.job.Lease/10) == nil {
		// The attempt meets, and reports, any trouble with the storage.
		if err := s.lease.Renew(ctx); errors.Is(err, lakehouse.ErrJobHeld) {
			return err
		}
	}
	return nil
}

// runWithRetry restarts the job from its last commit after each retryable error.
func (s *supervisor) runWithRetry(life, stop context.Context) error {
	rewriting, cancel := context.WithCancel(life)
	defer s.rewriter.Wait()
	defer cancel()
	for {
		a := s.newAttempt()
		end := a.run(life, stop)
		for _, t := range end.rewrites {
			s.rewriter.Start(rewriting, t)
		}
		s.progress.SetPhase(status.Connecting)
		s.connected = s.connected || a.connection.Reached
		if end.progressed {
			s.policy.Reset()
		}
		if end.err == nil {
			return s.progress.Notes().ShortfallError()
		}
		// The job is lost, and a wait in a library has ended without saying why.
		if life.Err() != nil && errors.Is(end.err, context.Canceled) {
			return context.Cause(life)
		}
		if errors.Is(end.err, retry.ErrStopped) {
			return end.err
		}
		if end.stopping {
			s.job.Log.Warn("the last commit is not complete; nothing is lost: the next run goes on from what is committed", "cause", end.err)
			return retry.AfterLastCommit(end.err)
		}
		for _, failure := range append(s.takeRewrites(), end.err) {
			wait, err := s.afterFailure(life, a.router, failure)
			if err != nil {
				return err
			}
			if cdc.Sleep(stop, wait) != nil {
				return retry.ErrStopped
			}
		}
	}
}

// takeRewrites has the next attempt include the targets whose rewrites have ended, and returns the errors of those that have failed.
func (s *supervisor) takeRewrites() (failures []error) {
	for _, result := range s.rewriter.Take() {
		s.carry.Pauses.EndRewrite(result.Target)
		if result.Err != nil {
			failures = append(failures, retry.ForTarget(result.Target, fmt.Errorf("rewrite %s: %w", result.Target, result.Err)))
		}
	}
	return failures
}

// afterFailure returns how long to wait for the next attempt, or the error that ends the run.
func (s *supervisor) afterFailure(ctx context.Context, last *router.Router, err error) (time.Duration, error) {
	switch {
	case errors.Is(err, lakehouse.ErrJobHeld) && s.job.Standby && !s.lease.Held():
		return s.standBy(err), nil
	case errors.Is(err, retry.ErrPausedDue):
		s.carry.Pauses.Clear()
		return 0, nil
	case errors.Is(err, cdc.ErrPositionLost) && last.ResumedRecopy(): // the interrupted copy has outlived the log
		s.carry.RestartRecopy = true
		return 0, nil
	}
	if failed, ok := errors.AsType[*retry.TargetError](err); ok && errors.Is(err, schema.ErrOnlySourceKnows) {
		s.carry.Underivable[failed.Targets[0]] = failed.Err
	}
	recopies := s.job.RecopyWhenLost && retry.IsLogGone(err)
	if recopies {
		s.carry.LogIsGone = schema.Distinct(s.carry.LogIsGone, last.Concerned(err))
		s.job.Log.Warn("the saved position is lost, so the tables are copied again", "targets", s.carry.LogIsGone)
	}
	failure := retry.Failure{
		Err: err, Retryable: recopies || retry.IsRetryable(err),
		NeverReached: errors.Is(err, cdc.ErrUnavailable) && !s.connected || errors.Is(err, store.ErrUnavailable) && !s.lease.Held() && !s.job.Standby,
	}
	action, wait := s.policy.Decide(time.Now(), failure)
	switch action {
	case retry.Replan, retry.Reconnect:
	case retry.Retry:
		s.reportRetry(ctx, err, wait)
	case retry.Unreachable:
		return 0, err
	case retry.GiveUp:
		// After a suspension the failure may follow from what the job's next holder has done, such as releasing the log.
		if lost := s.lease.Renew(ctx); errors.Is(lost, lakehouse.ErrJobHeld) {
			return 0, lost
		}
		if !last.Pause(err) {
			return 0, s.policy.Explain(failure, s.lostPositionRemedy())
		}
		s.policy.Reset()
	}
	return wait, nil
}

func (s *supervisor) standBy(cause error) time.Duration {
	if !s.standingBy {
		s.job.Log.Info("standing by", "cause", cause)
	}
	s.standingBy = true
	s.progress.SetPhase(status.StandingBy)
	s.policy.Reset()
	return min(s.job.Lease/10, 5*time.Second)
}

func (s *supervisor) reportRetry(ctx context.Context, err error, wait time.Duration) {
	s.failed = true
	s.job.Log.Warn("starting again from the last commit", "in", wait, "cause", err)
	if retry.IsRoutine(err) {
		return
	}
	s.progress.Failed(err, false)
	// A lake that is away takes no notes.
	if s.policy.IsFirstFailure() && errors.Is(err, cdc.ErrUnavailable) && s.lease.Held() {
		_ = s.lease.Annotate(ctx) // the next write of the record has them too
	}
}

func (s *supervisor) lostPositionRemedy() string {
	if s.job.Streams != nil {
		return retry.LostMessagesRemedy("'.*'")
	}
	return retry.LostLogRemedy("copy")
}

func (s *supervisor) tellOneByOne(cause error) {
	s.toldOneByOne.Do(func() { s.job.Log.Info("committing the tables one by one", "cause", cause) })
}
