package pages

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/arrow-go/v18/parquet/schema"
)

var errDamaged = errors.New("a page is damaged")

// ChunkReader reads chosen rows of a flat column in one row group that a Writer wrote. It skips the pages
// that have none of them, and copies only their values. arrow-go's reader decodes every page on its way.
type ChunkReader struct {
	in        io.ReaderAt
	readAhead int
	column    *schema.Column
	kind      arrow.DataType
	codec     compress.Codec
	hasNulls  bool

	// The next page begins at offset, and window has the file's bytes from there on.
	offset, end int64
	window      []byte

	// The present page has the rows from firstRow up to endRow.
	firstRow, endRow uint32
	isDirect         bool // a row's value is at the row's own place
	values           *plainValues
	buffers          *readBuffers
}

type readBuffers struct {
	fetched          []byte
	page, dictionary plainValues
	// places has the place of each row's value, or noValue.
	places, indexes []uint32
}

const noValue = math.MaxUint32

var spareReadBuffers = sync.Pool{New: func() any { return &readBuffers{} }}

// NewChunkReader returns a reader of arrays of a kind for which CanRead holds. It reads at least readAhead bytes at a time.
func NewChunkReader(in io.ReaderAt, readAhead int, column *schema.Column, chunk *metadata.ColumnChunkMetaData, kind arrow.DataType) (*ChunkReader, error) {
	codec, err := compress.GetCodec(chunk.Compression())
	if err != nil {
		return nil, err
	}
	statistics, err := chunk.Statistics()
	if err != nil {
		return nil, err
	}
	r := &ChunkReader{in: in, readAhead: readAhead, column: column, kind: kind, codec: codec, offset: chunk.DataPageOffset()}
	r.hasNulls = statistics == nil || !statistics.HasNullCount() || statistics.NullCount() > 0
	if chunk.HasDictionaryPage() {
		r.offset = chunk.DictionaryPageOffset()
	}
	r.end = r.offset + chunk.TotalCompressedSize()
	r.buffers = spareReadBuffers.Get().(*readBuffers)
	r.buffers.dictionary.count = 0
	return r, nil
}

// Narrow has a new reader keep to some consecutive pages of a chunk without a dictionary, which begin with a row.
func (r *ChunkReader) Narrow(offset, end int64, firstRow uint32) {
	r.offset, r.end, r.endRow = offset, end, firstRow
}

// Close lets other readers have the buffers.
func (r *ChunkReader) Close() {
	if cap(r.buffers.page.content)+cap(r.buffers.fetched) < 16*pageBytes { // one large object should not pin its size
		spareReadBuffers.Put(r.buffers)
	}
	r.buffers = nil
}

// Read returns the values of some rows. They ascend, also from one call to the next.
func (r *ChunkReader) Read(rows []uint32) (arrow.Array, error) {
	out := newPicked(r.column, len(rows))
	for len(rows) > 0 {
		err := r.seek(rows[0])
		if err != nil {
			return nil, err
		}
		n, _ := slices.BinarySearch(rows, r.endRow)
		r.pick(out, rows[:n])
		rows = rows[n:]
	}
	return out.array(r.kind), nil
}

// pick takes rows of the present page.
func (r *ChunkReader) pick(out *picked, rows []uint32) {
	if r.isDirect && out.width > 0 && int(rows[len(rows)-1]-rows[0]) == len(rows)-1 {
		out.add(r.values.data[int(rows[0]-r.firstRow)*out.width:][:len(rows)*out.width], len(rows))
		return
	}
	for _, row := range rows {
		place := row - r.firstRow
		if !r.isDirect {
			place = r.buffers.places[place]
		}
		if place == noValue {
			out.addNull()
		} else {
			out.add(r.values.at(int(place)), 1)
		}
	}
}

// seek makes the page of a row the present one.
func (r *ChunkReader) seek(row uint32) error {
	for row >= r.endRow {
		start, err := r.peek(min(mostHeaderBytes, r.end-r.offset))
		if err != nil {
			return err
		}
		h, length, err := parseHeader(start)
		if err != nil {
			return err
		}
		r.skip(length)
		if h.kind == dataPage {
			r.firstRow, r.endRow = r.endRow, r.endRow+uint32(h.values)
		}
		switch {
		case h.kind == dictionaryPage:
			err = r.readDictionary(h)
		case row < r.endRow:
			err = r.readPage(h)
		}
		if err != nil {
			return err
		}
		r.skip(int(h.compressedSize))
	}
	return nil
}

// peek returns the next bytes of the chunk.
func (r *ChunkReader) peek(n int64) ([]byte, error) {
	if n < 0 || n > r.end-r.offset {
		return nil, errDamaged
	}
	if int64(len(r.window)) < n {
		size := min(max(n+mostHeaderBytes, int64(r.readAhead)), r.end-r.offset)
		r.buffers.fetched = slices.Grow(r.buffers.fetched[:0], int(size))[:size]
		had := copy(r.buffers.fetched, r.window)
		_, err := io.ReadFull(io.NewSectionReader(r.in, r.offset+int64(had), size), r.buffers.fetched[had:])
		if err != nil {
			return nil, err
		}
		r.window = r.buffers.fetched
	}
	return r.window[:n], nil
}

func (r *ChunkReader) skip(n int) {
	r.offset += int64(n)
	r.window = r.window[min(n, len(r.window)):]
}

func (r *ChunkReader) decompress(h header, into *plainValues) (content []byte, err error) {
	compressed, err := r.peek(int64(h.compressedSize))
	if err != nil {
		return nil, err
	}
	const slack = 64 // lets zstd copy in whole words
	into.content, err = compress.Decode(r.codec, slices.Grow(into.content[:0], int(h.size)+slack)[:h.size], compressed)
	if err == nil && len(into.content) != int(h.size) {
		err = errDamaged
	}
	return into.content, err
}

func (r *ChunkReader) readDictionary(h header) error {
	content, err := r.decompress(h, &r.buffers.dictionary)
	if err != nil {
		return err
	}
	return r.buffers.dictionary.parse(content, r.column, int(h.values))
}

func (r *ChunkReader) readPage(h header) error {
	content, err := r.decompress(h, &r.buffers.page)
	if err != nil {
		return err
	}
	content, present, err := r.readLevels(content, int(h.values))
	if err != nil {
		return err
	}
	if !h.hasIndexes() {
		r.values, r.isDirect = &r.buffers.page, present == int(h.values)
		return r.buffers.page.parse(content, r.column, present)
	}
	if len(content) == 0 {
		return errDamaged
	}
	r.values, r.isDirect = &r.buffers.dictionary, false
	r.buffers.indexes, err = decodeRuns(r.buffers.indexes, content[1:], int(content[0]), present)
	if err != nil || present > 0 && int(slices.Max(r.buffers.indexes)) >= r.buffers.dictionary.count {
		return errDamaged
	}
	if present == int(h.values) {
		r.buffers.places, r.buffers.indexes = r.buffers.indexes, r.buffers.places
		return nil
	}
	for row, place := range r.buffers.places {
		if place != noValue {
			r.buffers.places[row] = r.buffers.indexes[place]
		}
	}
	return nil
}

// readLevels returns the rest of a page, and how many of its rows are not NULL. If some are, it has set places.
func (r *ChunkReader) readLevels(content []byte, rows int) (rest []byte, present int, err error) {
	if r.column.MaxDefinitionLevel() == 0 {
		return content, rows, nil
	}
	levels, rest, ok := cutCounted(content)
	if !ok {
		return nil, 0, errDamaged
	}
	if !r.hasNulls {
		return rest, rows, nil
	}
	r.buffers.places, err = decodeRuns(r.buffers.places, levels, 1, rows)
	for row, level := range r.buffers.places {
		r.buffers.places[row] = noValue
		if level != 0 {
			r.buffers.places[row] = uint32(present)
			present++
		}
	}
	return rest, present, err
}

// cutCounted takes off the bytes that have their length in front.
func cutCounted(data []byte) (counted, rest []byte, ok bool) {
	if len(data) < 4 || int(binary.LittleEndian.Uint32(data)) > len(data)-4 {
		return nil, nil, false
	}
	end := 4 + int(binary.LittleEndian.Uint32(data))
	return data[4:end], data[end:], true
}

// plainValues is the values of a page, by their places.
type plainValues struct {
	content []byte // the whole page
	data    []byte
	count   int
	// width is that of each value. If it is zero, texts has them.
	width int
	texts [][]byte
}

// widthOf returns the bytes of each value, with a whole one for a boolean, or zero if they vary.
func widthOf(column *schema.Column) int {
	switch physical := column.PhysicalType(); physical {
	case parquet.Types.ByteArray:
		return 0
	case parquet.Types.FixedLenByteArray:
		return column.TypeLength()
	default:
		return physical.ByteSize()
	}
}

func (p *plainValues) parse(data []byte, column *schema.Column, count int) error {
	p.data, p.count, p.width, p.texts = data, count, widthOf(column), p.texts[:0]
	if column.PhysicalType() == parquet.Types.Boolean && count <= 8*len(data) {
		p.data = make([]byte, count)
		unpack(p.data, data, 1)
	}
	if count*p.width > len(p.data) {
		return errDamaged
	}
	for p.width == 0 && len(p.texts) < count {
		text, rest, ok := cutCounted(data)
		if !ok {
			return errDamaged
		}
		p.texts, data = append(p.texts, text), rest
	}
	return nil
}

func (p *plainValues) at(place int) []byte {
	if p.width == 0 {
		return p.texts[place]
	}
	return p.data[place*p.width:][:p.width]
}
