package retry

import (
	"errors"
	"fmt"
	"time"

	"lakesync/cdc"
)

// Policy spaces the attempts of one run.
type Policy struct {
	// ConnectRetries is how often a server that has never answered is tried again.
	ConnectRetries int
	// RetryFor is how long other failures are retried without progress.
	RetryFor time.Duration

	// failures counts the attempts that have failed in a row, and since is when the first of them did.
	failures int
	since    time.Time
}

// Failure is how an attempt has ended.
type Failure struct {
	Err       error
	Retryable bool
	// NeverReached means that the server which failed has not answered in this run. It is then more likely set up wrongly than away.
	NeverReached bool
}

// Action is what follows a Failure.
type Action int

const (
	// GiveUp means that another attempt would fail alike, or that the retries are used up.
	GiveUp Action = iota
	// Unreachable is GiveUp for a server that has never answered.
	Unreachable
	// Replan begins the next attempt at once. Nothing has gone wrong: the plan of the last one is out of date.
	Replan
	// Reconnect tries a server that has never answered again, after a wait.
	Reconnect
	// Retry starts again from the last commit, after a wait.
	Retry
)

// Decide counts a failure, and returns what to do after how long.
func (p *Policy) Decide(now time.Time, f Failure) (Action, time.Duration) {
	switch {
	case NeedsNewPlan(f.Err):
		return Replan, 0
	case !f.Retryable:
		return GiveUp, 0
	case f.NeverReached && p.failures >= p.ConnectRetries:
		return Unreachable, 0
	case f.NeverReached:
		return Reconnect, p.backOff(now)
	case p.failures == 0 || now.Sub(p.since) < p.RetryFor:
		return Retry, p.backOff(now)
	}
	return GiveUp, 0
}

func (p *Policy) backOff(now time.Time) time.Duration {
	const first, longest = 100 * time.Millisecond, 15 * time.Second
	if p.failures == 0 {
		p.since = now
	}
	p.failures++
	return min(first<<min(p.failures-1, 10), longest)
}

// IsFirstFailure reports whether the last failure was the first of its series.
func (p *Policy) IsFirstFailure() bool { return p.failures == 1 }

// Reset begins a new series, after an attempt that has got further than the last.
func (p *Policy) Reset() { p.failures = 0 }

// Explain adds the remedy to the error after which the policy has given up. lostRemedy is that for a position which the log no longer has.
func (p *Policy) Explain(f Failure, lostRemedy string) error {
	switch {
	case errors.Is(f.Err, cdc.ErrPositionLost):
		return fmt.Errorf("%w\n%s", f.Err, lostRemedy)
	case f.Retryable:
		return fmt.Errorf("%w\ngave up after trying for %s (--retry_for); nothing is lost: fix the cause above, and run the same command again", f.Err, p.RetryFor)
	}
	return f.Err
}

// LostLogRemedy is for a database that no longer has the log from a saved position. verb is what the job does to a table: "copy" or "send".
func LostLogRemedy(verb string) string {
	return "to go on, " + verb + " the tables again by running once with --recopy '.*'; then keep the log for longer than the job may be down"
}

// LostMessagesRemedy is for a stream that no longer has the messages that the targets of a pattern need.
func LostMessagesRemedy(pattern string) string {
	return "to go on without what is lost, run once with --kafka_conf fail-on-data-loss=false, and have the producer send the tables again; " +
		"or write the targets anew from what is left with --recopy " + pattern
}
