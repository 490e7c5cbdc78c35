package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/schema"
)

// delivery is a batch of one server's log, or the end of that log.
type delivery struct {
	server *server
	batch  *cdc.Batch
	err    error
}

func (r *run) openLogs(ctx context.Context) (err error) {
	if r.share != nil {
		if err := r.placeStreams(ctx); err != nil {
			return err
		}
	}
	for _, s := range r.servers {
		if s.db != nil {
			err = s.chooseStart(ctx)
		}
		if err == nil {
			s.log, err = s.OpenLog(ctx, s.at, r.CommitTransactions)
		}
		if err != nil {
			return r.blameLog(s, err)
		}
		for _, sh := range s.shards {
			sh.follow()
		}
	}
	return nil
}

// chooseStart has a database's log begin at the earliest position that a shard needs.
func (s *server) chooseStart(ctx context.Context) error {
	var saved []cdc.Position
	for _, sh := range s.shards {
		if !sh.Detached {
			saved = append(saved, sh.position)
		}
	}
	if err := s.CheckPositions(ctx, saved); err != nil {
		return err
	}
	for _, sh := range s.shards {
		switch {
		case sh.Detached:
		case s.at.Covers(sh.position): // on a tie too: a saved position knows more of the log that it was in
			s.at = sh.position
		case !sh.position.Covers(s.at):
			return fmt.Errorf("%w: %s stands at %s and another table at %s, and neither leads to the other",
				cdc.ErrPositionLost, sh.label, sh.position, s.at)
		}
	}
	return nil
}

// follow may be called only while the pump is not running, or is waiting to resume.
func (sh *shard) follow() {
	if !sh.Detached {
		sh.interest = sh.wants()
		sh.server.log.Follow(sh.table, sh.position, sh.interest)
	}
}

func (sh *shard) wants() cdc.Interest {
	audited := sh.target.changelog != nil
	mayBeCounted := sh.server.db != nil && sh.branch().Layout().Mode == schema.Multiset
	return cdc.Interest{Identity: sh.projection.Identity(), OldRows: audited, Commits: audited || mayBeCounted || sh.projection.MayReject()}
}

// pump feeds one server's log to the loop.
func (r *run) pump(ctx context.Context, s *server) {
	hasTurn := false
	defer func() {
		if hasTurn {
			r.turn.Unlock()
		}
	}()
	for {
		batch, err := s.log.Next()
		if err == nil {
			batch.Decode = r.inAdvance(batch.Decode)
			r.progress.fetched(s.Address(), batch.Time)
		}
		if !hasTurn {
			r.turn.Lock()
		}
		hasTurn = true
		select {
		case r.batches <- delivery{s, batch, err}:
		case <-ctx.Done():
			return
		}
		if err != nil {
			return
		}
		if hasTurn = batch.End == nil; !hasTurn {
			r.turn.Unlock()
		}
		// What the events mean for the tables to follow is the loop's to decide.
		if batch.HasEvents() {
			select {
			case <-s.resume:
			case <-ctx.Done():
				return
			}
		}
	}
}

// inAdvance begins decoding a batch while those before it wait for the loop.
func (r *run) inAdvance(decode func() ([]cdc.Changes, error)) func() ([]cdc.Changes, error) {
	once := sync.OnceValues(decode)
	r.goroutines.Go(func() { _, _ = once() }) // the loop gets the same results
	return once
}

// takeTransactions applies batches up to a boundary, so that between two turns
// of the loop no transaction is half applied.
func (r *run) takeTransactions(ctx context.Context, d delivery) error {
	s, untouched := d.server, true
	for {
		if d.err != nil && s.stream != nil && !mayPass(d.err) && ctx.Err() == nil {
			// Otherwise one bad message would keep every later run from getting anywhere.
			return cmp.Or(r.commitRound(ctx, true), r.blameLog(s, d.err))
		} else if d.err != nil {
			return r.blameLog(s, d.err)
		}
		changes, err := d.batch.Decode()
		if err != nil {
			return r.blameLog(s, err)
		}
		r.midway = true
		if err := r.applyChanges(ctx, s, r.omissions.take(s, s.cascades.take(d.batch, changes))); err != nil {
			return err
		}
		if err := r.omissions.afterBatch(ctx, d.batch); err != nil {
			return err
		}
		if err := s.cascades.afterBatch(ctx, d.batch); err != nil {
			return err
		}
		if untouched = untouched && len(changes)+len(d.batch.Parents) == 0; d.batch.End != nil {
			break
		}
		select {
		case d = <-r.batches:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	batch := d.batch
	if err := r.postMalformed(ctx, s, batch.Malformed); err != nil {
		return err
	}
	if untouched && slices.ContainsFunc(batch.Events, func(e cdc.Event) bool { return r.isMomentous(s, e) }) {
		if err := r.commitRound(ctx, false); err != nil {
			return err
		}
	}

	s.at, s.heard = batch.End, true
	if batch.HasEvents() {
		if err := r.applyEvents(ctx, s, batch); err != nil {
			return err
		}
		s.resume <- struct{}{}
	}
	if n := r.CommitTransactions; n > 0 && batch.Transactions/n > s.transactions/n {
		r.commitDue = true
	}
	r.progress.applied(s.Address(), batch.Transactions-s.transactions, batch.Time)
	s.transactions, s.time, r.midway = batch.Transactions, batch.Time, false
	if r.uncommitted = r.uncommitted || !untouched || len(batch.Events)+len(batch.Malformed) > 0; !r.uncommitted {
		r.progress.reached(r.sourceTime())
	}
	return nil
}

func (r *run) applyChanges(ctx context.Context, s *server, batch []cdc.Changes) error {
	for _, changes := range batch {
		sh := s.shards[changes.Table]
		var err error
		if changes.AfterTruncation {
			err = cmp.Or(sh.auditTruncation(changes), r.truncate(ctx, sh), r.promote(ctx, sh.target))
		}
		if err = cmp.Or(err, r.apply(sh, changes)); err != nil {
			return blame(sh.target.name, err)
		}
	}
	if len(batch) == 0 {
		return nil
	}
	return r.relieveMemory(ctx)
}

func (r *run) apply(sh *shard, changes cdc.Changes) error {
	if changes.Ahead != nil {
		sh.ahead, sh.target.changed = changes.Ahead, true
	}
	if len(changes.Ops) == 0 {
		return nil
	}
	if err := r.checkAppendable(sh, changes.Ops); err != nil {
		return err
	}
	projected, err := sh.projection.Apply(changes.Rows, changes.Times, changes.OnlyKeys())
	if _, ofRow := errors.AsType[*schema.RowError](err); ofRow && sh.server.db != nil {
		return fmt.Errorf("%w\nthe log keeps that value, so once the row is mended, run once with --recopy %s; or pass --on_bad_row dead_letter to set such rows aside",
			err, ShellPattern(sh.target.name))
	} else if err != nil {
		return err
	}
	if err := cmp.Or(sh.audit(changes), sh.postRejects(changes, projected.Rejects)); err != nil {
		return err
	}
	if err := sh.setAsideIncomplete(changes, &projected, r.Shape.RejectUnconvertible); err != nil {
		return err
	}
	if err := sh.holdNulled(changes, projected.Rejects); err != nil {
		return err
	}
	sh.received = true
	sh.target.rejects.rows += sh.target.tally.count(changes.Ops)
	var during *lakehouse.Copy
	if sh.copy != nil {
		during = sh.copy.Copy
	}
	columns, deleted, rows := Admit(projected, changes.Old(), sh.branch().Layout())
	if columns == nil {
		return nil
	}
	sh.branch().Apply(columns, deleted, during)
	if reader := sh.copy.multisetReader(); reader != nil {
		reader.observe(columns, deleted, CommitsOf(changes, rows))
	}
	return nil
}

// relieveMemory moves the largest buffers into files, which no reader sees before the commit.
func (r *run) relieveMemory(ctx context.Context) error {
	var total int64
	for _, t := range r.targets {
		if len(t.shards) > 0 {
			total += t.table.Buffered()
		}
	}
	var inJournals int64
	for _, j := range r.journals {
		inJournals += j.Buffered()
	}
	if total+inJournals <= r.BufferBytes {
		return nil
	}
	for _, j := range r.journals {
		if err := j.Flush(); err != nil {
			return err
		}
	}
	largest := r.sortedTargets()
	slices.SortFunc(largest, func(a, b *target) int { return cmp.Compare(b.table.Buffered(), a.table.Buffered()) })
	n := 0
	for ; total > r.BufferBytes/2; n++ {
		total -= largest[n].table.Buffered()
	}
	return r.inParallel(ctx, largest[:n], func(ctx context.Context, t *target) error { return t.table.Flush(ctx) })
}

// Admit returns what projected changes do to a target, or nil. A rejected row takes the place of
// its earlier version by deleting it, if its key tells which that is. rows is nil if all are kept.
func Admit(p schema.Projected, old []bool, layout *schema.Layout) (columns []arrow.Array, deleted []bool, rows []int) {
	if p.Rejects == nil {
		return p.Columns, old, nil
	}
	columns = batches.Select(p.Columns, func(row int) bool {
		reject, rejected := p.Rejects[row]
		if rejected && (reject.Keyless || layout.Mode == schema.Multiset) {
			return false
		}
		deleted, rows = append(deleted, old[row] || rejected), append(rows, row)
		return true
	})
	return columns, deleted, rows
}
