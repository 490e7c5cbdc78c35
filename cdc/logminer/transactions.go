package logminer

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"strings"
	"time"

	"lakesync/cdc"
	"lakesync/schema"
)

// openBytes is what all open transactions together may keep in memory.
const openBytes = 32 << 20

// start is where a transaction's records begin.
type start struct {
	first scn
	began time.Time
}

// transaction holds the records of followed tables until its outcome is known.
type transaction struct {
	start
	// isWhole means that its start was mined. Otherwise start is that of the first record that was.
	isWhole bool
	// last is the SCN of its latest record, and tables has those of all its records.
	last   scn
	tables map[*followed]bool
	// changes is a stack, from which a rollback to a savepoint takes the latest.
	// others has what needs no undoing: DDL, and the hints to fetch a row.
	changes, others *cdc.Spool
	// doubtful has the tables of the rollbacks that did not match a change.
	doubtful map[schema.Name]bool
	// hasUndone means that some of the hints may be in vain.
	hasUndone bool
}

func (t *transaction) inMemory() int { return t.changes.InMemory() + t.others.InMemory() }

func (t *transaction) drop() {
	t.changes.Reset()
	t.others.Reset()
}

// entry is a record in a spool: its SQL, and a trailer by which the last one can be found and known.
type entry struct {
	sql []byte
	trailer
}

type trailer struct {
	Offset int64
	// Table is a place in log.followed.
	Table  int32
	Code   operation
	Status int32
	RowID  [20]byte
}

var trailerSize = binary.Size(trailer{})

func push(spool *cdc.Spool, e entry) error {
	e.Offset = spool.Len()
	encoded, _ := binary.Append(e.sql, binary.LittleEndian, e.trailer) // its size is fixed
	return spool.Append(0, encoded)
}

// next returns an entry that is valid until the next call, or nil after the last.
func (t *transaction) next() (*entry, error) {
	spool := t.changes
	if spool.Drained() {
		spool = t.others
	}
	if spool.Drained() {
		return nil, nil
	}
	_, encoded, err := spool.Next()
	if err != nil {
		return nil, err
	}
	e := &entry{sql: encoded[:len(encoded)-trailerSize]}
	_, err = binary.Decode(encoded[len(e.sql):], binary.LittleEndian, &e.trailer)
	return e, err
}

var opposites = map[operation]operation{opInsert: opDelete, opUpdate: opUpdate, opDelete: opInsert}

// undo takes the latest change back, if that is the one which a record of a rollback undoes.
func (t *transaction) undo(by trailer) (matched bool, err error) {
	if t.changes.Len() == 0 {
		return false, nil
	}
	var last trailer
	encoded := make([]byte, trailerSize)
	if err := t.changes.ReadEnd(encoded); err != nil {
		return false, err
	}
	_, err = binary.Decode(encoded, binary.LittleEndian, &last)
	matched = last.Table == by.Table && last.RowID == by.RowID && opposites[last.Code] == by.Code
	if matched {
		t.changes.Truncate(last.Offset)
	}
	return matched, err
}

// transactions are those that are open, by id.
type transactions struct {
	spill *cdc.Spill
	byID  map[string]*transaction
	// bare has those that have not changed a followed table. Each may yet, so the mining has to include its start too.
	bare     map[string]start
	inMemory int
}

// id returns the one under which a transaction is kept. Oracle may leave out the second half for one that began before the window.
func (all *transactions) id(xid string) string {
	if slot, isPartial := strings.CutSuffix(xid, "ffffffff"); isPartial {
		for id := range all.byID {
			if strings.HasPrefix(id, slot) {
				return id
			}
		}
	}
	return xid
}

// begin notes the record with which a transaction starts.
func (all *transactions) begin(r *record, at time.Time) {
	if _, isKnown := all.bare[r.XID]; !isKnown && all.byID[r.XID] == nil {
		all.bare[r.XID] = start{r.SCN, at}
	}
}

// add keeps a record of a followed table.
func (all *transactions) add(r *record, f *followed, at time.Time) (err error) {
	id := all.id(r.XID)
	t := all.byID[id]
	if t == nil && r.undoes {
		return nil // what it undoes is from before the mining began, and its id may be one that no commit has
	} else if t == nil {
		t = &transaction{changes: all.spill.NewSpool(), others: all.spill.NewSpool(), tables: map[*followed]bool{}, doubtful: map[schema.Name]bool{}}
		t.start, t.isWhole = all.bare[id]
		if !t.isWhole {
			t.start = start{r.SCN, at}
		}
		all.byID[id] = t
		delete(all.bare, id)
	}
	t.first, t.last, t.tables[f] = min(t.first, r.SCN), max(t.last, r.SCN), true
	all.inMemory -= t.inMemory()
	defer func() { all.inMemory += t.inMemory() }()

	e := entry{r.sql, trailer{Table: f.place, Code: r.code, Status: r.status}}
	copy(e.RowID[:], r.rowID)
	switch isChange := f.fetchedFor == "" && opposites[r.code] != 0; {
	case isChange && r.undoes:
		matched, err := t.undo(e.trailer)
		t.doubtful[r.table] = t.doubtful[r.table] || !matched
		return err
	case isChange:
		err = push(t.changes, e)
	case r.undoes:
		t.hasUndone = true
	default:
		err = push(t.others, e)
	}
	if err == nil && all.inMemory+t.inMemory() > openBytes {
		err = all.evictLargest(t)
	}
	if err != nil {
		return fmt.Errorf("keep the transaction %s: %w", id, err)
	}
	return nil
}

// evictLargest makes room. The memory of current is not counted at the moment.
func (all *transactions) evictLargest(current *transaction) error {
	largest := current
	for _, t := range all.byID {
		if t.inMemory() > largest.inMemory() {
			largest = t
		}
	}
	if largest != current {
		all.inMemory -= largest.inMemory()
	}
	return cmp.Or(largest.changes.Evict(), largest.others.Evict())
}

// end returns a transaction that is no longer open, or nil if none of it was kept.
func (all *transactions) end(xid string) *transaction {
	id := all.id(xid)
	delete(all.bare, id)
	t := all.byID[id]
	if t != nil {
		delete(all.byID, id)
		all.inMemory -= t.inMemory()
	}
	return t
}

// oldest returns an empty id if none is open.
func (all *transactions) oldest() (id string, oldest start) {
	consider := func(xid string, s start) {
		if id == "" || s.first < oldest.first {
			id, oldest = xid, s
		}
	}
	for xid, t := range all.byID {
		consider(xid, t.start)
	}
	for xid, s := range all.bare {
		consider(xid, s)
	}
	return id, oldest
}

// earliest returns an SCN, or the start of a transaction if that is before it.
func (all *transactions) earliest(limit scn) scn {
	if id, oldest := all.oldest(); id != "" {
		return min(limit, oldest.first)
	}
	return limit
}

func (all *transactions) clear() {
	for id := range all.byID {
		all.end(id).drop()
	}
	clear(all.bare)
}
