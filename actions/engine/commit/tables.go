package commit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/state"
	"lakesync/lakehouse"
	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/pool"
)

func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !keep(item) })
}

// ForEach works on many targets at once, since each mostly waits for the lake. An error is marked as its target's, and stops the others.
func ForEach(ctx context.Context, job *config.Job, targets []Target, do func(context.Context, Target) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(job.IOConcurrency())
	for _, t := range targets {
		group.Go(func() error {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			return retry.ForTarget(t.Owner(), do(ctx, t))
		})
	}
	return group.Wait()
}

func refresh(ctx context.Context, job *config.Job, targets []Target) error {
	return ForEach(ctx, job, targets, func(ctx context.Context, t Target) error { return t.Table.Refresh(ctx) })
}

// makeVersions writes the files of the histories, as many at once as their memory allows. Those of their targets need not wait for that.
func (e *executor) makeVersions(ctx context.Context, targets []Target) error {
	isDue := map[string]bool{}
	for _, t := range filter(targets, func(t Target) bool { return t.Versions != nil }) {
		isDue[t.Name], isDue[t.HistoryOf] = true, true
	}
	due := filter(targets, func(t Target) bool { return isDue[t.Name] })
	room := e.cfg.Job.BufferBytes / 2
	memory := semaphore.NewWeighted(room)
	return ForEach(ctx, e.cfg.Job, due, func(ctx context.Context, t Target) error {
		if t.Versions == nil {
			return t.Table.Flush(ctx)
		}
		bytes := min(t.Versions.Bytes, room)
		if err := memory.Acquire(ctx, bytes); err != nil {
			return err
		}
		defer memory.Release(bytes)
		return t.Versions.Make(ctx)
	})
}

func (e *executor) commitSideTables(ctx context.Context, tables []SideTable) error {
	tables = filter(tables, func(t SideTable) bool { return len(t.Cursors) > 0 })
	return pool.New(e.cfg.Job.IOConcurrency()).Each(len(tables), func(i int) error {
		err := e.commitSideTable(ctx, tables[i])
		if err != nil && tables[i].Kind == state.ChangelogKind {
			return retry.ForTarget(tables[i].Cursors[0].Target, err)
		}
		return err
	})
}

func (e *executor) commitSideTable(ctx context.Context, t SideTable) error {
	if err := e.cfg.Record.Lease.Renew(ctx); err != nil {
		return err
	}
	tasks, err := t.Table.Commit(ctx, t.Position, func(stored json.RawMessage) (json.RawMessage, error) {
		latest := state.DecodeSideTable(stored)
		for _, c := range t.Cursors {
			if latest.Cursors[c.Target].Rows != c.Next.Rows-c.Added {
				return nil, fmt.Errorf("another run has written to %s for %s: %w", t.Table, c.Target, catalog.ErrOvertaken)
			}
			latest.Cursors[c.Target] = c.Next
		}
		return json.Marshal(latest)
	})
	if err != nil {
		return err
	}
	for _, c := range t.Cursors {
		if c.Counters != nil && c.Added > 0 {
			e.cfg.Job.Log.Warn("rows went to the dead letters; the table lakesync_dead_letters has the reason for each", "target", c.Target, "rows", c.Added, "table", t.Table)
			c.Counters.DeadLettersCommitted(c.Added, c.Nulled)
		}
	}
	e.upkeep.start(ctx, t.Name, tasks)
	return nil
}

// commitTargets returns the names of those that have got a snapshot.
func (e *executor) commitTargets(ctx context.Context, groups [][]Target) (committed []string, err error) {
	all := slices.Concat(groups...)
	c := targetCommits{cfg: e.cfg, prepared: make(map[string]*preparedCommit, len(all))}
	for _, t := range all {
		c.prepared[t.Name] = &preparedCommit{}
	}
	if len(all) > 1 && e.cfg.Lake.IsTransactional() {
		err = c.commitTogether(ctx, groups)
	} else {
		err = c.inOrder(ctx, groups, c.commit)
	}
	for _, t := range all {
		if c.prepared[t.Name].published {
			committed = append(committed, t.Name)
			e.cfg.Progress.TableCommitted()
		}
	}
	return committed, err
}

// targetCommits is the commits of one round's targets.
type targetCommits struct {
	cfg Config
	// prepared has an entry for each target, which only that target's goroutine writes.
	prepared map[string]*preparedCommit
}

type preparedCommit struct {
	// commit is nil for a target that has only been created.
	commit    *lakehouse.Prepared
	published bool
}

func (c targetCommits) inOrder(ctx context.Context, groups [][]Target, do func(context.Context, Target) error) error {
	for _, group := range groups {
		if err := ForEach(ctx, c.cfg.Job, group, do); err != nil {
			return err
		}
	}
	return nil
}

// commitTogether lets readers see the whole round at once, if the catalog will.
func (c targetCommits) commitTogether(ctx context.Context, groups [][]Target) error {
	targets := slices.Concat(groups...)
	if err := ForEach(ctx, c.cfg.Job, targets, c.prepare); err != nil {
		return err
	}
	var commits []*lakehouse.Prepared
	for _, t := range targets {
		if commit := c.prepared[t.Name].commit; commit != nil {
			commits = append(commits, commit)
		}
	}
	if len(commits) < 2 {
		return c.inOrder(ctx, groups, c.publish)
	}
	if err := c.cfg.Record.Lease.Renew(ctx); err != nil {
		return err
	}
	err := c.cfg.Lake.PublishAll(ctx, commits)
	if errors.Is(err, catalog.ErrOneByOne) {
		c.cfg.OneByOne(err)
		return c.inOrder(ctx, groups, c.publish)
	}
	for _, p := range c.prepared {
		p.published = err == nil && p.commit != nil
	}
	return err
}

func (c targetCommits) commit(ctx context.Context, t Target) error {
	if err := c.prepare(ctx, t); err != nil {
		return err
	}
	return c.publish(ctx, t)
}

// prepare creates a target that is not in the catalog yet, and otherwise writes its commit's files.
func (c targetCommits) prepare(ctx context.Context, t Target) (err error) {
	// A process that was suspended learns here that it has lost the job.
	if err := c.cfg.Record.Lease.Renew(ctx); err != nil {
		return err
	}
	if !t.Table.Exists() {
		return t.Table.Create(ctx, t.Stamp.State)
	}
	stamp := *t.Stamp
	stamp.Pinned = c.cfg.Record.Record.Tables[t.Name].Snapshot
	c.prepared[t.Name].commit, err = t.Table.Prepare(ctx, stamp)
	if err == nil {
		t.Table.Rest() // not only after the round, which may have thousands of tables
	}
	return err
}

func (c targetCommits) publish(ctx context.Context, t Target) error {
	p := c.prepared[t.Name]
	if p.commit == nil {
		return nil
	}
	err := p.commit.Publish(ctx)
	p.commit, p.published = nil, err == nil // it has a copy of the table's history
	if err == nil {
		t.Table.Rest() // which its upkeep may have put off
	}
	return err
}
