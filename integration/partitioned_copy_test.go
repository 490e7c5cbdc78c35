package integration

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// writtenFiles lists all data and delete files of the table t. Within the retention time, those that a compaction has replaced are still there.
func (f *fixture) writtenFiles() []string {
	return must(filepath.Glob(f.location("t") + "/data/*"))
}

func TestMySQLScatteredPartitionsGetOneFileEach(t *testing.T) {
	t.Parallel()
	const rows, days = 60_000, 1000
	f := newFixture(t, mysql84.shared(t))
	f.flags = []string{"--parallelism", "4", "--partition_keys", "day(d)", "--table_conf", "write.parquet.row-group-size-bytes=65536"}
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, d DATE, v VARCHAR(40))",
		fmt.Sprintf("INSERT INTO t SELECT n, '2023-01-01' + INTERVAL n * 37 %% %d DAY, HEX(n) FROM %s", days, numbers(rows)))
	f.sync(chunkSize(100)...) // ten chunks, each of several row groups
	assert.Len(t, f.writtenFiles(), days)

	f.sql(fmt.Sprint("INSERT INTO t SELECT -1 - id, d, v FROM t WHERE id < ", rows/2))
	f.sync()
	assert.Len(t, f.writtenFiles(), 2*days, "changes get one as well")
	f.requireEqual("t")
}

func TestMySQLPartitionsThatFollowTheKeyAreCommittedDuringTheCopy(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.flags = []string{"--parallelism", "1", "--partition_keys", "truncate(100, id)"}
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t SELECT n FROM "+numbers(100_000))
	p := f.start(slowCopy(2000)...)
	p.await(f.hasRows("t", 1))
	p.stop()
	assert.Less(t, len(f.writtenFiles()), 1000)
}

// The rows move between partitions while they are spooled, and a kill takes the spools.
func TestMySQLWritesDuringACopyIntoScatteredPartitions(t *testing.T) {
	onOne(t, flavors, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.shared(t))
		f.flags = []string{"--partition_keys", "bucket(12, v)"}
		tables, next := f.makeShop()
		stopWriting := f.writeAway(next)
		flags := slices.Concat(slowCopy(4000), chunkSize(10))
		p := f.start(flags...)
		p.await(f.hasRows("ints", shopRows/2))
		p.kill()
		p = f.start(flags...)
		p.await(f.hasRows("texts", shopRows/2))
		stopWriting()
		p.stop()
		f.sync()
		f.requireEqual(tables...)
	})
}

func TestMySQLJoinedChunksKeepTheirDeadLettersAndOneRowOfEachKey(t *testing.T) {
	t.Parallel()
	const rows = 20_000
	f := newFixture(t, mysql84.shared(t))
	f.flags = []string{"--partition_keys", "bucket(20, v)", "--primary_keys", "k", "--quality_rule", "t=id % 1000 != 7"}
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, k INT NOT NULL, v INT)", fmt.Sprintf("INSERT INTO t SELECT n, n %% 4999, n FROM %s", numbers(rows)))
	f.sync(chunkSize(50)...)
	var keys []string
	for _, row := range f.read("t").Rows {
		keys = append(keys, row[1])
	}
	require.Len(t, keys, 4999)
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(keys))), 4999)
	assert.Len(t, f.read("lakesync_dead_letters").Rows, rows/1000)
}

func TestMySQLACopyInManyChunksWritesEachRowOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t SELECT n FROM "+numbers(20_000))
	f.sync(chunkSize(10)...)
	written := f.writtenFiles()
	assert.Greater(t, len(written), 30)
	assert.Len(t, f.read("t").Files, len(written))
}
