package schema

import (
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A repair's rows in a changelog have to spell a key as the log's rows do.
func TestATargetsValueIsShownAsItsSources(t *testing.T) {
	zone := time.FixedZone("east", 5*3600+1800)
	money, wider, text := Type{Kind: Decimal, Precision: 9, Scale: 2}, Type{Kind: Decimal, Precision: 20, Scale: 4}, String.Type()
	for _, c := range []struct {
		from, to Type
		value    string
	}{
		{Boolean.Type(), text, `true`}, {Int.Type(), text, `-7`}, {Long.Type(), text, `5000000000`}, {Int.Type(), Long.Type(), `7`},
		{Float.Type(), text, `1.1e10`}, {Double.Type(), text, `0.1`}, {Float.Type(), Double.Type(), `0.1`},
		{money, text, `"1.50"`}, {money, wider, `"1.50"`}, {Binary.Type(), text, `"YWI="`}, {text, text, `"7"`}, {Date.Type(), text, `"2025-03-04"`},
		{Timestamp.Type(), text, `"2025-03-04 05:06:07.5"`}, {Instant.Type(), text, `"2025-03-04 05:06:07Z"`}, {Instant.Type(), Timestamp.Type(), `"2025-03-04 05:06:07Z"`},
	} {
		values, _, err := array.FromJSON(memory.DefaultAllocator, c.from.Arrow(), strings.NewReader("["+c.value+", null]"))
		require.NoError(t, err)
		converted, err := cast(values, Column{Type: c.from}, c.to, zone)
		require.NoError(t, err)
		for row := range values.Len() {
			assert.Equal(t, Object{{"v", Value(values, row)}}.String(), Object{{"v", uncast(converted, row, c.from, zone)}}.String(), "%s to %s", c.from, c.to)
		}
	}
}
