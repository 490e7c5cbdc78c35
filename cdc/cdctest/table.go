package cdctest

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/cdc"
	"lakesync/schema"
)

// table implements cdc.Snapshotter. A bound is a key's digits.
type table struct {
	source     *source
	definition Definition
	schema     *schema.Table
}

func (s *source) table(name schema.Name, definition Definition) *table {
	if !s.hidesCascades {
		definition.ForeignKeys = nil
	}
	described := &schema.Table{Name: name, ForeignKeys: definition.ForeignKeys}
	for _, column := range definition.Columns {
		described.Columns = append(described.Columns, schema.Column{Name: column.Name, Type: column.Kind.Type()})
	}
	if !definition.Keyless {
		described.Key, described.HasPrimaryKey = []string{KeyColumn}, true
	}
	return &table{source: s, definition: definition, schema: described}
}

func (t *table) Schema() *schema.Table { return t.schema }

func (t *table) Definition() json.RawMessage {
	stored, _ := json.Marshal(t.definition) // only text and flags
	return stored
}

func (*table) Order() string { return KeyColumn }

func (t *table) Estimate(ctx context.Context) (rows, bytes int64, err error) {
	// Rows that seem so large are copied a few to a chunk.
	const guessedRows, guessedBytes = 12, 12 * (16 << 20)
	return guessedRows, guessedBytes, t.source.Network(ctx, "estimate")
}

// rowsAt returns those of a key range, in order. Like a SELECT it goes by the names of the table and of its columns.
func (t *table) rowsAt(at Position, keys cdc.Range) ([]Row, error) {
	stored := t.source.Server.History()[at.N].Tables[t.schema.Name]
	if stored == nil {
		return nil, fmt.Errorf("there is no table %s", t.schema.Name)
	}
	for _, column := range t.definition.Columns {
		if !slices.Contains(stored.Columns, column) {
			return nil, fmt.Errorf("%s has no column %s of type %s", t.schema.Name, column.Name, column.Kind)
		}
	}
	after, _ := strconv.ParseInt(string(keys.After), 10, 64) // zero for Unbounded, and keys are positive
	through, _ := strconv.ParseInt(string(keys.Through), 10, 64)
	rows := slices.DeleteFunc(slices.Clone(stored.Rows), func(row Row) bool {
		return row[KeyColumn] <= after || through > 0 && row[KeyColumn] > through
	})
	slices.SortStableFunc(rows, func(a, b Row) int { return int(a[KeyColumn] - b[KeyColumn]) })
	return rows, nil
}

func (t *table) Split(ctx context.Context, keys cdc.Range, count int64) (cdc.Bound, error) {
	return ask(ctx, t.source, fmt.Sprint("split ", t.schema.Name, keys), func() (cdc.Bound, error) {
		rows, err := t.rowsAt(t.source.Server.visible(), keys)
		if t.definition.Keyless || int64(len(rows)) <= count {
			return cdc.Unbounded, err
		}
		return cdc.Bound(strconv.FormatInt(rows[count-1][KeyColumn], 10)), nil
	})
}

func (t *table) Read(ctx context.Context, keys cdc.Range, emit func(schema.Rows) error) error {
	return t.read(ctx, t.source.Server.visible, keys, nil, emit)
}

func (t *table) read(ctx context.Context, at func() Position, keys cdc.Range, columns []bool, emit func(schema.Rows) error) error {
	rows, err := ask(ctx, t.source, fmt.Sprint("read ", t.schema.Name, keys), func() ([]Row, error) { return t.rowsAt(at(), keys) })
	if err != nil || len(rows) == 0 {
		return err
	}
	for i, row := range rows {
		rows[i] = t.only(row, columns)
	}
	return emit(t.batch(rows))
}

// only returns a row with NULL in the columns that are not marked, or as it is if columns is nil.
func (t *table) only(row Row, columns []bool) Row {
	for i, isMarked := range columns {
		if !isMarked {
			row = row.Without(t.definition.Columns[i].Name)
		}
	}
	return row
}

func (t *table) WithSnapshot(ctx context.Context, use func(cdc.Snapshot) error) error {
	if err := t.source.Network(ctx, "snapshot"); err != nil {
		return err
	}
	seen := t.source.Server.visible()
	return use(cdc.Snapshot{
		Window: cdc.Window{Low: seen, High: t.source.Server.head(), Ordered: true},
		Read: func(emit func(schema.Rows) error) error {
			return t.read(ctx, func() Position { return seen }, cdc.Range{}, nil, emit)
		},
	})
}

func (t *table) batch(rows []Row) schema.Rows {
	var columns []arrow.Array
	for _, column := range t.definition.Columns {
		columns = append(columns, column.values(rows))
	}
	return schema.Rows{RecordBatch: array.NewRecordBatch(t.schema.Arrow(), columns, int64(len(rows)))}
}

func (c Column) values(rows []Row) arrow.Array {
	builder := array.NewBuilder(memory.DefaultAllocator, c.Kind.Type().Arrow())
	for _, row := range rows {
		if value, isSet := row[c.Name]; isSet {
			_ = builder.AppendValueFromString(strconv.FormatInt(value, 10)) // each kind takes digits
		} else {
			builder.AppendNull()
		}
	}
	return builder.NewArray()
}
