package lakehouse

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
	"lakesync/lakehouse/history"
	"lakesync/lakehouse/store"
)

// outlive ends the retention time of all but the current snapshot, and lets the idle table expire.
func (m *model) outlive() {
	time.Sleep(2 * time.Millisecond)
	m.lake.cfg.Properties = iceberg.Properties{table.MaxSnapshotAgeMsKey: "1"}
	for more := true; more; {
		var err error
		more, err = m.target.Expirer.Run(m.Context(), 0)
		require.NoError(m, err)
	}
	m.tasks = append(m.target.Collector.Tasks(), m.target.Sweeper.Tasks()...)
	m.runChores()
}

// unneeded returns the files of the table that its current snapshot does not need.
func (m *model) unneeded() []string {
	metadata := m.latest()
	var files []string
	for _, pattern := range []string{"/data/*", "/metadata/*.avro", "/metadata/*.snapshots"} {
		some, err := filepath.Glob(metadata.Location() + pattern)
		require.NoError(m, err)
		files = append(files, some...)
	}
	needed := []string{metadata.CurrentSnapshot().ManifestList}
	manifests, err := metadata.CurrentSnapshot().Manifests(m.target.files())
	require.NoError(m, err)
	for _, manifest := range manifests {
		needed = append(needed, manifest.FilePath())
		for entry, err := range manifest.Entries(m.target.files(), true) {
			require.NoError(m, err)
			needed = append(needed, entry.DataFile().FilePath())
		}
	}
	return slices.DeleteFunc(files, func(file string) bool { return slices.Contains(needed, file) })
}

// Each commit has a reader, who keeps the table's metadata as it then was.
func TestReadersKeepTheirFilesWhateverHappens(t *testing.T) {
	for round := range uint64(2) {
		t.Run(strconv.FormatUint(round, 10), func(t *testing.T) {
			const listed = 8
			random := testseed.Rand(t, round)
			m := newModel(t, 2+int(round), pairs(), iceberg.Properties{TriggerProperty: "2", history.MaxListedKey: strconv.Itoa(listed)})
			actions := m.actions()
			edit := func(change func(*Table, *history.History)) {
				_, err := actions.Edit(t.Context(), "t", func(t *Table, h *history.History) error {
					change(t, h)
					return nil
				})
				require.NoError(t, err)
			}
			var readers []table.Metadata
			for step := range int64(60) {
				m.put(random.Int64N(6), step)
				m.delete(random.Int64N(6))
				m.commit()
				readers = append(readers, m.latest())
				var err error
				switch random.IntN(12) {
				case 0, 1:
					m.restart()
				case 2:
					_, err = actions.Compact(t.Context(), "t", Compaction{})
					m.restart()
				case 3:
					_, err = actions.RemoveOrphans(t.Context(), "t", time.Now())
					m.restart() // it holds no job, which would protect its rewrites
				case 4:
					edit(func(t *Table, h *history.History) { h.Expire(t.Retention(time.Time{}), 0) })
				case 5:
					edit(func(t *Table, h *history.History) {
						ancestry := slices.Collect(h.Ancestry(table.MainBranch))
						h.RollBack(ancestry[min(2, len(ancestry)-1)], t.Retention(time.Time{}))
					})
					m.restart()
				default:
					m.runChores()
					err = m.target.Collector.Run(t.Context())
				}
				require.NoError(t, err)
			}
			m.restart()
			m.commit()
			require.NoError(t, m.target.Collector.Run(t.Context()))
			assert.LessOrEqual(t, len(m.latest().Snapshots()), listed+1)
			for _, read := range readers {
				require.Equal(t, m.rowsOf(read.CurrentSnapshot()), scan(t, read))
			}

			m.restart()
			m.outlive()
			if m.target.UpkeepNeedsCommit() { // the last sweep was put off, after a rollback
				m.commit()
				m.outlive()
			}
			assert.Empty(t, m.unneeded())
			assert.Equal(t, m.rows, scan(t, m.latest()))
		})
	}
}

func TestAnIdleTableExpiresAndCostsNothingUntilThen(t *testing.T) {
	m := newModel(t, 2, pairs(), nil)
	var calls atomic.Int64
	lake, err := Open(store.WithInterceptor(t.Context(), func(_ store.Op, _ string, call func() error) error {
		calls.Add(1)
		return call()
	}), m.lake.cfg)
	require.NoError(t, err)
	m.put(1, 1)
	m.commit()
	m.delete(1)
	m.commit()
	assert.False(t, m.target.Expirer.IsDue())
	m.lake, m.target = lake, open(t, lake, nil)
	head := m.target.Version()

	calls.Store(0)
	require.True(t, m.target.Expirer.IsDue())
	_, err = m.target.Expirer.Run(t.Context(), 0)
	require.NoError(t, err)
	assert.Empty(t, append(m.target.Collector.Tasks(), m.target.Sweeper.Tasks()...))
	assert.Zero(t, calls.Load())
	assert.NotEmpty(t, m.unneeded())

	m.outlive()
	assert.Positive(t, calls.Load())
	assert.Empty(t, m.unneeded())
	assert.Equal(t, head, open(t, lake, nil).Version())
	assert.False(t, m.target.UpkeepNeedsCommit())
}

func TestAnIdleTableIsSweptDaily(t *testing.T) {
	m := newModel(t, 2, pairs(), nil)
	m.put(1, 1)
	require.NoError(t, m.target.Flush(t.Context()))
	orphans := m.unneeded()
	require.Len(t, orphans, 1)

	m.target, m.rows = open(t, m.lake, nil), map[int64]int64{}
	m.target.stored.Swept = time.Now().Add(-sweepInterval)
	m.outlive()
	assert.False(t, open(t, m.lake, nil).Sweeper.isDailyDue())
	assert.FileExists(t, orphans[0], "its writer may commit it until the head has moved")
	require.True(t, m.target.UpkeepNeedsCommit())
	m.commit()
	m.runChores()
	assert.NoFileExists(t, orphans[0])
}

// Another engine's expiry, or an older lakesync's, keeps no archive.
func TestASweepWaitsForSnapshotsThatLeftTheListUnrecorded(t *testing.T) {
	m := newModel(t, 2, pairs(), nil)
	began := m.latest().CurrentSnapshot()
	m.commit()
	_, err := m.target.tracker.commit(t.Context(), m.latest(), []table.Update{table.NewRemoveSnapshotsUpdate([]int64{began.SnapshotID}, false)})
	require.NoError(t, err)
	sweep := func() error {
		m.restart()
		m.commit()
		m.runChores()
		_, err := os.Stat(began.ManifestList)
		return err
	}
	require.NoError(t, sweep())
	m.outlive()
	require.ErrorIs(t, sweep(), os.ErrNotExist)
}
