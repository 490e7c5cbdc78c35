package verify

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/actions/engine/sidetable"
	"lakesync/actions/engine/transform"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/schema"
)

// repair is the source's rows of a target's suspects. It holds, at a later commit of
// the target, for each key that the log has left alone from low to that commit.
type repair struct {
	mu      sync.Mutex
	lake    *lakehouse.Repair
	letters []letter
	// versions is nil unless the target has a changelog.
	versions *versions
	confirmation
}

// newRepair returns a repair even with an error, which the caller gives to the table.
func (c *comparison) newRepair(ctx context.Context, t *table) (*repair, error) {
	r := &repair{lake: t.snapshot.Table.NewRepair()}
	audited, err := sidetable.HasChangelog(ctx, c.observer.Lake, t.check.Target)
	if audited {
		r.versions, err = newVersions(c.Lake.CacheDir)
	}
	return r, err
}

func (r *repair) close() {
	r.lake.Close()
	if r.versions != nil {
		_ = r.versions.file.Close() // it is scratch
	}
}

// noteNew keeps the chosen rows for the changelog, if there is one.
func (r *repair) noteNew(t *table, columns []arrow.Array, chosen func(row int) bool, describe func(row int) document) (err error) {
	if r.versions == nil {
		return nil
	}
	t.withSuspects(columns, func(row int, s *suspect) {
		if err == nil && chosen(row) {
			err = r.versions.add(r.versions.after, s, describe(row))
		}
	})
	return err
}

type letter struct {
	transform.DeadLetter
	of    *suspect
	route *route
}

func (c *comparison) gather(r *repair, f *route, rows schema.Rows, p schema.Projected, chosen map[int]bool, rejected map[int]*suspect) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A changelog has the source's rows, those that the target rejects included.
	err := r.noteNew(f.table, p.Columns,
		func(row int) bool { return chosen[row] || rejected[row] != nil },
		func(row int) document { return f.sourceDocument(rows, row) })
	if err != nil {
		return err
	}
	rejects := map[int]schema.Reject{}
	for row := range rejected {
		rejects[row] = p.Rejects[row]
	}
	for _, l := range transform.Rejected(f.Shard, rows, rejects) {
		if s := rejected[l.Row]; c.letterRoom.Add(-int64(len(l.Document))) >= 0 || len(r.letters) == 0 {
			r.letters = append(r.letters, letter{l, s, f})
		} else {
			f.table.update(func() { s.deferred, f.table.overflowed = true, true })
		}
	}
	if columns := batches.Select(p.Columns, func(row int) bool { return chosen[row] }); columns != nil {
		return r.lake.Write(columns)
	}
	return nil
}

// holds reports whether the repair has the row as the source does.
func (s *suspect) holds() bool { return !s.overtaken && !s.deferred && (s.reread || !s.inSource) }

func (c *comparison) repair(ctx context.Context, t *table, r *repair) error {
	if t.counts.Differing() == 0 && !t.snapshot.Foreign {
		return nil
	}
	if err := c.post(ctx, t, r); err != nil {
		return err
	}
	var receipt string
	if r.versions != nil {
		var err error
		if receipt, err = c.audit(ctx, t, r); err != nil {
			return err
		}
	}
	err := c.awaitSync(ctx, t, func() error { return c.commit(ctx, t, r, receipt) })
	if r.versions != nil {
		err = errors.Join(err, c.withdrawVanished(ctx, t, r.versions))
	}
	if err != nil {
		return err
	}
	err = c.confirmCommitted(ctx, t, r)
	if err == nil && t.repairsAhead {
		return fmt.Errorf("%w: it has yet to get cascades that precede its repaired rows", errMoved)
	}
	return err
}

// oweParents has the repair wait until the target has the parent changes that its rows may show. Otherwise the
// sync would cascade them through those rows, and miss their descendants or reach the wrong ones.
//
// A sync does not go on past another engine's rows, though. If the cascades spare the suspects, that
// repair goes ahead, and another comparison shows whether they will spare the repaired rows too.
func (t *table) oweParents(spared bool) {
	t.repairsAhead = t.snapshot.Foreign && spared
	if t.repairsAhead || len(t.suspects) == 0 {
		return
	}
	for _, f := range t.routes {
		f.owedParent = f.lastParent
	}
}

// commit writes the rows that hold at the target's latest commit.
func (c *comparison) commit(ctx context.Context, t *table, r *repair, receipt string) error {
	var repaired int64
	err := r.lake.Commit(ctx, func(latest *lakehouse.Table) (choice lakehouse.RepairChoice, err error) {
		if err := c.watchUpTo(ctx, t, latest); err != nil {
			return choice, err
		}
		if err := c.confirm(ctx, t, r); err != nil {
			return choice, err
		}
		repaired = 0
		for key, s := range t.suspects {
			if s.overtaken && t.snapshot.Layout.Mode != schema.Multiset || s.holds() {
				repaired += s.rows
			}
			if !s.holds() {
				choice.Void = append(choice.Void, key)
			} else if t.snapshot.Layout.Mode != schema.Append {
				choice.Remove = append(choice.Remove, key)
			}
			if s.holds() && !s.inSource {
				choice.Deleted = append(choice.Deleted, key)
			}
		}
		choice.Deletion = lakehouse.DeletionAt(t.routes[0].Projection, time.Now())
		// What is left for another pass may be in the changelog already.
		if repaired >= t.counts.Differing() {
			choice.Receipt = receipt
		}
		return choice, nil
	})
	if err == nil {
		t.repaired = repaired
	}
	return err
}

var errOwed = errors.New("the lake has yet to get a logged change that would undo the repair")

// watchUpTo reads the log as far as the target's latest commit has it.
func (c *comparison) watchUpTo(ctx context.Context, t *table, latest *lakehouse.Table) error {
	snapshot, err := c.observer.SnapshotOf(ctx, t.check.Target, latest)
	if err == nil {
		err = t.checkSame(snapshot)
	}
	if err != nil {
		return err
	}
	positions := map[*route]cdc.Position{}
	for i, f := range t.routes {
		positions[f] = snapshot.Routes[i].Position
		for _, owed := range []cdc.Position{f.owed, f.owedParent} {
			if owed != nil && !positions[f].Covers(owed) {
				return fmt.Errorf("%w, at %s", errOwed, owed)
			}
		}
	}
	c.follow(ctx, []*table{t}, func(f *route) (cdc.Position, error) { return positions[f], nil }, c.watch)
	return t.err
}

// post writes the dead letters first: writing them twice does nothing, and losing them would go unnoticed.
func (c *comparison) post(ctx context.Context, t *table, r *repair) error {
	bySource := map[cdc.Source][]transform.DeadLetter{}
	for _, l := range r.letters {
		if l.of.holds() {
			bySource[l.route.Source] = append(bySource[l.route.Source], l.DeadLetter)
		}
	}
	for source, letters := range bySource {
		if err := sidetable.CommitDeadLetters(ctx, c.observer.Lake, t.check.Target, c.low[source], letters); err != nil {
			return err
		}
	}
	return nil
}
