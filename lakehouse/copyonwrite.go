package lakehouse

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// Iceberg's properties for how a writer removes rows, one for each of SQL's statements. A commit of
// a sync stands for all three statements, so it copies on write if any of the properties says so.
const (
	DeleteModeProperty = "write.delete.mode"
	UpdateModeProperty = "write.update.mode"
	MergeModeProperty  = "write.merge.mode"
)

// The values of those properties.
const (
	CopyOnWrite = "copy-on-write"
	MergeOnRead = "merge-on-read"
)

// maxCommitRewrites is as many as the lanes of upkeep run.
const maxCommitRewrites = 2

// copiesOnWrite reports whether the table's snapshots are to have no delete files.
func (t *Table) copiesOnWrite() bool {
	if t.lake.limits.NoPositionDeletes && t.formatVersion() < 3 {
		return true
	}
	properties := t.givenProperties()
	return slices.ContainsFunc([]string{DeleteModeProperty, UpdateModeProperty, MergeModeProperty}, func(key string) bool {
		mode, given := properties[key]
		if !given && t.metadata != nil {
			mode = t.metadata.Properties()[key]
		}
		return strings.EqualFold(mode, CopyOnWrite)
	})
}

// hasDeleteFiles goes by the head's summary, so that an idle table's manifests stay unread.
func (b *Branch) hasDeleteFiles() bool {
	return b.head != nil && b.head.Summary != nil && b.head.Summary.Properties.GetInt64("total-delete-files", 0) > 0
}

// rewriteWithoutDeadRows replaces each data file that has dead rows, and leaves the branch without
// delete files. It returns the paths of the replaced files that no snapshot has ever had.
func (b *Branch) rewriteWithoutDeadRows(ctx context.Context) (unused []string, err error) {
	if err := b.foldSharedDeletes(ctx); err != nil {
		return nil, err
	}
	isAffected := func(f *dataFile) bool { return f.deadChanged || len(f.deletes) > 0 }
	for _, f := range b.files.data {
		if isAffected(f) && f.entry.committed == nil && !b.adopts {
			unused = append(unused, f.entry.file.FilePath())
		}
	}
	b.files.remove((*dataFile).hasLostAllRows)

	fileBytes := b.table.storage().fileBytes()
	for _, partition := range b.files.byPartition(isAffected) {
		for _, files := range groupForCopying(partition, fileBytes) {
			if err := b.rewriteInTurn(ctx, files); err != nil {
				return nil, fmt.Errorf("rewrite %s without its deleted rows: %w", files[0].entry.file.FilePath(), err)
			}
		}
	}
	return unused, nil
}

// groupForCopying leaves each large file alone, so that it keeps its range of keys, and merges the small ones. Upkeep
// cannot: where every commit replaces them, its rewrites are always out of date, and they would pile up.
func groupForCopying(files []*dataFile, fileBytes int64) (groups [][]*dataFile) {
	var small []*dataFile
	for _, f := range files {
		if f.liveBytes() < fileBytes/4 {
			small = append(small, f)
		} else {
			groups = append(groups, []*dataFile{f})
		}
	}
	for len(small) > 0 {
		group := upTo(small, fileBytes)
		groups, small = append(groups, group), small[len(group):]
	}
	return groups
}

func (b *Branch) rewriteInTurn(ctx context.Context, files []*dataFile) error {
	turns := b.table.lake.commitRewrites
	if err := turns.Acquire(ctx, 1); err != nil {
		return err
	}
	defer turns.Release(1)
	return b.rewriteNow(ctx, files)
}
