package omission

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

var errOverBudget = errors.New("the earlier rows do not fit in memory")

// keyed is one table's changes with each row's key in the target.
type keyed struct {
	cdc.Changes
	keyColumns []arrow.Array
	keys       []keyindex.Key
	// keyless has the rows whose key the target cannot hold.
	keyless map[int]schema.Reject
}

func withKeys(changes cdc.Changes, target Target) (*keyed, error) {
	onlyKeys := slices.Repeat([]bool{true}, len(changes.Ops))
	projected, err := target.Projection.Apply(changes.Rows, changes.Times, onlyKeys)
	if err != nil {
		return nil, err
	}
	columns := target.Rows.Layout().KeyColumns(projected.Columns)
	return &keyed{Changes: changes, keyColumns: columns, keys: keyindex.Append(nil, columns), keyless: projected.Rejects}, nil
}

func (k *keyed) hasMoved(row int) bool { return row > 0 && k.Ops[row-1] == cdc.KeyChangeBefore }

// versions has a row for each of some keys. In a pick, batch 0 is the changes, and the others were found by a Lookup.
type versions map[keyindex.Key]batches.Pick

// filler completes a range of rows. The target has all rows before them.
type filler struct {
	batch     *keyed
	target    Target
	from, to  int
	omissions []cdc.Omission
	// budget is the memory for the rows that it finds, of which they take bytes.
	budget, bytes int64

	// arrays has, for each column that some row omits, one array a batch.
	arrays map[int][]arrow.Array
	// earlier has the version from which each row takes its omitted values.
	earlier    map[int]batches.Pick
	incomplete []cdc.Omission
	// assumed is as in Completed, by row from the first of the range.
	assumed []bool
}

func newFiller(changes *keyed, target Target, from, to int, budget int64) *filler {
	f := &filler{
		batch: changes, target: target, from: from, to: to, omissions: within(changes.Omissions, rowOfOmission, from, to), budget: budget,
		arrays: map[int][]arrow.Array{}, earlier: map[int]batches.Pick{}, assumed: make([]bool, to-from),
	}
	for _, o := range f.omissions {
		for _, column := range o.Columns {
			if f.arrays[column] == nil {
				f.arrays[column] = []arrow.Array{changes.Rows.Column(column)}
			}
		}
	}
	return f
}

// run applies nothing if it fails with errOverBudget.
func (f *filler) run(ctx context.Context) error {
	stored, err := f.lookUp(ctx, f.target.Rows)
	if err != nil {
		return err
	}
	fallbacks, err := f.lookUp(ctx, f.target.Fallback)
	if err != nil {
		return err
	}
	f.trace(stored, fallbacks)
	return f.deliver()
}

// lookUp reads the omitted columns of the rows that the omissions may stand for.
func (f *filler) lookUp(ctx context.Context, rows Rows) (versions, error) {
	found := versions{}
	if rows == nil || len(f.omissions) == 0 {
		return found, nil
	}
	var wanted []batches.Pick
	for _, o := range f.omissions {
		wanted = append(wanted, batches.Pick{Row: int32(o.Row)})
		if f.batch.hasMoved(o.Row) {
			wanted = append(wanted, batches.Pick{Row: int32(o.Row - 1)})
		}
	}
	var probes []lakehouse.Probe
	var fields []schema.FieldID
	for i, field := range rows.Layout().KeyFields() {
		probes = append(probes, lakehouse.Probe{Field: field.ID, Values: batches.GatherColumn(f.batch.keyColumns[i:i+1], wanted)})
		fields = append(fields, field.ID)
	}
	columns, stored := slices.Sorted(maps.Keys(f.arrays)), f.target.Projection.Stored()
	for _, column := range columns {
		fields = append(fields, stored[column].Field.ID)
	}

	for arrays, err := range rows.Lookup(ctx, probes, fields) {
		if err != nil {
			return nil, err
		}
		batch := int32(len(f.arrays[columns[0]]))
		for row, key := range keyindex.Append(nil, arrays[:len(probes)]) {
			found[key] = batches.Pick{Batch: batch, Row: int32(row)}
		}
		for i, column := range columns {
			values, err := stored[column].ToColumn(arrays[len(probes)+i])
			if err != nil {
				return nil, err
			}
			f.arrays[column] = append(f.arrays[column], values)
			f.bytes += batches.ArraySize(values)
		}
		if f.bytes > f.budget && len(f.omissions) > 1 {
			return nil, errOverBudget
		}
	}
	return found, nil
}

// trace follows each key through the range, and so finds the earlier version of each row that omits values.
func (f *filler) trace(latest, fallbacks versions) {
	omissions := f.omissions
	var moved batches.Pick
	var movedExisted bool
	for row := f.from; row < f.to; row++ {
		key, op := f.batch.keys[row], f.batch.Ops[row]
		_, isKeyless := f.batch.keyless[row]
		version, exists := latest[key]
		exists = exists && !isKeyless
		if op.IsOld() {
			moved, movedExisted = version, exists
			if exists && op != cdc.UpdateBefore && !f.target.KeepsDeleted {
				delete(latest, key)
			}
			continue
		}
		// Without an old row, this may be a change of key that was sent twice. The new key then has the row already.
		if f.batch.hasMoved(row) && movedExisted {
			version, exists = moved, true
		}

		isWhole := true
		if len(omissions) > 0 && omissions[0].Row == row {
			fallback, hasFallback := fallbacks[key]
			isWhole = exists || omissions[0].MayBeNew
			switch {
			case exists:
				f.earlier[row] = version
			case hasFallback:
				f.earlier[row], f.assumed[row-f.from] = fallback, !isWhole
			case !isWhole:
				f.incomplete = append(f.incomplete, omissions[0])
			}
			omissions = omissions[1:]
		}
		isRejected := len(within(f.batch.Rows.ConversionErrors, rowOfCellError, row, row+1)) > 0
		switch {
		case isKeyless:
		case isWhole && !isRejected:
			latest[key] = batches.Pick{Row: int32(row)}
		default:
			delete(latest, key)
		}
	}
}

// pickValues returns where each row of the range has its value of a column from.
func (f *filler) pickValues(column int) []batches.Pick {
	picks, own := ownValues(f.from, f.to), f.batch.Rows.Column(column)
	for _, o := range f.omissions {
		version, exists := f.earlier[o.Row]
		if _, isOmitted := slices.BinarySearch(o.Columns, column); !exists || !isOmitted {
			continue
		}
		if version.Batch == 0 { // a row of the range, which may have omitted the value too
			version = picks[int(version.Row)-f.from]
		}
		picks[o.Row-f.from] = version
		if hasOldRow(f.batch.Ops, o.Row) && own.IsNull(o.Row-1) {
			picks[o.Row-1-f.from] = version
		}
	}
	return picks
}

// deliver makes the completed rows a few at a time, since one large value may go into many of them.
func (f *filler) deliver() error {
	picks := map[int][]batches.Pick{}
	for column := range f.arrays {
		picks[column] = f.pickValues(column)
	}
	start, bytes := f.from, int64(0)
	for end := f.from + 1; end <= f.to; end++ {
		for column, arrays := range f.arrays {
			pick := picks[column][end-1-f.from]
			bytes += valueSize(arrays[pick.Batch], int(pick.Row))
		}
		if end < f.to && (bytes < f.budget/4 || hasOldRow(f.batch.Ops, end)) {
			continue
		}
		if err := f.target.Apply(f.completed(picks, start, end)); err != nil {
			return err
		}
		start, bytes = end, 0
	}
	return nil
}

// completed returns a part of the range, given the picks of each omitted column.
func (f *filler) completed(picks map[int][]batches.Pick, start, end int) Completed {
	all := f.batch.Changes
	all.Omissions = f.incomplete
	part := Completed{Changes: cdc.Changes{Table: f.batch.Table}, Assumed: f.assumed[start-f.from : end-f.from]}
	appendRows(&part.Changes, all, start, end)
	columns, own := slices.Clone(f.batch.Rows.Columns()), ownValues(start, end)
	for i := range columns {
		if arrays, isOmitted := f.arrays[i]; isOmitted {
			columns[i] = batches.GatherColumn(arrays, picks[i][start-f.from:end-f.from])
		} else if end-start < len(f.batch.Ops) {
			columns[i] = batches.GatherColumn(columns[i:i+1], own)
		}
	}
	part.Rows.RecordBatch = array.NewRecordBatch(f.batch.Rows.Schema(), columns, int64(end-start))
	return part
}

func ownValues(from, to int) []batches.Pick {
	picks := make([]batches.Pick, to-from)
	for i := range picks {
		picks[i].Row = int32(from + i)
	}
	return picks
}

// valueSize returns about the bytes of one value.
func valueSize(values arrow.Array, row int) int64 {
	const fixed = 8
	size := int64(fixed)
	switch values := values.(type) {
	case array.BinaryLike:
		size += int64(values.ValueLen(row))
	case *array.List:
		for item, end := values.ValueOffsets(row); item < end; item++ {
			size += valueSize(values.ListValues(), int(item))
		}
	}
	return size
}
