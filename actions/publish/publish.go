// Package publish writes the rows of a database, and then its changes, as messages.
//
// It shares the log reader, the backfill, the plan and the retry policy with a sync. Its sink differs: a producer has one open
// transaction, so one goroutine sends, and commits at the log's boundaries together with its position.
package publish

import (
	"context"
	"errors"
	"time"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/status"
	"lakesync/cdc"
	"lakesync/schema"
)

// Config is a job of one source. Of the lake's settings it uses only the cache and the shares of memory.
type Config struct {
	config.Job
	Topics cdc.Topics
}

// Summary is what a run has committed. Its JSON names are promised to scripts.
type Summary struct {
	Position   string           `json:"position"`
	Tables     []Table          `json:"tables"`
	Skipped    []status.Skipped `json:"skipped"`
	CopiedRows int64            `json:"copied_rows"`
	Changes    int64            `json:"changes"`
	Commits    int64            `json:"commits"`
}

// Table is a source table with its topic.
type Table struct {
	Source string `json:"source"`
	Topic  string `json:"topic"`
}

// carryover is what lasts from one attempt of a run to the next.
type carryover struct {
	progress   *status.Progress
	notes      *noteWriter
	summary    Summary
	lastCommit *time.Time
	// connected is set once a producer has been opened, and started once an attempt has made its first commit.
	connected, started bool
	// findings counts the attempts that inspections have ended since every copy was last complete.
	findings int
}

// Run publishes until it has caught up, if it is bounded, or until stop ends.
func Run(stop context.Context, cfg Config, progress *status.Progress) (Summary, error) {
	carry := &carryover{progress: progress, notes: startNoteWriter(cfg.Topics, cfg.Log)}
	err := retry.Ending(runWithRetry(stop, cfg, carry), cfg.Bounded)
	isFenced := errors.Is(err, cdc.ErrFenced)
	carry.notes.stop(isFenced)
	// A command line that is refused before the producer is open may not even be this job's.
	_, isUsage := errors.AsType[*schema.UsageError](err)
	if err != nil && !isFenced && !errors.Is(err, retry.ErrInterrupted) && (carry.connected || !isUsage) {
		carry.notes.writeFailure(progress.Failed(err, true))
	}
	return carry.summary, err
}

// runWithRetry restarts the job from its last commit after each retryable error.
func runWithRetry(stop context.Context, cfg Config, carry *carryover) error {
	policy := retry.Policy{ConnectRetries: cfg.ConnectRetries, RetryFor: cfg.RetryFor}
	rebuiltAt := map[schema.Name]time.Time{}
	for {
		if carry.started {
			cfg.Recopy = nil // the state has it now
		}
		commits := carry.summary.Commits
		err := newAttempt(&cfg, carry).run(stop)
		carry.progress.SetPhase(status.Connecting)
		if err == nil || stop.Err() != nil {
			return err
		}
		if carry.summary.Commits > commits+1 { // the first shows only that the attempt could start
			policy.Reset()
		}
		failure := retry.Failure{Err: err, Retryable: errors.Is(err, cdc.ErrUnavailable), NeverReached: !carry.connected}
		// A replica that has failed is rebuilt, which mends any damage to its files. Doing that again and again would only load the servers.
		if damage, ofReplica := errors.AsType[*replicaError](err); ofReplica {
			failure.Retryable = damage.isOthersDoing() || time.Since(rebuiltAt[damage.table]) > time.Hour
			rebuiltAt[damage.table] = time.Now()
		}
		action, wait := policy.Decide(time.Now(), failure)
		switch action {
		case retry.Replan, retry.Reconnect:
		case retry.Retry:
			cfg.Log.Warn("starting again from the last commit", "in", wait, "cause", err)
			noted := carry.progress.Failed(err, false)
			if policy.IsFirstFailure() {
				carry.notes.writeFailure(noted)
			}
		case retry.Unreachable:
			return err
		case retry.GiveUp:
			return policy.Explain(failure, retry.LostLogRemedy("send"))
		}
		if cdc.Sleep(stop, wait) != nil {
			return retry.ErrStopped
		}
	}
}

// DryRun checks the source, and returns the tables that Run would publish.
func DryRun(ctx context.Context, cfg Config) (summary Summary, err error) {
	a := newAttempt(&cfg, &carryover{progress: status.NewProgress()})
	defer a.connection.Close()
	if err := a.connect(ctx); err != nil {
		return summary, err
	}
	if err := a.tables.find(ctx, a.connection.Listings[0].Selected, a.tables.source.Database.Describe); err != nil {
		return summary, err
	}
	if err := a.tables.checkNames(a.connection.Inventory(), nil); err != nil {
		return summary, err
	}
	a.tables.summarize(&summary)
	return summary, status.Notes{Unsynced: a.tables.skips.Unsynced()}.ShortfallError()
}
