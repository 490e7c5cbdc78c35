package keyindex

import "slices"

// Source delivers keys in row order, a batch at a time.
type Source func(add func(keys []Key) error) error

// Shortcut does the work of Find without an index, or declines before it has reported any row.
type Shortcut func(keys []Key, found func(i int, row uint32)) (isDone bool, err error)

// Index maps keys to the rows that its Source delivers. One goroutine uses it at a time.
type Index struct {
	stored
	source Source
	// Shortcut, if set, is tried before the index is built.
	Shortcut Shortcut
}

// Index returns the index that has this name for good. It does no work yet.
func (c Cache) Index(name string, rows int64, source Source) *Index {
	return &Index{stored: stored{cache: c, name: name, rows: rows}, source: source}
}

// Find reports every row that has one of the sorted, distinct keys, with that key's place.
func (x *Index) Find(keys []Key, found func(i int, row uint32)) error {
	find := func(segments []uint64) error {
		findInSegments(segments, keys, found)
		return nil
	}
	isDone, err := x.useBuilt(find)
	if !isDone && err == nil && x.Shortcut != nil {
		isDone, err = x.Shortcut(keys, found)
	}
	if isDone || err != nil {
		return err
	}
	return x.build(x.encode, find)
}

// Scan delivers the entries in span, in sorted batches of bounded size.
func (x *Index) Scan(span Span, visit func([]Entry) error) error {
	return x.use(x.encode, func(segments []uint64) error { return scanSegments(segments, span, visit) })
}

func (x *Index) encode(write func(segment []uint64) error) error {
	pending := make([]Key, 0, min(x.rows, segmentRows))
	var firstRow uint32
	flush := func() error {
		segment := encodeSegment(pending, firstRow)
		firstRow, pending = firstRow+uint32(len(pending)), pending[:0]
		return write(segment)
	}
	err := x.source(func(keys []Key) error {
		for part := range slices.Chunk(keys, segmentRows) {
			if len(pending)+len(part) > segmentRows {
				if err := flush(); err != nil {
					return err
				}
			}
			pending = append(pending, part...)
		}
		return nil
	})
	if err != nil || len(pending) == 0 {
		return err
	}
	return flush()
}
