package mysql

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/schema"
)

// newProcess returns a source that has seen no value yet, and whose shards are merged.
func newProcess(log *bytes.Buffer) *Source {
	return &Source{cfg: Config{Log: slog.New(slog.NewTextHandler(log, nil)), Numeric: NewNumericColumns(schema.Naming{}.Target)}}
}

func describe(t *testing.T, s *Source, database, name, columns string) *table {
	t.Helper()
	def, err := ddl.ParseCreateTable("CREATE TABLE t ("+columns+") CHARSET=utf8mb4", ddl.Dialect{})
	require.NoError(t, err)
	described, err := s.newTable(schema.Name{Database: database, Table: name}, def)
	require.NoError(t, err)
	return described
}

func columnTypes(t cdc.Table) string {
	var columns []string
	for _, c := range t.Schema().Columns {
		columns = append(columns, c.Name+" "+c.Type.String())
	}
	return strings.Join(columns, ", ")
}

func TestBooleansThatHoldNumbersStayInts(t *testing.T) {
	const columns = "`a` tinyint(1), `b` tinyint(1), `c` tinyint(1)"
	var log bytes.Buffer
	source := newProcess(&log)
	first := describe(t, source, "db", "t", columns)
	for range 2 {
		batch := newRows(first, nil, nil)
		batch.append([][]byte{{2}, {1}, {0}})
		batch.append([][]byte{{7}, nil, {0xFF}})
		_, err := batch.decode()
		require.ErrorIs(t, err, cdc.ErrRetyped)
	}
	assert.Equal(t, 2, strings.Count(log.String(), "becomes an int"), "one notice for each column")
	assert.Equal(t, "a int, b boolean, c int", columnTypes(describe(t, source, "shard", "t", columns)))
	assert.Equal(t, "a boolean, b boolean, c boolean", columnTypes(describe(t, source, "db", "other", columns)))

	restored, err := source.RestoreTable(first.schema.Name, first.Definition())
	require.NoError(t, err)
	assert.Equal(t, "a int, b boolean, c int", columnTypes(restored))

	for alter, want := range map[string]string{
		"RENAME COLUMN a TO x":                    "x int, b boolean, c int",
		"CHANGE a x BOOL NOT NULL, MODIFY c BOOL": "x int, b boolean, c int",
	} {
		source = newProcess(&log)
		stored, err := source.RestoreTable(first.schema.Name, restored.Definition())
		require.NoError(t, err)
		assert.Equal(t, "a int, b boolean, c int", columnTypes(describe(t, source, "db", "t", columns)), "described after a restart")

		event, err := (&binlog{source: source}).altered(stored.(*table), statement{Statement: ddl.Parse("ALTER TABLE t "+alter, "db", ddl.Dialect{})}, cdc.Event{})
		require.NoError(t, err)
		require.NotNil(t, event.Next, event.Cause)
		assert.Equal(t, want, columnTypes(event.Next), alter)
		assert.Equal(t, "x int", columnTypes(describe(t, source, "db", "t", "`x` tinyint(1)")), "described after %s", alter)
	}
}
