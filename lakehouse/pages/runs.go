package pages

import (
	"encoding/binary"
	"math"
	"slices"
)

// appendRuns appends numbers of width bits in Parquet's mix of repeats and packed groups of eight.
func appendRuns(out []byte, numbers []uint32, width int) []byte {
	const worthRepeating, mostPacked = 64, 63 * 8 // the second as Java's writer has it
	for len(numbers) > 0 {
		n := 1
		for n < len(numbers) && numbers[n] == numbers[0] {
			n++
		}
		if n >= worthRepeating || n == len(numbers) {
			out = binary.AppendUvarint(out, uint64(n)<<1)
			out = binary.LittleEndian.AppendUint32(out, numbers[0])[:len(out)+(width+7)/8]
		} else {
			n = min(mostPacked, len(numbers))
			groups := (n + 7) / 8
			out = binary.AppendUvarint(out, uint64(groups)<<1|1)
			end := len(out) + groups*width
			out = appendPacked(out, numbers[:n], width)
			out = append(out, make([]byte, end-len(out))...)
		}
		numbers = numbers[n:]
	}
	return out
}

// appendPacked appends the low width bits of each number, the lowest first.
func appendPacked[T byte | uint32](out []byte, numbers []T, width int) []byte {
	var pending uint64
	var used int
	for _, number := range numbers {
		pending, used = pending|uint64(number)<<used, used+width
		if used >= 32 {
			out, pending, used = binary.LittleEndian.AppendUint32(out, uint32(pending)), pending>>32, used-32
		}
	}
	return binary.LittleEndian.AppendUint32(out, uint32(pending))[:len(out)+(used+7)/8]
}

// decodeRuns is the inverse of appendRuns, for so many numbers.
func decodeRuns(numbers []uint32, runs []byte, width, count int) ([]uint32, error) {
	numbers = slices.Grow(numbers[:0], count)[:count]
	for rest := numbers; len(rest) > 0; {
		header, skip := binary.Uvarint(runs)
		if skip <= 0 || header > math.MaxUint32 || width > 32 {
			return nil, errDamaged
		}
		runs = runs[skip:]
		isPacked, n, size := header&1 == 1, int(header>>1), (width+7)/8
		if isPacked {
			n, size = n*8, n*width
		}
		if size > len(runs) {
			return nil, errDamaged
		}
		n = min(n, len(rest))
		if isPacked {
			unpack(rest[:n], runs, width)
		} else {
			var word [4]byte
			copy(word[:], runs[:size])
			for i := range n {
				rest[i] = binary.LittleEndian.Uint32(word[:])
			}
		}
		rest, runs = rest[n:], runs[size:]
	}
	return numbers, nil
}

// unpack is the inverse of appendPacked.
func unpack[T byte | uint32](numbers []T, packed []byte, width int) {
	var pending uint64
	var held, next int
	for i := range numbers {
		for ; held < width; held += 8 {
			pending |= uint64(packed[next]) << held
			next++
		}
		numbers[i] = T(pending & (1<<width - 1))
		pending, held = pending>>width, held-width
	}
}
