package verify

import (
	"context"
	"slices"

	"lakesync/actions/engine/backfill"
	"lakesync/cdc"
	"lakesync/schema"
)

// sourceReader is the first reading of the sources' tables. It runs their copies through the backfill's workers, and keeps only the rows' digests.
type sourceReader struct {
	comparison *comparison
	spill      *hashSpill
	pool       *backfill.Pool[*digestChunk]
	// waiting has the routes that are yet to be begun, and copies those under way.
	waiting []*route
	copies  []sourceCopy
}

type sourceCopy struct {
	route  *route
	splits *backfill.Copy[*digestChunk]
}

// readSources enters the sources' side of some tables. Each failure is its table's.
func (c *comparison) readSources(ctx context.Context, tables []*table, spill *hashSpill) {
	// A chunk waits for the throttle once it is read, so that a slow pace holds no metadata lock for long.
	r := &sourceReader{comparison: c, spill: spill, pool: backfill.NewPool[*digestChunk](c.Parallelism, cdc.Throttle{})}
	for _, t := range tables {
		r.waiting = append(r.waiting, t.routes...)
	}
	defer r.pool.Wait()
	for {
		r.copies = slices.DeleteFunc(r.copies, sourceCopy.takeChunks)
		// A renewal waits for the chunks under way.
		renews := c.isRenewalDue() && len(r.copies)+len(r.waiting) > 0
		if renews && r.pool.IsIdle() {
			c.renewCascades(ctx, tables, spill)
		}
		if !renews || r.pool.IsIdle() {
			r.startChunks(ctx)
		}
		if r.pool.IsIdle() {
			return
		}
		select {
		case message := <-r.pool.Messages():
			_ = message() // no Call of its own could fail
		case <-ctx.Done():
			return
		}
	}
}

// takeChunks notes the ranges of those that are read, and reports whether the copy has ended.
func (s sourceCopy) takeChunks() (ended bool) {
	t := s.route.table
	// The log is read afterwards, so no chunk has to wait for it.
	passed := func(cdc.Position) bool { return true }
	_, _, err := s.splits.Ready(passed)
	t.fail(err)
	if t.failure() != nil {
		s.splits.Reread()
		return true
	}
	for split := s.splits.Take(passed); split != nil; split = s.splits.Take(passed) {
		t.chunks[split.Chunk.number-1].keys = split.Range
		t.update(func() { t.counts.Source += split.Rows })
	}
	return s.splits.IsComplete()
}

func (r *sourceReader) startChunks(ctx context.Context) {
	for i := 0; r.pool.HasRoom() && (i < len(r.copies) || r.beginNext(ctx)); {
		f, splits := r.copies[i].route, r.copies[i].splits
		split := splits.Waiting()
		if split == nil {
			i++
			continue
		}
		t := f.table
		t.chunks = append(t.chunks, chunk{route: f})
		digests := &digestChunk{route: f, number: uint32(len(t.chunks)), spill: r.spill, throttle: r.comparison.throttle}
		r.pool.Start(ctx, splits, split, backfill.Task[*digestChunk]{
			Source: f.Source.(cdc.Database), Table: f.Definition.(cdc.Copyable), Low: r.comparison.low[f.Source], Chunk: digests, Whole: t.check.readsAtOnce,
		})
	}
}

// beginNext reports whether it has added a copy.
func (r *sourceReader) beginNext(ctx context.Context) bool {
	for len(r.waiting) > 0 {
		f := r.waiting[0]
		r.waiting = r.waiting[1:]
		source := f.Definition.(cdc.Copyable)
		rows, bytes, err := source.Estimate(ctx)
		f.table.fail(err)
		if f.table.failure() == nil {
			// Each chunk is one read, and so of one instant.
			sizer := r.comparison.NewSizer(rows, bytes, 0).AtMost(r.comparison.SelectRows)
			r.copies = append(r.copies, sourceCopy{f, backfill.NewCopy[*digestChunk](backfill.Whole(source), sizer)})
			return true
		}
	}
	return false
}

// digestChunk is the backfill.Chunk of a comparison.
type digestChunk struct {
	route    *route
	number   uint32
	spill    *hashSpill
	throttle cdc.Throttle
	rows     int64
}

func (d *digestChunk) Write(_ context.Context, rows schema.Rows) error {
	projected, err := d.route.Projection.Apply(rows, nil, nil)
	if err != nil {
		return err
	}
	t := d.route.table
	t.update(func() { t.counts.Rejected += int64(len(projected.Rejects)) })
	d.rows += rows.NumRows()
	return d.spill.add(sourceSide, d.route.sourceEntries(projected, d.number))
}

func (d *digestChunk) Finish(ctx context.Context) (int64, error) {
	return 0, d.throttle.Wait(ctx, d.rows)
}

func (*digestChunk) Discard() {}

// readAgain is chunk.read at the comparison's pace.
func (c *comparison) readAgain(ctx context.Context, part chunk, visit func(schema.Rows, schema.Projected) error) error {
	if err := part.route.Source.(cdc.Database).AwaitCapacity(ctx); err != nil {
		return err
	}
	read, err := part.read(ctx, visit)
	if err != nil {
		return err
	}
	return c.throttle.Wait(ctx, read)
}

// read delivers the chunk's rows as the source has them now, and counts them.
func (c chunk) read(ctx context.Context, visit func(schema.Rows, schema.Projected) error) (count int64, err error) {
	err = c.route.Definition.(cdc.Copyable).Read(ctx, c.keys, func(rows schema.Rows) error {
		count += rows.NumRows()
		projected, err := c.route.Projection.Apply(rows, nil, nil)
		if err != nil {
			return err
		}
		return visit(rows, projected)
	})
	return count, err
}
