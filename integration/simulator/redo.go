package main

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// thread is the log of one instance.
type thread struct {
	number, sequence int
	// file is the current one, and room how many bytes it still takes.
	file  int64
	room  int
	block int64
}

const pieceBytes = 4000

func (s *server) switchLog(t *thread) {
	s.exec("UPDATE FILES SET WRITTEN = iif(AGE = 0, ?, WRITTEN), AGE = AGE + 1 WHERE THREAD = ?", s.scn, t.number)
	previous := s.scn
	s.scn += pick[int64](s.isOracle, 1, 1+s.random.Int64N(9))
	t.sequence, t.block, t.room = t.sequence+1, 0, 20_000+s.random.IntN(200_000)
	t.file = check(s.exec("INSERT INTO FILES VALUES (NULL, ?, ?, ?3, ?, ?3, 0, 'kept')", t.number, t.sequence, s.scn, previous).LastInsertId())
	s.sealed = !s.isOracle
}

// flushSomeLog writes one thread's log, or none. Oracle always has some redo of its own to write.
func (s *server) flushSomeLog() {
	if n := s.random.IntN(len(s.threads) + 1); n < len(s.threads) {
		s.scn, s.sealed = s.scn+pick[int64](s.isOracle, 1, 0), !s.isOracle
		s.exec("UPDATE FILES SET WRITTEN = ? WHERE ID = ?", s.scn, s.threads[n].file)
	}
}

// record is an entry of the log.
type record struct {
	code       int
	table      *table
	rowID, sql string
	isUndo     bool
}

func (x *transaction) xid() []byte {
	return binary.BigEndian.AppendUint64(nil, uint64(x.id)<<32|0xc0de)
}

// begin logs the start of the session's transaction, which may be at an earlier SCN than its first change.
func (s *Session) begin() {
	x := &s.transaction
	x.id, x.first, x.hidesCommit = s.nextSerial(), s.scn, s.random.IntN(2) == 0
	s.exec("INSERT INTO TRANSACTIONS VALUES (?, ?, ?)", x.id, x.xid(), s.scn)
	s.thread.block++
	s.exec(`INSERT INTO REDO (FILE, BEGAN, SCN, "TIMESTAMP", XID, THREAD#, RBASQN, RBABLK, SSN, CSF, OPERATION_CODE, "ROLLBACK", SRC_CON_NAME, SQL_REDO)
		VALUES (?, ?2, ?2, ?, ?, ?, ?, ?, 0, 0, 6, 0, ?, 'set transaction read write;')`,
		s.thread.file, s.scn, clock(), x.xid(), s.thread.number, s.thread.sequence, s.thread.block, s.container)
	s.scn += s.random.Int64N(2)
}

// log returns the rows of REDO that it has added.
func (s *Session) log(r record) (first, last int64) {
	t, x := s.thread, &s.transaction
	// A file ends between two SCNs, and a large transaction makes large files.
	t.room -= len(r.sql)/(1+len(x.changes)/100) + 200
	if t.room < 0 {
		s.switchLog(t)
	}
	if s.sealed || s.random.IntN(2) == 0 {
		s.scn, s.sealed = s.scn+1, false
	}
	if x.id == 0 {
		s.begin()
	}
	var object, owner, name, undoneAt any
	if r.table != nil {
		object, owner, name = r.table.id, r.table.owner, r.table.name
	}
	if r.isUndo {
		undoneAt = x.first
	}
	add := func(code, piece int, continues bool, container, sql string) int64 {
		t.block++
		return check(s.exec(`INSERT INTO REDO VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 16, ?, ?, ?, ?, ?, ?, nullif(?, ''), ?, 0, NULL, ?, ?)`,
			t.file, object, undoneAt, x.first, x.hidesCommit, s.scn, clock(), x.xid(),
			t.number, t.sequence, t.block, piece, continues, pick(r.isUndo, "-1", "7"), code, owner, name, r.rowID, r.isUndo, container, sql).LastInsertId())
	}
	if s.container != "" && s.random.IntN(10) == 0 {
		add(7, 0, false, "OTHER", "commit;")
	}
	for piece, rest := 0, r.sql; piece == 0 || rest != ""; piece++ {
		n := min(len(rest), pieceBytes)
		last, rest = add(r.code, piece, n < len(rest), s.container, rest[:n]), rest[n:]
		if piece == 0 {
			first = last
		}
	}
	return first, last
}

// statement spells a change as the server's LogMiner does. A LOB is in no WHERE.
func (s *server) statement(t *table, old, row []any, set []int) (code int, sql string) {
	var names, values, assignments, conditions []string
	for i, c := range t.columns {
		name := `"` + c.name + `"`
		if row != nil {
			names, values = append(names, name), append(values, s.literal(c, row[i], old == nil))
		}
		switch {
		case old == nil || c.isStoredApart():
		case old[i] == nil:
			conditions = append(conditions, name+" IS NULL")
		default:
			conditions = append(conditions, name+" = "+s.literal(c, old[i], false))
		}
	}
	for _, i := range set {
		assignments = append(assignments, names[i]+" = "+values[i])
	}
	word := pick(s.isOracle, strings.ToLower, strings.ToUpper)
	where := word(" where ") + strings.Join(conditions, word(" and "))
	switch {
	case old == nil:
		return 1, fmt.Sprintf("%s %s(%s) %s (%s);", word("insert into"), t.reference(), strings.Join(names, ","), word("values"), strings.Join(values, ","))
	case row == nil:
		return 2, word("delete from ") + t.reference() + where + ";"
	}
	return 3, word("update ") + t.reference() + word(" set ") + strings.Join(assignments, ", ") + where + ";"
}

// logChange returns the rows of REDO that it has added.
func (s *Session) logChange(c change, set []int) (first, last int64) {
	t, rowID := c.table, c.rowID
	if t.isIgnored {
		return s.log(record{code: 0})
	}
	if !s.isOracle {
		code, sql := s.statement(t, c.old, c.row, set)
		return s.log(record{code: code, table: t, rowID: pick(code == 1, rowID, ""), sql: sql})
	}
	var plain, lobs []int
	for i, column := range t.columns {
		switch isSet := c.old == nil && c.row[i] != nil || slices.Contains(set, i); {
		case isSet && column.isStoredApart():
			lobs, rowID = append(lobs, i), "AAAAAAAAAAAAAAAAAA"
		case isSet && c.old != nil:
			plain = append(plain, i)
		}
	}
	if c.old == nil || c.row == nil || plain != nil {
		code, sql := s.statement(t, c.old, c.row, plain)
		s.log(record{code: code, table: t, rowID: rowID, sql: sql})
	}
	for _, i := range lobs {
		_, sql := s.statement(t, c.row, c.row, []int{i})
		if !isLarge(c.row[i]) {
			s.log(record{code: 3, table: t, rowID: rowID, sql: sql})
			continue
		}
		_, sql = s.statement(t, c.row, nil, nil)
		if column := t.columns[i]; column.isExtended {
			update := fmt.Sprintf(`update %s set "%s" = :%[2]s%s`, t.reference(), column.name, strings.TrimPrefix(sql, "delete from "+t.reference()))
			s.log(record{code: 91, table: t, rowID: rowID, sql: "DECLARE\n TempLob CLOB;\n Stmt CLOB;\nBEGIN\n Stmt := " + quoted(update) + ";\n"})
			s.log(record{code: 92, table: t, rowID: rowID, sql: " buf_c := 'a piece'; dbms_lob.write(TempLob, 7, 1, buf_c);"})
			s.log(record{code: 93, table: t, rowID: rowID, sql: " execute immediate Stmt using TempLob;\nEND;"})
			continue
		}
		s.log(record{code: 9, table: t, rowID: rowID, sql: fmt.Sprintf("DECLARE \n loc_c CLOB; \nBEGIN\n select \"%s\" into loc_c %s for update;", t.columns[i].name, sql[len("delete "):len(sql)-1])})
		s.log(record{code: 10, table: t, rowID: rowID, sql: " buf_c := 'a piece'; dbms_lob.write(loc_c, 7, 1, buf_c);"})
	}
	return 0, 0
}
