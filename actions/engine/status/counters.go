package status

import (
	"sync/atomic"
	"time"

	"lakesync/cdc"
)

// Counters count what a process has done to one target. They are safe for concurrent use.
type Counters struct {
	copied, chunks       atomic.Int64
	copyBegan, copyEnded atomic.Int64 // in milliseconds
	ops                  [cdc.UpdateBefore + 1]atomic.Int64
	// deadLetters counts those that this process has committed, and allDeadLetters those of all time.
	deadLetters, allDeadLetters atomic.Int64
	// nulled counts those of deadLetters that are about a value, and not about a rejected row.
	nulled    atomic.Int64
	mayReject atomic.Bool
	// isDerived is set for a table whose changes follow from those of others, and so do not add to the job's.
	isDerived atomic.Bool
}

// Changed counts some changes, and returns how many of their rows are new.
func (c *Counters) Changed(ops []cdc.Op) int64 {
	var counts [cdc.UpdateBefore + 1]int64
	for _, op := range ops {
		counts[op]++
	}
	for op, n := range counts {
		c.ops[op].Add(n)
	}
	return counts[cdc.Insert] + counts[cdc.Update]
}

func (c *Counters) changes() int64 {
	return c.ops[cdc.Insert].Load() + c.ops[cdc.Update].Load() + c.ops[cdc.Delete].Load() + c.ops[cdc.KeyChangeBefore].Load()
}

// MarkDerived is for a wide table.
func (c *Counters) MarkDerived() { c.isDerived.Store(true) }

// CopyBegan notes the time, unless a copy is only being resumed.
func (c *Counters) CopyBegan() {
	c.copyBegan.CompareAndSwap(0, time.Now().UnixMilli())
	if c.copyEnded.Swap(0) != 0 {
		c.copyBegan.Store(time.Now().UnixMilli())
	}
}

// Copied counts rows that were read from the source.
func (c *Counters) Copied(rows int64) { c.copied.Add(rows) }

// ChunkRead counts a chunk.
func (c *Counters) ChunkRead() { c.chunks.Add(1) }

// CopyEnded notes the time.
func (c *Counters) CopyEnded() { c.copyEnded.Store(time.Now().UnixMilli()) }

// HasDeadLetters says that the target can have dead letters, and has so many.
func (c *Counters) HasDeadLetters(stored int64) {
	c.allDeadLetters.Store(stored)
	c.mayReject.Store(true)
}

// DeadLettersCommitted counts some, of which nulled are about a value.
func (c *Counters) DeadLettersCommitted(all, nulled int64) {
	c.deadLetters.Add(all)
	c.allDeadLetters.Add(all)
	c.nulled.Add(nulled)
}
