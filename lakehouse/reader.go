package lakehouse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/compute"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	parquetschema "github.com/apache/arrow-go/v18/parquet/schema"
	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"

	"lakesync/lakehouse/cache"
	"lakesync/lakehouse/pool"
	"lakesync/lakehouse/store"
	"lakesync/schema"
)

// readColumns delivers some columns of a file, found by field id, in row
// order and in the fields' types. A column that is newer than the file has its
// initial default, or is NULL.
func (s storage) readColumns(ctx context.Context, from iceberg.DataFile, fields []schema.Field, visit func([]arrow.Array) error) error {
	return s.withParquet(from, nil, len(fields), func(f *openFile) error { return readFields(ctx, f.Reader, nil, fields, visit) })
}

// readAll is readColumns for most of a file. From a server it is fetched first if the cache
// has room, since each column would otherwise stall the others for its own requests.
func (s storage) readAll(ctx context.Context, from iceberg.DataFile, space *cache.Space, fields []schema.Field, visit func([]arrow.Array) error) error {
	if size := from.FileSizeBytes(); s.remote && space.Reserve(size) {
		defer space.Release(size)
		s.files, s.remote = store.Fetching(s.files, space.Dir()), false
	}
	return s.readColumns(ctx, from, fields, visit)
}

// withParquet opens a file for reading so many columns. Its footer, if known, is not read again.
func (s storage) withParquet(from iceberg.DataFile, footer *metadata.FileMetaData, columns int, use func(*openFile) error) error {
	if from.FileFormat() != iceberg.ParquetFile {
		return fmt.Errorf("another engine wrote %s as %s, and lakesync reads only Parquet; copy the table again with --recopy", from.FilePath(), from.FileFormat())
	}
	in, err := s.files.OpenSized(from.FilePath(), from.FileSizeBytes())
	if err != nil {
		return err
	}
	defer in.Close()
	properties := parquet.NewReaderProperties(memory.DefaultAllocator)
	properties.BufferedStreamEnabled = true // a page at a time, not a column chunk
	if s.remote {
		const readAhead = 4 << 20 // each read is a request
		properties.BufferSize = max(properties.BufferSize, readAhead/int64(max(columns, 1)))
	}
	watched := &watchedFile{File: in}
	reader, err := file.NewParquetReader(watched, file.WithReadProps(properties), file.WithMetadata(footer))
	if err == nil {
		err = use(&openFile{Reader: reader, in: watched, readAhead: int(properties.BufferSize), isOurs: isOurFile(from), workers: s.workers})
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", from.FilePath(), cmp.Or(watched.err, err))
	}
	return nil
}

// openFile is a Parquet file that is being read.
type openFile struct {
	*file.Reader
	in        io.ReaderAt
	readAhead int
	isOurs    bool
	workers   pool.Pool
}

// watchedFile remembers why a read failed, which arrow-go passes on only as text.
type watchedFile struct {
	icebergio.File
	once sync.Once
	err  error
}

func (f *watchedFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(p, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		f.once.Do(func() { f.err = err })
	}
	return n, err
}

// rowsPerBatch returns how many to read at a time, of rows that have so many bytes together.
func rowsPerBatch(rows, bytes int64) int64 {
	const batchRows, batchBytes = 1 << 15, 2 << 20
	return min(batchRows, 1+batchBytes*rows/max(bytes, 1))
}

func readFields(ctx context.Context, reader *file.Reader, groups []int, fields []schema.Field, visit func([]arrow.Array) error) error {
	var leaves []int
	var found []schema.FieldID
	footer := reader.MetaData()
	bytes := make([]int64, len(footer.RowGroups))
	for leaf, columns := 0, footer.Schema; leaf < columns.NumColumns(); leaf++ {
		id := schema.FieldID(columns.ColumnRoot(leaf).FieldID())
		if slices.ContainsFunc(fields, func(f schema.Field) bool { return f.ID == id }) {
			leaves, found = append(leaves, leaf), append(found, id)
			for i, group := range footer.RowGroups {
				bytes[i] += group.Columns[leaf].MetaData.TotalUncompressedSize
			}
		}
	}
	found = slices.Compact(found) // a variant has several leaves
	if leaves == nil {
		leaves = leavesOfFirst(footer.Schema) // for the number of rows
	}

	// Each row group has its own size of batch, since the rows of one may be a million times those of another.
	for i, group := range footer.RowGroups {
		if groups != nil && !slices.Contains(groups, i) {
			continue
		}
		err := readGroup(ctx, reader, i, leaves, rowsPerBatch(group.NumRows, bytes[i]), func(batch arrow.RecordBatch) error {
			columns, err := asFields(ctx, batch, found, fields)
			if err != nil {
				return err
			}
			return visit(columns)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func leavesOfFirst(columns *parquetschema.Schema) (leaves []int) {
	for leaf := 0; leaf < columns.NumColumns() && columns.ColumnRoot(leaf) == columns.ColumnRoot(0); leaf++ {
		leaves = append(leaves, leaf)
	}
	return leaves
}

// readGroup delivers some columns of a row group, so many rows at a time.
func readGroup(ctx context.Context, reader *file.Reader, group int, leaves []int, rows int64, visit func(arrow.RecordBatch) error) error {
	arrowReader, err := pqarrow.NewFileReader(reader, pqarrow.ArrowReadProperties{BatchSize: rows, Parallel: true}, memory.DefaultAllocator)
	if err != nil {
		return err
	}
	batches, err := arrowReader.GetRecordReader(ctx, leaves, []int{group})
	if err != nil {
		return err
	}
	for left := reader.MetaData().RowGroups[group].NumRows; batches.Next(); {
		batch := batches.RecordBatch()
		batch.Retain() // or the next would empty it
		if left -= batch.NumRows(); left <= 0 {
			// A large row ends its group, and the reader's buffers have it twice more.
			batches.Release()
			return visit(batch)
		}
		if err := visit(batch); err != nil {
			batches.Release()
			return err
		}
	}
	defer batches.Release()
	return batches.Err()
}

// asFields returns an array for each field, from a batch that has the columns of some.
func asFields(ctx context.Context, batch arrow.RecordBatch, found []schema.FieldID, fields []schema.Field) (columns []arrow.Array, err error) {
	columns = make([]arrow.Array, len(fields))
	for i, field := range fields {
		if place := slices.Index(found, field.ID); place < 0 {
			columns[i], err = field.Fill(int(batch.NumRows()))
		} else {
			columns[i], err = asType(ctx, batch.Column(place), field.Type)
		}
		if err != nil {
			return nil, fmt.Errorf("column %s: %w", field.Name, err)
		}
	}
	return columns, nil
}

func asType(ctx context.Context, stored arrow.Array, t schema.Type) (arrow.Array, error) {
	if variants, isVariant := stored.(*extensions.VariantArray); isVariant {
		return decodeVariants(variants)
	}
	if arrow.TypeEqual(stored.DataType(), t.Arrow()) {
		return stored, nil
	}
	return compute.CastToType(ctx, stored, t.Arrow())
}
