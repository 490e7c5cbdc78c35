package schema

import (
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// valuesOf reads a comma list in JSON.
func valuesOf(t *testing.T, kind Type, list string) arrow.Array {
	t.Helper()
	values, _, err := array.FromJSON(memory.DefaultAllocator, kind.Arrow(), strings.NewReader("["+list+"]"))
	require.NoError(t, err)
	return values
}

func TestConstants(t *testing.T) {
	for _, c := range []struct {
		kind    Type
		value   string
		refused bool
	}{
		{Boolean.Type(), "true", false}, {Int.Type(), "-12", false}, {Long.Type(), "9007199254740993", true},
		{Double.Type(), "0.1", false}, {Double.Type(), "-0.0", true}, {Float.Type(), "0.1", true}, {DecimalType(5, 2), `"1.20"`, false},
		{Date.Type(), `"2031-05-09"`, false}, {Date.Type(), `"0000-01-01"`, true},
		{Timestamp.Type(), `"2031-05-09T07:08:09.5"`, false}, {Instant.Type(), `"2031-05-09T07:08:09+00:00"`, false},
		{String.Type(), `"\"é"`, false}, {StringList.Type(), `["a"]`, true},
	} {
		one := valuesOf(t, c.kind, c.value)
		constant, ok := ConstantOf(c.kind, one)
		if assert.Equal(t, c.refused, !ok, c) && ok {
			assert.Equal(t, c.value, string(constant))
			column, err := Field{Type: c.kind, Initial: constant}.Fill(5000)
			require.NoError(t, err)
			require.Equal(t, 5000, column.Len())
			assert.Equal(t, one.ValueStr(0), column.ValueStr(4999))
		}
	}
}
