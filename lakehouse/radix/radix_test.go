package radix

import (
	"cmp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
)

func TestSortsAsComparingWould(t *testing.T) {
	random := testseed.Rand(t, 0)
	byParity := func(a, b int32) int { return cmp.Compare(a%2, b%2) }
	for range 200 {
		items, mask := make([]Item, random.IntN(300)), random.Uint64()&random.Uint64()&random.Uint64()<<random.IntN(64)
		for i := range items {
			items[i] = Item{random.Uint64() & mask, int32(i)}
		}
		want := slices.Clone(items)
		slices.SortStableFunc(want, func(a, b Item) int { return cmp.Or(cmp.Compare(a.Prefix, b.Prefix), byParity(a.Place, b.Place)) })
		require.Equal(t, want, Sort(items, byParity))
	}
}
