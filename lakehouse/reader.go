package lakehouse

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"

	"lakesync/schema"
)

// readColumns delivers some columns of a file, found by field id, in row
// order. A column that is newer than the file is NULL.
func (s storage) readColumns(ctx context.Context, from iceberg.DataFile, fields []schema.Field, visit func([]arrow.Array) error) error {
	if from.FileFormat() != iceberg.ParquetFile {
		return fmt.Errorf("another engine wrote %s as %s, and lakesync reads only Parquet; copy the table again with --recopy", from.FilePath(), from.FileFormat())
	}
	in, err := s.files.Open(from.FilePath())
	if err != nil {
		return err
	}
	defer in.Close()
	reader, err := file.NewParquetReader(in)
	if err == nil {
		err = readFields(ctx, reader, fields, visit)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", from.FilePath(), err)
	}
	return nil
}

func readFields(ctx context.Context, reader *file.Reader, fields []schema.Field, visit func([]arrow.Array) error) error {
	var leaves []int
	var found []schema.FieldID
	var bytes int64
	for leaf, columns := 0, reader.MetaData().Schema; leaf < columns.NumColumns(); leaf++ {
		id := schema.FieldID(columns.ColumnRoot(leaf).FieldID())
		if slices.ContainsFunc(fields, func(f schema.Field) bool { return f.ID == id }) {
			leaves, found = append(leaves, leaf), append(found, id)
			for _, group := range reader.MetaData().RowGroups {
				bytes += group.Columns[leaf].MetaData.TotalUncompressedSize
			}
		}
	}
	if leaves == nil {
		leaves = []int{0} // for the number of rows
	}

	const batchRows, batchBytes = 1 << 15, 4 << 20
	rows := min(batchRows, 1+batchBytes*reader.NumRows()/max(bytes, 1))
	arrowReader, err := pqarrow.NewFileReader(reader, pqarrow.ArrowReadProperties{BatchSize: rows}, memory.DefaultAllocator)
	if err != nil {
		return err
	}
	batches, err := arrowReader.GetRecordReader(ctx, leaves, nil)
	if err != nil {
		return err
	}
	defer batches.Release()
	columns := make([]arrow.Array, len(fields))
	for batches.Next() {
		batch := batches.RecordBatch()
		for i, field := range fields {
			if place := slices.Index(found, field.ID); place >= 0 {
				columns[i] = batch.Column(place)
			} else {
				columns[i] = array.MakeArrayOfNull(memory.DefaultAllocator, field.Type.Arrow(), int(batch.NumRows()))
			}
		}
		if err := visit(columns); err != nil {
			return err
		}
	}
	return batches.Err()
}
