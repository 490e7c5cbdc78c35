package logminer

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"lakesync/cdc"
	"lakesync/schema"
)

// operation is a record's OPERATION_CODE.
type operation int32

const (
	opInsert       operation = 1
	opDelete       operation = 2
	opUpdate       operation = 3
	opDDL          operation = 5
	opStart        operation = 6
	opCommit       operation = 7
	opLocator      operation = 9
	opMissing      operation = 34
	opRollback     operation = 36
	opGlobalCommit operation = 38
	opLongString   operation = 91
)

// idleOperations change no row, or only a LOB that another record of the transaction names, or XML, which is never synced.
const idleOperations = "0, 10, 11, 25, 27, 28, 29, 37, 68, 70, 71, 92, 93"

// The values of a record's status that matter.
const (
	// statusUnknownColumns is Oracle's, for a record that is older than its table's definition.
	statusUnknownColumns = 2
	// statusGarbled is lakesync's own, for a statement that was cut inside a character which the driver could not convert.
	statusGarbled = -1
)

// longestStatement is far above a row without its LOBs.
const longestStatement = 64 << 20

// record is a row of V$LOGMNR_CONTENTS, with those that continue it.
type record struct {
	commit
	time  string
	code  operation
	table schema.Name
	rowID string
	sql   []byte
	// undoes is the flag of a rollback, whose meaning Dialect.flagsUndone gives.
	undoes bool
	status int32
	info   string
}

// window is one round of mining. Its state belongs to its connection.
type window struct {
	source *Source
	// span has the records that it shows.
	span
	// from is where the mining starts. Of a transaction that began before, Oracle may show changes as unsupported, and leave out the commit.
	from scn
	conn *sql.Conn
	rows *sql.Rows
}

// openWindow mines the records of a span that meet a condition. During a log switch, a file may be in no list for a moment.
func (s *Source) openWindow(ctx context.Context, all threads, from scn, scns span, condition string, args ...any) (*window, error) {
	const attempts = 4
	for attempt := 1; ; attempt++ {
		files, err := s.listFiles(ctx, from-1)
		if err != nil {
			return nil, err
		}
		w := &window{source: s, span: scns, from: from}
		files, err = all.cover(files, span{from - 1, scns.through})
		if err == nil {
			err = w.open(ctx, files, condition, args)
			if err == nil {
				return w, nil
			}
			w.discard()
		}
		if attempt == attempts || !errors.Is(err, cdc.ErrPositionLost) && !errors.Is(err, cdc.ErrUnavailable) || cdc.Sleep(ctx, time.Duration(attempt)*s.cfg.Poll) != nil {
			return nil, err
		}
	}
}

func (w *window) open(ctx context.Context, files []file, condition string, args []any) (err error) {
	if w.conn, err = w.source.root.Conn(ctx); err != nil {
		return w.source.classify(err)
	}
	for _, f := range files {
		if _, err := w.conn.ExecContext(ctx, w.source.bind(w.source.addFile), f.name); err != nil {
			return fmt.Errorf("mine %s: %w", f.name, w.source.classify(err))
		}
	}
	if _, err = w.conn.ExecContext(ctx, w.source.bind(w.source.start), int64(w.from), int64(w.through)); err != nil {
		return fmt.Errorf("mine the SCNs from %d to %d: %w", w.from, w.through, w.source.classify(err))
	}
	if w.source.cfg.Container != "" { // transaction ids repeat among containers
		condition, args = fmt.Sprintf("(%s) AND SRC_CON_NAME = ?", condition), append(args, w.source.cfg.Container)
	}
	query := fmt.Sprintf(`SELECT SCN, RAWTOHEX(XID), RBASQN, RBABLK, RBABYTE, TO_CHAR("TIMESTAMP", 'YYYY-MM-DD HH24:MI:SS'),
		OPERATION_CODE, SEG_OWNER, TABLE_NAME, ROW_ID, SQL_REDO, CSF, %s FROM V$LOGMNR_CONTENTS
		WHERE SCN > ? AND SCN <= ? AND (OPERATION_CODE = %d OR OPERATION_CODE NOT IN (%s) AND (%s))%s`, w.source.contents, opMissing, idleOperations, condition, w.source.order)
	w.rows, err = w.conn.QueryContext(ctx, w.source.bind(query), append([]any{int64(w.after), int64(w.through)}, args...)...) //nolint:rowserrcheck // next does
	return w.source.classify(err)
}

// next returns nil at the end. A statement is cut into pieces by bytes, even inside a character.
func (w *window) next() (*record, error) {
	var whole *record
	for w.rows.Next() {
		var r record
		var piece string
		var continues bool
		err := w.rows.Scan(&r.SCN, nullable(&r.XID), nullable(&r.RBA[0]), nullable(&r.RBA[1]), nullable(&r.RBA[2]), nullable(&r.time),
			&r.code, nullable(&r.table.Database), nullable(&r.table.Table), nullable(&r.rowID), nullable(&piece), nullable(&continues),
			nullable(&r.Thread), nullable(&r.undoes), nullable(&r.status), nullable(&r.info))
		whole = cmp.Or(whole, &r)
		switch {
		case err != nil:
			return nil, err
		case r.XID != whole.XID:
			return nil, fmt.Errorf("LogMiner breaks off a statement on %s at SCN %d; copy the table again with --recopy", whole.table, whole.SCN)
		case len(whole.sql) > longestStatement:
			return nil, fmt.Errorf("a statement on %s at SCN %d is longer than %d MiB; copy the table again with --recopy", whole.table, whole.SCN, longestStatement>>20)
		}
		whole.sql = append(whole.sql, piece...)
		// Unless the server's text is UTF-8, a driver converts each piece by itself. It replaces half a character, or gives up on the piece.
		if continues && strings.HasSuffix(piece, string(utf8.RuneError)) || !continues && whole != &r && !utf8.Valid(whole.sql) {
			whole.status = statusGarbled
		}
		if !continues {
			whole.XID = strings.ToLower(whole.XID)
			return whole, nil
		}
	}
	if err := w.rows.Err(); err != nil || whole == nil {
		return nil, w.source.classify(err)
	}
	return nil, fmt.Errorf("%w: the SCNs up to %d end inside a statement on %s", cdc.ErrUnavailable, w.through, whole.table)
}

// close ends the mining, which frees what the server holds for it.
func (w *window) close() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	err := w.rows.Close()
	if err == nil {
		_, err = w.conn.ExecContext(ctx, "BEGIN DBMS_LOGMNR.END_LOGMNR(); END;")
	}
	if err != nil {
		w.discard()
	}
	_ = w.conn.Close() // which returns it to the pool
}

// discard hangs up, so that no other window inherits the list of files.
func (w *window) discard() {
	if w.conn != nil {
		_ = w.conn.Raw(func(any) error { return driver.ErrBadConn })
	}
}
