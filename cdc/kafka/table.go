package kafka

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"lakesync/cdc/kafka/formats"
	"lakesync/schema"
)

// definition is what the messages of a table have had, so far. It is stored.
type definition struct {
	Columns []column `json:"columns"`
	Key     []string `json:"key,omitempty"`
	// Provisional has the next message replace it, and not add to it.
	Provisional bool `json:"provisional,omitempty"`
	// Unwrapped means that its messages are Debezium's rows without their envelopes.
	Unwrapped bool `json:"unwrapped,omitempty"`
	// Schema is that of its messages, if its name has none. MayBeMixed means that it has rows from before that was known.
	Schema     string `json:"schema,omitempty"`
	MayBeMixed bool   `json:"may_be_mixed,omitempty"`
	// FormerNames has the oldest first.
	FormerNames []formerName `json:"former_names,omitempty"`
	// Replaced has the former names of each table whose name this one has taken.
	Replaced [][]formerName `json:"replaced,omitempty"`
	// LargeArrays has, by a column's folded name, the first message with an array that Debezium may later send as null.
	LargeArrays map[string]place `json:"large_arrays,omitempty"`
	// Dropped is where the source dropped the table, unless the name has been taken since.
	Dropped *place `json:"dropped,omitempty"`
}

type column struct {
	Name    string      `json:"name"`
	Type    schema.Type `json:"type"`
	Comment string      `json:"comment,omitempty"`
	Millis  bool        `json:"millis,omitempty"`
	IsJSON  bool        `json:"json,omitempty"`
}

// table implements cdc.Table.
type table struct {
	definition definition
	described  *schema.Table
	// places has that of each column in described, or leftOut, by its folded name.
	places map[string]int
	fold   func(column string) string
}

const leftOut = -1

func (c *Config) newTable(name schema.Name, d definition) (*table, error) {
	t := &table{d, &schema.Table{Name: name, Key: d.Key, HasPrimaryKey: len(d.Key) > 0}, map[string]int{}, c.Fold}
	// The topic of an unwrapped row does not tell a schema from a database.
	t.described.InSchema = name.Schema != "" || d.Unwrapped
	for _, col := range d.Columns {
		switch excluded, err := t.described.Exclude(c.ExcludeColumns, col.Name, slices.Contains(d.Key, col.Name)); {
		case err != nil:
			return nil, err
		case excluded:
			t.places[c.Fold(col.Name)] = leftOut
		default:
			t.places[c.Fold(col.Name)] = len(t.described.Columns)
			t.described.Columns = append(t.described.Columns, schema.Column{Name: col.Name, Type: col.Type, Comment: col.Comment, Millis: col.Millis, IsJSON: col.IsJSON})
		}
	}
	if err := t.described.CheckSomeLeft(c.ExcludeColumns); err != nil {
		return nil, err
	}
	for _, m := range c.Metadata {
		t.described.Columns = append(t.described.Columns, schema.Column{Name: c.MetadataPrefix + string(m), Type: metadataKinds[m].Type(), Metadata: true})
	}
	return t, nil
}

func (t *table) Schema() *schema.Table { return t.described }

func (t *table) Definition() json.RawMessage {
	stored, _ := json.Marshal(t.definition) // text and numbers cannot fail
	return stored
}

// grow returns the definition that also covers a message.
func (c *Config) grow(d definition, m *formats.Message) (definition, error) {
	next, places := d, map[string]int{}
	next.Columns, next.Provisional, next.Unwrapped = slices.Clone(d.Columns), false, d.Unwrapped || m.Unwrapped
	if d.Provisional {
		next.Columns, next.Key = nil, nil
	}
	for i, known := range next.Columns {
		places[c.Fold(known.Name)] = i
	}
	take := func(name string, value formats.Value) {
		found, declared := m.Types.Column(name)
		i, known := places[c.Fold(name)]
		if !known {
			first := found.For(schema.Type{}, value)
			places[c.Fold(name)], next.Columns = len(next.Columns), append(next.Columns, column{name, first.Type, first.Comment, first.Millis, first.IsJSON})
		} else if old := &next.Columns[i]; declared || !value.IsNull() {
			later := found.For(old.Type, value)
			old.Type, _ = schema.WidestOfColumn(old.Type, later.Type)
			old.Millis, old.IsJSON = old.Millis && later.Millis, old.IsJSON && later.IsJSON
		}
	}
	var fields formats.Row
	for _, change := range m.Changes {
		fields = append(append(fields, change.After...), change.Before...)
	}
	if m.Types != nil {
		values := map[string]formats.Value{}
		for _, f := range fields {
			values[string(f.Name)] = f.Value
		}
		for _, declared := range m.Types.Columns {
			take(declared.Name, values[declared.Name])
		}
	}
	for _, f := range fields {
		take(string(f.Name), f.Value)
	}
	for _, name := range m.Key {
		if m.Truncate { // it has no row to name them
			take(name, nil)
		}
	}
	if key := next.keyAmong(m.Key, c.Fold); key != nil {
		next.Key = key
	}
	if _, nameless := places[""]; nameless {
		return d, errors.New("it has a column without a name")
	} else if len(next.Columns) > formats.MaxColumns {
		return d, fmt.Errorf("its table would have more than %d columns", formats.MaxColumns)
	}
	return next, nil
}

// hasColumn reports whether some row of a message has a field of that name.
func (c *Config) hasColumn(m *formats.Message, name string) bool {
	isNamed := func(f formats.Field) bool { return c.Fold(string(f.Name)) == c.Fold(name) }
	return slices.ContainsFunc(m.Changes, func(change formats.Change) bool {
		return slices.ContainsFunc(change.After, isNamed) || slices.ContainsFunc(change.Before, isNamed)
	})
}

// keyAmong spells a key as the columns are spelled. It leaves out the fields that are no columns, as a router may add.
func (d definition) keyAmong(names []string, fold func(string) string) (key []string) {
	for _, name := range names {
		i := slices.IndexFunc(d.Columns, func(c column) bool { return fold(c.Name) == fold(name) })
		if i >= 0 && !slices.Contains(key, d.Columns[i].Name) {
			key = append(key, d.Columns[i].Name)
		}
	}
	return key
}

// Metadata is a column that says which record a row came from.
type Metadata string

var metadataKinds = map[Metadata]schema.Kind{
	"topic": schema.String, "partition": schema.Int, "offset": schema.Long, "timestamp": schema.Instant, "timestamp_type": schema.String,
}

// AllMetadata returns the columns that there are.
func AllMetadata() []Metadata { return slices.Sorted(maps.Keys(metadataKinds)) }
