package wide

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sort"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/cdc"
	"lakesync/cdc/logreader"
	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
)

// moment numbers the transactions of a step, in the order of their commits.
type moment int32

// The wide table has all up to start, and gets all up to end.
const start, end moment = 0, math.MaxInt32

// interval is the moment of a version, and that of the next, or end.
type interval struct{ from, until moment }

var always = interval{start, end}

func (i interval) isAlways() bool { return i == always }

// transaction is one that has changed some input.
type transaction struct {
	log *logreader.Cursor
	// commit is nil for changes that a comparison has found. place is commit, or where the log then stood.
	commit, place cdc.Position
	// time is in microseconds.
	time   int64
	moment moment
}

// changes is some of one table, in order.
type changes struct {
	// columns has one array for each of the table's Fields.
	columns []arrow.Array
	deleted []bool
	// transactions has that of each row.
	transactions []*transaction
}

// number gives each transaction its moment, and returns one for each moment from the first after start.
// Those of one log follow that log's order. Logs have no order among each other but that of their clocks.
func number(all []*transaction) (byMoment []*transaction) {
	type timed struct {
		*transaction
		// clock is its time, or an earlier transaction's if that is later.
		clock int64
	}
	var ordered []timed
	for len(all) > 0 {
		log := all[0].log
		ofLog := slices.DeleteFunc(slices.Clone(all), func(t *transaction) bool { return t.log != log })
		all = slices.DeleteFunc(all, func(t *transaction) bool { return t.log == log })
		slices.SortStableFunc(ofLog, compareTransactions)
		var clock int64
		for _, t := range ofLog {
			clock = max(clock, t.time)
			ordered = append(ordered, timed{t, clock})
		}
	}
	slices.SortStableFunc(ordered, func(a, b timed) int { return cmp.Compare(a.clock, b.clock) })
	for i, t := range ordered {
		if i == 0 || t.log != ordered[i-1].log || compareTransactions(t.transaction, ordered[i-1].transaction) != 0 {
			byMoment = append(byMoment, t.transaction)
		}
		t.moment = moment(len(byMoment))
	}
	return byMoment
}

// compareTransactions puts what a comparison has found after the transaction at which the log stood.
func compareTransactions(a, b *transaction) int {
	switch order := cdc.CompareCommits(a.place, b.place); {
	case order != 0 || (a.commit == nil) == (b.commit == nil):
		return order
	case a.commit == nil:
		return 1
	}
	return -1
}

// deleted stands for the row of a version that has none.
const deleted = -1

// timeline has the versions of those rows of a table that a step's changes have touched.
type timeline struct {
	// columns has the rows of all versions.
	columns []arrow.Array
	// versions has at least one for each key, of which the first is from start. Two in a row differ in some field that the query uses.
	versions map[keyindex.Key][]version
	// changed has the key's fields of the rows that have several versions, or is nil.
	changed []arrow.Array
}

type version struct {
	from moment
	// row is a place in the timeline's columns, or deleted.
	row int32
}

func (t *timeline) has(key keyindex.Key) bool { return t != nil && t.versions[key] != nil }

func (t *timeline) versionAt(key keyindex.Key, at moment) (row int32, span interval) {
	versions := t.versions[key]
	next := sort.Search(len(versions), func(i int) bool { return versions[i].from > at })
	span = interval{versions[next-1].from, end}
	if next < len(versions) {
		span.until = versions[next].from
	}
	return versions[next-1].row, span
}

// newTimeline takes all changes since the input's mark. It returns nil without any.
func newTimeline(ctx context.Context, in input, all []changes) (*timeline, error) {
	if len(all) == 0 {
		return nil, nil
	}
	var parts [][]arrow.Array
	var isDelete []bool
	var transactions []*transaction
	for _, c := range all {
		parts, isDelete, transactions = append(parts, c.columns), append(isDelete, c.deleted...), append(transactions, c.transactions...)
	}
	columns, err := concatenate(parts)
	if err != nil {
		return nil, err
	}
	keys, err := in.keysOf(columns)
	if err != nil {
		return nil, err
	}
	stored := newFinder(in, nil)
	if err := stored.addAll(in.branch.LookupAtMark(ctx, in.probes(columns), in.FieldIDs())); err != nil {
		return nil, err
	}
	b := timelineBuilder{rows: stored.rows, places: map[keyindex.Key]int{}}
	batch := b.rows.add(columns)
	for row, key := range keys {
		change := batches.Pick{Batch: batch, Row: int32(row)}
		if _, isKnown := b.places[key]; !isKnown {
			b.places[key], b.keys = len(b.keys), append(b.keys, keyVersions{key, change, []pickedVersion{{start, stored.index.get(key)}}})
		}
		if isDelete[row] {
			change = noRow
		}
		b.change(key, pickedVersion{transactions[row].moment, change})
	}
	return b.finish(len(in.Key)), nil
}

type timelineBuilder struct {
	rows rowSet
	// keys are in the order of their first changes, and places has each one's among them.
	keys   []keyVersions
	places map[keyindex.Key]int
}

type keyVersions struct {
	key keyindex.Key
	// any is a row that has the key.
	any      batches.Pick
	versions []pickedVersion
}

type pickedVersion struct {
	from moment
	row  batches.Pick
}

// change lets the last of a transaction count, unless that leaves the row as it was.
func (b *timelineBuilder) change(key keyindex.Key, next pickedVersion) {
	k := &b.keys[b.places[key]]
	if last := k.versions[len(k.versions)-1]; next.from <= last.from {
		next.from, k.versions = last.from, k.versions[:len(k.versions)-1]
	}
	if len(k.versions) == 0 || !b.rows.isSame(k.versions[len(k.versions)-1].row, next.row) {
		k.versions = append(k.versions, next)
	}
}

func (b *timelineBuilder) finish(keyFields int) *timeline {
	t := &timeline{versions: make(map[keyindex.Key][]version, len(b.keys))}
	var rows, changed []batches.Pick
	for _, k := range b.keys {
		versions := make([]version, len(k.versions))
		for i, v := range k.versions {
			versions[i] = version{v.from, deleted}
			if v.row != noRow {
				versions[i].row, rows = int32(len(rows)), append(rows, v.row)
			}
		}
		t.versions[k.key] = versions
		if len(versions) > 1 {
			changed = append(changed, k.any)
		}
	}
	t.columns = b.rows.gather(rows)
	if changed != nil {
		t.changed = rowSet{b.rows.parts[:keyFields]}.gather(changed)
	}
	return t
}
