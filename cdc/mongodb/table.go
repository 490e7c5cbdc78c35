package mongodb

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"lakesync/cdc"
	"lakesync/cdc/mongodb/documents"
	"lakesync/schema"
)

// definition is stored with a target.
type definition struct {
	// UUID tells the collection from others that have had its name.
	UUID string `json:"uuid"`
	Form
	// Excluding is the pattern of the excluded fields.
	Excluding string `json:"excluding,omitempty"`
	contents
	// ShardKey has the paths of its fields, other than the id.
	ShardKey []string `json:"shard_key,omitempty"`
	IsCapped bool     `json:"capped,omitempty"`
}

// table is one definition of a collection.
type table struct {
	source *Source
	def    definition
	stored json.RawMessage
	schema *schema.Table
	// id and shardKey are places in schema. shardKey is -1 if there is no such column.
	id, shardKey int
	// paths has that of each column in the mode Specified, and nil for the key's.
	paths []*documents.Path
}

// RestoreTable implements cdc.Source.
func (s *Source) RestoreTable(name schema.Name, stored json.RawMessage) (cdc.Table, error) {
	var def definition
	if err := json.Unmarshal(stored, &def); err != nil {
		return nil, fmt.Errorf("read the saved definition of %s: %w", name, err)
	}
	// A new copy then keeps the columns and the keys that the target has.
	kept, _ := s.classifyFields(name.Table, def.Fields) // a sample reports any error
	left, _ := s.classifyFields(name.Table, def.Excluded)
	if err := s.inventory.add(name, contents{IDs: def.IDs, Fields: kept.Fields, Excluded: left.Excluded}); err != nil {
		return nil, err
	}
	return s.newTable(name, def)
}

func (s *Source) excludes(collection, field string) (bool, error) {
	return s.cfg.ExcludeColumns.Match(collection + "." + field)
}

// classifyFields returns what some top-level fields of a collection come to under the job's options.
func (s *Source) classifyFields(collection string, fields []string) (met contents, err error) {
	for _, field := range fields {
		switch isExcluded, err := s.excludes(collection, field); {
		case err != nil:
			return met, err
		case field == IDColumn, s.cfg.Mode == Specified:
		case isExcluded:
			met.Excluded = append(met.Excluded, field)
		case s.cfg.Mode == Dynamic:
			met.Fields = append(met.Fields, field)
		}
	}
	return met, nil
}

func (s *Source) newTable(name schema.Name, def definition) (*table, error) {
	t := &table{source: s, def: def, shardKey: -1, schema: &schema.Table{Name: name, Key: []string{IDColumn}, HasPrimaryKey: true, Excluded: slices.Clone(def.Excluded)}}
	t.stored, _ = json.Marshal(def) // it is all text
	if err := t.addColumns(); err != nil {
		return nil, err
	}
	t.id = t.schema.Column(IDColumn)
	keyFields := []string{IDColumn}
	if def.ShardKey != nil {
		for _, path := range def.ShardKey {
			field, _, _ := strings.Cut(path, ".")
			keyFields = append(keyFields, field)
		}
		t.shardKey, t.schema.Key = len(t.schema.Columns), append(t.schema.Key, shardKeyColumn)
		t.add(schema.Column{Name: shardKeyColumn, Inputs: t.columnsWith(keyFields[1:])}, nil)
	}
	for _, field := range keyFields {
		if _, err := t.schema.Exclude(s.cfg.ExcludeColumns, field, true); err != nil {
			return nil, err
		}
	}
	return t, nil
}

func (t *table) addColumns() error {
	switch t.def.Mode {
	case Specified:
		for _, column := range t.def.Columns {
			if err := t.addSpecified(column); err != nil {
				return err
			}
		}
	case Document:
		t.add(schema.Column{Name: IDColumn}, nil)
		t.add(schema.Column{Name: documentColumn, IsJSON: true}, nil)
		t.schema.Documents = &schema.Documents{Column: documentColumn, Collection: t.def.UUID}
	default:
		for _, field := range slices.Concat([]string{IDColumn}, t.def.Fields) {
			t.add(schema.Column{Name: field}, nil)
		}
	}
	return nil
}

func (t *table) addSpecified(column Column) error {
	if column.Name == IDColumn {
		t.add(schema.Column{Name: IDColumn}, nil)
		return nil
	}
	isExcluded, err := t.schema.Exclude(t.source.cfg.ExcludeColumns, column.Name, false)
	if isExcluded || err != nil {
		return err
	}
	path, err := documents.ParsePath(column.Path)
	t.add(schema.Column{Name: column.Name}, path)
	return err
}

func (t *table) add(column schema.Column, path *documents.Path) {
	column.Type = schema.String.Type()
	t.schema.Columns, t.paths = append(t.schema.Columns, column), append(t.paths, path)
}

// columnsWith names those that may have the values of some top-level fields.
func (t *table) columnsWith(fields []string) (names []string) {
	switch t.def.Mode {
	case Specified:
		for i, path := range t.paths {
			if path != nil && (path.Field() == "" || slices.Contains(fields, path.Field())) {
				names = append(names, t.schema.Columns[i].Name)
			}
		}
		return names
	case Document:
		return []string{documentColumn}
	default:
		return fields
	}
}

func (t *table) Schema() *schema.Table       { return t.schema }
func (t *table) Definition() json.RawMessage { return t.stored }

func (t *table) collection() string { return t.schema.Name.Table }

// isOutdated reports whether the target's rows were made under other options than the job now has.
func (t *table) isOutdated() bool {
	cfg := &t.source.cfg
	return !reflect.DeepEqual(t.def.Form, cfg.Form) || t.def.Excluding != cfg.ExcludeColumns.Text() && !t.keepsItsFields()
}

// keepsItsFields reports whether the job's pattern is known to leave out the same fields as the definition's. Only the mode Dynamic knows them all.
func (t *table) keepsItsFields() bool {
	now, err := t.source.classifyFields(t.collection(), slices.Concat(t.def.Fields, t.def.Excluded))
	return err == nil && t.def.Mode == Dynamic && len(t.def.Excluded) < MostFields && slices.Equal(now.Fields, t.def.Fields)
}

const outdatedCause = "its rows were made under another schema.start.mode, field.name, parser.path, default.id.generation or --excluding_columns"
