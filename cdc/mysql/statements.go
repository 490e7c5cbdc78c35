package mysql

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/replication"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/values"
	"lakesync/cdc/mysql/wire"
	"lakesync/schema"
)

// statement is a logged statement.
type statement struct {
	ddl.Statement
	// cause tells people of it. It holds no data and no password.
	cause string
}

// remoteOption matches from where a table on another server names its login.
var remoteOption = regexp.MustCompile(`(?i)\b(CONNECTION|OPTION_LIST) ?=? ?['"].*`)

// lostChanges stands for changes to tables unknown.
func lostChanges(cause string) statement {
	return statement{Statement: ddl.Statement{Kind: ddl.Write}, cause: cause}
}

func (s statement) repeats(other statement) bool {
	return s.Kind == ddl.Write && other.Kind == ddl.Write && slices.Equal(s.Tables, other.Tables)
}

func (s *Source) readStatement(e event) (statement, error) {
	in := wire.Cursor{Rest: e.body}
	in.Bytes(8)
	databaseSize, failure, statusSize := int(in.Uint(1)), in.Uint(2), int(in.Uint(2))
	if e.kind == replication.EXECUTE_LOAD_QUERY_EVENT {
		in.Bytes(13)
	}
	status, database := in.Bytes(statusSize), in.Bytes(databaseSize)
	in.Bytes(1)
	sql, err := in.Rest, in.Err()
	if string(sql) == "BEGIN" {
		return statement{Statement: ddl.Statement{Kind: ddl.Begin}}, nil
	}
	if err == nil && e.kind == replication.MARIADB_QUERY_COMPRESSED_EVENT {
		sql, err = values.Inflate(nil, sql)
	}
	if err != nil {
		return statement{}, err
	}
	session := readSession(status)
	text, err := s.statementText(sql, session.collation)
	if err != nil {
		return statement{}, err
	}

	parsed := statement{Statement: ddl.Parse(text, string(database), s.dialectOf(session))}
	switch parsed.Kind {
	case ddl.Write:
		parsed.cause = "a session logged a change as a statement; keep binlog_format=ROW in every session"
	case ddl.Alter, ddl.Truncate, ddl.Create, ddl.Replace, ddl.DropDatabase:
		parsed.cause = fmt.Sprintf("%.200s", remoteOption.ReplaceAllString(strings.Join(strings.Fields(text), " "), "$1 ..."))
		if failure != 0 && parsed.Tables != nil { // it took effect in part
			parsed.Kind = ddl.Replace
		}
	default:
	}
	return parsed, nil
}

// eventsOf returns what the transaction's statements mean for the selected tables.
func (l *binlog) eventsOf(txn *transaction) ([]cdc.Event, error) {
	var events []cdc.Event
	for _, s := range txn.statements {
		for _, name := range l.concerned(s) {
			f := l.followers[l.source.fold(name)]
			if f != nil {
				name = f.table.schema.Name
			} else if l.source.variables["lower_case_table_names"] == "1" {
				name = l.source.fold(name)
			}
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
				e = f.table.altered(s, e)
			}
			events = append(events, e)
		}
	}
	return events, nil
}

// concerned returns the tables that a statement may have changed.
func (l *binlog) concerned(s statement) []schema.Name {
	if len(s.Tables) > 0 {
		return s.Tables
	}
	database := l.source.fold(schema.Name{Database: s.Name}).Database
	var names []schema.Name
	for name := range l.followers {
		if s.Kind != ddl.DropDatabase || name.Database == database {
			names = append(names, name)
		}
	}
	return names
}

// altered refines a Replaced event, if the outcome of the ALTER is known.
func (t *table) altered(s statement, e cdc.Event) cdc.Event {
	def, effect, err := s.Apply(t.def)
	var next *table
	if err == nil {
		next, err = t.source.newTable(t.schema.Name, def)
	}
	if err != nil {
		e.Cause = fmt.Sprintf("%s (%v)", e.Cause, err)
		return e
	}
	for name, old := range effect.Origins {
		if wasExcluded := old != "" && t.schema.Column(old) < 0; wasExcluded && next.schema.Column(name) >= 0 {
			effect.Converted = true
		}
	}
	e.Kind, e.Next, e.Effect = cdc.Altered, next, effect
	return e
}
