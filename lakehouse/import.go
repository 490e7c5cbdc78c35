package lakehouse

import (
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/schema"
)

// IsEmpty reports whether the branch has neither files nor buffered changes.
func (b *Branch) IsEmpty() (bool, error) {
	err := b.load()
	return len(b.files.data) == 0 && len(b.buffer.batches) == 0, err
}

// Import adds rows of another branch, converted to this one's layout. It buffers up to so many bytes.
func (b *Branch) Import(ctx context.Context, from *Branch, buffer int64, conversions ...Conversion) error {
	if err := from.Flush(ctx); err != nil {
		return err
	}
	for _, c := range conversions {
		err := from.readMarked(ctx, c.Marks, func(columns []arrow.Array) error {
			columns, err := c.Convert(columns)
			if err != nil {
				return err
			}
			b.Apply(columns, make([]bool, columns[0].Len()), nil)
			if b.buffer.bytes > buffer {
				return b.Flush(ctx)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Reinsert is Convert for rows that may come to share a key. It applies them as changes, so the last of those stays.
func (b *Branch) Reinsert(ctx context.Context, layout *schema.Layout, buffer int64, conversions ...Conversion) error {
	converted, err := b.extract(ctx, layout, nil, buffer, conversions...)
	if err != nil {
		return err
	}
	return b.adopt(ctx, converted, false)
}

// extract converts rows into a branch that is no part of the table, and then removes the rows that have the marks.
func (b *Branch) extract(ctx context.Context, layout *schema.Layout, marks schema.Marks, buffer int64, conversions ...Conversion) (*Branch, error) {
	converted, err := b.table.newBranch(b.ref, layout)
	if err != nil {
		return nil, err
	}
	converted.files.loaded = true
	if err := converted.Import(ctx, b, buffer, conversions...); err != nil {
		return nil, err
	}
	emptied := b.emptied
	err = b.Remove(ctx, marks)
	b.emptied = emptied // the rows come back
	return converted, err
}

// adopt takes on the layout and the rows of another branch. With supersede, they replace those that share their keys.
func (b *Branch) adopt(ctx context.Context, from *Branch, supersede bool) error {
	if err := from.Flush(ctx); err != nil {
		return err
	}
	if err := from.load(); err != nil {
		return err
	}
	if err := b.Evolve(ctx, from.format.layout); err != nil {
		return err
	}
	b.bulkChanges++
	older := slices.Clone(b.files.data)
	for _, f := range from.files.data {
		if err := from.loadDead(ctx, f); err != nil {
			return err
		}
		if supersede {
			if err := b.deleteRowsOf(ctx, from, []*dataFile{f}, older); err != nil {
				return err
			}
		}
		f.dropIndex()
		moved := b.addFile(f.entry.file)
		moved.dead, moved.deadChanged = f.dead, !f.dead.IsEmpty()
	}
	return nil
}
