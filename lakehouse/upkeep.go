package lakehouse

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/sorter"
)

// WriteOnlyProperty, if true, leaves all upkeep to someone else.
const WriteOnlyProperty = "lakesync.write-only"

const (
	maxRewrites      = 64
	largeBytes       = 8 << 20
	delayAfterFailure = time.Minute
)

// Lane is a queue of chores, of which one runs at a time. Were there only one,
// small files would pile up for as long as a large rewrite takes.
type Lane int

// The lanes.
const (
	SmallRewrites Lane = iota
	LargeRewrites
	CleanUps
	Lanes
)

// MaintenanceTask is upkeep that runs beside its table's commits, in another goroutine.
// A rewrite's files go into the first commit after it. A chore that fails harms nothing.
type MaintenanceTask struct {
	Lane Lane
	Run  func(context.Context) error
}

// upkeep is what a table has under way.
type upkeep struct {
	// rewrites have been handed out, and are not yet committed.
	rewrites  []*Rewrite
	notBefore time.Time

	garbage collector
	sweeper sweeper
	expirer expirer
}

func (t *Table) writeOnly() bool { return t.properties().GetBool(WriteOnlyProperty, false) }

func (t *Table) gcEnabled() bool { return t.properties().GetBool(table.GCEnabledKey, true) }

func (t *Table) removesFiles() bool { return t.gcEnabled() && !t.lake.limits.OwnsFiles }

// expires reports whether a sync expires the table's snapshots and references.
func (t *Table) expires() bool {
	return !t.writeOnly() && t.gcEnabled() && !t.lake.limits.OwnsSnapshots
}

// sweeps reports whether a sync removes the table's orphans.
func (t *Table) sweeps() bool { return !t.writeOnly() && t.removesFiles() }

// HasRewritten reports whether a rewrite waits for the next commit.
func (t *Table) HasRewritten() bool { return len(t.rewritten()) > 0 }

// rewritten returns the rewrites that are ready for a commit.
func (t *Table) rewritten() (ready []*Rewrite) {
	for _, r := range t.rewrites {
		if r.ended.Load() && !r.failed {
			ready = append(ready, r)
		}
	}
	return ready
}

// committed takes note of what a commit leaves to be done.
func (t *Table) committed(c *commit, suspects []string) {
	t.retire(c.offered)
	t.expirer.expired(c.History, t.Retention(time.Time{}))
	if t.removesFiles() {
		t.garbage.add(t.metadata, c.Garbage(), suspects)
	}
}

// retire forgets rewrites, and frees those of their inputs that are still there.
func (t *Table) retire(rewrites []*Rewrite) {
	if len(rewrites) == 0 {
		return
	}
	freed := map[string]bool{}
	for _, r := range rewrites {
		r.close()
		for _, in := range r.inputs {
			freed[in.file.FilePath()] = true
		}
	}
	for _, f := range t.main.files {
		f.rewriting = f.rewriting && !freed[f.file.FilePath()]
	}
	t.rewrites = slices.DeleteFunc(t.rewrites, func(r *Rewrite) bool { return slices.Contains(rewrites, r) })
}

// Rewrites returns the compaction that has become due. Each chore has to be run, if only
// with a context that has ended. It is called when all changes are committed,
// and told whether many more are waiting.
func (t *Table) Rewrites(ctx context.Context, backlog bool) (tasks []MaintenanceTask, err error) {
	if failed := slices.DeleteFunc(slices.Clone(t.rewrites), func(r *Rewrite) bool { return !r.ended.Load() || !r.failed }); len(failed) > 0 {
		t.retire(failed)
		t.notBefore = time.Now().Add(delayAfterFailure)
	}
	main := t.main
	if t.writeOnly() || main.changed() || time.Now().Before(t.notBefore) {
		return tasks, nil
	}

	// A copy's own files are left until it is complete: they need no index while they are apart.
	storage := t.storage()
	for _, files := range main.partitions(func(f *dataFile) bool { return len(main.copies) == 0 || !f.isFromCopy() }) {
		due := storage.dueForMerging(files, backlog)
		if len(due) == 0 || len(t.rewrites) >= maxRewrites {
			continue
		}
		r, err := main.planRewrite(ctx, due, sorter.Order{})
		if err != nil {
			return tasks, fmt.Errorf("plan the compaction of %s: %w", t, err)
		}
		task := MaintenanceTask{SmallRewrites, r.run}
		if r.inputBytes() >= largeBytes {
			r.trustOrder()
			task.Lane = LargeRewrites
		}
		t.rewrites, tasks = append(t.rewrites, r), append(tasks, task)
	}
	return tasks, nil
}
