package lakehouse

import (
	"bytes"
	"fmt"
	"io/fs"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// textRow has the values of the fields 1 to 4, as Arrow prints them. The last field is added in the course of a test.
type textRow [4]string

const null = array.NullValueStr

// anyCase is a collation.
type anyCase struct{}

func (anyCase) ID() string { return "any case" }

func (anyCase) Keys(texts *array.String) (*array.Binary, error) {
	keys := array.NewBinaryBuilder(memory.DefaultAllocator, arrow.BinaryTypes.Binary)
	for i := range texts.Len() {
		if texts.IsNull(i) {
			keys.AppendNull()
		} else {
			keys.AppendString(strings.ToLower(texts.Value(i)))
		}
	}
	return keys.NewBinaryArray(), nil
}

// rowModel is a branch, and the rows that it should have.
type rowModel struct {
	*testing.T
	random    *rand.Rand
	lake      *Lake
	target    *Table
	branch    *Branch
	rows      []textRow
	committed []textRow
}

func newRowModel(t *testing.T, stream uint64, mode schema.Mode) *rowModel {
	m := &rowModel{T: t, random: testseed.Rand(t, stream), lake: testLake(t)}
	m.lake.cfg.FormatVersion, m.lake.cfg.RowGroupBytes = 2+int(stream%2), 4<<10
	m.lake.cfg.Properties = iceberg.Properties{TriggerProperty: "3"}
	m.lake.cfg.IgnoreDeletes = stream%4 == 3 && mode == schema.Upsert
	layout := &schema.Layout{Mode: mode, Key: []string{"k"}, Fields: []schema.Field{
		{ID: 1, Name: "k", Type: schema.Long.Type(), Required: true}, {ID: 2, Name: "n", Type: schema.Int.Type()}, {ID: 3, Name: "s", Type: schema.String.Type()},
	}}
	if mode == schema.Multiset {
		layout.Key = []string{"k", "n", "s"}
	}
	if stream%3 == 1 {
		layout.Partition = []schema.Partition{{Column: "s", Transform: "truncate[1]"}}
	}
	m.target = open(t, m.lake, layout)
	m.branch = m.target.Main()
	return m
}

func (m *rowModel) fields() (ids []schema.FieldID) {
	for _, field := range m.branch.Layout().Fields {
		ids = append(ids, field.ID)
	}
	return ids
}

func (m *rowModel) someFields() []schema.FieldID {
	ids := m.fields()
	m.random.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	return ids[:1+m.random.IntN(len(ids))]
}

func (m *rowModel) randomRows(most int) []textRow {
	oneOf := func(values ...string) string { return values[m.random.IntN(len(values))] }
	rows := make([]textRow, 1+m.random.IntN(most))
	for i := range rows {
		k := m.random.IntN(300)
		if m.branch.Layout().Mode == schema.Multiset {
			k /= 60
		}
		rows[i] = textRow{strconv.Itoa(k), oneOf(null, "-1", "0", strconv.Itoa(k/30)), oneOf(null, "", "a", "A", "long enough for a hash", "LONG enough for a hash"), null}
		if len(m.fields()) == len(rows[i]) {
			rows[i][3] = oneOf(null, "7", "8")
		}
	}
	return rows
}

func (m *rowModel) columns(rows []textRow, ids []schema.FieldID) (columns []arrow.Array) {
	for _, id := range ids {
		values := array.NewBuilder(memory.DefaultAllocator, m.branch.Layout().Fields[id-1].Type.Arrow())
		for _, row := range rows {
			require.NoError(m, values.AppendValueFromString(row[id-1]))
		}
		columns = append(columns, values.NewArray())
	}
	return columns
}

// only blanks the other fields.
func (r textRow) only(ids []schema.FieldID) (part textRow) {
	for _, id := range ids {
		part[id-1] = r[id-1]
	}
	return part
}

func rowsOf(columns []arrow.Array, ids []schema.FieldID) []textRow {
	rows := make([]textRow, columns[0].Len())
	for i := range rows {
		rows[i][3] = null
		for j, id := range ids {
			rows[i][id-1] = columns[j].ValueStr(i)
		}
	}
	return rows
}

func (m *rowModel) collect(batches iter.Seq2[[]arrow.Array, error], ids []schema.FieldID) (rows []textRow) {
	for columns, err := range batches {
		require.NoError(m, err)
		rows = append(rows, rowsOf(columns, ids)...)
	}
	return rows
}

func (m *rowModel) requireSame(want, got []textRow, ids []schema.FieldID) {
	m.Helper()
	sorted := func(rows []textRow) (texts []string) {
		for _, row := range rows {
			texts = append(texts, fmt.Sprintf("%q", row.only(ids)))
		}
		slices.Sort(texts)
		return texts
	}
	require.Equal(m, sorted(want), sorted(got))
}

func (m *rowModel) apply(rows []textRow, deleted bool) {
	m.branch.Apply(m.columns(rows, m.fields()), slices.Repeat([]bool{deleted}, len(rows)), nil)
	mode := m.branch.Layout().Mode
	for _, row := range rows {
		old := slices.IndexFunc(m.rows, func(r textRow) bool { return r == row || mode == schema.Upsert && r[0] == row[0] })
		replaces := mode == schema.Upsert && !deleted
		removes := mode != schema.Append && deleted && !m.lake.cfg.IgnoreDeletes
		if old >= 0 && (replaces || removes) {
			m.rows = slices.Delete(m.rows, old, old+1)
		}
		if !deleted {
			m.rows = append(m.rows, row)
		}
	}
}

// lookUp checks a random Lookup, and at times changes the rows that it found.
func (m *rowModel) lookUp() {
	by, want, tuples := m.someFields(), m.someFields(), m.randomRows(1+m.random.IntN(2)*60)
	collated, changes := m.random.IntN(2) == 0, m.random.IntN(3) == 0
	if changes {
		want = m.fields()
	}
	var probes []Probe
	for i, values := range m.columns(tuples, by) {
		probes = append(probes, Probe{Field: by[i], Values: values})
		if by[i] == 3 && collated {
			probes[i].Collation = anyCase{}
		}
	}
	matching := func() []textRow {
		return slices.DeleteFunc(slices.Clone(m.rows), func(row textRow) bool {
			return !slices.ContainsFunc(tuples, func(tuple textRow) bool {
				return !slices.ContainsFunc(by, func(id schema.FieldID) bool {
					a, b := row[id-1], tuple[id-1]
					return a == null || a != b && (!collated || !strings.EqualFold(a, b))
				})
			})
		})
	}
	found := m.collect(m.branch.Lookup(m.Context(), probes, want), want)
	m.requireSame(matching(), found, want)
	if changes && len(found) > 0 {
		m.apply(found[:1+m.random.IntN(len(found))], m.random.IntN(2) == 0)
		m.requireSame(matching(), m.collect(m.branch.Lookup(m.Context(), probes, want), want), want)
	}
}

// reconcile makes the branch equal to another set of rows, as far as it takes deletes.
func (m *rowModel) reconcile() {
	source := slices.DeleteFunc(slices.Clone(m.rows), func(textRow) bool { return m.random.IntN(5) == 0 })
	source = append(source, m.randomRows(20)...)
	m.random.Shuffle(len(source), func(i, j int) { source[i], source[j] = source[j], source[i] })
	by, all := m.someFields(), m.fields()
	join, err := m.branch.NewAntiJoin(m.Context(), by)
	require.NoError(m, err)
	defer join.Close()

	counts := map[textRow]int{}
	for _, row := range m.rows {
		counts[row.only(by)]++
	}
	for rows := range slices.Chunk(source, 50) {
		matched, err := join.Match(m.Context(), m.columns(rows, by))
		require.NoError(m, err)
		for i, row := range rows {
			require.Equal(m, counts[row.only(by)] > 0, matched[i], "%q by %v", row, by)
			counts[row.only(by)]--
		}
	}
	var want, got []textRow
	for row, count := range counts {
		want = append(want, slices.Repeat([]textRow{row}, max(count, 0))...)
	}
	marked := m.collect(join.Unmatched(m.Context(), schema.Marks{"s": "a"}, all), all)
	for columns, err := range join.Unmatched(m.Context(), nil, all) {
		require.NoError(m, err)
		got = append(got, rowsOf(columns, all)...)
		m.apply(rowsOf(columns, all), true)
		if m.random.IntN(4) == 0 {
			require.NoError(m, m.branch.Flush(m.Context()))
		}
	}
	m.requireSame(want, got, by)
	m.requireSame(slices.DeleteFunc(got, func(row textRow) bool { return row[2] != "a" }), marked, all)
}

// evolve widens a field, and adds one, which has a value in the old rows where the format allows that.
func (m *rowModel) evolve() {
	layout := *m.branch.Layout()
	added := schema.Field{ID: 4, Name: "d", Type: schema.Long.Type()}
	if m.target.HasDefaults() {
		added.Initial = "7"
		for i := range m.rows {
			m.rows[i][3] = "7"
		}
	}
	layout.Fields = append(slices.Clone(layout.Fields), added)
	if m.random.IntN(2) == 0 {
		layout.Fields[1].Type = schema.Long.Type()
	}
	if layout.Mode == schema.Multiset {
		layout.Key = append(slices.Clone(layout.Key), added.Name)
	}
	require.NoError(m, m.branch.Evolve(m.Context(), &layout))
}

func (m *rowModel) commit() {
	commitNow(m.T, m.target)
	m.committed = slices.Clone(m.rows)
	tasks, err := m.target.Compactor.Tasks(m.Context(), false)
	require.NoError(m, err)
	for _, task := range tasks {
		require.NoError(m, task.Run(m.Context()))
	}
}

// compactAsAnotherEngine replaces the files with one that has pages of version 2, and no bounds.
func (m *rowModel) compactAsAnotherEngine() {
	if len(m.rows) == 0 {
		return
	}
	b := m.branch
	rows := array.NewTableFromRecords(b.format.arrow(), []arrow.RecordBatch{b.format.batch(m.columns(m.rows, m.fields()))})
	var content bytes.Buffer
	require.NoError(m, pqarrow.WriteTable(rows, &content, 50, parquet.NewWriterProperties(parquet.WithDataPageVersion(parquet.DataPageV2)), pqarrow.DefaultWriterProps()))
	path := fmt.Sprintf("%s/data/%d.parquet", m.target.metadata.Location(), m.random.Uint64())
	require.NoError(m, m.target.files().WriteFile(path, content.Bytes()))
	described, err := iceberg.NewDataFileBuilder(b.format.spec, iceberg.EntryContentData, path, iceberg.ParquetFile, nil, nil, nil, rows.NumRows(), int64(content.Len()))
	require.NoError(m, err)
	require.NoError(m, b.Remove(m.Context(), nil))
	b.addFile(described.Build())
	m.commit()
}

// step does something that both a table's branch and a fork take.
func (m *rowModel) step() {
	switch m.random.IntN(12) {
	case 0, 1, 2:
		m.apply(m.randomRows(60), false)
	case 3:
		m.apply(m.randomRows(20), true)
	case 4:
		require.NoError(m, m.branch.Flush(m.Context()))
	case 5:
		m.reconcile()
	default:
		m.lookUp()
	}
}

func (m *rowModel) workOnAFork() {
	fork := *m
	var err error
	fork.branch, err = m.target.Fork()
	require.NoError(m, err)
	fork.rows = slices.Clone(m.committed)
	before := filesUnder(m.T, m.lake.cfg.Catalog.Warehouse)
	for range 15 {
		fork.step()
	}
	require.NoError(m, fork.branch.Flush(m.Context()))
	require.Zero(m, fork.branch.Buffered())
	require.Equal(m, before, filesUnder(m.T, m.lake.cfg.Catalog.Warehouse))
	fork.branch.CloseFork()
	require.Empty(m, filesUnder(m.T, filepath.Join(m.lake.cfg.CacheDir, "forks")))
}

func filesUnder(t *testing.T, dir string) (files []string) {
	t.Helper()
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, path)
		}
		return err
	}))
	return files
}

func TestLookupsAntiJoinsAndForksAgreeWithAModel(t *testing.T) {
	const steps = 160
	for stream, mode := range []schema.Mode{schema.Upsert, schema.Upsert, schema.Multiset, schema.Upsert, schema.Append, schema.Multiset} {
		t.Run(fmt.Sprint(mode, stream), func(t *testing.T) {
			m := newRowModel(t, uint64(stream), mode)
			m.commit()
			for step := range steps {
				switch {
				case step == steps/2:
					m.evolve()
				case step%40 == 39:
					m.workOnAFork()
				case step%40 == 19 && stream%3 != 1:
					m.compactAsAnotherEngine()
				case m.random.IntN(12) == 0:
					m.commit()
				case m.random.IntN(25) == 0:
					m.commit()
					if m.random.IntN(2) == 0 {
						require.NoError(t, os.RemoveAll(m.lake.cfg.CacheDir))
					}
					m.lake.indexes = keyindex.NewBudget(m.random.Int64N(2)<<20, m.lake.cfg.Cache)
					m.target = open(t, m.lake, nil)
					m.branch = m.target.Main()
				default:
					m.step()
				}
			}
			m.commit()
			var stored []textRow
			require.NoError(t, open(t, m.lake, nil).Main().readMarked(t.Context(), nil, func(columns []arrow.Array) error {
				stored = append(stored, rowsOf(columns, m.fields())...)
				return nil
			}))
			m.requireSame(m.rows, stored, m.fields())
		})
	}
}

func TestProbesThatDoNotSuitTheirFieldsAreRefused(t *testing.T) {
	b, one := open(t, testLake(t), pairs()).Main(), longs([]int64{1})[0]
	for complaint, by := range map[string][]Probe{
		"no field to search by":                 nil,
		"no column has the id 9":                {{Field: 9, Values: one}},
		"values of type int32 for the column v": {{Field: 2, Values: ints([]int32{1})}},
		"a collation for the column v":          {{Field: 2, Values: one, Collation: anyCase{}}},
		"2 values for the column v":             {{Field: 1, Values: one}, {Field: 2, Values: longs([]int64{1, 2})[0]}},
	} {
		var failure error
		for _, err := range b.Lookup(t.Context(), by, []schema.FieldID{1}) {
			failure = err
		}
		require.ErrorContains(t, failure, complaint)
	}
}

func TestAForkRemovesOnlyAbandonedForks(t *testing.T) {
	target := open(t, testLake(t), pairs())
	fork := func() *forkDirectory {
		b, err := target.Fork()
		require.NoError(t, err)
		t.Cleanup(b.CloseFork)
		long := time.Now().Add(-time.Hour)
		require.NoError(t, os.Chtimes(b.table.fork.path, long, long))
		return b.table.fork
	}
	inUse, abandoned := fork(), fork()
	require.NoError(t, abandoned.lock.Close())
	fork()
	require.DirExists(t, inUse.path)
	require.NoDirExists(t, abandoned.path)
}
