package join

import (
	"slices"

	"lakesync/schema"
	"lakesync/schema/expression"
)

// Plan is a query that is bound to one layout of each input. It is immutable.
//
// Its values read a joined row, which has the fields of all tables one after the other.
type Plan struct {
	// Tables has the root first. Each comes after those that it is joined to.
	Tables []*Table
	// Width counts the columns of a joined row.
	Width int
	// Layout is the one that the wide table needs, as yet without field ids. Outputs has the value of each of its fields.
	Layout  *schema.Layout
	Outputs []Output
	// Conditions are those of WHERE that read no table of a lookup join, and LookupConditions the others.
	Conditions, LookupConditions []*expression.Value
	// Digest is the same for two plans only if they make the same rows of the same inputs.
	Digest string
	// Stages is a digest of all that can hide a value: the masks, projections and filters of the inputs, and the query, with their salts and keys.
	Stages string
}

// Table is one in a Plan. An input that the query names twice is two.
type Table struct {
	Alias string
	// Input names the target.
	Input            string
	IsLeft, IsLookup bool
	// Fields are those of the input that the query uses, with the key first. Places has each one's in the input's layout.
	Fields []schema.Field
	Places []int
	// Offset is where the input's layout begins in a joined row.
	Offset int
	// Key has an element for each field of the input's key.
	Key []KeyField
	// Parent is the place of a table whose columns some of the key has to equal. It is -1 for the root.
	Parent int
}

// KeyField is how rows are matched by one field of a table's key.
type KeyField struct {
	// Collation is nil if only identical values match.
	Collation schema.Collation
	// Value is what the field has to equal. It is nil for the root.
	Value *expression.Value
	// InParent is the place among the parent's Fields of the one that Value is, or -1 if it is anything else.
	InParent int
}

// FieldIDs returns those of Fields.
func (t *Table) FieldIDs() []schema.FieldID {
	ids := make([]schema.FieldID, len(t.Fields))
	for i, field := range t.Fields {
		ids[i] = field.ID
	}
	return ids
}

// IsFoundByParent reports whether a row of the parent tells the whole key.
func (t *Table) IsFoundByParent() bool {
	return !slices.ContainsFunc(t.Key, func(k KeyField) bool { return k.InParent < 0 })
}

// Output is a column of a wide table.
type Output struct {
	*expression.Value
	// IsFrozen means that it reads a table of a lookup join, and so changes only with its root row.
	IsFrozen bool
	// IsOfRoot means that it reads no other table.
	IsOfRoot bool
}

// Root returns the first table.
func (p *Plan) Root() *Table { return p.Tables[0] }

// HasLookups reports whether the query has a lookup join.
func (p *Plan) HasLookups() bool {
	return slices.ContainsFunc(p.Tables, func(t *Table) bool { return t.IsLookup })
}

// LookupsFilter reports whether a lookup join can leave out a root row.
func (p *Plan) LookupsFilter() bool {
	return len(p.LookupConditions) > 0 || slices.ContainsFunc(p.Tables, func(t *Table) bool { return t.IsLookup && !t.IsLeft })
}

// tableOf returns the place of the table that has a column of a joined row.
func (p *Plan) tableOf(column int) (place int) {
	for place+1 < len(p.Tables) && p.Tables[place+1].Offset <= column {
		place++
	}
	return place
}

// reads reports whether a value reads a table, given by its place, that meets a test.
func (p *Plan) reads(v *expression.Value, test func(table int) bool) bool {
	return slices.ContainsFunc(v.Inputs, func(column int) bool { return test(p.tableOf(column)) })
}

func (p *Plan) isLookup(table int) bool { return p.Tables[table].IsLookup }

// isRegular reports whether a table's own changes reach the wide table through a join.
func (p *Plan) isRegular(table int) bool { return table > 0 && !p.isLookup(table) }

// OutputOf names the column of the wide table that is one of a table's Fields as it is, or returns "".
func (p *Plan) OutputOf(t *Table, field int) string {
	for i, output := range p.Outputs {
		if column, isColumn := output.AsIs(); isColumn && column == t.Offset+t.Places[field] {
			return p.Layout.Fields[i].Name
		}
	}
	return ""
}
