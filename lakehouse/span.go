package lakehouse

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// NextSpan returns the keys from low on that about so many rows have. It ends with some file's keys, or else with the last of all.
func (b *Branch) NextSpan(ctx context.Context, low uint64, rows int64) (keyindex.Span, error) {
	rest := keyindex.Span{Low: low, High: math.MaxUint64}
	parts, err := b.partsWithin(ctx, rest)
	slices.SortFunc(parts, func(a, b Part) int { return cmp.Compare(a.Span.High, b.Span.High) })
	for i, p := range parts {
		if rows -= p.file.entry.file.Count(); rows <= 0 && i+1 < len(parts) {
			return keyindex.Span{Low: low, High: p.Span.High}, nil
		}
	}
	return rest, err
}

func (b *Branch) partsWithin(ctx context.Context, span keyindex.Span) ([]Part, error) {
	if err := b.Flush(ctx); err != nil {
		return nil, err
	}
	parts, err := b.parts()
	if b.outdated { // its bounds are yet to be revised
		return parts, err
	}
	return slices.DeleteFunc(parts, func(p Part) bool { return !p.Span.Overlaps(span) }), err
}

// Scan divides the live rows whose keys are in a span among at most so many readers, which may run at once.
// Each yields one array per field of want, which has to begin with the key's first. Tombstones are left out.
func (b *Branch) Scan(ctx context.Context, span keyindex.Span, want []schema.FieldID, readers int) (all []iter.Seq2[[]arrow.Array, error], err error) {
	s := spanScan{branch: b, span: span}
	if s.want, err = fieldsOf(b.Layout(), want); err != nil {
		return nil, err
	}
	s.read = s.want
	if tombstones := b.Layout().Tombstones; tombstones != nil {
		s.read = append(slices.Clone(s.want), b.Layout().Field(tombstones.Marker))
	}
	groups, err := s.groups(ctx)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", b.table, err)
	}
	for some := range slices.Chunk(groups, max((len(groups)+readers-1)/readers, 1)) {
		all = append(all, batchesOf(func(visit func([]arrow.Array) error) error { return s.readGroups(ctx, some, visit) }))
	}
	return all, nil
}

// spanScan is one call of Scan.
type spanScan struct {
	branch *Branch
	span   keyindex.Span
	// read is want, and then the field that tells tombstones if there is one.
	want, read []schema.Field
}

// spannedGroup is a row group that may have keys in the span. isInside means that it has no others.
type spannedGroup struct {
	file           *dataFile
	number         int
	firstRow, rows int64
	isInside       bool
}

func (s spanScan) groups(ctx context.Context) ([]spannedGroup, error) {
	b := s.branch
	parts, err := b.partsWithin(ctx, s.span)
	if err != nil {
		return nil, err
	}
	byFile := make([][]spannedGroup, len(parts))
	err = b.table.lake.ioWorkers.Each(len(parts), func(i int) error {
		f := parts[i].file
		footer, err := b.table.storage().readFooter(f.entry.file)
		if err != nil {
			return err
		}
		var firstRow int64
		for number, group := range footer.RowGroups {
			keys := keyindex.Everything
			if isOurFile(f.entry.file) { // another engine's statistics may be in other units
				keys = spanOfGroup(footer, number, s.want[0])
			}
			if keys.Overlaps(s.span) {
				byFile[i] = append(byFile[i], spannedGroup{f, number, firstRow, group.NumRows, s.span.Low <= keys.Low && keys.High <= s.span.High})
			}
			firstRow += group.NumRows
		}
		return b.loadDead(ctx, f)
	})
	return slices.Concat(byFile...), err
}

func (s spanScan) readGroups(ctx context.Context, groups []spannedGroup, visit func([]arrow.Array) error) error {
	for len(groups) > 0 {
		f := groups[0].file
		err := s.branch.table.storage().withParquet(f.entry.file, nil, len(s.read), func(reader *openFile) error {
			for ; len(groups) > 0 && groups[0].file == f; groups = groups[1:] {
				if err := s.readGroup(ctx, reader, groups[0], visit); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s spanScan) readGroup(ctx context.Context, reader *openFile, g spannedGroup, visit func([]arrow.Array) error) error {
	live := rowRange(g.firstRow, g.firstRow+g.rows)
	live.AndNot(g.file.dead)
	return reader.readRows(ctx, g.number, roaring.AddOffset64(live, -g.firstRow), s.read, func(columns []arrow.Array, _ []uint32) error {
		if len(s.read) > len(s.want) {
			isTombstone := schema.IsTombstone(columns[len(s.want)])
			columns = batches.Select(columns[:len(s.want)], func(row int) bool { return !isTombstone(row) })
		}
		if columns != nil && !g.isInside {
			keys := keyindex.Append(nil, columns[:1])
			columns = batches.Select(columns, func(row int) bool { return s.span.Low <= keys[row].Prefix && keys[row].Prefix <= s.span.High })
		}
		if columns == nil {
			return nil
		}
		return visit(columns)
	})
}

// StoredRows counts the rows in the branch's files, tombstones included, and some deleted ones perhaps too.
func (b *Branch) StoredRows(ctx context.Context) (rows int64, err error) {
	parts, err := b.partsWithin(ctx, keyindex.Everything)
	for _, p := range parts {
		rows += p.file.entry.file.Count() - p.file.deadRows()
	}
	return rows, err
}
