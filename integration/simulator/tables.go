package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"lakesync/integration/standin"
)

type table struct {
	id          int64
	owner, name string
	columns     []column
	key         []string
	fullRows    bool
	// virtual columns are in no redo, and not among columns.
	virtual []column
	// isIgnored means that LogMiner shows none of its changes, for the type of a column.
	isIgnored bool
	// parent is the table that its foreign key cascades from.
	parent *table
	// undoSince is its last DDL, before which it cannot be read.
	undoSince int64
}

type column struct {
	id         int64
	name, kind string
	// arguments are those of the type.
	arguments []int
	// isExtended marks text of over 4,000 bytes on Oracle.
	isExtended bool
	// expression is that of a virtual column.
	expression string
}

// archiveState is the hidden column that ROW ARCHIVAL adds.
const archiveState = "ORA_ARCHIVE_STATE"

func (c column) isStoredApart() bool { return c.isLOB() || c.isExtended }

func (c column) isLOB() bool { return strings.HasSuffix(c.kind, "LOB") }

func (t *table) reference() string { return `"` + t.owner + `"."` + t.name + `"` }

func (t *table) place(name string) int {
	return slices.IndexFunc(t.columns, func(c column) bool { return c.name == name })
}

// list formats the id and the name of each column, after a comma.
func (t *table) list(format string) (text string) {
	for _, c := range t.columns {
		text += ", " + fmt.Sprintf(format, c.id, c.name)
	}
	return text
}

// view is the table as a transaction sees it.
func (t *table) view(scn, transaction int64, withArchived bool) string {
	rows := fmt.Sprintf("(SELECT rowid VERSION_, ROW_ID%s FROM t%d WHERE (BORN BETWEEN 1 AND %d OR BORN = -%d) AND NOT coalesce(DIED BETWEEN 1 AND %[3]d OR DIED = -%[4]d, 0))",
		t.list(`c%d "%s"`), t.id, scn, transaction)
	if t.place(archiveState) >= 0 && !withArchived {
		rows = "(SELECT * FROM " + rows + " WHERE " + archiveState + " = '0')"
	}
	for _, c := range t.virtual {
		rows = fmt.Sprintf(`(SELECT *, %s "%s" FROM %s)`, c.expression, c.name, rows)
	}
	return rows
}

// wrapLOBs gives them as the server's driver does.
func (t *table) wrapLOBs(names []string, rows [][]any, isOracle bool) {
	for i, name := range names {
		if place := t.place(name); place >= 0 && t.columns[place].isLOB() {
			for _, row := range rows {
				switch value := row[i].(type) {
				case string:
					row[i] = pick[any](isOracle, pick[any](value == "", nil, value), standin.Clob{Text: value})
				case []byte:
					row[i] = pick[any](isOracle, value, standin.Blob{Bytes: value})
				}
			}
		}
	}
}

var (
	columnDefinition = regexp.MustCompile(`^(\w+) (\w+)(?:\((\d+)(?:,(-?\d+))?\))?((?: WITH [A-Z ]*ZONE)?)(?: DEFAULT (\S+))?(?: AS (\([^)]*\)))?`)
	primaryKey       = regexp.MustCompile(`, PRIMARY KEY \(([^)]*)\)`)
)

func (s *server) addColumn(t *table, definition string) {
	parts := columnDefinition.FindStringSubmatch(definition)
	c := column{id: s.nextSerial(), name: parts[1], kind: parts[2] + parts[5], expression: parts[7]}
	for _, argument := range parts[3:5] {
		if n, err := strconv.Atoi(argument); err == nil {
			c.arguments = append(c.arguments, n)
		}
	}
	if c.expression != "" {
		t.virtual = append(t.virtual, c)
		return
	}
	_, collection, _ := s.query("SELECT 1 FROM ALL_COLL_TYPES WHERE TYPE_NAME = ?", c.kind) // Dameng has no such view
	t.isIgnored = t.isIgnored || c.kind == "BFILE" || collection != nil
	c.isExtended = s.isOracle && c.kind == "VARCHAR2" && c.arguments[0] > pieceBytes
	t.columns = append(t.columns, c)
	s.exec(fmt.Sprintf("ALTER TABLE t%d ADD c%d %s DEFAULT %s", t.id, c.id, pick(c.isInteger(), "INTEGER", pick(c.kind == "TIMESTAMP", "COLLATE TIME", "")), pick(parts[6] == "", "NULL", parts[6])))
}

// define runs DDL. LogMiner shows earlier records by the new catalog from then on, or fails to.
func (s *Session) define(t *table, text string) error {
	reference := tableReference.FindString(text)
	verb, clause, _ := strings.Cut(text, reference)
	clause = strings.TrimSpace(clause)
	words := strings.Fields(strings.Trim(clause, "()"))
	if (t == nil) != (verb == "CREATE TABLE ") {
		return s.refusal(942, -2106, "no such table, or one already")
	}
	const earlier = " WHERE OBJECT_ID = ?1 AND OPERATION_CODE <> 5"
	var columnsChange bool
	delete(s.tables, reference)
	switch is := func(prefix string) bool { return strings.HasPrefix(verb+clause, prefix) }; {
	case is("CREATE TABLE"):
		parts := strings.Split(reference, `"`)
		t = &table{id: s.nextSerial(), owner: parts[1], name: parts[3]}
		s.exec(fmt.Sprintf("CREATE TABLE t%[1]d (BORN, DIED, ROW_ID); CREATE INDEX b%[1]d ON t%[1]d (BORN); CREATE INDEX d%[1]d ON t%[1]d (DIED)", t.id))
		for _, definition := range strings.Split(primaryKey.ReplaceAllString(clause[1:], ""), ", ") {
			s.addColumn(t, definition)
		}
		if key := primaryKey.FindStringSubmatch(clause); key != nil {
			t.key = strings.Split(key[1], ", ")
		}
	case is("TRUNCATE"):
		s.truncate(t, clause == "CASCADE")
	case is("ALTER TABLE ADD FOREIGN KEY"):
		t.parent = s.tables[tableReference.FindString(clause)]
	case is("ALTER TABLE ROW ARCHIVAL"):
		s.addColumn(t, archiveState+" VARCHAR2(4000) DEFAULT '0'")
		columnsChange = true
	case is("CREATE INDEX"):
	case is("ALTER TABLE ADD SUPPLEMENTAL"):
		t.fullRows = true
	case is("ALTER TABLE ADD"):
		s.addColumn(t, strings.TrimPrefix(clause, "ADD "))
		s.exec(`UPDATE REDO SET SQL_REDO = rtrim(SQL_REDO, ';') || ' AND "' || ?2 || '" IS NULL;'`+earlier+" AND OPERATION_CODE > 1 AND NOT CSF", t.id, words[1])
		columnsChange = true
	case is("ALTER TABLE DROP COLUMN"):
		t.columns, columnsChange = slices.DeleteFunc(t.columns, func(c column) bool { return c.name == words[2] }), true
	case is("ALTER TABLE RENAME COLUMN"):
		t.columns[t.place(words[2])].name = words[4]
		s.exec(`UPDATE REDO SET SQL_REDO = replace(SQL_REDO, ?2, ?3)`+earlier, t.id, `"`+words[2]+`"`, `"`+words[4]+`"`)
	case is("ALTER TABLE RENAME TO"):
		t.name = strings.Trim(words[2], `"`)
		s.exec("UPDATE REDO SET TABLE_NAME = ?2"+earlier, t.id, t.name)
	case is("DROP TABLE"):
		s.exec("UPDATE REDO SET SEG_OWNER = 'UNKNOWN', STATUS = 2"+earlier, t.id)
	default:
		s.tables[reference] = t
		return s.refusal(900, -2007, "the simulator does not know this statement")
	}
	if columnsChange && s.isOracle {
		s.exec(`UPDATE REDO SET STATUS = 2, SQL_REDO = iif(SSN = 0, 'insert into "S"."T"("COL 1") values (HEXTORAW(''c102''));', '')`+earlier, t.id)
	}
	s.exec("DELETE FROM TABLES WHERE OBJECT_ID = ?1; DELETE FROM COLUMNS WHERE OBJECT_ID = ?1", t.id)
	if verb != "DROP TABLE " {
		s.publish(t)
	}
	s.sealed = true
	s.log(record{code: 5, table: t, sql: "/* as typed */ " + strings.ToLower(verb) + reference + " " + clause + ";"})
	s.end(true)
	t.undoSince, s.sealed = s.scn, true
	return nil
}

// truncate logs nothing for the tables that it cascades to, which is the worst that a server may do.
func (s *server) truncate(t *table, cascades bool) {
	s.exec(fmt.Sprint("DELETE FROM t", t.id))
	for _, child := range s.tables {
		if cascades && child.parent == t {
			s.truncate(child, true)
		}
	}
}

// publish puts a table into the catalog.
func (s *server) publish(t *table) {
	s.tables[t.reference()] = t
	s.exec("INSERT INTO TABLES VALUES (?, ?, ?, ?, ?, ?)", t.owner, t.name, t.id, clock(), t.fullRows, t.parent != nil)
	for _, c := range slices.Concat(t.columns, t.virtual) {
		var length, precision, scale any
		kind, arguments := c.kind, append(slices.Clone(c.arguments), 0)
		switch {
		case c.arguments == nil:
		case c.kind == "NUMBER":
			precision, scale = arguments[0], arguments[1]
		case strings.HasPrefix(c.kind, "TIME"):
			scale = arguments[0]
			if s.isOracle {
				kind = strings.Replace(kind, "TIMESTAMP", fmt.Sprintf("TIMESTAMP(%d)", scale), 1)
			}
		default:
			length = arguments[0]
		}
		s.exec("INSERT INTO COLUMNS VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
			t.id, c.id, c.name, kind, length, precision, scale, 1+slices.Index(t.key, c.name), pick(c.expression == "", "NO", "YES"))
	}
}
