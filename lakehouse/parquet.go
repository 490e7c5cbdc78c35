package lakehouse

import (
	"bufio"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
)

// Codecs are the values of write.parquet.compression-codec.
var Codecs = map[string]compress.Compression{
	"zstd": compress.Codecs.Zstd, "snappy": compress.Codecs.Snappy, "gzip": compress.Codecs.Gzip,
	"lz4": compress.Codecs.Lz4Raw, "brotli": compress.Codecs.Brotli, "uncompressed": compress.Codecs.Uncompressed,
}

const (
	// Level 1 is twice as fast as zstd's default, for files a few percent larger.
	defaultCompressionLevel = 1
	defaultFileBytes        = 128 << 20
	// Small enough to be compressed while still in the processor's cache.
	pageBytes = 256 << 10
)

// storage is where and how a table's files are written. It is immutable.
type storage struct {
	files         icebergio.WriteFileIO
	scribe        *scribe
	location      string
	properties    iceberg.Properties
	rowGroupBytes int64
}

func (s storage) dataDirectory() string { return s.location + "/data" }

func (s storage) fileBytes() int64 {
	return s.properties.GetInt64(table.WriteTargetFileSizeBytesKey, defaultFileBytes)
}

// The beginnings of our file names. Files of one copy share no key with each other.
const (
	copyFile   = "copy"
	changeFile = "change"
	deleteFile = "delete"
	mergedFile = "merged"
)

// parquetFile is a data or delete file being written.
type parquetFile struct {
	storage
	args   table.DataFileArgs
	out    icebergio.FileWriter
	buffer *bufio.Writer
	writer *pqarrow.FileWriter
}

// createParquet starts a file that suits the sample of its rows.
func (s storage) createParquet(kind string, args table.DataFileArgs, sample arrow.RecordBatch) (*parquetFile, error) {
	args.FilePath, args.Format = s.scribe.newPath(s.dataDirectory(), kind, "parquet"), iceberg.ParquetFile
	codec, known := Codecs[strings.ToLower(s.properties.Get(table.ParquetCompressionKey, "zstd"))]
	if !known {
		return nil, fmt.Errorf("%s is %s, which lakesync cannot write; set it with --table_conf", table.ParquetCompressionKey, s.properties[table.ParquetCompressionKey])
	}
	// Plain and dictionary encoding in version 1 pages are what every engine reads.
	options := []parquet.WriterProperty{
		parquet.WithCompression(codec),
		parquet.WithCompressionLevel(s.properties.GetInt(table.ParquetCompressionLevelKey, defaultCompressionLevel)),
		parquet.WithDataPageSize(pageBytes),
		parquet.WithStoreDecimalAsInteger(true),
		parquet.WithDictionaryDefault(false),
	}
	for i, column := range sample.Columns() {
		if repeats(column) {
			options = append(options, parquet.WithDictionaryFor(sample.ColumnName(i), true))
		}
	}

	out, err := s.files.Create(args.FilePath)
	if err != nil {
		return nil, err
	}
	f := &parquetFile{storage: s, args: args, out: out, buffer: bufio.NewWriterSize(out, 64<<10)}
	f.writer, err = pqarrow.NewFileWriter(sample.Schema(), f, parquet.NewWriterProperties(options...), pqarrow.DefaultWriterProps())
	if err != nil {
		f.abort()
		return nil, err
	}
	return f, nil
}

// repeats reports whether a column has few distinct values. On the others a
// dictionary costs half of the encoding time, and saves nothing.
func repeats(column arrow.Array) bool {
	const sampleRows, sampleBytes = 512, 1 << 20
	rows := min(column.Len(), sampleRows)
	if batches.ArraySize(column) > int64(column.Len())*sampleBytes/sampleRows {
		return false
	}
	distinct := map[keyindex.Key]bool{}
	for _, key := range keyindex.Append(nil, []arrow.Array{array.NewSlice(column, 0, int64(rows))}) {
		distinct[key] = true
	}
	return len(distinct) <= (rows-column.NullN()*rows/max(column.Len(), 1))/4
}

// Write keeps errors from arrow-go, which drops their causes or panics. The
// buffer remembers the first, for Flush.
func (f *parquetFile) Write(p []byte) (int, error) {
	f.args.FileSize += int64(len(p))
	_, _ = f.buffer.Write(p)
	return len(p), nil
}

func (f *parquetFile) writeRowGroup(group []arrow.RecordBatch) error {
	err := f.writer.NewRowGroupChecked()
	for i, field := range group[0].Schema().Fields() {
		if column := arrow.NewChunked(field.Type, batches.Column(group, i)); err == nil {
			err = f.writer.WriteColumnChunked(column, 0, int64(column.Len()))
		}
	}
	if err = errors.Join(err, f.buffer.Flush()); err != nil {
		return fmt.Errorf("write %s: %w", f.args.FilePath, err)
	}
	return nil
}

// finish makes the file durable and describes it.
func (f *parquetFile) finish() (iceberg.DataFile, error) {
	if err := errors.Join(f.writer.Close(), f.buffer.Flush(), f.out.Close()); err != nil {
		return nil, fmt.Errorf("write %s: %w", f.args.FilePath, err)
	}
	footer, err := f.writer.FileMetadata()
	if err != nil {
		return nil, err
	}
	f.args.Metadata, f.args.Properties = footer, maps.Clone(f.properties)
	for _, column := range columnsWithoutBounds(footer) {
		f.args.Properties[table.MetricsModeColumnConfPrefix+"."+column] = "counts"
	}
	return table.DataFileFromMetadata(f.args)
}

// columnsWithoutBounds names the columns for which some row group has values
// too long for statistics. iceberg-go would take the bounds of the other row
// groups for the file's, and readers would then skip rows.
func columnsWithoutBounds(footer *metadata.FileMetaData) []string {
	var names []string
	for _, group := range footer.RowGroups {
		for _, chunk := range group.Columns {
			stats := chunk.MetaData.Statistics
			if (stats == nil || !stats.IsSetMinValue() || !stats.IsSetMaxValue()) &&
				(stats == nil || stats.GetNullCount() < chunk.MetaData.NumValues) {
				path := chunk.MetaData.PathInSchema
				names = append(names, strings.Join(slices.Delete(slices.Clone(path), 1, min(2, len(path))), ".")) // a list has no level "list" in Iceberg
			}
		}
	}
	return names
}

func (f *parquetFile) abort() {
	_ = f.out.Close()
	_ = f.files.Remove(f.args.FilePath) // left over, it only takes up room
}
