package schema

import "slices"

// Inventory is what a job knows of its source's names.
type Inventory struct {
	// Listed is false for a source that cannot list its tables, so that any name may yet turn up.
	Listed bool
	// Databases has all of them, and Tables the bare names in the selected ones.
	Databases, Tables []string
	Selected          []Name
	// Synced has the definitions of the tables that are synced, and Former of those that were.
	Synced, Former []*Table
	// Wides has the names of the job's wide tables, which some options for tables apply to.
	Wides []string
}

// Add takes the definition of a table that is synced, or else was.
func (inv *Inventory) Add(t *Table, synced bool) {
	if synced {
		inv.Synced = append(inv.Synced, t)
	} else {
		inv.Former = append(inv.Former, t)
	}
}

// scope is what the names in an option are held against.
type scope struct {
	candidates []candidate
	// others exist or have existed. To name one is no mistake, and no mistake is meant for one.
	others []string
}

// known returns the tables that are selected, or that the lake has.
func (inv Inventory) known() []Name {
	names := slices.Clone(inv.Selected)
	for _, t := range slices.Concat(inv.Synced, inv.Former) {
		names = append(names, t.Name)
	}
	return names
}

func (inv Inventory) databaseScope(listed []string) scope {
	return scope{candidates(listed), slices.Concat(inv.Databases, databasesOf(inv.known()))}
}

func (inv Inventory) tableScope(listed []string) scope {
	return scope{candidates(listed), slices.Concat(inv.Tables, each(inv.known(), tableOf))}
}

// qualifiedTableScope has the selected tables as "database.table". Any listed table may be in any listed database.
func (inv Inventory) qualifiedTableScope() scope {
	s := scope{candidates: candidates(each(inv.Selected, Name.String))}
	for _, database := range Distinct(databasesOf(inv.Selected)) {
		for _, table := range Distinct(inv.Tables) {
			s.others = append(s.others, database+"."+table)
		}
	}
	return s
}

// selectedScope has the selected tables, by the names that an option takes for each.
func (inv Inventory) selectedScope(spell func(Name) candidate) (s scope) {
	for _, name := range inv.Selected {
		s.candidates = append(s.candidates, spell(name))
	}
	for _, name := range inv.known() {
		s.others = append(s.others, spell(name).names...)
	}
	for _, table := range inv.Tables {
		s.others = append(s.others, spell(Name{Table: table}).names...)
	}
	return s
}

// withWides adds the wide tables to a scope of tables.
func (inv Inventory) withWides(s scope) scope {
	s.candidates = slices.Clone(s.candidates)
	for _, name := range inv.Wides {
		s.candidates = append(s.candidates, candidate{names: []string{name}})
	}
	return s
}

// columnScope has the bare column names of the tables that an option applies to, and those that the job adds.
func (inv Inventory) columnScope(applies func(Name) bool, added []string) scope {
	columns := func(tables []*Table) (names []string) {
		for _, t := range tables {
			if applies(t.Name) {
				names = append(names, each(t.Columns, nameOf)...)
				names = append(names, t.Excluded...)
			}
		}
		return names
	}
	return scope{candidates(append(columns(inv.Synced), added...)), Distinct(columns(inv.Former))}
}

// qualifiedScope has the columns as "table.column", each once however many shards have it.
func qualifiedScope(synced, former []*Table, naming Naming) (s scope) {
	seen := map[string]bool{}
	for _, t := range synced {
		target := naming.Target(t.Name)
		for _, column := range slices.Concat(t.Columns, t.AtSource().Columns) {
			name := t.Name.Table + "." + column.Name
			if !seen[name] && !column.Metadata {
				seen[name] = true
				s.candidates = append(s.candidates, candidate{names: []string{name}, wrongForms: []string{column.Name, target + "." + column.Name}})
			}
		}
	}
	for _, t := range slices.Concat(synced, former) {
		for _, column := range t.Excluded {
			s.others = append(s.others, t.Name.Table+"."+column)
		}
	}
	return s
}

// fullyQualifiedScope has the source's columns as "database.table.column".
func fullyQualifiedScope(tables []*Table) (s scope) {
	for _, t := range tables {
		prefix := t.Name.Original().String() + "."
		for _, column := range t.AtSource().Columns {
			s.candidates = append(s.candidates, candidate{names: []string{prefix + column.Name}, wrongForms: []string{column.Name, t.Name.Table + "." + column.Name}})
		}
		for _, column := range t.Excluded {
			s.others = append(s.others, prefix+column)
		}
	}
	return s
}

func databasesOf(names []Name) (databases []string) {
	for _, name := range names {
		databases = append(databases, name.Qualifiers()...)
	}
	return databases
}

func nameOf(column Column) string { return column.Name }
func tableOf(name Name) string    { return name.Table }

func each[T any](items []T, text func(T) string) []string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return texts
}
