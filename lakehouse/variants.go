package lakehouse

import (
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/schema"
)

// A variant is JSON in a batch. In a file it is a group of two columns of bytes: the names that it uses, and its value.

func isVariant(field arrow.Field) bool {
	_, is := field.Type.(*extensions.VariantType)
	return is
}

func hasVariant(layout *schema.Layout) bool {
	return slices.ContainsFunc(layout.Fields, func(f schema.Field) bool { return f.Type.Kind == schema.Variant })
}

// inMemory returns the schema of the batches for a file's.
func inMemory(inFile *arrow.Schema) *arrow.Schema {
	fields := inFile.Fields()
	for i, field := range fields {
		if isVariant(field) {
			fields[i].Type = schema.Variant.Type().Arrow()
		}
	}
	return arrow.NewSchema(fields, nil)
}

// leafOf returns the place of a field among the columns of a file.
func leafOf(inFile *arrow.Schema, field int) (leaf int) {
	for _, earlier := range inFile.Fields()[:field] {
		if isVariant(earlier) {
			leaf++
		}
	}
	return leaf + field
}

// asLeaves returns batches with an array for each column of a file.
func (f *parquetFile) asLeaves(group []arrow.RecordBatch) ([]arrow.RecordBatch, error) {
	fields := f.columns.Fields()
	if !slices.ContainsFunc(fields, isVariant) {
		return group, nil
	}
	leaves := make([]arrow.RecordBatch, len(group))
	return leaves, f.workers.Each(len(group), func(i int) error {
		var columns []arrow.Array
		var described []arrow.Field
		for place, column := range group[i].Columns() {
			parts := []arrow.Array{column}
			if isVariant(fields[place]) {
				var err error
				if parts, err = encodeVariants(column.(*array.String)); err != nil {
					return fmt.Errorf("column %s: %w", fields[place].Name, err)
				}
			}
			for _, part := range parts {
				columns, described = append(columns, part), append(described, arrow.Field{Type: part.DataType()})
			}
		}
		leaves[i] = array.NewRecordBatch(arrow.NewSchema(described, nil), columns, group[i].NumRows())
		return nil
	})
}

func encodeVariants(texts *array.String) ([]arrow.Array, error) {
	names, values := array.NewBinaryBuilder(memory.DefaultAllocator, arrow.BinaryTypes.Binary), array.NewBinaryBuilder(memory.DefaultAllocator, arrow.BinaryTypes.Binary)
	for row := range texts.Len() {
		if texts.IsNull(row) {
			names.AppendNull()
			values.AppendNull()
			continue
		}
		v, err := schema.ParseVariant(texts.Value(row))
		if err != nil {
			return nil, err
		}
		names.Append(v.Metadata().Bytes())
		values.Append(v.Bytes())
	}
	return []arrow.Array{names.NewArray(), values.NewArray()}, nil
}

func decodeVariants(variants *extensions.VariantArray) (arrow.Array, error) {
	texts := array.NewStringBuilder(memory.DefaultAllocator)
	for row := range variants.Len() {
		if variants.Storage().IsNull(row) { // its own IsNull also holds for JSON's null
			texts.AppendNull()
			continue
		}
		v, err := variants.Value(row)
		if err != nil {
			return nil, err
		}
		text, err := schema.VariantJSON(v)
		if err != nil {
			return nil, err
		}
		texts.Append(text)
	}
	return texts.NewArray(), nil
}
