package lakehouse

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"golang.org/x/sync/errgroup"

	"lakesync/schema"
)

// The columns of a position delete file.
var deleteFields = []schema.Field{{ID: 2147483546, Name: "file_path", Type: schema.String.Type()}, {ID: 2147483545, Name: "pos", Type: schema.Long.Type()}}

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
	dead, path := roaring.New(), f.entry.file.FilePath()
	slices.SortFunc(f.deletes, func(a, b *entry) int { return cmp.Compare(b.file.Count(), a.file.Count()) })
	for _, e := range slices.Concat(f.deletes, b.files.sharedDeletes) {
		if e.file.FileFormat() == iceberg.PuffinFile {
			if err := b.readVector(e.file, dead); err != nil {
				return err
			}
			continue
		}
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
		if len(f.deletes) > 0 && e == f.deletes[0] {
			f.settled = dead.Clone()
		}
	}
	f.dead = dead
	return nil
}

// unsettled returns the dead rows to write. While they are few beside those in the
// file's first delete file, that one stays, so a commit's cost follows its own changes.
func (f *dataFile) unsettled() (rows *roaring.Bitmap, keepsFirst bool) {
	const worthKeeping, mostShare = 1024, 8
	if f.settled != nil && f.settled.GetCardinality() >= worthKeeping {
		rows = roaring.AndNot(f.dead, f.settled)
		if !rows.IsEmpty() && rows.GetCardinality()*mostShare <= f.settled.GetCardinality() {
			return rows, true
		}
	}
	return f.dead, false
}

// writeDeletes leaves each data file with one deletion vector, or with at most two
// delete files of its own. Compacting a data file then cannot strand another's deletes.
func (b *Branch) writeDeletes(ctx context.Context) (err error) {
	b.files.remove((*dataFile).hasLostAllRows)
	changed := slices.DeleteFunc(slices.Clone(b.files.data), func(f *dataFile) bool { return !f.deadChanged })

	described, kept := make([]iceberg.DataFile, len(changed)), make([]int, len(changed))
	if b.table.formatVersion() >= 3 {
		described, err = b.writeVectors(ctx, changed)
	} else {
		// Most of a small file's time goes into waiting for its sync, or for a server.
		var writers errgroup.Group
		writers.SetLimit(max(4, b.table.lake.cfg.IOConcurrency))
		for i, f := range changed {
			rows, keepsFirst := f.unsettled()
			if keepsFirst {
				kept[i] = 1
			} else {
				f.settled = rows.Clone()
			}
			writers.Go(func() (err error) {
				described[i], err = b.writeDeleteFile(f, rows)
				return err
			})
		}
		err = writers.Wait()
	}
	if err != nil {
		return fmt.Errorf("write a delete file: %w", err)
	}
	for i, f := range changed {
		for _, old := range f.deletes[kept[i]:] {
			b.files.removeEntry(old)
		}
		f.deletes, f.deadChanged = append(f.deletes[:kept[i]], b.files.addEntry(described[i])), false
	}
	return nil
}

// foldSharedDeletes replaces other engines' delete files with one for each data file.
func (b *Branch) foldSharedDeletes(ctx context.Context) error {
	if len(b.files.sharedDeletes) == 0 {
		return nil
	}
	for _, f := range b.files.data {
		if err := b.loadDead(ctx, f); err != nil {
			return err
		}
		f.deadChanged = !f.dead.IsEmpty()
	}
	b.files.removeSharedDeletes()
	return nil
}

func (b *Branch) writeDeleteFile(f *dataFile, dead *roaring.Bitmap) (_ iceberg.DataFile, err error) {
	columns, err := table.SchemaToArrowSchema(iceberg.PositionalDeleteSchema, nil, true, false)
	if err != nil {
		return nil, err
	}
	path := f.entry.file.FilePath()
	args := table.DataFileArgs{
		Schema: iceberg.PositionalDeleteSchema, Content: iceberg.EntryContentPosDeletes, ReferencedDataFile: &path,
	}

	file, err := b.table.storage().createParquet(deleteFile, args, columns)
	if err != nil {
		return nil, err
	}
	var described iceberg.DataFile
	err = writePositions(file, columns, path, dead)
	if err == nil {
		described, err = file.finish()
	}
	if err != nil {
		file.abort()
		return nil, err
	}
	return b.describeAgain(described, f.entry.file, nil, nil)
}

// writePositions makes batches that share one column of paths.
func writePositions(file *parquetFile, columns *arrow.Schema, path string, dead *roaring.Bitmap) error {
	const batchRows, groupBatches = 4096, 128
	rows := make([]uint32, min(batchRows, dead.GetCardinality()))
	paths, positions := array.NewStringBuilder(memory.DefaultAllocator), array.NewInt64Builder(memory.DefaultAllocator)
	paths.AppendValues(slices.Repeat([]string{path}, len(rows)), nil)
	samePath := paths.NewArray()
	for remaining := dead.ManyIterator(); ; {
		var group []arrow.RecordBatch
		for range groupBatches {
			n := remaining.NextMany(rows)
			if n == 0 {
				break
			}
			positions.Reserve(n)
			for _, row := range rows[:n] {
				positions.UnsafeAppend(int64(row))
			}
			group = append(group, array.NewRecordBatch(columns, []arrow.Array{array.NewSlice(samePath, 0, int64(n)), positions.NewArray()}, int64(n)))
		}
		if group == nil {
			return nil
		} else if err := file.writeRowGroup(group...); err != nil {
			return err
		}
	}
}
