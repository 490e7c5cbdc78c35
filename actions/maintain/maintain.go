// Package maintain holds the work of the maintenance actions: each is a Job,
// which runs once over some tables, and is safe beside a sync.
package maintain

import (
	"context"
	"errors"
	"fmt"

	"lakesync/lakehouse"
	"lakesync/schema"
)

// Result is what an action did to one table. Its JSON names are promised to scripts.
type Result struct {
	Table   string `json:"table"`
	Summary string `json:"summary"`
	// Snapshot is the one that the action made, or made a reference to.
	Snapshot         int64    `json:"snapshot,omitempty"`
	AddedFiles       []string `json:"added_files,omitempty"`
	RemovedFiles     []string `json:"removed_files,omitempty"`
	RemovedSnapshots []int64  `json:"removed_snapshots,omitempty"`
	RemovedRefs      []string `json:"removed_refs,omitempty"`
	Partitions       []string `json:"partitions,omitempty"`
	// MovedRefs are the tags and branches that have got a snapshot in place of their own.
	MovedRefs []string `json:"moved_refs,omitempty"`
	Erased    *Erased  `json:"erased,omitempty"`
	// OutOfReach tells of the places that may keep what was erased.
	OutOfReach []string `json:"out_of_reach,omitempty"`
}

// Erased counts the rows of an erasure.
type Erased struct {
	// Keys is the same for all its tables. Rows counts each version in each of the table's Files.
	Keys  int64 `json:"keys"`
	Rows  int64 `json:"rows"`
	Files int64 `json:"files"`
}

func resultOf(o lakehouse.Outcome, format string, args ...any) Result {
	return Result{
		Summary: fmt.Sprintf(format, args...), Snapshot: o.Snapshot, AddedFiles: o.AddedFiles, RemovedFiles: o.RemovedFiles,
		RemovedSnapshots: o.RemovedSnapshots, RemovedRefs: o.RemovedRefs, Partitions: o.Partitions,
	}
}

// Job is the whole of an action. After a failure it still returns what it did.
type Job func(context.Context, lakehouse.Config) ([]Result, error)

// Task is what an action does to one table.
type Task func(ctx context.Context, lake *lakehouse.Lake, table string) (Result, error)

// On runs a task on the named table, or with no name on every table of the database.
func (task Task) On(table string) Job {
	return func(ctx context.Context, cfg lakehouse.Config) ([]Result, error) {
		if table == "" {
			results, err := task.onMatching(ctx, cfg, func(string) (bool, error) { return true, nil })
			if len(results) == 0 && err == nil {
				err = fmt.Errorf("%s has no table in %s that this applies to; check --warehouse and --database, and the name of any tag", cfg.Database, cfg.Catalog)
			}
			return results, err
		}
		lake, err := lakehouse.Open(ctx, cfg)
		if err != nil {
			return nil, err
		}
		defer lake.Close()
		result, err := task(ctx, lake, table)
		result.Table = cfg.Database + "." + table
		if err != nil {
			return nil, err
		}
		return []Result{result}, nil
	}
}

// Across runs a task on the tables of the matching databases whose "database.table" matches.
func (task Task) Across(databases *schema.Pattern, tables schema.Filter) Job {
	return func(ctx context.Context, cfg lakehouse.Config) (results []Result, err error) {
		names, err := lakehouse.Databases(ctx, cfg)
		if err == nil {
			names, err = databases.Filter(names)
		}
		for _, cfg.Database = range names {
			some, failure := task.onMatching(ctx, cfg, func(table string) (bool, error) { return tables.Match(cfg.Database + "." + table) })
			results, err = append(results, some...), errors.Join(err, failure)
		}
		if len(results) == 0 && err == nil {
			return nil, schema.Usagef("no target in %s matches; the table patterns are matched against database.table", cfg.Catalog)
		}
		return results, err
	}
}

// onMatching goes on past a table that fails, and passes over those that the task is not for.
func (task Task) onMatching(ctx context.Context, cfg lakehouse.Config, match func(string) (bool, error)) (results []Result, err error) {
	lake, err := lakehouse.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer lake.Close()
	tables, _, err := lake.List(ctx)
	for _, table := range tables {
		var result Result
		matches, failure := match(table)
		if !matches && failure == nil {
			continue
		} else if failure == nil {
			result, failure = task(ctx, lake, table)
		}
		result.Table = cfg.Database + "." + table
		switch {
		case ctx.Err() != nil:
			return results, context.Cause(ctx)
		case failure == nil:
			results = append(results, result)
		case !errors.Is(failure, errNoRef) && !errors.Is(failure, lakehouse.ErrNotATarget):
			err = errors.Join(err, failure)
		}
	}
	return results, err
}
