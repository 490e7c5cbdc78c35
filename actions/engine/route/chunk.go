package route

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/actions/engine/backfill"
	"lakesync/actions/engine/backfill/recount"
	"lakesync/actions/engine/sidetable"
	"lakesync/actions/engine/status"
	"lakesync/actions/engine/transform"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// Chunk is the files that a worker makes of one key range. It implements backfill.Chunk, and has no pointer to its route.
type Chunk struct {
	Stage    transform.Stage
	counters *status.Counters

	files *lakehouse.Chunk
	// deadLetters wait until the chunk is used. The first spool is its own, and any other that of a chunk which it has joined. rejected counts their rows.
	deadLetters []sidetable.Spool
	rejected    int64
	// tally is set once the count of a multiset has begun.
	tally *recount.Tally
	// maySpool lets Finish leave scattered rows for a join. isJoined is set once the chunk has the rows and the dead letters of the others in one.
	maySpool, isJoined bool
}

// NewTask returns what a worker needs for the next chunk of the route's copy.
func (r *Route) NewTask() backfill.Task[*Chunk] {
	set := r.Target.set
	chunk := &Chunk{Stage: r.Stage(), counters: r.Target.counters, files: r.copy.lake.NewChunk(), deadLetters: []sidetable.Spool{set.SideTables.NewSpool()}, maySpool: !r.copy.IsMultiset}
	return backfill.Task[*Chunk]{Source: r.Source.Database, Table: r.copyable(), Low: r.copy.Low, Chunk: chunk, Step: set.job.SelectRows, Spooled: chunk.spooled}
}

func (c *Chunk) spooled() int64 { return c.files.Spooled() }

// JoinChunks returns the chunk for backfill.Pool.Join.
func JoinChunks(parts []*backfill.Split[*Chunk]) *Chunk {
	joined := parts[0].Chunk
	joined.maySpool, joined.isJoined = false, true
	for _, part := range parts[1:] {
		joined.files.Absorb(part.Chunk.files)
		joined.rejected += part.Chunk.rejected
		joined.deadLetters = append(joined.deadLetters, part.Chunk.deadLetters...)
	}
	return joined
}

// Write implements backfill.Chunk.
func (c *Chunk) Write(_ context.Context, rows schema.Rows) error {
	_, err := c.Keep(rows)
	return err
}

// Keep is Write, and returns the rows as the target has them, or nil if all were rejected.
func (c *Chunk) Keep(rows schema.Rows) ([]arrow.Array, error) {
	out, err := c.Stage.Rows(rows)
	if err != nil {
		return nil, err
	}
	c.counters.Copied(rows.NumRows())
	c.rejected += int64(len(out.Rejected))
	if err := c.deadLetters[0].Add(out); err != nil || out.Columns == nil {
		return nil, err
	}
	return out.Columns, c.files.Write(out.Columns)
}

// Finish implements backfill.Chunk.
func (c *Chunk) Finish(ctx context.Context) (bytes int64, err error) {
	if c.maySpool {
		bytes, err = c.files.FinishUnspooled()
	} else {
		bytes, err = c.files.Finish(ctx)
	}
	if err == nil && !c.isJoined {
		c.counters.ChunkRead()
	}
	return bytes, err
}

// Discard implements backfill.Chunk.
func (c *Chunk) Discard() {
	c.files.Discard()
	for _, spool := range c.deadLetters {
		spool.Discard()
	}
}

// SetSurplus takes the outcome of a multiset's count.
func (c *Chunk) SetSurplus(surplus recount.Surplus) { c.files.Surplus = surplus }

// RestartCount empties the one chunk of a multiset, and the route's rows in the target. The tally that it returns is told all changes from here on.
func (r *Route) RestartCount(ctx context.Context, c *Chunk) (*recount.Tally, error) {
	c.Discard()
	c.files, c.rejected, c.tally = r.copy.lake.NewChunk(), 0, recount.NewTally()
	return c.tally, r.copy.lake.Restart(ctx, r.projection.Marks())
}
