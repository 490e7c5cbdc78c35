package wide

import (
	"context"
	"iter"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema/join"
)

// input is a table of a query, with the branch that has its rows.
type input struct {
	*join.Table
	branch *lakehouse.Branch
}

// keysOf takes one array for each field of the key, or more, and returns the same key for the rows that match each other.
func (in input) keysOf(columns []arrow.Array) (_ []keyindex.Key, err error) {
	columns = slices.Clone(columns[:len(in.Key)])
	for i, key := range in.Key {
		if key.Collation == nil {
			continue
		}
		if columns[i], err = key.Collation.Keys(columns[i].(*array.String)); err != nil {
			return nil, err
		}
	}
	return keyindex.Append(nil, columns), nil
}

// probes returns the search for some keys.
func (in input) probes(key []arrow.Array) (probes []lakehouse.Probe) {
	for i, field := range in.Key {
		probes = append(probes, lakehouse.Probe{Field: in.Fields[i].ID, Values: key[i], Collation: field.Collation})
	}
	return probes
}

// finder finds the rows of one input by their keys, and keeps those that it has read.
type finder struct {
	input
	rows  rowSet
	index *rowIndex
	// asked has the keys that have been looked up. It is nil once the finder has all rows, and may then be used by several goroutines.
	asked map[keyindex.Key]struct{}
	// repeated has the keys of which it has met several rows.
	repeated []keyindex.Key
	// turn is set where several goroutines have finders. It is held during a look-up, since a branch serves one at a time.
	turn chan struct{}
	// past has the rows that have changed in a step. It is nil outside one. pastBatch is their batch in rows.
	past      *timeline
	pastBatch int32
}

func newFinder(in input, past *timeline) *finder {
	f := &finder{input: in, rows: newRowSet(in.Fields), index: newRowIndex(0), asked: map[keyindex.Key]struct{}{}, past: past}
	if past != nil {
		f.pastBatch = f.rows.add(past.columns)
	}
	return f
}

// add takes rows as the input has them now.
func (f *finder) add(columns []arrow.Array) error {
	keys, err := f.keysOf(columns)
	batch := f.rows.add(columns)
	for row, key := range keys {
		if !f.index.put(key, batches.Pick{Batch: batch, Row: int32(row)}) {
			f.repeated = append(f.repeated, key)
		}
	}
	return err
}

func (f *finder) addAll(rows iter.Seq2[[]arrow.Array, error]) error {
	for columns, err := range rows {
		if err == nil {
			err = f.add(columns)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// fetch looks up those of some keys that are wanted and new.
func (f *finder) fetch(ctx context.Context, columns []arrow.Array, keys []keyindex.Key, isWanted []bool) error {
	missing := batches.Select(columns, func(row int) bool {
		key := keys[row]
		if _, isAsked := f.asked[key]; isAsked || !isWanted[row] || f.past.has(key) || f.index.get(key) != noRow {
			return false
		}
		f.asked[key] = struct{}{}
		return true
	})
	if missing == nil {
		return nil
	}
	if f.turn != nil {
		f.turn <- struct{}{}
		defer func() { <-f.turn }()
	}
	return f.addAll(f.branch.Lookup(ctx, f.probes(missing), f.FieldIDs()))
}

// found is what a finder has for some keys, row by row.
type found struct {
	// columns has one array for each of the table's Fields, with NULL where it has no row.
	columns []arrow.Array
	exists  []bool
	// keys is nil for rows that were not looked for by their keys.
	keys []keyindex.Key
	// spans tells from when until when each row was as it is here. It is nil where no row has changed.
	spans []interval
}

// find takes one array for each field of the key. at has the moment of each row, and is nil outside a step.
func (f *finder) find(ctx context.Context, key []arrow.Array, at []moment) (out found, err error) {
	if out.keys, err = f.keysOf(key); err != nil {
		return out, err
	}
	out.exists = make([]bool, len(out.keys))
	for row := range out.exists {
		out.exists[row] = !hasNull(key, row)
	}
	if f.asked != nil {
		if err := f.fetch(ctx, key, out.keys, out.exists); err != nil {
			return out, err
		}
	}
	picks := make([]batches.Pick, len(out.keys))
	if f.past != nil {
		out.spans = slices.Repeat([]interval{always}, len(picks))
	}
	for row, key := range out.keys {
		switch {
		case !out.exists[row]:
		case f.past.has(key):
			var place int32
			if place, out.spans[row] = f.past.versionAt(key, at[row]); place != deleted {
				picks[row] = batches.Pick{Batch: f.pastBatch, Row: place}
			}
		default:
			picks[row] = f.index.get(key)
		}
		out.exists[row] = picks[row] != noRow
	}
	out.columns = f.rows.gather(picks)
	return out, nil
}

// asFound takes rows that have been read from a table.
func asFound(columns []arrow.Array) found {
	return found{columns: columns, exists: slices.Repeat([]bool{true}, columns[0].Len())}
}
