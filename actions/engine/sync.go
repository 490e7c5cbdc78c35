package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"lakesync/actions/backoff"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/store"
	"lakesync/schema"
)

// ErrInterrupted means that a bounded run was stopped before it had caught up.
var ErrInterrupted = errors.New("interrupted before it had caught up; run the same command to carry on")

var errStopped = errors.New("stopped")

// syncer is what lasts over the attempts of one process at a job.
type syncer struct {
	*Config
	progress *Progress
	lake     *lakehouse.Lake
	job      *lakehouse.Job
	pauses   pauses
	spill    cdc.Spill
	// fed has the streams of each target.
	fed map[string][]string
	// suspicions counts, by target, the attempts that inspections have ended since it was last complete.
	suspicions map[string]int

	connected bool
	// failed means that an attempt has, and may have left files behind.
	failed bool
	// afresh restarts an interrupted --recopy, which would otherwise resume.
	afresh bool
	// toldOneByOne is set once the user knows that a round is no single commit.
	toldOneByOne bool
}

func newSyncer(ctx context.Context, cfg Config, progress *Progress) (*syncer, error) {
	lake, err := lakehouse.Open(ctx, cfg.Lake)
	if err != nil {
		return nil, err
	}
	s := &syncer{Config: &cfg, progress: progress, lake: lake, job: lake.Job(cfg.Job), pauses: pauses{causes: map[string]error{}}, fed: map[string][]string{}}
	s.suspicions = map[string]int{}
	s.spill.Dir, s.job.Annotator = cfg.Lake.CacheDir, progress.encodeNotes
	if cfg.Streams != nil {
		s.job.Group = cfg.Streams.Group()
		progress.update(func() { progress.shared = s.job.Group != "" })
	}
	return s, nil
}

// Sync runs the job until it has caught up, if it is bounded, or until stop
// ends; it then commits what it has.
func Sync(stop context.Context, cfg Config, progress *Progress) error {
	s, err := newSyncer(stop, cfg, progress)
	if stop.Err() != nil && err != nil {
		return cfg.ending(errStopped)
	} else if err != nil {
		return err
	}
	defer s.lake.Close()
	life, end := context.WithCancelCause(context.WithoutCancel(stop))
	var renewing sync.WaitGroup
	renewing.Go(func() { end(s.keepLease(life)) })
	err = s.persist(life, stop)
	if end(nil); cfg.Streams != nil {
		cfg.Streams.Leave()
	}
	renewing.Wait()
	if _, isUsage := errors.AsType[*schema.UsageError](err); err != nil && !errors.Is(err, errStopped) && (s.job.Held() || !isUsage) {
		if progress.failed(err, true); !s.job.Held() && !errors.Is(err, lakehouse.ErrJobHeld) && !lakehouse.IsRetryable(err) {
			_ = s.job.Annotate(context.WithoutCancel(stop)) // the caller reports the failure itself
		}
	}
	if failure := s.job.Release(context.WithoutCancel(stop)); failure != nil {
		s.Log.Warn("could not release the job, so a run on another host has to wait for the lease to lapse", "cause", failure)
	}
	return cfg.ending(err)
}

// ending says what a stop means for a job.
func (c *Config) ending(err error) error {
	if !errors.Is(err, errStopped) {
		return err
	} else if c.Bounded {
		return ErrInterrupted
	}
	return nil
}

// keepLease returns once the job is lost. It has a goroutine of its own because
// one large transaction can keep the loop busy for longer than a lease.
func (s *syncer) keepLease(ctx context.Context) error {
	for cdc.Sleep(ctx, s.Lease/10) == nil {
		// The loop meets, and reports, any trouble with the storage.
		if err := s.job.Renew(ctx); errors.Is(err, lakehouse.ErrJobHeld) {
			return err
		}
	}
	return nil
}

// idleInterval is how often an idle job saves its position and looks at its targets.
func (s *syncer) idleInterval() time.Duration { return s.Lease / 3 }

// persist makes attempts until one ends for a reason that another would meet too.
func (s *syncer) persist(life, stop context.Context) error {
	var failures backoff.Series
	var standingBy bool
	for {
		r := s.newRun()
		err := r.sync(life, stop)
		if s.progress.setPhase(Connecting); r.advanced {
			failures = backoff.Series{}
		}

		var wait time.Duration
		switch {
		case err == nil:
			return s.progress.Notes().ShortfallError()
		case errors.Is(err, errStopped), r.stopping:
			return err
		case errors.Is(err, lakehouse.ErrJobHeld) && s.Standby && !s.job.Held():
			if !standingBy {
				s.Log.Info("standing by", "cause", err)
			}
			s.progress.setPhase(StandingBy)
			standingBy, failures, wait = true, backoff.Series{}, min(s.Lease/10, 5*time.Second)
		case errors.Is(err, cdc.ErrReassigned), errors.Is(err, errNewlyKept), errors.Is(err, cdc.ErrRetyped), errors.Is(err, errUnlogged):
		case errors.Is(err, errRetryPaused):
			clear(s.pauses.causes)
		case errors.Is(err, cdc.ErrPositionLost) && r.resumedRecopy:
			s.afresh = true // the interrupted copy has outlived the log
		// What has never worked is more likely set up wrongly than away.
		case errors.Is(err, cdc.ErrUnavailable) && !s.connected, errors.Is(err, store.ErrUnavailable) && !s.job.Held() && !s.Standby:
			if failures.Count >= s.ConnectRetries {
				return err
			}
			wait = failures.Next()
		case mayPass(err) && failures.Within(s.RetryFor):
			wait, s.failed = failures.Next(), true
			s.Log.Warn("starting again from the last commit", "in", wait, "cause", err)
			// Another writer's commit is no failure, and a lake that is away takes no notes.
			if !errors.Is(err, catalog.ErrConflict) && !errors.Is(err, errNewKey) {
				if s.progress.failed(err, false); failures.Count == 1 && errors.Is(err, cdc.ErrUnavailable) && s.job.Held() {
					_ = s.job.Annotate(life) // the next write of the record has them too
				}
			}
		case r.pause(err):
			failures = backoff.Series{}
		case errors.Is(err, cdc.ErrPositionLost) && s.Streams != nil:
			return explainLostMessages(err, "'.*'")
		case errors.Is(err, cdc.ErrPositionLost):
			return fmt.Errorf("%w\nto go on, copy the tables again by running once with --recopy '.*'; then keep the log for longer than the job may be down", err)
		case mayPass(err):
			return fmt.Errorf("%w\ngave up after trying for %s; nothing is lost: mend the cause, and run the same command again", err, s.RetryFor)
		default:
			return err
		}
		if cdc.Sleep(stop, wait) != nil {
			return errStopped
		}
	}
}

func mayPass(err error) bool {
	return errors.Is(err, cdc.ErrUnavailable) || errors.Is(err, errNewKey) || errors.Is(err, cdc.ErrReassigned) || lakehouse.IsRetryable(err)
}

// DryRun checks the sources and returns what Sync would do. It writes nothing.
func DryRun(ctx context.Context, cfg Config) (*Plan, error) {
	cfg.Lake.ReadOnly = true
	s, err := newSyncer(ctx, cfg, NewProgress())
	if err != nil {
		return nil, err
	}
	defer s.lake.Close()
	r := s.newRun()
	defer r.close()
	if err := r.plan(ctx); err != nil {
		return nil, err
	}
	return r.describe(), nil
}
