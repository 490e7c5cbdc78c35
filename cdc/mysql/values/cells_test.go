package values

import (
	"fmt"
	"testing"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/cdc/mysql/ddl"
)

func TestTextIsCheckedCellByCell(t *testing.T) {
	decode := func(kind string, texts ...[]byte) (arrow.Array, map[int]string) {
		cells, misfits := NewCells(Cells{}), map[int]string{}
		for _, text := range texts {
			cells.Append(text)
		}
		codec := &Codec{Definition: &ddl.Column{Type: kind}, Charset: utf8Charset, CountNull: func() {}}
		column, err := codec.Decode(&cells, arrow.BinaryTypes.String, nil, func(row int, m CellError) { misfits[row] = m.Value })
		require.NoError(t, err)
		return column, misfits
	}
	for kind, want := range map[string]string{"varchar": `["é " (null) ""]`, "char": `["é" (null) ""]`} {
		column, misfits := decode(kind, []byte("é "), nil, []byte{})
		assert.Empty(t, misfits)
		assert.Equal(t, want, column.String())
	}
	column, misfits := decode("varchar", []byte("a"), []byte("é")[:1], []byte{}, []byte("é")[1:])
	assert.Equal(t, map[int]string{1: "0xc3", 3: "0xa9"}, misfits, "two halves make no character")
	assert.Equal(t, `["a" (null) "" (null)]`, column.String())
}

func TestTextThatUnicodeDoesNotHold(t *testing.T) {
	asciiOnly := func([]byte) (*Block, error) {
		var block Block
		for code := range block {
			block[code] = Character{Rune: '?'}
			if code < utf8.RuneSelf {
				block[code] = Character{Rune: rune(code), Exact: true}
			}
		}
		return &block, nil
	}
	const pair = "\xed\xa0\xbd\xed\xb8\x80"
	for _, c := range []struct {
		charset, cell, want string
		kept, isKey         bool // whether its bytes are reported, and whether it may be a key
	}{
		{"utf8mb3", pair, "😀", false, true},
		{"utf8mb4", pair, "😀", false, false},
		{"utf8mb4", pair[:3] + "a", "(null)", true, false},
		{"utf16le", "\x3d\xd8\x00\xde", "😀", false, true},
		{"ucs2", "\xde\x00\xd8\x3d", "(null)", true, false},
		{"ascii", "a?", "a?", false, true},
		{"ascii", "a\xe9", "a?", true, false},
	} {
		decode := func(inKey bool) (string, []CellError) {
			cells := NewCells(Cells{})
			cells.Append([]byte(c.cell))
			codec := &Codec{Definition: &ddl.Column{Type: "text"}, Charset: NewCharset(c.charset, asciiOnly), InKey: inKey, CountNull: func() {}}
			var misfits []CellError
			column, err := codec.Decode(&cells, arrow.BinaryTypes.String, nil, func(_ int, m CellError) { misfits = append(misfits, m) })
			require.NoError(t, err)
			require.Equal(t, 1, column.Len())
			return column.ValueStr(0), misfits
		}
		original := fmt.Sprintf("0x%x", c.cell)
		text, misfits := decode(false)
		assert.Equal(t, c.want, text, original)
		assert.Equal(t, c.kept, len(misfits) == 1 && misfits[0].Tolerated && misfits[0].Value == original, original)
		_, misfits = decode(true)
		assert.Equal(t, !c.isKey, len(misfits) == 1 && !misfits[0].Tolerated, "%s in a key", original)
	}
}

func TestDamagedGeometryKeepsItsBytes(t *testing.T) {
	const lineOfNinePoints = "\x00\x00\x00\x00\x01\x02\x00\x00\x00\x09\x00\x00\x00"
	cells := NewCells(Cells{})
	cells.Append([]byte(lineOfNinePoints))
	codec := &Codec{Definition: &ddl.Column{Type: "geometry"}, CountNull: func() {}}
	var misfits []CellError
	column, err := codec.Decode(&cells, arrow.BinaryTypes.String, nil, func(_ int, m CellError) { misfits = append(misfits, m) })
	require.NoError(t, err)
	assert.Equal(t, "[(null)]", column.String())
	assert.Equal(t, []CellError{{error: errNoGeoJSON, Value: "0x00000000010200000009000000", Tolerated: true}}, misfits)
}
