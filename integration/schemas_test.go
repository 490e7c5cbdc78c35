package integration

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// metadata is that of the target t.
func (f *fixture) metadata() table.Metadata {
	return must(table.ParseMetadataBytes(must(os.ReadFile(f.metadataFile("t")))))
}

func (f *fixture) schemaIDs() (ids []int) {
	for _, s := range f.metadata().Schemas() {
		ids = append(ids, s.ID)
	}
	return ids
}

func TestMySQLRenamesLeaveTheMetadataOfAWideTableSmall(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	var columns strings.Builder
	for i := 1; i < 1000; i++ {
		fmt.Fprintf(&columns, ", c%d INT", i)
	}
	f.sql("CREATE TABLE t (id INT PRIMARY KEY"+columns.String()+")", "INSERT INTO t (id, c1) VALUES (0, 7)")
	f.sync()
	size := func() float64 { return float64(must(os.Stat(f.metadataFile("t"))).Size()) }
	fresh := size()
	for i := 1; i <= 20; i++ {
		f.sql(fmt.Sprintf("ALTER TABLE t RENAME COLUMN c%d TO renamed%[1]d", i), fmt.Sprintf("INSERT INTO t (id) VALUES (%d)", i))
	}
	f.sync()
	assert.Len(t, f.schemaIDs(), 21, "each has a snapshot that a reader may ask for")
	grown := size()

	f.age(61*time.Minute, "t")
	f.sync()
	t.Logf("%.0f bytes at first, %.0f after the renames, and %.0f an hour later", fresh, grown, size())
	assert.Equal(t, []int{20}, f.schemaIDs())
	assert.Less(t, size(), 1.1*fresh)
	f.requireEqual("t")
}

func TestMySQLExpiredSchemasAndSpecsLeaveTagsAndIDs(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	change := func(statement string, flags ...string) {
		f.sql(statement, "UPDATE t SET n = n + 1")
		f.sync(flags...)
	}
	anHourLater := func(flags ...string) {
		f.age(61*time.Minute, "t")
		f.sync(flags...)
		f.requireEqual("t")
	}
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT, a INT)", "INSERT INTO t VALUES (1, 0, 5)")
	f.sync()
	change("ALTER TABLE t RENAME COLUMN a TO b")
	f.act("create_tag", "--table", "t", "--tag_name", "kept").exits(0)
	change("ALTER TABLE t RENAME COLUMN b TO c")
	change("ALTER TABLE t RENAME COLUMN c TO d")
	change("ALTER TABLE t RENAME COLUMN d TO c")
	anHourLater()
	assert.Equal(t, []int{1, 2, 3}, f.schemaIDs(), "the tag's, the current, and the highest")
	change("ALTER TABLE t RENAME COLUMN c TO a")
	anHourLater()
	assert.Equal(t, []int{1, 4}, f.schemaIDs())
	tagged := must(f.scan("t", rig.Scan{Snapshot: f.read("t").Refs["kept"]}))
	require.NoError(t, sameRows([]string{"1|1|5"}, tagged.Rows))
	f.act("delete_tag", "--table", "t", "--tag_name", "kept").exits(0)

	specs := func() (specs []string) {
		for _, spec := range f.metadata().PartitionSpecs() {
			specs = append(specs, fmt.Sprint(spec.ID(), " ", spec.LastAssignedFieldID()))
		}
		return specs
	}
	// Each new layout leaves a tag on the old rows for a week.
	partitionBy := func(key string) {
		f.flags = []string{"--partition_keys", key}
		change("DO 0")
	}
	aWeekLater := func() {
		f.age(8*24*time.Hour, "t")
		change("DO 0")
		anHourLater()
	}
	partitionBy("a")
	partitionBy("id")
	anHourLater()
	assert.Equal(t, []string{"0 999", "1 1000", "2 1001"}, specs())
	aWeekLater()
	assert.Equal(t, []string{"2 1001"}, specs())
	partitionBy("a")
	assert.Equal(t, []string{"2 1001", "3 1002"}, specs())
	aWeekLater()
	assert.Equal(t, []string{"3 1002"}, specs())
}

// The first file has a dropped column, and the changelog and the dead letters have former names.
func TestMySQLErasesByTheColumnsOfExpiredSchemas(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.flags = []string{"--changelog_tables", "t", "--quality_rule", "t=n < 9"}
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT, email VARCHAR(20), old VARCHAR(20))",
		"INSERT INTO t VALUES (1, 0, 'stays', 'stays'), (2, 0, 'other', 'dropped')")
	f.sync()
	f.sql("INSERT INTO t VALUES (3, 9, 'renamed', '')", "DELETE FROM t WHERE id > 1", "ALTER TABLE t RENAME COLUMN email TO mail", "UPDATE t SET n = 1",
		"ALTER TABLE t DROP old", "ALTER TABLE t RENAME COLUMN mail TO address", "UPDATE t SET n = 2")
	f.sync()
	require.Len(t, f.read(deadLetters).Rows, 1)
	for range 2 { // the tag goes first
		f.age(8*24*time.Hour, "t")
		f.sync()
	}
	require.Len(t, f.schemaIDs(), 1)

	assert.Contains(t, f.act("erase", "--table", "t", "--where", "old = 'dropped'", "--output", "json").exits(0).stdout.String(), `"keys": 1`)
	f.act("erase", "--table", "t", "--where", "address = 'renamed'").exits(0)
	assert.Empty(t, f.read(deadLetters).Rows)
	f.requireEqual("t")
}

func TestInteropSchemasExpire(t *testing.T) {
	t.Parallel()
	var refused atomic.Int64
	olderREST := func(t *testing.T) *backEnd {
		return restBehind(t, around(func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
			for _, c := range rig.Commits(r) {
				if slices.ContainsFunc(c.Updates, func(u rig.Update) bool { return u.Action == "remove-schemas" }) {
					refused.Add(1)
					http.Error(w, `{"error": {"message": "unknown action", "type": "BadRequestException", "code": 400}}`, http.StatusBadRequest)
					return
				}
			}
			pass.ServeHTTP(w, r)
		}, newGate(t).Meddle), "token="+rig.SecretKey)
	}
	for name, start := range map[string]func(*testing.T) *backEnd{"MinIO": directoryOnMinIO, "SQLite": jdbcOnSQLite, "JavaREST": restOnJava, "OlderREST": olderREST} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newRemoteFixture(t, start(t))
			f.flags = tableConf("snapshot.num-retained.max=1")
			f.sql("CREATE TABLE t (id INT PRIMARY KEY, c0 INT)", "INSERT INTO t VALUES (0, 0)")
			f.sync()
			p := f.start()
			for i := 1; i <= 5; i++ {
				f.sql(fmt.Sprintf("ALTER TABLE t RENAME COLUMN c%d TO c%d", i-1, i), fmt.Sprintf("INSERT INTO t VALUES (%d, 0)", i))
				p.await(f.equal("t"))
			}
			assert.NotContains(t, p.stop().stderr.String(), "WARN")
			former := f.read("t").Properties["lakesync.former-columns.0"]
			if name == "OlderREST" {
				assert.Empty(t, former)
				assert.EqualValues(t, 1, refused.Load())
			} else {
				assert.Contains(t, former, `"c0"`)
			}
			f.requireEqual("t")

			// The first spec goes in the same commit as the sixth schema.
			f.flags = append(f.flags, "--partition_keys", "id")
			f.sync()
			for ref := range f.read("t").Refs {
				if ref != "main" {
					f.act("delete_tag", "--table", "t", "--tag_name", ref).exits(0)
				}
			}
			for _, statement := range []string{"ALTER TABLE t RENAME COLUMN c5 TO c6", "DELETE FROM t WHERE id = 0"} {
				f.sql(statement)
				f.sync()
			}
			assert.Equal(t, name != "OlderREST", f.read("t").Properties["lakesync.former-columns.5"] != "")
			f.requireEqual("t")
		})
	}
}
