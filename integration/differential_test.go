package integration

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"lakesync/cdc/mysql/ddl"
	"lakesync/integration/rig"
)

var steps = flag.Int("steps", 100, "the steps of the differential test, over all flavors")

// stepsPerTable keeps a failure's history short enough to read.
const stepsPerTable = 20

// readsSource matches the lines with which a job tells that it reads a table's rows after the first copy.
var readsSource = regexp.MustCompile(`msg="copying the .*`)

// readShare counts steps, and those after which the job has read the source.
type readShare struct{ steps, read int }

func (s *readShare) add(hasRead bool) {
	s.steps++
	if hasRead {
		s.read++
	}
}

// TestMySQLDifferential makes random tables, values and DDL. After each step the
// tracked definition has to equal information_schema, and the lake a SELECT. The
// server's zone has summer time, and the sessions have zones of their own.
func TestMySQLDifferential(t *testing.T) {
	onEach(t, flavors, func(t *testing.T, flavor *flavor) {
		options := append(slices.Clone(unsyncedCommits), centralEurope)
		server := flavor.private(t, options...)
		var all, plain readShare
		for episode := range uint64((*steps/len(flavors) + stepsPerTable - 1) / stepsPerTable) {
			passed := t.Run(strconv.FormatUint(episode, 10), func(t *testing.T) {
				m := &mutator{
					fixture: newFixture(t, server), flavor: flavor, kinds: map[string]columnCase{},
					Rand: rand.New(rand.NewPCG(*seed, episode<<8|uint64(slices.Index(flavors, flavor)))),
				}
				m.root = m.session()
				defer func() {
					if t.Failed() {
						t.Logf("-seed %#x, after:\n%s;", *seed, strings.Join(m.history, ";\n"))
					}
				}()
				m.create()
				var p *process
				var logged string
				reads, hadRows := 0, false
				for range stepsPerTable {
					if p != nil && m.IntN(8) == 0 { // this step happens while the job is down
						p.kill()
						logged += p.stderr.String()
						p = nil
					}
					m.alters, m.isPlain = 0, true
					m.step()
					if p == nil {
						p = m.start("--keyless_tables", "sync", "--job_name", "job", "--commit_interval", "20ms")
					}
					p.await(m.passedThisPoint(flavor, "t"))
					lake := m.read("t")
					require.NoError(t, m.server.Compare(t.Context(), m.db, "t", lake))
					require.Equal(t, "true", head(lake)["lakesync.consistent"])
					require.Equal(t, m.describedByServer(), trackedDefinition(t, lake))

					before := reads
					reads = len(readsSource.FindAllString(logged+p.stderr.String(), -1))
					if m.alters == 1 && hadRows { // a copy for one statement may spare the next its own, and an empty table needs none
						all.add(reads > before)
						if m.isPlain {
							plain.add(reads > before)
						}
					}
					hadRows = len(lake.Rows) > 0
				}
				m.verify("--keyless_tables", "sync").exits(0)
				p.stop()
				m.sql("DROP DATABASE $DB")
				t.Log(strings.Join(readsSource.FindAllString(logged+p.stderr.String(), -1), "\n"))
			})
			if !passed { // the server itself may have crashed, which would fail all the episodes to come
				t.Log("the server's log ends with:\n", server.LogEnd())
				server.Remove()
				server = flavor.private(t, options...)
			}
		}
		t.Logf("steps with one DDL statement on a table with rows: %+v; without generated columns, and in a zone without summer time: %+v", all, plain)
	})
}

// binlogEndQuery gives the file and the offset at which a flavor's binlog ends.
func (f *flavor) binlogEndQuery() string {
	if f == mariaDB || f == mysql57 || f == mysql80 {
		return "SHOW MASTER STATUS"
	}
	return "SHOW BINARY LOG STATUS"
}

// passedThisPoint returns the check that the job named "job" has recorded a checkpoint after this
// moment, with some targets in it. A write to the table marker makes sure that one is due.
func (f *fixture) passedThisPoint(flavor *flavor, targets ...string) func() error {
	now := f.query(flavor.binlogEndQuery())[0]
	f.sql("UPDATE marker SET n = n + 1")
	return func() error {
		if _, err := os.Stat(f.location("lakesync_job_job/metadata/version-hint.text")); err != nil {
			return err
		}
		state := f.record().State
		at := state.Positions[f.server.Address()]
		lacking := slices.ContainsFunc(targets, func(name string) bool { return state.Tables[name].Snapshot == 0 || state.Tables[name].Outside != "" })
		return expect(!lacking && (at.File > now[0] || at.File == now[0] && at.Offset > must(strconv.Atoi(now[1]))),
			"the job is at %v, and not past %v", state, now)
	}
}

// mutator changes the table t at random.
type mutator struct {
	*fixture
	*rand.Rand
	flavor  *flavor
	root    session
	kinds   map[string]columnCase // by column name; values that once fitted it
	serial  int
	history []string
	// alters counts the step's DDL. isPlain means that none of it has met a generated column or the server's own zone.
	alters  int
	isPlain bool
}

func pick[T any](random interface{ IntN(int) int }, from ...T) T { return from[random.IntN(len(from))] }

// attempt runs a statement that the server may refuse.
func (m *mutator) attempt(format string, args ...any) bool {
	statement := fmt.Sprintf(format, args...)
	if err := m.root.try(statement); err != nil {
		require.ErrorAs(m.t, err, new(*mysql.MySQLError), "the server gave no answer to %.600s", statement)
		return false
	}
	m.history = append(m.history, fmt.Sprintf("%.600s", statement))
	return true
}

// widenings are runs of types of which some keep every value, and some only seem to.
var widenings = [][]string{
	{"TINYINT", "TINYINT UNSIGNED", "SMALLINT", "MEDIUMINT UNSIGNED", "INTEGER", "INT UNSIGNED", "BIGINT", "BIGINT UNSIGNED"},
	{"FLOAT", "REAL", "FLOAT(30)", "DOUBLE(12,2)"},
	{"DECIMAL(5,2)", "NUMERIC(12,2)", "DEC(30,2)", "DECIMAL(30,4)", "FIXED(50,2)"},
	{"CHAR(4)", "CHAR(70)", "VARCHAR(70) CHARSET utf8mb3", "NATIONAL VARCHAR(80)", "VARCHAR(90)", "TINYTEXT", "TEXT", "TEXT CHARACTER SET latin1", "LONG"},
	{"BINARY(3)", "BINARY(5)", "VARBINARY(5)", "VARCHAR(300) CHARACTER SET binary", "BLOB", "LONGBLOB"},
	{"DATE", "DATETIME", "DATETIME(3)", "DATETIME(6)", "TIMESTAMP NULL", "TIMESTAMP(4) NULL"},
	{"TIME", "TIME(2)"},
	{"ENUM('1','b')", "ENUM('1','b','c ')", "ENUM('b','1','c')", "SET('1','b')", "SET('1','b','é')"},
	{"BIT(3)", "BIT(12)"},
}

var widenedValues = [][]string{
	{"-100", "0", "200", "70000", "5000000000"}, {"1.2345678", "-1e10"}, {"1.25", "-999.99", "0.0001"}, {"'a '", "'é湖'", "''", "'😀'"},
	{"x'00'", "'ab'"}, {"'2031-03-04 05:06:07.654321'", "'1999-12-31'", firstPass}, {"'-01:02:03.45'"}, {"1", "2", "3"}, {"5"},
}

// kind chooses a type for a column, often one that is akin to what it has.
func (m *mutator) kind(name string) string {
	family := slices.IndexFunc(widenings, func(types []string) bool { return slices.Contains(types, m.kinds[name].declaration) })
	if family < 0 || m.IntN(8) == 0 {
		family = m.IntN(len(widenings) * 3 / 2)
	}
	// A boolean stops the job at its first 2, and a label that only a row reveals may have no row.
	c := pick(m, slices.DeleteFunc(m.flavor.columns(), func(c columnCase) bool {
		return c.declaration == "BOOL" || strings.Contains(c.declaration, "😀")
	})...)
	if family < len(widenings) {
		c = columnCase{pick(m, widenings[family]...), widenedValues[family]}
	}
	m.kinds[name] = c
	return c.declaration + pick(m, "", "", "", "", "", "", " COMMENT 'a, b'", " NOT NULL", " DEFAULT "+pick(m, c.values...), " DEFAULT NULL")
}

func (m *mutator) newName() string {
	m.serial++
	return fmt.Sprint(pick(m, "c", "Col ", "列"), m.serial)
}

func (m *mutator) create() {
	m.root.sql("CREATE TABLE marker (n INT PRIMARY KEY)", "INSERT INTO marker VALUES (0)")
	for created := false; !created; {
		columns := []string{"id INT NOT NULL", "at " + pick(m, clockTypes...), "k INT DEFAULT 1"}
		if m.IntN(3) == 0 {
			columns = append(columns, "derived "+m.generated())
		}
		for range 1 + m.IntN(5) {
			name := m.newName()
			columns = append(columns, rig.Quote(name)+" "+m.kind(name))
		}
		created = m.attempt("CREATE TABLE t (%s%s) %s %s", strings.Join(columns, ", "),
			pick(m, ", PRIMARY KEY (id)", ", PRIMARY KEY (id)", ", PRIMARY KEY (id DESC)", ", UNIQUE KEY (id)", ""),
			pick(m, "", "", "CHARSET latin1", "COLLATE utf8mb3_bin"), pick(m, "", "", pick(m, partitionings...)))
	}
}

// The column "at" is always of one of the clockTypes, so that expressions can read it.
var (
	clockTypes  = []string{"TIMESTAMP NULL", "TIMESTAMP NULL", "TIMESTAMP(3) NULL", "TIMESTAMP(6) NULL", "TIMESTAMP NULL DEFAULT '2001-02-03 04:05:06'", "DATETIME(3)"}
	clockValues = []string{firstPass, firstPass, secondPass, "'2025-07-01 22:30:00.25'", "'2025-07-02 00:30:00'", "NULL"}
)

// generated returns the definition of a generated column, which mostly depends on the zone.
func (m *mutator) generated() string {
	if m.IntN(8) == 0 {
		// Never virtual: MySQL would divide as the session did that opened the table, so a SELECT has no one answer.
		return "DECIMAL(20,9) AS (id / 7) STORED"
	}
	return pick(m, "BIGINT AS (id * 2)", "DATE AS (DATE(at))", "INT AS (HOUR(at) + id)", "VARCHAR(30) AS (CONCAT('é', at))",
		"DATETIME AS (FROM_UNIXTIME(1761430000 + id * 1800))") + pick(m, " VIRTUAL", " VIRTUAL", " STORED")
}

var partitionings = []string{
	"PARTITION BY LIST (id) (PARTITION p0 VALUES IN (0, 1, 2, 3, 4, 5), PARTITION p1 VALUES IN (6, 7, 8, 9, 10, 11, 99))",
	"PARTITION BY LIST COLUMNS (id) (PARTITION p0 VALUES IN (0, 2, 4, 6, 8, 10), PARTITION p1 VALUES IN (1, 3, 5, 7, 9, 11, 99))",
	"PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (6), PARTITION p1 VALUES LESS THAN MAXVALUE)",
	"PARTITION BY RANGE COLUMNS (id) (PARTITION p0 VALUES LESS THAN (6), PARTITION p1 VALUES LESS THAN (100))",
	"PARTITION BY HASH (id) PARTITIONS 3",
}

// repartition tries clauses until the server takes one, since each suits only some partitionings.
func (m *mutator) repartition() bool {
	for range 6 {
		name := pick(m, "p0", "p1")
		clause := pick(m, pick(m, partitionings...), "REMOVE PARTITIONING",
			pick(m, "DROP", "TRUNCATE", "REBUILD", "OPTIMIZE", "ANALYZE", "REPAIR")+" PARTITION "+name,
			pick(m, "COALESCE PARTITION 1", "ADD PARTITION PARTITIONS 2", "ADD PARTITION (PARTITION p2 VALUES IN (12))"),
			fmt.Sprintf("REORGANIZE PARTITION p0, p1 INTO (PARTITION p0 VALUES IN (%d), PARTITION p1 VALUES IN (6, 7, 8, 9, 10, 11, 99))", m.IntN(6)),
			fmt.Sprintf("REORGANIZE PARTITION p0 INTO (PARTITION p0 VALUES IN (0, %d))", 1+m.IntN(5)),
			fmt.Sprintf("REORGANIZE PARTITION p0, p1 INTO (PARTITION p0 VALUES LESS THAN (%d), PARTITION p1 VALUES LESS THAN (%s))", m.IntN(8), pick(m, "9", "200", "MAXVALUE")))
		if m.attempt("ALTER TABLE t %s", clause) {
			return true
		}
	}
	return false
}

// exchange swaps a partition for a table whose row may not belong there.
func (m *mutator) exchange() bool {
	defer m.attempt("DROP TABLE IF EXISTS spare")
	return m.attempt("CREATE TABLE spare LIKE t; ALTER TABLE spare REMOVE PARTITIONING; INSERT IGNORE INTO spare (id) VALUES (0)") &&
		m.attempt("ALTER TABLE t EXCHANGE PARTITION p0 WITH TABLE spare")
}

// columns returns those that statements may touch freely.
func (m *mutator) columns(condition string) (names []string) {
	for _, row := range m.query(`SELECT COLUMN_NAME FROM information_schema.COLUMNS
		WHERE TABLE_SCHEMA = '$DB' AND TABLE_NAME = 't' AND COLUMN_NAME NOT IN ('id', 'at', 'k') AND ` + condition + " ORDER BY ORDINAL_POSITION") {
		names = append(names, row[0])
	}
	return names
}

func (m *mutator) step() {
	for range 1 + m.IntN(2) {
		m.attempt("SET sql_mode = '%s'", pick(m, "", "", "STRICT_ALL_TABLES", "ANSI", "NO_BACKSLASH_ESCAPES"))
		zone, alters, all := pick(m, "SYSTEM", "SYSTEM", "+05:45"), m.alters, m.columns("TRUE")
		hadGenerated := len(m.columns("EXTRA LIKE '% GENERATED%'")) > 0
		m.attempt("SET time_zone = '%s', div_precision_increment = %d", zone, pick(m, 4, 4, 1))
		for tries := m.IntN(4); tries > 0 && !m.alter(all); tries-- {
		}
		m.isPlain = m.isPlain && (m.alters == alters || zone != "SYSTEM" && !hadGenerated)
		m.attempt("SET time_zone = '%s', div_precision_increment = DEFAULT", pick(m, "SYSTEM", "+00:00", "+00:00", "-09:30"))
		columns := m.columns("EXTRA NOT LIKE '% GENERATED%'")
		for range m.IntN(4) {
			m.write(columns)
		}
	}
}

func (m *mutator) write(columns []string) {
	assignments := fmt.Sprint("id = ", m.IntN(12), ", k = ", pick(m, "1", "1", "2", "NULL"), ", at = ", pick(m, clockValues...))
	for _, name := range columns {
		if values := m.kinds[name].values; m.IntN(5) > 0 && len(values) > 0 {
			assignments += ", " + rig.Quote(name) + " = " + pick(m, values...)
		}
	}
	switch m.IntN(5) {
	case 0:
		m.attempt("DELETE FROM t WHERE id = %d LIMIT 1", m.IntN(12))
	case 1:
		m.attempt("UPDATE t SET %s WHERE id >= %d ORDER BY id LIMIT 1", assignments, m.IntN(12))
	default:
		verb := "REPLACE"
		// MariaDB's REPLACE may keep a stored column that another zone has computed, and log the new value.
		if m.flavor == mariaDB && len(m.columns("EXTRA LIKE '%STORED GENERATED%'")) > 0 {
			verb = "INSERT"
		}
		m.attempt("%s INTO t SET %s", verb, assignments)
	}
}

func (m *mutator) alter(columns []string) (altered bool) {
	switch m.IntN(50) {
	case 0:
		altered = m.attempt("TRUNCATE t")
	case 1:
		altered = m.attempt("CREATE TABLE swap LIKE t; INSERT IGNORE INTO swap (id) VALUES (99); RENAME TABLE t TO old, swap TO t; DROP TABLE old")
	case 2, 3, 4, 5, 6, 7:
		altered = m.repartition()
	case 8:
		altered = m.exchange()
	case 9, 10:
		altered = m.attempt("SET old_alter_table = %d; OPTIMIZE TABLE t; SET old_alter_table = 0", m.IntN(2))
	case 11:
		altered = m.attempt("CREATE INDEX i%d ON t (at) %s", m.IntN(3), pick(m, "", "ALGORITHM = COPY"))
	case 12: // MariaDB alone knows this and the next
		altered = m.attempt("ALTER IGNORE TABLE t PARTITION BY LIST (id) (PARTITION p0 VALUES IN (0, 1, 2, 3), PARTITION p1 VALUES IN (8, 9, 10, 99))")
	case 13, 14, 15:
		altered = m.attempt("SET system_versioning_alter_history = KEEP; %s",
			pick(m, "ALTER TABLE t ADD SYSTEM VERSIONING", "ALTER TABLE t ADD SYSTEM VERSIONING", "ALTER TABLE t DROP SYSTEM VERSIONING", "DELETE HISTORY FROM t"))
	case 16, 17, 18:
		altered = m.alterOnline(columns)
	default:
		altered = m.attempt("ALTER TABLE t %s", m.clauses(columns))
	}
	if altered {
		m.alters++
	}
	return altered
}

// alterOnline changes the table as gh-ost or pt-online-schema-change would, but copies only some rows.
func (m *mutator) alterOnline(columns []string) bool {
	defer m.attempt("DROP TABLE IF EXISTS _t_new, _t_old")
	shown := strings.Replace(m.query("SHOW CREATE TABLE $DB.t")[0][1], "`t`", "`_t_new`", 1)
	if !m.attempt("%s", pick(m, "CREATE TABLE _t_new LIKE t", shown)) || !m.attempt("ALTER TABLE _t_new %s", m.clauses(columns)) {
		return false
	}
	var shared []string
	for _, row := range m.query(`SELECT COLUMN_NAME FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = '$DB' AND TABLE_NAME IN ('t', '_t_new')
		AND EXTRA NOT LIKE '% GENERATED%' GROUP BY COLUMN_NAME HAVING COUNT(*) = 2`) {
		shared = append(shared, rig.Quote(row[0]))
	}
	return m.attempt("INSERT IGNORE INTO _t_new (%s) SELECT %[1]s FROM t WHERE id <> %d", strings.Join(shared, ", "), m.IntN(12)) &&
		m.attempt("RENAME TABLE t TO _t_old, _t_new TO t")
}

func (m *mutator) clauses(columns []string) string {
	var clauses []string
	for range 1 + m.IntN(5)/2 {
		clauses = append(clauses, m.clause(columns))
	}
	return strings.Join(clauses, pick(m, ", ", " /* , */ ,\n"))
}

func (m *mutator) clause(columns []string) string {
	fresh, place := m.newName(), pick(m, "", "", " FIRST", " AFTER "+rig.Quote(pick(m, append(columns, "id")...)))
	if len(columns) == 0 {
		return "ADD " + rig.Quote(fresh) + " " + m.kind(fresh)
	}
	old, other := pick(m, columns...), pick(m, columns...)
	switch m.IntN(25) {
	case 0, 1, 2, 3:
		return "ADD COLUMN " + rig.Quote(fresh) + " " + m.kind(fresh) + place
	case 4, 5:
		return "DROP " + rig.Quote(old)
	case 6:
		return "DROP " + rig.Quote(old) + ", ADD " + rig.Quote(old) + " " + m.kind(old) + place
	case 7, 8, 9, 10:
		return "MODIFY " + rig.Quote(old) + " " + m.kind(old) + place
	case 11, 12:
		m.kinds[fresh] = m.kinds[old]
		return "CHANGE " + rig.Quote(old) + " " + rig.Quote(fresh) + " " + m.kind(fresh) + place
	case 13:
		m.kinds[fresh] = m.kinds[old]
		return "RENAME COLUMN " + rig.Quote(old) + " TO " + rig.Quote(fresh)
	case 14:
		m.kinds[old], m.kinds[other] = m.kinds[other], m.kinds[old]
		return fmt.Sprintf("RENAME COLUMN %s TO %s, RENAME COLUMN %[2]s TO %[1]s", rig.Quote(old), rig.Quote(other))
	case 15:
		return "MODIFY id " + pick(m, "INT", "BIGINT", "BIGINT", "SMALLINT", "DECIMAL(9,0)") + " NOT NULL" + place
	case 16:
		addKey := pick(m, "", "DROP PRIMARY KEY, ") + pick(m, "ADD PRIMARY KEY (id)", "ADD PRIMARY KEY (id, k)")
		if m.flavor == mysql9 {
			addKey += ", ALGORITHM = COPY" // in place, after instant changes of columns, 9.6.0 can crash
		}
		return pick(m, "DROP PRIMARY KEY", addKey, "DROP INDEX id", "ADD INDEX ("+rig.Quote(old)+")")
	case 17:
		verbs := []string{"DEFAULT CHARSET = ", "CHARACTER SET "}
		// The server converts no labels, and so makes invalid text of them.
		if !slices.ContainsFunc(m.describedByServer(), func(line string) bool { return strings.Contains(line, " '") }) {
			verbs = append(verbs, "CONVERT TO CHARACTER SET ")
		}
		return pick(m, verbs...) + pick(m, "latin1", "utf8mb4", "utf8", "gbk")
	case 18:
		return "ADD " + rig.Quote(fresh) + " " + pick(m, "DATETIME DEFAULT NOW()", "DATETIME(4) NOT NULL DEFAULT CURRENT_TIMESTAMP(4)", "TIMESTAMP DEFAULT CURRENT_TIMESTAMP")
	case 19:
		return "ADD " + rig.Quote(fresh) + " " + m.generated()
	case 20, 21:
		return "MODIFY at " + pick(m, clockTypes...) + place
	}
	return pick(m, "ALTER "+rig.Quote(old)+" DROP DEFAULT", "COMMENT 'x'", "ENGINE = InnoDB", "ENGINE = MyISAM", "FORCE", "FORCE, ALGORITHM = COPY", "ALGORITHM = COPY")
}

func (m *mutator) describedByServer() (lines []string) {
	for _, c := range m.query(`SELECT COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, IS_NULLABLE = 'NO', IFNULL(CHARACTER_SET_NAME, ''), COLUMN_COMMENT
		FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = '$DB' AND TABLE_NAME = 't' ORDER BY ORDINAL_POSITION`) {
		dataType := strings.Replace(c[1], "geomcollection", "geometrycollection", 1)
		var details string
		if open := strings.Index(c[2], "("); open >= 0 && !strings.HasSuffix(dataType, "int") && dataType != "year" {
			details = c[2][open+1 : strings.LastIndex(c[2], ")")]
		}
		charset := c[4]
		if charset == "utf8" { // as MySQL 5.7 calls it
			charset = "utf8mb3"
		}
		unsigned := strings.HasSuffix(strings.TrimSuffix(c[2], " zerofill"), " unsigned")
		lines = append(lines, fmt.Sprintln(c[0], dataType, details, unsigned, c[3] == "1", charset, c[5]))
	}
	for _, key := range m.query(`SELECT COLUMN_NAME FROM information_schema.STATISTICS
		WHERE TABLE_SCHEMA = '$DB' AND TABLE_NAME = 't' AND NON_UNIQUE = 0 GROUP BY COLUMN_NAME ORDER BY COLUMN_NAME`) {
		lines = append(lines, "key "+key[0])
	}
	return lines
}

// trackedDefinition returns the definition that is stored with a target, as describedByServer would.
func trackedDefinition(t *testing.T, lake *rig.Table) (lines []string) {
	t.Helper()
	var stored struct {
		State struct{ Definitions []ddl.Table }
	}
	require.NoError(t, json.Unmarshal([]byte(lake.Properties["lakesync.state"]), &stored))
	table := stored.State.Definitions[0]
	for _, c := range table.Columns {
		var details string
		switch {
		case c.Labels != nil:
			for _, label := range c.Labels {
				details += ",'" + strings.NewReplacer("'", "''", `\`, `\\`, "\n", `\n`, "\x00", `\0`).Replace(label) + "'"
			}
			details = details[1:]
		case c.Type == "decimal" || c.Scale > 0:
			details = fmt.Sprint(c.Length, ",", c.Scale)
		case c.Length > 0 && c.Type != "tinyint", c.Type == "char", c.Type == "binary":
			details = strconv.Itoa(c.Length)
		}
		lines = append(lines, fmt.Sprintln(c.Name, c.Type, details, c.Unsigned, c.NotNull, c.Charset, c.Comment))
	}
	for _, part := range table.Key {
		lines = append(lines, "key "+part.Column)
	}
	return lines
}
