package integration

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// logQueries has a server keep its general log in a table, from which scans counts.
var logQueries = []string{"--general-log", "--log-output=TABLE"}

// scans returns how often the server has been asked for a table's rows since the last call.
func (f *fixture) scans(tables ...string) map[string]int {
	counts := map[string]int{}
	for _, table := range tables {
		rows := f.query("SELECT COUNT(*) FROM mysql.general_log WHERE command_type = 'Execute' AND argument LIKE 'SELECT % FROM `$DB`.`" + table + "`%'")
		counts[table] = must(strconv.Atoi(rows[0][0]))
	}
	f.sql("SET sql_log_bin = 0", "TRUNCATE mysql.general_log")
	return counts
}

// repeat runs each statement over and over in a session of its own, from now until stop is called.
func (f *fixture) repeat(statements ...string) (stop func()) {
	var done atomic.Bool
	var writers sync.WaitGroup
	stop = func() {
		done.Store(true)
		writers.Wait()
	}
	for _, statement := range statements {
		s := f.session()
		s.sql("SET sql_log_off = 1", "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED", statement)
		writers.Go(func() {
			for !done.Load() && assert.NoError(f.t, s.try(statement)) {
			}
		})
	}
	f.defers(stop)
	return stop
}

// makeHot creates a table without a key. Its row with an n of 0 is for writers.
func (f *fixture) makeHot(table, options string) {
	f.sql("CREATE TABLE "+table+" (n INT, v INT, hidden INT, KEY (n)) "+options, "INSERT INTO "+table+" SELECT n, n % 2, 0 FROM "+numbers(2000),
		"INSERT INTO "+table+" VALUES (0, 0, 0)")
}

func TestMySQLKeylessTablesThatAreNeverAtRest(t *testing.T) {
	const toggle = "UPDATE %s SET v = 1 - v WHERE n = 0"
	const gapOnMySQL = "; DO SLEEP(IF(VERSION() LIKE '%%MariaDB%%', 0, 0.01))"
	cases := map[string]struct {
		options  string
		writers  []string
		maxScans int
	}{
		"counter":  {"", []string{"UPDATE %s SET v = v + 1 WHERE n = 0"}, 2},
		"toggle":   {"", []string{toggle}, 2},
		"shared":   {"", []string{toggle, toggle, toggle}, 2},
		"myisam":   {"ENGINE=MyISAM", []string{toggle}, 2},
		"excluded": {"", []string{"UPDATE %s SET hidden = hidden + 1 WHERE n = 0"}, 1},
		"queue":    {"", []string{"SET @job = IFNULL(@job, 0) - 1; INSERT INTO %s VALUES (@job, 0, 0); DELETE FROM %[1]s WHERE n = @job + 2"}, 2},
		// On MySQL only a snapshot between two commits, or a lucky pair of scans, tells these counts. A short gap keeps luck out of the test.
		"same_job": {"", []string{"INSERT INTO %s VALUES (-1, 0, 0); DELETE FROM %[1]s WHERE n = -1" + gapOnMySQL}, 6},
		"twins":    {"", []string{"UPDATE %s SET v = 1 - v WHERE n = 0 AND hidden = 0" + gapOnMySQL}, 6},
	}
	onEach(t, append(sample(t, []*flavor{mysql84, mysql84GTID}, 1), mariaDB), func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.private(t, logQueries...))
		tables := slices.Sorted(maps.Keys(cases))
		var writers []string
		for table, c := range cases {
			f.makeHot(table, c.options)
			for _, writer := range c.writers {
				writers = append(writers, fmt.Sprintf(writer, table))
			}
		}
		f.sql("INSERT INTO twins VALUES (0, 0, 1), (0, 0, 1), (0, 1, 1), (0, 1, 1)")
		f.flags = []string{"--keyless_tables", "sync", "--excluding_columns", `.*\.hidden`, "--parallelism", "8"}
		stop := f.repeat(writers...)
		f.sync()
		scans := f.scans(tables...)
		t.Log("scans:", scans)
		for table, c := range cases {
			assert.Positive(t, scans[table], table)
			assert.LessOrEqual(t, scans[table], c.maxScans, table)
		}

		f.verify().exits(0)
		t.Log("scans of the verification:", f.scans(tables...))

		stop()
		assert.Zero(t, f.sync("--output", "json").summary().CopiedRows)
		for _, table := range tables {
			lake := f.read(table)
			assert.Equal(t, "true", head(lake)["lakesync.consistent"], table)
			assert.ElementsMatch(t, f.query("SELECT n, v FROM $DB."+table), lake.Rows, table)
		}
	})
}

// The log never mends a wrong count, so a value that is written during every read has to be compared too.
func TestMySQLVerifiesKeylessRowsThatAreNeverAtRest(t *testing.T) {
	onOne(t, []*flavor{mysql84, mysql84GTID, mariaDB}, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.shared(t))
		f.makeHot("bag", "")
		f.flags = []string{"--keyless_tables", "sync", "--excluding_columns", `bag\.hidden`, "--output", "json"}
		f.sync()
		f.sql("SET sql_log_bin = 0", "INSERT INTO bag VALUES (0, 0, 0)")
		stop := f.repeat("UPDATE bag SET hidden = hidden + 1 WHERE n = 0 LIMIT 1")
		assert.Equal(t, []string{"bag missing [n:0 v:0]"}, f.verify().exits(3).differences())
		stop()
		f.sync()
		f.verify("--repair").exits(0)
		assert.ElementsMatch(t, f.query("SELECT n, v FROM $DB.bag"), f.read("bag").Rows)
	})
}

// Without GTIDs and performance_schema, the window of every snapshot lasts a second.
func TestMySQLKeylessTableThatCannotBeCounted(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.private(t, append(logQueries, "--performance-schema=OFF")...))
	f.makeHot("hits", "")
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
	f.flags = []string{"--keyless_tables", "sync", "--on_table_error", "pause"}
	stop := f.repeat("INSERT INTO hits VALUES (0, 0, 0); DO SLEEP(0.02)")

	log := f.startBounded().exits(1).stderr.String()
	assert.Regexp(t, `hits: it has no key.*give the table a primary key`, log)
	assert.Equal(t, 6, f.scans("hits")["hits"])
	require.Error(t, f.equal("hits")())
	assert.NotEqual(t, "true", head(f.read("hits"))["lakesync.consistent"])
	f.requireEqual("t")

	stop()
	f.sql("ALTER TABLE hits ADD id INT AUTO_INCREMENT PRIMARY KEY INVISIBLE")
	stop = f.repeat("INSERT INTO hits VALUES (0, 0, 0); DO SLEEP(0.02)")
	f.sync()
	stop()
	f.sync()
	f.requireEqual("hits", "t")
}

// A source without snapshots tells the window of a read only once that has begun.
func TestPostgreSQLKeylessTableThatIsNeverAtRest(t *testing.T) {
	t.Parallel()
	onEachPostgreSQL(t, func(t *testing.T, p *postgres) {
		p.sql("CREATE TABLE t (n INT, v INT)", "ALTER TABLE t REPLICA IDENTITY FULL", "INSERT INTO t VALUES (0, 0), (1, 1), (1, 1)")
		p.connection = append(p.connection, "--keyless_tables", "sync")
		var done atomic.Bool
		var writer sync.WaitGroup
		writer.Go(func() {
			for !done.Load() && assert.NoError(t, p.try("UPDATE t SET v = 1 - v WHERE n = 0")) {
			}
		})
		stop := func() {
			done.Store(true)
			writer.Wait()
		}
		t.Cleanup(stop)
		p.sync()
		p.verify().exits(0)
		stop()
		p.sql("UPDATE t SET v = 2 WHERE n = 0")
		p.sync()
		require.NoError(t, p.checkRows("t", rig.Scan{}, []string{"0|2", "1|1", "1|1"}))
	})
}
