package lakehouse

import (
	"context"
	"fmt"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"time"

	"lakesync/lakehouse/store"
	"lakesync/schema"
)

// RemoveOrphans removes the files from before a time that a table does not
// need. Whatever the time, it leaves those that lakesync may yet commit.
func (l *Lake) RemoveOrphans(ctx context.Context, name string, before time.Time) (o Outcome, err error) {
	t, err := l.OpenExisting(ctx, name)
	switch {
	case err != nil:
		return o, err
	case l.limits.OwnsFiles:
		return o, fmt.Errorf("the catalog of %s removes orphan files itself, and lets no writer do so", t)
	case !t.policy().removesFiles:
		return o, fmt.Errorf("%s has gc.enabled=false, so its files may be shared with other tables, and lakesync removes none; if they are not shared, unset that property", t)
	}
	err = whileFilesVanish(func() (err error) {
		o.RemovedFiles, err = l.findOrphans(ctx, t, before)
		return err
	})
	if err != nil || l.cfg.ReadOnly {
		return o, err
	}
	return o, l.remove(t.tracker.locationOf(t.metadata), o.RemovedFiles)
}

// findOrphans goes in this order: a file that it lists is from a run that it
// then sees at work, or else has been committed by the time it reads the table.
func (l *Lake) findOrphans(ctx context.Context, t *Table, before time.Time) ([]string, error) {
	files, shared, err := t.listFiles()
	if err != nil {
		return nil, err
	}
	since, running, err := l.runningSince(ctx, t)
	if err == nil {
		t, err = l.OpenExisting(ctx, t.name)
	}
	if err != nil {
		return nil, err
	}

	const clockSlack = time.Hour
	inUse := t.ownFiles()
	var suspects []string
	for _, file := range files {
		writer, _ := writerOf(file.Path)
		pending := writer == Action && time.Since(file.Modified) < actionTime || writer == Sync && running && file.Modified.After(since.Add(-clockSlack))
		if file.Modified.Before(before) && !pending && !inUse(file) && (writer != "" || !shared) { // else it may be the other table's
			suspects = append(suspects, file.Path)
		}
	}
	return t.History().Unreachable(ctx, t.files(), suspects)
}

// runningSince returns when the earliest of the runs began that may be at work.
// Any job of the database counts, since it may be about to take the table over from its owner. So do those at the owner's home.
func (l *Lake) runningSince(ctx context.Context, t *Table) (earliest time.Time, running bool, err error) {
	var jobs []*Job
	for _, database := range schema.Distinct([]string{l.cfg.Database, t.home()}) {
		lake, err := l.In(database, false)
		if err != nil {
			return earliest, false, err
		}
		_, names, err := lake.List(ctx)
		if err != nil {
			return earliest, false, err
		}
		for _, name := range names {
			jobs = append(jobs, lake.Job(name))
		}
	}
	for _, job := range jobs {
		if err := job.Read(ctx); err != nil {
			return earliest, false, err
		}
		for _, h := range job.stored.Holders {
			if !job.isDead(h) && (!running || h.Since.Before(earliest)) {
				earliest, running = h.Since, true
			}
		}
	}
	return earliest, running, nil
}

var metadataVersion = regexp.MustCompile(`^v?(\d+)[.-].*metadata\.json`)

// versionOf returns the number of a metadata file, or the highest for any other file.
func versionOf(file string) int {
	if match := metadataVersion.FindStringSubmatch(path.Base(file)); match != nil {
		number, _ := strconv.Atoi(match[1]) // those are digits
		return number
	}
	return math.MaxInt
}

// ownFiles returns a test for the files that belong to a table, and to no snapshot of it.
func (t *Table) ownFiles() func(store.Entry) bool {
	var logged []int
	// The numbers begin again when a table is registered in another catalog.
	oldest := t.metadata.LastUpdatedMillis()
	for previous := range t.metadata.PreviousFiles() {
		logged, oldest = append(logged, versionOf(previous.MetadataFile)), min(oldest, previous.TimestampMs)
	}
	statistics := map[string]bool{}
	for s := range t.metadata.Statistics() {
		statistics[store.Path(s.StatisticsPath)] = true
	}
	for s := range t.metadata.PartitionStatistics() {
		statistics[store.Path(s.StatisticsPath)] = true
	}
	return func(entry store.Entry) bool {
		file := entry.Path
		if path.Ext(file) == ".json" {
			return logged == nil || slices.Contains(logged, math.MaxInt) || versionOf(file) >= slices.Min(logged) || entry.Modified.UnixMilli() > oldest
		}
		return statistics[store.Path(file)] || path.Ext(file) == ".text" || path.Ext(file) == ".crc"
	}
}
