package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// The tests whose names begin with TestInterop are those of "make interop".

func TestInteropSuite(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *backEnd{
		"MinIO": directoryOnMinIO, "Azurite": directoryOnAzurite, "FakeGCS": directoryOnFakeGCS, "HDFS": plainHadoop.directory,
		"SQLite": jdbcOnSQLite, "PostgreSQL": jdbcOnPostgreSQL, "MySQL": jdbcOnMySQL, "Moto": glueOnMoto, "JavaREST": restOnJava,
		"Hive": plainHadoop.metastore, "HiveWithKerberos": secureHadoop.metastore,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newRemoteFixture(t, start(t))
			f.copiesAndChanges()
			f.followsSchemaChanges()
			f.repairsAndKeepsJournals()
			f.resumesAfterKills()
			f.keepsTidy()
			f.routesToAnotherDatabase()
		})
	}
}

func (f *fixture) act(action string, flags ...string) *process {
	return f.launch(f.command(binary, f.actionArgs(action, flags...)...))
}

// clockNow is the time as lakesync's clock shows it.
func clockNow() string {
	return time.Now().In(must(time.LoadLocation(processZone))).Format(time.DateTime + ".000")
}

func (f *fixture) copiesAndChanges() {
	f.sql("CREATE TABLE orders (id INT PRIMARY KEY, tags SET('a', 'b'), tier INT, amount DECIMAL(10,2), note VARCHAR(20))",
		"INSERT INTO orders SELECT n, n % 4, n % 3, n / 7, CONCAT('note ', n) FROM "+numbers(2000),
		// Its file is larger than a part of an upload, and than a block of HDFS.
		"CREATE TABLE scans (id INT PRIMARY KEY, image BLOB)", "INSERT INTO scans SELECT n, RANDOM_BYTES(1024) FROM "+numbers(9000),
		"CREATE TABLE empty_one (id INT PRIMARY KEY)")
	f.flags = []string{"--multiple_table_partition_keys", "orders=tier", "--retry_for", "30s"}
	assert.Contains(f.t, f.startBounded("--dry_run").exits(0).stdout.String(), f.db+".orders")
	f.sync()
	f.requireEqual("orders", "empty_one")

	f.sql("UPDATE orders SET tier = tier + 1, amount = -amount WHERE id % 10 = 0", "DELETE FROM orders WHERE id % 17 = 0", "INSERT INTO orders (id) VALUES (0)",
		"DELETE FROM scans WHERE id % 100 = 1", "UPDATE scans SET image = 'small' WHERE id % 100 = 2")
	require.Zero(f.t, f.sync("--output", "json").summary().CopiedRows)
	f.act("compact", "--table", "scans", "--compact_strategy", "full").exits(0)
	f.requireEqual("orders", "scans")
}

func (f *fixture) routesToAnotherDatabase() {
	other := f.db + "_other"
	f.flags = []string{"--including_tables", "moved", "--route", "moved=" + other + ".there", "--changelog_tables", "moved"}
	f.sql("CREATE TABLE moved (id INT PRIMARY KEY)", "INSERT INTO moved VALUES (1)")
	f.sync()
	f.sql("UPDATE moved SET id = 2")
	f.sync()
	require.NoError(f.t, sameRows([]string{"2"}, must(f.remote.scan(other, "there", rig.Scan{})).Rows))
	require.Len(f.t, must(f.remote.scan(other, "there_changelog", rig.Scan{})).Rows, 1)
}

func (f *fixture) followsSchemaChanges() {
	f.sql("ALTER TABLE orders DROP COLUMN tags, ADD COLUMN placed DATE FIRST, RENAME COLUMN note TO remark, MODIFY id BIGINT",
		"UPDATE orders SET placed = '2031-03-04' WHERE id % 5 = 0", "TRUNCATE scans", "CREATE TABLE later (id INT PRIMARY KEY, n INT)", "INSERT INTO later VALUES (1, 0)")
	f.sync()
	f.requireEqual("orders", "scans", "later")
	// A new type for the partition's column takes a rewrite, and a new spec.
	f.sql("ALTER TABLE orders MODIFY tier VARCHAR(5)", "DELETE FROM orders WHERE id % 19 = 0")
	f.sync()
	f.requireEqual("orders")
}

func (f *fixture) repairsAndKeepsJournals() {
	flags := []string{"--quality_rule", "later=id > 0", "--changelog_tables", "later"}
	f.sql("INSERT INTO later VALUES (-1, 0)", "DELETE FROM later WHERE id = -1", "SET sql_log_bin = 0", "UPDATE orders SET tier = 'x' WHERE id < 10")
	f.sync(flags...)
	f.requireCells(deadLetters, []string{"row_key"}, `{"id":-1}`)
	f.requireCells("later_changelog", []string{"operation"}, "insert", "delete")
	assert.Contains(f.t, f.verify(append(flags, "--repair")...).exits(0).stdout.String(), "9 changed, 9 repaired")
	f.requireEqual("orders")
	assert.Equal(f.t, "stopped", f.status().Phase)
}

func (f *fixture) resumesAfterKills() {
	s := f.session()
	defer s.Close()
	for round := range 3 {
		// The last round also has deletion vectors.
		p := f.start("--table_conf", fmt.Sprint("format-version=", 2+round/2))
		p.awaitLog("msg=syncing")
		if round == 0 {
			f.startBounded().exits(5)
		}
		for i := range 15 + 4*round {
			s.sql("BEGIN", fmt.Sprintf("UPDATE orders SET amount = amount + 1 WHERE id %% 50 = %d", i), "UPDATE later SET n = n + 1", "COMMIT")
			time.Sleep(70 * time.Millisecond)
		}
		p.kill()
	}
	s.sql("DELETE FROM orders WHERE id % 23 = 0")
	require.Zero(f.t, f.sync("--output", "json").summary().CopiedRows)
	f.requireEqual("orders", "later")
}

func (f *fixture) keepsTidy() {
	p := f.start()
	f.sql("DELETE FROM orders WHERE id % 29 = 0")
	// None of the writers that race for the table may undo another's commit.
	var tags []string
	var writers []*process
	for i := range 4 {
		tags = append(tags, fmt.Sprint("tag", i))
		writers = append(writers, f.act("create_tag", "--table", "orders", "--tag_name", tags[i]))
	}
	for _, w := range writers {
		w.exits(0)
	}
	p.await(f.equal("orders"))
	p.stop()
	assert.Contains(f.t, f.act("delete_tag", "--table", "orders", "--tag_name", strings.Join(tags, ",")).exits(0).stdout.String(), strings.Join(tags, ", "))

	f.act("compact_database", "--including_databases", f.db, "--compact_strategy", "full").exits(0)
	f.act("expire_snapshots", "--table", "orders", "--retain_max", "1", "--retain_min", "1", "--max_deletes", "1000").exits(0)
	f.act("remove_orphan_files", "--older_than", clockNow()).exits(0)
	f.requireEqual("orders", "later")
	surplus, err := f.scan("orders", rig.Scan{Mode: rig.Surplus})
	require.NoError(f.t, err)
	assert.Empty(f.t, surplus.Files)
}
