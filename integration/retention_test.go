package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// metadataFile returns the path of a target's current metadata.
func (f *fixture) metadataFile(target string) string {
	dir := filepath.Join(f.location(target), "metadata")
	version := strings.TrimSpace(string(must(os.ReadFile(filepath.Join(dir, "version-hint.text")))))
	return filepath.Join(dir, "v"+version+".metadata.json")
}

// plannedScan is a query that has read a table's metadata, and has yet to read its files.
type plannedScan struct {
	metadata string
	snapshot int64
	rows     [][]string
}

func (f *fixture) planScan(target string) plannedScan {
	kept := filepath.Join(must(os.MkdirTemp(f.dir, "scan-")), "kept.metadata.json")
	require.NoError(f.t, os.WriteFile(kept, must(os.ReadFile(f.metadataFile(target))), 0o600))
	table := must(reader.Read(rig.Scan{Location: kept}))
	require.NotEmpty(f.t, table.Rows, target)
	return plannedScan{kept, table.Refs["main"], table.Rows}
}

func (s plannedScan) finish() error {
	table, err := reader.Read(rig.Scan{Location: s.metadata})
	if err != nil {
		return err
	}
	difference := rig.DiffRows(s.rows, table.Rows)
	return expect(difference == "", "the rows differ:%s", difference)
}

var metadataTime = regexp.MustCompile(`("(?:timestamp-ms|last-updated-ms|lakesync\.retired\.[^"]*)": ?"?)(\d+)`)

var sweepTime = regexp.MustCompile(`(\\"swept\\":\\")([^\\]+)`)

// age moves all that has happened to some targets back in time. No sync may be running.
func (f *fixture) age(by time.Duration, targets ...string) {
	for _, target := range targets {
		file := f.metadataFile(target)
		aged := metadataTime.ReplaceAllStringFunc(string(must(os.ReadFile(file))), func(field string) string {
			parts := metadataTime.FindStringSubmatch(field)
			return fmt.Sprint(parts[1], must(strconv.ParseInt(parts[2], 10, 64))-by.Milliseconds())
		})
		aged = sweepTime.ReplaceAllStringFunc(aged, func(field string) string {
			parts := sweepTime.FindStringSubmatch(field)
			return parts[1] + must(time.Parse(time.RFC3339Nano, parts[2])).Add(-by).Format(time.RFC3339Nano)
		})
		require.NoError(f.t, os.WriteFile(file, []byte(aged), 0o600))
	}
}

// expired returns the check that each target has only its current snapshot, and only the files of that.
func (f *fixture) expired(targets ...string) func() error {
	return func() error {
		for _, target := range targets {
			table, err := f.tryRead(target)
			if err != nil {
				return err
			}
			archives := must(filepath.Glob(f.location(target) + "/metadata/retired-*"))
			if len(table.Snapshots) > 1 || len(archives) > 0 {
				return fmt.Errorf("%s has %d snapshots, and %d lists of retired ones", target, len(table.Snapshots), len(archives))
			}
		}
		return f.tidy(targets...)()
	}
}

func (f *fixture) updateOneByOne(count int) {
	f.sql(slices.Repeat([]string{"UPDATE t SET v = v + 1"}, count)...)
}

func TestMySQLReaderFindsItsSnapshotWithinTheHour(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (1, 0)")
	f.sync()
	f.age(48*time.Hour, "t") // it has been current all that time
	first := f.planScan("t")
	f.updateOneByOne(110)
	f.sync("--commit_transactions", "1")
	f.age(55*time.Minute, "t")
	f.updateOneByOne(1)
	f.sync()
	require.NoError(t, f.checkRows("t", rig.Scan{Snapshot: first.snapshot}, []string{"1|0"}))

	f.age(61*time.Minute, "t")
	f.sync()
	require.NoError(t, f.expired("t")())
	f.requireEqual("t")
}

func TestMySQLQueriesKeepTheirFilesWhateverFails(t *testing.T) {
	t.Parallel()
	const listed = 4
	f := newFixture(t, mysql84.private(t))
	f.flags = slices.Concat(tableConf(fmt.Sprint("snapshot.num-listed.max=", listed)), tableConf("num-sorted-run.compaction-trigger=2"),
		[]string{"--changelog_tables", "t", "--quality_rule", "t=id > 0", "--commit_transactions", "1"})
	tables := []string{"t", "t_changelog", deadLetters}
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (-1, 0), (1, 0), (2, 0)")
	f.sync()
	var scans []plannedScan
	caughtUp := func() error {
		return f.checkRows("t", rig.Scan{}, []string{strings.Join(f.query("SELECT * FROM $DB.t WHERE id = 1")[0], "|"), strings.Join(f.query("SELECT * FROM $DB.t WHERE id = 2")[0], "|")})
	}
	// Each step begins with new queries, whose snapshots then leave the list.
	step := func(p *process) {
		f.updateOneByOne(1)
		p.await(caughtUp)
		for _, table := range tables {
			scans = append(scans, f.planScan(table))
		}
		f.updateOneByOne(listed + 2)
		p.await(caughtUp)
	}

	p := f.start()
	step(p)
	f.sql("KILL " + f.query("SELECT id FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'")[0][0])
	p.awaitLog("starting again")
	step(p)
	p.kill()
	p = f.start()
	step(p)
	p.stop()
	f.sync("--recopy", "t", "--job_name", "second")
	f.act("compact", "--table", "t").exits(0)
	f.act("expire_snapshots", "--table", "t").exits(0)
	f.act("remove_orphan_files", "--older_than", clockNow()).exits(0)
	for _, scan := range scans {
		require.NoError(t, scan.finish())
	}
	for _, table := range tables {
		assert.LessOrEqual(t, len(f.read(table).Snapshots), listed+2, table) // the new copy has left a tag
	}

	f.age(8*24*time.Hour, tables...)
	f.sync("--job_name", "second")
	f.age(61*time.Minute, "t") // the job's cut kept the snapshot before the compaction, until a commit replaced it
	f.sync("--job_name", "second")
	require.NoError(t, f.expired(tables...)())
	require.NoError(t, caughtUp())
}

func TestMySQLDeletedRowsLeaveAnIdleTable(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	dataFiles := func(target string) []string { return must(filepath.Glob(f.location(target) + "/data/*")) }
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "CREATE TABLE u LIKE t", "INSERT INTO t VALUES (1, 0)", "INSERT INTO u VALUES (1, 0)")
	f.sync()
	f.sql("DELETE FROM t")
	f.sync()

	// While nothing is due, nothing is written.
	before := f.metadataFile("t")
	f.sync()
	assert.Equal(t, before, f.metadataFile("t"))
	assert.NotEmpty(t, dataFiles("t"))

	f.age(61*time.Minute, "t")
	p := f.start()
	p.await(f.expired("t"))
	assert.Empty(t, dataFiles("t"))
	p.kill()

	// The killed run may have expired a snapshot, and not yet removed its files.
	orphan := regexp.MustCompile(`sync[0-9a-f]{8}`).ReplaceAllString(dataFiles("u")[0], "sync0123abcd")
	require.NoError(t, os.WriteFile(orphan, nil, 0o600))
	before = f.metadataFile("t")
	f.sync()
	assert.NoFileExists(t, orphan)
	assert.Equal(t, before, f.metadataFile("t"))

	p = f.start(tableConf("snapshot.time-retained=1s")...)
	f.sql("DELETE FROM u")
	p.await(func() error { return expect(len(dataFiles("u")) == 0, "u has %q", dataFiles("u")) })
	p.stop()
	require.NoError(t, f.expired("u")())
	f.requireEqual("t", "u")
}

// queries are under way through an episode of the fault harness. Each has the files of a snapshot that was current.
type queries map[string]bool

// check requires their files to be there still, and begins another on each table.
func (q queries) check(f *fixture, targets ...string) {
	for file := range q {
		require.FileExists(f.t, file, "a query has lost a file")
	}
	for _, target := range targets {
		table, err := f.tryRead(target)
		if err != nil {
			continue // it has not been announced to readers yet
		}
		for _, file := range slices.Concat(table.Files, table.Deletes) {
			q[file] = true
		}
	}
}
