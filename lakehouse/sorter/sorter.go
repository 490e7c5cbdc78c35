// Package sorter sorts more rows than fit in memory.
package sorter

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"slices"
	"sort"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/cache"
	"lakesync/lakehouse/pool"
)

// fanIn is how many spilled runs are merged at once, each a batch at a time.
const fanIn = 32

// Sorter takes batches, and gives their rows back in order.
type Sorter struct {
	schema *arrow.Schema
	order  Order
	memory int64
	// openSpill is called once rows have to leave the memory.
	openSpill  func() (cache.File, error)
	spill      cache.File
	spillBytes int64
	workers    pool.Pool

	held      []arrow.RecordBatch
	heldBytes int64
	spilled   []Run
	// absorbed are the sorters whose scratch files have some of the runs.
	absorbed []*Sorter
}

// Run delivers rows that are in order. A batch has to last only until the next.
type Run func(Sink) error

// Sink takes batches.
type Sink func(arrow.RecordBatch) error

// New returns a sorter that holds about memory bytes of rows, and the rest in a scratch file. It has to be closed.
func New(schema *arrow.Schema, order Order, memory int64, openSpill func() (cache.File, error), helpers pool.Pool) *Sorter {
	return &Sorter{schema: schema, order: order, memory: memory, openSpill: openSpill, workers: helpers}
}

// Close lets go of the scratch file.
func (s *Sorter) Close() {
	if s.spill != nil {
		_ = s.spill.Close() // nothing in it is needed
	}
	for _, other := range s.absorbed {
		other.Close()
	}
	s.spill, s.spillBytes, s.held, s.heldBytes, s.spilled, s.absorbed = nil, 0, nil, 0, nil, nil
}

// Absorb takes over the rows of a sorter with the same schema and order, and will close it.
func (s *Sorter) Absorb(other *Sorter) {
	s.held, s.heldBytes = append(s.held, other.held...), s.heldBytes+other.heldBytes
	s.spilled, s.absorbed = append(s.spilled, other.spilled...), append(s.absorbed, other)
}

// Held returns the memory that Spill frees.
func (s *Sorter) Held() int64 { return s.heldBytes }

// Spill moves the rows that are in memory to the scratch file.
func (s *Sorter) Spill() error {
	if s.held == nil {
		return nil
	}
	return s.store(s.release)
}

// Add takes a batch.
func (s *Sorter) Add(batch arrow.RecordBatch) error {
	s.held, s.heldBytes = append(s.held, batch), s.heldBytes+batches.Size(batch)
	if s.heldBytes < s.memory {
		return nil
	}
	return s.Spill()
}

// AddAndSpill takes some batches, and moves them to the scratch file as one run.
func (s *Sorter) AddAndSpill(run []arrow.RecordBatch) error {
	s.held = append(s.held, run...)
	return s.Spill()
}

// Drain delivers all rows, merged with those of some runs. The rows of a run
// that is not in order after all are delivered too, only less well sorted.
func (s *Sorter) Drain(ctx context.Context, runs []Run, out Sink) error {
	for len(s.spilled) > fanIn {
		some := s.spilled[:min(fanIn, len(s.spilled)-fanIn+1)]
		s.spilled = s.spilled[len(some):]
		if err := s.store(func(out Sink) error { return s.merge(ctx, some, out) }); err != nil {
			return err
		}
	}
	return s.merge(ctx, slices.Concat(runs, s.spilled, []Run{s.release}), out)
}

// release is the Run of the held rows, and lets go of them.
func (s *Sorter) release(out Sink) error {
	held := s.held
	s.held, s.heldBytes = nil, 0
	for batch := range batches.Arrange(held, s.order.Sort(held, batches.Picks(held, nil)), s.memory/fanIn, s.workers) {
		if err := out(batch); err != nil {
			return err
		}
	}
	return nil
}

// store moves a run into the spill.
func (s *Sorter) store(run Run) (err error) {
	if s.spill == nil {
		if s.spill, err = s.openSpill(); err != nil {
			return err
		}
	}
	start := s.spillBytes
	appender := io.NewOffsetWriter(s.spill, start)
	buffer := bufio.NewWriterSize(appender, 256<<10)
	writer := ipc.NewWriter(buffer, ipc.WithSchema(s.schema))
	if err := errors.Join(run(writer.Write), writer.Close(), buffer.Flush()); err != nil {
		return err
	}
	length, err := appender.Seek(0, io.SeekCurrent)
	s.spillBytes += length
	s.spilled = append(s.spilled, func(out Sink) error {
		reader, err := ipc.NewReader(io.NewSectionReader(s.spill, start, length))
		if err != nil {
			return err
		}
		for err == nil && reader.Next() {
			err = out(reader.RecordBatch())
		}
		return errors.Join(err, reader.Err())
	})
	return err
}

// cursor is a run, at a row of its present batch.
type cursor struct {
	pull  func() (arrow.RecordBatch, bool)
	err   error
	batch arrow.RecordBatch
	keys  *array.Binary
	row   int
}

var errAbandoned = errors.New("the merge has ended")

func open(run Run) (c *cursor, stop func()) {
	c = &cursor{}
	c.pull, stop = iter.Pull(func(yield func(arrow.RecordBatch) bool) {
		c.err = run(func(batch arrow.RecordBatch) error {
			if !yield(batch) {
				return errAbandoned
			}
			return nil
		})
	})
	return c, stop
}

// ready reports whether the run has rows left.
func (c *cursor) ready(order Order) (more bool) {
	for c.keys == nil || c.row == c.keys.Len() {
		c.batch, more = c.pull()
		if !more {
			return false
		}
		c.keys, c.row = order.keys(c.batch), 0
	}
	return true
}

func (c *cursor) lastKey() []byte { return c.keys.Value(c.keys.Len() - 1) }

// merge goes in steps. No row to come is below the least of the batches' last
// keys, so the rows up to that can be sorted among themselves.
func (s *Sorter) merge(ctx context.Context, runs []Run, out Sink) error {
	cursors := make([]*cursor, len(runs))
	for i, run := range runs {
		c, stop := open(run)
		defer stop()
		cursors[i] = c
	}
	for {
		err := context.Cause(ctx)
		cursors = slices.DeleteFunc(cursors, func(c *cursor) bool {
			ended := !c.ready(s.order)
			err = errors.Join(err, c.err)
			return ended
		})
		if err != nil || len(cursors) == 0 {
			return err
		}
		least := slices.MinFunc(cursors, func(a, b *cursor) int { return bytes.Compare(a.lastKey(), b.lastKey()) })
		var from []arrow.RecordBatch
		var keys []*array.Binary
		var picks []batches.Pick
		for i, c := range cursors {
			end := c.keys.Len()
			if c != least {
				end = sort.Search(end, func(row int) bool { return bytes.Compare(c.keys.Value(row), least.lastKey()) > 0 })
			}
			for from, keys = append(from, c.batch), append(keys, c.keys); c.row < end; c.row++ {
				picks = append(picks, batches.Pick{Batch: int32(i), Row: int32(c.row)})
			}
		}
		if err := out(batches.Gather(from, sortPicks(keys, picks), s.workers)); err != nil {
			return err
		}
	}
}
