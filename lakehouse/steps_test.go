package lakehouse

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/history"
	"lakesync/lakehouse/store"
	"lakesync/schema"
)

// failingCatalog takes so many commits, and is then away.
type failingCatalog struct {
	catalog.Catalog
	left int
}

func (c *failingCatalog) Commit(ctx context.Context, change catalog.Change) (table.Metadata, error) {
	if c.left == 0 {
		return nil, store.ErrUnavailable
	}
	c.left--
	return c.Catalog.Commit(ctx, change)
}

// commitWithin reports whether so many commits were enough for the table to store a state.
func commitWithin(t *testing.T, target *Table, commits int, state string) bool {
	t.Helper()
	lake, whole := target.lake, target.lake.catalog
	lake.catalog = &failingCatalog{whole, commits}
	defer func() { lake.catalog = whole }()
	err := target.Commit(t.Context(), Stamp{State: json.RawMessage(state)})
	if err != nil {
		require.ErrorIs(t, err, store.ErrUnavailable)
	}
	return err == nil
}

func TestACompactionFollowsTheRowsInItsOwnCommit(t *testing.T) {
	for commits := 1; commits <= 2; commits++ {
		m := newModel(t, 2, pairs(), iceberg.Properties{TriggerProperty: "2"})
		for k := range int64(2) {
			m.put(k, 0)
			m.commit()
		}
		m.runChores()
		m.put(2, 0)
		require.Equal(t, commits == 2, commitWithin(t, m.target, commits, `"new"`))

		target := open(t, m.lake, nil)
		assert.JSONEq(t, `"new"`, string(target.State()))
		assert.NoError(t, target.CheckUntouched())
		assert.Equal(t, m.rows, scan(t, m.latest()))
		assert.Equal(t, []string{"append", "replace"}[commits-1], target.Ancestry()[0].Operation)
	}
}

func put(b *Branch, k, v int64) { b.Apply(longs([]int64{k}, []int64{v}), []bool{false}, nil) }

// promoted returns the rows that the table has once its staged ones have replaced those with their keys.
func promoted(t *testing.T, target *Table) map[int64]int64 {
	t.Helper()
	require.NoError(t, target.Promote(t.Context(), true))
	commitNow(t, target)
	assert.Nil(t, target.metadata.SnapshotByName(stagingRef))
	return scan(t, target.metadata)
}

func TestBothBranchesMoveWithTheState(t *testing.T) {
	for _, limits := range []catalog.Limits{{}, {NoBranches: true, OwnsFiles: true}} {
		for commits := range 3 {
			t.Run(fmt.Sprint(limits.NoBranches, commits), func(t *testing.T) {
				lake := testLake(t)
				lake.limits, lake.cfg.FormatVersion = limits, 2+commits%2
				target := open(t, lake, pairs())
				put(target.Main(), 1, 0)
				commitNow(t, target)
				require.NoError(t, target.Stage(pairs()))
				put(target.Staging(), 2, 0)
				require.True(t, commitWithin(t, target, 1, `"old"`))

				put(target.Main(), 1, 1)
				put(target.Staging(), 2, 1)
				done := commitWithin(t, target, commits, `"new"`)
				require.Equal(t, commits == 2 || commits == 1 && limits.NoBranches, done)

				state, v := `"old"`, int64(0)
				if done {
					state, v = `"new"`, 1
				}
				target = open(t, lake, nil)
				assert.JSONEq(t, state, string(target.State()))
				assert.NoError(t, target.CheckUntouched())
				assert.Equal(t, limits.NoBranches, target.metadata.SnapshotByName(stagingRef) == nil)
				assert.Equal(t, map[int64]int64{1: v}, scan(t, target.metadata))
				assert.Equal(t, map[int64]int64{1: v, 2: v}, promoted(t, target))
				for _, snapshot := range target.metadata.Snapshots() {
					assert.NotContains(t, snapshot.Summary.Properties, stagedKey)
				}
			})
		}
	}
}

func TestAnUnlistedCopyThatLostAFileIsGivenUp(t *testing.T) {
	lake := testLake(t)
	lake.limits = catalog.Limits{NoBranches: true, OwnsFiles: true}
	target := open(t, lake, pairs())
	require.NoError(t, target.Stage(pairs(schema.Partition{Column: "v", Transform: "identity"})))
	put(target.Staging(), 1, 1)
	commitNow(t, target)
	require.NotNil(t, open(t, lake, nil).Staging())

	require.NoError(t, os.Remove(target.staging.files.data[0].entry.file.FilePath()))
	assert.True(t, IsRetryable(target.Promote(t.Context(), false)))
	assert.Nil(t, open(t, lake, nil).Staging())
}

func TestASnapshotIsKeptWithoutATag(t *testing.T) {
	m := newModel(t, 2, pairs(), iceberg.Properties{history.MaxSnapshotsKey: "1"})
	m.lake.limits = catalog.Limits{NoTags: true}
	m.put(1, 1)
	m.commit()
	kept := m.latest().CurrentSnapshot().SnapshotID
	m.target.KeepHead()
	for range 3 {
		m.delete(1)
		m.commit()
	}
	require.NoError(t, m.target.Collector.Run(t.Context()))
	assert.Empty(t, m.target.History().Refs(table.TagRef))
	assert.Equal(t, map[int64]int64{1: 1}, scan(t, m.latest(), table.WithSnapshotID(kept)))

	property := fmt.Sprint("lakesync.kept.", kept)
	_, err := m.target.tracker.commit(t.Context(), m.latest(), []table.Update{table.NewSetPropertiesUpdate(iceberg.Properties{property: "1"})})
	require.NoError(t, err)
	m.commit()
	assert.Nil(t, m.latest().SnapshotByID(kept))
	assert.NotContains(t, m.latest().Properties(), property)
}
