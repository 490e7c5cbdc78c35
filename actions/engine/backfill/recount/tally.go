package recount

import (
	"slices"

	"lakesync/cdc"
	"lakesync/lakehouse/keyindex"
)

// maxChanges bounds the memory of a Tally, to some 40 MiB.
const maxChanges = 1 << 18

// unbounded is above any number of rows.
const unbounded = 1 << 62

// Tally follows the values whose number of rows is in question: those that the
// log changes between the tally's start and the first scan. For each it narrows
// down the base, which is the number of its rows at the start.
//
// A Tally does no I/O, and one goroutine uses it at a time.
type Tally struct {
	values map[keyindex.Key]*value
	// scans counts those that were begun. The first one closes the set of values.
	scans int
	// pending has the changes that the next scan is not yet known to see. They are recorded between scans.
	pending   []change
	recording bool
	// doubtful has the transactions in the window of the latest snapshot.
	doubtful []transaction
	ordered  bool
	// overflowed means that pending or values lacks some changes.
	overflowed bool
}

// value is all the rows that are equal to each other.
type value struct {
	// least and most bound the base.
	least, most int64
	// net is the rows that the log has added since the start, less those that it has removed.
	net int64
	// seen is the part of net that the next or present scan sees for certain.
	seen int64
	// first is the rows that the first scan found.
	first int64
	// likely is the base if the last scan saw no transaction in doubt. It only helps to choose the next snapshot.
	likely int64
}

func (v *value) isSettled() bool { return v.least == v.most }

// change adds a row of a value, or removes one.
type change struct {
	commit cdc.Position
	value  *value
	rows   int64
}

// transaction is the rows that one commit adds to each value. It has no zeros.
type transaction map[*value]int64

// NewTally starts a tally. It has to be told all changes to the table from here on.
func NewTally() *Tally {
	return &Tally{values: map[keyindex.Key]*value{}, recording: true}
}

// Observe takes changes in the log's order: the key of each row, whether the row goes or comes, and its transaction.
func (t *Tally) Observe(keys []keyindex.Key, deleted []bool, commits []cdc.Position) {
	for i, key := range keys {
		v := t.values[key]
		if v == nil && t.scans == 0 && !t.overflowed {
			v = &value{most: unbounded}
			t.values[key] = v
		}
		if v == nil || v.isSettled() {
			continue
		}
		rows := int64(1)
		if deleted[i] {
			rows = -1
		}
		v.net += rows
		v.least = max(v.least, -v.net) // no value ever has fewer than no rows
		if t.recording && !t.overflowed {
			t.pending = append(t.pending, change{commits[i], v, rows})
			t.overflowed = max(len(t.pending), len(t.values)) > maxChanges
		}
	}
}

// record prepares for another scan, which has to see all changes so far.
func (t *Tally) record() {
	if t.recording {
		return
	}
	t.recording = true
	for _, v := range t.values {
		v.seen = v.net
	}
}

// assess takes the window of a snapshot, once the log has passed it. It returns what a scan would leave in doubt.
func (t *Tally) assess(w cdc.Window) doubt {
	t.pending = slices.DeleteFunc(t.pending, func(c change) bool {
		seen := w.Low.Covers(c.commit)
		if seen {
			c.value.seen += c.rows
		}
		return seen
	})
	t.doubtful, t.ordered = nil, w.Ordered
	var last cdc.Position
	for _, c := range t.pending {
		if c.value.isSettled() || !w.High.Covers(c.commit) {
			continue
		}
		if last == nil || !last.Covers(c.commit) || !c.commit.Covers(last) {
			t.doubtful = append(t.doubtful, transaction{})
		}
		last = c.commit
		txn := t.doubtful[len(t.doubtful)-1]
		txn[c.value] += c.rows
		if txn[c.value] == 0 {
			delete(txn, c.value)
		}
	}
	return doubtOf(t.doubtful)
}

// beginScan accepts the window that was last assessed. It returns the values whose rows the scan has to count, each with zero.
func (t *Tally) beginScan() map[keyindex.Key]int64 {
	t.scans++
	t.pending, t.recording = nil, false
	counts := map[keyindex.Key]int64{}
	for key, v := range t.values {
		if !v.isSettled() {
			counts[key] = 0
		}
	}
	return counts
}

// endScan takes what the scan counted. It reports whether the log can explain that.
func (t *Tally) endScan(counts map[keyindex.Key]int64) bool {
	inDoubt := valuesOf(t.doubtful)
	for key, rows := range counts {
		v := t.values[key]
		if t.scans == 1 {
			v.first = rows
		}
		v.likely = rows - v.seen
		if _, doubted := inDoubt[v]; doubted {
			inDoubt[v] = v.likely
		} else {
			v.narrow(v.likely, v.likely)
		}
	}
	if t.ordered && !narrowByPrefix(t.doubtful, inDoubt) {
		return false
	}
	narrowBySubset(t.doubtful, inDoubt)
	for _, v := range t.values {
		if v.least > v.most {
			return false
		}
	}
	return true
}

// unsettled counts the values whose base is not known yet.
func (t *Tally) unsettled() (n int) {
	for _, v := range t.values {
		if !v.isSettled() {
			n++
		}
	}
	return n
}

// surplus is for a tally with no unsettled value.
func (t *Tally) surplus() Surplus {
	surplus := Surplus{}
	for key, v := range t.values {
		if v.first != v.least {
			surplus[key] = v.first - v.least
		}
	}
	return surplus
}
