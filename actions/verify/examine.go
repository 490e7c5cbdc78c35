package verify

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"golang.org/x/sync/errgroup"

	"lakesync/actions/engine/observe"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// detail is what it takes to describe a difference. The digests are by field.
type detail struct {
	key             schema.Object
	expected, found []uint64
}

// examine reads the suspects again, to describe and to repair them: in the lake as
// it now is, in the chunks that had them, and in the log that lies between.
func (c *comparison) examine(ctx context.Context) {
	tables := slices.DeleteFunc(withoutFailed(c.tables), func(t *table) bool { return len(t.suspects) == 0 && (!t.snapshot.Foreign || !c.Repair) })
	for _, t := range tables {
		keys := t.sortedSuspects()
		t.listed = slices.Clone(keys[:min(len(keys), c.Listed)])
		for _, key := range t.listed {
			t.suspects[key].detail = &detail{}
		}
		t.fail(c.awaitSync(ctx, t, func() error { return c.reopen(ctx, t) }))
	}
	ancestors := c.openLineage(ctx, withoutFailed(tables), false)
	c.readLake(ctx, withoutFailed(tables), (*table).readListed, func(t *table, columns []arrow.Array) error {
		t.withSuspects(columns, func(row int, s *suspect) { s.expect(t, columns, row) })
		return nil
	})

	repairs := map[*table]*repair{}
	for _, t := range withoutFailed(tables) {
		if c.Repair {
			r, err := c.newRepair(ctx, t)
			defer r.close()
			t.fail(err)
			repairs[t] = r
		}
		if c.Streams == nil {
			c.reread(ctx, t, repairs[t])
		}
	}
	if c.Streams != nil {
		c.rereadStreams(ctx, withoutFailed(tables), repairs)
	}
	c.follow(ctx, withoutFailed(tables), endOfLog(ctx), c.watch)
	spared := c.watchCascades(ctx, ancestors, withoutFailed(tables))
	for _, t := range withoutFailed(tables) {
		t.oweParents(spared[t])
	}
	for _, t := range withoutFailed(tables) {
		t.dismissRewritten()
		if c.Repair {
			t.fail(c.repair(ctx, t, repairs[t]))
		}
	}
}

// readListed reads a file only if it may have a listed suspect.
func (t *table) readListed(ctx context.Context, part lakehouse.Part, visit func([]arrow.Array) error) error {
	_, within := part.Span.Within(t.listed)
	if len(within) == 0 {
		return nil
	}
	return part.Read(ctx, visit)
}

// reopen takes the target's latest commit, since the files of the first may have expired by now.
func (c *comparison) reopen(ctx context.Context, t *table) error {
	latest, err := c.observer.Latest(ctx, t.check.Target)
	if err == nil {
		err = t.checkSame(latest)
	}
	if err != nil {
		return err
	}
	t.snapshot = latest
	for i, f := range t.routes {
		f.at = cdc.Earlier(f.Source, f.at, latest.Routes[i].Position)
	}
	return nil
}

// checkSame fails unless only a sync's changes have come between.
func (t *table) checkSame(latest *observe.Snapshot) error {
	if latest.Shape != t.snapshot.Shape || latest.MayLack != t.snapshot.MayLack {
		return errMoved
	}
	return nil
}

// withSuspects calls do, under the table's lock, for the rows that are suspects.
func (t *table) withSuspects(columns []arrow.Array, do func(row int, s *suspect)) {
	keys, _, _ := t.keys(columns)
	t.update(func() {
		for row, key := range keys {
			if s := t.suspects[key]; s != nil {
				do(row, s)
			}
		}
	})
}

// sample notes the key of a listed suspect, and returns the digest of each of its fields.
func (s *suspect) sample(t *table, columns []arrow.Array, row int) (sums []uint64) {
	s.detail.key = nil
	for _, name := range t.snapshot.Layout.Key {
		s.detail.key = append(s.detail.key, schema.Member{Name: name, Value: schema.Value(columns[t.snapshot.Layout.Index(name)], row)})
	}
	for _, field := range t.snapshot.Compared {
		sums = append(sums, digestAt(columns[field], row))
	}
	return sums
}

func (s *suspect) expect(t *table, columns []arrow.Array, row int) {
	if s.detail != nil {
		s.detail.expected = s.sample(t, columns, row)
	}
}

// reread reads the chunks that had a listed suspect, or for a repair any.
func (c *comparison) reread(ctx context.Context, t *table, r *repair) {
	numbers := map[uint32]bool{}
	for _, s := range t.suspects {
		if s.chunk > 0 && (r != nil || s.detail != nil) {
			numbers[s.chunk] = true
		}
	}
	var readers errgroup.Group
	readers.SetLimit(c.Parallelism)
	for _, number := range slices.Sorted(maps.Keys(numbers)) {
		part := t.chunks[number-1]
		readers.Go(func() error {
			return c.readAgain(ctx, part, func(rows schema.Rows, p schema.Projected) error {
				chosen, rejected := map[int]bool{}, map[int]*suspect{}
				_, sums, _ := t.keys(p.Columns)
				t.withSuspects(p.Columns, func(row int, s *suspect) {
					s.written.add(sums[row])
					if reject, isRejected := p.Rejects[row]; isRejected {
						if !reject.Keyless {
							rejected[row] = s
						}
						return
					}
					chosen[row], s.reread = !s.reread || t.snapshot.Layout.Mode == schema.Multiset, true
					if s.detail != nil {
						s.detail.found = s.sample(t, p.Columns, row)
					}
				})
				if r == nil {
					return nil
				}
				return c.gather(r, part.route, rows, p, chosen, rejected)
			})
		})
	}
	t.fail(readers.Wait())
	if r != nil {
		t.fail(r.lake.Flush())
	}
}

// watch takes note of what the log does to the suspects.
func (c *comparison) watch(f *route, changes logged) error {
	t := f.table
	t.withSuspects(changes.columns, func(row int, s *suspect) {
		switch commit := changes.commits[row]; {
		case c.low[f.Source].Covers(commit):
			f.owe(commit)
			if !changes.deleted[row] && !changes.isIncomplete(row) {
				s.expect(t, changes.columns, row)
			}
		case changes.isIncomplete(row): // it may keep a wrong value, and a repair would undo it
			s.deferred = true
		default:
			s.overtaken = true
		}
	})
	return nil
}

// watchCascades keeps what cascades have done to the listed suspects out of their differences.
// It returns the tables that have had parent changes, of which none has reached a suspect in the target.
func (c *comparison) watchCascades(ctx context.Context, ancestors lineage, tables []*table) (spared map[*table]bool) {
	// Each is read as a table with routes of its own, whose failure leaves the verdict as it is.
	originals := map[*table]*table{}
	for _, t := range tables {
		if t.hasParentChanges() && (len(t.listed) > 0 || t.snapshot.Foreign) {
			again := &table{check: t.check, suspects: t.suspects}
			again.begin(cmp.Or(ancestors[t.check.Target], t.snapshot))
			originals[again] = t
		}
	}
	watched, reached := slices.Collect(maps.Keys(originals)), map[*table]bool{}
	cascades := c.newResolutions(ancestors, watched)
	defer cascades.close()
	c.followCascades(ctx, cascades, watched, endOfLog(ctx), func(f *route, changes logged) error {
		t := f.table
		t.withSuspects(changes.columns, func(row int, s *suspect) {
			reached[t] = reached[t] || changes.cascaded != nil && changes.cascaded[row]
			switch {
			case s.detail == nil || changes.deleted[row]:
			case c.low[f.Source].Covers(changes.commits[row]):
				s.expect(t, changes.columns, row)
			default:
				s.detail.allow(s.sample(t, changes.columns, row))
			}
		})
		return nil
	})
	spared = map[*table]bool{}
	for _, t := range withoutFailed(watched) {
		spared[originals[t]] = !reached[t] && !t.isInDoubt()
	}
	return spared
}

// allow expects the values that the source has shown, where a later version of the row has them.
func (d *detail) allow(version []uint64) {
	for i := range min(len(d.expected), len(d.found)) {
		if version[i] == d.found[i] {
			d.expected[i] = version[i]
		}
	}
}

func (f *route) owe(commit cdc.Position) {
	if stream, ok := f.Source.(cdc.Stream); ok && f.owed != nil {
		commit = stream.Later(commit, f.owed)
	}
	f.owed = commit
}

// dismissRewritten drops the suspects that the log has since brought whole.
func (t *table) dismissRewritten() {
	t.diffed = true
	for _, s := range t.suspects {
		if s.overtaken && t.snapshot.Layout.Mode != schema.Multiset {
			*t.counts.of(s.kind) -= s.rows
			t.counts.Rewritten, s.rows = t.counts.Rewritten+1, 0
		}
	}
}

func (t *table) differences() []Difference {
	differences := []Difference{}
	for _, key := range t.listed {
		s := t.suspects[key]
		if s.rows == 0 || s.detail.key == nil { // or it has vanished again, unlogged
			continue
		}
		d := Difference{Kind: s.kind, Key: s.detail.key, Columns: []string{}}
		for i := range min(len(s.detail.expected), len(s.detail.found)) {
			if s.kind == Changed && s.detail.expected[i] != s.detail.found[i] {
				d.Columns = append(d.Columns, t.snapshot.Layout.Fields[t.snapshot.Compared[i]].Name)
			}
		}
		differences = append(differences, d)
	}
	return differences
}
