package pages

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
	"lakesync/lakehouse/pool"
)

// samples spell the nth value of each type that a target can have.
var samples = map[arrow.DataType]func(n int) string{
	arrow.FixedWidthTypes.Boolean:                 func(n int) string { return strconv.FormatBool(n%2 == 0) },
	arrow.PrimitiveTypes.Int32:                    strconv.Itoa,
	arrow.PrimitiveTypes.Int64:                    func(n int) string { return strconv.Itoa(n << 33) },
	arrow.PrimitiveTypes.Float32:                  func(n int) string { return fmt.Sprint(n, ".5") },
	arrow.PrimitiveTypes.Float64:                  func(n int) string { return fmt.Sprint(n, ".1") },
	arrow.FixedWidthTypes.Date32:                  func(n int) string { return arrow.Date32(n).FormattedString() },
	arrow.FixedWidthTypes.Timestamp_us:            func(n int) string { return arrow.Date32(n).FormattedString() + "T01:02:03Z" },
	&arrow.Decimal128Type{Precision: 9, Scale: 2}: func(n int) string { return fmt.Sprint(n, ".25") },
	&arrow.Decimal128Type{Precision: 18}:          func(n int) string { return fmt.Sprint(n, "123456789") },
	&arrow.Decimal128Type{Precision: 30}:          func(n int) string { return fmt.Sprint(n, "12345678901234567890") },
	arrow.BinaryTypes.String:                      func(n int) string { return strings.Repeat(fmt.Sprint("é", n), n&3) },
	arrow.BinaryTypes.Binary:                      func(n int) string { return fmt.Sprintf("%08x", uint32(n)) },
	arrow.ListOf(arrow.BinaryTypes.String):        func(n int) string { return []string{`[]`, `[null]`, `["a", null]`, fmt.Sprintf(`["", "%d"]`, n)}[n&3] },
	arrow.ListOf(arrow.PrimitiveTypes.Float32):    func(n int) string { return fmt.Sprintf("[%d.5, 1]", n) },
}

func write(t *testing.T, codec compress.Compression, group ...arrow.RecordBatch) ([]byte, *metadata.FileMetaData) {
	t.Helper()
	var out bytes.Buffer
	w, err := NewWriter(&out, group[0].Schema(), Compression{codec, FastestZstd}, pool.New(2))
	require.NoError(t, err)
	require.NoError(t, w.WriteRowGroup(group...))
	footer, err := w.Finish()
	require.NoError(t, err)
	require.EqualValues(t, out.Len(), w.Size())
	return out.Bytes(), footer
}

func batchOf(column arrow.Array, nullable bool) arrow.RecordBatch {
	shape := arrow.NewSchema([]arrow.Field{{Name: "c", Type: column.DataType(), Nullable: nullable}}, nil)
	return array.NewRecordBatch(shape, []arrow.Array{column}, int64(column.Len()))
}

// Arrow's reader has to find the values, and Arrow's writer the same statistics.
func TestAgreesWithArrow(t *testing.T) {
	codecs := []compress.Compression{compress.Codecs.Snappy, compress.Codecs.Gzip, compress.Codecs.Lz4Raw, compress.Codecs.Brotli, compress.Codecs.Uncompressed}
	for kind, sample := range samples {
		for i, c := range []struct{ rows, distinct, nullsIn100 int }{
			{1, 1, 0}, {9, 5, 100}, {1000, 1, 50}, {1000, 1 << 16, 1}, {5000, 100, 99}, {pageLevels + 9, 120, 0}, {pageLevels + 9, 1 << 16, 30},
		} {
			t.Run(fmt.Sprint(kind, c), func(t *testing.T) {
				t.Parallel()
				random, builder := testseed.Rand(t, 0), array.NewBuilder(memory.DefaultAllocator, kind)
				for range 3 + c.rows {
					if random.IntN(100) < c.nullsIn100 {
						builder.AppendNull()
					} else {
						require.NoError(t, builder.AppendValueFromString(sample(random.IntN(c.distinct)-c.distinct/2)))
					}
				}
				batch := batchOf(array.NewSlice(builder.NewArray(), 3, int64(3+c.rows)), c.nullsIn100 > 0)
				codec, half := compress.Codecs.Zstd, batch.NumRows()/2
				if i < len(codecs) {
					codec = codecs[i]
				}
				content, footer := write(t, codec, batch.NewSlice(0, half), batch.NewSlice(half, batch.NumRows()))

				table, err := pqarrow.ReadTable(t.Context(), bytes.NewReader(content), nil, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
				require.NoError(t, err)
				got, err := array.Concatenate(table.Column(0).Data().Chunks(), memory.DefaultAllocator)
				require.NoError(t, err)
				require.Equal(t, batch.Column(0).String(), got.String())
				checkChunkReader(t, random, content, footer, batch.Column(0))

				var theirs bytes.Buffer
				require.NoError(t, pqarrow.WriteTable(table, &theirs, table.NumRows(), parquet.NewWriterProperties(parquet.WithStoreDecimalAsInteger(true)), pqarrow.DefaultWriterProps()))
				reader, err := file.NewParquetReader(bytes.NewReader(theirs.Bytes()))
				require.NoError(t, err)
				want, have := reader.MetaData().RowGroups[0].Columns[0].MetaData, footer.RowGroups[0].Columns[0].MetaData
				assert.Equal(t, []any{want.NumValues, want.Statistics.NullCount, want.Statistics.MinValue, want.Statistics.MaxValue},
					[]any{have.NumValues, have.Statistics.NullCount, have.Statistics.MinValue, have.Statistics.MaxValue})
				if c.rows > pageLevels && kind.ID() != arrow.BOOL {
					assert.Equal(t, c.distinct < 1000, have.IsSetDictionaryPageOffset(), "a dictionary only for few values")
				}
			})
		}
	}
}

func TestBoundsThatWouldMisleadAreLeftOut(t *testing.T) {
	floats, texts := array.NewFloat64Builder(memory.DefaultAllocator), array.NewStringBuilder(memory.DefaultAllocator)
	floats.AppendValues([]float64{1, math.NaN(), 2}, nil)
	texts.AppendValues([]string{"a", strings.Repeat("z", boundBytes+1)}, nil)
	for _, column := range []arrow.Array{floats.NewArray(), texts.NewArray()} {
		_, footer := write(t, compress.Codecs.Zstd, batchOf(column, true))
		assert.False(t, footer.RowGroups[0].Columns[0].MetaData.Statistics.IsSetMaxValue(), column.DataType())
	}
}

func TestNullInARequiredColumnIsRefused(t *testing.T) {
	for kind := range samples {
		batch := batchOf(array.MakeArrayOfNull(memory.DefaultAllocator, kind, 1), false)
		w, err := NewWriter(&bytes.Buffer{}, batch.Schema(), Compression{}, pool.Pool{})
		require.NoError(t, err)
		assert.ErrorContains(t, w.WriteRowGroup(batch), "has a NULL", kind)
	}
}

// sampleOrders returns a row group of a table such as a shop has.
func sampleOrders(rows int) arrow.RecordBatch {
	long, text, money := arrow.PrimitiveTypes.Int64, arrow.BinaryTypes.String, &arrow.Decimal128Type{Precision: 12, Scale: 2}
	random := rand.New(rand.NewPCG(1, 2))
	someTime := func(n int) string {
		return time.UnixMicro(int64(n)*1e6 + random.Int64N(1e6)).UTC().Format(time.RFC3339Nano)
	}
	columns := []struct {
		kind  arrow.DataType
		value func(n int) string
	}{
		{long, strconv.Itoa}, {long, func(int) string { return strconv.Itoa(random.IntN(500_000)) }},
		{arrow.PrimitiveTypes.Int32, func(int) string { return strconv.Itoa(random.IntN(9)) }},
		{money, func(int) string { return fmt.Sprint(random.IntN(1000), ".99") }}, {money, func(int) string { return fmt.Sprint(random.IntN(100), ".5") }},
		{text, func(int) string { return []string{"new", "paid", "shipped"}[random.IntN(3)] }}, {text, func(int) string { return "EUR" }},
		{text, func(int) string { return fmt.Sprint("user", random.IntN(500_000), "@example.com") }},
		{text, func(int) string { return fmt.Sprintf("%x%x", random.Uint64(), random.Uint64()) }},
		{text, func(int) string {
			return fmt.Sprintf("leave parcel %d at the door of number %d, and ring twice", random.Uint32(), random.IntN(200))
		}},
		{arrow.FixedWidthTypes.Timestamp_us, someTime}, {arrow.FixedWidthTypes.Timestamp_us, someTime},
	}
	var fields []arrow.Field
	var arrays []arrow.Array
	for i, column := range columns {
		builder := array.NewBuilder(memory.DefaultAllocator, column.kind)
		for n := range rows {
			_ = builder.AppendValueFromString(column.value(n)) // a value that failed would leave the column short, which the batch refuses
		}
		fields = append(fields, arrow.Field{Name: fmt.Sprint("c", i), Type: column.kind, Nullable: i > 0})
		arrays = append(arrays, builder.NewArray())
	}
	return array.NewRecordBatch(arrow.NewSchema(fields, nil), arrays, int64(rows))
}

// BenchmarkRowGroup compares our encoder with arrow-go's, both on one core and with the fastest level of zstd.
func BenchmarkRowGroup(b *testing.B) {
	const rows = 100_000
	orders := sampleOrders(rows)
	measure := func(name string, write func(out *bytes.Buffer) error) {
		b.Run(name, func(b *testing.B) {
			var out bytes.Buffer
			for b.Loop() {
				out.Reset()
				require.NoError(b, write(&out))
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*rows), "ns/row")
			b.ReportMetric(float64(out.Len())/rows, "bytes/row")
		})
	}
	measure("ours", func(out *bytes.Buffer) error {
		w, err := NewWriter(out, orders.Schema(), Compression{compress.Codecs.Zstd, FastestZstd}, pool.Pool{})
		if err != nil {
			return err
		}
		if err := w.WriteRowGroup(orders); err != nil {
			return err
		}
		_, err = w.Finish()
		return err
	})
	for _, dictionaries := range []bool{true, false} {
		properties := parquet.NewWriterProperties(parquet.WithCompression(compress.Codecs.Zstd), parquet.WithCompressionLevel(FastestZstd),
			parquet.WithStoreDecimalAsInteger(true), parquet.WithDictionaryDefault(dictionaries))
		measure(fmt.Sprint("arrow-go/dictionaries=", dictionaries), func(out *bytes.Buffer) error {
			return pqarrow.WriteTable(array.NewTableFromRecords(orders.Schema(), []arrow.RecordBatch{orders}), out, rows, properties, pqarrow.DefaultWriterProps())
		})
	}
}
