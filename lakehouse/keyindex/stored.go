package keyindex

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"golang.org/x/sys/unix"
)

// Indexes of more rows go to disk, where the next run finds them. They are
// mapped only while in use, so the system's page cache is their memory.
const residentRows = 1 << 15

// Budget is the memory that small indexes may take, across tables.
type Budget struct{ left atomic.Int64 }

// NewBudget returns a budget of so many bytes.
func NewBudget(bytes int64) *Budget {
	b := &Budget{}
	b.left.Store(bytes)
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

// stored is the words of an index, in memory or in a file of the cache.
type stored struct {
	cache    Cache
	name     string
	rows     int64
	resident []uint64
	verified bool // the file, by this process
}

// encoding makes the words of an index, a segment at a time.
type encoding func(write func(segment []uint64) error) error

// Drop frees the index's memory and file.
func (x *stored) Drop() {
	if x.resident == nil {
		_ = os.Remove(x.path()) // it may never have been built
	}
	x.cache.Budget.left.Add(8 * int64(len(x.resident)))
	x.resident = nil
}

func (x *stored) path() string { return filepath.Join(x.cache.Dir, x.name) }

func (x *stored) open(encode encoding) (words []uint64, release func(), err error) {
	if x.resident == nil {
		words, release, err = x.mapStored()
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errDamaged) {
			return words, release, err
		}
		if err = x.build(encode); err != nil {
			return nil, nil, err
		}
	}
	if x.resident == nil {
		return x.mapStored()
	}
	return x.resident, func() {}, nil
}

var (
	errDamaged = errors.New("a cached key index is damaged")
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// The last word of a stored index is its checksum under this format's number.
const formatMark = 1 << 32

func (x *stored) mapStored() (words []uint64, release func(), err error) {
	file, err := os.Open(x.path())
	if err != nil {
		return nil, nil, cacheError(err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, nil, cacheError(err)
	}
	if info.Size() == 0 || info.Size()%8 != 0 {
		return nil, nil, errDamaged
	}
	data, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, nil, cacheError(err)
	}
	release = func() { _ = unix.Munmap(data) } // fails only for a range that was never mapped
	words = arrow.GetData[uint64](data)
	words, mark := words[:len(words)-1], words[len(words)-1]
	if !x.verified && mark != formatMark|uint64(crc32.Checksum(arrow.GetBytes(words), castagnoli)) {
		release()
		return nil, nil, errDamaged
	}
	x.verified = true
	return words, release, nil
}

func cacheError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("key index cache; check --cache_dir: %w", err)
}

func (x *stored) build(encode encoding) error {
	if x.rows > residentRows || x.cache.Budget.left.Load() <= 0 {
		return x.store(encode)
	}
	words := []uint64{}
	err := encode(func(segment []uint64) error {
		words = append(words, segment...)
		return nil
	})
	if err == nil {
		x.resident = words
		x.cache.Budget.left.Add(-8 * int64(len(words)))
	}
	return err
}

// store needs neither a sync nor a rename: a file cut short fails its checksum.
func (x *stored) store(encode encoding) error {
	x.verified = false
	if err := os.MkdirAll(x.cache.Dir, 0o700); err != nil {
		return cacheError(err)
	}
	_ = os.Remove(x.path()) // truncating it in place would crash whoever has it mapped
	file, err := os.Create(x.path())
	if err != nil {
		return cacheError(err)
	}
	var checksum uint32
	write := func(words []uint64) error {
		checksum = crc32.Update(checksum, castagnoli, arrow.GetBytes(words))
		_, err := file.Write(arrow.GetBytes(words))
		return cacheError(err)
	}
	err = encode(write)
	if err == nil {
		err = write([]uint64{formatMark | uint64(checksum)})
	}
	return errors.Join(err, cacheError(file.Close()))
}
