// Package cdc is what the engine needs of any source: table definitions, key
// ranges to copy, and a log of whole transactions. It knows nothing of Iceberg.
package cdc

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"lakesync/schema"
)

// Position is a transaction boundary in one server's log. It is immutable, and marshals to JSON without fail.
type Position interface {
	// Covers reports whether every transaction up to other is also up to here.
	Covers(other Position) bool
	String() string
}

// Same reports whether two positions are one boundary.
func Same(a, b Position) bool { return a.Covers(b) && b.Covers(a) }

// OrderedCommit is a Position in Changes.Commits that covers only its own transaction, and not those before.
type OrderedCommit interface {
	// Compare orders it against another position of the same Log.
	Compare(other Position) int
}

// CompareCommits orders two positions that one Log has delivered.
func CompareCommits(a, b Position) int {
	switch ordered, isOrdered := a.(OrderedCommit); {
	case isOrdered:
		return ordered.Compare(b)
	case !a.Covers(b):
		return -1
	case !b.Covers(a):
		return 1
	}
	return 0
}

// Earlier returns the latest position that both cover. In a database's log that is one of the two, and b on a tie.
func Earlier(source Source, a, b Position) Position {
	if stream, ok := source.(Stream); ok {
		return stream.Earlier(a, b)
	}
	if a.Covers(b) {
		return b
	}
	return a
}

// DecodePosition is RestorePosition for a source whose positions are plain JSON.
func DecodePosition[P Position](stored json.RawMessage) (Position, error) {
	var p P
	if err := json.Unmarshal(stored, &p); err != nil {
		return nil, fmt.Errorf("read a saved position: %w", err)
	}
	return p, nil
}

// Source is one log, with the definitions of its tables. It is a Database or a
// Stream, and safe for concurrent use.
type Source interface {
	// Address names the server for people, and among the servers of one job.
	Address() string
	// Describe returns those of the tables that exist, as they are now.
	Describe(ctx context.Context, names []schema.Name) ([]Found, error)
	// RestoreTable revives a table from its stored definition.
	RestoreTable(name schema.Name, definition json.RawMessage) (Table, error)
	// RestorePosition revives a stored position.
	RestorePosition(stored json.RawMessage) (Position, error)

	// Now returns a current position from which the log can be read.
	Now(ctx context.Context) (Position, error)
	// End returns a watermark that covers all that is logged, and so whatever
	// a finished read has seen. It serves only for comparing.
	End(ctx context.Context) (Position, error)
	// CheckPositions fails with ErrPositionLost unless the server has been at
	// each of them, and also with ErrUnavailable if it may yet get there.
	CheckPositions(ctx context.Context, saved []Position) error
	// OpenLog reads the log after from. A batch ends at each multiple of
	// boundaryEvery transactions that changed followed tables, unless that is zero.
	OpenLog(ctx context.Context, from Position, boundaryEvery int64) (Log, error)
	// OpenSideLog is OpenLog for a short look that leaves a running job's log undisturbed.
	OpenSideLog(ctx context.Context, from Position) (Log, error)

	// Health tells how the reading of the log stands. It asks the server nothing.
	Health() Health
	// NulledValues counts, by column, the values delivered as NULL because
	// they stand for no real value, such as zero dates.
	NulledValues() map[string]int64
	Close()
}

// Database is a server whose tables can be listed and copied. Each of them is Copyable.
type Database interface {
	Source
	// Tables lists what the server has.
	Tables(ctx context.Context) (Listing, error)
	// Start is Describe for tables with no saved position: it applies the
	// startup mode.
	Start(ctx context.Context, names []schema.Name) ([]Found, error)
	// CheckZone fails if zone is not the one in which the server's users think.
	CheckZone(ctx context.Context, zone *time.Location) error
	// AwaitVisible returns once reads see every transaction up to position. A
	// transaction reaches the log, and us, before it is visible.
	AwaitVisible(ctx context.Context, position Position) error
	// AwaitCapacity returns once the server can take more reads.
	AwaitCapacity(ctx context.Context) error
}

// ReplicationSlot is a Database that logs tables only on request, and keeps its log until the job has it.
type ReplicationSlot interface {
	Database
	SlotName() string
	// EnsurePublished has it log those of the tables that it can. If that changes anything, no earlier position leads to all their changes.
	EnsurePublished(ctx context.Context, names []schema.Name) (changed bool, err error)
	// ConfirmFlush lets go of the log before a position, through the log that is open.
	ConfirmFlush(before Position) error
	// Pin keeps the log for side logs until the source is closed, whatever the job releases meanwhile.
	Pin(ctx context.Context) error
}

// Relocatable is a Database of which a job may have several.
type Relocatable interface {
	// KeepAddress has Address return the one that the server had earlier. It precedes all other use.
	KeepAddress(former string)
}

// Health is what may endanger the reading of a log.
type Health struct {
	// Retention is how long the server keeps its log; zero if for ever, or unknown.
	Retention time.Duration
	// KeptBytes is the log that a ReplicationSlot holds for the job.
	KeptBytes int64
	// SpillBytes is what unfinished transactions take on disk.
	SpillBytes int64
	// OldestOpen is when the first of those was logged, if there is any.
	OldestOpen time.Time
	// ArchiveUse is the share that is used of the server's room for archived logs; zero if that has no limit.
	ArchiveUse float64
}

// Listing is the selected tables, and the names that they were selected from.
type Listing struct {
	Selected  []schema.Name
	Databases []string
	Tables    []string // in the selected databases
	// Rowless has the tables that match the selection and, like views, hold no rows of their own. It gives the reason for each.
	Rowless map[schema.Name]string
	// Unselected has the tables that only a default leaves out, so that the user may expect them. It gives the reason for each.
	Unselected map[schema.Name]string
}

// Found is a table with the position from which its definition holds.
type Found struct {
	Table Table
	Since Position
	// WithoutCopy asks for the changes after Since alone.
	WithoutCopy bool
	// Unfit says why it cannot be synced, and what would help. Table may then have only its name.
	// It is a schema.UsageError if the table has yet to be set up for change capture.
	Unfit error
}

// NotSetUp returns the Unfit for a reason, which is empty if there is none.
func NotSetUp(reason string) error {
	if reason == "" {
		return nil
	}
	return schema.Usagef("%s", reason)
}

// Table is one definition of a source table. It is immutable.
type Table interface {
	Schema() *schema.Table
	// Definition is what RestoreTable needs. Like-shaped shards have equal ones.
	Definition() json.RawMessage
}

// Copyable is a table of a Database.
type Copyable interface {
	Table
	// Order names the ordering of the table's ranges. Bounds found under one
	// ordering mean nothing under another.
	Order() string
	// Estimate guesses the table's size.
	Estimate(ctx context.Context) (rows, bytes int64, err error)
	// Split returns a bound about that many rows into r, or Unbounded if r
	// ends before it or cannot be split.
	Split(ctx context.Context, r Range, rows int64) (Bound, error)
	// Read delivers the rows of r as of one instant, which is past by the
	// first call of emit.
	Read(ctx context.Context, r Range, emit func(schema.Rows) error) error
}

// Bound is a place in a table's order. Only its source can compare two.
type Bound string

// Unbounded is the open end of a range.
const Unbounded Bound = ""

// Range is the rows after one bound, up to and including another. The zero
// Range is the whole table.
type Range struct {
	After   Bound `json:"after,omitempty"`
	Through Bound `json:"through,omitempty"`
}
