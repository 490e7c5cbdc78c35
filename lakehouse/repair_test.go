package lakehouse

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/lakehouse/keyindex"
)

func TestMendKeepsItsRowsForAnotherCommit(t *testing.T) {
	lake := testLake(t)
	target := open(t, lake, pairs())
	put := func(k, v int64) {
		target.Main().Apply(longs([]int64{k}, []int64{v}), []bool{false}, nil)
		commitNow(t, target)
	}
	put(1, 1)
	mend := target.NewRepair()
	defer mend.Close()
	require.NoError(t, mend.Write(longs([]int64{1}, []int64{9})))
	choice := RepairChoice{Remove: keyindex.Append(nil, longs([]int64{1}))}

	// A sync overtakes the first try, and the caller declines the second.
	errNotYet, tries := errors.New("not yet"), 0
	err := mend.Commit(t.Context(), func(*Table) (RepairChoice, error) {
		tries++
		if tries > 1 {
			return RepairChoice{}, errNotYet
		}
		put(2, 2)
		return choice, nil
	})
	require.ErrorIs(t, err, errNotYet)

	require.NoError(t, mend.Commit(t.Context(), func(*Table) (RepairChoice, error) { return choice, nil }))
	assert.Equal(t, map[int64]int64{1: 9, 2: 2}, scan(t, open(t, lake, nil).metadata))
}
