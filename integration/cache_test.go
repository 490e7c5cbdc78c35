package integration

import (
	"io/fs"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// cacheBytes returns the size of the files in the cache.
func (f *fixture) cacheBytes() (bytes int64) {
	require.NoError(f.t, filepath.WalkDir(f.cache(), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			bytes += must(entry.Info()).Size()
		}
		return err
	}))
	return bytes
}

// withFullDisk syncs with a limit of zero on the size of files, which fails every local write and needs no privilege.
func (f *fixture) withFullDisk(flags ...string) *process {
	args := f.args("mysql_sync_database", append(flags, "--until", "caught_up")...)
	return f.launch(f.command("/bin/sh", slices.Concat([]string{"-c", `ulimit -f 0 && exec "$@"`, "sh", binary}, args)...))
}

func TestMySQLCacheKeepsWithinItsSize(t *testing.T) {
	t.Parallel()
	const limit = 2500 << 10 // two of the three indexes
	f, tables := newFixture(t, mysql84.shared(t)), []string{"a", "b", "c"}
	change := func(prefix string) {
		for _, table := range tables {
			f.sql("UPDATE " + table + " SET v = v + 1 WHERE id LIKE '_" + prefix + "%'")
		}
	}
	for _, table := range tables {
		f.sql("CREATE TABLE "+table+" (id CHAR(32) PRIMARY KEY, v INT)", "INSERT INTO "+table+" SELECT MD5(n), n FROM "+numbers(40_000))
	}
	f.sync()
	change("00")
	f.sync("--cache_size", "2500KiB")
	assert.Greater(t, f.cacheBytes(), int64(limit/4))
	assert.LessOrEqual(t, f.cacheBytes(), int64(limit))
	change("01")
	f.sync()
	assert.Greater(t, f.cacheBytes(), int64(limit), "the default has room for all")
	f.requireEqual(tables...)
}

func TestInteropMinIOWithAFullCacheDisk(t *testing.T) {
	t.Parallel()
	f := newRemoteFixture(t, directoryOnMinIO(t))
	// The copy is an upload of several parts. The update is a transaction that spills, and makes a compaction due.
	f.sql("CREATE TABLE t (id CHAR(32) PRIMARY KEY, v INT, filling BLOB)", "INSERT INTO t SELECT MD5(n), n, RANDOM_BYTES(250) FROM "+numbers(40_000))
	f.withFullDisk().succeedsAtOnce()
	f.sql("UPDATE t SET v = 0 WHERE v % 3 <> 0", "DELETE FROM t WHERE v % 300 = 3")
	p := f.withFullDisk()
	p.succeedsAtOnce()
	assert.Contains(t, p.stderr.String(), "the cache's disk is full")
	assert.NotContains(t, p.stderr.String(), "upkeep failed")
	assert.Equal(t, "0", head(f.read("t"))["total-delete-files"], "it was compacted")
	assert.Zero(t, f.cacheBytes())
	f.requireEqual("t")

	f.sql("UPDATE t SET v = 1", "BEGIN", "UPDATE t SET v = 2", "UPDATE t SET v = 3", "COMMIT") // the second has 45 MB of binlog
	p = f.withFullDisk("--memory_limit", "128MiB", "--retry_for", "1s").exits(1)
	assert.Regexp(t, "spill a large transaction: no room for scratch files in .* pass another --cache_dir", p.stderr.String())
	f.sync()
	f.requireEqual("t")
}
