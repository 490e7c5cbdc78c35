package expression

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/schema"
)

// project passes one row, with the value of column c in JSON, through shape.
func project(t *testing.T, shape schema.Shape, c schema.Type, value string) ([]arrow.Array, error) {
	t.Helper()
	shard := schema.Shard{Table: &schema.Table{Name: schema.Name{Database: "db", Table: "t"}, Columns: []schema.Column{{Name: "id", Type: schema.Int.Type()}, {Name: "c", Type: c}}, Key: []string{"id"}}}
	design, err := shape.Design([]schema.Shard{shard})
	if err != nil {
		return nil, err
	}
	projection, err := shape.Project(shard, design.Layout)
	require.NoError(t, err)
	rows, _, err := array.RecordFromJSON(memory.DefaultAllocator, shard.Arrow(), strings.NewReader(`[{"id": 7, "c": `+value+`}]`))
	require.NoError(t, err)
	projected, err := projection.Apply(schema.Rows{RecordBatch: rows}, nil, nil)
	return projected.Columns, err
}

func TestComputedColumns(t *testing.T) {
	const at = `1925334489012345` // 2031-01-04 23:08:09.012345, a Saturday
	for _, c := range []struct {
		call  string
		input schema.Type
		value string
		want  string // or, after "!", a part of the error
	}{
		{"YEAR(c)", schema.Date.Type(), `"1969-12-31"`, "1969"},
		{"hour(c)", schema.Date.Type(), `"1969-12-31"`, "0"},
		{"hour(c)", schema.Timestamp.Type(), at, "23"},
		{"day(c)", schema.Instant.Type(), at, "5"},
		{"month(c)", schema.String.Type(), `"2031-5-9"`, "5"},
		{"minute(c)", schema.String.Type(), `"2031-05-09T07:08"`, "8"},
		{"second(c)", schema.String.Type(), `"2031-05-09 07:08:09.5"`, "9"},
		{"year(c)", schema.String.Type(), `"soon"`, "!column x, key id=7: --computed_column needs a time"},
		{"year(c)", schema.Date.Type(), `null`, "(null)"},
		{"year(c)", schema.Int.Type(), `-1`, "1969"},
		{"second(c, 3)", schema.Long.Type(), `61999`, "1"},
		{"year(c, 6)", schema.String.Type(), `"1000000000000000"`, "2001"},
		{"year(c)", schema.Double.Type(), `1`, "!cannot be read as a time"},
		{"date_format(c, yyyy-MM-dd'T'HH:mm:ss.SSS)", schema.Timestamp.Type(), at, "2031-01-04T23:08:09.012"},
		{"date_format(c, yy/M/d h a EEE MMMM Q DDD)", schema.Timestamp.Type(), at, "31/1/4 11 PM Sat January 1 004"},
		{"date_format(c, YYYY-ww)", schema.Date.Type(), `"2030-12-29"`, "2031-01"},
		{"date_format(c, H 'o''clock')", schema.Timestamp.Type(), at, "23 o'clock"},
		{"date_format(c, yyyyMMdd, 9)", schema.Long.Type(), `86400000000000`, "19700102"},
		{"substring(c, 2)", schema.String.Type(), `"😀abc"`, "abc"},
		{"substring(c, 0, 7)", schema.Timestamp.Type(), at, "2031-01"},
		{"substring(c, 1, 5)", schema.String.Type(), `"abc"`, "!has 3 characters"},
		{"truncate(c, 10)", schema.Int.Type(), `-1`, "-10"},
		{"truncate(c, 10)", schema.Int.Type(), `-2147483648`, "!no longer fits"},
		{"truncate(c, 10)", schema.DecimalType(6, 3), `"8.250"`, "8.2"},
		{"truncate(c, 10)", schema.DecimalType(6, 3), `"-8.250"`, "-8.3"},
		{"truncate(c, 2)", schema.String.Type(), `"abc"`, "ab"},
		{"truncate(c, 2)", schema.Date.Type(), `null`, "!truncate takes"},
		{"cast( a b )", schema.Int.Type(), `1`, " a b "},
		{"cast(2031-05-09, date)", schema.Int.Type(), `1`, "2031-05-09"},
		{"upper(c)", schema.String.Type(), `"é"`, "É"},
		{"lower(c)", schema.Int.Type(), `1`, "!lower takes text"},
		{"trim(c)", schema.String.Type(), `"\t a "`, "a"},
	} {
		computed, err := ParseComputed("x=" + c.call)
		require.NoError(t, err)
		columns, err := project(t, schema.Shape{Computed: []schema.Computed{computed}, Zone: time.FixedZone("", 2*3600)}, c.input, c.value)
		if part, fails := strings.CutPrefix(c.want, "!"); fails {
			assert.ErrorContains(t, err, part, c.call)
		} else if assert.NoError(t, err, c.call) {
			assert.Equal(t, c.want, columns[2].ValueStr(0), c.call)
		}
	}
}

func TestNowIsTheLocalWallClock(t *testing.T) {
	computed, err := ParseComputed("x=now()")
	require.NoError(t, err)
	wallClock := func() arrow.Timestamp {
		micros, _ := encodeTime(time.Now().Truncate(time.Millisecond), schema.Timestamp)
		return arrow.Timestamp(micros)
	}
	before := wallClock()
	columns, err := project(t, schema.Shape{Computed: []schema.Computed{computed}}, schema.Int.Type(), "1")
	require.NoError(t, err)
	got := columns[2].(*array.Timestamp).Value(0)
	assert.True(t, before <= got && got <= wallClock())

	_, err = project(t, schema.Shape{Computed: []schema.Computed{computed}, PrimaryKey: []string{"id", "x"}}, schema.Int.Type(), "1")
	assert.ErrorContains(t, err, "changes with every write")
}

func TestInvalidComputedColumns(t *testing.T) {
	for text, want := range map[string]string{
		"year(c)": "name=function", "x=upper(trim(c))": "do not nest", "x=nosuch(c)": "unknown function", "x=year()": "number of arguments",
		"x=year(c, 2)": "precision", "x=substring(c, 2, 2)": "above begin", "x=truncate(c, 0)": "from 1",
		"x=cast(c, INT)": "makes a constant", "x=cast(1, WORD)": "unknown type", "x=date_format(c, yyyy zzz)": `"zzz"`,
	} {
		_, err := ParseComputed(text)
		assert.ErrorContains(t, err, want, text)
	}
	a, _ := ParseComputed("a=upper(b)")
	b, _ := ParseComputed("b=upper(a)")
	_, err := schema.OrderComputed([]schema.Computed{a, b})
	assert.ErrorContains(t, err, "depends on itself")
}

func TestWallClockKeyThatOccursTwice(t *testing.T) {
	zone, err := time.LoadLocation("Europe/Oslo")
	require.NoError(t, err)
	shape := schema.Shape{PrimaryKey: []string{"c"}, Mapping: schema.TypeMapping{General: schema.TypeOptions{TimestampToLocal: true}}, Zone: zone}
	for utc, twice := range map[string]bool{
		"2024-10-26 23:59:59": false, "2024-10-27 00:00:00": true, "2024-10-27 01:59:59": true, "2024-10-27 02:00:00": false, "2024-03-31 01:00:00": false,
	} {
		instant, err := time.Parse(time.DateTime, utc)
		require.NoError(t, err)
		_, err = project(t, shape, schema.Instant.Type(), strconv.FormatInt(instant.UnixMicro(), 10))
		assert.Equal(t, twice, err != nil, utc)
	}
}
