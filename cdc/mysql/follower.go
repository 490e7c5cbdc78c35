package mysql

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"lakesync/cdc"
	"lakesync/cdc/mysql/values"
	"lakesync/cdc/mysql/wire"
)

// rowEvent describes one type of row event.
type rowEvent struct {
	before, after bool // the images that each row has
	extraHeader   bool
	compressed    bool
	partialJSON   bool
}

func (e rowEvent) inserts() bool { return e.after && !e.before }

var rowEvents = map[replication.EventType]rowEvent{
	replication.WRITE_ROWS_EVENTv1:                      {after: true},
	replication.UPDATE_ROWS_EVENTv1:                     {before: true, after: true},
	replication.DELETE_ROWS_EVENTv1:                     {before: true},
	replication.WRITE_ROWS_EVENTv2:                      {after: true, extraHeader: true},
	replication.UPDATE_ROWS_EVENTv2:                     {before: true, after: true, extraHeader: true},
	replication.DELETE_ROWS_EVENTv2:                     {before: true, extraHeader: true},
	replication.PARTIAL_UPDATE_ROWS_EVENT:               {partialJSON: true},
	replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1:  {after: true, compressed: true},
	replication.MARIADB_UPDATE_ROWS_COMPRESSED_EVENT_V1: {before: true, after: true, compressed: true},
	replication.MARIADB_DELETE_ROWS_COMPRESSED_EVENT_V1: {before: true, compressed: true},
}

// unreadable is an event that does not tell what became of its rows.
type unreadable struct{ error }

var (
	errOtherColumns = unreadable{errors.New("its row events do not fit its definition; it may have been altered with sql_log_bin=0")}
	errPartialImage = unreadable{errors.New("a session logged only some columns; keep binlog_row_image=FULL in every session")}
	errPartialJSON  = unreadable{errors.New("a session logged a partial JSON update; keep binlog_row_value_options empty in every session")}
	errUnsureDelete = unreadable{errors.New("MariaDB may have logged a deleted row with other values in a stored generated column; give the table a primary key")}
)

// follower takes the rows out of one table's events. Their cells are decoded elsewhere.
type follower struct {
	table *table
	since position
	cdc.Interest

	tableMap []byte // the columns of the latest
	formats  []values.Format
	// slots holds, for each logged column, its place in before and after, or -1. The kept columns come
	// first there, and then those that only help to read them.
	slots  []int
	before [][]byte
	after  [][]byte
	// identifying marks the slots that an old row has to carry.
	identifying []bool
	// rowEnd is the slot of a versioned table's row end.
	rowEnd int
	// computed is the slots of the formulas.
	computed []int
	// isPlain is that of the table.
	isPlain bool
	// refusesDeletes means that a delete may miss its row, and that the engine has no snapshot to compare the table with.
	refusesDeletes bool

	// parent is set if the table is an ancestor of a followed one. referenced then has the slots of the parent's columns.
	parent     *parent
	referenced []int
	// cascading is set during a row event whose rows the parent is to get too.
	cascading bool
	// onlyParent means that the rows are for the parent alone.
	onlyParent bool

	// gathered is the changes for the next batch, with a part for each table map that differed.
	gathered []*changes
	open     *changes // the last of them, if it is of tableMap
	bytes    int
	sequence int64 // of the row at hand
	// recent is the rows of the last batch, if that had any of this table.
	recent *rows
}

// changes is cdc.Changes, not yet decoded.
type changes struct {
	rows     *rows
	ops      []cdc.Op
	times    []int64
	commits  []cdc.Position
	sequence []int64
	// raw, if set, has the changes in place of the other fields.
	raw *rawEvents
}

// stamp is when and where a transaction was committed.
type stamp struct {
	micros int64
	commit cdc.Position
	// sequence is the log's last number, as in cdc.Changes.
	sequence *int64
}

func (c *changes) decode() (cdc.Changes, error) {
	if c.raw != nil {
		split, err := c.raw.split()
		if err != nil {
			return cdc.Changes{}, err
		}
		return split.decode()
	}
	batch, err := c.rows.decode()
	return cdc.Changes{Table: c.rows.table.schema.Name, Rows: batch, Ops: c.ops, Times: c.times, Commits: c.commits, Sequence: c.sequence}, err
}

// mapColumns checks the columns of a table map against the definition.
func (f *follower) mapColumns(columns []byte) error {
	if f.formats != nil && bytes.Equal(columns, f.tableMap) {
		return nil
	}
	in := wire.Cursor{Rest: columns}
	types := in.Bytes(in.Length())
	metadata := wire.Cursor{Rest: in.Bytes(in.Length())}
	defined := f.table.def.Columns
	expected := len(defined) + hiddenPeriodColumns(f.table.def)
	if len(types) < expected || !f.table.mayHide(types[expected:]) {
		return errOtherColumns
	}
	formats := make([]values.Format, len(types))
	f.slots = make([]int, len(types))
	for i, t := range types {
		var err error
		if formats[i], err = values.ReadFormat(t, &metadata); err != nil {
			return fmt.Errorf("table map of %s: %w", f.table.schema.Name, err)
		}
		if i < len(defined) { // an excluded column's size counts too
			formats[i] = formats[i].Completed(defined[i])
		}
		f.slots[i] = -1
	}
	for slot, place := range f.table.kept {
		f.slots[place] = slot
		if !f.table.codecs[slot].Fits(formats[place]) {
			return errOtherColumns
		}
	}
	if err := f.addHelpingSlots(formats); err != nil {
		return err
	}

	f.tableMap, f.formats, f.open, f.isPlain = bytes.Clone(columns), formats, nil, f.table.isPlain()
	f.refusesDeletes = f.table.schema.LacksSnapshots && f.hasUnsureIdentity()
	f.before, f.after = make([][]byte, len(f.identifying)), make([][]byte, len(f.identifying))
	return nil
}

// addHelpingSlots has the rows carry the row end, the inputs of formulas and the referenced columns, whether those are synced or not.
func (f *follower) addHelpingSlots(formats []values.Format) error {
	f.identifying, f.computed = make([]bool, len(f.table.kept)), nil
	copy(f.identifying, f.Identity)
	carry := func(place int, identifying bool) (slot int) {
		if f.slots[place] < 0 {
			f.slots[place], f.identifying = len(f.identifying), append(f.identifying, false)
		}
		slot = f.slots[place]
		f.identifying[slot] = f.identifying[slot] || identifying
		return slot
	}
	for slot, formula := range f.table.formulas {
		if formula == nil {
			continue
		}
		f.computed = append(f.computed, slot)
		for place, codec := range formula.inputs() {
			if !codec.Fits(formats[place]) {
				return errOtherColumns
			}
			carry(place, f.Identity[slot])
		}
	}
	f.referenced = nil
	if f.parent != nil && f.parent.fits {
		for _, place := range f.parent.table.kept {
			f.referenced = append(f.referenced, carry(place, false))
		}
	}
	if f.table.def.Versioned {
		place := rowEndPlace(f.table.def)
		if place < 0 || !fitsRowEnd(formats[place]) {
			return errOtherColumns
		}
		f.rowEnd = carry(place, true)
	}
	return nil
}

// mayHide reports whether row events may have columns of these types after the defined ones.
func (t *table) mayHide(types []byte) bool {
	// Alibaba Cloud gives a table without a primary key a row id, which only the binlog shows.
	isRowID := len(types) == 1 && types[0] == mysql.MYSQL_TYPE_LONGLONG && !t.schema.HasPrimaryKey && t.source.isAlibabaCloud()
	return len(types) == 0 || t.def.MayHide || isRowID
}

// isAlibabaCloud knows its RDS by the variables that it adds.
func (s server) isAlibabaCloud() bool {
	for name := range s.variables {
		if strings.HasPrefix(name, "rds_") {
			return true
		}
	}
	return false
}

// image says which columns the rows of an event have.
type image struct {
	present []byte
	count   int
}

func hasBit(bitmap []byte, i int) bool { return bitmap[i/8]&(1<<(i%8)) != 0 }

// readImage fails if one of the needed columns, or of all if that is nil, is absent.
func (f *follower) readImage(in *wire.Cursor, needed []bool) (image, error) {
	img := image{present: in.Bytes((len(f.slots) + 7) / 8)}
	if in.Err() != nil {
		return img, in.Err()
	}
	for i, slot := range f.slots {
		if hasBit(img.present, i) {
			img.count++
		} else if slot >= 0 && (needed == nil || needed[slot]) {
			return img, errPartialImage
		}
	}
	if img.count == 0 {
		return img, wire.ErrMalformed
	}
	return img, nil
}

// readHeader checks a row event against the table map, and returns its rows.
func (f *follower) readHeader(kind rowEvent, body []byte) (in wire.Cursor, before, after image, err error) {
	if kind.partialJSON {
		return in, before, after, errPartialJSON
	}
	in = wire.Cursor{Rest: body}
	in.Bytes(8)
	if kind.extraHeader {
		in.Bytes(int(in.Uint(2)) - 2)
	}
	if in.Length() != len(f.slots) {
		return in, before, after, errOtherColumns
	}
	if kind.before && f.OldRows {
		before, err = f.readImage(&in, nil)
	} else if kind.before {
		before, err = f.readImage(&in, f.identifying)
	}
	if err == nil && kind.after {
		after, err = f.readImage(&in, nil)
	}
	return in, before, after, err
}

// hasUnsureIdentity reports whether deleted rows are found by values that the log may have wrong.
func (f *follower) hasUnsureIdentity() bool {
	for slot, identifies := range f.Identity {
		if identifies && slices.Contains(f.table.schema.UnsureInDeletes, f.table.schema.Columns[slot].Name) {
			return true
		}
	}
	return false
}

// takeRows adds the changes of a row event.
func (f *follower) takeRows(kind rowEvent, body []byte, at stamp) error {
	in, before, after, err := f.readHeader(kind, body)
	if err == nil && f.cascading && !f.parent.isIn(before) {
		f.parent.takeUnknown(at)
		f.cascading = false
	}
	if err == nil && kind.compressed {
		in.Rest, err = values.Inflate(nil, in.Rest)
	}

	for err == nil && len(in.Rest) > 0 {
		if kind.before {
			f.split(&in, before, f.before)
		}
		if kind.after {
			f.split(&in, after, f.after)
		}
		err = in.Err()
		if err == nil {
			err = f.takeRow(kind, at)
		}
	}
	// The cells are parts of the event, which they would keep in memory until the table's next.
	clear(f.before)
	clear(f.after)
	if errors.Is(err, errLabelUnknown) {
		return unreadable{err}
	}
	return err
}

func (f *follower) takeRow(kind rowEvent, at stamp) (err error) {
	if f.table.def.Versioned {
		kind.before = kind.before && isCurrent(f.before[f.rowEnd])
		kind.after = kind.after && isCurrent(f.after[f.rowEnd])
	}
	if f.table.def.ForeignKeys != nil {
		*at.sequence++
		f.sequence = *at.sequence
	}
	// This precedes the follower's own use of the cells, which changes them.
	if f.cascading && kind.before {
		f.parent.takeRow(f, !kind.after, at)
	}
	if f.onlyParent {
		return nil
	}
	if err := f.spellFormulas(kind); err != nil {
		return err
	}
	switch {
	case !kind.before && !kind.after:
		return nil
	case !kind.before:
		return f.add(f.after, cdc.Insert, at)
	case !kind.after && f.refusesDeletes:
		return errUnsureDelete
	case !kind.after:
		return f.add(f.before, cdc.Delete, at)
	case f.Moves(f.table.schema, f.before, f.after):
		err = f.add(f.before, cdc.KeyChangeBefore, at)
	case f.OldRows:
		err = f.add(f.before, cdc.UpdateBefore, at)
	}
	if err != nil {
		return err
	}
	return f.add(f.after, cdc.Update, at)
}

// spellFormulas replaces each formula's cells with the SQL that computes them. Two of those differ if their values may.
func (f *follower) spellFormulas(kind rowEvent) (err error) {
	for _, slot := range f.computed {
		if kind.before && (f.OldRows || f.Identity[slot]) {
			err = f.spell(f.before, slot)
		}
		if err == nil && kind.after {
			err = f.spell(f.after, slot)
		}
		if err != nil {
			return fmt.Errorf("%s, column %s: %w", f.table.schema.Name, f.table.schema.Columns[slot].Name, err)
		}
	}
	return nil
}

func (f *follower) spell(cells [][]byte, slot int) error {
	sql, err := f.table.formulas[slot].spell(func(place int) ([]byte, values.Format) {
		return cells[f.slots[place]], f.formats[place]
	})
	cells[slot] = []byte(sql)
	return err
}

// split finds the cells of one row image.
func (f *follower) split(in *wire.Cursor, img image, cells [][]byte) {
	nulls := in.Bytes((img.count + 7) / 8)
	if nulls == nil {
		return
	}
	logged := 0
	for i, slot := range f.slots {
		var cell []byte
		if hasBit(img.present, i) {
			if format := &f.formats[i]; !hasBit(nulls, logged) {
				cell = in.Bytes(format.Size + int(in.Uint(format.Prefix)))
			}
			logged++
		}
		if slot >= 0 {
			cells[slot] = cell
		}
	}
}

func (f *follower) add(cells [][]byte, op cdc.Op, at stamp) error {
	for i, codec := range f.table.codecs {
		if op.IsOld() && !f.OldRows && !f.Identity[i] {
			cells[i] = nil
		} else if codec.Label != nil && f.table.formulas[i] == nil {
			// The table has to be given up at this transaction, not when its batch is decoded.
			if err := codec.CheckLabels(cells[i]); err != nil {
				return fmt.Errorf("%s, column %s: %w", f.table.schema.Name, codec.Definition.Name, err)
			}
		}
	}
	if f.open == nil || f.open.raw != nil {
		f.open = &changes{rows: newRows(f.table, f.formats, f.recent)}
		f.gathered, f.recent = append(f.gathered, f.open), nil
	}
	c, before := f.open, f.open.rows.bytes
	c.rows.append(cells[:len(f.table.kept)])
	c.ops, c.times, f.bytes = append(c.ops, op), append(c.times, at.micros), f.bytes+c.rows.bytes-before
	if f.Commits {
		c.commits = append(c.commits, at.commit)
	}
	if f.table.def.ForeignKeys != nil {
		c.sequence = append(c.sequence, f.sequence)
	}
	return nil
}

func (f *follower) take() []*changes {
	taken := f.gathered
	f.gathered, f.open, f.bytes, f.recent = nil, nil, 0, taken[len(taken)-1].rows
	if f.recent.bytes >= largeBatchBytes { // it says nothing of the next, and would stay in memory until then
		f.recent = nil
	}
	return taken
}
