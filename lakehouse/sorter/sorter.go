// Package sorter sorts more rows than fit in memory.
package sorter

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sort"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"lakesync/lakehouse/batches"
)

// fanIn is how many runs are merged at once, each a batch at a time.
const fanIn = 32

// Sorter takes batches, and gives their rows back in order.
type Sorter struct {
	order  Order
	memory int64
	spill  *os.File

	// Inside, a batch has the sort key as a further column.
	schema, keyed *arrow.Schema
	held          []arrow.RecordBatch
	heldBytes     int64
	runs          []*io.SectionReader
}

// New returns a sorter that holds about memory bytes of rows, twice over, and the rest in spill.
func New(schema *arrow.Schema, order Order, memory int64, spill *os.File) *Sorter {
	keyed := arrow.NewSchema(append(schema.Fields(), arrow.Field{Type: arrow.BinaryTypes.Binary}), nil)
	return &Sorter{order: order, memory: memory, spill: spill, schema: schema, keyed: keyed}
}

type sink func(arrow.RecordBatch) error

// Add takes a batch.
func (s *Sorter) Add(ctx context.Context, batch arrow.RecordBatch) error {
	batch = array.NewRecordBatch(s.keyed, append(slices.Clone(batch.Columns()), s.order.keys(batch)), batch.NumRows())
	if s.held, s.heldBytes = append(s.held, batch), s.heldBytes+batches.Size(batch); s.heldBytes < s.memory {
		return nil
	}
	return s.writeRun(func(out sink) error { return s.release(ctx, out) })
}

// Drain delivers all rows.
func (s *Sorter) Drain(ctx context.Context, emit func(arrow.RecordBatch) error) error {
	unkeyed := func(batch arrow.RecordBatch) error {
		return emit(array.NewRecordBatch(s.schema, batch.Columns()[:s.schema.NumFields()], batch.NumRows()))
	}
	if len(s.runs) == 0 {
		return s.release(ctx, unkeyed)
	}
	err := s.writeRun(func(out sink) error { return s.release(ctx, out) })
	for err == nil && len(s.runs) > fanIn {
		some := s.runs[:fanIn]
		s.runs = s.runs[fanIn:]
		err = s.writeRun(func(out sink) error { return s.merge(ctx, some, out) })
	}
	if err != nil {
		return err
	}
	return s.merge(ctx, s.runs, unkeyed)
}

func keysOf(batch arrow.RecordBatch) *array.Binary {
	return batch.Column(int(batch.NumCols()) - 1).(*array.Binary)
}

// release sorts the held rows, and lets go of them.
func (s *Sorter) release(ctx context.Context, out sink) error {
	if len(s.held) == 0 {
		return nil
	}
	all, err := batches.Join(s.held)
	if s.held, s.heldBytes = nil, 0; err != nil {
		return err
	}
	keys, rows := keysOf(all), make([]int32, all.NumRows())
	for i := range rows {
		rows[i] = int32(i)
	}
	slices.SortFunc(rows, func(a, b int32) int { return bytes.Compare(keys.Value(int(a)), keys.Value(int(b))) })
	for part := range slices.Chunk(rows, int(1+s.memory/fanIn*all.NumRows()/batches.Size(all))) {
		batch, err := batches.Take(ctx, all, part)
		if err == nil {
			err = out(batch)
		}
		if err = errors.Join(err, context.Cause(ctx)); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sorter) writeRun(produce func(sink) error) error {
	start, err := s.spill.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	buffer := bufio.NewWriterSize(s.spill, 256<<10)
	writer := ipc.NewWriter(buffer, ipc.WithSchema(s.keyed))
	if err := errors.Join(produce(writer.Write), writer.Close(), buffer.Flush()); err != nil {
		return err
	}
	end, err := s.spill.Seek(0, io.SeekCurrent)
	s.runs = append(s.runs, io.NewSectionReader(s.spill, start, end-start))
	return err
}

// cursor is a run with the part of its present batch that is yet to be merged.
type cursor struct {
	*ipc.Reader
	rest arrow.RecordBatch
}

func (c *cursor) lastKey() []byte { return keysOf(c.rest).Value(int(c.rest.NumRows()) - 1) }

// merge goes in steps. No row to come is below the least of the batches' last
// keys, so the rows up to that can be sorted among themselves.
func (s *Sorter) merge(ctx context.Context, runs []*io.SectionReader, out sink) error {
	cursors := make([]*cursor, len(runs))
	for i, run := range runs {
		reader, err := ipc.NewReader(run)
		if err != nil {
			return err
		}
		cursors[i] = &cursor{Reader: reader}
	}
	for {
		var err error
		cursors = slices.DeleteFunc(cursors, func(c *cursor) bool {
			for c.rest == nil || c.rest.NumRows() == 0 {
				if !c.Next() {
					err = errors.Join(err, c.Err())
					return true
				}
				c.rest = c.RecordBatch()
			}
			return false
		})
		if err != nil || len(cursors) == 0 {
			return err
		}
		bound := slices.MinFunc(cursors, func(a, b *cursor) int { return bytes.Compare(a.lastKey(), b.lastKey()) }).lastKey()
		for _, c := range cursors {
			keys := keysOf(c.rest)
			if n := int64(sort.Search(keys.Len(), func(i int) bool { return bytes.Compare(keys.Value(i), bound) > 0 })); n > 0 {
				s.held, c.rest = append(s.held, c.rest.NewSlice(0, n)), c.rest.NewSlice(n, c.rest.NumRows())
			}
		}
		if err := s.release(ctx, out); err != nil {
			return err
		}
	}
}
