package commit

import (
	"context"
	"errors"
	"sync"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/state"
	"lakesync/lakehouse"
	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/pool"
)

// upkeep expires snapshots at the end of a round, and runs the tables' maintenance tasks in the background, one in each lane.
// A failure is logged, and harms nothing.
type upkeep struct {
	job *config.Job
	// targets and sideTables are those of the latest round.
	targets    []Target
	sideTables []SideTable
	// committed has the targets that this attempt has changed. Only those are compacted.
	committed map[string]bool
	// reloaded has the targets that have read their lists of files again for a rewrite, and nextReload is the place of the one whose turn it is.
	reloaded   []Target
	nextReload int
	// lastInLane is closed once the latest task of a lane has ended, so that tasks run in the order of their start.
	lastInLane [lakehouse.Lanes]chan struct{}
	// unfinished counts the tasks of each table. mu guards it, and lastInLane.
	unfinished map[string]int
	mu         sync.Mutex
	running    sync.WaitGroup
}

func newUpkeep(job *config.Job) *upkeep {
	return &upkeep{job: job, committed: map[string]bool{}, unfinished: map[string]int{}}
}

func (u *upkeep) watch(round Round) { u.targets, u.sideTables = round.Targets, round.SideTables }

func (u *upkeep) noteCommitted(targets []string) {
	for _, name := range targets {
		u.committed[name] = true
	}
}

// each works on many tables at once.
func each[T any](job *config.Job, tables []T, do func(T)) {
	_ = pool.New(job.IOConcurrency()).Each(len(tables), func(i int) error { // do reports its own failures
		do(tables[i])
		return nil
	})
}

// expire is for the tables that have had no commit for a while. With all it takes every table, and leaves nothing that is due.
func (u *upkeep) expire(ctx context.Context, checkpoint state.Checkpoint, all bool) {
	idle := filter(u.targets, func(t Target) bool { return (all || t.Table.Expirer.IsDue()) && !t.Table.Changed() })
	each(u.job, idle, func(t Target) {
		for again := true; again; {
			more, err := t.Table.Expirer.Run(ctx, checkpoint.Tables[t.Name].Snapshot)
			u.report(ctx, t.Name, err)
			again = more && all
		}
	})
	each(u.job, filter(u.sideTables, func(t SideTable) bool { return all || t.Table.IsExpiryDue() }), func(t SideTable) {
		for again := true; again; {
			tasks, more, err := t.Table.Expire(ctx)
			u.report(ctx, t.Name, err)
			u.start(ctx, t.Name, tasks)
			again = more && all
		}
	})
}

func (u *upkeep) startTasks(ctx context.Context, backlog bool) error {
	u.startSweeps(ctx)
	if err := u.reloadFiles(ctx, backlog); err != nil {
		return err
	}
	for _, t := range u.targets {
		u.start(ctx, t.Name, t.Table.Collector.Tasks())
		if u.committed[t.Name] {
			tasks, err := t.Table.Compactor.Tasks(ctx, backlog)
			u.start(ctx, t.Name, tasks)
			if err != nil {
				return retry.ForTarget(t.Owner(), err)
			}
		}
		t.Table.Rest()
	}
	return nil
}

// maxReloaded bounds the memory of the rewrites that wait for the next round, when thousands of tables fall due together.
const maxReloaded = 500

// reloadFiles has the targets that need their lists of files for a rewrite read them again, in turns.
func (u *upkeep) reloadFiles(ctx context.Context, backlog bool) error {
	u.reloaded = filter(u.reloaded, func(t Target) bool { return t.Table.Compactor.HasRewrites() })
	busy, first := len(u.reloaded), u.nextReload
	for i := 0; i < len(u.targets) && len(u.reloaded) < maxReloaded; i++ {
		place := (first + i) % len(u.targets)
		if t := u.targets[place]; u.committed[t.Name] && t.Table.Compactor.AwaitsFiles(backlog) {
			u.reloaded, u.nextReload = append(u.reloaded, t), place+1
		}
	}
	return ForEach(ctx, u.job, u.reloaded[busy:], func(_ context.Context, t Target) error { return t.Table.Compactor.LoadFiles() })
}

// startSweeps looks for orphans in the idle targets that are due for it. After a crash those may be thousands, so they share no lane.
func (u *upkeep) startSweeps(ctx context.Context) {
	var sweeps []func()
	for _, t := range u.targets {
		for _, task := range t.Table.Sweeper.Tasks() {
			sweeps = append(sweeps, u.counted(ctx, t.Name, task))
		}
	}
	if sweeps != nil {
		u.running.Go(func() { each(u.job, sweeps, func(sweep func()) { sweep() }) })
	}
}

func (u *upkeep) start(ctx context.Context, table string, tasks []lakehouse.MaintenanceTask) {
	for _, task := range tasks {
		run, done := u.counted(ctx, table, task), make(chan struct{})
		u.mu.Lock()
		previous := u.lastInLane[task.Lane]
		u.lastInLane[task.Lane] = done
		u.mu.Unlock()
		u.running.Go(func() {
			defer close(done)
			if previous != nil {
				<-previous
			}
			run()
		})
	}
}

// counted returns the function that runs a task. The table is busy until that has returned.
func (u *upkeep) counted(ctx context.Context, table string, task lakehouse.MaintenanceTask) func() {
	add := func(tasks int) {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.unfinished[table] += tasks
	}
	add(1)
	return func() {
		defer add(-1)
		u.report(ctx, table, task.Run(ctx))
	}
}

func (u *upkeep) isBusyWith(table string) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.unfinished[table] > 0
}

func (u *upkeep) report(ctx context.Context, table string, err error) {
	// Another writer's commit is no failure.
	if err != nil && ctx.Err() == nil && !errors.Is(err, catalog.ErrConflict) {
		u.job.Log.Warn("upkeep failed, and will be tried again later", "target", table, "cause", err)
	}
}

func (u *upkeep) done() <-chan struct{} {
	done := make(chan struct{})
	go func() {
		u.running.Wait()
		close(done)
	}()
	return done
}

func (u *upkeep) close(ctx context.Context) {
	u.running.Wait()
	each(u.job, u.targets, func(t Target) { u.report(ctx, t.Name, t.Table.Collector.Run(ctx)) })
	each(u.job, u.sideTables, func(t SideTable) { u.report(ctx, t.Name, t.Table.Collector.Run(ctx)) })
}
