package integration

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"lakesync/cdc"
	"lakesync/cdc/mysql"
	"lakesync/cdc/mysql/wire"
	"lakesync/integration/rig"
	"lakesync/lakehouse/cache"
	"lakesync/schema"
)

// openSource connects to the fixture's database as lakesync does, for a test of what no lake shows by itself.
func (f *fixture) openSource(t testing.TB, options ...func(*mysql.Config)) *mysql.Source {
	t.Helper()
	database, err := schema.ParsePattern("database-name", f.db)
	require.NoError(t, err)
	cfg := mysql.Config{
		Config:    wire.Config{Address: f.server.Address(), User: rig.User, Password: rig.Password, ConnectTimeout: patience, ReadTimeout: patience},
		Selection: schema.Selection{Databases: schema.Filter{Include: []*schema.Pattern{database}}},
		Numeric:   mysql.NewNumericColumns(schema.Name.String),
		ServerID:  1<<30 + uint32(databases.Add(1)),
		Heartbeat: time.Minute,
		Scratch:   cache.NewSpace(t.TempDir(), 0, slog.Default()).Scratch,
		Log:       slog.New(slog.DiscardHandler),
	}
	for _, option := range options {
		option(&cfg)
	}
	source, err := mysql.Open(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(source.Close)
	return source
}

func (f *fixture) describe(t testing.TB, source *mysql.Source, table string) cdc.Found {
	t.Helper()
	found, err := source.Describe(t.Context(), []schema.Name{{Database: f.db, Table: table}})
	require.NoError(t, err)
	require.Len(t, found, 1)
	require.NoError(t, found[0].Unfit)
	return found[0]
}

// readWhole returns the rows of a table that is small enough for one batch.
func readWhole(t *testing.T, table cdc.Table) schema.Rows {
	t.Helper()
	var batches []schema.Rows
	require.NoError(t, table.(cdc.Copyable).Read(t.Context(), cdc.Range{}, func(rows schema.Rows) error {
		batches = append(batches, rows)
		return nil
	}))
	require.Len(t, batches, 1)
	return batches[0]
}

// documents returns each row as a JSON object.
func documents(table cdc.Table, rows schema.Rows) (all []string) {
	for row := range int(rows.NumRows()) {
		all = append(all, table.Schema().Document(rows, row))
	}
	return all
}
