package schema

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAVariantReadsTheSameBeforeAndAfterItIsStored(t *testing.T) {
	for text, want := range map[string]string{
		` {"b": [1, true, null, "é\u0041\n"], "a": {}, "": []} `: `{"":[],"a":{},"b":[1,true,null,"éA\n"]}`,
		`[9223372036854775807, 9223372036854775808]`:             `[9223372036854775807,9223372036854775808]`,
		`[1.50, -0.001, 123456789.123456789, 0.0]`:               `[1.50,-0.001,123456789.123456789,0.0]`,
		`-1234567890123456789.1234567890123456789`:               `-1234567890123456789.1234567890123456789`,
		`[1e300, 1.0E21, 5e-324, -0.0, 0e0]`:                     `[1e+300,1e+21,5e-324,-0e+00,0e+00]`,
		`1000000000000000000000000000000000000000`:               `1e+39`,
		`null`: `null`,
	} {
		for _, form := range []string{text, want} {
			got, err := asVariant(form)
			require.NoError(t, err, form)
			assert.Equal(t, want, got)
		}
	}
}

func TestAVariantRoundsAndDropsNothing(t *testing.T) {
	for text, cause := range map[string]string{
		`{"secret": 1, "secret": 2}`:               "has a name twice",
		`1234567890123456789012345678901234567890`: "too many digits",
		`1e400`:         "too many digits",
		`-1e-999999999`: "too many digits",
		`{} {}`:         "more follows",
		`{"a"`:          "cannot hold",
		``:              "cannot hold",
	} {
		_, err := asVariant(text)
		require.ErrorContains(t, err, cause, text)
		assert.NotContains(t, err.Error(), "secret")
	}
}
