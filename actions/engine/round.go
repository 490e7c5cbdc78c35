package engine

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"lakesync/lakehouse"
	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/pool"
)

// commitRound commits every changed target at the logs' present boundaries,
// and then records that cut.
func (r *run) commitRound(ctx context.Context, last bool) error {
	idleDue := time.Since(r.tendedAt) >= r.idleInterval()
	replan, err := r.inspectServers(ctx, idleDue)
	if err != nil {
		return err
	}
	if err := r.commitAndRecord(ctx, last, idleDue); err != nil {
		return err
	}
	if replan && !r.stopping {
		return errUnlogged
	}
	if last { // the source may be away
		return nil
	}
	for _, s := range r.servers {
		if err := s.checkArrivals(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) commitAndRecord(ctx context.Context, last, idleDue bool) error {
	if err := flushCascades(ctx, r.servers); err != nil {
		return err
	}
	if err := r.omissions.flush(ctx); err != nil {
		return err
	}
	for _, sh := range slices.Clone(r.copying) {
		if err := r.addChunks(ctx, sh); err != nil {
			return blame(sh.target.name, err)
		}
	}
	if err := r.confirm(ctx); err != nil {
		return err
	}
	r.commitDue = false
	allPassed := true
	for _, s := range r.servers {
		allPassed = allPassed && s.heard
		for _, sh := range s.shards {
			allPassed = (sh.Detached || sh.advance()) && allPassed
			if sh.Staged && s.stream != nil {
				if err := r.promote(ctx, sh.target); err != nil {
					return blame(sh.target.name, err)
				}
			}
		}
	}
	before, began := r.progress.commits.Load(), time.Now()
	if err := r.checkRejectedShares(); err != nil {
		return err
	}
	for _, s := range r.servers {
		if err := s.cascades.checkUnrepaired(ctx); err != nil {
			return err
		}
	}
	if err := r.postNulled(ctx); err != nil {
		return err
	}
	if err := r.commitJournals(ctx); err != nil {
		return err
	}
	if err := r.commitTargets(ctx); err != nil {
		return err
	}
	committed := r.progress.commits.Load() > before
	if r.uncommitted = false; committed {
		r.progress.committed(time.Since(began))
	}
	r.progress.reached(r.sourceTime())
	r.advanced = r.advanced || committed || allPassed && !slices.ContainsFunc(r.servers, func(s *server) bool { return s.time.Before(r.began) })
	r.progress.setOutcome(r.outcome())
	if idleDue {
		// Nothing else would show what others do to a target that has no changes.
		r.tendedAt = time.Now()
		if err := r.inParallel(ctx, r.sortedTargets(), func(ctx context.Context, t *target) error { return t.table.Refresh(ctx) }); err != nil {
			return err
		}
	}
	// A table ahead of the log may owe its position to the present record.
	switch tags := r.dueTag(); {
	case !allPassed:
	case tags.Pending != "":
		return r.tagTargets(ctx, tags)
	case committed || last || idleDue:
		saved := r.record.Time
		if err := r.recordCut(ctx, tags); err != nil || r.record.Time != saved {
			return err
		}
	}
	if idleDue || r.hasNewShortfalls() {
		return r.job.Annotate(ctx) // so that status sees how the job stands
	}
	return nil
}

// hasNewShortfalls reports whether the record has yet to tell of them. Workers that share it each tell their own.
func (r *run) hasNewShortfalls() bool {
	return r.job.Group == "" && !slices.Equal(r.progress.Notes().Shortfalls(), decodeNotes(r.job.Notes()).Shortfalls())
}

func (r *run) commitTargets(ctx context.Context) error {
	all := r.sortedTargets()
	groups := commitOrder(all)
	var err error
	if changed := slices.Concat(groups...); len(changed) > 1 && r.lake.IsTransactional() {
		err = r.commitTogether(ctx, changed, groups)
	} else {
		err = inOrder(groups, func(group []*target) error { return r.inParallel(ctx, group, r.commitTarget) })
	}
	if err != nil {
		return err
	}
	for _, t := range all {
		for _, sh := range t.shards {
			sh.cascades.applied = sh.cascades.applied && t.isHeld()
		}
	}
	return nil
}

func inOrder(groups [][]*target, do func([]*target) error) error {
	for _, group := range groups {
		if err := do(group); err != nil {
			return err
		}
	}
	return nil
}

// isHeld reports whether a target cannot be committed. After a failover the log may bring a shard
// changes before it has passed the shard's position. Neither position then describes the rows.
func (t *target) isHeld() bool {
	return slices.ContainsFunc(t.shards, func(sh *shard) bool { return !sh.Detached && sh.received })
}

func (t *target) needsCommit() bool {
	// A cut needs a snapshot, which a table that began without a copy may still lack.
	return !t.table.Exists() || t.changed || t.table.Changed() || t.table.Version().Snapshot == 0 && t.atBoundary()
}

// commitTogether lets readers see the whole round at once, if the catalog will.
func (r *run) commitTogether(ctx context.Context, targets []*target, groups [][]*target) error {
	err := r.inParallel(ctx, targets, r.prepare)
	if err != nil {
		return err
	}
	targets = slices.DeleteFunc(targets, func(t *target) bool { return t.prepared == nil })
	all := make([]*lakehouse.Prepared, len(targets))
	for i, t := range targets {
		all[i] = t.prepared
	}
	if len(all) < 2 {
		return r.inParallel(ctx, targets, r.publishAlone)
	}
	if err = r.job.Renew(ctx); err == nil {
		err = r.lake.PublishAll(ctx, all)
	}
	if errors.Is(err, catalog.ErrOneByOne) {
		if !r.toldOneByOne {
			r.Log.Info("committing the tables one by one", "cause", err)
		}
		r.toldOneByOne = true
		return inOrder(groups, func(group []*target) error {
			return r.inParallel(ctx, slices.DeleteFunc(group, func(t *target) bool { return t.prepared == nil }), r.publishAlone)
		})
	} else if err != nil {
		return err
	}
	for _, t := range targets {
		r.published(t)
	}
	return nil
}

func (r *run) commitTarget(ctx context.Context, t *target) error {
	if err := r.prepare(ctx, t); err != nil || t.prepared == nil {
		return err
	}
	return r.publishAlone(ctx, t)
}

func (r *run) publishAlone(ctx context.Context, t *target) error {
	err := t.prepared.Publish(ctx)
	if err == nil {
		r.published(t)
	}
	return err
}

func (r *run) published(t *target) {
	t.prepared, t.written = nil, true
	r.progress.commits.Add(1)
}

// prepare creates a target that is not in the catalog yet, and otherwise writes its commit's files.
func (r *run) prepare(ctx context.Context, t *target) error {
	// A process that was suspended learns here that it has lost the job.
	if err := r.job.Renew(ctx); err != nil {
		return err
	}
	state, err := r.stateOf(t)
	if err != nil {
		return err
	}
	stamp := lakehouse.Stamp{Consistent: t.condition().isConsistent(), Dropped: len(t.live()) == 0, Pinned: r.record.Tables[t.name].Snapshot}
	if stamp.State, err = json.Marshal(state); err != nil {
		return err
	}
	if t.changed, t.epoch = false, state.Epoch; !t.table.Exists() {
		return t.table.Create(ctx, stamp.State)
	}
	if t.atBoundary() {
		mark, _ := json.Marshal(state.mark(t.table.Main().Layout())) // its positions came from a marshaller
		stamp.Mark = string(mark)
	}
	stamp.Position = t.position()
	t.prepared, err = t.table.Prepare(ctx, stamp)
	return err
}

// errands is for work on many tables, each of which mostly waits for the lake.
func (r *run) errands() pool.Pool { return pool.New(max(r.Parallelism, r.Lake.IOConcurrency)) }

func (r *run) inParallel(ctx context.Context, targets []*target, do func(context.Context, *target) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(max(r.Parallelism, r.Lake.IOConcurrency))
	for _, t := range targets {
		group.Go(func() error {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			return blame(t.name, do(ctx, t))
		})
	}
	return group.Wait()
}
