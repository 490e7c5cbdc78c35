package wide

import (
	"context"
	"fmt"
	"math"

	"lakesync/actions/engine/state"
	"lakesync/lakehouse/keyindex"
)

// NeedsBuild reports whether some rows have yet to be built.
func (t *Table) NeedsBuild() bool { return t.stored.Build != nil }

// Build takes the build one span further. The table has to be following, to have had its step, and to be no further on than its inputs.
func (t *Table) Build(ctx context.Context) error {
	if err := t.buildSpan(ctx); err != nil {
		return fmt.Errorf("build %s: %w", t.Lake, err)
	}
	return nil
}

func (t *Table) buildSpan(ctx context.Context) error {
	const bytesForEachRow = 32 // so that a span takes a second or two under the default limit
	job, build := t.cfg.Job, *t.stored.Build
	span, err := t.branches[0].NextSpan(ctx, build.Next, job.BufferBytes/bytesForEachRow)
	if err != nil {
		return err
	}
	if err := t.Lake.Flush(ctx); err != nil {
		return err
	}
	scanner, err := NewScanner(ctx, t.plan, t.branches, job.BufferBytes)
	if err != nil {
		return err
	}
	if build.Next == 0 {
		job.Log.Info("building the wide table", "target", t.Lake)
		t.counters.CopyBegan()
	}
	if build.Mends {
		err = t.mend(ctx, scanner, span, &build)
	} else {
		err = t.fill(ctx, scanner, span)
	}
	if err != nil {
		return err
	}
	t.counters.ChunkRead()
	build.Next, t.stored.Build, t.hasMoved = span.High+1, &build, true
	if span.High < math.MaxUint64 {
		return nil
	}
	return t.finishBuild(ctx, build)
}

func (t *Table) fill(ctx context.Context, scanner *Scanner, span keyindex.Span) error {
	if span.Low == 0 { // the build may have begun before
		if err := t.branch().Remove(ctx, nil); err != nil {
			return err
		}
	}
	return scanner.fill(ctx, span, t.branch(), t.cfg.Job.Parallelism)
}

func (t *Table) mend(ctx context.Context, scanner *Scanner, span keyindex.Span, build *state.WideBuild) error {
	return scanner.Compare(ctx, span, &Comparison{Wide: t.Lake.Main(), RootMayDiffer: build.RootMayDiffer, Visit: func(d Differences) error {
		build.NeedsReset = true
		t.Lake.Main().Apply(d.Wanted, negated(d.IsWanted), nil)
		return t.spillIfFull(ctx)
	}})
}

func (t *Table) finishBuild(ctx context.Context, build state.WideBuild) error {
	t.stored.Build = nil
	t.counters.CopyEnded()
	if build.IsStaged {
		if err := t.Lake.Main().Remove(ctx, nil); err != nil {
			return err
		}
		if err := t.Lake.Promote(ctx, false); err != nil {
			return err
		}
	}
	if build.Mends && !build.NeedsReset {
		return nil
	}
	return t.recordBuild()
}
