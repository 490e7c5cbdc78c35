package mysql

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"lakesync/cdc"
	"lakesync/cdc/mysql/wire"
)

// CheckPositions implements cdc.Source.
func (s *Source) CheckPositions(ctx context.Context, saved []cdc.Position) error {
	now, err := s.now(ctx)
	if err != nil {
		return err
	}
	for _, p := range saved {
		// In one log the place decides: it is ahead of the server's GTID set
		// while a transaction commits, and behind ours after a reset.
		p := p.(position)
		sharesHistory := p.sharesHistory(now)
		hasAll := sharesHistory && now.Covers(p) // an empty set would fit any server
		if s.mariaDB && p.Server != now.Server && p.domains.isKnown() {
			if hasAll, sharesHistory, err = s.hasLogged(ctx, p.domains); err != nil {
				return err
			}
		}
		if now.reaches(p.place) || p.Server != now.Server && hasAll {
			continue
		}
		where := fmt.Sprintf("the job stands at %s, and %s at %s", p, s.cfg.Address, now)
		switch {
		case p.Server == now.Server:
			return fmt.Errorf("%w: %s; the server's binlog was reset, or the server was restored from a backup", cdc.ErrPositionLost, where)
		case sharesHistory:
			return fmt.Errorf("%w: %w: %s; it is a replica that lacks some of those transactions", cdc.ErrUnavailable, cdc.ErrPositionLost, where)
		}
		return fmt.Errorf("%w: %s; it is another server than the one that the job synced from, so check hostname and port", cdc.ErrOtherSource, where)
	}
	return nil
}

func (p position) sharesHistory(other position) bool {
	if p.gtids == nil || other.gtids == nil {
		return false
	}
	for source := range *p.gtids {
		if (*other.gtids)[source] != nil {
			return true
		}
	}
	return false
}

// dumpFrom chooses how to ask for the binlog after from. It prefers the place,
// where that is in this server's log and was read from it: a server that was
// reset, or lost its last transactions in a crash, gives their GTIDs to others.
func (s *Source) dumpFrom(ctx context.Context, from position) (request wire.DumpRequest, err error) {
	byGTID, here := from.gtids != nil && s.on("gtid_mode"), from.Server == s.identity()
	if byGTID && here && from.Created != 0 {
		files, err := s.binlogFiles(ctx)
		if err != nil {
			return request, err
		}
		byGTID = !slices.ContainsFunc(files, func(file position) bool { return file.File == from.File })
	}
	switch {
	case byGTID:
		return wire.DumpRequest{GTIDs: from.gtids}, nil
	case !here && s.mariaDB && from.domains.isKnown():
		return wire.DumpRequest{Domains: new(from.domains.String()), Offset: firstOffset}, nil
	case !here:
		return request, fmt.Errorf("%w: %s is in the binlog of %s, and %s is now %s", cdc.ErrOtherSource, from, from.Server, s.cfg.Address, s.identity())
	case from.Offset > math.MaxUint32:
		// Out of the request's reach. What is read twice, the tables' positions cover.
		return wire.DumpRequest{File: from.File, Offset: firstOffset}, nil
	}
	return wire.DumpRequest{File: from.File, Offset: uint32(from.Offset)}, nil
}

// timeSetting reads a number of units. A setting that is missing counts as zero.
func timeSetting(text string, unit time.Duration) time.Duration {
	count, _ := strconv.ParseFloat(text, 64)
	return time.Duration(count * float64(unit))
}

// warnOfRetention warns if a transaction that the job still needed was halfway to being purged.
func (s *Source) warnOfRetention(committed time.Time) {
	if age := time.Since(committed); s.retention > 0 && age > s.retention/2 {
		s.retentionNotice.Do(func() {
			s.cfg.Log.Warn("the position nears the end of the binlog's retention", "server", s.cfg.Address, "age", age.Round(time.Second),
				"retention", s.retention, "fix", "keep the binlog for longer, or run the job more often")
		})
	}
}
