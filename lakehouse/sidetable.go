package lakehouse

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// SideTable is a table of a fixed layout, to which several jobs may add rows, and
// which users may trim. Each commit goes onto whatever the table then is. One
// goroutine uses it at a time.
type SideTable struct {
	lake   *Lake
	name   string
	layout *schema.Layout
	table  *Table // as last read
	writer *rowWriter

	compacting atomic.Bool
	// Collector and notBefore stand in for the upkeep of table, which is read anew for each commit.
	Collector *Collector
	notBefore time.Time
}

// OpenSideTable opens one, whether it exists yet or not.
func (l *Lake) OpenSideTable(ctx context.Context, name string, layout *schema.Layout) (*SideTable, error) {
	j := &SideTable{lake: l.asAction(), name: name, layout: layout}
	j.Collector = newCollector(j.lake.newFileTracker(name))
	return j, j.reopen(ctx)
}

func (j *SideTable) reopen(ctx context.Context) error {
	t, err := j.lake.OpenTable(ctx, j.name)
	if err != nil {
		return err
	}
	if j.table != nil && j.table.Exists() && (!t.Exists() || t.Version().Table != j.table.Version().Table) {
		return fmt.Errorf("%s was dropped: %w", t, catalog.ErrOvertaken)
	}
	if j.writer != nil && t.lastErasure() != j.table.lastErasure() { // which removes the files that it finds uncommitted
		return fmt.Errorf("rows of %s have been erased meanwhile: %w", t, catalog.ErrOvertaken)
	}
	j.table = t
	return nil
}

func (j *SideTable) String() string { return j.table.String() }

// Exists reports whether the catalog has a table of its name.
func (j *SideTable) Exists() bool { return j.table.Exists() }

// State returns what the last commit stored, or nil if lakesync never wrote here.
func (j *SideTable) State() json.RawMessage { return j.table.State() }

// Parts is Table.Parts, of the side table as last read.
func (j *SideTable) Parts() ([]Part, error) { return j.table.Parts() }

// Create adds the table to the catalog, unless it is there. It precedes all rows.
func (j *SideTable) Create(ctx context.Context, state json.RawMessage) error {
	if j.Exists() {
		return nil
	}
	if err := j.table.Define(j.layout); err != nil {
		return err
	}
	return j.table.Create(ctx, state)
}

// Append adds rows, given as one array per field of the layout.
func (j *SideTable) Append(columns []arrow.Array) error {
	if j.writer == nil {
		storage := j.table.storage()
		storage.tracker = storage.tracker.separate()
		j.writer = storage.newRowWriter(j.table.main.format, changeFile)
	}
	return j.writer.write(j.writer.format.batch(columns))
}

// Buffered returns the memory that rows take until the next Flush.
func (j *SideTable) Buffered() int64 {
	if j.writer == nil {
		return 0
	}
	return j.writer.waitingBytes
}

// Flush moves the buffered rows into files.
func (j *SideTable) Flush() error {
	if j.writer == nil {
		return nil
	}
	return j.writer.finish()
}

// addFiles gives the table as last read the rows since the last commit.
func (j *SideTable) addFiles(ctx context.Context) error {
	if err := errors.Join(j.Flush(), j.reopen(ctx)); err != nil {
		return err
	}
	err := j.table.main.load()
	if j.writer != nil {
		for _, file := range j.writer.done {
			j.table.main.addFile(file)
		}
	}
	return err
}

// Deduplicator returns a filter of rows to append. Each row that the side table has by now
// takes out one that has its key. It returns nil if none is left.
func (j *SideTable) Deduplicator(ctx context.Context) (func([]arrow.Array) ([]arrow.Array, error), error) {
	if err := j.addFiles(ctx); err != nil {
		return nil, err
	}
	b := j.table.main
	for _, f := range b.files.data {
		f.dead = roaring.New() // this reading of the table is never committed
	}
	return func(columns []arrow.Array) ([]arrow.Array, error) {
		keys := keyindex.Append(nil, b.format.layout.KeyColumns(columns))
		entries := make([]keyindex.Entry, len(keys))
		for i, key := range keys {
			entries[i].Key = key
		}
		left := deleteKeysOf(keyindex.Sorted(entries), true)
		if err := b.markDeleted(ctx, b.files.data, left); err != nil {
			return nil, err
		}
		return batches.Select(columns, func(row int) bool {
			i, _ := slices.BinarySearchFunc(left.keys, keys[row], keyindex.Compare)
			left.counts[i]--
			return left.counts[i] >= 0
		}), nil
	}, nil
}

// Commit stores the rows, with what update makes of the latest state. It returns the upkeep that is then due.
func (j *SideTable) Commit(ctx context.Context, position string, update func(json.RawMessage) (json.RawMessage, error)) ([]MaintenanceTask, error) {
	err := retryOnConflict(ctx, func() (err error) {
		if err := j.addFiles(ctx); err != nil {
			return err
		}
		defer j.table.Close()
		stamp := Stamp{Consistent: true, Position: position}
		if stamp.State, err = update(j.State()); err != nil {
			return err
		}
		prepared, err := j.table.Prepare(ctx, stamp)
		if err != nil {
			return err
		}
		err = prepared.publish(ctx)
		if !errors.Is(err, catalog.ErrConflict) {
			j.writer = nil // a commit that fails may still have happened
		}
		if err != nil {
			return err
		}
		err = prepared.commitUpkeep(ctx)
		if errors.Is(err, catalog.ErrConflict) { // the rows are in, so the upkeep is left to the next commit
			return j.reopen(ctx)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return j.tasks(), nil
}

func (j *SideTable) tasks() []MaintenanceTask {
	t, tasks := j.table, j.cleanUps()
	if t.policy().compacts && slices.ContainsFunc(t.main.files.partitions(func(*dataFile) bool { return true }), func(files []*dataFile) bool {
		return t.storage().dueForMerging(files, j.layout.Mode, false) != nil
	}) && j.compacting.CompareAndSwap(false, true) {
		tasks = append(tasks, MaintenanceTask{SmallRewrites, func(ctx context.Context) error {
			defer j.compacting.Store(false)
			_, err := j.lake.Compact(ctx, j.name, Compaction{Minor: true})
			return err
		}})
	}
	return tasks
}

// cleanUps takes over what the table as last read has left to be done, and returns what is due of it.
func (j *SideTable) cleanUps() []MaintenanceTask {
	j.notBefore = j.table.Expirer.notBefore
	if metadata, garbage, suspects := j.table.Collector.take(); metadata != nil {
		j.Collector.add(metadata, garbage, suspects)
	}
	return j.Collector.Tasks()
}

// IsExpiryDue is Expirer.IsDue.
func (j *SideTable) IsExpiryDue() bool { return time.Now().After(j.notBefore) }

// Expire is Expirer.Run, and returns the upkeep that is then due. It reads the side table again, since others change it too.
func (j *SideTable) Expire(ctx context.Context) (tasks []MaintenanceTask, more bool, err error) {
	j.notBefore = time.Now().Add(delayAfterFailure)
	if err := j.reopen(ctx); err != nil || !j.Exists() {
		return nil, false, err
	}
	more, err = j.table.Expirer.Run(ctx, 0)
	tasks = j.table.Sweeper.Tasks()
	j.Collector.makeDue()
	tasks = append(tasks, j.cleanUps()...)
	return tasks, more, err
}

// Close removes the files that were not committed.
func (j *SideTable) Close() {
	if j.writer != nil {
		j.writer.abort()
	}
}
