package publish

import (
	"context"
	"errors"
	"slices"

	"lakesync/actions/engine/derive/cascade"
	"lakesync/cdc"
	"lakesync/cdc/logreader"
	"lakesync/schema"
)

// cascades adds to the log's changes those that foreign keys make. It is the client of its own resolver.
type cascades struct {
	tables    *tables
	committer *committer
	// stop ends when the job is told to stop.
	stop context.Context
	log  cascade.Log
	// metParents is set once the log has brought a change whose cascades it leaves out.
	metParents bool
	// replicated counts the tables that need a replica.
	replicated int
}

func newCascades(all *tables, committer *committer, stop context.Context) *cascades {
	c := &cascades{tables: all, committer: committer, stop: stop}
	c.log.Resolver = cascade.NewResolver(c, all.cfg.BufferBytes/2)
	return c
}

func (c *cascades) needsReplica(t *table) bool {
	source, mayLog := c.tables.source.Conn.(cdc.CascadeLogger)
	// The older part of a log may have been written under other settings.
	isLogged := mayLog && source.LogsCascades() && !c.metParents
	return t.isInDoubt() || len(t.definition.Schema().ForeignKeys) > 0 && !isLogged
}

// take sends those of a batch's changes that need not wait for its cascades.
func (c *cascades) take(ctx context.Context, batch logreader.Batch) error {
	c.log.Observe(batch.Batch, batch.Changes)
	c.metParents = c.metParents || len(batch.Parents) > 0
	c.log.Resolver.AddParents(batch.Parents)
	for _, changes := range batch.Changes {
		if c.log.Resolver.Hold(changes) {
			continue
		}
		if err := c.Apply(ctx, changes, false); err != nil {
			return err
		}
	}
	if len(batch.Events) > 0 {
		return c.log.Resolver.Flush(ctx)
	}
	return c.log.Resolver.FlushIfFull(ctx)
}

var errCascadeDuringFill = errors.New("a cascade may have reached rows that neither the cache nor the topic has")

// flush sends all that the log has brought. The log stands at a boundary.
func (c *cascades) flush(ctx context.Context) error {
	if err := c.log.Resolver.Flush(ctx); err != nil {
		return err
	}
	for _, t := range slices.Clone(c.tables.copying) {
		if !t.isInDoubt() || t.replica == nil || !t.replica.lacksSent {
			continue
		}
		if err := c.sendAgain(ctx, t, errCascadeDuringFill); err != nil {
			return err
		}
	}
	return nil
}

// commit commits all that the log has brought.
func (c *cascades) commit(ctx context.Context, force bool) error {
	if err := c.flush(ctx); err != nil {
		return err
	}
	return c.committer.inspectAndCommit(ctx, force)
}

// commitRound commits the messages, and then the replicas that are due for it, or with last all.
func (c *cascades) commitRound(ctx context.Context, last bool) error {
	if err := c.commit(ctx, last); err != nil {
		return err
	}
	return c.tables.replicas.checkpoint(ctx, last)
}

// Tables implements cascade.Client.
func (c *cascades) Tables() (tables []*cascade.Table) {
	for _, t := range c.tables.byName {
		if len(t.definition.Schema().ForeignKeys) == 0 {
			continue
		}
		table := &cascade.Table{Table: t.definition, Since: t.since, LastCascade: t.since, OldRows: true}
		if t.replica != nil && t.copy == nil && !t.isInDoubt() {
			table.Rows = t.replica.rows()
		}
		tables = append(tables, table)
	}
	return tables
}

// Apply implements cascade.Client.
func (c *cascades) Apply(ctx context.Context, changes cdc.Changes, _ bool) error {
	return c.tables.send(ctx, c.tables.byName[changes.Table], changes)
}

// Suspect implements cascade.Client.
func (c *cascades) Suspect(table schema.Name, doubt cascade.Doubt, _ cdc.Position) error {
	c.tables.byName[table].suspect(doubt)
	return nil
}
