// Package commit makes a job's changes durable, one round at a time, in a goroutine of its own.
//
// A Round is frozen at a transaction boundary of every log, and is immutable. While it is in flight, the
// lake's tables and the job record are the Committer's alone. The coordinator reads the logs on, and its writes wait in the Committer's buffer.
package commit

import (
	"cmp"
	"context"
	"slices"
	"time"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// Round is all that one commit of a job stores.
type Round struct {
	// Targets has every target of the job, by name, each after its history if it has one.
	Targets []Target
	// Rewriting has the targets that are left out of Targets, to be rewritten after the round. Their stored snapshots can still be tagged.
	Rewriting []Target
	// SideTables has all that are open, of which those with Cursors are committed. They go first: after a crash the log is read again, and a side table skips what it has.
	SideTables []SideTable
	// Obsolete has the targets that are to be dropped.
	Obsolete []Obsolete
	// Boundary is nil for a round that only creates or claims targets, or commits some of them before a schema change.
	Boundary *Boundary
}

// Target is one target in a Round.
type Target struct {
	Name string
	// HistoryOf and IsWide are as in state.Entry.
	HistoryOf string
	IsWide    bool
	Table     *lakehouse.Table
	// Stamp is nil if the round does not commit the target.
	Stamp *lakehouse.Stamp
	// Versions is set for a history that has changes to make versions of, before it is committed.
	Versions *Versions
	// Depth is as in Order.
	Depth int
	// Searched means that the round's cascades have been looked for in the target.
	Searched  bool
	Condition state.Condition
	// Streams are those that feed it.
	Streams []string
}

// Versions is the work that a history's changes call for.
type Versions struct {
	// Bytes is about the memory that Make takes.
	Bytes int64
	Make  func(context.Context) error
}

// HasRoutes reports whether the table is one that source tables feed.
func (t Target) HasRoutes() bool { return t.HistoryOf == "" && !t.IsWide }

// Owner names the target that a failure of the table concerns.
func (t Target) Owner() string { return cmp.Or(t.HistoryOf, t.Name) }

// SideTable is a side table in a Round.
type SideTable struct {
	Name, Kind string
	Table      *lakehouse.SideTable
	// Position spells where the logs stand.
	Position string
	Cursors  []Cursor
}

// Cursor is what a side table has got for one target.
type Cursor struct {
	Target string
	Next   state.Cursor
	// Added counts the new rows. Nulled counts the dead letters among them whose rows were synced.
	Added, Nulled int64
	// Counters is nil for a changelog.
	Counters *status.Counters
}

// Boundary is where the logs stood when a Round was frozen.
type Boundary struct {
	// Checkpoint has the positions and the paused targets; the committer adds the other targets once they are committed.
	//
	// It is nil until the logs have reached every table's position. An idle table's position may be
	// stored only in the present checkpoint, and overwriting that would move the table back.
	Checkpoint *state.Checkpoint
	// Unwritten is as in state.Checkpoint.Confirmable.
	Unwritten   []string
	Names       schema.AcceptedNames
	Inspections map[string]state.Inspection

	// Time is when the round was frozen, and LogTime the earliest that a log had reached by then.
	Time, LogTime time.Time
	// AwaitsRows means that a copy or a comparison has yet to bring some target to the boundary.
	AwaitsRows bool
	// SourceTime is as in status.Notes.
	SourceTime time.Time
	Outcome    status.Outcome

	Kind Kind
	// IdleDue has the round look at the idle targets and write the record, even if nothing has changed.
	IdleDue bool
	// Backlog means that many more changes are waiting, which would soon undo a compaction.
	Backlog bool
}

// Kind says why a round is committed.
type Kind int

const (
	// Periodic is a round that has become due. The upkeep that is due follows it.
	Periodic Kind = iota
	// BeforeEvent commits what precedes a schema change.
	BeforeEvent
	// Last ends an attempt, and always saves the checkpoint.
	Last
	// CaughtUp is Last for a bounded run that is done. All upkeep follows it.
	CaughtUp
)

// Order returns the targets that a round commits, in groups that go one after the other.
//
// A cascade reaches a table through its parent's rows. If a crash left the parent committed and the table not, those rows would
// be gone when the log is read again. So descendants go first. A target's Depth counts its ancestors that cascades have changed in the round.
// A history goes before its target, and a wide table before its inputs.
func Order(targets []Target) (groups [][]Target) {
	for _, t := range targets {
		if t.Stamp == nil {
			continue
		}
		for len(groups) <= t.Depth {
			groups = append(groups, nil)
		}
		groups[t.Depth] = append(groups[t.Depth], t)
	}
	slices.Reverse(groups)
	return groups
}

// SavesCheckpoint reports whether a round ends with the checkpoint, given whether it has committed a target.
func (b *Boundary) SavesCheckpoint(committed bool) bool {
	return b.Checkpoint != nil && (committed || b.Kind >= Last || b.IdleDue)
}

// DueTags returns what the record is to say of the tags after the round, with the tag to be set, if any. done is what it says so far.
func (b *Boundary) DueTags(tagging config.Tagging, done state.Tags) state.Tags {
	at := b.Time
	if tagging.BySource && b.LogTime.Before(at) {
		at = b.LogTime
	}
	if tagging.Period == 0 || b.AwaitsRows || at.IsZero() {
		return done
	}
	_, offset := at.Zone()
	end := at.UTC().Add(time.Duration(offset)*time.Second - tagging.Delay).Truncate(tagging.Period)
	if end.Unix() <= done.Through {
		return done
	}
	return state.Tags{Through: end.Unix(), Pending: end.Add(-tagging.Period).Format(tagging.Layout)}
}

// Delay returns how long to wait after a round that took so long. After a slow round
// that is as long as it took, or else rounds would follow each other with no time for schema changes and copies between.
func Delay(interval, took time.Duration) time.Duration {
	return max(interval-took, min(took, time.Minute))
}
