package integration

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// filterBench is some model tables with their lake, and the five readers.
type filterBench struct {
	*origin
	t       *testing.T
	version string
	readers []filterReader
	flags   []string
}

func newFilterBench(t *testing.T, source, version string) *filterBench {
	t.Helper()
	b := &filterBench{t: t, version: version, flags: []string{"--table_conf", "format-version=" + version, "--table_conf", "write-only=true"}}
	if source == "postgres" {
		b.origin = newPostgres(t, use(t, debianPostgreSQL)).origin
	} else {
		b.origin = mysqlOrigin(t)
	}
	b.readers = filterReadersOf(t, b.fixture)
	return b
}

func (b *filterBench) create(name string, columns ...*modelColumn) *modelTable {
	m := &modelTable{origin: b.origin, name: name, columns: columns}
	b.flags = append(b.flags, m.create()...)
	return m
}

// check has each reader run each filter, and none.
func (b *filterBench) check(stage string, m *modelTable, filters ...filter) {
	var readers sync.WaitGroup
	for _, r := range b.readers {
		if r.name != "Trino" || b.version == "2" { // Trino 434 has no format version 3
			readers.Go(func() { b.checkReader(r, stage, m, append([]filter{{}}, filters...)) })
		}
	}
	readers.Wait()
}

func (b *filterBench) checkReader(r filterReader, stage string, m *modelTable, filters []filter) {
	read, err := r.open(m.name)
	if !assert.NoError(b.t, err, "%s, %s: %s", r.name, stage, m) {
		return
	}
	for _, f := range filters {
		if slices.ContainsFunc(readerFaults, func(fault readerFault) bool { return fault.reader == r.name && fault.appliesTo(m, f) }) {
			continue
		}
		if !assert.NoError(b.t, r.compare(read, m, f), "%s, %s: %s WHERE %s", r.name, stage, m, f) {
			return
		}
	}
}

// randomColumns returns five, of which up to two are partition keys.
func randomColumns(random *rand.Rand) (columns []*modelColumn) {
	keys := random.IntN(3)
	for i, place := range random.Perm(len(valueTypes))[:5] {
		c := &modelColumn{name: fmt.Sprint(anyOf(random, []string{"c", "c", "c", "a.b", "é "}), i), valueType: valueTypes[place]}
		// Only one partition key may be a decimal.
		if i < keys && (c.kind != "decimal" || i == 0 || columns[0].kind != "decimal") {
			c.transform = anyOf(random, c.transforms())
		}
		columns = append(columns, c)
	}
	return columns
}

// randomFilters returns one for each column, more for those that are partition keys or promoted, and one on two columns.
func randomFilters(random *rand.Rand, m *modelTable) (filters []filter) {
	for place, c := range m.columns {
		filters = append(filters, m.randomFilter(random, place))
		if c.transform != "" || c.was.kind != "" {
			filters = append(filters, m.randomFilter(random, place))
		}
	}
	first, second := m.randomFilter(random, random.IntN(len(m.columns))), m.randomFilter(random, random.IntN(len(m.columns)))
	return append(filters, filter{conditions: slices.Concat(first.conditions, second.conditions), isOr: random.IntN(2) == 0})
}

func TestInteropFilteredReadsEqualTheModel(t *testing.T) {
	t.Parallel()
	for stream, c := range []struct{ source, version string }{{"mysql", "2"}, {"mysql", "3"}, {"postgres", "2"}, {"postgres", "3"}} {
		t.Run(c.source+"-v"+c.version, func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(*seed, uint64(stream)))
			b := newFilterBench(t, c.source, c.version)
			tables := make([]*modelTable, 3)
			if *full {
				tables = make([]*modelTable, 20)
			}
			for i := range tables {
				tables[i] = b.create(fmt.Sprint("t", i), randomColumns(random)...)
			}
			writeRounds := func(rounds int) {
				for range rounds {
					for _, m := range tables {
						m.insertRandom(random)
						m.changeRandom(random)
					}
					b.sync(b.flags...)
				}
			}
			check := func(stage string) {
				verified := b.verify(b.flags...)
				verified.ends()
				assert.Zero(t, verified.cmd.ProcessState.ExitCode(), "%s: %s%s%s", stage, &verified.stdout, &verified.stderr, tables)
				for _, m := range tables {
					b.check(stage, m, randomFilters(random, m)...)
				}
			}

			writeRounds(3)
			for _, m := range tables {
				for _, column := range m.columns {
					// The promotion of a partition key takes a new copy, which leaves no old files to read.
					if column.promotions() != nil && random.IntN(4) > 0 && (column.transform == "" || random.IntN(3) == 0) {
						m.promote(column, anyOf(random, column.promotions()))
					}
				}
			}
			writeRounds(2)
			check("with deletes and promotions")
			b.act("compact_database", "--compact_strategy", "full").exits(0)
			writeRounds(1)
			check("after compaction")
		})
	}
}

// Each of these once misled a reader.
func TestInteropFilteredReadsOfKnownCases(t *testing.T) {
	t.Parallel()
	b := newFilterBench(t, "mysql", "2")
	text, bytes, double := valueType{kind: "string"}, valueType{kind: "binary"}, valueType{kind: "double"}
	rowsOf := func(values ...cell) (rows [][]cell) {
		for _, value := range values {
			rows = append(rows, []cell{value})
		}
		return rows
	}

	emptyText := b.create("empty_text", &modelColumn{name: "k", valueType: text, transform: "%s"})
	emptyText.insert(rowsOf("US", "DE", "", "US", nil)...)
	emptyBytes := b.create("empty_bytes", &modelColumn{name: "k", valueType: bytes, transform: "%s"})
	emptyBytes.insert(rowsOf("\x01", "", "", nil)...)
	dotted := b.create("dotted", &modelColumn{name: "a.b", valueType: valueType{kind: "long"}})
	dotted.insert(rowsOf(int64(1), int64(2))...)
	whole := b.create("whole", &modelColumn{name: "k", valueType: valueType{"decimal", 18, 0}, transform: "%s"})
	whole.insert(rowsOf(big.NewInt(1), big.NewInt(2))...)
	zeros := b.create("zeros", &modelColumn{name: "x", valueType: double})
	zeros.insert(rowsOf(slices.Repeat([]cell{negativeZero}, 20)...)...)
	promoted := b.create("promoted", &modelColumn{name: "f", valueType: valueType{kind: "float"}},
		&modelColumn{name: "d", valueType: valueType{"decimal", 9, 2}}, &modelColumn{name: "i", valueType: valueType{kind: "int"}})
	promoted.insert([]cell{float64(float32(0.1)), big.NewInt(100), int64(1)}, []cell{2.5, big.NewInt(200), int64(2)}, []cell{3.0, nil, nil})
	b.flags = append(b.flags, "--table_conf", "file.compression=lz4")
	b.sync(b.flags...)

	emptyText.delete(1)
	emptyBytes.delete(2)
	promoted.promote(promoted.columns[0], double)
	promoted.promote(promoted.columns[1], valueType{"decimal", 20, 2})
	promoted.promote(promoted.columns[2], valueType{kind: "long"})
	dotted.insert(rowsOf(int64(10))...)
	assert.Zero(t, b.sync(append(b.flags, "--output", "json")...).summary().CopiedRows)

	const stage = "as lz4"
	b.check(stage, emptyText, emptyText.where(0, "=", "US"), emptyText.where(0, "=", ""), emptyText.where(0, "IS NULL"))
	b.check(stage, emptyBytes, emptyBytes.where(0, "=", "\x01"), emptyBytes.where(0, "=", ""), emptyBytes.where(0, "IS NULL"))
	b.check(stage, dotted, dotted.where(0, ">", int64(1)))
	b.check(stage, whole, whole.where(0, "=", big.NewInt(2)))
	b.check(stage, zeros, zeros.where(0, "=", 0.0), zeros.where(0, ">=", 0.0))
	b.check(stage, promoted, promoted.where(0, ">", 2.0), promoted.where(0, ">", 0.1), promoted.where(1, ">", big.NewInt(100)), promoted.where(2, "<", int64(1<<40)))

	pruned, err := b.scan("dotted", rig.Scan{Mode: rig.IDs, Predicate: dotted.where(0, ">", int64(5)).predicate()})
	require.NoError(t, err)
	assert.Len(t, pruned.Files, 1, "the bounds of a.b rule out the other file")
}

// The promotion of a partition key takes a new copy, under the same partition spec.
func TestInteropFilteredReadsAfterAPartitionKeyIsPromoted(t *testing.T) {
	t.Parallel()
	b := newFilterBench(t, "mysql", "2")
	short, middle, long := valueType{"decimal", 9, 2}, valueType{"decimal", 15, 2}, valueType{"decimal", 38, 2}
	cases := []struct {
		from, to  valueType
		transform string
	}{
		{short, middle, "%s"}, {short, long, "bucket(3,%s)"}, {valueType{kind: "int"}, valueType{kind: "long"}, "truncate(1,%s)"},
		{valueType{kind: "float"}, valueType{kind: "double"}, "%s"},
	}
	var tables []*modelTable
	for i, c := range cases {
		m := b.create(fmt.Sprint("t", i), &modelColumn{name: "k", valueType: c.from, transform: c.transform})
		m.insert(c.from.edges("mysql")[:1], c.from.edges("mysql")[1:2])
		tables = append(tables, m)
	}
	b.sync(b.flags...)
	for i, m := range tables {
		m.promote(m.columns[0], cases[i].to)
		m.insert(cases[i].to.edges("mysql")[:1])
	}
	b.sync(b.flags...)
	for _, m := range tables {
		b.check("promoted", m, m.where(0, "=", m.rows[3][0]), m.where(0, ">", m.rows[1][0]))
	}
}
