// Package recount reads a table without a key while it is being written.
//
// Such a table is a multiset: all that there is to know is how many rows each
// value has. A scan sees one instant, but most servers tell only that this lies
// within a window of their log. For a value that changes in the window, the
// scan may or may not include the change. Three things settle such a value:
//
//   - Snapshots are opened and dropped, which reads no row, until the window of one leaves the value alone.
//   - No value ever has fewer than no rows, which rules out most instants of a window.
//   - Each further scan counts the unsettled values again, and has to agree with those before.
//
// A count is never guessed. If a few scans do not settle it, the read fails.
package recount

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/cdc"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// maxScans is the most that one read makes.
const maxScans = 6

// SearchTime is the usual Read.SearchTime.
const SearchTime = 250 * time.Millisecond

const remedy = "give the table a primary key, which may be an invisible column, or pause its writers for a moment"

var (
	// ErrUnsettled means that the scans have left a count in doubt.
	ErrUnsettled = errors.New("it has no key, and equal rows of it are written without a break, so their number cannot be told; " + remedy)
	// ErrSpoiled means that a read has to start over with a new Tally.
	ErrSpoiled = errors.New("it has no key, and its rows could not be counted")

	errOverflowed  = fmt.Errorf("%w: too many changed at once; %s", ErrSpoiled, remedy)
	errUnexplained = fmt.Errorf("%w: some changed, and the log does not show it; %s", ErrSpoiled, remedy)
)

// Surplus is how many more rows of a value the first scan found than the table had at the tally's start. It may be negative.
type Surplus map[keyindex.Key]int64

// Client follows the log, and takes the rows.
type Client interface {
	// AfterLog waits until the Tally has been told the changes up to a position; nil is where the log stands.
	// It then calls do with the position that the log has reached. The Tally is told nothing during that call.
	AfterLog(ctx context.Context, position cdc.Position, do func(reached cdc.Position)) error
	// Keep takes rows of the first scan, and returns their key columns, or nil if it has left out all of them.
	Keep(ctx context.Context, rows schema.Rows) ([]arrow.Array, error)
	// Skim is Keep for the later scans, whose rows are only counted.
	Skim(ctx context.Context, rows schema.Rows) ([]arrow.Array, error)
}

// Read is one reading of a table.
type Read struct {
	Source cdc.Database
	Table  cdc.Copyable
	Tally  *Tally
	Client Client
	// SearchTime is how long the first scan waits for a snapshot that leaves no value in doubt. Each later one waits twice as long.
	SearchTime time.Duration
}

// Run gives the client the table's rows. Less the surplus, they are the table as it was at the tally's start.
func (r Read) Run(ctx context.Context) (Surplus, error) {
	var scanTime time.Duration
	for number := range maxScans {
		// A search that may last as long as a scan also keeps the scans apart.
		s := &scan{Read: r, isFirst: number == 0, searchTime: max(r.SearchTime<<number, scanTime)}
		err := s.run(ctx)
		if err != nil {
			return nil, err
		}
		scanTime = time.Since(s.began)
		surplus, err := s.conclude(ctx)
		if surplus != nil || err != nil {
			return surplus, err
		}
	}
	return nil, ErrUnsettled
}

// scan is one pass over the table.
type scan struct {
	Read
	isFirst    bool
	searchTime time.Duration

	began time.Time
	// counts is nil until a window is accepted.
	counts map[keyindex.Key]int64
}

func (s *scan) run(ctx context.Context) error {
	err := s.Source.AwaitCapacity(ctx)
	if err != nil {
		return err
	}
	table, hasSnapshots := s.Table.(cdc.Snapshotter)
	if hasSnapshots {
		err = s.readSnapshot(ctx, table)
	}
	if !hasSnapshots || errors.Is(err, cdc.ErrNoSnapshot) {
		return s.readAtOnce(ctx)
	}
	return err
}

// record has the tally record the changes after a position, and returns that once reads see it.
func (s *scan) record(ctx context.Context) (low cdc.Position, err error) {
	err = s.Client.AfterLog(ctx, nil, func(reached cdc.Position) {
		s.Tally.record()
		low = reached
	})
	if err != nil {
		return nil, err
	}
	return low, s.Source.AwaitVisible(ctx, low)
}

func (s *scan) readSnapshot(ctx context.Context, table cdc.Snapshotter) error {
	_, err := s.record(ctx)
	accepts := newSearch(s.searchTime).accepts
	for err == nil && s.counts == nil {
		err = table.WithSnapshot(ctx, func(snapshot cdc.Snapshot) error {
			err := s.offer(ctx, snapshot.Window, accepts)
			if err != nil || s.counts == nil {
				return err
			}
			return snapshot.Read(func(rows schema.Rows) error { return s.take(ctx, rows) })
		})
	}
	return err
}

// readAtOnce is for a table without snapshots. The window is known once the first rows have come.
func (s *scan) readAtOnce(ctx context.Context) error {
	if !s.isFirst {
		err := cdc.Sleep(ctx, s.searchTime)
		if err != nil {
			return err
		}
	}
	low, err := s.record(ctx)
	if err != nil {
		return err
	}
	closeWindow := func() error {
		if s.counts != nil {
			return nil
		}
		high, err := s.Source.End(ctx)
		if err != nil {
			return err
		}
		return s.offer(ctx, cdc.Window{Low: low, High: high}, func(doubt) bool { return true })
	}
	err = s.Table.Read(ctx, cdc.Range{}, func(rows schema.Rows) error {
		err := closeWindow()
		if err != nil {
			return err
		}
		return s.take(ctx, rows)
	})
	if err != nil {
		return err
	}
	return closeWindow()
}

// offer begins the scan if accepts likes the window.
func (s *scan) offer(ctx context.Context, window cdc.Window, accepts func(doubt) bool) error {
	var overflowed bool
	err := s.Client.AfterLog(ctx, window.High, func(cdc.Position) {
		overflowed = s.Tally.overflowed
		if !overflowed && accepts(s.Tally.assess(window)) {
			s.counts, s.began = s.Tally.beginScan(), time.Now()
		}
	})
	if overflowed {
		return errOverflowed
	}
	return err
}

func (s *scan) take(ctx context.Context, rows schema.Rows) error {
	deliver := s.Client.Skim
	if s.isFirst {
		deliver = s.Client.Keep
	}
	columns, err := deliver(ctx, rows)
	if err != nil || columns == nil || len(s.counts) == 0 {
		return err
	}
	for _, key := range keyindex.Append(nil, columns) {
		if n, wanted := s.counts[key]; wanted {
			s.counts[key] = n + 1
		}
	}
	return nil
}

// conclude returns nil while a value is unsettled.
func (s *scan) conclude(ctx context.Context) (surplus Surplus, err error) {
	explained := true
	err = s.Client.AfterLog(ctx, nil, func(cdc.Position) {
		explained = s.Tally.endScan(s.counts)
		if explained && s.Tally.unsettled() == 0 {
			surplus = s.Tally.surplus()
		}
	})
	if !explained {
		return nil, errUnexplained
	}
	return surplus, err
}
