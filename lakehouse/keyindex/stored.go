package keyindex

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"lakesync/lakehouse/cache"
)

// Indexes of more rows go to disk, where the next run finds them. They are
// mapped only while in use, so the system's page cache is their memory.
const residentRows = 1 << 15

// Budget is the memory and the disk space that indexes may take, across tables.
type Budget struct {
	memory atomic.Int64
	disk   *cache.Space
}

// NewBudget returns a budget of so many bytes of memory.
func NewBudget(memory int64, disk *cache.Space) *Budget {
	b := &Budget{disk: disk}
	b.memory.Store(memory)
	return b
}

// Cache holds the indexes of one table. Deleting its directory loses nothing.
type Cache struct {
	Dir    string
	Budget *Budget
}

// Keep removes the stored indexes whose names are not wanted.
func (c Cache) Keep(wanted func(name string) bool) {
	stored, _ := os.ReadDir(c.Dir) // what cannot be listed or removed only takes up room
	for _, file := range stored {
		if !wanted(file.Name()) {
			_ = os.Remove(filepath.Join(c.Dir, file.Name()))
		}
	}
}

// stored is the words of an index: in memory, in a file of the cache or, if neither has room, derived again for each use.
type stored struct {
	cache    Cache
	name     string
	rows     int64
	resident []uint64
	// verified is the file whose checksum this process has checked, and marked is when it last marked that as used.
	verified fs.FileInfo
	marked   time.Time
}

// encoding makes the words of an index, a segment at a time.
type encoding func(write func(segment []uint64) error) error

// Drop frees the index's memory and file.
func (x *stored) Drop() {
	if x.resident == nil {
		_ = os.Remove(x.path()) // it may never have been built
	}
	x.cache.Budget.memory.Add(8 * int64(len(x.resident)))
	x.resident = nil
}

// Release frees the index's memory, and leaves its file for a later index of that name.
func (x *stored) Release() {
	if x.resident != nil {
		x.Drop()
	}
}

func (x *stored) path() string { return filepath.Join(x.cache.Dir, x.name) }

// use delivers all of the index, some whole segments at a time. visit may use the index too.
func (x *stored) use(encode encoding, visit func(segments []uint64) error) error {
	isBuilt, err := x.useBuilt(visit)
	if isBuilt || err != nil {
		return err
	}
	return x.build(encode, visit)
}

// build is use for an index that is not built yet.
func (x *stored) build(encode encoding, visit func(segments []uint64) error) error {
	if x.rows > residentRows || x.cache.Budget.memory.Load() <= 0 {
		return x.store(encode, visit)
	}
	words := []uint64{}
	err := encode(func(segment []uint64) error {
		words = append(words, segment...)
		return nil
	})
	if err != nil {
		return err
	}
	x.keepInMemory(words)
	return visit(words)
}

// useBuilt is use for an index that is in memory or in a sound file, and reports whether it is.
func (x *stored) useBuilt(visit func(segments []uint64) error) (isBuilt bool, err error) {
	if x.resident != nil {
		return true, visit(x.resident)
	}
	file, err := mapFile(x.path(), x.verified)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errDamaged) {
		return false, nil
	} else if err != nil {
		return false, cacheError(err)
	}
	defer file.unmap()
	x.verified = file.info
	const markEvery = 10 * time.Second
	if time.Since(x.marked) > markEvery {
		cache.MarkUsed(x.path())
		x.marked = time.Now()
	}
	return true, visit(file.words)
}

func (x *stored) keepInMemory(words []uint64) {
	if x.resident == nil {
		x.resident = words
		x.cache.Budget.memory.Add(-8 * int64(len(words)))
	}
}

// store delivers the segments as they are made, so the caller gets them whether or not the disk takes them.
// If it does not take the first, the index stays in memory, provided that the budget has room for it.
func (x *stored) store(encode encoding, visit func(segments []uint64) error) error {
	out := &fileWriter{path: x.path(), space: x.cache.Budget.disk}
	defer out.discard()
	var held []uint64
	holds := true
	err := encode(func(segment []uint64) error {
		if err := out.write(segment); err != nil {
			return cacheError(err)
		}
		holds = holds && out.isRefused && 8*int64(len(held)+len(segment)) <= x.cache.Budget.memory.Load()
		if holds {
			held = append(held, segment...)
		} else {
			held = nil
		}
		return visit(segment)
	})
	if err != nil {
		return err
	}
	if held != nil {
		x.keepInMemory(slices.Clone(held)) // without the spare capacity
	}
	x.verified, x.marked = nil, time.Now()
	return cacheError(out.finish())
}

func cacheError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("key index cache; check --cache_dir: %w", err)
}
