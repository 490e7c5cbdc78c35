package sidetable

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/google/uuid"

	"lakesync/actions/engine/state"
	"lakesync/lakehouse"
	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// A repair's changes go into the changelog before they go into the target, and only onto the version of the changelog
// that the repair has read. So none comes after a logged change to its row that is newer. The target's commit then stores
// a receipt. Until it has, the changes are pending, and a repair that finds the same differences does not write them again.

// RepairedRow is one change of a repair. Old is empty for an insert, and New for a delete.
type RepairedRow struct{ Source, Key, Old, New string }

// ErrChangelogMoved means that a changelog has got other rows since a RepairLog was opened.
var ErrChangelogMoved = errors.New("the changelog has changed under the repair")

// RepairLog is one commit of a repair's changes to a changelog.
type RepairLog struct {
	rows   *lakehouse.SideTable
	target string
	// stored counts the rows that the changelog had, and added those since.
	stored, added int64
	repair        state.Repair
	pending       pendingChanges
}

// HasChangelog reports whether a target has a changelog, whatever the command line says.
func HasChangelog(ctx context.Context, lake *lakehouse.Lake, target string) (bool, error) {
	table, err := lake.OpenTable(ctx, target+state.ChangelogSuffix)
	if errors.Is(err, catalog.ErrNotIceberg) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return state.DecodeSideTable(table.State()).Kind == state.ChangelogKind, nil
}

// OpenRepairLog reads the changelog of a target that has one. receipt is the one that the target has stored.
func OpenRepairLog(ctx context.Context, lake *lakehouse.Lake, target, receipt string) (*RepairLog, error) {
	t, err := openTable(ctx, lake, target+state.ChangelogSuffix, state.ChangelogKind)
	if err != nil {
		return nil, err
	} else if !t.rows.Exists() {
		return nil, fmt.Errorf("%s was dropped: %w", t.rows, catalog.ErrOvertaken)
	}
	stored := t.stored()
	l := &RepairLog{rows: t.rows, target: target, stored: stored.Cursors[target].Rows, repair: stored.Repair, pending: pendingChanges{}}
	if l.repair.Receipt == "" || l.repair.Receipt == receipt {
		l.repair = state.Repair{Receipt: uuid.NewString(), From: l.stored + 1}
		return l, nil
	}
	return l, l.pending.read(ctx, t.rows, l.repair.From)
}

// Receipt is for the target's commit to store, once that has all the changes.
func (l *RepairLog) Receipt() string { return l.repair.Receipt }

// Added counts the rows that Commit would add.
func (l *RepairLog) Added() int64 { return l.added }

// Add appends changes, but for those that are pending.
func (l *RepairLog) Add(rows []RepairedRow) error {
	out, now := schema.NewRowBuilder(changelogLayout), time.Now()
	before := l.added
	for _, row := range rows {
		if l.pending.take(row) {
			continue
		}
		operation := "update"
		if row.Old == "" {
			operation = "insert"
		} else if row.New == "" {
			operation = "delete"
		}
		l.added++
		out.Add(l.stored+l.added, operation, row.Source, row.Key, row.Old, row.New, &now, "")
	}
	if l.added == before {
		return nil
	}
	return l.rows.Append(out.Finish())
}

// Commit stores the changes, or fails with ErrChangelogMoved.
func (l *RepairLog) Commit(ctx context.Context) error {
	if l.added == 0 {
		return nil
	}
	_, err := l.rows.Commit(ctx, "", func(stored json.RawMessage) (json.RawMessage, error) {
		latest := state.DecodeSideTable(stored)
		cursor := latest.Cursors[l.target]
		if cursor.Rows != l.stored {
			return nil, ErrChangelogMoved
		}
		cursor.Rows += l.added
		latest.Cursors[l.target], latest.Repair = cursor, l.repair
		return json.Marshal(latest)
	})
	if err == nil {
		_ = l.rows.Collector.Run(ctx) // a sweep finds what is left
	}
	return err
}

// Close removes the files that were not committed.
func (l *RepairLog) Close() { l.rows.Close() }

type digest [16]byte

func digestOf(parts ...string) digest {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return digest(sum[:])
}

func (r RepairedRow) content() digest { return digestOf(r.Old, r.New) }

// identity is that of the source's row, which without a key is its values.
func (r RepairedRow) identity() digest {
	if r.Key == "" {
		return digestOf(r.Source, r.Old, r.New)
	}
	return digestOf(r.Source, r.Key)
}

// pendingChanges has, by identity, the changes of a repair that the changelog has and the target may lack.
type pendingChanges map[digest][]pendingChange

type pendingChange struct {
	sequence int64
	content  digest
}

// read finds those from a sequence on. One counts no more once the log has brought a later change to its key.
func (p pendingChanges) read(ctx context.Context, changelog *lakehouse.SideTable, from int64) error {
	err := scanChangelog(ctx, changelog, from, func(sequence int64, row RepairedRow, logged bool) {
		if !logged {
			p[row.identity()] = append(p[row.identity()], pendingChange{sequence, row.content()})
		}
	})
	if err != nil {
		return err
	}
	return scanChangelog(ctx, changelog, from, func(sequence int64, row RepairedRow, logged bool) {
		if id := row.identity(); logged && row.Key != "" && p[id] != nil {
			p[id] = slices.DeleteFunc(p[id], func(c pendingChange) bool { return c.sequence < sequence })
		}
	})
}

// take reports whether a change is pending, and counts each pending one once.
func (p pendingChanges) take(row RepairedRow) bool {
	if len(p) == 0 {
		return false
	}
	id, content := row.identity(), row.content()
	i := slices.IndexFunc(p[id], func(c pendingChange) bool { return c.content == content })
	if i >= 0 {
		p[id] = slices.Delete(p[id], i, i+1)
	}
	return i >= 0
}

// scanChangelog visits the rows from a sequence on, in no order.
func scanChangelog(ctx context.Context, changelog *lakehouse.SideTable, from int64, visit func(sequence int64, row RepairedRow, logged bool)) error {
	parts, err := changelog.Parts()
	if err != nil {
		return err
	}
	for _, part := range parts {
		if part.Span.High < keyindex.IntegerPrefix(from) {
			continue
		}
		err := part.Read(ctx, func(columns []arrow.Array) error {
			texts := func(name string) *array.String { return columns[changelogLayout.Index(name)].(*array.String) }
			sources, keys, olds, news, positions := texts("source_table"), texts("row_key"), texts("old_row"), texts("new_row"), texts("source_position")
			for i, sequence := range columns[changelogLayout.Index("sequence")].(*array.Int64).Values() {
				if sequence >= from {
					visit(sequence, RepairedRow{sources.Value(i), keys.Value(i), olds.Value(i), news.Value(i)}, positions.IsValid(i))
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
