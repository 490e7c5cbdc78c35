package lakehouse

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"lakesync/lakehouse/batches"
	"lakesync/schema"
)

// purger writes data files again without some rows. A new file keeps the columns and the order of the old one, and even
// its deleted rows, so all snapshots that shared the old file can share the new one.
type purger struct {
	tracker *fileTracker
	// written is by the path of the old file. A file of nothing but such rows has no entries.
	written map[purgedFile][]iceberg.DataFile
}

type purgedFile struct {
	path string
	// hasRowIDs differs between the snapshots before a table's upgrade to format version 3 and those after.
	hasRowIDs bool
}

// purge gives a branch new files in place of some.
func (p *purger) purge(ctx context.Context, b *Branch, files []matchedFile) error {
	for _, f := range files {
		id := purgedFile{f.entry.file.FilePath(), f.entry.firstRow != nil}
		outputs, isWritten := p.written[id]
		if !isWritten {
			var err error
			if outputs, err = p.write(ctx, b.table, f); err != nil {
				return err
			}
			p.written[id] = outputs
		}
		if err := b.replaceFile(f, outputs); err != nil {
			return err
		}
	}
	if err := b.writeDeletes(ctx); err != nil {
		return err
	}
	// A manifest that lists a file as deleted still has its partition's values.
	for _, m := range b.files.manifests {
		m.entries, m.stale = slices.DeleteFunc(m.entries, func(e *entry) bool { return e.removed }), true
	}
	return nil
}

func (p *purger) write(ctx context.Context, t *Table, f matchedFile) ([]iceberg.DataFile, error) {
	storage := t.storage()
	storage.tracker = p.tracker
	footer, err := storage.readFooter(f.entry.file)
	if err != nil {
		return nil, err
	}
	fields, err := t.fieldsIn(footer)
	if err != nil {
		return nil, err
	}
	own := len(fields)
	if f.entry.firstRow != nil {
		fields = append(fields, lineageFields...)
	}
	format, err := newFormat(&schema.Layout{Fields: fields}, nil)
	if err != nil {
		return nil, err
	}
	w, next := storage.newRowWriter(format, f.kindWhenMerged()), uint32(0)
	err = storage.readAll(ctx, f.entry.file, t.lake.cfg.Cache, fields, func(columns []arrow.Array) error {
		first := next
		next += uint32(columns[0].Len())
		if lineage := columns[own:]; len(lineage) > 0 {
			inheritLineage(lineage, *f.entry.firstRow+int64(first), f.entry.committed.SequenceNum())
		}
		columns = batches.Select(columns, func(row int) bool { return !f.rows.Contains(first + uint32(row)) })
		if columns == nil || ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return w.write(format.batch(columns))
	})
	if err == nil {
		err = w.finish()
	}
	if err != nil {
		w.abort()
	}
	return w.done, err
}

// replaceFile lists the outputs as being as old as the file. Expiry looks for a file only in the snapshots that are no older than it.
func (b *Branch) replaceFile(f matchedFile, outputs []iceberg.DataFile) error {
	old, dead := f.entry, withoutRows(f.dead, f.rows)
	b.files.remove(func(other *dataFile) bool { return other == f.dataFile })
	var first int64
	for _, output := range outputs {
		described, err := b.describeAgain(output, old.file, old.firstRow, nil)
		if err != nil {
			return err
		}
		was := old.committed
		e := &entry{
			file: described, manifest: old.manifest, firstRow: old.firstRow,
			committed: iceberg.NewManifestEntry(iceberg.EntryStatusEXISTING, new(was.SnapshotID()), new(was.SequenceNum()), was.FileSequenceNum(), described),
		}
		next := newDataFile(e, b.Layout().KeyFields()[0])
		next.dead = roaring.AddOffset64(roaring.And(dead, rowRange(first, first+output.Count())), -first)
		next.deadChanged = !next.dead.IsEmpty()
		old.manifest.entries, b.files.data = append(old.manifest.entries, e), append(b.files.data, next)
		first += output.Count()
	}
	return nil
}

// withoutRows returns the numbers that some rows of a file have once others are taken out.
func withoutRows(rows, removed *roaring.Bitmap) *roaring.Bitmap {
	moved := roaring.New()
	roaring.AndNot(rows, removed).Iterate(func(row uint32) bool {
		moved.Add(row - uint32(removed.Rank(row)))
		return true
	})
	return moved
}
