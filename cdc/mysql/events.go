package mysql

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"

	"lakesync/cdc"
	"lakesync/cdc/mysql/wire"
)

// event is one binlog event. Its body is valid until the next is read.
type event struct {
	kind    replication.EventType
	seconds uint32
	// origin is the id of the server that first logged it.
	origin uint32
	flags  uint16
	body   []byte
}

// eventStream checks events, unpacks compressed transactions, and keeps track
// of the place in the binlog.
type eventStream struct {
	dump *wire.Dump
	// at is the end of the latest event.
	at       place
	expected place // the start, as it was saved
	nextFile place // announced, and not yet begun
	checksum bool

	inflater *zstd.Decoder
	payload  bool // whether inflater is inside a compressed transaction
	inner    bytes.Buffer
}

// noReplica is the id under which the binlog is read only up to its end.
const noReplica = 0

// openEvents reads the binlog after from, as the replica of that id.
func (s *Source) openEvents(ctx context.Context, from position, replica uint32) (*eventStream, error) {
	request, err := s.dumpFrom(ctx, from)
	if err != nil {
		return nil, err
	}
	if replica != noReplica {
		request.ServerID, request.Heartbeat = replica, s.cfg.Heartbeat
		request.Brief = replica != s.cfg.ServerID
	}
	stream := &eventStream{at: place{Server: s.identity()}}
	if request.File != "" {
		stream.expected = from.place
	}
	if stream.dump, err = s.pool.OpenDump(ctx, request); err != nil {
		return nil, err
	}
	return stream, nil
}

func (s *eventStream) close() {
	s.dump.Close()
	if s.inflater != nil {
		s.inflater.Close()
	}
}

func splitEvent(raw []byte) (e event, size, end uint32) {
	le := binary.LittleEndian
	e = event{seconds: le.Uint32(raw), kind: replication.EventType(raw[4]), origin: le.Uint32(raw[5:]), flags: le.Uint16(raw[17:]), body: raw[replication.EventHeaderSize:]}
	return e, le.Uint32(raw[9:]), le.Uint32(raw[13:])
}

func (s *eventStream) next() (event, error) {
	if s.payload {
		e, err := s.nextInner()
		s.payload = err == nil
		if !errors.Is(err, io.EOF) {
			return e, err
		}
		return event{kind: replication.IGNORABLE_EVENT}, nil // the caller may not want to wait for the server
	}
	raw, err := s.dump.Event()
	if wire.Code(err) == mysql.ER_MASTER_FATAL_ERROR_READING_BINLOG {
		return event{}, fmt.Errorf("%w: the binlog was purged or reset, or is another server's: %w", cdc.ErrPositionLost, err)
	} else if err != nil {
		return event{}, err
	}
	if len(raw) < replication.EventHeaderSize {
		return event{}, wire.ErrMalformed
	}
	e, _, end := splitEvent(raw)
	if e.kind == replication.FORMAT_DESCRIPTION_EVENT {
		err = s.beginFile(e)
	} else if s.checksum {
		e.body, err = verify(raw)
	}
	if err != nil {
		return e, fmt.Errorf("binlog event after %s: %w", position{place: s.at}, err)
	}

	switch e.kind {
	case replication.ROTATE_EVENT:
		in := wire.Cursor{Rest: e.body}
		s.nextFile = place{Server: s.at.Server, Offset: in.Uint(8), File: string(in.Rest)}
		return e, in.Err()
	case replication.TRANSACTION_PAYLOAD_EVENT:
		err = s.openPayload(e.body)
	case replication.HEARTBEAT_EVENT:
		if string(e.body) != s.at.File || uint64(end) < s.at.Offset {
			return e, nil
		}
	default:
	}
	s.advance(end)
	return e, err
}

// advance moves to an event's end, of which the header has the low 32 bits. It
// has none for an event that the server made up, or MariaDB 11.4 wrote in bulk.
func (s *eventStream) advance(end uint32) {
	if end != 0 {
		s.at.Offset += uint64(end - uint32(s.at.Offset))
	}
}

func verify(raw []byte) (body []byte, err error) {
	end := len(raw) - replication.BinlogChecksumLength
	if end < replication.EventHeaderSize || crc32.ChecksumIEEE(raw[:end]) != binary.LittleEndian.Uint32(raw[end:]) {
		return nil, fmt.Errorf("%w: wrong checksum", wire.ErrMalformed)
	}
	return raw[replication.EventHeaderSize:end], nil
}

// beginFile takes the format description, which heads every file and every dump.
func (s *eventStream) beginFile(e event) error {
	const crc32Algorithm = 1
	algorithmAt := len(e.body) - replication.BinlogChecksumLength - 1
	if algorithmAt < 0 {
		return wire.ErrMalformed
	}
	s.checksum = e.body[algorithmAt] == crc32Algorithm
	s.at, s.at.Created = s.nextFile, e.seconds
	if want := s.expected; want.File == s.at.File && want.Created != 0 && want.Created != s.at.Created {
		return fmt.Errorf("%w: the binlog was reset, and %s is now another file", cdc.ErrPositionLost, want.File)
	}
	return nil
}

func (s *eventStream) openPayload(body []byte) (err error) {
	const endOfFields, compressionField, zstdCompression = 0, 2, 0
	in := wire.Cursor{Rest: body}
	for field := in.Length(); field != endOfFields; field = in.Length() {
		value := wire.Cursor{Rest: in.Bytes(in.Length())}
		if field == compressionField && value.Length() != zstdCompression {
			return fmt.Errorf("the transaction after %s is compressed in an unknown way; lakesync reads only zstd", position{place: s.at})
		}
	}
	if s.inflater == nil {
		if s.inflater, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1)); err != nil {
			return err
		}
	}
	s.payload = true
	return s.inflater.Reset(bytes.NewReader(in.Rest))
}

// nextInner inflates one event, so that a large transaction is never whole in memory.
func (s *eventStream) nextInner() (event, error) {
	var header [replication.EventHeaderSize]byte
	if _, err := io.ReadFull(s.inflater, header[:]); err != nil {
		return event{}, err
	}
	e, size, _ := splitEvent(header[:])
	s.inner.Reset()
	if _, err := io.CopyN(&s.inner, s.inflater, int64(size)-replication.EventHeaderSize); err != nil {
		return e, fmt.Errorf("%w: a compressed transaction is cut short", wire.ErrMalformed)
	}
	e.body = s.inner.Bytes()
	return e, nil
}
