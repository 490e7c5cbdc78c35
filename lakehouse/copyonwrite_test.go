package lakehouse

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
	"lakesync/lakehouse/sorter"
	"lakesync/schema"
)

func hasDeleteManifest(t *testing.T, snapshot *table.Snapshot) bool {
	t.Helper()
	manifests, err := snapshot.Manifests(icebergio.LocalFS{})
	require.NoError(t, err)
	for _, m := range manifests {
		if m.ManifestContent() == iceberg.ManifestContentDeletes {
			return true
		}
	}
	return false
}

// Chores run late, so that commits replace the inputs of rewrites. Actions and crashes fall anywhere.
func TestCopyOnWriteLeavesNoDeleteFiles(t *testing.T) {
	for round := range uint64(4) {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			random, properties := testseed.Rand(t, round), maps.Clone(eager)
			properties[DeleteModeProperty] = CopyOnWrite
			m := newModel(t, 2+int(round%2), pairs([]schema.Partition{{Column: "v", Transform: "bucket[2]"}}[:round/2]...), properties)
			actions := m.actions()
			for step := range int64(200) {
				var err error
				switch n := random.IntN(100); {
				case n < 50:
					m.put(random.Int64N(60), step)
				case n < 62:
					m.delete(random.Int64N(60))
				case n < 68:
					err = m.target.Flush(t.Context())
				case n < 88:
					m.commit()
				case n < 95 && len(m.tasks) > 0:
					err = m.tasks[0].Run(t.Context())
					if IsRetryable(err) { // its input was replaced, and has expired
						err = nil
					}
					m.tasks = m.tasks[1:]
				case n < 95:
				case n < 97:
					m.restart()
				case n < 99:
					_, err = actions.Compact(t.Context(), "t", Compaction{OrderBy: []string{"v"}, Curve: sorter.Lexical})
				default:
					m.lake.cfg.FormatVersion = 3
				}
				require.NoError(t, err)
				for _, snapshot := range m.latest().Snapshots() {
					require.False(t, hasDeleteManifest(t, &snapshot), "%v", snapshot.Summary)
				}
				if step%25 == 24 {
					m.checkEverySnapshot()
				}
			}
		})
	}
}

func TestCopyOnWriteTurnedOnLater(t *testing.T) {
	for i, key := range []string{DeleteModeProperty, UpdateModeProperty, MergeModeProperty} {
		m := newModel(t, 2+i%2, pairs(), nil)
		for k := range int64(10) {
			m.put(k, 0)
		}
		m.commit()
		m.delete(3)
		m.put(4, 1)
		m.commit()
		require.True(t, hasDeleteManifest(t, m.latest().CurrentSnapshot()))

		// Another engine sets the property, and the table gets no more rows.
		_, err := m.target.tracker.commit(t.Context(), m.latest(), []table.Update{table.NewSetPropertiesUpdate(iceberg.Properties{key: "COPY-ON-WRITE"})})
		require.NoError(t, err)
		m.restart()
		require.True(t, m.target.Changed())
		m.commit()
		head := m.latest().CurrentSnapshot()
		assert.False(t, hasDeleteManifest(t, head))
		assert.Equal(t, table.OpReplace, head.Summary.Operation)
		assert.False(t, m.target.Changed())
		m.checkEverySnapshot()
	}
}

func TestCopyOnWriteKeepsFewFiles(t *testing.T) {
	m := newModel(t, 2, pairs(), iceberg.Properties{DeleteModeProperty: CopyOnWrite, WriteOnlyProperty: "true"})
	for n := range int64(20) {
		// Each commit changes a row of every earlier one, and deletes a row that was flushed and never committed.
		for k := range n {
			m.put(100*k+n, n)
		}
		for k := range int64(50) {
			m.put(100*n+k, n)
		}
		require.NoError(t, m.target.Flush(t.Context()))
		m.delete(100*n + 49)
		m.commit()
	}
	assert.Len(t, m.target.main.files.data, 1)
	assert.Equal(t, m.rows, scan(t, m.latest()))
	actions := m.actions()
	actions.cfg.ReadOnly = true
	orphans, err := actions.RemoveOrphans(t.Context(), "t", time.Now())
	require.NoError(t, err)
	assert.Empty(t, orphans.RemovedFiles)
}
