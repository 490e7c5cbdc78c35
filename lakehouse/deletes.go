package lakehouse

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/schema"
)

// The columns of a position delete file.
var deleteFields = []schema.Field{{ID: 2147483546, Type: schema.String.Type()}, {ID: 2147483545, Type: schema.Long.Type()}}

// coveredFile returns the one data file that a delete file covers, or "".
func coveredFile(deletes iceberg.DataFile) string {
	if path := deletes.ReferencedDataFile(); path != nil {
		return *path
	}
	id := int(deleteFields[0].ID)
	if lower := deletes.LowerBoundValues()[id]; bytes.Equal(lower, deletes.UpperBoundValues()[id]) {
		return string(lower)
	}
	return ""
}

// loadDead reads which rows of a file are deleted.
func (b *Branch) loadDead(ctx context.Context, f *dataFile) error {
	if f.dead != nil {
		return nil
	}
	dead, path := roaring.New(), f.file.FilePath()
	for _, e := range slices.Concat(f.deletes, b.sharedDeletes) {
		err := b.table.storage().readColumns(ctx, e.file, deleteFields, func(columns []arrow.Array) error {
			paths := columns[0].(*array.String)
			for i, row := range columns[1].(*array.Int64).Values() {
				if paths.Value(i) == path {
					dead.Add(uint32(row))
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	f.dead = dead
	return nil
}

// writeDeletes gives each data file with new dead rows one delete file of all
// its dead rows, in place of those that it had. Readers then apply one delete
// file per data file, and compacting a data file cannot strand another's deletes.
func (b *Branch) writeDeletes() error {
	for _, f := range b.files {
		if !f.deadChanged {
			continue
		}
		if int64(f.dead.GetCardinality()) == f.file.Count() {
			b.removeFile(f)
			continue
		}
		described, err := b.writeDeleteFile(f)
		if err != nil {
			return fmt.Errorf("write a delete file: %w", err)
		}
		for _, old := range f.deletes {
			b.removeEntry(old)
		}
		f.deletes, f.deadChanged = []*entry{b.addEntry(described)}, false
	}
	b.files = slices.DeleteFunc(b.files, func(f *dataFile) bool { return f.removed })
	return nil
}

func (b *Branch) writeDeleteFile(f *dataFile) (_ iceberg.DataFile, err error) {
	columns, err := table.SchemaToArrowSchema(iceberg.PositionalDeleteSchema, nil, true, false)
	if err != nil {
		return nil, err
	}
	path := f.file.FilePath()
	args := table.DataFileArgs{
		Schema: iceberg.PositionalDeleteSchema, Content: iceberg.EntryContentPosDeletes, ReferencedDataFile: &path,
	}

	const batchRows = 4096
	rows := make([]uint32, min(batchRows, f.dead.GetCardinality()))
	paths, positions := array.NewStringBuilder(memory.DefaultAllocator), array.NewInt64Builder(memory.DefaultAllocator)
	paths.AppendValues(slices.Repeat([]string{path}, len(rows)), nil)
	samePath := paths.NewArray()
	var file *parquetFile
	for dead := f.dead.ManyIterator(); err == nil; {
		n := dead.NextMany(rows)
		if n == 0 {
			described, err := file.finish()
			if err != nil {
				return nil, err
			}
			return b.describeAgain(described, f.file, nil)
		}
		for _, row := range rows[:n] {
			positions.Append(int64(row))
		}
		batch := array.NewRecordBatch(columns, []arrow.Array{array.NewSlice(samePath, 0, int64(n)), positions.NewArray()}, int64(n))
		if file == nil {
			if file, err = b.table.storage().createParquet(deleteFile, args, batch); err != nil {
				return nil, err
			}
		}
		err = file.writer.WriteBuffered(batch)
	}
	file.abort()
	return nil, err
}
