package lakehouse

import (
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"weak"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/sorter"
	"lakesync/schema"
)

// format is a layout in the terms of Iceberg and Arrow. It is immutable, so a
// writer in another goroutine can hold on to it.
type format struct {
	layout *schema.Layout
	// identifiers are the identifier fields of its schema.
	identifiers []int
	// registered is its schema as the table has it, with its id, once a commit has used it.
	registered *iceberg.Schema
	spec       iceberg.PartitionSpec
	key        []int // places in the layout

	// Only a table that is being written needs these, and a job may have thousands that are not.
	asIceberg       derived[iceberg.Schema]
	asArrow, asFile derived[arrow.Schema]
}

// derived is a value that is made when it is needed, and kept only while something uses it. It is safe for concurrent use.
type derived[T any] struct {
	mu    sync.Mutex
	value weak.Pointer[T]
}

func (d *derived[T]) get(derive func() *T) *T {
	d.mu.Lock()
	defer d.mu.Unlock()
	value := d.value.Value()
	if value == nil {
		value = derive()
		d.value = weak.Make(value)
	}
	return value
}

func (f *format) schema() *iceberg.Schema { return f.asIceberg.get(f.toIceberg) }

func (f *format) toIceberg() *iceberg.Schema {
	fields := make([]iceberg.NestedField, len(f.layout.Fields))
	for i, field := range f.layout.Fields {
		fields[i] = icebergField(field)
	}
	return iceberg.NewSchemaWithIdentifiers(0, f.identifiers, fields...)
}

// arrow returns the schema of its batches.
func (f *format) arrow() *arrow.Schema {
	return f.asArrow.get(func() *arrow.Schema {
		return inMemory(f.inFile())
	})
}

// inFile returns the schema of its files.
func (f *format) inFile() *arrow.Schema {
	return f.asFile.get(func() *arrow.Schema {
		converted, _ := f.toArrow() // newFormat has seen that it works
		return converted
	})
}

func (f *format) toArrow() (*arrow.Schema, error) {
	return table.SchemaToArrowSchema(f.toIceberg(), nil, true, false)
}

var primitives = map[schema.Kind]iceberg.Type{
	schema.Boolean: iceberg.PrimitiveTypes.Bool, schema.Int: iceberg.PrimitiveTypes.Int32, schema.Long: iceberg.PrimitiveTypes.Int64,
	schema.Float: iceberg.PrimitiveTypes.Float32, schema.Double: iceberg.PrimitiveTypes.Float64,
	schema.Date: iceberg.PrimitiveTypes.Date, schema.Time: iceberg.PrimitiveTypes.Time,
	schema.Timestamp: iceberg.PrimitiveTypes.Timestamp, schema.Instant: iceberg.PrimitiveTypes.TimestampTz,
	schema.String: iceberg.PrimitiveTypes.String, schema.Binary: iceberg.PrimitiveTypes.Binary, schema.Variant: iceberg.VariantType{},
}

func icebergField(f schema.Field) iceberg.NestedField {
	field := iceberg.NestedField{ID: int(f.ID), Name: f.Name, Type: primitives[f.Type.Kind], Required: f.Required, Doc: f.Comment}
	if f.Type.Kind == schema.Decimal {
		field.Type = iceberg.DecimalTypeOf(int(f.Type.Precision), int(f.Type.Scale))
	} else if f.Type.IsList() {
		field.Type = &iceberg.ListType{ElementID: int(f.ElementID), Element: icebergField(schema.Field{Type: f.Type.Element()}).Type}
	}
	if f.Initial != "" {
		_ = json.Unmarshal([]byte(f.Initial), &field.InitialDefault) // schema.Constant made it
		field.WriteDefault = field.InitialDefault
	}
	return field
}

// layoutField is the inverse of icebergField. It fails for a type that we never write.
func layoutField(f iceberg.NestedField) (schema.Field, bool) {
	field := schema.Field{ID: schema.FieldID(f.ID), Name: f.Name, Required: f.Required, Comment: f.Doc}
	var candidates []schema.Type
	for kind := range primitives {
		candidates = append(candidates, kind.Type())
	}
	switch t := f.Type.(type) {
	case iceberg.DecimalType:
		candidates = append(candidates, schema.DecimalType(int32(t.Precision()), int32(t.Scale())))
	case *iceberg.ListType:
		if element, ok := layoutField(t.ElementField()); ok && !element.Type.IsList() {
			field.ElementID, candidates = element.ID, append(candidates, element.Type.List())
		}
	}
	for _, field.Type = range candidates {
		if icebergField(field).Type.Equals(f.Type) {
			return field, true
		}
	}
	return field, false
}

// identifiers returns the key's field ids, if Iceberg allows them as identifier fields.
func identifiers(layout *schema.Layout) []int {
	var ids []int
	for _, f := range layout.KeyFields() {
		if !f.Required || f.Type.IsList() || f.Type.Kind == schema.Float || f.Type.Kind == schema.Double {
			return nil
		}
		ids = append(ids, int(f.ID))
	}
	return ids
}

// newFormat reuses a spec of the table's that fits, and otherwise numbers a new
// one after them. metadata is nil for a table yet to be created.
func newFormat(layout *schema.Layout, metadata table.Metadata, others ...iceberg.PartitionSpec) (*format, error) {
	f := &format{layout: layout, identifiers: identifiers(layout)}
	for _, name := range layout.Key {
		f.key = append(f.key, layout.Index(name))
	}
	if _, err := f.toArrow(); err != nil {
		return nil, err
	}

	var wanted []iceberg.PartitionField
	for _, p := range layout.Partition {
		transform, err := iceberg.ParseTransform(p.Transform)
		if err != nil {
			return nil, fmt.Errorf("partition %s: %w", p, err)
		}
		wanted = append(wanted, iceberg.PartitionField{SourceIDs: []int{int(layout.Field(p.Column).ID)}, Name: p.FieldName(), Transform: transform})
	}
	if metadata != nil {
		others = append(append(others, metadata.PartitionSpec()), metadata.PartitionSpecs()...)
	}
	f.spec = chooseSpec(wanted, others)
	return f, nil
}

func partitionFields(spec iceberg.PartitionSpec) []iceberg.PartitionField {
	var fields []iceberg.PartitionField
	for _, field := range spec.Fields() {
		fields = append(fields, field)
	}
	return fields
}

func chooseSpec(wanted []iceberg.PartitionField, existing []iceberg.PartitionSpec) iceberg.PartitionSpec {
	same := func(a, b iceberg.PartitionField) bool {
		return a.SourceID() == b.SourceID() && a.Transform.Equals(b.Transform)
	}
	specID, lastFieldID := 0, iceberg.PartitionDataIDStart-1
	var known []iceberg.PartitionField
	for _, spec := range existing {
		fields := partitionFields(spec)
		if slices.EqualFunc(fields, wanted, same) {
			return spec
		}
		specID, lastFieldID, known = max(specID, spec.ID()+1), max(lastFieldID, spec.LastAssignedFieldID()), append(known, fields...)
	}
	for i, field := range wanted {
		if j := slices.IndexFunc(known, func(k iceberg.PartitionField) bool { return same(k, field) }); j >= 0 {
			wanted[i].FieldID = known[j].FieldID
		} else {
			lastFieldID++
			wanted[i].FieldID = lastFieldID
		}
	}
	return iceberg.NewPartitionSpecID(specID, wanted...)
}

func (f *format) keyOrder() sorter.Order { return sorter.Order{Columns: f.key, Curve: sorter.Lexical} }

func (f *format) lastFieldID() (last schema.FieldID) {
	for _, field := range f.layout.Fields {
		last = max(last, field.ID, field.ElementID)
	}
	return last
}
