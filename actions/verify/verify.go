// Package verify compares targets with their sources, while both may be changing.
//
// A target has its source's rows as of a position, and the log tells the rest. So
// a comparison notes a position, low, waits until reads can see it, and reads the
// source. Each row that the log leaves alone from low to the end of that read must
// then equal the target's, or the last that the log brought before low. A row that
// the log does touch reaches the target whole, so no difference in it can last.
// That is not so in a table without a key, which is then compared again by a counter.
//
// Cascades that the log leaves out are worked out as the sync will, in forks of the targets: see resolution.
// A cascade only patches the target's own row. So a row that one reaches after low is not taken on
// trust: the source has to show it as it was before that cascade, or after.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/observe"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/status"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// Config is one verification.
type Config struct {
	config.Job
	// Only, if set, names the targets to verify.
	Only []string
	// Listed is how many of a target's differing rows are described.
	Listed int
	Repair bool
	// CatchUp, if set, runs the sync until it has caught up.
	CatchUp func(context.Context) error
}

// Outcome is what became of a target.
type Outcome string

// The outcomes. Their text, and the JSON names below, are promised to scripts.
const (
	Equal      Outcome = "equal"
	Different  Outcome = "different"
	Repaired   Outcome = "repaired"
	Unverified Outcome = "unverified"
	Skipped    Outcome = "skipped"
)

// Report is what was found of one target.
type Report struct {
	Target  string  `json:"target"`
	Outcome Outcome `json:"outcome"`
	// Reason says why it was not verified or not repaired, or what was wrong with its metadata or its history.
	Reason string `json:"reason,omitempty"`
	Counts
	Repaired    int64        `json:"repaired"`
	Differences []Difference `json:"differences"`
}

// Counts are of rows.
type Counts struct {
	Source int64 `json:"source_rows"`
	Lake   int64 `json:"lake_rows"`
	// Missing rows are only in the source, and Extra ones only in the lake.
	Missing int64 `json:"missing"`
	Extra   int64 `json:"extra"`
	Changed int64 `json:"changed"`
	// Rewritten rows were written through the log during the comparison.
	Rewritten int64 `json:"rewritten"`
	Rejected  int64 `json:"rejected"`
	// Kept and LeftOut are Extra and Missing in a target that is meant to differ so.
	Kept    int64 `json:"kept"`
	LeftOut int64 `json:"left_out"`
	// OtherShards counts the lake's rows of shards that were dropped or are not selected. They are compared with nothing.
	OtherShards int64 `json:"dropped_shard_rows"`
}

// Differing returns how many rows are wrong.
func (c Counts) Differing() int64 { return c.Missing + c.Extra + c.Changed }

// Kind is how a row differs.
type Kind string

// The kinds, as in Counts.
const (
	Missing Kind = "missing"
	Extra   Kind = "extra"
	Changed Kind = "changed"
)

// Difference is a row that differs.
type Difference struct {
	Kind    Kind          `json:"kind"`
	Key     schema.Object `json:"key"`
	Columns []string      `json:"columns"`
}

// Verdict is the report as a job remembers it.
func (r Report) Verdict() status.Verdict {
	v := status.Verdict{Time: time.Now().UTC(), Repaired: r.Repaired}
	switch r.Outcome {
	case Different:
		v.Differing = max(r.Differing()-r.Repaired, 1)
	case Unverified:
		v.Error = r.Reason
	default:
	}
	return v
}

var (
	errBehind  = errors.New("the lake is behind the source")
	errMoved   = errors.New("the target changed under the comparison")
	errUnended = errors.New("some rows kept changing under the repair")
)

// verification is what lasts over the comparisons of one target.
type verification struct {
	Report
	// retries counts the comparisons that got no further.
	retries int
	// waitingSince is when it began to wait for the lake.
	waitingSince time.Time
	caughtUp     bool
	// recounting is set once a comparison has found a multiset being written.
	recounting bool
	// readsAtOnce is set once a comparison has found that cascades may move rows between its chunks.
	readsAtOnce bool
}

const maxRetries = 3

// Run verifies the targets and then the wide tables, and returns a report for each.
func Run(ctx context.Context, cfg Config) (reports []Report, err error) {
	if cfg.Only == nil || slices.ContainsFunc(cfg.Only, func(name string) bool { return !cfg.IsWide(name) }) {
		if reports, err = verifyTargets(ctx, cfg); err != nil {
			return nil, err
		}
	}
	for _, definition := range cfg.Wides {
		if cfg.Only != nil && !slices.Contains(cfg.Only, definition.Name) {
			continue
		}
		report, err := verifyWide(ctx, &cfg, definition)
		if err = cmp.Or(context.Cause(ctx), err); err != nil {
			return nil, err
		}
		reports = append(reports, report)
	}
	return reports, nil
}

func verifyTargets(ctx context.Context, cfg Config) (reports []Report, err error) {
	var all, pending []*verification
	for all == nil || len(pending) > 0 {
		observer, err := connect(ctx, cfg.Job, all == nil)
		if err != nil {
			return nil, err
		}
		if all == nil && cfg.Only == nil { // a running sync, which verifies one target at a time, has checked its names
			if err := observer.CheckNames(ctx); err != nil {
				observer.Close()
				return nil, err
			}
		}
		if all == nil {
			for _, name := range observer.Targets() {
				if cfg.Only == nil || slices.Contains(cfg.Only, name) {
					all = append(all, &verification{Report: Report{Target: name, Differences: []Difference{}}})
				}
			}
			pending = all
			if all == nil {
				observer.Close()
				return nil, fmt.Errorf("the source no longer has a table for %s", schema.Enumerate(cfg.Only))
			}
		}
		pending, err = compare(ctx, &cfg, observer, pending)
		observer.Close()
		if err = cmp.Or(context.Cause(ctx), err); err != nil {
			return nil, err
		}
	}
	for _, v := range all {
		reports = append(reports, v.Report)
	}
	return reports, nil
}

// connect does not wait long for a source that is away, since nothing is lost if a verification fails.
func connect(ctx context.Context, job config.Job, isFirst bool) (*observe.Observer, error) {
	policy := retry.Policy{ConnectRetries: job.ConnectRetries, RetryFor: min(job.RetryFor, 5*time.Second)}
	for {
		observer, err := observe.Open(ctx, job)
		action, wait := policy.Decide(time.Now(), retry.Failure{Err: err, Retryable: errors.Is(err, cdc.ErrUnavailable), NeverReached: isFirst})
		if action != retry.Retry && action != retry.Reconnect || cdc.Sleep(ctx, wait) != nil {
			return observer, err
		}
	}
}

func pause(ctx context.Context) error { return cdc.Sleep(ctx, time.Second/2) }

// conclude takes what a comparison found of a target, and reports whether another is called for.
func (c *comparison) conclude(ctx context.Context, t *table) (again bool) {
	v := t.check
	t.fail(c.checkCatchesUp(ctx, t))
	if t.diffed && v.Outcome != Different {
		v.Counts, v.Differences, v.Outcome = t.counts, t.differences(), Equal
		if t.counts.Differing() > 0 {
			v.Outcome = Different
		}
		if t.history.Total() > 0 && t.counts.Differing() == 0 {
			v.Outcome, v.Reason = Different, describeHistory(t.history)
		}
		if len(t.faults) > 0 {
			v.Outcome, v.Reason = Different, describeFaults(t.faults)
		}
	}
	v.Repaired += t.repaired
	if t.err == nil {
		v.waitingSince, v.caughtUp = time.Time{}, false
	}
	_, waited := errors.AsType[waitFailed](t.err)
	switch err := t.err; {
	case waited:
		v.retries = maxRetries
	case errors.Is(err, errCaughtUp):
		return true
	case err == nil && v.Outcome == Different && !c.Repair:
		return false
	case err == nil && t.repaired < t.counts.Differing():
		if t.repaired > 0 && t.overflowed {
			return true
		}
		t.err = errUnended
	case err == nil && t.busy:
		v.recounting = true
		return true
	case err == nil:
		if v.Outcome == Different {
			v.Outcome = Repaired
		}
		return false
	case errors.Is(err, observe.ErrSkipped):
		v.Outcome, v.Reason = Skipped, err.Error()
		return false
	case errors.Is(err, errBehind), errors.Is(err, cdc.ErrRetyped), errors.Is(err, observe.ErrReconciling),
		errors.Is(err, observe.ErrNotSynced) && !v.waitingSince.IsZero():
		t.err = c.awaitLake(ctx, t, err)
		if t.err == nil {
			return true
		}
		v.retries = maxRetries
	case !errors.Is(err, errMoved) && !errors.Is(err, cdc.ErrUnavailable) && !lakehouse.IsRetryable(err):
		v.retries = maxRetries
	}
	v.retries++
	if v.retries <= maxRetries {
		return true
	}
	v.Reason = t.err.Error()
	if v.Outcome != Different {
		v.Outcome = Unverified
	}
	return false
}

// checkCatchesUp fails for a target that would be equal only once it has caught up, and is paused.
func (c *comparison) checkCatchesUp(ctx context.Context, t *table) error {
	if t.err != nil || !t.behind || t.counts.Differing() > 0 || t.snapshot.Foreign || t.check.Outcome == Different {
		return nil
	}
	reason, err := c.observer.Pause(ctx, t.check.Target, t.snapshot.Table)
	if reason != "" {
		return fmt.Errorf("it lacks some logged changes, and its sync has paused it: %s", reason)
	}
	return err
}

// waitFailed ends a verification: its cause has been waited for already.
type waitFailed struct{ error }

func (w waitFailed) Unwrap() error { return w.error }

// awaitSync repeats an attempt for as long as it fails because the target's sync has further to go.
func (c *comparison) awaitSync(ctx context.Context, t *table, attempt func() error) error {
	for waited := false; ; waited = true {
		err := attempt()
		if err == nil && waited {
			t.check.caughtUp = false // a later step may need a later position
		}
		if !errors.Is(err, errOwed) && !errors.Is(err, errDoubted) && !errors.Is(err, errHistoryApart) && !errors.Is(err, observe.ErrReconciling) {
			return err
		}
		err = c.awaitLake(ctx, t, err)
		if err != nil {
			return waitFailed{err}
		}
		c.observer.ForgetRecords()
	}
}

// awaitLake gives a running sync a moment. Without one, a repair catches up by itself.
func (c *comparison) awaitLake(ctx context.Context, t *table, cause error) error {
	first := t.check.waitingSince.IsZero()
	if first {
		t.check.waitingSince = time.Now()
	}
	switch {
	case t.snapshot != nil && t.snapshot.Foreign:
		return fmt.Errorf("%w, and its sync stops at the rows that another engine wrote; copy the table afresh with --recopy", cause)
	case time.Since(t.check.waitingSince) > c.RetryFor:
		return fmt.Errorf("%w; its sync did not get past that in %s", cause, c.RetryFor)
	case c.observer.IsSyncing(ctx, t.check.Target):
		if first {
			c.Log.Info("waiting for the sync", "target", t.check.Target, "cause", cause)
		}
		return pause(ctx)
	case c.CatchUp == nil || !c.Repair || t.check.caughtUp || !c.observer.IsWholeJob(ctx, t.check.Target):
		return fmt.Errorf("%w; run its sync first", cause)
	}
	c.Log.Info("catching up first", "target", t.check.Target, "cause", cause)
	err := c.CatchUp(ctx)
	if errors.Is(err, lakehouse.ErrJobHeld) {
		return pause(ctx)
	}
	t.check.caughtUp = true
	if errors.Is(err, status.ErrShortfall) { // the next comparison shows whether this target is among them
		return nil
	}
	return err
}
