package lakehouse

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/history"
	"lakesync/lakehouse/sorter"
	"lakesync/lakehouse/store"
)

// WriteOnlyProperty, if true, leaves all upkeep to someone else.
const WriteOnlyProperty = "lakesync.write-only"

const (
	sweepInterval = 24 * time.Hour
	// actionTime is the longest that an action may take from writing a file to committing it.
	actionTime = 24 * time.Hour
	// Finding the files of expired snapshots costs much the same for many as for one.
	clearCount, clearInterval = 20, time.Minute
	maxRewrites               = 64
	largeBytes                = 8 << 20
	restAfterFailure          = time.Minute
)

// Lane is a queue of chores, of which one runs at a time. Were there only one,
// small files would pile up for as long as a large rewrite takes.
type Lane int

// The lanes.
const (
	SmallRewrites Lane = iota
	LargeRewrites
	CleanUps
	Lanes
)

// Chore is upkeep that runs beside its table's commits, in another goroutine.
// A rewrite's files go into the first commit after it. A chore that fails harms nothing.
type Chore struct {
	Lane Lane
	Run  func(context.Context) error
}

// upkeep is what a table has under way.
type upkeep struct {
	// rewrites have been handed out, and are not yet committed.
	rewrites  []*Rewrite
	restUntil time.Time
	sweepSoon bool

	// cleaning is held while files are being removed.
	cleaning sync.Mutex
	mu       sync.Mutex
	litter   litter
}

// litter is what may be removed, if the table as of its last commit does not need it.
type litter struct {
	metadata table.Metadata
	expired  []*table.Snapshot
	// spared have expired too, and their files stay for the queries that may be reading them.
	// Those that are left when a run ends are for a later sweep.
	spared   []*table.Snapshot
	since    time.Time
	suspects []string
}

func (t *Table) writeOnly() bool { return t.properties().GetBool(WriteOnlyProperty, false) }

func (t *Table) removesFiles() bool { return t.properties().GetBool(table.GCEnabledKey, true) }

func (t *Table) cleansUp() bool { return !t.writeOnly() && t.removesFiles() }

// SweepSoon has the next commit look for orphans, as is otherwise done daily.
func (t *Table) SweepSoon() { t.sweepSoon = true }

// listSuspects returns, if a sweep is due, the files of ours that are orphans
// unless the coming commit can reach them. Should that commit succeed, no other
// sync that has written a file by now can commit any more.
func (t *Table) listSuspects() (suspects []string) {
	if !t.cleansUp() || !t.sweepSoon && time.Since(t.stored.Swept) < sweepInterval {
		return nil
	}
	files, _, err := t.listFiles()
	if MayPass(err) {
		return nil // the next commit tries again
	}
	// Some stores allow no listing, and remove orphans themselves.
	t.sweepSoon, t.stored.Swept = false, time.Now().UTC()
	busy := len(t.rewrites) > 0 || slices.ContainsFunc(t.branches(), func(b *Branch) bool { return len(b.copies) > 0 })
	for _, file := range files {
		writer, id := writerOf(file.Path)
		if writer == Sync && (id != t.scribe.id || !busy) || writer == Action && time.Since(file.Modified) > actionTime {
			suspects = append(suspects, file.Path)
		}
	}
	return suspects
}

// listFiles leaves out those that lakesync wrote for another table, and tells whether there are any.
func (t *Table) listFiles() (files []store.Entry, shared bool, err error) {
	h := t.scribe.homeOf(t.metadata)
	data, err := h.files.Walk(h.location + "/" + dataDirectory)
	if err != nil {
		return nil, false, err
	}
	metadata, err := h.files.Walk(h.location + "/" + metadataDirectory)
	files = slices.DeleteFunc(slices.Concat(data, metadata), func(file store.Entry) bool { return h.isStranger(file.Path) })
	return files, len(files) < len(data)+len(metadata), err
}

// HasRewritten reports whether a rewrite waits for the next commit.
func (t *Table) HasRewritten() bool { return len(t.rewritten()) > 0 }

// rewritten returns the rewrites that are ready for a commit.
func (t *Table) rewritten() (ready []*Rewrite) {
	for _, r := range t.rewrites {
		if r.ended.Load() && !r.failed {
			ready = append(ready, r)
		}
	}
	return ready
}

// committed takes note of what a commit leaves to be done.
func (t *Table) committed(c *commit, suspects []string) {
	t.retire(c.offered)
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.litter.expired) == 0 {
		t.litter.since = time.Now()
	}
	if t.litter.metadata, t.litter.suspects = t.metadata, append(t.litter.suspects, suspects...); t.removesFiles() {
		t.litter.add(c.Removed, t.Retention(time.Time{}))
	}
}

func (l *litter) add(removed []*table.Snapshot, r history.Retention) {
	l.spared = slices.DeleteFunc(slices.Concat(l.spared, removed), func(s *table.Snapshot) bool {
		due := !r.Grace || s.TimestampMs < r.Since.UnixMilli()
		if due {
			l.expired = append(l.expired, s)
		}
		return due
	})
}

// retire forgets rewrites, and frees those of their inputs that are still there.
func (t *Table) retire(rewrites []*Rewrite) {
	if len(rewrites) == 0 {
		return
	}
	freed := map[string]bool{}
	for _, r := range rewrites {
		r.close()
		for _, in := range r.inputs {
			freed[in.file.FilePath()] = true
		}
	}
	for _, f := range t.main.files {
		f.rewriting = f.rewriting && !freed[f.file.FilePath()]
	}
	t.rewrites = slices.DeleteFunc(t.rewrites, func(r *Rewrite) bool { return slices.Contains(rewrites, r) })
}

// Chores returns the upkeep that has become due. Each has to be run, if only
// with a context that has ended. It is called when all changes are committed,
// and told whether many more are waiting.
func (t *Table) Chores(ctx context.Context, backlog bool) (chores []Chore, err error) {
	t.mu.Lock()
	if l := t.litter; len(l.suspects) > 0 || len(l.expired) >= clearCount || len(l.expired) > 0 && time.Since(l.since) > clearInterval {
		chores = append(chores, Chore{CleanUps, t.CleanUp})
	}
	t.mu.Unlock()
	if failed := slices.DeleteFunc(slices.Clone(t.rewrites), func(r *Rewrite) bool { return !r.ended.Load() || !r.failed }); len(failed) > 0 {
		t.retire(failed)
		t.restUntil = time.Now().Add(restAfterFailure)
	}
	main := t.main
	if t.writeOnly() || main.changed() || time.Now().Before(t.restUntil) {
		return chores, nil
	}

	// A copy's own files are left until it is complete: they need no index while they are apart.
	storage := t.storage()
	for _, files := range main.partitions(func(f *dataFile) bool { return len(main.copies) == 0 || !f.isFromCopy() }) {
		due := storage.dueForMerging(files, backlog)
		if len(due) == 0 || len(t.rewrites) >= maxRewrites {
			continue
		}
		r, err := main.planRewrite(ctx, due, sorter.Order{})
		if err != nil {
			return chores, fmt.Errorf("plan the compaction of %s: %w", t, err)
		}
		chore := Chore{SmallRewrites, r.run}
		if r.inputBytes() >= largeBytes {
			r.trustOrder()
			chore.Lane = LargeRewrites
		}
		t.rewrites, chores = append(t.rewrites, r), append(chores, chore)
	}
	return chores, nil
}

// CleanUp removes the files of expired snapshots, and orphans. It may be called
// in any goroutine. What it fails to remove, a later sweep finds.
func (t *Table) CleanUp(ctx context.Context) error {
	t.cleaning.Lock()
	defer t.cleaning.Unlock()
	if err := context.Cause(ctx); err != nil {
		return err
	}
	t.mu.Lock()
	l := t.litter
	t.litter = litter{metadata: l.metadata, spared: l.spared}
	t.mu.Unlock()
	if len(l.expired)+len(l.suspects) == 0 {
		return nil
	}
	h, at := history.Of(l.metadata), t.scribe.homeOf(l.metadata)
	h.Spare(l.spared)
	freed, err := h.Freed(context.WithoutCancel(ctx), at.files, l.expired)
	orphans, failure := h.Unreachable(ctx, at.files, l.suspects)
	return errors.Join(err, failure, t.lake.remove(at, slices.Concat(freed, orphans)))
}

// remove is for files that a table no longer needs. The commit that freed them may be
// of a writer that was killed before it had synced, and a power cut must not take it back.
func (l *Lake) remove(h home, paths []string) error {
	if len(paths) == 0 {
		return nil
	} else if err := store.Settle(h.files, h.location+"/"+metadataDirectory); err != nil {
		return err
	}
	return l.errands.Each(len(paths), func(i int) error {
		if err := h.files.Remove(paths[i]); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
}
