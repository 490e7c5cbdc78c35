package cache

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// blockBytes is the unit in which a scratch file overflows into memory.
const blockBytes = 64 << 10

// overflowBytes is the memory that all scratch files of the process have taken.
var overflowBytes atomic.Int64

// mostOverflowBytes is a quarter of the heap's limit. By default that holds a part of an upload for each of eight workers.
func mostOverflowBytes() int64 { return min(debug.SetMemoryLimit(-1)/4, 1<<30) }

// Scratch is a temporary file. On a full disk it first takes the room of indexes, then some memory, and only then fails.
// It is safe for concurrent use.
type Scratch struct {
	dir string

	mu sync.RWMutex
	// file is nil if the disk had no room even for an empty one. noFile is that error.
	file   *os.File
	noFile error
	// overflow has the blocks that are in memory, by their numbers. The file's bytes in their places do not count.
	overflow map[int64]*[blockBytes]byte
	size     int64
}

// NewScratch returns an empty file in the cache directory. It has to be closed.
func NewScratch(dir string) (*Scratch, error) {
	s := &Scratch{dir: dir, overflow: map[int64]*[blockBytes]byte{}}
	s.noFile = insist(dir, func() (err error) {
		s.file, err = Unnamed(dir)
		return err
	})
	if s.noFile != nil && !IsFull(s.noFile) {
		return nil, fmt.Errorf("check --cache_dir: %w", s.noFile)
	}
	return s, nil
}

// HasOverflowed reports whether some of the file is in memory.
func (s *Scratch) HasOverflowed() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.overflow) > 0
}

// WriteAt implements io.WriterAt.
func (s *Scratch) WriteAt(p []byte, offset int64) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.write(p, offset)
	if IsFull(err) {
		return 0, fmt.Errorf("no room for scratch files in %s, with all indexes evicted; free some, or pass another --cache_dir: %w", s.dir, err)
	} else if err != nil {
		return 0, fmt.Errorf("check --cache_dir: %w", err)
	}
	s.size = max(s.size, offset+int64(len(p)))
	return len(p), nil
}

func (s *Scratch) write(p []byte, offset int64) error {
	if len(s.overflow) == 0 {
		if err := s.writeFile(p, offset); !IsFull(err) {
			return err
		}
	}
	return eachBlock(p, offset, s.writeBlock)
}

func (s *Scratch) writeFile(p []byte, offset int64) error {
	if s.file == nil {
		return s.noFile
	}
	return insist(s.dir, func() error {
		_, err := writeAt(s.file, p, offset)
		return err
	})
}

// writeBlock takes bytes that lie within one block.
func (s *Scratch) writeBlock(p []byte, offset int64) error {
	number := offset / blockBytes
	if s.overflow[number] == nil {
		full := s.writeFile(p, offset)
		if !IsFull(full) {
			return full
		}
		block := new([blockBytes]byte)
		if err := s.readFile(block[:], number*blockBytes); err != nil {
			return err
		}
		if overflowBytes.Add(blockBytes) > mostOverflowBytes() {
			overflowBytes.Add(-blockBytes)
			return full
		}
		s.overflow[number] = block
	}
	copy(s.overflow[number][offset%blockBytes:], p)
	return nil
}

// ReadAt implements io.ReaderAt.
func (s *Scratch) ReadAt(p []byte, offset int64) (n int, err error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	n = int(min(int64(len(p)), max(s.size-offset, 0)))
	if len(s.overflow) == 0 {
		err = s.readFile(p[:n], offset)
	} else {
		err = eachBlock(p[:n], offset, s.readBlock)
	}
	if err != nil {
		return 0, fmt.Errorf("check --cache_dir: %w", err)
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (s *Scratch) readBlock(p []byte, offset int64) error {
	block := s.overflow[offset/blockBytes]
	if block == nil {
		return s.readFile(p, offset)
	}
	copy(p, block[offset%blockBytes:])
	return nil
}

// readFile gives zeros for what lies beyond the file's end, as for any hole.
func (s *Scratch) readFile(p []byte, offset int64) (err error) {
	n := 0
	if s.file != nil {
		n, err = s.file.ReadAt(p, offset)
	}
	clear(p[n:])
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// eachBlock cuts the bytes at an offset where blocks end.
func eachBlock(p []byte, offset int64, do func(part []byte, offset int64) error) error {
	for len(p) > 0 {
		n := min(int64(len(p)), blockBytes-offset%blockBytes)
		if err := do(p[:n], offset); err != nil {
			return err
		}
		p, offset = p[n:], offset+n
	}
	return nil
}

// Close frees the file's room and memory. Its bytes can no longer be read.
func (s *Scratch) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	overflowBytes.Add(-int64(len(s.overflow)) * blockBytes)
	file := s.file
	s.file, s.noFile, s.overflow, s.size = nil, os.ErrClosed, nil, 0
	if file == nil {
		return nil
	}
	return file.Close()
}
