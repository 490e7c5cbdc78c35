package lakehouse

import (
	"errors"
	"fmt"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/pages"
	"lakesync/lakehouse/pool"
	"lakesync/lakehouse/stats"
	"lakesync/lakehouse/store"
	"lakesync/schema"
)

// Codecs are the values of write.parquet.compression-codec. Two get the nearest codec that all readers
// have: Trino and DuckDB each read a different kind of LZ4, and neither Trino nor Spark reads Brotli.
var Codecs = map[string]compress.Compression{
	"zstd": compress.Codecs.Zstd, "snappy": compress.Codecs.Snappy, "gzip": compress.Codecs.Gzip,
	"lz4": compress.Codecs.Snappy, "brotli": compress.Codecs.Zstd, "uncompressed": compress.Codecs.Uncompressed,
}

const defaultFileBytes = 128 << 20

// storage is where and how a table's files are written. It is immutable.
type storage struct {
	tableLocation
	tracker       *fileTracker
	properties    iceberg.Properties
	rowGroupBytes int64
	workers       pool.Pool
}

func (s storage) fileBytes() int64 {
	return s.properties.GetInt64(table.WriteTargetFileSizeBytesKey, defaultFileBytes)
}

// The beginnings of our file names. Files of one copy share no key with each other.
const (
	copyFile   = "copy"
	changeFile = "change"
	deleteFile = "delete"
	mergedFile = "merged"
	// finalFile has rows that no Editor looks for again. It is merged only with its like.
	finalFile = "final"
)

// parquetFile is a data or delete file being written.
type parquetFile struct {
	storage
	args    table.DataFileArgs
	columns *arrow.Schema
	out     store.Writer
	writer  *pages.Writer
	groups  int
	// keyField is the one whose pages the footer lists, if any, and keyColumn is its place.
	keyField  schema.FieldID
	keyColumn int
}

func (s storage) createParquet(kind string, args table.DataFileArgs, columns *arrow.Schema) (*parquetFile, error) {
	args.FilePath, args.Format = s.tracker.newPath(s.tableLocation, dataDirectory, kind, "parquet"), iceberg.ParquetFile
	codec, known := Codecs[strings.ToLower(s.properties.Get(table.ParquetCompressionKey, "zstd"))]
	if !known {
		return nil, fmt.Errorf("%s is %s, which lakesync cannot write; set it with --table_conf, for example to zstd", table.ParquetCompressionKey, s.properties[table.ParquetCompressionKey])
	}
	out, err := s.files.Create(args.FilePath)
	if err != nil {
		return nil, err
	}
	f := &parquetFile{storage: s, args: args, columns: columns, out: out}
	compression := pages.Compression{Codec: codec, Level: s.properties.GetInt(table.ParquetCompressionLevelKey, pages.FastestZstd)}
	f.writer, err = pages.NewWriter(out, withoutDots(columns), compression, s.workers)
	if err != nil {
		f.abort()
		return nil, err
	}
	return f, nil
}

// withoutDots escapes the dots in the names of a file's columns, as Java does. Readers find
// the columns by their ids, but PyIceberg then filters by the name, and takes it for a path.
func withoutDots(columns *arrow.Schema) *arrow.Schema {
	fields := columns.Fields()
	for i, field := range fields {
		fields[i].Name = strings.ReplaceAll(field.Name, ".", "_x2E")
	}
	return arrow.NewSchema(fields, nil)
}

// listKeyPages has the footer list the pages of the first key column, if rows are found by that.
func (f *parquetFile) listKeyPages(layout *schema.Layout) {
	if layout.Mode != schema.Upsert || len(layout.Key) == 0 {
		return
	}
	if first := layout.KeyFields()[0]; !first.Type.IsList() {
		f.keyField, f.keyColumn = first.ID, placeOf(layout.Fields, first.ID)
		f.writer.Search(leafOf(f.columns, f.keyColumn))
	}
}

func (f *parquetFile) writeRowGroup(group ...arrow.RecordBatch) error {
	leaves, err := f.asLeaves(group)
	if err == nil {
		err = f.writer.WriteRowGroup(leaves...)
	}
	if written := f.writer.SearchedPages(); err == nil && len(written) >= leastKeyPages {
		err = f.writer.Annotate(keyPagesName(f.keyField, f.groups), encodeKeyPages(written, batches.Column(group, f.keyColumn)))
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", f.args.FilePath, err)
	}
	f.groups++
	return nil
}

// finish makes the file durable and describes it.
func (f *parquetFile) finish() (iceberg.DataFile, error) {
	footer, err := f.writer.Finish()
	if err = errors.Join(err, f.out.Close()); err != nil {
		return nil, fmt.Errorf("write %s: %w", f.args.FilePath, err)
	}
	properties := f.properties
	if f.args.Content != iceberg.EntryContentData {
		// In format version 2, only the bounds of its paths tell which data file a delete file covers.
		properties = iceberg.Properties{table.DefaultWriteMetricsModeKey: "full"}
	}
	metrics, err := stats.FromFooter(footer, f.args.Schema, properties)
	if err != nil {
		return nil, err
	}
	described, err := iceberg.NewDataFileBuilder(f.args.Spec, f.args.Content, f.args.FilePath, f.args.Format,
		f.args.PartitionValues, nil, nil, footer.NumRows, f.writer.Size())
	if err != nil {
		return nil, err
	}
	metrics.AddTo(described)
	if f.args.ReferencedDataFile != nil {
		described.ReferencedDataFile(*f.args.ReferencedDataFile)
	}
	return described.Build(), nil
}

func (f *parquetFile) abort() { f.out.Abort() }
