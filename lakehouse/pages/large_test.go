package pages

import (
	"bytes"
	"crypto/rand"
	"io"
	"runtime"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/pool"
)

func TestALargeValueIsCopiedOnlyTwice(t *testing.T) {
	large, builder := make([]byte, 2*batches.LargeBytes), array.NewBinaryBuilder(memory.DefaultAllocator, arrow.BinaryTypes.Binary)
	_, _ = rand.Read(large) // it never fails
	builder.AppendValues([][]byte{[]byte("before"), nil, large, []byte("after")}, []bool{true, false, true, true})
	batch := batchOf(builder.NewArray(), true)

	content, _ := write(t, compress.Codecs.Zstd, batch)
	table, err := pqarrow.ReadTable(t.Context(), bytes.NewReader(content), nil, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
	require.NoError(t, err)
	got, err := array.Concatenate(table.Column(0).Data().Chunks(), memory.DefaultAllocator)
	require.NoError(t, err)
	require.True(t, array.Equal(batch.Column(0), got))

	w, err := NewWriter(io.Discard, batch.Schema(), Compression{compress.Codecs.Zstd, FastestZstd}, pool.Pool{})
	require.NoError(t, err)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	require.NoError(t, w.WriteRowGroup(batch.NewSlice(2, 3)))
	runtime.ReadMemStats(&after)
	assert.Less(t, float64(after.TotalAlloc-before.TotalAlloc)/float64(len(large)), 2.7, "once as a page, and once compressed")
}
