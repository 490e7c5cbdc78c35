package lakehouse

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/google/uuid"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// AntiJoin finds how the rows that a branch had at its start differ from a stream of other rows, by some fields.
// Meanwhile the branch may take Apply, Flush and Lookup, but no commit and no new layout.
// Where several shards share the branch, the fields have to include those of their marks.
type AntiJoin struct {
	branch *Branch
	by     []schema.Field
	// key is by in the order of the indexes.
	key []schema.Field
	// ownsIndexes is set unless the branch's key indexes serve.
	ownsIndexes bool
	files       []*joinedFile
	groups      []joinedGroup
	// next is the group that had the last match. Rows mostly come in the order in which they were copied.
	next int
}

type joinedFile struct {
	data *dataFile
	keys keyindex.File
	// taken holds the rows that were dead or tombstones at the start, or have been matched.
	taken *roaring.Bitmap
}

type joinedGroup struct {
	file *joinedFile
	part keyindex.File
}

// NewAntiJoin starts a comparison with the branch's rows as they are now. It has to be closed.
func (b *Branch) NewAntiJoin(ctx context.Context, by []schema.FieldID) (*AntiJoin, error) {
	j := &AntiJoin{branch: b}
	err := j.start(ctx, by)
	if err != nil {
		return nil, j.wrap(err)
	}
	b.joins = append(b.joins, j)
	return j, nil
}

func (j *AntiJoin) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("compare the rows of %s: %w", j.branch.table, err)
}

func (j *AntiJoin) start(ctx context.Context, by []schema.FieldID) (err error) {
	b := j.branch
	if len(by) == 0 {
		return errors.New("no field to compare by")
	}
	j.by, err = fieldsOf(b.Layout(), by)
	if err != nil {
		return err
	}
	// The key's fields come first, since their bounds tell files apart.
	key := b.Layout().KeyFields()
	j.key = union(slices.DeleteFunc(slices.Clone(key), func(f schema.Field) bool { return !slices.Contains(by, f.ID) }), j.by)
	j.ownsIndexes = !slices.Equal(j.key, key)

	err = b.Flush(ctx)
	if err != nil {
		return err
	}
	_, err = b.parts() // refuses files whose live rows are unknown
	if err != nil {
		return err
	}
	j.files = make([]*joinedFile, len(b.files.data))
	err = b.table.lake.ioWorkers.Each(len(b.files.data), func(i int) (err error) {
		j.files[i], err = j.open(ctx, b.files.data[i])
		return err
	})
	if err != nil {
		return err
	}
	for _, f := range j.files {
		for i := range f.keys {
			j.groups = append(j.groups, joinedGroup{f, f.keys[i : i+1]})
		}
	}
	return nil
}

func (j *AntiJoin) open(ctx context.Context, f *dataFile) (*joinedFile, error) {
	b := j.branch
	err := b.loadDead(ctx, f)
	if err != nil {
		return nil, err
	}
	tombstones, err := b.tombstonesIn(ctx, f)
	if err != nil {
		return nil, err
	}
	joined := &joinedFile{data: f, taken: roaring.Or(f.dead, tombstones)}
	if j.ownsIndexes {
		// What a crash leaves under such a name goes when the branch is next loaded.
		joined.keys, err = b.newIndex(context.WithoutCancel(ctx), f.entry.file, j.key, "join-"+uuid.NewString())
	} else {
		joined.keys, err = b.indexOf(ctx, f)
	}
	return joined, err
}

// Match reports which of some rows, given as one array per field of by, the branch had.
// Each of its rows matches at most one, in all calls together. NULL equals NULL.
func (j *AntiJoin) Match(ctx context.Context, columns []arrow.Array) (matched []bool, err error) {
	entries, err := j.sortedKeys(columns)
	if err != nil {
		return nil, j.wrap(err)
	}
	matched = make([]bool, len(entries))
	open := openKeys{deleteKeys: deleteKeysOf(entries, true)}
	first := 0
	for _, count := range open.counts {
		open.firsts = append(open.firsts, first)
		first += count
	}
	for i, start := 0, j.next; i < len(j.groups) && len(open.keys) > 0; i++ {
		place := (start + i) % len(j.groups)
		g, found := j.groups[place], false
		err = g.part.Find(open.keys, func(key int, row uint32) {
			if open.counts[key] > 0 && g.file.taken.CheckedAdd(row) {
				open.counts[key]--
				matched[entries[open.firsts[key]].Row] = true
				open.firsts[key]++
				found = true
			}
		})
		if err != nil {
			return nil, j.wrap(err)
		}
		if found {
			j.next = place
			open.dropMatched()
		}
	}
	return matched, context.Cause(ctx)
}

func (j *AntiJoin) sortedKeys(columns []arrow.Array) ([]keyindex.Entry, error) {
	if len(columns) != len(j.by) {
		return nil, fmt.Errorf("%d columns for %d fields", len(columns), len(j.by))
	}
	for i, field := range j.by {
		err := checkType(field, columns[i])
		if err != nil {
			return nil, err
		}
	}
	entries := make([]keyindex.Entry, columns[0].Len())
	for row, key := range keyindex.Append(nil, pick(j.key, j.by, columns)) {
		entries[row] = keyindex.Entry{Key: key, Row: uint32(row)}
	}
	return keyindex.Sorted(entries), nil
}

// openKeys are the keys of which some given rows have no match yet. Those rows are counts entries from firsts on.
type openKeys struct {
	deleteKeys
	firsts []int
}

func (o *openKeys) dropMatched() {
	kept := 0
	for i, count := range o.counts {
		if count > 0 {
			o.keys[kept], o.counts[kept], o.firsts[kept] = o.keys[i], count, o.firsts[i]
			kept++
		}
	}
	o.keys, o.counts, o.firsts = o.keys[:kept], o.counts[:kept], o.firsts[:kept]
}

// Unmatched yields the rows with the marks that no Match took and that are still live, as one array per field of want.
func (j *AntiJoin) Unmatched(ctx context.Context, marks schema.Marks, want []schema.FieldID) iter.Seq2[[]arrow.Array, error] {
	return batchesOf(func(visit func([]arrow.Array) error) error {
		layout := j.branch.Layout()
		wanted, err := fieldsOf(layout, want)
		if err != nil {
			return j.wrap(err)
		}
		read := &schema.Layout{Fields: union(wanted, nil)}
		for name := range maps.Keys(marks) {
			read.Fields = union(read.Fields, []schema.Field{layout.Field(name)})
		}
		if len(read.Fields) == 0 {
			read.Fields = j.key[:1]
		}
		// A delete from a multiset falls on the first equal row in the order of the branch's files. In
		// this same order, deleting the rows that were yielded never takes one that is yet to be.
		for _, f := range j.files {
			err = j.readUnmatched(ctx, f, marks, read, func(columns []arrow.Array) error { return visit(pick(wanted, read.Fields, columns)) })
			if err != nil {
				return j.wrap(err)
			}
		}
		return nil
	})
}

func (j *AntiJoin) readUnmatched(ctx context.Context, f *joinedFile, marks schema.Marks, read *schema.Layout, visit func([]arrow.Array) error) error {
	b := j.branch
	rows := roaring.Flip(f.taken, 0, uint64(f.data.entry.file.Count()))
	rows.AndNot(f.data.dead)
	if rows.IsEmpty() || !b.mayHaveMarks(f.data, marks) {
		return nil
	}
	if f.data.entry.removed {
		return fmt.Errorf("%s was replaced meanwhile", f.data.entry.file.FilePath())
	}
	return b.table.storage().readFileRows(ctx, f.data.entry.file, rows, read.Fields, func(columns []arrow.Array, rows []uint32) error {
		err := b.supersede(ctx)
		if err != nil {
			return err
		}
		hasMarks := marks.Match(read, columns)
		columns = batches.Select(columns, func(i int) bool { return hasMarks(i) && !f.data.dead.Contains(rows[i]) })
		if columns == nil {
			return nil
		}
		return visit(columns)
	})
}

// Close removes the indexes that were built for the comparison alone.
func (j *AntiJoin) Close() {
	if j.ownsIndexes {
		for _, f := range j.files {
			f.keys.Drop()
		}
	}
	j.files, j.groups = nil, nil
	j.branch.joins = slices.DeleteFunc(j.branch.joins, func(other *AntiJoin) bool { return other == j })
}
