package verify

import (
	"slices"
	"unsafe"
)

// A page of entries is stored as columns of 32-bit words, and a column whose words are all equal as one. With one table
// and an integer key that leaves three columns of twelve. The first word has a bit for each column that varies.

const (
	entryWords      = int(unsafe.Sizeof(entry{}) / 4)
	mostPackedWords = 1 + entryWords*pageLength
)

func wordsOf(page []entry) [][entryWords]uint32 {
	return unsafe.Slice((*[entryWords]uint32)(unsafe.Pointer(unsafe.SliceData(page))), len(page))
}

func pack(packed []uint32, page []entry) []uint32 {
	rows := wordsOf(page)
	packed = append(slices.Grow(packed, mostPackedWords), 0)
	for column, first := range rows[0] {
		words, differing := packed[len(packed):][:len(rows)], uint32(0)
		for row := range rows {
			words[row] = rows[row][column]
			differing |= words[row] ^ first
		}
		if differing == 0 {
			packed = packed[:len(packed)+1]
		} else {
			packed = packed[:len(packed)+len(rows)]
			packed[0] |= 1 << column
		}
	}
	return packed
}

// unpack fills a page, and reports whether there were words enough. It ignores any beyond those.
func unpack(page []entry, packed []uint32) bool {
	if len(packed) == 0 {
		return false
	}
	rows, varying, rest := wordsOf(page), packed[0], packed[1:]
	for column := range entryWords {
		step := int(varying >> column & 1)
		length := 1 + step*(len(rows)-1)
		if len(rest) < length {
			return false
		}
		for row := range rows {
			rows[row][column] = rest[row*step]
		}
		rest = rest[length:]
	}
	return true
}
