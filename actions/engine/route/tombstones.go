package route

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/actions/engine/transform"
	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/schema"
)

// The functions in this file give a target with soft deletes a tombstone for each row that it would otherwise lose.

// hasTombstones reports whether the main branch has soft deletes.
func (t *Target) hasTombstones() bool { return t.Table.Main().Layout().Tombstones != nil }

// withDeletions gives the deletes among some changes the values that their tombstones are to have.
func (r *Route) withDeletions(layout *schema.Layout, out transform.Output) ([]arrow.Array, error) {
	if layout.Tombstones == nil || !slices.Contains(out.Deleted, true) {
		return out.Columns, nil
	}
	deletion := lakehouse.Deletion(func(int) ([]arrow.Array, error) { return r.projection.Deletion(out.Times) })
	return deletion.Mark(layout, out.Columns, func(row int) bool { return out.Deleted[row] })
}

// buryRemoved changes a conversion to a layout with tombstones, so that it marks the rows which it would remove.
func (r *Route) buryRemoved(c lakehouse.Conversion, next *schema.Layout) (lakehouse.Conversion, error) {
	projection, err := r.Target.set.job.Shape.Project(r.described(), next)
	if err != nil {
		return c, err
	}
	removal, deletion := c.Removal, lakehouse.DeletionAt(projection, r.logTime())
	buried := lakehouse.Conversion{Convert: func(columns []arrow.Array) ([]arrow.Array, error) {
		isRemoved, err := removal.Matches(columns, columns[0].Len())
		if err == nil {
			columns, err = c.Convert(columns)
		}
		if err != nil {
			return nil, err
		}
		return deletion.Mark(next, columns, func(row int) bool { return isRemoved[row] })
	}}
	if c.Probe != nil {
		buried.Probe = c.Probe.Or(removal)
	}
	return buried, nil
}

// buryMissing precedes the promotion of a new copy. It gives that a tombstone for each old row which it lacks.
func (t *Target) buryMissing(ctx context.Context) error {
	main, staging := t.Table.Main(), t.Table.Staging()
	if staging.Layout().Tombstones == nil || t.dropsTombstones {
		return nil
	}
	for i, marks := range t.marksIn(main.Layout(), t.mainRecipe) {
		r := t.routes[i]
		if marks == nil || !r.flags.Staged {
			continue
		}
		projection, err := t.set.job.Shape.Project(r.described(), staging.Layout())
		if err != nil {
			return err
		}
		b := burial{route: r, projection: projection, from: main.Layout(), to: staging.Layout(), deletion: lakehouse.DeletionAt(projection, r.logTime())}
		if err := staging.Bury(ctx, main, t.set.job.BufferBytes/2, lakehouse.Burial{Marks: marks, Keys: b.keys, Convert: b.convert}); err != nil {
			return err
		}
	}
	return nil
}

// burial makes tombstones of a route's old rows, under another layout.
type burial struct {
	route      *Route
	projection *schema.Projection
	from, to   *schema.Layout
	deletion   lakehouse.Deletion
}

func (b burial) keys(old []arrow.Array) ([]arrow.Array, error) {
	columns, err := b.projection.CarryWhatFits(old, b.from)
	if err != nil {
		return nil, err
	}
	return b.to.KeyColumns(columns), nil
}

// convert fails for a row that the new layout cannot hold, unless the user has asked for the copy.
func (b burial) convert(old []arrow.Array) ([]arrow.Array, error) {
	old, err := b.withoutUnidentified(old)
	if old == nil || err != nil {
		return nil, err
	}
	carry := b.projection.Carry
	if b.route.flags.Requested {
		carry = b.projection.CarryWhatFits
	}
	columns, err := carry(old, b.from)
	if err != nil {
		t := b.route.Target
		return nil, fmt.Errorf("%s keeps deleted rows that its new columns cannot hold: %w; save what you need of them, then run once with --recopy %s, which keeps what fits",
			t.Table, err, schema.ShellPattern(t.Name))
	}
	return b.deletion.Mark(b.to, columns, func(int) bool { return true })
}

// withoutUnidentified leaves out the live rows that lack a new key, which may well be in the copy. On request it leaves out such tombstones too.
func (b burial) withoutUnidentified(old []arrow.Array) ([]arrow.Array, error) {
	keys, err := b.keys(old)
	if err != nil {
		return nil, err
	}
	fields, isTombstone := b.to.KeyFields(), b.from.IsTombstone(old)
	return batches.Select(old, func(row int) bool {
		for i, key := range keys {
			if fields[i].Required && key.IsNull(row) {
				return isTombstone(row) && !b.route.flags.Requested
			}
		}
		return true
	}), nil
}
