// Package store reads and writes the files of a lake: on a local disk, in an
// object store or in HDFS. A path is a whole location, as in Iceberg's metadata.
package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	icebergio "github.com/apache/iceberg-go/io"
)

// ErrUnavailable marks the failure of a server that may yet recover.
var ErrUnavailable = errors.New("unavailable")

// Unavailable marks err, and leaves its text as it is.
func Unavailable(err error) error { return marked{err, ErrUnavailable} }

type marked struct{ cause, mark error }

func (m marked) Error() string   { return m.cause.Error() }
func (m marked) Unwrap() []error { return []error{m.cause, m.mark} }

// Store is one kind of storage. It is safe for concurrent use. A missing file
// is fs.ErrNotExist, and a missing directory is an empty one.
type Store interface {
	// Open is for a file that is read from end to end.
	Open(path string) (icebergio.File, error)
	// OpenSized is for a file of which only parts may be read.
	OpenSized(path string, size int64) (icebergio.File, error)
	Stat(path string) (Entry, error)
	ReadDir(dir string) ([]Entry, error)
	// Walk returns the files under a directory, at any depth.
	Walk(dir string) ([]Entry, error)

	// Create and WriteFile are for a name that nobody knows of yet.
	Create(path string) (Writer, error)
	WriteFile(path string, content []byte) error
	// Publish makes a file appear whole. fs.ErrExist means that another was there first.
	Publish(path string, content []byte) error
	// Replace changes a file in one step, after making durable what was published beside it.
	Replace(path string, content []byte) error
	Remove(path string) error
}

// Writer is a new file, which is durable once closed.
type Writer interface {
	io.WriteCloser
	// Abort leaves no file, even after Close.
	Abort()
}

// Entry is a file or a directory.
type Entry struct {
	Path  string
	IsDir bool
	// Modified is given by Walk and Stat, and Size by Walk.
	Modified time.Time
	Size     int64
	// Tag, given by Stat, tells a file from others that have had its path.
	Tag string
}

func entryOf(path string, info fs.FileInfo) Entry {
	return Entry{Path: path, IsDir: info.IsDir(), Modified: info.ModTime(), Size: info.Size(), Tag: fmt.Sprint(info.ModTime().UnixNano(), " ", info.Size())}
}

// Stores opens each kind of storage when it is first used.
type Stores struct {
	settings Settings
	disk     disk
	hdfs     *clusters
	objects  objects
}

// New returns the stores of a lake, which owns the local directories from root down.
func New(ctx context.Context, settings Settings, root string) *Stores {
	return &Stores{settings: settings, disk: newDisk(ctx, root), hdfs: newClusters(settings.HDFS), objects: newObjects(settings)}
}

// At returns the store of a location.
func (s *Stores) At(location string) Store {
	switch KindOf(location) {
	case Local:
		return s.disk
	case HDFS:
		return s.hdfs
	default:
		return s.objects
	}
}

// Vended is At with the credentials that a catalog hands out, which it is asked for before each request.
func (s *Stores) Vended(location string, ask func() (Vended, error)) Store {
	if !KindOf(location).IsObjects() {
		return s.At(location)
	}
	return s.objects.vended(ask)
}

// Qualify spells a location out in full, so that it means the same to every reader.
func (s *Stores) Qualify(location string) (string, error) {
	switch l := parse(location); l.kind() {
	case Local:
		return "file://" + l.path, nil
	case HDFS:
		return s.hdfs.qualify(l)
	default:
		return location, nil
	}
}

// Close ends all connections.
func (s *Stores) Close() {
	s.hdfs.close()
	s.objects.close()
}

// ReadFile returns the whole of a file.
func ReadFile(from Store, path string) ([]byte, error) {
	file, err := from.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

func writeFile(to Store, path string, content []byte) error {
	file, err := to.Create(path)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}

// walk is Walk for a store that has real directories.
func walk(s Store, dir string) (files []Entry, err error) {
	entries, err := s.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir {
			below, failure := walk(s, entry.Path)
			files, err = append(files, below...), errors.Join(err, failure)
		} else {
			files = append(files, entry)
		}
	}
	return files, err
}
