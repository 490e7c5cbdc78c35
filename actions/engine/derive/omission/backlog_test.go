package omission

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/cdc"
	"lakesync/integration/testseed"
	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/catalog"
	"lakesync/schema"
)

var pets = &schema.Table{Name: schema.Name{Database: "zoo", Table: "pet"}, Key: []string{"id"}, HasPrimaryKey: true, Columns: []schema.Column{
	{Name: "id", Type: schema.String.Type()}, {Name: "a", Type: schema.String.Type()}, {Name: "b", Type: schema.String.Type()},
}}

// A row has "" for NULL. In a change, omitted marks a value that is left out, and optional one of a row that may be new.
type row [3]string

const omitted, optional = "?", "??"

type change struct {
	op cdc.Op
	row
}

func changesOf(list ...change) cdc.Changes {
	changes, out := cdc.Changes{Table: pets.Name}, array.NewRecordBuilder(memory.DefaultAllocator, pets.Arrow())
	for i, c := range list {
		omission := cdc.Omission{Row: i}
		for column, value := range c.row {
			if value == omitted || value == optional {
				omission.Columns, omission.MayBeNew, value = append(omission.Columns, column), value == optional, ""
			}
			out.Field(column).(*array.StringBuilder).AppendValues([]string{value}, []bool{value != ""})
		}
		if omission.Columns != nil {
			changes.Omissions = append(changes.Omissions, omission)
		}
		changes.Ops, changes.Times = append(changes.Ops, c.op), append(changes.Times, int64(i))
	}
	changes.Rows.RecordBatch = out.NewRecordBatch()
	return changes
}

func rowAt(columns []arrow.Array, i int) (r row) {
	for column := range r {
		r[column] = columns[column].(*array.String).Value(i)
	}
	return r
}

// lake is a real target that notes what it is given.
type lake struct {
	*lakehouse.Branch
	projection       *schema.Projection
	applied          []change
	assumed          []row
	missing          Missing
	lookups, largest int64
}

func newLake(t *testing.T) *lake {
	t.Helper()
	cfg := lakehouse.Config{Catalog: catalog.Config{Warehouse: t.TempDir()}, Database: "ods", CacheDir: t.TempDir(), IndexMemory: 1 << 20, RowGroupBytes: 1 << 20, SortBytes: 1 << 20, Cores: 1}
	opened, err := lakehouse.Open(t.Context(), cfg)
	require.NoError(t, err)
	table, err := opened.OpenTable(t.Context(), "pet")
	require.NoError(t, err)
	layout := &schema.Layout{Key: pets.Key, Mode: schema.Upsert}
	for i, column := range pets.Columns {
		layout.Fields = append(layout.Fields, schema.Field{ID: schema.FieldID(i + 1), Name: column.Name, Type: column.Type, Required: i == 0})
	}
	require.NoError(t, table.Define(layout))
	require.NoError(t, table.Create(t.Context(), json.RawMessage("{}")))
	projection, err := (&schema.Shape{}).Project(schema.Shard{Table: pets}, layout)
	require.NoError(t, err)
	return &lake{Branch: table.Main(), projection: projection}
}

func (l *lake) Lookup(ctx context.Context, by []lakehouse.Probe, want []schema.FieldID) iter.Seq2[[]arrow.Array, error] {
	l.lookups++
	return l.Branch.Lookup(ctx, by, want)
}

func (l *lake) target() Target {
	return Target{Rows: l, Projection: l.projection, Apply: func(c Completed) error {
		l.missing.Observe(pets, pets.Key, c.Changes)
		l.largest = max(l.largest, batches.Size(c.Rows))
		incomplete, deleted := c.Incomplete(), c.OnlyKeys()
		for i, op := range c.Ops {
			if c.Assumed[i] {
				l.assumed, deleted[i] = append(l.assumed, rowAt(c.Rows.Columns(), i)), true
			} else if incomplete == nil || !incomplete[i] {
				l.applied = append(l.applied, change{op, rowAt(c.Rows.Columns(), i)})
			}
		}
		l.Apply(c.Rows.Columns(), deleted, nil)
		return nil
	}}
}

const releaseMemory = 1 << 20

func release(t *testing.T, target Target, list ...change) {
	t.Helper()
	var backlog Backlog
	backlog.Hold(changesOf(list...))
	require.NoError(t, backlog.Release(t.Context(), target, releaseMemory))
}

// source makes random changes, each as a message has it and as it should reach the target.
type source struct {
	*rand.Rand
	rows map[string]row
}

func (s source) next() (sent, whole []change) {
	id, otherID := fmt.Sprint(s.IntN(20)), fmt.Sprint(s.IntN(20))
	old, exists := s.rows[id]
	next, message := old, row{id}
	for column := 1; column < len(next); column++ {
		switch s.IntN(4) {
		case 0:
			next[column] = ""
		case 1:
			next[column], message[column] = fmt.Sprint(s.Int()), ""
		default:
			message[column] = map[bool]string{true: omitted, false: optional}[exists]
			continue
		}
		message[column] = next[column]
	}
	_, isTaken := s.rows[otherID]
	delete(s.rows, id)
	next[0] = id
	switch {
	case !exists:
		s.rows[id] = next
		return []change{{cdc.Insert, message}}, []change{{cdc.Insert, next}}
	case s.IntN(5) == 0:
		return []change{{cdc.Delete, row{id}}}, []change{{cdc.Delete, row{id}}}
	}
	oldOp, kept := cdc.UpdateBefore, row{id}
	if !isTaken {
		oldOp, next[0], message[0] = cdc.KeyChangeBefore, otherID, otherID
	}
	for column, value := range message {
		if value == omitted {
			kept[column] = old[column]
		}
	}
	s.rows[next[0]] = next
	return []change{{oldOp, row{id}}, {cdc.Update, message}}, []change{{oldOp, kept}, {cdc.Update, next}}
}

func TestEveryChangeComesWhole(t *testing.T) {
	for _, memory := range []int64{1, 2 << 10, 1 << 20} {
		l, s := newLake(t), source{testseed.Rand(t, uint64(memory)), map[string]row{}}
		var want []change
		const rounds = 12
		for range rounds {
			var backlog Backlog
			for range 1 + s.IntN(4) {
				var batch []change
				for range 1 + s.IntN(20) {
					sent, whole := s.next()
					batch, want = append(batch, sent...), append(want, whole...)
				}
				backlog.Hold(changesOf(batch...))
			}
			require.NoError(t, backlog.Release(t.Context(), l.target(), memory))
			if s.IntN(2) == 0 {
				require.NoError(t, l.Flush(t.Context()))
			}
		}
		require.Equal(t, want, l.applied, "with %d bytes", memory)
		assert.True(t, l.missing.IsZero())
		if memory == 1<<20 {
			assert.LessOrEqual(t, l.lookups, int64(rounds), "one Lookup a round")
		}
	}
}

func TestOneLargeValueInManyRowsComesAFewAtATime(t *testing.T) {
	l, large := newLake(t), strings.Repeat("x", 64<<10)
	release(t, l.target(), change{cdc.Insert, row{"1", large}})
	var updates []change
	for i := range 200 {
		updates = append(updates, change{cdc.Update, row{"1", omitted, fmt.Sprint(i)}})
	}
	release(t, l.target(), updates...)
	assert.Equal(t, row{"1", large, "199"}, l.applied[200].row)
	assert.Less(t, l.largest, int64(releaseMemory))
}

func TestRowsAreMissingUntilTheyComeWholeOrAreDeleted(t *testing.T) {
	l := newLake(t)
	release(t, l.target(),
		change{cdc.Update, row{"1", omitted, "b"}}, change{cdc.Update, row{"1", "a", omitted}}, change{cdc.Update, row{"2", omitted}},
		change{cdc.Update, row{"3", omitted}}, change{cdc.KeyChangeBefore, row{"3"}}, change{cdc.Update, row{"4", omitted}})
	assert.Equal(t, []change{{cdc.KeyChangeBefore, row{"3"}}}, l.applied)

	stored, err := json.Marshal(l.missing)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(stored, &l.missing))
	assert.Equal(t, []string{`{"id":"1"}`, `{"id":"2"}`, `{"id":"4"}`}, l.missing.Keys())
	release(t, l.target(), change{cdc.Insert, row{"1", "a", "b"}}, change{cdc.Delete, row{"2"}}, change{cdc.Update, row{"4", "a", "b"}})
	assert.True(t, l.missing.IsZero())
}

func TestMoreMissingRowsThanAreStoredStayMissing(t *testing.T) {
	l := newLake(t)
	var updates, inserts []change
	for id := range mostStored + 1 {
		updates, inserts = append(updates, change{cdc.Update, row{fmt.Sprint(id), omitted}}), append(inserts, change{cdc.Insert, row{fmt.Sprint(id)}})
	}
	release(t, l.target(), updates...)
	stored, err := json.Marshal(l.missing)
	require.NoError(t, err)
	release(t, l.target(), inserts...)
	assert.True(t, l.missing.IsZero(), "within one run")

	require.NoError(t, json.Unmarshal(stored, &l.missing))
	release(t, l.target(), inserts...)
	assert.False(t, l.missing.IsZero())
}

// The key 1 has gone to another row by the end, whose value the moved row must not get.
func TestFallbackLendsValuesOnlyByARowsOwnKey(t *testing.T) {
	final, l := newLake(t), newLake(t)
	release(t, final.target(), change{cdc.Insert, row{"1", "new"}}, change{cdc.Insert, row{"2", "moved"}})
	target := l.target()
	target.Fallback = final
	release(t, target, change{cdc.Update, row{"1", omitted, "x"}}, change{cdc.KeyChangeBefore, row{"1"}}, change{cdc.Update, row{"2", omitted, "y"}})
	assert.Equal(t, row{"2", "moved", "y"}, l.assumed[1])
}
