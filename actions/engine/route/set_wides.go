package route

import (
	"context"
	"slices"

	"lakesync/actions/engine/commit"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/transform"
	"lakesync/actions/engine/wide"
	"lakesync/lakehouse"
	"lakesync/schema/join"
)

// The functions in this file give all wide tables of an attempt their changes, their steps, their builds and their parts of a round.

// OpenWide adds a wide table to the attempt, which has yet to be bound. It writes nothing.
func (s *Set) OpenWide(ctx context.Context, definition join.Definition) (*Wide, error) {
	cfg := wide.Config{Job: s.job, Lake: s.lake, Progress: s.progress, Buffer: s.buffer, SideTables: s.SideTables}
	for _, source := range s.Sources {
		cfg.Logs = append(cfg.Logs, source.Cursor)
	}
	table, err := wide.Open(ctx, cfg, definition)
	if err != nil {
		return nil, err
	}
	w := &Wide{Table: table, set: s}
	s.wides = append(s.wides, w)
	return w, nil
}

// Wides returns the attempt's wide tables.
func (s *Set) Wides() []*Wide { return slices.Clone(s.wides) }

// HasNewTables reports whether the catalog lacks some target or wide table that has a layout.
func (s *Set) HasNewTables() bool {
	return slices.ContainsFunc(s.Targets(), func(t *Target) bool { return !t.Table.Exists() }) ||
		slices.ContainsFunc(s.wides, func(w *Wide) bool { return w.Layout() != nil && !w.Lake.Exists() })
}

// wideTables returns those that exist of the wide tables and their histories.
func (s *Set) wideTables() (tables []*lakehouse.Table) {
	for _, w := range s.wides {
		tables = append(tables, w.Tables()...)
	}
	return slices.DeleteFunc(tables, func(t *lakehouse.Table) bool { return !t.Exists() })
}

// StepWides gives the wide tables what has become of their inputs. It precedes each round, and it precedes
// and follows any change to an input that is not by the log's rows. Unless a round comes next, spills has to be set.
func (s *Set) StepWides(ctx context.Context, spills bool) error {
	for _, w := range s.wides {
		err := w.step(ctx, !spills)
		if err == nil {
			err = w.UpdateHistory(ctx, !w.isAhead(), w.position())
		}
		if err == nil && spills {
			err = w.Spill(ctx)
		}
		if err != nil {
			return retry.ForTarget(w.Name, err)
		}
	}
	for _, w := range s.wides {
		for _, t := range w.inputs {
			if err := t.unmark(ctx, spills); err != nil {
				return retry.ForTarget(t.Name, err)
			}
		}
	}
	return nil
}

// unmark leaves the target fit for the next mark, or for a round.
func (t *Target) unmark(ctx context.Context, flushes bool) error {
	t.isMarked = false
	t.Table.Main().Unmark()
	if !flushes {
		return nil
	}
	return t.Table.Spill(ctx, t.set.job.BufferBytes/4/int64(len(t.set.targets)))
}

// capture tells the wide tables of changes to a target's main branch, before that gets them.
func (r *Route) capture(out transform.Output) error {
	t, isKept := r.Target, false
	for _, w := range t.set.wides {
		if w.IsFollowing() && !r.flags.Staged && slices.Contains(t.wides, w.Name) {
			isKept = w.Capture(t.Name, r.Source.Cursor, out) || isKept
		}
	}
	if !isKept || t.isMarked {
		return nil
	}
	t.isMarked = true
	return t.set.buffer.Write(0, r.branch().Mark)
}

// CapturedBytes returns about the memory that StepWides needs for the changes so far.
func (s *Set) CapturedBytes() (bytes int64) {
	for _, w := range s.wides {
		bytes += w.Captured()
	}
	return bytes
}

// StepCannotWait reports whether the captured changes need a step before the log is at a boundary. That step may see
// one table further on than another. Where this would show, only a transaction or a cascade of very many rows brings it about.
func (s *Set) StepCannotWait() bool {
	const largestBatch = 128 << 20 // as CapturedBytes counts it, which is several times what the changes take until their step
	limit := s.job.BufferBytes
	if slices.ContainsFunc(s.wides, (*Wide).ShowsOrder) {
		limit += largestBatch
	}
	return s.CapturedBytes() > limit
}

// AwaitsBuild reports whether some wide table has rows to build, and the attempt can build them.
func (s *Set) AwaitsBuild() bool {
	return slices.ContainsFunc(s.wides, func(w *Wide) bool { return w.isPossible() && w.NeedsBuild() })
}

// CanBuild reports whether BuildWide has anything to do. It needs the lake.
func (s *Set) CanBuild() bool { return slices.ContainsFunc(s.wides, (*Wide).canBuild) }

// BuildWide follows StepWides. It takes the build of one wide table a span further.
func (s *Set) BuildWide(ctx context.Context) error {
	i := slices.IndexFunc(s.wides, (*Wide).canBuild)
	if i < 0 {
		return nil
	}
	w := s.wides[i]
	err := w.Build(ctx)
	if err == nil {
		err = w.UpdateHistory(ctx, true, w.position())
	}
	return retry.ForTarget(w.Name, err)
}

// freezeWides follows the freezing of the targets.
func (s *Set) freezeWides(epoch int64, targets []commit.Target, includes func(name string, table *lakehouse.Table) bool) (parts []commit.Target) {
	for _, w := range s.wides {
		if w.Layout() == nil { // it has never had its inputs
			continue
		}
		part := commit.Target{Condition: w.Condition(), Depth: 1}
		for _, t := range targets {
			if slices.ContainsFunc(w.inputs, func(input *Target) bool { return input.Name == t.Name }) {
				part.Depth = max(part.Depth, t.Depth+1)
			}
		}
		parts = append(parts, w.Freeze(part, w.position(), epoch, includes(w.Name, w.Lake))...)
	}
	return parts
}
