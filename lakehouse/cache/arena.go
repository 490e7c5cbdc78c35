package cache

import (
	"io"
	"sync"
)

// arenaFileBytes is where an Arena starts a new file, so that the room of closed extents is freed in time.
const arenaFileBytes = 256 << 20

// Arena deals out scratch space. Any number of extents share a few descriptors. It is safe for concurrent use.
type Arena struct {
	mu      sync.Mutex
	current *arenaFile
}

type arenaFile struct {
	*Scratch
	dealt   int64
	extents int
}

// Extent is scratch space of a fixed size.
type Extent struct {
	arena        *Arena
	file         *arenaFile
	offset, size int64
}

// Reserve returns an extent in the cache directory, which has to be closed.
func (a *Arena) Reserve(cacheDir string, size int64) (*Extent, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.current == nil || a.current.dealt >= arenaFileBytes {
		file, err := NewScratch(cacheDir)
		if err != nil {
			return nil, err
		}
		a.current = &arenaFile{Scratch: file}
	}
	e := &Extent{arena: a, file: a.current, offset: a.current.dealt, size: size}
	a.current.dealt += size
	a.current.extents++
	return e, nil
}

// Writer writes from the extent's start. The caller has to keep within the size.
func (e *Extent) Writer() io.Writer { return io.NewOffsetWriter(e.file, e.offset) }

// Reader reads from the extent's start.
func (e *Extent) Reader() io.Reader { return io.NewSectionReader(e.file, e.offset, e.size) }

// Close gives the extent up. A second call does nothing.
func (e *Extent) Close() {
	a := e.arena
	a.mu.Lock()
	defer a.mu.Unlock()
	file := e.file
	if file == nil {
		return
	}
	e.file = nil
	file.extents--
	if file.extents > 0 {
		return
	}
	_ = file.Close() // nothing in it is needed any more
	if a.current == file {
		a.current = nil
	}
}
