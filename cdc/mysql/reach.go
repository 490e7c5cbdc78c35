package mysql

import (
	"cmp"
	"slices"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/schema"
)

// eventsOf returns what the transaction's statements mean for the selected tables.
func (l *binlog) eventsOf(txn *transaction) ([]cdc.Event, error) {
	var events []cdc.Event
	for _, s := range withSideEffects(txn.statements) {
		if created := l.createdWorkingTable(txn, s); created != nil {
			return []cdc.Event{*created}, nil
		}
		for _, name := range l.concerned(s) {
			f := l.followers[l.source.fold(name)]
			name = l.spelling(name)
			selected, err := l.source.selects(name)
			if err != nil {
				return nil, err
			}
			if !selected || f != nil && f.since.includes(txn) ||
				slices.ContainsFunc(events, func(e cdc.Event) bool { return e.Table == name }) {
				continue
			}
			e := cdc.Event{Kind: cdc.Replaced, Table: name, Cause: s.cause}
			switch {
			case f == nil && (s.Kind == ddl.Write || s.Kind == ddl.Truncate), f != nil && s.Kind == ddl.Create:
				continue
			case f == nil:
			case s.Kind == ddl.Write:
				e.Kind = cdc.Unreadable
			case s.Kind == ddl.Truncate:
				e.Kind = cdc.Truncated
			case s.Kind == ddl.Alter:
				e, err = l.altered(f.table, s, e)
				if err != nil {
					return nil, err
				}
			}
			events = append(events, e)
		}
	}
	return events, nil
}

// withSideEffects adds a Write after each other statement that may have written tables which it does not name.
func withSideEffects(statements []statement) (all []statement) {
	for _, s := range statements {
		all = append(all, s)
		if s.MayWriteOthers && s.Kind != ddl.Write {
			all = append(all, lostChanges(loggedAsStatement))
		}
	}
	return all
}

// spelling returns a statement's name for a table as the server lists it.
func (l *binlog) spelling(name schema.Name) schema.Name {
	if f := l.followers[l.source.fold(name)]; f != nil {
		return f.table.schema.Name
	} else if l.source.variables["lower_case_table_names"] == "1" {
		return l.source.fold(name)
	}
	return name
}

// concerned returns the tables that a statement may have changed.
func (l *binlog) concerned(s statement) []schema.Name {
	databases := s.session.databases
	switch {
	case s.Kind == ddl.DropDatabase:
		databases = []string{s.Name}
	case s.Kind != ddl.Write || !s.MayWriteOthers:
		return s.Tables
	}
	names := slices.Clone(s.Tables)
	for name := range l.followers {
		if databases == nil || l.source.isIn(name, databases) {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b schema.Name) int { return cmp.Compare(a.String(), b.String()) })
	return names
}

// mayWrite reports whether a statement may have changed a table's rows without row events.
func (l *binlog) mayWrite(s statement, name schema.Name) bool {
	isNamed := slices.ContainsFunc(s.Tables, func(table schema.Name) bool { return l.source.fold(table) == l.source.fold(name) })
	return s.Kind == ddl.Write && (isNamed || s.MayWriteOthers && (s.session.databases == nil || l.source.isIn(name, s.session.databases)))
}

// renamesOf leaves out the tables that an online schema change creates or sets aside, which are no shards under any name.
func (l *binlog) renamesOf(txn *transaction) (renames []cdc.Rename) {
	for _, s := range txn.statements {
		for _, rename := range s.Renames {
			rename.From, rename.To = l.spelling(rename.From), l.spelling(rename.To)
			if !ddl.IsShadow(rename.To.Table) {
				renames = append(renames, rename)
			}
		}
	}
	return renames
}
