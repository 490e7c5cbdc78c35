package keyindex

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
)

// packed is a list of numbers, each stored as its distance from a straight line, in as few bytes as the largest
// distance needs. So keys that count up evenly take no room, and nor does a part that all keys have in common.
// The arithmetic wraps around, which makes it exact for any numbers.
type packed struct {
	base, slope, mask uint64
	width             int
	// shift is the number of low bits that are zero in every distance.
	shift uint8
	data  []byte
}

// A list's words are its base, its slope, its width with its shift, and then its data.
const packedHeaderWords = 3

// packedDataWords leaves room to read the last number as a whole word.
func packedDataWords(count, width int) int { return (count*width+7)/8 + 1 }

// appendPacked takes at least one number.
func appendPacked(words, numbers []uint64, slope uint64) []uint64 {
	var low, high, anySet int64
	for i, n := range numbers {
		distance := int64(n - numbers[0] - slope*uint64(i))
		low, high, anySet = min(low, distance), max(high, distance), anySet|distance
	}
	base, shift := numbers[0]+uint64(low), bits.TrailingZeros64(uint64(anySet))%64
	width := (bits.Len64(uint64(high-low)>>shift) + 7) / 8

	start, size := len(words)+packedHeaderWords, packedDataWords(len(numbers), width)
	words = append(slices.Grow(words, packedHeaderWords+size), base, slope, uint64(width<<8|shift))[:start+size]
	clear(words[start:])
	if data := arrow.GetBytes(words[start:]); width > 0 {
		for i, n := range numbers {
			binary.LittleEndian.PutUint64(data[i*width:], (n-base-slope*uint64(i))>>shift)
		}
	}
	return words
}

func cutPacked(words []uint64, count int) (p packed, rest []uint64) {
	p = packed{base: words[0], slope: words[1], width: int(words[2] >> 8), shift: uint8(words[2])}
	end := packedHeaderWords + packedDataWords(count, p.width)
	p.mask, p.data = 1<<(8*p.width)-1, arrow.GetBytes(words[packedHeaderWords:end])
	return p, words[end:]
}

func (p *packed) at(i int) uint64 {
	return p.base + p.slope*uint64(i) + (binary.LittleEndian.Uint64(p.data[i*p.width:])&p.mask)<<(p.shift%64)
}
