package cdc

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
)

// spoolMemory is far above the usual transaction, and small enough to hold
// several prepared ones at once.
const spoolMemory = 4 << 20

// Scratch returns an empty file that goes when it is closed, or when the process ends.
type Scratch func() (ScratchFile, error)

// ScratchFile is a temporary file. Its errors say what the user can do.
type ScratchFile = interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
}

// Spill is where spools go when they outgrow their memory. It is safe for concurrent use.
type Spill struct {
	Scratch Scratch
	bytes   atomic.Int64
}

// Bytes returns what its spools have on disk.
func (s *Spill) Bytes() int64 { return s.bytes.Load() }

// NewSpool returns an empty spool.
func (s *Spill) NewSpool() *Spool { return &Spool{place: s} }

// Spool holds the records of a transaction until its outcome is known: in
// memory while they are few, then in a file. It is written, read once, and reset.
type Spool struct {
	place   *Spill
	file    ScratchFile
	spilled int64 // bytes in file, which precede tail
	tail    []byte

	reader *bufio.Reader // of file
	read   int64
	record []byte
}

// Len returns the size so far, which Truncate can return to.
func (s *Spool) Len() int64 { return s.spilled + int64(len(s.tail)) }

// Append adds a copy of a record.
func (s *Spool) Append(tag byte, record []byte) error {
	s.tail = binary.LittleEndian.AppendUint32(append(s.tail, tag), uint32(len(record)))
	if len(s.tail)+len(record) <= spoolMemory {
		s.tail = append(s.tail, record...)
		return nil
	}
	return s.flush(record)
}

// InMemory returns what it takes there.
func (s *Spool) InMemory() int { return cap(s.tail) }

// Evict moves all of it to disk.
func (s *Spool) Evict() error {
	err := s.flush(nil)
	s.tail = nil
	return err
}

func (s *Spool) flush(record []byte) error {
	if err := s.spill(s.tail, record); err != nil {
		return fmt.Errorf("spill a large transaction: %w", err)
	}
	s.tail = s.tail[:0]
	return nil
}

func (s *Spool) spill(parts ...[]byte) (err error) {
	if s.file == nil {
		if s.file, err = s.place.Scratch(); err != nil {
			return err
		}
	}
	for _, part := range parts {
		if _, err := s.file.WriteAt(part, s.spilled); err != nil {
			return err
		}
		s.setSpilled(s.spilled + int64(len(part)))
	}
	return nil
}

func (s *Spool) setSpilled(bytes int64) {
	if bytes != s.spilled {
		s.place.bytes.Add(bytes - s.spilled)
		s.spilled = bytes
	}
}

// Truncate drops what was appended since Len returned size.
func (s *Spool) Truncate(size int64) {
	s.setSpilled(min(s.spilled, size))
	s.tail = s.tail[:size-s.spilled]
}

// ReadEnd fills end with the last bytes of the last record, which has that many.
func (s *Spool) ReadEnd(end []byte) error {
	if len(s.tail) > 0 {
		copy(end, s.tail[len(s.tail)-len(end):])
	} else if _, err := s.file.ReadAt(end, s.spilled-int64(len(end))); err != nil {
		return fmt.Errorf("read a spilled transaction: %w", err)
	}
	return nil
}

// Drained reports whether Next has returned every record.
func (s *Spool) Drained() bool { return s.read == s.Len() }

// Next returns the next record, which is valid until the next call.
func (s *Spool) Next() (tag byte, record []byte, err error) {
	const headerSize = 5
	var header [headerSize]byte
	if s.read >= s.spilled {
		rest := s.tail[s.read-s.spilled:]
		tag, record = rest[0], rest[headerSize:][:binary.LittleEndian.Uint32(rest[1:])]
	} else {
		if s.reader == nil {
			s.reader = bufio.NewReaderSize(io.NewSectionReader(s.file, 0, s.spilled), 1<<20)
		}
		_, err = io.ReadFull(s.reader, header[:])
		if err == nil {
			size := int(binary.LittleEndian.Uint32(header[1:]))
			record = slices.Grow(s.record[:0], size)[:size]
			_, err = io.ReadFull(s.reader, record)
		}
		if err != nil {
			return 0, nil, fmt.Errorf("read a spilled transaction: %w", err)
		}
		tag = header[0]
		if len(record) <= spoolMemory { // a large one takes memory only for as long as the caller needs it
			s.record = record
		}
	}
	s.read += headerSize + int64(len(record))
	return tag, record, nil
}

// Reset empties the spool and gives up its file.
func (s *Spool) Reset() {
	if s.file != nil {
		_ = s.file.Close() // nothing in it is needed any more
	}
	s.setSpilled(0)
	*s = Spool{place: s.place, tail: s.tail[:0]}
}
