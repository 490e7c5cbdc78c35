package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/avro/ocf"

	"lakesync/integration/rig"
)

// countWhere returns how many rows PyIceberg finds with a filter, in a snapshot or with zero in the current one.
func (f *fixture) countWhere(target, filter string, snapshot int64) int64 {
	lake, err := f.scan(target, rig.Scan{Filter: filter, Snapshot: snapshot})
	require.NoError(f.t, err)
	return lake.Count
}

func countriesFixture(t *testing.T) *fixture {
	t.Helper()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, k VARCHAR(9))", "INSERT INTO t VALUES (1, 'US'), (2, 'DE'), (3, ''), (4, 'US')")
	f.flags = []string{"--multiple_table_partition_keys", "t=k"}
	return f
}

func TestMySQLVerifiesAndRepairsMetadata(t *testing.T) {
	t.Parallel()
	f := countriesFixture(t)
	f.syncReleased()
	require.Zero(t, f.countWhere("t", "k = 'US'", 0), "the release wrote no lower bound for the empty string")

	report := f.verify().exits(3).stdout.String()
	assert.Contains(t, report, "ods.t: different; 4 rows in the source, 4 in the lake")
	assert.Contains(t, report, "summary of the partition field k leaves out some of its values")
	assert.Contains(t, f.verify("--repair").exits(0).stdout.String(), "ods.t: repaired")
	assert.EqualValues(t, 2, f.countWhere("t", "k = 'US'", 0))
	assert.Contains(t, f.verify().exits(0).stdout.String(), "ods.t: equal")
	f.requireEqual("t")
}

// lacksNullDefaults returns the optional fields without a default in a target's current manifest list and manifests.
func (f *fixture) lacksNullDefaults(target string) (fields []string) {
	var visit func(node any)
	visit = func(node any) {
		switch node := node.(type) {
		case []any:
			for _, child := range node {
				visit(child)
			}
		case map[string]any:
			_, isUnion := node["type"].([]any)
			_, hasDefault := node["default"]
			if isUnion && !hasDefault {
				fields = append(fields, fmt.Sprint(node["name"]))
			}
			for _, child := range node {
				visit(child)
			}
		}
	}
	for _, path := range must(f.scan(target, rig.Scan{Mode: rig.Manifests})).Files {
		var schema any
		container := must(ocf.NewReader(bytes.NewReader(must(os.ReadFile(path)))))
		require.NoError(f.t, json.Unmarshal(container.Metadata()["avro.schema"], &schema))
		visit(schema)
	}
	return fields
}

func TestMySQLRevisesTheMetadataOfTheRelease(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"2", "3"} {
		t.Run("v"+version, func(t *testing.T) {
			t.Parallel()
			f := countriesFixture(t)
			f.sql("CREATE TABLE u (id INT PRIMARY KEY, x FLOAT)", "INSERT INTO u VALUES (1, 0.1), (2, 2.5), (3, 3)")
			f.flags = append(f.flags, "--changelog_tables", "u", "--table_conf", "format-version="+version, "--output", "json")
			f.syncReleased()
			f.released(f.actionArgs("create_tag", "--table", "t", "--tag_name", "first")...).exits(0)
			f.released(f.actionArgs("create_tag", "--table", "u", "--tag_name", "right")...).exits(0)
			f.sql("INSERT INTO t VALUES (5, 'US')", "DELETE FROM t WHERE id = 1", "ALTER TABLE u MODIFY x DOUBLE", "DELETE FROM u WHERE id = 3")
			f.syncReleased()
			f.released(f.actionArgs("create_tag", "--table", "t", "--tag_name", "second")...).exits(0)
			rightTag := f.read("u").Refs["right"]
			require.Zero(t, f.countWhere("t", "k = 'DE'", 0))
			require.NotEmpty(t, f.lacksNullDefaults("u_changelog"))

			// An action that commits first leaves the old manifests of the other partitions in place.
			f.act("compact", "--table", "t", "--partition", "k=US", "--compact_strategy", "full").exits(0)
			assert.Zero(t, f.sync().summary().CopiedRows)
			f.requireEqual("t", "u")
			for filter, rows := range map[string]int{"k = 'US'": 2, "k = 'DE'": 1, "k = ''": 1, "k IS NOT NULL": 4} {
				assert.EqualValues(t, rows, f.countWhere("t", filter, 0), filter)
				assert.EqualValues(t, rows, f.countWhere("t", filter, f.read("t").Refs["first"]), filter)
			}
			assert.EqualValues(t, 2, f.countWhere("u", "x > 0.1", 0), "the float nearest to 0.1 is above it")
			assert.Equal(t, rightTag, f.read("u").Refs["right"], "a tag that misleads no reader stays")
			assert.EqualValues(t, 1, f.read("u_changelog").Count)
			snapshots := map[string]int{}
			for _, target := range []string{"t", "u", "u_changelog"} {
				assert.Empty(t, f.lacksNullDefaults(target), target)
				snapshots[target] = len(f.read(target).Snapshots)
			}

			f.sync()
			for target, count := range snapshots {
				assert.Len(t, f.read(target).Snapshots, count, "%s is revised once", target)
			}
			f.verify().exits(0)

			f.act("rollback_to", "--table", "t", "--version", "second").exits(0)
			assert.Contains(t, f.read("t").Refs, "first", "it is older than the second")
			f.act("rollback_to", "--table", "t", "--version", "first").exits(0)
			assert.NotContains(t, f.read("t").Refs, "second")
			assert.Zero(t, f.sync().summary().CopiedRows)
			f.requireEqual("t")
			assert.EqualValues(t, 2, f.countWhere("t", "k = 'US'", 0))
		})
	}
}

func TestMySQLRevisesAStagedCopyOfTheRelease(t *testing.T) {
	t.Parallel()
	f := countriesFixture(t)
	f.sql("INSERT INTO t SELECT n + 4, ELT(1 + n % 2, '', 'FR') FROM " + numbers(2000))
	f.syncReleased()
	const staging = "lakesync_copy"
	recopy := f.released(f.args("mysql_sync_database", slices.Concat([]string{"--recopy", "t", "--commit_interval", "100ms"}, chunkSize(100), slowCopy(200))...)...)
	recopy.await(func() error {
		staged := f.read("t").Refs[staging]
		return expect(staged != 0 && f.countWhere("t", "true", staged) > 0, "no rows are staged")
	})
	recopy.signal(syscall.SIGTERM).ends()
	require.Zero(t, f.countWhere("t", "k = 'FR'", f.read("t").Refs[staging]))

	resumed := f.start(slices.Concat(chunkSize(100), slowCopy(1))...)
	resumed.await(func() error {
		return expect(f.countWhere("t", "k = 'US'", f.read("t").Refs[staging]) == 2, "the staged rows are not revised")
	})
	resumed.stop()
	assert.EqualValues(t, 1000, f.countWhere("t", "k = 'FR'", 0), "readers need not wait for the copy")
	f.requireEqual("t")

	assert.Less(t, f.sync("--output", "json").summary().CopiedRows, int64(2004))
	assert.EqualValues(t, 1000, f.countWhere("t", "k = 'FR'", 0))
	f.verify().exits(0)
}
