package retry

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"lakesync/actions/engine/config"
	"lakesync/cdc"
	"lakesync/schema"
)

// Pauses are the targets that a run leaves out after an error, and why. A paused target
// is simply no part of the next attempt, so it stays as it was last committed.
type Pauses struct {
	job    *config.Job
	causes map[string]error
	// rewriting has the labels of each target's source tables, for those that are left out while their files are converted.
	rewriting map[string][]string
	// abandoned has the targets of the working tables that have had an error. The job is right without those, so they are never tried again.
	abandoned map[string]bool
	// tries counts the attempts that have included paused targets, and retryAt is when the next is due.
	tries   int
	retryAt time.Time
}

// NewPauses returns those of a job that has none.
func NewPauses(job *config.Job) *Pauses {
	return &Pauses{job: job, causes: map[string]error{}, rewriting: map[string][]string{}, abandoned: map[string]bool{}}
}

// Has reports whether a target is left out, after an error or for a rewrite.
func (p *Pauses) Has(target string) bool {
	return p.causes[target] != nil || p.rewriting[target] != nil || p.abandoned[target]
}

// BeginRewrite leaves out a target with some source tables, until EndRewrite.
func (p *Pauses) BeginRewrite(target string, labels []string) { p.rewriting[target] = labels }

// EndRewrite has the next attempt include the target.
func (p *Pauses) EndRewrite(target string) { delete(p.rewriting, target) }

// Rewriting returns the labels that BeginRewrite was given, by target. The caller must not change the map.
func (p *Pauses) Rewriting() map[string][]string { return p.rewriting }

// Targets returns those that are paused after an error, in order.
func (p *Pauses) Targets() []string { return slices.Sorted(maps.Keys(p.causes)) }

// Cause returns why a target is paused.
func (p *Pauses) Cause(target string) error { return p.causes[target] }

// Clear has the next attempt include the paused targets.
func (p *Pauses) Clear() { clear(p.causes) }

// Pause leaves out the targets of a TargetError, and reports whether it has. It does not if --on_table_error
// forbids that, or if none of the wanted targets would remain. A stream may always bring another table.
func (p *Pauses) Pause(err error, wanted []string) bool {
	failed, ok := errors.AsType[*TargetError](err)
	if ok && p.abandon(failed) {
		return true
	}
	if !ok || !p.isAllowed(err) || !slices.ContainsFunc(failed.Targets, func(name string) bool { return !p.Has(name) }) {
		return false
	}
	remains := func(name string) bool { return p.causes[name] == nil && !slices.Contains(failed.Targets, name) }
	if p.job.Streams == nil && !slices.ContainsFunc(wanted, remains) {
		return false
	}
	for _, name := range failed.Targets {
		if !p.Has(name) {
			p.causes[name] = p.withRemedy(err, name)
			p.job.Log.Error("pausing the table", "target", name, "cause", p.causes[name])
		}
	}
	return true
}

// abandon reports whether the error concerns a working table that was still followed. If it concerns others too, the next attempt meets it again.
func (p *Pauses) abandon(failed *TargetError) (some bool) {
	for _, name := range failed.Targets {
		if schema.IsWorkingTarget(name) && !p.abandoned[name] {
			p.abandoned[name], some = true, true
			p.job.Log.Warn("giving up the working table of an online schema change, so its original will be copied again", "target", name, "cause", failed.Err)
		}
	}
	return some
}

func (p *Pauses) isAllowed(err error) bool {
	_, requested := errors.AsType[requestedStop](err)
	policy := p.job.OnTableError
	return policy == config.AlwaysPause || policy == config.PauseUnlessAsked && !requested && !IsRetryable(err)
}

func (p *Pauses) withRemedy(err error, target string) error {
	switch {
	case !errors.Is(err, cdc.ErrPositionLost):
		return err
	case p.job.Streams != nil:
		return fmt.Errorf("%w\n%s", err, LostMessagesRemedy(schema.ShellPattern(target)))
	}
	return fmt.Errorf("%w; run once with --recopy %s", err, schema.ShellPattern(target))
}

// AreDue reports whether to try the paused targets, and the tables that cannot be synced, again. That sets
// the log back to their positions and would interrupt copies, so it is done ever more rarely, and never during a copy.
func (p *Pauses) AreDue(now time.Time, hasUnsynced, copying bool) bool {
	switch {
	case len(p.causes) == 0 && !hasUnsynced:
	case p.retryAt.IsZero():
		p.retryAt = now.Add(p.job.IdleInterval() << min(p.tries, 4))
	case !copying && now.After(p.retryAt):
		p.tries++
		p.retryAt = time.Time{}
		return true
	}
	return false
}
