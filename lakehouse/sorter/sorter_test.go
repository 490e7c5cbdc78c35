package sorter

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
	"lakesync/lakehouse/cache"
	"lakesync/lakehouse/pool"
)

// sorted takes each row as a JSON object, and gives its cells back as text.
func sorted(t *testing.T, types []arrow.DataType, curve Curve, memoryBytes int64, rows []string) (result [][]string) {
	t.Helper()
	var fields []arrow.Field
	order := Order{Curve: curve}
	for i, kind := range types {
		fields, order.Columns = append(fields, arrow.Field{Name: string(rune('a' + i)), Type: kind, Nullable: true}), append(order.Columns, i)
	}
	schema := arrow.NewSchema(fields, nil)
	s := New(schema, order, memoryBytes, func() (cache.File, error) { return os.CreateTemp(t.TempDir(), "") }, pool.New(2))
	defer s.Close()
	for part := range slices.Chunk(rows, 20) {
		batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader("["+strings.Join(part, ",")+"]"))
		require.NoError(t, err)
		require.NoError(t, s.Add(batch))
	}
	require.NoError(t, s.Drain(t.Context(), nil, func(batch arrow.RecordBatch) error {
		for row := range int(batch.NumRows()) {
			var cells []string
			for _, column := range batch.Columns() {
				cells = append(cells, column.ValueStr(row))
			}
			result = append(result, cells)
		}
		return nil
	}))
	return result
}

func TestSortsInMemoryAndThroughSeveralMerges(t *testing.T) {
	random := testseed.Rand(t, 0)
	var rows []string
	var want [][]string
	for range 40 * fanIn {
		a, b := strings.Repeat("x", random.IntN(4)), fmt.Sprint(100+random.IntN(300))
		rows, want = append(rows, fmt.Sprintf(`{"a": %q, "b": %s}`, a, b)), append(want, []string{a, b})
	}
	slices.SortFunc(want, slices.Compare)
	for _, memoryBytes := range []int64{1 << 30, 16 << 10, 1} {
		assert.Equal(t, want, sorted(t, []arrow.DataType{arrow.BinaryTypes.String, arrow.PrimitiveTypes.Int32}, Lexical, memoryBytes, rows))
	}
}

func TestEachTypeSortsByValue(t *testing.T) {
	for kind, ascending := range map[arrow.DataType]string{
		arrow.PrimitiveTypes.Int64:                     "-9000000000 -1 0 2 10",
		arrow.PrimitiveTypes.Float64:                   "-1e+20 -2.5 -1 0 0.5 3",
		arrow.FixedWidthTypes.Boolean:                  "false true",
		&arrow.Decimal128Type{Precision: 9, Scale: 1}:  "-10.5 -0.5 2.5 10.5",
		&arrow.Decimal128Type{Precision: 38, Scale: 0}: "-99999999999999999999 -1 7 99999999999999999999",
	} {
		rows, want := []string{"{}"}, [][]string{{array.NullValueStr}}
		for value := range strings.FieldsSeq(ascending) {
			rows, want = append(rows, `{"a": `+value+`}`), append(want, []string{value})
		}
		slices.Reverse(rows)
		assert.Equal(t, want, sorted(t, []arrow.DataType{kind}, Lexical, 1<<20, rows), kind)
	}
}

func TestCurves(t *testing.T) {
	var grid []string
	for i := range 64 {
		grid = append(grid, fmt.Sprintf(`{"a": %d, "b": %d}`, i/8, i%8))
	}
	types := []arrow.DataType{arrow.PrimitiveTypes.Int32, arrow.PrimitiveTypes.Int64}
	assert.Equal(t, "[[0 0] [0 1] [1 0] [1 1] [0 2] [0 3] [1 2] [1 3] [2 0]]", fmt.Sprint(sorted(t, types, ZOrder, 1<<20, grid)[:9]))

	path := sorted(t, types, Hilbert, 1<<20, grid)
	require.Len(t, path, len(grid))
	for i, to := range path[1:] {
		da, db := int(to[0][0])-int(path[i][0][0]), int(to[1][0])-int(path[i][1][0])
		assert.Equal(t, 1, da*cmp.Compare(da, 0)+db*cmp.Compare(db, 0), "each step of Hilbert's curve is to a neighbour")
	}
}

func TestMergesRunsAndLosesNoRowOfOneThatIsOutOfOrder(t *testing.T) {
	schema := arrow.NewSchema([]arrow.Field{{Type: arrow.PrimitiveTypes.Int64}}, nil)
	merged := func(runs ...[]int64) (all []int64) {
		var sources []Run
		for _, values := range runs {
			sources = append(sources, func(out Sink) (err error) {
				for part := range slices.Chunk(values, 3) {
					column := array.NewInt64Builder(memory.DefaultAllocator)
					column.AppendValues(part, nil)
					err = errors.Join(err, out(array.NewRecordBatch(schema, []arrow.Array{column.NewArray()}, int64(len(part)))))
				}
				return err
			})
		}
		require.NoError(t, New(schema, Order{[]int{0}, Lexical}, 1<<20, nil, pool.Pool{}).Drain(t.Context(), sources, func(batch arrow.RecordBatch) error {
			all = append(all, batch.Column(0).(*array.Int64).Values()...)
			return nil
		}))
		return all
	}
	assert.Equal(t, []int64{1, 2, 3, 4, 4, 5, 6, 7, 9}, merged([]int64{1, 4, 5, 9}, nil, []int64{2, 3, 4, 6, 7}))
	assert.ElementsMatch(t, []int64{1, 2, 3, 4, 5, 6, 7, 8, 9}, merged([]int64{9, 8, 1, 7, 2}, []int64{6, 3, 5, 4}))
}
