package postgres

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"

	"lakesync/cdc"
	"lakesync/schema"
)

const (
	batchBytes = 2 << 20
	// linger is how long a batch waits for more transactions.
	linger = 20 * time.Millisecond
)

// log implements cdc.Log.
type log struct {
	source *Source
	ctx    context.Context
	end    context.CancelCauseFunc
	stream *stream
	side   bool
	// flushed is where the server's log ended at some time.
	flushed atomic.Pointer[moment]

	tables    map[uint32]*followed
	relations map[uint32]*pglogrepl.RelationMessage
	// polled is the last poll that was taken in, or until isPolled the one to begin with.
	polled   *catalogPoll
	isPolled bool
	// refusal is of a table that cannot be followed as was asked.
	refusal error

	// reached is the boundary up to which all is in batches, last its last commit, and time when the source was there.
	reached                     pglogrepl.LSN
	last                        lastCommit
	time                        time.Time
	transaction                 transaction
	boundaryEvery, transactions int64

	// These make up the next batch, which is to end by deadline.
	gathered []*gathered
	bytes    int
	events   []cdc.Event
	deadline time.Time
}

type moment struct {
	lsn  pglogrepl.LSN
	time time.Time
}

type followed struct {
	*table
	since    pglogrepl.LSN
	interest cdc.Interest
	// fitting is the last shape that was found to be the table's.
	fitting *pglogrepl.RelationMessage
	// gathering is its part of the next batch, if it has one.
	gathering *gathered
	// truncated means that this transaction has truncated it, and not changed it since.
	truncated bool
	// partitions are those that this transaction is the first to change, as far as the log tells.
	partitions []uint32
	// largeBytes is what to expect of a value that the log leaves out.
	largeBytes int
	// generator is nil until some rows need it.
	generator *generator
}

// transaction waits whole in a spool, since its shapes decide what has to come before it.
type transaction struct {
	begin  *pglogrepl.BeginMessage // nil between two
	commit *pglogrepl.CommitMessage
	spool  *cdc.Spool
	// shapes has that of each table which it changes, or nil for several.
	shapes map[uint32]*pglogrepl.RelationMessage
	// described is the relation that was described since the last change. That of a partition comes after its table's.
	described            uint32
	unpacking, truncates bool
}

// OpenLog implements cdc.Source.
func (s *Source) OpenLog(ctx context.Context, from cdc.Position, boundaryEvery int64) (cdc.Log, error) {
	l, err := s.openLog(ctx, s.cfg.Slot, false, from)
	if err != nil {
		return nil, err
	}
	l.boundaryEvery, s.stream, s.catalog.listed = boundaryEvery, l.stream, nil
	s.watching.Go(func() { l.end(l.watch()) })
	return l, nil
}

// OpenSideLog implements cdc.Source. It needs a Pin.
func (s *Source) OpenSideLog(ctx context.Context, from cdc.Position) (cdc.Log, error) {
	return s.openLog(ctx, s.pinned, true, from)
}

func (s *Source) openLog(ctx context.Context, slot string, side bool, from cdc.Position) (_ *log, err error) {
	if err := s.checkStart(ctx, slot, from); err != nil {
		return nil, err
	}
	l := &log{
		source: s, side: side, tables: map[uint32]*followed{}, relations: map[uint32]*pglogrepl.RelationMessage{},
		polled: s.catalog.listed, reached: from.(position).LSN, deadline: time.Now(),
		transaction: transaction{spool: s.spill.NewSpool(), shapes: map[uint32]*pglogrepl.RelationMessage{}},
	}
	l.last = cmp.Or(from.(position).Last, lastCommit{LSN: l.reached})
	l.ctx, l.end = context.WithCancelCause(ctx)
	if l.stream, err = s.openStream(l.ctx, slot, side, l.reached); err != nil {
		l.end(nil)
		return nil, err
	}
	// Another reader may have moved the slot on until this one had it.
	if err := s.checkStart(ctx, slot, from); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// watch looks for DDL, whatever the log's backlog, in a twentieth of the time at most.
func (l *log) watch() error {
	for {
		began := time.Now()
		state, err := l.source.slot(l.ctx, l.source.cfg.Slot)
		if err == nil {
			err = l.source.withdraw(l.ctx)
		}
		if err != nil {
			return err
		}
		l.flushed.Store(&moment{state.flushed, began})
		if cdc.Sleep(l.ctx, min(max(heartbeat, 20*time.Since(began)), time.Minute)) != nil {
			return nil
		}
	}
}

func (l *log) Close() {
	// To hang up at once could lose the last confirmation, which is the only one of a cron run.
	ctx, cancel := context.WithTimeout(context.Background(), heartbeat)
	defer cancel()
	for l.stream.confirmed != 0 {
		if state, err := l.source.slot(ctx, l.source.cfg.Slot); err != nil || state.confirmed >= l.stream.confirmed {
			break
		}
		time.Sleep(5 * time.Millisecond)
	}
	l.end(nil)
	l.stream.close()
	l.source.watching.Wait()
	l.transaction.spool.Reset()
}

func (l *log) Follow(known cdc.Table, since cdc.Position, interest cdc.Interest) {
	t := known.(*table)
	f := &followed{table: t, since: since.(position).LSN, interest: t.identifyByInputs(interest), largeBytes: firstLargeBytes}
	latest := l.polled
	for next := latest.next.Load(); next != nil; next = next.next.Load() {
		latest = next
	}
	// A renamed table may be wanted under both names. Its rows go to the one that it has now.
	def, other := latest.tables[f.schema.Name], l.tables[f.def.OID]
	if other != nil && other.schema.Name != f.schema.Name {
		if def == nil || def.OID != f.def.OID {
			f, other = other, f
		}
		l.tell(cdc.Replaced, other.schema.Name, 0, "it was renamed")
	}
	l.tables[f.def.OID] = f
	if def := latest.tables[f.schema.Name]; def != nil && !def.logsOldRows() && f.needsOldRows() {
		l.refusal = &cdc.TableError{Table: f.schema.Name, Err: fmt.Errorf(
			"a changelog of %s, a key other than its own, or the filter of a topic needs its old rows; run ALTER TABLE %s REPLICA IDENTITY FULL, also on each partition",
			f.schema.Name, quote(f.schema.Name.Database, f.schema.Name.Table))}
	}
}

func (l *log) Next() (*cdc.Batch, error) {
	if l.refusal != nil {
		return nil, l.refusal
	}
	timer := time.NewTimer(time.Until(l.deadline))
	defer timer.Stop()
	for t, counted := &l.transaction, l.transactions; ; {
		var err error
		if !t.unpacking {
			err = l.takePolls()
		}
		isFull := l.bytes >= batchBytes || l.boundaryEvery > 0 && l.transactions > counted && l.transactions%l.boundaryEvery == 0
		switch before := l.reached; {
		case err != nil:
		case isFull, len(l.events) > 0 && !t.unpacking:
			return l.endBatch()
		case t.commit != nil:
			err = l.unpack()
			l.hasten(timer, before)
		default:
			select {
			case m, open := <-l.stream.messages:
				if !open {
					return nil, l.stream.failure
				}
				err = l.take(m)
				l.hasten(timer, before)
			case <-timer.C:
				return l.endBatch()
			}
		}
		if err != nil {
			return nil, err
		}
	}
}

// hasten ends the batch soon, if the log has moved on.
func (l *log) hasten(timer *time.Timer, before pglogrepl.LSN) {
	if l.reached != before && time.Until(l.deadline) > linger {
		l.deadline = time.Now().Add(linger)
		timer.Reset(linger)
	}
}

func (l *log) take(m message) error {
	t := &l.transaction
	if len(m.data) == 0 {
		if t.begin == nil {
			l.reached = max(l.reached, m.reached)
		}
		return nil
	}
	switch pglogrepl.MessageType(m.data[0]) {
	case pglogrepl.MessageTypeInsert, pglogrepl.MessageTypeUpdate, pglogrepl.MessageTypeDelete:
		oid, described := binary.BigEndian.Uint32(m.data[1:]), t.described
		f := l.changed(oid)
		t.described = 0
		if f == nil {
			return nil
		} else if described != 0 && described != oid {
			f.partitions = append(f.partitions, described)
		}
		if shape, met := t.shapes[oid]; !met {
			t.shapes[oid] = l.relations[oid]
		} else if shape != l.relations[oid] {
			t.shapes[oid] = nil
		}
		return t.spool.Append(0, m.data)
	case pglogrepl.MessageTypeTruncate:
		t.described = 0
		return t.spool.Append(0, m.data)
	default:
	}
	parsed, err := pglogrepl.Parse(m.data)
	switch parsed := parsed.(type) {
	case *pglogrepl.BeginMessage:
		t.begin, l.reached = parsed, max(l.reached, parsed.FinalLSN)
	case *pglogrepl.CommitMessage:
		t.commit = parsed
	case *pglogrepl.RelationMessage:
		t.described = parsed.RelationID
		l.takeRelation(parsed)
	}
	return err
}

// changed returns a table if the present transaction concerns it.
func (l *log) changed(oid uint32) *followed {
	if f := l.tables[oid]; f != nil && f.since <= l.transaction.begin.FinalLSN {
		return f
	}
	return nil
}

// unpack takes a committed transaction into the batch, as far as that has room.
func (l *log) unpack() error {
	t := &l.transaction
	if !t.unpacking {
		if err := l.checkShapes(); err != nil || len(l.events) > 0 {
			return err
		}
		t.unpacking = true
	}
	for !t.spool.Drained() {
		if l.bytes >= batchBytes {
			return nil
		}
		_, data, err := t.spool.Next()
		if err == nil {
			err = l.gather(data)
		}
		if err != nil {
			return err
		}
	}
	if t.spool.Len() > 0 {
		l.transactions++
	}
	l.endTruncations()
	l.reached, l.time = max(l.reached, t.commit.TransactionEndLSN), t.commit.CommitTime
	l.last = lastCommitOf(t.begin)
	t.spool.Reset()
	clear(t.shapes)
	*t = transaction{spool: t.spool, shapes: t.shapes}
	return nil
}

func (l *log) endBatch() (*cdc.Batch, error) {
	gathered := l.gathered
	for _, g := range gathered {
		g.followed.gathering = nil
		if err := l.complete(g); err != nil {
			return nil, &cdc.TableError{Table: g.followed.schema.Name, Err: err}
		}
	}
	if err := l.source.checkTimeline(l.ctx); err != nil {
		return nil, err
	}
	batch := &cdc.Batch{Transactions: l.transactions, Decode: func() (changes []cdc.Changes, _ error) {
		for _, g := range gathered {
			if len(g.changes) > 0 || g.ahead != nil {
				changes = append(changes, g.decode())
			}
		}
		return changes, nil
	}}
	if flushed := l.flushed.Load(); flushed != nil && flushed.lsn <= l.reached && flushed.time.After(l.time) {
		l.time = flushed.time
	}
	batch.Time = l.time
	if !l.transaction.unpacking {
		end := l.source.at(l.reached)
		end.Last, end.told = l.last, l.polled.number
		batch.End, batch.Events, l.events = end, l.events, nil
	}
	l.gathered, l.bytes, l.deadline = nil, 0, time.Now().Add(heartbeat)
	return batch, context.Cause(l.ctx)
}

// tell ends the batch with an event, after which only a truncated table is still followed.
func (l *log) tell(kind cdc.EventKind, name schema.Name, oid uint32, cause string) *cdc.Event {
	l.events = append(l.events, cdc.Event{Kind: kind, Table: name, Cause: cause})
	if kind != cdc.Truncated {
		delete(l.tables, oid)
	}
	return &l.events[len(l.events)-1]
}
