package cdc

import (
	"bytes"
	"time"

	"lakesync/schema"
)

// Log is a server's committed transactions, in order. One goroutine uses it at
// a time. It fails once the context that opened it has ended.
type Log interface {
	// Follow delivers the table's changes in the transactions after since.
	Follow(table Table, since Position, interest Interest)
	// Next waits for the log to move on. The first batch comes as soon as the
	// server has accepted the position.
	Next() (*Batch, error)
	Close()
}

// Interest is how much of a table's changes is wanted.
type Interest struct {
	// Identity marks the columns that an old row has to carry.
	Identity []bool
	// Mode is that of the target, by which a filter knows how a row leaves it.
	Mode schema.Mode
	// OldRows asks for all their columns, and for the old row of every update.
	OldRows bool
	// OldRowsIfLogged lets a log that lacks the old rows do without them, where it would otherwise fail.
	OldRowsIfLogged bool
	// Commits asks for Changes.Commits.
	Commits bool
	// Fitting has a Stream leave out the changes that the definition does not cover, and not alter it.
	Fitting bool
	// WorkingTables asks for a Created event when an online schema change of the table begins.
	WorkingTables bool
}

// InterestOf returns the least that a projection needs.
func InterestOf(p *schema.Projection) Interest {
	return Interest{Identity: p.Identity(), Mode: p.Mode()}
}

// Moves reports whether an update's new row might not replace its old one. Without a key it never does, even if they are equal.
func (i Interest) Moves(table *schema.Table, before, after [][]byte) bool {
	for place, identifies := range i.Identity {
		if identifies && (!bytes.Equal(before[place], after[place]) || (before[place] == nil) != (after[place] == nil)) {
			return true
		}
	}
	return len(table.Key) == 0
}

// Batch is a stretch of the log.
type Batch struct {
	// Decode returns its changes. It is called once, in any goroutine, so that
	// nothing but reading the log has to be done in order.
	Decode func() ([]Changes, error)
	// Parents are the changes in the same stretch whose cascades the log leaves out.
	Parents []ParentChanges
	// Events happened after the changes, in the batch's last transaction. The log
	// stops following a table at any event but Truncated.
	Events []Event
	// Renames are those of the batch's last transaction, of any tables, selected or not. Events tell of the selected ones too.
	Renames []Rename
	// Malformed are the messages of a Stream that it was told to pass over.
	Malformed []Malformed
	// End is nil if the batch stops inside a transaction too large for it. The
	// source has the rest at hand, so the next batch is never long in coming.
	End Position
	// IsLarge means that its rows take many times the usual memory, so no further batch is to be read before it has been handled.
	IsLarge bool
	// Transactions counts those since the log was opened that changed
	// followed tables.
	Transactions int64
	// Time is when the source was at End, as far as the log tells.
	Time time.Time
}

// HasEvents reports whether anything happened to tables as wholes.
func (b *Batch) HasEvents() bool { return len(b.Events)+len(b.Renames) > 0 }

// Rename is a table's name before and after a statement. From is zero for a table that the statement makes.
type Rename struct {
	From, To schema.Name
	// Intact means that the table keeps its definition and its rows.
	Intact bool
	// Next is the table under its new name, if its definition mentions names. Otherwise the old definition holds.
	Next Table
	// Restaged means that it has other stages under its new name.
	Restaged bool
	// CascadesMissed is as in Effect.
	CascadesMissed bool
}

// Changes are the changes to one table, in order.
type Changes struct {
	Table schema.Name
	Rows  schema.Rows
	Ops   []Op
	Times []int64 // of each row's commit, in microseconds
	// Commits has each row's transaction, which a boundary covers if it comes after.
	Commits []Position
	// Sequence is set for a table with foreign keys of its own. It orders the rows of all tables of one
	// Log, from 1, among each other and among its ParentChanges. Both rows of an update have one number,
	// which is lower than that of the same change in ParentChanges.
	Sequence []int64
	// AfterTruncation means that the table lost all rows just before, in the first one's transaction.
	AfterTruncation bool
	// Ahead is set if some values are from as late as that, because the log lacks them, or if their
	// rows are left out, which may leave none. The changes up to there put that right.
	Ahead Position
	// Omissions lists the new rows of a Stream that lack some values, in the order of the rows.
	Omissions []Omission
}

// Omission is the values that a message leaves out of a new row. They are NULL in Changes.Rows, and stand
// for the values that the row had before, under the key of the KeyChangeBefore row if one precedes it.
type Omission struct {
	Row int
	// Columns has the places of the values, in order. Omissions may share the slice.
	Columns []int
	// MayBeNew means that the row need not have existed before. If it did not, the values are NULL.
	MayBeNew bool
}

// Op says what a row of Changes is.
type Op uint8

const (
	// Insert is a new row.
	Insert Op = iota
	// Update is a row as an update left it.
	Update
	// Delete is a row as it was before it was deleted.
	Delete
	// KeyChangeBefore is the old row of the Update that follows, which has another identity.
	KeyChangeBefore
	// UpdateBefore is that of an Update which keeps its identity. It comes only with Interest.OldRows.
	UpdateBefore
)

// IsOld reports whether the row is no more.
func (op Op) IsOld() bool { return op == Delete || op == KeyChangeBefore || op == UpdateBefore }

// Old marks the rows that are no more.
func (c Changes) Old() []bool {
	old := make([]bool, len(c.Ops))
	for i, op := range c.Ops {
		old[i] = op.IsOld()
	}
	return old
}

// EventKind says what happened to a table as a whole.
type EventKind int

const (
	// Altered means that the table has a new definition.
	Altered EventKind = iota
	// Truncated means that the table has lost all rows.
	Truncated
	// Replaced means that another table, or none, may now bear the name, or
	// that the table changed in a way that the log does not spell out. It is
	// also how a selected table that is not followed makes itself known.
	Replaced
	// Unreadable means that rows changed, and the log does not say how. A new
	// copy mends the table, but not the cause.
	Unreadable
	// Created means that a working table has been made, without rows. It comes only with Interest.WorkingTables.
	Created
)

// Event is a change to a table that is not a change of single rows.
type Event struct {
	Kind  EventKind
	Table schema.Name
	// Cause says for people what happened.
	Cause string

	// Next is the table after an Altered or a Created event.
	Next Table
	// Effect is what an Altered event did to the rows.
	Effect
}

// Effect is what a change of definition does to a table's existing rows.
type Effect struct {
	schema.RowChange
	// ValuesRewritten is set when their values may have changed in other ways than RowChange tells.
	ValuesRewritten bool
	// RowsRemoved is set when some of them may be gone. RowChange has a Removal if the source can tell which.
	RowsRemoved bool
	// CascadesMissed is set when the log cannot tell of all cascades that have reached them, or will
	// up to the source's present position. The rows then have to be compared with the source's.
	CascadesMissed bool

	// SourceOrigins is Origins before any stages, for a table that has some.
	SourceOrigins map[string]string
	// Absent names the columns that may have been renamed in a table whose definition only grows: those that the row at hand lacks.
	Absent []string
}

// ChangesValues reports whether a column that the table had before may now have other values.
func (e Effect) ChangesValues() bool { return e.ValuesRewritten || len(e.Conversions) > 0 }
