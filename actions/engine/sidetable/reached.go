package sidetable

import (
	"encoding/json"
	"slices"

	"lakesync/actions/engine/state"
	"lakesync/cdc"
	"lakesync/cdc/logreader"
)

// Reached is how far a table that is committed before its target has got in each log. It has several positions for one only after a failover.
type Reached map[*logreader.Cursor][]cdc.Position

// RestoreReached takes what Reached.Encode has returned.
func (s *Set) RestoreReached(stored map[string][]json.RawMessage) (Reached, error) {
	reached := Reached{}
	for _, log := range s.logs {
		for address, positions := range stored {
			// A job of one server may reach it under any address.
			if address != log.Source.Address() && (len(s.job.Sources) != 1 || len(stored) != 1) {
				continue
			}
			for _, encoded := range positions {
				position, err := log.Source.RestorePosition(encoded)
				if err != nil {
					return nil, err
				}
				reached[log] = append(reached[log], position)
			}
		}
	}
	return reached, nil
}

// Has reports whether the table holds what a transaction did. commit is nil for a change that a comparison found.
func (r Reached) Has(log *logreader.Cursor, commit cdc.Position) bool {
	return commit != nil && slices.ContainsFunc(r[log], func(p cdc.Position) bool { return p.Covers(commit) })
}

// ForgetFuture drops the positions that the source has not reached, and reports whether there were any.
// A log that was reset would come to them again, with other changes.
func (r Reached) ForgetFuture() (hadAny bool) {
	for log, positions := range r {
		r[log] = slices.DeleteFunc(positions, func(p cdc.Position) bool { return !log.StartHead.Covers(p) })
		hadAny = hadAny || len(r[log]) < len(positions)
	}
	return hadAny
}

// Advance notes that the table has all that some logs have brought.
func (r Reached) Advance(logs ...*logreader.Cursor) {
	for _, log := range logs {
		if log.Started() {
			r.Add(log, log.Applied())
		}
	}
}

// Add notes that the table has all of a log up to a position.
func (r Reached) Add(log *logreader.Cursor, position cdc.Position) {
	if !r.Has(log, position) {
		r[log] = append(slices.DeleteFunc(r[log], position.Covers), position)
	}
}

// IsAheadOf reports whether the table has changes of a log that a position does not cover.
func (r Reached) IsAheadOf(log *logreader.Cursor, position cdc.Position) bool {
	return slices.ContainsFunc(r[log], func(p cdc.Position) bool { return !position.Covers(p) })
}

// Encode returns the positions as they are stored.
func (r Reached) Encode() map[string][]json.RawMessage {
	stored := map[string][]json.RawMessage{}
	for log, positions := range r {
		address := log.Source.Address()
		for _, position := range positions {
			stored[address] = append(stored[address], state.Encode(position))
		}
	}
	return stored
}
