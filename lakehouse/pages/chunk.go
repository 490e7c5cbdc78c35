package pages

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"lakesync/lakehouse/batches"
)

const (
	// Small enough to be compressed while still in the processor's cache.
	pageBytes  = 250 << 10
	pageLevels = 1 << 16
	// A search reads a whole page for one value. This is the least that the compressor takes a sample of.
	searchedPageBytes = 64 << 10
	// A page grows in steps of about this size.
	stepBytes = 4 << 10
	// Longer bounds are left out.
	boundBytes = 4 << 10
)

// chunk is one column of a row group.
type chunk struct {
	column     *schema.Column
	pageBytes  int
	values     values
	compressor compressor
	dictionary *dictionary // nil for plain pages

	pages      []page
	statistics metadata.EncodedStatistics
	buffers    *buffers
}

type page struct{ levels, size, compressedSize int }

type buffers struct {
	compressed []byte // all pages
	// The rest are of the page being made.
	definitions, repetitions, indexes []uint32
	plain, whole                      []byte
}

var spareBuffers = sync.Pool{New: func() any { return &buffers{} }}

func (c *chunk) release() {
	if cap(c.buffers.plain) < 16*pageBytes && cap(c.buffers.compressed) < batches.LargeBytes { // one large object should not pin its size
		spareBuffers.Put(c.buffers)
	}
}

// encode tries a dictionary first. On columns that do not suit one, it gives up after a step or two.
func encode(column *schema.Column, parts []arrow.Array, compression Compression, pageBytes int) (c *chunk, err error) {
	c = &chunk{column: column, pageBytes: pageBytes, buffers: spareBuffers.Get().(*buffers)}
	if c.compressor, err = compression.newCompressor(); err != nil {
		return nil, err
	}
	for _, part := range parts {
		if _, isList := part.(*array.List); part.NullN() > 0 && column.MaxDefinitionLevel() < 1+2*int16(bit(isList)) {
			return nil, fmt.Errorf("the required column %s has a NULL", column.Path())
		}
	}
	if column.PhysicalType() == parquet.Types.Boolean || !c.fill(parts, newDictionary()) {
		c.fill(parts, nil)
	}
	c.statistics.Signed = column.SortOrder() == schema.SortSIGNED
	if low, high, known := c.values.bounds(); known {
		c.statistics.SetMin(low).SetMax(high).ApplyStatSizeLimits(boundBytes)
	}
	return c, nil
}

// fill makes the pages, unless the dictionary is not worth having.
func (c *chunk) fill(parts []arrow.Array, d *dictionary) bool {
	c.values, c.dictionary, c.pages, c.buffers.compressed = valuesOf(c.column, parts[0].DataType()), d, nil, c.buffers.compressed[:0]
	c.statistics.SetNullCount(0)
	c.startPage()
	for _, part := range parts {
		step := 1 + int(stepBytes*int64(part.Len())/batches.ArraySize(part))
		for from := 0; from < part.Len(); from += step {
			c.add(part, from, min(from+step, part.Len()))
			if d != nil {
				if !d.suits(c.buffers.plain) {
					return false
				}
				c.buffers.indexes, c.buffers.plain = d.add(c.buffers.indexes, c.buffers.plain, c.values.width()), c.buffers.plain[:0]
			}
			if len(c.buffers.plain) >= c.pageBytes || len(c.buffers.definitions) >= pageLevels {
				c.endPage()
			}
		}
	}
	if d != nil && (!d.pays() || d.hasNegativeZero(c.column.PhysicalType())) {
		return false
	}
	if len(c.buffers.definitions) > 0 {
		c.endPage()
	}
	return true
}

// add takes some rows into the page.
func (c *chunk) add(part arrow.Array, from, to int) {
	list, isList := part.(*array.List)
	if !isList {
		c.addValues(part, from, to)
		return
	}
	empty := uint32(c.column.MaxDefinitionLevel()) - 2
	for row := from; row < to; row++ {
		c.buffers.repetitions = append(c.buffers.repetitions, 0)
		if start, end := list.ValueOffsets(row); list.IsNull(row) || start == end {
			c.buffers.definitions = append(c.buffers.definitions, empty*bit(list.IsValid(row)))
			c.statistics.NullCount++
		} else {
			c.buffers.repetitions = appendRepeated(c.buffers.repetitions, 1, int(end-start)-1)
			c.addValues(list.ListValues(), int(start), int(end))
		}
	}
}

func (c *chunk) addValues(part arrow.Array, from, to int) {
	present := uint32(c.column.MaxDefinitionLevel())
	for start, end := range batches.ValidRuns(part, from, to) {
		c.buffers.definitions = appendRepeated(appendRepeated(c.buffers.definitions, present-1, start-from), present, end-start)
		c.statistics.NullCount += int64(start - from)
		from = end
		if start < end {
			c.buffers.plain = c.values.append(c.buffers.plain, part, start, end)
		}
	}
}

func (c *chunk) startPage() {
	c.buffers.definitions, c.buffers.repetitions, c.buffers.indexes, c.buffers.plain = c.buffers.definitions[:0], c.buffers.repetitions[:0], c.buffers.indexes[:0], c.buffers.plain[:0]
}

func (c *chunk) endPage() {
	whole := appendLevels(c.buffers.whole[:0], c.buffers.repetitions, c.column.MaxRepetitionLevel())
	whole = appendLevels(whole, c.buffers.definitions, c.column.MaxDefinitionLevel())
	isLarge := false
	switch {
	case c.dictionary != nil:
		width := bits.Len(uint(max(len(c.dictionary.places)-1, 1)))
		whole = appendRuns(append(whole, byte(width)), c.buffers.indexes, width)
	case c.column.PhysicalType() == parquet.Types.Boolean:
		whole = appendPacked(whole, c.buffers.plain, 1)
	case len(c.buffers.plain) >= batches.LargeBytes: // its buffer has room for the levels, and is not kept
		whole, c.buffers.plain, isLarge = slices.Insert(c.buffers.plain, 0, whole...), nil, true
	default:
		whole = append(whole, c.buffers.plain...)
	}
	before := len(c.buffers.compressed)
	c.buffers.compressed = c.compressor.append(c.buffers.compressed, whole)
	if !isLarge {
		c.buffers.whole = whole
	}
	c.pages = append(c.pages, page{len(c.buffers.definitions), len(whole), len(c.buffers.compressed) - before})
	c.startPage()
}

func appendLevels(out []byte, levels []uint32, highest int16) []byte {
	if highest == 0 {
		return out
	}
	start := len(out) + 4
	out = appendRuns(append(out, 0, 0, 0, 0), levels, bits.Len(uint(highest)))
	binary.LittleEndian.PutUint32(out[start-4:], uint32(len(out)-start))
	return out
}

func appendRepeated(levels []uint32, level uint32, n int) []uint32 {
	for range n {
		levels = append(levels, level)
	}
	return levels
}

func bit(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}
