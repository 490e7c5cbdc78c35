package formats

import (
	"cmp"
	"encoding/json"
	"math/big"
	"slices"
	"strconv"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/go-faster/jx"

	"lakesync/schema"
)

// Origin is where and when a change was made.
type Origin struct {
	// Op is Debezium's: r, c, u, d or t.
	Op       string
	Millis   int64
	Position string
}

// Source is what messages say of their server.
type Source struct {
	// Connector is Debezium's name for that kind of server, and Name the job's for this one.
	Connector, Name string
	// Database is set where a table's name has only its schema, as in PostgreSQL.
	Database string
}

// ownVersion is the source's version in lakesync's messages from a database with schemas. Unlike Debezium's, they never leave a value out.
const ownVersion = "lakesync"

// Writer spells the changes of one table as debezium-json.
type Writer struct {
	source   Source
	table    schema.Name
	layout   *schema.Layout
	all, key []int
	// keySchema and valueSchema are nil for messages without.
	keySchema, valueSchema []byte
	out                    jx.Encoder
}

// NewWriter returns one for rows of a layout.
func NewWriter(from Source, topic string, table schema.Name, layout *schema.Layout, withSchemas bool) *Writer {
	w := &Writer{source: from, table: table, layout: layout}
	row, key := connectSchema{Type: "struct", Optional: true, Name: topic + ".Value"}, connectSchema{Type: "struct", Name: topic + ".Key"}
	for i, field := range layout.Fields {
		w.all = append(w.all, i)
		row.Fields = append(row.Fields, schemaOf(field))
	}
	for _, name := range layout.Key {
		w.key = append(w.key, layout.Index(name))
		key.Fields = append(key.Fields, schemaOf(layout.Field(name)))
	}
	if !withSchemas {
		return w
	}
	text := func(name string) connectSchema { return connectSchema{Type: "string", Optional: true, Field: name} }
	millis, before, after := connectSchema{Type: "int64", Field: "ts_ms"}, row, row
	before.Field, after.Field = "before", "after"
	source := connectSchema{Type: "struct", Name: "lakesync.Source", Field: "source", Fields: []connectSchema{
		text("connector"), text("name"), millis, text("snapshot"), text("db"), text("table"), text("position"),
	}}
	if from.Database != "" {
		source.Fields = append(source.Fields, text("schema"), text("version"))
	}
	// Neither has anything that could fail.
	w.keySchema, _ = json.Marshal(key)
	w.valueSchema, _ = json.Marshal(connectSchema{Type: "struct", Name: topic + ".Envelope", Fields: []connectSchema{before, after, source, text("op"), millis}})
	return w
}

var connectTypes = map[schema.Kind]connectSchema{
	schema.Boolean: {Type: "boolean"}, schema.Int: {Type: "int32"}, schema.Long: {Type: "int64"}, schema.Float: {Type: "float"},
	schema.Double: {Type: "double"}, schema.String: {Type: "string"}, schema.Binary: {Type: "bytes"},
	schema.Decimal:   {Type: "bytes", Name: connectDecimal, Version: 1},
	schema.Date:      {Type: "int32", Name: debeziumDate, Version: 1},
	schema.Time:      {Type: "int64", Name: debeziumMicroTime, Version: 1},
	schema.Timestamp: {Type: "int64", Name: debeziumMicroTimestamp, Version: 1},
	schema.Instant:   {Type: "string", Name: debeziumZonedTimestamp, Version: 1},
}

func schemaOf(field schema.Field) connectSchema {
	s := connectType(field.Type)
	s.Field, s.Optional = field.Name, !field.Required
	return s
}

func connectType(t schema.Type) connectSchema {
	if t.IsList() {
		item := connectType(t.Element())
		item.Optional = true
		return connectSchema{Type: "array", Name: ownList, Items: &item}
	}
	s := connectTypes[t.Kind]
	if t.Kind == schema.Decimal {
		s.Parameters = map[string]string{scaleParameter: strconv.Itoa(int(t.Scale)), precisionParameter: strconv.Itoa(int(t.Precision))}
	}
	return s
}

// NoRow stands for the image that a change does not have.
const NoRow = -1

// Key returns that of a row, which is given as one array per field of the layout.
func (w *Writer) Key(columns []arrow.Array, row int) []byte {
	return w.wrap(w.keySchema, func() { w.row(columns, row, w.key) })
}

// Value returns the message of a change. That of a truncation names the key, since its record cannot.
func (w *Writer) Value(columns []arrow.Array, before, after int, origin Origin) []byte {
	out := &w.out
	text := func(name, value string) {
		out.FieldStart(name)
		out.Str(value)
	}
	return w.wrap(w.valueSchema, func() {
		out.ObjStart()
		out.FieldStart("before")
		w.row(columns, before, w.all)
		out.FieldStart("after")
		w.row(columns, after, w.all)
		out.FieldStart("source")
		out.ObjStart()
		text("connector", w.source.Connector)
		text("name", w.source.Name)
		out.FieldStart("ts_ms")
		out.Int64(origin.Millis)
		text("snapshot", strconv.FormatBool(origin.Op == "r"))
		text("db", cmp.Or(w.source.Database, w.table.Database))
		text("table", w.table.Table)
		text("position", origin.Position)
		if w.source.Database != "" {
			text("schema", w.table.Database)
			text("version", ownVersion)
		}
		out.ObjEnd()
		text("op", origin.Op)
		out.FieldStart("ts_ms")
		out.Int64(time.Now().UnixMilli())
		if origin.Op == "t" {
			names, _ := json.Marshal(w.layout.Key) // text cannot fail
			out.FieldStart("pkNames")
			out.Raw(names)
		}
		out.ObjEnd()
	})
}

func (w *Writer) wrap(schema []byte, payload func()) []byte {
	w.out.Reset()
	payload()
	if schema == nil {
		return slices.Clone(w.out.Bytes())
	}
	return slices.Concat([]byte(`{"schema":`), schema, []byte(`,"payload":`), w.out.Bytes(), []byte("}"))
}

func (w *Writer) row(columns []arrow.Array, row int, fields []int) {
	if row == NoRow {
		w.out.Null()
		return
	}
	w.out.ObjStart()
	for _, i := range fields {
		w.out.FieldStart(w.layout.Fields[i].Name)
		w.cell(columns[i], row)
	}
	w.out.ObjEnd()
}

func (w *Writer) cell(column arrow.Array, row int) {
	out := &w.out
	if column.IsNull(row) {
		out.Null()
		return
	}
	switch c := column.(type) {
	case *array.Boolean:
		out.Bool(c.Value(row))
	case *array.Int32:
		out.Int32(c.Value(row))
	case *array.Int64:
		out.Int64(c.Value(row))
	case *array.Float32:
		writeFloat(out, float64(c.Value(row)), 32)
	case *array.Float64:
		writeFloat(out, c.Value(row), 64)
	case *array.Date32:
		out.Int32(int32(c.Value(row)))
	case *array.Time64:
		out.Int64(int64(c.Value(row)))
	case *array.Timestamp:
		if c.DataType().(*arrow.TimestampType).TimeZone == "" {
			out.Int64(int64(c.Value(row)))
		} else {
			out.Str(isoInstant(time.UnixMicro(int64(c.Value(row))).UTC()))
		}
	case *array.Decimal128:
		if w.valueSchema == nil { // bytes would mean nothing without their scale
			out.Str(schema.Value(c, row).(string))
		} else {
			out.Base64(twosComplement(c.Value(row).BigInt()))
		}
	case *array.String:
		out.Str(c.Value(row))
	case *array.Binary:
		writeBytes(out, c.Value(row))
	case *array.List:
		out.ArrStart()
		for i, end := c.ValueOffsets(row); i < end; i++ {
			w.cell(c.ListValues(), int(i))
		}
		out.ArrEnd()
	}
}

// isoInstant gives a year after 9999 the sign that ISO 8601 asks for.
func isoInstant(at time.Time) string {
	if at.Year() > 9999 {
		return "+" + at.Format(time.RFC3339Nano)
	}
	return at.Format(time.RFC3339Nano)
}

// twosComplement is as short as Java's, so that equal keys have equal bytes.
func twosComplement(n *big.Int) []byte {
	if n.Sign() >= 0 {
		return n.FillBytes(make([]byte, n.BitLen()/8+1))
	}
	data := twosComplement(n.Not(n))
	for i := range data {
		data[i] = ^data[i]
	}
	return data
}
