package main

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"lakesync/integration/standin"
)

// Session is one connection.
type Session struct {
	*server
	thread                  *thread
	hasFormats, inContainer bool
	seesArchived            bool
	transaction             transaction

	// files and mining are LogMiner's state; mining is the view of what it shows.
	files  []string
	mining string

	// unsent has the rest of each long result. A cursor is a place in it, from 1.
	unsent [][][]any
}

// refusal is an error under the code that the server gives it.
func (s *server) refusal(oracle, dameng int, text string) error {
	return errors.New(pick(s.isOracle, fmt.Sprintf("ORA-%05d: ", oracle), fmt.Sprintf("Error %d: ", dameng)) + text)
}

// clock is in a zone that is neither UTC nor lakesync's.
func clock() string { return time.Now().In(time.FixedZone("", 8*3600)).Format(time.DateTime) }

var (
	tableReference = regexp.MustCompile(`("[^"]+"\."[^"]+")(?: AS OF SCN (\d+))?`)
	rewrites       = map[*regexp.Regexp]string{
		regexp.MustCompile(`OFFSET (\d+) ROWS FETCH NEXT (\d+) ROWS ONLY`): "LIMIT $2 OFFSET $1",
		regexp.MustCompile(`\b(?:TIMESTAMP|DATE|TIME) '`):                  "'",
		regexp.MustCompile(`FROM DUAL CONNECT BY LEVEL <= (\d+)`):          "FROM (WITH RECURSIVE n(LEVEL) AS (SELECT 1 UNION ALL SELECT LEVEL + 1 FROM n LIMIT $1) SELECT * FROM n)",
	}
	oracleParameter = regexp.MustCompile(`([ (]):(\d+)`)
)

// Run implements the protocol.
func (s *Session) Run(request standin.Request, reply *standin.Reply) (err error) {
	s.Lock()
	defer s.Unlock()
	s.exec("BEGIN")
	defer s.exec("COMMIT")
	text, args := request.SQL, request.Args
	if s.isOracle && strings.Contains(text, "?") || !s.isOracle && oracleParameter.MatchString(text) {
		return s.refusal(911, -2007, "parameters are not spelled so")
	}
	text = oracleParameter.ReplaceAllString(text, "$1?$2")
	switch is := func(prefix string) bool { return strings.HasPrefix(text, prefix) }; {
	case is(standin.Login) && args[0] != "a b&c":
		return s.refusal(1017, -2501, "invalid username or password")
	case is(standin.Login):
	case is("ALTER SESSION SET CONTAINER") && !strings.HasSuffix(text, `"`+s.container+`"`):
		return s.refusal(65011, -2007, "no such pluggable database")
	case is("ALTER SESSION SET ROW ARCHIVAL VISIBILITY"):
		s.seesArchived = strings.HasSuffix(text, "ALL")
	case is("ALTER SESSION"):
		s.inContainer, s.hasFormats = s.inContainer || is("ALTER SESSION SET CONTAINER"), s.hasFormats || strings.Contains(text, "NLS_TIMESTAMP_FORMAT")
	case is("ALTER SYSTEM ARCHIVE LOG CURRENT"):
		for _, t := range s.threads {
			s.switchLog(t)
		}
	case is("BEGIN DBMS_LOGMNR."):
		return s.mine(strings.TrimPrefix(text, "BEGIN DBMS_LOGMNR."), args)
	case is("CREATE TYPE"):
		words := strings.Fields(text)
		s.exec("INSERT INTO ALL_COLL_TYPES VALUES ('SHOP', ?, ?)", words[2], pick(words[4] == "TABLE", "TABLE", "VARYING ARRAY"))
	case is("SET TRANSACTION"):
		s.transaction.isExplicit = true
	case is("SAVEPOINT"):
		s.transaction.savepoint = len(s.transaction.changes)
	case is("ROLLBACK TO"):
		s.rollBackToSavepoint()
	case is("COMMIT"), is("ROLLBACK"):
		s.end(is("COMMIT"))
	case !is("SELECT") && tableReference.MatchString(text):
		return s.write(text, args)
	default:
		reply.Names, reply.Rows, err = s.read(text, args)
		if len(reply.Rows) > fetchedRows {
			s.unsent = append(s.unsent, reply.Rows)
			return s.Fetch(len(s.unsent), reply)
		}
	}
	return err
}

const fetchedRows = 500

// Fetch gives the next part of a result.
func (s *Session) Fetch(cursor int, reply *standin.Reply) error {
	rest := s.unsent[cursor-1]
	reply.Rows, s.unsent[cursor-1] = rest, nil
	if len(rest) > fetchedRows {
		reply.Rows, s.unsent[cursor-1], reply.Cursor = rest[:fetchedRows], rest[fetchedRows:], cursor
	}
	return nil
}

// read translates a query for SQLite.
func (s *Session) read(text string, args []any) (names []string, rows [][]any, err error) {
	switch {
	case strings.Contains(text, "CURRENT_SCN"), strings.Contains(text, "CUR_LSN"):
		s.sealed = true
		s.exec(pick(s.isOracle, "UPDATE V$DATABASE SET CURRENT_SCN = ?", "UPDATE V$RLOG SET CUR_LSN = ?"), s.scn)
	case strings.Contains(text, "LAST_REDO_CHANGE#"), strings.Contains(text, "MAX(CLSN)"):
		s.flushSomeLog()
	case strings.Contains(text, "V$LOGMNR_CONTENTS") && s.mining == "":
		return nil, nil, s.refusal(1306, -2844, "mining has not been started")
	case strings.Contains(text, "V$LOGMNR_CONTENTS"):
		if _, fault, _ := s.query("DELETE FROM FAULTS WHERE rowid = (SELECT MIN(rowid) FROM FAULTS) RETURNING CODE, TEXT"); fault != nil {
			code := int(fault[0][0].(int64))
			return nil, nil, s.refusal(code, code, fmt.Sprint(fault[0][1]))
		}
	case s.container != "" && !s.inContainer && strings.Contains(text, "GV$TRANSACTION"):
		text = strings.Replace(text, "GV$TRANSACTION", "(SELECT * FROM GV$TRANSACTION LIMIT 0)", 1) // the root shows only its own
	case s.container != "" && !s.inContainer && (strings.Contains(text, " ALL_") || tableReference.MatchString(text)):
		return nil, nil, s.refusal(942, 0, "the root has no such table")
	case s.isOracle && !s.hasFormats && tableReference.MatchString(text):
		return nil, nil, s.refusal(1861, 0, "values would be printed in the default formats")
	}
	var source *table
	text = tableReference.ReplaceAllStringFunc(text, func(reference string) string {
		parts := tableReference.FindStringSubmatch(reference)
		source = s.tables[parts[1]]
		if source == nil {
			err = s.refusal(942, -2106, "no such table")
			return ""
		}
		asOf := s.scn
		_, _ = fmt.Sscan(parts[2], &asOf)
		if asOf < source.undoSince || parts[2] != "" && s.lacksFlashback() {
			err = s.refusal(1466, -9801, "the table cannot be read as of then")
		}
		return source.view(asOf, s.transaction.id, s.seesArchived)
	})
	if err != nil {
		return nil, nil, err
	}
	for pattern, replacement := range rewrites {
		text = pattern.ReplaceAllString(text, replacement)
	}
	text = strings.NewReplacer("V$LOGMNR_CONTENTS", s.mining, "DBMS_LOB.GETLENGTH", "length", "SYSDATE", "'"+clock()+"'",
		"SYS_CONTEXT('USERENV', 'CON_ID')", pick(s.inContainer, "3", pick(s.container == "", "0", "1"))).Replace(text)
	if names, rows, err = s.query(text, args...); err != nil {
		return nil, nil, s.refusal(942, -2106, err.Error())
	}
	if source != nil && names[0] != "VERSION_" {
		source.wrapLOBs(names, rows, s.isOracle)
	}
	return names, rows, nil
}

func (s *server) lacksFlashback() bool {
	_, rows, _ := s.query("SELECT 1 FROM V$DM_INI WHERE PARA_NAME = 'ENABLE_FLASHBACK' AND PARA_VALUE = '0'") // Oracle has no such view
	return rows != nil
}

// mine passes over a gap between its files in silence, which is the worst that a server may do.
func (s *Session) mine(call string, args []any) error {
	switch {
	case s.inContainer || s.isOracle && !s.hasFormats:
		return s.refusal(65040, 0, "this session cannot mine")
	case strings.HasPrefix(call, "ADD_LOGFILE"):
		place, id := path.Split(args[0].(string))
		_, found, _ := s.query("SELECT FATE = 'kept', AGE < 2 FROM FILES WHERE ID = ?", id)
		switch {
		case found == nil || place == "archive/" && found[0][0] == int64(0):
			return s.refusal(1284, -2847, "the file cannot be opened")
		case place != "archive/" && found[0][1] == int64(0):
			return s.refusal(1368, 0, "the online log has been reused")
		case slices.Contains(s.files, id):
			return s.refusal(1289, -2848, "the log is already listed")
		}
		s.files = append(s.files, id)
	case strings.HasPrefix(call, "START_LOGMNR"):
		s.mining = s.contents(args[0].(int64), args[1].(int64))
	case s.mining == "":
		return s.refusal(1307, -2846, "no mining is active")
	default:
		s.files, s.mining = nil, ""
	}
	return nil
}

// contents is the view of what LogMiner shows of some SCNs.
func (s *Session) contents(first, last int64) string {
	own, shown := fmt.Sprintf("OPERATION_CODE, XID, coalesce(UNDONE_AT <= %d, 0) ROLL_BACK", last), "1"
	if s.isOracle {
		// Of a transaction that began before, Oracle fails to show either the changes or the commit, and has lost the end of the id.
		own = fmt.Sprintf(`iif(BEGAN < %d AND NOT HIDES_COMMIT AND OPERATION_CODE IN (1, 2, 3), 255, OPERATION_CODE) OPERATION_CODE,
			iif("ROLLBACK" AND BEGAN < %[1]d, unhex(substr(hex(XID), 1, 8) || 'FFFFFFFF'), XID) XID, "ROLLBACK", STATUS, INFO, THREAD#, SRC_CON_NAME`, first)
		shown = fmt.Sprintf("NOT (BEGAN < %d AND HIDES_COMMIT AND OPERATION_CODE = 7)", first)
	}
	// A driver converts each piece of a statement by itself, unless the server's text is UTF-8.
	_, converts, _ := s.query("SELECT 1 FROM NLS_DATABASE_PARAMETERS WHERE VALUE <> 'AL32UTF8'") // Dameng has no such view
	return fmt.Sprintf(`(SELECT SCN, "TIMESTAMP", RBASQN, RBABLK, RBABYTE, SSN, CSF, RS_ID, SEG_OWNER, TABLE_NAME, ROW_ID, %s SQL_REDO, %s
		FROM REDO INDEXED BY BY_SCN WHERE SCN BETWEEN %d AND %d AND FILE IN (%s) AND SCN <= (SELECT WRITTEN FROM FILES WHERE ID = FILE) AND %s)`,
		pick(converts == nil, "SQL_REDO", "CONVERTED(SQL_REDO)"), own, first, last, strings.Join(s.files, ", "), shown)
}
