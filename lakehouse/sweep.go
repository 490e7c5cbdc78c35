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

// Sweeper finds a table's orphans: once a day, and on request.
type Sweeper struct {
	table *Table
	// sweepSoon has the next commit sweep, and searchSoon has a task look whether that is worth a commit.
	sweepSoon, searchSoon bool
	// found is set by a search that has found a sync's orphans.
	found atomic.Bool
}

// Request has the table searched for orphans, as is otherwise done daily. A failure leaves them where work was
// under way, so a table that has long been idle is searched only with its next commit.
func (s *Sweeper) Request() {
	s.sweepSoon = true
	s.searchSoon = s.table.Exists() && time.Since(time.UnixMilli(s.table.metadata.LastUpdatedMillis())) < time.Hour
}

func (s *Sweeper) isDailyDue() bool { return time.Since(s.table.stored.Swept) >= sweepInterval }

func (s *Sweeper) isAllowed() bool {
	return s.table.policy().sweeps && !s.table.History().HasUnrecordedGap(s.table.Retention(time.Time{}))
}

// listSuspects returns, if a sweep is due, the files of ours that are orphans
// unless the coming commit can reach them. Should that commit succeed, no other
// sync that has written a file by now can commit any more.
func (s *Sweeper) listSuspects() []string {
	s.sweepSoon = s.found.Swap(false) || s.sweepSoon
	if !s.sweepSoon && !s.isDailyDue() || !s.isAllowed() {
		return nil
	}
	files, _, err := s.table.listFiles()
	if IsRetryable(err) {
		return nil // the next commit tries again
	}
	// A store that allows no listing is not asked again before the next sweep is due.
	s.sweepSoon, s.searchSoon = false, false
	s.table.stored.Swept = time.Now().UTC()
	return suspectsAmong(files, s.busyWriter())
}

// busyWriter returns the id in the names of this table's files if some are being written for a later commit, and else "".
func (s *Sweeper) busyWriter() string {
	if len(s.table.Compactor.rewrites) > 0 || slices.ContainsFunc(s.table.branches(), func(b *Branch) bool { return len(b.copies) > 0 }) {
		return s.table.tracker.id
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

// Tasks returns the task that searches an idle table, if that is due. Those of different tables may run at once.
func (s *Sweeper) Tasks() []MaintenanceTask {
	if !s.searchSoon || !s.table.policy().sweeps {
		return nil
	}
	s.searchSoon = false
	at, busyWriter := s.table.tracker.locationOf(s.table.metadata), s.busyWriter()
	return []MaintenanceTask{{CleanUps, func(ctx context.Context) error { return s.search(ctx, at, busyWriter) }}}
}

// search runs beside the table's commits. It removes the orphans of actions, whose age proves them to be such.
func (s *Sweeper) search(ctx context.Context, at tableLocation, busyWriter string) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	// A removal under way would take away the snapshots that have to be read.
	s.table.Collector.removing.Lock()
	defer s.table.Collector.removing.Unlock()
	files, _, err := at.list()
	if IsRetryable(err) {
		return err
	}
	// Read after the listing, the table has each listed file that has been committed.
	latest, err := s.table.lake.OpenExisting(ctx, s.table.name)
	if err != nil || !latest.Sweeper.isAllowed() {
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
		s.found.Store(true)
	}
	return s.table.lake.remove(at, ofActions)
}
