package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// In these tests the released binary writes a lake, and the present one goes on with the same command line.

// upgrade runs the present binary until it has caught up, and returns how many rows it copied.
func (f *fixture) upgrade() int64 { return f.sync("--output", "json").summary().CopiedRows }

// requireVerified requires verify to call just these targets equal.
func (f *fixture) requireVerified(targets ...string) {
	p := f.launch(f.command(binary, f.args("mysql_verify_database", "--output", "json")...)).exits(0)
	var result struct {
		Tables []struct{ Target, Outcome string }
	}
	require.NoError(f.t, json.Unmarshal([]byte(p.stdout.String()), &result))
	var equal []string
	for _, table := range result.Tables {
		require.Equal(f.t, "equal", table.Outcome, table.Target)
		equal = append(equal, table.Target)
	}
	require.ElementsMatch(f.t, targets, equal)
}

func (f *fixture) startReleased(flags ...string) *process {
	return f.released(f.args("mysql_sync_database", append([]string{"--commit_interval", "100ms"}, flags...)...)...)
}

func onEachFormat(t *testing.T, test func(t *testing.T, format []string)) {
	t.Helper()
	t.Parallel()
	for _, version := range []string{"2", "3"} {
		t.Run("v"+version, func(t *testing.T) {
			t.Parallel()
			test(t, tableConf("format-version="+version))
		})
	}
}

func TestMySQLUpgradeOfAWholeJob(t *testing.T) {
	onEachFormat(t, func(t *testing.T, format []string) {
		f := newFixture(t, sample(t, []*flavor{mysql84, mysql84GTID, mariaDB}, 1)[0].shared(t))
		f.flags = slices.Concat(format, []string{"--partition_keys", "region,day(placed)", "--changelog_tables", "orders", "--quality_rule", "stock=n >= 0", "--keyless_tables", "sync"})
		f.sql("CREATE TABLE orders (id INT PRIMARY KEY, region VARCHAR(2), placed DATETIME, total DECIMAL(9,2), gone TEXT)",
			"INSERT INTO orders VALUES (1, 'US', '2025-01-01', 1, 'x'), (2, '', '2025-01-02', 2, 'x'), (3, NULL, NULL, 3, 'x'), (4, 'US', '2025-01-01', 4, 'x')",
			"CREATE TABLE kinds (id BIGINT UNSIGNED PRIMARY KEY, flag TINYINT(1), f FLOAT, e ENUM('a', 'b'), j JSON, ts TIMESTAMP(3) NULL, d DATE, b VARBINARY(4), s VARCHAR(9) CHARSET latin1)",
			`INSERT INTO kinds VALUES (1, 1, 1.5, 'b', '{"a": [1, 2.0]}', '2025-03-04 05:06:07.891', '2025-03-04', x'00ff', 'é')`,
			"CREATE TABLE stock (id INT PRIMARY KEY, n INT)", "INSERT INTO stock VALUES (1, 1), (2, -2)",
			"CREATE TABLE bag (v INT)", "INSERT INTO bag VALUES (1), (1), (2)", "CREATE TABLE idle (id INT PRIMARY KEY)", "INSERT INTO idle VALUES (1)")
		f.syncReleased()
		f.released(f.actionArgs("create_tag", "--tag_name", "first")...).exits(0)
		tagged := f.read("orders")
		f.sql("DELETE FROM orders WHERE id = 4", "UPDATE orders SET region = 'DE' WHERE id = 3", "ALTER TABLE orders DROP gone", "UPDATE stock SET n = -1 WHERE id = 1", "DELETE FROM bag LIMIT 1")
		f.syncReleased()
		before := f.read("orders")
		require.Len(t, before.Refs, 3, "the dropped column has left a tag too")

		// These are logged before the upgrade, and read after it.
		f.sql("UPDATE orders SET total = 9 WHERE id = 1", "INSERT INTO stock VALUES (3, 3), (4, -4)", "INSERT INTO bag VALUES (2)", "INSERT INTO kinds SELECT 2, 0, f, e, j, ts, d, b, s FROM kinds")
		assert.Zero(t, f.upgrade())
		f.sql("ALTER TABLE orders ADD note TEXT", "INSERT INTO orders VALUES (5, 'US', '2025-01-01', 5, 'new')", "DELETE FROM kinds WHERE id = 1")
		assert.Zero(t, f.upgrade())

		f.requireEqual("orders", "kinds", "bag", "idle")
		f.requireVerified("orders", "kinds", "stock", "bag", "idle")
		f.requireCells("stock", []string{"id", "n"}, "3|3")
		f.requireCells(deadLetters, []string{"row_data"}, `{"id":2,"n":-2}`, `{"id":1,"n":-1}`, `{"id":4,"n":-4}`)
		f.requireCells("orders_changelog", []string{"sequence", "operation", "row_key"}, `1|delete|{"id":4}`, `2|update|{"id":3}`, `3|update|{"id":1}`, `4|insert|{"id":5}`)
		assert.EqualValues(t, 2, must(f.scan("orders", rig.Scan{Filter: "region = 'US'"})).Count)

		after := f.read("orders")
		assert.Equal(t, before.Format, after.Format)
		assert.Equal(t, before.Partition, after.Partition)
		for name := range before.Refs {
			assert.Contains(t, after.Refs, name)
		}
		assert.Empty(t, rig.DiffRows(tagged.Rows, must(f.scan("orders", rig.Scan{Snapshot: after.Refs["first"]})).Rows))
		assert.Len(t, must(filepath.Glob(f.location("lakesync_job_*"))), 1, "the job has kept its name")
		f.act("status", "--max_lag", "1h").exits(0)
		f.act("create_tag", "--tag_name", "second").exits(0)
	})
}

func TestMySQLUpgradeOfMergedShards(t *testing.T) {
	onEachFormat(t, func(t *testing.T, format []string) {
		f := newFixture(t, mysql84.shared(t))
		f.flags = slices.Concat(format, conf("database-name="+f.db+"_.+"), []string{"--changelog_tables", "t"})
		for shard := range 3 {
			f.sql(fmt.Sprintf("CREATE DATABASE $DB_%d", shard), fmt.Sprintf("CREATE TABLE $DB_%d.t (id INT PRIMARY KEY, v INT)", shard), fmt.Sprintf("INSERT INTO $DB_%d.t VALUES (1, %[1]d)", shard))
		}
		f.syncReleased()
		f.sql("DROP TABLE $DB_0.t", "INSERT INTO $DB_1.t VALUES (2, 1)")
		f.syncReleased()

		f.sql("UPDATE $DB_2.t SET v = 7", "DELETE FROM $DB_1.t WHERE id = 1")
		assert.Zero(t, f.upgrade())
		f.requireCells("t", []string{"_source", "id", "v"}, f.db+"_0.t|1|0", f.db+"_1.t|2|1", f.db+"_2.t|1|7")
		f.requireCells("t_changelog", []string{"sequence", "operation"}, "1|reset", "2|insert", "3|update", "4|delete")
		f.requireVerified("t")
	})
}

func TestMySQLUpgradeInTheMiddleOfACopy(t *testing.T) {
	onEachFormat(t, func(t *testing.T, format []string) {
		const rows = 4000
		f := newFixture(t, mysql84.shared(t))
		f.flags = slices.Concat(format, chunkSize(200))
		f.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t SELECT n, n FROM "+numbers(rows))
		// finish goes on with a copy that the released binary was killed in, once it had published some rows.
		finish := func(p *process, branch string, flags ...string) {
			published := func() int64 {
				table, err := f.tryRead("t")
				if err != nil || table.Refs[branch] == 0 {
					return 0
				}
				return must(f.scan("t", rig.Scan{Snapshot: table.Refs[branch]})).Count
			}
			p.await(func() error { return expect(published() > 0, "no rows yet") })
			p.kill()
			done := published()
			require.Less(t, done, int64(rows), "the kill came during the copy")
			f.sql("UPDATE t SET v = v + 1 WHERE id % 100 = 1")
			copied := f.sync(append(flags, "--output", "json")...).summary().CopiedRows
			assert.LessOrEqual(t, copied, rows-done) // less if the kill came between a commit and its announcement to readers
			f.requireEqual("t")
			f.requireVerified("t")
		}
		finish(f.startReleased(slowCopy(100)...), "main")

		require.NoError(t, os.RemoveAll(f.warehouse()))
		f.syncReleased()
		finish(f.startReleased(append(slowCopy(100), "--recopy", "t")...), "lakesync_copy", "--recopy", "t")
	})
}

// The release listed 100 snapshots, and kept no record of the older ones whose files it left.
func TestMySQLUpgradeUnderAQuery(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (1, 0)", "CREATE TABLE keyless (v INT)", "INSERT INTO keyless VALUES (1), (1)")
	f.syncReleased()
	scan := f.planScan("t")
	f.updateOneByOne(110)
	p := f.startReleased("--commit_transactions", "1")
	p.await(f.equal("t"))
	p.kill()
	require.NotEqual(t, scan.snapshot, f.read("t").Snapshots[0].ID)

	f.updateOneByOne(1)
	assert.EqualValues(t, 2, f.upgrade(), "only the table that the release left out is copied")
	require.NoError(t, scan.finish())
	f.requireEqual("t", "keyless")
	f.requireVerified("t", "keyless")

	f.age(25*time.Hour, "t")
	f.sync()
	f.age(61*time.Minute, "t") // the sweep has made a commit
	f.sync()
	require.NoError(t, f.expired("t")())
}
