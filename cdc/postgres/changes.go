package postgres

import (
	"fmt"
	"slices"

	"github.com/jackc/pglogrepl"

	"lakesync/cdc"
)

// gathered is the changes of one table in one batch, still as text.
type gathered struct {
	followed *followed
	changes  []change
	// afterTruncation and ahead are as in cdc.Changes.
	afterTruncation bool
	ahead           cdc.Position
	// lacking counts the changes with unchanged values.
	lacking int
}

type change struct {
	op    cdc.Op
	cells [][]byte
	// unchanged has the places of the large values that the log leaves out of an update.
	unchanged []int
	xid       uint32
	commit    *pglogrepl.CommitMessage
}

// needsOldRows reports whether the key of an old row is not enough.
func (f *followed) needsOldRows() bool {
	for place, wanted := range f.interest.Identity {
		if wanted && !slices.Contains(f.key, place) {
			return true
		}
	}
	return f.interest.OldRows && !f.interest.OldRowsIfLogged
}

// gather takes a change of the transaction into the batch.
func (l *log) gather(data []byte) error {
	parsed, err := pglogrepl.Parse(data)
	if err != nil {
		return fmt.Errorf("read a change in the transaction at %s: %w", l.transaction.begin.FinalLSN, err)
	}
	switch m := parsed.(type) {
	case *pglogrepl.InsertMessage:
		l.add(m.RelationID, nil, m.Tuple)
	case *pglogrepl.UpdateMessage:
		l.add(m.RelationID, m.OldTuple, m.NewTuple).op = cdc.Update
	case *pglogrepl.DeleteMessage:
		l.add(m.RelationID, m.OldTuple, nil)
	case *pglogrepl.TruncateMessage:
		// A lookup join has to get each table's changes on the right side of it.
		for _, g := range l.gathered {
			g.followed.gathering = nil
		}
		for _, oid := range m.RelationIDs {
			if f := l.changed(oid); f != nil {
				f.truncated, l.transaction.truncates = true, true
			}
		}
	}
	l.bytes += len(data)
	return nil
}

// add returns the last change that it has made of two images.
func (l *log) add(oid uint32, before, after *pglogrepl.TupleData) *change {
	f := l.changed(oid)
	if f == nil {
		return &change{}
	}
	if f.gathering == nil {
		f.gathering = &gathered{followed: f, afterTruncation: f.truncated}
		f.truncated, l.gathered = false, append(l.gathered, f.gathering)
	}
	g, old, row := f.gathering, l.image(f, before, cdc.Delete), l.image(f, after, cdc.Insert)
	// The old row has those that are in the replica identity.
	row.unchanged = slices.DeleteFunc(row.unchanged, func(place int) bool {
		if before != nil {
			row.cells[place] = old.cells[place]
		}
		return row.cells[place] != nil
	})
	if len(row.unchanged) > 0 {
		g.lacking, l.bytes = g.lacking+1, l.bytes+len(row.unchanged)*f.largeBytes
	}
	switch {
	case after == nil:
		row = old
	case before != nil && f.interest.Moves(f.schema, old.cells, row.cells):
		old.op = cdc.KeyChangeBefore
		g.changes = append(g.changes, old)
	case before != nil && f.interest.OldRows && f.def.logsOldRows():
		old.op = cdc.UpdateBefore
		g.changes = append(g.changes, old)
	}
	g.changes = append(g.changes, row)
	return &g.changes[len(g.changes)-1]
}

func (l *log) image(f *followed, tuple *pglogrepl.TupleData, op cdc.Op) change {
	c := change{op: op, xid: l.transaction.begin.Xid, commit: l.transaction.commit}
	if tuple == nil {
		return c
	}
	c.cells = make([][]byte, len(f.places))
	for i, place := range f.places {
		if place < 0 {
			continue
		}
		switch cell := tuple.Columns[place]; cell.DataType {
		case pglogrepl.TupleDataTypeText:
			c.cells[i] = append([]byte{}, cell.Data...)
		case pglogrepl.TupleDataTypeToast:
			c.unchanged = append(c.unchanged, i)
		}
	}
	const sliceBytes = 24
	l.bytes += sliceBytes * len(c.cells)
	return c
}

// endTruncations tells of those that no change has followed.
func (l *log) endTruncations() {
	if !l.transaction.truncates {
		return
	}
	for oid, f := range l.tables {
		if f.truncated {
			f.truncated = false
			l.tell(cdc.Truncated, f.schema.Name, oid, "TRUNCATE")
		}
	}
}

// complete gives the changes of a table what the log leaves out of them.
func (l *log) complete(g *gathered) error {
	if g.lacking > 0 {
		if err := l.fill(g); err != nil {
			return err
		}
	}
	if err := l.generate(g); err != nil {
		return err
	}
	for _, c := range g.changes {
		if err := g.followed.checkArrays(c.cells); err != nil {
			l.abandon(g, err.Error())
			break
		}
	}
	return nil
}

// abandon drops changes that cannot be delivered, and has their table copied again.
func (l *log) abandon(g *gathered, cause string) {
	g.changes = nil
	l.events = slices.DeleteFunc(l.events, func(e cdc.Event) bool { return e.Table == g.followed.schema.Name })
	l.tell(cdc.Replaced, g.followed.schema.Name, g.followed.def.OID, cause)
}

func (g *gathered) decode() cdc.Changes {
	changes, batch := cdc.Changes{Table: g.followed.schema.Name, AfterTruncation: g.afterTruncation, Ahead: g.ahead}, g.followed.newRows()
	for _, c := range g.changes {
		batch.Append(c.cells)
		changes.Ops, changes.Times = append(changes.Ops, c.op), append(changes.Times, c.commit.CommitTime.UnixMicro())
		if g.followed.interest.Commits {
			changes.Commits = append(changes.Commits, g.followed.source.at(c.commit.TransactionEndLSN))
		}
	}
	changes.Rows = batch.Finish()
	return changes
}
