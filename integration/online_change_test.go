package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/faults"
	"lakesync/lakehouse/store"
	"lakesync/schema"
)

// alterOnline runs pt-online-schema-change.
func (f *fixture) alterOnline(table, clauses string, flags ...string) {
	flags = append(flags, "--execute", "--alter", clauses, "--recursion-method=none", "--no-version-check", fmt.Sprintf("S=%s,u=root,D=%s,t=%s", f.server.Socket(), f.db, table))
	tool := f.command("pt-online-schema-change", flags...)
	tool.Env = append(tool.Env, "PATH="+os.Getenv("PATH"))
	require.Contains(f.t, f.launch(tool).exits(0).stdout.String(), "Successfully altered")
}

func TestPerconaOnlineSchemaChange(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	_, next := f.makeShop()
	f.flags = []string{"--excluding_tables", "texts|pairs", "--output", "json"}
	f.sync()
	p := f.start("--mode", "combined")
	stopWriting := f.writeAway(next)
	f.alterOnline("ints", "MODIFY v BIGINT, MODIFY pad TEXT")
	stopWriting()
	p.await(f.equal("ints"))
	p.stop()
	assert.Zero(t, p.summary().CopiedRows, &p.stderr)
	f.sync()
	assert.Equal(t, []string{"ints"}, f.targets())
}

// The triggers do not see cascades. The working table gets those by foreign keys of its own.
func TestPerconaOnlineSchemaChangeUnderCascades(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.flags = []string{"--output", "json"}
	f.sql("CREATE TABLE users (id INT PRIMARY KEY)",
		"CREATE TABLE posts (id INT PRIMARY KEY, user INT, FOREIGN KEY (user) REFERENCES users (id) ON DELETE CASCADE ON UPDATE CASCADE)",
		"INSERT INTO users SELECT n FROM "+numbers(2000), "INSERT INTO posts SELECT n, 1 + n % 1900 FROM "+numbers(5000))
	f.sync()
	stopWriting := f.writeAway(func(random *rand.Rand) string {
		return fmt.Sprintf([]string{"DELETE FROM users WHERE id = %d", "UPDATE users SET id = -id WHERE id = %d"}[random.IntN(2)], random.IntN(2000))
	})
	f.alterOnline("posts", "ADD note VARCHAR(9) DEFAULT (USER)", "--chunk-size=500", "--sleep=0.02")
	stopWriting()
	f.sql("DELETE FROM users ORDER BY id LIMIT 5")
	p := f.sync()
	f.requireEqual("users", "posts")
	assert.Zero(t, p.summary().CopiedRows, &p.stderr)
	assert.NotContains(t, p.stderr.String(), reconciliationMessage)
}

func TestMySQLCutOverInTheBackgroundSurvivesAKillAndKeepsTheTimes(t *testing.T) {
	t.Parallel()
	f := newLargeTable(t)
	before, times := f.read("t"), f.timesOf("t")
	f.sql("CREATE TABLE _t_gho LIKE t", "ALTER TABLE _t_gho MODIFY id BIGINT, ADD w INT DEFAULT 7", "INSERT INTO _t_gho (id, v, noise) SELECT * FROM t",
		"INSERT INTO _t_gho (id) VALUES (1 << 32 | 1)", "RENAME TABLE t TO _t_del, _t_gho TO t", "DROP TABLE _t_del", "DELETE FROM t WHERE id BETWEEN 5000 AND 6000")

	p := f.startFaulty([]faults.Fault{{Kind: faults.Kill, Op: store.OpWrite, Path: "/t/data/", At: 1}})
	p.ends()
	require.Contains(t, p.stderr.String(), "moving the rows")
	assert.Equal(t, before.Rows, f.read("t").Rows)
	assert.True(t, slices.ContainsFunc(f.targets(), schema.IsWorkingTarget))

	p = f.sync("--output", "json")
	assert.Contains(t, p.stderr.String(), "rewrote the table")
	assert.Zero(t, p.summary().CopiedRows)
	assert.Equal(t, times, f.timesOf("t"))
	assert.Equal(t, []string{"other", "t"}, f.targets())
	f.verify().exits(0)
}

func TestMySQLKillWhileAWorkingTablesTargetIsDropped(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)")
	f.sync()
	for _, removal := range []int{1, 2, 4, 6} {
		f.sql("CREATE TABLE _t_gho LIKE t", "INSERT INTO _t_gho SELECT COUNT(*) FROM t", "INSERT INTO _t_gho SELECT * FROM t")
		f.sync()
		f.sql("RENAME TABLE t TO _t_del, _t_gho TO t", "DROP TABLE _t_del")
		f.startFaulty([]faults.Fault{{Kind: faults.Kill, Op: store.OpRemove, Path: "/lakesync_working_", At: removal}}, "--until", "caught_up").ends()
		require.Len(t, f.targets(), 2, removal)
		assert.Zero(t, f.sync("--output", "json").summary().CopiedRows, removal)
		f.requireEqual("t")
		// A kill after the last file leaves empty directories, which are no table.
		require.Empty(t, must(filepath.Glob(f.location("lakesync_working_*")+"/*/*")), removal)
	}
}

func TestMySQLDropJobDropsAWorkingTablesTarget(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.flags = []string{"--job_name", "job"}
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)")
	f.sync()
	f.sql("CREATE TABLE _t_gho LIKE t", "INSERT INTO _t_gho VALUES (1)")
	f.sync()
	require.Len(t, f.targets(), 2)
	f.act("create_tag", "--job_name", "job", "--tag_name", "meanwhile").exits(0)
	f.act("drop_job", "--job_name", "job").exits(0)
	assert.Equal(t, []string{"t"}, f.targets())
}
