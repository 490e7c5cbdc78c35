package verify

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"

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
	cacheDir string
	// level is the byte of the hash that it goes by.
	level int

	mu         sync.Mutex
	file       *cache.Scratch
	blocks     uint32
	packed     []uint32
	partitions [partitions][sides]partition
}

type partition struct {
	// pages has the block at which each begins.
	pages []uint32
	open  []entry
}

// blockBytes is the unit of the file. It lets four bytes address a terabyte.
const blockBytes = 256

func newHashSpill(cacheDir string) (*hashSpill, error) {
	file, err := cache.NewScratch(cacheDir)
	return &hashSpill{cacheDir: cacheDir, file: file}, err
}

func (l *hashSpill) close() { _ = l.file.Close() } // nothing in it is needed any more

// add is safe for concurrent use.
func (l *hashSpill) add(from side, entries []entry) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range entries {
		s := &l.partitions[byte(e.id().hash()>>(8*l.level))][from]
		s.open = append(s.open, e)
		if len(s.open) < pageLength {
			continue
		}
		l.packed, s.open = pack(l.packed[:0], s.open), s.open[:0]
		page := arrow.GetBytes(l.packed)
		end := int64(l.blocks) + int64(len(page)+blockBytes-1)/blockBytes
		if end > math.MaxUint32 {
			return errors.New("the verification's scratch file has reached a terabyte; verify fewer tables at a time")
		}
		if _, err := l.file.WriteAt(page, int64(l.blocks)*blockBytes); err != nil {
			return fmt.Errorf("write the verification's scratch file; --cache_dir needs 30 to 100 bytes for each row: %w", err)
		}
		s.pages, l.blocks = append(s.pages, l.blocks), uint32(end)
	}
	return nil
}

// split deals one partition onto those of another spill, which has to be closed.
func (l *hashSpill) split(number int) (*hashSpill, error) {
	finer, err := newHashSpill(l.cacheDir)
	if err != nil {
		return nil, err
	}
	finer.level = l.level + 1
	for from := range sides {
		if err := l.read(number, from, func(entries []entry) error { return finer.add(from, entries) }); err != nil {
			finer.close()
			return nil, err
		}
	}
	return finer, nil
}

// length returns the entries of the longest side of a partition.
func (l *hashSpill) length(number int) (n int) {
	for _, s := range l.partitions[number] {
		n = max(n, len(s.pages)*pageLength+len(s.open))
	}
	return n
}

// read delivers one side of a partition, in the order in which it was added.
func (l *hashSpill) read(number int, from side, visit func([]entry) error) error {
	s := &l.partitions[number][from]
	if len(s.pages) == 0 {
		return visit(s.open)
	}
	packed, page := make([]uint32, mostPackedWords), make([]entry, pageLength)
	for _, block := range s.pages {
		n, err := l.file.ReadAt(arrow.GetBytes(packed), int64(block)*blockBytes)
		if !unpack(page, packed[:n/4]) { // the file may end before the longest page would
			return fmt.Errorf("read the verification's scratch file; check --cache_dir: %w", cmp.Or(err, io.ErrUnexpectedEOF))
		}
		if err := visit(page); err != nil {
			return err
		}
	}
	return visit(s.open)
}
