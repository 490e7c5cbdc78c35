package values

import (
	"bytes"
	"errors"
	"iter"
	"slices"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// Cells are one column's values as the server sent them. They are laid out as
// an Arrow array is, so that most text becomes one without being copied again.
type Cells struct {
	data    []byte
	offsets []int32
	nulls   []int // their rows
}

// NewCells returns no cells, with room for somewhat more than like has.
func NewCells(like Cells) Cells {
	const mostBytes = 4 << 20 // one large object says nothing of the next
	room := func(n int) int { return min(n+n/16, mostBytes) }
	return Cells{data: make([]byte, 0, room(len(like.data))), offsets: make([]int32, 1, 1+room(len(like.offsets)))}
}

// Grow makes room for somewhat more than so many times the cells that there are.
func (c *Cells) Grow(times float64) {
	more := func(n int) int { return int(float64(n) * (1.06*times - 1)) }
	c.data, c.offsets = slices.Grow(c.data, more(len(c.data))), slices.Grow(c.offsets, more(len(c.offsets)))
}

// Append copies a cell, of which nil is NULL.
func (c *Cells) Append(cell []byte) {
	if cell == nil {
		c.nulls = append(c.nulls, c.len())
	}
	c.data = append(c.data, cell...)
	c.offsets = append(c.offsets, int32(len(c.data)))
}

// All yields each cell, and nil for NULL.
func (c *Cells) All() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		nulls := c.nulls
		for row := range c.len() {
			cell := c.at(row)
			if len(nulls) > 0 && nulls[0] == row {
				cell, nulls = nil, nulls[1:]
			}
			if !yield(cell) {
				return
			}
		}
	}
}

func (c *Cells) at(row int) []byte { return c.data[c.offsets[row]:c.offsets[row+1]] }

func (c *Cells) len() int { return len(c.offsets) - 1 }

// CellError is a value that the server holds, and its column's type in the lake cannot.
type CellError struct {
	error
	Value string
	// Tolerated means that no other type would hold it either. Its row is synced all the same,
	// with NULL in its place, or with as much of a text as Unicode has.
	Tolerated bool
}

func (m CellError) Unwrap() error { return m.error }

// Decode returns the cells as an array of the type that Describe gave, and reports each
// unfitCell. They are a result's, or the log's in a format that Fits.
func (c *Codec) Decode(cells *Cells, kind arrow.DataType, logged *Format, report func(row int, m CellError)) (arrow.Array, error) {
	if (logged == nil || !logged.Compressed) && c.keeps(cells) {
		return cells.array(kind), nil
	}
	out := array.NewBuilder(memory.DefaultAllocator, kind)
	out.Reserve(cells.len())
	var decode decoder
	if logged == nil {
		decode = c.fromResult(out)
	} else {
		decode = c.fromLog(out, *logged)
	}
	nulls := cells.nulls
	for row := range cells.len() {
		if len(nulls) > 0 && nulls[0] == row {
			out.AppendNull()
			nulls = nulls[1:]
		} else if err := decode(cells.at(row)); err != nil {
			m, isMisfit := errors.AsType[CellError](err)
			if !isMisfit {
				return nil, err
			}
			report(row, m)
			if out.Len() == row {
				out.AppendNull()
			}
		}
	}
	return out.NewArray(), nil
}

// keeps reports whether decoding would leave all the cells as they are.
func (c *Codec) keeps(cells *Cells) bool {
	switch family := FamilyOf(*c.Definition); {
	case family == Bytes:
		return c.Definition.Type != "binary"
	case family != Text || !c.Charset.isUTF8 || !utf8.Valid(cells.data):
		return false
	}
	// Each is valid too, unless one begins inside a character.
	padded := c.Definition.Type == "char"
	for row := range cells.len() {
		if cell := cells.at(row); len(cell) > 0 && (!utf8.RuneStart(cell[0]) || padded && cell[len(cell)-1] == ' ') {
			return false
		}
	}
	return true
}

func (c *Cells) array(kind arrow.DataType) arrow.Array {
	buffers := []*memory.Buffer{nil, memory.NewBufferBytes(arrow.GetBytes(c.offsets)), memory.NewBufferBytes(c.data)}
	if len(c.nulls) > 0 {
		valid := bytes.Repeat([]byte{0xFF}, int(bitutil.BytesForBits(int64(c.len()))))
		for _, row := range c.nulls {
			bitutil.ClearBit(valid, row)
		}
		buffers[0] = memory.NewBufferBytes(valid)
	}
	return array.MakeFromData(array.NewData(kind, c.len(), buffers, nil, len(c.nulls), 0))
}
