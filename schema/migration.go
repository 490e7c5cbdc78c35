package schema

import (
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// StoredRows describes the rows that a target has of one shard.
type StoredRows struct {
	Layout *Layout
	// Table is the definition, and Recipe the Design.Recipe, under which they were written.
	Table  *Table
	Recipe map[string]string
	// KeepsDropped means that a column which the source no longer has keeps its values.
	KeepsDropped bool
}

// Migration turns a shard's stored rows into those that a new copy would give, after a change of its definition or of the options.
// Unlike a new copy it keeps op_ts, and the values of now(). It is safe for concurrent use.
//
// Its methods take one array for each field of the stored layout. A method that has a list of the fields which it reads needs only those.
type Migration struct {
	from, to *Layout
	// fields has the derivation of each field of the new layout.
	fields  []derivation
	removal *Removal
	// tested has the derivation of each of the removal's columns.
	tested derivations
}

// derivation makes a column of some stored fields.
type derivation struct {
	// inputs has the places of those fields.
	inputs []int
	// make is nil if the values are the one input's as they stand, or NULL without an input.
	make func(columns []arrow.Array, rows int) (arrow.Array, error)
}

var nulls = derivation{}

// storedAt returns the derivation that is a stored field, or NULL for -1.
func storedAt(place int) derivation {
	if place < 0 {
		return nulls
	}
	return derivation{inputs: []int{place}}
}

func (d derivation) evaluate(columns []arrow.Array, rows int, t Type) (arrow.Array, error) {
	switch {
	case d.make != nil:
		return d.make(columns, rows)
	case d.inputs == nil:
		return array.MakeArrayOfNull(memory.DefaultAllocator, t.Arrow(), rows), nil
	}
	return columns[d.inputs[0]], nil
}

// then returns the derivation that passes this one's values, which are of some type, through a step.
func (d derivation) then(t Type, step Conversion) derivation {
	return derivation{inputs: d.inputs, make: func(columns []arrow.Array, rows int) (arrow.Array, error) {
		values, err := d.evaluate(columns, rows, t)
		if err != nil {
			return nil, err
		}
		return step(values)
	}}
}

func constant(values func(rows int) (arrow.Array, error)) derivation {
	return derivation{make: func(_ []arrow.Array, rows int) (arrow.Array, error) { return values(rows) }}
}

// derivations are those of the columns that a function reads.
type derivations []derivation

func (all derivations) inputs() (places []int) {
	for _, d := range all {
		places = append(places, d.inputs...)
	}
	return distinctPlaces(places)
}

// evaluate is for derivations that each have an input.
func (all derivations) evaluate(columns []arrow.Array, rows int) (values []arrow.Array, err error) {
	values = make([]arrow.Array, len(all))
	for i, d := range all {
		values[i], err = d.evaluate(columns, rows, Type{})
		if err != nil {
			return nil, err
		}
	}
	return values, nil
}

func unsure(column string, err error) error {
	return fmt.Errorf("%w: column %s: %w", ErrOnlySourceKnows, column, err)
}

// Convert returns the rows under the new layout.
func (m *Migration) Convert(columns []arrow.Array) (converted []arrow.Array, err error) {
	converted = make([]arrow.Array, len(m.fields))
	for i, field := range m.to.Fields {
		converted[i], err = m.fields[i].evaluate(columns, columns[0].Len(), field.Type)
		if err != nil {
			return nil, unsure(field.Name, err)
		}
	}
	return converted, nil
}

// Probe tells whether a file has to be written anew, at the cost of a few columns.
type Probe struct {
	// Fields has the places of those that Differs reads. With none, no file differs.
	Fields []int
	// Differs reports whether so many rows would be wrong if they stayed in their file.
	Differs func(columns []arrow.Array, rows int) (bool, error)
}

// Probe is for a new layout by which the stored files can be read. It returns nil if they all have to be written anew.
func (m *Migration) Probe() *Probe {
	probe, suspects := &Probe{}, map[int]derivation{} // for each field that may differ, what the files have in it
	for i, field := range m.to.Fields {
		d := m.fields[i]
		place := slices.IndexFunc(m.from.Fields, func(f Field) bool { return f.ID == field.ID })
		inFiles := storedAt(place)
		switch {
		case place >= 0 && m.from.Fields[place].Type != field.Type:
			return nil
		case place < 0 && field.Initial != "", d.make == nil && slices.Equal(d.inputs, inFiles.inputs):
			continue
		case place < 0 && len(d.inputs) == 0:
			return nil
		}
		suspects[i] = inFiles
		probe.Fields = slices.Concat(probe.Fields, d.inputs, inFiles.inputs)
	}
	probe.Fields = distinctPlaces(probe.Fields)
	probe.Differs = func(columns []arrow.Array, rows int) (bool, error) {
		for i, inFiles := range suspects {
			field := m.to.Fields[i]
			want, err := m.fields[i].evaluate(columns, rows, field.Type)
			if err != nil {
				return false, unsure(field.Name, err)
			}
			if got, _ := inFiles.evaluate(columns, rows, field.Type); !array.Equal(want, got) { // it makes nothing that could fail
				return true, nil
			}
		}
		return false, nil
	}
	return probe
}

// Or returns the probe for which a file also differs if it has rows that a removal matches.
func (p *Probe) Or(removal *StoredRemoval) *Probe {
	return &Probe{Fields: distinctPlaces(slices.Concat(p.Fields, removal.Fields, []int{0})), Differs: func(columns []arrow.Array, rows int) (bool, error) {
		matches, err := removal.Matches(columns, rows)
		if hasAny := slices.Contains(matches, true); hasAny || err != nil {
			return hasAny, err
		}
		return p.Differs(columns, rows)
	}}
}

func distinctPlaces(places []int) []int {
	return slices.Compact(slices.Sorted(slices.Values(places)))
}

// StoredRemoval is a Removal for stored rows.
type StoredRemoval struct {
	// Fields has the places of those that Matches reads.
	Fields  []int
	Matches func(columns []arrow.Array, rows int) ([]bool, error)
}

// Removal returns nil if no rows are gone.
func (m *Migration) Removal() *StoredRemoval {
	if m.removal == nil {
		return nil
	}
	return &StoredRemoval{Fields: m.tested.inputs(), Matches: func(columns []arrow.Array, rows int) (matches []bool, err error) {
		values, err := m.tested.evaluate(columns, rows)
		if err != nil {
			return nil, unsure(Enumerate(m.removal.Columns), err)
		}
		matches = make([]bool, rows)
		test := m.removal.Matches(values)
		for row := range matches {
			matches[row], err = test(row)
			if err != nil {
				return nil, unsure(Enumerate(m.removal.Columns), err)
			}
		}
		return matches, nil
	}}
}
