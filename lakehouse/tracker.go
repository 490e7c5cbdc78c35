package lakehouse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"regexp"
	"strings"
	"sync"

	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/history"
	"lakesync/lakehouse/store"
)

// fileTracker names the files of one open table, and knows which of them no commit
// can refer to yet. It is safe for concurrent use.
type fileTracker struct {
	lake  *Lake
	table string
	// id is in the name of each file, and tells it from those of other writers.
	id string

	mu          sync.Mutex
	uncommitted []string
	in          store.Store // which has the fresh files
}

func (l *Lake) newFileTracker(table string) *fileTracker {
	return &fileTracker{lake: l, table: table, id: fmt.Sprintf("%s%08x", cmp.Or(l.cfg.Writer, Sync), rand.Uint32())}
}

// separate returns a tracker of the same writer, for files that have a fate of their own.
func (s *fileTracker) separate() *fileTracker {
	return &fileTracker{lake: s.lake, table: s.table, id: s.id}
}

func (s *fileTracker) files(of table.Metadata) store.Store {
	files := s.lake.cfg.Catalog.Storage.Recent.Over(s.lake.catalog.Files(s.table, of))
	if s.lake.limits.OwnsFiles {
		return serviceOwned{files}
	}
	return files
}

// serviceOwned is the store of a service that removes the files which nothing refers to, and lets no writer do so.
type serviceOwned struct{ store.Store }

func (serviceOwned) Remove(string) error { return nil }

// tableLocation is where a table's files go.
type tableLocation struct {
	files    store.Store
	location string
	remote   bool
	// mark ends the name of each, since a REST catalog may give a renamed table's directory to a new one.
	mark string
}

func (s *fileTracker) locationOf(of table.Metadata) tableLocation {
	location := strings.TrimSuffix(of.Location(), "/")
	return tableLocation{files: s.files(of), location: location, remote: store.KindOf(location) != store.Local, mark: of.TableUUID().String()[unmarked:]}
}

// unmarked is how much of the UUID in a file's name is its own.
const unmarked = 28

// isOfOtherTable reports whether lakesync wrote a file for another table.
func (h tableLocation) isOfOtherTable(file string) bool {
	_, id := writerOf(file)
	return id != "" && !strings.HasSuffix(strings.TrimSuffix(file, path.Ext(file)), h.mark)
}

// Writer is a kind of process that writes to a lake.
type Writer string

const (
	// Sync commits only onto the table that it read, so once anyone else has
	// committed, its files are orphans.
	Sync Writer = "sync"
	// Action may commit its files onto a later version.
	Action Writer = "action"
)

var trackedName = regexp.MustCompile(`^[a-z]+-((sync|action)[0-9a-f]{8})-[0-9a-f-]{36}\.[a-z]+$`)

// writerOf tells who wrote a file, if lakesync did.
func writerOf(file string) (kind Writer, id string) {
	name := path.Base(file)
	if match := trackedName.FindStringSubmatch(name); match != nil {
		return Writer(match[2]), match[1]
	} else if store.IsTemporary(name) {
		return Action, ""
	}
	return "", ""
}

// newPath returns the path for a file that is about to be written.
func (s *fileTracker) newPath(h tableLocation, directory, kind, extension string) string {
	file := fmt.Sprintf("%s/%s/%s-%s-%s%s.%s", h.location, directory, kind, s.id, uuid.NewString()[:unmarked], h.mark, extension)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.uncommitted, s.in = append(s.uncommitted, file), h.files
	return file
}

// The directories of a table.
const dataDirectory, metadataDirectory = "data", "metadata"

// writeMetadata writes a manifest or a manifest list.
func (s *fileTracker) writeMetadata(of table.Metadata, kind string, content []byte) (file string, err error) {
	h := s.locationOf(of)
	file = s.newPath(h, metadataDirectory, kind, "avro")
	return file, h.files.WriteFile(file, content)
}

// archive writes the list of the snapshots that a commit retires, if any.
func (s *fileTracker) archive(of table.Metadata, h *history.History) error {
	return h.Archive(func(content []byte) (string, error) {
		at := s.locationOf(of)
		file := s.newPath(at, metadataDirectory, "retired", "snapshots")
		return file, at.files.WriteFile(file, content)
	})
}

func (s *fileTracker) takeUncommitted() (uncommitted []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	uncommitted, s.uncommitted = s.uncommitted, nil
	return uncommitted
}

// change refuses a second snapshot under every catalog, so that no path comes to need what some catalogs lack.
func (s *fileTracker) change(base table.Metadata, updates []table.Update) (catalog.Change, error) {
	var snapshots int
	for _, update := range updates {
		if update.Action() == table.UpdateAddSnapshot {
			snapshots++
		}
	}
	if snapshots > 1 {
		return catalog.Change{}, fmt.Errorf("a fault in lakesync: the commit adds %d snapshots", snapshots)
	}
	return catalog.Change{Name: s.table, Base: base, Updates: updates, Absent: []string{stagingRef}, Private: strings.HasPrefix(s.table, jobPrefix)}, nil
}

// commit is the catalog's. A commit that fails may still have happened, so
// only after a conflict are its files known to be of no use.
func (s *fileTracker) commit(ctx context.Context, base table.Metadata, updates []table.Update) (table.Metadata, error) {
	change, err := s.change(base, updates)
	if err != nil {
		return nil, err
	}
	named := s.takeUncommitted()
	next, err := s.lake.catalog.Commit(ctx, change)
	if errors.Is(err, catalog.ErrConflict) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.uncommitted = append(s.uncommitted, named...)
	}
	return next, err
}

// discard removes the files that were never committed, so that retries do not
// fill a disk that is nearly full.
func (s *fileTracker) discard() {
	uncommitted := s.takeUncommitted()
	_ = s.lake.ioWorkers.Each(len(uncommitted), func(i int) error {
		// Left over, a file only takes up room, so there is no waiting for a server that is away.
		if err := s.in.Remove(uncommitted[i]); errors.Is(err, store.ErrUnavailable) {
			return err
		}
		return nil
	})
}
