package lakehouse

import (
	"context"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// Under a layout with schema.Tombstones, a row that is deleted is written again with the marks of its delete. Its other
// values come from the branch, since a log need not have them. To a change, a tombstone is a row like any other: an
// insert of its key replaces it. Lookup and AntiJoin pass over tombstones, so to their callers the target is a plain mirror.

// Deletion returns the values of schema.Tombstones.Fields for so many rows, by field of the layout.
type Deletion func(rows int) ([]arrow.Array, error)

// DeletionAt returns the Deletion of a shard's rows that its source has lost at some time.
func DeletionAt(p *schema.Projection, at time.Time) Deletion {
	return func(rows int) ([]arrow.Array, error) { return p.Deletion(slices.Repeat([]int64{at.UnixMicro()}, rows)) }
}

// Mark returns rows of a layout with those that are chosen as tombstones. One that is a tombstone already keeps its marks.
func (d Deletion) Mark(layout *schema.Layout, columns []arrow.Array, chosen func(row int) bool) ([]arrow.Array, error) {
	marks, err := d(columns[0].Len())
	if err != nil {
		return nil, err
	}
	isTombstone := layout.IsTombstone(columns)
	return withMarks(layout, [][]arrow.Array{columns, marks}, func(row int) (batches.Pick, bool) {
		return batches.Pick{Batch: 1, Row: int32(row)}, chosen(row) && !isTombstone(row)
	}), nil
}

func everyRow(int) bool { return true }

// withMarks returns the rows of the first batch. markOf tells where in the batches a row's marks are, unless it keeps its own.
func withMarks(layout *schema.Layout, from [][]arrow.Array, markOf func(row int) (batches.Pick, bool)) []arrow.Array {
	marked, picks := slices.Clone(from[0]), make([]batches.Pick, from[0][0].Len())
	for row := range picks {
		picks[row].Row = int32(row)
		if pick, isMarked := markOf(row); isMarked {
			picks[row] = pick
		}
	}
	for _, name := range layout.Tombstones.Fields {
		place, parts := layout.Index(name), make([]arrow.Array, len(from))
		for i, columns := range from {
			parts[i] = columns[place]
		}
		marked[place] = batches.GatherColumn(parts, picks)
	}
	return marked
}

// findLive reports each live row of a file that has one of the sorted, distinct keys, with that key's place.
func (b *Branch) findLive(ctx context.Context, f *dataFile, keys []keyindex.Key, found func(i int, row uint32)) error {
	start, within := f.span.Within(keys)
	if len(within) == 0 {
		return nil
	}
	index, err := b.indexOf(ctx, f)
	if err != nil {
		return err
	}
	return index.Find(within, func(i int, row uint32) {
		if !f.dead.Contains(row) {
			found(start+i, row)
		}
	})
}

// tombstoneWriter adds rows whose keys no live row has, to a branch whose buffer is collapsed.
// A delete takes far less memory than its tombstone, so it writes files of its own accord.
type tombstoneWriter struct {
	branch *Branch
	bytes  int64
}

func (w *tombstoneWriter) add(columns []arrow.Array) error {
	b := w.branch
	b.Apply(columns, make([]bool, columns[0].Len()), nil)
	b.buffer.collapsed = len(b.buffer.batches)
	w.bytes += batches.ColumnsSize(columns)
	if w.bytes < b.table.storage().rowGroupBytes {
		return nil
	}
	w.bytes = 0
	return b.writeBuffered()
}

// tombstonesIn returns those of a file, dead or not.
func (b *Branch) tombstonesIn(ctx context.Context, f *dataFile) (*roaring.Bitmap, error) {
	layout, rows := b.Layout(), roaring.New()
	if layout.Tombstones == nil {
		return rows, nil
	}
	var first uint32
	return rows, b.table.storage().readColumns(ctx, f.entry.file, []schema.Field{layout.Field(layout.Tombstones.Marker)}, func(columns []arrow.Array) error {
		isTombstone := schema.IsTombstone(columns[0])
		for row := range columns[0].Len() {
			if isTombstone(row) {
				rows.Add(first + uint32(row))
			}
		}
		first += uint32(columns[0].Len())
		return nil
	})
}

// Delete is Remove, but leaves tombstones under a layout that has them.
func (b *Branch) Delete(ctx context.Context, marks schema.Marks, deletion Deletion) error {
	layout := b.Layout()
	if layout.Tombstones == nil {
		return b.Remove(ctx, marks)
	}
	if err := b.Flush(ctx); err != nil {
		return err
	}
	parts, err := b.partsWith(marks)
	if err != nil {
		return err
	}
	b.bulkChanges, b.emptied = b.bulkChanges+1, b.emptied || len(marks) == 0
	out := tombstoneWriter{branch: b}
	for _, part := range parts {
		if err := b.deleteIn(ctx, part.file, marks, deletion, &out); err != nil {
			return err
		}
	}
	return nil
}

func (b *Branch) deleteIn(ctx context.Context, f *dataFile, marks schema.Marks, deletion Deletion, out *tombstoneWriter) error {
	tombstones, err := b.tombstonesIn(ctx, f)
	if err == nil {
		err = b.loadDead(ctx, f)
	}
	if err != nil {
		return err
	}
	layout, live := b.Layout(), roaring.Flip(roaring.Or(f.dead, tombstones), 0, uint64(f.entry.file.Count()))
	return b.table.storage().readFileRows(ctx, f.entry.file, live, layout.Fields, func(columns []arrow.Array, rows []uint32) error {
		hasMarks := marks.Match(layout, columns)
		columns = batches.Select(columns, func(row int) bool {
			if hasMarks(row) {
				f.markDeleted(rows[row])
			}
			return hasMarks(row)
		})
		if columns == nil {
			return nil
		}
		marked, err := deletion.Mark(layout, columns, everyRow)
		if err != nil {
			return err
		}
		return out.add(marked)
	})
}

// Burial says how the rows that a new copy lacks become tombstones in it.
type Burial struct {
	// Marks chooses the old rows.
	Marks schema.Marks
	// Keys returns the key columns that some old rows have under the new layout.
	Keys func([]arrow.Array) ([]arrow.Array, error)
	// Convert returns the tombstones of some old rows, or nil.
	Convert func([]arrow.Array) ([]arrow.Array, error)
}

// Bury gives the branch a tombstone for each row of an older one whose key it lacks. It buffers up to so many bytes.
func (b *Branch) Bury(ctx context.Context, older *Branch, buffer int64, burial Burial) error {
	if err := older.Flush(ctx); err != nil {
		return err
	}
	if err := b.Flush(ctx); err != nil {
		return err
	}
	if err := b.load(); err != nil {
		return err
	}
	files := slices.Clone(b.files.data)
	return older.readMarked(ctx, burial.Marks, func(columns []arrow.Array) error {
		keyColumns, err := burial.Keys(columns)
		if err != nil {
			return err
		}
		isPresent, err := b.hasKeys(ctx, files, keyindex.Append(nil, keyColumns))
		if columns = batches.Select(columns, func(row int) bool { return !isPresent[row] }); columns == nil || err != nil {
			return err
		}
		if columns, err = burial.Convert(columns); columns == nil || err != nil {
			return err
		}
		b.Apply(columns, make([]bool, columns[0].Len()), nil) // old rows may share a new key
		if b.buffer.bytes > buffer {
			return b.Flush(ctx)
		}
		return nil
	})
}

// hasKeys reports for each of some keys whether a live row of some files has it.
func (b *Branch) hasKeys(ctx context.Context, files []*dataFile, keys []keyindex.Key) (has []bool, err error) {
	sorted := slices.Compact(slices.SortedFunc(slices.Values(keys), keyindex.Compare))
	isFound := make([]bool, len(sorted))
	for i := 0; i < len(files) && err == nil; i++ {
		err = b.findLive(ctx, files[i], sorted, func(place int, _ uint32) { isFound[place] = true })
	}
	has = make([]bool, len(keys))
	for row, key := range keys {
		place, _ := slices.BinarySearchFunc(sorted, key, keyindex.Compare)
		has[row] = isFound[place]
	}
	return has, err
}
