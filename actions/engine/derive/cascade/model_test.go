package cascade

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/cdc"
	"lakesync/schema"
)

// position counts a model's transactions.
type position int

func (p position) Covers(other cdc.Position) bool { return p >= other.(position) }
func (p position) String() string                 { return strconv.Itoa(int(p)) }

// Every table of a model has these columns. All are numbers but s. No foreign key has v.
var columnNames = []string{"id", "u", "p", "q", "s", "v"}

// values is a row, in which the empty text is NULL.
type values [6]string

func place(column string) int { return slices.Index(columnNames, column) }

type modelTable struct {
	*schema.Table
	rows []*values
}

func (t *modelTable) Schema() *schema.Table       { return t.Table }
func (t *modelTable) Definition() json.RawMessage { return nil }

func (t *modelTable) contents() (all []values) {
	for _, r := range t.rows {
		all = append(all, *r)
	}
	return all
}

func (t *modelTable) batch(rows []values) schema.Rows {
	out := array.NewRecordBuilder(memory.DefaultAllocator, t.Arrow())
	for _, r := range rows {
		for i, value := range r {
			if value == "" {
				out.Field(i).AppendNull()
			} else if err := out.Field(i).AppendValueFromString(value); err != nil {
				panic(err)
			}
		}
	}
	return schema.Rows{RecordBatch: out.NewRecordBatch()}
}

func valuesOf(columns []arrow.Array, row int) (r values) {
	for i := range r {
		if columns[i].IsValid(row) {
			r[i] = strings.Clone(columns[i].ValueStr(row))
		}
	}
	return r
}

// model is a database that cascades as InnoDB does, and logs only the rows that a statement names.
type model struct {
	tables []*modelTable
	// keys are in the order in which it takes them, which its tables do not tell.
	keys     []schema.ForeignKey
	at       position
	sequence int64
	cascaded int
}

func newModel(tables int) *model {
	m := &model{}
	for i := range tables {
		t := &schema.Table{Name: schema.Name{Database: "d", Table: fmt.Sprint("t", i)}, Key: []string{"id"}, HasPrimaryKey: true}
		for _, name := range columnNames {
			t.Columns = append(t.Columns, schema.Column{Name: name, Type: schema.Long.Type()})
		}
		t.Columns[place("s")].Type = schema.String.Type()
		m.tables = append(m.tables, &modelTable{Table: t})
	}
	return m
}

// addKey takes the columns as comma lists.
func (m *model) addKey(child int, columns string, parent int, referenced string, onDelete, onUpdate schema.ReferentialAction) {
	key := schema.ForeignKey{
		Name: fmt.Sprint("fk", len(m.keys)), Child: m.tables[child].Name, Parent: m.tables[parent].Name,
		Columns: strings.Split(columns, ","), Referenced: strings.Split(referenced, ","), OnDelete: onDelete, OnUpdate: onUpdate,
	}
	key.Collations = make([]schema.Collation, len(key.Columns))
	if i := slices.Index(key.Columns, "s"); i >= 0 {
		key.Collations[i] = schema.IgnoringCase
	}
	m.keys = append(m.keys, key)
	for _, t := range m.tables {
		t.ForeignKeys = nil
		for pending := []schema.Name{t.Name}; len(pending) > 0; pending = pending[1:] {
			for _, key := range m.keys {
				if key.Child == pending[0] && !slices.ContainsFunc(t.ForeignKeys, func(k schema.ForeignKey) bool { return k.Name == key.Name }) {
					t.ForeignKeys, pending = append(t.ForeignKeys, key), append(pending, key.Parent)
				}
			}
		}
	}
}

func (m *model) table(name schema.Name) *modelTable {
	return m.tables[slices.IndexFunc(m.tables, func(t *modelTable) bool { return t.Name == name })]
}

var errRefused = errors.New("the server would refuse the statement")

// change deletes a row, or gives it new values, and cascades. updating has the tables that the cascade is updating.
func (m *model) change(t *modelTable, r, next *values, updating []*modelTable) error {
	old := *r
	if next == nil {
		t.rows = slices.DeleteFunc(t.rows, func(other *values) bool { return other == r })
	} else {
		taken := slices.ContainsFunc(t.rows, func(other *values) bool { return other != r && other[0] == next[0] })
		if slices.Contains(updating, t) || t.Key != nil && (taken || next[0] == "") {
			return errRefused
		}
		*r, updating = *next, append(slices.Clip(updating), t)
	}
	for _, key := range m.keys {
		action := actionOf(key, next == nil)
		isChanged := func(column string) bool { return next == nil || old[place(column)] != next[place(column)] }
		if key.Parent != t.Name || action == schema.NoAction || !slices.ContainsFunc(key.Referenced, isChanged) {
			continue
		}
		child := m.table(key.Child)
		for _, c := range slices.Clone(child.rows) {
			if !slices.Contains(child.rows, c) || !refers(key, *c, old) {
				continue
			}
			m.cascaded++
			if err := m.change(child, c, afterAction(key, action, *c, old, next), updating); err != nil {
				return err
			}
		}
	}
	return nil
}

func refers(key schema.ForeignKey, child, parent values) bool {
	for i, column := range key.Columns {
		if value := child[place(column)]; value == "" || !strings.EqualFold(value, parent[place(key.Referenced[i])]) {
			return false
		}
	}
	return true
}

func afterAction(key schema.ForeignKey, action schema.ReferentialAction, child, old values, next *values) *values {
	if action == schema.Cascade && next == nil {
		return nil
	}
	for i, column := range key.Columns {
		if from := place(key.Referenced[i]); action == schema.SetNull {
			child[place(column)] = ""
		} else if next[from] != old[from] {
			child[place(column)] = next[from]
		}
	}
	return &child
}

// logged is what the log has of a transaction.
type logged struct {
	changes []cdc.Changes
	parents []cdc.ParentChanges
}

// write is a transaction that inserts next if r is nil, deletes r if next is nil, and otherwise updates r.
func (m *model) write(t *modelTable, r, next *values) (log logged) {
	var rows []values
	var ops []cdc.Op
	switch {
	case r == nil && t.Key != nil && (next[0] == "" || slices.ContainsFunc(t.rows, func(other *values) bool { return other[0] == next[0] })):
		return log
	case r == nil:
		rows, ops, t.rows = []values{*next}, []cdc.Op{cdc.Insert}, append(t.rows, next)
	case next == nil:
		rows, ops = []values{*r}, []cdc.Op{cdc.Delete}
	case t.Key == nil || r[0] != next[0]:
		rows, ops = []values{*r, *next}, []cdc.Op{cdc.KeyChangeBefore, cdc.Update}
	default:
		rows, ops = []values{*r, *next}, []cdc.Op{cdc.UpdateBefore, cdc.Update}
	}
	if r != nil && !m.changeOrUndo(t, r, next) {
		return log
	}
	m.at++
	m.sequence += 2
	n := len(ops)
	log.changes = []cdc.Changes{{
		Table: t.Name, Rows: t.batch(rows), Ops: ops, Times: make([]int64, n),
		Commits: slices.Repeat([]cdc.Position{m.at}, n), Sequence: slices.Repeat([]int64{m.sequence}, n),
	}}
	if t.ForeignKeys == nil {
		log.changes[0].Sequence = nil
	}
	if r != nil {
		log.parents = []cdc.ParentChanges{{
			Table: t.Name, Columns: columnNames, Old: t.batch(rows[:1]).Columns(), New: t.batch(rows[n-1:]).Columns(), Deleted: []bool{next == nil},
			Sequence: []int64{m.sequence + 1}, Times: []int64{0}, Commits: []cdc.Position{m.at},
		}}
	}
	return log
}

func (m *model) changeOrUndo(t *modelTable, r, next *values) bool {
	before, cascaded := map[*modelTable][]values{}, m.cascaded
	for _, t := range m.tables {
		before[t] = t.contents()
	}
	if m.change(t, r, next, nil) == nil {
		return true
	}
	m.cascaded = cascaded
	for t, rows := range maps.All(before) {
		t.rows = nil
		for _, r := range rows {
			t.rows = append(t.rows, &r)
		}
	}
	return false
}

// writeAtRandom keeps to so few values that most rows have parents, and some several.
func (m *model) writeAtRandom(random *rand.Rand) logged {
	value := func(column int) string {
		switch {
		case random.IntN(12) == 0:
			return ""
		case columnNames[column] == "s":
			return []string{"a", "A", "b", "B", "c", "d"}[random.IntN(6)]
		}
		return strconv.Itoa(random.IntN(10))
	}
	t, kind := m.tables[random.IntN(len(m.tables))], random.IntN(10)
	var next values
	if kind < 6 || len(t.rows) == 0 {
		for column := range next {
			next[column] = value(column)
		}
		if t.Key == nil && len(t.rows) > 0 && kind < 2 {
			next = *t.rows[random.IntN(len(t.rows))]
		}
		return m.write(t, nil, &next)
	}
	r := t.rows[random.IntN(len(t.rows))]
	if kind < 7 {
		return m.write(t, r, nil)
	}
	next = *r
	for range 1 + random.IntN(2) {
		column := random.IntN(len(next))
		next[column] = value(column)
	}
	return m.write(t, r, &next)
}

// view shows the model as it is now, and tells read of the columns that each read asks for.
func (m *model) view(read func(table schema.Name, columns []string)) cdc.View {
	tables := map[schema.Name][]values{}
	for _, t := range m.tables {
		tables[t.Name] = t.contents()
	}
	return cdc.View{Window: cdc.Window{Low: m.at, High: m.at}, Read: func(_ context.Context, table cdc.Table, columns []bool, emit func(schema.Rows) error) error {
		t := table.(*modelTable)
		read(t.Name, marked(t.Table, columns))
		for rows := range slices.Chunk(slices.Clone(tables[t.Name]), 7) {
			for i := range rows {
				for column, isRead := range columns {
					if !isRead {
						rows[i][column] = ""
					}
				}
			}
			if err := emit(t.batch(rows)); err != nil {
				return err
			}
		}
		return nil
	}}
}

func (m *model) String() string {
	var text strings.Builder
	for _, key := range m.keys {
		fmt.Fprintf(&text, "%s%v -> %s%v %s; ", key.Child.Table, key.Columns, key.Parent.Table, key.Referenced, key)
	}
	return text.String()
}
