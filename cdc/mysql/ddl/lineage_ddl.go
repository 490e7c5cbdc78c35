package ddl

import (
	"errors"
	"slices"
	"strings"

	"lakesync/schema"
)

// Redefines reports whether the statement may change which table bears a name, or that table's outline.
func (s Statement) Redefines(name schema.Name, fold func(schema.Name) schema.Name) bool {
	name = fold(name)
	if s.Kind == DropDatabase {
		return fold(schema.Name{Database: s.Name}).Database == name.Database
	}
	return slices.ContainsFunc(s.Tables, func(table schema.Name) bool { return fold(table) == name }) && s.ChangesOutlines()
}

// ChangesOutlines reports whether the statement is DDL about more than indexes and defaults.
func (s Statement) ChangesOutlines() bool {
	if s.Kind != Alter {
		return s.Kind == Create || s.Kind == Replace || s.Kind == DropDatabase
	}
	for p := s.clauses; !p.atEnd(); p.accept(",") {
		if !p.accept("ADD INDEX", "ADD KEY", "ADD UNIQUE", "ADD FULLTEXT", "ADD SPATIAL", "DROP INDEX", "DROP KEY", "RENAME INDEX", "RENAME KEY",
			"ALTER", "ENABLE KEYS", "DISABLE KEYS", "FORCE", "ALGORITHM", "LOCK") {
			return true
		}
		p.skipItem()
	}
	return false
}

// Concerns reports whether the statement may change the lineage.
func (l *Lineage) Concerns(s Statement) bool {
	for name := range l.members {
		if s.Redefines(name, l.fold) {
			return true
		}
	}
	return false
}

// Follow applies a statement, after which ancestors may be lacking. An error says why only the server
// knows the outcome, and leaves the lineage of no use.
func (l *Lineage) Follow(s Statement) error {
	switch {
	case !l.Concerns(s):
	case l.CheckColumns() != nil:
		return l.CheckColumns()
	case s.Failed:
		return errors.New("it took effect in part")
	case s.Kind == DropDatabase, s.Command == DropTable:
		// Under foreign_key_checks=0 the keys that refer to a table outlive it.
		for name := range l.members {
			if s.Redefines(name, l.fold) {
				l.Add(name, nil)
			}
		}
	case s.Command == RenameTable, s.onlyRenames():
		for pair := range slices.Chunk(s.Tables, 2) {
			l.rename(pair[0], pair[len(pair)-1])
		}
	case s.Kind == Create:
		l.forgetUnlessKnown(s.Tables[0])
	case s.Kind == Alter:
		return l.alter(s)
	default:
		// Among these is an ALTER that renames and copies a parent. MySQL 5.7 and MariaDB leave the children with the old name then.
		return errors.New("it replaces or rewrites a table")
	}
	return nil
}

// onlyRenames reports whether the statement is an ALTER TABLE with a RENAME as its only clause.
func (s Statement) onlyRenames() bool {
	p := s.clauses
	if s.Command != AlterTable || len(s.Renames) == 0 || !p.accept("RENAME TO", "RENAME AS", "RENAME =", "RENAME") {
		return false
	}
	p.tableName("")
	return p.atEnd()
}

// forgetUnlessKnown makes an ancestor without columns a lacking one. It reports whether the lineage has the table's columns.
func (l *Lineage) forgetUnlessKnown(name schema.Name) (known bool) {
	member := l.Member(name)
	known = member != nil && member.Columns != nil
	if !known && l.fold(name) != l.root {
		delete(l.members, l.fold(name))
	}
	return known
}

// rename moves a table, and the keys that refer to it. Keys that already refer to the new name now mean that table too.
func (l *Lineage) rename(from, to schema.Name) {
	if l.fold(from) == l.fold(to) {
		return
	}
	moved := l.Member(from)
	delete(l.members, l.fold(to))
	if moved != nil && !moved.Exists() && l.fold(from) != l.root { // InnoDB does not learn of another engine's renames
		l.Add(from, nil)
		return
	}
	if moved != nil {
		next := Ancestor{Name: to, Table: *moved.clone(), Hidden: moved.Hidden}
		for i := range next.ForeignKeys {
			next.ForeignKeys[i].followTable(l.fold(from).Table, l.fold(to).Table)
		}
		if l.root == l.fold(from) {
			l.root = l.fold(to)
		}
		delete(l.members, l.fold(from))
		l.Put(&next)
	}
	l.editKeysTo(from, func(key *ForeignKey) { key.Parent = l.fold(to) })
}

// editKeysTo changes the keys that refer to a table.
func (l *Lineage) editKeysTo(parent schema.Name, edit func(*ForeignKey)) {
	parent = l.fold(parent)
	for name, member := range l.members {
		next := *member
		next.ForeignKeys = slices.Clone(member.ForeignKeys)
		for i := range next.ForeignKeys {
			if next.ForeignKeys[i].Parent == parent {
				edit(&next.ForeignKeys[i])
				l.members[name] = &next
			}
		}
	}
}

func (l *Lineage) alter(s Statement) error {
	name := l.fold(s.Tables[0]) // the only Alter of several tables changes no outline
	if !l.forgetUnlessKnown(name) {
		if name == l.root && s.addsKeysToInnoDB() {
			return errors.New("it changes the storage engine")
		}
		return nil
	}
	old := l.members[name]
	a := s.apply(&old.Table, true)
	if a.parser.err != nil {
		return a.parser.err
	}
	if a.next.Engine != "" && (name != l.root || old.ForeignKeys != nil) {
		return errors.New("it changes the storage engine")
	}
	keys, err := a.keys.remaining(old.ForeignKeys)
	if err != nil {
		return err
	}
	for i := range keys {
		keys[i].Columns = a.newNames(keys[i].Columns)
	}
	a.next.ForeignKeys = keys
	l.members[name] = &Ancestor{Name: old.Name, Table: a.next.outline()}
	l.editKeysTo(name, func(key *ForeignKey) {
		names := a.newNames(key.Referenced)
		key.TailRenamed = key.TailRenamed || len(names) > 1 && !slices.EqualFunc(names[1:], key.Referenced[1:], strings.EqualFold)
		key.Referenced = names
	})

	// An added key names the columns as they are after the statement.
	next := *l.members[name]
	if next.Engine == "" {
		added := l.absoluteKeys(a.keys.named(name.Table, old.ForeignKeys), name.Database)
		next.ForeignKeys = slices.Concat(next.ForeignKeys, added)
	}
	l.members[name] = &next
	return l.CheckColumns()
}

// addsKeysToInnoDB reports whether an Alter of a table of another engine, which ignores foreign keys, leaves an InnoDB table that may have some.
func (s Statement) addsKeysToInnoDB() bool {
	innoDB, refers := false, false
	for p := s.clauses; !p.atEnd(); p.advance() {
		innoDB = innoDB || strings.EqualFold(p.token.text, "InnoDB")
		refers = refers || p.at("REFERENCES")
	}
	return innoDB && refers
}

// newNames returns what some columns are called after the statement. A dropped column has no name.
func (a *alteration) newNames(names []string) []string {
	names = slices.Clone(names)
	for i, name := range names {
		place := a.old.Index(name)
		if place < 0 {
			continue
		}
		e := a.editOf(place)
		if e != nil {
			names[i] = e.name
		}
	}
	return names
}
