package history

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/store"
)

// A retired snapshot has left the table's list before its time was up, and its files stay for the queries
// that may be reading them. The commit that retires snapshots names an archive, a file that lists them, in a
// table property. So every later process knows which files are still needed, and when they may go.

// archivePrefix begins the property of an archive, whose file's name follows. The value is the time in milliseconds at
// which the last of its snapshots stopped being current. With a property each, no commit can undo another's archive.
const archivePrefix = "lakesync.retired."

func archivesOf(properties iceberg.Properties) map[string]int64 {
	archives := map[string]int64{}
	for key := range properties {
		name, isArchive := strings.CutPrefix(key, archivePrefix)
		if isArchive && name == path.Base(name) { // a release removes the file, so it has to be the table's own
			archives[name] = properties.GetInt64(key, 0)
		}
	}
	return archives
}

func (h *History) retire(snapshots []*table.Snapshot, end int64) {
	before := len(h.Removed)
	h.Remove(snapshots)
	h.retired = append(h.retired, h.Removed[before:]...)
	h.retiredEnd = max(h.retiredEnd, end)
}

// Archive records the snapshots that the updates retire, if any. It precedes their commit.
// write stores a file in the table's metadata directory, and returns its path.
func (h *History) Archive(write func(content []byte) (string, error)) error {
	if len(h.retired) == 0 {
		return nil
	}
	content, err := json.Marshal(h.retired)
	if err != nil {
		return err
	}
	file, err := write(content)
	if err != nil {
		return fmt.Errorf("write the list of retired snapshots: %w", err)
	}
	property := iceberg.Properties{archivePrefix + path.Base(file): strconv.FormatInt(h.retiredEnd, 10)}
	h.Updates = append(h.Updates, table.NewSetPropertiesUpdate(property))
	return nil
}

// release gives up the archives whose snapshots the retention no longer keeps.
func (h *History) release(r Retention) {
	for _, name := range slices.Sorted(maps.Keys(h.archives)) {
		if r.keepsFiles() && h.archives[name] >= r.Since.UnixMilli() {
			continue
		}
		delete(h.archives, name)
		h.released = append(h.released, h.directory+name)
		h.Updates = append(h.Updates, table.NewRemovePropertiesUpdate([]string{archivePrefix + name}))
	}
}

// Forget is Remove for snapshots whose files have to go at once. It gives up all retired ones too.
func (h *History) Forget(snapshots []*table.Snapshot) {
	h.Remove(snapshots)
	h.release(Retention{})
	h.expireKept()
}

// withRetired returns a history, for reading, that has all snapshots whose files are needed.
func (h *History) withRetired(files store.Store) (*History, error) {
	var paths []string
	for name := range h.archives {
		paths = append(paths, h.directory+name)
	}
	archived, err := readArchives(files, paths)
	if err != nil {
		return nil, err
	}
	all := &History{snapshots: maps.Clone(h.snapshots)}
	for _, s := range slices.Concat(archived, h.retired) {
		all.snapshots[s.SnapshotID] = s
	}
	return all, nil
}

func readArchives(files store.Store, paths []string) (all []*table.Snapshot, err error) {
	for _, file := range paths {
		content, err := store.ReadFile(files, file)
		if errors.Is(err, fs.ErrNotExist) {
			continue // a later commit has released it
		} else if err != nil {
			return nil, err
		}
		var snapshots []*table.Snapshot
		if err := json.Unmarshal(content, &snapshots); err != nil {
			return nil, fmt.Errorf("read %s: %w", file, err)
		}
		all = append(all, snapshots...)
	}
	return all, nil
}

// HasUnrecordedGap reports whether some snapshot left the main branch's list before its time was up, and no
// archive has it. Whoever expired it may have left its files for the queries under way, and they look like orphans.
func (h *History) HasUnrecordedGap(r Retention) bool {
	var oldest *table.Snapshot
	for s := range h.Ancestry(table.MainBranch) {
		oldest = s
	}
	if oldest == nil || oldest.ParentSnapshotID == nil || len(h.archives) > 0 {
		return false
	}
	return r.keepsFiles() && oldest.TimestampMs >= r.Since.UnixMilli()
}
