package lakehouse

import (
	"context"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/pages"
	"lakesync/schema"
)

// rowVisitor gets one array per field, and the numbers of their rows. It may keep the arrays, and must copy the numbers.
type rowVisitor func(columns []arrow.Array, rows []uint32) error

// rowRange returns the rows from first up to end.
func rowRange(first, end int64) *roaring.Bitmap {
	rows := roaring.New()
	rows.AddRange(uint64(first), uint64(end))
	return rows
}

// readFileRows is readColumns for some rows.
func (s storage) readFileRows(ctx context.Context, from iceberg.DataFile, rows *roaring.Bitmap, fields []schema.Field, visit rowVisitor) error {
	return s.withParquet(from, nil, len(fields), func(f *openFile) error {
		var first int64
		for i, group := range f.MetaData().RowGroups {
			within := roaring.And(rows, rowRange(first, first+group.NumRows))
			err := f.readRows(ctx, i, roaring.AddOffset64(within, -first), fields, func(columns []arrow.Array, rows []uint32) error {
				for i := range rows {
					rows[i] += uint32(first)
				}
				return visit(columns, rows)
			})
			if err != nil {
				return err
			}
			first += group.NumRows
		}
		return nil
	})
}

// readRows is readFields for some rows of one row group, numbered from its first.
func (f *openFile) readRows(ctx context.Context, group int, rows *roaring.Bitmap, fields []schema.Field, visit rowVisitor) error {
	if rows.IsEmpty() {
		return nil
	}
	leaves, canSkip := f.leavesOf(fields)
	if !canSkip {
		return f.filterRows(ctx, group, rows, fields, visit)
	}
	footer := f.MetaData()
	readers := make([]*pages.ChunkReader, len(fields))
	var bytes int64
	for i, leaf := range leaves {
		if leaf < 0 {
			continue
		}
		chunk, err := footer.RowGroup(group).ColumnChunk(leaf)
		if err != nil {
			return err
		}
		readers[i], err = pages.NewChunkReader(f.in, f.readAhead, footer.Schema.Column(leaf), chunk, fields[i].Type.Arrow())
		if err != nil {
			return err
		}
		defer readers[i].Close()
		bytes += chunk.TotalUncompressedSize()
	}
	numbers := make([]uint32, min(int64(rows.GetCardinality()), rowsPerBatch(footer.RowGroups[group].NumRows, bytes)))
	for remaining := rows.ManyIterator(); ctx.Err() == nil; {
		some := numbers[:remaining.NextMany(numbers)]
		if len(some) == 0 {
			return nil
		}
		columns, err := f.readBatch(readers, fields, some)
		if err != nil {
			return err
		}
		err = visit(columns, some)
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// leavesOf returns each field's column, or -1 if it is newer than the file, and whether a ChunkReader can read them all.
func (f *openFile) leavesOf(fields []schema.Field) (leaves []int, canSkip bool) {
	columns := f.MetaData().Schema
	leaves, canSkip = slices.Repeat([]int{-1}, len(fields)), f.isOurs
	for leaf := range columns.NumColumns() {
		for i, field := range fields {
			if int32(field.ID) == columns.ColumnRoot(leaf).FieldID() {
				leaves[i] = leaf
				canSkip = canSkip && field.Type.Kind != schema.Variant && pages.CanRead(columns.Column(leaf), field.Type.Arrow())
			}
		}
	}
	return leaves, canSkip
}

func (f *openFile) readBatch(readers []*pages.ChunkReader, fields []schema.Field, rows []uint32) ([]arrow.Array, error) {
	columns := make([]arrow.Array, len(fields))
	return columns, f.workers.Each(len(fields), func(i int) (err error) {
		field := fields[i]
		if readers[i] == nil {
			columns[i], err = field.Fill(len(rows))
		} else {
			columns[i], err = readers[i].Read(rows)
		}
		if err != nil {
			return fmt.Errorf("column %s: %w", field.Name, err)
		}
		return nil
	})
}

// filterRows is readRows for any file. It decodes the whole row group.
func (f *openFile) filterRows(ctx context.Context, group int, rows *roaring.Bitmap, fields []schema.Field, visit rowVisitor) error {
	var next uint32
	wanted := rows.Iterator()
	return readFields(ctx, f.Reader, []int{group}, fields, func(columns []arrow.Array) error {
		var numbers []uint32
		columns = batches.Select(columns, func(int) bool {
			isWanted := wanted.HasNext() && wanted.PeekNext() == next
			if isWanted {
				numbers = append(numbers, wanted.Next())
			}
			next++
			return isWanted
		})
		if columns == nil {
			return nil
		}
		return visit(columns, numbers)
	})
}
