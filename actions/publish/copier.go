package publish

import (
	"cmp"
	"context"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/actions/engine/backfill"
	"lakesync/actions/engine/state"
	"lakesync/cdc"
)

// chunkRows keeps the log from waiting long for a chunk to be sent.
const chunkRows = 50_000

// tableCopy is the copy of one table. Its methods take nil for none.
type tableCopy struct {
	state copyState
	// fills means that the rows go only into the table's replica.
	fills bool
	// splits is nil until it is the table's turn. At most one of them is started.
	splits *backfill.Copy[*chunk]
}

func (c *tableCopy) started() *chunk {
	if c == nil || c.splits == nil {
		return nil
	}
	for _, split := range c.splits.Started() {
		return split.Chunk
	}
	return nil
}

// touch takes changes from the log.
func (c *tableCopy) touch(columns []arrow.Array) {
	if started := c.started(); started != nil {
		started.touch(columns)
	}
}

func (c *tableCopy) reread() {
	if c.started() != nil {
		c.splits.Reread()
	}
}

func (c *tableCopy) left() (rows, chunks int64) {
	if c.splits == nil {
		return 0, 1
	}
	rows, chunks = c.splits.Left()
	return rows, max(chunks, 1)
}

// copier sends the tables' existing rows: one table at a time, and its chunks in order.
type copier struct {
	tables   *tables
	cascades *cascades
	pool     *backfill.Pool[*chunk]
	spill    cdc.Spill
}

func newCopier(all *tables, cascades *cascades) *copier {
	return &copier{
		tables: all, cascades: cascades, spill: cdc.Spill{Scratch: all.cfg.Lake.Cache.Scratch},
		pool: backfill.NewPool[*chunk](1, cdc.NewThrottle(all.cfg.RowsPerSecond)),
	}
}

// tend runs before each of the coordinator's inputs. It sends the chunk that the log has passed, while the next is read.
func (c *copier) tend(ctx context.Context) error {
	t, taken, err := c.take(ctx)
	if err != nil {
		return err
	}
	if taken != nil {
		defer taken.Discard()
	}
	if err := c.startNext(ctx); err != nil || taken == nil {
		return err
	}
	return taken.drain(func(columns []arrow.Array) error { return c.send(ctx, t, columns, taken.fills) })
}

// take returns the chunk that the log has passed, if there is one, and moves its table's copy on.
func (c *copier) take(ctx context.Context) (*table, *chunk, error) {
	all := c.tables
	if len(all.copying) == 0 || all.copying[0].copy.started() == nil {
		return nil, nil, nil
	}
	t, passed := all.copying[0], all.source.Cursor.Passed
	copy := t.copy
	ready, _, err := copy.splits.Ready(passed)
	if err != nil {
		return nil, nil, fmt.Errorf("copy %s: %w", t.name(), err)
	}
	if !ready {
		return nil, nil, nil
	}
	// The cascades so far have to meet the table without the chunk, and the changes that wait for them have to touch the chunk.
	if err := c.cascades.flush(ctx); err != nil || t.copy != copy {
		return nil, nil, err
	}
	if copy.started().isOvertouched() {
		copy.reread()
		return nil, nil, nil
	}
	split := copy.splits.Take(passed)
	copy.state.After = split.Range.Through
	if !copy.fills {
		t.counters.Copied(split.Rows)
		t.counters.ChunkRead()
	}
	if copy.splits.IsComplete() {
		all.endCopy(t)
		if !copy.fills {
			t.counters.CopyEnded()
		}
		if t.replica != nil {
			t.replica.partial, t.replica.lacksSent = false, false
		}
	}
	return t, split.Chunk, nil
}

func (c *copier) startNext(ctx context.Context) error {
	all, cursor := c.tables, c.tables.source.Cursor
	// While the log is far behind, a chunk would wait long, and be touched all over.
	if len(all.copying) == 0 || !cursor.IsCurrent() || !c.pool.HasRoom() || all.copying[0].copy.started() != nil {
		return nil
	}
	t := all.copying[0]
	if t.copy.splits == nil {
		rows, bytes, err := t.definition.Estimate(ctx)
		if err != nil {
			return fmt.Errorf("estimate the size of %s: %w", t.name(), err)
		}
		pace := cdc.Pace{Parallelism: 1, RowsPerSecond: all.cfg.RowsPerSecond}
		from := state.Copy{Order: t.copy.state.Order, Remaining: []cdc.Range{{After: t.copy.state.After}}}
		t.copy.splits = backfill.NewCopy[*chunk](from, pace.NewSizer(rows, bytes, 0).AtMost(cmp.Or(all.cfg.SelectRows, chunkRows)))
		if !t.copy.fills {
			t.counters.CopyBegan()
		}
	}
	// The chunk is told of the log's changes only from now on, so all that was sent has to be visible to its read.
	low := t.since
	if cursor.Passed(low) {
		low = cursor.Applied()
	}
	task := backfill.Task[*chunk]{Source: all.source.Database, Table: t.definition, Low: low, Chunk: newChunk(t, c.spill.NewSpool())}
	c.pool.Start(ctx, t.copy.splits, t.copy.splits.Waiting(), task)
	return nil
}

func (c *copier) send(ctx context.Context, t *table, columns []arrow.Array, fills bool) error {
	all := c.tables
	if fills {
		return all.replicas.fill(ctx, t.replica, columns)
	}
	all.copied += int64(columns[0].Len())
	all.hasSent = true
	if err := t.writer.SendCopied(columns, all.source.Cursor.Applied()); err != nil || t.replica == nil {
		return err
	}
	return all.replicas.apply(ctx, t.replica, columns, make([]bool, columns[0].Len()))
}
