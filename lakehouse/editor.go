package lakehouse

import (
	"context"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/lakehouse/sorter"
	"lakesync/schema"
)

// Editor replaces single rows of an append-only branch, which has no key to delete them by. It finds
// the rows that the branch had when it began, and removes them by their places. Nothing else may change the branch meanwhile.
type Editor struct {
	branch *Branch
	parts  []Part
	found  map[*dataFile]*roaring.Bitmap
	// open writes the rows that a later Editor can find, and final the others.
	open, final *rowWriter
}

// Located is some rows of one file.
type Located struct {
	// Columns has one array per field of the layout.
	Columns []arrow.Array
	file    *dataFile
	rows    []uint32
}

// Remove deletes one of the rows.
func (l *Located) Remove(row int) { l.file.markDeleted(l.rows[row]) }

// NewEditor returns one, which has to be closed.
func (b *Branch) NewEditor() (*Editor, error) {
	parts, err := b.parts()
	storage := b.table.storage()
	return &Editor{
		branch: b, parts: slices.DeleteFunc(parts, func(p Part) bool { return p.file.isOfKind(finalFile) }), found: map[*dataFile]*roaring.Bitmap{},
		open: storage.newRowWriter(b.format, changeFile), final: storage.newRowWriter(b.format, finalFile),
	}, err
}

// Find is Branch.Lookup for whole rows. It passes over the final ones, unless another engine has moved them.
func (e *Editor) Find(ctx context.Context, by []Probe, visit func(*Located) error) error {
	var all []schema.FieldID
	for _, field := range e.branch.Layout().Fields {
		all = append(all, field.ID)
	}
	l, err := newLookup(e.branch, by, all)
	if err != nil || len(l.tuples.keys) == 0 {
		return err
	}
	return l.searchFiles(ctx, e.parts, func(g *indexedGroup, batch foundBatch) error {
		for i := range batch.rows {
			batch.rows[i] += g.firstRow
		}
		e.foundIn(g.file).AddMany(batch.rows)
		return visit(&Located{pick(l.want, l.read, batch.columns), g.file, batch.rows})
	})
}

func (e *Editor) foundIn(f *dataFile) *roaring.Bitmap {
	if e.found[f] == nil {
		e.found[f] = roaring.New()
	}
	return e.found[f]
}

// Unfound delivers the rows that Find could have found, and has not.
func (e *Editor) Unfound(ctx context.Context, visit func(*Located) error) error {
	b := e.branch
	for _, part := range e.parts {
		f := part.file
		if err := b.loadDead(ctx, f); err != nil {
			return err
		}
		left := roaring.Flip(roaring.Or(f.dead, e.foundIn(f)), 0, uint64(f.entry.file.Count()))
		if left.IsEmpty() {
			continue
		}
		err := b.table.storage().readFileRows(ctx, f.entry.file, left, b.Layout().Fields, func(columns []arrow.Array, rows []uint32) error {
			return visit(&Located{columns, f, slices.Clone(rows)})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Add writes rows that a later Editor can find.
func (e *Editor) Add(columns []arrow.Array) error { return e.open.write(e.open.format.batch(columns)) }

// AddFinal writes rows that no Editor will look for. However many there are, they do not slow Find down.
func (e *Editor) AddFinal(columns []arrow.Array) error {
	return e.final.write(e.final.format.batch(columns))
}

// Finish gives the branch the new rows.
func (e *Editor) Finish() error {
	for _, w := range []*rowWriter{e.open, e.final} {
		if err := w.finish(); err != nil {
			return err
		}
		for _, file := range w.done {
			e.branch.addFile(file)
		}
		w.done = nil
	}
	return nil
}

// Close removes the files of an Editor that has not finished.
func (e *Editor) Close() {
	e.open.abort()
	e.final.abort()
}

// NewSorter returns one that puts rows of the branch's layout in the order of its key, within so much memory.
// It touches no table, and so may be used beside a commit.
func (b *Branch) NewSorter(memory int64) *sorter.Sorter {
	lake := b.table.lake
	return sorter.New(b.format.arrow(), b.format.keyOrder(), memory, lake.cfg.scratch, lake.workers)
}

// Schema returns that of the batches which the branch's Sorter takes.
func (b *Branch) Schema() *arrow.Schema { return b.format.arrow() }

// CommitEdit is for an action that has changed the main branch with an Editor. It fails with catalog.ErrConflict if a sync has come between.
func (t *Table) CommitEdit(ctx context.Context) error {
	c := t.newCommit()
	err := c.addSnapshot(ctx, t.main, t.metadata.CurrentSchema().ID, t.editSummary())
	if err == nil {
		err = c.publish(ctx)
	}
	if err != nil {
		return fmt.Errorf("commit %s: %w", t, err)
	}
	return nil
}
