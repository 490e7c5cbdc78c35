package lakehouse

import (
	"slices"
	"sync/atomic"
	"time"
)

// A table needs the list of its files for every change, and reading that costs a request for each manifest. So tables keep
// their lists between commits, as far as a budget goes. The first to come keep their places: in a round of more tables
// than fit, putting out the least recently used would have every one of them read its list again.

const (
	// bytesPerListedFile is mostly the file's metrics, for a table of a dozen columns.
	bytesPerListedFile = 4 << 10
	// A list of longList files counts as no longer, and may overdraw the budget by as much again. Reading it for each commit would cost too much.
	longList = 64
	// idleTime is how long a list that is not used keeps its place while others want one.
	idleTime = 10 * time.Minute
)

// fileListBudget counts in files. It is safe for concurrent use.
type fileListBudget struct {
	limit int64
	used  atomic.Int64
}

func newFileListBudget(bytes int64) *fileListBudget {
	return &fileListBudget{limit: bytes / bytesPerListedFile}
}

// admit charges for a list as it is now, or reports that it has no place.
func (b *fileListBudget) admit(s *fileSet) bool {
	files := int64(1 + len(s.manifests))
	for _, m := range s.manifests {
		files += int64(len(m.entries))
	}
	limit := b.limit
	if time.Since(s.usedAt) > idleTime {
		limit = b.limit * 3 / 4
	} else if files >= longList {
		limit = 2 * b.limit
	}
	files = min(files, longList)
	used := b.used.Add(files - s.charged)
	s.charged = files
	return used <= limit
}

func (b *fileListBudget) release(s *fileSet) {
	b.used.Add(-s.charged)
	s.charged = 0
}

// Rest lets go of the table's list of files, unless the budget has room for it or some work has a hold on the files.
// It is for a table whose changes are all in a commit. Any other is left as it is.
func (t *Table) Rest() {
	b := t.main
	if b == nil || !b.files.loaded || t.isUsingFiles() || t.lake.fileLists.admit(&b.files) {
		return
	}
	due := dueMerges{usually: t.isMergeDue(false), inBacklog: t.isMergeDue(true)}
	b.releaseFiles()
	b.files, b.buffer, b.deleted = fileSet{due: due}, changeBuffer{}, deletedRows{}
	b.format.registered = nil // the next commit sets it again
}

// releaseFiles gives back what the files and their indexes count in the lake's budgets. The indexes in the cache stay.
func (b *Branch) releaseFiles() {
	b.table.lake.fileLists.release(&b.files)
	for _, f := range b.files.data {
		for _, part := range f.index {
			part.Release()
		}
		for _, groups := range f.lookups {
			for _, group := range groups {
				group.index.Release()
			}
		}
	}
}

// dueMerges is what Compactor.Tasks would find in a list of files, without a backlog and with one.
type dueMerges struct{ usually, inBacklog bool }

func (t *Table) isMergeDue(backlog bool) bool {
	isDue := func(files []*dataFile) bool {
		return t.storage().dueForMerging(files, t.main.Layout().Mode, backlog) != nil
	}
	return t.policy().compacts && slices.ContainsFunc(t.main.files.partitions(func(*dataFile) bool { return true }), isDue)
}

// AwaitsFiles reports whether a rewrite is due that Tasks will find only after LoadFiles, since the table has let go of their list.
func (c *Compactor) AwaitsFiles(backlog bool) bool {
	files := &c.table.main.files
	return !files.loaded && (files.due.inBacklog || files.due.usually && !backlog)
}

// LoadFiles reads the list of the table's files. It stays in memory for as long as HasRewrites.
func (c *Compactor) LoadFiles() error { return c.table.main.load() }

// HasRewrites reports whether some have been handed out as tasks, and are not yet committed.
func (c *Compactor) HasRewrites() bool { return len(c.rewrites) > 0 }

// isUsingFiles reports whether the main branch's files have something that their manifests lack, or are referred to from elsewhere.
func (t *Table) isUsingFiles() bool {
	b := t.main
	isMarked := slices.ContainsFunc(b.files.data, func(f *dataFile) bool { return f.diedSinceMark != nil })
	return t.staging != nil || b.changed() || b.outdated || b.conversion != nil || isMarked || t.dueUpkeep() != noStep ||
		t.Compactor.HasRewrites() || len(b.copies)+len(b.joins)+len(b.deleted.byKey) > 0
}
