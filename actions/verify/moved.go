package verify

import (
	"fmt"
	"slices"

	"lakesync/cdc"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// movedRows follows the rows that cascades have given another key since low.
// The source has to show each under one of its keys, or it has not been compared.
type movedRows struct {
	// numbers has each row's number, from 1, by its latest key.
	numbers map[keyindex.Key]uint32
	// settled marks, by number less 1, the rows that were seen, deleted or brought whole.
	settled []bool
}

// rowShift is where the note of the cascades' side has a moved row's number, above the bits of a change.
const rowShift = 2

// enterCascaded enters changes of a table with a key, of which some are cascaded.
func (c *comparison) enterCascaded(t *table, changes logged, entries []entry, spill *hashSpill) error {
	const bytesPerMovedRow = 64
	var whole, patched []entry
	var number uint32
	known := len(t.moved.settled)
	for row, e := range entries {
		if !changes.cascaded[row] || e.note&isLate == 0 {
			whole = append(whole, e)
			continue
		}
		if row > 0 && changes.cascaded[row-1] && changes.ops[row-1] == cdc.KeyChangeBefore && !changes.deleted[row] {
			t.moved.numbers[e.key] = number
		} else {
			number = t.moved.take(e.key, changes.ops[row])
		}
		e.note |= number << rowShift
		patched = append(patched, e)
	}
	if added := len(t.moved.settled) - known; added > 0 && c.room.Add(-bytesPerMovedRow*int64(added)) < 0 {
		t.moved.numbers = nil
		return fmt.Errorf("%w: cascades have changed the keys of too many rows", errMoved)
	}
	if err := spill.add(logSide, whole); err != nil {
		return err
	}
	return spill.add(cascadeSide, patched)
}

// take returns the number of the row that a cascade changes, or 0 if that has kept its key so far.
func (m *movedRows) take(key keyindex.Key, op cdc.Op) uint32 {
	if m.numbers == nil {
		m.numbers = map[keyindex.Key]uint32{}
	}
	number := m.numbers[key]
	if op.IsOld() {
		delete(m.numbers, key)
	}
	switch {
	case op == cdc.KeyChangeBefore && number == 0:
		m.settled = append(m.settled, false)
		number = uint32(len(m.settled))
	case op == cdc.Delete && number > 0:
		m.settled[number-1] = true
	}
	return number
}

// takeCascaded takes a version that a cascade has made of the key after low. The source's side has been taken.
func (k *tally) takeCascaded(t *table, e entry) {
	if e.note&isDelete != 0 {
		k.cascaded = k.cascaded || k.found == 0
	} else {
		k.cascaded = k.cascaded || k.found > 0 && k.latest == e.digest
	}
	if number := e.note >> rowShift; number > 0 && (k.found > 0 || k.late) {
		t.update(func() { t.moved.settled[number-1] = true })
	}
}

// checkMovedSeen leaves a row that the source has not shown to the next comparison, in which its move precedes low.
// A route in doubt may have lost the row by a later cascade, and its sync deletes it if not.
func (t *table) checkMovedSeen() error {
	if slices.Contains(t.moved.settled, false) && !t.isInDoubt() {
		return fmt.Errorf("%w: cascades have changed the keys of rows that it has not seen", errMoved)
	}
	return nil
}

// checkNoneSlipped fails if a cascade may have moved a row from a chunk that was yet to be read into one that
// had been. The log does not bring that row, so the target could lack it unnoticed.
func (c *comparison) checkNoneSlipped(t *table) error {
	for _, f := range t.routes {
		isLate := f.lastParentUpdate != nil && !c.low[f.Source].Covers(f.lastParentUpdate)
		isPart := func(part chunk) bool { return part.route == f && part.keys != cdc.Range{} }
		if isLate && f.keysMayMove() && slices.ContainsFunc(t.chunks, isPart) {
			t.check.readsAtOnce = true
			return fmt.Errorf("%w: cascades may have changed its keys", errMoved)
		}
	}
	return nil
}

// keysMayMove reports whether a cascade can change a row's key, in the source or in the target.
func (f *route) keysMayMove() bool {
	table := f.Definition.Schema()
	updated := updatedColumns(table)
	isUpdated := func(column string) bool { return slices.Contains(updated, column) }
	identity := f.Projection.Identity()
	return slices.ContainsFunc(table.Columns, func(column schema.Column) bool {
		inKey := identity[table.Column(column.Name)] || slices.Contains(table.Key, column.Name)
		return inKey && (isUpdated(column.Name) || slices.ContainsFunc(column.Inputs, isUpdated))
	})
}
