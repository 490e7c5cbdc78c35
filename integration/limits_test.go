package integration

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// withFileLimit runs lakesync with both limits on open files lowered.
func (f *fixture) withFileLimit(limit int, args []string) *process {
	script := fmt.Sprintf(`ulimit -n %d && exec "$@"`, limit)
	return f.launch(f.command("/bin/sh", slices.Concat([]string{"-c", script, "sh", binary}, args)...))
}

// succeedsAtOnce requires a run to end well, with no attempt that failed.
func (p *process) succeedsAtOnce() {
	assert.NotRegexp(p.t, "starting again|level=ERROR|too many open files", p.exits(0).stderr.String())
}

func TestMySQLFewOpenFiles(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ limit, tables, changed, days int }{
		"many partitions": {limit: 256, tables: 4, changed: 1, days: 365},
		"many tables":     {limit: 64, tables: 70, changed: 70, days: 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, mysql84.shared(t))
			f.flags = []string{"--parallelism", "8", "--partition_keys", "day(d)"}
			sync := f.args("mysql_sync_database", "--until", "caught_up")
			var changes []string
			for i := range c.tables {
				f.sql(fmt.Sprintf("CREATE TABLE t%d (id INT PRIMARY KEY, d DATE, v INT)", i),
					fmt.Sprintf("INSERT INTO t%d SELECT n, '2025-01-01' + INTERVAL n %% %d DAY, 0 FROM %s", i, c.days, numbers(2*c.days+10)))
				changes = append(changes, fmt.Sprintf("UPDATE t%d SET v = 1 WHERE id <= %d", i, c.days))
			}
			f.withFileLimit(c.limit, sync).succeedsAtOnce()
			f.sql(changes[:c.changed]...)
			f.withFileLimit(c.limit, sync).succeedsAtOnce()
			f.withFileLimit(c.limit, f.actionArgs("compact", "--table", "t0")).succeedsAtOnce()
			f.withFileLimit(c.limit, f.args("mysql_verify_database")).succeedsAtOnce()
			f.requireEqual("t0")
			assert.Len(t, f.read("t0").Files, c.days)
		})
	}
}

// makeAssorted creates tables whose copy takes many chunks, look-ups of a character set, and a snapshot.
func (f *fixture) makeAssorted() (tables []string) {
	tables, _ = f.makeShop()
	f.sql("CREATE TABLE legacy (id INT PRIMARY KEY, s VARCHAR(9) CHARACTER SET gbk, large LONGTEXT)",
		"INSERT INTO legacy VALUES (1, '湖', REPEAT('x', 100000)), (2, '中文', '')")
	f.makeHot("bag", "")
	f.flags = slices.Concat(chunkSize(50), []string{"--keyless_tables", "sync", "--parallelism", "8"})
	return append(tables, "legacy", "bag")
}

const toggleBag = "UPDATE bag SET v = 1 - v WHERE n = 0; DO SLEEP(0.002)"

func TestMySQLUserWithFewConnections(t *testing.T) {
	onOne(t, []*flavor{mysql84, mariaDB}, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.shared(t))
		tables := f.makeAssorted()
		f.sql("SET sql_log_bin = 0", "CREATE USER $DB IDENTIFIED BY '"+rig.Password+"' WITH MAX_USER_CONNECTIONS 1",
			"GRANT SELECT, SHOW DATABASES, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO $DB")
		f.flags = append(f.flags, "--mysql_conf", "username="+f.db)
		assert.Contains(t, f.startBounded().exits(1).stderr.String(), "needs three connections: raise the user's limit")

		f.sql("SET sql_log_bin = 0", "ALTER USER $DB WITH MAX_USER_CONNECTIONS 3")
		stop := f.repeat(toggleBag)
		f.startBounded().succeedsAtOnce()
		f.verify().succeedsAtOnce()
		stop()
		f.startBounded().succeedsAtOnce()
		f.requireEqual(tables...)
	})
}

func TestMySQLServerWithTightLimits(t *testing.T) {
	onEach(t, []*flavor{mysql84, mariaDB}, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.private(t))
		tables := f.makeAssorted()
		limits := map[string]string{
			"sql_select_limit": "1", "max_join_size": "1", "wait_timeout": "1", "net_read_timeout": "1", "net_write_timeout": "1",
			"max_allowed_packet": "16384", "max_sort_length": "64", "group_concat_max_len": "4", "completion_type": "2", "autocommit": "0",
			"max_execution_time": "1", "max_connections": "10",
		}
		if f.server.MariaDB {
			delete(limits, "max_execution_time")
			limits["max_statement_time"], limits["idle_transaction_timeout"] = "0.05", "1"
		}
		stop := f.repeat(toggleBag)
		admin := f.session()
		for range 5 { // which leaves three
			f.session()
		}
		for name, value := range limits {
			admin.sql("SET @"+name+" = @@GLOBAL."+name, "SET GLOBAL "+name+" = "+value)
		}

		f.startBounded(slowCopy(10_000)...).succeedsAtOnce()
		admin.sql("UPDATE legacy SET large = REPEAT('y', 100000)")
		f.verify().succeedsAtOnce()
		stop()
		f.startBounded().succeedsAtOnce()
		for name := range limits {
			require.NoError(t, admin.try("SET GLOBAL "+name+" = @"+name))
		}
		f.requireEqual(tables...)
	})
}
