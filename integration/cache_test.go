package integration

import (
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"lakesync/integration/rig"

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
		f.sql("ANALYZE TABLE " + table) // so that the copy is one chunk, whose index is too large to stay in memory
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
	// One chunk and one row group have an index that is too large to stay in memory.
	f.sql("ANALYZE TABLE t")
	f.flags = []string{"--parallelism", "2"}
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

func TestInteropMinIOServesFewPagesForFewRandomKeys(t *testing.T) {
	t.Parallel()
	// Reading the whole key column would be a quarter of the first table, and nearly all of the second.
	for name, c := range map[string]struct {
		filling, changes, mostRequests int
	}{"wide": {50, 40, 22}, "narrow": {0, 20, 22}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var read, requests atomic.Int64
			f := minioBehind(t, func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
				var first, last int64
				if _, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last); err == nil {
					read.Add(last + 1 - first)
					requests.Add(1)
				}
				pass.ServeHTTP(w, r)
			})
			f.sql("CREATE TABLE t (id CHAR(32) PRIMARY KEY, n INT, filling VARBINARY(64))",
				fmt.Sprintf("INSERT INTO t SELECT MD5(n), n, LEFT(UNHEX(SHA2(n, 512)), %d) FROM %s ORDER BY 1", c.filling, numbers(300_000)))
			f.sync()
			f.act("compact", "--table", "t", "--compact_strategy", "full").exits(0) // the sizes of a copy's files depend on its speed
			f.sql(fmt.Sprintf("UPDATE t SET n = 0 WHERE n <= %d", c.changes))
			read.Store(0)
			requests.Store(0)
			f.sync()
			table := must(f.scan("t", rig.Scan{Filter: "n = 0"}))
			assert.Len(t, table.Rows, c.changes)
			assert.Equal(t, strconv.Itoa(c.changes), head(table)["total-position-deletes"])
			share := float64(read.Load()) / must(strconv.ParseFloat(head(table)["total-files-size"], 64))
			t.Logf("%.3f of the table in %d requests", share, requests.Load())
			assert.Positive(t, share)
			assert.Less(t, share, 0.15)
			assert.LessOrEqual(t, requests.Load(), int64(c.mostRequests))
			f.launch(f.command(binary, f.args("mysql_verify_database")...)).exits(0)
		})
	}
}
