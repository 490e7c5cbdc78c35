package lakehouse

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/gofrs/flock"

	"lakesync/lakehouse/keyindex"
	"lakesync/lakehouse/store"
)

// Fork returns a private branch that begins with the table's committed main rows. It takes Apply, Flush, Lookup and
// Buffered like any other, writes only under the cache directory, and is never committed. It shares nothing
// with the table that either changes, so another goroutine may use it. CloseFork has to follow.
func (t *Table) Fork() (*Branch, error) {
	if t.State() == nil {
		return nil, fmt.Errorf("%s: %w", t, ErrNotATarget)
	}
	lake := *t.lake
	lake.cfg.ReadOnly = true
	view := lake.newTable(t.name)
	view.metadata = t.metadata
	b, err := view.newBranch(table.MainBranch, t.stored.Layout)
	if err != nil {
		return nil, err
	}
	view.main, b.head = b, t.metadata.SnapshotByName(table.MainBranch)
	b.outdated = t.isOutdated(b.head)
	view.fork, err = newForkDirectory(lake.cfg.CacheDir, lake.indexes)
	if err != nil {
		return nil, fmt.Errorf("make a working copy of %s; check --cache_dir: %w", t, err)
	}
	view.setMetadata(t.metadata) // now that new files have their place
	return b, nil
}

// CloseFork frees the memory and removes the files of a branch that Fork returned.
func (b *Branch) CloseFork() {
	for _, f := range b.files.data {
		f.dropIndex()
	}
	b.buffer.take()
	b.table.fork.remove()
}

// forkDirectory holds the data files and the indexes of one fork. The table's own cache
// is no place for them: a sync in another process removes from it what it does not know.
type forkDirectory struct {
	path  string
	files store.Store
	cache keyindex.Cache
	// lock shows other processes that the directory is in use.
	lock *flock.Flock
}

func forksIn(cacheDir string) string { return filepath.Join(cacheDir, "forks") }

func lockOfFork(path string) *flock.Flock { return flock.New(filepath.Join(path, "lock")) }

func newForkDirectory(cacheDir string, indexes *keyindex.Budget) (*forkDirectory, error) {
	parent, err := filepath.Abs(forksIn(cacheDir))
	if err != nil {
		return nil, err
	}
	err = os.MkdirAll(parent, 0o700)
	if err != nil {
		return nil, err
	}
	const lockedWithin = time.Minute // a younger directory may be about to get its lock
	removeAbandonedForks(parent, lockedWithin)
	path, err := os.MkdirTemp(parent, "")
	if err != nil {
		return nil, err
	}
	d := &forkDirectory{
		path: path, files: store.New(context.Background(), store.Settings{}, path).At(path),
		cache: keyindex.Cache{Dir: filepath.Join(path, "keys"), Budget: indexes}, lock: lockOfFork(path),
	}
	err = d.lock.Lock()
	if err != nil {
		d.remove()
		return nil, err
	}
	return d, nil
}

// removeAbandonedForks clears up after killed processes. What it cannot remove only takes up room.
func removeAbandonedForks(parent string, olderThan time.Duration) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || time.Since(info.ModTime()) < olderThan {
			continue
		}
		d := forkDirectory{path: filepath.Join(parent, entry.Name())}
		d.lock = lockOfFork(d.path)
		abandoned, _ := d.lock.TryLock()
		if abandoned {
			d.remove()
		}
	}
}

func (d *forkDirectory) remove() {
	_ = os.RemoveAll(d.path) // left over, it only takes up room until the next fork
	_ = d.lock.Close()
}

// tableLocation has new files go to the directory, and the table's be read where they are.
func (d *forkDirectory) home(of tableLocation) tableLocation {
	of.files, of.location = forkStore{Store: d.files, directory: d.path + "/", warehouse: of.files}, d.path
	return of
}

// forkStore is the local disk, but for reading files outside its directory.
type forkStore struct {
	store.Store
	directory string
	warehouse store.Store
}

func (s forkStore) holding(path string) store.Store {
	if strings.HasPrefix(path, s.directory) {
		return s.Store
	}
	return s.warehouse
}

func (s forkStore) Open(path string) (icebergio.File, error) { return s.holding(path).Open(path) }

func (s forkStore) OpenSized(path string, size int64) (icebergio.File, error) {
	return s.holding(path).OpenSized(path, size)
}
