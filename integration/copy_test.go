package integration

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// writeAway runs statements from two sessions until stop is called. Each comes
// from next, and may fail, as on a duplicate key.
func (f *fixture) writeAway(next func(*rand.Rand) string) (stop func()) {
	var done atomic.Bool
	var written atomic.Int64
	var writers sync.WaitGroup
	for i := range uint64(2) {
		s, random := f.session(), rand.New(rand.NewPCG(*seed, i))
		writers.Go(func() {
			for !done.Load() {
				if s.try(next(random)) == nil {
					written.Add(1)
				} else {
					_ = s.try("ROLLBACK")
				}
				_ = s.try("DO SLEEP(0.002)")
			}
		})
	}
	stop = sync.OnceFunc(func() {
		done.Store(true)
		writers.Wait()
		assert.Positive(f.t, written.Load())
	})
	f.defers(stop)
	return stop
}

const shopRows = 6000

// makeShop creates tables with an integer, a text and a composite key.
func (f *fixture) makeShop() (tables []string, next func(*rand.Rand) string) {
	f.sql("CREATE TABLE ints (id BIGINT PRIMARY KEY, v INT, pad VARCHAR(40))",
		"CREATE TABLE texts (id VARCHAR(60) COLLATE utf8mb4_general_ci PRIMARY KEY, v INT, pad VARCHAR(40))",
		"CREATE TABLE pairs (a INT, b VARCHAR(40), v INT, pad VARCHAR(40), PRIMARY KEY (a, b))",
		"INSERT INTO ints SELECT n * 3, n, HEX(n) FROM "+numbers(shopRows),
		"INSERT INTO texts SELECT CONCAT(ELT(1 + n % 4, 'a', 'B', '_', 'é'), '-a-key-of-some-length-', n), n, HEX(n) FROM "+numbers(shopRows),
		"INSERT INTO pairs SELECT n % 7, CONCAT('k', n), n, HEX(n) FROM "+numbers(shopRows))
	keys := map[string]func(n int) (values, match, assign string){
		"ints": func(n int) (string, string, string) {
			return strconv.Itoa(n * 3), fmt.Sprint("id = ", n*3), fmt.Sprint("id = ", n*3)
		},
		"texts": func(n int) (string, string, string) {
			id := fmt.Sprintf("'%s-a-key-of-some-length-%d'", []string{"a", "B", "_", "é"}[n%4], n)
			return id, "id = " + id, "id = UPPER(" + id + ")"
		},
		"pairs": func(n int) (string, string, string) {
			return fmt.Sprintf("%d, 'k%d'", n%7, n), fmt.Sprintf("a = %d AND b = 'k%d'", n%7, n), fmt.Sprintf("a = %d, b = 'k%d'", n%7, n)
		},
	}
	tables = []string{"ints", "pairs", "texts"}
	return tables, func(random *rand.Rand) string {
		transaction := "BEGIN;"
		for range 1 + random.IntN(6) {
			table := tables[random.IntN(len(tables))]
			values, match, _ := keys[table](random.IntN(shopRows * 5 / 4))
			_, _, other := keys[table](random.IntN(shopRows * 5 / 4))
			transaction += []string{
				fmt.Sprintf("REPLACE INTO %s VALUES (%s, %d, NULL);", table, values, random.IntN(1000)),
				fmt.Sprintf("UPDATE %s SET v = v + 1 WHERE %s;", table, match),
				fmt.Sprintf("UPDATE IGNORE %s SET %s WHERE %s;", table, other, match),
				fmt.Sprintf("DELETE FROM %s WHERE %s;", table, match),
			}[random.IntN(4)]
		}
		return transaction + "COMMIT"
	}
}

func TestMySQLWritesDuringAndAfterTheCopy(t *testing.T) {
	onOne(t, flavors, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.shared(t))
		tables, next := f.makeShop()
		stopWriting := f.writeAway(next)
		p := f.start(slices.Concat(slowCopy(4000), chunkSize(100), []string{"--commit_interval", "300ms"})...)
		var converged int
		p.await(func() error {
			table, err := f.tryRead("texts")
			if err != nil {
				return err
			}
			if converged == 0 && head(table)["lakesync.consistent"] == "true" {
				converged = len(table.Snapshots)
			}
			return expect(converged > 0 && len(table.Snapshots) > converged+2, "the copy and three more commits are not yet through")
		})
		stopWriting()
		p.await(f.equal(tables...))
		p.stop()

		assert.Equal(t, "false", f.read("texts").Snapshots[0].Summary["lakesync.consistent"], "the first commit is inside the copy")
	})
}

type summary struct {
	CopiedRows int64 `json:"copied_rows"`
	Changes    int64
	Commits    int64
}

func (p *process) summary() (s summary) {
	require.NoError(p.t, json.Unmarshal([]byte(p.stdout.String()), &s))
	return s
}

func TestMySQLKilledInEitherPhase(t *testing.T) {
	onOne(t, []*flavor{mysql84, mysql84GTID}, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.shared(t))
		tables, next := f.makeShop()
		stopWriting := f.writeAway(next)
		killWhen := func(p *process, check func() error) {
			p.await(check)
			p.kill()
			require.NoError(t, os.RemoveAll(f.cache()))
		}

		killWhen(f.start(slowCopy(1000)...), f.hasRows("ints", shopRows/4))
		killWhen(f.start(slowCopy(1000)...), f.hasRows("ints", shopRows/2))
		require.Equal(t, "false", head(f.read("texts"))["lakesync.consistent"], "the kills came during the copy")
		copied := f.sync("--output", "json").summary().CopiedRows
		assert.Less(t, copied, int64(3*shopRows-shopRows/4), "the rerun reads only what is left")

		for range 3 {
			before := len(f.read("ints").Snapshots)
			killWhen(f.start(), func() error {
				return expect(len(f.read("ints").Snapshots) > before+1, "no new commits yet")
			})
		}
		stopWriting()
		assert.Zero(t, f.sync("--output", "json").summary().CopiedRows)
		f.requireEqual(tables...)
	})
}

func TestMySQLRunWithoutChangesMakesNoSnapshot(t *testing.T) {
	onOne(t, []*flavor{mysql84, mysql84GTID}, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.shared(t))
		f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE vacant (id INT PRIMARY KEY)", "CREATE TABLE other (id INT PRIMARY KEY)",
			"INSERT INTO t VALUES (1)")
		f.sync("--excluding_tables", "other")
		before := f.read("t")
		f.sql("INSERT INTO other VALUES (1)", "ALTER TABLE other ADD v INT", "UPDATE t SET id = 1")

		assert.Equal(t, summary{}, f.sync("--excluding_tables", "other", "--output", "json").summary())
		assert.Equal(t, before, f.read("t"))
		assert.Len(t, f.read("vacant").Snapshots, 1)
		f.requireEqual("t", "vacant")
	})
}

func TestMySQLSignals(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE marker (id INT PRIMARY KEY)", "INSERT INTO t SELECT n FROM "+numbers(1000))

	bounded := f.startBounded(append(slowCopy(50), "--commit_interval", "100ms")...)
	bounded.await(f.hasRows("t", 1))
	assert.Contains(t, bounded.signal(syscall.SIGINT).exits(4).stderr.String(), "run the same command to carry on")
	f.sync()

	// Only the last commit can bring this row: the interval is far off, and
	// the harmless DDL after it shows that the run has it.
	p := f.start("--commit_interval", "1h")
	p.awaitLog("msg=syncing")
	f.sql("INSERT INTO t VALUES (0)", "ALTER TABLE marker COMMENT 'passed'")
	p.awaitLog("following a schema change")
	require.Error(t, f.equal("t")())
	assert.Contains(t, p.stop().stdout.String(), "applied 1 change from 1 transaction")
	f.requireEqual("t")
}

func TestMySQLLastCommitMeetsAnotherWriter(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE marker LIKE t", "INSERT INTO t VALUES (1), (2)")
	f.sync()
	p := f.start("--commit_interval", "1h")
	p.awaitLog("msg=syncing")
	f.sql("INSERT INTO t VALUES (0)", "ALTER TABLE marker COMMENT 'passed'")
	p.awaitLog("following a schema change")
	f.act("compact", "--table", "t", "--order_by", "id").exits(0)
	assert.Regexp(t, "nothing is lost.*another writer changed the table", p.stop().stderr.String())
	assert.Contains(t, f.sync().stdout.String(), "applied 1 change from 1 transaction")
	f.requireEqual("t")
}

// Every snapshot that claims to be consistent must be a state that the source was in.
func TestMySQLSnapshotsAreTransactionBoundaries(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	const accounts = 2000
	f.sql("CREATE TABLE accounts (id INT PRIMARY KEY, balance INT)", "INSERT INTO accounts SELECT n, 0 FROM "+numbers(accounts))
	stopWriting := f.writeAway(func(random *rand.Rand) string {
		return fmt.Sprintf("BEGIN; UPDATE accounts SET balance = balance - %d WHERE id = %d; UPDATE accounts SET balance = balance + %[1]d WHERE id = %[3]d; COMMIT",
			1+random.IntN(100), 1+random.IntN(accounts), 1+random.IntN(accounts))
	})
	p := f.start(slowCopy(2000)...)
	consistent := func() []rig.Snapshot {
		table, err := f.tryRead("accounts")
		if err != nil {
			return nil
		}
		return slices.DeleteFunc(table.Snapshots, func(s rig.Snapshot) bool { return s.Summary["lakesync.consistent"] != "true" })
	}
	p.await(func() error { return expect(len(consistent()) >= 8, "too few snapshots") })
	p.stop()
	stopWriting()

	for _, snapshot := range consistent()[:8] {
		table, err := reader.Read(rig.Scan{Location: f.location("accounts"), Snapshot: snapshot.ID})
		require.NoError(t, err)
		var total int
		for _, row := range table.Rows {
			balance, err := strconv.Atoi(row[1])
			require.NoError(t, err)
			total += balance
		}
		assert.Len(t, table.Rows, accounts)
		assert.Zero(t, total, "at %s", snapshot.Summary["lakesync.position"])
	}
}

func TestMySQLKeylessTablesUnderWrites(t *testing.T) {
	onOne(t, []*flavor{mysql84, mysql84GTID, mariaDB}, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.shared(t))
		const rows = 4000
		f.sql("CREATE TABLE bag (a INT, b VARCHAR(10))", "INSERT INTO bag SELECT n % 500, IF(n % 3, 'x', NULL) FROM "+numbers(rows),
			"CREATE TABLE uniq (a INT NOT NULL, b INT, UNIQUE KEY (a))", "INSERT INTO uniq SELECT n, n FROM "+numbers(rows))
		stopWriting := f.writeAway(func(random *rand.Rand) string {
			a := random.IntN(500)
			return []string{
				fmt.Sprintf("INSERT INTO bag VALUES (%d, 'x'), (%[1]d, 'x'), (%[1]d, NULL)", a),
				fmt.Sprintf("DELETE FROM bag WHERE a = %d LIMIT 3", a),
				fmt.Sprintf("UPDATE bag SET a = a + 1 WHERE a = %d LIMIT 2", a),
				fmt.Sprintf("UPDATE IGNORE uniq SET a = -a, b = NULL WHERE a = %d", a),
			}[random.IntN(4)]
		})
		flags := []string{"--keyless_tables", "sync"}
		interrupted := f.start(append(slowCopy(500), flags...)...)
		interrupted.await(f.hasRows("bag", 1))
		interrupted.kill()

		f.sync(flags...) // it has to finish while the writes go on
		stopWriting()
		f.sync(flags...)
		f.requireEqual("bag", "uniq")
		assert.Empty(t, f.read("bag").Key)
		assert.Equal(t, []string{"a"}, f.read("uniq").Key)
	})
}

func TestMySQLChunkBounds(t *testing.T) {
	keys := map[string]struct{ column, values string }{
		"collated":   {"VARCHAR(9) COLLATE utf8mb4_general_ci", "('ant'), ('Bee'), ('cow'), ('Yak'), ('_ox'), (''), ('it''s'), ('é'), ('a\\\\')"},
		"legacy":     {"VARCHAR(9) CHARACTER SET gbk", "('湖'), ('啊'), ('z'), ('A'), ('中文')"},
		"wide":       {"CHAR(3) CHARACTER SET utf16", "('ж'), ('a'), ('😀'), ('B'), ('c')"},
		"sparse":     {"BIGINT", "(-9223372036854775808), (3), (4), (9223372036854775806), (9223372036854775807)"},
		"huge":       {"BIGINT UNSIGNED", "(0), (9223372036854775808), (18446744073709551613), (18446744073709551614), (18446744073709551615)"},
		"filled":     {"INT(6) ZEROFILL", "(1), (8), (9), (10), (77)"},
		"bytes":      {"BINARY(4)", "(x'C7000000'), (x'00000000'), (x'27'), (x'5C'), (x'FFFFFFFF')"},
		"exact":      {"DECIMAL(30,20)", "(0.00000000000000000001), (0.00000000000000000002), (0.00000000000000000003), (-1), (1)"},
		"inexact":    {"FLOAT", "(1.2345678), (1.2345679), (1.234568), (-1e30), (0.1), (16777216)"},
		"labels":     {"ENUM('z', 'a', '3', 'm', '1')", "('z'), ('a'), ('3'), ('m'), ('1')"},
		"members":    {"SET('z', 'a', 'm')", "(''), ('z'), ('a'), ('z,a'), ('m'), ('z,a,m')"},
		"bits":       {"BIT(64)", "(0), (1), (256), (x'8000000000000000'), (x'FFFFFFFFFFFFFFFF')"},
		"instants":   {"TIMESTAMP(6) DEFAULT '2001-02-03'", "('2024-11-03 05:30:00'), ('2024-11-03 06:30:00'), ('2024-11-03 06:30:00.000001'), ('1970-01-01 00:00:01'), ('2038-01-19')"},
		"days":       {"DATE", "('1000-01-01'), ('1969-12-31'), ('2000-02-29'), ('2000-03-01'), ('9999-12-31')"},
		"spans":      {"TIME(2)", "('-838:59:59'), ('-00:00:00.01'), ('00:00:00'), ('99:00:00'), ('100:00:00')"},
		"years":      {"YEAR", "(0), (1901), (1999), (2000), (2155)"},
		"flags":      {"BOOL", "(0), (1)"},
		"same_start": {"VARCHAR(40)", "('the-same-start-and-then-1'), ('the-same-start-and-then-2'), ('the-same-start'), ('the-same'), ('the-same-start-and-then-3')"},
	}
	onOne(t, flavors, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.shared(t))
		tables := []string{"descending", "prefixed"}
		f.sql("CREATE TABLE descending (k INT, j INT, v INT DEFAULT 0, PRIMARY KEY (k DESC, j))", "INSERT INTO descending (k, j) SELECT n % 4, n FROM "+numbers(20),
			"CREATE TABLE prefixed (k TEXT, v INT DEFAULT 0, PRIMARY KEY (k(3)))", "INSERT INTO prefixed (k) SELECT CONCAT(n, ' and more') FROM "+numbers(20))
		for name, key := range keys {
			tables = append(tables, name)
			f.sql(fmt.Sprintf("CREATE TABLE %s (k %s NOT NULL PRIMARY KEY, v INT DEFAULT 0)", name, key.column),
				fmt.Sprintf("INSERT INTO %s (k) VALUES %s", name, key.values))
		}
		f.sync(chunkSize(1)...)
		f.requireEqual(tables...)
		for _, table := range tables {
			f.sql("UPDATE "+table+" SET v = 1", "DELETE FROM "+table+" ORDER BY k LIMIT 1")
		}
		f.sync()
		f.requireEqual(tables...)
	})
}

func TestMySQLTransactionLargerThanMemory(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	const rows = 40_000 // of 1 kB, twice over: beyond the spool, a batch and the buffer of 32 MiB
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT, pad VARCHAR(1000))")
	f.sync()
	f.sql("BEGIN", "INSERT INTO t SELECT n, 0, REPEAT(CHAR(65 + n % 26), 1000) FROM "+numbers(rows),
		"UPDATE t SET v = id WHERE id % 3 > 0", "DELETE FROM t WHERE id % 5 = 0", "COMMIT")
	f.sync("--memory_limit", "128MiB", "--commit_interval", "1ms")

	f.requireEqual("t")
	table := f.read("t")
	assert.Len(t, table.Snapshots, 2, "the copy, and the transaction as a whole")
	assert.Greater(t, len(table.Files), 1, "it went to files before its end")
}
