// Package pages writes Parquet files. arrow-go writes their headers and footers.
// The values are encoded here, because its own writer takes one column at a
// time, and about twice the work: see BenchmarkRowGroup.
//
// The pages are of version 1, plain or with a dictionary, which every engine reads.
// A ChunkReader reads single rows back from them.
package pages

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/pool"
)

const magic = "PAR1"

// Writer writes one file of flat columns, of lists of them, and of variants. A batch has a variant as two arrays of bytes, which are NULL together.
type Writer struct {
	out         sink
	compression Compression
	workers     pool.Pool
	schema      *schema.Schema
	footer      *metadata.FileMetaDataBuilder
	groups      int16

	// searched is the column that Search named, or -1, and searchedPages are its pages in the last row group.
	searched      int
	searchedPages []Page
}

// Page is the size of a page, header included.
type Page struct{ Bytes, Rows int }

// sink keeps errors from arrow-go, which drops their causes. The buffer
// remembers the first, for Flush.
type sink struct {
	*bufio.Writer
	size int64
}

func (s *sink) Write(p []byte) (int, error) {
	s.size += int64(len(p))
	_, _ = s.Writer.Write(p)
	return len(p), nil
}

func (s *sink) Tell() int64 { return s.size }

// NewWriter starts a file.
func NewWriter(out io.Writer, columns *arrow.Schema, compression Compression, helpers pool.Pool) (*Writer, error) {
	properties := parquet.NewWriterProperties(parquet.WithCompression(compression.Codec), parquet.WithStoreDecimalAsInteger(true))
	converted, err := pqarrow.ToParquet(columns, properties, pqarrow.DefaultWriterProps())
	if err != nil {
		return nil, err
	}
	w := &Writer{
		out: sink{Writer: bufio.NewWriterSize(out, 16<<10)}, compression: compression, workers: helpers,
		schema: converted, footer: metadata.NewFileMetadataBuilder(converted, properties, nil), searched: -1,
	}
	_, err = w.out.Write([]byte(magic))
	return w, err
}

// Search gives a flat column small pages, so that a reader can fetch single values.
func (w *Writer) Search(column int) { w.searched = column }

// SearchedPages returns those of that column in the last row group, unless they have a dictionary.
func (w *Writer) SearchedPages() []Page { return w.searchedPages }

// Annotate adds a pair to the footer.
func (w *Writer) Annotate(key, value string) error {
	return w.footer.AppendKeyValueMetadata(key, value)
}

// Size returns the bytes so far.
func (w *Writer) Size() int64 { return w.out.size }

// WriteRowGroup writes batches that have some rows.
func (w *Writer) WriteRowGroup(group ...arrow.RecordBatch) error {
	chunks := make([]*chunk, w.schema.NumColumns())
	err := w.workers.Each(len(chunks), func(i int) (err error) {
		size := pageBytes
		if i == w.searched {
			size = searchedPageBytes
		}
		chunks[i], err = encode(w.schema.Column(i), batches.Column(group, i), w.compression, size)
		return err
	})
	if err != nil {
		return err
	}
	described := w.footer.AppendRowGroup()
	described.SetNumRows(batches.Rows(group))
	w.searchedPages = nil
	for i, c := range chunks {
		written, err := w.writeChunk(c, described.NextColumnChunk())
		if err != nil {
			return err
		}
		if i == w.searched && c.dictionary == nil {
			w.searchedPages = written
		}
		c.release()
	}
	w.groups++
	return errors.Join(described.Finish(0, w.groups-1), w.out.Flush())
}

func (w *Writer) writeChunk(c *chunk, described *metadata.ColumnChunkMetaDataBuilder) (written []Page, _ error) {
	// This compresses dictionary pages, and takes data pages as they are.
	out, err := file.NewPageWriter(&w.out, w.compression.Codec, w.compression.Level, described, -1, -1, memory.DefaultAllocator, false, nil, nil)
	encoding := parquet.Encodings.Plain
	if d := c.dictionary; err == nil && d != nil {
		_, err = out.WriteDictionaryPage(file.NewDictionaryPage(memory.NewBufferBytes(d.plain), int32(len(d.places)), encoding))
		encoding = parquet.Encodings.RLEDict
	}
	rest := c.buffers.compressed
	for _, p := range c.pages {
		start := w.out.size
		if content := memory.NewBufferBytes(rest[:p.compressedSize]); err == nil {
			_, err = out.WriteDataPage(file.NewDataPageV1(content, int32(p.levels), encoding, parquet.Encodings.RLE, parquet.Encodings.RLE, int32(p.size)))
		}
		rest, written = rest[p.compressedSize:], append(written, Page{int(w.out.size - start), p.levels})
	}
	if err != nil {
		return nil, err
	}
	described.SetStats(c.statistics)
	return written, out.Close(c.dictionary != nil, false)
}

// Finish writes the footer, and returns it.
func (w *Writer) Finish() (*metadata.FileMetaData, error) {
	footer, err := w.footer.Finish()
	if err != nil {
		return nil, err
	}
	start := w.out.size
	_, err = footer.WriteTo(&w.out, nil)
	_, _ = w.out.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(w.out.size-start)), magic...)) // Flush tells
	return footer, errors.Join(err, w.out.Flush())
}
