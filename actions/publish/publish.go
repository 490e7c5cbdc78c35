// Package publish writes the rows of a database, and then its changes, as messages.
//
// One goroutine owns the outlet, and commits at transaction boundaries of the log, with its
// position. A fault is met as in a sync: by starting again from what was committed.
package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"lakesync/actions/backoff"
	"lakesync/actions/engine"
	"lakesync/cdc"
	"lakesync/schema"
)

// Config is a job of one source. Of the lake's settings it uses only the cache and the shares of memory.
type Config struct {
	engine.Config
	Outlets cdc.Topics
}

// Summary is what a run has committed. Its JSON names are promised to scripts.
type Summary struct {
	Position   string           `json:"position"`
	Tables     []Table          `json:"tables"`
	Skipped    []engine.Skipped `json:"skipped"`
	CopiedRows int64            `json:"copied_rows"`
	Changes    int64            `json:"changes"`
	Commits    int64            `json:"commits"`
}

// Table is a source table with its topic.
type Table struct {
	Source string `json:"source"`
	Topic  string `json:"topic"`
}

// job is what lasts over the attempts of one process.
type job struct {
	Config
	summary   Summary
	spill     cdc.Spill
	connected bool
	// suspicions counts the attempts that inspections have ended since every copy was last complete.
	suspicions int

	progress   *engine.Progress
	reporter   engine.Reporter
	notes      *noteWriter
	lastCommit *time.Time
}

// Run publishes until it has caught up, if it is bounded, or until stop ends.
func Run(stop context.Context, cfg Config, progress *engine.Progress) (Summary, error) {
	j := &job{Config: cfg, progress: progress, reporter: progress.Reporter(), notes: startNoteWriter(cfg.Outlets, cfg.Log)}
	j.spill.Dir = cfg.Lake.CacheDir
	err := j.runWithRetry(stop)
	isFenced := errors.Is(err, cdc.ErrFenced)
	j.notes.stop(isFenced)
	// A command line that is refused before the outlet is open may not even be this job's.
	_, isUsage := errors.AsType[*schema.UsageError](err)
	if err != nil && !isFenced && !errors.Is(err, engine.ErrInterrupted) && (j.connected || !isUsage) {
		j.notes.writeFailure(j.reporter.Failed(err, true))
	}
	return j.summary, err
}

// runWithRetry starts the job again from its last commit after each error that may pass.
func (j *job) runWithRetry(stop context.Context) error {
	var failures backoff.Series
	failedAt := map[schema.Name]time.Time{}
	for {
		commits := j.summary.Commits
		err := j.attempt(stop)
		j.reporter.Connecting()
		if j.summary.Commits > commits+1 { // the first shows only that it could start
			failures = backoff.Series{}
		}
		passing := errors.Is(err, cdc.ErrUnavailable)
		// A replica that has failed is rebuilt, which mends any damage to its files. Doing that again and again would only load the servers.
		if failure, ofReplica := errors.AsType[*replicaError](err); ofReplica {
			passing = failure.isOthersDoing() || time.Since(failedAt[failure.table]) > time.Hour
			failedAt[failure.table] = time.Now()
		}
		switch {
		case errors.Is(err, errStopped):
			return j.ending()
		case errors.Is(err, cdc.ErrRetyped), errors.Is(err, errUnlogged) && stop.Err() == nil:
			continue
		case passing && stop.Err() == nil && (j.connected && failures.Within(j.RetryFor) || !j.connected && failures.Count < j.ConnectRetries):
		case errors.Is(err, cdc.ErrPositionLost):
			return fmt.Errorf("%w\nto go on, send the tables again by running once with --recopy '.*'; then keep the log for longer than the job may be down", err)
		default:
			return err
		}
		if j.connected {
			failure := j.reporter.Failed(err, false)
			if failures.Count == 0 {
				j.notes.writeFailure(failure)
			}
		}
		wait := failures.Next()
		if j.Log.Warn("starting again from the last commit", "in", wait, "cause", err); cdc.Sleep(stop, wait) != nil {
			return j.ending()
		}
	}
}

var errStopped = errors.New("stopped")

func (j *job) ending() error {
	if j.Bounded {
		return engine.ErrInterrupted
	}
	return nil
}

// DryRun checks the source, and returns the tables that Run would publish.
func DryRun(ctx context.Context, cfg Config) (Summary, error) {
	r := &run{job: &job{Config: cfg, reporter: engine.NewProgress().Reporter()}, tables: map[schema.Name]*table{}}
	selected, err := r.connect(ctx)
	if r.source != nil {
		defer r.source.Close()
	}
	if err == nil {
		err = r.findTables(ctx, selected, r.source.Describe)
	}
	if err == nil {
		err = r.checkNames()
	}
	if err == nil {
		err = engine.Notes{Unsynced: r.unsynced}.ShortfallError()
	}
	r.summarize()
	return r.summary, err
}

// run is one attempt.
type run struct {
	*job
	source cdc.Database
	log    cdc.Log
	outlet cdc.Producer
	tables map[schema.Name]*table
	// listing is the source's at the start, and accepted the state's. names is set once the options have been checked against both.
	listing  cdc.Listing
	accepted schema.AcceptedNames
	names    *schema.NameCheck
	// at is the boundary up to which the log has been sent, and saved what the last commit made of it.
	at    cdc.Position
	saved string
	// heard is set once the log has accepted that position, and first is where the source stood at the start.
	heard bool
	first cdc.Position
	goal  cdc.Position
	// time is when the source was at at, and began when the attempt did.
	time, began time.Time
	// transactions is the count of the latest batch that ended at a boundary.
	transactions int64
	// skipped are the selected tables that have no key, and removed the keys of the state that are to go.
	skipped []engine.Skipped
	removed []string
	// unsynced are those of skipped that the user has not chosen to leave out.
	unsynced   []engine.Skipped
	inspection inspection
	// stop ends when the job is told to stop, and batches has the log's next batch.
	stop    context.Context
	batches chan delivery

	replicas   *replicas
	cascades   *cascades
	reconciler *reconciler

	// copying has the tables that are to be copied, in turn, and chunk is being read of the first.
	copying    []*table
	chunk      *chunk
	goroutines sync.WaitGroup

	// These are since the last commit.
	copied, changes int64
	savedAt         time.Time
}

func (j *job) attempt(stop context.Context) error {
	r := &run{job: j, tables: map[schema.Name]*table{}, stop: stop, batches: make(chan delivery, 1), began: time.Now()}
	r.replicas, r.cascades, r.reconciler = newReplicas(j.Config), newCascades(r), newReconciler(r)
	// A stop ends the start-up at once. Later it leaves time for a last commit.
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	defer func() {
		if r.outlet != nil {
			r.outlet.Close()
		}
		cancel()
		r.dropChunk()
		r.replicas.close()
		if r.goroutines.Wait(); r.log != nil {
			r.log.Close()
		}
		if r.source != nil {
			r.source.Close()
		}
	}()
	detach := context.AfterFunc(stop, cancel)
	if err := r.start(ctx); !detach() {
		return errStopped
	} else if err != nil {
		return err
	}
	err := r.loop(ctx)
	if errors.Is(err, errStopped) { // the log stands at a boundary
		return cmp.Or(r.commitRound(ctx, true), err)
	}
	return err
}

type delivery struct {
	batch *cdc.Batch
	err   error
}

// ask reads the log one batch ahead. It is not called while events are deciding what the log follows.
func (r *run) ask() {
	r.goroutines.Go(func() {
		batch, err := r.log.Next()
		if err == nil {
			r.reporter.Fetched(r.source.Address(), batch)
		}
		r.batches <- delivery{batch, err}
	})
}

func (r *run) loop(ctx context.Context) error {
	if err := r.cascades.tendReplicas(ctx); err != nil {
		return err
	}
	r.ask()
	interval := time.NewTimer(r.CommitInterval)
	defer interval.Stop()
	for {
		if err := r.tendCopies(ctx); err != nil {
			return err
		}
		done, err := r.caughtUp(ctx)
		if err != nil {
			return errors.Join(err, r.inspectAndCommit(ctx, true))
		}
		if done {
			done, err = r.reconciler.settle(ctx)
			if err != nil {
				return err
			}
			if done {
				return r.finish(ctx)
			}
			r.goal = nil
			continue
		}
		var read <-chan struct{}
		if r.chunk != nil && !r.chunk.isRead {
			read = r.chunk.done
		}
		select {
		case d := <-r.batches:
			err = r.takeTransactions(ctx, d)
		case <-read:
			r.chunk.isRead = true
		case <-interval.C:
			began := time.Now()
			err = r.commitRound(ctx, false)
			interval.Reset(backoff.UntilNextCommit(r.CommitInterval, began))
			if err == nil {
				err = r.reconciler.afterRound(ctx)
			}
		case <-r.stop.Done():
			err = errStopped
		}
		if err != nil {
			return err
		}
	}
}

// commitRound commits the messages, and then the replicas that are due for it, or with last all.
func (r *run) commitRound(ctx context.Context, last bool) error {
	if err := r.inspectAndCommit(ctx, last); err != nil {
		return err
	}
	return r.replicas.checkpoint(ctx, last)
}

// finish ends a bounded run that has caught up.
func (r *run) finish(ctx context.Context) error {
	if err := r.commitRound(ctx, true); err != nil {
		return err
	}
	if err := r.replicas.finishUpkeep(ctx, r.stop); err != nil {
		return err
	}
	return engine.Notes{Unsynced: r.unsynced}.ShortfallError()
}

func (r *run) passed(position cdc.Position) bool { return r.heard && r.at.Covers(position) }

func (r *run) caughtUp(ctx context.Context) (done bool, err error) {
	if !r.Bounded || len(r.copying) > 0 {
		r.goal = nil
		return false, nil
	}
	if r.goal == nil {
		r.goal, err = r.source.End(ctx)
	}
	return err == nil && r.passed(r.goal), err
}

// takeTransactions sends batches up to a boundary.
func (r *run) takeTransactions(ctx context.Context, d delivery) error {
	for {
		err := r.take(ctx, d)
		if err != nil || d.batch.End != nil {
			return err
		}
		d = <-r.batches
	}
}

// take sends a batch, and asks for the next.
func (r *run) take(ctx context.Context, d delivery) error {
	if d.err != nil {
		return d.err
	}
	batch := d.batch
	if batch.Events == nil {
		r.ask()
	}
	decoded, err := batch.Decode()
	if err != nil {
		return err
	}
	err = r.cascades.take(ctx, batch, decoded)
	if err != nil || batch.End == nil {
		return err
	}
	r.reporter.Applied(r.source.Address(), batch.Transactions-r.transactions, batch.Time)
	r.at, r.heard, r.time, r.transactions = batch.End, true, batch.Time, batch.Transactions
	if batch.Events == nil {
		return nil
	}
	for _, e := range batch.Events {
		if err := r.follow(ctx, e); err != nil {
			return err
		}
	}
	if err := r.cascades.tendReplicas(ctx); err != nil {
		return err
	}
	r.ask()
	return nil
}

func (r *run) send(ctx context.Context, t *table, changes cdc.Changes) error {
	old := changes.Old()
	projected, err := t.projection.Apply(changes.Rows, changes.Times, old)
	if err != nil {
		return err
	}
	for _, reject := range projected.Rejects { // an old row, which its message has to carry
		return fmt.Errorf("%s: %s; run once with --recopy %s", t.name(), reject.Reason, engine.ShellPattern(t.name().String()))
	}
	if r.chunk != nil && r.chunk.table == t {
		r.chunk.touch(projected.Columns)
	}
	for _, op := range changes.Ops {
		if op != cdc.UpdateBefore {
			r.changes++
		}
	}
	r.reporter.Changed(t.topic, changes.Ops)
	err = t.channel.Send(projected.Columns, changes)
	if err != nil || t.replica == nil {
		return err
	}
	return r.replicas.apply(ctx, t.replica, projected.Columns, old)
}
