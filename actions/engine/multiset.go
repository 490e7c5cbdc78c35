package engine

import (
	"context"
	"errors"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/actions/recount"
	"lakesync/cdc"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// multisetReader is the recount.Client with which a worker copies a table that has no key.
// Its fields are the loop's, except for layout, which does not change during a read.
type multisetReader struct {
	worker *worker
	layout *schema.Layout
	tally  *recount.Tally // nil until the read starts
	// awaited is the position that the worker waits for, until reached is closed.
	awaited cdc.Position
	reached chan struct{}
}

// readMultiset fills the worker's chunk, and notes its surplus.
func readMultiset(ctx context.Context, w *worker) (err error) {
	const tries = 3
	m := &multisetReader{worker: w}
	for range tries {
		err = m.read(ctx)
		if !errors.Is(err, recount.ErrSpoiled) {
			break
		}
	}
	return err
}

func (m *multisetReader) read(ctx context.Context) error {
	w := m.worker
	// The tally starts at the log's position. If that lay far back, it would have to hold all changes since.
	end, err := w.source.End(ctx)
	if err != nil {
		return err
	}
	err = m.await(ctx, end)
	if err != nil {
		return err
	}
	err = w.inLoop(ctx, func() error {
		if w.chunk != nil {
			w.chunk.discard()
		}
		w.beginChunk()
		m.layout, m.tally = w.shard.branch().Layout(), recount.NewTally()
		return blame(w.shard.target.name, w.copy.Restart(ctx, w.projection.Marks()))
	})
	if err != nil {
		return err
	}
	w.chunk.Surplus, err = recount.Read{Source: w.source, Table: w.table, Tally: m.tally, Client: m, SearchTime: recount.SearchTime}.Run(ctx)
	return err
}

// await returns once the loop has applied the log up to a position.
func (m *multisetReader) await(ctx context.Context, position cdc.Position) error {
	reached := make(chan struct{})
	err := m.worker.inLoop(ctx, func() error {
		m.worker.piece.reader, m.awaited, m.reached = m, position, reached
		return nil
	})
	if err != nil {
		return err
	}
	select {
	case <-reached:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// wake runs at each turn of the loop.
func (m *multisetReader) wake() {
	if m.awaited != nil && m.worker.shard.server.passed(m.awaited) {
		close(m.reached)
		m.awaited = nil
	}
}

// AfterLog implements recount.Client.
func (m *multisetReader) AfterLog(ctx context.Context, position cdc.Position, do func(reached cdc.Position)) error {
	if position != nil {
		err := m.await(ctx, position)
		if err != nil {
			return err
		}
	}
	return m.worker.inLoop(ctx, func() error {
		do(m.worker.shard.server.at)
		return nil
	})
}

// Keep implements recount.Client.
func (m *multisetReader) Keep(ctx context.Context, rows schema.Rows) ([]arrow.Array, error) {
	columns, err := m.worker.write(ctx, rows)
	if err != nil || columns == nil {
		return nil, err
	}
	return m.layout.KeyColumns(columns), nil
}

// Skim implements recount.Client.
func (m *multisetReader) Skim(ctx context.Context, rows schema.Rows) ([]arrow.Array, error) {
	projected, err := m.worker.project(ctx, rows)
	if err != nil {
		return nil, err
	}
	columns := Accepted(projected)
	if columns == nil {
		return nil, nil
	}
	return m.layout.KeyColumns(columns), nil
}

// observe takes changes from the log, as the target has them.
func (m *multisetReader) observe(columns []arrow.Array, deleted []bool, commits []cdc.Position) {
	m.tally.Observe(keyindex.Append(nil, m.layout.KeyColumns(columns)), deleted, commits)
}

// multisetReader returns the reader that has to see the table's changes, if there is one. c may be nil.
func (c *copying) multisetReader() *multisetReader {
	if c == nil || !c.multiset || len(c.pieces) == 0 {
		return nil
	}
	reader := c.pieces[0].reader
	if reader == nil || reader.tally == nil {
		return nil
	}
	return reader
}

// CommitsOf returns the transaction of each row that Admit has kept.
func CommitsOf(changes cdc.Changes, rows []int) []cdc.Position {
	if rows == nil {
		return changes.Commits
	}
	commits := make([]cdc.Position, len(rows))
	for i, row := range rows {
		commits[i] = changes.Commits[row]
	}
	return commits
}
