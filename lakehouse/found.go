package lakehouse

import (
	"slices"
	"unsafe"

	"lakesync/lakehouse/keyindex"
)

// foundRows is where Lookup has found some keys since the last Flush. A row that was looked up is mostly
// changed next, and its file then needs no key index. That is only for layouts in which a key has one live row.
type foundRows []foundRow

type foundRow struct {
	key  keyindex.Key
	file *dataFile
	row  uint32
}

// mostFoundRows bounds the memory. Beside the changes to more rows, building key indexes costs little.
const mostFoundRows = 1 << 18

func (r foundRows) size() int64 { return int64(cap(r)) * int64(unsafe.Sizeof(foundRow{})) }

// markDeleted marks the found rows that have one of the sorted, distinct keys as dead, and returns the other keys.
func (r *foundRows) markDeleted(keys []keyindex.Key) []keyindex.Key {
	if len(*r) == 0 {
		return keys
	}
	found := *r
	entries := make([]keyindex.Entry, len(found))
	for i, f := range found {
		entries[i] = keyindex.Entry{Key: f.key, Row: uint32(i)}
	}
	entries = keyindex.Sorted(entries)
	others := keys[:0]
	for _, key := range keys {
		deleted := false
		for ; len(entries) > 0 && keyindex.Compare(entries[0].Key, key) <= 0; entries = entries[1:] {
			f := &found[entries[0].Row]
			if f.key != key {
				continue
			}
			if !f.file.dead.Contains(f.row) {
				f.file.markDeleted(f.row)
				deleted = true
			}
			f.file = nil
		}
		if !deleted {
			others = append(others, key)
		}
	}
	*r = slices.DeleteFunc(found, func(f foundRow) bool { return f.file == nil })
	return others
}
