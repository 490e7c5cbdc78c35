package lakehouse

import (
	"cmp"
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/lakehouse/pages"
	"lakesync/lakehouse/pool"
	"lakesync/schema"
)

// pageSearch finds a few keys in a row group that has no index yet, by reading only the pages that may have them.
type pageSearch struct {
	open     func(use func(*openFile) error) error
	group    int
	key      []schema.Field
	pages    keyPages
	isRemote bool
	workers  pool.Pool
	// spent counts the pages that were read since the index was last built.
	spent int
}

// searchCostInPages stands for the wait for a server, which each search has however little it reads.
const searchCostInPages = 8

// find is a keyindex.Shortcut. It declines if most pages are wanted, and once the searches have cost as much as the index would.
func (s *pageSearch) find(ctx context.Context, keys []keyindex.Key, found func(i int, row uint32)) (isDone bool, err error) {
	all := s.pages.decode()
	wanted := slices.DeleteFunc(slices.Clone(all), func(p keyPage) bool {
		_, within := p.span.Within(keys)
		return len(within) == 0
	})
	if all != nil && len(wanted) == 0 {
		return true, nil
	}
	if all == nil || 2*len(wanted) > len(all) || s.spent >= len(all) {
		s.spent = 0
		return false, nil
	}
	s.spent += len(wanted) + searchCostInPages
	err = s.open(func(f *openFile) error {
		leaves, canSkip := f.leavesOf(s.key[:1])
		if !canSkip { // the column has been widened since
			return nil
		}
		isDone = true
		rows, firstColumn, err := s.readCandidates(f, leaves[0], wanted, keys)
		if err != nil {
			return err
		}
		return s.compare(ctx, f, rows, firstColumn, keys, found)
	})
	return isDone, err
}

// readCandidates returns the rows of some pages that have the prefix of a key, with their first key column.
func (s *pageSearch) readCandidates(f *openFile, leaf int, wanted []keyPage, keys []keyindex.Key) (*roaring.Bitmap, arrow.Array, error) {
	var budget int64
	if s.isRemote {
		const mostShare = 12 // of the row group, so that even with the footers a small part of the table is read
		budget = f.MetaData().RowGroup(s.group).TotalCompressedSize() / mostShare
	}
	reads := joinPages(wanted, budget)
	results := make([][]foundBatch, len(reads))
	err := s.workers.Each(len(reads), func(i int) (err error) {
		results[i], err = s.readPages(f, leaf, reads[i], keys)
		return err
	})
	rows := roaring.New()
	var parts []arrow.Array
	for _, batch := range slices.Concat(results...) {
		rows.AddMany(batch.rows)
		parts = append(parts, batch.columns[0])
	}
	if err != nil || parts == nil {
		return rows, nil, err
	}
	column, err := array.Concatenate(parts, memory.DefaultAllocator)
	return rows, column, err
}

// joinPages groups pages into reads. Neighbours share one, and so do those with the smallest gaps, while all reads stay within so many bytes.
func joinPages(wanted []keyPage, budget int64) (reads [][]keyPage) {
	gapBefore := func(i int) int64 { return wanted[i].offset - wanted[i-1].end }
	var places []int
	for i, p := range wanted {
		budget -= p.end - p.offset
		if i > 0 {
			places = append(places, i)
		}
	}
	slices.SortFunc(places, func(a, b int) int { return cmp.Compare(gapBefore(a), gapBefore(b)) })
	for len(places) > 0 && gapBefore(places[0]) <= max(budget, 0) {
		budget, places = budget-gapBefore(places[0]), places[1:]
	}
	slices.Sort(places)
	start := 0
	for _, end := range append(places, len(wanted)) {
		reads, start = append(reads, wanted[start:end]), end
	}
	return reads
}

// readPages is readCandidates for the pages of one read.
func (s *pageSearch) readPages(f *openFile, leaf int, some []keyPage, keys []keyindex.Key) (candidates []foundBatch, err error) {
	footer, first, last := f.MetaData(), some[0], some[len(some)-1]
	chunk, err := footer.RowGroup(s.group).ColumnChunk(leaf)
	if err != nil {
		return nil, err
	}
	reader, err := pages.NewChunkReader(f.in, f.readAhead, footer.Schema.Column(leaf), chunk, s.key[0].Type.Arrow())
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	reader.Narrow(first.offset, last.end, first.firstRow)
	for _, p := range some {
		column, err := reader.Read(rowRange(int64(p.firstRow), int64(p.endRow)).ToArray())
		if err != nil {
			return nil, err
		}
		_, within := p.span.Within(keys)
		prefixOf := keyindex.Prefixes(column)
		var batch foundBatch
		batch.columns = batches.Select([]arrow.Array{column}, func(row int) bool {
			_, isWanted := slices.BinarySearchFunc(within, prefixOf(row), func(k keyindex.Key, prefix uint64) int { return cmp.Compare(k.Prefix, prefix) })
			if isWanted {
				batch.rows = append(batch.rows, p.firstRow+uint32(row))
			}
			return isWanted
		})
		if batch.columns != nil {
			candidates = append(candidates, batch)
		}
	}
	return candidates, nil
}

// compare reads the other key columns of the candidates, and reports those that have one of the keys.
func (s *pageSearch) compare(ctx context.Context, f *openFile, candidates *roaring.Bitmap, firstColumn arrow.Array, keys []keyindex.Key, found func(i int, row uint32)) error {
	var next int64
	return f.readRows(ctx, s.group, candidates, s.key[1:], func(others []arrow.Array, rows []uint32) error {
		columns := append([]arrow.Array{array.NewSlice(firstColumn, next, next+int64(len(rows)))}, others...)
		next += int64(len(rows))
		for place, key := range keyindex.Append(nil, columns) {
			if i, isWanted := slices.BinarySearchFunc(keys, key, keyindex.Compare); isWanted {
				found(i, rows[place])
			}
		}
		return nil
	})
}
