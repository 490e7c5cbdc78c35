package lakehouse

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"lakesync/lakehouse/history"
	"lakesync/lakehouse/store"
)

// An erasure removes the bytes of some rows from a table. It gives the main branch, each tag and each other branch a
// snapshot without them, removes all earlier snapshots, and then removes every file that was there before and is not needed.
//
// That includes the files which others have yet to commit. So no file that was written before an erasure's first commit
// may be committed after it. A sync's commit conflicts anyway. Whatever commits onto a later version compares this property.
const erasureProperty = "lakesync.erasure"

func (t *Table) lastErasure() string {
	if t.metadata == nil {
		return ""
	}
	return t.metadata.Properties()[erasureProperty]
}

// ErrCurrentRows means that an erasure has met rows which it was told to refuse.
var ErrCurrentRows = errors.New("the source still has some of the rows")

// Erasure says which rows to erase.
type Erasure struct {
	Filter RowFilter
	// RefusesCurrent has it fail with ErrCurrentRows, before any change, if readers see a MatchedCurrent row.
	RefusesCurrent bool
	// EndsConsistency has a snapshot that loses MatchedCurrent rows say that it is not consistent.
	EndsConsistency bool
}

// Erased is what an erasure has done.
type Erased struct {
	Outcome
	// MovedRefs are the tags and branches that have got another snapshot.
	MovedRefs []string
	// Left has the recent files of other engines, which those may yet commit.
	Left []string
}

func (t *Table) checkErasable() error {
	switch err := t.openMain(); {
	case err != nil:
		return err
	case t.staging != nil:
		return fmt.Errorf("%s is being copied again; erase its rows once its sync has finished that", t)
	case !t.properties().GetBool(table.GCEnabledKey, true):
		return fmt.Errorf("%s has gc.enabled=false, so its files may be shared with other tables, and lakesync removes none; unset that property first", t)
	}
	return nil
}

// OwnsFiles reports whether the catalog removes unneeded files itself, in its own time, and lets no writer do so.
func (l *Lake) OwnsFiles() bool { return l.limits.OwnsFiles }

// Erase is safe beside a sync, and finishes what an earlier call has left. The lake has to be an Action's.
func (l *Lake) Erase(ctx context.Context, name string, erasure Erasure) (Erased, error) {
	const passes = 5 // another pass is for rows that a rollback, a new tag or a job's last files have brought back
	e := &eraser{Erasure: erasure, lake: l, name: name, searcher: newSearcher(erasure.Filter)}
	for range passes {
		if err := whileFilesVanish(func() error { return e.pass(ctx) }); err != nil {
			return e.done, err
		}
		found, err := e.searcher.searchLatest(ctx, l, name)
		if err != nil || found.Rows == 0 {
			return e.done, errors.Join(err, l.clearCache(name))
		}
	}
	return e.done, fmt.Errorf("%s keeps getting rows that match; stop what writes them, and erase again", l.FullName(name))
}

// clearCache removes the table's indexes, which have keys, and the rows that killed verifications have left.
func (l *Lake) clearCache(name string) error {
	removeAbandonedForks(forksIn(l.cfg.CacheDir), 0)
	return l.RemoveCache(name)
}

// eraser is an Erase under way.
type eraser struct {
	Erasure
	lake     *Lake
	name     string
	searcher *searcher
	purger   purger
	// last is the table's last erasure as of the purger's files.
	last string
	// clean has the snapshots of references that can stay.
	clean []int64
	done  Erased
}

func (e *eraser) pass(ctx context.Context) error {
	t, err := e.lake.OpenExisting(ctx, e.name)
	if err != nil {
		return err
	}
	before, shared, err := t.listOwnFiles()
	if err != nil {
		return err
	}
	e.last, e.purger = t.lastErasure(), purger{tracker: t.tracker.separate(), written: map[purgedFile][]iceberg.DataFile{}}
	var head *table.Snapshot
	err = e.change(ctx, func(t *Table) (err error) {
		head, err = e.replaceMain(ctx, t)
		return err
	})
	for isMore := true; isMore && err == nil; {
		err = e.change(ctx, func(t *Table) (err error) {
			isMore, err = e.replaceRef(ctx, t, head)
			return err
		})
	}
	if err != nil {
		return err
	}
	expired, err := e.lake.Edit(ctx, e.name, func(_ *Table, h *history.History) error {
		h.Forget(slices.DeleteFunc(h.Snapshots(), func(s *table.Snapshot) bool { return s.SequenceNumber >= head.SequenceNumber }))
		return nil
	})
	e.done.RemovedSnapshots, e.done.RemovedFiles = append(e.done.RemovedSnapshots, expired.RemovedSnapshots...), append(e.done.RemovedFiles, expired.RemovedFiles...)
	if err != nil {
		return err
	}
	return e.removeUnneeded(ctx, before, shared)
}

func (e *eraser) change(ctx context.Context, change func(*Table) error) error {
	return e.lake.changeTable(ctx, e.name, func(t *Table) error {
		if t.lastErasure() != e.last { // another erasure may have removed the new files
			clear(e.purger.written)
			e.last = t.lastErasure()
		}
		if err := t.checkErasable(); err != nil {
			return err
		}
		return change(t)
	})
}

func (e *eraser) replaceMain(ctx context.Context, t *Table) (*table.Snapshot, error) {
	matched, err := e.searcher.searchBranch(ctx, t.main)
	if err != nil {
		return nil, err
	}
	summary := t.actionSummary()
	if currentRows(matched) > 0 {
		if e.RefusesCurrent {
			return nil, ErrCurrentRows
		}
		summary = t.editSummary()
	}
	c, id := t.newCommit(), uuid.NewString()
	if err := e.writeSnapshot(ctx, c, t.main, t.metadata.CurrentSchema().ID, summary, matched); err != nil {
		return nil, err
	}
	c.history.Add(t.main.head, table.MainBranch)
	c.update(table.NewSetPropertiesUpdate(iceberg.Properties{erasureProperty: id}))
	if err := c.publish(ctx); err != nil {
		return nil, fmt.Errorf("commit %s: %w", t, err)
	}
	e.last, e.done.Snapshot = id, t.main.head.SnapshotID
	return t.main.head, nil
}

func (e *eraser) writeSnapshot(ctx context.Context, c *commit, b *Branch, schemaID int, summary iceberg.Properties, matched []matchedFile) error {
	operation := table.OpReplace
	if slices.ContainsFunc(matched, func(f matchedFile) bool { return f.rows.AndCardinality(f.dead) < f.rows.GetCardinality() }) {
		operation = table.OpOverwrite
	}
	if e.EndsConsistency && currentRows(matched) > 0 {
		summary[consistentKey] = "false"
	}
	if err := e.purger.purge(ctx, b, matched); err != nil {
		return err
	}
	if err := c.writeSnapshot(b, schemaID, summary); err != nil {
		return err
	}
	b.head.Summary.Operation = operation
	return nil
}

// replaceRef moves the references of one snapshot from before the main branch's erasure, and reports whether it has found any to move.
func (e *eraser) replaceRef(ctx context.Context, t *Table, since *table.Snapshot) (isMoved bool, err error) {
	heads, names := t.userRefs()
	for _, old := range heads {
		refs := names[old.SnapshotID]
		if old.SequenceNumber >= since.SequenceNumber || slices.Contains(e.clean, old.SnapshotID) {
			continue
		}
		b, err := t.branchAt(refs[0], old)
		if err != nil {
			return false, err
		}
		matched, err := e.searcher.searchBranch(ctx, b)
		if err != nil {
			return false, err
		}
		if len(matched) == 0 && !slices.ContainsFunc(b.files.manifests, func(m *manifest) bool { return m.file.DeletedDataFiles() != 0 }) {
			e.clean = append(e.clean, old.SnapshotID)
			continue
		}
		c := t.newCommit()
		b.outdated = t.isOutdated(old)
		if err := e.writeSnapshot(ctx, c, b, b.format.registered.ID, standInSummary(old), matched); err != nil {
			return false, err
		}
		c.history.AddUnreferenced(b.head)
		c.moveRefs(refs, old, b.head)
		if err := c.publish(ctx); err != nil {
			return false, fmt.Errorf("commit %s: %w", t, err)
		}
		e.done.MovedRefs = append(e.done.MovedRefs, refs...)
		return true, nil
	}
	return false, nil
}

// removeUnneeded takes the files that the table had before the pass. shared means that another table has its directory too.
func (e *eraser) removeUnneeded(ctx context.Context, before []store.Entry, shared bool) error {
	t, err := e.lake.OpenExisting(ctx, e.name)
	if err != nil {
		return err
	}
	written, isOwn := e.purger.tracker.takeUncommitted(), t.ownFiles()
	suspects, recent := slices.Clone(written), map[string]bool{}
	var versions []string
	for _, file := range before {
		writer, _ := writerOf(file.Path)
		switch {
		case writer == "" && shared:
		case metadataVersion.MatchString(path.Base(file.Path)):
			versions = append(versions, file.Path)
		case !isOwn(file):
			m, _ := e.searcher.result(file.Path)
			recent[file.Path] = writer == "" && time.Since(file.Modified) < actionTime && (m.rows == nil || m.rows.IsEmpty())
			suspects = append(suspects, file.Path)
		}
	}
	unneeded, err := t.History().Unreachable(ctx, t.files(), suspects)
	if err != nil {
		return err
	}
	e.done.AddedFiles = append(e.done.AddedFiles, slices.DeleteFunc(written, func(file string) bool { return slices.Contains(unneeded, file) })...)
	e.done.Left = slices.DeleteFunc(slices.Clone(unneeded), func(file string) bool {
		return !recent[file] || slices.Contains(e.done.RemovedFiles, file) || path.Ext(file) == ".parquet" // that has been searched
	})
	unneeded = slices.DeleteFunc(unneeded, func(file string) bool { return recent[file] })
	e.done.RemovedFiles = slices.Compact(slices.Sorted(slices.Values(slices.Concat(e.done.RemovedFiles, unneeded, versions))))
	if err := e.lake.remove(t.tracker.locationOf(t.metadata), unneeded); err != nil {
		return err
	}
	return removeVersions(t.files(), versions)
}

// removeVersions removes earlier metadata files, whose states may have keys as the bounds of a copy.
// It goes oldest first, since a writer takes a version for the newest while it has no successor.
func removeVersions(files store.Store, versions []string) error {
	slices.SortFunc(versions, func(a, b string) int { return versionOf(a) - versionOf(b) })
	for _, file := range versions {
		if err := files.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// A note is a small file beside a table's directories, in which an action keeps what it needs after a kill.

func (t *Table) notePath(name string) string { return t.storage().location + "/" + name }

// ReadNote returns nil if there is none of that name.
func (t *Table) ReadNote(name string) ([]byte, error) {
	content, err := store.ReadFile(t.files(), t.notePath(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return content, err
}

// WriteNote replaces any of that name.
func (t *Table) WriteNote(name string, content []byte) error {
	return t.files().Replace(t.notePath(name), content)
}

// RemoveNote removes one that is there.
func (t *Table) RemoveNote(name string) error { return t.files().Remove(t.notePath(name)) }
