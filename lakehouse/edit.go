package lakehouse

import (
	"context"
	"fmt"
	"time"

	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/history"
)

// History returns the table's, for reading.
func (t *Table) History() *history.History { return history.Of(t.metadata) }

// Retention is history.RetentionOf the table.
func (t *Table) Retention(since time.Time) history.Retention {
	return history.RetentionOf(t.properties(), since)
}

// EmptySnapshot writes a snapshot without rows or a parent, for an edit to add.
func (t *Table) EmptySnapshot() (*table.Snapshot, error) {
	return t.tracker.emptySnapshot(t.metadata, nil)
}

// IsReserved reports whether a reference is one that only a sync may move.
func IsReserved(ref string) bool { return ref == table.MainBranch || ref == stagingRef }

// Edit changes a table's history, and removes the files that it then no longer needs.
func (l *Lake) Edit(ctx context.Context, name string, edit func(*Table, *history.History) error) (o Outcome, err error) {
	err = l.changeTable(ctx, name, func(t *Table) error {
		c := t.newCommit()
		if err := edit(t, c.history); err != nil || len(c.history.Updates) == 0 {
			return err
		}
		if head := c.history.Head(table.MainBranch); head != nil && isOurs(head) {
			c.setFlag(trimmedProperty, head.Summary.Properties[trimmedProperty] != "")
		}
		if !l.cfg.ReadOnly {
			if err := c.publishEdit(ctx); err != nil {
				return fmt.Errorf("commit %s: %w", t, err)
			}
		}
		for _, s := range c.history.Removed {
			o.RemovedSnapshots = append(o.RemovedSnapshots, s.SnapshotID)
		}
		o.RemovedRefs = c.history.RemovedRefs
		if !t.policy().removesFiles {
			return nil
		}
		// A sync's expiry may take away, meanwhile, a snapshot that has to be read.
		h, garbage := c.history, c.history.Garbage()
		for try := 1; ; try++ {
			o.RemovedFiles, err = h.Freed(ctx, t.files(), garbage)
			if !IsRetryable(err) || try == 10 || l.cfg.ReadOnly {
				break
			}
			if latest, err := l.catalog.Load(ctx, name); err == nil {
				h = history.Of(latest)
			}
		}
		if err != nil || l.cfg.ReadOnly {
			return err
		}
		return l.remove(t.tracker.locationOf(t.metadata), o.RemovedFiles)
	})
	return o, err
}

func (c *commit) publishEdit(ctx context.Context) error {
	if t := c.table; t.policy().removesFiles {
		if err := t.tracker.archive(t.metadata, c.history); err != nil {
			return err
		}
	}
	return c.publish(ctx)
}

// Retag is Edit for a table that is open in a sync. It removes no snapshot.
func (t *Table) Retag(ctx context.Context, edit func(*history.History)) error {
	if err := t.Refresh(ctx); err != nil {
		return err
	}
	c := t.newCommit()
	edit(c.history)
	if t.policy().expires {
		c.history.ExpireRefs(table.TagRef)
	}
	if err := c.publish(ctx); err != nil {
		return fmt.Errorf("tag %s: %w", t, err)
	}
	return nil
}

// SnapshotOf returns a snapshot with the rows that a sync committed as v.
func (t *Table) SnapshotOf(v Version) (*table.Snapshot, error) {
	if t.State() != nil && t.Version() == v && t.CheckUntouched() == nil && !t.Trimmed() {
		return t.metadata.CurrentSnapshot(), nil // v itself may have been compacted and expired
	}
	if s := t.metadata.SnapshotByID(v.Snapshot); s != nil && t.metadata.TableUUID().String() == v.Table {
		return s, nil
	}
	return nil, fmt.Errorf("%w: %s no longer has snapshot %d", history.ErrNoSnapshot, t, v.Snapshot)
}
