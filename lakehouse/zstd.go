package lakehouse

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/parquet/compress"
	kcompress "github.com/klauspost/compress"
	"github.com/klauspost/compress/huff0"
)

// Searching for repeats is most of zstd's time, and half of a copy's. In pages
// of ids, hashes, times and short texts it finds little that Huffman coding
// alone would not. At the lowest level such pages skip the search, and become
// ordinary zstd frames that have only literals (RFC 8878, section 3.1).
type hastyZstd struct{ arrowCodec }

// arrowCodec is all that arrow-go asks of a codec.
type arrowCodec interface {
	compress.Codec
	compress.StreamingCodec
	compress.ErrorCodec
}

func init() {
	builtIn, err := compress.GetCodec(compress.Codecs.Zstd)
	if err != nil {
		panic(err)
	}
	compress.RegisterCodec(compress.Codecs.Zstd, hastyZstd{builtIn.(arrowCodec)})
}

const (
	pageSampleBytes = 16 << 10
	// A search that would save less than this part of the page is not made.
	worthSearching = 0.15
)

func (z hastyZstd) EncodeLevel(dst, page []byte, level int) []byte {
	if level == defaultCompressionLevel && len(page) >= 4*pageSampleBytes {
		sample := page[len(page)/2:][:pageSampleBytes]
		searched := z.arrowCodec.EncodeLevel(dst, sample, level)
		if float64(len(searched)) > (1-worthSearching)*float64(kcompress.ShannonEntropyBits(sample)/8) {
			return appendLiteralFrame(dst[:0], page)
		}
	}
	return z.arrowCodec.EncodeLevel(dst, page, level)
}

var huffmanScratch = sync.Pool{New: func() any { return &huff0.Scratch{Reuse: huff0.ReusePolicyNone} }}

func appendLiteralFrame(frame, content []byte) []byte {
	const (
		magic                     = 0xFD2FB528
		oneSegmentWithSize        = 0xA0
		blockBytes                = 127 << 10 // with its headers, under the format's 128 KiB
		rawBlock, compressedBlock = 0, 2
		huffmanInFourStreams      = 2 | 3<<2 // and with sizes of 18 bits
		literalsHeaderBytes       = 5
		noSequences               = 0
	)
	le := binary.LittleEndian
	appendBits := func(v uint64, bytes int) { frame = le.AppendUint64(frame, v)[:len(frame)+bytes] }
	frame = le.AppendUint32(append(le.AppendUint32(frame, magic), oneSegmentWithSize), uint32(len(content)))

	scratch := huffmanScratch.Get().(*huff0.Scratch)
	defer huffmanScratch.Put(scratch)
	left := len(content)
	for block := range slices.Chunk(content, blockBytes) {
		var last uint64
		if left -= len(block); left == 0 {
			last = 1
		}
		coded, _, err := huff0.Compress4X(block, scratch)
		if err != nil { // too short, or not compressible this way
			appendBits(last|rawBlock<<1|uint64(len(block))<<3, 3)
			frame = append(frame, block...)
			continue
		}
		appendBits(last|compressedBlock<<1|uint64(literalsHeaderBytes+len(coded)+1)<<3, 3)
		appendBits(huffmanInFourStreams|uint64(len(block))<<4|uint64(len(coded))<<22, literalsHeaderBytes)
		frame = append(append(frame, coded...), noSequences)
	}
	return frame
}
