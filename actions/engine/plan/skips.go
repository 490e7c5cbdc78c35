package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/status"
	"lakesync/cdc"
	"lakesync/schema"
)

// Skip is why a selected table is not synced.
type Skip struct {
	Target, Reason string
	// Chosen means that an option asks for the skip, or that the table has no rows of its own. Any other skip is a status.Shortfall.
	Chosen bool
	// Failure means that the reason is no usage error.
	Failure bool
}

// SkipForLake says why a table that exists is not to be synced into a lake, if so. hasRows means that the lake has rows of it.
func SkipForLake(job *config.Job, f cdc.Found, hasRows bool) (skip Skip, skipped bool) {
	table := f.Table.Schema()
	if len(table.Columns) > 0 && !table.HasPrimaryKey && job.Keyless != config.SyncKeyless && job.Streams == nil {
		// The option is about tables that never had a key. One that has lost it leaves stale rows in the lake.
		return Skip{Target: job.Naming.Target(table.Name), Reason: "it has no primary key; add one, or pass --keyless_tables sync", Chosen: !hasRows}, true
	}
	return skipUnfit(job, f)
}

// SkipForTopic says why a table that exists is not to be published, if so.
func SkipForTopic(job *config.Job, f cdc.Found) (skip Skip, skipped bool) {
	skip.Chosen = job.Keyless == config.SkipKeyless
	switch table := f.Table.Schema(); {
	case f.Unfit != nil:
		return skipUnfit(job, f)
	case len(table.AtSource().Key) == 0:
		skip.Reason = "it has neither a primary key nor a unique index to key its messages by; add one, or pass --keyless_tables skip"
	case !table.HasPrimaryKey && job.Keyless != config.SyncKeyless:
		skip.Reason = "it has no primary key; --keyless_tables sync would go by its unique index"
	}
	return skip, skip.Reason != ""
}

func skipUnfit(job *config.Job, f cdc.Found) (Skip, bool) {
	if f.Unfit == nil {
		return Skip{}, false
	}
	_, isUsage := errors.AsType[*schema.UsageError](f.Unfit)
	return Skip{Target: job.Naming.Target(f.Table.Schema().Name), Reason: f.Unfit.Error(), Failure: !isUsage}, true
}

// Stop returns the error with which a skip ends a job that has nothing else to sync.
func (s Skip) Stop(format string, args ...any) error {
	if s.Failure {
		return fmt.Errorf(format, args...)
	}
	return schema.Usagef(format, args...)
}

// Skips has the selected tables that are not synced, by their labels.
type Skips map[string]Skip

func (s Skips) list(match func(Skip) bool) []status.Skipped {
	list := []status.Skipped{}
	for _, label := range slices.Sorted(maps.Keys(s)) {
		if match(s[label]) {
			list = append(list, status.Skipped{Table: label, Reason: s[label].Reason})
		}
	}
	return list
}

// All lists them in order.
func (s Skips) All() []status.Skipped { return s.list(func(Skip) bool { return true }) }

// Unsynced lists those that the user has not chosen.
func (s Skips) Unsynced() []status.Skipped {
	return s.list(func(skip Skip) bool { return !skip.Chosen })
}

// Lacking returns the labels of the Unsynced tables, by target.
func (s Skips) Lacking() map[string][]string {
	lacking := map[string][]string{}
	for _, unsynced := range s.Unsynced() {
		target := s[unsynced.Table].Target
		lacking[target] = append(lacking[target], unsynced.Table)
	}
	return lacking
}

// Since returns, by reason, the labels of the skips that are not among some earlier ones.
func (s Skips) Since(earlier Skips) map[string][]string {
	labels := map[string][]string{}
	for _, skipped := range s.All() {
		if earlier[skipped.Table] != s[skipped.Table] {
			labels[skipped.Reason] = append(labels[skipped.Reason], skipped.Table)
		}
	}
	return labels
}

// NothingToSync is the error of a job whose every table is skipped.
func (s Skips) NothingToSync() error {
	var reasons strings.Builder
	var worst Skip
	for _, skipped := range s.All() {
		worst.Failure = worst.Failure || s[skipped.Table].Failure
		fmt.Fprintf(&reasons, "\n  - %s: %s", skipped.Table, skipped.Reason)
	}
	return worst.Stop("there is nothing to sync: every selected table is skipped%s", reasons.String())
}
