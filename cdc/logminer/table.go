package logminer

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"lakesync/cdc"
	"lakesync/cdc/printed"
	"lakesync/schema"
)

// table is one definition of a table, as the flags present it.
type table struct {
	source *Source
	def    *definition
	stored json.RawMessage
	schema *schema.Table
	// codecs has one for each column of schema, and all their places.
	codecs   []codec
	all, key []int
	// unreadable is a column whose type has no codec, if there is one.
	unreadable *column
	// fetchedFor says why changed rows are read from the table and not from the log, if they are.
	fetchedFor string
	// outdated says why the rows that the first release has written by this definition may be wrong, if they may.
	outdated string
}

// RestoreTable implements cdc.Source.
func (s *Source) RestoreTable(name schema.Name, stored json.RawMessage) (cdc.Table, error) {
	var def definition
	if err := json.Unmarshal(stored, &def); err != nil {
		return nil, fmt.Errorf("read the saved definition of %s: %w", name, err)
	}
	t, err := s.newTable(name, &def)
	if err == nil && t.unreadable != nil {
		err = schema.Usagef("cannot sync %s: %s", name, t.unreadableType())
	}
	return t, err
}

func (s *Source) newTable(name schema.Name, def *definition) (*table, error) {
	t := &table{source: s, def: def, schema: &schema.Table{Name: name}}
	t.stored, _ = json.Marshal(def) // text and numbers cannot fail
	for _, c := range def.Columns {
		codec, known := s.codec(c)
		switch excluded, err := t.schema.Exclude(s.cfg.ExcludeColumns, c.Name, slices.Contains(def.Key, c.Name)); {
		case err != nil:
			return nil, err
		case excluded && def.Revision == 0 && !known && s.ignored != "":
			t.outdated = "LogMiner may have ignored it, for its column " + c.Name
		case excluded:
		case def.Revision == 0 && c.Virtual:
			t.outdated = "its target lacks the virtual column " + c.Name
		case !known:
			t.unreadable = &c
		default:
			if codec.Kind == schema.Time && !s.cfg.Mapping.Of(name, c.Name).TimeOfDay {
				codec.Type = schema.String.Type()
			}
			if def.Revision == 0 && c.Type == "DATE" && s.datesHaveTime {
				t.outdated = "its target lacks the time of day in " + c.Name
			}
			if c.Virtual {
				codec.fetched, t.fetchedFor = true, "the log lacks the virtual column "+c.Name
			} else if codec.fetched {
				t.fetchedFor = fmt.Sprintf("the log lacks the exact values of %s, a %s", c.Name, c.Type)
			}
			t.schema.Columns = append(t.schema.Columns, schema.Column{Name: c.Name, Type: codec.Type, Millis: codec.isTimestamp() && c.scale() <= 3})
			t.codecs, t.all = append(t.codecs, codec), append(t.all, len(t.all))
		}
	}
	if err := t.schema.CheckSomeLeft(s.cfg.ExcludeColumns); err != nil && t.unreadable == nil {
		return nil, err
	}
	for _, name := range def.Key {
		t.key = append(t.key, t.schema.Column(name))
	}
	if t.key == nil || slices.Contains(t.key, -1) {
		t.key = nil
	} else {
		t.schema.Key, t.schema.HasPrimaryKey = def.Key, true
		if def.Deferrable {
			t.fetchedFor = "its key is deferrable"
		}
	}
	return t, nil
}

func (c codec) isTimestamp() bool { return c.Kind == schema.Timestamp || c.Kind == schema.Instant }

func (t *table) Schema() *schema.Table       { return t.schema }
func (t *table) Definition() json.RawMessage { return t.stored }

func (t *table) relation() string { return quote(t.schema.Name.Database, t.schema.Name.Table) }

func (t *table) newRows() *printed.Rows {
	return printed.Syntax{Bytes: unchanged, Nulled: func(int) {}}.NewRows(t.schema)
}

func (t *table) unreadableType() string {
	return fmt.Sprintf("%s is a %s, which cannot be mined; leave it out with --excluding_columns", t.unreadable.Name, t.unreadable.Type)
}

// unfit says why the log cannot keep the table's target right, if so.
func (t *table) unfit(ctx context.Context) (string, error) {
	s, name := t.source, t.schema.Name
	if s.ignored != "" {
		var reason string
		err := s.row(ctx, s.local, s.ignored, slices.Repeat([]any{name.Database, name.Table}, 3), &reason)
		if err != nil || reason != "" {
			return "LogMiner ignores the whole table, " + reason + "; leave the table out with --excluding_tables", err
		}
	}
	isLong := func(name string) bool { return s.longestName > 0 && len(name) > s.longestName }
	switch {
	case t.unreadable != nil:
		return t.unreadableType(), nil
	case isLong(name.Table) || slices.ContainsFunc(t.def.Columns, func(c column) bool { return isLong(c.Name) }):
		return fmt.Sprintf("LogMiner passes over a table whose name, or a column's, is longer than %d; shorten it", s.longestName), nil
	case t.fetchedFor != "" && (t.key == nil || slices.ContainsFunc(t.key, func(place int) bool { return t.codecs[place].fetched })):
		return t.fetchedFor + ", and it has no other primary key to fetch them by; add one, or leave the column out with --excluding_columns", nil
	case s.fullRows == "":
		return "", nil
	}
	var reasons int
	if err := s.row(ctx, s.local, s.fullRows, []any{name.Database, name.Table}, &reasons); err != nil || reasons > 0 {
		return "", err
	}
	return "its whole rows are not logged; run ALTER TABLE " + t.relation() + " ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS", nil
}

// canonical converts, in place, some columns as the server has printed them.
func (t *table) canonical(places []int, cells [][]byte) (err error) {
	for i, place := range places {
		if text := cells[i]; text != nil {
			if cells[i], err = t.codecs[place].canonical(text); err != nil {
				return fmt.Errorf("%s has the value %.80q: %w", t.schema.Columns[place].Name, text, err)
			}
		}
	}
	return nil
}
