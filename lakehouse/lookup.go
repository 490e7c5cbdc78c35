package lakehouse

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"slices"
	"weak"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet/metadata"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// Lookup yields the live rows, uncommitted ones included and tombstones not, that have one of the tuples: each row once,
// in batches of bounded size, with one array per field of want. A tuple with a NULL matches nothing.
//
// The branch must not change during the iteration. To change more rows than fit in memory, stop early, apply
// the changes and look the same tuples up again: that skips the row groups that have no more such rows.
func (b *Branch) Lookup(ctx context.Context, by []Probe, want []schema.FieldID) iter.Seq2[[]arrow.Array, error] {
	return b.lookUp(ctx, by, want, false)
}

func (b *Branch) lookUp(ctx context.Context, by []Probe, want []schema.FieldID, isAtMark bool) iter.Seq2[[]arrow.Array, error] {
	return batchesOf(func(visit func([]arrow.Array) error) error {
		l, err := newLookup(b, by, want)
		if err == nil {
			l.isAtMark = isAtMark
			err = l.run(ctx, visit)
		}
		if err != nil {
			return fmt.Errorf("look up rows of %s: %w", b.table, err)
		}
		return nil
	})
}

// errStopped ends a read whose caller wants no more.
var errStopped = errors.New("stopped")

// batchesOf turns a read that delivers batches into an iterator.
func batchesOf(read func(visit func([]arrow.Array) error) error) iter.Seq2[[]arrow.Array, error] {
	return func(yield func([]arrow.Array, error) bool) {
		stopped := false
		err := read(func(columns []arrow.Array) error {
			stopped = !yield(columns, nil)
			if stopped {
				return errStopped
			}
			return nil
		})
		if err != nil && !stopped {
			yield(nil, err)
		}
	}
}

// lookup is one call of Lookup.
type lookup struct {
	branch  *Branch
	storage storage
	tuples  *tuples
	want    []schema.Field
	// read has each field that is searched or wanted, once.
	read []schema.Field
	// key is set if the found rows' places are worth remembering.
	key []schema.Field
	// marker has the field that tells tombstones, if the layout has those.
	marker []schema.Field
	// isAtMark is set for LookupAtMark.
	isAtMark bool
}

func newLookup(b *Branch, by []Probe, want []schema.FieldID) (l *lookup, err error) {
	layout := b.Layout()
	l = &lookup{branch: b}
	l.tuples, err = newTuples(layout, by)
	if err != nil {
		return nil, err
	}
	l.want, err = fieldsOf(layout, want)
	if err != nil {
		return nil, err
	}
	l.read = union(l.tuples.fields, l.want)
	if layout.Tombstones != nil {
		l.marker = []schema.Field{layout.Field(layout.Tombstones.Marker)}
		l.read = union(l.read, l.marker)
	}
	if layout.Mode == schema.Upsert && len(union(l.read, layout.KeyFields())) == len(l.read) {
		l.key = layout.KeyFields()
	}
	return l, nil
}

func union(a, b []schema.Field) (fields []schema.Field) {
	for _, field := range slices.Concat(a, b) {
		if placeOf(fields, field.ID) < 0 {
			fields = append(fields, field)
		}
	}
	return fields
}

func (l *lookup) run(ctx context.Context, visit func([]arrow.Array) error) error {
	if len(l.tuples.keys) == 0 {
		return nil
	}
	if !l.isAtMark {
		if err := l.branch.supersede(ctx); err != nil {
			return err
		}
	}
	parts, err := l.branch.parts()
	if err != nil {
		return err
	}
	if l.isAtMark {
		parts = slices.DeleteFunc(parts, func(p Part) bool { return p.file.diedSinceMark == nil })
	}
	err = l.searchFiles(ctx, parts, func(g *indexedGroup, batch foundBatch) error {
		l.remember(g, batch)
		return visit(pick(l.want, l.read, batch.columns))
	})
	if err != nil || l.isAtMark {
		return err
	}
	return l.searchBuffered(visit)
}

// matcher returns the test of whether a row is one to deliver, given one array for each field that is read.
func (l *lookup) matcher(columns []arrow.Array) (func(row int) bool, error) {
	matches, err := l.tuples.matcher(pick(l.tuples.fields, l.read, columns))
	if err != nil || l.marker == nil {
		return matches, err
	}
	isTombstone := schema.IsTombstone(pick(l.marker, l.read, columns)[0])
	return func(row int) bool { return !isTombstone(row) && matches(row) }, nil
}

func (l *lookup) searchFiles(ctx context.Context, parts []Part, visit func(*indexedGroup, foundBatch) error) error {
	groups, err := l.groups(ctx, parts)
	if err != nil {
		return err
	}
	// No goroutine runs while the caller has a batch, so the caller may look up other rows then.
	const groupsAtOnce = 32
	for some := range slices.Chunk(groups, groupsAtOnce) {
		results := make([]groupResult, len(some))
		err = l.branch.table.lake.ioWorkers.Each(len(some), func(i int) (err error) {
			results[i], err = l.search(ctx, some[i])
			return err
		})
		if err != nil {
			return err
		}
		for i, result := range results {
			err = l.deliver(ctx, some[i], result, visit)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// indexedGroup is a row group of a data file, with its index on some fields.
type indexedGroup struct {
	file           *dataFile
	footer         weak.Pointer[metadata.FileMetaData]
	number         int
	firstRow, rows uint32
	bounds         map[schema.FieldID]keyindex.Span
	ranges         map[schema.FieldID]textRange
	index          *keyindex.HashIndex
	// lacks is the digest of the last tuples that no live row had. That stays so, since no row comes back to life.
	lacks [sha256.Size]byte
}

func (g *indexedGroup) spanOf(field schema.Field) keyindex.Span { return g.bounds[field.ID] }

// groups returns the row groups that may have one of the tuples.
func (l *lookup) groups(ctx context.Context, parts []Part) (groups []*indexedGroup, err error) {
	b := l.branch
	parts = slices.DeleteFunc(slices.Clone(parts), func(p Part) bool { return !l.mayBeIn(p.file) })
	if len(parts) == 0 {
		return nil, nil
	}
	l.storage = b.table.storage()
	err = b.table.lake.ioWorkers.Each(len(parts), func(i int) error { return l.open(ctx, parts[i].file) })
	if err != nil {
		return nil, err
	}
	for _, p := range parts {
		for _, g := range p.file.lookups[l.tuples.name] {
			if (g.lacks != l.tuples.digest || l.isAtMark) && len(l.tuples.within(g.spanOf)) > 0 && l.tuples.mayBeAmong(g.ranges) {
				groups = append(groups, g)
			}
		}
	}
	return groups, nil
}

func (l *lookup) mayBeIn(f *dataFile) bool {
	if l.branch.outdated { // its bounds are yet to be revised
		return true
	}
	for _, field := range l.tuples.fields {
		if !field.Type.IsList() && f.entry.file.NullValueCounts()[int(field.ID)] == f.entry.file.Count() {
			return false
		}
	}
	return len(l.tuples.within(func(field schema.Field) keyindex.Span { return spanOf(f.entry.file, field) })) > 0
}

// open has a file's dead rows loaded, and its row groups listed.
func (l *lookup) open(ctx context.Context, f *dataFile) error {
	b, t := l.branch, l.tuples
	err := b.loadDead(ctx, f)
	if err != nil || f.lookups[t.name] != nil {
		return err
	}
	footer, err := l.storage.readFooter(f.entry.file)
	if err != nil {
		return err
	}
	// A name that begins as the key index's does is removed from the cache with that.
	name, cache, isOurs := indexName(f.entry.file, b.Layout())+"-"+t.name, b.table.cache(), isOurFile(f.entry.file)
	var groups []*indexedGroup
	var firstRow uint32
	for i, group := range footer.RowGroups {
		g := &indexedGroup{
			file: f, footer: weak.Make(footer), number: i, firstRow: firstRow, rows: uint32(group.NumRows),
			bounds: map[schema.FieldID]keyindex.Span{}, ranges: map[schema.FieldID]textRange{},
			index: cache.HashIndex(fmt.Sprint(name, "-", i), group.NumRows),
		}
		for _, field := range t.fields {
			field.Required = true // a NULL matches nothing, so the span need not hold it
			g.bounds[field.ID] = keyindex.Everything
			if isOurs { // another engine's statistics may be in other units
				g.bounds[field.ID] = spanOfGroup(footer, i, field)
			}
			if _, low, high := boundsOfGroup(footer, i, field); isOurs && field.Type.Kind == schema.String && len(high) > 0 {
				g.ranges[field.ID] = textRange{string(low), string(high)}
			}
		}
		groups, firstRow = append(groups, g), firstRow+g.rows
	}
	if f.lookups == nil {
		f.lookups = map[string][]*indexedGroup{}
	}
	f.lookups[t.name] = groups
	return nil
}

// withGroup opens a row group's file for reading so many columns.
func (l *lookup) withGroup(g *indexedGroup, columns int, use func(*openFile) error) error {
	return l.storage.withParquet(g.file.entry.file, g.footer.Value(), columns, func(reader *openFile) error {
		g.footer = weak.Make(reader.MetaData())
		return use(reader)
	})
}

// groupResult is the rows that were found in a row group, and the candidates that are left to read.
type groupResult struct {
	found  []foundBatch
	unread *roaring.Bitmap
}

// foundBatch has one array per field that is read, and the rows' numbers in their row group.
type foundBatch struct {
	columns []arrow.Array
	rows    []uint32
}

// search may run beside others, so it holds on to few rows, and leaves any more for deliver to read.
func (l *lookup) search(ctx context.Context, g *indexedGroup) (groupResult, error) {
	const mostRows, mostBytes = 1 << 13, 256 << 10
	candidates, err := l.candidates(ctx, g)
	if err != nil || candidates.GetCardinality() > mostRows {
		return groupResult{unread: candidates}, err
	}
	var result groupResult
	var size int64
	err = l.readMatches(ctx, g, candidates, func(batch foundBatch) error {
		for _, column := range batch.columns {
			size += batches.ArraySize(column)
		}
		if size > mostBytes {
			candidates.RemoveRange(0, uint64(batch.rows[0]))
			result.unread = candidates
			return errStopped
		}
		result.found = append(result.found, batch)
		return nil
	})
	if errors.Is(err, errStopped) {
		return result, nil
	}
	return result, err
}

// candidates returns the live rows of a group that may have one of the tuples.
func (l *lookup) candidates(ctx context.Context, g *indexedGroup) (rows *roaring.Bitmap, err error) {
	rows = roaring.New()
	hashes := l.tuples.within(g.spanOf)
	if len(hashes) > int(g.rows) { // reading the rows costs less than asking the index
		rows.AddRange(uint64(g.firstRow), uint64(g.firstRow+g.rows))
	} else {
		source := func(add func([]arrow.Array) error) error { return l.readSearched(ctx, g, add) }
		err = g.index.Find(source, hashes, func(row uint32) { rows.Add(g.firstRow + row) })
	}
	dead := roaring.And(rows, g.file.dead)
	if l.isAtMark {
		dead.AndNot(g.file.diedSinceMark)
	}
	rows.AndNot(dead)
	if err != nil {
		return nil, err
	}
	return roaring.AddOffset64(rows, -int64(g.firstRow)), context.Cause(ctx)
}

// readSearched delivers what the index of a group is made of.
func (l *lookup) readSearched(ctx context.Context, g *indexedGroup, add func([]arrow.Array) error) error {
	return l.withGroup(g, len(l.tuples.fields), func(reader *openFile) error {
		return reader.readRows(ctx, g.number, rowRange(0, int64(g.rows)), l.tuples.fields, func(columns []arrow.Array, _ []uint32) error {
			collated, err := l.tuples.collate(columns)
			if err != nil {
				return err
			}
			return add(collated)
		})
	})
}

// readMatches delivers those of the candidates that have one of the tuples.
func (l *lookup) readMatches(ctx context.Context, g *indexedGroup, candidates *roaring.Bitmap, visit func(foundBatch) error) error {
	if candidates == nil || candidates.IsEmpty() {
		return nil
	}
	return l.withGroup(g, len(l.read), func(reader *openFile) error {
		return reader.readRows(ctx, g.number, candidates, l.read, func(columns []arrow.Array, rows []uint32) error {
			matches, err := l.matcher(columns)
			if err != nil {
				return err
			}
			var batch foundBatch
			batch.columns = batches.Select(columns, func(row int) bool {
				isMatch := matches(row)
				if isMatch {
					batch.rows = append(batch.rows, rows[row])
				}
				return isMatch
			})
			if batch.columns == nil {
				return nil
			}
			return visit(batch)
		})
	})
}

// deliver hands the caller all rows of a group that have one of the tuples.
func (l *lookup) deliver(ctx context.Context, g *indexedGroup, result groupResult, visit func(*indexedGroup, foundBatch) error) error {
	lacks := true
	deliverBatch := func(batch foundBatch) error {
		lacks = false
		return visit(g, batch)
	}
	for _, batch := range result.found {
		err := deliverBatch(batch)
		if err != nil {
			return err
		}
	}
	err := l.readMatches(ctx, g, result.unread, deliverBatch)
	if err == nil && lacks {
		g.lacks = l.tuples.digest
	}
	return err
}

func (l *lookup) remember(g *indexedGroup, batch foundBatch) {
	b := l.branch
	if l.key == nil || len(b.buffer.found)+len(batch.rows) > mostFoundRows {
		return
	}
	for i, key := range keyindex.Append(nil, pick(l.key, l.read, batch.columns)) {
		b.buffer.found = append(b.buffer.found, foundRow{key: key, file: g.file, row: g.firstRow + batch.rows[i]})
	}
}

// searchBuffered relies on supersede having left only the inserts that last.
func (l *lookup) searchBuffered(visit func([]arrow.Array) error) error {
	fields := l.branch.Layout().Fields
	for _, c := range l.branch.buffer.batches {
		if !c.hasInserts() {
			continue
		}
		read := pick(l.read, fields, c.rows.Columns())
		matches, err := l.matcher(read)
		if err != nil {
			return err
		}
		columns := batches.Select(read, func(row int) bool { return c.ops[row] == opInsert && matches(row) })
		if columns == nil {
			continue
		}
		err = visit(pick(l.want, l.read, columns))
		if err != nil {
			return err
		}
	}
	return nil
}
