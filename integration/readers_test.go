package integration

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// readersOf returns the three engines, each reading the fixture's local warehouse.
func readersOf(t *testing.T, f *fixture) map[string]func(target, filter string) (*rig.Table, error) {
	inSpark := addToSpark(t, use(t, spark), properties{"type": "hadoop", "warehouse": f.warehouse()})
	return map[string]func(target, filter string) (*rig.Table, error){
		"PyIceberg": func(target, filter string) (*rig.Table, error) { return f.scan(target, rig.Scan{Filter: filter}) },
		"DuckDB": func(target, filter string) (*rig.Table, error) {
			return f.scan(target, rig.Scan{Filter: filter, Mode: rig.DuckDB})
		},
		"Spark": func(target, filter string) (*rig.Table, error) {
			return inSpark.Query("SELECT * FROM " + inSpark.table("ods", target) + " WHERE " + filter)
		},
	}
}

// typeFilters are conditions that MySQL and the three readers spell alike, by a column's declaration.
var typeFilters = map[string]string{
	"TINYINT": "< 0", "BOOL": "= true", "INT": "> 0", "BIGINT": "< -5", "BIGINT UNSIGNED": "> 5.", "FLOAT": "> 1.0", "DOUBLE": "< 0.0",
	"DECIMAL(10,2)": "= 8.20", "DECIMAL(38,10)": "< 0.0000000000", "DATE": ">= '2024-02-29'", "DATETIME(6)": "> '2031-03-04T00:00:00'",
	"TIMESTAMP(6) NULL": "> '2038-01-19T03:14:07+00:00'", "CHAR(5)": "= '😀'", "LONGTEXT": "IN ('x', 'y')", "MEDIUMTEXT": "IS NOT NULL", "VARBINARY(300)": "IS NULL",
}

func TestInteropSparkDuckDBAndPyIcebergRead(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"2", "3"} {
		t.Run("v"+version, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, mysql9.shared(t))
			filters := map[string][]string{
				"typed": {"true"},
				"parts": {"true", "region = 'a/b c'", "region IS NULL", "made >= '2031-03-05T00:00:00'", "id = 77", "n > 900", "price < 3.00", "day = '1969-12-31'"},
			}
			var declarations []string
			for i, c := range mysql9.columns() {
				declarations = append(declarations, fmt.Sprintf("c%d %s", i, c.declaration))
				if typeFilters[c.declaration] != "" {
					filters["typed"] = append(filters["typed"], fmt.Sprintf("c%d %s", i, typeFilters[c.declaration]))
				}
			}
			require.Len(t, filters["typed"], len(typeFilters)+1)
			f.sql("CREATE TABLE typed (id INT PRIMARY KEY, "+strings.Join(declarations, ", ")+")",
				"CREATE TABLE parts (id INT PRIMARY KEY, tags SET('a', 'b'), region VARCHAR(9), made DATETIME, day DATE, price DECIMAL(6,2), n INT, ratio FLOAT, gone TEXT)")
			insert := func(firstID int) {
				for row := range 10 {
					values := []string{fmt.Sprint(firstID + row)}
					for _, c := range mysql9.columns() {
						values = append(values, append(slices.Clone(c.values), "NULL")[row%(len(c.values)+1)])
					}
					f.sql("SET sql_mode = 'ALLOW_INVALID_DATES'", "INSERT INTO typed VALUES ("+strings.Join(values, ", ")+")")
				}
				f.sql(fmt.Sprintf(`INSERT INTO parts SELECT n + %d, n %% 4, ELT(n %% 3, 'a/b c', 'é'), '2031-03-04' + INTERVAL n %% 40 HOUR,
					'1969-12-31' + INTERVAL n %% 2 DAY, n %% 700 / 100, IF(n %% 9, n, NULL), n / 8, 'x' FROM %s`, firstID, numbers(1500)))
			}
			readers := readersOf(t, f)
			check := func(stage string) {
				for target, conditions := range filters {
					for _, condition := range conditions {
						for name, read := range readers {
							lake, err := read(target, condition)
							if assert.NoError(t, err, "%s, %s: %s", name, stage, condition) {
								assert.NotZero(t, lake.Count, "%s, %s: %s", name, stage, condition)
								assert.NoError(t, f.server.CompareWhere(t.Context(), f.db, target, condition, lake), "%s, %s: %s", name, stage, condition)
							}
						}
					}
				}
			}

			f.flags = []string{
				"--multiple_table_partition_keys", "parts=region,day(made),bucket(2,id),year(day)",
				"--table_conf", "format-version=" + version, "--table_conf", "write-only=true",
			}
			insert(0)
			f.sync()
			insert(10_000)
			f.sql("SET sql_mode = 'ALLOW_INVALID_DATES'", "UPDATE typed SET id = -id - 1 WHERE id % 3 = 0", "DELETE FROM typed WHERE id = 1",
				"UPDATE parts SET region = 'é' WHERE id % 10 = 0", "DELETE FROM parts WHERE id % 13 = 0")
			f.sync()
			f.sql("ALTER TABLE parts MODIFY n BIGINT, MODIFY price DECIMAL(20,2), MODIFY ratio DOUBLE, DROP COLUMN gone, RENAME COLUMN tags TO labels, ADD COLUMN blank INT AFTER id",
				"UPDATE parts SET n = n + 5e9, blank = 1 WHERE id % 11 = 3", "DELETE FROM parts WHERE id % 17 = 0")
			require.Zero(t, f.sync("--output", "json").summary().CopiedRows)
			filters["parts"] = append(filters["parts"], "n > 5000000000", "ratio < 2.0", "blank IS NULL")
			require.NotEmpty(t, f.read("typed").Deletes)
			check("with deletes and new types")

			// Version 3 keeps the default in the schema.
			f.sql("ALTER TABLE parts ADD COLUMN level INT DEFAULT 7, ADD COLUMN since TIMESTAMP(6) NULL DEFAULT CURRENT_TIMESTAMP(6)", "UPDATE parts SET level = 8 WHERE id % 5 = 0")
			f.sync()
			filters = map[string][]string{"parts": {"true", "level = 7", "level = 8"}}
			check("with a default")
			f.sql("ALTER TABLE parts MODIFY day DATETIME", "DELETE FROM parts WHERE id % 19 = 0")
			f.sync()
			filters = map[string][]string{"parts": {"true", "day < '1970-01-01T00:00:00'"}}
			check("after a rewrite into other partitions")
			f.sync("--recopy", "parts")
			check("after a new copy")

			f.sql("DELETE FROM parts WHERE id % 23 = 0")
			f.sync()
			f.act("compact_database", "--compact_strategy", "full").exits(0)
			require.Empty(t, f.read("typed").Deletes)
			filters = map[string][]string{"typed": {"true", "id > 10003"}, "parts": {"true", "n > 900", "region = 'é'"}}
			check("after compaction")
		})
	}
}

func TestInteropSparkDuckDBAndPyIcebergReadEachCodec(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, few VARCHAR(9), many TEXT, noise BLOB)")
	// The last is long enough for several pages of each column.
	for i, codec := range []string{"none", "snappy", "gzip", "lz4", "zstd"} {
		f.sql(fmt.Sprintf("INSERT INTO t SELECT n * 10 + %d, ELT(n %% 3, 'a', 'b'), IF(n %% 7, SHA2(n, 256), NULL), RANDOM_BYTES(20) FROM %s", i, numbers(100+i/4*60_000)))
		f.sync("--table_conf", "file.compression="+codec, "--table_conf", "write-only=true")
	}
	for name, read := range readersOf(t, f) {
		lake, err := read("t", "true")
		require.NoError(t, err, name)
		assert.NoError(t, f.server.Compare(t.Context(), f.db, "t", lake), name)
	}
}

// sharedWithSpark give a fixture a back end, and return what Spark needs to know of it.
var sharedWithSpark = map[string]func(*testing.T, *fixture) properties{
	"Directory": func(_ *testing.T, f *fixture) properties {
		return properties{"type": "hadoop", "warehouse": f.warehouse()}
	},
	"JavaREST": func(t *testing.T, f *fixture) properties {
		f.remote = restOnJava(t)
		return merged(s3Properties(t), properties{"type": "rest", "uri": use(t, javaREST).URL(), "io-impl": "org.apache.iceberg.aws.s3.S3FileIO"})
	},
	"PostgreSQL": func(t *testing.T, f *fixture) properties {
		f.remote = jdbcOnPostgreSQL(t)
		return merged(s3Properties(t), properties{
			"type": "jdbc", "uri": "jdbc:postgresql://" + use(t, debianPostgreSQL).Address() + "/postgres", "jdbc.user": rig.User, "jdbc.password": rig.SecretKey,
			"warehouse": "s3://" + rig.Bucket + "/postgresql", "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
		})
	},
	"Hive": func(t *testing.T, f *fixture) properties {
		f.remote = plainHadoop.metastore(t)
		return properties{"type": "hive", "uri": "thrift://localhost:" + use(t, plainHadoop.hive).Port}
	},
}

func TestInteropSparkUpkeepBesideASync(t *testing.T) {
	t.Parallel()
	for _, c := range sample(t, [][2]string{{"Directory", "2"}, {"JavaREST", "3"}, {"PostgreSQL", "2"}, {"Hive", "3"}}, 2) {
		name, version := c[0], c[1]
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, mysql84.shared(t))
			inSpark := addToSpark(t, use(t, spark), sharedWithSpark[name](t, f))
			f.sql("CREATE TABLE t (id INT PRIMARY KEY, tier INT, n INT)", "INSERT INTO t SELECT n, n % 2, 0 FROM "+numbers(1000))
			f.flags = []string{"--partition_keys", "tier", "--table_conf", "format-version=" + version, "--table_conf", "snapshot.time-retained=1h"}
			p := f.start("--commit_interval", "500ms", "--output", "json")
			p.await(f.equal("t"))

			// One partition changes all the time. The other only between Spark's rewrites, so that those can land.
			var resting atomic.Bool
			done := make(chan error, 1)
			go func(s session) {
				var err error
				for i := 0; err == nil && !resting.Load(); i++ {
					err = s.try(fmt.Sprintf("UPDATE t SET n = n + 1 WHERE id = %d", 2*(i%500)+1))
					time.Sleep(100 * time.Millisecond)
				}
				done <- err
			}(f.session())
			call := func(procedure, arguments string) (*rig.Table, error) {
				return inSpark.Query(fmt.Sprintf("CALL %s.system.%s(table => '%s.t', %s)", inSpark.name, procedure, f.database(), arguments))
			}
			for round := range 2 {
				f.sql(fmt.Sprintf("DELETE FROM t WHERE id %% 20 = %d", 2*round), fmt.Sprintf("UPDATE t SET n = -1 WHERE id %% 20 = %d", 10+2*round))
				// Spark has to give up a rewrite of rows that were deleted meanwhile, and may lose the race for a commit.
				_, _ = call("rewrite_data_files", "options => map('rewrite-all', 'true')")
				p.await(func() error {
					rewritten, err := call("rewrite_data_files", "where => 'tier = 0', options => map('rewrite-all', 'true')")
					if err != nil {
						return err
					}
					return expect(rewritten.Rows[0][0] != "0", "Spark rewrote no file")
				})
				p.await(func() error {
					expired, err := call("expire_snapshots", "older_than => TIMESTAMP '2999-01-01 00:00:00', retain_last => 2")
					if err != nil {
						return err
					}
					return expect(slices.Max(expired.Rows[0]) != "0", "Spark removed no file")
				})
			}
			resting.Store(true)
			require.NoError(t, <-done)
			f.sql("DELETE FROM t WHERE id % 20 = 6", "UPDATE t SET n = -2 WHERE id % 20 = 12")
			p.await(f.equal("t"))
			assert.EqualValues(t, 1000, p.stop().summary().CopiedRows, "it was copied once")
			lake, err := inSpark.Query("SELECT * FROM " + inSpark.table(f.database(), "t"))
			require.NoError(t, err)
			assert.NoError(t, f.server.Compare(t.Context(), f.db, "t", lake))
		})
	}
}

func TestInteropDuckDBOnMinIOAndJavaREST(t *testing.T) {
	t.Parallel()
	secret := fmt.Sprintf("CREATE OR REPLACE SECRET (TYPE s3, ENDPOINT '%s', KEY_ID '%s', SECRET '%s', REGION '%s', URL_STYLE 'path', USE_SSL false);",
		use(t, minio).Address(), rig.AccessKey, rig.SecretKey, rig.Region)
	attach := fmt.Sprintf("ATTACH OR REPLACE '' AS lake (TYPE iceberg, ENDPOINT '%s', TOKEN '%s', ACCESS_DELEGATION_MODE 'none')",
		startRelay(t, use(t, javaREST), newGate(t).Meddle).URL, rig.SecretKey)
	for setup, b := range map[string]*backEnd{secret: directoryOnMinIO(t), secret + attach: restOnJava(t)} {
		f := newRemoteFixture(t, b)
		change := f.pair()
		f.sync()
		change()
		f.sync()
		lake, err := f.scan("a", rig.Scan{Mode: rig.DuckDB, Setup: setup})
		require.NoError(t, err)
		assert.NoError(t, f.server.Compare(t.Context(), f.db, "a", lake))
	}
}

func TestInteropPyIcebergLogsInToJavaREST(t *testing.T) {
	t.Parallel()
	b := restOnJava(t)
	b.scan = inCatalog(s3Properties(t), properties{
		"type": "rest", "uri": startRelay(t, use(t, javaREST), newGate(t).Meddle).URL, "credential": rig.AccessKey + ":" + rig.SecretKey,
	})
	f := newRemoteFixture(t, b)
	f.pair()
	f.sync()
	f.requireEqual("a")
}

func TestInteropPyIcebergOnHive(t *testing.T) {
	t.Parallel()
	dir, uri := t.TempDir(), "thrift://"+use(t, plainHadoop.hive).Address()
	site := "<configuration><property><name>hive.metastore.uris</name><value>" + uri + "</value></property></configuration>"
	require.NoError(t, os.WriteFile(dir+"/hive-site.xml", []byte(site), 0o600))
	f := newRemoteFixture(t, &backEnd{conf: []string{"metastore=hive", "hive-conf-dir=" + dir, "warehouse=" + dir}, scan: inCatalog(properties{"type": "hive", "uri": uri})})
	change := f.pair()
	f.sync()
	change()
	f.sync()
	f.requireEqual("a", "b")
	assert.DirExists(t, dir+"/"+f.db+".db/a/data")
}
