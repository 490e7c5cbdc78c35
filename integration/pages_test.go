package integration

import (
	"bytes"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
	"lakesync/lakehouse/pages"
	"lakesync/lakehouse/pool"
)

// PyArrow has the reference implementation of zstd, which is stricter than Go's.
func TestPyArrowReadsALastPageOfAnySize(t *testing.T) {
	t.Parallel()
	random, shape := rand.New(rand.NewPCG(*seed, 0)), arrow.NewSchema([]arrow.Field{{Name: "c", Type: arrow.BinaryTypes.String}}, nil)
	batchOf := func(size, alphabet int) (arrow.RecordBatch, int64) {
		text, column := make([]byte, size), array.NewStringBuilder(memory.DefaultAllocator)
		for i := range text {
			text[i] = byte(random.IntN(alphabet))
		}
		column.Append(string(text))
		return array.NewRecordBatch(shape, []arrow.Array{column.NewArray()}, 1), int64(crc32.ChecksumIEEE(text))
	}
	var file bytes.Buffer
	w := must(pages.NewWriter(&file, shape, pages.Compression{Codec: compress.Codecs.Zstd, Level: pages.FastestZstd}, pool.Pool{}))
	// A full page without repeats has its chunk take the frames that we make ourselves.
	full, ofFull := batchOf(256<<10, 64)
	var checksum int64
	for size := range 100 {
		for _, last := range [][2]int{{size, 4}, {size, 16}, {3 * size, 64}, {127<<10 - 50 + size, 128}} {
			batch, ofLast := batchOf(last[0], last[1])
			require.NoError(t, w.WriteRowGroup(full, batch))
			checksum += ofFull + ofLast
		}
	}
	must(w.Finish())
	path := filepath.Join(t.TempDir(), "pages.parquet")
	require.NoError(t, os.WriteFile(path, file.Bytes(), 0o600))
	read, err := reader.Read(rig.Scan{Location: path, Mode: rig.FileChecksum})
	require.NoError(t, err)
	assert.EqualValues(t, checksum, read.Checksum)
}
