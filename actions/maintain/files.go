package maintain

import (
	"cmp"
	"context"
	"time"

	"lakesync/lakehouse"
	"lakesync/lakehouse/history"
	"lakesync/schema"
)

// Compact rewrites data files.
func Compact(how lakehouse.Compaction) Task {
	return func(ctx context.Context, lake *lakehouse.Lake, table string) (Result, error) {
		o, err := lake.Compact(ctx, table, how)
		return resultOf(o, "compacted %s into %d", schema.Count(len(o.RemovedFiles), "data file"), len(o.AddedFiles)), err
	}
}

// CompactManifests merges manifests.
func CompactManifests(ctx context.Context, lake *lakehouse.Lake, table string) (Result, error) {
	o, err := lake.CompactManifests(ctx, table)
	return resultOf(o, "merged %s", schema.Count(len(o.RemovedFiles), "manifest")), err
}

// paimonMin is the least number of snapshots that the action keeps unless it is told another, as Paimon's does.
const paimonMin = 10

// ExpireSnapshots takes from the table whatever given leaves at zero.
func ExpireSnapshots(given history.Retention) Task {
	return func(ctx context.Context, lake *lakehouse.Lake, table string) (Result, error) {
		var limit int
		o, err := lake.Edit(ctx, table, func(t *lakehouse.Table, h *history.History) error {
			r := t.Retention(given.Since)
			r.Max, r.Limit = cmp.Or(given.Max, r.Max), cmp.Or(given.Limit, r.Limit)
			r.Min, limit = cmp.Or(given.Min, min(cmp.Or(r.Min, paimonMin), r.Max)), r.Limit
			h.Expire(r, 0)
			return nil
		})
		result := resultOf(o, "expired %s, and removed %s", schema.Count(len(o.RemovedSnapshots), "snapshot"), schema.Count(len(o.RemovedFiles), "file"))
		if len(o.RemovedSnapshots) >= limit {
			result.Summary += "; a higher --max_deletes may find more"
		}
		return result, err
	}
}

// RemoveOrphans removes the files from before a time that nothing needs.
func RemoveOrphans(before time.Time) Task {
	return func(ctx context.Context, lake *lakehouse.Lake, table string) (Result, error) {
		o, err := lake.RemoveOrphans(ctx, table, before)
		return resultOf(o, "removed %s", schema.Count(len(o.RemovedFiles), "orphan file")), err
	}
}

// DropPartitions removes the rows of the chosen partitions.
func DropPartitions(choose lakehouse.Chooser) Task {
	return func(ctx context.Context, lake *lakehouse.Lake, table string) (Result, error) {
		o, err := lake.DropPartitions(ctx, table, choose)
		return resultOf(o, "dropped %s", schema.Count(len(o.Partitions), "partition")), err
	}
}
