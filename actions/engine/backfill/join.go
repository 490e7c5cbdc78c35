package backfill

import (
	"context"
	"slices"
	"time"

	"lakesync/cdc"
)

// The rows of a key range may be scattered over thousands of partitions. Written by itself, each chunk would add a tiny file to each.
// So such a chunk is spooled on the local disk, and the chunks of neighbouring ranges are joined, to be written as one.
// These bound the disk and the descriptors that one join takes, and the work that a crash loses.
const (
	joinBytes  = 2 << 30
	joinChunks = 64
	joinDelay  = 10 * time.Minute
)

// DueForJoin returns some spooled splits, each a neighbour of the next, that should wait no longer. It returns nil if there are none.
func (c *Copy[C]) DueForJoin(now time.Time) []*Split[C] {
	for start := 0; start < len(c.splits); start++ {
		if c.splits[start].phase != spooled {
			continue
		}
		var bytes int64
		var isOld bool
		end := start
		for isMore := true; isMore; isMore = c.touchesNext(end-1) && c.splits[end].phase == spooled {
			bytes += c.splits[end].spooledBytes
			isOld = isOld || now.Sub(c.splits[end].spooledAt) >= joinDelay
			end++
		}
		mayGrow := c.touchesNext(start-1) && c.splits[start-1].phase <= reading || c.touchesNext(end-1) && c.splits[end].phase <= reading
		if !mayGrow || isOld || bytes >= joinBytes || end-start >= joinChunks {
			return slices.Clone(c.splits[start:end])
		}
		start = end - 1
	}
	return nil
}

// touchesNext reports whether there is a split at some place, and another that begins where it ends.
func (c *Copy[C]) touchesNext(place int) bool {
	return place >= 0 && place+1 < len(c.splits) && c.splits[place].Range.Through == c.splits[place+1].Range.After
}

// join puts one split in place of some neighbours. Its chunk has to have the rows of all theirs.
func (c *Copy[C]) join(parts []*Split[C], chunk C) *Split[C] {
	s := &Split[C]{Range: cdc.Range{After: parts[0].Range.After, Through: parts[len(parts)-1].Range.Through}, Chunk: chunk, phase: joining}
	for _, part := range parts {
		part.cancel()
		s.Rows += part.Rows
		if s.high == nil || !s.high.Covers(part.high) {
			s.high = part.high
		}
	}
	start := slices.Index(c.splits, parts[0])
	c.splits = slices.Replace(c.splits, start, start+len(parts), s)
	return s
}

// Join has a worker finish a chunk that has taken over the chunks of the splits which DueForJoin has returned.
func (p *Pool[C]) Join(attempt context.Context, c *Copy[C], parts []*Split[C], chunk C) {
	s := c.join(parts, chunk)
	written := result{rows: s.Rows, high: s.high}
	p.start(attempt, c, s, func(ctx context.Context) result {
		written.bytes, written.err = chunk.Finish(ctx)
		return written
	})
}
