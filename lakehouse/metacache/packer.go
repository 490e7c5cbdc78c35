package metacache

import (
	"math/bits"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// packer compresses JSON, and finds a place for it until it is garbage. It is safe for concurrent use.
type packer struct {
	encoder *zstd.Encoder
	decoder *zstd.Decoder
	scratch func() (*os.File, error)

	mu sync.Mutex
	// room is what is left of the budget of memory.
	room int64
	// file is divided into slots whose sizes are powers of two, up to end. free has the offsets of the unused ones, by their size.
	file *os.File
	end  int64
	free map[int64][]int64
}

// packed is compressed JSON, in memory or else in a slot of the scratch file.
type packed struct {
	content []byte
	slot    slot
}

// slot is the place of so many bytes.
type slot struct{ offset, bytes int64 }

func (s slot) size() int64 { return 1 << bits.Len64(uint64(s.bytes)) }

func newPacker(budget int64, scratch func() (*os.File, error)) *packer {
	// One snapshot is much like the one before, so a small window will do. Both fail only for wrong options.
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<17))
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true))
	return &packer{encoder: encoder, decoder: decoder, scratch: scratch, room: budget, free: map[int64][]int64{}}
}

func (p *packer) pack(encoded []byte) *packed {
	content := p.encoder.EncodeAll(encoded, nil)
	bytes := int64(len(content))

	p.mu.Lock()
	defer p.mu.Unlock()
	if bytes > p.room {
		if s, err := p.spill(content); err == nil { // on a full disk it takes memory after all
			spilled := &packed{slot: s}
			runtime.AddCleanup(spilled, p.freeSlot, s)
			return spilled
		}
	}
	p.room -= bytes
	resident := &packed{content: slices.Clone(content)} // without the encoder's spare capacity
	runtime.AddCleanup(resident, p.freeMemory, bytes)
	return resident
}

func (p *packer) spill(content []byte) (s slot, err error) {
	if p.file == nil {
		if p.file, err = p.scratch(); err != nil {
			return s, err
		}
	}
	s.bytes = int64(len(content))
	free := p.free[s.size()]
	if len(free) == 0 {
		free = append(free, p.end)
		p.free[s.size()], p.end = free, p.end+s.size()
	}
	s.offset = free[len(free)-1]
	if _, err := p.file.WriteAt(content, s.offset); err != nil {
		return s, err
	}
	p.free[s.size()] = free[:len(free)-1]
	return s, nil
}

func (p *packer) freeSlot(s slot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free[s.size()] = append(p.free[s.size()], s.offset)
}

func (p *packer) freeMemory(bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.room += bytes
}

// unpack checks the frame's checksum, so a damaged file never passes for metadata.
func (p *packer) unpack(from *packed) ([]byte, error) {
	content := from.content
	if content == nil {
		content = make([]byte, from.slot.bytes)
		_, err := p.file.ReadAt(content, from.slot.offset)
		runtime.KeepAlive(from) // or its slot could be given to another during the read
		if err != nil {
			return nil, err
		}
	}
	return p.decoder.DecodeAll(content, nil)
}
