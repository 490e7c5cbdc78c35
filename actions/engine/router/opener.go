package router

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/route"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/transformed"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/pool"
	"lakesync/schema"
)

// opener opens each target once, and restores the routes that it has stored.
type opener struct {
	job        *config.Job
	lake       *lakehouse.Lake
	record     *state.JobRecord
	carry      *Carryover
	connection *Connection
	routes     *route.Set

	openings map[string]*opening
	// ahead holds the tables that OpenAll has got, and others the records of the jobs whose targets this one takes over. They last for one pass.
	ahead  map[string]*lakehouse.Table
	others map[string]state.Record
	// excluding has the stored definitions that lack excluded columns or have stages, also those of paused targets.
	excluding []*schema.Table
}

// opening is what was found under a target's name.
type opening struct {
	// target is nil if the name is reserved, paused, or taken by something that is no Iceberg table.
	target *route.Target
	// refusal says why the table is not this job's to write, if it is not.
	refusal error
	// unwritten means that the job has stored nothing there, and dropped that it had, and someone has removed the table.
	unwritten, dropped bool
}

// OpenAll opens many tables at once, since each waits for the catalog. A table that fails is nil, so that opening it alone reports the error.
func OpenAll(ctx context.Context, job *config.Job, lake *lakehouse.Lake, names []string) map[string]*lakehouse.Table {
	names = schema.Distinct(names)
	tables := make([]*lakehouse.Table, len(names))
	_ = pool.New(job.IOConcurrency()).Each(len(names), func(i int) (err error) { // an error only spares the others a lake that is away
		tables[i], err = lake.OpenTable(ctx, names[i])
		if lakehouse.IsRetryable(err) {
			return err
		}
		return nil
	})
	opened := map[string]*lakehouse.Table{}
	for i, name := range names {
		opened[name] = tables[i]
	}
	return opened
}

func (o *opener) openTable(ctx context.Context, name string) (*lakehouse.Table, error) {
	if table := o.ahead[name]; table != nil {
		return table, nil
	}
	return o.lake.OpenTable(ctx, name)
}

func (o *opener) open(ctx context.Context, p *pass, name string) (*opening, error) {
	if known := o.openings[name]; known != nil {
		return known, nil
	}
	found := &opening{}
	o.openings[name] = found
	paused := o.carry.Pauses.Has(name)
	isWorking := schema.IsWorkingTarget(name)
	if o.job.Naming.IsReserved(name) && !isWorking || paused && o.connection.Assignment != nil {
		return found, nil
	}
	table, err := o.openTable(ctx, name)
	if errors.Is(err, catalog.ErrNotIceberg) {
		found.refusal, found.unwritten = errors.Unwrap(err), true
		return found, nil
	}
	var stored state.Target
	if err == nil {
		stored, err = state.Under(o.job.Naming, table)
		found.unwritten = stored.Job != o.job.Name
	}
	if err == nil && (o.job.ExcludedColumns != nil || !o.job.Stages.IsEmpty()) {
		o.noteExclusions(stored)
	}
	if paused && (!isWorking || err != nil) { // an error is for the attempt that includes the target to report
		return found, nil
	}
	if err != nil {
		return nil, err
	}

	found.target = o.routes.AddTarget(name, table)
	if isWorking && len(stored.Routes) > 0 {
		found.target.NoteOriginal(stored.Routes[0].Name)
	}
	switch {
	case paused: // it has been given up, and is left to be dropped
	case table.State() == nil:
		recorded := o.record.Record.Tables[name]
		found.dropped = recorded.Table != "" && recorded.Outside != state.WithoutSource
	case len(stored.Routes) == 0:
		found.refusal = errors.New("it is a wide table, or the changelog or the history of another table")
	case !slices.ContainsFunc(stored.Routes, func(r state.Route) bool { return o.job.Feeds(r.Name, name) }):
		found.refusal = fmt.Errorf("it holds another source, %s", stored.Routes[0].Label)
	default:
		err = o.restore(ctx, p, found.target, stored)
	}
	return found, err
}

func (o *opener) noteExclusions(stored state.Target) {
	for _, r := range stored.Routes {
		source, _ := o.routes.Sources.Of(r, stored)
		if source == nil || !source.CanCopy() {
			continue
		}
		table, err := source.Conn.RestoreTable(r.Name, stored.Definitions[r.Definition])
		if outdated, is := table.(*transformed.Outdated); is {
			table = outdated.Current
		}
		if err == nil && (len(table.Schema().Excluded) > 0 || table.Schema().Transform != nil) { // the target's own restore reports an error
			o.excluding = append(o.excluding, table.Schema())
		}
	}
}

func (o *opener) restore(ctx context.Context, p *pass, t *route.Target, stored state.Target) error {
	if o.connection.Assignment != nil {
		if err := o.checkOwn(ctx, t, stored, p.starting); err != nil {
			return err
		}
	}
	record, err := o.recordOf(ctx, t.Table, stored.Job, p.starting)
	if err != nil {
		return err
	}
	contradiction, err := p.migration.Restore(ctx, t, stored, record.Checkpoint)
	if err != nil {
		return err
	}
	// Only --recopy of all its tables gets past a contradiction. A stream can be read again only from the start of an attempt.
	isKept := func(r *route.Route) bool { return o.job.Feeds(r.Name(), t.Name) && !o.job.Recopies(r.Name()) }
	if contradiction != nil && (o.job.Recopy == nil || !p.starting && o.connection.Assignment != nil || slices.ContainsFunc(t.Live(), isKept)) {
		return contradiction
	}
	return p.migration.DropStale(ctx, t)
}

// recordOf returns the record of the job that owns a target. If that is another job,
// this one is taking the target over, which it may only while the other is not running.
func (o *opener) recordOf(ctx context.Context, table *lakehouse.Table, owner string, starting bool) (record state.Record, err error) {
	if owner == o.job.Name {
		// The table may be from a run that has taken over from this one.
		if !starting {
			err = o.record.Lease.Read(ctx)
		}
		return o.record.Record, err
	}
	record, known := o.others[owner]
	if known {
		return record, nil
	}
	other, err := o.lake.OwnerJob(owner)
	if err != nil {
		return record, err
	}
	record, err = state.ReadRecord(ctx, other)
	if err != nil {
		return record, err
	}
	if err := other.CheckFree(); err != nil && !o.job.Lake.ReadOnly {
		return record, fmt.Errorf("%s is being synced by another job: %w", table, err)
	}
	o.others[owner] = record
	return record, nil
}

// checkOwn fails unless this worker can go on with a stored target of streams. One that it
// meets only in the log is another worker's as well, or has been written since the attempt began.
func (o *opener) checkOwn(ctx context.Context, t *route.Target, stored state.Target, starting bool) error {
	assignment := o.connection.Assignment
	for _, r := range stored.Routes {
		o.carry.noteFed(t.Name, r.Server)
	}
	streams := slices.Clone(o.carry.fed[t.Name])
	isGone := func(address string) bool { return !assignment.Has(address) }
	if slices.ContainsFunc(streams, isGone) { // or another worker has met it first
		if err := assignment.Relist(ctx); err != nil {
			return err
		}
	}
	streams = slices.DeleteFunc(streams, isGone)
	if slices.ContainsFunc(streams, func(address string) bool { return o.routes.Sources.At(address) == nil }) {
		assignment.Tie(streams)
		return cdc.ErrReassigned
	}
	if !starting && slices.ContainsFunc(stored.Routes, func(r state.Route) bool { return o.routes.Sources.At(r.Server) != nil }) {
		return cdc.ErrReassigned
	}
	return nil
}

func droppedError(t *route.Target, source string) error {
	return fmt.Errorf("%s was dropped from the lake; run once with --recopy %s to write it anew, or leave %s out of the job", t.Table, schema.ShellPattern(t.Name), source)
}
