package mongodb

import (
	"context"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"lakesync/cdc"
	"lakesync/schema"
)

// log implements cdc.Log. It gathers a stretch of whole transactions, alters the tables that lack some of their fields, and then delivers the changes.
type log struct {
	source *Source
	ctx    context.Context
	// isSide means that it is a short look beside a job's own.
	isSide   bool
	followed map[string]*follower

	// at is the last boundary that was delivered.
	at       position
	gatherer gatherer
	// gathered is nil between two stretches.
	gathered   *stretch
	isStarted  bool
	measuredAt time.Time
	// isUnchecked is set while some follower may need an event that the inventory's version does not show.
	isUnchecked bool
}

// follower is a table as the log has been told to follow it.
type follower struct {
	*table
	since    clusterTime
	interest cdc.Interest
	// keepsVersions means that it wants each version of a document, and not only the last of a stretch.
	keepsVersions bool
	// unreadable is why its changes cannot be told any more, or "".
	unreadable string
	// renamed has the fields that an update has removed while it brought a new one.
	renamed []string
}

// needsOldRows reports whether a documentKey is too little of a row that is no more.
func (f *follower) needsOldRows() bool {
	for place, identifies := range f.interest.Identity {
		if identifies && place != f.id && place != f.shardKey {
			return true
		}
	}
	return f.interest.OldRows && !f.interest.OldRowsIfLogged
}

// OpenLog implements cdc.Source.
func (s *Source) OpenLog(ctx context.Context, from cdc.Position, boundaryEvery int64) (cdc.Log, error) {
	return s.newLog(ctx, from.(position), boundaryEvery), nil
}

// OpenSideLog implements cdc.Source.
func (s *Source) OpenSideLog(ctx context.Context, from cdc.Position) (cdc.Log, error) {
	l := s.newLog(ctx, from.(position), 0)
	l.isSide = true
	return l, nil
}

func (s *Source) newLog(ctx context.Context, from position, boundaryEvery int64) *log {
	from.told, from.awaited = 0, 0
	l := &log{source: s, ctx: ctx, at: from, followed: map[string]*follower{}}
	l.gatherer = gatherer{source: s, followed: l.followed, stream: &stream{source: s, at: from}, spool: s.spill.NewSpool(), boundaryEvery: boundaryEvery}
	return l
}

func (l *log) Close() {
	l.gatherer.stream.close()
	l.gatherer.spool.Reset()
}

func (l *log) Follow(known cdc.Table, since cdc.Position, interest cdc.Interest) {
	f := &follower{table: known.(*table), since: since.(position).Time, interest: interest}
	f.keepsVersions = interest.Mode != schema.Upsert || l.source.cfg.KeepsVersions(f.schema.Name)
	if f.isOutdated() {
		f.unreadable = outdatedCause
	}
	l.followed[f.collection()], l.isUnchecked = f, true
}

func (l *log) Next() (*cdc.Batch, error) {
	if !l.isSide && time.Since(l.measuredAt) > time.Minute {
		l.source.measureOplog(l.ctx)
		l.measuredAt = time.Now()
	}
	if !l.isStarted {
		err := l.start()
		return l.endAt(l.at, noChanges(l.at.Time.clock(), 0)), err
	}
	if l.gathered == nil {
		gathered, err := l.gatherer.gather(l.ctx, l.at)
		if err != nil {
			return nil, err
		}
		l.gathered, l.isUnchecked = gathered, l.isUnchecked || gathered.hasUnreadable
	}
	s := l.gathered
	if !s.isBegun {
		if before := l.endAt(l.at, noChanges(s.startTime, s.earlierTransactions)); before.HasEvents() {
			return before, nil
		}
		s.isBegun = true
	}
	batch, isLast, err := s.nextBatch(l.followed)
	if !isLast || err != nil {
		return batch, err
	}
	for _, e := range s.events {
		delete(l.followed, e.Table.Table)
	}
	batch.Events, batch.Renames, l.gathered = s.events, s.renames, nil
	return l.endAt(s.end, batch), nil
}

// start checks the followed tables against the collections, and has the server accept the position.
func (l *log) start() error {
	present, err := l.source.collections(l.ctx, bson.D{})
	if err != nil {
		return err
	}
	var unselected []string
	for name, c := range present {
		if f := l.followed[name]; f != nil && f.needsOldRows() && !c.Options.Images.Enabled {
			return f.errNoOldRows()
		}
		if isSelected, _ := l.source.selects(name); !isSelected { // the listing has met any error
			unselected = append(unselected, name)
		}
	}
	if unselected != nil {
		l.gatherer.stream.filter = command("$or", bson.A{
			command("ns.coll", command("$nin", unselected)), command("operationType", command("$nin", slices.Sorted(maps.Keys(rowOperations)))),
		})
	}
	l.isStarted = true
	if err := l.gatherer.open(l.ctx, l.at); err != nil {
		return err
	}
	return l.source.checkIdentities(l.ctx, l.followed, present)
}

func noChanges(at time.Time, transactions int64) *cdc.Batch {
	return &cdc.Batch{Time: at, Transactions: transactions, Decode: func() ([]cdc.Changes, error) { return nil, nil }}
}

// endAt has a batch end at a boundary, with the events that are due there.
func (l *log) endAt(end position, batch *cdc.Batch) *cdc.Batch {
	end.told = l.at.told
	if version := l.source.inventory.version(); version != end.told || l.isUnchecked {
		events, areAll := l.dueEvents(end.Time)
		batch.Events, l.isUnchecked = append(batch.Events, events...), !areAll
		if areAll {
			end.told = version
		}
	}
	l.at, batch.End = end, end
	return batch
}

// dueEvents returns those of the tables that cannot be followed as they are, and stops following these.
// An event takes its table to the log's position, so that of a table which is ahead has to wait.
func (l *log) dueEvents(at clusterTime) (events []cdc.Event, areAll bool) {
	areAll = true
	for _, name := range slices.Sorted(maps.Keys(l.followed)) {
		f := l.followed[name]
		switch e, isDue := f.dueEvent(); {
		case !isDue:
		case f.since > at:
			areAll = false
		default:
			events = append(events, e)
			delete(l.followed, name)
		}
	}
	return events, areAll
}

func (f *follower) dueEvent() (e cdc.Event, isDue bool) {
	e = cdc.Event{Kind: cdc.Unreadable, Table: f.schema.Name, Cause: f.unreadable}
	if f.unreadable != "" {
		return e, true
	}
	def, hasGrown := f.source.inventory.extend(f.collection(), f.def)
	if !hasGrown {
		return e, false
	}
	added := def.Fields[len(f.def.Fields):]
	e.Kind, e.Cause, e.Origins, e.Absent = cdc.Altered, "it has its first document", map[string]string{}, f.renamed
	if len(added) > 0 {
		e.Cause = "documents have the new fields " + schema.Enumerate(added)
	}
	for _, field := range added {
		e.Origins[field] = ""
	}
	e.Next, _ = f.source.newTable(f.schema.Name, def) // it has passed with fewer fields, and no field can fail
	return e, true
}
