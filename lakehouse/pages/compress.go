package pages

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/parquet/compress"
	kcompress "github.com/klauspost/compress"
	"github.com/klauspost/compress/huff0"
)

// FastestZstd is twice as fast as zstd's default level, for files a few percent larger.
const FastestZstd = 1

// Compression is a codec and its level.
type Compression struct {
	Codec compress.Compression
	Level int
}

// compressor compresses the pages of one chunk.
type compressor struct {
	Compression
	codec             compress.Codec
	sampled, literals bool
}

func (c Compression) newCompressor() (compressor, error) {
	codec, err := compress.GetCodec(c.Codec)
	return compressor{Compression: c, codec: codec}, err
}

// Searching for repeats is most of zstd's time. In ids, hashes, times and short
// texts it finds little that Huffman coding alone would not. At the fastest level
// such chunks skip the search: their pages are ordinary zstd frames that have
// only literals (RFC 8878, section 3.1).
func (c *compressor) append(out, page []byte) []byte {
	const (
		sampleBytes = 16 << 10
		// A search that would save less than this part of the page is not made.
		worthSearching = 0.15
	)
	if c.Compression == (Compression{compress.Codecs.Zstd, FastestZstd}) && !c.sampled && len(page) >= 4*sampleBytes {
		sample := page[len(page)/2:][:sampleBytes]
		searched := len(c.search(out, sample)) - len(out)
		c.sampled, c.literals = true, float64(searched) > (1-worthSearching)*float64(kcompress.ShannonEntropyBits(sample)/8)
	}
	if c.literals {
		return appendLiteralFrame(out, page)
	}
	return c.search(out, page)
}

func (c *compressor) search(out, page []byte) []byte {
	out = slices.Grow(out, int(c.codec.CompressBound(int64(len(page)))))
	return append(out, c.codec.EncodeLevel(out[len(out):], page, c.Level)...)
}

var huffmanScratch = sync.Pool{New: func() any { return &huff0.Scratch{Reuse: huff0.ReusePolicyNone} }}

func appendLiteralFrame(frame, content []byte) []byte {
	const (
		magic                     = 0xFD2FB528
		oneSegmentWithSize        = 0xA0
		blockBytes                = 127 << 10 // under the format's 128 KiB
		rawBlock, compressedBlock = 0, 2
		huffmanInFourStreams      = 2 | 3<<2 // and with sizes of 18 bits
		literalsHeaderBytes       = 5
		noSequences               = 0
	)
	le := binary.LittleEndian
	frame = slices.Grow(frame, len(content)+len(content)/1000+32) // so that a large page is not copied as it grows
	appendBits := func(v uint64, bytes int) { frame = le.AppendUint64(frame, v)[:len(frame)+bytes] }
	frame = le.AppendUint32(append(le.AppendUint32(frame, magic), oneSegmentWithSize), uint32(len(content)))

	scratch := huffmanScratch.Get().(*huff0.Scratch)
	defer huffmanScratch.Put(scratch)
	left := len(content)
	for block := range slices.Chunk(content, blockBytes) {
		var last uint64
		left -= len(block)
		if left == 0 {
			last = 1
		}
		coded, _, err := huff0.Compress4X(block, scratch)
		size := literalsHeaderBytes + len(coded) + 1
		// Too short, or not compressible this way. No block may be larger than its frame's content.
		if err != nil || size >= len(block) {
			appendBits(last|rawBlock<<1|uint64(len(block))<<3, 3)
			frame = append(frame, block...)
			continue
		}
		appendBits(last|compressedBlock<<1|uint64(size)<<3, 3)
		appendBits(huffmanInFourStreams|uint64(len(block))<<4|uint64(len(coded))<<22, literalsHeaderBytes)
		frame = append(append(frame, coded...), noSequences)
	}
	return frame
}
