package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

func TestMySQLRecopyIsHandedToTheRunningJob(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "CREATE TABLE u LIKE t", "INSERT INTO t SELECT n, 0 FROM "+numbers(500), "INSERT INTO u VALUES (1, 1)")
	f.flags = slices.Concat(slowCopy(1000), []string{"--metrics_addr", fmt.Sprint("127.0.0.1:", must(rig.FreePort()))})
	holder := f.start()
	holder.await(f.equal("t", "u"))
	unlogged := func() { f.sql("SET sql_log_bin = 0", "UPDATE t SET v = v + 1", "SET sql_log_bin = 1") }

	unlogged()
	assert.Regexp(t, `^\{\s*"job": "\w+",\s*"recopied": \[\s*"t"\s*\]\s*\}`, f.sync("--recopy", "t", "--output", "json").stdout.String())
	f.requireEqual("t", "u")
	assert.Contains(t, f.startBounded("--recopy", "none").exits(2).stderr.String(), "matches no selected table")
	assert.Contains(t, f.startBounded("--recopy", "t", "--metadata_column", "op_ts").exits(5).stderr.String(), "has other options than this command")

	// The request also mends a table that is paused.
	f.otherEngine("u").insert(`[{"id": 9, "v": 9}]`)
	f.sql("INSERT INTO u VALUES (2, 2)")
	holder.awaitLog("pausing the table")
	assert.Contains(t, f.sync("--recopy", "u").stdout.String(), "has copied u again")
	f.requireEqual("t", "u")

	// If the job dies meanwhile, the run that has asked takes over.
	unlogged()
	holder.signal(syscall.SIGSTOP)
	requester := f.startBounded("--recopy", "t")
	requester.awaitLog("waiting until it has")
	holder.kill()
	assert.Contains(t, requester.exits(0).stdout.String(), "copied 500 rows")
	f.requireEqual("t", "u")
}

func TestMySQLCopiesAgainWhenItsPositionIsLost(t *testing.T) {
	onOne(t, []*flavor{mysql84, mysql84GTID}, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.private(t))
		f.flags = []string{"--on_lost_position", "recopy"}
		f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE u LIKE t", "INSERT INTO t SELECT n FROM "+numbers(100))
		f.sync()
		for _, lose := range []func(){func() { f.purgeBinlog(func() {}) }, func() { f.sql("RESET BINARY LOGS AND GTIDS") }} {
			f.sql("DELETE FROM t LIMIT 1")
			lose()
			assert.Contains(t, f.sync().stderr.String(), "the saved position is lost")
			f.requireEqual("t", "u")
		}
		assert.Equal(t, summary{}, f.sync("--output", "json").summary())

		// A wrong address must not replace the tables.
		other := *f
		other.server = flavor.shared(t)
		other.sql("CREATE DATABASE $DB")
		t.Cleanup(func() { other.sql("DROP DATABASE $DB") })
		other.sql("CREATE TABLE t (id INT PRIMARY KEY)")
		assert.Contains(t, other.startBounded().exits(1).stderr.String(), "it is another server")
		f.requireEqual("t", "u")
	})
}

func TestPostgreSQLCopiesAgainWhenItsSlotIsLost(t *testing.T) {
	t.Parallel()
	p := newPostgres(t, use(t, currentPostgreSQL))
	p.sql("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
	p.sync()
	p.awaitFreeSlot()
	p.value("SELECT 1 FROM pg_drop_replication_slot('" + p.db + "')")
	p.sql("UPDATE t SET id = 2")
	p.bounded().fails(1, "there is no slot")
	p.sync("--on_lost_position", "recopy")
	p.sql("INSERT INTO t VALUES (3)")
	p.follows([]string{"t"})
}

func TestPostgreSQLDropJob(t *testing.T) {
	t.Parallel()
	p := newPostgres(t, use(t, currentPostgreSQL))
	p.sql("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
	drop := func(flags ...string) *process {
		return p.act("drop_job", slices.Concat(p.connection, flags, []string{"--job_name", "shop"})...)
	}
	leftOver := "SELECT (SELECT count(*) FROM pg_replication_slots WHERE database = current_database()) + (SELECT count(*) FROM pg_publication)"

	run := p.start("--job_name", "shop")
	run.await(p.equal("t"))
	drop().fails(5, "stop it first")
	run.stop()
	p.awaitFreeSlot()
	drop(p.conf("slot.name=other")...).fails(2, "the slot of job shop is "+p.db)
	require.Equal(t, "2", p.value(leftOver))

	drop().exits(0).prints("the slot " + p.db + ", the publication " + p.db)
	assert.Equal(t, "0", p.value(leftOver))
	p.requireEqual("t")
	drop().fails(1, "the database has no job shop")
}

// requireDropsJob needs a table t.
func (f *fixture) requireDropsJob() {
	f.sync("--job_name", "dropped")
	f.act("drop_job", "--job_name", "dropped").exits(0).prints("its tables stay")
	f.act("drop_job", "--job_name", "dropped").fails(1, "has no job dropped")
	f.requireEqual("t")

	// The tables have their own positions.
	f.sql("DELETE FROM t LIMIT 1")
	assert.Contains(f.t, f.sync("--job_name", "dropped").stdout.String(), "copied 0 rows")
	f.requireEqual("t")
}

func TestMySQLDropJob(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1), (2), (3)")
	f.requireDropsJob()

	// The index of so many keys is kept in a file.
	f.sql("INSERT INTO t SELECT 2 * n + 10 FROM " + numbers(40_000))
	f.flags = []string{"--job_name", "dropped"}
	f.sync()
	f.sql("DELETE FROM t WHERE id % 1000 = 0")
	f.sync()
	caches := filepath.Join(f.cache(), "keys", "*")
	require.NotEmpty(t, must(filepath.Glob(caches)))
	f.act("drop_job", "--job_name", "dropped").exits(0)
	assert.Empty(t, must(filepath.Glob(caches)))
	assert.Len(t, must(os.ReadDir(filepath.Dir(f.location("t")))), 1)
}

func TestInteropDropJob(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) *backEnd{
		"directory": directoryOnMinIO, "JDBC": jdbcOnSQLite, "Glue": glueOnMoto, "REST": restOnJava, "Hive": plainHadoop.metastore,
	} {
		t.Run(name, func(t *testing.T) {
			f := newRemoteFixture(t, open(t))
			f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1), (2), (3)")
			f.requireDropsJob()
		})
	}
}

func TestMySQLServersGetOtherAddresses(t *testing.T) {
	t.Parallel()
	one := newFixture(t, mysql84.shared(t))
	two := *one
	two.server = mysql84GTID.shared(t)
	two.sql("CREATE DATABASE $DB")
	t.Cleanup(func() { two.sql("DROP DATABASE $DB") })
	for _, f := range []*fixture{one, &two} {
		f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
	}
	merged := func(addresses ...string) []string {
		return append(conf("hostname="+addresses[0]+","+addresses[1]), "--table_prefix", "merged_")
	}
	one.sync()
	one.sync(merged(one.server.Address(), two.server.Address())...)
	one.sql("INSERT INTO t VALUES (2)")
	two.sql("UPDATE t SET id = 3")

	movedOne, movedTwo := one.proxy().Address, two.proxy().Address
	assert.Contains(t, one.sync(conf("hostname="+movedOne)...).stdout.String(), "copied 0 rows")
	one.requireEqual("t")
	for range 2 {
		assert.Contains(t, one.sync(merged(movedTwo, movedOne)...).stdout.String(), "copied 0 rows")
	}
	a, b := "|"+one.server.Address()+"/"+one.db+".t", "|"+two.server.Address()+"/"+one.db+".t"
	require.NoError(t, one.checkRows("merged_t", rig.Scan{}, []string{"1" + a, "2" + a, "3" + b}))
	one.verify(merged(movedTwo, movedOne)...).exits(0)
}

// replicateMariaDB is fixture.replicate for MariaDB.
func (f *fixture) replicateMariaDB(t *testing.T) (there *fixture, catchUp func()) {
	moved := *f
	moved.server = mariaDB.private(t, "--log-slave-updates")
	moved.sql("FLUSH BINARY LOGS", fmt.Sprintf("CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = %d, MASTER_USER = '%s', MASTER_PASSWORD = '%s'",
		f.server.Port, rig.User, rig.Password), "START SLAVE")
	return &moved, func() {
		status := f.query("SHOW MASTER STATUS")[0]
		require.NotEqual(t, rig.Null, moved.query(fmt.Sprintf("SELECT MASTER_POS_WAIT('%s', %s, 180)", status[0], status[1]))[0][0])
	}
}

func TestMariaDBFailoverToAPromotedReplica(t *testing.T) {
	t.Parallel()
	primary := newFixture(t, mariaDB.private(t))
	replica, catchUp := primary.replicateMariaDB(t)
	// A repeated transaction would show as a second row of the bag.
	primary.sql("CREATE TABLE bag (v INT)", "CREATE TABLE parent (id INT PRIMARY KEY)", "INSERT INTO parent VALUES (1), (2)", "INSERT INTO bag VALUES (1)",
		"CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE)", "INSERT INTO child VALUES (1), (2)")
	catchUp()
	proxy := primary.proxy()
	flags := append(conf("hostname="+proxy.Address), "--changelog_tables", "bag")
	p := primary.start(flags...)
	p.await(primary.equal("bag", "child"))
	replica.sql("STOP SLAVE")
	primary.sql("SET gtid_domain_id = 7", "INSERT INTO bag VALUES (2)", "SET gtid_domain_id = 0", "INSERT INTO bag VALUES (3)")
	p.await(primary.equal("bag"))

	require.NoError(t, proxy.Redirect(t.Context(), replica.server.Address()))
	p.awaitLog("it is a replica that lacks some of those transactions")
	primary.sql("INSERT INTO bag VALUES (4)")
	replica.sql("START SLAVE")
	catchUp()
	require.NoError(t, primary.server.Stop(syscall.SIGKILL))
	replica.sql("STOP SLAVE", "RESET SLAVE ALL", "INSERT INTO bag VALUES (5)", "DELETE FROM parent WHERE id = 1")
	p.await(replica.equal("bag", "parent", "child"))
	assert.Contains(t, p.stop().stdout.String(), "copied 5 rows")

	replica.sql("INSERT INTO bag VALUES (6)")
	assert.Contains(t, replica.sync(flags...).stdout.String(), "copied 0 rows, applied 1 change")
	replica.requireEqual("bag", "parent", "child")
	replica.requireCells("bag_changelog", []string{"new_row"}, `{"v":2}`, `{"v":3}`, `{"v":4}`, `{"v":5}`, `{"v":6}`)
	replica.verify(flags...).exits(0)
}

func TestMariaDBFailoverBetweenRuns(t *testing.T) {
	t.Parallel()
	primary := newFixture(t, mariaDB.private(t))
	replica, catchUp := primary.replicateMariaDB(t)
	primary.sql("CREATE TABLE bag (v INT)", "INSERT INTO bag VALUES (1)")
	primary.sync()
	catchUp()
	assert.Contains(t, replica.sync().stdout.String(), "copied 0 rows, applied 0 changes")
	primary.sql("INSERT INTO bag VALUES (2)", "CREATE TABLE later LIKE bag", "INSERT INTO later VALUES (1)")
	catchUp()
	assert.Contains(t, primary.sync().stdout.String(), "copied 1 row, applied 1 change")

	// The replica gives the number of a transaction that it never got to one of its own.
	replica.sql("STOP SLAVE")
	primary.sql("INSERT INTO bag VALUES (3)")
	primary.sync()
	replica.sql("INSERT INTO bag VALUES (4)", "INSERT INTO bag VALUES (5)")
	assert.Contains(t, replica.startBounded("--retry_for", "100ms").exits(1).stderr.String(), "lacks some of those transactions")
	replica.sync("--recopy", ".*")
	replica.requireEqual("bag", "later")
}
