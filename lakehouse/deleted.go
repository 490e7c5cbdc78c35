package lakehouse

import (
	"context"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
)

// deletedRows are rows in files that have been deleted, and have no tombstones yet.
// Reading a few rows of each page costs as much as reading them all, so they wait for as long as they can.
type deletedRows struct {
	byKey map[keyindex.Key]deletedRow
	// marks has batches of the values of schema.Tombstones.Fields, by field of the layout.
	marks [][]arrow.Array
	bytes int64
}

type deletedRow struct {
	file *dataFile
	row  uint32
	mark batches.Pick
}

// lastDelete is a key whose last buffered change is a delete, if isDeleted.
type lastDelete struct {
	// row is the last insert of the key, if isBuffered, and change the delete that has followed it.
	row, change           batches.Pick
	isBuffered, isDeleted bool
}

// lastDeletes looks only for the keys that the batches since the last collapse delete.
func (c *changeBuffer) lastDeletes() map[keyindex.Key]lastDelete {
	deletes := map[keyindex.Key]lastDelete{}
	for _, batch := range c.batches[c.collapsed:] {
		for row, o := range batch.ops {
			if o == opDelete {
				deletes[batch.keys[row]] = lastDelete{}
			}
		}
	}
	for i := 0; i < len(c.batches) && len(deletes) > 0; i++ {
		for row, o := range c.batches[i].ops {
			key, at := c.batches[i].keys[row], batches.Pick{Batch: int32(i), Row: int32(row)}
			switch d, isDeletedOnce := deletes[key]; {
			case isDeletedOnce && o == opInsert:
				deletes[key] = lastDelete{row: at, isBuffered: true}
			case isDeletedOnce && o == opDelete && !d.isDeleted:
				d.change, d.isDeleted = at, true
				deletes[key] = d
			}
		}
	}
	maps.DeleteFunc(deletes, func(_ keyindex.Key, d lastDelete) bool { return !d.isDeleted })
	return deletes
}

// noteDeletes precedes the collapse of the buffer, which forgets them. It returns the tombstones of the rows that were in the buffer too, or nil.
func (b *Branch) noteDeletes(ctx context.Context) (tombstones []arrow.Array, err error) {
	layout := b.Layout()
	if layout.Tombstones == nil || b.table.fork != nil { // a fork is only for look-ups, and its deletes have no marks
		return nil, nil
	}
	for _, batch := range b.buffer.batches[b.buffer.collapsed:] {
		for row := 0; row < len(batch.ops) && len(b.deleted.byKey) > 0; row++ {
			if batch.ops[row] == opInsert {
				delete(b.deleted.byKey, batch.keys[row])
			}
		}
	}
	deletes := b.buffer.lastDeletes()
	var stored []keyindex.Key
	var buffered, bufferedMarks, storedMarks []batches.Pick
	for _, key := range slices.SortedFunc(maps.Keys(deletes), keyindex.Compare) {
		if d := deletes[key]; d.isBuffered {
			buffered, bufferedMarks = append(buffered, d.row), append(bufferedMarks, d.change)
		} else {
			stored, storedMarks = append(stored, key), append(storedMarks, d.change)
		}
	}
	if stored != nil {
		err = b.noteStored(ctx, stored, b.gatherBuffered(storedMarks, layout.Tombstones.Fields))
	}
	if buffered == nil || err != nil {
		return nil, err
	}
	marks := b.gatherBuffered(bufferedMarks, layout.Tombstones.Fields)
	return Deletion(func(int) ([]arrow.Array, error) { return marks, nil }).Mark(layout, b.gatherBuffered(buffered, nil), everyRow)
}

// gatherBuffered returns some rows of the buffer, by field of the layout. It takes only the named fields, unless that is nil.
func (b *Branch) gatherBuffered(picks []batches.Pick, names []string) []arrow.Array {
	rows := make([]arrow.RecordBatch, len(b.buffer.batches))
	for i, c := range b.buffer.batches {
		rows[i] = c.rows
	}
	columns := make([]arrow.Array, len(b.Layout().Fields))
	for i, field := range b.Layout().Fields {
		if names == nil || slices.Contains(names, field.Name) {
			columns[i] = batches.GatherColumn(batches.Column(rows, i), picks)
		}
	}
	return columns
}

// noteStored precedes the death of the rows with some sorted, distinct keys. marks has a row for each key.
func (b *Branch) noteStored(ctx context.Context, keys []keyindex.Key, marks []arrow.Array) error {
	const bytesPerRow = 100
	d, found := &b.deleted, make([][]deletedRow, len(b.files.data))
	err := b.table.lake.ioWorkers.Each(len(found), func(i int) error {
		f := b.files.data[i]
		return b.findLive(ctx, f, keys, func(key int, row uint32) {
			found[i] = append(found[i], deletedRow{f, row, batches.Pick{Batch: int32(len(d.marks)), Row: int32(key)}})
		})
	})
	if d.byKey == nil {
		d.byKey = map[keyindex.Key]deletedRow{}
	}
	for _, row := range slices.Concat(found...) {
		d.byKey[keys[row.mark.Row]] = row
	}
	d.marks, d.bytes = append(d.marks, marks), d.bytes+bytesPerRow*int64(len(keys))
	return err
}

// addTombstones gives the deleted rows theirs. The buffer has to be collapsed.
func (b *Branch) addTombstones(ctx context.Context) error {
	deleted, layout := b.deleted, b.Layout()
	b.deleted = deletedRows{}
	rowsOf := map[*dataFile]*roaring.Bitmap{}
	for _, d := range deleted.byKey {
		if rowsOf[d.file] == nil {
			rowsOf[d.file] = roaring.New()
		}
		rowsOf[d.file].Add(d.row)
	}
	out := tombstoneWriter{branch: b}
	for _, f := range slices.DeleteFunc(slices.Clone(b.files.data), func(f *dataFile) bool { return rowsOf[f] == nil }) {
		err := b.table.storage().readFileRows(ctx, f.entry.file, rowsOf[f], layout.Fields, func(columns []arrow.Array, _ []uint32) error {
			keys, isTombstone := keyindex.Append(nil, layout.KeyColumns(columns)), layout.IsTombstone(columns)
			return out.add(withMarks(layout, append([][]arrow.Array{columns}, deleted.marks...), func(row int) (batches.Pick, bool) {
				mark := deleted.byKey[keys[row]].mark
				return batches.Pick{Batch: mark.Batch + 1, Row: mark.Row}, !isTombstone(row)
			}))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// deleteStored is noteStored for an action, and any layout.
func (b *Branch) deleteStored(ctx context.Context, keys []keyindex.Key, deletion Deletion) error {
	if b.Layout().Tombstones == nil || len(keys) == 0 {
		return nil
	}
	marks, err := deletion(len(keys))
	if err != nil {
		return err
	}
	slices.SortFunc(keys, keyindex.Compare)
	return b.noteStored(ctx, keys, marks)
}
