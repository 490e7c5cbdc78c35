package commit

import (
	"context"
	"time"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
	"lakesync/cdc"
	"lakesync/lakehouse"
)

// Config is what the rounds of one attempt have in common.
type Config struct {
	Job      *config.Job
	Lake     *lakehouse.Lake
	Record   *state.JobRecord
	Progress *status.Progress
	Sources  []cdc.Source
	// Assignment is nil unless the sources are streams.
	Assignment cdc.Assignment
	// OneByOne is told when a catalog turns out not to commit a round in one step.
	OneByOne func(cause error)
}

// Result is how a round has ended.
type Result struct {
	// Committed means that it has committed some target, and Concluded that it has got through the tables of a Boundary.
	Committed, Concluded bool
	Err                  error
}

// Committer carries out the rounds of one attempt. The coordinator's goroutine calls its methods.
type Committer struct {
	buffer *Buffer
	run    *executor
	done   chan Result
	// failure is that of a round. The lake's tables are of no more use after one.
	failure error
}

// NewCommitter returns one that has the buffer hold back writes during each round.
func NewCommitter(cfg Config, buffer *Buffer) *Committer {
	return &Committer{buffer: buffer, run: newExecutor(cfg)}
}

// Start hands the lake to a round, until Finish has its result.
func (c *Committer) Start(ctx context.Context, round Round) {
	c.start(func() Result { return c.run.commit(ctx, round) })
}

// StartFlush is Start for moving the buffered changes of some targets into files. It commits nothing, and so needs no boundary.
func (c *Committer) StartFlush(ctx context.Context, targets []Target) {
	c.start(func() Result {
		return Result{Err: ForEach(ctx, c.run.cfg.Job, targets, func(ctx context.Context, t Target) error { return t.Table.Flush(ctx) })}
	})
}

func (c *Committer) start(work func() Result) {
	done := make(chan Result, 1)
	c.done, c.buffer.holding = done, true
	go func() { done <- work() }()
}

// InFlight reports whether a round has the lake.
func (c *Committer) InFlight() bool { return c.done != nil }

// Done has the result of the round in flight, which is to be passed to Finish. Without such a round it is nil.
func (c *Committer) Done() <-chan Result { return c.done }

// Finish takes the lake back, and makes the writes that have waited for it.
func (c *Committer) Finish(result Result) error {
	c.done, c.failure = nil, result.Err
	if c.failure == nil {
		c.failure = c.buffer.release()
	}
	return c.failure
}

// Failure returns the error after which no round can be started, if there has been one.
func (c *Committer) Failure() error { return c.failure }

// UpkeepDone returns a channel that is closed once no upkeep is running. No round may be started before then.
func (c *Committer) UpkeepDone() <-chan struct{} { return c.run.upkeep.done() }

// Close waits for the upkeep, whose context has ended, and then removes the files of the snapshots that were expired last.
func (c *Committer) Close(ctx context.Context) { c.run.upkeep.close(ctx) }

// Buffer passes writes on to the lake's tables, or holds them back while a round has those.
type Buffer struct {
	holding bool
	writes  []func() error
	bytes   int64
}

// Write makes a write of so many bytes, now or after the round. Writes keep their order.
func (b *Buffer) Write(bytes int64, write func() error) error {
	if !b.holding {
		return write()
	}
	b.writes = append(b.writes, write)
	b.bytes += bytes
	return nil
}

// Bytes returns the memory of the writes that are held back.
func (b *Buffer) Bytes() int64 { return b.bytes }

func (b *Buffer) release() error {
	writes := b.writes
	*b = Buffer{}
	for _, write := range writes {
		if err := write(); err != nil {
			return err
		}
	}
	return nil
}

// executor is the committer's goroutine. It owns what lasts from one round to the next.
type executor struct {
	cfg         Config
	checkpoints checkpointer
	upkeep      *upkeep
	idle        idleLooks
}

func newExecutor(cfg Config) *executor {
	return &executor{cfg: cfg, checkpoints: checkpointer{cfg: cfg}, upkeep: newUpkeep(cfg.Job), idle: idleLooks{takeTurns: cfg.Job.Lake.Catalog.IsInBucket()}}
}

func (e *executor) commit(ctx context.Context, round Round) Result {
	began := time.Now()
	e.upkeep.watch(round)
	committed, err := e.commitTables(ctx, round)
	result := Result{Committed: len(committed) > 0, Err: err}
	if err != nil {
		return result
	}
	e.upkeep.noteCommitted(committed)
	result.Err = e.dropObsolete(ctx, round)
	if result.Err != nil || round.Boundary == nil {
		return result
	}
	result.Concluded = true
	if result.Committed {
		e.cfg.Progress.RoundCommitted(time.Since(began))
	}
	result.Err = e.conclude(ctx, round, result.Committed)
	return result
}

func (e *executor) commitTables(ctx context.Context, round Round) (committed []string, err error) {
	// A worker that has lost its streams must not commit.
	if e.cfg.Assignment != nil {
		if err := e.cfg.Assignment.Confirm(ctx); err != nil {
			return nil, err
		}
	}
	// Cascades have missed the rows of a repair, and no conflict would show that in a table that the round does not commit.
	searched := filter(round.Targets, func(t Target) bool { return t.Searched })
	if err := refresh(ctx, e.cfg.Job, searched); err != nil {
		return nil, err
	}
	if err := e.checkpoints.claim(ctx, round.Targets); err != nil {
		return nil, err
	}
	if err := e.makeVersions(ctx, round.Targets); err != nil {
		return nil, err
	}
	if err := e.commitSideTables(ctx, round.SideTables); err != nil {
		return nil, err
	}
	return e.commitTargets(ctx, Order(round.Targets))
}

// conclude follows the commits of the tables.
func (e *executor) conclude(ctx context.Context, round Round, committed bool) error {
	b := round.Boundary
	e.cfg.Progress.Reached(b.SourceTime)
	e.cfg.Progress.SetOutcome(b.Outcome)
	// Nothing else would show what others do to a target that has no changes.
	if b.IdleDue {
		if err := refresh(ctx, e.cfg.Job, e.idle.next(round.Targets)); err != nil {
			return err
		}
	}
	if err := e.checkpoints.record(ctx, round, committed); err != nil {
		return err
	}
	if b.Kind != Periodic && b.Kind != CaughtUp {
		return nil
	}
	e.upkeep.expire(ctx, e.cfg.Record.Record.Checkpoint, b.Kind == CaughtUp)
	return e.upkeep.startTasks(ctx, b.Backlog && b.Kind == Periodic)
}
