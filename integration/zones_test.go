package integration

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// centralEurope is a server option. It spells the rules of Europe/Berlin out, so the host needs no zone files.
const centralEurope = "TZ=CET-1CEST,M3.5.0,M10.5.0/3"

// These two times in UTC are both 02:30 in centralEurope.
const firstPass, secondPass = "'2025-10-26 00:30:00'", "'2025-10-26 01:30:00'"

func TestMySQLServerWithSummerTime(t *testing.T) {
	onEach(t, append(sample(t, []*flavor{mysql84, mysql80, mysql9}, 1), mysql57, mariaDB), func(t *testing.T, flavor *flavor) {
		server := flavor.private(t, centralEurope)
		t.Run("rebuilds", func(t *testing.T) { testRebuilds(t, newFixture(t, server)) })
		t.Run("virtual columns", func(t *testing.T) { testVirtualColumns(t, newFixture(t, server)) })
		t.Run("virtual columns of each type", func(t *testing.T) { testVirtualTypes(newFixture(t, server)) })
	})
}

// Each table meets one statement, and is copied again only if that may have changed its rows.
func testRebuilds(t *testing.T, f *fixture) {
	const (
		list  = ") PARTITION BY LIST (id) (PARTITION p0 VALUES IN (1, 2, 3)"
		years = ") PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN MAXVALUE"
	)
	shifts := !f.server.MariaDB
	cases := map[string]struct {
		definition, statement string
		copied                bool
	}{
		"list":          {list, "ALTER TABLE %s REORGANIZE PARTITION p0 INTO (PARTITION p0 VALUES IN (1))", false},
		"years":         {years, "ALTER TABLE %s REORGANIZE PARTITION p0 INTO (PARTITION p0 VALUES LESS THAN (2), PARTITION p1 VALUES LESS THAN MAXVALUE)", false},
		"added":         {list, "ALTER TABLE %s ADD PARTITION (PARTITION p1 VALUES IN (4))", false},
		"partitioned":   {"", "ALTER TABLE %s PARTITION BY HASH (id) PARTITIONS 2", shifts},
		"digits":        {"", "ALTER TABLE %s MODIFY ts TIMESTAMP(3) NULL", shifts},
		"digits_in_utc": {"", "SET time_zone = '+00:00'; ALTER TABLE %s MODIFY ts TIMESTAMP(3) NULL", false},
		"other_column":  {"", "ALTER TABLE %s MODIFY v BIGINT", shifts},
		"engine":        {"", "ALTER TABLE %s ENGINE = MyISAM", shifts},
		"optimized":     {"", "SET old_alter_table = 1; OPTIMIZE TABLE %s", shifts},
		"indexed":       {", body TEXT", "CREATE FULLTEXT INDEX words ON %s (body) ALGORITHM = COPY", shifts},
		"in_place":      {", made TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP", "ALTER TABLE %s ADD w INT, ADD INDEX (v)", false},
		"named":         {", due TIMESTAMP NULL DEFAULT '2001-02-03 04:05:06'", "ALTER TABLE %s ADD w INT, ALGORITHM = INPLACE", false},
		"day":           {", day DATE AS (DATE(ts)) STORED", "SET time_zone = '+09:00'; ALTER TABLE %s FORCE, ALGORITHM = COPY", true},
		"day_in_place":  {", day DATE AS (DATE(ts)) STORED", "ALTER TABLE %s ADD INDEX (v)", false},
		"share":         {", part DECIMAL(20,12) AS (ROUND(id / 7, 12)) STORED", "SET div_precision_increment = 12; ALTER TABLE %s FORCE, ALGORITHM = COPY", true},
	}
	if f.server.MariaDB {
		ignored := cases["list"]
		ignored.copied = true
		ignored.statement = "ALTER IGNORE TABLE %s PARTITION BY LIST (id) (PARTITION p0 VALUES IN (1))"
		cases["ignored"] = ignored
	}
	for name, c := range cases {
		f.sql("CREATE TABLE "+name+" (id INT PRIMARY KEY, v INT, ts TIMESTAMP NULL"+c.definition+")",
			"INSERT INTO "+name+" (id, ts) VALUES (1, "+firstPass+"), (2, "+secondPass+"), (3, '2025-07-01 22:30:00')")
	}
	f.sync()
	var copied []string
	for name, c := range cases {
		f.sql("SET time_zone = SYSTEM", fmt.Sprintf(c.statement, name))
		if c.copied {
			copied = append(copied, name)
		}
	}
	p := f.sync()
	for name := range cases {
		assert.NoError(t, f.equal(name)())
	}
	assert.ElementsMatch(t, copied, p.copiedAgain())
}

// A virtual column has its value in the server's zone, whichever zone the writer has.
func testVirtualColumns(t *testing.T, f *fixture) {
	const columns = "id INT NOT NULL, ts TIMESTAMP NULL, day DATE AS (DATE(ts)) VIRTUAL"
	f.flags = []string{"--keyless_tables", "sync", "--excluding_columns", `hidden\.ts`, "--partition_keys", "day"}
	f.sql("CREATE TABLE t ("+columns+", PRIMARY KEY (id))", "CREATE TABLE hidden LIKE t", "CREATE TABLE bag ("+columns+")",
		"CREATE TABLE covered ("+columns+", KEY (day, ts, id))", "INSERT INTO covered (id, ts) VALUES (1, '2025-07-01 22:30:00')",
		"CREATE TABLE timed ("+columns+")", "ALTER TABLE timed MODIFY ts TIMESTAMP NOT NULL DEFAULT '2001-02-03 04:05:06', ADD PRIMARY KEY (ts, id)")
	each := func(zone, statement string) {
		for _, table := range []string{"t", "hidden", "bag", "timed"} {
			f.sql("SET time_zone = '"+zone+"'", fmt.Sprintf(statement, table))
		}
	}
	each("SYSTEM", "INSERT INTO %s (id, ts) VALUES (1, '2025-07-02 00:30:00'), (2, '2025-07-02 00:30:00')")
	each("+00:00", "INSERT INTO %s (id, ts) VALUES (3, "+firstPass+"), (4, "+secondPass+"), (5, '2025-07-01 22:30:00')")
	f.sync(chunkSize(1)...)
	f.requireEqual("t", "bag", "timed")
	f.requireCells("covered", []string{"day"}, "2025-07-02") // its index has the writer's day

	each("SYSTEM", "INSERT INTO %s (id, ts) VALUES (6, '2025-07-02 00:30:00')")
	each("-09:30", "INSERT INTO %s (id, ts) VALUES (7, '2025-07-01 13:00:00')")
	each("+00:00", "DELETE FROM %s WHERE id = 2")
	each("+00:00", "UPDATE %s SET ts = '2025-07-01 21:30:00' WHERE id = 5") // the same day in UTC, and another at the server
	each("+13:00", "UPDATE %s SET id = id + 10 WHERE id IN (3, 4)")
	assert.Zero(t, f.sync("--output", "json").summary().CopiedRows)
	f.requireEqual("t", "bag", "timed")
	f.requireCells("hidden", []string{"id", "day"}, "1|2025-07-02", "5|2025-07-01", "6|2025-07-02", "7|2025-07-02", "13|2025-10-26", "14|2025-10-26")
	f.verify().exits(0)
}

// The server computes the log's values from literals, and has to arrive at what a SELECT gives.
func testVirtualTypes(f *fixture) {
	inputs := map[string][2]string{
		"ts TIMESTAMP(3) NULL": {"'2025-07-01 22:30:00.125'", firstPass}, "zero TIMESTAMP NULL": {"0", "NULL"},
		"n INT": {"-5", "1761438600"}, "big BIGINT UNSIGNED": {"18446744073709551615", "0"}, "real4 FLOAT": {"0.1", "NULL"},
		"price DECIMAL(9,2)": {"-1.25", "3"}, "year YEAR": {"2031", "0"}, "date DATE": {"'2025-07-02'", "'2019-00-07'"},
		"wall DATETIME(1)": {"'2025-07-02 00:30:00.5'", "NULL"}, "span TIME(2)": {"'-01:02:03.45'", "'100:00:00'"},
		"word VARCHAR(9) CHARSET latin1 COLLATE latin1_bin": {`'é''\\'`, "'A'"}, "raw BINARY(3)": {"x'FF'", "NULL"},
		"state ENUM('open', 'done')": {"'done'", "NULL"}, "doc JSON": {`'{"a": [1, "é"]}'`, "NULL"},
	}
	virtuals := []string{
		"DATETIME(2) AS (ts + INTERVAL span HOUR_SECOND)", "TIME(1) AS (TIME(ts))", "BOOL AS (DATE(ts) = date)", "TINYINT AS (HOUR(ts) * 100)",
		"BIGINT UNSIGNED AS (big - HOUR(ts) * (big > 0))", "FLOAT AS (real4 * HOUR(ts))", "DOUBLE AS (real4 + HOUR(ts))", "DECIMAL(12,1) AS (price * DAY(ts))",
		"YEAR AS (YEAR(ts) - SIGN(year))", "INT AS (YEAR(zero) + HOUR(ts))", "INT AS (TIMESTAMPDIFF(MINUTE, ts, wall))", "DATETIME AS (FROM_UNIXTIME(n))",
		"VARCHAR(16) CHARSET gbk AS (DATE_FORMAT(ts, '%Y年%m月%d日 %H''%i'))", "CHAR(12) AS (CONCAT(word, word = 'a', ts))", "VARBINARY(30) AS (CONCAT(raw, ts))",
		"ENUM('am', 'pm') AS (IF(HOUR(ts) < 12, 'am', 'pm'))", "ENUM('am', 'pm') AS (1 + (HOUR(ts) >= 12))", "DATE AS (IF(state = 'done', ts, NULL))",
		"JSON AS (JSON_ARRAY(JSON_EXTRACT(doc, '$.a'), HOUR(ts)))", "DATE AS (v0)",
	}
	if f.server.MariaDB {
		virtuals = append(virtuals, "DECIMAL(16,3) AS (UNIX_TIMESTAMP(ts))", "BIGINT AS (UNIX_TIMESTAMP(wall))", "TIMESTAMP(1) AS (wall)")
	}
	definition, names, first, second := "", "", "", ""
	for _, input := range slices.Sorted(maps.Keys(inputs)) {
		definition += ", " + input
		names += ", " + regexp.MustCompile(`^\w+`).FindString(input)
		first += ", " + inputs[input][0]
		second += ", " + inputs[input][1]
	}
	for i, virtual := range virtuals {
		definition += fmt.Sprintf(", v%d %s", i, virtual)
	}
	f.sql("CREATE TABLE t (id INT PRIMARY KEY" + definition + ")")
	f.copyAndLog([]string{"t"}, func(firstID int) {
		f.sql("SET sql_mode = ''", fmt.Sprintf("INSERT INTO t (id%s) VALUES (%d%s), (%d%s)", names, firstID, first, firstID+1, second),
			fmt.Sprintf("INSERT INTO t (id) VALUES (%d)", firstID+2))
	})
}

// MariaDB logs a deleted row with the stored columns that the deleting session would compute. Only a target that finds its rows by those needs a comparison.
func TestMariaDBDeleteInAnotherZone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mariaDB.shared(t))
	const columns = " (id INT NOT NULL, ts TIMESTAMP NULL, day DATE AS (DATE(ts)) STORED)"
	tables := []string{"bag", "keyed", "myisam", "converted", "versioned"}
	f.sql("CREATE TABLE bag"+columns, "CREATE TABLE keyed"+columns, "ALTER TABLE keyed ADD PRIMARY KEY (id)", "CREATE TABLE myisam"+columns+" ENGINE = MyISAM", "CREATE TABLE converted"+columns,
		"CREATE TABLE versioned"+columns+" ENGINE = MyISAM WITH SYSTEM VERSIONING")
	each := func(zone, statement string) {
		for _, table := range tables {
			f.sql("SET time_zone = '"+zone+"'", fmt.Sprintf(statement, table))
		}
	}
	each("+00:00", "INSERT INTO %s (id, ts) VALUES (1, '2025-07-02 00:30:00'), (2, '2025-07-02 00:30:00')")
	f.sync()
	each("-09:30", "DELETE FROM %s WHERE id = 1")
	f.sql("DELETE FROM converted", "ALTER TABLE converted ENGINE = MyISAM")
	p := f.sync()
	log := p.stderr.String()
	f.requireEqual(tables...)
	assert.ElementsMatch(t, tables[2:], p.copiedAgain())
	assert.Regexp(t, `comparing the table.*\.bag .*other values of day`, log)
	assert.NotRegexp(t, `comparing the table.*\.keyed`, log)
	each("+00:00", "UPDATE %s SET id = 3")
	assert.NotContains(t, f.sync().stderr.String(), "comparing the table")
	f.verify().exits(0)
}

// A filter on such a column would take the delete for that of a row which the target never had.
func TestMariaDBFilterOnAColumnOfTheZone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mariaDB.shared(t))
	const columns = " (id INT NOT NULL, ts TIMESTAMP NULL, day DATE AS (DATE(ts)) STORED%s)"
	f.sql("CREATE TABLE bag"+fmt.Sprintf(columns, ""), "CREATE TABLE keyed"+fmt.Sprintf(columns, ", PRIMARY KEY (id)"), "SET time_zone = '+00:00'",
		"INSERT INTO bag (id, ts) VALUES (1, '2025-07-02 00:30:00'), (2, '2025-07-02 00:30:00')", "INSERT INTO keyed (id, ts) SELECT id, ts FROM bag")
	const condition = "=`day` >= DATE '2025-07-02'"
	f.sync("--including_tables", "keyed", "--filter", "keyed"+condition)
	f.sql("SET time_zone = '-09:30'", "DELETE FROM keyed WHERE id = 1")
	f.sync("--including_tables", "keyed", "--filter", "keyed"+condition)
	f.requireEqual("keyed")

	for table, flags := range map[string][]string{"bag": nil, "keyed": {"--changelog_tables", "keyed"}} {
		p := f.startBounded(append(flags, "--including_tables", table, "--filter", table+condition)...).exits(1)
		assert.Contains(t, p.stderr.String(), "filter by the columns that day is computed from")
	}
}

func TestMariaDBVirtualColumnWithoutOneValue(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mariaDB.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, born DATE, age INT AS (TIMESTAMPDIFF(YEAR, born, CURDATE())))", "INSERT INTO t (id, born) VALUES (1, '2001-02-03')")
	require.Regexp(t, `virtual column age of \w+\.t: it has another value whenever it is read; leave it out with --excluding_columns`, f.startBounded().exits(1).stderr.String())
	f.sync("--excluding_columns", `t\.age`)
	f.requireCells("t", []string{"id", "born"}, "1|2001-02-03")
}

func TestMySQLUpgradeCopiesAVirtualColumnThatDependsOnTheZone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.private(t, centralEurope))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, ts TIMESTAMP, day DATE AS (DATE(ts)) VIRTUAL)", "INSERT INTO t (id, ts) VALUES (1, '2025-07-01 22:30:00')",
		"CREATE TABLE plain (id INT PRIMARY KEY, twice INT AS (2 * id) VIRTUAL)", "INSERT INTO plain (id) VALUES (1), (2)")
	f.syncReleased()
	require.NoError(t, sameRows([]string{"2025-07-01"}, must(f.cells("t", "day"))))
	assert.EqualValues(t, 1, f.sync("--output", "json").summary().CopiedRows)
	require.NoError(t, sameRows([]string{"2025-07-02"}, must(f.cells("t", "day"))))
	assert.Zero(t, f.sync("--output", "json").summary().CopiedRows)
}
