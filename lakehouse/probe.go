package lakehouse

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// Probe is the values that one field is searched for.
type Probe struct {
	Field schema.FieldID
	// Values are of the field's type. All probes of a call have one length, and row i of them is one wanted tuple.
	Values arrow.Array
	// Collation is nil if only identical values match. It is only for string fields.
	Collation schema.Collation
}

// tuples is what a Lookup searches for. It is immutable.
type tuples struct {
	fields     []schema.Field
	collations []schema.Collation
	// name stands for the fields and their collations in the names of indexes.
	name string

	keys   []keyindex.Key  // sorted and distinct
	hashes []keyindex.Hash // of each key
	// digest is the same only for the same keys.
	digest [sha256.Size]byte
	// values has each field's sorted values, or nil where a collation makes bounds useless.
	values [][]keyindex.Key
	// texts has the same in full for a field of text. A key sorts by only eight bytes, which all of a column's values may share.
	texts [][]string
}

func newTuples(layout *schema.Layout, by []Probe) (*tuples, error) {
	if len(by) == 0 {
		return nil, errors.New("no field to search by")
	}
	t := &tuples{}
	var columns []arrow.Array
	var identity []byte
	for _, probe := range by {
		field, err := probe.field(layout, by[0].Values.Len())
		if err != nil {
			return nil, err
		}
		// After a crash, the id of a field that was never committed goes to another field.
		identity = fmt.Appendf(identity, "%d %q ", field.ID, field.Initial)
		if probe.Collation != nil {
			identity = fmt.Appendf(identity, "%q ", probe.Collation.ID())
		}
		t.fields, t.collations = append(t.fields, field), append(t.collations, probe.Collation)
		columns = append(columns, probe.Values)
	}
	t.name = fmt.Sprintf("%.8x", sha256.Sum256(identity))

	collated, err := t.collate(columns)
	if err != nil {
		return nil, err
	}
	t.keys = distinctWithoutNulls(keyindex.Append(nil, collated), columns)
	t.hashes = make([]keyindex.Hash, len(t.keys))
	for i, key := range t.keys {
		t.hashes[i] = key.Hash()
	}
	t.digest = sha256.Sum256(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(t.keys))), len(t.keys)*int(unsafe.Sizeof(keyindex.Key{}))))
	t.values, t.texts = make([][]keyindex.Key, len(by)), make([][]string, len(by))
	for i := range by {
		if texts, isText := columns[i].(*array.String); isText && t.collations[i] == nil {
			for row := range texts.Len() {
				t.texts[i] = append(t.texts[i], texts.Value(row))
			}
			slices.Sort(t.texts[i])
		}
		switch {
		case t.collations[i] != nil:
		case i == 0:
			t.values[i] = t.keys
		default:
			t.values[i] = distinctWithoutNulls(keyindex.Append(nil, columns[i:i+1]), columns)
		}
	}
	return t, nil
}

// field returns the probe's field, having checked that the probe suits it and has so many values.
func (p Probe) field(layout *schema.Layout, length int) (schema.Field, error) {
	fields, err := fieldsOf(layout, []schema.FieldID{p.Field})
	if err != nil {
		return schema.Field{}, err
	}
	field := fields[0]
	switch {
	case p.Values.Len() != length:
		return field, fmt.Errorf("%d values for the column %s, and %d for the first", p.Values.Len(), field.Name, length)
	case p.Collation != nil && field.Type.Kind != schema.String:
		return field, fmt.Errorf("a collation for the column %s, which is of type %s", field.Name, field.Type)
	}
	return field, checkType(field, p.Values)
}

func checkType(field schema.Field, values arrow.Array) error {
	if !arrow.TypeEqual(values.DataType(), field.Type.Arrow()) {
		return fmt.Errorf("values of type %s for the column %s, which is of type %s", values.DataType(), field.Name, field.Type)
	}
	return nil
}

func fieldsOf(layout *schema.Layout, ids []schema.FieldID) ([]schema.Field, error) {
	fields := make([]schema.Field, len(ids))
	for i, id := range ids {
		place := placeOf(layout.Fields, id)
		if place < 0 {
			return nil, fmt.Errorf("no column has the id %d", id)
		}
		fields[i] = layout.Fields[place]
	}
	return fields, nil
}

func placeOf(fields []schema.Field, id schema.FieldID) int {
	return slices.IndexFunc(fields, func(f schema.Field) bool { return f.ID == id })
}

// pick returns the columns of some fields, given those of all.
func pick(some, all []schema.Field, columns []arrow.Array) []arrow.Array {
	picked := make([]arrow.Array, len(some))
	for i, field := range some {
		picked[i] = columns[placeOf(all, field.ID)]
	}
	return picked
}

// distinctWithoutNulls sorts the keys of the rows that have no NULL in any column.
func distinctWithoutNulls(keys []keyindex.Key, columns []arrow.Array) []keyindex.Key {
	entries := make([]keyindex.Entry, 0, len(keys))
	for row, key := range keys {
		if !slices.ContainsFunc(columns, func(c arrow.Array) bool { return c.IsNull(row) }) {
			entries = append(entries, keyindex.Entry{Key: key})
		}
	}
	return deleteKeysOf(keyindex.Sorted(entries), false).keys
}

// collate takes one array per field, and returns arrays in which only identical values match.
func (t *tuples) collate(columns []arrow.Array) (_ []arrow.Array, err error) {
	columns = slices.Clone(columns)
	for i, collation := range t.collations {
		if collation == nil {
			continue
		}
		columns[i], err = collation.Keys(columns[i].(*array.String))
		if err != nil {
			return nil, fmt.Errorf("compare the values of %s: %w", t.fields[i].Name, err)
		}
	}
	return columns, nil
}

// matcher returns the test of whether a row has one of the tuples, given one array per field.
func (t *tuples) matcher(columns []arrow.Array) (func(row int) bool, error) {
	collated, err := t.collate(columns)
	if err != nil {
		return nil, err
	}
	keys := keyindex.Append(nil, collated)
	next := 0
	return func(row int) bool {
		// Rows that are in the order of their keys often match one of the next few tuples.
		const nearby = 16
		low, high := 0, len(t.keys)
		if end := next + nearby; end < high && keyindex.Compare(t.keys[next], keys[row]) <= 0 && keyindex.Compare(keys[row], t.keys[end]) < 0 {
			low, high = next, end
		}
		place, found := slices.BinarySearchFunc(t.keys[low:high], keys[row], keyindex.Compare)
		next = max(low+place-1, 0)
		return found
	}, nil
}

// within returns the hashes of the tuples that some rows may have, given the bounds of each field in them.
func (t *tuples) within(bounds func(schema.Field) keyindex.Span) []keyindex.Hash {
	hashes := t.hashes
	for i, values := range t.values {
		if values == nil {
			continue
		}
		field := t.fields[i]
		field.Required = true // a NULL matches nothing, so the span need not hold it
		start, inside := bounds(field).Within(values)
		if len(inside) == 0 {
			return nil
		}
		if i == 0 {
			hashes = hashes[start : start+len(inside)]
		}
	}
	return hashes
}

// textRange is the bounds of a field of text in some rows.
type textRange struct{ low, high string }

// mayBeAmong reports whether some rows may have one of the tuples, given the ranges of some fields in them.
func (t *tuples) mayBeAmong(ranges map[schema.FieldID]textRange) bool {
	for i, texts := range t.texts {
		if r, isKnown := ranges[t.fields[i].ID]; isKnown && texts != nil {
			if first, _ := slices.BinarySearch(texts, r.low); first == len(texts) || texts[first] > r.high {
				return false
			}
		}
	}
	return true
}
