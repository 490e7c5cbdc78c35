package lakehouse

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync/atomic"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"golang.org/x/sync/semaphore"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/cache"
	"lakesync/lakehouse/keyindex"
	"lakesync/lakehouse/sorter"
	"lakesync/schema"
)

// Rewrite merges the live rows of some files of one partition into sorted new
// files. It runs apart from its table, which may go on changing. It notes where
// each row came from, so that deletes made meanwhile can be carried over.
type Rewrite struct {
	storage storage
	cfg     *Config
	layout  *schema.Layout // the table's
	format  *format        // the new files'
	kind    string
	order   sorter.Order
	inputs  []input
	// chains is how many of them it may merge from as they are, without sorting.
	chains int
	// erasure is the table's last, as of the plan.
	erasure string
	// largeRows is the lake's, and is held from the first large row on if hasLargeRows.
	largeRows    *semaphore.Weighted
	hasLargeRows bool

	outputs []iceberg.DataFile
	// origins has a word for each row written: its input's place, and its row there.
	origins *cache.Extent
	ended   atomic.Bool
	failed  bool
}

// originSpace spares each rewrite a descriptor. One for every partition may be waiting for a commit.
var originSpace cache.Arena

// input is a data file as it was when the rewrite was planned.
type input struct {
	file     iceberg.DataFile
	span     keyindex.Span
	dead     *roaring.Bitmap
	firstRow *int64
	sequence int64
}

// A row that is only moved keeps its id, and the number of the commit that wrote it.
var lineageFields = []schema.Field{
	{ID: iceberg.RowIDFieldID, Name: iceberg.RowIDColumnName, Type: schema.Long.Type()},
	{ID: iceberg.LastUpdatedSequenceNumberFieldID, Name: iceberg.LastUpdatedSequenceNumberColumnName, Type: schema.Long.Type()},
}

// planRewrite takes files of one partition. With no columns to order by, it sorts by the key.
func (b *Branch) planRewrite(ctx context.Context, files []*dataFile, order sorter.Order) (r *Rewrite, err error) {
	r = &Rewrite{storage: b.table.storage(), cfg: &b.table.lake.cfg, layout: b.Layout(), kind: files[0].kindWhenMerged(), order: order, erasure: b.table.lastErasure()}
	r.storage.tracker, r.largeRows = r.storage.tracker.separate(), b.table.lake.largeRows
	if len(order.Columns) == 0 {
		r.order = b.format.keyOrder()
	}
	written := &schema.Layout{Fields: r.layout.Fields, Key: r.layout.Key, Mode: r.layout.Mode}
	if b.table.formatVersion() >= 3 && b.ref != stagingRef { // staged rows get their ids when they are promoted
		written.Fields = slices.Concat(written.Fields, lineageFields)
	}
	if r.format, err = newFormat(written, nil); err != nil {
		return nil, err
	}
	for _, f := range files {
		if err := b.loadDead(ctx, f); err != nil {
			return nil, err
		}
		in := input{file: f.entry.file, span: f.span, dead: f.dead.Clone(), firstRow: f.entry.firstRow}
		if f.entry.committed != nil {
			in.sequence = f.entry.committed.SequenceNum()
		}
		f.rewriting, r.inputs = true, append(r.inputs, in)
	}
	return r, nil
}

func (r *Rewrite) inputBytes() (bytes int64) {
	for _, in := range r.inputs {
		bytes += in.file.FileSizeBytes()
	}
	return bytes
}

// run writes the new files. It may be called in any goroutine.
func (r *Rewrite) run(ctx context.Context) error {
	defer r.ended.Store(true)
	r.cfg.Cache.KeepHeadroom()
	w := r.storage.newRowWriter(r.format, r.kind)
	err := r.merge(ctx, w)
	r.outputs, r.failed = w.done, err != nil
	if r.failed {
		w.abort()
	}
	return err
}

func (r *Rewrite) merge(ctx context.Context, w *rowWriter) (err error) {
	var rowCount int64
	for _, in := range r.inputs {
		rowCount += in.file.Count()
	}
	r.origins, err = originSpace.Reserve(r.cfg.Cache.Dir(), 8*rowCount)
	if err != nil {
		return err
	}
	traced := arrow.NewSchema(append(r.format.arrow().Fields(), arrow.Field{Type: arrow.PrimitiveTypes.Uint64}), nil)
	rows := sorter.New(traced, r.order, r.cfg.SortBytes, r.cfg.scratch, r.storage.workers)
	defer rows.Close()
	defer r.endLargeRows()
	origins := bufio.NewWriter(r.origins.Writer())
	write := func(batch arrow.RecordBatch) error {
		columns, last := batch.Columns(), batch.NumCols()-1
		_, _ = origins.Write(arrow.GetBytes(columns[last].(*array.Uint64).Values())) // Flush tells
		return w.write(r.format.batch(columns[:last]))
	}
	runOf := func(places []int) sorter.Run {
		return func(out sorter.Sink) error {
			for _, place := range places {
				if err := r.read(ctx, place, traced, r.divertLargeRows(ctx, out, write)); err != nil {
					return err
				}
			}
			return nil
		}
	}
	chains, rest := r.chainUp()
	if err := runOf(rest)(rows.Add); err != nil {
		return err
	}
	var runs []sorter.Run
	for _, chain := range chains {
		runs = append(runs, runOf(chain))
	}
	err = rows.Drain(ctx, runs, write)
	if err = errors.Join(err, origins.Flush()); err != nil {
		return err
	}
	return w.finish()
}

// divertLargeRows returns a sink that gives a batch with large rows straight to the writer, and any other to the sorter.
// A merge would hold one large row for each of its runs. Out of order, it only widens the bounds of its row group.
func (r *Rewrite) divertLargeRows(ctx context.Context, sort, write sorter.Sink) sorter.Sink {
	return func(batch arrow.RecordBatch) error {
		if !batches.HasLargeRow(batch) {
			return sort(batch)
		}
		if !r.hasLargeRows {
			if err := r.largeRows.Acquire(ctx, 1); err != nil {
				return err
			}
			r.hasLargeRows = true
		}
		return write(batch)
	}
}

func (r *Rewrite) endLargeRows() {
	if r.hasLargeRows {
		r.largeRows.Release(1)
	}
}

// trustOrder spares the rewrite most sorting, since our files are in the key's
// order already. Where a collation or another engine had a different one, so will the result.
func (r *Rewrite) trustOrder() {
	const perColumn, perBatch = 512 << 10, 4 << 20
	reading := min(int64(len(r.layout.Fields))*perColumn, r.cfg.RowGroupBytes) + perBatch
	r.chains = int(max(4*r.cfg.SortBytes/reading, 1))
}

// chainUp lines up the largest inputs so that in a chain each one's keys are above those before.
func (r *Rewrite) chainUp() (chains [][]int, rest []int) {
	places := make([]int, len(r.inputs))
	for i := range places {
		places[i] = i
	}
	slices.SortFunc(places, func(a, b int) int { return cmp.Compare(r.inputs[b].file.Count(), r.inputs[a].file.Count()) })
	for _, place := range places {
		span := r.inputs[place].span
		clashes := func(other int) bool { return r.inputs[other].span.Overlaps(span) }
		switch i := slices.IndexFunc(chains, func(chain []int) bool { return !slices.ContainsFunc(chain, clashes) }); {
		case i >= 0:
			chains[i] = append(chains[i], place)
		case len(chains) < r.chains:
			chains = append(chains, []int{place})
		default:
			rest = append(rest, place)
		}
	}
	for _, chain := range chains {
		slices.SortFunc(chain, func(a, b int) int { return cmp.Compare(r.inputs[a].span.Low, r.inputs[b].span.Low) })
	}
	return chains, rest
}

// read delivers the live rows of one input, each with its origin.
func (r *Rewrite) read(ctx context.Context, place int, traced *arrow.Schema, out sorter.Sink) error {
	in := r.inputs[place]
	var next uint32
	return r.storage.readAll(ctx, in.file, r.cfg.Cache, r.format.layout.Fields, func(columns []arrow.Array) error {
		first, origins := next, array.NewUint64Builder(memory.DefaultAllocator)
		origins.Reserve(columns[0].Len())
		for range columns[0].Len() {
			origins.UnsafeAppend(uint64(place)<<32 | uint64(next))
			next++
		}
		if lineage := columns[len(r.layout.Fields):]; len(lineage) > 0 && in.firstRow != nil {
			inheritLineage(lineage, *in.firstRow+int64(first), in.sequence)
		}
		batch := array.NewRecordBatch(traced, append(columns, origins.NewArray()), int64(next-first))
		live := batches.Filter(batch, func(row int) bool { return !in.dead.Contains(first + uint32(row)) }, r.storage.workers)
		if err := context.Cause(ctx); err != nil || live == nil {
			return err
		}
		return out(live)
	})
}

// inheritLineage fills in the NULLs of the lineageFields, given the id that the first row inherits and its file's sequence number.
func inheritLineage(lineage []arrow.Array, firstRow, sequence int64) {
	lineage[0] = inherit(lineage[0], func(row int) int64 { return firstRow + int64(row) })
	lineage[1] = inherit(lineage[1], func(int) int64 { return sequence })
}

func inherit(stored arrow.Array, inherited func(row int) int64) arrow.Array {
	values := array.NewInt64Builder(memory.DefaultAllocator)
	for row, value := range stored.(*array.Int64).Values() {
		if stored.IsNull(row) {
			value = inherited(row)
		}
		values.Append(value)
	}
	return values.NewArray()
}

// close removes the new files, unless a commit may have them.
func (r *Rewrite) close() {
	r.storage.tracker.discard()
	if r.origins != nil {
		r.origins.Close()
	}
}

// land puts a finished rewrite's files in place of its inputs, unless the layout
// has changed, an upgrade has given the rows ids, a rollback has revived some, or some may have been erased.
func (b *Branch) land(ctx context.Context, r *Rewrite) (landed bool, err error) {
	if err := b.load(); err != nil || !r.layout.Equal(b.Layout()) || r.erasure != b.table.lastErasure() {
		return false, err
	}
	byPath := map[string]*dataFile{}
	for _, f := range b.files.data {
		byPath[f.entry.file.FilePath()] = f
	}
	replaced := map[*dataFile]bool{}
	died := make([]*roaring.Bitmap, len(r.inputs))
	for i, in := range r.inputs {
		f := byPath[in.file.FilePath()]
		if f == nil { // whether its rows were deleted or moved, these copies must not live
			died[i] = roaring.Flip(in.dead, 0, uint64(in.file.Count()))
			continue
		}
		if err := b.loadDead(ctx, f); err != nil || (in.firstRow == nil) != (f.entry.firstRow == nil) || !roaring.AndNot(in.dead, f.dead).IsEmpty() {
			return false, err
		}
		replaced[f], died[i] = true, roaring.AndNot(f.dead, in.dead)
	}
	if len(replaced) == 0 {
		return false, nil
	}

	b.files.remove(func(f *dataFile) bool { return replaced[f] })
	origins := bufio.NewReaderSize(r.origins.Reader(), 256<<10)
	for _, output := range r.outputs {
		described, err := b.describeAgain(output, r.inputs[0].file, nil, nil)
		if err == nil {
			err = carryOver(b.addFile(described), origins, died)
		}
		if err != nil {
			return false, err
		}
	}
	return true, b.foldSharedDeletes(ctx)
}

// carryOver kills the rows of a new file whose originals have died.
func carryOver(f *dataFile, origins *bufio.Reader, died []*roaring.Bitmap) error {
	if !slices.ContainsFunc(died, func(rows *roaring.Bitmap) bool { return !rows.IsEmpty() }) {
		return nil
	}
	var word [8]byte
	for row := range uint32(f.entry.file.Count()) {
		if _, err := io.ReadFull(origins, word[:]); err != nil {
			return err
		}
		if origin := binary.NativeEndian.Uint64(word[:]); died[origin>>32].Contains(uint32(origin)) {
			f.markDeleted(row)
		}
	}
	return nil
}
