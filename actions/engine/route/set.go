// Package route is the coordinator's picture of a job: its sources, its targets, and a route from each source table to its target.
//
// Only the coordinator's goroutine uses these types. While a round is in flight it may apply changes and start chunks, which touch
// no table of the lake. Every method that takes a context, and Freeze, needs the lake, and so has to wait for the round.
package route

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"lakesync/actions/engine/commit"
	"lakesync/actions/engine/config"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/sidetable"
	"lakesync/actions/engine/status"
	"lakesync/lakehouse"
)

// Set is the sources and the targets of one attempt.
type Set struct {
	Sources    Sources
	SideTables *sidetable.Set

	job      *config.Job
	lake     *lakehouse.Lake
	progress *status.Progress
	buffer   *commit.Buffer
	// targets are in the order of their names.
	targets []*Target
	wides   []*Wide
	// copying has the routes that are being copied, in the order of their turn.
	copying []*Route
	// underivable has the targets whose rewrite has met a row that only the source knows the outcome of, with the error. It outlasts the attempt.
	underivable map[string]error
}

// NewSet returns one whose writes go through a buffer. It copies a target of underivable again where it would rewrite it, and takes it out of that map at its next commit.
func NewSet(job *config.Job, lake *lakehouse.Lake, progress *status.Progress, buffer *commit.Buffer, underivable map[string]error) *Set {
	return &Set{job: job, lake: lake, progress: progress, buffer: buffer, underivable: underivable, SideTables: sidetable.NewSet(job, lake, buffer)}
}

// SetSources takes the job's, which the caller closes.
func (s *Set) SetSources(sources Sources) {
	s.Sources = sources
	for _, source := range sources {
		s.SideTables.AddLog(source.Cursor)
	}
}

func (s *Set) search(name string) (place int, found bool) {
	return slices.BinarySearchFunc(s.targets, name, func(t *Target, name string) int { return strings.Compare(t.Name, name) })
}

// AddTarget takes an open table, which has no routes yet.
func (s *Set) AddTarget(name string, table *lakehouse.Table) *Target {
	t := &Target{Name: name, Table: table, set: s, counters: s.progress.Counters(name)}
	t.Changelog = s.SideTables.NewChangelog(name, t.origins)
	t.deadLetters = s.SideTables.NewDeadLetters(name, t.origins, t.counters)
	place, _ := s.search(name)
	s.targets = slices.Insert(s.targets, place, t)
	return t
}

// Target returns the one of a name, with routes or without, or nil.
func (s *Set) Target(name string) *Target {
	if place, found := s.search(name); found {
		return s.targets[place]
	}
	return nil
}

// Targets returns those that have routes, in the order of their names.
func (s *Set) Targets() []*Target {
	return slices.DeleteFunc(slices.Clone(s.targets), func(t *Target) bool { return len(t.routes) == 0 })
}

// Copying returns the routes that are being copied, in the order of their turn. Later changes leave the result as it is, and so must the caller.
func (s *Set) Copying() []*Route { return s.copying }

// IsCopying reports whether there are any.
func (s *Set) IsCopying() bool { return len(s.copying) > 0 }

// UpkeepNeedsCommit reports whether that of some target does.
func (s *Set) UpkeepNeedsCommit() bool {
	return slices.ContainsFunc(s.wideTables(), (*lakehouse.Table).UpkeepNeedsCommit) || slices.ContainsFunc(s.Targets(), func(t *Target) bool {
		return t.Table.UpkeepNeedsCommit() || t.history != nil && t.history.Table().UpkeepNeedsCommit() && !t.isHeld()
	})
}

// RequestSweeps has every table searched for the files that a failed attempt has left.
func (s *Set) RequestSweeps() {
	for _, table := range s.wideTables() {
		table.Sweeper.Request()
	}
	for _, t := range s.Targets() {
		t.Table.Sweeper.Request()
		if t.history != nil {
			t.history.Table().Sweeper.Request()
		}
	}
}

// MarkGaps follows any change to the routes. It marks the gaps in the changelogs that exist, and then creates the side tables that are new.
func (s *Set) MarkGaps(ctx context.Context) error {
	for _, t := range s.Targets() {
		if err := t.Changelog.MarkGaps(t.Table.Exists()); err != nil {
			return retry.ForTarget(t.Name, err)
		}
		for _, r := range t.routes {
			r.jumped = false
		}
	}
	for _, w := range s.wides {
		if err := w.MarkGaps(); err != nil {
			return retry.ForTarget(w.Name, err)
		}
	}
	return s.SideTables.Create(ctx)
}

// Buffered returns the memory that changes take in the lake's tables.
func (s *Set) Buffered() int64 {
	bytes := s.bufferedInTargets() + s.SideTables.Buffered()
	for _, table := range s.wideTables() {
		bytes += table.Buffered()
	}
	for _, t := range s.targets {
		if t.history != nil {
			bytes += t.history.Buffered()
		}
	}
	return bytes
}

func (s *Set) bufferedInTargets() (bytes int64) {
	for _, t := range s.targets {
		bytes += t.Table.Buffered()
	}
	return bytes
}

// WithLargeBuffers returns the targets that would gain little from buffering more changes. Those with partitions would get
// larger files, and those with tombstones fewer passes over their rows, so they wait until the memory is full.
func (s *Set) WithLargeBuffers() (large []commit.Target) {
	for _, t := range s.targets {
		if t.Table.Buffered() < s.job.BufferBytes/3 {
			continue
		}
		if layout := t.Table.Main().Layout(); len(layout.Partition) == 0 && layout.Tombstones == nil {
			large = append(large, commit.Target{Name: t.Name, Table: t.Table})
		}
	}
	slices.SortFunc(large, func(a, b commit.Target) int { return cmp.Compare(a.Name, b.Name) })
	return large
}

// FlushIfFull moves the largest buffers into files, which no reader sees before the commit.
func (s *Set) FlushIfFull(ctx context.Context) error {
	if s.Buffered() <= s.job.BufferBytes {
		return nil
	}
	if err := s.SideTables.Flush(); err != nil {
		return err
	}
	for _, t := range s.targets {
		if t.history == nil {
			continue
		}
		if err := t.history.Spill(); err != nil {
			return retry.ForTarget(t.Name, err)
		}
	}
	bySize := s.Targets()
	slices.SortStableFunc(bySize, func(a, b *Target) int { return cmp.Compare(b.Table.Buffered(), a.Table.Buffered()) })
	var largest []commit.Target
	for left := s.bufferedInTargets(); left > s.job.BufferBytes/2 && len(bySize) > 0; bySize = bySize[1:] {
		left -= bySize[0].Table.Buffered()
		largest = append(largest, commit.Target{Name: bySize[0].Name, Table: bySize[0].Table})
	}
	return commit.ForEach(ctx, s.job, largest, func(ctx context.Context, t commit.Target) error {
		return t.Table.Spill(ctx, s.job.BufferBytes/4/int64(len(s.targets)))
	})
}

// Close runs once the attempt's goroutines have ended. It removes the files that were not committed.
func (s *Set) Close() {
	for _, r := range s.Copying() {
		r.endCopy()
	}
	for _, t := range s.targets {
		if !t.released {
			t.Table.Close()
		}
		if t.history != nil {
			t.history.Close()
		}
		t.deadLetters.Close()
	}
	for _, w := range s.wides {
		w.Close()
	}
	s.SideTables.Close()
}
