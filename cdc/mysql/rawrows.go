package mysql

import (
	"slices"
	"sync"

	"lakesync/cdc/mysql/values"
)

// One goroutine reads the log, and splitting rows into cells would be more than half of its work. So where nothing about a
// table's rows has to be known in the log's order, that goroutine only copies the events, and their batch's decoder splits them.

// rawEvents is row events of one table map.
type rawEvents struct {
	// splitter is a copy of the follower as it was.
	splitter follower
	bodies   []byte
	events   []rawEvent
}

type rawEvent struct {
	kind rowEvent
	at   stamp
	size int
}

var spareRawEvents = sync.Pool{New: func() any { return &rawEvents{} }}

// canDefer reports whether an event may wait to be split. A large one is not worth another copy.
func (f *follower) canDefer(kind rowEvent, body []byte) bool {
	const largeBytes = 64 << 10
	return f.isPlain && !f.refusesDeletes && f.parent == nil && !kind.compressed && len(body) < largeBytes
}

// isPlain reports whether the log's order needs nothing from the table's rows. A foreign key has each row numbered, and an
// unknown label gives the table up at its transaction. Rows of very many columns could be NULLs that take far more room once split.
func (t *table) isPlain() bool {
	const mostColumns = 100
	hasLabels := slices.ContainsFunc(t.codecs, func(c *values.Codec) bool { return c.Label != nil })
	return t.def.ForeignKeys == nil && !t.def.Versioned && !t.hasFormulas() && !hasLabels && len(t.codecs) <= mostColumns
}

// deferRows is takeRows, but checks only the event's header now.
func (f *follower) deferRows(kind rowEvent, body []byte, at stamp) error {
	if in, _, _, err := f.readHeader(kind, body); err != nil || len(in.Rest) == 0 {
		return err
	}
	if f.open == nil || f.open.raw == nil {
		raw := spareRawEvents.Get().(*rawEvents)
		raw.splitter = follower{
			table: f.table, Interest: f.Interest, formats: f.formats, slots: f.slots, identifying: f.identifying,
			before: make([][]byte, len(f.before)), after: make([][]byte, len(f.after)),
		}
		f.open = &changes{rows: &rows{table: f.table}, raw: raw}
		f.gathered = append(f.gathered, f.open)
	}
	raw := f.open.raw
	raw.bodies, raw.events = append(raw.bodies, body...), append(raw.events, rawEvent{kind, at, len(body)})
	f.bytes += len(body)
	return nil
}

// split returns the events' changes, and ends their use.
func (r *rawEvents) split() (*changes, error) {
	defer func() {
		clear(r.events)
		*r = rawEvents{bodies: r.bodies[:0], events: r.events[:0]}
		spareRawEvents.Put(r)
	}()
	const sampleEvents = 64
	rest := r.bodies
	for i, e := range r.events {
		if i == sampleEvents {
			r.splitter.open.rows.grow(float64(len(r.bodies)) / float64(len(r.bodies)-len(rest)))
		}
		if err := r.splitter.takeRows(e.kind, rest[:e.size], e.at); err != nil {
			return nil, err
		}
		rest = rest[e.size:]
	}
	return r.splitter.open, nil
}
