package verify

import (
	"context"
	"slices"

	"lakesync/actions/engine/derive/omission"
	"lakesync/actions/engine/transform"
	"lakesync/cdc"
	"lakesync/lakehouse"
)

// completion finds the values that a stream's messages leave out, as the sync does, in a fork for each route.
//
// The changes that a target has yet to get are completed from its own rows. A replay begins without rows, so that
// it owes the target nothing. Only where the stream no longer has a row's earlier version does it
// take the omitted values from the target, and so compare just those that the messages have.
type completion struct {
	low          cdc.Position
	keepsDeleted bool
	// budget is the memory for the backlogs, again for the rows that they find, and again for the forks' buffers.
	budget  int64
	visit   func(*route, logged) error
	members []*completedRoute
}

type completedRoute struct {
	route   *route
	backlog omission.Backlog
	rows    *lakehouse.Branch
	// fallback is nil unless rows began empty.
	fallback omission.Rows
}

// routeOmissions is what a comparison knows of the values that a route's messages leave out.
type routeOmissions struct {
	// omits is set once a reading has met one, and lagOmits if that is between the route's position and low.
	omits, lagOmits bool
	// fork has the target's rows. A reading of the log with omissions brings it to low.
	fork *lakehouse.Branch
}

func (c *comparison) closeForks() {
	for _, t := range c.tables {
		for _, f := range t.routes {
			if f.fork != nil {
				f.fork.CloseFork()
			}
		}
	}
}

func (c *comparison) newCompletion(stream cdc.Stream, visit func(*route, logged) error) *completion {
	readers := max(min(len(c.low), c.Parallelism), 1)
	return &completion{low: c.low[stream], keepsDeleted: c.Lake.IgnoreDeletes, budget: c.BufferBytes / 4 / int64(readers), visit: visit}
}

// add has it complete a route's changes: those from the start of its stream, or else those after its position.
func (c *completion) add(ctx context.Context, f *route, fromStart bool) (err error) {
	if f.fork == nil {
		if f.fork, err = f.table.snapshot.Table.Fork(); err != nil {
			return err
		}
	}
	if !fromStart {
		c.members = append(c.members, &completedRoute{route: f, rows: f.fork})
		return nil
	}
	scratch, err := f.table.snapshot.Table.Fork()
	if err != nil {
		return err
	}
	c.members = append(c.members, &completedRoute{route: f, rows: scratch, fallback: f.fork})
	return scratch.Remove(ctx, nil)
}

func (c *completion) member(f *route) *completedRoute {
	if i := slices.IndexFunc(c.members, func(m *completedRoute) bool { return m.route == f }); i >= 0 {
		return c.members[i]
	}
	return nil
}

// take holds back a member's changes up to low. A later one must not lend its values to them.
func (c *completion) take(ctx context.Context, m *completedRoute, changes cdc.Changes) {
	early := omission.Select(changes, func(row int) bool { return c.low.Covers(changes.Commits[row]) })
	if len(early.Ops) == 0 {
		return
	}
	m.backlog.Hold(early)
	var held int64
	for _, m := range c.members {
		held += m.backlog.Size()
	}
	if held > c.budget {
		c.flush(ctx)
	}
}

// flush delivers all that is held back. A failure is its table's.
func (c *completion) flush(ctx context.Context) {
	for _, m := range c.members {
		target := omission.Target{
			Rows: m.rows, Fallback: m.fallback, Projection: m.route.Projection, KeepsDeleted: c.keepsDeleted,
			Apply: func(changes omission.Completed) error { return c.apply(ctx, m, changes) },
		}
		m.route.table.fail(m.backlog.Release(ctx, target, c.budget))
	}
}

func (c *completion) apply(ctx context.Context, m *completedRoute, completed omission.Completed) error {
	projected, err := m.route.Projection.Apply(completed.Rows, completed.Times, completed.OnlyKeys())
	if err != nil {
		return err
	}
	changes := admit(completed.Changes, projected, m.route.table.snapshot.Layout, nil)
	if changes.columns == nil {
		return nil
	}
	if err := c.visit(m.route, changes); err != nil {
		return err
	}
	// A row that is assumed or incomplete has no earlier version in the fork, and deleting it keeps that so.
	unknown := completed.OnlyKeys()
	for row, isAssumed := range completed.Assumed {
		unknown[row] = unknown[row] || isAssumed
	}
	columns, deleted, _ := transform.Admit(projected, unknown, m.route.table.snapshot.Layout)
	m.rows.Apply(columns, deleted, nil)
	forks := make([]*lakehouse.Branch, len(c.members))
	for i, m := range c.members {
		forks[i] = m.rows
	}
	return relieveForks(ctx, forks, c.budget)
}

// truncate removes a route's rows.
func (c *completion) truncate(ctx context.Context, f *route) {
	if m := c.member(f); m != nil {
		c.flush(ctx)
		f.table.fail(m.rows.Remove(ctx, f.Projection.Marks()))
	}
}

// close removes the forks of a replay, and frees the buffers of the others.
func (c *completion) close(ctx context.Context) {
	for _, m := range c.members {
		if m.fallback != nil {
			m.rows.CloseFork()
		} else {
			m.route.table.fail(m.rows.Flush(ctx))
		}
	}
}

// relieveForks moves the largest buffer into files, if all together exceed a budget.
func relieveForks(ctx context.Context, forks []*lakehouse.Branch, budget int64) error {
	var total int64
	var largest *lakehouse.Branch
	for _, fork := range forks {
		total += fork.Buffered()
		if largest == nil || fork.Buffered() > largest.Buffered() {
			largest = fork
		}
	}
	if total <= budget {
		return nil
	}
	return largest.Flush(ctx)
}
