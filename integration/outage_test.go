package integration

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/faults"
	"lakesync/integration/rig"
	"lakesync/lakehouse/store"
)

var soak = flag.Bool("soak", false, "make the huge transaction longer than 4 GiB")

func TestMySQLConnectionFailsInAChunkAndInATransaction(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.private(t))
	const rows = 3000 // of 1 kB
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT, pad VARCHAR(1000))", "INSERT INTO t SELECT n, 0, REPEAT('x', 1000) FROM "+numbers(rows))
	proxy, ctx := f.proxy(), t.Context()
	require.NoError(t, proxy.DropAfter(ctx, rows*1000/2))
	p := f.start(slices.Concat(conf("hostname="+proxy.Address), conf("heartbeat.interval=1s"), conf("jdbc.properties.socketTimeout=5s"), conf("connect.timeout=5s"))...)
	restarts := func() int { return strings.Count(p.stderr.String(), "starting again") }
	awaitRestart := func(before int) {
		p.await(func() error { return expect(restarts() > before, "it has not noticed") })
		require.NoError(t, proxy.Mend(ctx))
		p.await(f.equal("t"))
	}
	awaitRestart(0)

	before := restarts()
	require.NoError(t, proxy.DropAfter(ctx, rows*1000/2))
	f.sql("UPDATE t SET v = 1")
	awaitRestart(before)

	// The transaction, or the chunk of a new copy, would take a minute to come through.
	for _, statement := range []string{"UPDATE t SET v = 2", "RENAME TABLE t TO u, u TO t"} {
		before = restarts()
		require.NoError(t, proxy.Throttle(ctx, 50))
		f.sql(statement, "DO SLEEP(2)")
		require.NoError(t, proxy.Hang(ctx))
		awaitRestart(before)
	}
	assert.Contains(t, p.stderr.String(), "no event or heartbeat for 3s")

	require.NoError(t, f.server.Stop(syscall.SIGKILL))
	p.stop()
}

func TestMySQLGivesUpOnASourceThatStaysDown(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE marker LIKE t")
	proxy := f.proxy()
	p := f.start(append(conf("hostname="+proxy.Address), "--retry_for", "1s", "--commit_interval", "1h")...)
	p.await(f.equal("t"))
	f.sql("INSERT INTO t VALUES (1)", "ALTER TABLE marker COMMENT 'passed'")
	p.awaitLog("following a schema change")
	proxy.Close()
	assert.Regexp(t, "cannot reach .*\ngave up after trying for 1s", p.exits(1).stderr.String())
	f.requireEqual("t") // it committed what it had
}

func TestMySQLFailoverToAPromotedReplica(t *testing.T) {
	t.Parallel()
	primary := newFixture(t, mysql84GTID.private(t))
	replica, catchUp := primary.replicate(mysql84GTID.private(t))
	const other = "3e11fa47-71ca-11e1-9e33-c80aa9429562"
	commit := func(f *fixture, number int) {
		f.sql(fmt.Sprintf("SET gtid_next = '%s:%d'", other, number), fmt.Sprintf("INSERT INTO bag VALUES (%d)", number), "SET gtid_next = AUTOMATIC")
	}
	primary.sql("CREATE TABLE bag (v INT)") // a repeated transaction would show as a second row
	commit(primary, 1)
	commit(primary, 2)
	catchUp()
	replica.sql("STOP REPLICA SQL_THREAD")
	commit(primary, 4)

	proxy := primary.proxy()
	p := primary.start(append(conf("hostname="+proxy.Address), "--keyless_tables", "sync")...)
	p.await(primary.equal("bag"))
	require.NoError(t, proxy.Redirect(t.Context(), replica.server.Address()))
	p.awaitLog("it is a replica that lacks some of those transactions")
	replica.sql("START REPLICA SQL_THREAD")
	catchUp()
	require.NoError(t, primary.server.Stop(syscall.SIGKILL))
	replica.sql("STOP REPLICA", "RESET REPLICA ALL", "INSERT INTO bag VALUES (9)")
	p.await(replica.equal("bag"))
	assert.Contains(t, head(replica.read("bag"))["lakesync.position"], other+":1-2:4")

	commit(replica, 3)
	p.await(replica.equal("bag"))
	assert.Contains(t, p.stop().stdout.String(), "copied 3 rows, applied 2 changes")
}

// The new history grows past the saved position, under the same names and GTIDs.
func TestMySQLAnotherLogHistory(t *testing.T) {
	onOne(t, []*flavor{mysql84, mysql84GTID}, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.private(t))
		f.sql("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY)")
		grow := func(transactions int) { f.sql(slices.Repeat([]string{"INSERT INTO t VALUES ()"}, transactions)...) }
		lost := func() {
			assert.Contains(t, f.startBounded().exits(1).stderr.String(), "--recopy '.*'")
			f.sync("--recopy", ".*")
			f.requireEqual("t")
		}
		f.sql("RESET BINARY LOGS AND GTIDS")
		grow(3)
		f.sync()
		f.sql("DO SLEEP(1.1)", "RESET BINARY LOGS AND GTIDS")
		grow(10)
		lost()

		// A crash takes the last transactions out of the binlog, after the job has read them.
		status := f.query("SHOW BINARY LOG STATUS")[0]
		grow(2)
		f.sync()
		require.NoError(t, f.server.Stop(syscall.SIGKILL))
		require.NoError(t, os.Truncate(f.server.Path(status[0]), must(strconv.ParseInt(status[1], 10, 64))))
		require.NoError(t, f.server.Start(t.Context()))
		grow(10)
		lost()
	})
}

func TestMySQLWarnsNearTheEndOfRetention(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.private(t))
	const warning = "the position nears the end of the binlog's retention"
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)")
	f.sync()
	f.sql("INSERT INTO t VALUES (1)")
	assert.NotContains(t, f.sync().stderr.String(), warning)
	f.sql("SET GLOBAL binlog_expire_logs_seconds = 4", "INSERT INTO t VALUES (2)", "DO SLEEP(2.1)")
	assert.Contains(t, f.sync().stderr.String(), warning)
}

// peakMemory finds it in a text that has a process's status.
func peakMemory(t *testing.T, text string) (bytes int64) {
	t.Helper()
	_, report, _ := strings.Cut(text, "VmHWM:")
	_, err := fmt.Sscanf(report, "%d kB", &bytes)
	require.NoError(t, err, "the run did not report its peak memory")
	return bytes << 10
}

func TestMySQLHugeTransaction(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.private(t, "--innodb-buffer-pool-size=1G", "--innodb-redo-log-capacity=2G", "--innodb-doublewrite=OFF"))
	digits, value := 700, "REPEAT(HEX(a.n * b.n), 100)"
	if *soak {
		digits, value = 2000, "REPEAT(LEFT(SHA2(a.n * b.n, 256), 32), 35)"
	}
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(1200))", "CREATE TABLE digits (n INT PRIMARY KEY)", "INSERT INTO digits SELECT n - 1 FROM "+numbers(digits))
	run := func(plan ...faults.Fault) *process {
		return f.startFaulty(plan, "--until", "caught_up", "--including_tables", "t", "--commit_interval", "100ms").within(10 * patience)
	}
	run().exits(0)
	status := f.query("SHOW BINARY LOG STATUS")[0]
	f.sql("INSERT INTO t SELECT a.n * 2000 + b.n, "+value+" FROM digits a STRAIGHT_JOIN digits b", "INSERT INTO t VALUES (-1, 'after')")
	size := must(os.Stat(f.server.Path(status[0]))).Size()
	require.Equal(t, *soak, size > 4<<30, "the binlog has %d bytes", size)

	run(faults.Fault{Kind: faults.Kill, Op: store.OpCreate, Path: "/t/data/", At: 1}).ends() // once a part has been written
	assert.Zero(t, f.read("t").Count)

	p := run().exits(0)
	peak := peakMemory(t, p.stderr.String())
	t.Logf("%d MiB of binlog in %d MiB of memory", size>>20, peak>>20)
	assert.Less(t, peak, int64(512<<20))
	f.sql("INSERT INTO t VALUES (-2, 'later')")
	run().exits(0)

	lake := must(reader.Read(rig.Scan{Location: f.location("t"), Mode: rig.Checksum}))
	assert.Equal(t, f.query("SELECT COUNT(*), SUM(CRC32(CONCAT_WS('|', id, v))) FROM $DB.t")[0], []string{fmt.Sprint(lake.Count), fmt.Sprint(lake.Checksum)})
	for _, snapshot := range lake.Snapshots {
		rows := must(strconv.Atoi(snapshot.Summary["total-records"]))
		assert.True(t, rows == 0 || rows >= digits*digits, "a snapshot has %d rows, which is a part of the transaction", rows)
	}
}

func TestMySQLDamagedCacheAndNewerState(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t SELECT 101 * n + CRC32(n) % 100, 0 FROM "+numbers(40_000)) // keys without gaps take no room
	f.sync()
	for i, damage := range []func([]byte) []byte{
		slices.Clone[[]byte], // the first change makes the index
		func(index []byte) []byte { return index[:len(index)/16*8] },
		func(index []byte) []byte {
			return slices.Concat(index[:80], bytes.Repeat([]byte{1}, 8000), index[8080:])
		},
		func([]byte) []byte { return nil },
	} {
		indexes := must(filepath.Glob(filepath.Join(f.cache(), "keys", "*", "*")))
		require.Equal(t, i > 0, len(indexes) > 0)
		for _, path := range indexes {
			require.NoError(t, os.WriteFile(path, damage(must(os.ReadFile(path))), 0o600))
		}
		f.sql(fmt.Sprintf("UPDATE t SET v = 1 WHERE id %% 100 = %d", i))
		f.sync()
	}
	f.requireEqual("t")

	for _, name := range []string{"t", f.jobTable()} {
		var state map[string]any
		require.NoError(t, json.Unmarshal([]byte(f.read(name).Properties["lakesync.state"]), &state))
		state["version"] = 99
		f.otherEngine(name).setProperty("lakesync.state", string(must(json.Marshal(state))))
		assert.Regexp(t, "a newer lakesync wrote it .* upgrade lakesync", f.startBounded("--recopy", "t").exits(1).stderr.String())
	}
}
