package lakehouse

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/batches"
	"lakesync/schema"
)

// The rows of one shard of a merged target are those that have its marks.

// partsWith returns the files whose bounds admit the marks.
func (b *Branch) partsWith(marks schema.Marks) ([]Part, error) {
	parts, err := b.parts()
	return slices.DeleteFunc(parts, func(p Part) bool { return !b.mayHaveMarks(p.file, marks) }), err
}

func (b *Branch) mayHaveMarks(f *dataFile, marks schema.Marks) bool {
	for name, value := range marks {
		id := int(b.Layout().Field(name).ID)
		lower, upper := f.entry.file.LowerBoundValues()[id], f.entry.file.UpperBoundValues()[id]
		if value < string(lower) || len(upper) > 0 && value > string(upper) {
			return false
		}
	}
	return true
}

// readMarked delivers the live rows that have the marks, as one array per field of the layout.
func (b *Branch) readMarked(ctx context.Context, marks schema.Marks, visit func([]arrow.Array) error) error {
	parts, err := b.partsWith(marks)
	if err != nil {
		return err
	}
	for _, part := range parts {
		err := part.Read(ctx, func(columns []arrow.Array) error {
			columns = batches.Select(columns, marks.Match(b.Layout(), columns))
			if columns == nil {
				return nil
			}
			return visit(columns)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Count returns how many of the rows in files have the marks. It reads only the marks' columns.
func (b *Branch) Count(ctx context.Context, marks schema.Marks) (rows int64, err error) {
	parts, err := b.partsWith(marks)
	if err != nil {
		return 0, err
	}
	marked := &schema.Layout{}
	for name := range maps.Keys(marks) {
		marked.Fields = append(marked.Fields, b.Layout().Field(name))
	}
	for _, part := range parts {
		f := part.file
		if err := b.loadDead(ctx, f); err != nil {
			return 0, err
		}
		if len(marks) == 0 {
			rows += f.entry.file.Count() - f.deadRows()
			continue
		}
		var first uint32
		err := b.table.storage().readColumns(ctx, f.entry.file, marked.Fields, func(columns []arrow.Array) error {
			matches := marks.Match(marked, columns)
			for row := range columns[0].Len() {
				if matches(row) && !f.dead.Contains(first+uint32(row)) {
					rows++
				}
			}
			first += uint32(columns[0].Len())
			return nil
		})
		if err != nil {
			return 0, err
		}
	}
	return rows, nil
}

// Relabel gives the rows that have some marks new values in text fields. They replace any rows whose keys they then have.
func (b *Branch) Relabel(ctx context.Context, marks, labels schema.Marks, buffer int64) error {
	layout := b.Layout()
	stamp := func(columns []arrow.Array) ([]arrow.Array, error) { return labels.Stamp(layout, columns), nil }
	relabelled, err := b.extract(ctx, layout, marks, buffer, Conversion{Convert: stamp, Marks: marks})
	if err != nil {
		return err
	}
	return b.adopt(ctx, relabelled, layout.Mode == schema.Upsert)
}

// ShardRemoval is the rows of a shard, and the target's state without them.
type ShardRemoval struct {
	// Marks is nil if the shard has no rows.
	Marks schema.Marks
	State json.RawMessage
}

// RemoveShard is for an action. choose is asked again whenever a sync comes between.
func (l *Lake) RemoveShard(ctx context.Context, name string, choose func(*Table) (ShardRemoval, error)) (o Outcome, rows int64, err error) {
	err = l.changeTable(ctx, name, func(t *Table) error {
		if err := t.openMain(); err != nil {
			return err
		}
		removal, err := choose(t)
		if err != nil {
			return err
		}
		if removal.Marks != nil {
			if rows, err = t.main.Count(ctx, removal.Marks); err != nil {
				return err
			}
		}
		if l.cfg.ReadOnly {
			return nil
		}
		if err := t.commitRemoval(ctx, removal); err != nil {
			return fmt.Errorf("commit %s: %w", t, err)
		}
		o.Snapshot = t.main.head.SnapshotID
		return nil
	})
	return o, rows, err
}

func (t *Table) commitRemoval(ctx context.Context, removal ShardRemoval) error {
	if removal.Marks != nil {
		if err := t.main.Remove(ctx, removal.Marks); err != nil {
			return err
		}
	}
	c := t.newCommit()
	if err := c.addSnapshot(ctx, t.main, t.metadata.CurrentSchema().ID, t.editSummary()); err != nil {
		return err
	}
	properties, err := t.changedProperties(removal.State)
	if err != nil {
		return err
	}
	c.update(table.NewSetPropertiesUpdate(properties))
	return c.publish(ctx)
}
