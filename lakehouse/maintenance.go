package lakehouse

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/sorter"
	"lakesync/schema"
)

// The methods in this file are for the maintenance actions. They leave a
// target's state alone, and are safe beside a sync, which starts again from
// the lake when it finds its files changed. A read-only lake makes them dry runs.

// Outcome is what an action did to a table.
type Outcome struct {
	// Snapshot is the one that it made or chose, if any.
	Snapshot                 int64
	AddedFiles, RemovedFiles []string
	RemovedSnapshots         []int64
	RemovedRefs, Partitions  []string
}

// ErrNotATarget means that lakesync has never synced a table.
var ErrNotATarget = errors.New("lakesync did not write it, and reads the rows of its own tables only")

// OpenExisting is OpenTable for a table that has to exist.
func (l *Lake) OpenExisting(ctx context.Context, name string) (*Table, error) {
	t, err := l.OpenTable(ctx, name)
	if err == nil && !t.Exists() {
		return nil, fmt.Errorf("there is no table %s in %s", t, l.cfg.Catalog)
	}
	return t, err
}

// changeTable opens a table and changes it, again if another writer comes between.
func (l *Lake) changeTable(ctx context.Context, name string, change func(*Table) error) error {
	return retryOnConflict(ctx, func() error {
		t, err := l.OpenExisting(ctx, name)
		if err != nil {
			return err
		}
		defer t.Close()
		return change(t)
	})
}

// openMain reads the files of a target that is as its sync left it.
func (t *Table) openMain() error {
	if t.State() == nil {
		return fmt.Errorf("%s: %w", t, ErrNotATarget)
	}
	if err := t.CheckUntouched(); err != nil {
		return fmt.Errorf("%s has changed since its last sync: %w; run the sync first", t, err)
	}
	return t.main.load()
}

// actionSummary returns the summary of a snapshot that stands where the sync's last did.
func (t *Table) actionSummary() iceberg.Properties {
	summary := iceberg.Properties{consistentKey: "false", basisKey: strconv.FormatInt(t.stored.Head, 10)}
	for s := range t.History().Ancestry(table.MainBranch) {
		if isOurs(s) {
			for _, key := range []string{consistentKey, positionKey, markKey, trimmedProperty} {
				if value := s.Summary.Properties[key]; value != "" {
					summary[key] = value
				}
			}
			if s.Summary.Properties[editedKey] != "" && t.lake.cfg.Writer == Action {
				summary[editedKey] = "true"
			}
			break
		}
	}
	return summary
}

// editSummary is actionSummary for a snapshot that changes rows.
func (t *Table) editSummary() iceberg.Properties {
	summary := t.actionSummary()
	summary[editedKey] = "true"
	return summary
}

// IsEdited reports whether an action or another engine may have changed the rows since the last commit of a sync.
func (t *Table) IsEdited() bool {
	if t.State() == nil {
		return false
	}
	for s := range t.History().Ancestry(table.MainBranch) {
		if isOurs(s) {
			return s.Summary.Properties[editedKey] != "" || t.CheckUntouched() != nil
		}
	}
	return t.CheckUntouched() != nil
}

// commitFiles commits what an action has done to the main branch: rewrites and
// manifests, or with trim the removal of rows.
func (t *Table) commitFiles(ctx context.Context, rewrites []*Rewrite, trim bool) (o Outcome, err error) {
	c, summary := t.newCommit(), t.actionSummary()
	if trim {
		summary[consistentKey], summary[trimmedProperty], summary[editedKey] = "false", "true", "true"
		c.setFlag(trimmedProperty, true)
		err = c.addSnapshot(ctx, t.main, t.metadata.CurrentSchema().ID, summary)
	} else {
		err = c.addRewrites(ctx, rewrites, t.metadata.CurrentSchema().ID, summary)
	}
	if err == nil && len(rewrites) > 0 && len(c.landed) == 0 {
		return o, errOvertakenRewrite
	} else if err == nil {
		err = c.publish(ctx)
	}
	if err != nil {
		return o, fmt.Errorf("commit %s: %w", t, err)
	}
	for _, r := range c.landed {
		for _, in := range r.inputs {
			o.RemovedFiles = append(o.RemovedFiles, in.file.FilePath())
		}
		for _, out := range r.outputs {
			o.AddedFiles = append(o.AddedFiles, out.FilePath())
		}
	}
	o.Snapshot = t.main.head.SnapshotID
	return o, nil
}

var errOvertakenRewrite = errors.New("the files or the columns changed during the compaction")

// Compaction says what to compact, and how.
type Compaction struct {
	// Minor does only what a sync's upkeep would.
	Minor   bool
	OrderBy []string
	Curve   sorter.Curve
	Choose  Chooser // nil for every partition
}

// Compact rewrites a target's files. Beside a sync, rows deleted meanwhile stay deleted.
func (l *Lake) Compact(ctx context.Context, name string, how Compaction) (o Outcome, err error) {
	const tries = 10
	for range tries {
		// A file that the sync has meanwhile merged and expired is missing.
		o, err = l.compact(ctx, name, how)
		if !errors.Is(err, errOvertakenRewrite) && !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return o, err
}

func (l *Lake) compact(ctx context.Context, name string, how Compaction) (o Outcome, err error) {
	t, err := l.OpenExisting(ctx, name)
	if err != nil {
		return o, err
	}
	rewrites, err := t.planCompaction(ctx, how)
	for _, r := range rewrites {
		defer r.close()
		if err == nil {
			err = r.run(ctx)
		}
	}
	if err != nil || len(rewrites) == 0 {
		return o, err
	}
	err = l.changeTable(ctx, name, func(t *Table) (err error) {
		err = t.openMain()
		if err == nil {
			o, err = t.commitFiles(ctx, rewrites, false)
		}
		return err
	})
	return o, err
}

func (t *Table) planCompaction(ctx context.Context, how Compaction) (rewrites []*Rewrite, err error) {
	if err := t.openMain(); err != nil {
		return nil, err
	}
	main, storage, order := t.main, t.storage(), sorter.Order{Curve: how.Curve}
	for _, column := range how.OrderBy {
		order.Columns = append(order.Columns, main.Layout().Index(column))
		if main.Layout().Index(column) < 0 {
			return nil, schema.Usagef("%s has no column %s to order by", t, column)
		}
	}
	if err := main.foldSharedDeletes(ctx); err != nil {
		return nil, err
	}
	partitions, _, err := t.choosePartitions(how.Choose)
	for _, files := range partitions {
		if how.Minor {
			files = storage.dueForMerging(files, main.Layout().Mode, false)
		} else if how.OrderBy == nil {
			files = dueForFullMerging(files, storage.fileBytes())
		}
		if len(files) > 0 && err == nil {
			var r *Rewrite
			r, err = main.planRewrite(ctx, files, order)
			if err == nil {
				rewrites = append(rewrites, r)
			}
		}
	}
	return rewrites, err
}

// CompactManifests merges a target's manifests into one of each kind.
func (l *Lake) CompactManifests(ctx context.Context, name string) (o Outcome, err error) {
	err = l.changeTable(ctx, name, func(t *Table) error {
		if err := t.openMain(); err != nil {
			return err
		}
		var merged []string
		kinds := map[[2]int32]bool{}
		for _, m := range t.main.files.manifests {
			m.stale, merged = true, append(merged, m.file.FilePath())
			kinds[[2]int32{int32(m.file.ManifestContent()), m.file.PartitionSpecID()}] = true
		}
		if len(merged) == len(kinds) {
			return nil
		}
		if !l.cfg.ReadOnly {
			if o, err = t.commitFiles(ctx, nil, false); err != nil {
				return err
			}
			for _, m := range t.main.files.manifests {
				o.AddedFiles = append(o.AddedFiles, m.file.FilePath())
			}
		}
		o.RemovedFiles = merged
		return nil
	})
	return o, err
}

// DropPartitions removes the rows of a target's chosen partitions.
func (l *Lake) DropPartitions(ctx context.Context, name string, choose Chooser) (o Outcome, err error) {
	err = l.changeTable(ctx, name, func(t *Table) error {
		if err := t.openMain(); err != nil {
			return err
		}
		partitions, names, err := t.choosePartitions(choose)
		if err != nil {
			return err
		}
		var removed []string
		chosen := map[*dataFile]bool{}
		for _, f := range slices.Concat(partitions...) {
			chosen[f] = true
			removed = append(removed, f.entry.file.FilePath())
		}
		t.main.files.remove(func(f *dataFile) bool { return chosen[f] })
		if len(removed) > 0 && !l.cfg.ReadOnly {
			o, err = t.commitFiles(ctx, nil, true)
		}
		o.RemovedFiles, o.Partitions = removed, names
		return err
	})
	return o, err
}
