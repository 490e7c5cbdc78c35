package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// commitsSoFar counts those of all tables in the lake, the job's record among them.
func (f *fixture) commitsSoFar() (commits int) {
	for _, hint := range must(filepath.Glob(filepath.Join(f.location("*"), "metadata", "version-hint.text"))) {
		commits += must(strconv.Atoi(strings.TrimSpace(string(must(os.ReadFile(hint))))))
	}
	return commits
}

// withoutTimedCommits leaves only the commits that the work calls for, however slow the machine is.
var withoutTimedCommits = []string{"--commit_interval", "1h", "--lease", "1h"}

func TestMySQLAltersCommitOnlyTheirOwnTable(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.flags = withoutTimedCommits
	var tables, changes []string
	for i := range 31 {
		name := fmt.Sprint("t", i)
		f.sql("CREATE TABLE "+name+" (id INT PRIMARY KEY, v INT)", "INSERT INTO "+name+" SELECT n, 0 FROM "+numbers(20))
		tables, changes = append(tables, name), append(changes, "UPDATE "+name+" SET v = v + 1 WHERE id = 1")
	}
	f.sync()
	for i := range 10 {
		f.sql(changes...)
		f.sql(fmt.Sprintf("ALTER TABLE t0 ADD c%d INT", i))
	}
	f.sql(changes...)

	before := f.commitsSoFar()
	f.sync()
	assert.LessOrEqual(t, f.commitsSoFar()-before, 45, "one for each table and each ALTER, and a few for the job's record")
	f.requireEqual(tables[0], tables[1], tables[30])
}

func TestMySQLAddingAColumnToAllShardsTakesFewCommits(t *testing.T) {
	t.Parallel()
	const shards = 40
	f := newFixture(t, mysql84.shared(t))
	f.flags = append([]string{"--route", `s\d+=merged`}, withoutTimedCommits...)
	for i := range shards {
		f.sql(fmt.Sprintf("CREATE TABLE s%d (id INT PRIMARY KEY, v INT)", i), fmt.Sprintf("INSERT INTO s%d VALUES (1, 0), (2, 0)", i))
	}
	f.sync()
	for i := range shards {
		f.sql(fmt.Sprintf("UPDATE s%d SET v = 1 WHERE id = 1", i), fmt.Sprintf("ALTER TABLE s%d ADD c INT", i), fmt.Sprintf("INSERT INTO s%d VALUES (3, 3, 3)", i))
	}

	before := f.commitsSoFar()
	f.sync()
	assert.LessOrEqual(t, f.commitsSoFar()-before, 8, "one before the first ALTER, one at the end, and a few for the job's record")
	require.Len(t, f.read("merged").Rows, 3*shards)
	f.verify().exits(0)
}
