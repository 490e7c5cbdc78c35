package verify

import (
	"fmt"
	"sync"
	"unsafe"

	"lakesync/lakehouse/cache"
	"lakesync/lakehouse/keyindex"
)

// rowID is a key of one of a comparison's tables.
type rowID struct {
	key   keyindex.Key
	table uint32
}

func (id rowID) hash() uint64 {
	return mix(mix(mix(uint64(id.table), id.key.Prefix), id.key.Rest[0]), id.key.Rest[1])
}

// entry stands for a row.
type entry struct {
	key keyindex.Key
	// table and route are places: in the comparison, and in that table.
	table, route uint32
	digest       uint64
	// fixed is a digest of the fields that no cascade updates.
	fixed uint32
	note  uint32 // whose meaning is its side's
}

func (e entry) id() rowID { return rowID{e.key, e.table} }

// side is where a row was seen. The sides are compared in this order.
type side int

const (
	lakeSide side = iota
	logSide
	sourceSide
	// cascadeSide has what cascades did after low to the rows of tables with a key.
	cascadeSide
	sides
)

const (
	partitions = 256
	pageLength = 256
)

// hashSpill brings the entries of each key together. It deals them onto partitions by a hash, and keeps
// the full pages in a file. Unlike a merge, that needs no order that the source and the lake agree on.
type hashSpill struct {
	mu         sync.Mutex
	file       *cache.Scratch
	pages      uint32
	partitions [partitions][sides]partition
}

type partition struct {
	pages []uint32
	open  []entry
}

func newHashSpill(cacheDir string) (*hashSpill, error) {
	file, err := cache.NewScratch(cacheDir)
	return &hashSpill{file: file}, err
}

func (l *hashSpill) close() { _ = l.file.Close() } // nothing in it is needed any more

const pageBytes = pageLength * int64(unsafe.Sizeof(entry{}))

func bytesOf(page []entry) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(page))), pageBytes)
}

// add is safe for concurrent use.
func (l *hashSpill) add(from side, entries []entry) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range entries {
		s := &l.partitions[e.id().hash()%partitions][from]
		s.open = append(s.open, e)
		if len(s.open) < pageLength {
			continue
		}
		if _, err := l.file.WriteAt(bytesOf(s.open), int64(l.pages)*pageBytes); err != nil {
			s.open = s.open[:0]
			return fmt.Errorf("note the rows; --cache_dir needs %d bytes for each: %w", 2*pageBytes/pageLength, err)
		}
		s.pages, s.open, l.pages = append(s.pages, l.pages), s.open[:0], l.pages+1
	}
	return nil
}

// length returns the entries of the longest side of a partition.
func (l *hashSpill) length(number int) (n int) {
	for _, s := range l.partitions[number] {
		n = max(n, len(s.pages)*pageLength+len(s.open))
	}
	return n
}

// read delivers one side of a partition, in the order in which it was added.
func (l *hashSpill) read(number int, from side, visit func([]entry)) error {
	s, page := &l.partitions[number][from], make([]entry, pageLength)
	for _, place := range s.pages {
		if _, err := l.file.ReadAt(bytesOf(page), int64(place)*pageBytes); err != nil {
			return fmt.Errorf("read the notes of the rows; check --cache_dir: %w", err)
		}
		visit(page)
	}
	visit(s.open)
	return nil
}
