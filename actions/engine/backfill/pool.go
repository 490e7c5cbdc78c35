package backfill

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"lakesync/cdc"
	"lakesync/schema"
)

// Task is all that a worker knows of a split. It is immutable.
type Task[C Chunk] struct {
	Source cdc.Database
	Table  cdc.Copyable
	// Low is the low watermark.
	Low   cdc.Position
	Chunk C
	// Step, if set, is the most rows that one read of the source takes.
	Step int64
	// Whole has the split read as it is, however large.
	Whole bool
	// Read, if set, fills the chunk with the whole split in its own way, and counts the rows.
	Read func(ctx context.Context) (rows int64, err error)
	// Spooled, if set, returns the bytes that the chunk's Finish has left on the local disk. A split with any waits for Join.
	Spooled func() int64
}

// Message is what a worker tells the goroutine that owns the copies, which calls it. Only a Call of the pool's user can fail.
type Message func() error

// Pool runs the workers of all copies of an attempt.
type Pool[C Chunk] struct {
	size, busy int
	throttle   cdc.Throttle
	messages   chan Message
	workers    sync.WaitGroup
}

// NewPool returns one of so many workers, which together keep to a throttle.
func NewPool[C Chunk](size int, throttle cdc.Throttle) *Pool[C] {
	return &Pool[C]{size: size, throttle: throttle, messages: make(chan Message)}
}

// Messages has those of the workers.
func (p *Pool[C]) Messages() <-chan Message { return p.messages }

// HasRoom reports whether Start may be called.
func (p *Pool[C]) HasRoom() bool { return p.busy < p.size }

// IsIdle reports whether no worker has a split.
func (p *Pool[C]) IsIdle() bool { return p.busy == 0 }

// Wait returns once all workers have ended, after the end of their context.
func (p *Pool[C]) Wait() { p.workers.Wait() }

// Start has a worker read the first rows of a waiting split, as many as the copy's sizer says, and leave the rest as another split.
func (p *Pool[C]) Start(attempt context.Context, c *Copy[C], s *Split[C], task Task[C]) {
	s.phase, s.Chunk = reading, task.Chunk
	task.Step = cmp.Or(task.Step, c.sizer.Step())
	w := worker[C]{pool: p, task: task, keys: s.Range, rows: c.sizer.Next(), onSplit: func(bound cdc.Bound) { c.splitAt(s, bound) }}
	p.start(attempt, c, s, w.run)
}

// start has a worker fill the chunk of a split.
func (p *Pool[C]) start(attempt context.Context, c *Copy[C], s *Split[C], work func(context.Context) result) {
	ctx, cancel := context.WithCancel(attempt)
	s.cancel = cancel
	chunk := s.Chunk
	p.busy++
	p.workers.Go(func() {
		result := work(ctx)
		taken := false
		_ = p.Call(attempt, func() error { // fails only once the attempt is over
			p.busy--
			if ctx.Err() != nil { // the split has been reset
				return nil
			}
			taken = result.err == nil
			c.finish(s, result)
			return nil
		})
		if !taken {
			chunk.Discard()
		}
	})
}

// Call has the goroutine that owns the copies run do, unless ctx ends first. An error of do is that goroutine's.
func (p *Pool[C]) Call(ctx context.Context, do func() error) error {
	var ran bool
	done := make(chan struct{})
	message := func() error {
		defer close(done)
		ran = ctx.Err() == nil
		if !ran {
			return nil
		}
		return do()
	}
	select {
	case p.messages <- message:
		<-done
	case <-ctx.Done():
	}
	if !ran {
		return context.Cause(ctx)
	}
	return nil
}

// result is how a worker has ended. Without a high watermark, err is the source's, and no log will explain it.
type result struct {
	// rows counts those that were delivered, and scanned those that the source has gone through for them.
	rows, scanned, bytes int64
	// spooled is as in Task.
	spooled int64
	took    time.Duration
	high    cdc.Position
	err     error
}

func (c *Copy[C]) finish(s *Split[C], r result) {
	s.high, s.Rows, s.failure = r.high, r.rows, r.err
	if r.err != nil {
		s.phase = failed
		return
	}
	if s.phase == reading {
		c.sizer.Learn(r.scanned, r.bytes, r.took)
	}
	s.phase = read
	if r.spooled > 0 {
		s.phase, s.spooledBytes, s.spooledAt = spooled, r.spooled, time.Now()
	}
}

// worker reads one chunk.
type worker[C Chunk] struct {
	pool *Pool[C]
	task Task[C]
	keys cdc.Range
	// rows is the size to aim at.
	rows int64
	// onSplit runs in the goroutine that owns the copy.
	onSplit func(cdc.Bound)
}

func (w worker[C]) run(ctx context.Context) (r result) {
	r.err = w.awaitSource(ctx)
	began := time.Now()
	if r.err == nil {
		r.rows, r.scanned, r.err = w.read(ctx)
	}
	if r.err == nil {
		r.bytes, r.err = w.task.Chunk.Finish(ctx)
	}
	if r.err == nil && w.task.Spooled != nil {
		r.spooled = w.task.Spooled()
	}
	r.took = time.Since(began)
	if errors.Is(r.err, cdc.ErrUnavailable) {
		return r
	}
	high, err := w.task.Source.End(ctx)
	if err != nil {
		return result{err: err}
	}
	r.high = high
	return r
}

func (w worker[C]) awaitSource(ctx context.Context) error {
	if err := w.task.Source.AwaitCapacity(ctx); err != nil {
		return err
	}
	return w.task.Source.AwaitVisible(ctx, w.task.Low)
}

func (w worker[C]) read(ctx context.Context) (count, scanned int64, err error) {
	if w.task.Read != nil {
		count, err = w.task.Read(ctx)
		return count, count, err
	}
	keys, bound := w.keys, cdc.Unbounded
	if !w.task.Whole {
		bound, err = w.task.Table.Split(ctx, keys, w.rows)
	}
	if err == nil && bound != cdc.Unbounded {
		keys.Through = bound
		err = w.pool.Call(ctx, func() error {
			w.onSplit(bound)
			return nil
		})
	}
	if err != nil {
		return 0, 0, err
	}
	err = readInSteps(ctx, w.task.Table, keys, w.task.Step, func(rows schema.Rows) error {
		count += rows.NumRows()
		if err := w.pool.throttle.Wait(ctx, rows.NumRows()); err != nil {
			return err
		}
		return w.task.Chunk.Write(ctx, rows)
	})
	if err != nil || bound == cdc.Unbounded || !w.task.Table.Schema().IsFiltered() {
		return count, count, err
	}
	scanned = max(count, w.rows)
	return count, scanned, w.pool.throttle.Wait(ctx, scanned-count)
}

// readInSteps reads a range at once if step is zero.
func readInSteps(ctx context.Context, table cdc.Copyable, keys cdc.Range, step int64, emit func(schema.Rows) error) error {
	for step > 0 {
		bound, err := table.Split(ctx, keys, step)
		if err != nil {
			return err
		}
		if bound == cdc.Unbounded {
			break
		}
		if err := table.Read(ctx, cdc.Range{After: keys.After, Through: bound}, emit); err != nil {
			return err
		}
		keys.After = bound
	}
	return table.Read(ctx, keys, emit)
}
