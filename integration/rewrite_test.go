package integration

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/faults"
	"lakesync/integration/rig"
	"lakesync/lakehouse/store"
)

// newLargeTable has a table t that is too large for a job with the least memory to rewrite while it waits, and a small one beside it.
func newLargeTable(t *testing.T) *fixture {
	f := newFixture(t, mysql84.shared(t))
	f.flags = []string{"--memory_limit", "128MiB", "--metadata_column", "op_ts"}
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT, noise VARBINARY(1000))", "CREATE TABLE other (id INT PRIMARY KEY)",
		"INSERT INTO t SELECT n, n, RANDOM_BYTES(1000) FROM "+numbers(6000))
	f.sync()
	f.sql("UPDATE t SET v = 0 WHERE id = 1")
	f.sync()
	return f
}

func (f *fixture) timesOf(target string) (times []string) {
	table := must(f.scan(target, rig.Scan{Filter: "id < 3"}))
	slices.SortFunc(table.Rows, slices.Compare)
	for _, row := range table.Rows {
		times = append(times, row[slices.IndexFunc(table.Columns, func(c rig.Column) bool { return c.Name == "op_ts" })])
	}
	return times
}

func TestMySQLRewriteInTheBackgroundSurvivesAKill(t *testing.T) {
	t.Parallel()
	f := newLargeTable(t)
	before, times := f.read("t"), f.timesOf("t")
	f.sql("ALTER TABLE t MODIFY v VARCHAR(9) NOT NULL, ADD w INT DEFAULT 7", "DELETE FROM t WHERE id > 5000", "INSERT INTO other VALUES (1)")

	p := f.startFaulty([]faults.Fault{{Kind: faults.Kill, Op: store.OpWrite, Path: "/t/data/", At: 2}})
	p.ends()
	require.Contains(t, p.stderr.String(), "rewriting the table")
	assert.Equal(t, before.Rows, f.read("t").Rows)

	p = f.sync("--output", "json")
	assert.Contains(t, p.stderr.String(), "rewrote the table")
	assert.Zero(t, p.summary().CopiedRows)
	assert.Equal(t, times, f.timesOf("t"))
	f.verify().exits(0)
	assert.ElementsMatch(t, before.Rows, must(f.scan("t", rig.Scan{Snapshot: before.Refs["main"]})).Rows)
}

func TestMySQLOtherTablesGoOnDuringARewrite(t *testing.T) {
	t.Parallel()
	f := newLargeTable(t)
	before := f.read("t")
	f.sql("ALTER TABLE t MODIFY v VARCHAR(9)")
	p := f.startFaulty([]faults.Fault{{Kind: faults.Hang, Op: store.OpWrite, Path: "/t/data/", At: 1}}, "--commit_interval", "100ms")
	p.awaitLog("rewriting the table")
	f.sql("ALTER TABLE other ADD v INT DEFAULT 1", "INSERT INTO other VALUES (1, 2)")
	p.await(func() error { return expect(len(f.read("other").Rows) == 1, "other has no row") })
	assert.Regexp(t, `\bt +rewriting`, f.act("status").exits(0).stdout.String())
	assert.Equal(t, before.Rows, f.read("t").Rows)
	p.kill()
}

func TestMySQLLargeTablesAreRenamedAndSwappedInTheBackground(t *testing.T) {
	t.Parallel()
	f := newLargeTable(t)
	times := f.timesOf("t")
	for _, step := range []struct{ statement, large string }{{"RENAME TABLE t TO u", "u"}, {"RENAME TABLE u TO x, other TO u, x TO other", "other"}} {
		f.sql(step.statement, "DELETE FROM "+step.large+" ORDER BY id DESC LIMIT 1")
		p := f.sync("--output", "json")
		assert.Contains(t, p.stderr.String(), "rewrote the table")
		assert.Zero(t, p.summary().CopiedRows)
		assert.Equal(t, times, f.timesOf(step.large))
		f.verify().exits(0)
	}
}

func TestPostgreSQLMigrationsDoNotReadTheSource(t *testing.T) {
	t.Parallel()
	onEachPostgreSQL(t, func(t *testing.T, p *postgres) {
		p.sql("CREATE TABLE t (id int PRIMARY KEY, v int, name varchar(5))", "INSERT INTO t VALUES (1, 5, 'a'), (2, 4, NULL)")
		p.sync()
		for _, clause := range []string{
			"ADD a int NOT NULL DEFAULT 7, ADD b text DEFAULT 'é', ADD c numeric(6, 2) DEFAULT 1.5, ADD d timestamptz DEFAULT now()",
			"ALTER v SET NOT NULL, ALTER name TYPE text",
			"DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v)",
		} {
			p.sql("ALTER TABLE t " + clause)
			p.sync().prints("copied 0 rows")
			p.requireEqual("t")
		}
	})
}
