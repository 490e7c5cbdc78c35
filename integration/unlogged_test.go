package integration

import (
	"fmt"
	"os"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// The server filters a statement by the session's default database, whichever tables it names.
func TestMySQLStatementsThatAFilterHides(t *testing.T) {
	onEach(t, append(sample(t, []*flavor{mysql84, mysql84GTID, mysql57}, 1), mariaDB), func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.private(t, "--binlog-ignore-db=other"))
		f.sql("CREATE DATABASE other", "CREATE TABLE other.t (id INT PRIMARY KEY)",
			"CREATE TABLE t (id INT PRIMARY KEY, v INT)", "CREATE TABLE twin LIKE t", "CREATE TABLE u (id INT PRIMARY KEY, a INT, b INT)",
			"CREATE TABLE parts (id INT PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 2", "CREATE TABLE idle LIKE t",
			"INSERT INTO t VALUES (1, 1), (2, 2)", "INSERT INTO twin VALUES (7, 7)", "INSERT INTO u VALUES (1, 1, 2)", "INSERT INTO parts VALUES (1), (2)",
			"INSERT INTO idle SELECT n, n FROM "+numbers(2000), "ANALYZE TABLE idle")
		tables := []string{"t", "twin", "u", "parts"}
		f.sync()

		// What the log has, and what happens to other tables, costs no copy.
		f.sql("ALTER TABLE u ADD c INT", "INSERT INTO t VALUES (3, 3)", "USE other", "CREATE TABLE fresh LIKE t")
		require.Zero(t, f.sync("--output", "json").summary().CopiedRows)

		f.sql("USE other", "TRUNCATE $DB.t", "ALTER TABLE $DB.u MODIFY b INT AFTER id", "INSERT INTO $DB.u VALUES (2, 20, 10, NULL)")
		log := f.sync().stderr.String()
		f.requireEqual(tables...)
		assert.NotContains(t, log, "table="+f.db+".idle")

		p := f.start()
		for _, statement := range []string{
			"RENAME TABLE $DB.t TO spare, $DB.twin TO $DB.t, spare TO $DB.twin",
			"ALTER TABLE $DB.parts TRUNCATE PARTITION p0",
			"ALTER TABLE $DB.u MODIFY a INT AFTER id; INSERT INTO $DB.u VALUES (3, 30, 40, NULL)",
			"DROP TABLE $DB.t; CREATE TABLE $DB.t LIKE $DB.twin",
		} {
			f.sql("USE other", statement)
			p.await(f.equal(tables...))
		}
		f.sql("USE other", "CREATE TABLE $DB.later LIKE t", "INSERT INTO $DB.later VALUES (1)")
		p.await(f.equal("later"))
		p.stop()

		// No snapshot ever had the rows that were read by an outdated definition.
		for _, snapshot := range f.read("u").Snapshots {
			rows, err := f.scan("u", rig.Scan{Snapshot: snapshot.ID, Filter: "a = 20 or a = 40"})
			require.NoError(t, err)
			assert.Empty(t, rows.Rows)
		}
	})
}

func TestMariaDBReplicaThatLogsNothing(t *testing.T) {
	t.Parallel()
	primary := newFixture(t, mariaDB.private(t))
	primary.sql("CREATE TABLE t (id INT PRIMARY KEY)")
	replica := *primary
	replica.server = mariaDB.private(t)
	replica.sql(fmt.Sprintf("CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = %d, MASTER_USER = '%s', MASTER_PASSWORD = '%s'",
		primary.server.Port, rig.User, rig.Password))
	replicate := func() {
		status := primary.query("SHOW MASTER STATUS")[0]
		replica.sql("START SLAVE")
		require.NotEqual(t, rig.Null, replica.query(fmt.Sprintf("SELECT MASTER_POS_WAIT('%s', %s, 180)", status[0], status[1]))[0][0])
	}
	const refusal = "the server is a replica, and log_slave_updates is OFF"
	replicate()
	assert.Contains(t, replica.refusal(1), refusal)

	// A replica that runs only while the job does not is found by its position.
	replica.sql("STOP SLAVE")
	replica.sync()
	primary.sql("INSERT INTO t VALUES (1)")
	replicate()
	replica.sql("STOP SLAVE")
	assert.Contains(t, replica.sync().stderr.String(), "applied changes as a replica without logging them")
	replica.requireEqual("t")

	p := replica.start("--lease", "3s")
	p.awaitLog("msg=syncing")
	replicate()
	assert.Contains(t, p.exits(1).stderr.String(), refusal)
}

// Importing a dump adds GTIDs that no transaction in the binlog has.
func TestMySQLPurgedGTIDsAreAdded(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84GTID.private(t))
	f.sql("CREATE TABLE a (id INT PRIMARY KEY)")
	f.sync()
	f.sql("SET GLOBAL gtid_purged = '+3e11fa47-71ca-11e1-9e33-c80aa9429562:1-100'", "CREATE TABLE b LIKE a")
	f.sync()
	f.sql("INSERT INTO b VALUES (1)")
	f.sync()
	f.requireEqual("a", "b")

	// The first release went past such GTIDs without taking them in.
	require.NoError(t, os.RemoveAll(f.warehouse()))
	f.syncReleased()
	f.sql("SET GLOBAL gtid_purged = '+3e11fa47-71ca-11e1-9e33-c80aa9429562:101-200'", "INSERT INTO a VALUES (1)")
	f.syncReleased()
	f.sql("CREATE TABLE c LIKE a", "INSERT INTO c VALUES (1)")
	f.sync()
	f.requireEqual("a", "b", "c")
}

func TestMySQLMemoryTableLosesItsRowsAtARestart(t *testing.T) {
	onOne(t, []*flavor{mysql84, mysql57, mariaDB}, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.private(t))
		f.sql("CREATE TABLE t (id INT PRIMARY KEY) ENGINE=MEMORY", "INSERT INTO t VALUES (1)")
		f.sync()
		require.NoError(t, f.server.Stop(syscall.SIGTERM))
		require.NoError(t, f.server.Start(t.Context()))
		f.sync()
		assert.Empty(t, f.read("t").Rows)
	})
}

// On MariaDB such a statement makes every job on the server copy its tables again, so the server is the test's own.
func TestMySQLStatementsReachTablesThatTheyDoNotName(t *testing.T) {
	onEach(t, append(sample(t, []*flavor{mysql84, mysql57, mysql9}, 1), mariaDB), func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.private(t))
		f.sql("CREATE DATABASE far", "CREATE TABLE far.u (id INT PRIMARY KEY)", "CREATE TABLE far.alone LIKE far.u",
			"CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (1, 0)",
			"CREATE TRIGGER far.counts AFTER INSERT ON far.u FOR EACH ROW UPDATE $DB.t SET v = v + 1",
			"CREATE VIEW far.seen AS SELECT id, v FROM $DB.t",
			"CREATE FUNCTION far.bump() RETURNS INT DETERMINISTIC BEGIN UPDATE $DB.t SET v = v + 1; RETURN 1; END")
		f.sync()
		statements := []string{
			"UPDATE t SET v = v + 1", "INSERT INTO far.u VALUES (1)", "UPDATE far.seen SET v = v + 1", "INSERT INTO far.alone VALUES (far.bump())", "DO far.bump()",
		}
		if flavor == mariaDB { // MySQL refuses it
			statements = append(statements, "CREATE TABLE far.made SELECT far.bump() AS one")
		}
		for i, statement := range statements {
			f.sql("SET binlog_format = STATEMENT", statement)
			f.sync()
			require.Equal(t, [][]string{{"1", strconv.Itoa(i + 1)}}, f.read("t").Rows, statement)
		}

		// MySQL logs the databases that a statement has opened, and the others are safe.
		f.sql("SET binlog_format = STATEMENT", "DELETE FROM far.alone")
		assert.Equal(t, flavor == mariaDB, f.sync("--output", "json").summary().CopiedRows > 0)
	})
}
