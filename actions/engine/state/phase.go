package state

import (
	"slices"

	"lakesync/actions/engine/derive/cascade"
)

// Phase is how a route or a target stands. Its text is promised to scripts.
type Phase string

// A route begins as Copying, or as Synced if it needs no copy. It moves on like this:
//
//	Copying      -> Synced       its last chunk is added
//	Synced       -> Reconciling  a cascade cannot be worked out; back after a comparison with the source
//	Synced       -> Incomplete   a message leaves out values that no row has; back when the row comes whole
//	any          -> Recopying    the log cannot tell what became of its rows, or --recopy asks
//	Recopying    -> Synced       every staged copy of its target is complete, and replaces the old rows
//	any          -> Detached     its table is dropped or no longer selected
//	Detached     -> Recopying    a table of its name is back
const (
	Detached    Phase = "detached"
	Synced      Phase = "synced"
	Incomplete  Phase = "incomplete"
	Reconciling Phase = "reconciling"
	Copying     Phase = "copying"
	Recopying   Phase = "recopying"
)

// Only a target has these phases, and only in a report.
const (
	// Paused stays at its last commit after an error.
	Paused Phase = "paused"
	// Rewriting stays at its last commit while its files are converted in the lake.
	Rewriting Phase = "rewriting"
	// Different is known to have rows that the source has not, or to lack some.
	Different Phase = "different"
)

// Phase returns that of a route with these flags, which may have a copy under way, or lack rows that a stream has not brought whole.
func (f Flags) Phase(copying, missesRows bool) Phase {
	switch {
	case f.Detached:
		return Detached
	case f.Staged:
		return Recopying
	case copying:
		return Copying
	case f.Doubt != cascade.NoDoubt:
		return Reconciling
	case missesRows:
		return Incomplete
	}
	return Synced
}

var precedence = []Phase{Detached, Synced, Incomplete, Reconciling, Copying, Recopying}

// Join returns the phase of a target that has routes in both phases: the one that is further from done.
func (p Phase) Join(other Phase) Phase {
	return precedence[max(slices.Index(precedence, p), slices.Index(precedence, other))]
}

// PhaseWithoutRoutes is where Join begins, for a target that lacks some selected tables or not.
func PhaseWithoutRoutes(lacking []string) Phase {
	if len(lacking) > 0 {
		return Incomplete
	}
	return Detached
}

// Phase returns that of the target as it was committed.
func (t Target) Phase() Phase {
	if t.Wide != nil {
		return t.Wide.Phase
	}
	phase := PhaseWithoutRoutes(t.Lacking)
	for _, r := range t.Routes {
		phase = phase.Join(r.Phase(r.Copy != nil, !r.Missing.IsZero()))
	}
	return phase
}

// Condition is what a target's routes say about its rows.
type Condition struct {
	Phase Phase
	// Scattered means that the rows are not all from one boundary of each log.
	Scattered bool
	// Partial means that rows were left out on request: by a start without a copy, or by an action.
	Partial bool
	// Ahead means that a stream is being read again, for another target, and has yet to get to where this one stands.
	Ahead bool
	// Working means that the target is that of a working table.
	Working bool
}

// IsAtBoundary is IsConsistent, but for rows that were left out on request.
func (c Condition) IsAtBoundary() bool { return c.Phase == Synced && !c.Scattered }

// IsConsistent reports whether the main branch equals the source at one boundary of each log.
func (c Condition) IsConsistent() bool { return c.IsAtBoundary() && !c.Partial }

// Outside returns why a checkpoint cannot include the target, or "".
func (c Condition) Outside() string {
	switch {
	case c.Working:
		return IsWorking
	case c.Phase == Detached:
		return WithoutSource
	case c.Phase == Incomplete:
		return "without one of its source tables"
	case c.Phase == Reconciling:
		return isCompared
	case !c.IsAtBoundary():
		return isCopied
	case c.Ahead:
		return "ahead of the other tables"
	}
	return ""
}
