package mysql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"lakesync/cdc/mysql/wire"
)

// domainPosition is MariaDB's GTID position: the last transaction of each replication domain. It never changes.
//
// One server may log a domain's numbers out of order, unless gtid_strict_mode is on. So within
// one log the place decides, and the domains serve only to find a position on another server.
type domainPosition struct {
	last []mysql.MariadbGTID
	// isLowerBound means that some later transactions may be before the place too.
	isLowerBound bool
}

// parseDomains also reads gtid_binlog_state, which has the last transaction of each server in each domain.
func parseDomains(text string) (*domainPosition, error) {
	d := &domainPosition{}
	for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		gtid, err := mysql.ParseMariadbGTID(part)
		if err != nil {
			return nil, fmt.Errorf("%q is not a GTID position: %w", text, err)
		}
		d.last = append(d.last, *gtid)
	}
	return d, nil
}

// domainsBetween returns the position of a place, given the server's just before and after that was read.
func domainsBetween(before, after string) (*domainPosition, error) {
	d, err := parseDomains(before)
	if err == nil {
		d.isLowerBound = before != after
	}
	return d, err
}

func (d *domainPosition) String() string {
	parts := make([]string, len(d.last))
	for i := range d.last {
		parts[i] = d.last[i].String()
	}
	return strings.Join(parts, ",")
}

func (d *domainPosition) isKnown() bool { return d != nil && !d.isLowerBound }

func (d *domainPosition) has(gtid mysql.MariadbGTID) bool {
	return slices.ContainsFunc(d.last, func(last mysql.MariadbGTID) bool {
		return last.DomainID == gtid.DomainID && last.SequenceNumber >= gtid.SequenceNumber
	})
}

func (d *domainPosition) hasAll(other *domainPosition) bool {
	return !slices.ContainsFunc(other.last, func(gtid mysql.MariadbGTID) bool { return !d.has(gtid) })
}

// isFollowedBy reports whether no transaction of a domain lies between the position and one more.
func (d *domainPosition) isFollowedBy(gtid mysql.MariadbGTID) bool {
	gtid.SequenceNumber--
	return gtid.SequenceNumber == 0 || d.has(gtid)
}

// after returns the position after one more transaction, or nil if d is.
func (d *domainPosition) after(gtid mysql.MariadbGTID) *domainPosition {
	if d == nil || gtid.SequenceNumber == 0 {
		return d
	}
	last := slices.Clone(d.last)
	if i := slices.IndexFunc(last, func(other mysql.MariadbGTID) bool { return other.DomainID == gtid.DomainID }); i >= 0 {
		last[i] = gtid
	} else {
		last = append(last, gtid)
	}
	return &domainPosition{last: last}
}

// hasLogged reports whether the server has logged all transactions of a position, and whether any of the servers that those came from.
// A promoted replica gives the numbers that it never got to transactions of its own, so the numbers alone do not tell.
func (s *Source) hasLogged(ctx context.Context, d *domainPosition) (all, some bool, err error) {
	rows, err := s.pool.Query(ctx, "SELECT @@gtid_binlog_state")
	if err != nil {
		return false, false, err
	}
	state, err := parseDomains(rows[0][0])
	if err != nil {
		return false, false, err
	}
	all = len(d.last) > 0 // an empty position would fit any server
	for _, gtid := range d.last {
		i := slices.IndexFunc(state.last, func(l mysql.MariadbGTID) bool { return l.DomainID == gtid.DomainID && l.ServerID == gtid.ServerID })
		all, some = all && i >= 0 && state.last[i].SequenceNumber >= gtid.SequenceNumber, some || i >= 0
	}
	return all, some, nil
}

// endsWithApplied reports whether the binlog has the last transactions that the server has applied as a replica.
func (s *Source) endsWithApplied(ctx context.Context, applied string) (bool, error) {
	want, err := parseDomains(applied)
	if err != nil {
		return false, err
	}
	hasAll, _, err := s.hasLogged(ctx, want)
	return hasAll, err
}

// prepareDomains returns the position at which a reader of a replica id begins, and its transactionReader.placedFrom.
func (s *Source) prepareDomains(ctx context.Context, from position, replica uint32) (_ position, placedFrom *place, err error) {
	switch {
	case !s.mariaDB:
	case from.Server != s.identity():
		now, err := s.now(ctx)
		return from, &now.place, err
	case from.domains.isKnown():
	case replica != s.cfg.ServerID: // the server would scan a file for the answer, and only the job's own positions are saved
		from.domains = nil
	default:
		from.domains, err = s.domainsAt(ctx, from.place)
	}
	return from, nil, err
}

// domainsAt returns nil if the server does not tell.
func (s *Source) domainsAt(ctx context.Context, p place) (*domainPosition, error) {
	rows, err := s.pool.Query(ctx, fmt.Sprintf("SELECT p FROM (SELECT BINLOG_GTID_POS(%s, %d) AS p LIMIT 1) t WHERE p IS NOT NULL", wire.Literal(p.File), p.Offset))
	switch {
	case denied(err):
		return nil, nil
	case err != nil || len(rows) == 0:
		return nil, err
	}
	return parseDomains(rows[0][0])
}
