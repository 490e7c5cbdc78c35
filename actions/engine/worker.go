package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/schema"
)

// worker copies one piece. It touches the shard, its copy and the piece only
// from inside the loop, and only as long as the piece is still its own.
type worker struct {
	*run
	shard *shard
	copy  *copying
	piece *piece

	source     cdc.Database
	table      cdc.Copyable
	projection *schema.Projection
	described  schema.Shard
	chunk      *chunk
}

// chunk is what a worker has made of a piece.
type chunk struct {
	*lakehouse.Chunk
	// rows includes the rejected ones.
	rows, rejected int64
	letters        *cdc.Spool
}

func (c *chunk) discard() {
	c.Discard()
	c.letters.Reset()
}

func (r *run) startWorker(runCtx context.Context, sh *shard, p *piece) {
	ctx, cancel := context.WithCancel(runCtx)
	w := &worker{run: r, shard: sh, copy: sh.copy, piece: p, source: sh.server.db}
	p.cancel = cancel
	r.workers++
	pause := sh.copy.recountPause()
	r.goroutines.Go(func() {
		if w.work(ctx, pause) != nil && w.chunk != nil {
			w.chunk.discard()
		}
		_ = r.inLoop(runCtx, func() error { // fails only once the run is over
			r.workers--
			return nil
		})
	})
}

// recountPause keeps a table that is never at rest from being read without a break.
func (c *copying) recountPause() time.Duration {
	if !c.multiset {
		return 0
	}
	return min(time.Duration(c.counts*c.counts)*10*time.Millisecond, 10*time.Second)
}

// work returns nil if it has handed its chunk to the loop.
func (w *worker) work(ctx context.Context, pause time.Duration) error {
	_ = cdc.Sleep(ctx, pause) // the read meets an end of ctx too
	began, bytes, failure := w.read(ctx)
	elapsed := time.Since(began)
	var high cdc.Position
	fatal := failure
	if !errors.Is(failure, cdc.ErrUnavailable) {
		high, fatal = w.source.End(ctx)
	}
	err := w.inLoop(ctx, func() error {
		if fatal != nil {
			return fatal
		}
		p := w.piece
		if p.high, p.failure = high, failure; failure == nil {
			p.chunk = w.chunk
			w.copy.sizer.Learn(w.chunk.rows, bytes, elapsed)
			w.shard.target.tally.chunks.Add(1)
		}
		return nil
	})
	return errors.Join(err, failure, fatal)
}

func (w *worker) read(ctx context.Context) (began time.Time, bytes int64, err error) {
	var from cdc.Position
	var keys cdc.Range
	var size int64
	if err := w.source.AwaitCalm(ctx); err != nil {
		return began, 0, err
	}
	err = w.inLoop(ctx, func() error {
		w.table, w.projection, w.described = w.shard.copyable(), w.shard.projection, w.shard.described()
		w.chunk = &chunk{Chunk: w.copy.NewChunk(), letters: w.spill.NewSpool()}
		from, keys, size = w.copy.from, w.piece.Range, w.copy.sizer.Next()
		if !w.copy.multiset {
			return nil
		}
		from = w.shard.server.at
		return blame(w.shard.target.name, w.copy.OpenWindow(ctx, w.projection.Marks()))
	})
	if err == nil {
		err = w.source.AwaitVisible(ctx, from)
	}
	if began = time.Now(); err == nil {
		keys, err = w.splitOff(ctx, keys, size)
	}
	if err == nil {
		err = w.readRange(ctx, keys)
	}
	if err != nil {
		return began, 0, err
	}
	bytes, err = w.chunk.Finish()
	return began, bytes, err
}

// splitOff keeps the first rows of a range, and leaves the rest to other workers.
func (w *worker) splitOff(ctx context.Context, keys cdc.Range, rows int64) (cdc.Range, error) {
	bound, err := w.table.Split(ctx, keys, rows)
	if err != nil || bound == cdc.Unbounded {
		return keys, err
	}
	return cdc.Range{After: keys.After, Through: bound}, w.inLoop(ctx, func() error {
		rest := &piece{Range: cdc.Range{After: bound, Through: keys.Through}}
		w.piece.Through = bound
		w.copy.pieces = slices.Insert(w.copy.pieces, slices.Index(w.copy.pieces, w.piece)+1, rest)
		return nil
	})
}

// readRange reads a range at once, or in steps of SelectRows.
func (w *worker) readRange(ctx context.Context, keys cdc.Range) error {
	write := func(rows schema.Rows) error { return w.write(ctx, rows) }
	for w.SelectRows > 0 {
		bound, err := w.table.Split(ctx, keys, w.SelectRows)
		if err != nil {
			return err
		} else if bound == cdc.Unbounded {
			break
		}
		if err := w.table.Read(ctx, cdc.Range{After: keys.After, Through: bound}, write); err != nil {
			return err
		}
		keys.After = bound
	}
	return w.table.Read(ctx, keys, write)
}

func (w *worker) write(ctx context.Context, rows schema.Rows) error {
	if w.copy.multiset && w.chunk.rows == 0 {
		if err := w.fixInstant(ctx); err != nil {
			return err
		}
	}
	if err := w.throttle.Pay(ctx, rows.NumRows()); err != nil {
		return err
	}
	projected, err := w.projection.Apply(rows, nil, nil)
	if err != nil {
		return err
	}
	w.chunk.rows += rows.NumRows()
	w.shard.target.tally.copied.Add(rows.NumRows())
	if err := w.chunk.hold(Letters(w.described, rows, projected.Rejects)); err != nil {
		return err
	}
	columns := projected.Columns
	if projected.Rejects != nil {
		if columns = batches.Select(columns, func(row int) bool { return projected.Rejects[row].Reason == "" }); columns == nil {
			return nil
		}
	}
	return w.chunk.Write(columns)
}

// fixInstant lets a multiset's window close long before its read ends.
func (w *worker) fixInstant(ctx context.Context) error {
	fixed, err := w.source.End(ctx)
	if err != nil {
		return err
	}
	return w.inLoop(ctx, func() error {
		w.piece.fixed = fixed
		return nil
	})
}
