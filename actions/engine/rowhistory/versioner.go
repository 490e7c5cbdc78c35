package rowhistory

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"golang.org/x/sync/errgroup"

	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// versioner makes versions of changes. The changes of one key have to come together and in order, one for each transaction.
//
// It looks up each key's latest version, which is current or was ended by a delete. A version that another
// has followed is final, and is never looked for again. So the cost follows the changes, and not the length of the history.
type versioner struct {
	layout *schema.Layout
	editor *lakehouse.Editor
	// compared has the places of the fields in which a change has to differ, to make a version.
	compared []int
	// memory is for the versions that one batch of changes has to read.
	memory int64
	// onlyCounts leaves the history as it is.
	onlyCounts bool
	counts     Differences

	// key is that of the last change, and latest its latest version, or nil. The next batch may go on with them.
	key       keyindex.Key
	hasKey    bool
	latest    *version
	open, old output
	// writing has the versions of the batch before, while the next is looked up.
	writing errgroup.Group
}

// Differences counts the keys for which a history has got a version, or needs one.
type Differences struct {
	// Missing keys had no current version, and Extra ones no row.
	Missing, Extra, Changed int64
}

// Total returns their sum.
func (d Differences) Total() int64 { return d.Missing + d.Extra + d.Changed }

// version is a row of the history, in a file or yet to be written.
type version struct {
	// rows has its values and its position, in one row.
	rows             *rows
	row              int
	number, from, to int64
	isEnded          bool
	// stored is set while a file has it as it is.
	stored *lakehouse.Located
}

func (v *version) isCurrent() bool { return v != nil && !v.isEnded }

// rows has one array per field of the history.
type rows struct {
	columns  []arrow.Array
	numbers  *array.Int64
	from, to *array.Timestamp
}

// The places of the fields that tell of a version, from the end of a history's layout.
const numberField, fromField, toField, positionField = 4, 3, 2, 1

func rowsOf(columns []arrow.Array) *rows {
	end := len(columns)
	return &rows{columns, columns[end-numberField].(*array.Int64), columns[end-fromField].(*array.Timestamp), columns[end-toField].(*array.Timestamp)}
}

func (r *rows) versionAt(row int, stored *lakehouse.Located) *version {
	return &version{rows: r, row: row, number: r.numbers.Value(row), from: int64(r.from.Value(row)), to: int64(r.to.Value(row)), isEnded: r.to.IsValid(row), stored: stored}
}

// keyColumns returns the target's key.
func keyColumns(layout *schema.Layout, columns []arrow.Array) []arrow.Array {
	return layout.KeyColumns(columns)[:len(layout.Key)-1]
}

var errTooManyFound = errors.New("the versions that were found do not fit in memory")

// apply takes changes in the form that stamps describes.
func (v *versioner) apply(ctx context.Context, columns []arrow.Array) error {
	keys := keyindex.Append(nil, keyColumns(v.layout, columns))
	found, err := v.findLatest(ctx, columns, keys)
	if errors.Is(err, errTooManyFound) {
		half := len(keys) / 2
		if err := v.apply(ctx, batches.Slice(columns, 0, half)); err != nil {
			return err
		}
		return v.apply(ctx, batches.Slice(columns, half, len(keys)))
	} else if err != nil {
		return err
	}
	changes := rowsOf(columns)
	for row, key := range keys {
		if !v.hasKey || key != v.key {
			v.leaveKey()
			v.key, v.hasKey, v.latest = key, true, found[key]
		}
		v.change(changes, row)
	}
	return v.write()
}

// findLatest returns the latest stored version of each key, apart from the one at hand.
func (v *versioner) findLatest(ctx context.Context, columns []arrow.Array, keys []keyindex.Key) (map[keyindex.Key]*version, error) {
	var probes []lakehouse.Probe
	for i, values := range keyColumns(v.layout, columns) {
		probes = append(probes, lakehouse.Probe{Field: v.layout.Field(v.layout.Key[i]).ID, Values: values})
	}
	latest, bytes := make(map[keyindex.Key]*version, len(keys)), int64(0)
	var surplus [][2]*version
	err := v.editor.Find(ctx, probes, func(located *lakehouse.Located) error {
		bytes += batches.ColumnsSize(located.Columns)
		if bytes > v.memory && len(keys) > 1 {
			return errTooManyFound
		}
		stored := rowsOf(located.Columns)
		for row, key := range keyindex.Append(nil, keyColumns(v.layout, located.Columns)) {
			if v.hasKey && key == v.key {
				continue
			}
			one, other := stored.versionAt(row, located), latest[key]
			if other != nil && other.isLaterThan(one) {
				one, other = other, one
			}
			latest[key] = one
			if other.isCurrent() {
				surplus = append(surplus, [2]*version{other, one})
			}
		}
		return nil
	})
	// Rows that were apart under an earlier key may share this one.
	for i := 0; i < len(surplus) && err == nil; i++ {
		v.counts.Extra++
		v.end(surplus[i][0], surplus[i][1].from)
		v.old.add(surplus[i][0])
	}
	return latest, err
}

func (v *version) isLaterThan(other *version) bool {
	if v.isEnded != other.isEnded {
		return other.isEnded
	}
	return v.number > other.number
}

// change takes one to the key at hand.
func (v *versioner) change(changes *rows, row int) {
	next, last := changes.versionAt(row, nil), v.latest
	switch isDelete := next.isEnded; {
	case isDelete && last.isCurrent():
		v.counts.Extra++
		v.end(last, next.from)
		return
	case isDelete, last.isCurrent() && v.isSame(last, next):
		return
	case last.isCurrent():
		v.counts.Changed++
		v.end(last, next.from)
	default:
		v.counts.Missing++
	}
	next.number = 1
	if last != nil {
		next.number, next.from = last.number+1, max(next.from, last.to)
	}
	if last != nil && last.stored == nil {
		v.old.add(last)
	}
	v.latest = next
}

func (v *versioner) isSame(a, b *version) bool {
	return !slices.ContainsFunc(v.compared, func(field int) bool {
		return !batches.Equal(a.rows.columns[field], a.row, b.rows.columns[field], b.row)
	})
}

// end gives a current version its end, which is never before its beginning, whatever the source's clock says. It then has to be written.
func (v *versioner) end(current *version, at int64) {
	if current.stored != nil && !v.onlyCounts {
		current.stored.Remove(current.row)
	}
	current.to, current.isEnded, current.stored = max(at, current.from), true, nil
}

func (v *versioner) leaveKey() {
	if v.latest != nil && v.latest.stored == nil {
		v.open.add(v.latest)
	}
	v.latest, v.hasKey = nil, false
}

// endUnfound ends the current versions of the keys that no change has had.
func (v *versioner) endUnfound(ctx context.Context, at int64) error {
	return v.editor.Unfound(ctx, func(located *lakehouse.Located) error {
		stored := rowsOf(located.Columns)
		for row := range stored.to.Len() {
			if stored.to.IsNull(row) {
				current := stored.versionAt(row, located)
				v.counts.Extra++
				v.end(current, at)
				v.open.add(current)
			}
		}
		return v.write()
	})
}

func (v *versioner) write() error {
	open, old := v.open, v.old
	v.open, v.old = output{}, output{}
	if err := v.writing.Wait(); err != nil || v.onlyCounts {
		return err
	}
	v.writing.Go(func() error { return errors.Join(open.writeTo(v.editor.Add), old.writeTo(v.editor.AddFinal)) })
	return nil
}

// finish gives the history the new versions.
func (v *versioner) finish() error {
	v.leaveKey()
	if err := errors.Join(v.write(), v.writing.Wait()); err != nil {
		return err
	}
	return v.editor.Finish()
}

// close removes the files of a versioner that has not finished.
func (v *versioner) close() {
	_ = v.writing.Wait() // finish has reported any failure, or another has come first
	v.editor.Close()
}
