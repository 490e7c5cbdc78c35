package postgres

import (
	"encoding/json"

	"github.com/jackc/pglogrepl"

	"lakesync/cdc"
)

// position has the transactions whose commit record begins before it.
type position struct {
	// Database is the cluster's system identifier, and the database's OID.
	Database string        `json:"database"`
	LSN      pglogrepl.LSN `json:"lsn"`
	timeline
	// Last is zero unless a log has led here.
	Last lastCommit `json:"last,omitzero"`
	// unkept means that it was taken while there was no slot, so that a plan can be made, and no more.
	unkept bool
	// DDL is found beside the log, so a log may be at an LSN both before and after it has told of some.
	// told numbers the last poll that comes before the position, and awaited the one that has to.
	told, awaited int
}

// Covers implements cdc.Position. After a failover that lost commits, a position among those covers nothing new.
func (p position) Covers(other cdc.Position) bool {
	o, ok := other.(position)
	return ok && o.Database == p.Database && o.ID <= p.ID && o.LSN <= p.LSN && o.awaited <= p.told
}

func (p position) String() string { return p.LSN.String() }

// at returns the position of an LSN that the server's history is known to reach.
func (s *Source) at(lsn pglogrepl.LSN) position {
	return position{Database: s.identity, LSN: lsn, timeline: s.history.at(lsn)}
}

// RestorePosition implements cdc.Source.
func (s *Source) RestorePosition(stored json.RawMessage) (cdc.Position, error) {
	restored, err := cdc.DecodePosition[position](stored)
	if err != nil {
		return nil, err
	}
	p := restored.(position)
	// The first release stored no timeline. It moved the slot after each commit, so it has been on no later timeline than the slot.
	if p.ID == 0 {
		p.timeline = s.history.at(min(p.LSN, s.firstConfirmed))
	}
	return p, nil
}
