package schema

import (
	"cmp"
	"fmt"
	"slices"
)

// Evolution says how a target's columns carry over to a new layout.
type Evolution struct {
	// Origins maps a wanted column to the current one that holds its values,
	// where that is not its namesake. The empty name stands for none.
	Origins map[string]string
	// Initials holds the value that a new column has in the existing rows.
	Initials map[string]Constant
	// Additive retains the columns that are no longer wanted, and narrows none.
	Additive bool
	// KeepsDecimal, if set, tells the wanted columns that retain their type if it is a decimal.
	KeepsDecimal func(column string) bool
	// Exact takes the wanted types even where the current ones are wider.
	Exact bool
	// Repartitioned gives up the current partitioning even if the wanted layout has none.
	Repartitioned bool
	// Widening takes only types that the current values can be converted to.
	Widening bool
	// Kept names the columns for which that holds in any case, since they have values that no copy can bring back.
	Kept []string
}

// Evolve gives the wanted layout its field ids: current's where the values
// carry over, else ids after lastID. If current's files cannot be read under
// the result, obstacle says why, and the table has to be written anew.
func (e Evolution) Evolve(current, wanted *Layout, lastID FieldID) (next *Layout, obstacle string) {
	next = &Layout{Key: wanted.Key, Mode: wanted.Mode, Partition: wanted.Partition, Comment: wanted.Comment, Tombstones: wanted.Tombstones}
	next.Fields = slices.Grow(next.Fields, len(wanted.Fields))
	renamed := map[string]string{}
	for _, field := range wanted.Fields {
		origin, moved := e.Origins[field.Name]
		if !moved {
			origin = field.Name
		}
		if i := current.Index(origin); i >= 0 {
			old := current.Fields[i]
			renamed[old.Name] = field.Name
			field.Type = e.typeAfter(old, field)
			if old.Type.Promotes(field.Type) {
				field.ID, field.ElementID, field.Initial = old.ID, old.ElementID, old.Initial
			} else {
				obstacle = fmt.Sprintf("column %s changes from %s to %s", field.Name, old.Type, field.Type)
			}
		}
		if field.ID == 0 {
			lastID++
			field.ID, field.Initial = lastID, e.Initials[field.Name]
		}
		next.Fields = append(next.Fields, field)
	}
	// Elements come last, as they do when a catalog numbers a new table.
	for i, field := range next.Fields {
		if field.Type.IsList() && field.ElementID == 0 {
			lastID++
			next.Fields[i].ElementID = lastID
		}
	}
	if e.Additive {
		next.Fields = keepColumns(current.Fields, next)
	}
	if len(next.Partition) == 0 && !e.Repartitioned {
		next.Partition = carryPartitions(current, next, renamed)
	}
	return next, cmp.Or(obstacle, identityChange(current, next))
}

func (e Evolution) typeAfter(old, field Field) Type {
	current, wanted := old.Type, field.Type
	widest, related := Widest(current, wanted)
	if e.Widening {
		widest, related = WidestOfColumn(current, wanted)
	}
	switch {
	case current.Kind == Decimal && wanted.Kind == Decimal && e.KeepsDecimal != nil && e.KeepsDecimal(field.Name):
		return current
	case e.Additive && related, e.Widening, slices.Contains(e.Kept, old.Name) && !casts(current, wanted):
		return widest
	case !e.Exact && wanted.Promotes(current):
		return current
	}
	return wanted
}

// keepColumns returns the current fields in their order, each as next has it
// if it has, followed by the fields that are new.
func keepColumns(current []Field, next *Layout) []Field {
	fields := slices.Clone(current)
	for i := range fields {
		fields[i].Required = false
	}
	for _, field := range next.Fields {
		if i := slices.IndexFunc(fields, func(f Field) bool { return f.Name == field.Name }); i >= 0 {
			fields[i] = field
		} else {
			fields = append(fields, field)
		}
	}
	return fields
}

// carryPartitions returns current's partitioning in next's names, or none if
// it no longer applies.
func carryPartitions(current, next *Layout, renamed map[string]string) []Partition {
	var partitions []Partition
	for _, p := range current.Partition {
		p.Column = renamed[p.Column]
		if p.Column == "" || !p.accepts(next.Field(p.Column).Type) {
			return nil
		}
		partitions = append(partitions, p)
	}
	return partitions
}

// identityChange describes a change in what identifies a row or its partition.
func identityChange(current, next *Layout) string {
	sameID := func(a, b Field) bool { return a.ID == b.ID }
	switch {
	case len(current.Fields) == 0:
		return ""
	case current.Mode != next.Mode,
		// A multiset's key is all of its columns, and follows them.
		next.Mode != Multiset && !slices.EqualFunc(current.KeyFields(), next.KeyFields(), sameID):
		return "the key changes"
	case !samePartitions(current, next):
		return "the partitioning changes"
	}
	return ""
}

func samePartitions(current, next *Layout) bool {
	return slices.EqualFunc(current.Partition, next.Partition, func(a, b Partition) bool {
		from, to := current.Field(a.Column), next.Field(b.Column)
		return a.Transform == b.Transform && from.ID == to.ID && from.Type == to.Type
	})
}
