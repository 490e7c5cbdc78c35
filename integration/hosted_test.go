package integration

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// These tests put what hosted catalogs refuse in front of Iceberg's own REST server.

// commitLog records the updates that reach a catalog. It is safe for concurrent use.
type commitLog struct {
	mu      sync.Mutex
	commits []rig.Commit
}

func (l *commitLog) Meddle(w http.ResponseWriter, r *http.Request, pass http.Handler) {
	l.mu.Lock()
	l.commits = append(l.commits, rig.Commits(r)...)
	l.mu.Unlock()
	pass.ServeHTTP(w, r)
}

func (l *commitLog) has(matches func(rig.Commit) bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.commits, matches)
}

func (l *commitLog) hasUpdate(matches func(rig.Update) bool) bool {
	return l.has(func(c rig.Commit) bool { return slices.ContainsFunc(c.Updates, matches) })
}

func isStaged(u rig.Update) bool { return u.Snapshot.Summary["lakesync.staged"] != "" }

// churn has a sync compact a table while its rows keep changing, and requires a log without warnings.
func (f *fixture) churn(target string) {
	p := f.start(tableConf("num-sorted-run.compaction-trigger=2")...)
	var id int
	p.await(func() error {
		id++
		f.sql(fmt.Sprintf("INSERT INTO %s (id) VALUES (%d)", target, -id))
		compactions := slices.DeleteFunc(f.read(target).Snapshots, func(s rig.Snapshot) bool { return s.Summary["operation"] != "replace" })
		return expect(len(compactions) >= 3, "there were %d compactions", len(compactions))
	})
	p.await(f.equal(target))
	assert.NotContains(f.t, p.stop().stderr.String(), "WARN")
}

// recopiesAShard copies one shard of the merged target m again while the other changes, with a kill in the middle.
func (f *fixture) recopiesAShard(hasStagedRows func() bool) {
	const rows = 1000
	flags := slices.Concat(chunkSize(50), []string{"--table_mapping", "m1=m", "--table_mapping", "m2=m"})
	f.flags = append(f.flags, flags...)
	f.sql("CREATE TABLE m1 (id INT PRIMARY KEY, v INT)", "INSERT INTO m1 SELECT n, n FROM "+numbers(rows), "CREATE TABLE m2 LIKE m1", "INSERT INTO m2 VALUES (1, 0)")
	f.sync()
	f.sql("SET sql_log_bin = 0", "UPDATE m1 SET v = -v")
	p := f.start(append(slowCopy(50), "--recopy", "m1")...)
	p.await(func() error {
		f.sql("UPDATE m2 SET v = v + 1")
		return expect(hasStagedRows(), "no rows are staged")
	})
	p.kill()
	assert.NotContains(f.t, p.stderr.String(), "WARN")
	assert.Zero(f.t, must(f.scan("m", rig.Scan{Filter: "v < 0"})).Count, "readers keep the old rows")
	assert.Less(f.t, f.sync("--output", "json").summary().CopiedRows, int64(rows), "the copy resumes")
	assert.EqualValues(f.t, rows, must(f.scan("m", rig.Scan{Filter: "v < 0"})).Count)
	f.verify().exits(0)
}

// The gate refuses a commit of several snapshots, in the suite of all back ends too.
func TestInteropJavaRESTGetsOneSnapshotACommit(t *testing.T) {
	t.Parallel()
	var log commitLog
	f := newRemoteFixture(t, restBehind(t, around(log.Meddle, newGate(t).Meddle), oauthLogin))
	f.flags = []string{"--retry_for", "1ms", "--changelog_tables", "t", "--multiple_table_partition_keys", "t=k"}
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, k VARCHAR(2), v INT)", "INSERT INTO t VALUES (1, 'US', 1), (2, '', 2)")

	// The first release's lake has two tags to revise, and changes are waiting.
	for i := range 2 {
		f.sql(fmt.Sprintf("INSERT INTO t VALUES (%d, 'DE', 0), (%d, '', 0)", 10+i, 20+i))
		f.syncReleased()
		f.released(f.actionArgs("create_tag", "--table", "t", "--tag_name", fmt.Sprint("tag", i))...).exits(0)
	}
	f.sql("UPDATE t SET v = 3 WHERE id = 1")
	assert.Zero(t, f.upgrade())
	for i := range 2 {
		assert.EqualValues(t, i+1, f.countWhere("t", "k = 'DE'", f.read("t").Refs[fmt.Sprint("tag", i)]))
	}

	f.act("rollback_to", "--table", "t", "--version", "tag1").exits(0)
	f.sync()
	f.requireEqual("t")
	f.churn("t")
	f.sql("SET sql_log_bin = 0", "UPDATE t SET v = 4 WHERE id = 2")
	assert.Contains(t, f.verify("--repair").exits(0).stdout.String(), "1 repaired")
	f.act("compact", "--table", "t", "--compact_strategy", "full").exits(0)
	f.sql("ALTER TABLE t MODIFY v TEXT")
	f.sync("--recopy", "t")
	f.requireEqual("t")

	f.recopiesAShard(func() bool {
		staged := f.read("m").Refs["lakesync_copy"]
		return staged != 0 && f.countWhere("m", "v < 0", staged) > 0 && log.has(func(c rig.Commit) bool {
			return slices.ContainsFunc(c.Updates, isStaged) && !slices.ContainsFunc(c.Updates, func(u rig.Update) bool { return u.Ref != "" })
		})
	})
	assert.False(t, log.has(func(c rig.Commit) bool { return len(c.Snapshots()) > 1 }))
}

func TestInteropJavaRESTRevokesTokens(t *testing.T) {
	t.Parallel()
	gate := newGate(t)
	var refusal atomic.Int64
	var busy atomic.Bool
	f := newRemoteFixture(t, restBehind(t, func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
		isTarget := r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/tables/t")
		switch status := refusal.Load(); {
		case isTarget && status == http.StatusConflict:
			rig.RefuseCommit(w, "that is not supported")
		case isTarget && status != 0:
			busy.Store(true) // for the run's release of the job
			http.Error(w, "<html>who are you?</html>", int(status))
		case strings.Contains(r.URL.Path, "lakesync_job") && busy.Swap(false):
			http.Error(w, "<html>busy</html>", http.StatusServiceUnavailable)
		default:
			gate.Meddle(w, r, pass)
		}
	}, oauthLogin))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)")
	p := f.start()
	p.await(f.equal("t"))
	gate.RevokeTokens()
	f.sql("INSERT INTO t VALUES (1)")
	p.await(f.equal("t"))
	assert.EqualValues(t, 2, gate.Issued.Load())
	assert.NotContains(t, p.stderr.String(), "WARN")

	refusal.Store(http.StatusUnauthorized)
	f.sql("INSERT INTO t VALUES (2)")
	assert.Contains(t, p.exits(1).stderr.String(), "access is denied; check token, credential")
	assert.EqualValues(t, 3, gate.Issued.Load())

	// Without the cache, as on another host, only a released lease lets the next run start.
	f.dir = t.TempDir()
	refusal.Store(http.StatusConflict)
	message := f.startBounded("--retry_for", "1ms").exits(1).stderr.String()
	assert.Contains(t, message, "although no other writer has changed the table")
	assert.Contains(t, message, "that is not supported")
	refusal.Store(0)
	f.sync()
	f.requireEqual("t")
}

// losesRows makes changes of each kind that removes rows from t, and requires that the rows before them can still be read.
func (f *fixture) losesRows() {
	f.sql("UPDATE t SET v = -v WHERE id % 3 = 0", "DELETE FROM t WHERE id % 7 = 0")
	f.sync()
	f.requireEqual("t")
	before := f.read("t")
	f.sql("TRUNCATE t", "INSERT INTO t VALUES (1, 1), (2, 2)")
	f.sync()
	f.sql("ALTER TABLE t MODIFY v TEXT", "DELETE FROM t WHERE id = 1")
	f.sync()
	f.sync("--recopy", "t")
	f.requireEqual("t")
	after := f.read("t")
	assert.Equal(f.t, []string{"main"}, slices.Collect(maps.Keys(after.Refs)))
	assert.Contains(f.t, after.Properties, fmt.Sprint("lakesync.kept.", before.Refs["main"]))
	assert.Empty(f.t, rig.DiffRows(before.Rows, must(f.scan("t", rig.Scan{Snapshot: before.Refs["main"]})).Rows))
}

// A table bucket lets no writer list or remove objects, and its own expiry fails on a tag, a branch or a property for retention.
func TestInteropJavaRESTAsS3Tables(t *testing.T) {
	t.Parallel()
	var log commitLog
	storage := startRelay(t, use(t, minio), func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
		if r.Method == http.MethodDelete || r.URL.Query().Has("list-type") {
			t.Errorf("S3 Tables would refuse %s %s", r.Method, r.URL)
			w.WriteHeader(http.StatusMethodNotAllowed)
			return
		}
		pass.ServeHTTP(w, r)
	})
	f := newRemoteFixture(t, restBehind(t, around(log.Meddle, newGate(t).Meddle), oauthLogin,
		"warehouse=arn:aws:s3tables:eu-north-1:111122223333:bucket/lake", "s3.endpoint="+storage.URL))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t SELECT n, n FROM "+numbers(100),
		"CREATE TABLE parts (id INT PRIMARY KEY, k INT)", "INSERT INTO parts VALUES (1, 1), (2, 2)")
	f.flags = []string{"--partition_keys", "k"}
	f.sync()
	f.churn("t")
	f.flags = append(f.flags, tableConf("snapshot.num-retained.max=1")...)
	f.losesRows()

	table := f.read("t")
	assert.LessOrEqual(t, len(table.Snapshots), 4, "the list of snapshots stays short")
	for key := range table.Properties {
		assert.NotRegexp(t, `^(history\.expire|gc)\.`, key)
	}
	assert.False(t, log.hasUpdate(func(u rig.Update) bool { return u.Type == "tag" }))
	f.act("drop_partition", "--table", "parts", "--partition", "k=1").exits(0)
	f.requireCells("parts", []string{"id", "k"}, "2|2")
	assert.Contains(t, f.act("remove_orphan_files", "--table", "t").exits(1).stderr.String(), "removes orphan files itself")
}

func TestInteropJavaRESTAsUnityCatalog(t *testing.T) {
	t.Parallel()
	const route = "/api/2.1/unity-catalog/iceberg-rest"
	isRefused := func(c rig.Commit) bool {
		return len(c.Schema.Identifiers) > 0 || slices.ContainsFunc(c.Updates, func(u rig.Update) bool {
			return u.Ref != "" && u.Ref != "main" || isStaged(u) || u.Action == "remove-snapshots" ||
				len(u.Schema.Identifiers) > 0 || u.Snapshot.Summary["added-delete-files"] != ""
		})
	}
	gate := newGate(t)
	b := restBehind(t, func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
		r.URL.Path = strings.TrimPrefix(r.URL.Path, route)
		if slices.ContainsFunc(rig.Commits(r), isRefused) {
			rig.RefuseCommit(w, "that is not supported")
			return
		}
		gate.Meddle(w, r, pass)
	}, oauthLogin)
	b.conf[1] += route
	f := newRemoteFixture(t, b)
	f.flags = []string{"--retry_for", "1ms"}
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t SELECT n, n FROM "+numbers(100))
	f.sync()
	f.losesRows()
	f.recopiesAShard(func() bool {
		_, staged, _ := strings.Cut(f.read("m").Properties["lakesync.state"], `"staged_head"`)
		return staged != "" && !strings.Contains(staged, `"total-records":"0"`)
	})
	require.Empty(t, f.read("m").Deletes)
}
