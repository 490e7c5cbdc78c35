package schema

import (
	"cmp"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// A tombstone is a row that a target with soft deletes keeps after the source has lost it.
// It has the row's last values, apart from some fields that mark it.

// DeletedColumn is the usual name of the column that marks one.
const DeletedColumn = "_deleted"

// SoftDeleteOption is in the recipe of such a target. Its value is Tombstones.Marker.
const SoftDeleteOption = "--soft_delete_tables"

// DeleteEvent is what Flink CDC's __data_event_type__ has for a delete.
const DeleteEvent = "-D"

// Tombstones tells them from a layout's other rows.
type Tombstones struct {
	// Marker names the field that does: a boolean of lakesync's, or one that has Flink CDC's kind of change.
	Marker string `json:"marker"`
	// Time names the field with the time of the delete. It is empty unless lakesync has added the two.
	Time string `json:"time,omitempty"`
	// Fields names those in which a tombstone has the values of its delete. They include Marker.
	Fields []string `json:"fields"`
}

// IsTombstone returns the test of whether a row is one, given the values of Tombstones.Marker.
func IsTombstone(marker arrow.Array) func(row int) bool {
	if events, isText := marker.(*array.String); isText {
		return func(row int) bool { return events.IsValid(row) && events.Value(row) == DeleteEvent }
	}
	flags := marker.(*array.Boolean)
	return func(row int) bool { return flags.IsValid(row) && flags.Value(row) }
}

// IsTombstone is the function of that name for one array per field. It is never true without soft deletes.
func (l *Layout) IsTombstone(columns []arrow.Array) func(row int) bool {
	if l.Tombstones == nil {
		return func(int) bool { return false }
	}
	return IsTombstone(columns[l.Index(l.Tombstones.Marker)])
}

// IsTombstoneField reports whether lakesync has added a field for soft deletes.
func (l *Layout) IsTombstoneField(name string) bool {
	return l.Tombstones != nil && l.Tombstones.Time != "" && (name == l.Tombstones.Marker || name == l.Tombstones.Time)
}

// addedFields returns those that lakesync adds to a layout.
func (t *Tombstones) addedFields() []Field {
	if t == nil || t.Time == "" {
		return nil
	}
	return []Field{
		{Name: t.Marker, Type: Boolean.Type(), Comment: "Whether the source has lost the row"},
		{Name: t.Time, Type: Instant.Type(), Comment: "When it did"},
	}
}

// designTombstones follows the design of the key. One shard that asks for soft deletes gives them to the whole target.
func (s *Shape) designTombstones(d *Design, shards []Shard) error {
	byFlag := slices.ContainsFunc(shards, func(shard Shard) bool {
		matches, _ := s.SoftDelete.MatchTable(shard.Name, shard.Target) // the check of names reports an error
		return matches
	})
	byConverter := slices.IndexFunc(shards, func(shard Shard) bool { return s.Of(shard.Name).SoftDelete })
	if !byFlag && byConverter < 0 || shards[0].Name.IsWorking() {
		return nil
	}
	if d.Mode != Upsert {
		return Usagef("soft deletes need a key, and the target of %s has none; give it one with --primary_keys, or leave the table out of the pattern", shards[0].Name)
	}
	marker := s.Name(cmp.Or(s.SoftDeleteColumn, DeletedColumn))
	d.Tombstones = &Tombstones{Marker: marker, Time: marker + "_at", Fields: []string{marker, marker + "_at"}}
	if byConverter >= 0 && shards[byConverter].Transform != nil {
		s.addChangeColumns(d.Tombstones, shards[byConverter].Transform, byFlag)
	}
	for _, field := range d.Tombstones.addedFields() {
		if d.Index(field.Name) >= 0 {
			return Usagef("soft deletes need the column name %s, which %s has taken; choose another with --soft_delete_column", field.Name, shards[0].Name)
		}
		d.Fields = append(d.Fields, field)
	}
	return nil
}

// addChangeColumns has a tombstone show its delete in the columns that a projection has for that. Flink CDC adds none of its own.
func (s *Shape) addChangeColumns(t *Tombstones, transform *Transform, needsOwnColumns bool) {
	if i := slices.IndexFunc(transform.OfChange, func(c ChangeColumn) bool { return c.IsEventType }); i >= 0 && !needsOwnColumns {
		*t = Tombstones{Marker: s.Name(transform.OfChange[i].Name)}
	}
	for _, column := range transform.OfChange {
		t.Fields = append(t.Fields, s.Name(column.Name))
	}
}

// tombstoneOutputs returns what a live row has in the fields that lakesync has added to a layout.
func tombstoneOutputs(layout *Layout) (outs []output) {
	for _, field := range layout.Tombstones.addedFields() {
		live := Field{Type: field.Type}
		if field.Name == layout.Tombstones.Marker {
			live.Initial = "false"
		}
		outs = append(outs, output{
			name: field.Name, column: &Column{Name: field.Name, Type: field.Type}, origin: fromTombstone, input: -1,
			evaluate: func(_ arrow.Array, rows int) (arrow.Array, error) { return live.Fill(rows) },
		})
	}
	return outs
}

// Deletion returns the values of Tombstones.Fields for deletes at some times, which are in microseconds.
// The arrays are by field of the layout, and nil for the other fields.
func (p *Projection) Deletion(times []int64) (columns []arrow.Array, err error) {
	columns = make([]arrow.Array, len(p.layout.Fields))
	for _, name := range p.layout.Tombstones.Fields {
		place := p.layout.Index(name)
		columns[place], err = p.deletionIn(place, times)
		if err != nil {
			return nil, err
		}
	}
	return columns, nil
}

func (p *Projection) deletionIn(place int, times []int64) (arrow.Array, error) {
	field := p.layout.Fields[place]
	switch {
	case field.Name == p.layout.Tombstones.Time:
		return operationTimes(times, len(times)), nil
	case p.layout.IsTombstoneField(field.Name):
		return Field{Type: field.Type, Initial: "true"}.Fill(len(times))
	case field.Name == p.layout.Tombstones.Marker:
		return repeatText(DeleteEvent, len(times)), nil
	}
	if source := p.sources[place]; source >= 0 && p.shard.Transform != nil {
		column := *p.outputs[source].column
		for _, c := range p.shard.Transform.OfChange {
			if c.Name == column.Name {
				return cast(c.OnDelete(times), column, field.Type, p.zone)
			}
		}
	}
	return array.MakeArrayOfNull(memory.DefaultAllocator, field.Type.Arrow(), len(times)), nil
}
