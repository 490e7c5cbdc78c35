package integration

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/schema"
)

// typeGroup is types that are often changed into each other, with values at their edges.
type typeGroup struct{ types, values []string }

var (
	numberTypes = typeGroup{
		[]string{
			"TINYINT", "TINYINT UNSIGNED", "BOOL", "SMALLINT", "MEDIUMINT UNSIGNED", "INT", "INT UNSIGNED", "INT(5) ZEROFILL", "BIGINT", "BIGINT UNSIGNED", "DECIMAL(5,2)",
			"DECIMAL(5,2) UNSIGNED", "DECIMAL(12,4)", "DECIMAL(20,0)", "DECIMAL(38,20)", "DECIMAL(2,2)", "DECIMAL(50,3)", "FLOAT", "DOUBLE", "DOUBLE UNSIGNED",
		},
		[]string{"0", "1", "-1", "0.5", "-0.5", "2.345", "-2.345", "-0.004", "127", "128", "999.995", "-40000", "16777217", "4294967296", "-9223372036854775808", "18446744073709551615", "0.12345678901234567895"},
	}
	textTypes = typeGroup{
		[]string{"CHAR(3)", "CHAR(20)", "VARCHAR(2)", "VARCHAR(5) CHARSET utf8mb3", "VARCHAR(30)", "VARCHAR(30) CHARSET latin1", "VARCHAR(4) CHARSET gbk", "VARCHAR(300)", "TINYTEXT", "TEXT"},
		[]string{"''", "'a'", "'a b  '", "'  '", "'éñ'", "'湖水湖水'", "'😀b😀'", "'12'", "'-7.50'", "'007'", "'2031-03-04'", "REPEAT('é', 200)"},
	}
	binaryTypes = typeGroup{[]string{"BINARY(2)", "BINARY(4)", "VARBINARY(3)", "VARBINARY(300)", "TINYBLOB", "BLOB"}, []string{"''", "x'00'", "'a '", "x'ff00fe00'", "REPEAT('a', 280)"}}
	labelTypes  = typeGroup{
		[]string{"ENUM('a','b','c')", "ENUM('c','a','b','d')", "ENUM('b','a')", "ENUM('A','b','c')", "ENUM('2','1','a')", "ENUM('','a','é')", "SET('a','b','c')", "SET('c','b','a','d')", "SET('b','a')"},
		[]string{"'a'", "'b'", "'c'", "'a,c'", "'b,a'", "''", "1", "'none'"},
	}
	timeTypes = typeGroup{
		[]string{"DATE", "DATETIME", "DATETIME(2)", "DATETIME(6)", "TIMESTAMP", "TIMESTAMP(3)", "TIME", "TIME(4)"},
		[]string{"'2031-03-04'", "'2031-03-04 05:06:07.654321'", "'1999-12-31 23:59:59.995'", "'1950-01-01 00:00:00.5'", "'1970-01-01 12:00:00'", "'0000-00-00'", "'9999-12-31 23:59:59.9'"},
	}
	typeGroups = []typeGroup{numberTypes, numberTypes, numberTypes, textTypes, textTypes, binaryTypes, labelTypes, timeTypes, timeTypes}
)

// migration is one ALTER of a table (id INT PRIMARY KEY, c COLUMN) that has some values. The first is also the column's default, if it can be.
type migration struct {
	column string
	values []string
	// settings are the altering session's.
	settings, clause string
}

func (m migration) String() string {
	return fmt.Sprintf("c %s with %s; SET %s; %s", m.column, m.values, m.settings, m.clause)
}

// migrate gives each migration a table, and requires the lake to equal it afterwards. It returns those that the server took, by whether they read the source.
func (f *fixture) migrate(migrations []migration, flags ...string) (fromLake, copied []migration) {
	s := f.session()
	s.sql("SET sql_mode = '', time_zone = '+00:00'")
	for i, m := range migrations {
		s.sql(fmt.Sprintf("CREATE TABLE t%d (id INT PRIMARY KEY, c %s)", i, m.column))
		_ = s.try(fmt.Sprintf("ALTER TABLE t%d ALTER c SET DEFAULT %s", i, m.values[0]))
		for id, value := range m.values {
			s.sql(fmt.Sprintf("INSERT IGNORE INTO t%d VALUES (%d, %s)", i, id, value))
		}
	}
	f.sync(flags...)
	taken := map[string]migration{}
	for i, m := range migrations {
		s.sql("SET sql_mode = DEFAULT, time_zone = '+00:00'")
		if s.try(fmt.Sprintf("SET %s; ALTER TABLE t%d %s", m.settings, i, m.clause)) == nil {
			taken[fmt.Sprint("t", i)] = m
		}
	}
	run := f.sync(append(flags, "--output", "json")...)
	var result struct {
		Tables []struct {
			Target     string
			CopiedRows int64 `json:"copied_rows"`
		}
	}
	require.NoError(f.t, json.Unmarshal([]byte(run.stdout.String()), &result))
	for _, table := range result.Tables {
		m, isTaken := taken[table.Target]
		if !isTaken {
			continue
		}
		assert.NoError(f.t, f.compare(table.Target, f.db, table.Target), m)
		if table.CopiedRows > 0 {
			copied = append(copied, m)
		} else {
			fromLake = append(fromLake, m)
		}
	}
	return fromLake, copied
}

func randomMigration(random *rand.Rand, mariaDB bool) migration {
	from := pick(random, typeGroups...)
	to := pick(random, from, from, from, from, textTypes, pick(random, typeGroups...))
	m := migration{column: pick(random, from.types...) + pick(random, " NULL", " NULL", " NULL", " NOT NULL")}
	for range 1 + random.IntN(4) {
		m.values = append(m.values, pick(random, pick(random, from.values...), pick(random, from.values...), pick(random, from.values...), "NULL"))
	}
	fractions := "TIME_TRUNCATE_FRACTIONAL"
	if mariaDB {
		fractions = "TIME_ROUND_FRACTIONAL"
	}
	m.settings = fmt.Sprintf("sql_mode = '%s', time_zone = '%s'", pick(random, "", "", "", "STRICT_TRANS_TABLES", fractions), pick(random, "+00:00", "-09:30", "SYSTEM"))
	next := pick(random, to.types...) + pick(random, " NULL", " NULL", " NOT NULL", " NOT NULL DEFAULT "+pick(random, to.values...))
	m.clause = pick(random, "MODIFY c ", "MODIFY c ", "MODIFY c ", "ADD d ") + next + pick(random, "", "", ", ALGORITHM = COPY")
	return m
}

// TestMySQLConversions holds the conversions in the lake against the server's own, with one table for each.
func TestMySQLConversions(t *testing.T) {
	const tablesPerJob = 60
	onEach(t, flavors, func(t *testing.T, flavor *flavor) {
		server, random := flavor.private(t, slices.Concat([]string{centralEurope}, unsyncedCommits)...), rand.New(rand.NewPCG(*seed, uint64(slices.Index(flavors, flavor))))
		var derived, read int
		for range max(*steps/len(flavors)/tablesPerJob, 1) {
			migrations := make([]migration, tablesPerJob)
			for i := range migrations {
				migrations[i] = randomMigration(random, server.MariaDB)
			}
			fromLake, copied := newFixture(t, server).migrate(migrations)
			derived += len(fromLake)
			read += len(copied)
		}
		t.Logf("%d from the lake, %d copied", derived, read)
		// A table that is copied again tests no conversion. Two thirds are usually converted, but under half for some seeds.
		assert.Greater(t, derived, (derived+read)/4, "hardly any table is converted in the lake")
	})
}

func TestMySQLEverydayMigrationsDoNotReadTheSource(t *testing.T) {
	const strict, lax = "sql_mode = 'STRICT_TRANS_TABLES'", "sql_mode = ''"
	migrations := []migration{
		{"INT", []string{"1"}, strict, "ADD a INT NOT NULL DEFAULT 7, ADD b VARCHAR(9) DEFAULT 'é', ADD d DECIMAL(6,2) NOT NULL, ADD e BOOL DEFAULT TRUE, ADD f DATE DEFAULT '2031-03-04'"},
		{"INT", []string{"1"}, strict, "ADD a TEXT NOT NULL, ADD b ENUM('x', 'y') NOT NULL, ADD d FLOAT DEFAULT 0.1, ADD e SET('x', 'y') DEFAULT 'y,x', ADD f TIME NOT NULL, ADD g BINARY(2) NOT NULL"},
		{"INT", []string{"1"}, lax, "ADD a DATETIME NOT NULL"},
		{"INT", []string{"1"}, "time_zone = SYSTEM", "ADD a DATETIME(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6), ADD b DATETIME DEFAULT NOW()"},
		{"INT", []string{"1"}, "time_zone = '+05:45'", "ADD a TIMESTAMP(3) NULL DEFAULT CURRENT_TIMESTAMP(3), ADD b DATETIME DEFAULT NOW(), ADD d TIMESTAMP NULL DEFAULT '2031-03-04 05:06:07'"},
		{"INT", []string{"1"}, "explicit_defaults_for_timestamp = ON", "ADD a TIMESTAMP DEFAULT CURRENT_TIMESTAMP"},
		{"INT", []string{"1"}, strict, "MODIFY c INT NOT NULL"},
		{"INT", []string{"1", "-5"}, lax, "MODIFY c INT UNSIGNED"},
		{"BIGINT", []string{"1"}, strict, "MODIFY c SMALLINT"},
		{"BIGINT", []string{"1"}, strict, "MODIFY c BIGINT UNSIGNED"},
		{"DECIMAL(8,3)", []string{"1.255", "-1.255"}, strict, "MODIFY c DECIMAL(8,2)"},
		{"DECIMAL(8,2)", []string{"1.25"}, strict, "MODIFY c DECIMAL(12,4)"},
		{"INT UNSIGNED", []string{"12"}, strict, "MODIFY c VARCHAR(20)"},
		{"DECIMAL(8,2)", []string{"1.5"}, strict, "CHANGE c renamed TEXT"},
		{"VARCHAR(50)", []string{"'long text'"}, lax, "MODIFY c VARCHAR(4)"},
		{"VARCHAR(50) CHARSET latin1", []string{"'é'"}, strict, "MODIFY c VARCHAR(50) CHARSET utf8mb4"},
		{"ENUM('a', 'b')", []string{"'a'", "'b'"}, strict, "MODIFY c ENUM('new', 'b', 'a')"},
		{"SET('a', 'b')", []string{"'a,b'"}, strict, "MODIFY c SET('b', 'a')"},
		{"DATETIME(6)", []string{"'2031-03-04 05:06:07.7'"}, strict, "MODIFY c DATETIME"},
		{"DATETIME", []string{"'2031-03-04 05:06:07'"}, "time_zone = '+05:45'", "MODIFY c TIMESTAMP NULL"},
		{"INT", []string{"5", "4"}, strict, "DROP PRIMARY KEY, ADD PRIMARY KEY (c)"},
		{"INT", []string{"5", "5"}, strict, "DROP PRIMARY KEY"},
		{"INT", []string{"5", "4"}, strict, "MODIFY id VARCHAR(9)"},
	}
	onEach(t, append(sample(t, []*flavor{mysql84, mysql57, mysql80, mysql9}, 1), mariaDB), func(t *testing.T, flavor *flavor) {
		server := flavor.private(t, slices.Concat([]string{centralEurope}, unsyncedCommits)...)
		for _, version := range []string{"2", "3"} {
			f := newFixture(t, server)
			fromLake, copied := f.migrate(migrations, tableConf("format-version="+version)...)
			assert.Empty(t, copied)
			assert.Len(t, fromLake, len(migrations))
			f.verify().exits(0)
		}
	})
}

// MariaDB gives a NULL the column's former default, unless it copies the table.
func TestMySQLNullsOfAColumnThatBecomesNotNull(t *testing.T) {
	var migrations []migration
	for _, clause := range []string{"MODIFY c INT NOT NULL", "MODIFY c INT NOT NULL DEFAULT 9", "MODIFY c INT NOT NULL, ALGORITHM = COPY"} {
		migrations = append(migrations, migration{"INT", []string{"7", "NULL"}, "sql_mode = ''", clause})
	}
	migrations = append(migrations, migration{"DATETIME", []string{"'2031-03-04'", "NULL"}, "sql_mode = ''", "MODIFY c DATETIME NOT NULL"})
	onEach(t, append(sample(t, []*flavor{mysql84, mysql57, mysql80, mysql9}, 1), mariaDB), func(t *testing.T, flavor *flavor) {
		for _, version := range []string{"2", "3"} {
			f := newFixture(t, flavor.shared(t))
			fromLake, copied := f.migrate(migrations, tableConf("format-version="+version)...)
			if flavor == mariaDB {
				assert.Len(t, copied, len(migrations))
			} else {
				assert.Len(t, fromLake, len(migrations))
			}
			f.verify().exits(0)
		}
	})
}

// partitioned is a table with rows in each partition, and statements that remove some.
type partitioned struct {
	column, by string
	values     []string
	clauses    []string
}

func TestMySQLDroppedPartitionsDoNotReadTheSource(t *testing.T) {
	dates := []string{"'2030-12-31 23:59:59'", "'2031-01-01'", "'2031-01-31 23:59:59'", "'2031-02-01'", "'2031-03-09'"}
	lessThan := func(bounds ...string) string {
		for i, bound := range bounds {
			bounds[i] = fmt.Sprintf("PARTITION p%d VALUES LESS THAN (%s)", i, bound)
		}
		return " (" + strings.Join(bounds, ", ") + ")"
	}
	next := func(bound string) string { return "ADD PARTITION (PARTITION later VALUES LESS THAN (" + bound + "))" }
	tables := []partitioned{
		{"INT", "RANGE (c)" + lessThan("-5", "0", "10", "MAXVALUE"), []string{"NULL", "-6", "-5", "0", "9", "10"}, []string{"TRUNCATE PARTITION p2", "DROP PARTITION p0, p3"}},
		{"DATE", "RANGE (TO_DAYS(c))" + lessThan("TO_DAYS('2031-01-01')", "TO_DAYS('2031-02-01')", "TO_DAYS('2031-04-01')"), append(dates, "NULL"),
			[]string{"DROP PARTITION p0", next("TO_DAYS('2031-05-01')"), "DROP PARTITION later", "TRUNCATE PARTITION P2"}},
		{"DATETIME", "RANGE (YEAR(c))" + lessThan("2031", "2032"), dates, []string{"DROP PARTITION p0"}},
		{"DATETIME", "RANGE (TO_SECONDS(c))" + lessThan("TO_SECONDS('2031-01-31 23:59:59')", "MAXVALUE"), dates, []string{"DROP PARTITION p0"}},
		{"TIMESTAMP NULL", "RANGE (UNIX_TIMESTAMP(c))" + lessThan("UNIX_TIMESTAMP('2031-01-01')", "UNIX_TIMESTAMP('2031-04-01')"), dates,
			[]string{"REORGANIZE PARTITION p1 INTO (PARTITION jan VALUES LESS THAN (UNIX_TIMESTAMP('2031-02-01')), PARTITION rest VALUES LESS THAN MAXVALUE)", "DROP PARTITION jan"}},
		{"DATETIME", "RANGE COLUMNS (c, id)" + lessThan("'2031-01-01', 1", "'2031-02-01 00:00:00', MAXVALUE", "MAXVALUE, MAXVALUE"), dates, []string{"TRUNCATE PARTITION p1"}},
		{"DATE", "LIST (MONTH(c)) (PARTITION winter VALUES IN (12, 1, 2), PARTITION spring VALUES IN (3))", dates,
			[]string{"REORGANIZE PARTITION winter INTO (PARTITION winter VALUES IN (1, 2))", "DROP PARTITION spring"}},
		{"VARCHAR(5)", "LIST COLUMNS (c) (PARTITION eu VALUES IN ('de', 'fr'), PARTITION other VALUES IN ('us', NULL))", []string{"'de'", "'us'", "NULL"}, []string{"DROP PARTITION other"}},
		{"INT", "RANGE (c)" + lessThan("5", "9"), []string{"1", "2", "8"},
			[]string{"ADD INDEX (c) PARTITION BY RANGE (c)" + lessThan("2", "9"), "TRUNCATE PARTITION p0", "ALTER c SET DEFAULT 1 PARTITION BY RANGE (c)" + lessThan("8", "9"), "DROP PARTITION p1"}},
		{"INT", "RANGE (c) SUBPARTITION BY HASH (id) SUBPARTITIONS 2" + lessThan("5", "9"), []string{"1", "2", "8"}, []string{"DROP PARTITION p1", "TRUNCATE PARTITION ALL"}},
	}
	onEach(t, append(sample(t, []*flavor{mysql84, mysql57, mysql80, mysql9}, 1), mariaDB), func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.shared(t))
		s := f.session()
		s.sql("SET sql_mode = '', time_zone = '-03:00'")
		var names []string
		for i, table := range tables {
			names = append(names, fmt.Sprint("t", i))
			s.sql(fmt.Sprintf("CREATE TABLE t%d (id INT, c %s) PARTITION BY %s", i, table.column, table.by))
			for id, value := range table.values {
				s.sql(fmt.Sprintf("INSERT INTO t%d VALUES (%d, %s)", i, id, value))
			}
		}
		f.sync()
		for step := range 4 {
			for i, table := range tables {
				if step < len(table.clauses) {
					s.sql(fmt.Sprintf("ALTER TABLE t%d %s", i, table.clauses[step]))
				}
			}
			run := f.sync("--output", "json")
			require.NotContains(t, run.stderr.String(), recopyMessage)
			f.requireEqual(names...)
		}

		s.sql("INSERT INTO t7 VALUES (7, 'DE'), (8, 'fr')", "ALTER TABLE t7 ADD PARTITION (PARTITION asia VALUES IN ('jp'))", "ALTER TABLE t7 TRUNCATE PARTITION eu")
		assert.Contains(t, f.sync().stderr.String(), recopyMessage, "only the collation tells where 'DE' was")
		f.requireEqual("t7")
	})
}

// MariaDB lowers a real's digits without touching the rows, and rounds them whenever it later copies the table.
func TestMariaDBRoundsRealsInARebuild(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mariaDB.shared(t))
	for _, kind := range []string{"float", "double"} {
		f.sql(fmt.Sprintf("CREATE TABLE long_%[1]s (id INT PRIMARY KEY, v %[1]s, n INT)", kind), "INSERT INTO long_"+kind+" VALUES (1, 1.2345678, 0)",
			fmt.Sprintf("CREATE TABLE large_%[1]s LIKE long_%[1]s", kind), "INSERT INTO large_"+kind+" VALUES (1, -1e6, 0)",
			fmt.Sprintf("CREATE TABLE round_%[1]s LIKE long_%[1]s", kind))
		for _, table := range []string{"long_", "large_", "round_"} {
			f.sql("ALTER TABLE " + table + kind + " MODIFY v " + kind + "(7, 2)")
		}
		f.sql("SET sql_mode = ''", "INSERT INTO round_"+kind+" SELECT seq, IF(seq = 1, NULL, POW(-1.013, seq)), 0 FROM seq_1_to_1000")
	}
	tables := []string{"long_float", "long_double", "large_float", "large_double", "round_float", "round_double"}
	f.sync()
	f.requireCells("long_double", []string{"v"}, "1.2345678")
	for _, table := range tables {
		f.sql("SET sql_mode = ''", "ALTER TABLE "+table+" MODIFY n BIGINT")
	}
	assert.ElementsMatch(t, tables[:4], schema.Distinct(f.sync().copiedAgain()))
	f.requireEqual(tables...)
	f.requireCells("long_double", []string{"v"}, "1.23")
}
