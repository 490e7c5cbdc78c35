package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"
)

const (
	packetHeaderSize = 4
	readBufferSize   = 256 << 10
)

func payloadSize(header []byte) int {
	return int(binary.LittleEndian.Uint32(header)) & mysql.MaxPayloadLen
}

func (c *Conn) command(code byte, arguments []byte) error {
	if c.packets == nil {
		c.packets = bufio.NewReaderSize(c.client.Conn.Conn, readBufferSize)
	}
	c.client.ResetSequence()
	return c.client.WritePacket(append([]byte{0, 0, 0, 0, code}, arguments...))
}

// packet returns the next payload, which is not empty, and valid until the next call.
func (c *Conn) packet() ([]byte, error) {
	header, err := c.packets.Peek(packetHeaderSize)
	if err != nil {
		return nil, err
	}
	var payload []byte
	if size := packetHeaderSize + payloadSize(header); size <= readBufferSize {
		whole, err := c.packets.Peek(size)
		if err != nil {
			return nil, err
		}
		_, _ = c.packets.Discard(size) // peeked, so it cannot fail
		payload, c.large = whole[packetHeaderSize:], nil
	} else if payload, err = c.largePacket(size - packetHeaderSize); err != nil {
		return nil, err
	}
	switch {
	case len(payload) == 0:
		return nil, mysql.ErrMalformPacket
	case payload[0] == mysql.ERR_HEADER:
		return nil, c.client.HandleErrorPacket(slices.Clone(payload))
	}
	return payload, nil
}

// largePacket reads a payload that does not fit the read buffer.
func (c *Conn) largePacket(size int) ([]byte, error) {
	if size == mysql.MaxPayloadLen {
		c.large = nil
		return c.splitPacket()
	}
	_, _ = c.packets.Discard(packetHeaderSize) // peeked, so it cannot fail
	c.large = slices.Grow(c.large[:0], size)[:size]
	_, err := io.ReadFull(c.packets, c.large)
	return c.large, err
}

// splitPacket joins the parts of a payload of 16 MiB or more. The connection keeps none of it, so the caller decides how long it takes memory.
func (c *Conn) splitPacket() ([]byte, error) {
	var expected int
	if c.beforeSplit != nil {
		start, err := c.packets.Peek(readBufferSize)
		if err != nil {
			return nil, err
		}
		expected = c.beforeSplit(start[packetHeaderSize:])
	}
	var full [][]byte
	last := make([]byte, 0, expected)
	for size := mysql.MaxPayloadLen; size == mysql.MaxPayloadLen; {
		var header [packetHeaderSize]byte
		if _, err := io.ReadFull(c.packets, header[:]); err != nil {
			return nil, err
		}
		size = payloadSize(header[:])
		if len(last)+size > cap(last) {
			full, last = append(full, last), make([]byte, 0, size)
		}
		last = last[:len(last)+size]
		if _, err := io.ReadFull(c.packets, last[len(last)-size:]); err != nil {
			return nil, err
		}
	}
	if full == nil {
		return last, nil
	}
	return slices.Concat(append(full, last)...), nil
}

// ErrMalformed means that a packet or event is not what its format allows.
var ErrMalformed = errors.New("malformed data from the server")

// Cursor reads fields from a buffer. Past the end it yields zeros, and Err says so.
type Cursor struct {
	Rest    []byte
	overrun bool
}

// Err reports whether a read went past the end.
func (c *Cursor) Err() error {
	if c.overrun {
		return ErrMalformed
	}
	return nil
}

// Bytes returns the next n bytes. They are nil only past the end.
func (c *Cursor) Bytes(n int) []byte {
	if uint(n) > uint(len(c.Rest)) {
		c.Rest, c.overrun = nil, true
		return nil
	}
	taken := c.Rest[:n:n]
	c.Rest = c.Rest[n:]
	return taken
}

// Uint reads a little-endian integer of n bytes.
func (c *Cursor) Uint(n int) uint64 {
	var v uint64
	for i, b := range c.Bytes(n) {
		v |= uint64(b) << (8 * i)
	}
	return v
}

// Length reads a length-encoded integer.
func (c *Cursor) Length() int {
	switch first := int(c.Uint(1)); first {
	case 0xFC:
		return int(c.Uint(2))
	case 0xFD:
		return int(c.Uint(3))
	case 0xFE:
		return int(c.Uint(8))
	default:
		return first
	}
}
