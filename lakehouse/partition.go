package lakehouse

import (
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"

	"lakesync/lakehouse/batches"
)

// partition is one partition's values, by field id, and its waiting rows.
type partition struct {
	id string
	// hash is as a partitionSpool sorts by it.
	hash   uint64
	values map[int]any
	rows   []batches.Pick
}

func (w *rowWriter) assignPartitions(batch arrow.RecordBatch) {
	fields := partitionFields(w.format.spec)
	sources := make([]arrow.Array, len(fields))
	for i, p := range w.format.layout.Partition {
		sources[i] = batch.Column(w.format.layout.Index(p.Column))
	}
	results := make([]iceberg.Optional[iceberg.Literal], len(fields))
	var id []byte
	for row := range int(batch.NumRows()) {
		id = id[:0]
		for i, field := range fields {
			results[i] = field.Transform.Apply(literalAt(sources[i], row))
			if n, isInt := results[i].Val.(iceberg.Int32Literal); isInt && results[i].Valid { // as buckets, months and hours are
				id = strconv.AppendInt(id, int64(n), 10)
			} else if results[i].Valid {
				value, _ := results[i].Val.MarshalBinary() // cannot fail for the types that we write
				id = append(append(strconv.AppendInt(id, int64(len(value)), 10), ':'), value...)
			}
			id = append(id, ',')
		}
		p := w.last
		if p == nil || p.id != string(id) {
			p = w.partitions[string(id)]
			w.runs++
		}
		if p == nil {
			p = &partition{id: string(id), hash: hashOfPartition(string(id)), values: map[int]any{}}
			for i, field := range fields {
				p.values[field.FieldID] = nil
				if results[i].Valid {
					p.values[field.FieldID] = results[i].Val.Any()
				}
			}
			w.partitions[p.id] = p
		}
		w.last = p
		p.rows = append(p.rows, batches.Pick{Batch: int32(len(w.waiting)), Row: int32(row)})
	}
}

// literalAt copies a value out, so that a partition does not pin its batch.
func literalAt(column arrow.Array, row int) iceberg.Optional[iceberg.Literal] {
	if column.IsNull(row) {
		return iceberg.Optional[iceberg.Literal]{}
	}
	var value iceberg.Literal
	switch c := column.(type) {
	case *array.Boolean:
		value = iceberg.BoolLiteral(c.Value(row))
	case *array.Int32:
		value = iceberg.Int32Literal(c.Value(row))
	case *array.Int64:
		value = iceberg.Int64Literal(c.Value(row))
	case *array.Float32:
		value = iceberg.Float32Literal(c.Value(row))
	case *array.Float64:
		value = iceberg.Float64Literal(c.Value(row))
	case *array.Decimal128:
		value = iceberg.DecimalLiteral{Val: c.Value(row), Scale: int(c.DataType().(*arrow.Decimal128Type).Scale)}
	case *array.Date32:
		value = iceberg.DateLiteral(c.Value(row))
	case *array.Time64:
		value = iceberg.TimeLiteral(c.Value(row))
	case *array.Timestamp:
		value = iceberg.TimestampLiteral(c.Value(row))
	case *array.String:
		value = iceberg.StringLiteral(strings.Clone(c.Value(row)))
	case *array.Binary:
		value = iceberg.BinaryLiteral(c.ValueString(row))
	}
	return iceberg.Optional[iceberg.Literal]{Val: value, Valid: true}
}
