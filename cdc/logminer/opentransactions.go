package logminer

import (
	"context"
	"strings"
)

// openTransactions is the server's list of open transactions. It shows which ones have ended without a record of
// that in the log, as the markers of replication tools do. They would hold the mining back for ever.
type openTransactions struct {
	// Whatever is not listed, and began before Resume, had ended by SCN.
	position
	// listed has their ids, if the server tells them as its log does. It may list one without its start.
	listed map[string]bool
}

func (c *openTransactions) hasEnded(xid string, first scn) bool {
	return first < c.Resume && !c.listed[xid]
}

// takeCensus reads the SCN on both sides of the list. A transaction that ends after the second was listed, or began after the first.
func (s *Source) takeCensus(ctx context.Context) (*openTransactions, error) {
	before, err := s.moment(ctx)
	if err != nil {
		return nil, err
	}
	c := &openTransactions{position: position{Database: s.identity, Resume: before.scn}, listed: map[string]bool{}}
	var xid string
	var first scn
	err = s.each(ctx, s.local, s.openTransactions, nil, []any{nullable(&xid), nullable(&first)}, func() error {
		c.listed[strings.ToLower(xid)] = true
		if first > 0 {
			c.Resume = min(c.Resume, first)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	after, err := s.moment(ctx)
	c.SCN = after.scn
	return c, err
}
