package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// sessionsIn returns the check that a session of the server is in a state.
func (f *fixture) sessionsIn(state, statement string) func() error {
	return func() error {
		rows := f.query(fmt.Sprintf("SELECT ID FROM information_schema.PROCESSLIST WHERE STATE LIKE '%s' AND INFO LIKE '%s'", state, statement))
		return expect(len(rows) > 0, "no session is in %q", state)
	}
}

// A statement lands while a chunk is in flight. The proxy holds the chunk back
// on either side of the server's read, so that both orders are certain.
func TestMySQLStatementsDuringAChunk(t *testing.T) {
	statements := map[string]string{
		"truncate": "TRUNCATE t; INSERT INTO t VALUES (5, 0, 0)",
		"swap":     "ALTER TABLE t CHANGE a b INT, CHANGE b a INT",
		"drop":     "ALTER TABLE t DROP a",
		"default":  "ALTER TABLE t ADD c INT DEFAULT 3 AFTER id",
		"retype":   "ALTER TABLE t MODIFY a TEXT",
		"reorder":  "ALTER TABLE t MODIFY id VARCHAR(9)",
		"replace":  "CREATE TABLE u LIKE t; INSERT INTO u VALUES (-1, 0, 0), (150, 0, 0); DROP TABLE t; RENAME TABLE u TO t",
		"rows":     "DELETE FROM t WHERE id % 2 = 0; UPDATE t SET a = 0 WHERE id % 3 = 0; UPDATE t SET id = id + 1000 WHERE id % 5 = 0",
	}
	onOne(t, []*flavor{mysql84, mysql84GTID, mariaDB}, func(t *testing.T, flavor *flavor) {
		for name, statement := range statements {
			for _, side := range []holdAt{beforeTheRead, afterTheRead} {
				t.Run(name+"/"+string(side), func(t *testing.T) {
					f := newFixture(t, flavor.shared(t))
					f.sql("CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT)", "INSERT INTO t SELECT n, n, -n FROM "+numbers(300))
					// In the second file, so that the first, of 128 rows, is in the lake by then.
					gate := f.gate("WHERE TRUE AND `id` > 140 ", side)
					p := f.startBounded(slices.Concat(gate.flags(), chunkSize(2), []string{"--parallelism", "1", "--commit_interval", "50ms"})...)
					p.await(gate.holding)
					p.await(f.hasRows("t", 100))
					f.sql(statement)
					gate.open()
					p.exits(0)
					if name == "truncate" { // which ends the copy, so the run may have caught up before the INSERT
						f.sync()
					}
					f.requireEqual("t")
				})
			}
		}
	})
}

// Under semi-synchronous replication with no replica, a commit is in the binlog
// and invisible for as long as the test likes.
func TestMySQLCopyWaitsForALoggedCommit(t *testing.T) {
	onEach(t, []*flavor{mysql84, mysql84GTID, mariaDB}, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.private(t))
		f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t SELECT n FROM "+numbers(100))
		setting := "SET GLOBAL rpl_semi_sync_source_"
		if flavor == mariaDB {
			setting = "SET GLOBAL rpl_semi_sync_master_"
			f.sql(setting + "wait_point = AFTER_SYNC")
		} else {
			f.sql("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
		}

		// A first run saves a position after the delete, with the row's chunk still to do.
		first := f.start(slowCopy(2)...)
		first.await(f.hasRows("t", 1))
		f.sql(setting+"timeout = 3600000", setting+"enabled = ON")
		writer, committed := f.session(), make(chan error)
		before := head(f.read("t"))["lakesync.position"]
		go func() { committed <- writer.try("DELETE FROM t WHERE id = 100") }()
		first.await(f.sessionsIn("%semi-sync%", "DELETE%"))
		first.await(func() error {
			return expect(head(f.read("t"))["lakesync.position"] != before, "the delete has not come")
		})
		first.stop()

		second := f.startBounded()
		second.awaitLog("waiting for logged transactions to commit")
		f.sql(setting + "enabled = OFF")
		require.NoError(t, <-committed)
		second.exits(0)
		f.requireEqual("t")
	})
}

func TestMySQLPreparedXAAcrossARestart(t *testing.T) {
	onOne(t, []*flavor{mysql84, mysql84GTID, mariaDB}, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.private(t))
		prepare := func(name string, id int) {
			f.sql(fmt.Sprintf("XA START '%s'; INSERT INTO t VALUES (%d); XA END '%[1]s'; XA PREPARE '%[1]s'", name, id))
		}
		// The session that prepared it may still be closing.
		finish := func(statement string) {
			require.Eventually(t, func() bool { return f.session().try(statement) == nil }, patience, 10*time.Millisecond)
		}
		f.sql("CREATE TABLE t (id INT PRIMARY KEY)")
		prepare("early", 40) // before the job's first position
		f.sync()
		prepare("undone", 41)
		prepare("reused", 42)
		finish("XA ROLLBACK 'reused'")
		prepare("reused", 43)
		prepare("lost", 44)
		f.sql("INSERT INTO t VALUES (1)", "FLUSH BINARY LOGS")
		f.sync()
		assert.Equal(t, [][]string{{"1"}}, f.read("t").Rows, "prepared rows are invisible")

		finish("XA ROLLBACK 'undone'")
		finish("XA COMMIT 'reused'")
		finish("XA COMMIT 'early'")
		assert.Zero(t, f.sync("--output", "json").summary().CopiedRows, "the rows come from the earlier binlog")
		assert.ElementsMatch(t, [][]string{{"1"}, {"40"}, {"43"}}, f.read("t").Rows)

		f.purgeBinlog(func() { f.sync() })
		finish("XA COMMIT 'lost'")
		assert.Contains(t, f.sync().stderr.String(), "an XA transaction committed whose rows are no longer in the binlog")
		f.requireEqual("t")
	})
}

// purgeBinlog starts a new binlog file, and after between removes the older ones.
func (f *fixture) purgeBinlog(between func()) {
	f.sql("FLUSH BINARY LOGS")
	between()
	files := f.query("SHOW BINARY LOGS")
	// The server keeps a file while a reader, or its own recovery, may need it.
	require.Eventually(f.t, func() bool {
		f.sql("PURGE BINARY LOGS TO '" + files[len(files)-1][0] + "'")
		return len(f.query("SHOW BINARY LOGS")) == 1
	}, patience, 100*time.Millisecond)
}

func TestMySQLIncidentEvent(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.private(t, "--max-binlog-stmt-cache-size=4096", "--binlog-stmt-cache-size=4096"))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, pad TEXT) ENGINE = MyISAM")
	f.sync()
	// The rows stay in the table, and do not fit the binlog's cache.
	require.Error(t, f.session().try("INSERT INTO t SELECT n, REPEAT('x', 1000) FROM "+numbers(100)))
	require.NotEmpty(t, f.query("SELECT id FROM $DB.t"))
	assert.Contains(t, f.sync().stderr.String(), "the server logged an incident")
	f.requireEqual("t")
}

func TestMySQLLastingStatementFormatStopsTheJob(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t SELECT n, 0 FROM "+numbers(100))
	f.sync()
	p := f.start(slowCopy(1)...)
	p.awaitLog("msg=syncing")
	for round := 1; round <= 4; round++ {
		p.await(func() error {
			return expect(strings.Count(p.stderr.String(), "copying the table again") == round-1, "the last change has not come")
		})
		f.sql("SET binlog_format = STATEMENT", "UPDATE t SET v = v + 1")
	}
	assert.Contains(t, p.exits(1).stderr.String(), "has had to start over 3 times: a session logged a change as a statement")
	f.sync()
	f.requireEqual("t")
}

func TestMySQLReadersKeepTheOldRowsDuringANewCopy(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t SELECT n, n FROM "+numbers(1000), "CREATE TABLE other (id INT PRIMARY KEY)")
	f.sync()
	before := f.read("t")
	p := f.start(slowCopy(40)...)
	f.sql("ALTER TABLE t MODIFY v TEXT, ADD w INT AS (id + 1) STORED", "INSERT INTO other VALUES (1)")
	p.await(f.equal("other"))
	f.sql("DELETE FROM t WHERE id % 2 = 0")
	p.await(func() error {
		return expect(len(f.read("t").Snapshots) > len(before.Snapshots)+4, "few chunks are staged")
	})
	p.kill()

	during := f.read("t")
	assert.Equal(t, before.Columns, during.Columns)
	assert.Equal(t, before.Rows, during.Rows)
	assert.Less(t, f.sync("--output", "json").summary().CopiedRows, int64(500), "the new copy resumes")
	f.requireEqual("t")
	assert.NotContains(t, f.read("t").Refs, "lakesync_copy")
}

func TestMariaDBCompressedEventsAndOwnSyntax(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mariaDB.private(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)")
	f.sync()
	f.sql("SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10")
	f.sql("INSERT INTO t VALUES (1, 'short'), (2, REPEAT('q', 5000))", "UPDATE t SET id = id + 10", "DELETE FROM t WHERE id = 11",
		"ALTER ONLINE TABLE t NOWAIT ADD COLUMN IF NOT EXISTS v INT, ADD IF NOT EXISTS u UUID, DROP COLUMN IF EXISTS nosuch, ALGORITHM = NOCOPY",
		"SET STATEMENT max_statement_time = 60 FOR ALTER TABLE t /*M!100100 ADD j JSON */",
		"SET binlog_alter_two_phase = ON", "ALTER TABLE t ADD once INT, ALGORITHM = COPY", "UPDATE t SET u = UUID(), j = '{\"a\":1}', once = 1")
	assert.Zero(t, f.sync("--output", "json").summary().CopiedRows)
	f.requireEqual("t")

	f.sql("CREATE OR REPLACE TABLE t (k INET6 PRIMARY KEY)", "INSERT INTO t VALUES ('::1'), ('1::'), ('::2')")
	f.sync(chunkSize(1)...)
	f.requireEqual("t")
}
