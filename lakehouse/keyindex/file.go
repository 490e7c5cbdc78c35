package keyindex

// File is the index of a data file. Each part is built, stored and read by
// itself, so that a few keys cost little however large the file is.
type File []Part

// Part is the index of some consecutive rows.
type Part struct {
	*Index
	Span     Span
	FirstRow uint32
}

// Find reports every row that has one of the sorted, distinct keys, with that key's place.
func (f File) Find(keys []Key, found func(i int, row uint32)) error {
	for _, p := range f {
		if start, within := p.Span.Within(keys); len(within) > 0 {
			if err := p.Find(within, func(i int, row uint32) { found(start+i, p.FirstRow+row) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// Scan delivers the entries in span, in sorted batches of bounded size.
func (f File) Scan(span Span, visit func([]Entry) error) error {
	for _, p := range f {
		if !p.Span.Overlaps(span) {
			continue
		}
		err := p.Scan(span, func(entries []Entry) error {
			for i := range entries {
				entries[i].Row += p.FirstRow
			}
			return visit(entries)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Drop frees the index's memory and files.
func (f File) Drop() {
	for _, p := range f {
		p.Drop()
	}
}
