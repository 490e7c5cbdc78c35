package engine

import (
	"context"
	"fmt"

	"lakesync/cdc"
)

// A shard whose position the log has not reached cannot be committed, whatever changes it gets
// meanwhile. That passes as the log catches up. If the log ends without having led there, it never
// will, and the target would stay as it is for ever while the job seems to run.

// arrival is where the log has to have reached a shard's position.
type arrival struct {
	position cdc.Position
	// by is where the log ended at some time after the position was taken.
	by cdc.Position
}

// checkArrivals fails for a shard whose position the log has gone past without reaching it.
func (s *server) checkArrivals(ctx context.Context) (err error) {
	if s.db == nil || !s.heard {
		return nil
	}
	var end cdc.Position
	for _, sh := range s.shards {
		if sh.Detached || s.passed(sh.position) {
			continue
		}
		if sh.arrival.position == nil || !isSamePosition(sh.arrival.position, sh.position) {
			if end == nil {
				if end, err = s.End(ctx); err != nil {
					return err
				}
			}
			sh.arrival = arrival{sh.position, end}
		}
		if s.passed(sh.arrival.by) {
			return sh.unreached()
		}
	}
	return nil
}

// checkAllArrived is for a bounded run that has reached its goal, which it took after every position.
func (r *run) checkAllArrived() error {
	for _, t := range r.sortedTargets() {
		for _, sh := range t.live() {
			if sh.server.db != nil && !sh.server.passed(sh.position) {
				return sh.unreached()
			}
		}
	}
	return nil
}

func (sh *shard) unreached() error {
	return blame(sh.target.name, fmt.Errorf("%w: the log of %s has got to %s, and has not led to %s, where %s stands, so its changes cannot be committed",
		cdc.ErrPositionLost, sh.server.Address(), sh.server.at, sh.position, sh.label))
}
