package sidetable

import (
	"context"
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
	through               Reached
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
		stored: stored.Rows, unaudited: stored.Unaudited, changed: t.rows.Outdated(),
	}
	if c.through, err = s.RestoreReached(stored.Through); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(origins(), func(o Origin) bool { return o.Jumped }) {
		c.forgetFuture()
	}
	t.cursors = append(t.cursors, c)
	return c, nil
}

func (c *cursor) forgetFuture() { c.changed = c.through.ForgetFuture() || c.changed }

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
		c.through.Advance(o.Log)
	}
	next := state.Cursor{Rows: c.rows(), Unaudited: c.unaudited, Through: c.through.Encode()}
	frozen := commit.Cursor{Target: c.target, Next: next, Added: c.added, Nulled: c.nulled, Counters: c.counters}
	c.stored, c.added, c.nulled, c.changed = c.rows(), 0, 0, false
	return frozen
}
