package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

func TestMariaDBOldTemporalFormats(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mariaDB.private(t, "--mysql56-temporal-format=OFF"))
	columns := []columnCase{column("YEAR(2)", "70", "'00'", "69")}
	for digits := range 7 {
		sized := func(name string) string { return fmt.Sprintf("%s(%d) NULL", name, digits) }
		columns = append(columns,
			column(sized("DATETIME"), "'0001-01-01 00:00:00'", "'9999-12-31 23:59:59.999999'", "'2031-03-04 05:06:07.123456'", "0", "'2025-02-31 01:00:00'"),
			column(sized("TIMESTAMP"), "'1970-01-01 00:00:01'", "'2038-01-19 03:14:07.999999'", "'2031-03-04 05:06:07.123456'", "0"),
			column(sized("TIME"), "'-838:59:59.999999'", "'838:59:59.999999'", "'-00:00:01.123456'", "'05:06:07.123456'", "0"))
	}
	insert := f.createEveryType(columns)
	require.Contains(t, f.query("SHOW CREATE TABLE $DB.t")[0][1], "datetime(6) /* mariadb-5.3 */")
	f.copyAndLog([]string{"t"}, insert)

	// The table map does not tell the size of a column that is left out either.
	f.sql("CREATE TABLE stepped (id INT PRIMARY KEY, gone TIME(6), v INT)")
	f.flags = []string{"--excluding_columns", `stepped\.gone`}
	f.sync()
	f.sql("SET sql_mode = 'ALLOW_INVALID_DATES'", "INSERT INTO stepped VALUES (1, 1, 7)", "SET GLOBAL mysql56_temporal_format = ON",
		"ALTER TABLE t FORCE", "UPDATE t SET id = id + 100 WHERE id >= 1000000")
	assert.Zero(t, f.sync("--output", "json").summary().CopiedRows)
	assert.Equal(t, [][]string{{"1", "7"}}, f.read("stepped").Rows)
	f.requireEqual("t")
}

func TestMySQLValuesThatNoTypeHolds(t *testing.T) {
	const nan = "000000000000F87F"
	// Each is a column's type and its value as SQL, and what the lake gets.
	cases := [][3]string{
		{"DATE", "'1987-00-15'", rig.Null},
		{"DATE", "0", rig.Null},
		{"DATETIME(2)", "'2025-02-31 01:00:00.5'", rig.Null},
		{"DATETIME", "'0000-00-00 01:02:03'", rig.Null},
		{"VARCHAR(9)", "x'EDA0BDEDB880'", "😀"},
		{"VARCHAR(9) CHARACTER SET ucs2", "x'D83DDE00'", "😀"},
		{"TEXT CHARACTER SET utf8", "x'61EDA0BD'", rig.Null},
		{"VARCHAR(9) CHARACTER SET gbk", "x'61AAA1'", "a?"},
		{"POINT", "x'000000000101000000" + nan + nan + "'", rig.Null},
	}
	onEach(t, []*flavor{mysql57, mariaDB}, func(t *testing.T, flavor *flavor) { // later MySQL refuses surrogates in UTF-8
		f := newFixture(t, flavor.shared(t))
		var columns []columnCase
		var want []string
		for _, c := range cases {
			columns, want = append(columns, column(c[0], c[1])), append(want, c[2])
		}
		insert := f.createEveryType(columns)
		for _, id := range []int{10, 20} { // by the copy, and by the log
			insert(id)
			f.sync()
			assert.Contains(t, f.read("t").Rows, append([]string{fmt.Sprint(id)}, want...))
		}
		f.verify().exits(0)
	})
}

func TestMySQLBooleanBecomesAnIntThroughKafka(t *testing.T) {
	k := newTopics(t)
	flags := append(kafkaConf("schemas.enable=false"), "--until", "caught_up")
	k.sql("CREATE TABLE logged (id INT PRIMARY KEY, s BOOL)", "CREATE TABLE copied LIKE logged", "INSERT INTO logged VALUES (1, 1)", "INSERT INTO copied VALUES (1, 9)")
	k.produce(flags...).exits(0)
	assert.Equal(t, []string{`{"id":1} r null {"id":1,"s":9}`}, k.story("copied"))

	k.sql("INSERT INTO logged VALUES (2, 2)")
	assert.Equal(t, 1, strings.Count(k.produce(flags...).exits(0).stderr.String(), "becomes an int"))
	k.sql("DELETE FROM logged WHERE id = 2")
	k.produce(flags...).exits(0).prints("copied 0 rows")
	k.produce(append(flags, "--recopy", "logged")...).exits(0)

	var story []string
	for _, line := range k.story("logged") {
		if strings.Contains(line, "truncation") {
			line = "truncation"
		}
		story = append(story, line)
	}
	assert.Equal(t, []string{
		`{"id":1} r null {"id":1,"s":true}`,
		"truncation", `{"id":2} c null {"id":2,"s":2}`, `{"id":1} r null {"id":1,"s":1}`, `{"id":2} r null {"id":2,"s":2}`,
		`{"id":2} d {"id":2,"s":2} null`, `{"id":2}`,
		"truncation", `{"id":1} r null {"id":1,"s":1}`,
	}, story)
}
