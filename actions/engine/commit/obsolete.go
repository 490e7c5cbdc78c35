package commit

import (
	"context"
	"fmt"

	"lakesync/lakehouse"
)

// Obsolete is the target of a working table that the job follows no more.
type Obsolete struct {
	Name  string
	Table *lakehouse.Table
	// Needed means that its rows are being moved, in the background.
	Needed bool
}

// dropObsolete follows the commits of the round's targets, which may have got their rows from these. The checkpoint lists any that it leaves for a later round.
func (e *executor) dropObsolete(ctx context.Context, round Round) error {
	for _, t := range round.Obsolete {
		if t.Needed {
			continue
		}
		if round.Boundary != nil && round.Boundary.Kind == CaughtUp {
			<-e.upkeep.done()
		}
		if e.upkeep.isBusyWith(t.Name) {
			continue
		}
		if err := t.Table.Drop(ctx); err != nil {
			return fmt.Errorf("drop %s, which has held the working table of an online schema change: %w", t.Table, err)
		}
	}
	return nil
}
