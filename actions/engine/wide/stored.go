package wide

import (
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/lakehouse"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
	"lakesync/schema/join"
)

// storedRows reads a wide table's own rows.
type storedRows struct{ input }

func storedIn(branch *lakehouse.Branch) storedRows {
	layout := branch.Layout()
	t := &join.Table{Key: make([]join.KeyField, len(layout.Key)), Fields: layout.KeyFields()}
	t.Fields = append(t.Fields, slices.DeleteFunc(slices.Clone(layout.Fields), func(f schema.Field) bool { return slices.Contains(layout.Key, f.Name) })...)
	for _, field := range t.Fields {
		t.Places = append(t.Places, layout.Index(field.Name))
	}
	return storedRows{input{t, branch}}
}

// find returns the rows of some keys, and those of the keys that have several.
func (s storedRows) find(ctx context.Context, key []arrow.Array) (rows joined, repeated []keyindex.Key, err error) {
	f := newFinder(s.input, nil)
	stored, err := f.find(ctx, key, nil)
	if err != nil {
		return rows, nil, err
	}
	copy(stored.columns, key)
	rows = joined{columns: make([]arrow.Array, len(s.Fields)), isPresent: stored.exists}
	for i, place := range s.Places {
		rows.columns[place] = stored.columns[i]
	}
	return rows, f.repeated, nil
}
