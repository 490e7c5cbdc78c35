package cascade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"lakesync/cdc"
	"lakesync/schema"
)

const (
	// mostViews is how many views one pass opens in search of a window in which nothing cascades.
	mostViews = 50
	// backoffFactor keeps a running job's comparisons to a quarter of its time.
	backoffFactor = 3
	// longPass is when a pass begins no further table, so that those which are done get committed, and their locks released.
	longPass = 10 * time.Second
)

// Follower is the reader of some logs, as a Reconciler needs it.
type Follower interface {
	// Logs returns all that it reads.
	Logs() []*Log
	// Advance waits for any log to move on, and applies it up to a boundary. It does nothing if wait ends first.
	Advance(ctx, wait context.Context) error
	// Doubtful returns the tables that are in doubt, but for those that are still being copied.
	Doubtful() []Doubtful
}

// Doubtful is a table that awaits its Reconciliation.
type Doubtful struct {
	Reconciliation
	Log *Log
	// Since is as in Table.
	Since cdc.Position
	// Begin is called before the comparison, and Settle after one that has left the table equal to its source, where its log stands.
	Begin, Settle func()
}

// Log is one source's log, as far as its reader has got.
type Log struct {
	// Views is the log itself.
	Views    cdc.ViewLog
	Resolver *Resolver

	// at is nil until the first boundary.
	at cdc.Position
	// view and watch are set while a view is open.
	view  cdc.View
	watch *Watch
}

// Observe takes each batch of the log, with its decoded changes.
func (l *Log) Observe(batch *cdc.Batch, changes []cdc.Changes) {
	if batch.End != nil {
		l.at = batch.End
	}
	if l.watch != nil {
		l.watch.Observe(batch, changes)
	}
}

func (l *Log) passed(position cdc.Position) bool { return l.at != nil && l.at.Covers(position) }

// Reconciler compares the tables that are in doubt with their sources. Each log stands at its
// source's view meanwhile, so a commit that follows has every table at that boundary.
type Reconciler struct {
	Follower Follower
	// Interval is how long a pass may wait for the logs, and for a quiet window.
	Interval time.Duration
	// Throttle paces the reads of the sources.
	Throttle cdc.Throttle
	// OnRead is called for each batch of rows that a source gives. The logs stand still meanwhile.
	OnRead func()

	notBefore time.Time
	// comparedSoFar has the tables of the passes that longPass has ended, since the last that got to every table.
	comparedSoFar []schema.Name
	// busySince is when the passes began to find no quiet window for busyTable, or zero.
	busySince time.Time
	busyTable schema.Name
}

// IsBackingOff reports whether a job that is in no hurry should put off the next pass.
func (r *Reconciler) IsBackingOff() bool { return time.Now().Before(r.notBefore) }

// CheckProgress fails, with a cdc.TableError, once the passes have found no quiet window for so long.
func (r *Reconciler) CheckProgress(limit time.Duration) error {
	if r.busySince.IsZero() || time.Since(r.busySince) <= limit {
		return nil
	}
	return &cdc.TableError{Table: r.busyTable, Err: fmt.Errorf("cascades reach %s in a way that its synced rows do not tell, and in %s they have not paused long enough to compare it "+
		"with its source; sync its parent tables and its foreign-key columns too, or run the job when the source is quieter", r.busyTable, limit)}
}

// errGivenUp ends a pass that is stopped, or whose logs are far behind. The doubts stay.
var errGivenUp = errors.New("the pass was given up")

// Pass looks for an instant at which nothing cascades. Failing that it takes any, so that the rows
// are at least recent, and leaves them in doubt. stop cuts it short. An error of one table is a cdc.TableError.
func (r *Reconciler) Pass(ctx, stop context.Context) error {
	began := time.Now()
	defer func() { r.notBefore = time.Now().Add(backoffFactor * time.Since(began)) }()
	deadline := began.Add(max(r.Interval, time.Second))
	for try, compared := 1, false; !compared && stop.Err() == nil; try++ {
		final := try == mostViews || time.Now().After(deadline)
		err := withViews(ctx, r.Follower.Logs(), namesOf(r.Follower.Doubtful()), func() (err error) {
			if err := r.catchUp(ctx, stop, deadline); err != nil {
				return err
			}
			compared, err = r.compareAll(ctx, stop, final)
			return err
		})
		if errors.Is(err, errGivenUp) || errors.Is(err, cdc.ErrStaleView) {
			r.busySince = time.Time{}
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

func namesOf(tables []Doubtful) (names []schema.Name) {
	for _, t := range tables {
		names = append(names, t.Table.Name)
	}
	return names
}

// withViews opens a view of each log's source, and watches the log.
func withViews(ctx context.Context, logs []*Log, doubted []schema.Name, use func() error) error {
	if len(logs) == 0 {
		return use()
	}
	l := logs[0]
	return l.Views.WithView(ctx, func(view cdc.View) error {
		l.view, l.watch = view, NewWatch(view.Window, l.at, doubted...)
		defer func() { l.view, l.watch = cdc.View{}, nil }()
		return withViews(ctx, logs[1:], doubted, use)
	})
}

// catchUp has each log applied up to its view.
func (r *Reconciler) catchUp(ctx, stop context.Context, deadline time.Time) error {
	// A view that is opened at the deadline still gets the moment that an idle log needs.
	wait, cancel := context.WithTimeout(stop, max(time.Until(deadline), time.Second))
	defer cancel()
	logs := r.Follower.Logs()
	for slices.ContainsFunc(logs, func(l *Log) bool { return !l.passed(l.view.High) }) {
		if wait.Err() != nil {
			return errGivenUp
		}
		if err := r.Follower.Advance(ctx, wait); err != nil {
			return err
		}
	}
	for _, l := range logs {
		if err := l.Resolver.Flush(ctx); err != nil {
			return err
		}
	}
	return nil
}

// compareAll does nothing if some window is not quiet, unless this try is the final one.
func (r *Reconciler) compareAll(ctx, stop context.Context, final bool) (compared bool, err error) {
	tables := r.Follower.Doubtful()
	switch busy := slices.IndexFunc(tables, func(t Doubtful) bool { return !t.Log.watch.IsQuiet(t.Stored) }); {
	case busy < 0:
		r.busySince = time.Time{}
	case !final:
		return false, nil
	case r.busySince.IsZero():
		r.busySince, r.busyTable = time.Now(), tables[busy].Table.Name
	}
	// Ancestors first: while one is in doubt, each cascade through it puts its descendants in doubt again.
	slices.SortStableFunc(tables, func(a, b Doubtful) int { return cmp.Compare(len(a.Table.ForeignKeys), len(b.Table.ForeignKeys)) })
	// If cascades undo what the short passes have done, those would never get to the later tables.
	mayEndEarly := !slices.ContainsFunc(tables, func(t Doubtful) bool { return slices.Contains(r.comparedSoFar, t.Table.Name) })
	began := time.Now()
	for i, t := range tables {
		if mayEndEarly && time.Since(began) > longPass {
			r.comparedSoFar = append(r.comparedSoFar, namesOf(tables[:i])...)
			return true, nil
		}
		// A definition that is ahead of the log is ahead of the view too.
		if !t.Log.watch.IsComplete() || !t.Log.passed(t.Since) {
			continue
		}
		t.Begin()
		if err := t.Run(ctx, r.paced(t.Log.view, stop), t.Log.watch); err != nil {
			return true, &cdc.TableError{Table: t.Table.Name, Err: fmt.Errorf("compare %s with its source: %w", t.Table.Name, err)}
		}
		if t.Log.watch.IsQuiet(t.Stored) {
			t.Settle()
		}
	}
	r.comparedSoFar = nil
	return true, nil
}

// paced returns a view whose reads keep to the throttle, and end at a stop. The changes that have been found by then stay whole.
func (r *Reconciler) paced(view cdc.View, stop context.Context) cdc.View {
	read := view.Read
	view.Read = func(ctx context.Context, table cdc.Table, columns []bool, emit func(schema.Rows) error) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(stop, cancel)()
		err := read(ctx, table, columns, func(rows schema.Rows) error {
			r.OnRead()
			if err := r.Throttle.Wait(ctx, rows.NumRows()); err != nil {
				return err
			}
			return emit(rows)
		})
		if stop.Err() != nil && errors.Is(err, context.Canceled) {
			return errGivenUp
		}
		return err
	}
	return view
}
