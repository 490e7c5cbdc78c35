package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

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
	r.goroutines.Go(func() {
		if w.work(ctx) != nil && w.chunk != nil {
			w.chunk.discard()
		}
		_ = r.inLoop(runCtx, func() error { // fails only once the run is over
			r.workers--
			return nil
		})
	})
}

// work returns nil if it has handed its chunk to the loop.
func (w *worker) work(ctx context.Context) error {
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
	if w.copy.multiset {
		began, err = time.Now(), readMultiset(ctx, w)
	} else {
		began, err = w.readPiece(ctx)
	}
	if err != nil {
		return began, 0, err
	}
	bytes, err = w.chunk.Finish()
	return began, bytes, err
}

// beginChunk runs in the loop.
func (w *worker) beginChunk() {
	w.table, w.projection, w.described = w.shard.copyable(), w.shard.projection, w.shard.described()
	w.chunk = &chunk{Chunk: w.copy.NewChunk(), letters: w.spill.NewSpool()}
}

func (w *worker) readPiece(ctx context.Context) (began time.Time, err error) {
	var from cdc.Position
	var keys cdc.Range
	var size int64
	if err := w.source.AwaitCapacity(ctx); err != nil {
		return began, err
	}
	err = w.inLoop(ctx, func() error {
		w.beginChunk()
		from, keys, size = w.copy.from, w.piece.Range, w.copy.sizer.Next()
		return nil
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
	return began, err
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
	write := func(rows schema.Rows) error {
		_, err := w.write(ctx, rows)
		return err
	}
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

// write adds rows to the chunk, and returns them as the target has them, or nil if all were rejected.
func (w *worker) write(ctx context.Context, rows schema.Rows) ([]arrow.Array, error) {
	projected, err := w.project(ctx, rows)
	if err != nil {
		return nil, err
	}
	w.chunk.rows += rows.NumRows()
	w.shard.target.tally.copied.Add(rows.NumRows())
	if err := w.chunk.hold(w.described, rows, projected.Rejects); err != nil {
		return nil, err
	}
	columns := Accepted(projected)
	if columns == nil {
		return nil, nil
	}
	return columns, w.chunk.Write(columns)
}

// project keeps to the pace.
func (w *worker) project(ctx context.Context, rows schema.Rows) (schema.Projected, error) {
	if err := w.throttle.Wait(ctx, rows.NumRows()); err != nil {
		return schema.Projected{}, err
	}
	return w.projection.Apply(rows, nil, nil)
}

// Accepted returns the rows that no rule has rejected, or nil.
func Accepted(p schema.Projected) []arrow.Array {
	if p.Rejects == nil {
		return p.Columns
	}
	return batches.Select(p.Columns, func(row int) bool { return p.Rejects[row].Reason == "" })
}
