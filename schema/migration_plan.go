package schema

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
)

// Migrate returns the migration of a shard's rows to a layout that Design has made for it. It fails if the stored rows lack what that takes.
func (s *Shape) Migrate(shard Shard, stored StoredRows, change RowChange, to *Layout) (*Migration, error) {
	projection, err := s.Project(shard, to)
	if err != nil {
		return nil, err
	}
	p := migrationPlanner{shape: s, projection: projection, stored: stored, change: change}
	if err := p.checkRows(); err != nil {
		return nil, err
	}
	m := &Migration{from: stored.Layout, to: to, removal: change.Removal}
	for i, field := range to.Fields {
		d, err := p.field(field, projection.sources[i])
		if err != nil {
			return nil, fmt.Errorf("column %s: %w", field.Name, err)
		}
		m.fields = append(m.fields, d)
	}
	if change.Removal != nil {
		m.tested, err = p.allStoredValues(change.Removal.Columns)
	}
	return m, err
}

// migrationPlanner finds the derivations of a Migration.
type migrationPlanner struct {
	shape      *Shape
	projection *Projection
	stored     StoredRows
	change     RowChange
}

// checkRows fails unless the target has each row that a new copy would give it.
func (p migrationPlanner) checkRows() error {
	from, old, next := p.stored.Layout, p.stored.Table, p.projection.shard.Table
	if from.Mode == Upsert && (len(old.Key) == 0 || !containsAll(from.Key, p.shape.names(old.Key))) {
		return errors.New("several rows of the source may have shared a key")
	}
	hasOtherValues := func(c Column) bool {
		return p.change.Conversions[c.Name] != nil || p.change.Origin(c.Name) != c.Name && p.stored.Table.Column(c.Name) >= 0
	}
	if len(p.projection.checks) > 0 && slices.ContainsFunc(next.Columns, hasOtherValues) {
		return errors.New("a quality rule may now reject other rows")
	}
	return nil
}

// field returns the derivation of a field that has one of the shard's outputs, or -1.
func (p migrationPlanner) field(field Field, source int) (derivation, error) {
	from := p.stored.Layout
	if source < 0 {
		if kept := from.Index(field.Name); kept >= 0 && from.Fields[kept].Type == field.Type && (p.stored.KeepsDropped || p.isOfOtherShards(field.Name)) {
			return storedAt(kept), nil
		}
		return nulls, nil
	}
	out, kept := p.projection.outputs[source], p.unchangedIn(source)
	if kept >= 0 && from.Fields[kept].Type == field.Type && (!field.Required || from.Fields[kept].Required) {
		return storedAt(kept), nil
	}
	d, err := p.output(source)
	if err != nil || d.inputs == nil && d.make == nil && !field.Required {
		return d, err
	}
	return d.then(out.column.Type, func(values arrow.Array) (arrow.Array, error) {
		if field.Required {
			if failed := p.projection.checkKey(values, *out.column, field); failed != nil {
				return nil, failed[0].Err
			}
		}
		return cast(values, *out.column, field.Type, p.projection.zone)
	}), nil
}

// isOfOtherShards reports whether a field is one in which the shard's rows have been NULL all along.
func (p migrationPlanner) isOfOtherShards(name string) bool {
	outputs, err := p.shape.outputs(Shard{Table: p.stored.Table})
	return err == nil && find(outputs, name) < 0
}

// unchangedIn returns the stored field that has an output's values already, or -1.
func (p migrationPlanner) unchangedIn(source int) int {
	out, from := p.projection.outputs[source], p.stored.Layout
	switch out.origin {
	case fromSource:
		origin := p.change.Origin(out.column.Name)
		old, place := p.stored.Table.Column(origin), from.Index(p.shape.Name(origin))
		if old < 0 || place < 0 || p.change.Conversions[out.column.Name] != nil {
			return -1
		}
		before := p.stored.Table.Columns[old]
		// A text depends on the type that was printed.
		if isSameType(before, *out.column) || isSameNumber(before.Type, out.column.Type) && from.Fields[place].Type.Kind != String {
			return place
		}
		return -1
	case fromComputed:
		if !p.wasComputedAlike(out) {
			return -1
		}
	default:
		isNewName := out.constant != "" && p.stored.Table.Name != p.projection.shard.Name
		if isNewName || p.stored.Table.Column(out.column.Name) >= 0 {
			return -1
		}
	}
	return from.Index(out.name)
}

func isSameType(a, b Column) bool { return a.Type == b.Type && a.Millis == b.Millis }

// wasComputedAlike reports whether the stored rows have a computed column by the same call on the same values.
func (p migrationPlanner) wasComputedAlike(out output) bool {
	i := slices.IndexFunc(p.shape.Computed, func(c Computed) bool { return c.Name == out.column.Name })
	if !strings.Contains(","+p.stored.Recipe[ComputedOption]+",", ","+p.shape.Computed[i].String()+",") {
		return false
	}
	if out.input < 0 {
		return true
	}
	input := p.projection.outputs[out.input]
	if input.origin != fromSource {
		return p.unchangedIn(out.input) >= 0
	}
	name, old := input.column.Name, p.stored.Table.Column(input.column.Name)
	return old >= 0 && p.change.Origin(name) == name && p.change.Conversions[name] == nil && isSameType(p.stored.Table.Columns[old], *input.column)
}

// output returns the derivation of an output's values, in its column's type.
func (p migrationPlanner) output(source int) (derivation, error) {
	out := p.projection.outputs[source]
	kept := p.unchangedIn(source)
	switch {
	case out.origin == fromSource:
		return p.SourceColumn(*out.column)
	case kept >= 0 && p.stored.Layout.Fields[kept].Type == out.column.Type:
		return storedAt(kept), nil
	case out.constant != "":
		return constant(func(rows int) (arrow.Array, error) { return repeatText(out.constant, rows), nil }), nil
	case out.origin == fromMetadata:
		return constant(func(rows int) (arrow.Array, error) { return operationTimes(nil, rows), nil }), nil
	case out.origin != fromComputed && out.origin != fromTombstone:
		return nulls, errors.New("only the messages have it")
	case out.input < 0:
		return constant(func(rows int) (arrow.Array, error) { return out.evaluate(nil, rows) }), nil
	}
	input, err := p.output(out.input)
	evaluate := func(values arrow.Array) (arrow.Array, error) { return out.evaluate(values, values.Len()) }
	return input.then(p.projection.outputs[out.input].column.Type, evaluate), err
}

func (p migrationPlanner) SourceColumn(column Column) (derivation, error) {
	if computation, isComputed := p.change.Computations[column.Name]; isComputed {
		inputs, err := p.allStoredValues(computation.Columns)
		return derivation{inputs: inputs.inputs(), make: func(columns []arrow.Array, rows int) (arrow.Array, error) {
			values, err := inputs.evaluate(columns, rows)
			if err != nil {
				return nil, err
			}
			return computation.Evaluate(values, rows)
		}}, err
	}
	origin := p.change.Origin(column.Name)
	if origin == "" {
		value, isFilled := p.change.Defaults[column.Name]
		switch {
		case !isFilled:
			return nulls, nil
		case value == nil:
			return nulls, errors.New("only the server knows its values")
		}
		return constant(func(rows int) (arrow.Array, error) { return repeatValue(value, rows) }), nil
	}
	d, err := p.storedValues(origin)
	if err != nil {
		return d, err
	}
	before := p.stored.Table.Columns[p.stored.Table.Column(origin)]
	if conversion := p.change.Conversions[column.Name]; conversion != nil {
		return d.then(before.Type, conversion), nil
	}
	switch {
	case before.Type == column.Type:
		return d, nil
	case isSameNumber(before.Type, column.Type) && before.Type.Kind != Double: // a narrower FLOAT has rounded
		return d.then(before.Type, sameNumbers(before.Type, column.Type)), nil
	}
	return d, fmt.Errorf("it changes from %s to %s", before.Type, column.Type)
}

func (p migrationPlanner) allStoredValues(names []string) (all derivations, err error) {
	for _, name := range names {
		d, err := p.storedValues(name)
		if err != nil {
			return nil, fmt.Errorf("column %s: %w", name, err)
		}
		all = append(all, d)
	}
	return all, nil
}

// storedValues returns the derivation of a column's values as the source had them before the change.
func (p migrationPlanner) storedValues(name string) (derivation, error) {
	old, place := p.stored.Table.Column(name), p.stored.Layout.Index(p.shape.Name(name))
	if old < 0 || place < 0 {
		return nulls, errors.New("the target does not have it")
	}
	stored := StoredColumn{Column: p.stored.Table.Columns[old], Field: p.stored.Layout.Fields[place], zone: p.projection.zone}
	d, field, column := storedAt(place), stored.Field.Type, stored.Column.Type
	switch {
	case field == column:
		return d, nil
	case isSameNumber(field, column):
		return d.then(field, sameNumbers(field, column)), nil
	// Other kinds have more than one text, of which the stored rows may have another than today's options would give.
	case stored.IsLossless() && (field.Kind == String && slices.Contains(printedOneWay, column.Kind) || field.Kind == Timestamp && column.Kind == Instant):
		return d.then(field, stored.ToColumn), nil
	}
	return nulls, fmt.Errorf("the target has it as %s, and the source as %s", field, column)
}

var printedOneWay = []Kind{Boolean, Int, Long, Float, Double, Decimal, Date, Timestamp, Instant}

// isSameNumber reports whether a value that both types hold means the same in them.
func isSameNumber(a, b Type) bool {
	isExact := func(t Type) bool { return isInteger(t) || t.Kind == Decimal || t.Kind == Boolean }
	return isExact(a) && isExact(b) || a.Promotes(b) || b.Promotes(a)
}

// sameNumbers converts between two such types. It fails for a value that the second does not hold.
func sameNumbers(from, to Type) Conversion {
	return func(values arrow.Array) (arrow.Array, error) {
		if casts(from, to) {
			return cast(values, Column{Type: from}, to, nil)
		}
		return StoredColumn{Column: Column{Type: to}, Field: Field{Type: from}}.ToColumn(values)
	}
}
