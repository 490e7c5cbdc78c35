package integration

import (
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// readerFault is a kind of read that an engine gets wrong whoever wrote the table. docs/readers.md lists them.
type readerFault struct {
	reader, reason string
	// affects is asked about each condition of a filter.
	affects func(condition, filter) bool
	// affectsTable, if set in its place, is asked about each column of the table.
	affectsTable func(*modelColumn) bool
	example      faultExample
}

// faultExample is a table of one column, and a filter with one condition, or with isOr also "id = 1".
type faultExample struct {
	column   modelColumn
	values   []cell
	operator string
	operands []cell
	isOr     bool
	// metrics is the table's write.metadata.metrics.default, if it has one.
	metrics string
}

func (c condition) hasOperand(test func(cell) bool) bool {
	return slices.ContainsFunc(c.operands, test)
}

func (c *modelColumn) isIdentityKey() bool { return c.transform == "%s" }

func (c *modelColumn) isKeyByTime() bool {
	return slices.Contains([]string{"year(%s)", "month(%s)", "day(%s)", "hour(%s)"}, c.transform)
}

func (c *modelColumn) isTruncatedDecimal() bool {
	return c.kind == "decimal" && strings.HasPrefix(c.transform, "truncate")
}

func isZero(c cell) bool { return c == 0.0 }

func isInfinite(c cell) bool { return c == math.Inf(1) || c == math.Inf(-1) }

func columnOf(kind, transform string) modelColumn {
	c := modelColumn{name: "c", valueType: valueType{kind: kind}, transform: transform}
	if kind == "decimal" {
		c.precision, c.scale = 30, 2
	}
	return c
}

var (
	negativeZero  = math.Copysign(0, -1)
	lastTimestamp = microseconds("9999-12-31 23:59:59.999999")
	beforeEpoch   = microseconds("1969-12-31 23:00:00")
	someDecimals  = cellsOf(big.NewInt(-1), big.NewInt(128))

	zeroInList = func(c condition, _ filter) bool { return c.operator == "IN" && c.hasOperand(isZero) }
	zeroOnKey  = func(c condition, _ filter) bool { return c.isIdentityKey() && c.hasOperand(isZero) }
)

func aboveInfinityOnKey(c condition, _ filter) bool {
	return c.isIdentityKey() && c.operator == ">" && c.operands[0] == math.Inf(1)
}

var nanAboveInfinity = faultExample{column: columnOf("double", "%s"), values: cellsOf(math.NaN(), 3), operator: ">", operands: cellsOf(math.Inf(1))}

var readerFaults = []readerFault{
	{
		reader: "PyIceberg", reason: "IN tells -0.0 from 0.0", affects: zeroInList,
		example: faultExample{column: columnOf("double", ""), values: cellsOf(negativeZero, 1), operator: "IN", operands: cellsOf(0, 1.0)},
	},
	{
		reader: "PyIceberg", reason: "it reads a partition's double as a float",
		affects: func(c condition, _ filter) bool { return c.kind == "double" && c.isIdentityKey() && c.operands != nil },
		example: faultExample{column: columnOf("double", "%s"), values: cellsOf(0.1), operator: "=", operands: cellsOf(0.1)},
	},
	{
		reader: "PyIceberg", reason: "it takes infinity to be out of a float's range",
		affects: func(c condition, _ filter) bool { return c.kind == "float" && c.hasOperand(isInfinite) },
		example: faultExample{column: columnOf("float", ""), values: cellsOf(math.Inf(1)), operator: "=", operands: cellsOf(math.Inf(1))},
	},
	{
		reader: "PyIceberg", reason: "under OR it fails to order a partition's NULL",
		affects: func(c condition, f filter) bool {
			return f.isOr && c.transform != "" && strings.ContainsAny(c.operator, "<>")
		},
		example: faultExample{column: columnOf("long", "%s"), values: []cell{nil}, operator: "<", operands: cellsOf[int64](1), isOr: true},
	},
	{
		reader: "PyIceberg", reason: "it steps past the first or the last time that Python has, for a partition",
		affects: func(c condition, _ filter) bool {
			if !c.isKeyByTime() || !strings.ContainsAny(c.operator, "<>") {
				return false
			}
			operand := c.text(c.operands[0])
			return strings.HasPrefix(operand, "0001-") || strings.HasPrefix(operand, "9999-")
		},
		example: faultExample{column: columnOf("timestamp", "month(%s)"), values: lastTimestamp, operator: ">", operands: lastTimestamp},
	},
	{
		reader: "DuckDB", reason: "it cannot truncate a decimal",
		affects: func(c condition, _ filter) bool { return c.isTruncatedDecimal() && c.operands != nil },
		example: faultExample{
			column: modelColumn{name: "c", valueType: valueType{"decimal", 9, 2}, transform: "truncate(10,%s)"},
			values: someDecimals, operator: "=", operands: someDecimals[:1],
		},
	},
	{
		reader: "DuckDB", reason: "it miscounts the partition of a time before 1970",
		affects: func(c condition, _ filter) bool {
			return c.isKeyByTime() && c.hasOperand(func(operand cell) bool { return operand.(int64) < 0 })
		},
		example: faultExample{column: columnOf("timestamp", "month(%s)"), values: beforeEpoch, operator: "=", operands: beforeEpoch},
	},
	{reader: "DuckDB", reason: "it skips a partition's NaN above infinity", affects: aboveInfinityOnKey, example: nanAboveInfinity},
	{reader: "Spark", reason: "it skips a partition's NaN above infinity", affects: aboveInfinityOnKey, example: nanAboveInfinity},
	{
		reader: "Spark", reason: "it tells a partition's -0.0 from 0.0", affects: zeroOnKey,
		example: faultExample{column: columnOf("double", "%s"), values: cellsOf(negativeZero, 1), operator: "=", operands: cellsOf(0.0)},
	},
	{
		reader: "Spark", reason: "under OR it fails to match a partition's NULL with a prefix",
		affects: func(c condition, f filter) bool { return f.isOr && c.transform != "" && c.operator == "starts with" },
		example: faultExample{column: columnOf("string", "truncate(10,%s)"), values: []cell{nil}, operator: "starts with", operands: cellsOf("x"), isOr: true},
	},
	{
		reader: "Trino", reason: "IN tells a float's -0.0 from 0.0",
		affects: func(c condition, f filter) bool { return c.kind == "float" && zeroInList(c, f) },
		example: faultExample{column: columnOf("float", ""), values: cellsOf(negativeZero, 1), operator: "IN", operands: cellsOf(0, 1.0)},
	},
	{
		reader: "Trino", reason: "it tells a partition's -0.0 from 0.0", affects: zeroOnKey,
		example: faultExample{column: columnOf("double", "%s"), values: cellsOf(negativeZero, 1), operator: "=", operands: cellsOf(0.0)},
	},
	{
		reader: "Trino", reason: "it sorts a partition's NaN last, unless the optional counts of NaNs are there, which mislead Spark",
		affects: func(c condition, _ filter) bool {
			return c.isFloating() && c.isIdentityKey() && strings.HasPrefix(c.operator, ">")
		},
		example: faultExample{column: columnOf("double", "%s"), values: cellsOf(math.NaN(), 3), operator: ">", operands: cellsOf(2.5), metrics: "none"},
	},
	{
		reader: "ClickHouse", reason: "IN tells -0.0 from 0.0", affects: zeroInList,
		example: faultExample{column: columnOf("double", ""), values: cellsOf(negativeZero, 1), operator: "IN", operands: cellsOf(0, 1.0)},
	},
	{
		reader: "ClickHouse", reason: "it cannot truncate a decimal", affectsTable: (*modelColumn).isTruncatedDecimal,
		example: faultExample{column: columnOf("decimal", "truncate(10,%s)"), values: someDecimals, operator: "=", operands: someDecimals[:1]},
	},
}

func (fault readerFault) appliesTo(m *modelTable, f filter) bool {
	if fault.affectsTable != nil {
		return slices.ContainsFunc(m.columns, fault.affectsTable)
	}
	return slices.ContainsFunc(f.conditions, func(c condition) bool { return fault.affects(c, f) })
}

// writeWithSpark makes the example's table with Iceberg's own library.
func (e faultExample) writeWithSpark(t *testing.T, inSpark sparkCatalog, name string) (*modelTable, filter) {
	t.Helper()
	m := &modelTable{name: name, columns: []*modelColumn{&e.column}, rows: map[int][]cell{}}
	var tuples []string
	for i, value := range e.values {
		m.rows[i+1] = []cell{value}
		tuples = append(tuples, fmt.Sprintf("(%d, %s)", i+1, sparkDialect.literals.literal(e.column.valueType, value)))
	}
	types := spellings{"": e.column.kind, "decimal": "DECIMAL($p,$s)", "timestamp": "TIMESTAMP_NTZ", "timestamptz": "TIMESTAMP"}
	create := fmt.Sprintf("CREATE TABLE %s (id INT, c %s) USING iceberg", inSpark.table("ods", name), types.spell(e.column.valueType, ""))
	if e.column.transform != "" {
		create += " PARTITIONED BY (" + fmt.Sprintf(e.column.transform, "c") + ")"
	}
	if e.metrics != "" {
		create += " TBLPROPERTIES ('write.metadata.metrics.default' = '" + e.metrics + "')"
	}
	for _, statement := range []string{create, "INSERT INTO " + inSpark.table("ods", name) + " VALUES " + strings.Join(tuples, ", ")} {
		_, err := inSpark.Query(statement)
		require.NoError(t, err, statement)
	}
	f := m.where(0, e.operator, e.operands...)
	if e.isOr {
		id := &modelColumn{name: "id", valueType: valueType{kind: "int"}}
		m.columns = append(m.columns, id)
		for number := range m.rows {
			m.rows[number] = append(m.rows[number], int64(number))
		}
		f = filter{conditions: slices.Concat(f.conditions, m.where(1, "=", int64(1)).conditions), isOr: true}
	}
	return m, f
}

// What the other tests leave out is no fault of lakesync's. If a new version of a reader fails this one, take its fault off the list.
func TestInteropReadersHaveTheirFaultsOnSparksTablesToo(t *testing.T) {
	t.Parallel()
	lake := &fixture{t: t, dir: t.TempDir(), defers: t.Cleanup}
	readers := filterReadersOf(t, lake)
	inSpark := addToSpark(t, use(t, spark), properties{"type": "hadoop", "warehouse": lake.warehouse()})
	for i, fault := range readerFaults {
		m, f := fault.example.writeWithSpark(t, inSpark, fmt.Sprint("t", i))
		require.True(t, fault.appliesTo(m, f), "%s: %s", fault.reader, fault.reason)
		r := readers[slices.IndexFunc(readers, func(r filterReader) bool { return r.name == fault.reader })]
		read, err := r.open(m.name)
		require.NoError(t, err)
		assert.Error(t, r.compare(read, m, f), "%s: %s", fault.reader, fault.reason)
	}
}
