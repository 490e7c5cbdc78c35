package schema

import (
	"slices"
	"strings"
)

// ReferentialAction is what a foreign key does to the child rows of a parent row that is deleted or gets another key.
// Its text is as SQL spells it, and part of the stored state.
type ReferentialAction string

// The referential actions. RESTRICT and NO ACTION change no row.
const (
	NoAction ReferentialAction = ""
	Cascade  ReferentialAction = "CASCADE"
	SetNull  ReferentialAction = "SET NULL"
)

// ForeignKey is a constraint with at least one action that changes rows.
// Its tables and columns are spelled as in their own definitions.
type ForeignKey struct {
	Name          string
	Child, Parent Name
	// Columns are the child's, and Referenced the parent's. The user may have excluded any of them.
	Columns, Referenced []string
	OnDelete, OnUpdate  ReferentialAction

	// Collations has, for each column, nil if only identical values match.
	Collations []Collation
	// Incomparable means that only the source can tell which child values match a parent's.
	// Otherwise each column has the same Type in both tables.
	Incomparable bool
	// Converts means that a new parent value may become another value in the child, as by padding.
	Converts bool
	// Revives means that its update of a child may bring back a row that the same cascade has deleted, as before MySQL 5.7.21.
	Revives bool
}

// String gives the name and the actions.
func (k ForeignKey) String() string {
	words := []string{k.Name}
	if k.OnDelete != NoAction {
		words = append(words, "ON DELETE", string(k.OnDelete))
	}
	if k.OnUpdate != NoAction {
		words = append(words, "ON UPDATE", string(k.OnUpdate))
	}
	return strings.Join(words, " ")
}

// OwnForeignKeys returns those of which the table is the child.
func (t *Table) OwnForeignKeys() (own []ForeignKey) {
	for _, key := range t.ForeignKeys {
		if key.Child == t.Name {
			own = append(own, key)
		}
	}
	return own
}

// SameForeignKeys reports whether two definitions of a table have the same actions on the same columns.
func (t *Table) SameForeignKeys(other *Table) bool {
	return slices.EqualFunc(t.OwnForeignKeys(), other.OwnForeignKeys(), func(a, b ForeignKey) bool {
		return a.OnDelete == b.OnDelete && a.OnUpdate == b.OnUpdate && slices.Equal(a.Columns, b.Columns)
	})
}
