package keyindex

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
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

// Source delivers keys in row order, a batch at a time.
type Source func(add func(keys []Key) error) error

// Index maps keys to the rows that its Source delivers. One goroutine uses it at a time.
type Index struct {
	cache    Cache
	name     string
	rows     int64
	source   Source
	resident []uint64
	verified bool // the stored form, by this process
}

// Index returns the index that has this name for good. It does no work yet.
func (c Cache) Index(name string, rows int64, source Source) *Index {
	return &Index{cache: c, name: name, rows: rows, source: source}
}

// Find reports every row that has one of the sorted, distinct keys, with that key's place.
func (x *Index) Find(keys []Key, found func(i int, row uint32)) error {
	return x.segments(func(s segment) error {
		s.find(keys, found)
		return nil
	})
}

// Scan delivers the entries in span, in sorted batches of bounded size.
func (x *Index) Scan(span Span, visit func([]Entry) error) error {
	return x.segments(func(s segment) error {
		if entries := s.entries(span); len(entries) > 0 {
			return visit(entries)
		}
		return nil
	})
}

// Drop frees the index's memory and file.
func (x *Index) Drop() {
	if x.resident == nil {
		_ = os.Remove(x.path()) // it may never have been built
	}
	x.cache.Budget.left.Add(8 * int64(len(x.resident)))
	x.resident = nil
}

func (x *Index) path() string { return filepath.Join(x.cache.Dir, x.name) }

func (x *Index) segments(visit func(segment) error) error {
	words, release, err := x.open()
	if err != nil {
		return err
	}
	defer release()
	for len(words) > 0 {
		var s segment
		s, words = decodeSegment(words)
		if err := visit(s); err != nil {
			return err
		}
	}
	return nil
}

func (x *Index) open() (words []uint64, release func(), err error) {
	if x.resident == nil {
		words, release, err = x.mapStored()
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errDamaged) {
			return words, release, err
		}
		if err = x.build(); err != nil {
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

func (x *Index) mapStored() (words []uint64, release func(), err error) {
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

func (x *Index) build() error {
	if x.rows > residentRows || x.cache.Budget.left.Load() <= 0 {
		return x.store()
	}
	words := []uint64{}
	err := x.encode(func(segment []uint64) error {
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
func (x *Index) store() error {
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
	if err = x.encode(write); err == nil {
		err = write([]uint64{formatMark | uint64(checksum)})
	}
	return errors.Join(err, cacheError(file.Close()))
}

func (x *Index) encode(write func(segment []uint64) error) error {
	pending := make([]Key, 0, min(x.rows, segmentRows))
	var firstRow uint32
	flush := func() error {
		segment := encodeSegment(pending, firstRow)
		firstRow, pending = firstRow+uint32(len(pending)), pending[:0]
		return write(segment)
	}
	err := x.source(func(keys []Key) error {
		for part := range slices.Chunk(keys, segmentRows) {
			if len(pending)+len(part) > segmentRows {
				if err := flush(); err != nil {
					return err
				}
			}
			pending = append(pending, part...)
		}
		return nil
	})
	if err != nil || len(pending) == 0 {
		return err
	}
	return flush()
}
