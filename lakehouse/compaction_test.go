package lakehouse

import (
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"

	"lakesync/integration/testseed"
	"lakesync/schema"
)

// sizedFile is as much of a data file as the choice of a merge looks at.
type sizedFile struct {
	iceberg.DataFile
	kind string
	rows int64
}

// As in the benchmark's orders.
const rowBytes, footerBytes = 90, 2500

func (f sizedFile) FilePath() string     { return f.kind + "-" }
func (f sizedFile) Count() int64         { return f.rows }
func (f sizedFile) FileSizeBytes() int64 { return footerBytes + rowBytes*f.rows }

func fileOf(kind string, rows int) *dataFile {
	return &dataFile{entry: &entry{file: sizedFile{kind: kind, rows: int64(rows)}}, dead: roaring.New()}
}

func TestCompactionRewritesAtMostSixBytesForEachThatChanges(t *testing.T) {
	const rows, commits, updates = 1_000_000, 10_000, 100
	type place struct {
		file *dataFile
		row  uint32
	}
	var files []*dataFile
	places, keysOf := make([]place, rows), map[*dataFile][]int{}
	write := func(kind string, keys []int) *dataFile {
		f := fileOf(kind, len(keys))
		for row, key := range keys {
			if old := places[key]; old.file != nil && kind == changeFile {
				old.file.markDeleted(old.row)
			}
			places[key] = place{f, uint32(row)}
		}
		files, keysOf[f] = append(files, f), keys
		return f
	}
	random := testseed.Rand(t, 1)
	for keys := range slices.Chunk(random.Perm(rows), rows/4) {
		write(copyFile, keys)
	}

	var rewritten int64
	var mostFiles int
	for range commits {
		keys := make([]int, updates)
		for i := range keys {
			keys[i] = random.IntN(rows)
		}
		write(changeFile, keys)
		mostFiles = max(mostFiles, len(files))
		due := storage{}.dueForMerging(slices.Clone(files), schema.Upsert, false)
		var live []int
		for _, f := range due {
			for row, key := range keysOf[f] {
				if !f.dead.Contains(uint32(row)) {
					live = append(live, key)
				}
			}
			delete(keysOf, f)
		}
		if due != nil {
			files = slices.DeleteFunc(files, func(f *dataFile) bool { return keysOf[f] == nil })
			rewritten += write(mergedFile, live).entry.file.FileSizeBytes()
		}
	}
	perByte := float64(rewritten) / (commits * updates * rowBytes)
	t.Logf("%.1f bytes for each, and at most %d files", perByte, mostFiles)
	assert.LessOrEqual(t, perByte, 6.0)
	assert.LessOrEqual(t, mostFiles, 40)
}

func TestTheFilesOfACopyAreMergedOnlyIfTheyAreManyAndVerySmall(t *testing.T) {
	isDue := func(count, megabytes int) bool {
		var files []*dataFile
		for range count {
			files = append(files, fileOf(copyFile, megabytes<<20/rowBytes))
		}
		return storage{}.dueForMerging(files, schema.Upsert, false) != nil
	}
	assert.False(t, isDue(500, 8))
	assert.False(t, isDue(39, 1))
	assert.True(t, isDue(40, 1))
}
