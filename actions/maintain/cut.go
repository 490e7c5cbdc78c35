package maintain

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/apache/iceberg-go/table"

	"lakesync/actions/engine"
	"lakesync/lakehouse"
	"lakesync/lakehouse/history"
	"lakesync/schema"
)

// AtCut sets the tag on every table of a job, at one transaction boundary of
// the source. With no name, the job is the database's only one.
func (tag Tag) AtCut(job string) Job {
	return func(ctx context.Context, cfg lakehouse.Config) (results []Result, err error) {
		lake, err := lakehouse.Open(ctx, cfg)
		if err == nil && job == "" {
			job, err = onlyJob(ctx, lake)
		}
		if err != nil {
			return nil, err
		}
		// The snapshot of a cut may expire once the job has recorded the next.
		const tries = 5
		tagged := map[string]bool{}
		for range tries {
			if results, err = tag.atCut(ctx, lake, job, tagged); !errors.Is(err, history.ErrNoSnapshot) {
				break
			}
		}
		for i := range results {
			results[i].Table = cfg.Database + "." + results[i].Table
		}
		if err == nil {
			return results, nil
		}
		// A tag on only some tables, or at different cuts, would mislead.
		for name := range tagged {
			_, failure := Delete(table.TagRef, []string{tag.Name})(context.WithoutCancel(ctx), lake, name)
			err = errors.Join(err, failure)
		}
		return nil, err
	}
}

func (tag Tag) atCut(ctx context.Context, lake *lakehouse.Lake, job string, tagged map[string]bool) (results []Result, err error) {
	cut, err := engine.Cut(ctx, lake, job)
	if err != nil {
		return nil, err
	}
	names, existing := slices.Sorted(maps.Keys(cut)), map[string]bool{}
	for _, name := range names {
		t, err := lake.OpenExisting(ctx, name)
		if err != nil {
			return nil, err
		}
		if existing[name] = t.History().Head(tag.Name) != nil; existing[name] && !tag.Replace && !tagged[name] {
			return nil, fmt.Errorf("%s has a tag or branch %s already; replace_tag would move it", t, tag.Name)
		}
	}
	for _, name := range names {
		tag.Replace = existing[name] // a table may be newer than the tag
		result, err := tag.At(func(t *lakehouse.Table, _ *history.History) (*table.Snapshot, error) { return t.SnapshotOf(cut[name]) })(ctx, lake, name)
		if result.Table = name; err != nil {
			return nil, err
		}
		results, tagged[name] = append(results, result), true
	}
	return results, nil
}

// onlyJob passes over the records of jobs that have lost all their targets to others.
func onlyJob(ctx context.Context, lake *lakehouse.Lake) (string, error) {
	tables, _, err := lake.List(ctx)
	if err != nil {
		return "", err
	}
	var owners []string
	for _, name := range tables {
		t, err := lake.OpenTable(ctx, name)
		if err != nil {
			return "", err
		}
		if owner := engine.Owner(t); owner != "" && !slices.Contains(owners, owner) {
			owners = append(owners, owner)
		}
	}
	switch len(owners) {
	case 0:
		return "", errors.New("no job has synced into this database; check --warehouse and --database, or name a --table")
	case 1:
		return owners[0], nil
	}
	return "", schema.Usagef("the database has the jobs %s; choose one with --job_name, or name a --table", schema.Enumerate(owners))
}
