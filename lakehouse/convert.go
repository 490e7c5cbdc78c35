package lakehouse

import (
	"context"
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/lakehouse/batches"
	"lakesync/schema"
)

// Conversion makes new rows of some of a branch's rows.
type Conversion struct {
	// Marks chooses the rows.
	Marks schema.Marks
	// Convert returns the new rows. Both have one array per field of their layout.
	Convert func([]arrow.Array) ([]arrow.Array, error)
	// Probe, if set, spares the files that are right as they are. Removal, if set, tells the rows that go.
	Probe   *schema.Probe
	Removal *schema.StoredRemoval
	// Kept, if set, overrides one field of what Convert returns.
	Kept *KeptField
}

// pendingConversion is what BeginConversion has left to FinishConversion.
type pendingConversion struct {
	// from has the rows. It is the branch itself as it was, or that of another table.
	from        *Branch
	conversions []Conversion
}

// BytesToConvert returns about how much a conversion has to read at most.
func (b *Branch) BytesToConvert() (bytes int64, err error) {
	if b.conversion != nil {
		b = b.conversion.from
	}
	err = b.load()
	for _, f := range b.files.data {
		bytes += f.liveBytes()
	}
	return bytes, err
}

// Convert replaces the rows with what the conversions make of them, under a new layout. A row that none of them chooses is dropped with its file.
func (b *Branch) Convert(ctx context.Context, layout *schema.Layout, conversions ...Conversion) error {
	if err := b.BeginConversion(ctx, layout, conversions...); err != nil {
		return err
	}
	return b.FinishConversion(ctx)
}

// BeginConversion is the quick part of Convert: the branch takes the layout. Until FinishConversion its rows must be neither read, changed nor committed.
func (b *Branch) BeginConversion(ctx context.Context, layout *schema.Layout, conversions ...Conversion) error {
	rows, err := b.FreezeRows(ctx)
	if err != nil {
		return err
	}
	b.BeginImport(rows, conversions...)
	return b.changeLayout(layout)
}

// BeginImport is BeginConversion for the rows of another table, and a branch that has none of their keys. No conversion may have a Probe.
func (b *Branch) BeginImport(rows FrozenRows, conversions ...Conversion) {
	b.conversion, b.bulkChanges = &pendingConversion{from: rows.view, conversions: conversions}, b.bulkChanges+1
}

// FrozenRows are a branch's rows at one moment, under the layout that it had then. They can be read until their files expire.
type FrozenRows struct{ view *Branch }

// FreezeRows returns the present ones.
func (b *Branch) FreezeRows(ctx context.Context) (FrozenRows, error) {
	if err := b.Flush(ctx); err != nil {
		return FrozenRows{}, err
	}
	if err := b.load(); err != nil {
		return FrozenRows{}, err
	}
	view := &Branch{table: b.table, ref: b.ref, format: b.format, head: b.head, files: b.files}
	view.files.data = slices.Clone(b.files.data)
	return FrozenRows{view}, nil
}

// IsConverting reports whether FinishConversion is due.
func (b *Branch) IsConverting() bool { return b.conversion != nil }

// FinishConversion writes the files, each in a goroutine of the lake's. It needs memory for a row group in each of those, however large the table.
func (b *Branch) FinishConversion(ctx context.Context) error {
	pending := b.conversion
	for _, each := range pending.conversions {
		if each.Kept != nil {
			defer each.Kept.close()
		}
	}
	parts, err := pending.from.parts()
	if err != nil {
		return err
	}
	written := make([]*rowWriter, len(parts))
	err = b.table.lake.workers.Each(len(parts), func(i int) (err error) {
		written[i], err = fileConverter{parts[i], pending.conversions}.run(ctx, b)
		return err
	})
	if err != nil {
		return err
	}
	replaced := map[*dataFile]bool{}
	for i, w := range written {
		replaced[parts[i].file] = w != nil
	}
	b.files.remove(func(f *dataFile) bool { return replaced[f] })
	for _, w := range slices.DeleteFunc(written, func(w *rowWriter) bool { return w == nil }) {
		for _, file := range w.done {
			b.addFile(file)
		}
	}
	b.conversion = nil
	return b.foldSharedDeletes(ctx)
}

// fileConverter converts one file.
type fileConverter struct {
	part        Part
	conversions []Conversion
}

// run returns the writer of the files that replace this one in a branch, or nil if it stays.
func (c fileConverter) run(ctx context.Context, into *Branch) (*rowWriter, error) {
	from, f := c.part.branch, c.part.file
	c.conversions = slices.DeleteFunc(slices.Clone(c.conversions), func(each Conversion) bool { return !from.mayHaveMarks(f, each.Marks) })
	if err := from.loadDead(ctx, f); err != nil {
		return nil, err
	}
	differs := len(c.conversions) == 0
	for _, each := range c.conversions {
		err := c.remove(ctx, each)
		if err == nil && !differs {
			differs, err = c.probe(ctx, each)
		}
		if err != nil {
			return nil, err
		}
	}
	if !differs {
		return nil, nil
	}
	w := into.table.storage().newRowWriter(into.format, f.kindWhenMerged())
	err := c.part.Read(ctx, func(columns []arrow.Array) error { return c.write(ctx, w, columns) })
	if err == nil {
		err = w.finish()
	}
	if err != nil {
		w.abort()
	}
	return w, err
}

func (c fileConverter) write(ctx context.Context, w *rowWriter, columns []arrow.Array) error {
	for _, each := range c.conversions {
		chosen := columns
		if len(each.Marks) > 0 {
			chosen = batches.Select(columns, each.Marks.Match(c.part.branch.Layout(), columns))
		}
		if chosen == nil {
			continue
		}
		converted, err := each.Convert(chosen)
		if err == nil && each.Kept != nil {
			err = each.Kept.restore(ctx, converted)
		}
		if err != nil {
			return err
		}
		if err := w.write(w.format.batch(converted)); err != nil {
			return err
		}
	}
	return nil
}

func (c fileConverter) remove(ctx context.Context, each Conversion) error {
	if each.Removal == nil {
		return nil
	}
	return c.scan(ctx, each.Marks, each.Removal.Fields, func(columns []arrow.Array, rows []uint32) error {
		matches, err := each.Removal.Matches(columns, len(rows))
		for i, isRemoved := range matches {
			if isRemoved {
				c.part.file.markDeleted(rows[i])
			}
		}
		return err
	})
}

func (c fileConverter) probe(ctx context.Context, each Conversion) (differs bool, err error) {
	if each.Probe == nil || len(each.Probe.Fields) == 0 {
		return each.Probe == nil, nil
	}
	ctx, found := context.WithCancel(ctx)
	defer found()
	err = c.scan(ctx, each.Marks, each.Probe.Fields, func(columns []arrow.Array, rows []uint32) error {
		batchDiffers, err := each.Probe.Differs(columns, len(rows))
		if batchDiffers {
			differs = true
			found()
		}
		return err
	})
	if differs {
		return true, nil
	}
	return false, err
}

// scan delivers the live rows that have some marks. Their columns are by the places of the layout's fields, and nil but for some.
func (c fileConverter) scan(ctx context.Context, marks schema.Marks, places []int, visit rowVisitor) error {
	b, f := c.part.branch, c.part.file
	layout := b.Layout()
	places = slices.Clone(places)
	for name := range maps.Keys(marks) {
		places = append(places, layout.Index(name))
	}
	if len(places) == 0 {
		places = []int{0} // a batch needs some column for its length
	}
	places = slices.Compact(slices.Sorted(slices.Values(places)))
	read := &schema.Layout{}
	for _, place := range places {
		read.Fields = append(read.Fields, layout.Fields[place])
	}
	live := rowRange(0, f.entry.file.Count())
	live.AndNot(f.dead)
	return b.table.storage().readFileRows(ctx, f.entry.file, live, read.Fields, func(columns []arrow.Array, rows []uint32) error {
		if len(marks) > 0 {
			hasMarks, all := marks.Match(read, columns), rows
			rows = nil
			columns = batches.Select(columns, func(row int) bool {
				if hasMarks(row) {
					rows = append(rows, all[row])
				}
				return hasMarks(row)
			})
		}
		if columns == nil {
			return nil
		}
		byPlace := make([]arrow.Array, len(layout.Fields))
		for i, place := range places {
			byPlace[place] = columns[i]
		}
		return visit(byPlace, rows)
	})
}
