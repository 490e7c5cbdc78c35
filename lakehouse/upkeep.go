package lakehouse

import (
	"context"
	"time"

	"github.com/apache/iceberg-go/table"
)

// Upkeep keeps a table small and quick to read. It has four parts, each with its own state:
// a Compactor merges files, an Expirer removes old snapshots, a Sweeper finds files that no snapshot
// needs, and a Collector removes the files that the other two give up.

// WriteOnlyProperty, if true, leaves all upkeep to someone else.
const WriteOnlyProperty = "lakesync.write-only"

const delayAfterFailure = time.Minute

// Lane is a queue of maintenance tasks, of which one runs at a time. With a single lane,
// small files would pile up for as long as a large rewrite takes.
type Lane int

// The lanes.
const (
	SmallRewrites Lane = iota
	LargeRewrites
	CleanUps
	Lanes
)

// MaintenanceTask is upkeep that runs in another goroutine, beside its table's commits.
// A rewrite's files go into the first commit after the task. A task that fails harms nothing.
type MaintenanceTask struct {
	Lane Lane
	Run  func(context.Context) error
}

// upkeepPolicy is the upkeep that a table's properties and its catalog allow.
type upkeepPolicy struct {
	// removesFiles holds for the maintenance actions too. The other fields are about a sync.
	removesFiles              bool
	compacts, expires, sweeps bool
}

func (t *Table) policy() upkeepPolicy {
	properties, limits := t.properties(), t.lake.limits
	automatic := !properties.GetBool(WriteOnlyProperty, false)
	collects := properties.GetBool(table.GCEnabledKey, true)
	removesFiles := collects && !limits.OwnsFiles
	return upkeepPolicy{
		removesFiles: removesFiles, compacts: automatic,
		expires: automatic && collects && !limits.OwnsSnapshots, sweeps: automatic && removesFiles,
	}
}

// committed hands each part of the upkeep what a commit has left for it.
func (t *Table) committed(c *commit, suspects []string) {
	t.Compactor.forget(c.offered)
	t.Expirer.expired(c.history, t.Retention(time.Time{}))
	if t.policy().removesFiles {
		t.Collector.add(t.metadata, c.history.Garbage(), suspects)
	}
}
