package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"lakesync/cdc"
	"lakesync/cdc/kafka/formats"
	"lakesync/schema"
)

// A batch ends once it has this many bytes of messages.
const batchBytes = 4 << 20

// log implements cdc.Log. Each message counts as a transaction.
type log struct {
	topic *topic
	intake
	cfg    *Config
	parser *formats.Parser
	// side means that the reader is its own, and that it looks only for the tables that it follows.
	side, begun bool

	from       position
	barrier    barrier
	keyChanges keyChanges
	// deleted has, for a partition whose last message was a delete, the key of its tombstone.
	deleted map[int32][]byte
	// tables has nil for those that are not followed.
	tables map[schema.Name]*followed
	// renamed has those of them that have had other names.
	renamed  map[schema.Name]*followed
	selected map[schema.Name]bool

	boundaryEvery, transactions int64
	time                        time.Time
	// These make up the next batch.
	changes   []cdc.Changes
	filling   []*followed
	malformed []cdc.Malformed
	events    []cdc.Event
	renames   []cdc.Rename
	bytes     int
}

type followed struct {
	*table
	since    position
	interest cdc.Interest
	rows     *rows // nil until its first message
	// keyed means that its target is neither append-only nor a multiset.
	keyed bool
	// schema and dropped are as in the definition. They go on changing where the definition may not.
	schema  string
	dropped *place
}

func (t *topic) newLog(ctx context.Context, r *reader, from position, boundaryEvery int64) *log {
	return &log{
		topic: t, cfg: t.share.Config, parser: t.share.NewParser(ctx),
		intake: intake{merge: newMerge(from), topic: t, reader: r, inbox: make(chan fetched)},
		from:   from, deleted: map[int32][]byte{}, boundaryEvery: boundaryEvery,
		tables: map[schema.Name]*followed{}, renamed: map[schema.Name]*followed{}, selected: map[schema.Name]bool{},
	}
}

func (l *log) Follow(known cdc.Table, since cdc.Position, interest cdc.Interest) {
	f, name := &followed{table: known.(*table), since: since.(position), interest: interest}, known.Schema().Name
	f.keyed, f.schema, f.dropped = l.cfg.Shape.IsKeyed(f.described), f.definition.Schema, f.definition.Dropped
	l.tables[name] = f
	if f.definition.FormerNames != nil {
		l.renamed[name] = f
	}
}

func (l *log) unfollow(name schema.Name) {
	l.tables[name] = nil
	delete(l.renamed, name)
}

func (l *log) Close() {
	if l.side {
		l.reader.close()
	}
}

func (l *log) at() position {
	at := l.from.with(l.next)
	if l.topic.history.current == nil { // the records then have no true epochs
		return at
	}
	return at.withEpochs(l.epochs)
}

func (l *log) Next() (*cdc.Batch, error) {
	if !l.begun {
		l.begun = true
		l.begin()
		return l.endBatch(), nil
	}
	if err := l.checkBarrier(); err != nil {
		return nil, err
	}
	idle := time.After(heartbeat)
	for l.bytes < batchBytes && l.events == nil {
		record, err := l.nextRecord(idle)
		if err != nil {
			return nil, err
		} else if record == nil {
			break
		}
		counted := l.transactions
		l.keyChanges.joined = nil
		err = l.take(record)
		if errors.Is(err, errWaits) {
			continue
		}
		if err != nil && !errors.Is(err, errNotYet) && l.isEmpty() {
			return nil, err
		}
		if err != nil {
			break // what precedes it is delivered first
		}
		l.advance(record)
		if l.boundaryEvery > 0 && l.transactions > counted && l.transactions%l.boundaryEvery == 0 {
			break
		}
	}
	return l.endBatch(), nil
}

// nextRecord returns nil where the batch should end: it has something and would have to wait, or the log has been idle.
func (l *log) nextRecord(idle <-chan time.Time) (*kgo.Record, error) {
	for {
		record, awaited := l.oldest()
		if l.granted != nil {
			record, awaited = nil, true
		}
		switch {
		case record != nil && !record.Attrs.IsControl() && l.giveUp(record.Timestamp):
			continue
		case record != nil, !l.isEmpty():
			return record, nil
		case !awaited:
			hasMore, err := l.renewHorizon()
			if err != nil {
				return nil, err
			} else if hasMore || l.giveUp(l.topic.end.Load().time) {
				continue
			}
		}
		received, err := l.receive(idle)
		switch {
		case err != nil:
			return nil, err
		case !received && l.granted != nil:
			return nil, nil
		case !received:
			return nil, l.passRemoved()
		}
	}
}

// errNotYet leaves a record for the next batch.
var errNotYet = errors.New("not yet")

// advance passes a record that has been taken.
func (l *log) advance(record *kgo.Record) {
	l.passHalves(record)
	l.pass(record.Partition)
	l.bytes += len(record.Value) + 1
	if !record.Attrs.IsControl() && record.Timestamp.UnixMilli() > 0 {
		l.time = record.Timestamp
	}
}

// isEmpty reports whether the next batch has passed no record yet.
func (l *log) isEmpty() bool { return l.bytes == 0 }

func (l *log) endBatch() *cdc.Batch {
	for _, f := range l.filling {
		l.finish(f)
	}
	l.parser.Release()
	changes, at := l.changes, l.at()
	batch := &cdc.Batch{
		Decode: func() ([]cdc.Changes, error) { return changes, nil },
		Events: l.events, Renames: l.renames, Malformed: l.malformed, End: at, Transactions: l.transactions, Time: l.time,
	}
	if end := l.topic.end.Load(); at.Covers(end.position) && end.time.After(l.time) {
		batch.Time = end.time
	}
	l.changes, l.filling, l.malformed, l.events, l.renames, l.bytes = nil, nil, nil, nil, nil, 0
	return batch
}

func (l *log) finish(f *followed) {
	if f.rows != nil && f.rows.builders != nil {
		l.changes = append(l.changes, f.rows.finish())
	}
}

// take adds a record to the next batch.
func (l *log) take(record *kgo.Record) error {
	if err := l.behindDelete(record); err != nil || record.Attrs.IsControl() {
		return err
	}
	deleted := l.deleted[record.Partition]
	delete(l.deleted, record.Partition)
	if record.Value == nil && bytes.Equal(record.Key, deleted) {
		return nil
	}
	m, err := l.parser.Parse(record.Key, record.Value)
	switch {
	case errors.Is(err, formats.ErrRegistry):
		return err
	case err != nil:
		return l.refuse(record, err)
	case m.Statement != nil:
		return l.takeStatement(m, record)
	case len(m.Changes) == 0 && !m.Truncate:
		return nil
	}
	if !m.Truncate && !m.Tombstone && m.Changes[0].Op == cdc.Delete {
		l.deleted[record.Partition] = bytes.Clone(record.Key)
	}
	f, err := l.route(m, record)
	if err != nil || f == nil || record.Offset < f.since.offset(int(record.Partition)) {
		return err
	}
	l.assign(m, f.described.Name)
	switch {
	case m.Truncate:
		return l.truncate(f, m, record)
	case m.Tombstone:
		if deletes, err := l.fit(f, m, record); !deletes {
			return err
		}
	case m.Upsert && !f.keyed: // no row takes the place of another
		m.Upsert = false
	case m.KeyIsImplied && len(f.definition.Key) == 0 && !f.definition.Provisional: // its target has been written without one
		m.Key = nil
	}
	if err := l.join(m, record); err != nil {
		return err
	}

	if f.rows == nil || f.rows.types != m.Types {
		l.finish(f)
		f.rows = newRows(f.table, f.interest, l.cfg.Metadata, m.Types)
	}
	if covered := f.rows.covers(m); !covered && (f.interest.Fitting || m.Tombstone) {
		return nil
	} else if !covered {
		return l.alter(m.Table, f.definition, m, record)
	}
	if err := l.noteLargeArrays(f, m, record); err != nil {
		return err
	}
	if err := f.checkNulls(m, record); err != nil {
		return l.refuseFor(m.Table, record, err)
	}
	if f.rows.builders == nil {
		l.filling = append(l.filling, f)
	}
	if err := f.rows.add(m, record, func() cdc.Position { return l.after(record) }); err != nil {
		return l.refuseFor(m.Table, record, err)
	}
	l.transactions++
	return nil
}

// after returns the earliest position that has passed a record.
func (l *log) after(record *kgo.Record) position {
	p := position{Topic: l.from.Topic, ID: l.from.ID, Offsets: make([]int64, record.Partition+1)}
	p.Offsets[record.Partition] = record.Offset + 1
	return p
}

// alter ends a batch with the event that makes room for a message, which the next batch then begins with.
func (l *log) alter(name schema.Name, old definition, m *formats.Message, record *kgo.Record) error {
	grown, err := l.cfg.grow(old, m)
	if err != nil {
		return l.refuseFor(name, record, err)
	} else if !l.isEmpty() {
		return errNotYet
	}
	next, err := l.cfg.newTable(name, grown)
	if err != nil {
		return &cdc.TableError{Table: name, Err: err}
	}
	event := cdc.Event{Kind: cdc.Altered, Table: name, Next: next, Cause: "the message at " + locate(record)}
	for _, known := range old.Columns {
		if !l.cfg.hasColumn(m, known.Name) {
			event.Absent = append(event.Absent, known.Name)
		}
	}
	if old.Columns == nil {
		event.Kind, event.Next = cdc.Replaced, nil
		l.topic.announced.Store(name, cdc.Found{Table: next, Since: l.at(), WithoutCopy: l.from.Partial})
	}
	l.events = append(l.events, event)
	l.unfollow(name)
	return errNotYet
}

// refuseFor is refuse for a message whose table is known. The other tables can go on past it.
func (l *log) refuseFor(table schema.Name, record *kgo.Record, cause error) error {
	if err := l.refuse(record, cause); err != nil {
		return &cdc.TableError{Table: table, Err: err}
	}
	return nil
}

// refuse passes over a message that cannot be read, or fails.
func (l *log) refuse(record *kgo.Record, cause error) error {
	if !l.cfg.PassMalformed {
		return fmt.Errorf("cannot read the message at %s as %s: %w; check value.format, or pass such messages by with --on_bad_row dead_letter",
			locate(record), l.cfg.Format, cause)
	}
	document := schema.Object{{Name: "partition", Value: record.Partition}, {Name: "offset", Value: record.Offset}}
	for _, part := range []schema.Member{{Name: "key", Value: record.Key}, {Name: "value", Value: record.Value}} {
		switch data := part.Value.([]byte); {
		case data == nil:
		case l.cfg.HasSecrets:
		case len(data) > formats.MaxBytes:
			document = append(document, schema.Member{Name: part.Name + "_bytes", Value: len(data)})
		case utf8.Valid(data):
			document = append(document, schema.Member{Name: part.Name, Value: string(data)})
		default:
			document = append(document, schema.Member{Name: part.Name + "_base64", Value: data})
		}
	}
	l.malformed = append(l.malformed, cdc.Malformed{
		Document: document.String(), Reason: strings.ToValidUTF8(cause.Error(), "?"), Commit: l.after(record), Time: max(record.Timestamp.UnixMicro(), 0),
	})
	return nil
}
