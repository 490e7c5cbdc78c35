package engine

import (
	"context"
	"errors"
	"slices"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/derive/cascade"
	"lakesync/actions/engine/derive/omission"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/route"
	"lakesync/cdc"
	"lakesync/cdc/logreader"
	"lakesync/schema"
)

// derived holds back the changes that need rows from the lake: those that cascades may reach, and those that
// leave out values. A look-up costs much the same for many rows as for one, so they wait for the round if memory allows.
type derived struct {
	job      *config.Job
	writer   *writer
	cascades map[*route.Source]*cascades
	sources  route.Sources
	// backlogs are in the order in which their routes got one.
	backlogs     []*backlog
	backlogOf    map[*route.Route]*backlog
	backlogBytes int64
}

// backlog is the changes of a stream's table from the first that needs values from an earlier row.
type backlog struct {
	route   *route.Route
	changes omission.Backlog
}

func newDerived(job *config.Job, sources route.Sources, writer *writer) *derived {
	d := &derived{job: job, writer: writer, sources: sources, cascades: map[*route.Source]*cascades{}, backlogOf: map[*route.Route]*backlog{}}
	for _, source := range sources {
		c := &cascades{source: source, writer: writer}
		c.log.Resolver = cascade.NewResolver(c, job.BufferBytes/2/int64(max(len(job.Sources), 1)))
		d.cascades[source] = c
	}
	return d
}

// holdBack returns those of a batch's changes that need not wait.
func (d *derived) holdBack(source *route.Source, batch logreader.Batch) (ready []cdc.Changes) {
	c := d.cascades[source]
	c.log.Observe(batch.Batch, batch.Changes)
	c.log.Resolver.AddParents(batch.Parents)
	c.hadParents = c.hadParents || len(batch.Parents) > 0
	for _, changes := range batch.Changes {
		r := source.Route(changes.Table)
		// A copy has to see the log's changes as they come.
		if r.Copy() == nil && c.log.Resolver.Hold(changes) {
			continue
		}
		changes, isSettled := omission.Settle(changes, r.Stage().Layout)
		if isSettled && d.backlogOf[r] == nil {
			ready = append(ready, changes)
		} else {
			d.hold(r, changes)
		}
	}
	return ready
}

func (d *derived) hold(r *route.Route, changes cdc.Changes) {
	b := d.backlogOf[r]
	if b == nil {
		b = &backlog{route: r}
		d.backlogOf[r] = b
		d.backlogs = append(d.backlogs, b)
	}
	before := b.changes.Size()
	b.changes.Hold(changes)
	d.backlogBytes += b.changes.Size() - before
}

// afterBatch applies what cannot wait for the round. An event may change the columns, or remove the earlier rows.
func (d *derived) afterBatch(ctx context.Context, source *route.Source, hasEvents bool) error {
	resolver := d.cascades[source].log.Resolver
	releases := hasEvents || d.backlogBytes > d.job.BufferBytes/4
	if !releases && !resolver.IsFull() {
		return nil
	}
	if err := d.writer.rounds.await(); err != nil {
		return err
	}
	if releases {
		if err := d.releaseBacklogs(ctx); err != nil {
			return err
		}
	}
	if hasEvents {
		return d.flushCascades(ctx, source)
	}
	return retry.ForTable(d.job.Naming, resolver.FlushIfFull(ctx))
}

// flush applies all that is held back. It needs the lake.
func (d *derived) flush(ctx context.Context) error {
	for _, source := range d.sources {
		if err := d.flushCascades(ctx, source); err != nil {
			return err
		}
	}
	return d.releaseBacklogs(ctx)
}

// stepWides applies all that is held back before it gives the wide tables their step, so that they see whole transactions.
func (d *derived) stepWides(ctx context.Context) error {
	if len(d.job.Wides) == 0 {
		return nil
	}
	if err := d.writer.rounds.await(); err != nil {
		return err
	}
	if err := d.flush(ctx); err != nil {
		return err
	}
	return d.writer.stepWides(ctx)
}

func (d *derived) flushCascades(ctx context.Context, source *route.Source) error {
	return retry.ForTable(d.job.Naming, d.cascades[source].log.Resolver.Flush(ctx))
}

func (d *derived) releaseBacklogs(ctx context.Context) error {
	for _, b := range d.backlogs {
		target := b.route.EarlierRows()
		target.Apply = func(c omission.Completed) error { return d.writer.write(ctx, b.route.Source, c.Changes) }
		err := b.changes.Release(ctx, target, d.job.BufferBytes/4)
		if _, isMarked := errors.AsType[*retry.TargetError](err); isMarked {
			return err
		}
		if err != nil {
			return retry.ForTarget(b.route.Target.Name, err)
		}
	}
	clear(d.backlogOf)
	d.backlogs, d.backlogBytes = nil, 0
	return nil
}

// hadCascades reports whether a log has brought parent changes since the last round.
func (d *derived) hadCascades() bool {
	return slices.ContainsFunc(d.sources, func(source *route.Source) bool { return d.cascades[source].hadParents })
}

// takeSearched returns the targets in which cascades have been looked for since its last call.
func (d *derived) takeSearched() map[string]bool {
	searched := map[string]bool{}
	for _, c := range d.cascades {
		if c.hadParents {
			for _, r := range c.children() {
				searched[r.Target.Name] = true
			}
		}
		c.hadParents = false
	}
	return searched
}

// cascades is the cascade.Client of one source's resolver.
type cascades struct {
	source *route.Source
	writer *writer
	log    cascade.Log
	// hadParents is set if the log has brought parent changes since the last round.
	hadParents bool
}

func (c *cascades) children() []*route.Route {
	return slices.DeleteFunc(c.source.Routes(), func(r *route.Route) bool { return !r.HasForeignKeys() })
}

// Tables implements cascade.Client.
func (c *cascades) Tables() (tables []*cascade.Table) {
	for _, r := range c.children() {
		tables = append(tables, r.CascadeTable())
	}
	return tables
}

// Apply implements cascade.Client.
func (c *cascades) Apply(ctx context.Context, changes cdc.Changes, cascaded bool) error {
	if cascaded {
		c.source.Route(changes.Table).NoteCascade()
	}
	return c.writer.write(ctx, c.source, changes)
}

// Suspect implements cascade.Client.
func (c *cascades) Suspect(table schema.Name, doubt cascade.Doubt, commit cdc.Position) error {
	r := c.source.Route(table)
	return retry.ForTarget(r.Target.Name, r.Suspect(doubt, commit))
}
