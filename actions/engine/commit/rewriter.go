package commit

import (
	"context"
	"sync"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/status"
	"lakesync/lakehouse"
)

// Rewriter converts the files of large targets in the background, one target at a time, and commits each with the stamp that was frozen for it.
//
// Meanwhile the target is no part of the job's attempts, so a lost connection to the source costs the rewrite nothing. Afterwards it
// catches up from the stamp's position. Nothing of a rewrite is stored before its one commit: after a kill, the log brings its cause again.
type Rewriter struct {
	job      *config.Job
	lease    *lakehouse.Job
	progress *status.Progress
	// last is closed once the latest rewrite has ended.
	last chan struct{}

	mu      sync.Mutex
	results []Rewritten
	// ended is closed while there are results.
	ended chan struct{}
}

// Rewritten is how the rewrite of a target has ended.
type Rewritten struct {
	Target string
	Err    error
}

// NewRewriter returns that of one run. Its supervisor calls the methods.
func NewRewriter(job *config.Job, lease *lakehouse.Job, progress *status.Progress) *Rewriter {
	w := &Rewriter{job: job, lease: lease, progress: progress, last: make(chan struct{}), ended: make(chan struct{})}
	close(w.last)
	return w
}

// Start takes a target whose main branch is being converted, and closes its table in the end.
func (w *Rewriter) Start(ctx context.Context, t Target) {
	previous, done := w.last, make(chan struct{})
	w.last = done
	go func() {
		defer close(done)
		<-previous
		err := w.rewrite(ctx, t)
		t.Table.Close()
		w.mu.Lock()
		defer w.mu.Unlock()
		w.results = append(w.results, Rewritten{t.Name, err})
		if len(w.results) == 1 {
			close(w.ended)
		}
	}()
}

func (w *Rewriter) rewrite(ctx context.Context, t Target) error {
	if err := t.Table.Main().FinishConversion(ctx); err != nil {
		return err
	}
	// A process that was suspended learns here that it has lost the job.
	if err := w.lease.Renew(ctx); err != nil {
		return err
	}
	prepared, err := t.Table.Prepare(ctx, *t.Stamp)
	if err != nil {
		return err
	}
	if err := prepared.Publish(ctx); err != nil {
		return err
	}
	w.progress.TableCommitted()
	w.job.Log.Info("rewrote the table", "target", t.Table)
	_ = t.Table.Collector.Run(ctx) // what is left over, a sweep finds
	return nil
}

// Ended returns a channel that is closed once Take has something.
func (w *Rewriter) Ended() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.ended
}

// Take returns the rewrites that have ended since its last call.
func (w *Rewriter) Take() (results []Rewritten) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.results != nil {
		w.ended = make(chan struct{})
	}
	results, w.results = w.results, nil
	return results
}

// Wait returns once all rewrites have ended, after the end of their context.
func (w *Rewriter) Wait() { <-w.last }
