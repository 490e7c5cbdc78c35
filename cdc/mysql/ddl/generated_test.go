package ddl

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func tableOf(t *testing.T, columns string) *Table {
	t.Helper()
	table, err := ParseCreateTable("CREATE TABLE `t` (`id` int NOT NULL, `at` datetime, "+columns+") CHARSET=latin1", Dialect{MariaDB: true})
	require.NoError(t, err, columns)
	return table
}

func TestStatementsThatChangeValuesUnasked(t *testing.T) {
	const (
		stamp    = "`ts` timestamp NULL"
		virtual  = stamp + ", `g` date GENERATED ALWAYS AS (cast(`ts` as date)) VIRTUAL"
		stored   = "`g` date GENERATED ALWAYS AS (cast(`at` as date)) STORED"
		unstable = "`g` varchar(9) GENERATED ALWAYS AS (date_format(`at`,'%b')) STORED"
		keyed    = "UNIQUE KEY `u` (`id`)"
	)
	shifting, fixed := Dialect{Zone: ZoneShifting}, Dialect{Zone: ZoneFixed}
	for _, c := range []struct {
		columns, statement string
		dialect            Dialect
		want               string
	}{
		{stamp, "ALTER TABLE t MODIFY id BIGINT NOT NULL", shifting, "converted"},
		{stamp, "ALTER TABLE t MODIFY id BIGINT NOT NULL", fixed, "kept"},
		{stamp, "ALTER TABLE t MODIFY id BIGINT NOT NULL", Dialect{Zone: ZoneShifting, MariaDB: true}, "kept"},
		{stamp, "ALTER TABLE t MODIFY ts TIMESTAMP(3) NULL", Dialect{Zone: ZoneShifting, MariaDB: true}, "converted"},
		{stamp, "ALTER TABLE t DROP ts, ADD other TIMESTAMP NULL", shifting, "kept"},
		{stamp, "OPTIMIZE TABLE t, u", shifting, "converted"},
		{stamp, "CREATE SPATIAL INDEX i ON t (p)", shifting, "converted"},
		{stamp, "CREATE INDEX i ON t (ts) ALGORITHM INPLACE", shifting, "kept"},
		{stamp, "ALTER TABLE t ALGORITHM = INPLACE, FORCE, ALGORITHM = COPY", shifting, "converted"},
		{stored, "ALTER TABLE t FORCE", Dialect{}, "kept"},
		{stored, "ALTER TABLE t FORCE", fixed, "converted"},
		{stored, "ALTER TABLE t MODIFY at TIMESTAMP NULL", Dialect{}, "unknown"},
		{stored, "ALTER TABLE t CHANGE at old DATETIME, ADD at DATETIME", Dialect{}, "unknown"},
		{stored, "ALTER TABLE t RENAME COLUMN at TO x", Dialect{}, "kept"},
		{unstable, "ALTER TABLE t ADD x INT", Dialect{}, "converted"},
		{unstable, "ALTER TABLE t ADD x INT, ALGORITHM = INSTANT", Dialect{}, "kept"},
		{virtual, "ALTER TABLE t RENAME COLUMN ts TO x", Dialect{}, "unknown"},
		{virtual, "ALTER TABLE t ADD INDEX (g)", fixed, "kept"},
		{virtual, "ALTER TABLE t RENAME COLUMN at TO x", Dialect{}, "kept"},
		{virtual, "ALTER TABLE t ADD x INT AS (YEAR(G))", Dialect{}, "unknown"},
		{stamp, "ALTER TABLE t ADD x DATE AS (FROM_UNIXTIME(id))", Dialect{}, "unknown"},
		{stamp, "ALTER TABLE t ADD x DATE AS (CONCAT('ts', at))", Dialect{}, "kept"},
		{stamp, "ALTER TABLE t REORGANIZE PARTITION p INTO (PARTITION p VALUES IN (1))", Dialect{}, "thinned"},
		{stamp, "ALTER TABLE t REORGANIZE PARTITION p INTO (PARTITION p VALUES LESS THAN (1) COMMENT 'LESS THAN MAXVALUE')", Dialect{}, "thinned"},
		{stamp, "ALTER TABLE t REORGANIZE PARTITION p INTO (PARTITION p VALUES LESS THAN (1), PARTITION q VALUES LESS THAN (MAXVALUE))", Dialect{}, "kept"},
		{stamp, "ALTER TABLE t PARTITION BY HASH (id) (PARTITION p ENGINE = BLACKHOLE)", Dialect{}, "unknown"},
		{stamp, "ALTER TABLE t ADD PERIOD FOR p (at, ts)", Dialect{}, "unknown"},
		{keyed, "CREATE OR REPLACE UNIQUE INDEX u ON t (at)", Dialect{}, "unknown"},
		{keyed, "CREATE OR REPLACE INDEX other ON t (at)", Dialect{}, "kept"},
	} {
		statement := Parse(c.statement, "db", c.dialect)
		require.Equal(t, Alter, statement.Kind, c.statement)
		outcome, err := statement.Apply(tableOf(t, c.columns))
		got := "kept"
		switch {
		case err != nil:
			got = "unknown"
		case outcome.ValuesRewritten, len(outcome.Redefined) > 0:
			got = "converted"
		case outcome.RowsRemoved:
			got = "thinned"
		}
		assert.Equal(t, c.want, got, "%s, with %s and %+v", c.statement, c.columns, c.dialect)
	}
}

func TestExpressionsAreSplitAtTheirColumns(t *testing.T) {
	table := tableOf(t, "`ts` timestamp NULL")
	for expression, want := range map[string]string{
		"concat(`ts`,_utf8mb4'`id` \\') ',`ID`)":      "concat(<2>,_utf8mb4'`id` \\') ',<0>)",
		"unix_timestamp(`ts`) - unix_timestamp(`at`)": "<epoch 2> - unix_timestamp(<1>)",
		"`ts` -- ) \n + 1":                            "<2> + 1",
		"unix_timestamp() - `id`":                     "it has another value whenever it is read",
		"concat(`ts`,@`v`)":                           "it has another value whenever it is read",
		"(/*!select*/ 1)":                             "its expression has select",
		"1) from `u` where (1":                        "its expression has )",
		"`db`.`f`(`ts`)":                              "its expression has db",
	} {
		terms, err := table.Terms(Column{Expression: expression})
		var got strings.Builder
		if err != nil {
			got.WriteString(err.Error())
		}
		for _, term := range terms {
			got.WriteString(term.SQL)
			if term.AsEpoch {
				fmt.Fprintf(&got, "<epoch %d>", term.Column)
			} else if term.Column >= 0 {
				fmt.Fprintf(&got, "<%d>", term.Column)
			}
		}
		assert.Equal(t, want, got.String(), expression)
	}
}

func TestInputsOfVirtualColumns(t *testing.T) {
	const columns = "`k` int, `s` int GENERATED ALWAYS AS (`id` + 1) STORED, `v` int GENERATED ALWAYS AS (`k` + `s`) VIRTUAL, " +
		"`w` text GENERATED ALWAYS AS (concat('`k`',`v`)) VIRTUAL"
	inputs := func(table *Table, name string) []string { return table.InputsOf(table.Index(name)) }
	altered := func(table *Table, statement string) *Table {
		outcome, err := Parse(statement, "db", Dialect{MariaDB: true}).Apply(table)
		require.NoError(t, err)
		return outcome.Table
	}
	table := tableOf(t, columns)
	assert.Empty(t, inputs(table, "k"))
	assert.Empty(t, inputs(table, "s"))
	assert.Equal(t, []string{"k", "s", "v"}, inputs(table, "w"))

	renamed := altered(table, "ALTER TABLE t RENAME COLUMN K TO `a``b`, ADD x INT AS (YEAR(AT) + 'id')")
	assert.Equal(t, []string{"a`b", "s", "v"}, inputs(renamed, "w"))
	assert.Equal(t, "`a``b` + `s`", renamed.Columns[4].Computes)
	assert.Equal(t, "concat('`k`',`v`)", renamed.Columns[5].Computes)
	assert.Equal(t, []string{"at"}, inputs(renamed, "x"))
	assert.Empty(t, renamed.Columns[6].Computes)
	assert.Equal(t, tableOf(t, columns), table, "the earlier definition")

	released := &Table{}
	for _, c := range table.Columns {
		released.Columns = append(released.Columns, Column{Name: c.Name, Type: c.Type, Generated: c.Generated})
	}
	assert.Equal(t, []string{"id", "at", "k", "v", "w"}, inputs(released, "s"))
	released.adoptGenerated(renamed)
	assert.Len(t, inputs(released, "s"), 5)
	released.adoptGenerated(table)
	assert.Empty(t, inputs(released, "s"))
	assert.Equal(t, []string{"k", "s"}, inputs(released, "v"))
}
