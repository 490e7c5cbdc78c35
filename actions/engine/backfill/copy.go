// Package backfill reads a table's existing rows in chunks, while its log is followed.
//
// A Copy decides which key ranges are left, and when a chunk may be used. It does no I/O.
// A Pool's workers read the chunks. Three rules join the chunks to the log:
//
//  1. A chunk is read only once its low watermark is visible: a transaction reaches the log before a read can see it.
//  2. A chunk is used only once the log has passed its high watermark, which covers all that the read can have seen.
//     By then any schema change that voids the chunk, or explains a failed read, has arrived.
//  3. The log wins: the caller drops a chunk's row if the log has changed its key since the low watermark.
package backfill

import (
	"context"
	"slices"
	"time"

	"lakesync/actions/engine/state"
	"lakesync/cdc"
	"lakesync/schema"
)

// Chunk takes the rows of one key range, in a worker's goroutine.
type Chunk interface {
	Write(ctx context.Context, rows schema.Rows) error
	// Finish follows the last rows, and returns the bytes that they take.
	Finish(ctx context.Context) (bytes int64, err error)
	// Discard frees a chunk that is not to be used.
	Discard()
}

// Copy is the copy of one table, while it lasts. One goroutine uses it, and its Pool.
type Copy[C Chunk] struct {
	order string
	// splits are the ranges whose chunks are not yet taken, in order.
	splits []*Split[C]
	sizer  cdc.Sizer
	rows   int64 // in the chunks that were taken
}

// Split is a key range on its way through a worker.
type Split[C Chunk] struct {
	Range cdc.Range
	// Chunk is valid once the split is no longer waiting.
	Chunk C
	// Rows counts those that were read.
	Rows int64

	phase   splitPhase
	cancel  context.CancelFunc
	high    cdc.Position
	failure error
	// These are set while the split is spooled.
	spooledBytes int64
	spooledAt    time.Time
}

type splitPhase int

const (
	waiting splitPhase = iota
	reading
	// spooled has its rows on the local disk. joining stands for several such splits, whose rows a worker is writing.
	spooled
	joining
	// read has a high watermark. So has failed, unless the source is away, which no log will explain.
	read
	failed
)

// Whole is the state of a copy that has not begun.
func Whole(table cdc.Copyable) state.Copy {
	return state.Copy{Order: table.Order(), Remaining: []cdc.Range{{}}}
}

// NewCopy goes on from a state.
func NewCopy[C Chunk](from state.Copy, sizer cdc.Sizer) *Copy[C] {
	c := &Copy[C]{order: from.Order, sizer: sizer, rows: from.Rows}
	for _, remaining := range from.Remaining {
		c.splits = append(c.splits, &Split[C]{Range: remaining})
	}
	return c
}

// State returns what is left once the chunks that were taken are committed.
func (c *Copy[C]) State() state.Copy {
	s := state.Copy{Order: c.order, Rows: c.rows}
	for _, split := range c.splits {
		if last := len(s.Remaining) - 1; last >= 0 && s.Remaining[last].Through == split.Range.After {
			s.Remaining[last].Through = split.Range.Through
		} else {
			s.Remaining = append(s.Remaining, split.Range)
		}
	}
	return s
}

// Order is as in cdc.Copyable.
func (c *Copy[C]) Order() string { return c.order }

// Rows counts those of the chunks that were taken.
func (c *Copy[C]) Rows() int64 { return c.rows }

// IsComplete reports whether all chunks were taken.
func (c *Copy[C]) IsComplete() bool { return len(c.splits) == 0 }

// Left estimates what is yet to be read.
func (c *Copy[C]) Left() (rows, chunks int64) {
	for _, s := range c.splits {
		if s.phase <= reading {
			chunks++
		}
	}
	return c.sizer.Left(), max(chunks, min(chunks, 1)*c.sizer.Left()/c.sizer.Next())
}

// Waiting returns the first split that no worker has, or nil.
func (c *Copy[C]) Waiting() *Split[C] {
	if i := slices.IndexFunc(c.splits, func(s *Split[C]) bool { return s.phase == waiting }); i >= 0 {
		return c.splits[i]
	}
	return nil
}

// Started returns the splits that a worker has, or has read.
func (c *Copy[C]) Started() []*Split[C] {
	return slices.DeleteFunc(slices.Clone(c.splits), func(s *Split[C]) bool { return s.phase == waiting })
}

// splitAt leaves the keys after a bound to another worker.
func (c *Copy[C]) splitAt(s *Split[C], bound cdc.Bound) {
	rest := &Split[C]{Range: cdc.Range{After: bound, Through: s.Range.Through}}
	s.Range.Through = bound
	c.splits = slices.Insert(c.splits, slices.Index(c.splits, s)+1, rest)
}

// Passed tells whether the log has been applied up to a position.
type Passed func(cdc.Position) bool

// Ready reports whether Take would return some chunk, and whether it would return all that are left.
// It fails once the log has passed a read that failed, and has brought nothing that explains the failure.
func (c *Copy[C]) Ready(passed Passed) (some, all bool, err error) {
	ready := 0
	for _, s := range c.splits {
		switch {
		case s.phase < read, s.high != nil && !passed(s.high):
		case s.phase == failed:
			return false, false, s.failure
		default:
			ready++
		}
	}
	return ready > 0, ready == len(c.splits), nil
}

// Take returns the first chunk that the log has passed, or nil. The caller has to use or discard it.
func (c *Copy[C]) Take(passed Passed) *Split[C] {
	i := slices.IndexFunc(c.splits, func(s *Split[C]) bool { return s.phase == read && passed(s.high) })
	if i < 0 {
		return nil
	}
	s := c.splits[i]
	c.splits = slices.Delete(c.splits, i, i+1)
	c.rows += s.Rows
	s.cancel()
	return s
}

// Reread voids the chunks that are not yet taken, and stops their workers.
func (c *Copy[C]) Reread() {
	for _, s := range c.splits {
		s.reset()
	}
}

// RetryFailed is for after a schema change that voids no chunk, and may explain a failure.
func (c *Copy[C]) RetryFailed() {
	for _, s := range c.splits {
		if s.phase == failed {
			s.reset()
		}
	}
}

func (s *Split[C]) reset() {
	if s.phase != waiting {
		s.cancel()
	}
	if s.phase == read || s.phase == spooled { // otherwise the chunk is its worker's to discard
		s.Chunk.Discard()
	}
	*s = Split[C]{Range: s.Range}
}
