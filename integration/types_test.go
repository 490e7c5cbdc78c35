package integration

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// columnCase is a column type with its extremes, as SQL.
type columnCase struct {
	declaration string
	values      []string
}

func column(declaration string, values ...string) columnCase { return columnCase{declaration, values} }

func wkt(texts ...string) []string {
	for i, text := range texts {
		texts[i] = "ST_GeomFromText('" + text + "')"
	}
	return texts
}

func labels(count int) string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("'l%d'", i)
	}
	return strings.Join(names, ",")
}

const escapedLabels = `ENUM('up,down', 'o''clock', 'c\\d', '', 'new\nline', '7')`

var commonColumns = []columnCase{
	column("TINYINT", "-128", "127", "0"), column("TINYINT UNSIGNED", "201", "255"), column("BOOL", "0", "1"),
	column("SMALLINT", "-32768", "32767"), column("SMALLINT UNSIGNED", "65535"),
	column("MEDIUMINT", "-8388608", "8388607", "-1"), column("MEDIUMINT UNSIGNED", "16777001", "16777215"),
	column("INT", "-2147483648", "2147483647"), column("INT UNSIGNED", "4294967001"), column("INT(9) ZEROFILL", "42"),
	column("BIGINT", "-9223372036854775808", "9223372036854775807"), column("BIGINT UNSIGNED", "18446744073709551001", "0", "18446744073709551615"),
	column("FLOAT", "1.2345678", "-3.402823466e38", "1.4e-45", "0"), column("FLOAT(7,3)", "1234.567"),
	column("DOUBLE", "0.1", "-1.7976931348623157e308", "5e-324", "9007199254740993"),
	column("DECIMAL(1,0)", "-9", "0"), column("DECIMAL(9,9)", "0.999999999", "-0.000000001", "0"), column("DECIMAL(10,2)", "-99999999.99", "0.05", "8.20"),
	column("DECIMAL(18,0)", "999999999999999999", "-1000000000"), column("DECIMAL(19,1)", "-999999999999999999.9"),
	column("DECIMAL(38,10)", "9999999999999999999999999999.9999999999", "-9999999999999999999999999999.9999999999", "-0.0000000001"),
	column("DECIMAL(65,30)", strings.Repeat("9", 35)+"."+strings.Repeat("9", 30), "-0.5", "0", "-1000000000.000000001"),
	column("DECIMAL(50,2) ZEROFILL", "12.5", "0"),
	column("BIT(1)", "0", "1"), column("BIT(9)", "b'100000001'", "0"), column("BIT(64)", "x'FFFFFFFFFFFFFFFF'", "1"),
	column("YEAR", "0", "1901", "2155"),
	column("DATE", "'0001-01-01'", "'1582-10-10'", "'1969-12-31'", "'9999-12-31'", "'0000-00-00'", "'2019-00-07'", "'2023-02-29'", "'2024-02-29'"),
	column("DATETIME", "'1000-01-01 00:00:00'", "'9999-12-31 23:59:59'", "'0000-00-00 00:00:00'", "'2019-03-00 01:02:03'"),
	column("DATETIME(1)", "'1969-12-31 23:59:59.9'"), column("DATETIME(3)", "'2031-03-04 05:06:07.008'"), column("DATETIME(6)", "'2031-03-04 00:00:00.000001'"),
	column("TIMESTAMP NULL", "'1970-01-01 00:00:01'", "'2038-01-19 03:14:07'", "0"),
	column("TIMESTAMP(2) NULL", "'2001-02-03 04:05:06.07'"), column("TIMESTAMP(6) NULL", "'2038-01-19 03:14:07.999999'"),
	column("TIME", "'-838:59:59'", "'838:59:59'", "'00:00:00'", "'-00:00:01'"), column("TIME(1)", "'-00:00:00.1'", "'-01:00:00.9'", "'09:59:59.9'"),
	column("TIME(3)", "'07:08:00'", "'-00:00:01.001'"), column("TIME(6)", "'-838:59:58.999999'", "'24:00:00.000001'", "'-00:00:00.000001'"),
	column("CHAR(0)", "''"), column("CHAR(5)", "''", "' a  '", "'😀'"), column("CHAR(255)", "REPEAT('😀', 255)", "'a'"),
	column("VARCHAR(63)", "''", "'a  '", "'\\0\\n'"), column("VARCHAR(2000)", "REPEAT('湖', 2000)"),
	column("TINYTEXT", "REPEAT('x', 255)"), column("TEXT", "REPEAT('é', 30000)", "''"), column("MEDIUMTEXT", "REPEAT('x', 70000)"), column("LONGTEXT", "'x'"),
	column("BINARY(4)", "x'C7000000'", "''", "x'20202020'"), column("VARBINARY(300)", "x'00FF00'", "''"),
	column("TINYBLOB", "x'FF'"), column("BLOB", "REPEAT(x'00FE', 20000)"), column("MEDIUMBLOB", "''"), column("LONGBLOB", "x'80'"),
	column(escapedLabels, "1", "2", "3", "4", "5", "6", "'invalid'"),
	column("ENUM('été', 'b') CHARACTER SET latin1", "1"), column("ENUM('ж', 'b') CHARACTER SET ucs2", "1", "2"),
	column("ENUM("+labels(300)+")", "300", "256"),
	column("SET('r', 'w', 'x')", "'x,r'", "''", "'w'"), column("SET('é', '7') CHARACTER SET utf16", "3", "2"),
	column("SET("+labels(64)+")", "18446744073709551615", "9223372036854775808"),
	column("JSON", `'{"zz":3.0,"a":9007199254741001}'`, `'{"price":20.0}'`, `'null'`, `'[]'`, `'{}'`, `'""'`, `'[1e20, 1e-20, -0.0, 1.5e300, 1e15, 123456789012345678.0]'`,
		`'{"<k>":["a\\u0001\\u001f\\u007f\\"\\\\/\\b\\f\\n\\r\\t", true, false, null, "😀"], "":{"b":-32769,"c":65536}}'`,
		`'[32767, -32768, 65535, 2147483647, -2147483648, 4294967295, -9223372036854775808, 18446744073709551615]'`,
		`JSON_OBJECT('big', REPEAT('x', 70000), 'n', 70000, 'in', JSON_ARRAY(1, 100000, JSON_ARRAY()))`),
	column("POINT", wkt("POINT(4 7.5)", "POINT(-0.000001 1e10)")...), column("LINESTRING", wkt("LINESTRING(0 0, 1 1.5)")...),
	column("POLYGON", wkt("POLYGON((0 0, 9 0, 9 9, 0 0), (5 1, 6 1, 6 2, 5 1))")...), column("MULTIPOINT", wkt("MULTIPOINT(1 1, 2 2)")...),
	column("MULTILINESTRING", wkt("MULTILINESTRING((0 0, 1 1), (2 2, 3 3))")...), column("MULTIPOLYGON", wkt("MULTIPOLYGON(((0 0, 9 0, 9 9, 0 0)))")...),
	column("GEOMETRYCOLLECTION", wkt("GEOMETRYCOLLECTION(POINT(1 2), LINESTRING(0 0, 1 1))")...),
	column("GEOMETRY", "ST_GeomFromText('POINT(10 59)', 4326)", "ST_GeomFromText('POINT(1 2)', 3857)"),
}

// MySQL 5.7 refuses these, since it takes two emoji for the same label.
var emojiColumns = []columnCase{column("ENUM('😀', '😎', 'why?')", "1", "2", "3"), column("SET('😀', 'a', '😎')", "5", "6")}

var mysqlColumns = []columnCase{
	column("JSON", "JSON_ARRAY(1.50, -0.001, CAST(12345678901234567890.123 AS DECIMAL(40,5)))",
		"JSON_ARRAY(DATE'2031-03-04', TIME'-07:08:09.5', TIMESTAMP'2031-03-04 05:06:07.000008')",
		"JSON_ARRAY(x'00FF', CAST(REPEAT('q', 57) AS BINARY), CAST(REPEAT('q', 130) AS BINARY), b'101')"),
	column("GEOMETRY", wkt("GEOMETRYCOLLECTION()", "GEOMETRYCOLLECTION(GEOMETRYCOLLECTION(POINT(1 2)))")...),
}

var mariaDBColumns = []columnCase{
	column("UUID", "'123e4567-e89b-12d3-a456-426655440000'", "'00000000-0000-0000-0000-000000000000'", "'f81d4fae-7dec-41d0-a765-00a0c91e6bf6'",
		"'018f0a5e-7dec-71d0-a765-00a0c91e6b00'"),
	column("INET4", "'0.0.0.0'", "'192.0.2.0'"),
	column("INET6", "'::'", "'::1'", "'2001:db8::'", "'::ffff:192.0.2.1'", "'::192.0.2.1'", "'1:0:2:3:4:5:6:7'", "'1:0:0:2:0:0:0:3'", "'1:2:3:4:5:6:7:0'"),
	column("VARCHAR(500) COMPRESSED", "REPEAT('ab', 250)", "'short'", "''"), column("BLOB COMPRESSED", "REPEAT(x'00FF', 5000)"),
}

func (f *flavor) columns() []columnCase {
	switch f {
	case mariaDB:
		return slices.Concat(commonColumns, mariaDBColumns)
	case mysql57:
		return slices.Concat(commonColumns, mysqlColumns)
	case mysql9:
		return slices.Concat(commonColumns, emojiColumns, mysqlColumns, []columnCase{column("VECTOR(3)", "STRING_TO_VECTOR('[1.5, -2, 3e38]')", "STRING_TO_VECTOR('[0.1]')")})
	}
	return slices.Concat(commonColumns, emojiColumns, mysqlColumns)
}

// copyAndLog syncs tables whose rows arrive by the copy, then inserts the same
// rows and updates the old ones, so that every value comes both ways.
func (f *fixture) copyAndLog(tables []string, insert func(firstID int)) *process {
	insert(0)
	f.sync()
	f.requireEqual(tables...)
	insert(1_000_000)
	for _, table := range tables {
		f.sql("SET sql_mode = 'ALLOW_INVALID_DATES'", "UPDATE "+table+" SET id = -id - 1 WHERE id < 1000000 AND id % 2 = 0")
	}
	f.verify().exits(0)
	p := f.sync("--output", "json")
	require.Zero(f.t, p.summary().CopiedRows, "the second rows came by the log:\n%s", &p.stderr)
	f.requireEqual(tables...)
	f.verify().exits(0)
	return p
}

// createEveryType makes the table t, and returns what inserts each value of its columns.
func (f *fixture) createEveryType(columns []columnCase) (insert func(firstID int)) {
	var declarations []string
	var rows int
	for i, c := range columns {
		declarations, rows = append(declarations, fmt.Sprintf("c%d %s", i, c.declaration)), max(rows, len(c.values)+1)
	}
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, " + strings.Join(declarations, ", ") + ")")
	return func(firstID int) {
		for row := range rows {
			values := []string{strconv.Itoa(firstID + row)}
			for _, c := range columns {
				values = append(values, append(slices.Clone(c.values), "NULL")[min(row, len(c.values))])
			}
			f.sql("SET sql_mode = 'ALLOW_INVALID_DATES,PAD_CHAR_TO_FULL_LENGTH'", "INSERT INTO t VALUES ("+strings.Join(values, ", ")+")")
		}
	}
}

func TestMySQLEveryTypeByCopyAndByLog(t *testing.T) {
	onEach(t, flavors, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.shared(t))
		p := f.copyAndLog([]string{"t"}, f.createEveryType(flavor.columns()))
		assert.Equal(t, 3, strings.Count(p.stderr.String(), "zero and invalid dates become NULL"), "one warning for each such column")

		// As a table without a key, each of these types is part of what identifies a row.
		f.sql("SET sql_mode = 'ALLOW_INVALID_DATES'", "CREATE TABLE bag LIKE t", "ALTER TABLE bag DROP PRIMARY KEY", "INSERT INTO bag SELECT * FROM t")
		f.sync("--keyless_tables", "sync")
		f.sql("DELETE FROM bag WHERE id < 1000000")
		f.sync("--keyless_tables", "sync")
		f.requireEqual("bag")
	})
}

func TestMySQLDoublesInJSON(t *testing.T) {
	onEach(t, []*flavor{mysql57, mysql80, mysql84, mysql9}, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.shared(t))
		f.sql("CREATE TABLE t (id INT PRIMARY KEY, j JSON)")
		random := rand.New(rand.NewPCG(*seed, 0))
		f.copyAndLog([]string{"t"}, func(firstID int) {
			var rows []string
			for power := -25; power <= 25; power++ {
				for digits := range 17 {
					number := strconv.FormatFloat((random.Float64()*18-9)*math.Pow10(power), 'e', digits, 64)
					rows = append(rows, fmt.Sprintf("(%d, JSON_ARRAY(%s))", firstID+len(rows), number))
				}
			}
			f.sql("INSERT INTO t VALUES " + strings.Join(rows, ","))
		})
	})
}

func TestMySQLEveryCharacterSet(t *testing.T) {
	onOne(t, flavors, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.shared(t))
		// Every character of the Basic Multilingual Plane and a few beyond, as far as each set has them.
		var chunks []string
		for start := rune(1); start < 0x10000; start += 0x1000 {
			var chunk strings.Builder
			for r := start; r < start+0x1000; r++ {
				chunk.WriteRune(r)
			}
			chunks = append(chunks, fmt.Sprintf("(%d, _utf8mb4 x'%x')", len(chunks), chunk.String()+"😀𠀀"))
		}
		f.sql("CREATE TABLE sample (id INT PRIMARY KEY, text MEDIUMTEXT)", "INSERT INTO sample VALUES "+strings.Join(chunks, ","))

		var columns, values, keyed, keyValues, keyNames []string
		for _, row := range f.query("SELECT CHARACTER_SET_NAME, MAXLEN FROM information_schema.CHARACTER_SETS WHERE CHARACTER_SET_NAME <> 'binary'") {
			charset := row[0]
			columns, values = append(columns, fmt.Sprintf("c_%s MEDIUMTEXT CHARACTER SET %[1]s", charset)), append(values, "CONVERT(text USING "+charset+")")
			if row[1] == "1" { // and every byte, also those that stand for nothing
				columns, values = append(columns, fmt.Sprintf("b_%s CHAR(16) CHARACTER SET %[1]s", charset)),
					append(values, fmt.Sprintf("CONVERT(UNHEX(CONCAT(HEX(id), CONCAT_WS(HEX(id), '0', '1', '2', '3', '4', '5', '6', '7', '8', '9', 'A', 'B', 'C', 'D', 'E', 'F'))) USING %s)", charset))
			}
			keyed, keyNames = append(keyed, fmt.Sprintf("k_%s VARCHAR(8) CHARACTER SET %[1]s NOT NULL", charset)), append(keyNames, "k_"+charset)
			keyValues = append(keyValues, "CONVERT(CONCAT(id, 'é湖жא') USING "+charset+")")
		}
		f.sql("CREATE TABLE t (id INT PRIMARY KEY, " + strings.Join(columns, ", ") + ")")
		f.copyAndLog([]string{"t"}, func(firstID int) {
			f.sql("SET sql_mode = ''", fmt.Sprintf("INSERT INTO t SELECT id + %d, %s FROM sample", firstID, strings.Join(values, ", ")))
		})

		var tables []string
		for first := 0; first < len(keyed); first += 16 { // the most columns in a key
			end, table := min(first+16, len(keyed)), fmt.Sprint("keyed", first)
			tables = append(tables, table)
			f.sql("SET sql_mode = ''",
				fmt.Sprintf("CREATE TABLE %s (v INT, %s, PRIMARY KEY (%s))", table, strings.Join(keyed[first:end], ", "), strings.Join(keyNames[first:end], ", ")),
				fmt.Sprintf("INSERT INTO %s SELECT id, %s FROM sample", table, strings.Join(keyValues[first:end], ", ")))
		}
		f.sync(chunkSize(3)...)
		for _, table := range tables {
			f.sql("UPDATE "+table+" SET v = v + 100 WHERE v < 8", "DELETE FROM "+table+" WHERE v % 3 = 0")
		}
		f.sync()
		f.requireEqual(tables...)
	})
}

func TestMySQLGeneratedAndHiddenColumns(t *testing.T) {
	onEach(t, flavors, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.shared(t))
		hidden := "KEY ((a + 1)), KEY ((CAST(j AS UNSIGNED ARRAY))), KEY ((CAST(j->'$' AS CHAR(9) ARRAY)))"
		unseen := "unseen INT INVISIBLE"
		switch flavor {
		case mariaDB:
			hidden = "UNIQUE (long_text)"
		case mysql57: // it hides no column
			hidden, unseen = "KEY (virt)", "unseen INT"
		}
		f.sql(`CREATE TABLE t (id INT PRIMARY KEY, a INT, j JSON, long_text TEXT, virt INT AS (a * 2) VIRTUAL, kept VARCHAR(9) AS (CONCAT('#', a)) STORED,
			`+unseen+", "+hidden+")", "CREATE TABLE words (id INT PRIMARY KEY, body TEXT, FULLTEXT (body))")
		f.copyAndLog([]string{"t", "words"}, func(firstID int) {
			f.sql(fmt.Sprintf("INSERT INTO t (id, a, j, long_text, unseen) SELECT %d + n, n, NULL, UUID(), -n FROM %s", firstID, numbers(4)),
				fmt.Sprintf("INSERT INTO words VALUES (%d, 'some words')", firstID))
		})
		f.sql("ALTER TABLE t ADD later INT", "UPDATE t SET later = 5, a = a + 1")
		assert.Zero(t, f.sync("--output", "json").summary().CopiedRows)
		f.requireEqual("t")

		if flavor != mariaDB && flavor != mysql57 {
			f.sql("SET sql_generate_invisible_primary_key = ON", "CREATE TABLE gipk (v INT)", "INSERT INTO gipk VALUES (1), (1), (2)")
			f.sync()
			f.sql("UPDATE gipk SET v = 3 LIMIT 1")
			f.sync()
			f.requireEqual("gipk")
		}
	})
}

func TestMySQLLargeObjects(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.private(t)) // or every other test would read them from the binlog
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, note LONGTEXT)",
		"INSERT INTO t VALUES (1, REPEAT('0123456789abcdef', 4 << 20)), (2, 'a'), (3, REPEAT('z', (16 << 20) - 11))")
	f.sync()
	f.sql("INSERT INTO t VALUES (4, REPEAT('fedcba9876543210', 4 << 20))", "UPDATE t SET id = 5 WHERE id = 1")
	f.sync()

	lake, err := reader.Read(rig.Scan{Location: f.location("t"), Mode: rig.Checksum})
	require.NoError(t, err)
	assert.Equal(t, f.query("SELECT COUNT(*), SUM(CRC32(CONCAT_WS('|', id, note))) FROM $DB.t"), [][]string{{fmt.Sprint(lake.Count), fmt.Sprint(lake.Checksum)}})
	// A value too long for statistics must not leave bounds that exclude it.
	lake, err = reader.Read(rig.Scan{Location: f.location("t"), Filter: "note > 'y'", Mode: rig.Checksum})
	require.NoError(t, err)
	assert.EqualValues(t, 1, lake.Count)
}

func TestMySQLTimeZones(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.private(t, "--default-time-zone=+09:00"))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, instant TIMESTAMP, wall DATETIME)",
		"SET time_zone = '-03:30'", "INSERT INTO t VALUES (1, '2031-03-04 05:06:07', '2031-03-04 05:06:07')")
	f.sync()
	assert.Equal(t, [][]string{{"1", "2031-03-04 08:36:07.000000", "2031-03-04 05:06:07.000000"}}, f.read("t").Rows)
	f.sql("UPDATE t SET id = 2")
	f.sync()
	assert.Equal(t, [][]string{{"2", "2031-03-04 08:36:07.000000", "2031-03-04 05:06:07.000000"}}, f.read("t").Rows)

	local := []string{"--type_mapping", "timestamp-to-local"}
	assert.Contains(t, f.startBounded(local...).exits(2).stderr.String(), "is at +09:00; set --mysql_conf server-time-zone")
	f.sync(append(local, "--mysql_conf", "server-time-zone=Asia/Tokyo")...)
	assert.Equal(t, [][]string{{"2", "2031-03-04 17:36:07.000000", "2031-03-04 05:06:07.000000"}}, f.read("t").Rows)
}

func TestMySQLAnyLegalName(t *testing.T) {
	directories := map[string]string{
		"订单": "订单", "two words": "two words", "a.b": "a.b", "../up/x": "@002e.@002fup@002fx", "tick`s": "tick`s", "select": "select",
		`q?#%:'"\`: `q@003f@0023@0025@003a'"@005c`,
	}
	onEach(t, []*flavor{mysql84, mariaDB}, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.shared(t))
		f.db += ".数 `/"
		database := rig.Quote(f.db)
		flags := []string{"--mysql_conf", `database-name=\Q` + f.db + `\E`, "--partition_keys", "名 字"}
		each := func(statement string) {
			for name := range directories {
				f.sql(fmt.Sprintf(statement, database+"."+rig.Quote(name)))
			}
		}
		f.sql("CREATE DATABASE " + database)
		each("CREATE TABLE %s (`名 字` INT, `a.b` VARCHAR(9), `x``y` SET('a'), `from` INT, `1/2` INT, `Mixed` INT, PRIMARY KEY (`名 字`, `a.b`))")
		each("INSERT INTO %s VALUES (1, 'a', 'a', 1, 1, 1), (2, 'b', '', 2, 2, 2), (3, 'c', '', 3, 3, 3)")
		f.sync(append(flags, chunkSize(1)...)...)
		each("ALTER TABLE %s CHANGE `from` `to ``新` BIGINT, ADD `,)` INT FIRST")
		each("UPDATE %s SET `,)` = 7 WHERE `名 字` > 1")
		assert.Zero(t, f.sync(append(flags, "--output", "json")...).summary().CopiedRows)
		for name, directory := range directories {
			require.NoError(t, f.compare(directory, f.db, name))
		}
	})
}

func TestMySQLLowerCaseTableNames(t *testing.T) {
	onEach(t, []*flavor{mysql84, mariaDB}, func(t *testing.T, flavor *flavor) {
		folding := newFixture(t, flavor.private(t, "--lower-case-table-names=1"))
		folding.sql("CREATE TABLE Orders (id INT PRIMARY KEY)", "INSERT INTO ORDERS VALUES (1)")
		p := folding.start("--mode", "combined")
		p.await(folding.equal("orders"))
		folding.sql("ALTER TABLE "+strings.ToUpper(folding.db)+".ORDERS ADD v INT", "TRUNCATE oRDERS", "INSERT INTO Orders VALUES (2, 2)",
			"CREATE TABLE LATER (id INT PRIMARY KEY)", "INSERT INTO Later VALUES (1)")
		p.await(folding.equal("orders", "later"))
		p.stop()

		exact := newFixture(t, flavor.shared(t))
		exact.sql("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE T (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)", "INSERT INTO T VALUES (2)")
		exact.sync()
		exact.sql("ALTER TABLE T ADD v INT", "TRUNCATE T", "INSERT INTO T VALUES (3, 3)", "INSERT INTO t VALUES (4)")
		exact.sync()
		exact.requireEqual("t", "T")
	})
}
