package verify

import (
	"context"
	"errors"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/actions/engine/backfill/recount"
	"lakesync/actions/engine/transform"
	"lakesync/cdc"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// counter is the recount.Client that reads one source table of a multiset while it is being written.
// The log only adds to a multiset's counts, so a wrong count lasts, and no written value may go uncompared.
// The table is compared as of start: the hash spill gets the changes up to there, and the tally those after it.
type counter struct {
	comparison *comparison
	route      *route
	spill      *hashSpill
	chunk      uint32
	cascades   *resolution

	start cdc.Position
	tally *recount.Tally // nil before start
	// read counts the rows of all scans.
	read int64
}

// count enters the source's side of the table into the hash spill.
func (n *counter) count(ctx context.Context) error {
	c, f, t := n.comparison, n.route, n.route.table
	end, err := f.Source.End(ctx)
	if err != nil {
		return err
	}
	err = n.AfterLog(ctx, end, func(reached cdc.Position) { n.start, n.tally = reached, recount.NewTally() })
	if err != nil {
		return err
	}
	t.chunks = append(t.chunks, chunk{route: f})
	n.chunk = uint32(len(t.chunks))
	read := recount.Read{Source: f.Source.(cdc.Database), Table: f.Definition.(cdc.Copyable), Tally: n.tally, Client: n, SearchTime: recount.SearchTime}
	surplus, err := read.Run(ctx)
	if errors.Is(err, recount.ErrSpoiled) {
		return fmt.Errorf("%w: %w", errMoved, err)
	} else if err != nil {
		return fmt.Errorf("count %s: %w", f.Label, err)
	}
	var entries []entry
	for key, rows := range surplus {
		entries = append(entries, entry{key: key, table: t.place, route: f.place, digest: uint64(rows), note: isSurplus})
	}
	err = n.spill.add(logSide, entries)
	if err != nil {
		return err
	}
	return c.throttle.Wait(ctx, n.read)
}

// enter takes the table's changes.
func (n *counter) enter(_ *route, changes logged) error {
	t := n.route.table
	if n.tally != nil {
		n.tally.Observe(keyindex.Append(nil, t.snapshot.Layout.KeyColumns(changes.columns)), changes.deleted, changes.commits)
		return nil
	}
	return n.route.enterEarly(n.spill, changes)
}

func (t *table) needsCounter() bool {
	return t.check.recounting && t.snapshot.Layout.Mode == schema.Multiset
}

// enterEarly enters changes from before a counter's start, on whichever side of low they are.
func (f *route) enterEarly(spill *hashSpill, changes logged) error {
	return spill.add(logSide, f.entries(changes.columns, func(row int) uint32 {
		if changes.deleted[row] {
			return isDelete
		}
		return 0
	}))
}

// AfterLog implements recount.Client.
func (n *counter) AfterLog(ctx context.Context, position cdc.Position, do func(reached cdc.Position)) error {
	f := n.route
	if position != nil && !f.at.Covers(position) {
		r := reading{routes: []*route{f}, goals: []cdc.Position{position}, visit: n.enter, cascades: n.cascades}
		r.read(ctx, f.Source)
	}
	err := f.table.failure()
	if err == nil {
		do(f.at)
	}
	return err
}

// Keep implements recount.Client.
func (n *counter) Keep(_ context.Context, rows schema.Rows) ([]arrow.Array, error) {
	t := n.route.table
	projected, keys, err := n.project(rows)
	if err != nil {
		return nil, err
	}
	t.update(func() {
		t.counts.Source += rows.NumRows()
		t.counts.Rejected += int64(len(projected.Rejects))
	})
	return keys, n.spill.add(sourceSide, n.route.sourceEntries(projected, n.chunk))
}

// Skim implements recount.Client.
func (n *counter) Skim(_ context.Context, rows schema.Rows) ([]arrow.Array, error) {
	_, keys, err := n.project(rows)
	return keys, err
}

func (n *counter) project(rows schema.Rows) (projected schema.Projected, keys []arrow.Array, err error) {
	n.read += rows.NumRows()
	projected, err = n.route.Projection.Apply(rows, nil, nil)
	if err != nil {
		return projected, nil, err
	}
	columns := transform.Accepted(projected)
	if columns == nil {
		return projected, nil, nil
	}
	return projected, n.route.table.snapshot.Layout.KeyColumns(columns), nil
}

// countBusy reads the sources of the multisets that an earlier comparison has found busy. It takes
// them one at a time, since each needs a side log.
func (c *comparison) countBusy(ctx context.Context, tables []*table, spill *hashSpill) {
	for _, t := range tables {
		for _, f := range t.routes {
			n := &counter{comparison: c, route: f, spill: spill, cascades: c.newResolution(c.lineage, f.Source, []*route{f})}
			err := n.count(ctx)
			n.cascades.close()
			if err != nil {
				// A schema change in the log may explain a read that failed.
				c.follow(ctx, []*table{t}, endOfLog(ctx), func(*route, logged) error { return nil })
				t.fail(err)
				break
			}
			f.at = n.start // a repair has to learn of all changes that the hash spill lacks
		}
	}
}
