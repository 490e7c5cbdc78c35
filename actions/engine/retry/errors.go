// Package retry decides what follows an attempt that has failed: another attempt, a pause of some
// tables, or the end of the run. It does no I/O, and its callers tell it the time.
package retry

import (
	"context"
	"errors"
	"slices"

	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/catalog"
	"lakesync/schema"
)

var (
	// ErrStopped ends an attempt because the user has asked the job to stop.
	ErrStopped = errors.New("stopped")
	// ErrInterrupted means that a bounded run was stopped before it had caught up.
	ErrInterrupted = errors.New("interrupted before it had caught up; run the same command to carry on")

	// ErrUnlogged ends an attempt without a commit, so that the next one copies a table again.
	ErrUnlogged = errors.New("the source has changes that its log lacks")
	// ErrNewlyPublished ends an attempt whose positions are from before the source logged all its tables.
	ErrNewlyPublished = errors.New("the source has only now begun to log some tables")
	// ErrNewKey ends an attempt whose log leaves out columns that a target now needs.
	ErrNewKey = errors.New("a merged target has a new key")
	// ErrRewrite ends an attempt, so that the next one leaves out a target whose rewrite begins, or includes one whose rewrite has ended.
	ErrRewrite = errors.New("a rewrite begins or ends")
	// ErrRequest ends an attempt, so that the next one takes up a request of another run, or goes on without the request's options.
	ErrRequest = errors.New("another run has asked for a new copy")
	// ErrNewTables ends an attempt that has left out some new tables, until its logs showed that they are no renamed ones.
	ErrNewTables = errors.New("the new tables are due for their copy")
	// ErrPausedDue ends an attempt, so that the next one includes the paused tables.
	ErrPausedDue = errors.New("the paused tables are due for another try")
)

// Ending returns the outcome of a run whose last attempt has ended with err. A stop is no failure, unless the run is bounded.
func Ending(err error, bounded bool) error {
	switch {
	case !errors.Is(err, ErrStopped):
		return err
	case bounded:
		return ErrInterrupted
	}
	return nil
}

// AfterLastCommit returns how a run ends whose commit before a stop has met err. No attempt follows, so a routine error is left to the next run.
func AfterLastCommit(err error) error {
	if IsRoutine(err) {
		return ErrStopped
	}
	return err
}

func isAny(err error, kinds ...error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// IsRetryable reports whether an attempt from the last commit may get past an error.
func IsRetryable(err error) bool {
	return isAny(err, cdc.ErrUnavailable, ErrNewKey, cdc.ErrReassigned) || lakehouse.IsRetryable(err)
}

// NeedsNewPlan reports whether an attempt has ended only because its plan is out of date.
func NeedsNewPlan(err error) bool {
	return isAny(err, cdc.ErrReassigned, cdc.ErrRetyped, ErrNewlyPublished, ErrUnlogged, ErrRewrite, ErrRequest, ErrNewTables, schema.ErrOnlySourceKnows)
}

// IsRoutine reports whether an attempt has ended without any failure: its plan is out of date, or another writer has committed first.
func IsRoutine(err error) bool {
	return NeedsNewPlan(err) || isAny(err, catalog.ErrConflict, ErrNewKey)
}

// IsLogGone reports whether a new copy gets past an error: the source is the same, and will never have the log from a saved position again.
func IsLogGone(err error) bool {
	return errors.Is(err, cdc.ErrPositionLost) && !isAny(err, cdc.ErrOtherSource, cdc.ErrUnavailable)
}

// TargetError is an error that concerns only some targets. The job could go on without them.
type TargetError struct {
	Err     error
	Targets []string
}

func (e *TargetError) Error() string { return e.Err.Error() }
func (e *TargetError) Unwrap() error { return e.Err }

// ForTarget marks an error as a target's, unless it is nil, the source's or the job's.
func ForTarget(target string, err error) error {
	if err == nil || isAny(err, cdc.ErrUnavailable, cdc.ErrReassigned, lakehouse.ErrJobHeld, ErrStopped, context.Canceled) {
		return err
	}
	return &TargetError{err, []string{target}}
}

// ForTable marks a cdc.TableError as that of its table's target.
func ForTable(naming schema.Naming, err error) error {
	if cause, ok := errors.AsType[*cdc.TableError](err); ok {
		return ForTarget(naming.Target(cause.Table), err)
	}
	return err
}

type requestedStop struct{ error }

// Requested marks an error for which an option asks, such as --schema_change fail. By default it stops the job, and pauses no table.
func Requested(err error) error { return requestedStop{err} }
