package schema

import (
	"errors"
	"fmt"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// Widen gives values a type that Widest has found for theirs. The conversion errors are in no column yet.
func Widen(values arrow.Array, from, to Type) (widened arrow.Array, cellErrors []ConversionError) {
	if from != to && values.NullN() == values.Len() {
		return array.MakeArrayOfNull(memory.DefaultAllocator, to.Arrow(), values.Len()), nil
	}
	widened, err := cast(values, Column{Type: from}, to, time.UTC)
	failed, _ := errors.AsType[FailedValues](err) // no widening fails as a whole
	for _, m := range failed {
		cellErrors = append(cellErrors, ConversionError{Row: m.Row, Value: values.ValueStr(m.Row), Err: m.Err})
	}
	return widened, cellErrors
}

// Convert turns a target's rows into those of a wider layout. label is the value of a new SourceColumn.
func Convert(columns []arrow.Array, from, to *Layout, label string) ([]arrow.Array, error) {
	n, converted := columns[0].Len(), make([]arrow.Array, len(to.Fields))
	for i, field := range to.Fields {
		var cellErrors []ConversionError
		switch j := from.Index(field.Name); {
		case j >= 0:
			converted[i], cellErrors = Widen(columns[j], from.Fields[j].Type, field.Type)
		case field.Name == SourceColumn:
			converted[i] = repeatText(label, n)
		default:
			converted[i] = array.MakeArrayOfNull(memory.DefaultAllocator, field.Type.Arrow(), n)
		}
		if cellErrors != nil {
			return nil, fmt.Errorf("column %s: %w", field.Name, cellErrors[0].Err)
		} else if field.Required && converted[i].NullN() > 0 {
			return nil, fmt.Errorf("column %s: %w", field.Name, errNullKey)
		}
	}
	return converted, nil
}
