package values

import (
	"testing"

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
		codec := &Codec{Definition: ddl.Column{Type: kind}, Charset: utf8Charset, CountNull: func() {}}
		column, err := codec.Decode(&cells, arrow.BinaryTypes.String, nil, func(row int, m Misfit) { misfits[row] = m.Value })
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
