package schema

import (
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// Marks are values, by the name of a text field, that all rows of one shard have. With none, they match every row.
type Marks map[string]string

// sourceField tells the shards of a merged target apart. Its comment tells it from a source's own column of that name.
var sourceField = Field{Name: SourceColumn, Type: String.Type(), Comment: "The source table of the row"}

// HasSourceField reports whether the layout has the column that lakesync adds to a merged target.
func (l *Layout) HasSourceField() bool {
	i := l.Index(SourceColumn)
	return i >= 0 && l.Fields[i].Comment == sourceField.Comment
}

// Labels returns the fields that name a row's source table, with their values for one shard.
// recipe is the Design.Recipe under which the layout was made.
func (l *Layout) Labels(recipe map[string]string, name Name, label string) Marks {
	labels := Marks{}
	if l.HasSourceField() {
		labels[SourceColumn] = label
	}
	for _, column := range SplitList(recipe[MetadataOption]) {
		i := slices.IndexFunc(l.Fields, func(f Field) bool { return strings.EqualFold(f.Name, column) })
		switch {
		case i < 0:
		case strings.HasSuffix(column, string(DatabaseName)):
			labels[l.Fields[i].Name] = name.Database
		case strings.HasSuffix(column, string(TableName)):
			labels[l.Fields[i].Name] = name.Table
		}
	}
	return labels
}

// InKey returns those of the marks that are in a layout's key, and so identify the shard.
func (m Marks) InKey(l *Layout) Marks {
	inKey := maps.Clone(m)
	maps.DeleteFunc(inKey, func(name, _ string) bool { return !slices.Contains(l.Key, name) })
	return inKey
}

// Match returns the test of whether a row has the marks. columns has one array per field of the layout.
func (m Marks) Match(l *Layout, columns []arrow.Array) func(row int) bool {
	var marked []arrow.Array
	var values []string
	for name, value := range m {
		marked, values = append(marked, columns[l.Index(name)]), append(values, value)
	}
	return func(row int) bool {
		for i, column := range marked {
			if column.ValueStr(row) != values[i] {
				return false
			}
		}
		return true
	}
}

// Stamp returns the rows with the marks in place of what they had in those fields.
func (m Marks) Stamp(l *Layout, columns []arrow.Array) []arrow.Array {
	stamped := slices.Clone(columns)
	for name, value := range m {
		stamped[l.Index(name)] = repeatText(value, columns[0].Len())
	}
	return stamped
}

func repeatText(value string, n int) arrow.Array {
	return repeat(array.NewStringBuilder(memory.DefaultAllocator), value, n)
}
