package verify

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"golang.org/x/sync/errgroup"

	"lakesync/actions/engine/derive/cascade"
	"lakesync/actions/engine/observe"
	"lakesync/actions/engine/rowhistory"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// comparison is one reading of some targets, their sources and the logs between them.
type comparison struct {
	*Config
	observer *observe.Observer
	tables   []*table
	low      map[cdc.Source]cdc.Position
	throttle cdc.Throttle
	// lineage and cascades serve the first reading. renewedAt is when they were opened.
	lineage   lineage
	cascades  resolutions
	renewedAt time.Time
	// room and letterRoom are the memory left for suspects, and for their dead letters.
	room, letterRoom atomic.Int64
}

// table is a target in one comparison.
type table struct {
	check    *verification
	snapshot *observe.Snapshot
	place    uint32
	routes   []*route
	chunks   []chunk
	// fixedFields and updatedFields divide Compared by whether a cascade can update them.
	fixedFields, updatedFields []int

	// mu guards all below while the sides are being read.
	mu sync.Mutex
	// err ends the table's part in the comparison.
	err    error
	counts Counts
	// diffed is set once counts is final.
	diffed   bool
	suspects map[keyindex.Key]*suspect
	listed   []keyindex.Key
	// busy means that the log has touched rows of a multiset since low, which were therefore not compared.
	busy bool
	// overflowed means that suspects had no room for all.
	overflowed bool
	repaired   int64
	// behind is set if the log has changes that the target lacks.
	behind bool
	// faults are in the metadata by which readers skip files.
	faults []lakehouse.MetadataFault
	// history is how its history has differed from it.
	history rowhistory.Differences
	moved   movedRows
	// repairsAhead means that its repair does not wait for the parent changes that it lacks.
	repairsAhead bool
}

// route is a source table in one comparison.
type route struct {
	observe.Route
	table *table
	place uint32
	// at is how far its log has been read.
	at cdc.Position
	// ahead counts the changes after at that it has had, of a large transaction.
	// repeated counts those that are yet to come a second time, once the log is read again.
	ahead, repeated int
	// owed is the latest change to a suspect before low that the lake was seen to lack.
	owed cdc.Position
	// owedParent is the latest parent change that a repair's rows may show.
	owedParent cdc.Position
	parentChanges
	routeOmissions
}

// chunk is a range that was read at one instant.
type chunk struct {
	route *route
	keys  cdc.Range
	// void means that a truncation followed it.
	void bool
}

func (t *table) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
}

func (t *table) fail(err error) { t.update(func() { t.err = cmp.Or(t.err, err) }) }

func (t *table) failure() (err error) {
	t.update(func() { err = t.err })
	return err
}

func withoutFailed(tables []*table) []*table {
	return slices.DeleteFunc(slices.Clone(tables), func(t *table) bool { return t.err != nil })
}

// compare returns the verifications that need another comparison.
func compare(ctx context.Context, cfg *Config, observer *observe.Observer, pending []*verification) (again []*verification, err error) {
	c := &comparison{Config: cfg, observer: observer, low: map[cdc.Source]cdc.Position{}, throttle: cdc.NewThrottle(cfg.RowsPerSecond)}
	defer c.closeForks()
	c.letterRoom.Store(cfg.BufferBytes / 8)
	c.room.Store(cfg.BufferBytes / 2)
	for i, v := range pending {
		t := &table{check: v, place: uint32(i), suspects: map[keyindex.Key]*suspect{}}
		t.snapshot, t.err = observer.Latest(ctx, v.Target)
		if _, isUsage := errors.AsType[*schema.UsageError](t.err); isUsage {
			return nil, t.err
		}
		c.tables = append(c.tables, t)
	}
	c.lineage, c.renewedAt = c.openLineage(ctx, withoutFailed(c.tables), false), time.Now()
	for _, t := range withoutFailed(c.tables) {
		t.begin(cmp.Or(c.lineage[t.check.Target], t.snapshot))
	}
	if err := c.findSuspects(ctx); err != nil {
		return nil, err
	}
	for _, t := range withoutFailed(c.tables) {
		t.fail(c.settleDoubts(ctx, t))
	}
	c.examine(ctx)
	c.repairMetadata(ctx)
	c.compareHistories(ctx)
	for _, t := range c.tables {
		if ctx.Err() == nil && c.conclude(ctx, t) {
			again = append(again, t.check)
		}
	}
	return again, nil
}

// begin takes the commit that is to be compared.
func (t *table) begin(snapshot *observe.Snapshot) {
	t.snapshot = snapshot
	for i, stored := range snapshot.Routes {
		f := &route{Route: *stored, table: t, place: uint32(i), at: stored.Position}
		if snapshot.IgnoredCascades {
			f.doubt = cascade.AnyColumn
		}
		t.routes = append(t.routes, f)
	}
	t.divideFields()
}

func (c *comparison) findSuspects(ctx context.Context) error {
	spill, err := newHashSpill(c.Lake.CacheDir)
	if err != nil {
		return err
	}
	defer spill.close()

	// Up to low first, so that a log which does not lead there costs no read.
	for _, t := range withoutFailed(c.tables) {
		t.fail(c.takeLow(ctx, t))
	}
	c.cascades = c.newResolutions(c.lineage, withoutFailed(c.tables))
	c.enterLog(ctx, c.tables, func(f *route) (cdc.Position, error) { return c.low[f.Source], nil }, spill)
	c.enterCompleted(ctx, withoutFailed(c.tables), spill)
	tables := withoutFailed(c.tables)
	var lake sync.WaitGroup
	lake.Go(func() {
		for _, t := range tables {
			t.auditManifests()
		}
		c.readLake(ctx, tables, (*table).countPart, func(t *table, columns []arrow.Array) error {
			t.update(func() { t.counts.OtherShards -= int64(columns[0].Len()) })
			return spill.add(lakeSide, t.lakeEntries(columns))
		})
	})
	var plain, busy []*table
	for _, t := range tables {
		if t.needsCounter() {
			busy = append(busy, t)
		} else {
			plain = append(plain, t)
		}
	}
	if c.Streams != nil {
		c.readStreams(ctx, plain, spill)
	} else {
		c.readSources(ctx, plain, spill)
	}
	lake.Wait()
	// A schema change in the log may explain a read that failed.
	c.enterLog(ctx, plain, endOfLog(ctx), spill)
	c.cascades.close()
	for _, t := range withoutFailed(plain) {
		t.fail(c.checkNoneSlipped(t))
	}
	c.countBusy(ctx, busy, spill)
	if err := context.Cause(ctx); err != nil {
		return err
	}
	return c.diff(spill)
}

// enterLog enters the tables' changes into the hash spill, cascades included.
func (c *comparison) enterLog(ctx context.Context, tables []*table, goal func(*route) (cdc.Position, error), spill *hashSpill) {
	c.followCascades(ctx, c.cascades, tables, goal, func(f *route, changes logged) error {
		f.table.behind = true
		if f.table.needsCounter() {
			return f.enterEarly(spill, changes)
		}
		changes = c.withoutIncomplete(f, changes)
		if changes.columns == nil {
			return nil
		}
		entries := f.entries(changes.columns, func(row int) uint32 { return changes.note(row, c.low[f.Source]) })
		if changes.cascaded == nil || f.table.snapshot.Layout.Mode != schema.Upsert {
			return spill.add(logSide, entries)
		}
		return c.enterCascaded(f.table, changes, entries, spill)
	})
}

// takeLow leaves the sources showing all that the table's target has, and all up to low.
func (c *comparison) takeLow(ctx context.Context, t *table) error {
	for _, f := range t.routes {
		var err error
		switch source := f.Source.(type) {
		case cdc.Stream:
			err = c.takeStreamLow(ctx, source, f)
		case cdc.Database:
			err = c.takeDatabaseLow(ctx, source, f)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) takeDatabaseLow(ctx context.Context, source cdc.Database, f *route) error {
	if c.low[source] == nil {
		now, err := source.Now(ctx)
		if err == nil {
			err = source.AwaitVisible(ctx, now)
		}
		if err != nil {
			return err
		}
		c.low[source] = now
	}
	if c.low[source].Covers(f.Position) {
		return nil
	} else if err := source.CheckPositions(ctx, []cdc.Position{f.Position}); err != nil {
		return err
	}
	return source.AwaitVisible(ctx, f.Position)
}

func (c *comparison) takeStreamLow(ctx context.Context, source cdc.Stream, f *route) (err error) {
	if c.low[source] == nil {
		if c.low[source], err = source.End(ctx); err != nil {
			return err
		}
	}
	err = source.CheckPositions(ctx, []cdc.Position{f.Position})
	if err == nil {
		c.low[source] = source.Later(c.low[source], f.Position)
	}
	return err
}

// partReader delivers the live rows of one file of a target, or none if the file is of no interest.
type partReader func(*table, context.Context, lakehouse.Part, func([]arrow.Array) error) error

// readLake delivers the rows of the synced shards.
func (c *comparison) readLake(ctx context.Context, tables []*table, read partReader, visit func(*table, []arrow.Array) error) {
	var readers errgroup.Group
	readers.SetLimit(c.Parallelism)
	for _, t := range tables {
		parts, err := t.snapshot.Table.Parts()
		t.fail(err)
		for _, part := range parts {
			readers.Go(func() error {
				t.fail(read(t, ctx, part, func(columns []arrow.Array) error {
					columns = t.withoutOthers(t.withoutTombstones(columns))
					if columns == nil {
						return nil
					}
					return cmp.Or(t.failure(), visit(t, columns))
				}))
				return nil
			})
		}
	}
	_ = readers.Wait() // each failure is its table's
}

// countPart is the partReader of the first reading. It takes each row for another shard's, until readLake has delivered it.
func (t *table) countPart(ctx context.Context, part lakehouse.Part, visit func([]arrow.Array) error) error {
	return t.auditPart(ctx, part, func(columns []arrow.Array) error {
		if columns = t.withoutTombstones(columns); columns == nil {
			return nil
		}
		t.update(func() {
			t.counts.Lake += int64(columns[0].Len())
			t.counts.OtherShards += int64(columns[0].Len())
		})
		return visit(columns)
	})
}

func (t *table) withoutTombstones(columns []arrow.Array) []arrow.Array {
	if t.snapshot.Layout.Tombstones == nil {
		return columns
	}
	isTombstone := t.snapshot.Layout.IsTombstone(columns)
	return batches.Select(columns, func(row int) bool { return !isTombstone(row) })
}

func (t *table) withoutOthers(columns []arrow.Array) []arrow.Array {
	if t.snapshot.Others == nil || columns == nil {
		return columns
	}
	others := make([]func(row int) bool, len(t.snapshot.Others))
	for i, marks := range t.snapshot.Others {
		others[i] = marks.Match(t.snapshot.Layout, columns)
	}
	return batches.Select(columns, func(row int) bool {
		return !slices.ContainsFunc(others, func(matches func(int) bool) bool { return matches(row) })
	})
}
