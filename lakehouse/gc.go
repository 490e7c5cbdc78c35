package lakehouse

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/history"
	"lakesync/lakehouse/pool"
	"lakesync/lakehouse/store"
)

// Finding the files of expired snapshots costs much the same for many as for one.
const clearCount, clearInterval = 20, time.Minute

// Collector holds what a table's commits have given up, until its files are removed. It is safe for concurrent use.
type Collector struct {
	// removing is held while files are being removed.
	removing pool.Mutex
	tracker  *fileTracker

	mu sync.Mutex
	// metadata is the table as of its last commit, which decides what is still needed.
	metadata table.Metadata
	garbage  history.Garbage
	// suspects are orphans unless metadata can reach them.
	suspects []string
	// since is when garbage began to gather.
	since time.Time
}

func newCollector(tracker *fileTracker) *Collector {
	return &Collector{removing: pool.NewMutex(), tracker: tracker}
}

func (c *Collector) add(metadata table.Metadata, garbage history.Garbage, suspects []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.garbage.IsEmpty() {
		c.since = time.Now()
	}
	c.metadata = metadata
	c.garbage.Snapshots = append(c.garbage.Snapshots, garbage.Snapshots...)
	c.garbage.Archives = append(c.garbage.Archives, garbage.Archives...)
	c.suspects = append(c.suspects, suspects...)
}

func (c *Collector) take() (metadata table.Metadata, garbage history.Garbage, suspects []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	metadata, garbage, suspects = c.metadata, c.garbage, c.suspects
	c.metadata, c.garbage, c.suspects = nil, history.Garbage{}, nil
	return metadata, garbage, suspects
}

// makeDue makes what has gathered due, since no more is coming soon.
func (c *Collector) makeDue() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.since = time.Time{}
}

func (c *Collector) isDue() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.suspects)+len(c.garbage.Archives) > 0 || len(c.garbage.Snapshots) >= clearCount {
		return true
	}
	return !c.garbage.IsEmpty() && time.Since(c.since) > clearInterval
}

// Run removes the files of expired snapshots, and orphans. A later sweep finds any that it fails to remove.
func (c *Collector) Run(ctx context.Context) error {
	c.removing.Lock()
	defer c.removing.Unlock()
	if err := context.Cause(ctx); err != nil {
		return err
	}
	metadata, garbage, suspects := c.take()
	if garbage.IsEmpty() && len(suspects) == 0 {
		return nil
	}
	h, at := history.Of(metadata), c.tracker.locationOf(metadata)
	freed, err := h.Freed(context.WithoutCancel(ctx), at.files, garbage)
	orphans, failure := h.Unreachable(ctx, at.files, suspects)
	return errors.Join(err, failure, c.tracker.lake.remove(at, slices.Concat(freed, orphans)))
}

// Tasks returns the removal of files, if that has become due.
func (c *Collector) Tasks() []MaintenanceTask {
	if !c.isDue() {
		return nil
	}
	return []MaintenanceTask{{CleanUps, c.Run}}
}

// remove is for files that a table no longer needs. The commit that freed them may be
// of a writer that was killed before it had synced, and a power cut must not take it back.
func (l *Lake) remove(h tableLocation, paths []string) error {
	if len(paths) == 0 {
		return nil
	} else if err := store.Settle(h.files, h.location+"/"+metadataDirectory); err != nil {
		return err
	}
	return store.RemoveAll(h.files, paths, l.ioWorkers)
}
