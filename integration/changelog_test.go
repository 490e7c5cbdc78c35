package integration

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/faults"
	"lakesync/integration/rig"
	"lakesync/lakehouse/store"
)

const unlogged = "SET sql_log_bin = 0"

func TestMySQLRepairIsInTheChangelogOnceWhicheverCommitFails(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.flags = []string{"--keyless_tables", "sync", "--type_mapping", "to-string", "--excluding_columns", `t\.secret`, "--parallelism", "1"}
	audited := []string{"--changelog_tables", "t|bag"}
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v DECIMAL(4,2), secret TEXT)", "INSERT INTO t VALUES (1, 1, 'hush'), (2, 2, 'hush')",
		"CREATE TABLE bag (v INT)", "INSERT INTO bag VALUES (1), (2), (2), (2)")
	f.sync(audited...)
	f.sql("UPDATE t SET v = 1.5 WHERE id = 1")
	f.sync(audited...)
	f.sql(unlogged, "UPDATE t SET v = 9 WHERE id = 1", "DELETE FROM t WHERE id = 2", "INSERT INTO t VALUES (3, 3, 'hush')",
		"INSERT INTO bag VALUES (1), (1)", "DELETE FROM bag WHERE v = 2 LIMIT 1")
	saved := filepath.Join(f.dir, "saved")
	require.NoError(t, os.CopyFS(saved, os.DirFS(f.warehouse())))

	// The repair finds the changelogs without being told of them.
	repair := f.args("mysql_verify_database", "--repair")
	keyed := []string{`update|{"id":1}|{"id":1,"v":"1.00"}|{"id":1,"v":"1.50"}`, `update|{"id":1}|{"id":1,"v":"1.50"}|{"id":1,"v":"9.00"}`,
		`delete|{"id":2}|{"id":2,"v":"2.00"}|NULL`, `insert|{"id":3}|NULL|{"id":3,"v":"3.00"}`}
	keyless := []string{`insert|NULL|NULL|{"v":1}`, `insert|NULL|NULL|{"v":1}`, `delete|NULL|{"v":2}|NULL`}
	columns := []string{"operation", "row_key", "old_row", "new_row"}
	commits := 0
	for killed := true; killed; commits++ {
		require.NoError(t, os.RemoveAll(f.warehouse()))
		require.NoError(t, os.CopyFS(f.warehouse(), os.DirFS(saved)))
		p := f.launchFaulty(must(faultyBinary()), []faults.Fault{{Kind: faults.Kill, Op: store.OpLink, At: commits}}, repair...)
		p.ends()
		killed = !p.cmd.ProcessState.Exited()
		f.launch(f.command(binary, repair...)).exits(0)
		f.requireCells("t_changelog", columns, keyed...)
		f.requireCells("bag_changelog", columns, keyless...)
	}
	assert.Greater(t, commits, 4)

	// The same difference again is another change, and the log goes on after it.
	f.sql(unlogged, "INSERT INTO bag VALUES (1)")
	f.launch(f.command(binary, repair...)).exits(0)
	f.sql("INSERT INTO bag VALUES (4)")
	f.sync(audited...)
	f.requireCells("bag_changelog", columns, append(keyless, `insert|NULL|NULL|{"v":1}`, `insert|NULL|NULL|{"v":4}`)...)
	f.requireCells("bag_changelog", []string{"sequence"}, "1", "2", "3", "4", "5")
}

// A reader that applies the changelog in its order has to arrive at the source.
func TestMySQLChangelogWithRepairsUnderWritesAddsUpToTheSource(t *testing.T) {
	t.Parallel()
	const rows = 200
	f := newFixture(t, mysql84.shared(t))
	f.flags = []string{"--changelog_tables", "t"}
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)")
	f.sync()
	f.sql("INSERT INTO t SELECT n, 0 FROM " + numbers(rows))
	p := f.start("--commit_interval", "300ms")
	p.await(f.equal("t"))
	stopWriting := f.writeAway(func(random *rand.Rand) string {
		return fmt.Sprintf("UPDATE t SET v = v + 1 + SLEEP(0.05) WHERE id = %d", 1+random.IntN(rows/2))
	})
	f.sql(unlogged, "UPDATE t SET v = v + 1000 WHERE id % 3 = 0", "DELETE FROM t WHERE id % 7 = 0", "INSERT INTO t VALUES (0, 0)")
	f.launch(f.command(binary, f.args("mysql_verify_database", "--repair")...)).exits(0)
	stopWriting()
	p.await(f.equal("t"))
	p.stop()

	changes := must(f.cells("t_changelog", "sequence", "row_key", "new_row", "source_position"))
	slices.SortFunc(changes, func(a, b []string) int { return must(strconv.Atoi(a[0])) - must(strconv.Atoi(b[0])) })
	replayed, repaired := map[string]string{}, map[string]int{}
	for i, change := range changes {
		require.Equal(t, strconv.Itoa(i+1), change[0])
		replayed[change[1]] = change[2]
		if change[3] == rig.Null {
			repaired[change[1]]++
			assert.Equal(t, 1, repaired[change[1]], change[1])
		}
	}
	var got []string
	for _, document := range replayed {
		if document != rig.Null {
			var row struct{ ID, V int }
			require.NoError(t, json.Unmarshal([]byte(document), &row))
			got = append(got, fmt.Sprint(row.ID, "|", row.V))
		}
	}
	require.NoError(t, sameRows(got, f.query("SELECT id, v FROM $DB.t")))
}
