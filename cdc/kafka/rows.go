package kafka

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/twmb/franz-go/pkg/kgo"

	"lakesync/cdc"
	"lakesync/cdc/kafka/formats"
	"lakesync/schema"
)

// rows gathers the changes of one table from messages that declare the same types.
// They are built in those types, and widened to the table's at the end.
type rows struct {
	*table
	interest cdc.Interest
	metadata []Metadata
	types    *formats.Types
	// columns leaves out the metadata. covered tells for each whether the table's type holds its values.
	columns []formats.Column
	covered []bool
	// dropped tells for each whether the messages declare their columns, and not this one.
	dropped []bool
	// outgrown means that the types declare more than the table has.
	outgrown bool
	// key is the last that was found to be the table's.
	key []string

	builders      []array.Builder // nil while there are no rows
	changes       cdc.Changes
	before, after []formats.Value
	// omitted has the places of the last omission, which the next one mostly shares.
	omitted []int
	// lastRows and lastTextBytes are the size of the last batch, which the next one mostly shares.
	lastRows      int
	lastTextBytes []int
}

func newRows(t *table, interest cdc.Interest, metadata []Metadata, types *formats.Types) *rows {
	r := &rows{table: t, interest: interest, metadata: metadata, types: types}
	own := t.described.Columns[:len(t.described.Columns)-len(metadata)]
	for _, wanted := range own {
		c, declared := types.Column(wanted.Name)
		c = *c.For(wanted.Type, nil)
		widest, _ := schema.WidestOfColumn(wanted.Type, c.Type)
		r.columns, r.covered = append(r.columns, c), append(r.covered, widest == wanted.Type)
		r.dropped = append(r.dropped, !declared && types != nil && len(types.Columns) > 0)
		r.outgrown = r.outgrown || declared && widest != wanted.Type
	}
	r.outgrown = r.outgrown || types != nil && slices.ContainsFunc(types.Columns, func(c formats.Column) bool {
		_, known := t.places[t.fold(c.Name)]
		return !known
	})
	r.before, r.after = make([]formats.Value, len(own)), make([]formats.Value, len(own))
	r.lastTextBytes = make([]int, len(own)+len(metadata))
	return r
}

// spread puts each value of a row in its column's place, and reports whether the table covers them all.
func (r *rows) spread(row formats.Row, into []formats.Value) bool {
	clear(into)
	place := -1
	for _, f := range row {
		// The fields mostly come in the order of the columns.
		place++
		if place >= len(r.columns) || r.columns[place].Name != string(f.Name) {
			var known bool
			place, known = r.places[r.fold(string(f.Name))]
			if !known {
				return false
			} else if place == leftOut {
				continue
			}
		}
		into[place] = f.Value
		if !f.Value.IsNull() && (!r.covered[place] || !r.columns[place].Holds(r.described.Columns[place].Type, f.Value)) {
			return false
		}
	}
	return true
}

// covers reports whether the table has a place for all that a message says.
func (r *rows) covers(m *formats.Message) bool {
	if !r.interest.Fitting && !slices.Equal(m.Key, r.key) {
		if key := r.definition.keyAmong(m.Key, r.fold); key != nil && !slices.Equal(key, r.definition.Key) {
			return false
		}
		r.key = m.Key
	}
	for _, change := range m.Changes {
		if !r.spread(change.Before, r.before) || !r.spread(change.After, r.after) {
			return false
		}
	}
	isNews := r.definition.Provisional || m.Unwrapped && !r.definition.Unwrapped
	return !r.outgrown && (!isNews || r.interest.Fitting)
}

// anyInIdentity reports whether a column that the target's key depends on meets a condition.
func (r *rows) anyInIdentity(meets func(place int) bool) bool {
	for place := range r.columns {
		if r.interest.Identity[place] && meets(place) {
			return true
		}
	}
	return false
}

var errNoOldRow = errors.New("it is an update without the old row, which a table without a key needs")

// add takes a message for which covers was last called.
func (r *rows) add(m *formats.Message, record *kgo.Record, commit func() cdc.Position) error {
	isMultiset := func() bool {
		return len(r.definition.Key) == 0 && !slices.Contains(r.interest.Identity[:len(r.columns)], false)
	}
	micros := 1000 * cmp.Or(m.Millis, max(record.Timestamp.UnixMilli(), 0))
	put := func(op cdc.Op, values []formats.Value) {
		r.put(op, values, record, micros)
		if r.interest.Commits {
			r.changes.Commits = append(r.changes.Commits, commit())
		}
	}
	for _, change := range m.Changes {
		if len(m.Changes) > 1 {
			r.spread(change.Before, r.before)
			r.spread(change.After, r.after)
		}
		r.complete(m)
		switch {
		case change.Op == cdc.Delete:
			put(cdc.Delete, r.before)
			continue
		case change.Op == cdc.Insert:
		case change.Before == nil && isMultiset():
			return errNoOldRow
		case isMultiset(), r.anyInIdentity(func(place int) bool { return r.before[place] != nil && !bytes.Equal(r.before[place], r.after[place]) }):
			for place, value := range r.before { // an image of the changed fields alone
				if value == nil && r.interest.Identity[place] {
					r.before[place] = r.after[place]
				}
			}
			put(cdc.KeyChangeBefore, r.before)
		case r.interest.OldRows && change.Before != nil:
			put(cdc.UpdateBefore, r.before)
		case r.interest.OldRows: // the key is all that is known of it
			for place, value := range r.after {
				if r.interest.Identity[place] {
					r.before[place] = value
				}
			}
			put(cdc.UpdateBefore, r.before)
		}
		r.noteOmission(m, change.Op)
		put(change.Op, r.after)
	}
	return nil
}

// isLeftOut reports whether the new row of an update does not tell a value.
func (r *rows) isLeftOut(m *formats.Message, place int) bool {
	value := r.after[place]
	return value.IsUnavailable() || value == nil && m.Absent != formats.Null && !r.dropped[place]
}

// complete gives the new row the values that it lacks and the old row has. That is not for placeholders:
// beside one, Debezium's old row may have a made-up value, such as an empty text.
func (r *rows) complete(m *formats.Message) {
	for place, old := range r.before {
		if old.IsUnavailable() {
			r.before[place] = nil
		} else if !old.IsNull() && r.after[place] == nil && r.isLeftOut(m, place) {
			r.after[place] = old
		}
	}
}

// noteOmission lists the values that the new row, which is put next, still lacks.
func (r *rows) noteOmission(m *formats.Message, op cdc.Op) {
	var buffer [64]int
	places, mayBeNew := buffer[:0], m.Absent != formats.Kept || op == cdc.Insert
	for place, value := range r.after {
		if value.IsUnavailable() {
			places, mayBeNew = append(places, place), false
		} else if (op == cdc.Update || m.Upsert) && r.isLeftOut(m, place) {
			places = append(places, place)
		}
	}
	if len(places) == 0 {
		return
	}
	if !slices.Equal(places, r.omitted) {
		r.omitted = slices.Clone(places)
	}
	r.changes.Omissions = append(r.changes.Omissions, cdc.Omission{Row: len(r.changes.Ops), Columns: r.omitted, MayBeNew: mayBeNew})
}

// begin makes builders with room for a little more than the last batch, so that they seldom have to grow.
func (r *rows) begin() {
	for _, c := range r.columns {
		r.builders = append(r.builders, array.NewBuilder(memory.DefaultAllocator, c.Type.Arrow()))
	}
	for _, m := range r.metadata {
		r.builders = append(r.builders, array.NewBuilder(memory.DefaultAllocator, metadataKinds[m].Type().Arrow()))
	}
	ample := func(last int) int { return last + last/16 }
	for place, out := range r.builders {
		out.Resize(ample(r.lastRows))
		if texts, isText := out.(*array.StringBuilder); isText {
			texts.ReserveData(ample(r.lastTextBytes[place]))
		}
	}
	r.changes.Ops, r.changes.Times = make([]cdc.Op, 0, ample(r.lastRows)), make([]int64, 0, ample(r.lastRows))
}

func (r *rows) put(op cdc.Op, values []formats.Value, record *kgo.Record, micros int64) {
	if r.builders == nil {
		r.begin()
	}
	c := &r.changes
	for place, value := range values {
		if out := r.builders[place]; value.IsNull() || op.IsOld() && !r.interest.OldRows && !r.interest.Identity[place] {
			out.AppendNull()
		} else if err := r.columns[place].Append(out, value); formats.IsReplaced(err) {
			c.Rows.Nulled = append(c.Rows.Nulled, schema.ConversionError{Row: len(c.Ops), Column: place, Value: string(value.Text()), Err: err})
		} else if err != nil {
			out.AppendNull()
			c.Rows.ConversionErrors = append(c.Rows.ConversionErrors, schema.ConversionError{Row: len(c.Ops), Column: place, Value: string(value.Text()), Err: fmt.Errorf("%s: %w", locate(record), err)})
		}
	}
	for i, m := range r.metadata {
		appendMetadata(r.builders[len(values)+i], m, record)
	}
	c.Ops, c.Times = append(c.Ops, op), append(c.Times, micros)
}

func locate(record *kgo.Record) string {
	return fmt.Sprintf("topic %s, partition %d, offset %d", record.Topic, record.Partition, record.Offset)
}

var timestampTypes = map[int8]string{-1: "NoTimestampType", 0: "CreateTime", 1: "LogAppendTime"}

func appendMetadata(out array.Builder, m Metadata, record *kgo.Record) {
	switch out := out.(type) {
	case *array.Int32Builder:
		out.Append(record.Partition)
	case *array.Int64Builder:
		out.Append(record.Offset)
	case *array.TimestampBuilder:
		out.Append(arrow.Timestamp(record.Timestamp.UnixMicro()))
	case *array.StringBuilder:
		if m == "topic" {
			out.Append(record.Topic)
		} else {
			out.Append(timestampTypes[record.Attrs.TimestampType()])
		}
	}
}

// finish returns the changes so far, in the table's types, and begins anew.
func (r *rows) finish() cdc.Changes {
	c, columns := r.changes, make([]arrow.Array, len(r.builders))
	r.lastRows = len(c.Ops)
	for place, out := range r.builders {
		if texts, isText := out.(*array.StringBuilder); isText {
			r.lastTextBytes[place] = texts.DataLen()
		}
		columns[place] = out.NewArray()
		if place >= len(r.columns) {
			continue
		}
		var cellErrors []schema.ConversionError
		columns[place], cellErrors = schema.Widen(columns[place], r.columns[place].Type, r.described.Columns[place].Type)
		for _, cellError := range cellErrors {
			cellError.Column = place
			c.Rows.ConversionErrors = append(c.Rows.ConversionErrors, cellError)
		}
	}
	slices.SortStableFunc(c.Rows.ConversionErrors, func(a, b schema.ConversionError) int { return a.Row - b.Row })
	c.Table, c.Rows.RecordBatch = r.described.Name, array.NewRecordBatch(r.described.Arrow(), columns, int64(len(c.Ops)))
	r.builders, r.changes = nil, cdc.Changes{}
	clear(r.before) // they are parts of a whole fetch
	clear(r.after)
	return c
}
