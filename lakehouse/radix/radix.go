// Package radix sorts by a number that settles most comparisons.
package radix

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// Item stands for the thing at some place.
type Item struct {
	Prefix uint64
	Place  int32
}

// PrefixOf returns a number that sorts as the first eight bytes do.
func PrefixOf(bytes []byte) uint64 {
	var first [8]byte
	copy(first[:], bytes)
	return binary.BigEndian.Uint64(first[:])
}

// Sort orders items by prefix, then by compare, which takes places, and then by place.
// It may return another slice.
func Sort(items []Item, compare func(a, b int32) int) []Item {
	if !slices.IsSortedFunc(items, func(a, b Item) int { return cmp.Compare(a.Prefix, b.Prefix) }) {
		items = byPrefix(items)
	}
	for start, end := 0, 1; start < len(items); end++ {
		if end == len(items) || items[end].Prefix != items[start].Prefix {
			if end-start > 1 {
				slices.SortFunc(items[start:end], func(a, b Item) int { return cmp.Or(compare(a.Place, b.Place), cmp.Compare(a.Place, b.Place)) })
			}
			start = end
		}
	}
	return items
}

// byPrefix makes one pass for each byte in which prefixes differ, the lowest first.
func byPrefix(items []Item) []Item {
	var differing uint64
	for _, item := range items {
		differing |= item.Prefix ^ items[0].Prefix
	}
	other := make([]Item, len(items))
	for shift := 0; shift < 64; shift += 8 {
		if byte(differing>>shift) == 0 {
			continue
		}
		var starts [256]int
		for _, item := range items {
			starts[byte(item.Prefix>>shift)]++
		}
		sum := 0
		for digit, count := range starts {
			starts[digit], sum = sum, sum+count
		}
		for _, item := range items {
			digit := byte(item.Prefix >> shift)
			other[starts[digit]] = item
			starts[digit]++
		}
		items, other = other, items
	}
	return items
}
