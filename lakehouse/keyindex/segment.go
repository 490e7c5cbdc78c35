package keyindex

import (
	"slices"
	"sort"

	"lakesync/lakehouse/radix"
)

// segmentRows bounds the memory that sorting takes, whatever a file's size.
const segmentRows = 1 << rowBits

// Entry is a key with the number of its row.
type Entry struct {
	Key
	Row uint32
}

// Sorted returns entries by key, and otherwise in the order that they have.
func Sorted(entries []Entry) []Entry {
	items := make([]radix.Item, len(entries))
	for i, e := range entries {
		items[i] = radix.Item{Prefix: e.Prefix, Place: int32(i)}
	}
	sorted := make([]Entry, len(entries))
	for i, item := range radix.Sort(items, func(a, b int32) int { return Compare(entries[a].Key, entries[b].Key) }) {
		sorted[i] = entries[item.Place]
	}
	return sorted
}

// segment is the sorted keys of consecutive rows, as a view of an index's words: the count, and then the lists below.
type segment struct {
	count    int
	prefixes packed
	rests    [2]packed
	rows     packed
}

// encodeSegment takes at least one key, and leaves the keys sorted.
func encodeSegment(keys []Key, firstRow uint32) []uint64 {
	numbers := make([]uint64, len(keys))
	for i := range numbers {
		numbers[i] = uint64(firstRow) + uint64(i)
	}
	if !slices.IsSortedFunc(keys, Compare) {
		entries := make([]Entry, len(keys))
		for i, key := range keys {
			entries[i] = Entry{key, uint32(numbers[i])}
		}
		for i, e := range Sorted(entries) {
			keys[i], numbers[i] = e.Key, uint64(e.Row)
		}
	}
	words := appendPacked([]uint64{uint64(len(keys))}, numbers, 1)

	for i := range keys {
		numbers[i] = keys[i].Prefix
	}
	last := len(keys) - 1
	words = appendPacked(words, numbers, (numbers[last]-numbers[0])/uint64(max(last, 1)))
	for half := range 2 {
		for i := range keys {
			numbers[i] = keys[i].Rest[half]
		}
		words = appendPacked(words, numbers, 0)
	}
	return words
}

func decodeSegment(words []uint64) (s *segment, rest []uint64) {
	s, rest = &segment{count: int(words[0])}, words[1:]
	for _, list := range []*packed{&s.rows, &s.prefixes, &s.rests[0], &s.rests[1]} {
		*list, rest = cutPacked(rest, s.count)
	}
	return s, rest
}

func (s *segment) key(i int) Key {
	return Key{s.prefixes.at(i), [2]uint64{s.rests[0].at(i), s.rests[1].at(i)}}
}

func (s *segment) row(i int) uint32 { return uint32(s.rows.at(i)) }

func (s *segment) span() Span { return Span{s.prefixes.at(0), s.prefixes.at(s.count - 1)} }

// seek returns the first place at or after from whose key is not below key. It
// gallops, so that a pass over sorted keys costs little whether they are few or many.
func (s *segment) seek(from int, key Key) int {
	reached := func(i int) bool {
		prefix := s.prefixes.at(i)
		return prefix > key.Prefix || prefix == key.Prefix && Compare(s.key(i), key) >= 0
	}
	step := 1
	for from+step <= s.count && !reached(from+step-1) {
		from, step = from+step, 2*step
	}
	return from + sort.Search(min(step, s.count-from), func(i int) bool { return reached(from + i) })
}

// findInSegments reports every row that has one of the sorted, distinct keys, with that key's place.
func findInSegments(words []uint64, keys []Key, found func(i int, row uint32)) {
	for len(words) > 0 {
		var s *segment
		s, words = decodeSegment(words)
		start, within := s.span().Within(keys)
		for i, at := 0, 0; i < len(within) && at < s.count; i++ {
			key := within[i]
			for at = s.seek(at, key); at < s.count && s.prefixes.at(at) == key.Prefix && s.key(at) == key; at++ {
				found(start+i, s.row(at))
			}
			// Each of thousands of partitions may have few keys from all over the range, and is not to cost a pass over all that are sought.
			if len(within) > 8*s.count && at < s.count {
				next := s.prefixes.at(at)
				i += sort.Search(len(within)-i-1, func(n int) bool { return within[i+1+n].Prefix >= next })
			}
		}
	}
}

// scanSegments delivers the entries in span, a sorted batch for each segment that has some.
func scanSegments(words []uint64, span Span, visit func([]Entry) error) error {
	for len(words) > 0 {
		var s *segment
		s, words = decodeSegment(words)
		var entries []Entry
		for i := s.seek(0, Key{Prefix: span.Low}); i < s.count && s.prefixes.at(i) <= span.High; i++ {
			entries = append(entries, Entry{s.key(i), s.row(i)})
		}
		if len(entries) == 0 {
			continue
		}
		if err := visit(entries); err != nil {
			return err
		}
	}
	return nil
}
