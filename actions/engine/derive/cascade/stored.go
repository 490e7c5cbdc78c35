package cascade

import (
	"context"
	"iter"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/lakehouse"
	"lakesync/schema"
)

// Stored is a source table's rows in a branch, which may have those of other shards too.
type Stored struct {
	Table      *schema.Table
	Branch     *lakehouse.Branch
	Projection *schema.Projection
}

// Rows returns nil if the branch cannot tell apart values by which a cascade finds a row.
func (s Stored) Rows() Rows {
	identity := s.Projection.Identity()
	for i, column := range s.Projection.Stored() {
		if column.IsLossless() {
			continue
		}
		if identity[i] || slices.ContainsFunc(s.Table.OwnForeignKeys(), func(key schema.ForeignKey) bool { return slices.Contains(key.Columns, column.Column.Name) }) {
			return nil
		}
	}
	return s
}

// Identity implements Rows.
func (s Stored) Identity() (columns []bool, repeats bool) {
	return s.Projection.Identity(), s.Branch.Layout().Mode == schema.Multiset
}

// Lookup implements Rows.
func (s Stored) Lookup(ctx context.Context, key schema.ForeignKey, tuples []arrow.Array, want []bool) iter.Seq2[schema.Rows, error] {
	stored := s.Projection.Stored()
	var probes []lakehouse.Probe
	for i, name := range key.Columns {
		column := stored[s.Table.Column(name)]
		values, err := column.ToField(tuples[i])
		if err != nil {
			return func(yield func(schema.Rows, error) bool) { yield(schema.Rows{}, err) }
		}
		probe := lakehouse.Probe{Field: column.Field.ID, Values: values}
		if i < len(key.Collations) {
			probe.Collation = key.Collations[i]
		}
		probes = append(probes, probe)
	}
	layout, marks := s.Branch.Layout(), s.Projection.Marks()
	for _, name := range layout.Key {
		if mark, isMark := marks[name]; isMark {
			values := array.NewStringBuilder(memory.DefaultAllocator)
			values.AppendValues(slices.Repeat([]string{mark}, tuples[0].Len()), nil)
			probes = append(probes, lakehouse.Probe{Field: layout.Field(name).ID, Values: values.NewArray()})
		}
	}
	return s.asSourceRows(s.Branch.Lookup(ctx, probes, s.fieldsOf(want)), want)
}

// fieldsOf returns the fields of the marked columns.
func (s Stored) fieldsOf(columns []bool) (fields []schema.FieldID) {
	for i, column := range s.Projection.Stored() {
		if columns[i] {
			fields = append(fields, column.Field.ID)
		}
	}
	return fields
}

// asSourceRows converts batches that have the fields of the marked columns. The other columns are NULL.
func (s Stored) asSourceRows(found iter.Seq2[[]arrow.Array, error], columns []bool) iter.Seq2[schema.Rows, error] {
	return func(yield func(schema.Rows, error) bool) {
		for fields, err := range found {
			var rows schema.Rows
			if err == nil {
				rows, err = s.sourceRows(fields, columns)
			}
			if !yield(rows, err) || err != nil {
				return
			}
		}
	}
}

func (s Stored) sourceRows(fields []arrow.Array, columns []bool) (rows schema.Rows, err error) {
	count, arrays := fields[0].Len(), make([]arrow.Array, len(columns))
	for i, column := range s.Projection.Stored() {
		if !columns[i] {
			arrays[i] = array.MakeArrayOfNull(memory.DefaultAllocator, column.Column.Type.Arrow(), count)
			continue
		}
		arrays[i], err = column.ToColumn(fields[0])
		if err != nil {
			return rows, err
		}
		fields = fields[1:]
	}
	return schema.Rows{RecordBatch: array.NewRecordBatch(s.Table.Arrow(), arrays, int64(count))}, nil
}
