package engine

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// run is one attempt at a job, from the lake's stored state.
type run struct {
	*Config
	progress *Progress
	lake     *lakehouse.Lake
	job      *lakehouse.Job
	servers  []*server
	targets  map[string]*target
	skipped  []Skipped

	// copying holds the shards being copied, in the order of their turn.
	copying []*shard
	workers int // the busy ones
	limiter *rate.Limiter

	batches chan delivery
	// turn keeps the batches of one transaction together.
	turn       sync.Mutex
	calls      chan call
	goroutines sync.WaitGroup

	commitDue  bool
	recorded   []byte // the cut in the job record
	recordedAt time.Time

	// afresh restarts an interrupted --recopy, which would otherwise resume.
	afresh, resumedRecopy bool
	connected, advanced   bool
}

// server is one source with its log.
type server struct {
	cdc.Source
	log    cdc.Log
	shards map[schema.Name]*shard
	// at is the boundary up to which the loop has applied the log. Until the
	// first batch it is where the log was asked to begin, and heard is false.
	at    cdc.Position
	heard bool
	// goal is where a bounded run ends.
	goal         cdc.Position
	transactions int64
	zoneChecked  bool
	// resume lets the pump go on after a batch with events.
	resume chan struct{}
}

func (s *server) passed(position cdc.Position) bool { return s.heard && s.at.Covers(position) }

func newRun(cfg *Config, progress *Progress) *run {
	r := &run{
		Config: cfg, progress: progress, targets: map[string]*target{},
		batches: make(chan delivery, 2), calls: make(chan call), recordedAt: time.Now(),
	}
	if cfg.RowsPerSecond > 0 {
		r.limiter = rate.NewLimiter(rate.Limit(cfg.RowsPerSecond), max(cfg.RowsPerSecond/10, 1))
	}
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

func (r *run) sync(stop context.Context) error {
	// A stop ends the start-up at once. Later it leaves time for a last commit.
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(stop))
	defer r.close()
	defer r.goroutines.Wait()
	defer cancel(nil)
	detach := context.AfterFunc(stop, func() { cancel(errStopped) })
	err := r.start(ctx)
	if !detach() {
		return errStopped
	} else if err != nil {
		return err
	}
	return r.loop(ctx, stop.Done())
}

func (r *run) start(ctx context.Context) error {
	if err := r.plan(ctx); err != nil {
		return err
	}
	// Every usage error has been found by now, and nothing has been written.
	if err := r.job.Claim(ctx); err != nil {
		return err
	}
	for _, s := range r.servers {
		if err := r.openLog(ctx, s); err != nil {
			return err
		}
	}
	r.announce()
	if err := r.commitTargets(ctx); err != nil {
		return err
	}
	for _, s := range r.servers {
		r.goroutines.Go(func() { r.pump(ctx, s) })
	}
	return nil
}

func (r *run) loop(ctx context.Context, stop <-chan struct{}) error {
	interval := time.NewTimer(r.CommitInterval)
	defer interval.Stop()
	for {
		if err := r.tendCopies(ctx); err != nil {
			return err
		}
		if done, err := r.caughtUp(ctx); err != nil {
			return err
		} else if done {
			return r.commitRound(ctx, true)
		}
		if r.commitDue {
			interval.Reset(r.CommitInterval)
			if err := r.commitRound(ctx, false); err != nil {
				return err
			}
		}

		var err error
		select {
		case d := <-r.batches:
			err = r.takeTransactions(ctx, d)
		case c := <-r.calls:
			err = c.serve()
		case <-interval.C:
			r.commitDue = true
		case <-stop:
			if err = r.commitRound(ctx, true); err == nil {
				err = errStopped
			}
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
		if s.goal == nil {
			if s.goal, err = s.End(ctx); err != nil {
				return false, err
			}
		}
		done = done && s.passed(s.goal)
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
	if r.job != nil {
		r.job.Close()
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
