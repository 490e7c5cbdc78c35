package stats

import (
	"bytes"
	"encoding/binary"
	"math"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
	"lakesync/lakehouse/pages"
	"lakesync/lakehouse/pool"
)

var types = iceberg.PrimitiveTypes

func double(x float64) []byte { return binary.LittleEndian.AppendUint64(nil, math.Float64bits(x)) }

// describe writes a column named a.b, with a row group for each JSON array, and returns its metrics and what it holds.
func describe(t *testing.T, kind iceberg.Type, properties iceberg.Properties, groups ...string) (*Metrics, *Observed) {
	t.Helper()
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "a.b", Type: kind})
	columns, err := table.SchemaToArrowSchema(schema, nil, true, false)
	require.NoError(t, err)
	w, err := pages.NewWriter(&bytes.Buffer{}, columns, pages.Compression{Codec: compress.Codecs.Snappy}, pool.Pool{})
	require.NoError(t, err)
	observed := Observe(schema)
	for _, group := range groups {
		column, _, err := array.FromJSON(memory.DefaultAllocator, columns.Field(0).Type, strings.NewReader(group))
		require.NoError(t, err)
		require.NoError(t, w.WriteRowGroup(array.NewRecordBatch(columns, []arrow.Array{column}, int64(column.Len()))))
		observed.Add([]arrow.Array{column})
	}
	footer, err := w.Finish()
	require.NoError(t, err)
	metrics, err := FromFooter(footer, schema, properties)
	require.NoError(t, err)
	return metrics, observed
}

func TestBoundsFromAFooter(t *testing.T) {
	negativeZero := math.Copysign(0, -1)
	twoTo126 := append([]byte{0x40}, make([]byte, 15)...)
	for name, c := range map[string]struct {
		kind         iceberg.Type
		groups       []string
		lower, upper []byte
	}{
		"row groups":     {types.Int32, []string{`[5, null]`, `[null]`, `[-1]`}, []byte{255, 255, 255, 255}, []byte{5, 0, 0, 0}},
		"only NULL":      {types.Int64, []string{`[null]`}, nil, nil},
		"boolean":        {types.Bool, []string{`[true, null]`}, []byte{1}, []byte{1}},
		"empty string":   {types.String, []string{`["US"]`, `[""]`}, []byte{}, []byte("US")},
		"empty binary":   {types.Binary, []string{`[""]`}, []byte{}, []byte{}},
		"truncated":      {types.String, []string{`["0123456789abcdeéz"]`}, []byte("0123456789abcdeé"), []byte("0123456789abcdeê")},
		"one very long":  {types.String, []string{`["a"]`, `["` + strings.Repeat("z", 5000) + `"]`}, nil, nil},
		"zero":           {types.Float64, []string{`[0]`}, double(negativeZero), double(0)},
		"negative zero":  {types.Float64, []string{`["-0"]`}, double(negativeZero), double(0)},
		"NaN":            {types.Float64, []string{`[1]`, `[2, "NaN"]`}, nil, nil},
		"short decimal":  {iceberg.DecimalTypeOf(9, 2), []string{`["1.28"]`, `["-1.28"]`}, []byte{0x80}, []byte{0, 0x80}},
		"middle decimal": {iceberg.DecimalTypeOf(18, 2), []string{`["-1.29", "0"]`}, []byte{0xff, 0x7f}, []byte{0}},
		"38 digits":      {iceberg.DecimalTypeOf(38, 0), []string{`["85070591730234615865843651857942052864"]`}, twoTo126, twoTo126},
		"long decimal":   {iceberg.DecimalTypeOf(30, 2), []string{`["1.27"]`, `["-0.01"]`}, []byte{0xff}, []byte{0x7f}},
	} {
		t.Run(name, func(t *testing.T) {
			metrics, observed := describe(t, c.kind, nil, c.groups...)
			assert.Equal(t, c.lower, metrics.Lower[1])
			assert.Equal(t, c.upper, metrics.Upper[1])
			assert.NoError(t, observed.Check(metrics))
		})
	}
}

func TestMetricsModes(t *testing.T) {
	const value = `["0123456789abcdefg", null]`
	for mode, lower := range map[string]string{"none": "", "counts": "", "Truncate(2)": "01", "full": "0123456789abcdefg"} {
		metrics, _ := describe(t, types.String, iceberg.Properties{"write.metadata.metrics.default": "truncate(5)", "write.metadata.metrics.column.a.b": mode}, value)
		assert.Equal(t, lower, string(metrics.Lower[1]), mode)
		assert.Equal(t, mode != "none", metrics.Nulls[1] == 1, mode)
	}
	_, err := modeOf("a", iceberg.Properties{"write.metadata.metrics.default": "truncate(0)"})
	assert.ErrorContains(t, err, "write.metadata.metrics.default is truncate(0)")
}

func TestTruncatedBoundsAdmitTheirValue(t *testing.T) {
	random := testseed.Rand(t, 0)
	characters := []rune{0, 'a', 0x7f, 0x7ff, 0xd7ff, 0xfffd, 0xffff, utf8.MaxRune}
	for range 5000 {
		var text, binary []byte
		for range random.IntN(5) {
			text = utf8.AppendRune(text, characters[random.IntN(len(characters))])
			binary = append(binary, []byte{0, 0xfe, 0xff}[random.IntN(3)])
		}
		for kind, value := range map[iceberg.Type][]byte{types.String: text, types.Binary: binary} {
			b := bounds{value, value}.truncated(kind, 2)
			require.LessOrEqual(t, string(b.lower), string(value))
			require.True(t, b.upper == nil || string(b.upper) >= string(value), "%q is below %q", b.upper, value)
			require.LessOrEqual(t, utf8.RuneCount(b.upper), 2)
			require.True(t, kind == types.Binary || utf8.Valid(b.lower) && utf8.Valid(b.upper), "%q", value)
		}
	}
}

func TestCheckFindsBoundsThatLeaveOutAValue(t *testing.T) {
	for name, c := range map[string]struct {
		kind   iceberg.Type
		values string
		wrong  Metrics
	}{
		"empty string":  {types.String, `["a", ""]`, Metrics{Lower: map[int][]byte{1: []byte("a")}}},
		"cut short":     {types.String, `["a", "abc"]`, Metrics{Upper: map[int][]byte{1: []byte("ab")}}},
		"negative zero": {types.Float64, `[1, "-0"]`, Metrics{Lower: map[int][]byte{1: double(0)}}},
		"NaN":           {types.Float32, `[1, "NaN"]`, Metrics{NaNs: map[int]int64{1: 0}}},
		"NULL":          {types.Date, `[1, null]`, Metrics{Nulls: map[int]int64{1: 0}}},
		"decimal":       {iceberg.DecimalTypeOf(9, 0), `["128"]`, Metrics{Upper: map[int][]byte{1: {0x80}}}},
		"boolean":       {types.Bool, `[false, true]`, Metrics{Upper: map[int][]byte{1: {0}}}},
	} {
		_, observed := describe(t, c.kind, nil, c.values)
		assert.ErrorContains(t, observed.Check(&c.wrong), "column a.b", name)
	}
}

func TestSummaries(t *testing.T) {
	for name, c := range map[string]struct {
		kind            iceberg.Type
		values          []any
		lower, upper    []byte
		hasNull, hasNaN bool
	}{
		"empty string": {kind: types.String, values: []any{"US", "", "DE"}, lower: []byte{}, upper: []byte("US")},
		"empty binary": {kind: types.Binary, values: []any{[]byte(nil), nil}, lower: []byte{}, upper: []byte{}, hasNull: true},
		"zero":         {kind: types.Float64, values: []any{0.0}, lower: double(math.Copysign(0, -1)), upper: double(0)},
		"NaN":          {kind: types.Float64, values: []any{math.NaN(), 1.0}, lower: double(1), upper: double(math.Inf(1)), hasNaN: true},
	} {
		fields := []iceberg.NestedField{{ID: 1000, Name: "p", Type: c.kind}}
		var partitions []map[int]any
		for _, value := range c.values {
			partitions = append(partitions, map[int]any{1000: value})
		}
		summaries, err := Summarize(fields, partitions)
		require.NoError(t, err)
		assert.Equal(t, []iceberg.FieldSummary{{ContainsNull: c.hasNull, ContainsNaN: &c.hasNaN, LowerBound: &c.lower, UpperBound: &c.upper}}, summaries, name)
		assert.NoError(t, CheckSummaries(summaries, fields, partitions), name)
		summaries[0].LowerBound = nil
		assert.ErrorContains(t, CheckSummaries(summaries, fields, partitions), "partition field p", name)
	}
}
