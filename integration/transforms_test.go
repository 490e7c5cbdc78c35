package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"lakesync/integration/rig"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// sharedWithMySQL has expressions that mean the same to lakesync and to MySQL. After a " ~ " comes MySQL's spelling, if that differs.
var sharedWithMySQL = strings.Split(strings.TrimSpace(`
a + b * 3 - 7
a / NULLIF(b, 0) ~ a DIV NULLIF(b, 0)
MOD(a, NULLIF(b, 0))
ABS(a) + ABS(x)
x * y - x
ROUND(x * y, 2)
ROUND(x, -1)
CEIL(x) + FLOOR(y)
x % NULLIF(y, 0)
IF(x > y OR a < b, 'yes', 'no')
CAST(CASE WHEN b BETWEEN -5 AND n THEN x WHEN b IN (8, 9, a) THEN y END AS DECIMAL(12, 3))
CAST(NOT (a > b AND x <= y) AS INT) ~ NOT (a > b AND x <= y)
COALESCE(a, b, 0)
IFNULL(s, r)
CAST(s < r AS INT) ~ s < r
CONCAT(s, '-', r)
CONCAT_WS('|', s, a, x, d)
UPPER(s)
LOWER(s)
CHAR_LENGTH(s)
TRIM(s)
CONCAT('[', LTRIM(s), RTRIM(r), ']')
SUBSTRING(s, n + 1, 3)
SUBSTRING(s, n + 1)
LEFT(s, n)
RIGHT(s, n)
LPAD(s, n, 'é-')
RPAD(s, n, 'xy')
REPLACE(s, 'a', r)
REPEAT(s, n)
LOCATE('a', s)
INSTR(s, 'é')
POSITION(r IN s)
CAST(s LIKE '%a_%' AS INT) ~ s LIKE '%a_%'
CAST(s REGEXP '^[a-c]+.?$' AS INT) ~ s REGEXP '^[a-c]+.?$'
REGEXP_REPLACE(s, '[ab]+', '#')
REGEXP_SUBSTR(s, '[A-Z].')
MD5(s)
SHA256(s) ~ SHA2(s, 256)
SHA256(x) ~ SHA2(x, 256)
MD5(d)
TO_BASE64(s)
JSON_VALUE(j, '$.k[1]')
JSON_VALUE(j, '$.s')
CAST(x AS DECIMAL(8, 1))
CAST(x AS STRING) ~ CAST(x AS CHAR)
YEAR(t) * 10000 + MONTH(t) * 100 + DAYOFMONTH(t)
HOUR(t) * 10000 + MINUTE(t) * 100 + SECOND(t)
QUARTER(d) * 10000 + DAYOFYEAR(d) * 10 + DAYOFWEEK(d)
WEEK(d) ~ WEEK(d, 3)
CAST(d + INTERVAL '13' MONTH AS STRING) ~ d + INTERVAL 13 MONTH
CAST(TIMESTAMPADD(HOUR, a, t) AS STRING) ~ TIMESTAMPADD(HOUR, a, t)
TIMESTAMPDIFF(MONTH, d, t)
TIMESTAMPDIFF(YEAR, t, d)
TIMESTAMPDIFF(MINUTE, d, t)
DATE_FORMAT(t, 'EEE d MMMM yy hh:mm a') ~ DATE_FORMAT(t, '%a %e %M %y %h:%i %p')
CAST(CAST(t AS DATE) AS STRING) ~ CAST(t AS DATE)
`), "\n")

func TestMySQLGivesTheSameResultsAsTheExpressions(t *testing.T) {
	t.Parallel()
	f, random := newFixture(t, mysql84.shared(t)), rand.New(rand.NewPCG(*seed, 0))
	text := func() string {
		letters := make([]rune, random.IntN(8))
		for i := range letters {
			letters[i] = []rune("aabcZ éÖ湖😀%")[random.IntN(11)]
		}
		return string(letters)
	}
	day := func() string {
		return fmt.Sprintf("'%d-01-01' + INTERVAL %d DAY", 1950+random.IntN(100), random.IntN(366))
	}
	var rows []string
	for id := range 1000 {
		values := []string{
			fmt.Sprint(random.IntN(2001) - 1000), fmt.Sprint(random.IntN(21) - 10), fmt.Sprint(random.IntN(6)),
			fmt.Sprintf("%d / 100", random.IntN(200_001)-100_000), fmt.Sprintf("%d / 1000", random.IntN(4001)-2000), "'" + text() + "'", "'" + text() + "'",
			day(), fmt.Sprintf("%s + INTERVAL %d SECOND", day(), random.IntN(86400)), fmt.Sprintf("JSON_OBJECT('k', JSON_ARRAY(1, %d), 's', '%s')", id, text()),
		}
		if i := random.IntN(3 * len(values)); i < len(values) {
			values[i] = "NULL"
		}
		rows = append(rows, fmt.Sprintf("(%d, %s)", id, strings.Join(values, ", ")))
	}
	f.sql(`CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, n INT, x DECIMAL(9,2), y DECIMAL(6,3), s VARCHAR(9), r VARCHAR(9), d DATE, t DATETIME, j JSON)
		CHARSET utf8mb4 COLLATE utf8mb4_0900_bin`, "INSERT INTO t VALUES "+strings.Join(rows, ", "))

	ours, theirs := []string{"id"}, []string{"id"}
	for i, line := range sharedWithMySQL {
		spellings := strings.Split(line, " ~ ")
		ours, theirs = append(ours, fmt.Sprintf("%s AS c%d", spellings[0], i)), append(theirs, spellings[len(spellings)-1])
	}
	f.sync("--projection", "t="+strings.Join(ours, ", "))
	got, want := f.read("t").Rows, f.query("SELECT "+strings.Join(theirs, ", ")+" FROM $DB.t")
	require.Len(t, got, len(want))
	for _, rows := range [][][]string{got, want} {
		slices.SortFunc(rows, slices.Compare)
	}
	for column, line := range append([]string{"id"}, sharedWithMySQL...) {
		for row := range want {
			if !assert.Equal(t, want[row][column], got[row][column], "%s, of %s", line, rows[must(strconv.Atoi(want[row][0]))]) {
				break
			}
		}
	}
}

// The server is private, since a write in statement format has every job on it copy its tables again.
func TestMySQLPrintsNoStatementThatWroteAMaskedValue(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.private(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY, pin VARCHAR(20))", "INSERT INTO t VALUES (1, 'TOPSECRET')")
	flags := []string{"--projection", "t=*, CHAR_LENGTH(pin) AS pin"}
	first := f.sync(flags...)
	f.sql("SET binlog_format = STATEMENT", "UPDATE t SET pin = 'TOPSECRET2'")
	second := f.sync(flags...)
	require.NoError(t, f.checkRows("t", rig.Scan{}, []string{"1|10"}))
	require.NoError(t, f.lacks("TOPSECRET", first, second))
}

func TestPostgreSQLTransforms(t *testing.T) {
	t.Parallel()
	p := newPostgres(t, use(t, currentPostgreSQL))
	p.sql("CREATE TABLE t (id int PRIMARY KEY, tenant text, email text, body text)", "INSERT INTO t SELECT n, chr(96 + n), 'TOPSECRET', "+large+" FROM generate_series(1, 3) n")
	flags := append(p.conf(`debezium.column.truncate.to.3.chars=public\.t\.email`), "--filter", "t=tenant = 'a'", "--projection", "t=*, CHAR_LENGTH(body) > 100 AS body")
	runs := []*process{p.sync(flags...)}
	require.NoError(t, p.checkRows("t", rig.Scan{}, []string{"1|a|TOP|true"}))

	// The log has neither the old tenant nor the large value: not for a row that stays, and not for one that enters.
	p.sql("UPDATE t SET email = 'x' WHERE id = 1", "UPDATE t SET tenant = 'a' WHERE id = 2", "UPDATE t SET tenant = 'z' WHERE id = 3")
	runs = append(runs, p.sync(flags...))
	require.NoError(t, p.checkRows("t", rig.Scan{}, []string{"1|a|x|true", "2|a|TOP|true"}))
	p.sql("UPDATE t SET tenant = NULL WHERE id = 1")
	runs = append(runs, p.sync(flags...), p.verify(flags...).exits(0))
	require.NoError(t, p.checkRows("t", rig.Scan{}, []string{"2|a|TOP|true"}))

	p.sql("ALTER TABLE t RENAME email TO mail", "INSERT INTO t VALUES (4, 'a', 'TOPSECRET', '')")
	runs = append(runs, p.bounded(flags...).fails(1, "would be synced as it is, as mail"))
	require.NoError(t, p.lacks("TOPSECRET", runs...))
}

func TestPostgreSQLByAPipelineFile(t *testing.T) {
	t.Parallel()
	p := newPostgres(t, use(t, currentPostgreSQL))
	p.sql("CREATE TABLE t (id int PRIMARY KEY, n int)", "INSERT INTO t VALUES (1, 1), (2, 2)")
	file := fmt.Sprintf(`
source: {type: postgres, hostname: 127.0.0.1, port: %s, username: %s, password: a b&c, tables: %[2]s.public.\.*, slot.name: %[2]s, decoding.plugin.name: pgoutput}
sink: {type: iceberg, catalog.properties.type: hadoop, catalog.properties.warehouse: lake}
transform: [{source-table: public.t, filter: n > 1}]
route: [{source-table: public.\.*, sink-table: ods.pg_<>, replace-symbol: <>}]`, p.server.Port, p.db)
	require.NoError(t, os.WriteFile(filepath.Join(p.dir, "job.yaml"), []byte(file), 0o600))
	p.launch(p.command(binary, "pipeline", "job.yaml", "--until", "caught_up")).exits(0)
	p.sql("UPDATE t SET n = 3 - n")
	p.launch(p.command(binary, "pipeline", "job.yaml", "--until", "caught_up")).exits(0)
	require.NoError(t, p.checkRows("pg_t", rig.Scan{}, []string{"1|2"}))
	p.launch(p.command(binary, "verify_pipeline", "job.yaml")).exits(0)
}

func TestKafkaTransforms(t *testing.T) {
	k := newTopics(t)
	k.create("pet", 1)
	k.send("pet", 0, change("pet", "c", 1, `,"kg":1,"chip":"TOPSECRET"`), change("pet", "c", 2, `,"kg":9,"chip":"TOPSECRET"`), change("pet", "c", 3, `,"kg":9,"chip":null`))
	flags := []string{"--projection", "pet=*, MASK(chip) AS chip", "--filter", "pet=CAST(kg AS INT) > 5", "--route", "pet=heavy"}
	runs := []*process{k.consume(flags...).exits(0)}
	k.send("pet", 0, change("pet", "u", 1, `,"kg":6,"chip":"TOPSECRET","age":4`), change("pet", "u", 2, `,"kg":2,"chip":"TOPSECRET","age":5`))
	runs = append(runs, k.consume(flags...).exits(0), k.reconcile(flags...).exits(0))
	k.requireRows("heavy", "1|6|XXXXXXXXX|4", "3|9|NULL|NULL")

	// A message that cannot be read may have anything in it.
	k.send("pet", 0, `{"after":{"chip":"TOPSECRET"`)
	runs = append(runs, k.consume(flags...).exits(1), k.consume(append(flags, "--on_bad_row", "dead_letter")...).exits(0))
	assert.Len(t, k.read("lakesync_dead_letters").Rows, 1)
	require.NoError(t, k.lacks("TOPSECRET", runs...))
}

func TestMySQLToKafkaTransforms(t *testing.T) {
	k := newTopics(t)
	k.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT, pin TEXT)", "INSERT INTO t VALUES (1, 1, 'TOPSECRET'), (2, 2, 'TOPSECRET')")
	flags := append(kafkaConf("schemas.enable=false"), "--until", "caught_up", "--projection", "t=id, CHAR_LENGTH(pin) AS pin", "--filter", "t=n = 1", "--route", "t="+k.db+".open")
	runs := []*process{k.produce(flags...).exits(0)}
	k.sql("UPDATE t SET n = 3 - n ORDER BY id")
	runs = append(runs, k.produce(flags...).exits(0))
	assert.Equal(t, []string{`{"id":1} r null {"id":1,"pin":9}`, `{"id":1} d {"id":1,"pin":9} null`, `{"id":1}`, `{"id":2} c null {"id":2,"pin":9}`}, k.story("open"))
	require.NoError(t, k.lacks("TOPSECRET", runs...))

	file := fmt.Sprintf(`
source: {type: mysql, hostname: 127.0.0.1, port: %d, username: %s, password: %q, tables: %s.t}
sink: {type: kafka, properties.bootstrap.servers: %q, topic: %[4]s.%[4]s.piped}
transform: [{source-table: %[4]s.t, projection: "id, n * 2 AS n"}]`, k.server.Port, rig.User, rig.Password, k.db, k.broker.Address())
	require.NoError(t, os.WriteFile(filepath.Join(k.dir, "job.yaml"), []byte(file), 0o600))
	k.launch(k.command(binary, "pipeline", "job.yaml", "--until", "caught_up")).exits(0)
	assert.Equal(t, []string{`{"id":1} r null {"id":1,"n":4}`, `{"id":2} r null {"id":2,"n":2}`}, k.story("piped"))
}
