package postgres

import (
	"encoding/json"
	"fmt"
	"slices"

	"lakesync/cdc"
	"lakesync/schema"
)

// table is one definition of a table, as the flags present it.
type table struct {
	source *Source
	def    *definition
	// seen is the number of the poll that it is from, or fromLake.
	seen   int
	stored json.RawMessage
	schema *schema.Table
	// For each column of schema, columns has its definition, and places its place in a logged row, or -1.
	columns []column
	places  []int
	nulled  []func()
	// These have places in schema: of the key's columns, of the generated ones that the log lacks, and of the lists.
	key, computed, lists []int
	// withheld names the columns that are left out because they are generated from excluded ones.
	withheld []string
	// conditions follow the WHERE of a read.
	conditions string
}

// fromLake comes before every poll.
const fromLake = -1

// RestoreTable implements cdc.Source.
func (s *Source) RestoreTable(name schema.Name, stored json.RawMessage) (cdc.Table, error) {
	var def definition
	if err := json.Unmarshal(stored, &def); err != nil {
		return nil, fmt.Errorf("read the saved definition of %s: %w", name, err)
	}
	for _, c := range def.Columns {
		if c.AsText {
			s.catalog.markAsText(columnID{def.OID, c.Number})
		}
	}
	return s.newTable(name, &def, fromLake)
}

func (s *Source) newTable(name schema.Name, def *definition, seen int) (*table, error) {
	t := &table{source: s, def: def, seen: seen, schema: &schema.Table{Name: name, Comment: def.Comment, InSchema: true, HasPrimaryKey: def.key() != nil}}
	t.stored, _ = json.Marshal(def) // text and numbers cannot fail
	var excluded []int
	for _, c := range def.Columns {
		if c.Generated && c.Formula == "" {
			continue
		}
		isExcluded, err := t.schema.Exclude(s.cfg.ExcludeColumns, c.Name, slices.Contains(def.key(), c.Number))
		if err != nil {
			return nil, err
		} else if isExcluded {
			excluded = append(excluded, c.Number)
		}
	}
	logged := def.logged()
	for _, c := range def.Columns {
		// A column that is generated from an excluded one would give its values away.
		isDerived := slices.ContainsFunc(c.Inputs, func(input int) bool { return slices.Contains(excluded, input) })
		switch {
		case c.Generated && c.Formula == "", slices.Contains(excluded, c.Number):
		case isDerived && !slices.Contains(def.key(), c.Number):
			t.withheld = append(t.withheld, c.Name)
		default:
			t.add(c, slices.IndexFunc(logged, func(other column) bool { return other.Number == c.Number }))
		}
	}
	if err := t.schema.CheckSomeLeft(s.cfg.ExcludeColumns); err != nil {
		return nil, err
	}
	for _, number := range def.key() {
		c, _ := def.column(number)
		t.schema.Key, t.key = append(t.schema.Key, c.Name), append(t.key, t.schema.Column(c.Name))
	}
	return t, nil
}

func (t *table) add(c column, placeInLog int) {
	s, place := t.source, len(t.columns)
	t.schema.Columns = append(t.schema.Columns, schema.Column{Name: c.Name, Type: typeOf(c, s.cfg.Mapping.Of(t.schema.Name, c.Name)), Comment: c.Comment, Millis: c.hasMillis(), IsJSON: c.isJSON(), Matching: c.matching()})
	for _, number := range c.Inputs {
		if input, exists := t.def.column(number); exists {
			t.schema.Columns[place].Inputs = append(t.schema.Columns[place].Inputs, input.Name)
		}
	}
	t.columns, t.places = append(t.columns, c), append(t.places, placeInLog)
	t.nulled = append(t.nulled, func() {
		s.Count(t.schema.Name, c.Name, s.cfg.Log, "NaN becomes NULL, and an infinite date the year 9999 or 1; the dead letters keep the values")
	})
	if placeInLog < 0 {
		t.computed = append(t.computed, place)
	}
	if t.schema.Columns[place].Type.IsList() {
		t.lists = append(t.lists, place)
	}
}

func (t *table) Schema() *schema.Table       { return t.schema }
func (t *table) Definition() json.RawMessage { return t.stored }

// relation names the table for a query. One that inherits from it is a table of its own.
func (t *table) relation() string {
	name := quote(t.schema.Name.Database, t.schema.Name.Table)
	if t.def.Partitioned {
		return name
	}
	return "ONLY " + name
}
