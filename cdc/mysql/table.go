package mysql

import (
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/values"
	"lakesync/schema"
)

// table is one definition of a table, as the flags present it.
type table struct {
	source *Source
	def    *ddl.Table
	stored json.RawMessage
	schema *schema.Table
	// kept holds, for each column of schema, its place in def.
	kept   []int
	codecs []*values.Codec
	// formulas holds, for each column of schema, nil unless the binlog's value of it is not to be taken.
	formulas []*formula
	order    order
	// conditions follow the WHERE of a read.
	conditions string
	// lineage is nil unless the table has foreign keys, and they hold at its position.
	lineage *ddl.Lineage
	// keysFrom is the definition's KeysFrom.
	keysFrom *position
}

// RestoreTable implements cdc.Source.
func (s *Source) RestoreTable(name schema.Name, definition json.RawMessage) (cdc.Table, error) {
	var def ddl.Table
	if err := json.Unmarshal(definition, &def); err != nil {
		return nil, fmt.Errorf("read the saved definition of %s: %w", name, err)
	}
	return s.newTable(name, &def)
}

func (s *Source) newTable(name schema.Name, def *ddl.Table) (*table, error) {
	def, stored, err := share(s.cfg.Numeric.marked(name, def))
	if err != nil {
		return nil, err
	}
	t := &table{source: s, def: def, stored: stored, schema: &schema.Table{
		Name: name, Comment: def.Comment, HasPrimaryKey: def.KeyName == ddl.PrimaryKeyName, LacksSnapshots: def.Engine != "",
	}}
	t.schema.Columns = make([]schema.Column, 0, len(def.Columns)) // a job keeps every table's, so they have no spare room
	for _, part := range def.Key {
		t.schema.Key = append(t.schema.Key, part.Column)
	}
	for i := range def.Columns {
		if err := t.addColumn(i); err != nil {
			return nil, err
		}
	}
	if err := t.schema.CheckSomeLeft(s.cfg.ExcludeColumns); err != nil {
		return nil, err
	}
	if def.KeysFrom != nil {
		from, err := s.RestorePosition(def.KeysFrom)
		if err != nil {
			return nil, err
		}
		t.keysFrom = new(from.(position))
	} else if def.ForeignKeys != nil {
		t.lineage = ddl.NewLineage(name, def, s.fold)
		t.schema.ForeignKeys = s.foreignKeys(t.lineage)
	}
	s.noteDescents(name, def)
	t.order, err = t.chooseOrder()
	return t, err
}

func (t *table) addColumn(place int) error {
	cfg, name, def := &t.source.cfg, t.schema.Name, t.def.Columns[place]
	inKey := slices.Contains(t.schema.Key, def.Name)
	if excluded, err := t.schema.Exclude(cfg.ExcludeColumns, def.Name, inKey); excluded || err != nil {
		return err
	}
	column, err := values.Describe(def, cfg.Mapping.Of(name, def.Name))
	if err != nil {
		return fmt.Errorf("cannot sync %s: %w", name, err)
	}
	column.Inputs, column.Matching = t.def.InputsOf(place), t.source.matchingOf(def)
	// MariaDB computes a stored column again before it logs a delete, under the settings of the deleting session.
	if t.source.mariaDB && (def.Zoned || def.Unstable) {
		t.schema.UnsureInDeletes = append(t.schema.UnsureInDeletes, def.Name)
	}
	var computed *formula
	if def.Expression != "" {
		computed, err = t.newFormula(place)
		if err != nil {
			return fmt.Errorf("cannot sync the virtual column %s of %s: %w; leave it out with --excluding_columns", def.Name, name, err)
		}
	}
	codec := t.newCodec(&t.def.Columns[place])
	// A job keeps this for every column of every table, so it holds little until it is called.
	codec.InKey, codec.CountNull = inKey, func() { t.countNull(place) }
	t.schema.Columns, t.kept = append(t.schema.Columns, column), append(t.kept, place)
	t.codecs, t.formulas = append(t.codecs, codec), append(t.formulas, computed)
	return nil
}

func (t *table) newCodec(def *ddl.Column) *values.Codec {
	codec := &values.Codec{Definition: def}
	if def.Charset != "" {
		codec.Charset = t.source.charset(def.Charset)
	}
	if values.FamilyOf(*def) == values.JSON {
		codec.BareDoubles = sync.OnceValues(t.source.printsBareDoubles)
	}
	if def.Labels != nil {
		codec.Label = t.labels(*def, codec.Charset)
	}
	return codec
}

// countNull takes a column's place in the definition.
func (t *table) countNull(place int) {
	column, warning := t.schema.Columns[slices.Index(t.kept, place)], "zero and invalid dates become NULL"
	if column.Type.Kind == schema.String || column.Type.Kind == schema.Binary {
		warning = "values that are not valid become NULL"
	}
	t.source.Count(t.schema.Name, column.Name, t.source.cfg.Log, warning)
}

func (t *table) Schema() *schema.Table       { return t.schema }
func (t *table) Definition() json.RawMessage { return t.stored }
