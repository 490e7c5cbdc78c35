package keyindex

import (
	"math/bits"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

// Hash spreads keys evenly. It is the same in every process, since stored indexes depend on it.
type Hash uint32

// Hash returns the key's hash.
func (k Key) Hash() Hash {
	mixed := k.Prefix
	if k.Rest != [2]uint64{} {
		mixed = mix(mix(mixed)^k.Rest[0]) ^ k.Rest[1]
	}
	return hashOf(mixed)
}

func hashOf(v uint64) Hash { return Hash(mix(v) >> 32) }

// mix is the finaliser of SplitMix64, without the step that only changes the low bits.
func mix(v uint64) uint64 {
	v = (v ^ v>>30) * 0xbf58476d1ce4e5b9
	return (v ^ v>>27) * 0x94d049bb133111eb
}

// HashIndex tells which rows may have a key. It takes five bytes a row whatever the key, and needs no sort.
// It names a row that has another key about once in 3,000 look-ups, so its user has to check the rows.
// One goroutine uses it at a time.
type HashIndex struct{ stored }

// ColumnSource delivers the key columns in row order, a batch at a time.
type ColumnSource func(add func(columns []arrow.Array) error) error

// HashIndex returns the index that has this name for good. It does no work yet.
func (c Cache) HashIndex(name string, rows int64) *HashIndex {
	return &HashIndex{stored{cache: c, name: name, rows: rows}}
}

// Find reports the rows that may have one of the hashes, some perhaps twice. It asks source if the index has to be built.
func (x *HashIndex) Find(source ColumnSource, hashes []Hash, found func(row uint32)) error {
	var firstRow uint32
	encode := func(write func([]uint64) error) error { return encodeHashes(source, write) }
	return x.use(encode, func(words []uint64) error {
		for ; len(words) > 0; firstRow += segmentRows {
			s := hashSegmentAt(words)
			words = words[hashSegmentWords(len(s.entries)):]
			for _, h := range hashes {
				bucket := h >> s.shift
				for _, entry := range s.entries[s.starts[bucket]:s.starts[bucket+1]] {
					if entry>>rowBits == uint32(h)<<rowBits>>rowBits {
						found(firstRow + entry%segmentRows)
					}
				}
			}
		}
		return nil
	})
}

// rowBits number the rows of a segment.
const rowBits = 18

// hashSegment is a view of an index's words: the number of rows, then starts and entries.
// A row's bucket is the high bits of its hash. Its entry is the low bits, followed by the row's number.
type hashSegment struct {
	shift           int
	starts, entries []uint32
}

// bucketBits gives buckets of four to eight rows.
func bucketBits(rows int) int { return max(bits.Len(uint(rows-1))-3, 0) }

func hashSegmentWords(rows int) int { return 1 + (1<<bucketBits(rows)+1+rows+1)/2 }

func hashSegmentAt(words []uint64) hashSegment {
	rows := int(words[0])
	numbers, starts := arrow.GetData[uint32](arrow.GetBytes(words[1:])), 1<<bucketBits(rows)+1
	return hashSegment{shift: 32 - bucketBits(rows), starts: numbers[:starts], entries: numbers[starts : starts+rows]}
}

// hashScratch is the memory for encoding one segment.
type hashScratch struct {
	keys   []Key
	hashes []Hash
	words  []uint64
}

var spareHashScratch = sync.Pool{New: func() any { return &hashScratch{} }}

func encodeHashes(source ColumnSource, write func(segment []uint64) error) error {
	scratch := spareHashScratch.Get().(*hashScratch)
	defer spareHashScratch.Put(scratch)
	scratch.hashes = scratch.hashes[:0]
	err := source(func(columns []arrow.Array) error {
		scratch.add(columns)
		for len(scratch.hashes) >= segmentRows {
			err := write(scratch.takeSegment())
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil || len(scratch.hashes) == 0 {
		return err
	}
	return write(scratch.takeSegment())
}

// add has a short cut for one integer without NULLs, which most foreign keys are.
func (h *hashScratch) add(columns []arrow.Array) {
	if len(columns) == 1 && columns[0].NullN() == 0 {
		switch c := columns[0].(type) {
		case *array.Int32:
			h.hashes = appendIntegerHashes(h.hashes, c.Values())
			return
		case *array.Int64:
			h.hashes = appendIntegerHashes(h.hashes, c.Values())
			return
		}
	}
	h.keys = Append(h.keys[:0], columns)
	for _, key := range h.keys {
		h.hashes = append(h.hashes, key.Hash())
	}
}

func appendIntegerHashes[T int32 | int64](hashes []Hash, values []T) []Hash {
	hashes = slices.Grow(hashes, len(values))[:len(hashes)+len(values)]
	added := hashes[len(hashes)-len(values):]
	for i, v := range values {
		added[i] = hashOf(IntegerPrefix(int64(v)))
	}
	return hashes
}

// takeSegment deals the first rows into their buckets. The result lasts until the next call.
func (h *hashScratch) takeSegment() []uint64 {
	hashes := h.hashes[:min(len(h.hashes), segmentRows)]
	size := hashSegmentWords(len(hashes))
	h.words = slices.Grow(h.words[:0], size)[:size]
	clear(h.words)
	h.words[0] = uint64(len(hashes))
	s := hashSegmentAt(h.words)
	for _, hash := range hashes {
		s.starts[hash>>s.shift]++
	}
	for bucket := 1; bucket < len(s.starts); bucket++ {
		s.starts[bucket] += s.starts[bucket-1]
	}
	for row, hash := range slices.Backward(hashes) {
		bucket := hash >> s.shift
		s.starts[bucket]--
		s.entries[s.starts[bucket]] = uint32(hash)<<rowBits | uint32(row)
	}
	h.hashes = slices.Delete(h.hashes, 0, len(hashes))
	return h.words
}
