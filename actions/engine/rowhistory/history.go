// Package rowhistory keeps every version of a target's rows in a table of its own, the target's history.
//
// A history gets its versions in two ways. Each change that the log brings to the target becomes one, at its own time. Whatever else
// changes the target, such as a copy, a truncation or a repair, makes the history stale. A comparison of the two tables then gives
// a version to each row that differs.
//
// A history is committed just before its target, and stores how far it has got in the logs. After a crash between
// the two commits it is ahead: it skips the changes that it has, and is compared once the target has caught up.
package rowhistory

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"lakesync/actions/engine/commit"
	"lakesync/actions/engine/sidetable"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
	"lakesync/actions/engine/transform"
	"lakesync/cdc"
	"lakesync/cdc/logreader"
	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/sorter"
	"lakesync/schema"
)

// History is that of one target, in one attempt at a job. The coordinator's goroutine uses it. Only Add and Outdate may be called during a round.
type History struct {
	table  *Table
	buffer *commit.Buffer
	// reached is how far it has the logs' changes. hasMoved is set if it has got anything that the next commit has to add to that.
	reached  sidetable.Reached
	hasMoved bool
	// committed is the state and the summary of its last commit.
	committed string
	opened    time.Time
	// bulkChanges is the target's count, as last seen.
	bulkChanges int

	// shape is what Follow was last told of the target.
	shape Shape
	// layout and arrowSchema are the history's. Add must not ask the table, which a round may have.
	layout      schema.History
	arrowSchema *arrow.Schema
	// pending has the changes that are not yet versions, and is nil without any. taken is the last one, which a failed round may not have closed.
	pending, taken *sorter.Sorter
	pendingBytes   int64
	// numbered counts all changes, to keep their order.
	numbered int64
}

// Shape is how a target gets its rows.
type Shape struct {
	Layout      *schema.Layout
	Projections []*schema.Projection
	// Label is that of its first source table.
	Label string
}

// Open takes up a history. target has stored a count of comparisons, and has the rows that its source had at some time.
func Open(table *Table, buffer *commit.Buffer, reached sidetable.Reached, target *lakehouse.Table, comparisons int64, at time.Time) (*History, error) {
	h := &History{table: table, buffer: buffer, reached: reached, opened: at}
	reached.ForgetFuture()
	if table.Exists() {
		ancestry := table.Ancestry()
		h.committed = h.fingerprint(len(ancestry) > 0 && ancestry[0].Consistent)
		if err := table.CheckColumns(); err != nil {
			return nil, fmt.Errorf("%s can take no more versions: %w; undo that, or remove the table to begin a new history", table, err)
		}
	}
	table.forgetUnknownFields(target)
	if comparisons == 0 || comparisons != table.Stored.Comparisons || table.IsEdited() || target.IsEdited() {
		h.OutdateOnce(at)
	}
	return h, nil
}

// CommittedTime returns a time, no later than another, at which the source had a target's committed rows. No change that the log has yet to bring is earlier.
func CommittedTime(target *lakehouse.Table, notes status.Notes, latest time.Time) time.Time {
	times := []time.Time{notes.SourceTime, notes.Paused[target.Name()].SourceTime}
	if target.Exists() && len(target.Ancestry()) > 0 {
		times = append(times, target.Ancestry()[0].Time)
	}
	for _, at := range times {
		if !at.IsZero() && at.Before(latest) {
			latest = at
		}
	}
	return latest
}

// Table returns the history's.
func (h *History) Table() *lakehouse.Table { return h.table.Table }

// Opened returns the time that Open was given.
func (h *History) Opened() time.Time { return h.opened }

// Comparisons returns the count for the target to store.
func (h *History) Comparisons() int64 { return h.table.Stored.Comparisons }

// IsStale reports whether the history needs a comparison.
func (h *History) IsStale() bool { return !h.table.Stored.StaleSince.IsZero() }

// Outdate takes note that the target's rows have changed, at some time, other than by the changes that Add was given.
func (h *History) Outdate(at time.Time) { h.table.Stored.StaleSince = at.UTC() }

// NoteBulkChanges is Outdate, if the target's main branch has had such changes since its last call.
func (h *History) NoteBulkChanges(main *lakehouse.Branch, at time.Time) {
	if main.BulkChanges() != h.bulkChanges {
		h.bulkChanges = main.BulkChanges()
		h.Outdate(at)
	}
}

// OutdateOnce is Outdate, but keeps the time of a history that is stale already.
func (h *History) OutdateOnce(at time.Time) {
	if !h.IsStale() {
		h.Outdate(at)
	}
}

// IsAheadOf reports whether the history has changes of a log that a position does not cover.
func (h *History) IsAheadOf(log *logreader.Cursor, position cdc.Position) bool {
	return h.reached.IsAheadOf(log, position)
}

// Follow precedes the first changes in a shape. It happens at some time.
func (h *History) Follow(ctx context.Context, shape Shape, at time.Time) error {
	if h.shape.Layout == shape.Layout && slices.Equal(h.shape.Projections, shape.Projections) {
		return nil
	}
	if err := h.drain(ctx); err != nil {
		return err
	}
	mayDiffer, err := h.table.follow(ctx, shape.Layout, shape.Label)
	if err != nil {
		return err
	}
	if mayDiffer {
		h.OutdateOnce(at)
	}
	h.hasMoved = h.hasMoved || h.shape.Layout != nil
	h.shape, h.layout, h.arrowSchema = shape, h.table.layout(), h.table.Main().Schema()
	if h.table.Exists() {
		return nil
	}
	return h.table.Create(ctx, h.state())
}

// Add takes what some changes of a log do to the target, and leaves out those that the history has.
func (h *History) Add(log *logreader.Cursor, out transform.Output) error {
	values, err := h.layout.Values(h.shape.Layout, out.Columns)
	if err != nil {
		return err
	}
	stamps, isKnown := newStamps(len(out.Deleted)), make([]bool, len(out.Deleted))
	var position string
	for row, commit := range out.Commits {
		switch {
		case commit == nil: // a comparison with the source has found it
			position = log.Applied().String()
		case row == 0 || out.Commits[row-1] == nil || cdc.CompareCommits(commit, out.Commits[row-1]) != 0:
			position, isKnown[row] = commit.String(), h.reached.Has(log, commit)
		default:
			isKnown[row] = isKnown[row-1]
		}
		h.numbered++
		stamps.addChange(h.numbered, out.Times[row], out.Deleted[row], position)
	}
	changes := batches.Select(stamps.finish(values), func(row int) bool { return !isKnown[row] })
	if changes == nil {
		return nil
	}
	// No look-up finds such a key. Only shards whose keys disagree have one.
	if slices.ContainsFunc(keyColumns(h.layout.Layout, changes), func(key arrow.Array) bool { return key.NullN() > 0 }) {
		h.OutdateOnce(time.UnixMicro(out.Times[0]))
	}
	h.hasMoved = true
	batch := array.NewRecordBatch(h.arrowSchema, changes, int64(changes[0].Len()))
	return h.buffer.Write(batches.Size(batch), func() error {
		if h.pending == nil {
			h.pending = h.table.Main().NewSorter(h.table.memory)
		}
		h.pendingBytes += batches.Size(batch)
		return h.pending.Add(batch)
	})
}

// Buffered returns the memory that Spill frees.
func (h *History) Buffered() int64 {
	if h.pending == nil {
		return 0
	}
	return h.pending.Held()
}

// Spill moves the changes that wait in memory to the disk.
func (h *History) Spill() error {
	if h.pending == nil {
		return nil
	}
	return h.pending.Spill()
}

// takeVersions returns the work on the changes so far, or nil. The logs have to stand at boundaries, or a transaction may give a row two versions.
func (h *History) takeVersions() *commit.Versions {
	if h.pending == nil {
		return nil
	}
	const copies = 4 // sorted, picked, found and written
	table, shape, pending, bytes := h.table, h.shape, h.pending, h.pendingBytes
	h.pending, h.pendingBytes, h.taken = nil, 0, pending
	return &commit.Versions{Bytes: copies * bytes, Make: func(ctx context.Context) error {
		defer pending.Close()
		_, err := table.withVersioner(shape.Layout, shape.Projections, false, func(v *versioner) error {
			changes := lastOfEach{layout: v.layout, bytes: table.memory / 4, apply: func(columns []arrow.Array) error { return v.apply(ctx, columns) }}
			return changes.drain(ctx, pending)
		})
		if err != nil {
			return fmt.Errorf("add versions to %s: %w", table, err)
		}
		return nil
	}}
}

// drain does that work now, and not in a round.
func (h *History) drain(ctx context.Context) error {
	if versions := h.takeVersions(); versions != nil {
		return versions.Make(ctx)
	}
	return nil
}

// Refresh compares a stale history with its target, whose main branch has to have all rows and to be no further back than the history.
func (h *History) Refresh(ctx context.Context, target Target) (Differences, error) {
	if err := h.drain(ctx); err != nil {
		return Differences{}, err
	}
	stored := &h.table.Stored
	differences, err := h.table.Mend(ctx, target, stored.StaleSince)
	stored.StaleSince, h.hasMoved = time.Time{}, true
	stored.Comparisons++
	return differences, err
}

func (h *History) state() json.RawMessage {
	encoded, _ := json.Marshal(h.table.Stored) // it has only text, numbers and marshalled positions
	return encoded
}

func (h *History) fingerprint(isConsistent bool) string {
	return fmt.Sprint(string(h.state()), isConsistent)
}

// Part returns the history's part of a round, given the target's. If the round may commit the two, it goes on as if that were done.
// stamp is that of the target, without its state. logs are those that feed it.
func (h *History) Part(target commit.Target, stamp lakehouse.Stamp, logs []*logreader.Cursor, isIncluded bool) commit.Target {
	part := commit.Target{Name: Name(target.Name), HistoryOf: target.Name, Table: h.Table(), Depth: target.Depth + 1, Condition: target.Condition}
	part.Condition.Scattered = part.Condition.Scattered || h.IsStale()
	if isIncluded {
		stamp.Consistent = part.Condition.IsConsistent()
		part.Stamp, part.Versions = h.freeze(target.Table, stamp, logs)
	}
	return part
}

// freeze returns what a round is to commit, or nil.
func (h *History) freeze(target *lakehouse.Table, stamp lakehouse.Stamp, logs []*logreader.Cursor) (*lakehouse.Stamp, *commit.Versions) {
	table, versions := h.table, h.takeVersions()
	hasRows := versions != nil || table.Changed()
	if target.Exists() {
		table.Stored.Target = target.Version().Table
	}
	// The positions of an idle history stay, since its target's move on only with the job's checkpoint.
	if h.hasMoved && (hasRows || h.fingerprint(stamp.Consistent) != h.committed) {
		h.reached.Advance(logs...)
	}
	table.Stored.Through, h.hasMoved = h.reached.Encode(), false
	now := h.fingerprint(stamp.Consistent)
	if now == h.committed && !hasRows && !table.UpkeepNeedsCommit() && table.Version().Snapshot != 0 && !table.IsEdited() {
		return nil, nil
	}
	h.committed, stamp.State = now, h.state()
	return &stamp, versions
}

// Close removes the files that were not committed.
func (h *History) Close() {
	for _, changes := range []*sorter.Sorter{h.pending, h.taken} {
		if changes != nil {
			changes.Close()
		}
	}
	h.table.Close()
}

// Name returns that of a target's history.
func Name(target string) string { return target + state.HistorySuffix }
