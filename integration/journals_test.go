package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/faults"
	"lakesync/lakehouse/store"
)

const deadLetters = "lakesync_dead_letters"

func (f *fixture) requireCells(target string, columns []string, want ...string) {
	require.NoError(f.t, sameRows(want, must(f.cells(target, columns...))), target)
}

func TestMySQLJournalsAreExactWhicheverCommitFails(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.private(t))
	f.flags = slices.Concat([]string{"--quality_rule", ".*=v > 0", "--changelog_tables", "t", "--parallelism", "1", "--until", "caught_up"}, conf("jdbc.properties.useSSL=false"))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (1, 1), (2, 0)")
	f.startFaulty(nil).exits(0)
	f.sql("UPDATE t SET v = v - 1", "UPDATE t SET v = 5 WHERE id = 2", "CREATE TABLE fresh LIKE t", "INSERT INTO fresh VALUES (1, 1), (2, -2)")
	saved, random := filepath.Join(f.dir, "saved"), rand.New(rand.NewPCG(*seed, 0))
	require.NoError(t, os.CopyFS(saved, os.DirFS(f.warehouse())))

	commits := 0
	for struck := true; struck; commits++ {
		for _, kind := range append(sample(t, []faults.Kind{faults.Error, faults.LostReply}, 1), faults.Kill) {
			require.NoError(t, os.RemoveAll(f.warehouse()))
			require.NoError(t, os.Remove(f.journal()))
			require.NoError(t, os.CopyFS(f.warehouse(), os.DirFS(saved)))
			p := f.startFaulty([]faults.Fault{{Kind: kind, Op: store.OpLink, At: commits}})
			p.ends()
			if kind == faults.Kill {
				struck = !p.cmd.ProcessState.Success()
				require.NoError(t, faults.PowerCut(f.journal(), f.warehouse(), random))
				p = f.startFaulty(nil)
			}
			p.exits(0)
			f.requireCells("t", []string{"id", "v"}, "2|5")
			f.requireCells(deadLetters, []string{"target_table", "row_data"}, `t|{"id":2,"v":0}`, `t|{"id":1,"v":0}`, `t|{"id":2,"v":-1}`, `fresh|{"id":2,"v":-2}`)
			f.requireCells("t_changelog", []string{"sequence", "new_row"}, `1|{"id":1,"v":0}`, `2|{"id":2,"v":-1}`, `3|{"id":2,"v":5}`)
		}
	}
	assert.Greater(t, commits, 6)
}

// Each row's value counts its versions, and every third is bad. Two jobs share the dead letters, and are killed in turn.
func TestMySQLJournalsOfTwoJobsUnderKills(t *testing.T) {
	onOne(t, []*flavor{mysql84, mysql84GTID}, func(t *testing.T, flavor *flavor) {
		const rows = 300
		f, tables, random := newFixture(t, flavor.shared(t)), []string{"a", "b"}, rand.New(rand.NewPCG(*seed, 1))
		start := func(table string, flags ...string) *process {
			return f.startFaulty(nil, slices.Concat([]string{"--including_tables", table, "--quality_rule", ".*=v % 3 != 0", "--changelog_tables", table, "--commit_interval", "50ms"},
				tableConf("snapshot.num-retained.max=3"), flags)...)
		}
		for _, table := range tables {
			f.sql("CREATE TABLE "+table+" (id INT PRIMARY KEY, v INT)", "INSERT INTO "+table+" SELECT n, 1 FROM "+numbers(rows))
			start(table, "--until", "caught_up").exits(0)
		}
		stopWriting := f.writeAway(func(random *rand.Rand) string {
			return fmt.Sprintf("UPDATE %s SET v = v + 1 WHERE id %% 100 = %d", tables[random.IntN(2)], random.IntN(100))
		})
		running := []*process{start("a"), start("b")}
		for kill := range 12 {
			table := tables[kill%2]
			running[kill%2].await(f.hasRows(table+"_changelog", f.read(table+"_changelog").Count+1+random.Int64N(100)))
			running[kill%2].kill()
			running[kill%2] = start(table)
		}
		stopWriting()

		var letters []string
		for i, table := range tables {
			running[i].kill()
			start(table, "--until", "caught_up").exits(0)
			var changes, valid, sequence []string
			for _, row := range f.query("SELECT id, v FROM $DB." + table) {
				last := must(strconv.Atoi(row[1]))
				for v := 2; v <= last; v++ {
					changes, sequence = append(changes, fmt.Sprintf(`{"id":%s,"v":%d}|{"id":%[1]s,"v":%[3]d}`, row[0], v-1, v)), append(sequence, strconv.Itoa(len(sequence)+1))
					if v%3 == 0 {
						letters = append(letters, fmt.Sprintf(`%s|{"id":%s,"v":%d}`, table, row[0], v))
					}
				}
				if last%3 != 0 {
					valid = append(valid, row[0]+"|"+row[1])
				}
			}
			f.requireCells(table, []string{"id", "v"}, valid...)
			f.requireCells(table+"_changelog", []string{"old_row", "new_row"}, changes...)
			f.requireCells(table+"_changelog", []string{"sequence"}, sequence...)
		}
		f.requireCells(deadLetters, []string{"target_table", "row_data"}, letters...)
		assert.Less(t, len(f.read(deadLetters).Files), 20, "they are compacted")
	})
}

func TestMySQLRejectedRowSeenByCopyAndByLog(t *testing.T) {
	t.Parallel()
	for _, at := range []holdAt{beforeTheRead, afterTheRead} {
		f := newFixture(t, mysql84.shared(t))
		f.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (1, 1), (2, -2), (3, 3)")
		gate := f.gate("FROM `"+f.db+"`.`t`", at)
		p := f.startBounded(append(gate.flags(), "--quality_rule", "t=v > 0")...)
		p.await(gate.holding)
		f.sql("UPDATE t SET v = -1 WHERE id = 1")
		gate.open()
		p.exits(0)
		f.requireCells("t", []string{"id"}, "3")
		f.requireCells(deadLetters, []string{"row_data"}, `{"id":1,"v":-1}`, `{"id":2,"v":-2}`)
	}
}

// The same positions then come again, with other changes.
func TestMySQLJournalsOutliveAResetOfTheLog(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84GTID.private(t))
	f.flags = []string{"--quality_rule", "t=id > 0", "--changelog_tables", "t"}
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)")
	f.sync()
	f.sql("INSERT INTO t VALUES (-1)")
	f.sync()
	f.sql("RESET BINARY LOGS AND GTIDS")
	f.sync("--recopy", "t")
	f.sql("INSERT INTO t VALUES (-2)")
	f.sync()
	f.requireCells(deadLetters, []string{"row_key"}, `{"id":-1}`, `{"id":-2}`)
	f.requireCells("t_changelog", []string{"sequence", "operation"}, "1|insert", "2|reset", "3|insert")
}

// Two servers with one identity have positions that seem to cover each other.
func TestMariaDBJournalsOfTwinServers(t *testing.T) {
	t.Parallel()
	one := newFixture(t, mariaDB.private(t, "--server-id=7"))
	two := *one
	two.server = mariaDB.private(t, "--server-id=7")
	two.sql("CREATE DATABASE $DB")
	one.sql("CREATE TABLE t (id INT PRIMARY KEY)", "FLUSH BINARY LOGS")
	two.sql("CREATE TABLE t (id INT PRIMARY KEY)")
	one.flags = slices.Concat(conf("hostname="+one.server.Address()+","+two.server.Address()), []string{"--changelog_tables", "t"})
	one.sync()
	one.sql("INSERT INTO t VALUES (1)")
	one.sync()
	two.sql("INSERT INTO t VALUES (2)")
	one.sync()
	one.requireCells("t_changelog", []string{"row_key"}, `{"id":1}`, `{"id":2}`)
}
