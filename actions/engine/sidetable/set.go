// Package sidetable writes the tables that a job only appends to: the dead letters, and each target's changelog.
//
// A side table is committed before the targets that it tells of, and stores a cursor for each: how far it has got in
// their logs. After a crash between the two commits the log is read again, and the side table skips what it has.
package sidetable

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"lakesync/actions/engine/commit"
	"lakesync/actions/engine/config"
	"lakesync/actions/engine/state"
	"lakesync/cdc"
	"lakesync/cdc/logreader"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// Set is the side tables of one attempt. The coordinator's goroutine uses it. Only the methods that add rows of the log may be called during a round.
type Set struct {
	job    *config.Job
	lake   *lakehouse.Lake
	buffer *commit.Buffer
	spill  *cdc.Spill
	logs   []*logreader.Cursor
	tables []*table
}

type table struct {
	name, kind string
	rows       *lakehouse.SideTable
	cursors    []*cursor
}

// NewSet returns one with no table open.
func NewSet(job *config.Job, lake *lakehouse.Lake, buffer *commit.Buffer) *Set {
	return &Set{job: job, lake: lake, buffer: buffer, spill: &cdc.Spill{Scratch: lake.Scratch}}
}

// AddLog tells of one of the job's sources.
func (s *Set) AddLog(log *logreader.Cursor) { s.logs = append(s.logs, log) }

// numbered completes the layout of a side table.
func numbered(layout schema.Layout) *schema.Layout {
	layout.Mode = schema.Append
	for i := range layout.Fields {
		layout.Fields[i].ID = schema.FieldID(i + 1)
	}
	return &layout
}

var (
	text    = schema.String.Type()
	instant = schema.Instant.Type()
)

func openTable(ctx context.Context, lake *lakehouse.Lake, name, kind string) (*table, error) {
	layout := deadLetterLayout
	if kind == state.ChangelogKind {
		layout = changelogLayout
	}
	rows, err := lake.OpenSideTable(ctx, name, layout)
	if err != nil {
		return nil, err
	}
	t := &table{name: name, kind: kind, rows: rows}
	if rows.Exists() && t.stored().Kind != kind {
		return nil, fmt.Errorf("cannot write the %s into %s: another table has that name; rename or remove it", kind, rows)
	}
	return t, nil
}

func (t *table) stored() state.SideTable { return state.DecodeSideTable(t.rows.State()) }

func (t *table) create(ctx context.Context) error {
	empty, _ := json.Marshal(state.SideTable{Kind: t.kind, Cursors: map[string]state.Cursor{}}) // text cannot fail
	return t.rows.Create(ctx, empty)
}

func (s *Set) open(ctx context.Context, name, kind string) (*table, error) {
	if i := slices.IndexFunc(s.tables, func(t *table) bool { return t.name == name }); i >= 0 {
		return s.tables[i], nil
	}
	t, err := openTable(ctx, s.lake, name, kind)
	if err != nil {
		return nil, err
	}
	s.tables = append(s.tables, t)
	return t, nil
}

// Create adds the open tables that are new to the catalog. It precedes their first rows.
func (s *Set) Create(ctx context.Context) error {
	for _, t := range s.tables {
		if err := t.create(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Buffered returns the memory that Flush frees.
func (s *Set) Buffered() (bytes int64) {
	for _, t := range s.tables {
		bytes += t.rows.Buffered()
	}
	return bytes
}

// Flush moves the buffered rows into files.
func (s *Set) Flush() error {
	for _, t := range s.tables {
		if err := t.rows.Flush(); err != nil {
			return err
		}
	}
	return nil
}

// Freeze returns the side tables' part of a round, and goes on as if that were committed. It commits only those that tell of an included target.
func (s *Set) Freeze(includes func(target string) bool) (frozen []commit.SideTable) {
	for _, t := range s.tables {
		part := commit.SideTable{Name: t.name, Kind: t.kind, Table: t.rows}
		var positions []string
		isDue := slices.ContainsFunc(t.cursors, func(c *cursor) bool { return includes(c.target) })
		for _, c := range t.cursors {
			origins := c.origins()
			if !isDue || !c.changed || len(origins) == 0 { // a paused target has no origins
				continue
			}
			part.Cursors = append(part.Cursors, c.freeze(origins))
			for _, o := range origins {
				positions = append(positions, o.Log.Applied().String())
			}
		}
		part.Position = strings.Join(schema.Distinct(positions), " ")
		frozen = append(frozen, part)
	}
	return frozen
}

// Close removes the files that were not committed.
func (s *Set) Close() {
	for _, t := range s.tables {
		t.rows.Close()
	}
}
