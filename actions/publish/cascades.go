package publish

import (
	"context"
	"errors"
	"slices"

	"github.com/google/uuid"

	"lakesync/actions/cascade"
	"lakesync/cdc"
	"lakesync/schema"
)

// cascadeState is the part of a table's stored state that concerns the cascades which the log leaves out.
type cascadeState struct {
	// Replica names the table's directory in the cache. It changes when the messages are voided.
	Replica uuid.UUID `json:"replica,omitzero"`
	// Doubt is how the rows that the messages add up to may differ from the source's.
	Doubt cascade.Doubt `json:"doubt,omitempty"`
	// WithoutCopy means that the startup mode has left out the rows that the table began with.
	WithoutCopy bool `json:"without_copy,omitempty"`
	// Widened means that older messages have a FLOAT's digits for a column that is now a DOUBLE, which would read as another number.
	Widened bool `json:"widened,omitempty"`
}

func (t *table) suspect(doubt cascade.Doubt) {
	if doubt > t.Doubt {
		t.Doubt, t.changed = doubt, true
	}
}

func (t *table) isFilling() bool { return t.copy != nil && t.copy.fills }

// cascades adds to the log's changes those that foreign keys make. It is the client of its own resolver.
type cascades struct {
	run *run
	log cascade.Log
	// metParents is set once the log has brought a change whose cascades it leaves out.
	metParents bool
	// replicated counts the tables that need a replica.
	replicated int
}

func newCascades(r *run) *cascades {
	c := &cascades{run: r}
	c.log.Resolver = cascade.NewResolver(c, r.BufferBytes/2)
	return c
}

// cascadeLogger is a source that may log the rows which foreign keys change.
type cascadeLogger interface{ LogsCascades() bool }

func (c *cascades) needsReplica(t *table) bool {
	source, mayLog := c.run.source.(cascadeLogger)
	// The older part of a log may have been written under other settings.
	isLogged := mayLog && source.LogsCascades() && !c.metParents
	return t.Doubt != cascade.NoDoubt || len(t.Schema().ForeignKeys) > 0 && !isLogged
}

// take sends those of a batch's changes that need not wait for its cascades.
func (c *cascades) take(ctx context.Context, batch *cdc.Batch, decoded []cdc.Changes) error {
	c.log.Observe(batch, decoded)
	c.metParents = c.metParents || len(batch.Parents) > 0
	c.log.Resolver.AddParents(batch.Parents)
	for _, changes := range decoded {
		if c.log.Resolver.Hold(changes) {
			continue
		}
		if err := c.Apply(ctx, changes, false); err != nil {
			return err
		}
	}
	if batch.Events != nil {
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
	for _, t := range slices.Clone(c.run.copying) {
		if t.Doubt == cascade.NoDoubt || t.replica == nil || !t.replica.lacksSent {
			continue
		}
		if err := c.sendAgain(ctx, t, errCascadeDuringFill); err != nil {
			return err
		}
	}
	return nil
}

// Tables implements cascade.Client.
func (c *cascades) Tables() (tables []*cascade.Table) {
	for _, t := range c.run.tables {
		if len(t.Schema().ForeignKeys) == 0 {
			continue
		}
		table := &cascade.Table{Table: t.Copyable, Since: t.since, LastCascade: t.since, OldRows: true}
		if t.replica != nil && t.copy == nil && t.Doubt == cascade.NoDoubt {
			table.Rows = t.replica.rows()
		}
		tables = append(tables, table)
	}
	return tables
}

// Apply implements cascade.Client.
func (c *cascades) Apply(ctx context.Context, changes cdc.Changes, _ bool) error {
	return c.run.send(ctx, c.run.tables[changes.Table], changes)
}

// Suspect implements cascade.Client.
func (c *cascades) Suspect(table schema.Name, doubt cascade.Doubt, _ cdc.Position) error {
	c.run.tables[table].suspect(doubt)
	return nil
}
