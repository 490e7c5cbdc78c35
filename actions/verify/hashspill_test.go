package verify

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
	"lakesync/lakehouse/keyindex"
)

func TestASplitSpillKeepsEachKeysEntriesTogetherAndInOrder(t *testing.T) {
	const keys, versions = 150_000, 2
	spill, err := newHashSpill(t.TempDir())
	require.NoError(t, err)
	defer spill.close()
	random, digests := testseed.Rand(t, 1), map[rowID][]uint64{}
	for range versions {
		entries := make([]entry, keys)
		for i := range entries {
			entries[i] = entry{key: keyindex.Key{Prefix: keyindex.IntegerPrefix(int64(i))}, table: 3, digest: random.Uint64(), note: 9}
			digests[entries[i].id()] = append(digests[entries[i].id()], entries[i].digest)
		}
		require.NoError(t, spill.add(logSide, entries))
	}
	assert.Less(t, int(spill.blocks)*blockBytes, 14*keys*versions)

	for number := range partitions {
		finer, err := spill.split(number)
		require.NoError(t, err)
		for number := range partitions {
			found := map[rowID][]uint64{}
			require.NoError(t, finer.read(number, logSide, func(entries []entry) error {
				for _, e := range entries {
					found[e.id()] = append(found[e.id()], e.digest+uint64(e.note-9))
				}
				return nil
			}))
			for id, got := range found {
				require.Equal(t, digests[id], got)
				delete(digests, id)
			}
		}
		finer.close()
	}
	assert.Empty(t, digests)
}
