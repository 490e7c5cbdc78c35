package lakehouse

import (
	"context"
	"math"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// KeptField is one field of a branch's former rows. A Conversion gives its values to the new rows that have the same keys.
type KeptField struct {
	// mu guards the view, in which a look-up notes what it has read.
	mu   sync.Mutex
	view *Branch
	// key and field are the view's. keyPlaces and place are where the new layout has them.
	key       []schema.Field
	field     schema.Field
	keyPlaces []int
	place     int
}

// KeepField returns the present values of a field, whatever becomes of the rows. It returns nil unless the next layout has that field and the same key.
func (b *Branch) KeepField(ctx context.Context, name string, next *schema.Layout) (*KeptField, error) {
	layout := b.Layout()
	isKept := func(name string) bool {
		if layout.Index(name) < 0 || next.Index(name) < 0 {
			return false
		}
		from, to := layout.Field(name).Type, next.Field(name).Type
		return from == to || from == schema.Int.Type() && to == schema.Long.Type()
	}
	isSameKey := layout.Mode == schema.Upsert && next.Mode == schema.Upsert && slices.Equal(layout.Key, next.Key)
	if !isSameKey || !isKept(name) || slices.ContainsFunc(layout.Key, func(column string) bool { return !isKept(column) }) {
		return nil, nil
	}
	rows, err := b.FreezeRows(ctx)
	if err != nil {
		return nil, err
	}
	for i, f := range rows.view.files.data {
		own := &dataFile{entry: f.entry, span: f.span, deletes: slices.Clone(f.deletes)}
		if f.dead != nil {
			own.dead = f.dead.Clone()
		}
		rows.view.files.data[i] = own
	}
	k := &KeptField{view: rows.view, key: layout.KeyFields(), field: layout.Field(name), place: next.Index(name)}
	for _, field := range k.key {
		k.keyPlaces = append(k.keyPlaces, next.Index(field.Name))
	}
	return k, nil
}

// restore changes the field in some rows of the new layout. A row whose key is new keeps its own value.
func (k *KeptField) restore(ctx context.Context, columns []arrow.Array) error {
	var probes []Probe
	var keys []arrow.Array
	var want []schema.FieldID
	for i, field := range k.key {
		values := columns[k.keyPlaces[i]]
		if longs, isLong := values.(*array.Int64); isLong && field.Type == schema.Int.Type() {
			values = narrow(longs)
		}
		probes, keys, want = append(probes, Probe{Field: field.ID, Values: values}), append(keys, values), append(want, field.ID)
	}
	rowOf, picks := map[keyindex.Key]int{}, make([]batches.Pick, keys[0].Len())
	for row, key := range keyindex.Append(nil, keys) {
		rowOf[key], picks[row] = row, batches.Pick{Row: int32(row)}
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	sources := []arrow.Array{columns[k.place]}
	for found, err := range k.view.Lookup(ctx, probes, append(want, k.field.ID)) {
		if err != nil {
			return err
		}
		for i, key := range keyindex.Append(nil, found[:len(keys)]) {
			picks[rowOf[key]] = batches.Pick{Batch: int32(len(sources)), Row: int32(i)}
		}
		sources = append(sources, found[len(keys)])
	}
	columns[k.place] = batches.GatherColumn(sources, picks)
	return nil
}

// narrow has NULL for the values that an int cannot hold.
func narrow(longs *array.Int64) arrow.Array {
	ints := array.NewInt32Builder(memory.DefaultAllocator)
	for _, value := range longs.Int64Values() {
		if value < math.MinInt32 || value > math.MaxInt32 {
			ints.AppendNull()
		} else {
			ints.Append(int32(value))
		}
	}
	return ints.NewArray()
}

// close removes the indexes that the look-ups have built.
func (k *KeptField) close() {
	for _, f := range k.view.files.data {
		f.dropIndex()
	}
}
