package cache

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// indexPatterns match the indexes of targets, of replicas and of forks. They are narrow,
// since --cache_dir may name a directory that has the user's own files too.
var indexPatterns = []string{"keys/" + tableDigest + "/*", "replicas/*/*/keys/" + tableDigest + "/*", "forks/[0-9]*/keys/*-*"}

var tableDigest = strings.Repeat("[0-9a-f]", 32)

// PartialPrefix begins the name of an index that is still being written. Its room is reserved, so it is not counted again.
const PartialPrefix = "partial-"

// abandonedAfter is the age at which a partial index is taken for that of a killed process.
const abandonedAfter = 10 * time.Minute

// MarkUsed puts an index last in the order of eviction. That order is by modification time, so it outlasts the process.
func MarkUsed(path string) {
	now := time.Now()
	_ = os.Chtimes(path, now, now) // at worst the index is evicted early
}

type index struct {
	path  string
	bytes int64
	used  time.Time
}

type indexList []index

// listIndexes passes over what it cannot read, which it could not remove either.
func listIndexes(dir string) (indexes indexList) {
	for _, pattern := range indexPatterns {
		names, _ := fs.Glob(os.DirFS(dir), pattern) // fails only for a malformed pattern
		for _, name := range names {
			path := filepath.Join(dir, name)
			info, err := os.Lstat(path)
			if err != nil || !info.Mode().IsRegular() {
				continue
			}
			if !strings.HasPrefix(info.Name(), PartialPrefix) || time.Since(info.ModTime()) > abandonedAfter {
				indexes = append(indexes, index{path, wholeBlocks(info.Size()), info.ModTime()})
			}
		}
	}
	return indexes
}

func (l indexList) bytes() (sum int64) {
	for _, x := range l {
		sum += x.bytes
	}
	return sum
}

// evict removes at least so many bytes, if there are that many, beginning with the least recently used.
// It takes an eighth of all if that is more, so that a full cache is not listed again for each new index.
func (l indexList) evict(bytes int64) (freed int64) {
	if bytes <= 0 {
		return 0
	}
	bytes = max(bytes, l.bytes()/8)
	slices.SortFunc(l, func(a, b index) int { return a.used.Compare(b.used) })
	for _, x := range l {
		if freed >= bytes {
			break
		}
		// A process that has the file mapped can go on reading it.
		if os.Remove(x.path) == nil {
			freed += x.bytes
			_ = os.Remove(filepath.Dir(x.path)) // fails unless this was its last file
		}
	}
	return freed
}
