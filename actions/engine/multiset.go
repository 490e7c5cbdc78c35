package engine

import (
	"context"
	"errors"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/actions/engine/backfill"
	"lakesync/actions/engine/backfill/recount"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/route"
	"lakesync/cdc"
	"lakesync/schema"
)

// multisetReader is the recount.Client with which a worker copies a table that has no key. Unlike any other
// worker it has to stand still at positions of the log, so it uses the copier and the route, but only inside Pool.Call.
type multisetReader struct {
	copier *copier
	route  *route.Route
	task   backfill.Task[*route.Chunk]
	rows   int64
}

// read implements backfill.Task.Read.
func (m *multisetReader) read(ctx context.Context) (rows int64, err error) {
	const tries = 3
	for range tries {
		err = m.count(ctx)
		if !errors.Is(err, recount.ErrSpoiled) {
			break
		}
	}
	return m.rows, err
}

func (m *multisetReader) count(ctx context.Context) error {
	// The tally starts at the log's position. If that lay far back, the tally would have to hold all changes since.
	end, err := m.task.Source.End(ctx)
	if err != nil {
		return err
	}
	if err := m.await(ctx, end); err != nil {
		return err
	}
	var tally *recount.Tally
	err = m.copier.pool.Call(ctx, func() (err error) {
		if err := m.copier.rounds.await(); err != nil {
			return err
		}
		tally, err = m.route.RestartCount(ctx, m.task.Chunk)
		return retry.ForTarget(m.route.Target.Name, err)
	})
	if err != nil {
		return err
	}
	m.rows = 0
	surplus, err := recount.Read{Source: m.task.Source, Table: m.task.Table, Tally: tally, Client: m, SearchTime: recount.SearchTime}.Run(ctx)
	m.task.Chunk.SetSurplus(surplus)
	return err
}

// await returns once the coordinator has applied the log up to a position.
func (m *multisetReader) await(ctx context.Context, position cdc.Position) error {
	reached := make(chan struct{})
	err := m.copier.pool.Call(ctx, func() error {
		m.copier.waiters = append(m.copier.waiters, waiter{m.route.Source.Cursor, position, reached})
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

// AfterLog implements recount.Client.
func (m *multisetReader) AfterLog(ctx context.Context, position cdc.Position, do func(reached cdc.Position)) error {
	if position != nil {
		if err := m.await(ctx, position); err != nil {
			return err
		}
	}
	return m.copier.pool.Call(ctx, func() error {
		do(m.route.Source.Cursor.Applied())
		return nil
	})
}

// Keep implements recount.Client.
func (m *multisetReader) Keep(ctx context.Context, rows schema.Rows) ([]arrow.Array, error) {
	if err := m.copier.throttle.Wait(ctx, rows.NumRows()); err != nil {
		return nil, err
	}
	m.rows += rows.NumRows()
	columns, err := m.task.Chunk.Keep(rows)
	return m.keysOf(columns), err
}

// Skim implements recount.Client.
func (m *multisetReader) Skim(ctx context.Context, rows schema.Rows) ([]arrow.Array, error) {
	if err := m.copier.throttle.Wait(ctx, rows.NumRows()); err != nil {
		return nil, err
	}
	out, err := m.task.Chunk.Stage.Rows(rows)
	return m.keysOf(out.Columns), err
}

func (m *multisetReader) keysOf(columns []arrow.Array) []arrow.Array {
	if columns == nil {
		return nil
	}
	return m.task.Chunk.Stage.Layout.KeyColumns(columns)
}
