package lakehouse

import (
	"encoding/json"
	"errors"
	"maps"
	"path"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
	"lakesync/lakehouse/history"
	"lakesync/lakehouse/sorter"
	"lakesync/lakehouse/store"
	"lakesync/schema"
)

// model is a sync of one table, with the rows that each of its snapshots should have.
type model struct {
	*testing.T
	lake      *Lake
	target    *Table
	rows      map[int64]int64
	tasks     []MaintenanceTask
	committed []map[int64]int64 // by the number that is each snapshot's position
}

var eager = iceberg.Properties{TriggerProperty: "2", history.MaxSnapshotsKey: "4"}

func newModel(t *testing.T, version int, layout *schema.Layout, properties iceberg.Properties) *model {
	lake := testLake(t)
	lake.cfg.FormatVersion, lake.cfg.Properties = version, properties
	m := &model{T: t, lake: lake, target: open(t, lake, layout), rows: map[int64]int64{}}
	m.commit()
	return m
}

func (m *model) put(k, v int64) {
	m.rows[k] = v
	m.target.Main().Apply(longs([]int64{k}, []int64{v}), []bool{false}, nil)
}

func (m *model) delete(k int64) {
	delete(m.rows, k)
	m.target.Main().Apply(longs([]int64{k}, []int64{0}), []bool{true}, nil)
}

func (m *model) rowsOf(snapshot *table.Snapshot) map[int64]int64 {
	n, err := strconv.Atoi(snapshot.Summary.Properties[positionKey])
	require.NoError(m, err)
	return m.committed[n]
}

// commit starts again from the lake if an action has come between, as a sync does.
func (m *model) commit() {
	stamp := Stamp{State: json.RawMessage("{}"), Position: strconv.Itoa(len(m.committed))}
	m.committed = append(m.committed, maps.Clone(m.rows))
	err := m.target.Commit(m.Context(), stamp)
	if IsRetryable(err) {
		m.restart()
		return
	}
	require.NoError(m, err)
	tasks, err := m.target.Compactor.Tasks(m.Context(), false)
	require.NoError(m, err)
	m.tasks = slices.Concat(m.tasks, m.target.Collector.Tasks(), tasks)
}

// restart leaves behind what a killed run would.
func (m *model) restart() {
	m.target, m.tasks = open(m.T, m.lake, nil), nil
	m.target.Sweeper.Request()
	m.rows = maps.Clone(m.rowsOf(m.target.main.head))
}

func (m *model) runChores() {
	for _, task := range m.tasks {
		require.NoError(m, task.Run(m.Context()))
	}
	m.tasks = nil
}

func (m *model) latest() table.Metadata {
	metadata, err := m.lake.catalog.Load(m.Context(), "t")
	require.NoError(m, err)
	return metadata
}

func (m *model) checkEverySnapshot() {
	metadata := m.latest()
	for _, snapshot := range metadata.Snapshots() {
		require.Equal(m, m.rowsOf(&snapshot), scan(m.T, metadata, table.WithSnapshotID(snapshot.SnapshotID)), "%v", snapshot.Summary)
	}
}

func (m *model) actions() *Lake {
	cfg := m.lake.cfg
	cfg.Writer = Action
	return openLake(m.T, cfg)
}

// Chores run late, so that changes arrive between the planning of a rewrite and
// its commit. Actions, tags and crashes fall anywhere.
func TestUpkeepChangesNoSnapshot(t *testing.T) {
	for round := range uint64(4) {
		t.Run(strconv.FormatUint(round, 10), func(t *testing.T) {
			random := testseed.Rand(t, round)
			m := newModel(t, 2+int(round%2), pairs([]schema.Partition{{Column: "v", Transform: "bucket[2]"}}[:round/2%2]...), eager)
			actions, rewrites := m.actions(), 0
			for step := range int64(300) {
				var err error
				switch n := random.IntN(100); {
				case n < 45:
					m.put(random.Int64N(30), step)
				case n < 60:
					m.delete(random.Int64N(30))
				case n < 80:
					if m.target.Compactor.HasFinished() {
						rewrites++
					}
					m.commit()
				case n < 88 && len(m.tasks) > 0:
					i := random.IntN(len(m.tasks))
					err = m.tasks[i].Run(t.Context())
					if IsRetryable(err) { // an action has compacted and expired its input
						err = nil
					}
					m.tasks = slices.Delete(m.tasks, i, i+1)
				case n < 90:
					m.checkEverySnapshot()
				case n < 92:
					_ = m.target.Collector.Run(t.Context()) // it may find a snapshot gone, and then removes nothing
				case n == 92:
					m.restart()
				case n == 93:
					_, err = actions.Compact(t.Context(), "t", Compaction{OrderBy: []string{"v"}, Curve: sorter.Lexical})
				case n == 94:
					m.lake.cfg.FormatVersion = 3
				case n < 97:
					_, err = actions.Edit(t.Context(), "t", func(_ *Table, h *history.History) error {
						if head := h.Head(table.MainBranch); h.Head(strconv.Itoa(n)) != head { // a commit that changes nothing is left out of the metadata log
							h.SetTag(strconv.Itoa(n), head, 0)
						}
						return nil
					})
				case n == 97:
					_, err = actions.Edit(t.Context(), "t", func(_ *Table, h *history.History) error {
						h.Expire(history.Retention{Min: 1, Max: 1, Limit: 2}, 0)
						return nil
					})
				}
				require.NoError(t, err)
			}
			m.restart()
			m.commit()
			require.NoError(t, m.target.Collector.Run(t.Context()))
			m.checkEverySnapshot()
			assert.Positive(t, rewrites)

			actions.cfg.ReadOnly = true
			orphans, err := actions.RemoveOrphans(t.Context(), "t", time.Now())
			require.NoError(t, err)
			assert.Empty(t, orphans.RemovedFiles)
		})
	}
}

func TestRowsDeletedDuringAnActionStayDeleted(t *testing.T) {
	for _, version := range []int{2, 3} {
		m := newModel(t, version, pairs(), eager)
		for k := range int64(6) {
			m.put(k, 0)
			if k%3 == 2 {
				m.commit()
			}
		}
		// The action's first write is after it has read its input.
		meddled, cfg := false, m.actions().cfg
		actions, err := Open(store.WithInterceptor(t.Context(), func(op store.Op, _ string, call func() error) error {
			if op == store.OpCreate && !meddled {
				meddled = true
				m.delete(1)
				m.put(4, 1)
				m.commit()
			}
			return call()
		}), cfg)
		require.NoError(t, err)
		outcome, err := actions.Compact(t.Context(), "t", Compaction{})
		require.NoError(t, err)
		assert.Len(t, outcome.RemovedFiles, 2)
		assert.Equal(t, map[int64]int64{0: 0, 2: 0, 3: 0, 4: 1, 5: 0}, scan(t, m.latest()))
	}
}

func TestOrphansSpareWhatARunningSyncHasWritten(t *testing.T) {
	m := newModel(t, 2, pairs(), eager)
	job := m.lake.Job("j")
	require.NoError(t, errors.Join(job.Read(t.Context()), job.Claim(t.Context(), time.Hour)))
	m.put(1, 1)
	require.NoError(t, m.target.Flush(t.Context()))
	remove := func() []string {
		outcome, err := m.actions().RemoveOrphans(t.Context(), "t", time.Now())
		require.NoError(t, err)
		return outcome.RemovedFiles
	}
	assert.Empty(t, remove())
	require.NoError(t, job.Release(t.Context()))
	removed := remove()
	require.Len(t, removed, 1)
	assert.Regexp(t, "^change-", path.Base(removed[0]))
}

func TestRowLineageSurvivesUpgradeAndCompaction(t *testing.T) {
	m := newModel(t, 2, pairs(), eager)
	lineage := func() map[int64][2]int64 {
		rows, err := scanner(m.latest(), table.WithRowLineage()).ToArrowTable(t.Context())
		require.NoError(t, err)
		byKey, ids := map[int64][2]int64{}, map[int64]bool{}
		for reader := array.NewTableReader(rows, -1); reader.Next(); {
			columns := reader.RecordBatch().Columns()
			require.Zero(t, columns[2].NullN()+columns[3].NullN())
			for i, k := range columns[0].(*array.Int64).Values() {
				id := columns[2].(*array.Int64).Value(i)
				require.False(t, ids[id], "two rows have the id %d", id)
				require.Less(t, id, m.latest().NextRowID())
				byKey[k], ids[id] = [2]int64{id, columns[3].(*array.Int64).Value(i)}, true
			}
		}
		return byKey
	}
	for k := range int64(12) {
		m.put(11-k, 0)
		if k == 5 {
			m.lake.cfg.FormatVersion = 3
		}
		if k%2 == 0 {
			m.commit()
		}
	}
	m.delete(10)
	m.commit()
	before := lineage()
	require.Len(t, before, 11)

	m.runChores()
	m.put(3, 1)
	m.commit()
	m.restart()
	_, err := m.actions().Compact(t.Context(), "t", Compaction{})
	require.NoError(t, err)
	after := lineage()
	assert.Greater(t, after[3][1], before[3][1])
	delete(before, 3)
	delete(after, 3)
	assert.Equal(t, before, after)
}

func TestNewDeletesLeaveTheManyOldOnesAlone(t *testing.T) {
	m := newModel(t, 2, pairs(), eager)
	for k := range int64(3000) {
		m.put(k, 0)
	}
	var next int64
	for _, step := range []struct {
		deletes int
		files   []int64
		restart bool
	}{{0, nil, false}, {1600, []int64{1600}, false}, {100, []int64{1600, 100}, true}, {100, []int64{1600, 200}, true}, {1, []int64{1801}, false}} {
		for range step.deletes {
			m.delete(next)
			next++
		}
		m.commit()
		var files []int64
		for _, e := range m.target.main.files.data[0].deletes {
			files = append(files, e.file.Count())
		}
		assert.Equal(t, step.files, files)
		assert.Equal(t, m.rows, scan(t, m.latest()))
		if step.restart {
			m.restart()
		}
	}
}

func TestARewriteThatTrustsTheOrderOfItsInputs(t *testing.T) {
	for chains := 1; chains <= 3; chains++ {
		m := newModel(t, 2, pairs(), iceberg.Properties{WriteOnlyProperty: "true"})
		for v, keys := range [][]int64{{24, 20, 21, 22, 23}, {3, 0, 1, 2}, {1, 22, 30}, {21, 2}} {
			for _, k := range keys {
				m.put(k, int64(v))
			}
			m.commit()
		}
		r, err := m.target.main.planRewrite(t.Context(), m.target.main.files.data, sorter.Order{})
		require.NoError(t, err)
		r.chains, m.target.Compactor.rewrites = chains, []*Rewrite{r}
		lined, rest := r.chainUp()
		assert.Equal(t, [][]int{{1, 0}, {2}, {3}}[:chains], lined)
		assert.Len(t, rest, 3-chains)

		require.NoError(t, r.run(t.Context()))
		m.delete(23)
		m.commit()
		assert.Equal(t, m.rows, scan(t, m.latest()))
		require.Len(t, m.target.main.files.data, 1)
		merged, err := scanner(m.latest()).ToArrowTable(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []int64{0, 1, 2, 3, 20, 21, 22, 24, 30}, merged.Column(0).Data().Chunk(0).(*array.Int64).Values())
	}
}

func TestABacklogPutsMergingOffButNotForGood(t *testing.T) {
	m := newModel(t, 2, pairs(), nil)
	for k := range int64(backlogTriggers * defaultTrigger) {
		m.put(k, 0)
		commitNow(t, m.target)
		files := m.target.main.files.data
		assert.Equal(t, len(files) >= defaultTrigger, storage{}.dueForMerging(files, schema.Upsert, false) != nil)
		assert.Equal(t, len(files) == backlogTriggers*defaultTrigger, storage{}.dueForMerging(files, schema.Upsert, true) != nil)
	}
}
