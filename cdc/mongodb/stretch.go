package mongodb

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"lakesync/cdc"
)

// stretch is some whole transactions. Their changes wait in a spool, since the fields that they bring have to be told first.
type stretch struct {
	spool *cdc.Spool
	// events and renames are of its last transaction.
	events  []cdc.Event
	renames []cdc.Rename
	end     position
	// ahead has, by collection, the cdc.Changes.Ahead of those that have one.
	ahead map[string]cdc.Position
	// unreadable has, by collection, why the spool lacks some of its changes.
	unreadable map[string]string

	startTime, endTime                   time.Time
	earlierTransactions, endTransactions int64
	// isBegun is set once a batch has been taken.
	isBegun bool
	record  []byte
}

// spooled is a change as the spool has it.
type spooled struct {
	op                 cdc.Op
	time               clusterTime
	wallTime           int64
	key, before, after []byte
}

func (s *stretch) add(c change) error {
	record := bsoncore.AppendString(s.record[:0], c.collection)
	record = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(record, uint64(c.time)), uint64(c.wallTime))
	for _, document := range [][]byte{c.key, c.before, c.after} {
		record = append(binary.LittleEndian.AppendUint32(record, uint32(len(document))), document...)
	}
	s.record = record
	return s.spool.Append(byte(c.op), record)
}

func parseSpooled(op byte, record []byte) (collection string, c spooled) {
	collection, record, _ = bsoncore.ReadString(record) // add has written it
	c = spooled{op: cdc.Op(op), time: clusterTime(binary.LittleEndian.Uint64(record)), wallTime: int64(binary.LittleEndian.Uint64(record[8:]))}
	record = record[16:]
	for _, document := range []*[]byte{&c.key, &c.before, &c.after} {
		end := 4 + binary.LittleEndian.Uint32(record)
		if end > 4 {
			*document = record[4:end]
		}
		record = record[end:]
	}
	return collection, c
}

// part is one table's share of a batch.
type part struct {
	follower *follower
	changes  []spooled
	ahead    cdc.Position
}

// nextBatch takes some changes from the spool, for the tables that are followed by now. The caller gives the last batch its end.
func (s *stretch) nextBatch(followed map[string]*follower) (batch *cdc.Batch, isLast bool, err error) {
	var parts []*part
	byName := map[string]*part{}
	partOf := func(f *follower) *part {
		name := f.collection()
		if byName[name] == nil {
			byName[name] = &part{follower: f, ahead: s.ahead[name]}
			parts = append(parts, byName[name])
		}
		return byName[name]
	}
	size := 0
	for size < 2*batchBytes && !s.spool.Drained() {
		op, record, err := s.spool.Next()
		if err != nil {
			return nil, false, err
		}
		size += len(record)
		collection, c := parseSpooled(op, bytes.Clone(record))
		if f := followed[collection]; f != nil && c.time > f.since && f.unreadable == "" {
			p := partOf(f)
			p.changes = append(p.changes, c)
		}
	}
	// All changes of a table may have been left out.
	for _, collection := range slices.Sorted(maps.Keys(s.ahead)) {
		if f := followed[collection]; f != nil && f.since < s.end.Time {
			partOf(f)
		}
	}
	const largeBytes = 8 << 20
	batch = &cdc.Batch{Time: s.endTime, Transactions: s.endTransactions, IsLarge: size >= largeBytes, Decode: func() (all []cdc.Changes, err error) {
		for _, p := range parts {
			changes, err := p.decode()
			if err != nil {
				return nil, err
			}
			all = append(all, changes)
		}
		return all, nil
	}}
	return batch, s.spool.Drained(), nil
}

func (p *part) decode() (cdc.Changes, error) {
	f := p.follower
	out, maker, rows := cdc.Changes{Table: f.schema.Name, Ahead: p.ahead}, f.newRowMaker(), syntax.NewRows(f.schema)
	old, next := maker.newCells(), maker.newCells()
	for _, c := range p.changes {
		add := func(op cdc.Op, row *cells, document []byte) {
			maker.add(rows, row, document)
			out.Ops, out.Times = append(out.Ops, op), append(out.Times, c.wallTime*1000)
			if f.interest.Commits {
				out.Commits = append(out.Commits, f.source.at(c.time))
			}
		}
		if c.before != nil {
			maker.fill(old, c.before)
		} else if c.op != cdc.Insert {
			maker.fillFromKey(old, c.key)
		}
		if c.op == cdc.Delete {
			add(cdc.Delete, old, c.before)
			continue
		}
		maker.fill(next, c.after)
		switch {
		case c.op == cdc.Insert:
		case f.interest.Moves(f.schema, old.texts, next.texts):
			add(cdc.KeyChangeBefore, old, c.before)
		case f.interest.OldRows && c.before != nil:
			add(cdc.UpdateBefore, old, c.before)
		}
		add(c.op, next, c.after)
	}
	if !maker.fits() {
		return out, &cdc.TableError{Table: f.schema.Name, Err: fmt.Errorf("%s: %w", f.schema.Name, errNewFields)}
	}
	out.Rows = rows.Finish()
	return out, nil
}
