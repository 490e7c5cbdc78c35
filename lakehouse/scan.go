package lakehouse

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
)

// Part is a data file of the snapshot that readers see. Different parts may be read at once.
type Part struct {
	// Span holds its keys.
	Span   keyindex.Span
	branch *Branch
	file   *dataFile
}

// Parts returns the files of a table that lakesync has written, by their lowest key.
func (t *Table) Parts() ([]Part, error) {
	if t.State() == nil {
		return nil, fmt.Errorf("%s: %w", t, ErrNotATarget)
	}
	return t.main.parts()
}

func (b *Branch) parts() (parts []Part, err error) {
	if err := b.load(); err != nil {
		return nil, err
	}
	for _, f := range b.files.data {
		if b.files.hasEqualityDeletes(f) {
			return nil, fmt.Errorf("another engine wrote equality deletes to %s, which lakesync does not read; copy the table again with --recopy", b.table)
		}
		parts = append(parts, Part{f.span, b, f})
	}
	slices.SortStableFunc(parts, func(a, b Part) int { return cmp.Compare(a.Span.Low, b.Span.Low) })
	return parts, nil
}

// Read delivers the live rows, as one array per field of the layout.
func (p Part) Read(ctx context.Context, visit func([]arrow.Array) error) error {
	return p.read(ctx, func([]arrow.Array) {}, visit)
}

// read is Read, and shows all rows to observe before the deleted ones are left out.
func (p Part) read(ctx context.Context, observe func([]arrow.Array), visit func([]arrow.Array) error) error {
	b := p.branch
	if err := b.loadDead(ctx, p.file); err != nil {
		return err
	}
	var next uint32
	return b.table.storage().readAll(ctx, p.file.entry.file, b.table.lake.cfg.Cache, b.Layout().Fields, func(columns []arrow.Array) error {
		observe(columns)
		first := next
		next += uint32(columns[0].Len())
		if p.file.dead.IntersectsWithInterval(uint64(first), uint64(next)) {
			columns = batches.Select(columns, func(row int) bool { return !p.file.dead.Contains(first + uint32(row)) })
		}
		if columns == nil || ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return visit(columns)
	})
}
