package verify

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"lakesync/actions/engine/derive/omission"
	"lakesync/actions/engine/plan"
	"lakesync/cdc"
	"lakesync/cdc/logreader"
	"lakesync/lakehouse/batches"
	"lakesync/schema"
)

// A stream has no tables to read. Its rows as of low are what its messages up to there add up
// to, and a chunk is the stretch of a table's messages between two truncations.

// playback is a reading of streams up to low.
type playback struct {
	// fromStart begins each route at the start of its stream, and not at its position.
	fromStart bool
	// begin, if set, is called before a route's first change and at each truncation. The changes before count no more.
	begin func(*route)
	visit func(*route, logged) error
}

// play reads the streams of some routes. A failure is that of the tables that it concerns.
func (c *comparison) play(ctx context.Context, routes []*route, p playback) {
	byStream := map[cdc.Stream][]*route{}
	for _, f := range routes {
		stream := f.Source.(cdc.Stream)
		byStream[stream] = append(byStream[stream], f)
	}
	var readers errgroup.Group
	readers.SetLimit(c.Parallelism)
	for stream, routes := range byStream {
		readers.Go(func() error {
			for len(routes) > 0 {
				again, err := c.playStream(ctx, stream, routes, p)
				for _, f := range routes {
					f.table.fail(err)
				}
				routes = again
			}
			return nil
		})
	}
	_ = readers.Wait() // each failure is its table's
}

// playStream returns the routes that have to be read again. Most messages omit nothing and need no fork,
// so a route gets one only after a reading has met its first omission.
func (c *comparison) playStream(ctx context.Context, stream cdc.Stream, routes []*route, p playback) (again []*route, err error) {
	completion := c.newCompletion(stream, p.visit)
	defer completion.close(ctx)
	earliest, _ := stream.Earliest()
	at, starts, byName := c.low[stream], map[*route]cdc.Position{}, map[schema.Name]*route{}
	for _, f := range routes {
		byName[f.Name], starts[f] = f, f.Position
		if p.fromStart {
			starts[f] = earliest
		}
		at = stream.Earlier(starts[f], at)
		if f.omits {
			f.table.fail(completion.add(ctx, f, p.fromStart))
		}
	}
	side, err := logreader.OpenSide(ctx, stream, at)
	if err != nil {
		return nil, err
	}
	defer side.Close()
	for _, f := range routes {
		if p.begin != nil {
			p.begin(f)
		}
		interest := interestOf(&f.Route)
		interest.Fitting = true
		side.Log.Follow(f.Definition, starts[f], interest)
	}
	if at.Covers(c.low[stream]) {
		return nil, nil
	}
	for batch, err := range side.Batches() {
		if err != nil {
			return nil, err
		}
		for _, changes := range batch.Changes {
			f := byName[changes.Table]
			_, isSettled := omission.Settle(changes, f.table.snapshot.Layout)
			switch member := completion.member(f); {
			case member != nil:
				completion.take(ctx, member, changes)
			case f.omits:
			case isSettled:
				f.table.fail(f.deliver(changes, p.visit))
			default:
				f.omits, again = true, append(again, f)
			}
			if err := c.throttle.Wait(ctx, changes.Rows.NumRows()); err != nil {
				return nil, err
			}
		}
		for _, e := range batch.Events {
			if f := byName[e.Table]; p.begin != nil && !plan.IgnoresRemovals(&c.Job, f.table.snapshot.Layout, c.HasHistory(f.Name)) {
				completion.truncate(ctx, f)
				p.begin(f)
			}
		}
		if batch.End.Covers(c.low[stream]) {
			break
		}
	}
	completion.flush(ctx)
	return again, nil
}

// replay delivers the tables' changes from the start of their streams to low, each with the number of its chunk.
func (c *comparison) replay(ctx context.Context, tables []*table, visit func(f *route, changes logged, chunk uint32) error) {
	var routes []*route
	chunks := map[*route]*uint32{}
	for _, t := range tables {
		t.chunks = nil
		for _, f := range t.routes {
			routes, chunks[f] = append(routes, f), new(uint32)
		}
	}
	c.play(ctx, routes, playback{
		fromStart: true,
		begin:     func(f *route) { *chunks[f] = f.nextChunk(*chunks[f]) },
		visit:     func(f *route, changes logged) error { return visit(f, changes, *chunks[f]) },
	})
}

// withoutIncomplete returns the logged changes that bring whole rows. The others are for enterCompleted.
func (c *comparison) withoutIncomplete(f *route, changes logged) logged {
	if changes.incomplete == nil {
		return changes
	}
	return changes.where(func(row int) bool {
		if changes.incomplete[row] && f.table.snapshot.Layout.Mode == schema.Upsert && c.low[f.Source].Covers(changes.commits[row]) {
			f.omits, f.lagOmits = true, true
		}
		return !changes.incomplete[row]
	})
}

// enterCompleted enters the changes up to low again, with their omitted values, for the routes that have some. A key's last entry counts.
func (c *comparison) enterCompleted(ctx context.Context, tables []*table, spill *hashSpill) {
	var routes []*route
	for _, t := range tables {
		routes = append(routes, slices.DeleteFunc(slices.Clone(t.routes), func(f *route) bool { return !f.lagOmits })...)
	}
	c.play(ctx, routes, playback{visit: func(f *route, changes logged) error {
		changes = c.withoutIncomplete(f, changes)
		if changes.columns == nil {
			return nil
		}
		return spill.add(logSide, f.entries(changes.columns, func(row int) uint32 { return changes.note(row, c.low[f.Source]) }))
	}})
}

// nextChunk begins one, and voids the one before.
func (f *route) nextChunk(before uint32) (number uint32) {
	t := f.table
	t.update(func() {
		t.chunks = append(t.chunks, chunk{route: f})
		if before > 0 {
			t.chunks[before-1].void = true
		}
		number = uint32(len(t.chunks))
	})
	return number
}

func (c *comparison) readStreams(ctx context.Context, tables []*table, spill *hashSpill) {
	c.replay(ctx, tables, func(f *route, changes logged, chunk uint32) error {
		// An incomplete row is missing from the target, unless the user accepts that.
		if c.Shape.RejectUnconvertible || f.table.snapshot.Layout.Mode != schema.Upsert {
			changes = changes.where(func(row int) bool { return !changes.isIncomplete(row) })
		}
		if changes.columns == nil {
			return nil
		}
		entries := f.entries(changes.columns, func(row int) uint32 { return chunk<<chunkShift | changes.note(row, c.low[f.Source]) })
		return spill.add(sourceSide, slices.DeleteFunc(entries, func(e entry) bool { return e.note&isLate != 0 }))
	})
}

// takeReplayed is take for a stream's side.
func (k *tally) takeReplayed(t *table, e entry, keepsDeleted bool) {
	upsert, chunk := t.snapshot.Layout.Mode == schema.Upsert, e.note>>chunkShift
	switch deleted := e.note&isDelete != 0; {
	case t.chunks[chunk-1].void, deleted && keepsDeleted:
	case deleted:
		k.found, k.deleted = max(k.found-1, 0), true
	case upsert:
		k.found, k.chunk, k.latest, k.matched = 1, chunk, e.digest, e.digest == k.digest
	default:
		k.found, k.chunk, k.matched = k.found+1, chunk, k.matched || e.digest == k.digest
	}
}

// rereadStreams finds the suspects' rows again, by their digests.
func (c *comparison) rereadStreams(ctx context.Context, tables []*table, repairs map[*table]*repair) {
	c.replay(ctx, tables, func(f *route, changes logged, _ uint32) error {
		t, chosen := f.table, map[int]bool{}
		_, sums, _ := t.keys(changes.columns)
		t.withSuspects(changes.columns, func(row int, s *suspect) {
			if changes.deleted[row] || s.wanted == 0 || t.snapshot.Layout.Mode == schema.Upsert && sums[row] != s.digest {
				return
			}
			if s.detail != nil {
				s.detail.found = s.sample(t, changes.columns, row)
			}
			if !changes.isIncomplete(row) {
				s.wanted--
				chosen[row], s.reread = true, s.wanted == 0
			}
		})
		columns, r := batches.Select(changes.columns, func(row int) bool { return chosen[row] }), repairs[t]
		if columns == nil || r == nil {
			return nil
		}
		err := r.noteNew(t, changes.columns, func(row int) bool { return chosen[row] }, func(row int) document { return f.targetDocument(changes.columns, row) })
		if err != nil {
			return err
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.lake.Write(columns)
	})
}
