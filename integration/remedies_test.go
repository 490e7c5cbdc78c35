package integration

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// stop is one row of the operations page. Its fixture has the table t, with two rows.
type stop struct {
	*fixture
	test *testing.T
	// message is as the page has it, and exit is the page's exit code.
	message string
	exit    int
}

// ends requires a run to end as the page says.
func (s stop) ends(p *process) {
	p.exits(s.exit)
	require.Contains(s.t, p.stdout.String()+p.stderr.String(), s.message)
}

func (s stop) stops(flags ...string) { s.ends(s.startBounded(flags...)) }

// getsPast requires a run with the remedy's flags to leave the target right.
func (s stop) getsPast(flags ...string) {
	s.sync(flags...)
	s.requireEqual("t")
}

// makeGrandchild has deletes from the table parent cascade to t, through the table child.
func (s stop) makeGrandchild() {
	s.sql("CREATE TABLE parent (id INT PRIMARY KEY)", "INSERT INTO parent VALUES (1), (2)",
		"CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE)", "INSERT INTO child VALUES (1), (2)",
		"ALTER TABLE t ADD CONSTRAINT k FOREIGN KEY (id) REFERENCES child (id) ON DELETE CASCADE")
}

var recopyT = []string{"--recopy", "t"}

// remedies provokes each stop, follows what the page says to do, and gets past it.
var remedies = map[string]func(stop){
	"another run holds the job": func(s stop) {
		holder := s.start()
		holder.awaitLog("msg=syncing")
		s.stops()
		holder.stop()
		s.getsPast()
	},
	"took over after this run's lease had lapsed": func(s stop) {
		old := s.start("--lease", "1s")
		old.await(s.equal("t"))
		old.signal(syscall.SIGSTOP)
		standby := s.startElsewhere("--standby")
		standby.awaitLog("msg=syncing")
		s.ends(old.signal(syscall.SIGCONT))
		s.sql("DELETE FROM t WHERE id = 1")
		standby.await(s.equal("t"))
	},
	"is being synced by another job": func(s stop) {
		other := s.start("--job_name", "other")
		other.await(s.equal("t"))
		s.stops()
		other.stop()
		s.getsPast()
	},
	"cannot use": func(s stop) {
		require.NoError(s.t, os.WriteFile(s.warehouse(), nil, 0o600))
		s.stops()
		require.NoError(s.t, os.Remove(s.warehouse()))
		s.getsPast()
	},
	"is not ready to be synced": func(s stop) {
		s.flags = s.limitedUser()
		p := s.startBounded()
		s.ends(p)
		s.sql(regexp.MustCompile(`GRANT .*;`).FindString(p.stderr.String()))
		s.getsPast()
	},
	"gave up after trying for": func(s stop) {
		proxy := s.proxy()
		p := s.start(append(conf("hostname="+proxy.Address), "--retry_for", "1s")...)
		p.await(s.equal("t"))
		proxy.Close()
		s.ends(p)
		s.sql("DELETE FROM t WHERE id = 1")
		s.getsPast(conf("hostname=" + s.proxy().Address)...)
	},
	"cannot resume from the saved position": func(s stop) {
		s.sync()
		s.server = mysql84GTID.shared(s.test)
		s.sql("CREATE DATABASE $DB", "CREATE TABLE $DB.t (id INT PRIMARY KEY)", "INSERT INTO $DB.t VALUES (3)")
		s.stops()
		s.getsPast("--recopy", ".*")
	},
	"was written under other options": func(s stop) {
		s.sync()
		s.stops("--primary_keys", "v")
		s.getsPast()
		s.sync("--primary_keys", "v", "--recopy", "t")
		s.getsPast("--primary_keys", "v")
	},
	"which the job no longer names": func(s stop) {
		second := *s.fixture
		second.server = mysql84GTID.shared(s.test)
		second.sql("CREATE DATABASE $DB", "CREATE TABLE $DB.t (id INT PRIMARY KEY, v INT)")
		both := conf("hostname=" + s.server.Address() + "," + second.server.Address())
		s.sync(both...)
		s.stops()
		s.sync(both...)
		s.getsPast(recopyT...)
	},
	"no longer equals its source": func(s stop) {
		s.sync()
		s.otherEngine("t").insert(`[{"id": 7}]`)
		s.stops()
		s.verify("--repair").exits(0)
		s.getsPast()
		s.otherEngine("t").insert(`[{"id": 8}]`)
		s.getsPast(recopyT...)
	},
	"was dropped from the lake": func(s stop) {
		s.sync()
		require.NoError(s.t, os.RemoveAll(s.location("t")))
		s.stops()
		s.getsPast(recopyT...)
	},
	"choose another --database or table name": func(s stop) {
		require.NoError(s.t, os.MkdirAll(s.location("t"), 0o700))
		require.NoError(s.t, os.WriteFile(s.location("t")+"/theirs", nil, 0o600))
		s.stops()
		s.sync("--table_mapping", "t=ours")
		require.NoError(s.t, s.compare("ours", s.db, "t"))
	},
	"a key column is NULL or a zero date": func(s stop) {
		s.sql("SET sql_mode = ''", "CREATE TABLE dated (d DATE PRIMARY KEY)", "INSERT INTO dated VALUES ('0000-00-00')")
		s.stops()
		s.sql("SET sql_mode = ''", "UPDATE dated SET d = '2031-05-09'")
		s.getsPast()
		s.requireEqual("dated")
	},
	"the log keeps that value": func(s stop) {
		s.sql("CREATE TABLE dated (d DATE PRIMARY KEY)")
		s.sync()
		for day, remedy := range [][]string{{"--recopy", "dated"}, {"--on_bad_row", "dead_letter"}} {
			s.sql("SET sql_mode = ''", "INSERT INTO dated VALUES ('0000-00-00')")
			s.stops()
			s.sql("SET sql_mode = ''", fmt.Sprintf("UPDATE dated SET d = '2031-05-0%d' WHERE d = 0", day+1))
			s.sync(remedy...)
			s.requireEqual("dated")
		}
		s.getsPast()
	},
	"which is over --max_rejected_share": func(s stop) {
		s.stops("--quality_rule", "t=v > 1", "--max_rejected_share", "10%")
		s.getsPast("--quality_rule", "t=v > 0", "--max_rejected_share", "10%")
	},
	"does not fit": func(s stop) {
		s.sync("--quality_rule", "t=v > 0")
		s.sql("ALTER TABLE t RENAME COLUMN v TO w")
		s.stops("--quality_rule", "t=v > 0")
		s.getsPast()
		s.getsPast("--quality_rule", "t=w > 0")
	},
	"did you mean": func(s stop) {
		s.sql("CREATE TABLE people (id INT PRIMARY KEY, email TEXT)")
		s.stops("--excluding_columns", "people.e_mail")
		s.getsPast("--excluding_columns", "people.email")
	},
	"differs only in case or separators": func(s stop) {
		s.sql("CREATE TABLE people (id INT PRIMARY KEY, ssn TEXT)")
		s.sync("--excluding_columns", `.*\.ssn`)
		s.sql("CREATE TABLE leads (id INT PRIMARY KEY, SSN TEXT)", "INSERT INTO leads VALUES (1, '123')")
		s.stops("--excluding_columns", `.*\.ssn`)
		s.sync("--excluding_columns", `(?i).*\.ssn`)
		assert.Equal(s.t, [][]string{{"1"}}, s.read("leads").Rows)
	},
	"--schema_change is fail": func(s stop) {
		s.sync()
		s.sql("ALTER TABLE t ADD w INT")
		s.stops("--schema_change", "fail")
		s.getsPast("--schema_change", "mirror")
		s.getsPast("--schema_change", "fail")
	},
	"lenient does not follow": func(s stop) {
		s.flags = []string{"--schema_change", "lenient"}
		s.sync()
		s.sql("ALTER TABLE t MODIFY v DOUBLE")
		s.stops()
		s.getsPast(recopyT...)
	},
	"has had schema changes under --schema_change lenient": func(s stop) {
		s.sync()
		s.sql("ALTER TABLE t DROP v")
		s.sync("--schema_change", "lenient")
		s.stops()
		s.getsPast(recopyT...)
	},
	"keeps rows that the source has deleted or dropped": func(s stop) {
		s.flags = tableConf("ignore-delete=true")
		s.sync()
		s.sql("DELETE FROM t WHERE id = 1", "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (v)")
		s.stops()
		s.act("create_tag", "--table", "t", "--tag_name", "saved").exits(0)
		s.getsPast(recopyT...)
		require.NoError(s.t, s.checkRows("t", rig.Scan{Snapshot: s.read("t").Refs["saved"]}, []string{"1|1", "2|2"}))
	},
	"cannot convert the rows that": func(s stop) {
		s.sql("CREATE DATABASE $DB_2", "CREATE TABLE $DB_2.t LIKE t", "INSERT INTO $DB_2.t VALUES (1, NULL)")
		s.flags = conf("database-name=" + s.db + "(_2)?")
		s.sync()
		s.sql("DROP DATABASE $DB_2")
		s.sync()
		s.stops("--primary_keys", "v", "--recopy", "t")
		s.act("drop_shard", "--table", "t", "--source", s.db+"_2.t").exits(0)
		s.sync("--primary_keys", "v", "--recopy", "t")
		require.NoError(s.t, sameRows([]string{"1", "2"}, must(s.cells("t", "v"))))
	},
	"cannot merge the shards": func(s stop) {
		s.sql("CREATE DATABASE $DB_2", "CREATE TABLE $DB_2.t (id INT PRIMARY KEY, v TEXT)")
		s.flags = conf("database-name=" + s.db + "(_2)?")
		s.stops()
		s.sql("ALTER TABLE $DB_2.t MODIFY v INT")
		s.sync()
		require.NoError(s.t, sameRows([]string{"1", "2"}, must(s.cells("t", "v"))))
	},
	"may have been renamed": func(s stop) {
		s.sync("--excluding_columns", "t.v")
		s.sql("ALTER TABLE t RENAME COLUMN v TO w")
		s.stops("--excluding_columns", "t.v")
		s.sync("--excluding_columns", "t.(v|w)")
		require.NoError(s.t, s.checkRows("t", rig.Scan{}, []string{"1", "2"}))
	},
	"would be synced as it is": func(s stop) {
		const mask = `debezium.column.mask.with.2.chars=.*\.t\.`
		s.sql("ALTER TABLE t MODIFY v TEXT")
		s.sync("--mysql_conf", mask+"v")
		s.sql("ALTER TABLE t RENAME COLUMN v TO w")
		s.stops("--mysql_conf", mask+"v")
		s.sync("--mysql_conf", mask+"(v|w)")
		require.NoError(s.t, s.checkRows("t", rig.Scan{}, []string{"1|**", "2|**"}))
	},
	"has to be written anew": func(s stop) {
		s.sync("--filter", "t=v = 1", "--table_conf", "ignore-delete=true")
		s.stops("--table_conf", "ignore-delete=true")
		s.getsPast("--table_conf", "ignore-delete=true", "--recopy", "t")
	},
	"its copy has had to start over 3 times": func(s stop) {
		s.sync()
		p := s.start(slowCopy(1)...)
		p.awaitLog("msg=syncing")
		s.sql("INSERT INTO t SELECT n + 2, 0 FROM " + numbers(100))
		for round := range 4 {
			p.await(func() error {
				return expect(strings.Count(p.stderr.String(), "copying the table again") >= round, "the last change has not come")
			})
			s.sql("SET binlog_row_image = MINIMAL", "UPDATE t SET v = v + 1")
		}
		s.ends(p)
		s.sql("UPDATE t SET v = 0")
		s.getsPast()
	},
	"their number cannot be told": func(s stop) {
		s.server = mysql84.private(s.test, "--performance-schema=OFF")
		s.sql("CREATE DATABASE $DB", "CREATE TABLE $DB.t (id INT PRIMARY KEY)")
		s.makeHot("hits", "")
		stopWriting := s.repeat("INSERT INTO hits VALUES (0, 0, 0); DO SLEEP(0.02)")
		s.stops()
		stopWriting()
		s.getsPast()
		s.requireEqual("hits")
	},
	"they have not paused long enough to compare it": func(s stop) {
		s.server = mysql84.private(s.test, "--performance-schema=OFF")
		s.sql("CREATE DATABASE $DB", "CREATE TABLE $DB.t (id INT PRIMARY KEY)")
		s.makeGrandchild()
		s.sync("--excluding_tables", "child")
		stopWriting := s.repeat("REPLACE INTO parent VALUES (1); INSERT INTO child VALUES (1); INSERT INTO t (id) VALUES (1); DO SLEEP(0.02)")
		s.stops("--excluding_tables", "child", "--retry_for", "1s")
		stopWriting()
		s.getsPast()
	},
	"since its engine is now": func(s stop) {
		s.makeGrandchild()
		s.flags = []string{"--excluding_tables", "child"}
		s.sync()
		s.sql("DELETE FROM parent WHERE id = 1", "ALTER TABLE t DROP FOREIGN KEY k", "ALTER TABLE t ENGINE = MyISAM")
		s.stops()
		s.getsPast(recopyT...)
	},
	"check that --cache_dir is writable and has room": func(s stop) {
		k := topicsOn(s.test, use(s.test, sharedKafka))
		k.fixture, k.pattern = s.fixture, s.db+`\..*`
		s.makeGrandchild()
		file := filepath.Join(s.dir, "file")
		require.NoError(s.t, os.WriteFile(file, nil, 0o600))
		s.ends(k.produce("--cache_dir", file))
		k.relay()
		s.requireEqual("t")
	},
	"each run of lakesync needs three connections": func(s stop) {
		s.flags = s.limitedUser()
		s.sql("GRANT SELECT ON $DB.* TO $DB", "ALTER USER $DB WITH MAX_USER_CONNECTIONS 1")
		s.stops()
		s.sql("ALTER USER $DB WITH MAX_USER_CONNECTIONS 10")
		s.getsPast()
	},
	"a newer lakesync wrote it": func(s stop) {
		s.sync()
		// To the first release, this binary is the newer one.
		s.ends(s.released(s.args("mysql_sync_database", "--until", "caught_up")...))
		s.getsPast()
	},
	"was moved or copied": func(s stop) {
		s.sync()
		moved := s.warehouse() + "2"
		require.NoError(s.t, os.Rename(s.warehouse(), moved))
		s.stops(catalogConf("warehouse=" + moved)...)
		require.NoError(s.t, os.Rename(moved, s.warehouse()))
		s.getsPast()
	},
	"some tables are paused": func(s stop) {
		s.sql("CREATE TABLE clock (id INT PRIMARY KEY, v TIME)", "INSERT INTO clock VALUES (1, -1)")
		s.stops("--type_mapping", "time-of-day")
		s.requireEqual("t")
		s.getsPast()
		s.requireEqual("clock")
	},
	"some tables are not synced": func(s stop) {
		s.flags = s.limitedUser()
		s.sql("CREATE TABLE unread LIKE t", "GRANT SELECT ON t TO $DB", "GRANT CREATE ON unread TO $DB")
		s.stops()
		s.requireEqual("t")
		s.getsPast("--excluding_tables", "unread")
	},
	"interrupted before it had caught up": func(s stop) {
		s.sql("INSERT INTO t SELECT n + 2, 0 FROM " + numbers(1000))
		p := s.startBounded(slowCopy(1)...)
		p.awaitLog("msg=syncing")
		s.ends(p.signal(syscall.SIGINT))
		s.getsPast()
	},
}

// interopRemedies are those that need another store.
var interopRemedies = map[string]func(stop){
	"does not honour conditional writes": func(s stop) {
		s.remote = minioAsOSS(s.test)
		s.stops()
		s.remote = jdbcOnMySQL(s.test)
		s.getsPast()
	},
}

// documentedStops returns the exit code of each message in the table of the operations page.
func documentedStops(t *testing.T) map[string]int {
	t.Helper()
	exits := map[string]int{}
	for _, row := range regexp.MustCompile(`(?m)^\| (.+?) \| (\d) \|`).FindAllStringSubmatch(string(must(os.ReadFile("../docs/operations.md"))), -1) {
		exits[strings.ReplaceAll(row[1], "`", "")] = must(strconv.Atoi(row[2]))
	}
	tested := slices.Concat(slices.Collect(maps.Keys(remedies)), slices.Collect(maps.Keys(interopRemedies)))
	require.ElementsMatch(t, slices.Collect(maps.Keys(exits)), tested, "the page's stops, and the tested ones")
	return exits
}

func followRemedies(t *testing.T, remedies map[string]func(stop)) {
	t.Helper()
	t.Parallel()
	exits := documentedStops(t)
	for message, follow := range remedies {
		t.Run(message, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, mysql84.shared(t))
			f.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (1, 1), (2, 2)")
			follow(stop{f, t, message, exits[message]})
		})
	}
}

func TestMySQLEveryStopHasARemedy(t *testing.T) { followRemedies(t, remedies) }

func TestInteropEveryStopHasARemedy(t *testing.T) { followRemedies(t, interopRemedies) }
