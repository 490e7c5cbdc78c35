package logminer

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"lakesync/cdc"
	"lakesync/cdc/logminer/redo"
	"lakesync/schema"
)

// gathered is the changes of one table in one batch, still as text.
type gathered struct {
	followed *followed
	changes  []change
	// touched has the place in changes of each key whose row is to be fetched.
	touched map[string]int
	// ahead is as in cdc.Changes.
	ahead cdc.Position
}

type change struct {
	op     cdc.Op
	cells  [][]byte
	scn    scn
	turn   int
	micros int64
	// For a row that is to be fetched, isNew means that an insert was the first to touch it, and exists that the last has left it there.
	printedKey    [][]byte
	isNew, exists bool
}

// unpack takes a committed transaction into the batch, as far as that has room.
func (l *log) unpack() error {
	c := l.unpacking
	for l.bytes < batchBytes {
		e, err := c.txn.next()
		if err != nil {
			return err
		} else if e == nil {
			l.endTransaction()
			return nil
		}
		f := l.miner.followed[e.Table]
		switch {
		case !l.concerns(f) || c.txn.doubtful[f.schema.Name]:
		case e.Code == opDDL:
			err = l.takeDDL(f, string(e.sql))
		case e.Status == statusGarbled:
			l.miner.tell(cdc.Unreadable, f.schema.Name, "LogMiner has cut a statement inside a character, which the driver could not convert")
		case e.Code == opLocator || e.Code == opLongString || opposites[e.Code] != 0:
			if err = l.gather(f, e); err != nil {
				err = l.explainUnreadable(f, c.scn, err)
			}
		default:
			err = l.explainUnreadable(f, c.scn, fmt.Errorf("LogMiner shows it as the operation %d, which is unsupported or unknown", e.Code))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// concerns reports whether the transaction at hand is wanted for a table.
func (l *log) concerns(f *followed) bool {
	return f != nil && l.miner.tables[f.schema.Name] == f && f.since.SCN < l.unpacking.scn
}

func (l *log) endTransaction() {
	for name, isDoubtful := range l.unpacking.txn.doubtful {
		if isDoubtful && l.concerns(l.miner.tables[name]) {
			l.miner.tell(cdc.Unreadable, name, "the log does not tell which changes a rollback to a savepoint has undone")
		}
	}
	l.unpacking.txn.drop()
	l.unpacking, l.transactions = nil, l.transactions+1
}

// archiveState is the hidden column of a table with ROW ARCHIVAL. A query sees only the rows in which it is 0.
const archiveState = "ORA_ARCHIVE_STATE"

// parse returns what a record does to the rows that a query sees, which may be nothing.
func (t *table) parse(e *entry) (c redo.Change, err error) {
	sql := bytes.Clone(e.sql)
	switch {
	case e.Status == statusUnknownColumns:
		return c, errors.New("LogMiner lacks the definition under which it was written")
	case e.Code == opLocator:
		c.Old, err = redo.ParseLocator(sql)
		return c, err
	case e.Code == opLongString:
		c.Old, err = redo.ParseLongString(sql)
		return c, err
	}
	c, err = redo.Parse(sql)
	if err != nil || !t.def.Archives {
		return c, err
	}
	for _, row := range []*redo.Row{&c.Old, &c.New} {
		state, given := (*row)[archiveState]
		delete(*row, archiveState)
		switch {
		case *row == nil:
		case !given:
			return c, fmt.Errorf("it lacks %s, so not all columns were logged", archiveState)
		case state == nil || string(state.Text) != "0":
			*row = nil
		}
	}
	return c, nil
}

func (l *log) gather(f *followed, e *entry) error {
	statement, err := f.parse(e)
	if err != nil || statement.Old == nil && statement.New == nil {
		return err
	}
	if f.gathering == nil {
		f.gathering = &gathered{followed: f, touched: map[string]int{}}
		l.gathered = append(l.gathered, f.gathering)
	}
	if f.fetchedFor != "" {
		return l.touch(f.gathering, statement)
	}
	old, err := f.cells(statement.Old, f.all)
	if err != nil {
		return err
	}
	row, err := f.cells(statement.New, f.all)
	if err != nil {
		return err
	}
	if err := f.canonicalRows(old, row); err != nil {
		return err
	}
	const sliceBytes = 24
	l.bytes += len(e.sql) + 2*sliceBytes*len(f.all)
	if !l.unpacking.keys.admit(f, old, row, e.RowID) {
		l.miner.tell(cdc.Unreadable, f.schema.Name, "a transaction changed too many keys to track, or changed them so that two rows may have shared one on the way")
		return nil
	}
	add := func(op cdc.Op, cells [][]byte) {
		f.gathering.changes = append(f.gathering.changes, change{op: op, cells: cells, scn: l.unpacking.scn, turn: l.unpacking.turn, micros: l.unpacking.time.UnixMicro()})
	}
	switch {
	case old == nil:
		add(cdc.Insert, row)
		return nil
	case row == nil:
		add(cdc.Delete, old)
		return nil
	case f.interest.Moves(f.schema, old, row):
		add(cdc.KeyChangeBefore, old)
	case f.interest.OldRows:
		add(cdc.UpdateBefore, old)
	}
	add(cdc.Update, row)
	return nil
}

// cells returns some columns of a row as they are printed, or nil if there is no row.
func (t *table) cells(row redo.Row, places []int) ([][]byte, error) {
	if row == nil {
		return nil, nil
	}
	cells := make([][]byte, len(places))
	for i, place := range places {
		name, isBinary := t.schema.Columns[place].Name, t.codecs[place].Kind == schema.Binary
		switch value, given := row[name]; {
		case !given:
			return nil, fmt.Errorf("it lacks %s, so not all columns were logged", name)
		case value == nil:
		case isBinary && !value.Binary && string(value.Text) == "0x": // Dameng's empty one
			cells[i] = []byte{}
		case value.Withheld || value.Binary != isBinary:
			return nil, fmt.Errorf("it does not spell out %s", name)
		default:
			cells[i] = value.Text
		}
	}
	if len(row) > len(t.all) {
		for name, value := range row {
			isHidden := strings.HasPrefix(name, "SYS_") && strings.HasSuffix(name, "$")
			if value != nil && !isHidden && !slices.ContainsFunc(t.def.Columns, func(c column) bool { return c.Name == name }) {
				return nil, fmt.Errorf("it has the unknown column %s", name)
			}
		}
	}
	return cells, nil
}

func (t *table) canonicalRows(rows ...[][]byte) (err error) {
	for _, cells := range rows {
		if cells != nil && err == nil {
			err = t.canonical(t.all, cells)
		}
	}
	return err
}

// keyOf identifies a row by its canonical cells.
func (t *table) keyOf(cells [][]byte) string {
	var key []byte
	for _, place := range t.key {
		key = append(binary.AppendUvarint(key, uint64(len(cells[place]))), cells[place]...)
	}
	return string(key)
}

func (g *gathered) decode() cdc.Changes {
	changes, batch := cdc.Changes{Table: g.followed.schema.Name, Ahead: g.ahead}, g.followed.newRows()
	for _, c := range g.changes {
		batch.Append(c.cells)
		changes.Ops, changes.Times = append(changes.Ops, c.op), append(changes.Times, c.micros)
		if g.followed.interest.Commits {
			changes.Commits = append(changes.Commits, position{Database: g.followed.source.identity, SCN: c.scn, turn: c.turn})
		}
	}
	changes.Rows = batch.Finish()
	return changes
}
