package verify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/actions/engine/sidetable"
	"lakesync/lakehouse"
	"lakesync/lakehouse/cache"
	"lakesync/schema"
)

// versions holds the suspects' rows as a changelog shows them, before and after a repair.
// The rows are in a scratch file, since their size has no bound. It is safe for concurrent use.
type versions struct {
	mu            sync.Mutex
	file          *cache.Scratch
	size          int64
	before, after map[*suspect]version
}

// version is where the file has a suspect's row, and how many such rows there are.
type version struct {
	offset, length int64
	count          int
}

// document is a row of a source table.
type document struct{ Source, Key, Row string }

func newVersions(dir string) (*versions, error) {
	file, err := cache.NewScratch(dir)
	if err != nil {
		return nil, err
	}
	return &versions{file: file, before: map[*suspect]version{}, after: map[*suspect]version{}}, nil
}

func (v *versions) add(side map[*suspect]version, s *suspect, d document) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	known := side[s]
	if known.count == 0 {
		encoded, _ := json.Marshal(d) // text cannot fail
		if _, err := v.file.WriteAt(encoded, v.size); err != nil {
			return fmt.Errorf("keep the repaired rows for the changelog: %w", err)
		}
		known.offset, known.length = v.size, int64(len(encoded))
		v.size += known.length
	}
	known.count++
	side[s] = known
	return nil
}

func (v *versions) read(at version) (d document, err error) {
	if at.count == 0 {
		return d, nil
	}
	encoded := make([]byte, at.length)
	if _, err := v.file.ReadAt(encoded, at.offset); err != nil {
		return d, err
	}
	return d, json.Unmarshal(encoded, &d)
}

// changes returns the change that a repair makes for a suspect, and how many times.
func (v *versions) changes(s *suspect, mode schema.Mode) (row sidetable.RepairedRow, times int, err error) {
	before, after := v.before[s], v.after[s]
	times = min(before.count+after.count, 1)
	switch {
	case mode == schema.Upsert:
	case mode == schema.Append: // a repair can only add to it
		before, times = version{}, after.count
	case after.count > before.count:
		before, times = version{}, after.count-before.count
	case after.count < before.count:
		after, times = version{}, before.count-after.count
	default:
		times = after.count
	}
	old, err := v.read(before)
	if err != nil {
		return row, 0, err
	}
	fresh, err := v.read(after)
	row = sidetable.RepairedRow{Source: fresh.Source, Key: fresh.Key, Old: old.Row, New: fresh.Row}
	if fresh.Row == "" {
		row.Source, row.Key = old.Source, old.Key
	}
	if row.Old == row.New { // the target differed in what it adds to the source's row, or another repair came first
		times = 0
	}
	return row, times, err
}

// sourceDocument describes a row that was read from the source.
func (f *route) sourceDocument(rows schema.Rows, row int) document {
	d := document{Source: f.Label, Row: f.Document(rows, row)}
	if len(f.Key) > 0 {
		d.Key = f.Document(rows, row, f.Key...)
	}
	return d
}

// targetDocument describes a row in the target's layout.
func (f *route) targetDocument(columns []arrow.Array, row int) document {
	d := document{Source: f.Label, Row: f.Projection.Document(columns, row)}
	if len(f.Key) > 0 {
		d.Key = f.Projection.Document(columns, row, f.Key...)
	}
	return d
}

// routeOf returns the route whose marks a row of the target has, or the first if another engine has written a row of none.
func (t *table) routeOf(columns []arrow.Array, row int) *route {
	i := slices.IndexFunc(t.routes, func(f *route) bool {
		for name, value := range f.Projection.Marks() {
			if columns[t.snapshot.Layout.Index(name)].ValueStr(row) != value {
				return false
			}
		}
		return true
	})
	return t.routes[max(i, 0)]
}

// mostFailures bounds the commits to a changelog that its sync may overtake in a row.
const mostFailures = 50

// audit writes a repair's changes to the target's changelog, and returns the receipt for them.
func (c *comparison) audit(ctx context.Context, t *table, r *repair) (receipt string, err error) {
	v := r.versions
	if err := c.readOldRows(ctx, t, v); err != nil {
		return "", err
	}
	if err := c.confirm(ctx, t, r); err != nil {
		return "", err
	}
	// A commit has to get in between two of the sync's, so after each that does not, the next is smaller.
	const mostRows = 1 << 20
	room := int64(mostRows)
	for failures := 0; ; {
		log, err := sidetable.OpenRepairLog(ctx, c.observer.Lake, t.check.Target, t.snapshot.Table.Receipt())
		if err != nil {
			return "", err
		}
		complete, err := c.auditSome(ctx, t, v, log, room)
		log.Close()
		switch {
		case errors.Is(err, sidetable.ErrChangelogMoved) && failures < mostFailures:
			failures++
			room = max(log.Added()/2, auditBatch)
		case err != nil || complete:
			return log.Receipt(), err
		default:
			failures = 0
			room *= 2
		}
	}
}

// readOldRows waits for the target to have the logged changes that the repair builds on, and notes the rows that it then has.
func (c *comparison) readOldRows(ctx context.Context, t *table, v *versions) error {
	err := c.awaitSync(ctx, t, func() error {
		latest, err := c.observer.Latest(ctx, t.check.Target)
		if err == nil {
			err = c.watchUpTo(ctx, t, latest.Table)
		}
		if err == nil {
			t.snapshot = latest
		}
		return err
	})
	if err != nil {
		return err
	}
	keys := t.sortedSuspects()
	readSuspected := func(_ *table, ctx context.Context, part lakehouse.Part, visit func([]arrow.Array) error) error {
		if _, within := part.Span.Within(keys); len(within) == 0 {
			return nil
		}
		return part.Read(ctx, visit)
	}
	c.readLake(ctx, []*table{t}, readSuspected, func(t *table, columns []arrow.Array) (err error) {
		t.withSuspects(columns, func(row int, s *suspect) {
			if err == nil {
				err = v.add(v.before, s, t.routeOf(columns, row).targetDocument(columns, row))
			}
		})
		return err
	})
	return t.err
}

// auditBatch is how many changes are held in memory at most, and auditBytes how much of them.
const auditBatch, auditBytes = 1000, 1 << 20

// auditSome commits about so many changes, and reports whether the changelog then has them all.
func (c *comparison) auditSome(ctx context.Context, t *table, v *versions, log *sidetable.RepairLog, room int64) (complete bool, err error) {
	// Each change that the changelog has by now comes before the log's present end.
	c.follow(ctx, []*table{t}, endOfLog(ctx), c.watch)
	if t.err != nil {
		return false, t.err
	}
	var batch []sidetable.RepairedRow
	var bytes int
	for _, key := range t.sortedSuspects() {
		s := t.suspects[key]
		if !s.holds() {
			continue
		} else if log.Added() >= room {
			return false, log.Commit(ctx)
		}
		row, times, err := v.changes(s, t.snapshot.Layout.Mode)
		if err != nil {
			return false, err
		}
		s.audited = true
		for range times {
			batch = append(batch, row)
			bytes += len(row.Old) + len(row.New)
			if len(batch) < auditBatch && bytes < auditBytes {
				continue
			}
			if err := log.Add(batch); err != nil {
				return false, err
			}
			batch, bytes = batch[:0], 0
		}
	}
	if err := log.Add(batch); err != nil {
		return false, err
	}
	return true, log.Commit(ctx)
}

// withdrawVanished deletes from the changelog the rows that the repair has inserted there, and that a cascade
// has removed before the target got them. The sync cascades only to the target's rows, so it will not.
func (c *comparison) withdrawVanished(ctx context.Context, t *table, v *versions) error {
	var deletes []sidetable.RepairedRow
	for _, key := range t.sortedSuspects() {
		s := t.suspects[key]
		if !s.audited || !s.vanished || s.kind != Missing {
			continue
		}
		row, times, err := v.changes(s, t.snapshot.Layout.Mode)
		if err != nil {
			return err
		}
		if row.Old == "" {
			row.Old, row.New = row.New, ""
			deletes = append(deletes, slices.Repeat([]sidetable.RepairedRow{row}, times)...)
		}
	}
	if deletes == nil {
		return nil
	}
	for failures := 0; ; failures++ {
		log, err := sidetable.OpenRepairLog(ctx, c.observer.Lake, t.check.Target, t.snapshot.Table.Receipt())
		if err != nil {
			return err
		}
		err = log.Add(deletes)
		if err == nil {
			err = log.Commit(ctx)
		}
		log.Close()
		if !errors.Is(err, sidetable.ErrChangelogMoved) || failures == mostFailures {
			return err
		}
	}
}
