package ddl

import "slices"

// keyEdit is what an ALTER TABLE does to the primary key.
type keyEdit struct {
	dropped bool
	added   []KeyPart
}

// staysInKey reports whether a column is in the key before the statement, and the statement leaves that key alone.
func (a *alteration) staysInKey(name string) bool {
	return a.old.inKey(name) && !a.key.dropped && a.key.added == nil
}

// applyKeyEdit follows the edits of the columns.
func (a *alteration) applyKeyEdit() {
	switch {
	case !a.key.dropped && a.key.added == nil, a.ofOutline:
		return
	case a.old.Versioned:
		a.parser.failf("it changes the key of a versioned table")
	case a.key.added == nil && (!a.next.Detailed || a.next.OtherUnique):
		a.parser.failf("it drops the primary key, and a unique index may take its place")
	}
	a.next.OtherUnique = a.next.OtherUnique || a.old.KeyName != PrimaryKeyName && a.old.KeyName != ""
	a.next.Key, a.next.KeyName = slices.Clone(a.key.added), ""
	for i, part := range a.next.Key {
		place := a.next.Index(part.Column)
		if place < 0 || a.next.Columns[place].Generated {
			a.parser.failf("its primary key has %s", part.Column)
			return
		}
		a.next.Key[i].Column, a.next.KeyName = a.next.Columns[place].Name, PrimaryKeyName
		a.next.Columns[place].NotNull = true
	}
}
