package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pglogrepl"

	"lakesync/cdc"
)

// A server that is started from a snapshot of its disk keeps its timeline and its slots, and writes another log under
// the same LSNs. What the slot has confirmed is common to both logs. The rest of the way to a position is read again.

// lastCommit is the last transaction that a log has brought before a position. One without a Time is where a log began that has brought none.
type lastCommit struct {
	// LSN is where its commit record begins, and Time that of the commit, in microseconds.
	LSN  pglogrepl.LSN `json:"lsn"`
	Time int64         `json:"time,omitempty"`
}

func lastCommitOf(begin *pglogrepl.BeginMessage) lastCommit {
	return lastCommit{begin.FinalLSN, begin.CommitTime.UnixMicro()}
}

// checkLastCommit fails unless the log leads to the latest of some positions as it did before. Nothing may be reading the slot.
func (s *Source) checkLastCommit(ctx context.Context, confirmed pglogrepl.LSN, saved []cdc.Position) error {
	var latest position
	for _, stored := range saved {
		if p := stored.(position); p.Last != (lastCommit{}) && p.LSN > latest.LSN {
			latest = p
		}
	}
	if latest.LSN <= max(confirmed, s.retraced) {
		return nil
	}
	isSame, err := s.retrace(ctx, confirmed, latest)
	if err != nil {
		return err
	} else if !isSame {
		return fmt.Errorf("%w: the position is %s, and the server's log now has other transactions before that; %s", cdc.ErrPositionLost, latest, lostCommits)
	}
	s.retraced = latest.LSN
	return s.poll(ctx, "waiting for the slot to be free", "SELECT active_pid::text FROM pg_replication_slots WHERE slot_name = $1 AND active", s.cfg.Slot)
}

// retrace reports whether the log has a position's last commit, and then no other transaction before the position.
func (s *Source) retrace(ctx context.Context, confirmed pglogrepl.LSN, p position) (isSame bool, err error) {
	stream, err := s.openStream(ctx, s.cfg.Slot, false, max(confirmed, p.Last.LSN))
	if err != nil {
		return false, err
	}
	defer stream.close()
	isDue := p.Last.Time != 0 && p.Last.LSN >= confirmed
	for m := range stream.messages {
		if m.reached >= p.LSN {
			return !isDue, nil
		} else if len(m.data) == 0 || pglogrepl.MessageType(m.data[0]) != pglogrepl.MessageTypeBegin {
			continue
		}
		parsed, err := pglogrepl.Parse(m.data)
		if err != nil {
			return false, err
		}
		switch met := lastCommitOf(parsed.(*pglogrepl.BeginMessage)); {
		case met.LSN >= p.LSN:
			return !isDue, nil
		case met != p.Last:
			return false, nil
		}
		isDue = false
	}
	return false, stream.failure
}
