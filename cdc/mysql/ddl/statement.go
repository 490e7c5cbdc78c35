package ddl

import (
	"strings"

	"lakesync/cdc"
	"lakesync/schema"
)

// Kind is what a logged statement means to a reader of the log.
type Kind int

// The kinds of statement.
const (
	Harmless Kind = iota // changes no table's rows or columns
	Begin
	Commit
	Rollback
	Savepoint
	RollbackTo
	XAEnd
	XACommit
	XARollback

	Alter        // changes or rebuilds Tables, as Apply tells
	Truncate     // empties Tables[0]
	Create       // makes Tables[0], unless it exists
	Replace      // makes, drops, renames or rewrites Tables
	DropDatabase // drops the database Name
	Write        // changes rows of Tables without row events
)

// Command is a statement that the server counts. Its text is part of the stored state.
type Command string

// The commands that can remove or exchange a table's rows, and keep its definition.
const (
	AlterTable    Command = "alter"
	DropTable     Command = "drop"
	RenameTable   Command = "rename"
	TruncateTable Command = "truncate"
)

// Statement is a statement from the log.
type Statement struct {
	Kind   Kind
	Tables []schema.Name
	// Name is the savepoint, XA transaction or database concerned.
	Name string
	// Command is empty for any other statement.
	Command Command
	Renames []cdc.Rename
	// MayWriteOthers means that it may also have changed the rows of tables that it does not name.
	MayWriteOthers bool
	// Failed means that the server logged it with an error, since it took effect in part.
	Failed bool

	// clauses follow the table's name in an Alter, and in a Create that is sure to have made its table. database is the latter's default.
	clauses  parser
	database string
}

// Parse classifies a statement that ran with database as its default.
func Parse(sql, database string, dialect Dialect) Statement {
	p := newParser(sql, dialect)
	if p.accept("SET STATEMENT") {
		for !p.atEnd() && !p.accept("FOR") {
			p.skip()
		}
	}
	s := p.statement(database)
	if p.err != nil {
		return Statement{Kind: Write, MayWriteOthers: true}
	}
	return s
}

func (p *parser) statement(database string) Statement {
	xa := func(kind Kind) Statement {
		var id strings.Builder
		for !p.atEnd() {
			id.WriteString(p.advance().text + " ")
		}
		return Statement{Kind: kind, Name: id.String()}
	}
	switch {
	case p.accept("BEGIN", "XA START"):
		return Statement{Kind: Begin}
	case p.accept("COMMIT"):
		return Statement{Kind: Commit}
	case p.accept("ROLLBACK TO SAVEPOINT", "ROLLBACK TO"):
		return Statement{Kind: RollbackTo, Name: strings.ToLower(p.name())}
	case p.accept("ROLLBACK"):
		return Statement{Kind: Rollback}
	case p.accept("SAVEPOINT"):
		return Statement{Kind: Savepoint, Name: strings.ToLower(p.name())}
	case p.accept("XA END"):
		return xa(XAEnd)
	case p.accept("XA COMMIT"):
		return xa(XACommit)
	case p.accept("XA ROLLBACK"):
		return xa(XARollback)
	case p.accept("ALTER"):
		return p.alter(database)
	case p.accept("CREATE"):
		return p.create(database)
	case p.accept("DROP"):
		return p.drop(database)
	case p.accept("TRUNCATE TABLE", "TRUNCATE"):
		return Statement{Kind: Truncate, Command: TruncateTable, Tables: []schema.Name{p.tableName(database)}}
	case p.accept("RENAME TABLE", "RENAME TABLES"):
		return p.renameTables(database)
	case p.accept("REPAIR TABLE", "REPAIR TABLES"):
		return Statement{Kind: Replace, Tables: p.tableList(database)}
	case p.accept("OPTIMIZE TABLE", "OPTIMIZE TABLES"): // a rebuild
		return Statement{Kind: Alter, Tables: p.tableList(database), clauses: *newParser("FORCE", p.Dialect)}
	case p.at("INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD", "WITH"):
		whole := *p
		tables := p.writtenTables(database)
		return Statement{Kind: Write, Tables: tables, MayWriteOthers: !whole.isConfined(tables)}
	case p.at("SELECT", "DO", "CALL"): // logged only if a routine wrote something
		return Statement{Kind: Write, MayWriteOthers: true}
	}
	return Statement{}
}

func (p *parser) skipWait() {
	if p.accept("WAIT") {
		p.skip()
	}
	p.accept("NOWAIT")
}

func (p *parser) tableList(database string) []schema.Name {
	p.accept("IF EXISTS")
	var names []schema.Name
	for more := true; more; more = p.accept(",", "TO") {
		names = append(names, p.tableName(database))
		p.skipWait()
	}
	return names
}

func (p *parser) alter(database string) Statement {
	p.accept("ONLINE", "OFFLINE")
	dropsDuplicates := p.accept("IGNORE")
	p.accept("ONLINE")
	if !p.accept("TABLE IF EXISTS", "TABLE") {
		return Statement{}
	}
	s := Statement{Kind: Alter, Command: AlterTable, Tables: []schema.Name{p.tableName(database)}}
	p.skipWait()
	s.clauses = *p
	for isFirst := true; !p.atEnd(); isFirst = false {
		switch {
		case p.accept("RENAME COLUMN", "RENAME INDEX", "RENAME KEY"):
		case p.accept("RENAME TO", "RENAME AS", "RENAME =", "RENAME"):
			s.Tables = append(s.Tables, p.tableName(database))
			s.Renames = []cdc.Rename{{From: s.Tables[0], To: s.Tables[len(s.Tables)-1], Intact: isFirst && p.atEnd() && !dropsDuplicates}}
		case p.accept("TABLE"): // an exchange with a partition
			s.Tables = append(s.Tables, p.tableName(database))
		case p.accept("."): // what follows is a name, whatever it looks like
			fallthrough
		default:
			p.skip()
		}
	}
	if dropsDuplicates || len(s.Tables) > 1 {
		s.Kind = Replace
	}
	return s
}

func (p *parser) create(database string) Statement {
	kind := Create
	if p.accept("OR REPLACE") {
		kind = Replace
	}
	switch {
	case p.accept("TABLE"):
		mayExist := p.accept("IF NOT EXISTS")
		name := p.tableName(database)
		s := Statement{Kind: kind, Tables: []schema.Name{name}, Renames: created(name)}
		if !mayExist {
			s.clauses, s.database = *p, database
		}
		// Under the row format the server logs CREATE TABLE ... SELECT without its query. MySQL lets it write no other table.
		s.MayWriteOthers = p.MariaDB && p.hasQuery()
		return s
	case kind == Replace && p.accept("DATABASE", "SCHEMA"):
		return Statement{Kind: DropDatabase, Name: p.name()}
	case p.accept("INDEX", "UNIQUE INDEX", "FULLTEXT INDEX", "SPATIAL INDEX", "VECTOR INDEX"):
		clauses := ""
		if kind == Replace { // the index that it replaces may be the key
			clauses = "DROP INDEX " + Quote(p.name()) + ", "
		}
		for !p.atEnd() && !p.accept("ON") {
			p.skip()
		}
		name := p.tableName(database)
		return Statement{Kind: Alter, Tables: []schema.Name{name}, clauses: *newParser(clauses+"ADD UNIQUE "+p.token.text+p.rest, p.Dialect)}
	}
	return Statement{}
}

func (p *parser) drop(database string) Statement {
	switch {
	case p.accept("TABLE", "TABLES"):
		return Statement{Kind: Replace, Command: DropTable, Tables: p.tableList(database)}
	case p.accept("DATABASE", "SCHEMA"):
		p.accept("IF EXISTS")
		return Statement{Kind: DropDatabase, Name: p.name()}
	case p.accept("INDEX IF EXISTS", "INDEX"):
		clause := "DROP INDEX " + Quote(p.name())
		p.expect("ON")
		return Statement{Kind: Alter, Tables: []schema.Name{p.tableName(database)}, clauses: *newParser(clause, p.Dialect)}
	}
	return Statement{}
}

// writtenTables returns the tables that a data change may write. Where it joins
// several, it errs on the side of naming too many.
func (p *parser) writtenTables(database string) []schema.Name {
	for !p.atEnd() && !p.at("INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD") {
		p.skip() // common table expressions
	}
	if p.accept("LOAD") {
		for !p.atEnd() && !p.accept("INTO TABLE") {
			p.skip()
		}
		return []schema.Name{p.tableName(database)}
	}
	joins := p.at("UPDATE", "DELETE")
	for p.advance(); p.accept("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO"); {
	}
	if !joins {
		return []schema.Name{p.tableName(database)}
	}
	var names []schema.Name
	for depth, nameNext := 0, true; !p.atEnd() && (depth > 0 || !p.at("SET", "WHERE")); {
		switch {
		case p.accept("("):
			depth++
		case p.accept(")"):
			depth--
		case p.accept(",", "FROM", "JOIN", "STRAIGHT_JOIN", "USING"):
			nameNext = true
		case nameNext && p.token.kind != symbol:
			name := schema.Name{Database: database, Table: p.name()}
			if p.accept(".") && !p.at("*") {
				name = schema.Name{Database: name.Table, Table: p.name()}
			}
			names, nameNext = append(names, name), false
		default:
			p.advance()
		}
	}
	return names
}

// Quote makes name an identifier in SQL.
func Quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }
