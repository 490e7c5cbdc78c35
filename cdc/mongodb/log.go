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
	renames  fieldRenames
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
	l.renames = fieldRenames{source: s, removed: map[collectionField][]string{}}
	return l
}

func (l *log) Close() {
	l.gatherer.stream.close()
	l.gatherer.spool.Reset()
}

func (l *log) Follow(known cdc.Table, since cdc.Position, interest cdc.Interest) {
	f := &follower{table: known.(*table), since: since.(position).Time, interest: interest}
	f.keepsVersions = interest.Mode != schema.Upsert || !l.isSide && l.source.cfg.KeepsVersions(f.schema.Name)
	if f.isOutdated() {
		f.unreadable = outdatedCause
	} else if s := l.gathered; s != nil && f.since < s.end.Time { // it is another target of a collection that has had its event
		f.unreadable = s.unreadable[f.collection()]
	}
	l.followed[f.collection()], l.isUnchecked = f, true
}

func (l *log) Next() (*cdc.Batch, error) {
	if !l.isSide && time.Since(l.measuredAt) > time.Minute {
		l.source.measureOplog(l.ctx)
		l.measuredAt = time.Now()
	}
	if !l.isStarted {
		if err := l.start(); err != nil {
			return nil, err
		}
		return l.endAt(l.at, noChanges(l.at.Time.clock(), 0))
	}
	if l.gathered == nil {
		gathered, err := l.gatherer.gather(l.ctx, l.at)
		if err != nil {
			return nil, err
		}
		l.gathered, l.isUnchecked = gathered, l.isUnchecked || len(gathered.unreadable) > 0
	}
	s := l.gathered
	if !s.isBegun {
		if before, err := l.endAt(l.at, noChanges(s.startTime, s.earlierTransactions)); err != nil || before.HasEvents() {
			return before, err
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
	return l.endAt(s.end, batch)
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
func (l *log) endAt(end position, batch *cdc.Batch) (*cdc.Batch, error) {
	end.told = l.at.told
	if version := l.source.inventory.version(); version != end.told || l.isUnchecked {
		events, areAll, err := l.dueEvents(end.Time)
		if err != nil {
			return nil, err
		}
		batch.Events, l.isUnchecked = append(batch.Events, events...), !areAll
		if areAll {
			end.told = version
		}
	}
	l.at, batch.End = end, end
	return batch, nil
}

// dueEvents returns those of the tables that cannot be followed as they are, and stops following these.
// An event takes its table to the log's position, so that of a table which is ahead has to wait.
func (l *log) dueEvents(at clusterTime) (events []cdc.Event, areAll bool, err error) {
	areAll = true
	for _, name := range slices.Sorted(maps.Keys(l.followed)) {
		f := l.followed[name]
		switch e, isDue := f.dueEvent(); {
		case !isDue:
		case f.since > at:
			areAll = false
		default:
			if e.Absent, err = l.renames.formerNames(l.ctx, f.table, slices.Sorted(maps.Keys(e.Origins)), l.at.Time); err != nil {
				return nil, false, err
			}
			events = append(events, e)
			delete(l.followed, name)
		}
	}
	return events, areAll, nil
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
	e.Kind, e.Origins = cdc.Altered, map[string]string{}
	switch {
	case len(added) > 0:
		e.Cause = "documents have the new fields " + schema.Enumerate(added)
	case def.IDs != f.def.IDs:
		e.Cause = "it has its first document"
	default:
		e.Cause = "documents have fields that are excluded"
	}
	for _, field := range added {
		e.Origins[field] = ""
	}
	e.Next, _ = f.source.newTable(f.schema.Name, def) // it has passed with fewer fields, and no field can fail
	return e, true
}
