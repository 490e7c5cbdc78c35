package lakehouse

import (
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/lakehouse/pool"
	"lakesync/schema"
)

// changes is a batch of changes that is not yet in a file.
type changes struct {
	rows arrow.RecordBatch
	keys []keyindex.Key
	ops  []op
}

func (c changes) hasInserts() bool { return slices.Contains(c.ops, opInsert) }

type op uint8

const (
	opInsert op = iota
	opDelete
	opNone // a row that is neither written nor deleted
)

// Apply buffers changes from the log, given as one array per field of the
// layout. during is the copy of their source table, if one is under way.
// Under a layout with tombstones, a delete has to have the values of schema.Tombstones.Fields.
func (b *Branch) Apply(columns []arrow.Array, deleted []bool, during *Copy) {
	c := changes{rows: b.format.batch(columns), keys: keyindex.Append(nil, b.format.layout.KeyColumns(columns)), ops: make([]op, len(deleted))}
	keepDeleted := b.table.lake.cfg.IgnoreDeletes || b.format.layout.Mode == schema.Append
	for i, isDelete := range deleted {
		if isDelete && keepDeleted {
			c.ops[i] = opNone
		} else if isDelete {
			c.ops[i] = opDelete
		}
	}
	if during != nil {
		during.observe(c)
	}
	b.buffer.add(c)
}

// Flush moves the buffered changes into files. Only the last change to each key
// is written, and the rows that it supersedes are marked as dead.
func (b *Branch) Flush(ctx context.Context) error { return b.flush(ctx, 0) }

// flush leaves deleted rows without their tombstones while they take no more than so much memory.
func (b *Branch) flush(ctx context.Context, deletedBytes int64) error {
	err := b.supersede(ctx)
	b.buffer.found = nil
	if err == nil && b.deleted.bytes > deletedBytes {
		err = b.addTombstones(ctx)
	}
	if err != nil {
		return err
	}
	return b.writeBuffered()
}

// writeBuffered follows supersede.
func (b *Branch) writeBuffered() error {
	if len(b.buffer.batches) == 0 {
		return nil
	}
	for _, c := range b.copies {
		if err := c.deleted.Spill(); err != nil {
			return err
		}
	}
	b.table.lake.cfg.Cache.KeepHeadroom()
	w := b.table.storage().newRowWriter(b.format, changeFile)
	err := writeInserts(w, b.buffer.take())
	if err != nil {
		w.abort()
		return err
	}
	for _, file := range w.done {
		b.addFile(file)
	}
	return nil
}

// supersede marks as dead the rows in files that the buffered changes delete or replace.
// The branch's rows are then the live ones in its files, and the buffered inserts that remain.
func (b *Branch) supersede(ctx context.Context) error {
	if b.buffer.isCollapsed() {
		return nil
	}
	err := b.load()
	if err != nil {
		return err
	}
	tombstones, err := b.noteDeletes(ctx)
	if err != nil {
		return err
	}
	err = b.markDeleted(ctx, b.files.data, b.buffer.takeSuperseded(b.format.layout.Mode))
	if tombstones == nil || err != nil {
		return err
	}
	return (&tombstoneWriter{branch: b}).add(tombstones)
}

// writeInserts sorts by the key, so that a look-up or a merge reads the files in order, and only in part.
func writeInserts(w *rowWriter, pending []changes) error {
	rows := make([]arrow.RecordBatch, len(pending))
	var ops []op
	for i, c := range pending {
		rows[i], ops = c.rows, append(ops, c.ops...)
	}
	picks := batches.Picks(rows, func(row int) bool { return ops[row] == opInsert })
	if w.format.layout.Mode == schema.Upsert {
		picks = w.format.keyOrder().Sort(rows, picks)
	}
	for batch := range batches.Arrange(rows, picks, w.rowGroupBytes/4, w.workers) {
		if err := w.write(batch); err != nil {
			return err
		}
	}
	return w.finish()
}

// deleteKeys are rows to delete: sorted, distinct keys, and how many rows of each.
type deleteKeys struct {
	keys   []keyindex.Key
	counts []int // nil for all
}

// deleteKeysOf returns the keys of sorted entries, counted or not.
func deleteKeysOf(entries []keyindex.Entry, counted bool) deleteKeys {
	v := deleteKeys{keys: make([]keyindex.Key, 0, len(entries))}
	for i, e := range entries {
		if i == 0 || e.Key != entries[i-1].Key {
			v.keys = append(v.keys, e.Key)
			if counted {
				v.counts = append(v.counts, 0)
			}
		}
		if counted {
			v.counts[len(v.counts)-1]++
		}
	}
	return v
}

// collapse leaves only the inserts that last, and returns which rows in files go.
// The first batches, so many, have been collapsed before, and their keys to delete are not returned again.
func collapse(pending []changes, collapsed int, mode schema.Mode) (v deleteKeys) {
	if mode == schema.Append {
		return deleteKeys{}
	}
	old := slices.DeleteFunc(slices.Clone(pending[:collapsed]), func(c changes) bool { return !c.hasInserts() })
	pending = append(old, pending[collapsed:]...)
	firstNew, count := countChanges(old), countChanges(pending)
	entries, ops := make([]keyindex.Entry, 0, count), make([]op, 0, count)
	for _, c := range pending {
		for i, key := range c.keys {
			if c.ops[i] != opNone {
				entries = append(entries, keyindex.Entry{Key: key, Row: uint32(len(ops) + i)})
			}
		}
		ops = append(ops, c.ops...)
	}
	if mode == schema.Multiset {
		v = cancelInserts(keyindex.Sorted(entries), ops)
	} else {
		v = keepLastChanges(keyindex.Sorted(entries), ops, uint32(firstNew))
	}
	for _, c := range pending {
		for i, o := range ops[:len(c.ops)] {
			if o != opInsert {
				c.ops[i] = opNone
			}
		}
		ops = ops[len(c.ops):]
	}
	return v
}

func countChanges(pending []changes) (count int) {
	for _, c := range pending {
		count += len(c.ops)
	}
	return count
}

// keepLastChanges voids all but the last change to each key. The keys to delete are the keys first changed from firstNew on.
func keepLastChanges(sorted []keyindex.Entry, ops []op, firstNew uint32) deleteKeys {
	keys := make([]keyindex.Key, 0, len(sorted))
	for i, e := range sorted {
		if i > 0 && e.Key == sorted[i-1].Key {
			ops[sorted[i-1].Row] = opNone
		} else if e.Row >= firstNew {
			keys = append(keys, e.Key)
		}
	}
	return deleteKeys{keys: keys}
}

// cancelInserts has each delete of a multiset cancel an insert of an equal row, or else fall on an older row.
func cancelInserts(entries []keyindex.Entry, ops []op) deleteKeys {
	var unmatched []keyindex.Entry
	var inserts []uint32
	for i, e := range entries {
		if i > 0 && e.Key != entries[i-1].Key {
			inserts = inserts[:0]
		}
		switch last := len(inserts) - 1; {
		case ops[e.Row] == opInsert:
			inserts = append(inserts, e.Row)
		case last >= 0:
			ops[inserts[last]], inserts = opNone, inserts[:last]
		default:
			unmatched = append(unmatched, e)
		}
	}
	return deleteKeysOf(unmatched, true)
}

// markDeleted marks the rows of some keys as deleted, where they are live in the files.
func (b *Branch) markDeleted(ctx context.Context, files []*dataFile, v deleteKeys) error {
	helpers := b.table.lake.ioWorkers
	if v.counts != nil {
		helpers = pool.Pool{} // the files share the counts
	}
	return helpers.Each(len(files), func(place int) error {
		f := files[place]
		start, keys := f.span.Within(v.keys)
		if len(keys) == 0 {
			return nil
		}
		index, err := b.indexOf(ctx, f)
		if err != nil {
			return err
		}
		return index.Find(keys, func(i int, row uint32) {
			if v.counts == nil {
				f.markDeleted(row)
			} else if v.counts[start+i] > 0 && !f.dead.Contains(row) {
				v.counts[start+i]--
				f.markDeleted(row)
			}
		})
	})
}

// deleteRowsOf deletes from files the rows that share a key with the live rows of the winners, which belong to the branch from.
func (b *Branch) deleteRowsOf(ctx context.Context, from *Branch, winners, files []*dataFile) error {
	// Both sides may have a file in each of thousands of partitions, so the keys of many winners are looked for together.
	const keysAtOnce = 1 << 18
	var live []keyindex.Entry
	deleteLive := func() error {
		keys := deleteKeysOf(keyindex.Sorted(live), b.format.layout.Mode == schema.Multiset)
		live = live[:0]
		return b.markDeleted(ctx, files, keys)
	}
	span := spanOfAll(files)
	for _, winner := range winners {
		if len(files) == 0 || !winner.span.Overlaps(span) {
			continue
		}
		index, err := from.indexOf(ctx, winner)
		if err != nil {
			return err
		}
		err = index.Scan(span, func(entries []keyindex.Entry) error {
			live = append(live, slices.DeleteFunc(entries, func(e keyindex.Entry) bool { return winner.dead.Contains(e.Row) })...)
			if len(live) < keysAtOnce {
				return nil
			}
			return deleteLive()
		})
		if err != nil {
			return err
		}
	}
	return deleteLive()
}

// spanOfAll returns the least span that has those of all the files.
func spanOfAll(files []*dataFile) keyindex.Span {
	span := keyindex.Span{Low: keyindex.Everything.High, High: keyindex.Everything.Low}
	for _, f := range files {
		span = keyindex.Span{Low: min(span.Low, f.span.Low), High: max(span.High, f.span.High)}
	}
	return span
}
