package pages

import (
	"bytes"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
)

func TestLiteralFramesAreZstd(t *testing.T) {
	decoder, err := zstd.NewReader(nil)
	require.NoError(t, err)
	defer decoder.Close()
	random := testseed.Rand(t, 0)
	for _, size := range []int{1, 5, 300, 127<<10 - 1, 127 << 10, 127<<10 + 1, 127<<10 + 11, 1 << 20} {
		for _, alphabet := range []int{1, 2, 16, 200, 256} {
			content := make([]byte, size)
			for i := range content {
				content[i] = byte(random.IntN(alphabet))
			}
			decoded, err := decoder.DecodeAll(appendLiteralFrame(nil, content), nil)
			require.NoError(t, err, "%d bytes of %d values", size, alphabet)
			require.True(t, bytes.Equal(content, decoded))
		}
	}
}
