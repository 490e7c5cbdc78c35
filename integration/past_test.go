package integration

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

var keepingAll = []string{"--history_tables", ".*", "--soft_delete_tables", ".*"}

func TestMySQLSoftDeletesHistoriesAndErasure(t *testing.T) {
	onOne(t, []*flavor{mysql84, mysql84GTID, mariaDB}, func(t *testing.T, f *flavor) { runScripts(t, f, nil, "testdata/past") })
}

func (f *fixture) checkCells(target, columns string, want ...string) error {
	rows, err := f.cells(target, strings.Split(columns, ",")...)
	if err != nil {
		return err
	}
	return sameRows(want, rows)
}

// checkCurrent takes the current versions in a target's history, without the four columns that tell of them.
func (f *fixture) checkCurrent(target string, want ...string) error {
	table, err := f.scan(target+"_history", rig.Scan{Filter: "_valid_to IS NULL"})
	if err != nil {
		return err
	}
	for i, row := range table.Rows {
		table.Rows[i] = row[:len(row)-4]
	}
	return sameRows(want, table.Rows)
}

// versions returns some columns of a history whose key is id, and then each version's beginning and end. They are by key, and in order.
func (f *fixture) versions(target string, columns ...string) map[string][][]string {
	rows := must(f.cells(target+"_history", slices.Concat([]string{"id", "_version"}, columns, []string{"_valid_from", "_valid_to"})...))
	slices.SortFunc(rows, func(a, b []string) int { return cmp.Compare(must(strconv.Atoi(a[1])), must(strconv.Atoi(b[1]))) })
	byKey := map[string][][]string{}
	for _, row := range rows {
		byKey[row[0]] = append(byKey[row[0]], row[2:])
		require.Equal(f.t, strconv.Itoa(len(byKey[row[0]])), row[1], "the versions of %s are not counted from 1", row[0])
	}
	return byKey
}

// Each transaction adds 1 to a counter, so a lost or a repeated version shows.
func TestConformanceAHistoryHasEachVersionOnceThroughKills(t *testing.T) {
	conform(t, func(t *testing.T, o *origin) {
		o.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT)", "INSERT INTO t SELECT n, 0 FROM "+numbers(6))
		o.sync(keepingAll...)
		const rounds, each = 4, 25
		for range rounds {
			p := o.start(keepingAll...)
			p.awaitLog("msg=syncing")
			for range each {
				o.sql("UPDATE t SET n = n + 1")
				time.Sleep(10 * time.Millisecond)
			}
			p.kill()
		}
		o.sql("DELETE FROM t WHERE id = 1") // of which PostgreSQL logs only the key
		o.sync(keepingAll...)
		o.verify(keepingAll...).exits(0)

		for id, versions := range o.versions("t", "n") {
			require.Len(t, versions, rounds*each+1, id)
			for i, v := range versions[1:] {
				assert.Equal(t, []string{strconv.Itoa(i + 1), versions[i][2]}, v[:2], "version %d of %s", i+2, id)
			}
			assert.Equal(t, id != "1", versions[rounds*each][2] == rig.Null, id)
		}
		require.NoError(t, o.checkCells("t", "id,n,_deleted", "1|100|true", "2|100|false", "3|100|false", "4|100|false", "5|100|false", "6|100|false"))

		o.sql("TRUNCATE TABLE t", "INSERT INTO t VALUES (2, 100)")
		o.sync(keepingAll...)
		require.NoError(t, o.checkCurrent("t", "2|100"))
		assert.Len(t, o.versions("t")["2"], rounds*each+2)
		require.NoError(t, o.checkCells("t", "id,_deleted", "1|true", "2|false", "3|true", "4|true", "5|true", "6|true"))
	})
}

// MariaDB logs the session's clock as a transaction's time.
func TestMySQLAHistoryHasTheSourcesTimesAlsoWhenItsClockStepsBack(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mariaDB.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
	f.sync(keepingAll...)
	at := func(day int) string {
		return fmt.Sprint("SET timestamp = ", time.Date(2026, 3, day, 0, 0, 0, 0, time.UTC).Unix())
	}
	f.sql(at(1), "INSERT INTO t VALUES (1, 1)", at(5), "UPDATE t SET n = 2", at(3), "UPDATE t SET n = 3", at(7), "DELETE FROM t", at(6), "INSERT INTO t VALUES (1, 4)",
		at(9), "TRUNCATE t")
	f.sync(keepingAll...)
	var days []string
	for _, v := range f.versions("t", "n")["1"] {
		days = append(days, fmt.Sprint(v[0], " ", dayOf(v[1]), "-", dayOf(v[2])))
	}
	assert.Equal(t, []string{"1 1-5", "2 5-5", "3 5-7", "4 7-9"}, days)
	assert.Equal(t, 9, dayOf(must(f.cells("t", "_deleted_at"))[0][0]))
}

func dayOf(cell string) int {
	return must(strconv.Atoi(regexp.MustCompile(`^2026-03-(\d\d)`).FindStringSubmatch(cell)[1]))
}

// The transaction's changes do not fit in memory, and end where they began for half of the rows.
func TestMySQLALargeTransactionGivesEachRowOneVersion(t *testing.T) {
	t.Parallel()
	const rows = 100_000
	f, flags := newFixture(t, mysql84.shared(t)), append([]string{"--memory_limit", "128MiB"}, keepingAll...)
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT, pad TEXT)", "INSERT INTO t SELECT n, 0, REPEAT(MD5(n), 6) FROM "+numbers(rows))
	f.sync(flags...)
	f.sql("BEGIN", "UPDATE t SET n = 1", "UPDATE t SET n = 0 WHERE id % 2 = 0", "COMMIT")
	f.sync(flags...)
	count := func(filter string) int {
		return len(must(f.scan("t_history", rig.Scan{Filter: filter, Omit: "pad"})).Rows)
	}
	assert.Equal(t, []int{rows / 2, rows / 2, 0}, []int{count("_version = 2 AND n = 1"), count("_valid_to IS NOT NULL"), count("_version > 2")})
	f.launch(f.command(binary, f.args("mysql_verify_database", flags...)...)).exits(0)
}

func TestKafkaSoftDeletesAndHistories(t *testing.T) {
	k := newTopics(t)
	k.create("pet", 2)
	k.send("pet", 0, change("pet", "c", 1, `,"kg":1`), change("pet", "u", 1, `,"kg":2`), change("pet", "u", 1, `,"kg":2`))
	k.send("pet", 1, change("pet", "c", 2, `,"kg":5,"name":"TOPSECRET"`))
	k.consume(keepingAll...).exits(0)
	k.send("pet", 1, change("pet", "d", 2, ""))
	k.consume(keepingAll...).exits(0)
	for range 2 {
		require.NoError(t, k.checkCells("pet", "id,kg,_deleted", "1|2|false", "2|5|true"))
		require.NoError(t, k.checkCells("pet_history", "id,kg,_version", "1|1|1", "1|2|2", "2|5|1"))
		k.reconcile(keepingAll...).exits(0)
		k.consume(append([]string{"--recopy", "pet"}, keepingAll...)...).exits(0)
	}
	k.erase("pet", "kg = '5'").exits(0)
	k.consume(keepingAll...).exits(0)
	require.NoError(t, k.lacks("TOPSECRET"))
}

func TestLogMinerSoftDeletesAndHistories(t *testing.T) {
	onSimulators(t, func(t *testing.T, m *mine) {
		m.create("T", "ID NUMBER(9), N NUMBER(9), PRIMARY KEY (ID)")
		m.sql("INSERT INTO @T (ID, N) VALUES (1, 1)")
		m.sync(keepingAll...)
		versions := []string{"1|1"}
		for n := 2; n <= 60; n++ { // enough for some of them to commit at one SCN
			m.sql(fmt.Sprintf("UPDATE @T SET N = %d WHERE ID = 1", n))
			versions = append(versions, fmt.Sprintf("%d|%[1]d", n))
		}
		m.sql("DELETE FROM @T WHERE ID = 1")
		m.sync(keepingAll...)
		require.NoError(t, m.checkCells(m.db+"T", "N,_deleted", "60|true"))
		require.NoError(t, m.checkCells(m.db+"T_history", "N,_version", versions...))
	})
}

func (f *fixture) erase(target, where string, flags ...string) *process {
	return f.launch(f.command(binary, f.actionArgs("erase", append([]string{"--table", target, "--where", where}, flags...)...)...))
}

// openPeople makes a table whose versions are in many files, under a tag, and deletes the person 170.
func (f *fixture) openPeople(flags []string) {
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, email VARCHAR(30), n INT)", "INSERT INTO t SELECT n, IF(n = 170, 'TOPSECRET-old', CONCAT('p', n)), 0 FROM "+numbers(400))
	f.sync(flags...)
	f.sql("UPDATE t SET email = 'TOPSECRET-new' WHERE id = 170", "UPDATE t SET n = 1 WHERE id IN (160, 180)")
	f.sync(flags...)
	f.launch(f.command(binary, f.actionArgs("create_tag", "--tag_name", "kept")...)).exits(0)
	f.sql("DELETE FROM t WHERE id = 170")
	f.sync(flags...)
}

func (f *fixture) requireErased(flags []string) {
	tagged := must(f.scan("t", rig.Scan{Snapshot: f.read("t").Refs["kept"]}))
	assert.Len(f.t, tagged.Rows, 399)
	assert.NotContains(f.t, fmt.Sprint(tagged.Rows, f.read("t").Rows, f.read("t_history").Rows), "TOPSECRET")
	f.launch(f.command(binary, f.args("mysql_verify_database", flags...)...)).exits(0)
}

func TestMySQLErasureRewritesOnlyTheFilesThatHoldTheRows(t *testing.T) {
	t.Parallel()
	for _, conf := range []string{"format-version=2", "format-version=3", "write.delete.mode=copy-on-write"} {
		t.Run(conf, func(t *testing.T) {
			t.Parallel()
			f, flags := newFixture(t, mysql84.shared(t)), []string{"--history_tables", "t", "--table_conf", conf, "--partition_keys", "truncate(100,id)"}
			f.openPeople(flags)
			before := f.read("t").Files
			var result struct {
				Tables []struct{ Erased struct{ Keys int } }
			}
			require.NoError(t, json.Unmarshal([]byte(f.erase("t", "id = 170", "--output", "json").exits(0).stdout.String()), &result))
			assert.Equal(t, 1, result.Tables[0].Erased.Keys)
			after := f.read("t").Files
			assert.GreaterOrEqual(t, len(slices.DeleteFunc(before, func(file string) bool { return !slices.Contains(after, file) })), 4, "the files of the other partitions stay")
			require.NoError(t, f.lacks("TOPSECRET"))
			require.NoError(t, f.tidy("t", "t_history")())

			// The tag shares a new file with the main branch, and keeps it once that has moved on.
			f.sql("UPDATE t SET n = 5")
			f.sync(flags...)
			f.launch(f.command(binary, f.actionArgs("expire_snapshots", "--table", "t", "--retain_max", "1")...)).exits(0)
			f.requireErased(flags)
		})
	}
}

func TestMySQLErasureFinishesAfterKillsBesideABusyJob(t *testing.T) {
	t.Parallel()
	f, flags := newFixture(t, mysql84.shared(t)), append([]string{"--changelog_tables", "t"}, keepingAll...)
	f.openPeople(flags)
	job := f.start(flags...)
	job.awaitLog("msg=syncing")
	done := make(chan struct{})
	go func() {
		defer close(done)
		for n := range 300 {
			assert.NoError(t, f.session().try(fmt.Sprint("UPDATE t SET n = n + 1 WHERE id = ", 100+n%200)))
			time.Sleep(10 * time.Millisecond)
		}
	}()
	// Only her last version meets the condition, and each kill comes once another table has lost that.
	for _, table := range []string{"t", "t_history"} {
		p := f.erase("t", "email = 'TOPSECRET-new'")
		require.Eventually(t, func() bool { return f.hasErasure(table) }, time.Minute, time.Millisecond)
		_ = p.cmd.Process.Kill() // it may have finished
		p.ends()
	}
	f.erase("t", "email = 'TOPSECRET-new'").exits(0)
	<-done
	f.sql("UPDATE t SET n = -1 WHERE id = 1")
	job.await(func() error { return f.checkRows("t", rig.Scan{Filter: "n < 0"}, []string{"1|p1|-1|false|NULL"}) })
	assert.NotContains(t, job.stop().stderr.String(), "copying")
	require.NoError(t, f.lacks("TOPSECRET"))
	f.requireErased(flags)
}

// hasErasure looks at a local table's metadata files, which is quicker than any reader.
func (f *fixture) hasErasure(target string) bool {
	directory := f.location(target) + "/metadata/"
	hint, _ := os.ReadFile(directory + "version-hint.text") // the next look may do better
	content, _ := os.ReadFile(directory + "v" + strings.TrimSpace(string(hint)) + ".metadata.json")
	return strings.Contains(string(content), "lakesync.erasure")
}

func TestInteropErasureOnJavaREST(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.remote = restOnJava(t)
	flags := append([]string{"--changelog_tables", "t"}, keepingAll...)
	f.openPeople(flags)
	f.erase("t", "id = 170").exits(0)
	f.sql("UPDATE t SET n = 5")
	f.sync(flags...)
	f.requireErased(flags)
	for _, table := range []string{"t", "t_history", "t_changelog"} {
		assert.Empty(t, must(f.scan(table, rig.Scan{Mode: rig.Surplus})).Files)
	}
}

func TestInteropSparkAndDuckDBRunTheManualsQueriesOnAHistory(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mariaDB.shared(t))
	f.sql("CREATE TABLE orders (id INT PRIMARY KEY, n INT)")
	f.sync(keepingAll...)
	for month := time.January; month <= time.May; month++ {
		f.sql(fmt.Sprint("SET timestamp = ", time.Date(2026, month, 2, 0, 0, 0, 0, time.UTC).Unix()),
			fmt.Sprintf("REPLACE INTO orders SELECT n, %d FROM %s", month, numbers(50)))
	}
	f.sql("DELETE FROM orders WHERE id = 7")
	f.sync(keepingAll...)
	f.erase("orders", "id = 7").exits(0)

	queries := regexp.MustCompile("(?s)```sql\nSELECT \\* FROM orders_history\nWHERE (.*?)\n(?:ORDER.*?\n)?```").FindAllStringSubmatch(string(must(os.ReadFile("../docs/history.md"))), -1)
	require.Len(t, queries, 2)
	var inMarch []string
	for id := 1; id <= 50; id++ {
		inMarch = append(inMarch, fmt.Sprint(id, "|3|3"))
	}
	readers, all := readersOf(t, f), len(f.read("orders_history").Files)
	for i, want := range [][]string{slices.Delete(inMarch, 6, 7), {"42|1|1", "42|2|2", "42|3|3", "42|4|4", "42|5|5"}} {
		for _, engine := range []string{"DuckDB", "Spark"} {
			table, err := readers[engine]("orders_history", queries[i][1])
			require.NoError(t, err, engine)
			for j, row := range table.Rows {
				table.Rows[j] = row[:3]
			}
			require.NoError(t, sameRows(want, table.Rows), engine)
		}
		filter := regexp.MustCompile(`TIMESTAMP\w* '(\S+) `).ReplaceAllString(queries[i][1], "'${1}T")
		assert.LessOrEqual(t, len(must(readers["PyIceberg"]("orders_history", filter)).Files), all/4+1, "of %d files, for %s", all, filter)
	}
}
