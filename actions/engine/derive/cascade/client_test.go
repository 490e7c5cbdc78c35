package cascade

import (
	"context"
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/store"
	"lakesync/schema"
)

// client follows some of a model's tables into branches of a lake.
type client struct {
	t        *testing.T
	model    *model
	resolver *Resolver
	targets  []*target
	// reads has the columns of each table's last read from the model.
	reads map[string][]string
}

type target struct {
	Stored
	source             *modelTable
	since, lastCascade position
	doubt              Doubt
	oldRows            bool
	// suspected is the transaction that Suspect was last told of.
	suspected cdc.Position
	// replayed is the rows that its changes add up to, if those have their old rows.
	replayed map[values]int
}

func newClient(t *testing.T, m *model, memory int64) *client {
	c := &client{t: t, model: m, reads: map[string][]string{}}
	c.resolver = NewResolver(c, memory)
	return c
}

// follow gives a table a target, which begins with its present rows.
func (c *client) follow(source *modelTable, shape schema.Shape, oldRows bool) *target {
	t := c.t
	ctx := store.WithInterceptor(t.Context(), func(op store.Op, _ string, call func() error) error {
		if op == store.OpSync { // spares the wait for the disk
			return nil
		}
		return call()
	})
	lake, err := lakehouse.Open(ctx, lakehouse.Config{
		Catalog: catalog.Config{Warehouse: t.TempDir()}, Database: "ods", CacheDir: t.TempDir(), IndexMemory: 1 << 20, RowGroupBytes: 1 << 20, SortBytes: 1 << 20, Cores: 1,
	})
	require.NoError(t, err)
	table, err := lake.OpenTable(ctx, source.Name.Table)
	require.NoError(t, err)
	shard := schema.Shard{Table: source.Table, Label: source.Name.String()}
	shape.Zone = time.UTC
	design, err := shape.Design([]schema.Shard{shard})
	require.NoError(t, err)
	layout, _ := schema.Evolution{}.Evolve(&schema.Layout{}, design.Layout, 0)
	require.NoError(t, table.Define(layout))
	require.NoError(t, table.Create(ctx, json.RawMessage("{}")))
	projection, err := shape.Project(shard, layout)
	require.NoError(t, err)

	followed := &target{Stored: Stored{source.Table, table.Main(), projection}, source: source, since: c.model.at, lastCascade: c.model.at, oldRows: oldRows, replayed: map[values]int{}}
	c.targets = append(c.targets, followed)
	if rows := source.contents(); rows != nil {
		require.NoError(t, c.Apply(ctx, cdc.Changes{Table: source.Name, Rows: source.batch(rows), Ops: make([]cdc.Op, len(rows))}, false))
	}
	return followed
}

func (c *client) target(name schema.Name) *target {
	if i := slices.IndexFunc(c.targets, func(t *target) bool { return t.Table.Name == name }); i >= 0 {
		return c.targets[i]
	}
	return nil
}

func (c *client) Tables() (tables []*Table) {
	for _, t := range c.targets {
		table := &Table{Table: t.source, Since: t.since, LastCascade: t.lastCascade, OldRows: t.oldRows}
		if t.doubt == NoDoubt {
			table.Rows = t.Rows()
		}
		if t.Table.ForeignKeys != nil {
			tables = append(tables, table)
		}
	}
	return tables
}

func (c *client) Apply(_ context.Context, changes cdc.Changes, _ bool) error {
	t := c.target(changes.Table)
	for i, op := range changes.Ops {
		if r := valuesOf(changes.Rows.Columns(), i); !op.IsOld() {
			t.replayed[r]++
		} else {
			t.replayed[r]--
			if t.oldRows && t.replayed[r] < 0 {
				t.oldRows = false // a row that is in doubt may have been another
				require.NotEqual(c.t, NoDoubt, t.doubt, "the old row %q of %s was never there, under %s", r, changes.Table, c.model)
			}
		}
	}
	old := changes.Old()
	projected, err := t.Projection.Apply(changes.Rows, changes.Times, old)
	if err == nil {
		t.Branch.Apply(projected.Columns, old, nil)
	}
	return err
}

func (c *client) Suspect(table schema.Name, doubt Doubt, commit cdc.Position) error {
	t := c.target(table)
	t.doubt, t.suspected = max(t.doubt, doubt), commit
	return nil
}

// take is a batch of the log.
func (c *client) take(log logged) {
	c.resolver.AddParents(log.parents)
	for _, changes := range log.changes {
		if t := c.target(changes.Table); t != nil && !t.since.Covers(changes.Commits[0]) && !c.resolver.Hold(changes) {
			require.NoError(c.t, c.Apply(c.t.Context(), changes, false))
		}
	}
}

func (c *client) flush() { require.NoError(c.t, c.resolver.Flush(c.t.Context()), "under %s", c.model) }

func (c *client) view() cdc.View {
	return c.model.view(func(table schema.Name, columns []string) { c.reads[table.Table] = columns })
}

func (c *client) reconcile(t *target, view cdc.View, watch *Watch) {
	ctx := c.t.Context()
	require.NoError(c.t, Reconciliation{
		Stored: t.Stored, Definition: t.source, Doubt: t.doubt, OldRows: t.oldRows, Memory: 4 << 10,
		Apply: func(ctx context.Context, changes cdc.Changes) error { return c.Apply(ctx, changes, true) },
	}.Run(ctx, view, watch))
	t.doubt = NoDoubt
}

// stored returns a target's rows, as the only ones that an empty stream lacks.
func (c *client) stored(t *target) (rows []values) {
	ctx, all := c.t.Context(), slices.Repeat([]bool{true}, len(columnNames))
	join, err := t.Branch.NewAntiJoin(ctx, t.fieldsOf(all))
	require.NoError(c.t, err)
	defer join.Close()
	for columns, err := range join.Unmatched(ctx, nil, t.fieldsOf(all)) {
		require.NoError(c.t, err)
		for i := range columns[0].Len() {
			rows = append(rows, valuesOf(columns, i))
		}
	}
	return rows
}

func (c *client) requireEqual(t *target) {
	c.t.Helper()
	require.ElementsMatch(c.t, t.source.contents(), c.stored(t), "%s, under %s", t.Table.Name, c.model)
}
