package engine

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"lakesync/cdc"
	"lakesync/schema"
)

// skip is why a selected table is not synced.
type skip struct {
	target, reason string
	// chosen means that an option asks for it, or that the table has no rows of its own. Any other skip is a Shortfall.
	chosen bool
	// failure means that the reason is no usage error.
	failure bool
}

// stop returns the error with which a skip ends a job that has nothing else to sync.
func (s skip) stop(format string, args ...any) error {
	if s.failure {
		return fmt.Errorf(format, args...)
	}
	return schema.Usagef(format, args...)
}

const notNewlyAdded = "it is new to the job, and scan.newly-added-table.enabled is false"

// skips has the selected tables that are not synced, by their labels.
type skips map[string]skip

func (s skips) list(match func(skip) bool) []Skipped {
	list := []Skipped{}
	for _, label := range slices.Sorted(maps.Keys(s)) {
		if match(s[label]) {
			list = append(list, Skipped{Table: label, Reason: s[label].reason})
		}
	}
	return list
}

func (s skips) all() []Skipped { return s.list(func(skip) bool { return true }) }

func (s skips) unsynced() []Skipped { return s.list(func(skip skip) bool { return !skip.chosen }) }

// markLacking tells each target which of its source tables cannot be synced.
func (s skips) markLacking(targets []*target) {
	lacking := map[string][]string{}
	for _, unsynced := range s.unsynced() {
		target := s[unsynced.Table].target
		lacking[target] = append(lacking[target], unsynced.Table)
	}
	for _, t := range targets {
		if !slices.Equal(t.lacking, lacking[t.name]) {
			t.lacking, t.changed = lacking[t.name], true
		}
	}
}

// warn logs the skips that are not among some earlier ones, with a line for each reason.
func (s skips) warn(log *slog.Logger, earlier skips) {
	tables := map[string][]string{}
	for _, skipped := range s.all() {
		if earlier[skipped.Table] != s[skipped.Table] {
			tables[skipped.Reason] = append(tables[skipped.Reason], skipped.Table)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(tables)) {
		log.Warn("skipping", "tables", schema.Enumerate(tables[reason]), "reason", reason)
	}
}

// skipOf says why a table that exists is not to be synced, if so. hasRows means that the lake has rows of it.
func (c *Config) skipOf(f cdc.Found, hasRows bool) (why skip, skipped bool) {
	table := f.Table.Schema()
	why.target = c.Naming.Target(table.Name)
	switch {
	case len(table.Columns) > 0 && !table.HasPrimaryKey && c.Keyless != SyncKeyless && c.Streams == nil:
		// The option is about tables that never had a key. One that has lost it leaves stale rows in the lake.
		why.reason, why.chosen = "it has no primary key; add one, or pass --keyless_tables sync", !hasRows
	case f.Unfit != nil:
		_, isUsage := errors.AsType[*schema.UsageError](f.Unfit)
		why.reason, why.failure = f.Unfit.Error(), !isUsage
	default:
		return why, false
	}
	return why, true
}

func (c *Config) isSkipped(f cdc.Found) bool {
	_, skipped := c.skipOf(f, false)
	return skipped
}
