package transform

import (
	"encoding/hex"
	"slices"

	"lakesync/schema"
	"lakesync/schema/expression"
)

// Description tells what some stages have made of a table's rows. It is stored with them, so every later release has to read its JSON names.
// It has digests in place of the expressions, whose literals may be secret.
type Description struct {
	Columns    []DescribedColumn `json:"columns"`
	Key        []string          `json:"key,omitempty"`
	Conditions []string          `json:"conditions,omitempty"`
}

// DescribedColumn has either the source's column that it is, or all its other fields.
type DescribedColumn struct {
	Name     string      `json:"name"`
	Source   string      `json:"source,omitempty"`
	Digest   string      `json:"digest,omitempty"`
	Type     schema.Type `json:"type,omitzero"`
	Millis   bool        `json:"millis,omitempty"`
	Volatile bool        `json:"volatile,omitempty"`
}

func digestOf(v *expression.Value) string { return hex.EncodeToString(v.Digest[:12]) }

// Describe returns what is stored of the stages.
func (s *Stages) Describe() (d Description) {
	for i, v := range s.Columns {
		column := DescribedColumn{Name: s.Table.Columns[i].Name}
		if place, isAsIs := v.AsIs(); isAsIs {
			column.Source = s.Source.Columns[place].Name
		} else {
			column.Digest, column.Type, column.Millis, column.Volatile = digestOf(v), v.ResultType(), v.Millis, v.Volatile
		}
		// Another option than a stage decides whether there is such a column.
		if !s.Table.Columns[i].Metadata {
			d.Columns = append(d.Columns, column)
		}
	}
	for _, condition := range s.Conditions {
		d.Conditions = append(d.Conditions, digestOf(condition))
	}
	d.Key, d.Conditions = s.Table.Key, schema.Distinct(d.Conditions)
	return d
}

// Plain returns the description of a table without stages.
func Plain(source *schema.Table) Description {
	return (&Rules{}).Bind(source, source.Name, "").Describe()
}

// Equal reports whether two sets of stages give the same rows.
func (d Description) Equal(other Description) bool {
	return slices.Equal(d.Columns, other.Columns) && slices.Equal(d.Key, other.Key) && slices.Equal(d.Conditions, other.Conditions)
}

// Table returns a source's table as the stages have left it, under the name by which the job knows it.
func (d Description) Table(source *schema.Table, name schema.Name) *schema.Table {
	table := *source
	table.Name, table.ForeignKeys, table.Columns, table.Key = name, foreignKeysOf(source, name), nil, d.Key
	table.Transform = &schema.Transform{Source: source, Filtered: d.Conditions != nil}
	for _, described := range d.Columns {
		column := schema.Column{Type: described.Type, Millis: described.Millis, Volatile: described.Volatile}
		if place := source.Column(described.Source); place >= 0 {
			column = source.Columns[place]
		} else if described.Source != "" { // it has been excluded since
			continue
		}
		column.Name, column.Derived = described.Name, described.Name != described.Source
		table.Columns = append(table.Columns, column)
	}
	for _, column := range source.Columns {
		if column.Metadata {
			table.Columns = append(table.Columns, column)
		} else if d.showing(column.Name) == "" {
			table.Transform.Withheld = append(table.Transform.Withheld, column.Name)
		}
	}
	return &table
}

// showing returns the name of a column that is one of the source's as it is, or "".
func (d Description) showing(source string) string {
	if i := slices.IndexFunc(d.Columns, func(c DescribedColumn) bool { return c.Source == source }); i >= 0 {
		return d.Columns[i].Name
	}
	return ""
}

func (d Description) column(name string) (column DescribedColumn) {
	if i := slices.IndexFunc(d.Columns, func(c DescribedColumn) bool { return c.Name == name }); i >= 0 {
		return d.Columns[i]
	}
	return column
}
