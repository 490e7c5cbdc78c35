package engine

import (
	"context"
	"errors"
	"maps"
	"slices"

	"lakesync/cdc"
	"lakesync/schema"
)

// A source that is a cdc.Keeper is told which tables to log, and how much of the log the lake has.

var errNewlyKept = errors.New("the source has only now begun to log some tables")

// keepLogs comes after the plan, which writes nothing, and so may call for a new one.
func (r *run) keepLogs(ctx context.Context) error {
	for _, s := range r.servers {
		if s.keeper == nil {
			continue
		}
		// A new slot must not stand in for one that is lost.
		if err := s.chooseStart(ctx); err != nil {
			return err
		}
		names := slices.DeleteFunc(slices.Collect(maps.Keys(s.shards)), func(name schema.Name) bool { return s.shards[name].Detached })
		if changed, err := s.keeper.EnsurePublished(ctx, names); err != nil {
			return err
		} else if changed {
			return errNewlyKept
		}
	}
	return nil
}

// releaseLogs gives up what precedes the recorded cut, and every paused table that has a position.
func (r *run) releaseLogs() (err error) {
	for _, s := range r.servers {
		if s.keeper == nil {
			continue
		}
		before := s.at
		for name := range r.pauses.causes {
			if t := r.targets[name]; t != nil && t.unwritten && r.record.Tables[name].Table == "" {
				continue // it will begin with a copy
			}
			var left cdc.Position
			if stored := r.record.Tables[name].Positions[s.Address()]; stored == nil {
				return nil
			} else if left, err = s.RestorePosition(stored); err != nil {
				return err
			} else if before.Covers(left) {
				before = left
			}
		}
		if err := s.keeper.ConfirmFlush(before); err != nil {
			return err
		}
	}
	return nil
}

// extendsGoal reports whether a bounded run should read on, so as to end at a boundary after all.
func (s *server) extendsGoal() bool {
	const mostExtensions = 5 // a row may never be at rest
	for _, sh := range s.shards {
		if sh.ahead != nil && s.passed(s.goal) && !s.passed(sh.ahead) && s.extensions < mostExtensions {
			s.extensions++
			return true
		}
	}
	return false
}
