package lakehouse

import (
	"context"
	"fmt"
	"slices"
	"time"

	"lakesync/lakehouse/sorter"
)

const (
	maxRewrites = 64
	largeBytes  = 8 << 20
)

// Compactor plans the rewrites of a table's main branch, and holds them until a commit takes their files.
type Compactor struct {
	table *Table
	// rewrites have been handed out as tasks, and are not yet committed.
	rewrites  []*Rewrite
	notBefore time.Time
}

// HasFinished reports whether a rewrite waits for the next commit.
func (c *Compactor) HasFinished() bool { return len(c.finished()) > 0 }

func (c *Compactor) finished() (ready []*Rewrite) {
	for _, r := range c.rewrites {
		if r.ended.Load() && !r.failed {
			ready = append(ready, r)
		}
	}
	return ready
}

// forget drops some rewrites, and frees their inputs for other rewrites.
func (c *Compactor) forget(rewrites []*Rewrite) {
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
	for _, f := range c.table.main.files.data {
		f.rewriting = f.rewriting && !freed[f.entry.file.FilePath()]
	}
	c.rewrites = slices.DeleteFunc(c.rewrites, func(r *Rewrite) bool { return slices.Contains(rewrites, r) })
}

// Tasks returns the rewrites that have become due. Each task has to be run, if only with a context that has ended.
// The caller has committed all changes, and says with backlog whether many more are waiting.
func (c *Compactor) Tasks(ctx context.Context, backlog bool) (tasks []MaintenanceTask, err error) {
	failed := slices.DeleteFunc(slices.Clone(c.rewrites), func(r *Rewrite) bool { return !r.ended.Load() || !r.failed })
	if len(failed) > 0 {
		c.forget(failed)
		c.notBefore = time.Now().Add(delayAfterFailure)
	}
	main := c.table.main
	if !c.table.policy().compacts || main.changed() || time.Now().Before(c.notBefore) {
		return nil, nil
	}

	// A copy's own files are left until the copy is complete: while they are apart, they need no index.
	for _, files := range main.files.partitions(func(f *dataFile) bool { return len(main.copies) == 0 || !f.isFromCopy() }) {
		due := c.table.storage().dueForMerging(files, main.Layout().Mode, backlog)
		if len(due) == 0 || len(c.rewrites) >= maxRewrites {
			continue
		}
		r, err := main.planRewrite(ctx, due, sorter.Order{})
		if err != nil {
			return tasks, fmt.Errorf("plan the compaction of %s: %w", c.table, err)
		}
		task := MaintenanceTask{SmallRewrites, r.run}
		if r.inputBytes() >= largeBytes {
			r.trustOrder()
			task.Lane = LargeRewrites
		}
		c.rewrites = append(c.rewrites, r)
		tasks = append(tasks, task)
	}
	return tasks, nil
}
