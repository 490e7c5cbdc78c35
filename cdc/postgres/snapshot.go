package postgres

import (
	"context"

	"lakesync/cdc"
	"lakesync/schema"
)

// WithSnapshot implements cdc.Snapshotter.
func (t *table) WithSnapshot(ctx context.Context, use func(cdc.Snapshot) error) error {
	s := t.source
	low, err := s.now(ctx)
	if err != nil {
		return err
	}
	if err := s.AwaitVisible(ctx, low); err != nil {
		return err
	}
	pooled, err := s.pool.Acquire(ctx)
	if err != nil {
		return classify(err)
	}
	defer pooled.Release() // which closes one that is left in a transaction
	conn := pooled.Conn().PgConn()
	// The first query fixes the instant.
	if _, err := conn.Exec(ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT").ReadAll(); err != nil {
		return classify(err)
	}
	high, err := s.End(ctx)
	if err != nil {
		return err
	}
	read := func(emit func(schema.Rows) error) error {
		return t.read(cdc.Range{}, emit, func(q selection, visit func([][]byte) error) error { return q.runOn(ctx, conn, visit) })
	}
	// A standby replays commits one by one. On a primary they may become visible in another order than they were logged.
	if err := use(cdc.Snapshot{Window: cdc.Window{Low: low, High: high, Ordered: s.isStandby}, Read: read}); err != nil {
		return err
	}
	_, err = conn.Exec(ctx, "ROLLBACK").ReadAll()
	return classify(err)
}
