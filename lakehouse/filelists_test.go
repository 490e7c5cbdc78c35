package lakehouse

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
	"lakesync/schema"
)

// The test lake's budget has room for no list, so the table lets go of its own wherever it may.
func TestRestingChangesNoRow(t *testing.T) {
	for round := range uint64(2) {
		random, m := testseed.Rand(t, round), newModel(t, 2+int(round), pairs(), iceberg.Properties{TriggerProperty: "2"})
		var unloaded, rewrites int
		// A pending rewrite holds the list, and with some seeds one is pending for long.
		for step := int64(0); step < 120 || unloaded < 5 || rewrites == 0; step++ {
			require.Less(t, step, int64(3000), "the list was let go %d times, and %d rewrites finished", unloaded, rewrites)
			switch n := random.IntN(10); {
			case n < 4:
				m.put(random.Int64N(20), step)
			case n < 5:
				m.delete(random.Int64N(20))
			case n < 6:
				require.NoError(t, m.target.Flush(t.Context()))
			case n < 7:
				m.runChores()
			default:
				if m.target.Compactor.HasFinished() {
					rewrites++
				}
				m.commit()
			}
			m.target.Rest()
			if !m.target.main.files.loaded {
				unloaded++
			}
		}
		m.commit()
		m.checkEverySnapshot()
	}
}

func TestARestingTableRemembersThatARewriteIsDue(t *testing.T) {
	target := open(t, testLake(t), pairs())
	for k := range int64(defaultTrigger) {
		require.False(t, target.Compactor.AwaitsFiles(false))
		target.Main().Apply(longs([]int64{k}, []int64{k}), []bool{false}, nil)
		commitNow(t, target)
		target.Rest()
		require.False(t, target.main.files.loaded)
	}
	assert.False(t, target.Compactor.AwaitsFiles(true), "a backlog waits for more files")
	require.True(t, target.Compactor.AwaitsFiles(false))

	require.NoError(t, target.Compactor.LoadFiles())
	tasks, err := target.Compactor.Tasks(t.Context(), false)
	require.NoError(t, err)
	require.Len(t, tasks, 1)
	target.Rest()
	assert.True(t, target.main.files.loaded, "the rewrite has a hold on the files")
}

func TestATableKeepsTheFilesThatOthersReferTo(t *testing.T) {
	target := open(t, testLake(t), pairs())
	main := target.Main()
	main.Apply(longs([]int64{1}, []int64{1}), []bool{false}, nil)
	commitNow(t, target)
	keeps := func() bool {
		target.Rest()
		return main.files.loaded
	}

	require.NoError(t, main.Mark())
	assert.True(t, keeps(), "with a mark")
	main.Unmark()
	assert.False(t, keeps())

	join, err := main.NewAntiJoin(t.Context(), []schema.FieldID{1})
	require.NoError(t, err)
	assert.True(t, keeps(), "during a comparison")
	join.Close()
	assert.False(t, keeps())
}

func TestFileListsKeepToTheirBudget(t *testing.T) {
	const tables, places, filesEach = 8, 4, 3 // the list, a manifest and a data file
	lake := testLake(t)
	lake.fileLists = newFileListBudget(places * filesEach * bytesPerListedFile)
	var targets []*Table
	for i := range tables {
		target, err := lake.OpenTable(t.Context(), fmt.Sprint("t", i))
		require.NoError(t, err)
		require.NoError(t, target.Define(pairs()))
		require.NoError(t, target.Create(t.Context(), json.RawMessage("{}")))
		target.Main().Apply(longs([]int64{1}, []int64{1}), []bool{false}, nil)
		commitNow(t, target)
		target.Rest()
		assert.Equal(t, i < places, target.main.files.loaded, "table %d", i)
		targets = append(targets, target)
	}

	idle, busy := targets[0], targets[tables-1]
	idle.main.files.usedAt = time.Now().Add(-2 * idleTime)
	idle.Rest()
	require.NoError(t, busy.Compactor.LoadFiles())
	busy.Rest()
	assert.False(t, idle.main.files.loaded)
	assert.True(t, busy.main.files.loaded, "it has got the idle table's place")
}
