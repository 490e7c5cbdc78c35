package cascade

import (
	"slices"

	"lakesync/cdc"
	"lakesync/schema"
)

// mostTouched bounds a Watch's memory. A window is a few milliseconds of the log, so only a huge transaction gets there.
const mostTouched = 1 << 16

// Watch notes what a log brings within the window of a view: the transactions that the view may or may not see.
//
// A row that those change reaches the client whole, whichever version the view has. But if one of them
// cascades, neither the view nor the log tells what the children are like at the window's end.
type Watch struct {
	window cdc.Window
	// begun is set once the log has stood at a boundary that the view is sure to see.
	begun bool
	// redefined is set by a schema change, after which the tables' definitions may be newer than the view.
	redefined bool
	// doubted are the tables that were in doubt at the start. One may have lost its constraints since it came into doubt.
	doubted []schema.Name
	parents map[schema.Name]bool
	touched map[schema.Name][]schema.Rows
	rows    int
}

// NewWatch begins to watch a log that stands at a boundary, which is nil if the log has yet to tell.
func NewWatch(window cdc.Window, at cdc.Position, doubted ...schema.Name) *Watch {
	w := &Watch{window: window, doubted: doubted, parents: map[schema.Name]bool{}, touched: map[schema.Name][]schema.Rows{}}
	w.reach(at)
	return w
}

// Observe takes each batch of the log, with its decoded changes.
func (w *Watch) Observe(batch *cdc.Batch, changes []cdc.Changes) {
	w.redefined = w.redefined || len(batch.Events) > 0
	for _, p := range batch.Parents {
		w.parents[p.Table] = true
	}
	for _, c := range changes {
		if len(c.Sequence) == 0 && !slices.Contains(w.doubted, c.Table) {
			continue
		}
		w.rows += len(c.Ops)
		if w.rows <= mostTouched {
			w.touched[c.Table] = append(w.touched[c.Table], c.Rows)
		}
	}
	w.reach(batch.End)
}

// reach forgets all that precedes the window.
func (w *Watch) reach(boundary cdc.Position) {
	if boundary != nil && w.window.Low.Covers(boundary) {
		clear(w.parents)
		clear(w.touched)
		w.begun, w.rows = true, 0
	}
}

// IsComplete reports whether the watch has seen all of the window, so that the view can be used at all.
func (w *Watch) IsComplete() bool { return w.begun && !w.redefined && w.rows <= mostTouched }

// IsQuiet reports whether a Reconciliation by the view would leave a table equal to its source at the window's end.
func (w *Watch) IsQuiet(s Stored) bool {
	if _, repeats := s.Identity(); repeats && w.touched[s.Table.Name] != nil { // a count of equal rows is not brought whole
		return false
	}
	return w.IsComplete() && !slices.ContainsFunc(s.Table.ForeignKeys, func(key schema.ForeignKey) bool { return w.parents[key.Parent] })
}

// touchedKeys returns the exact keys of the rows that the window has changed.
func (w *Watch) touchedKeys(table schema.Name, identity []string) map[string]bool {
	keys := map[string]bool{}
	for _, rows := range w.touched[table] {
		b := newBatch(rows)
		for i := range int(rows.NumRows()) {
			keys[string(row{batch: b, index: i}.exactKey(nil, identity))] = true
		}
	}
	return keys
}
