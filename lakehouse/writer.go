package lakehouse

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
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

func (w *rowWriter) hasRoomForFiles(more int) bool {
	return len(w.open)+more <= maxOpenFiles && openFiles.Load()+int64(more) <= int64(store.OpenFileLimit()/4)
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
	// last is the partition of the last waiting row. runs counts how often a row's differs from that of the row before.
	last *partition
	runs int

	// spool is set once the rows have turned out to be scattered. It then gets them all, numbered from serial.
	spool  *partitionSpool
	serial uint64
	// isDraining is set while the rows come from the spool.
	isDraining bool
}

func (s storage) newRowWriter(f *format, kind string) *rowWriter {
	return &rowWriter{storage: s, format: f, kind: kind, open: map[string]*parquetFile{}, partitions: map[string]*partition{}}
}

func (f *format) batch(columns []arrow.Array) arrow.RecordBatch {
	return array.NewRecordBatch(f.arrow(), columns, int64(columns[0].Len()))
}

func (w *rowWriter) write(batch arrow.RecordBatch) error {
	size := batches.Size(batch)
	if !w.format.spec.IsUnpartitioned() {
		w.assignPartitions(batch)
		if w.spool == nil {
			size *= 2 // sorting the rows out copies them
		}
	}
	w.waiting = append(w.waiting, batch)
	w.waitingBytes += size
	if w.waitingBytes >= w.rowGroupBytes {
		return w.writeWaiting(false)
	}
	return nil
}

// writeWaiting writes a row group for each partition that has waiting rows, or spools them. isEnd means that no more rows follow.
func (w *rowWriter) writeWaiting(isEnd bool) error {
	if len(w.waiting) == 0 {
		return nil
	}
	if w.spool == nil && !isEnd && w.isScattered() {
		w.spool = w.newSpool()
	}
	waiting, partitions, last := w.waiting, w.partitions, w.last
	w.waiting, w.waitingBytes, w.partitions, w.last, w.runs = nil, 0, map[string]*partition{}, nil, 0
	switch {
	case w.format.spec.IsUnpartitioned():
		whole := &partition{}
		return w.writeRowGroups([]*partition{whole}, func(*partition) []arrow.RecordBatch { return waiting }, func(*partition) bool { return true })
	case w.spool != nil && !w.isDraining:
		serial := w.serial
		w.serial += uint64(batches.Rows(waiting))
		return w.spool.add(waiting, partitions, serial)
	}
	// The spool gives one partition after the other, so only the last can get more rows.
	return w.writeRowGroups(
		slices.SortedFunc(maps.Values(partitions), func(a, b *partition) int { return cmp.Compare(a.id, b.id) }),
		func(p *partition) []arrow.RecordBatch {
			return []arrow.RecordBatch{batches.Gather(waiting, p.rows, w.workers)}
		},
		func(p *partition) bool { return !isEnd && (!w.isDraining || p.hash == last.hash) })
}

// isScattered reports whether the waiting rows are in more partitions than can have an open file, or go back and forth between several.
func (w *rowWriter) isScattered() bool {
	const fewPartitions, runsOfEach = 8, 4
	count := len(w.partitions)
	return !w.isDraining && (count > maxOpenFiles || count > fewPartitions && w.runs > runsOfEach*count)
}

// writeRowGroups writes one for each of some partitions, many at once. It leaves open the files that may get more rows, as far as there is room.
func (w *rowWriter) writeRowGroups(partitions []*partition, rowsOf func(*partition) []arrow.RecordBatch, mayGetMore func(*partition) bool) error {
	files, staysOpen, staying := make([]*parquetFile, len(partitions)), make([]bool, len(partitions)), 0
	for i, p := range partitions {
		files[i] = w.takeOpen(p.id)
	}
	if w.isDraining || !w.hasRoomForFiles(len(partitions)) {
		if err := w.finishOpen(); err != nil {
			w.putBack(partitions, files)
			return err
		}
	}
	for i, p := range partitions {
		staysOpen[i] = mayGetMore(p) && w.hasRoomForFiles(staying+1)
		if staysOpen[i] {
			staying++
		}
	}
	finished := make([]iceberg.DataFile, len(partitions))
	err := w.tracker.lake.ioWorkers.Each(len(partitions), func(i int) (err error) {
		if files[i] == nil {
			if files[i], err = w.createFile(partitions[i].values); err != nil {
				return err
			}
		}
		if err := files[i].writeRowGroup(rowsOf(partitions[i])...); err != nil || staysOpen[i] && files[i].writer.Size() < w.fileBytes() {
			return err
		}
		if finished[i], err = files[i].finish(); err == nil {
			files[i] = nil
		}
		return err
	})
	w.putBack(partitions, files)
	w.done = append(w.done, slices.DeleteFunc(finished, func(file iceberg.DataFile) bool { return file == nil })...)
	return err
}

// takeOpen returns a partition's open file, or nil, and no longer counts it as open.
func (w *rowWriter) takeOpen(id string) *parquetFile {
	file := w.open[id]
	if file != nil {
		delete(w.open, id)
		openFiles.Add(-1)
	}
	return file
}

// putBack counts as open those of the partitions' files that are not nil.
func (w *rowWriter) putBack(partitions []*partition, files []*parquetFile) {
	for i, file := range files {
		if file != nil {
			w.open[partitions[i].id] = file
			openFiles.Add(1)
		}
	}
}

func (w *rowWriter) createFile(partition map[int]any) (*parquetFile, error) {
	args := table.DataFileArgs{Schema: w.format.schema(), Spec: w.format.spec, PartitionValues: partition, Content: iceberg.EntryContentData}
	file, err := w.createParquet(w.kind, args, w.format.inFile())
	if err != nil {
		return nil, fmt.Errorf("create a data file: %w", err)
	}
	file.listKeyPages(w.format.layout)
	return file, nil
}

func (w *rowWriter) finishOpen() error {
	ids := slices.Sorted(maps.Keys(w.open))
	finished := make([]iceberg.DataFile, len(ids))
	err := w.tracker.lake.ioWorkers.Each(len(ids), func(i int) (err error) {
		finished[i], err = w.open[ids[i]].finish()
		return err
	})
	for i, file := range finished {
		if file != nil {
			w.takeOpen(ids[i])
			w.done = append(w.done, file)
		}
	}
	return err
}

// finishUnspooled is finish, but leaves scattered rows in the spool, for this writer or another to drain.
func (w *rowWriter) finishUnspooled() error {
	if err := w.writeWaiting(!w.isScattered()); err != nil {
		return err
	}
	return w.finishOpen()
}

// drainSpool writes the spooled rows, if there are any, and those that wait.
func (w *rowWriter) drainSpool(ctx context.Context) error {
	if err := w.writeWaiting(true); err != nil || w.spool == nil {
		return err
	}
	w.isDraining = true
	err := w.spool.drain(ctx, func(columns []arrow.Array) error { return w.write(w.format.batch(columns)) })
	if err == nil {
		err = w.writeWaiting(true)
	}
	w.closeSpool()
	return err
}

func (w *rowWriter) closeSpool() {
	if w.spool != nil {
		w.spool.close()
	}
	w.spool, w.isDraining = nil, false
}

// finish makes all files durable, and leaves them in done.
func (w *rowWriter) finish() error {
	if err := w.drainSpool(context.Background()); err != nil {
		return err
	}
	return w.finishOpen()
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
	w.closeSpool()
	w.done = nil
}
