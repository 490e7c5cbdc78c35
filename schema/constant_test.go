package schema

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestConstants(t *testing.T) {
	for _, c := range []struct {
		kind         Type
		text, filled string // filled is empty for a text that has to be refused
	}{
		{Boolean.Type(), "1", "true"}, {Boolean.Type(), "2", ""},
		{Int.Type(), "-12", "-12"}, {Int.Type(), "1.5", ""}, {Long.Type(), "9007199254740993", ""},
		{Double.Type(), "0.1", "0.1"}, {Double.Type(), "-0", ""}, {Float.Type(), "0.1", ""},
		{DecimalType(5, 2), "1.25", "1.25"}, {DecimalType(5, 2), "1.255", ""},
		{Date.Type(), "2031-05-09", "2031-05-09"}, {Date.Type(), "0000-00-00", ""},
		{Timestamp.Type(), "2031-05-09 07:08:09.5", ""}, {Instant.Type(), "2031-05-09 07:08:09", ""},
		{String.Type(), `"é<`, `"é<`},
	} {
		constant, ok := ParseConstant(c.kind, c.text)
		if assert.Equal(t, c.filled != "", ok, c) && ok {
			column, err := Field{Type: c.kind, Initial: constant}.Fill(2)
			require.NoError(t, err)
			assert.Equal(t, c.filled, column.ValueStr(1))
		}
	}
}
