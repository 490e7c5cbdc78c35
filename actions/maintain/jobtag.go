package maintain

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/apache/iceberg-go/table"

	"lakesync/actions/engine/state"
	"lakesync/lakehouse"
	"lakesync/lakehouse/history"
	"lakesync/schema"
)

// AtCut sets the tag on every table of a job, at one transaction boundary of
// the source. With no name, the job is the database's only one.
func (tag Tag) AtCut(job string) Job {
	return func(ctx context.Context, cfg lakehouse.Config) (results []Result, err error) {
		lake, err := lakehouse.Open(ctx, cfg)
		if err != nil {
			return nil, err
		}
		defer lake.Close()
		if job == "" {
			if job, err = onlyJob(ctx, lake); err != nil {
				return nil, err
			}
		}
		lake, job, err = lakeOf(ctx, lake, job)
		if err != nil {
			return nil, err
		}
		// The snapshot of a checkpoint may expire once the job has recorded the next.
		const tries = 5
		undo := map[string]Task{}
		for range tries {
			results, err = tag.atCut(ctx, lake, job, undo)
			if !errors.Is(err, history.ErrNoSnapshot) {
				break
			}
		}
		for i := range results {
			results[i].Table = lake.FullName(results[i].Table)
		}
		if err == nil {
			return results, nil
		}
		// A tag on only some tables, or at different checkpoints, would mislead.
		for name, task := range undo {
			_, failure := task(context.WithoutCancel(ctx), lake, name)
			err = errors.Join(err, failure)
		}
		return nil, err
	}
}

// lakeOf returns the lake that can name all targets of a job, with the job's name there.
func lakeOf(ctx context.Context, lake *lakehouse.Lake, owner string) (_ *lakehouse.Lake, job string, err error) {
	home, job, err := lake.HomeOf(owner)
	if err != nil {
		return nil, "", err
	}
	record, err := state.ReadRecord(ctx, home.Job(job))
	if err != nil {
		return nil, "", err
	}
	lake, err = record.Lake(home)
	return lake, job, err
}

// atCut notes in undo how to put each table that it tags back as it was.
func (tag Tag) atCut(ctx context.Context, lake *lakehouse.Lake, job string, undo map[string]Task) (results []Result, err error) {
	record, err := state.ReadRecord(ctx, lake.Job(job))
	if err != nil {
		return nil, err
	}
	versions, err := record.Versions(job)
	if err != nil {
		return nil, err
	}
	names, before := slices.Sorted(maps.Keys(versions)), map[string]table.SnapshotRef{}
	for _, name := range names {
		t, err := lake.OpenExisting(ctx, name)
		if err == nil {
			_, err = t.SnapshotOf(versions[name])
		}
		if err != nil {
			return nil, err
		}
		if ref, exists := t.History().Ref(tag.Name); exists && !tag.Replace && undo[name] == nil {
			return nil, fmt.Errorf("%s has a tag or branch %s already; replace_tag would move it", t, tag.Name)
		} else if exists {
			before[name] = ref
		}
	}
	if tag.Replace && len(before) == 0 {
		return nil, fmt.Errorf("no table of job %s has a tag %s; create_tag would make it", job, tag.Name)
	}
	for _, name := range names {
		_, tag.Replace = before[name] // a table may be newer than the tag
		result, err := tag.At(func(t *lakehouse.Table, _ *history.History) (*table.Snapshot, error) {
			return t.SnapshotOf(versions[name])
		})(ctx, lake, name)
		result.Table = name
		if err != nil {
			return nil, err
		}
		results = append(results, result)
		if undo[name] == nil {
			undo[name] = restoring(tag.Name, before[name])
		}
	}
	return results, nil
}

// restoring puts a tag back, or removes it if there was none or its snapshot has expired since.
func restoring(name string, ref table.SnapshotRef) Task {
	return editing(func(_ *lakehouse.Table, h *history.History) (*table.Snapshot, error) {
		if h.Snapshot(ref.SnapshotID) == nil {
			h.RemoveRef(name)
		} else {
			h.SetRef(name, ref)
		}
		return nil, nil
	}, removedRefs(table.TagRef))
}

// onlyJob passes over the records of jobs that have lost all their targets to others.
func onlyJob(ctx context.Context, lake *lakehouse.Lake) (string, error) {
	tables, jobs, err := lake.List(ctx)
	if err != nil {
		return "", err
	}
	var owners []string
	for _, job := range jobs {
		record, err := state.ReadRecord(ctx, lake.Job(job))
		if err != nil {
			return "", err
		}
		if record.Qualified { // its targets may all be in other databases
			owners = append(owners, job)
		}
	}
	for _, name := range tables {
		t, err := lake.OpenTable(ctx, name)
		if err != nil {
			return "", err
		}
		if owner := state.Owner(t); owner != "" && !slices.Contains(owners, owner) {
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
