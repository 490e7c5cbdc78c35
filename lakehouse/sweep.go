package lakehouse

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"lakesync/lakehouse/store"
)

// A sweep removes the orphans that lakesync itself has left. A sync's files are orphans only once a commit has
// moved the table's head, so a sweep is part of a commit. An idle table is searched first, and gets such a commit
// only if it has orphans.

const (
	sweepInterval = 24 * time.Hour
	// actionTime is the longest that an action may take from writing a file to committing it.
	actionTime = 24 * time.Hour
)

// sweeper is a table's need of a sweep before its daily one.
type sweeper struct {
	// sweepSoon has the next commit sweep, and searchSoon has a chore look whether that is worth a commit.
	sweepSoon, searchSoon bool
	// found is set by a search that has found a sync's orphans.
	found atomic.Bool
}

// SweepSoon has the table searched for orphans, as is otherwise done daily. A failure leaves them where work was
// under way, so a table that has long been idle is searched only with its next commit.
func (t *Table) SweepSoon() {
	t.sweeper.sweepSoon = true
	t.sweeper.searchSoon = t.Exists() && time.Since(time.UnixMilli(t.metadata.LastUpdatedMillis())) < time.Hour
}

func (t *Table) dailySweepIsDue() bool { return time.Since(t.stored.Swept) >= sweepInterval }

func (t *Table) maySweep() bool {
	return t.sweeps() && !t.History().HasUnrecordedGap(t.Retention(time.Time{}))
}

// listSuspects returns, if a sweep is due, the files of ours that are orphans
// unless the coming commit can reach them. Should that commit succeed, no other
// sync that has written a file by now can commit any more.
func (t *Table) listSuspects() []string {
	if !t.sweeper.sweepSoon && !t.dailySweepIsDue() || !t.maySweep() {
		return nil
	}
	files, _, err := t.listFiles()
	if IsRetryable(err) {
		return nil // the next commit tries again
	}
	// A store that allows no listing is not asked again before the next sweep is due.
	t.sweeper.sweepSoon, t.sweeper.searchSoon = false, false
	t.stored.Swept = time.Now().UTC()
	return suspectsAmong(files, t.busyWriter())
}

// busyWriter returns the id in the names of this table's files if some are being written for a later commit, and else "".
func (t *Table) busyWriter() string {
	if len(t.rewrites) > 0 || slices.ContainsFunc(t.branches(), func(b *Branch) bool { return len(b.copies) > 0 }) {
		return t.tracker.id
	}
	return ""
}

func suspectsAmong(files []store.Entry, busyWriter string) (suspects []string) {
	for _, file := range files {
		writer, id := writerOf(file.Path)
		if writer == Sync && id != busyWriter || writer == Action && time.Since(file.Modified) > actionTime {
			suspects = append(suspects, file.Path)
		}
	}
	return suspects
}

// listFiles leaves out those that lakesync wrote for another table, and tells whether there are any.
func (t *Table) listFiles() (files []store.Entry, shared bool, err error) {
	return t.tracker.locationOf(t.metadata).list()
}

func (h tableLocation) list() (files []store.Entry, shared bool, err error) {
	data, err := h.files.Walk(h.location + "/" + dataDirectory)
	if err != nil {
		return nil, false, err
	}
	metadata, err := h.files.Walk(h.location + "/" + metadataDirectory)
	files = slices.DeleteFunc(slices.Concat(data, metadata), func(file store.Entry) bool { return h.isOfOtherTable(file.Path) })
	return files, len(files) < len(data)+len(metadata), err
}

// Searches returns the chore that searches an idle table, if that is due. Those of different tables may run at once.
func (t *Table) Searches() []MaintenanceTask {
	if !t.sweeper.searchSoon || !t.sweeps() {
		return nil
	}
	t.sweeper.searchSoon = false
	at, busyWriter := t.tracker.locationOf(t.metadata), t.busyWriter()
	return []MaintenanceTask{{CleanUps, func(ctx context.Context) error { return t.search(ctx, at, busyWriter) }}}
}

// search runs beside the table's commits. It removes the orphans of actions, whose age proves them to be such.
func (t *Table) search(ctx context.Context, at tableLocation, busyWriter string) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	// A removal under way would take away the snapshots that have to be read.
	t.garbage.removing.Lock()
	defer t.garbage.removing.Unlock()
	files, _, err := at.list()
	if IsRetryable(err) {
		return err
	}
	// Read after the listing, the table has each listed file that has been committed.
	latest, err := t.lake.OpenExisting(ctx, t.name)
	if err != nil || !latest.maySweep() {
		return err
	}
	orphans, err := latest.History().Unreachable(ctx, at.files, suspectsAmong(files, busyWriter))
	if err != nil {
		return err
	}
	ofActions := slices.DeleteFunc(slices.Clone(orphans), func(file string) bool {
		writer, _ := writerOf(file)
		return writer == Sync
	})
	if len(ofActions) < len(orphans) {
		t.sweeper.found.Store(true)
	}
	return t.lake.remove(at, ofActions)
}
