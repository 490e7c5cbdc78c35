package values

import (
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/cdc/mysql/ddl"
)

func TestTextIsCheckedCellByCell(t *testing.T) {
	decode := func(kind string, texts ...[]byte) (arrow.Array, int, error) {
		cells := NewCells(Cells{})
		for _, text := range texts {
			cells.Append(text)
		}
		return (&Codec{Definition: ddl.Column{Type: kind}, Charset: utf8Charset}).Decode(&cells, arrow.BinaryTypes.String, nil)
	}
	for kind, want := range map[string]string{"varchar": `["é " (null) ""]`, "char": `["é" (null) ""]`} {
		column, _, err := decode(kind, []byte("é "), nil, []byte{})
		require.NoError(t, err)
		assert.Equal(t, want, column.String())
	}
	_, failed, err := decode("varchar", []byte("a"), []byte("é")[:1], []byte{}, []byte("é")[1:])
	assert.ErrorIs(t, err, errNotUnicode, "two halves make no character")
	assert.Equal(t, 1, failed)
}
