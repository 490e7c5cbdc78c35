package publish

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/google/uuid"

	"lakesync/actions/engine/derive/cascade"
	"lakesync/actions/engine/retry"
	"lakesync/cdc"
	"lakesync/schema"
)

// tendReplicas gives a replica to each table that needs one, and takes it from the others.
// The log stands at a boundary, and the resolver holds nothing.
func (c *cascades) tendReplicas(ctx context.Context) error {
	var lacking []*table
	for _, t := range c.tables.sorted() {
		needed := c.needsReplica(t)
		switch {
		case needed && t.replica == nil:
			lacking = append(lacking, t)
			continue
		case !needed && t.cascades.Replica != uuid.Nil:
			c.dropReplica(t)
		}
		t.blank = false
	}
	// A topic shows only what is committed.
	if slices.ContainsFunc(lacking, func(t *table) bool { return !t.blank }) {
		if err := c.commit(ctx, true); err != nil {
			return err
		}
	}
	c.replicated = len(c.tables.replicas.all) + len(lacking)
	for _, t := range lacking {
		wasBlank := t.blank
		err := c.restore(ctx, t)
		// The source may drop a log that has waited for long, and the next attempt must not begin again.
		if err == nil && !wasBlank {
			err = c.commitRound(ctx, false)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *cascades) dropReplica(t *table) {
	if t.isFilling() {
		c.tables.endCopy(t)
	}
	c.tables.replicas.drop(t)
	t.cascades.Replica = uuid.Nil
}

// restore brings a table's replica to the job's position by the cheapest way that is open: from its checkpoint,
// from the whole topic, or from the source. Only the last cannot show the rows as they were before a cascade.
func (c *cascades) restore(ctx context.Context, t *table) error {
	if t.blank {
		t.blank = false
		return c.create(ctx, t)
	}
	resumed, err := c.resume(ctx, t)
	if err != nil || resumed {
		return err
	}

	c.tables.cfg.Log.Info("reading the table's rows back from its topic", "table", t.name())
	if err := c.create(ctx, t); err != nil {
		return err
	}
	err = c.replay(ctx, t, nil)
	if !errors.Is(err, cdc.ErrCannotReplay) {
		return err
	}
	if t.isInDoubt() || t.copy != nil && !t.isFilling() {
		return c.sendAgain(ctx, t, err)
	}

	c.tables.cfg.Log.Info("reading the table's rows from its source, without sending them", "table", t.name(), "cause", err)
	if err := c.create(ctx, t); err != nil {
		return err
	}
	c.beginFill(t)
	t.replica.lacksSent = true
	return nil
}

// resume reports whether the cache has a checkpoint from which the topic leads to the job's position.
func (c *cascades) resume(ctx context.Context, t *table) (bool, error) {
	if t.cascades.Replica == uuid.Nil {
		return false, nil
	}
	err := c.tables.replicas.open(ctx, t, c.replicated)
	if err == nil && t.replica.offsets() == nil {
		return false, nil
	}
	if err == nil {
		err = c.replay(ctx, t, t.replica.offsets())
	}
	_, isDamaged := errors.AsType[*replicaError](err)
	if isDamaged || errors.Is(err, cdc.ErrCannotReplay) {
		c.tables.cfg.Log.Info("the table's rows in --cache_dir cannot be used, and will be read again", "table", t.name(), "cause", err)
		return false, nil
	}
	return err == nil, err
}

// create gives a table an empty replica.
func (c *cascades) create(ctx context.Context, t *table) error {
	c.tables.replicas.drop(t)
	// Another host's replica would keep rows that were never sent, and whose deletes this one will miss.
	if t.cascades.Replica == uuid.Nil || t.cascades.WithoutCopy {
		t.cascades.Replica = uuid.New()
	}
	if err := c.tables.replicas.open(ctx, t, c.replicated); err != nil {
		return err
	}
	if t.cascades.WithoutCopy {
		c.beginFill(t)
	}
	return t.replica.evolve(ctx, t, c.tables.cfg.Shape)
}

// beginFill has the replica get the source's rows. A copy that is under way has sent those that it has passed.
func (c *cascades) beginFill(t *table) {
	t.replica.partial = true
	if t.copy == nil {
		c.tables.beginCopy(t)
		t.copy.fills = true
	}
}

// replay applies the messages after some offsets to a table's replica.
func (c *cascades) replay(ctx context.Context, t *table, after json.RawMessage) error {
	p := t.replica
	readsFloats := t.cascades.Widened && (after == nil || widensFloat(p.table.Main().Layout(), t.stage.Layout))
	if err := p.evolve(ctx, t, c.tables.cfg.Shape); err != nil {
		return err
	}
	reading, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.stop, cancel)()
	err := t.writer.Replay(reading, after, func(columns []arrow.Array, deleted []bool) error {
		return c.tables.replicas.apply(ctx, p, columns, deleted)
	})
	if err != nil && c.stop.Err() != nil {
		p.partial = true
		return retry.ErrStopped
	}
	if err == nil && readsFloats {
		t.suspect(cascade.AnyColumn)
	}
	return err
}

// widensFloat reports whether a FLOAT column becomes a DOUBLE.
func widensFloat(old, next *schema.Layout) bool {
	return slices.ContainsFunc(old.Fields, func(field schema.Field) bool {
		i := next.Index(field.Name)
		return i >= 0 && field.Type.Kind == schema.Float && next.Fields[i].Type.Kind == schema.Double
	})
}

// sendAgain is the last resort for a table that has been sent with rows that nothing can name any more.
func (c *cascades) sendAgain(ctx context.Context, t *table, cause error) error {
	c.tables.cfg.Log.Warn("sending the table again", "table", t.name(), "cause", cause)
	c.tables.beginCopy(t)
	if err := c.tables.void(t, c.tables.source.Cursor.Applied()); err != nil {
		return err
	}
	t.gone = nil
	return c.restore(ctx, t)
}
