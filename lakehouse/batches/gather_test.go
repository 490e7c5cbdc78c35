package batches

import (
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/lakehouse/pool"
)

func batchOf(t *testing.T, kind arrow.DataType, values ...string) arrow.RecordBatch {
	t.Helper()
	column, _, err := array.FromJSON(memory.DefaultAllocator, kind, strings.NewReader("["+strings.Join(values, ",")+"]"))
	require.NoError(t, err)
	return array.NewRecordBatch(arrow.NewSchema([]arrow.Field{{Type: kind, Nullable: true}}, nil), []arrow.Array{column}, int64(len(values)))
}

func TestGatherTakesFromSlicesAndNulls(t *testing.T) {
	for kind, v := range map[arrow.DataType][2]string{
		arrow.FixedWidthTypes.Boolean:          {"true", "false"},
		arrow.PrimitiveTypes.Float32:           {"1.5", "-2"},
		arrow.PrimitiveTypes.Int64:             {"-1", "5000000000"},
		&arrow.Decimal128Type{Precision: 38}:   {`"-1"`, `"99999999999999999999"`},
		arrow.BinaryTypes.String:               {`""`, `"two"`},
		arrow.ListOf(arrow.BinaryTypes.String): {`["a", null]`, `[]`},
	} {
		nulls := batchOf(t, kind, "null")
		from := []arrow.RecordBatch{
			batchOf(t, kind, v[0], "null", v[1]).NewSlice(1, 3), batchOf(t, kind, v[1], v[0]),
			array.NewRecordBatch(nulls.Schema(), []arrow.Array{array.MakeArrayOfNull(memory.DefaultAllocator, kind, 1)}, 1),
		}
		got := Gather(from, []Pick{{1, 1}, {0, 0}, {0, 1}, {2, 0}, {1, 1}}, pool.New(2))
		assert.True(t, array.RecordEqual(batchOf(t, kind, v[0], "null", v[1], "null", v[0]), got), "%v", got)
	}
}

func TestArrangeGoesByEachRowsOwnSize(t *testing.T) {
	large := `"` + strings.Repeat("x", 1000) + `"`
	from := []arrow.RecordBatch{batchOf(t, arrow.BinaryTypes.String, large, large, `"a"`, `"b"`, `"c"`, `"d"`)}
	var sizes []int64
	for batch := range Arrange(from, Picks(from, func(row int) bool { return row != 3 }), 1000, pool.Pool{}) {
		sizes = append(sizes, batch.NumRows())
	}
	assert.Equal(t, []int64{1, 1, 3}, sizes)
}
