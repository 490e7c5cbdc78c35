package engine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"lakesync/actions/backoff"
	"lakesync/cdc"
	"lakesync/schema"
)

// run is one attempt at a job, from the lake's stored state.
type run struct {
	*syncer
	servers   []*server
	byAddress map[string]*server
	// share is nil unless the servers are streams.
	share   cdc.Assignment
	targets map[string]*target
	// selected has the source's tables as of the start, and wanted the target of each.
	selected []schema.Name
	wanted   []string
	skips    skips
	// storedWithExclusions has the stored definitions that lack excluded columns, also those of paused targets.
	storedWithExclusions []*schema.Table
	journals             map[string]*journal
	// listings has what each server had at the start. names is set once the options have been checked against that.
	listings []cdc.Listing
	names    *schema.NameCheck

	// copying holds the shards being copied, in the order of their turn.
	copying  []*shard
	workers  int // the busy ones
	throttle cdc.Throttle

	omissions *omissions

	batches chan delivery
	// turn keeps the batches of one transaction together.
	turn       sync.Mutex
	calls      chan call
	goroutines sync.WaitGroup
	chores     chores

	commitDue bool
	// uncommitted is set once the log has brought something since the last round.
	uncommitted bool
	// midway is set while the targets hold a part of a transaction.
	midway bool
	// record is the job's, as last read or written.
	record   jobState
	tendedAt time.Time
	tagged   tagProgress

	began         time.Time
	resumedRecopy bool
	// advanced is set once the attempt has got past whatever ended the last.
	advanced bool
	stopping bool
}

// server is one source with its log.
type server struct {
	cdc.Source
	// One of these is the Source.
	db     cdc.Database
	stream cdc.Stream
	// keeper is db, if that is one.
	keeper cdc.ReplicationSlot
	// inspector is set if db is a cdc.Inspector.
	inspector *inspector
	// malformed has the letters of a stream's messages that could not be read.
	malformed *account

	log      cdc.Log
	cascades *cascades
	shards   map[schema.Name]*shard
	// at is the boundary up to which the loop has applied the log. Until the
	// first batch it is where the log was asked to begin, and heard is false.
	at    cdc.Position
	heard bool
	// from is where a stream's log began.
	from cdc.Position
	// first is where the server stood when the attempt began.
	first cdc.Position
	// goal is where a bounded run ends.
	goal     cdc.Position
	goalTime time.Time
	// extensions counts how often the goal was moved for values that came early.
	extensions int
	// time is when the source was at at, as far as the log has told.
	time         time.Time
	transactions int64
	zoneChecked  bool
	// resume lets the pump go on after a batch with events.
	resume chan struct{}
}

func (r *run) addServer(source cdc.Source) *server {
	s := &server{Source: source, shards: map[schema.Name]*shard{}, resume: make(chan struct{}, 1)}
	s.keeper, _ = source.(cdc.ReplicationSlot)
	s.cascades = newCascades(r, s)
	r.servers, r.byAddress[s.Address()] = append(r.servers, s), s
	return s
}

func (s *server) passed(position cdc.Position) bool { return s.heard && s.at.Covers(position) }

// isCurrent reports whether the logs have been applied up to where they ended when the attempt began.
func (r *run) isCurrent() bool {
	return !slices.ContainsFunc(r.servers, func(s *server) bool { return !s.passed(s.first) })
}

// sourceTime returns when the sources last had nothing that the loop has not applied, or zero if a log has yet to tell.
func (r *run) sourceTime() time.Time {
	least := time.Now()
	for _, s := range r.servers {
		at := s.time
		if s.passed(s.first) && at.Before(r.began) {
			at = r.began
		}
		if at.Before(least) {
			least = at
		}
	}
	return least
}

func (s *syncer) newRun() *run {
	r := &run{
		syncer: s, byAddress: map[string]*server{}, targets: map[string]*target{}, skips: skips{}, journals: map[string]*journal{},
		batches: make(chan delivery, s.Parallelism), calls: make(chan call), began: time.Now(), tendedAt: time.Now(),
		throttle: cdc.NewThrottle(s.RowsPerSecond),
	}
	r.omissions = newOmissions(r)
	return r
}

func (r *run) sortedTargets() []*target {
	targets := make([]*target, 0, len(r.targets))
	for _, name := range slices.Sorted(maps.Keys(r.targets)) {
		if t := r.targets[name]; len(t.shards) > 0 {
			targets = append(targets, t)
		}
	}
	return targets
}

func (r *run) sync(life, stop context.Context) error {
	// A stop ends the start-up at once. Later it leaves time for a last commit.
	ctx, cancel := context.WithCancelCause(life)
	defer r.close()
	defer r.cleanUp(life)
	defer r.goroutines.Wait()
	defer r.chores.running.Wait()
	defer cancel(nil)
	detach := context.AfterFunc(stop, func() { cancel(errStopped) })
	err := r.start(ctx)
	if !detach() {
		return errStopped
	} else if err != nil {
		return err
	}
	// On a line that keeps dropping, a run might otherwise never get to commit.
	if err = r.loop(ctx, stop); errors.Is(err, cdc.ErrUnavailable) && !r.midway {
		return errors.Join(err, r.commitRound(ctx, true))
	}
	return err
}

func (r *run) start(ctx context.Context) error {
	if err := r.plan(ctx); err != nil {
		return err
	}
	// Every usage error has been found by now, and nothing has been written.
	if err := r.job.Claim(ctx, r.Lease); err != nil {
		return err
	}
	if err := r.keepLogs(ctx); err != nil {
		return err
	}
	if err := r.openLogs(ctx); err != nil {
		return err
	}
	r.announce()
	if err := r.confirm(ctx); err != nil {
		return err
	}
	if err := r.startJournals(ctx); err != nil {
		return err
	}
	if err := r.commitJournals(ctx); err != nil {
		return err
	}
	// A commit moves a table's head, so no earlier run can commit to it again.
	for _, t := range r.sortedTargets() {
		if t.changed = t.changed || t.epoch != r.job.Epoch(); r.job.Interrupted() || r.failed {
			t.table.SweepSoon()
		}
	}
	if err := r.commitTargets(ctx); err != nil {
		return err
	}
	if err := r.saveInspections(ctx); err != nil {
		return err
	}
	for _, s := range r.servers {
		r.goroutines.Go(func() { r.pump(ctx, s) })
	}
	return nil
}

func (r *run) loop(ctx, stop context.Context) error {
	reconciler := newReconciler(r)
	interval := time.NewTimer(r.CommitInterval)
	defer interval.Stop()
	var outdated <-chan struct{}
	if r.share != nil {
		outdated = r.share.Outdated()
	}
	for {
		if err := r.tendCopies(ctx); err != nil {
			return err
		}
		done, err := r.caughtUp(ctx)
		if err == nil && (done || r.commitDue) {
			done, err = reconciler.beforeRound(ctx, stop, done)
		}
		if err != nil {
			return err
		} else if done {
			if err := r.checkAllArrived(); err != nil {
				return err
			}
			return r.finish(ctx, stop.Done())
		}
		if r.commitDue {
			began, retry := time.Now(), !r.Bounded && r.pausedAreDue()
			if err := r.commitRound(ctx, retry); err != nil {
				return err
			} else if retry {
				return errRetryPaused
			}
			if err := r.startChores(ctx, r.Bounded || r.hasBacklog()); err != nil {
				return err
			}
			interval.Reset(backoff.UntilNextCommit(r.CommitInterval, began))
		}

		select {
		case <-reconciler.again():
		case d := <-r.batches:
			err = r.takeTransactions(ctx, d)
		case c := <-r.calls:
			err = c.serve()
		case <-interval.C:
			r.commitDue = true
		case <-outdated:
			err = cmp.Or(r.commitRound(ctx, true), cdc.ErrReassigned)
		case <-stop.Done():
			r.stopping = true
			err = cmp.Or(r.commitRound(ctx, true), errStopped)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// caughtUp reports whether a bounded run is done: its copies are complete, and
// the log has reached what was its end at that moment.
func (r *run) caughtUp(ctx context.Context) (done bool, err error) {
	if !r.Bounded {
		return false, nil
	}
	done = len(r.copying) == 0
	for _, s := range r.servers {
		if len(r.copying) > 0 {
			s.goal = nil
			continue
		}
		if s.stream != nil {
			s.goal, s.goalTime = s.first, r.began
		} else if s.goal == nil || s.extendsGoal() {
			s.goalTime = time.Now()
			if s.goal, err = s.End(ctx); err != nil {
				return false, err
			}
		}
		if done = done && s.passed(s.goal); done && s.time.Before(s.goalTime) {
			s.time = s.goalTime
		}
	}
	return done, nil
}

// close runs once the goroutines have ended.
func (r *run) close() {
	for _, sh := range slices.Clone(r.copying) {
		r.endCopy(sh)
	}
	for _, s := range r.servers {
		if s.log != nil {
			s.log.Close()
		}
		r.progress.addNulled(s.NulledValues())
		s.Close()
	}
	if r.share != nil {
		r.share.Close()
	}
	for _, t := range r.targets {
		if t.table != nil {
			t.table.Close()
		}
		t.nulled.spool.Reset()
	}
	for _, j := range r.journals {
		j.Close()
	}
}

// call is work that a worker asks of the loop.
type call struct {
	do   func() error
	done chan struct{}
}

func (c call) serve() error {
	defer close(c.done)
	return c.do()
}

// inLoop has the loop run do, unless ctx ends first. An error from do ends the run.
func (r *run) inLoop(ctx context.Context, do func() error) error {
	var ran bool
	c := call{done: make(chan struct{}), do: func() error {
		if ran = ctx.Err() == nil; ran {
			return do()
		}
		return nil
	}}
	select {
	case r.calls <- c:
		<-c.done
	case <-ctx.Done():
	}
	if !ran {
		return context.Cause(ctx)
	}
	return nil
}
