package sidetable

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/actions/engine/commit"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
	"lakesync/cdc"
	"lakesync/cdc/logreader"
	"lakesync/lakehouse/batches"
)

// Origin is a source table of a target.
type Origin struct {
	Label    string
	Log      *logreader.Cursor
	Position cdc.Position
	// Jumped means that this run has begun the table at a position to which the log has not led it.
	Jumped bool
}

// cursor is how far a side table has got for one target, or for the malformed messages of one stream.
type cursor struct {
	table   *table
	buffer  *commit.Buffer
	target  string
	origins func() []Origin
	// counters is nil for a changelog.
	counters *status.Counters

	// stored is state.Cursor.Rows as of the last round. added counts the rows since, and nulled those of them whose rows were synced.
	stored, added, nulled int64
	through               map[*logreader.Cursor][]cdc.Position
	unaudited             int64
	changed               bool
}

// openCursor writes nothing.
func (s *Set) openCursor(ctx context.Context, name, kind, target string, origins func() []Origin) (*cursor, error) {
	t, err := s.open(ctx, name, kind)
	if err != nil {
		return nil, err
	}
	stored := t.stored().Cursors[target]
	c := &cursor{
		table: t, buffer: s.buffer, target: target, origins: origins,
		stored: stored.Rows, unaudited: stored.Unaudited, changed: t.rows.Outdated(), through: map[*logreader.Cursor][]cdc.Position{},
	}
	for _, log := range s.logs {
		for address, positions := range stored.Through {
			// A job of one server may reach it under any address.
			if address != log.Source.Address() && (len(s.job.Sources) != 1 || len(stored.Through) != 1) {
				continue
			}
			for _, encoded := range positions {
				position, err := log.Source.RestorePosition(encoded)
				if err != nil {
					return nil, err
				}
				c.through[log] = append(c.through[log], position)
			}
		}
	}
	if slices.ContainsFunc(origins(), func(o Origin) bool { return o.Jumped }) {
		c.forgetFuture()
	}
	t.cursors = append(t.cursors, c)
	return c, nil
}

// forgetFuture drops the positions that the source has not reached. A log that was reset would come to them again, with other changes.
func (c *cursor) forgetFuture() {
	for log, positions := range c.through {
		c.through[log] = slices.DeleteFunc(positions, func(p cdc.Position) bool { return !log.StartHead.Covers(p) })
		c.changed = c.changed || len(c.through[log]) < len(positions)
	}
}

// has reports whether the side table holds what a transaction did to the target. commit is nil for a change that a comparison found.
func (c *cursor) has(log *logreader.Cursor, commit cdc.Position) bool {
	return commit != nil && slices.ContainsFunc(c.through[log], func(p cdc.Position) bool { return p.Covers(commit) })
}

func (c *cursor) rows() int64 { return c.stored + c.added }

func (c *cursor) add(columns []arrow.Array) error {
	if columns == nil || columns[0].Len() == 0 {
		return nil
	}
	c.added += int64(columns[0].Len())
	c.changed = true
	return c.buffer.Write(batches.ColumnsSize(columns), func() error { return c.table.rows.Append(columns) })
}

// freeze notes that the side table has all that the logs have brought.
func (c *cursor) freeze(origins []Origin) commit.Cursor {
	for _, o := range origins {
		if applied := o.Log.Applied(); o.Log.Started() && !c.has(o.Log, applied) {
			c.through[o.Log] = append(slices.DeleteFunc(c.through[o.Log], applied.Covers), applied)
		}
	}
	next := state.Cursor{Rows: c.rows(), Unaudited: c.unaudited, Through: map[string][]json.RawMessage{}}
	for log, positions := range c.through {
		address := log.Source.Address()
		for _, position := range positions {
			next.Through[address] = append(next.Through[address], state.Encode(position))
		}
	}
	frozen := commit.Cursor{Target: c.target, Next: next, Added: c.added, Nulled: c.nulled, Counters: c.counters}
	c.stored, c.added, c.nulled, c.changed = c.rows(), 0, 0, false
	return frozen
}
