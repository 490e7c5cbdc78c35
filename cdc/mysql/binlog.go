package mysql

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"

	"lakesync/cdc"
	"lakesync/schema"
)

const (
	// logBatchBytes ends a batch at the next transaction boundary; twice as
	// much ends it at once.
	logBatchBytes = 2 << 20
	// largeBatchBytes is reached only with large rows.
	largeBatchBytes = 8 * logBatchBytes
	// linger is how long a batch waits to grow. Tiny batches cost more than their rows.
	linger = 10 * time.Millisecond
)

// binlog is the cdc.Log of one server.
type binlog struct {
	ctx           context.Context // the log is one long request
	source        *Source
	reader        *transactionReader
	followers     map[schema.Name]*follower // by folded name
	boundaryEvery int64
	others        otherTables
	stops         viewStops
	parents       parents
	ahead         lookAhead
	deferred      []*follower // those with a keysFrom
	sequence      int64       // the last, as in cdc.Changes

	// The transaction being gathered, if any.
	txn     *transaction
	commit  cdc.Position // once a follower has asked for it
	mapped  map[uint64]mapping
	changed bool
	events  []cdc.Event
	renames []cdc.Rename

	// The batch being gathered.
	gathering []*follower
	previous  []*follower // those of the batch before
	bytes     int
	due       time.Time // zero while there is nothing to tell
	count     int64
	time      time.Time
}

// OpenLog implements cdc.Source.
func (s *Source) OpenLog(ctx context.Context, from cdc.Position, boundaryEvery int64) (cdc.Log, error) {
	return s.openLog(ctx, from.(position), s.cfg.ServerID, boundaryEvery)
}

// OpenSideLog implements cdc.Source. Of two replicas with one id, the server would drop the first.
func (s *Source) OpenSideLog(ctx context.Context, from cdc.Position) (cdc.Log, error) {
	return s.openLog(ctx, from.(position), 1<<31+rand.Uint32N(1<<30), 0)
}

func (s *Source) openLog(ctx context.Context, from position, replica uint32, boundaryEvery int64) (cdc.Log, error) {
	reader, err := s.readTransactions(ctx, from, replica)
	if err != nil {
		return nil, s.logError(err)
	}
	reader.oldest = &s.oldestPrepared
	return &binlog{
		ctx: ctx, source: s, reader: reader, boundaryEvery: boundaryEvery, others: otherTables{source: s},
		followers: map[schema.Name]*follower{}, mapped: map[uint64]mapping{}, parents: parents{source: s}, ahead: lookAhead{source: s},
	}, nil
}

func (l *binlog) Close() { l.reader.close() }

func (l *binlog) Follow(t cdc.Table, since cdc.Position, interest cdc.Interest) {
	f := &follower{table: t.(*table), since: since.(position), Interest: interest}
	l.followers[l.source.fold(t.Schema().Name)] = f
	l.reader.mapsAll = l.reader.mapsAll || f.table.isMyISAM()
	if f.table.keysFrom != nil {
		l.deferred = append(l.deferred, f)
	}
	l.parents.reset()
	for name := range f.table.parents() {
		l.reader.addAncestor(name)
	}
}

func (l *binlog) Next() (*cdc.Batch, error) {
	batch, err := l.next()
	if err != nil {
		return nil, l.source.logError(err)
	}
	return batch, nil
}

func (s *Source) logError(err error) error {
	return fmt.Errorf("read the binlog of %s: %w", s.cfg.Address, err)
}

func (l *binlog) next() (*cdc.Batch, error) {
	for {
		if l.txn == nil {
			events, err := l.dueKeys()
			if err != nil {
				return nil, err
			}
			if events != nil {
				batch := l.cutAtBoundary()
				batch.Events = events
				return batch, nil
			}
			if !l.due.IsZero() && !l.reader.events.payload && !l.reader.events.dump.Ready(l.due) {
				return l.cutAtBoundary(), nil
			}
			if err := l.read(); err != nil {
				return nil, err
			}
			if l.txn == nil {
				continue
			}
			// The engine gets the chance to commit what precedes an event.
			endsBatch := l.stops.comeBefore(l.txn) || len(l.events) > 0
			if endsBatch && !l.due.IsZero() {
				return l.cutAtBoundary(), nil
			}
		}

		err := l.stops.awaitRelease(l.ctx, l.txn)
		if err != nil {
			return nil, err
		}
		for !l.txn.spool.Drained() {
			if l.size() >= 2*logBatchBytes {
				return l.endBatch(), nil
			}
			if err := l.gather(); err != nil {
				return nil, err
			}
		}
		err = l.reviewMisfits()
		if err != nil {
			return nil, err
		}
		if l.finish() {
			batch := l.cutAtBoundary()
			batch.Events, l.events = l.events, nil
			batch.Renames, l.renames = l.renames, nil
			return batch, nil
		}
	}
}

// read takes one event from the server, which may complete a transaction.
func (l *binlog) read() (err error) {
	before, idleAt := l.reader.events.at, l.reader.idleAt
	if l.txn, err = l.reader.step(); err != nil {
		return err
	}
	if l.txn == nil {
		if l.reader.idleAt != idleAt {
			l.time = l.reader.idleAt
		} else if l.reader.begun || l.reader.events.at == before {
			return nil
		}
		l.moved()
		return nil
	}
	l.source.warnOfRetention(time.UnixMicro(l.txn.micros))
	if l.txn.unseenXA != "" && l.needs(l.txn) {
		if l.txn.work, err = l.source.findPrepared(l.ctx, l.txn, l.reader.ancestors); err != nil {
			return err
		}
	}
	if l.events, err = l.eventsOf(l.txn); err != nil {
		return err
	}
	l.renames = l.renamesOf(l.txn)
	err = l.followMerges()
	if err != nil {
		return err
	}
	return l.followKeys()
}

// needs reports whether some table has yet to get the transaction.
func (l *binlog) needs(txn *transaction) bool {
	for _, f := range l.followers {
		if !f.since.includes(txn) {
			return true
		}
	}
	return false
}

func (l *binlog) moved() {
	if l.due.IsZero() {
		l.due = time.Now().Add(linger)
	}
}

// mapping is who takes the row events of a mapped table. Either may be nil.
type mapping struct {
	follower *follower
	parent   *parent
}

// gather takes the next table map or row event of the transaction.
func (l *binlog) gather() error {
	tag, body, err := l.txn.spool.Next()
	if err != nil {
		return err
	}
	kind, id := replication.EventType(tag), tableID(body)
	m := l.mapped[id]
	if kind == replication.TABLE_MAP_EVENT {
		ref, columns, _ := l.reader.mappedTable(body) // it was read once before
		f := l.followers[l.source.fold(ref.name)]
		m = mapping{}
		if f != nil && !f.since.includes(l.txn) {
			m.follower = f
		}
		if ref.ancestor {
			m.parent = l.parents.find(ref.name, l.followers, l.txn)
		}
		l.mapped[id] = m
		err = m.mapColumns(columns)
		if f == nil {
			return l.giveUpMerged(ref.name, columns)
		}
	} else {
		err = l.takeRows(m, rowEvents[kind], body)
	}
	if cause, ok := errors.AsType[unreadable](err); ok {
		l.giveUp(m.follower, cause)
	} else if err != nil {
		return &cdc.TableError{Table: m.follower.table.schema.Name, Err: err}
	}
	return nil
}

// mapColumns fails only for the follower. A parent whose definition does not fit delivers unknown values.
func (m mapping) mapColumns(columns []byte) error {
	if m.parent != nil {
		m.parent.mapColumns(columns)
	}
	f := m.follower
	if f == nil {
		return nil
	}
	if f.parent != m.parent {
		f.parent, f.formats = m.parent, nil
	}
	return f.mapColumns(columns)
}

// takeRows fails only for the follower. If there is one, it splits the rows for the parent too.
func (l *binlog) takeRows(m mapping, kind rowEvent, body []byte) error {
	f, p := m.follower, m.parent
	cascading := p != nil && p.mayCascade(kind, body)
	if l.commit == nil && (cascading || f != nil && f.Commits) {
		l.commit = l.txn.commit()
	}
	at := stamp{l.txn.micros, l.commit, &l.sequence}
	if cascading && !p.fits {
		l.parents.noteMisfit(p)
		p.takeUnknown(at)
		cascading = false
	}
	if f == nil {
		if cascading {
			p.takeRows(kind, body, at)
		}
		return nil
	}
	bytes := f.bytes
	f.cascading = cascading
	take := f.takeRows
	if f.canDefer(kind, body) {
		take = f.deferRows
	}
	err := take(kind, body, at)
	if err != nil && cascading {
		p.takeUnknown(at)
	}
	if bytes == 0 && f.bytes > 0 {
		l.gathering = append(l.gathering, f)
	}
	l.bytes, l.changed = l.bytes+f.bytes-bytes, true
	return err
}

// unfollow stops following a table.
func (l *binlog) unfollow(name schema.Name) {
	delete(l.followers, l.source.fold(name))
	l.parents.reset()
}

// giveUp stops following a table in the middle of a transaction.
func (l *binlog) giveUp(f *follower, cause error) {
	name := f.table.schema.Name
	l.unfollow(name)
	for id, m := range l.mapped {
		if m.follower == f {
			l.mapped[id] = mapping{parent: m.parent}
		}
	}
	l.gathering = slices.DeleteFunc(l.gathering, func(other *follower) bool { return other == f })
	l.events = slices.DeleteFunc(l.events, func(e cdc.Event) bool { return e.Table == name })
	l.events = append(l.events, cdc.Event{Kind: cdc.Unreadable, Table: name, Cause: cause.Error()})
}

// finish passes the gathered transaction, and reports whether the batch ends with it.
func (l *binlog) finish() (endsBatch bool) {
	l.time = time.UnixMicro(l.txn.micros)
	l.reader.pass()
	l.moved()
	for _, e := range l.events {
		if e.Kind != cdc.Truncated {
			l.unfollow(e.Table)
		}
	}
	if l.changed || l.parents.changed {
		l.count++
		endsBatch = l.boundaryEvery > 0 && l.count%l.boundaryEvery == 0
	}
	l.txn, l.commit, l.changed, l.parents.changed = nil, nil, false, false
	clear(l.mapped)
	return endsBatch || len(l.events)+len(l.renames) > 0 || l.size() >= logBatchBytes || time.Now().After(l.due)
}

func (l *binlog) size() int { return l.bytes + l.parents.bytes }

func (l *binlog) endBatch() *cdc.Batch {
	for _, f := range l.previous {
		f.recent = nil
	}
	var parts []*changes
	for _, f := range l.gathering {
		parts = append(parts, f.take()...)
	}
	isLarge := l.size() >= largeBatchBytes
	l.previous, l.gathering, l.bytes, l.due = l.gathering, nil, 0, time.Time{}
	return &cdc.Batch{Transactions: l.count, Time: l.time, IsLarge: isLarge, Parents: l.parents.take(), Decode: func() (decoded []cdc.Changes, err error) {
		defer clear(parts) // whoever keeps the batch for its position is not to keep its rows
		decoded = make([]cdc.Changes, len(parts))
		var retyped error
		for i, part := range parts {
			decoded[i], err = part.decode()
			if err == nil {
				continue
			}
			err = l.source.logError(&cdc.TableError{Table: part.rows.table.schema.Name, Err: err})
			if !errors.Is(err, cdc.ErrRetyped) {
				return nil, err
			}
			retyped = err // going on lets one new start serve all tables of the batch
		}
		if retyped != nil {
			return nil, retyped
		}
		return decoded, nil
	}}
}

func (l *binlog) cutAtBoundary() *cdc.Batch {
	batch := l.endBatch()
	end := l.reader.position.clone()
	l.stops.delivered.Store(&end)
	batch.End = end
	return batch
}
