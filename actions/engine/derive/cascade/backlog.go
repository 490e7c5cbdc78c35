package cascade

import (
	"iter"

	"lakesync/cdc"
	"lakesync/schema"
)

// change is one row of cdc.Changes.
type change struct {
	row
	op cdc.Op
	stamp
}

// changesOf copies changes of a table into one batch.
func changesOf(table *schema.Table, changes []change) cdc.Changes {
	n := len(changes)
	out := cdc.Changes{Table: table.Name, Ops: make([]cdc.Op, n), Times: make([]int64, n), Commits: make([]cdc.Position, n), Sequence: make([]int64, n)}
	rows := make([]row, n)
	for i, c := range changes {
		rows[i], out.Ops[i], out.Times[i], out.Commits[i], out.Sequence[i] = c.row, c.op, c.time, c.commit, c.sequence
	}
	out.Rows = rowsOf(table, rows)
	return out
}

// held is a batch of logged changes, with the first of them that the client has not got.
type held struct {
	cdc.Changes
	batch *batch
	first int
}

func newHeld(changes cdc.Changes) held { return held{Changes: changes, batch: newBatch(changes.Rows)} }

func (h held) change(i int) change {
	c := change{row: row{batch: h.batch, index: i}, op: h.Ops[i], stamp: stamp{sequence: h.Sequence[i], time: h.Times[i]}}
	if h.Commits != nil {
		c.commit = h.Commits[i]
	}
	return c
}

// backlog is the logged changes that wait for the cascades before them, by table.
type backlog map[schema.Name][]held

// cursor reads one table's backlog, and leaves it as it is.
type cursor struct {
	rest []held
	// read counts the changes of rest[0] that it has passed, after that batch's first.
	read int
}

func (b backlog) cursor(table schema.Name) cursor { return cursor{rest: b[table]} }

// before yields the changes up to a sequence number.
func (c *cursor) before(sequence int64) iter.Seq[change] {
	return func(yield func(change) bool) {
		for ; len(c.rest) > 0; c.rest, c.read = c.rest[1:], 0 {
			h := &c.rest[0]
			for i := h.first + c.read; i < len(h.Ops); i++ {
				if h.Sequence[i] >= sequence {
					return
				}
				c.read++
				if !yield(h.change(i)) {
					return
				}
			}
		}
	}
}

// release takes a table's changes up to a sequence number out of the backlog, and yields them in order with the cascaded ones.
// A batch that no cascade falls into is passed on as it is.
func (b backlog) release(table *schema.Table, sequence int64, cascaded []change) iter.Seq[cdc.Changes] {
	return func(yield func(cdc.Changes) bool) {
		for len(b[table.Name]) > 0 && b[table.Name][0].Sequence[b[table.Name][0].first] < sequence {
			h := &b[table.Name][0]
			out, last := h.Changes, h.Sequence[len(h.Ops)-1]
			if h.first > 0 || last >= sequence || len(cascaded) > 0 && cascaded[0].sequence < last {
				var merged []change
				merged, cascaded = h.merge(sequence, cascaded)
				out = changesOf(table, merged)
			} else {
				h.first = len(h.Ops)
			}
			if h.first == len(h.Ops) {
				*h = held{} // so that its rows can be collected
				b[table.Name] = b[table.Name][1:]
			}
			if !yield(out) {
				return
			}
		}
		if len(cascaded) > 0 {
			yield(changesOf(table, cascaded))
		}
	}
}

// merge takes the batch's changes up to a sequence number, each after the cascaded ones that precede it.
func (h *held) merge(sequence int64, cascaded []change) (merged, later []change) {
	for ; h.first < len(h.Ops) && h.Sequence[h.first] < sequence; h.first++ {
		for ; len(cascaded) > 0 && cascaded[0].sequence < h.Sequence[h.first]; cascaded = cascaded[1:] {
			merged = append(merged, cascaded[0])
		}
		merged = append(merged, h.change(h.first))
	}
	return merged, cascaded
}
