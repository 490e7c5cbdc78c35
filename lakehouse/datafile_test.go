package lakehouse

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

func TestADeleteIndexesOnlyTheRowGroupOfItsKey(t *testing.T) {
	const rows = 2000
	for kind, spell := range map[schema.Type]func(int) string{
		schema.Int.Type():         strconv.Itoa,
		schema.Long.Type():        strconv.Itoa,
		schema.Date.Type():        func(n int) string { return arrow.Date32(n).FormattedString() },
		schema.String.Type():      func(n int) string { return fmt.Sprintf("%05d and a long ending", n+rows) },
		schema.DecimalType(9, 1):  strconv.Itoa,
		schema.DecimalType(18, 1): strconv.Itoa,
		schema.DecimalType(30, 1): strconv.Itoa,
	} {
		t.Run(kind.String(), func(t *testing.T) {
			lake, layout := testLake(t), pairs()
			lake.cfg.RowGroupBytes, lake.indexes, layout.Fields[0].Type = 4<<10, keyindex.NewBudget(0, lake.cfg.Cache), kind
			target := open(t, lake, layout)
			apply := func(deleted bool, numbers ...int64) {
				keys := array.NewBuilder(memory.DefaultAllocator, kind.Arrow())
				for _, n := range numbers {
					require.NoError(t, keys.AppendValueFromString(spell(int(n))))
				}
				target.Main().Apply(append([]arrow.Array{keys.NewArray()}, longs(numbers)...), slices.Repeat([]bool{deleted}, len(numbers)), nil)
				commitNow(t, target)
			}
			var all []int64
			for n := range int64(rows) {
				all = append(all, rows/2-n)
			}
			apply(false, all...)
			apply(true, -900, 900)
			file := target.main.files.data[0]
			assert.Equal(t, []uint32{99, 1899}, file.dead.ToArray())
			built, err := os.ReadDir(target.cache().Dir)
			require.NoError(t, err)
			assert.Len(t, built, 2)
			assert.Greater(t, len(file.index), 5)

			apply(true, all...)
			assert.Empty(t, target.main.files.data, "the first and the last key of each row group are found too")
		})
	}
}
