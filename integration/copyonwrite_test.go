package integration

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// requireNoDeleteFiles checks each snapshot of a target but the given ones, and that DuckDB has the source's rows too.
func (f *fixture) requireNoDeleteFiles(target string, earlier []rig.Snapshot) {
	f.requireEqual(target)
	for _, snapshot := range f.read(target).Snapshots {
		if slices.ContainsFunc(earlier, func(s rig.Snapshot) bool { return s.ID == snapshot.ID }) {
			continue
		}
		assert.Equal(f.t, "0", snapshot.Summary["total-delete-files"], target)
		assert.Empty(f.t, must(f.scan(target, rig.Scan{Snapshot: snapshot.ID})).Deletes, target)
	}
	inDuckDB := must(f.scan(target, rig.Scan{Mode: rig.DuckDB}))
	require.Empty(f.t, rig.DiffRows(f.read(target).Rows, inDuckDB.Rows), target)
}

func TestMySQLCopyOnWrite(t *testing.T) {
	onEachFormat(t, func(t *testing.T, format []string) {
		f := newFixture(t, mysql84.shared(t))
		f.flags = slices.Concat(format, chunkSize(100), []string{"--multiple_table_partition_keys", "t=k"})
		f.sql("CREATE TABLE t (id INT PRIMARY KEY, k INT, v INT)", "INSERT INTO t SELECT n, n % 3, n FROM "+numbers(600),
			"CREATE TABLE idle LIKE t", "INSERT INTO idle SELECT * FROM t", "CREATE TABLE bag (v INT)", "INSERT INTO bag VALUES (1), (1), (2), (2)")
		f.sync()
		f.sql("DELETE FROM t WHERE id % 50 = 0", "DELETE FROM idle WHERE id = 1", "DELETE FROM bag WHERE v = 1 LIMIT 1")
		f.sync()
		earlier := map[string][]rig.Snapshot{}
		for _, target := range []string{"t", "idle", "bag"} {
			require.NotEmpty(t, f.read(target).Deletes, "merge-on-read is the default")
			earlier[target] = f.read(target).Snapshots
		}

		// The property is stored, so only this run names it.
		f.sql("UPDATE t SET k = k + 1 WHERE id % 11 = 0")
		assert.Zero(t, f.sync(append(tableConf("write.delete.mode=copy-on-write"), "--output", "json")...).summary().CopiedRows)
		f.requireNoDeleteFiles("idle", earlier["idle"])
		assert.Equal(t, "replace", head(f.read("idle"))["operation"])

		f.sql("DELETE FROM bag WHERE v = 2 LIMIT 1", "DELETE FROM t WHERE k = 0", "SET sql_log_bin = 0", "UPDATE t SET v = 0 WHERE id = 1")
		f.sync()
		assert.Contains(t, f.verify("--repair").exits(0).stdout.String(), "1 repaired")
		f.requireNoDeleteFiles("bag", earlier["bag"])

		// The log deletes rows of a new copy that are already staged.
		f.sql("ALTER TABLE t MODIFY v TEXT, ADD w INT AS (id + 1) STORED")
		p := f.start(slowCopy(100)...)
		p.await(func() error {
			staged := f.read("t").Refs["lakesync_copy"]
			return expect(staged != 0 && f.countWhere("t", "true", staged) > 0, "no rows are staged")
		})
		p.stop()
		f.sql("UPDATE t SET v = 'changed' WHERE id % 5 = 2")
		f.sync("--commit_transactions", "1")
		f.requireNoDeleteFiles("t", earlier["t"])
		f.verify().exits(0)

		f.sql("DELETE FROM idle WHERE id = 2")
		f.sync(tableConf("write.delete.mode=merge-on-read")...)
		assert.NotEmpty(t, f.read("idle").Deletes)
		assert.Contains(t, f.startBounded(tableConf("write.merge.mode=cow")...).exits(2).stderr.String(), "is not one of copy-on-write, merge-on-read")
	})
}

func TestInteropAllReadersReadCopyOnWrite(t *testing.T) {
	t.Parallel()
	for stream, version := range []string{"2", "3"} {
		t.Run("v"+version, func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(*seed, uint64(stream)))
			b := newFilterBench(t, "mysql", version)
			m := b.create("t", randomColumns(random)...)
			for round := range 4 {
				if round == 2 {
					b.flags = append(b.flags, tableConf("write.delete.mode=copy-on-write")...)
				}
				m.insertRandom(random)
				m.changeRandom(random)
				b.sync(b.flags...)
			}
			assert.Equal(t, "0", head(b.read("t"))["total-delete-files"])
			b.check("under copy-on-write", m, randomFilters(random, m)...)
		})
	}
}
