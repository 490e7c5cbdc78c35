package lakehouse

import (
	"fmt"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/store"
)

// maxOpenFiles bounds the descriptors of one writer, however many partitions it meets.
const maxOpenFiles = 64

// openFiles counts the open files of all writers, since the system's limit is on the process.
// Beyond a quarter of that limit, a writer finishes each file that it has written to.
var openFiles atomic.Int64

func (w *rowWriter) hasTooManyFiles() bool {
	return len(w.open) > maxOpenFiles || openFiles.Load() > int64(store.OpenFileLimit()/4)
}

// rowWriter writes rows into data files, each of one partition.
type rowWriter struct {
	storage
	format *format
	kind   string

	open map[string]*parquetFile // by partition
	done []iceberg.DataFile

	// Rows wait here until they fill a row group.
	waiting      []arrow.RecordBatch
	waitingBytes int64
	partitions   map[string]*partition // of the waiting rows
}

func (s storage) newRowWriter(f *format, kind string) *rowWriter {
	return &rowWriter{storage: s, format: f, kind: kind, open: map[string]*parquetFile{}, partitions: map[string]*partition{}}
}

func (f *format) batch(columns []arrow.Array) arrow.RecordBatch {
	return array.NewRecordBatch(f.arrow, columns, int64(columns[0].Len()))
}

func (w *rowWriter) write(batch arrow.RecordBatch) error {
	size := batches.Size(batch)
	if !w.format.spec.IsUnpartitioned() {
		w.assignPartitions(batch)
		size *= 2 // sorting the rows out copies them
	}
	w.waiting = append(w.waiting, batch)
	w.waitingBytes += size
	if w.waitingBytes >= w.rowGroupBytes {
		return w.writeWaiting()
	}
	return nil
}

// writeWaiting writes a row group for each partition that has waiting rows.
func (w *rowWriter) writeWaiting() error {
	waiting := w.waiting
	w.waiting, w.waitingBytes = nil, 0
	if len(waiting) == 0 {
		return nil
	}
	if w.format.spec.IsUnpartitioned() {
		return w.writeRowGroup("", nil, waiting...)
	}
	for id, p := range w.partitions {
		if err := w.writeRowGroup(id, p.values, batches.Gather(waiting, p.rows, w.workers)); err != nil {
			return err
		}
	}
	clear(w.partitions)
	return nil
}

func (w *rowWriter) writeRowGroup(id string, values map[int]any, group ...arrow.RecordBatch) error {
	file, err := w.fileFor(id, values)
	if err == nil {
		err = file.writeRowGroup(group...)
	}
	if err == nil && (w.hasTooManyFiles() || file.writer.Size() >= w.fileBytes()) {
		return w.finishFile(id)
	}
	return err
}

func (w *rowWriter) fileFor(id string, values map[int]any) (file *parquetFile, err error) {
	file = w.open[id]
	if file == nil {
		args := table.DataFileArgs{Schema: w.format.schema, Spec: w.format.spec, PartitionValues: values, Content: iceberg.EntryContentData}
		if file, err = w.createParquet(w.kind, args, w.format.arrow); err != nil {
			return nil, fmt.Errorf("create a data file: %w", err)
		}
		w.open[id] = file
		openFiles.Add(1)
	}
	return file, nil
}

func (w *rowWriter) finishFile(id string) error {
	described, err := w.open[id].finish()
	if err == nil {
		delete(w.open, id)
		openFiles.Add(-1)
		w.done = append(w.done, described)
	}
	return err
}

// finish makes all files durable, and leaves them in done.
func (w *rowWriter) finish() error {
	if err := w.writeWaiting(); err != nil {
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
	openFiles.Add(-int64(len(w.open)))
	clear(w.open)
	w.done = nil
}
