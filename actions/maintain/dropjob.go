package maintain

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"lakesync/actions/engine/state"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// Slot is a replication slot that goes with its job.
type Slot struct {
	Name string
	// Drop returns what it has removed from the server.
	Drop func(context.Context) (removed []string, err error)
}

// DropJob removes all that a job has beside its tables. slot may be nil. The record goes last, so that an interrupted run can be repeated.
func DropJob(name string, slot *Slot) Job {
	return func(ctx context.Context, cfg lakehouse.Config) (_ []Result, err error) {
		lake, err := lakehouse.Open(ctx, cfg)
		if err != nil {
			return nil, err
		}
		defer lake.Close()
		job := lake.Job(name)
		record, err := state.ReadRecord(ctx, job)
		switch {
		case err != nil:
			return nil, err
		case !job.Exists():
			return nil, noSuchJob(ctx, lake, name)
		case slot != nil && record.Slot != "" && slot.Name != record.Slot:
			return nil, schema.Usagef("the slot of job %s is %s, and not %s; check slot.name", name, record.Slot, slot.Name)
		}

		const lease = 10 * time.Minute // no run starts meanwhile
		if err := job.Claim(ctx, lease); err != nil {
			return nil, fmt.Errorf("%w; stop it first, then run drop_job again", err)
		}
		defer func() { err = errors.Join(err, job.Release(context.WithoutCancel(ctx))) }()

		removed := []string{"its record", "its cache"}
		if slot != nil {
			onServer, err := slot.Drop(ctx)
			if err != nil {
				return nil, err
			}
			removed = append(removed, onServer...)
		}
		if err := removeCaches(ctx, lake, name, record); err != nil {
			return nil, err
		}
		if err := job.Drop(ctx); err != nil {
			return nil, err
		}
		summary := "removed " + schema.Enumerate(removed) + "; its tables stay"
		if slot == nil && record.Slot != "" {
			summary += ". So does the slot " + record.Slot + ", for which the server keeps its log: drop it there"
		}
		return []Result{{Table: cfg.Database + "." + job.TableName(), Summary: summary}}, nil
	}
}

func noSuchJob(ctx context.Context, lake *lakehouse.Lake, name string) error {
	_, jobs, err := lake.List(ctx)
	switch {
	case err != nil:
		return err
	case jobs == nil:
		return fmt.Errorf("the database has no job %s, nor any other; check --warehouse and --database", name)
	}
	return fmt.Errorf("the database has no job %s; it has %s", name, schema.Enumerate(jobs))
}

// removeCaches passes over the targets that another job has taken over. It drops those of working tables, which only the job has use for.
func removeCaches(ctx context.Context, home *lakehouse.Lake, job string, record state.Record) error {
	lake, err := record.Lake(home)
	if err != nil {
		return err
	}
	for _, name := range schema.Distinct(slices.Collect(maps.Keys(record.Tables)), record.Claimed) {
		table, err := lake.OpenTable(ctx, name)
		if err != nil {
			return err
		}
		if owner := state.Owner(table); owner != job && owner != "" {
			continue
		}
		if schema.IsWorkingTarget(name) && table.Exists() {
			if err := table.Drop(ctx); err != nil {
				return fmt.Errorf("drop %s: %w", table, err)
			}
		}
		if err := lake.RemoveCache(name); err != nil {
			return fmt.Errorf("remove the cache of %s: %w", name, err)
		}
	}
	return nil
}
