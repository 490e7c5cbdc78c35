package lakehouse

import (
	"context"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/batches"
)

// maxOpenFiles bounds the descriptors of one writer, however many partitions it meets.
const maxOpenFiles = 64

// rowWriter writes rows into data files, each of one partition.
type rowWriter struct {
	storage
	format *format
	kind   string

	open map[string]*parquetFile // by partition
	done []iceberg.DataFile

	// Rows wait here until they fill a row group, which is then written a column
	// at a time. arrow-go's own buffering of row groups copies each page twice more.
	waiting      []arrow.RecordBatch
	waitingRows  int32
	waitingBytes int64
	partitions   map[string]*partition // of the waiting rows
}

func (s storage) newRowWriter(f *format, kind string) *rowWriter {
	return &rowWriter{storage: s, format: f, kind: kind, open: map[string]*parquetFile{}, partitions: map[string]*partition{}}
}

func (f *format) batch(columns []arrow.Array) arrow.RecordBatch {
	return array.NewRecordBatch(f.arrow, columns, int64(columns[0].Len()))
}

// writeSome writes the rows of a batch that keep accepts.
func (w *rowWriter) writeSome(ctx context.Context, batch arrow.RecordBatch, keep func(row int) bool) error {
	kept, err := batches.Filter(ctx, batch, keep)
	if kept == nil {
		return err
	}
	return w.write(ctx, kept)
}

func (w *rowWriter) write(ctx context.Context, batch arrow.RecordBatch) error {
	size := batches.Size(batch)
	if !w.format.spec.IsUnpartitioned() {
		w.assignPartitions(batch)
		size *= 2 // sorting the rows out copies them
	}
	w.waiting, w.waitingRows = append(w.waiting, batch), w.waitingRows+int32(batch.NumRows())
	if w.waitingBytes += size; w.waitingBytes >= w.rowGroupBytes {
		return w.writeWaiting(ctx)
	}
	return nil
}

// writeWaiting writes a row group for each partition that has waiting rows.
func (w *rowWriter) writeWaiting(ctx context.Context) error {
	waiting := w.waiting
	if w.waiting, w.waitingRows, w.waitingBytes = nil, 0, 0; len(waiting) == 0 {
		return nil
	}
	if w.format.spec.IsUnpartitioned() {
		return w.writeRowGroup("", nil, waiting...)
	}
	all, err := batches.Join(waiting)
	if err != nil {
		return err
	}
	for id, p := range w.partitions {
		rows, err := batches.Take(ctx, all, p.rows)
		if err == nil {
			err = w.writeRowGroup(id, p.values, rows)
		}
		if err != nil {
			return err
		}
	}
	clear(w.partitions)
	return nil
}

func (w *rowWriter) writeRowGroup(id string, values map[int]any, group ...arrow.RecordBatch) error {
	file, err := w.fileFor(id, values, group[0])
	if err == nil {
		err = file.writeRowGroup(group)
	}
	if err == nil && (len(w.open) > maxOpenFiles || file.args.FileSize >= w.fileBytes()) {
		return w.finishFile(id)
	}
	return err
}

func (w *rowWriter) fileFor(id string, values map[int]any, sample arrow.RecordBatch) (file *parquetFile, err error) {
	if file = w.open[id]; file == nil {
		args := table.DataFileArgs{Schema: w.format.schema, Spec: w.format.spec, PartitionValues: values, Content: iceberg.EntryContentData}
		if file, err = w.createParquet(w.kind, args, sample); err != nil {
			return nil, fmt.Errorf("create a data file: %w", err)
		}
		w.open[id] = file
	}
	return file, nil
}

func (w *rowWriter) finishFile(id string) error {
	described, err := w.open[id].finish()
	if err == nil {
		delete(w.open, id)
		w.done = append(w.done, described)
	}
	return err
}

// finish makes all files durable, and leaves them in done.
func (w *rowWriter) finish(ctx context.Context) error {
	if err := w.writeWaiting(ctx); err != nil {
		return err
	}
	for id := range w.open {
		if err := w.finishFile(id); err != nil {
			return err
		}
	}
	return nil
}

// abort removes all that was written.
func (w *rowWriter) abort() {
	for _, file := range w.open {
		file.abort()
	}
	for _, file := range w.done {
		_ = w.files.Remove(file.FilePath()) // left over, it only takes up room
	}
	clear(w.open)
	w.done = nil
}
