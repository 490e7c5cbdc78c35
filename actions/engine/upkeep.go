package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"lakesync/lakehouse"
	"lakesync/lakehouse/catalog"
)

// chores runs the targets' upkeep in the background, one chore in each lane.
type chores struct {
	lanes   [lakehouse.Lanes]sync.Mutex
	running sync.WaitGroup
}

// startChores begins the upkeep that is due. Only the targets that this run has changed are compacted.
func (r *run) startChores(ctx context.Context, backlog bool) error {
	r.takeCommitRequests()
	r.expireIdle(ctx, false)
	return r.startDueChores(ctx, backlog)
}

// takeCommitRequests has the next round commit the targets whose upkeep needs that, and reports whether there are any.
func (r *run) takeCommitRequests() (found bool) {
	for _, t := range r.sortedTargets() {
		if t.table.TakeCommitRequest() {
			t.changed, found = true, true
		}
	}
	return found
}

// startSearches looks for orphans in the idle targets that are due for it. After a crash those may be thousands.
func (r *run) startSearches(ctx context.Context) {
	var names []string
	var searches []lakehouse.MaintenanceTask
	for _, t := range r.sortedTargets() {
		for _, search := range t.table.Searches() {
			names, searches = append(names, t.name), append(searches, search)
		}
	}
	if len(searches) == 0 {
		return
	}
	r.chores.running.Go(func() {
		_ = r.errands().Each(len(searches), func(i int) error { // each failure is reported
			r.reportChore(ctx, names[i], searches[i].Run(ctx))
			return nil
		})
	})
}

func (r *run) startDueChores(ctx context.Context, backlog bool) error {
	r.startSearches(ctx)
	for _, t := range r.sortedTargets() {
		if !t.table.Exists() {
			continue
		}
		r.runChores(ctx, t.name, t.table.CleanUps())
		if !t.written {
			continue
		}
		due, err := t.table.Rewrites(ctx, backlog)
		r.runChores(ctx, t.name, due)
		if err != nil {
			return blame(t.name, err)
		}
	}
	return nil
}

// expireIdle expires the snapshots of the targets and journals that have had no commit for a while.
// At the end of a bounded run it takes them all, and leaves nothing that is due.
func (r *run) expireIdle(ctx context.Context, last bool) {
	idle := slices.DeleteFunc(r.sortedTargets(), func(t *target) bool {
		return !t.table.Exists() || !last && !t.table.IsExpiryDue() || t.table.Changed()
	})
	_ = r.errands().Each(len(idle), func(i int) error { // each failure is reported
		t := idle[i]
		for again := true; again; {
			more, err := t.table.Expire(ctx, r.record.Tables[t.name].Snapshot)
			r.reportChore(ctx, t.name, err)
			again = more && last
		}
		return nil
	})
	journals := slices.DeleteFunc(slices.Collect(maps.Values(r.journals)), func(j *journal) bool { return !last && !j.IsExpiryDue() })
	_ = r.errands().Each(len(journals), func(i int) error { // each failure is reported
		j := journals[i]
		for again := true; again; {
			due, more, err := j.Expire(ctx)
			r.reportChore(ctx, j.name, err)
			r.runChores(ctx, j.name, due)
			again = more && last
		}
		return nil
	})
}

func (r *run) runChores(ctx context.Context, table string, due []lakehouse.MaintenanceTask) {
	for _, chore := range due {
		r.chores.running.Go(func() {
			r.chores.lanes[chore.Lane].Lock()
			defer r.chores.lanes[chore.Lane].Unlock()
			r.reportChore(ctx, table, chore.Run(ctx))
		})
	}
}

// hasBacklog reports whether a log is far behind its source.
func (r *run) hasBacklog() bool {
	return slices.ContainsFunc(r.servers, func(s *server) bool { return time.Since(s.time) > r.CommitInterval+time.Minute })
}

func (r *run) reportChore(ctx context.Context, table string, err error) {
	// Another writer's commit is no failure.
	if err != nil && ctx.Err() == nil && !errors.Is(err, catalog.ErrConflict) {
		r.Log.Warn("upkeep failed, and will be tried again later", "target", table, "cause", err)
	}
}

// finish ends a bounded run that has caught up, once no upkeep is due. A stop
// cuts the wait short, and is then no interruption.
func (r *run) finish(ctx context.Context, stop <-chan struct{}) error {
	for {
		if err := r.commitRound(ctx, true); err != nil {
			return err
		}
		r.expireIdle(ctx, true)
		if err := r.startDueChores(ctx, false); err != nil {
			return err
		}
		idle := make(chan struct{})
		r.goroutines.Go(func() {
			r.chores.running.Wait()
			close(idle)
		})
		select {
		case <-idle:
		case <-stop:
			return nil
		}
		if !r.takeCommitRequests() && !slices.ContainsFunc(r.sortedTargets(), func(t *target) bool { return t.table.HasRewritten() }) {
			return nil
		}
	}
}

// cleanUp removes, at the end of a run, the files of the snapshots that it expired last.
func (r *run) cleanUp(ctx context.Context) {
	_ = r.inParallel(ctx, r.sortedTargets(), func(ctx context.Context, t *target) error { // fails only if the job is lost
		r.reportChore(ctx, t.name, t.table.CleanUp(ctx))
		return nil
	})
	for _, j := range r.journals {
		r.reportChore(ctx, j.name, j.CleanUp(ctx))
	}
}
