// Package cache shares out the room in the cache directory. Indexes and fetched files only save time, so they keep
// within a limit and give way to everything else. Scratch files hold what does not fit in memory, and have no limit.
package cache

import (
	"io"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Space is the room for indexes and fetched files. It is safe for concurrent use.
//
// Processes may share a directory without a lock, since an index can be removed at any time. Each counts the
// directory again when it has added a sixteenth of the limit, so each can exceed the limit by that much.
type Space struct {
	dir   string
	limit int64
	log   *slog.Logger
	// warning is of a full disk.
	warning rate.Sometimes

	mu sync.Mutex
	// counted is what the indexes took at the last count, and added what this process has stored since.
	counted, added int64
	isCounted      bool
	// reserved is for the files that are being written, and those that have no name.
	reserved int64
}

// NewSpace returns that of a directory, which need not exist yet.
func NewSpace(dir string, limit int64, log *slog.Logger) *Space {
	return &Space{dir: dir, limit: limit, log: log, warning: rate.Sometimes{Interval: time.Hour}}
}

// Dir returns the cache directory.
func (s *Space) Dir() string { return s.dir }

// File is a Scratch for the packages that do not import this one.
type File = interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
}

// Scratch is NewScratch in the cache directory.
func (s *Space) Scratch() (File, error) {
	file, err := NewScratch(s.dir)
	if err != nil {
		return nil, err
	}
	return file, nil
}

// Reserve makes room for so many bytes, if it can. Release or Store has to follow a success.
func (s *Space) Reserve(bytes int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if bytes > s.limit-s.reserved {
		return false
	}
	most, missing := s.limit-s.reserved-bytes, missingOnDisk(s.dir, bytes)
	if !s.isCounted || s.added > s.limit/16 || s.counted+s.added > most || missing > 0 {
		indexes := s.count()
		excess := s.counted - most
		if missing <= s.counted { // else the indexes would go for nothing
			excess = max(excess, missing)
		}
		s.counted -= indexes.evict(excess)
	}
	if missing > 0 && missingOnDisk(s.dir, bytes) > 0 {
		s.WarnOfFullDisk()
		return false
	}
	s.reserved += bytes
	return true
}

// Release gives back reserved bytes.
func (s *Space) Release(bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reserved -= bytes
}

// Store notes that reserved bytes have become an index, which may be evicted from now on.
func (s *Space) Store(bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reserved -= bytes
	s.added += wholeBlocks(bytes)
}

// KeepHeadroom evicts indexes if the disk is nearly full. It precedes the writing of a file that may be on the same disk.
func (s *Space) KeepHeadroom() {
	if missing := missingOnDisk(s.dir, 0); missing > 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		indexes := s.count()
		s.counted -= indexes.evict(missing)
	}
}

// WarnOfFullDisk tells the user, once an hour, why the job is slow.
func (s *Space) WarnOfFullDisk() {
	s.warning.Do(func() {
		s.log.Warn("the cache's disk is full, so the lake is read more often; free some room, or pass another --cache_dir", "directory", s.dir)
	})
}

// count looks at the directory, which other processes may have changed.
func (s *Space) count() indexList {
	indexes := listIndexes(s.dir)
	s.counted, s.added, s.isCounted = indexes.bytes(), 0, true
	return indexes
}
