// Package observe looks at a job's sources and targets from outside, while the job may be running. It commits no target.
package observe

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/route"
	"lakesync/actions/engine/router"
	"lakesync/actions/engine/sidetable"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// Observer has a job's lake open as an action does, and its sources. One goroutine uses it at a time.
type Observer struct {
	Lake       *lakehouse.Lake
	job        *config.Job
	connection router.Connection
	// selected has, by target, the tables that each database lists for it.
	selected map[string]map[*route.Source][]schema.Name
	// records are by job, as first read since ForgetRecords.
	records map[string]state.Record
}

// Open connects for as long as ctx lasts.
func Open(ctx context.Context, job config.Job) (*Observer, error) {
	job.Lake.Writer, job.Lake.FormatVersion = lakehouse.Action, 0
	lake, err := lakehouse.Open(ctx, job.Lake)
	if err != nil {
		return nil, err
	}
	o := &Observer{Lake: lake, job: &job, selected: map[string]map[*route.Source][]schema.Name{}, records: map[string]state.Record{}}
	record, err := state.ReadRecord(ctx, lake.Job(job.Name))
	if err == nil {
		err = o.connection.Open(ctx, o.job, record.Positions, true)
	}
	switch {
	case err != nil:
	case job.Streams != nil:
		err = o.findStreamed(ctx, record)
	default:
		err = o.findListed(ctx)
	}
	if err != nil {
		o.Close()
		return nil, err
	}
	return o, nil
}

func (o *Observer) findListed(ctx context.Context) error {
	for i, source := range o.connection.Sources {
		if source.Slot != nil {
			if err := source.Slot.Pin(ctx); err != nil {
				return err
			}
		}
		for _, name := range o.connection.Listings[i].Selected {
			target := o.job.Naming.Target(name)
			if o.selected[target] == nil {
				o.selected[target] = map[*route.Source][]schema.Name{}
			}
			o.selected[target][source] = append(o.selected[target][source], name)
		}
	}
	return nil
}

// findStreamed takes the targets from the lake, since a stream does not list its tables.
func (o *Observer) findStreamed(ctx context.Context, record state.Record) error {
	names, _, err := router.StreamTargets(ctx, o.job, o.Lake, record, o.connection.Sources)
	if err == nil && names == nil {
		return fmt.Errorf("%s has no table from these topics; run the sync first, with the same flags", o.job.Lake.Database)
	}
	for _, name := range names {
		o.selected[name] = nil
	}
	return err
}

// Close ends the connections.
func (o *Observer) Close() {
	o.connection.Close()
	o.Lake.Close()
}

// Targets names those of the selected tables.
func (o *Observer) Targets() []string { return slices.Sorted(maps.Keys(o.selected)) }

func (o *Observer) recordOf(ctx context.Context, job string) (record state.Record, err error) {
	record, known := o.records[job]
	if known {
		return record, nil
	}
	owner, err := o.Lake.OwnerJob(job)
	if err != nil {
		return record, err
	}
	record, err = state.ReadRecord(ctx, owner)
	if err == nil {
		o.records[job] = record
	}
	return record, err
}

// ForgetRecords has the next snapshots read their job's record again, which alone moves an idle target's position.
func (o *Observer) ForgetRecords() { clear(o.records) }

// stored returns no routes for a table that is missing, or cannot be read.
func (o *Observer) stored(ctx context.Context, target string) (stored state.Target) {
	if table, err := o.Lake.OpenTable(ctx, target); err == nil {
		stored, _ = state.Under(o.job.Naming, table)
	}
	return stored
}

// CheckNames refuses the names that a sync would. It takes the columns from the lake.
func (o *Observer) CheckNames(ctx context.Context) error {
	defer o.ForgetRecords()
	own, err := o.recordOf(ctx, o.job.Name)
	if err != nil {
		return err
	}
	inventory := o.connection.Inventory()
	for _, name := range schema.Distinct(o.Targets(), own.Targets()) {
		stored := o.stored(ctx, name) // the comparison reports a target that cannot be read
		for _, r := range stored.Routes {
			source, isOwn := o.connection.Sources.Of(r, stored)
			if !isOwn {
				continue
			}
			if table, err := source.Conn.RestoreTable(r.Name, stored.Definitions[r.Definition]); err == nil {
				inventory.Add(table.Schema(), !r.Detached && o.job.Feeds(r.Name, name))
			}
		}
		// A verification of some of a job's tables has another name than the job.
		if len(stored.Routes) > 0 {
			if _, err := o.recordOf(ctx, stored.Job); err != nil {
				return err
			}
		}
	}
	var accepted []schema.AcceptedNames
	for _, record := range o.records {
		accepted = append(accepted, record.Names)
	}
	_, err = o.job.CheckNames(inventory, accepted...)
	return err
}

// IsSyncing reports whether a job is running that will bring a target on.
func (o *Observer) IsSyncing(ctx context.Context, target string) bool {
	table, err := o.Lake.OpenTable(ctx, target)
	if err != nil {
		return false
	}
	job, err := o.Lake.OwnerJob(cmp.Or(state.Owner(table), o.job.Name))
	if err != nil || job.Read(ctx) != nil {
		return false
	}
	_, alive := job.Holders()
	_, paused := status.DecodeNotes(job.Notes()).Paused[target]
	return alive && !paused
}

// Pause returns why a target's job has left it behind, or "" if it has not.
func (o *Observer) Pause(ctx context.Context, target string, table *lakehouse.Table) (string, error) {
	job, err := o.Lake.OwnerJob(state.Owner(table))
	if err != nil {
		return "", err
	}
	if err := job.Read(ctx); err != nil {
		return "", err
	}
	return status.DecodeNotes(job.Notes()).Paused[target].Reason, nil
}

// IsWholeJob reports whether a sync under this configuration would carry on a target's
// own job, and neither leave out one of its tables nor put a gap into a changelog, a history or a wide table.
func (o *Observer) IsWholeJob(ctx context.Context, target string) bool {
	record, err := state.ReadRecord(ctx, o.Lake.Job(o.job.Name))
	if _, recorded := record.Tables[target]; err != nil || !recorded {
		return false
	}
	for _, name := range record.Targets() {
		if schema.IsWorkingTarget(name) {
			continue
		}
		stored := o.stored(ctx, name)
		isLeftOut := func(r state.Route) bool { return !r.Detached && !o.job.Feeds(r.Name, name) }
		if stored.Job != o.job.Name || slices.ContainsFunc(stored.Routes, isLeftOut) {
			return false
		}
		if stored.Comparisons > 0 && o.job.History == nil || slices.ContainsFunc(stored.Wides, func(wide string) bool { return !o.job.IsWide(wide) }) {
			return false
		}
		if audited, _ := sidetable.HasChangelog(ctx, o.Lake, name); audited && o.job.Changelog == nil { // the sync would meet any error
			return false
		}
	}
	return true
}

// HasDeadLetters reports whether a target has ever had one.
func (o *Observer) HasDeadLetters(ctx context.Context, target string) (bool, error) {
	table, err := o.Lake.OpenTable(ctx, state.DeadLetterTable)
	if err != nil {
		return false, err
	}
	return state.DecodeSideTable(table.State()).Cursors[target].Rows > 0, nil
}
