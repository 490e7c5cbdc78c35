package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"lakesync/actions/engine/observe"
	"lakesync/actions/engine/rowhistory"
	"lakesync/lakehouse/catalog"
)

// A history's current versions have to be its target's rows, which the rest of the comparison holds against the source.

var errHistoryApart = errors.New("its history is not at the same position")

// compareHistories follows the repair of the targets, so that a history gets a version for each repaired row.
func (c *comparison) compareHistories(ctx context.Context) {
	for _, t := range withoutFailed(c.tables) {
		isWanted := slices.ContainsFunc(t.routes, func(f *route) bool { return c.HasHistory(f.Name) })
		if (isWanted || t.snapshot.Comparisons > 0) && (c.Repair || !t.snapshot.Foreign) {
			t.fail(c.awaitSync(ctx, t, func() error { return c.compareHistory(ctx, t) }))
		}
	}
}

func (c *comparison) compareHistory(ctx context.Context, t *table) error {
	// The target first: a history is committed before its target, and so cannot be behind.
	latest, err := c.observer.Latest(ctx, t.check.Target)
	if err != nil {
		return err
	}
	history, err := rowhistory.OpenTable(ctx, c.observer.Lake, t.check.Target, c.BufferBytes/2)
	if err != nil {
		return err
	}
	defer history.Close()
	if err := c.checkTogether(history, latest); err != nil {
		return err
	}
	target := rowhistory.Target{Table: latest.Table, Position: latest.Routes[0].Position.String()}
	for _, r := range latest.Routes {
		target.Projections = append(target.Projections, r.Projection)
	}
	if !c.Repair {
		t.history, err = history.Differences(ctx, target)
		return err
	}
	t.history, err = history.Mend(ctx, target, time.Now())
	if err == nil && t.history.Total() > 0 {
		err = history.CommitEdit(ctx)
	}
	if errors.Is(err, catalog.ErrConflict) { // the sync meets the repair too, and mends the history itself
		return errHistoryApart
	}
	return err
}

// checkTogether fails with errHistoryApart unless a history has had just the logged changes that a snapshot of its target has.
func (c *comparison) checkTogether(history *rowhistory.Table, target *observe.Snapshot) error {
	stored := history.Stored
	if !history.Follows(target.Layout) || !stored.StaleSince.IsZero() || stored.Comparisons != target.Comparisons {
		return errHistoryApart
	}
	for _, r := range target.Routes {
		for address, positions := range stored.Through {
			// A job of one server may reach it under any address.
			if address != r.Source.Address() && (len(c.Sources) != 1 || len(stored.Through) != 1) {
				continue
			}
			for _, encoded := range positions {
				position, err := r.Source.RestorePosition(encoded)
				if err != nil {
					return err
				}
				if !r.Position.Covers(position) {
					return errHistoryApart
				}
			}
		}
	}
	return nil
}

func describeHistory(d rowhistory.Differences) string {
	return fmt.Sprintf("the current versions in its history were found to differ from its rows: %d missing, %d extra, %d changed", d.Missing, d.Extra, d.Changed)
}
