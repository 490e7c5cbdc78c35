package integration

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"lakesync/integration/rig"
)

var (
	trino      = service(rig.StartTrino)
	clickHouse = service(func() (*rig.ClickHouse, error) {
		return rig.StartClickHouse(must(filepath.Abs("reader/clickhouse.py")))
	})
)

// filterReader is an engine that reads the local warehouse.
type filterReader struct {
	name         string
	nanSortsLast bool
	// open returns a way to read the ids of a target as it now is.
	open func(target string) (func(filter) (*rig.Table, error), error)
}

// sqlDialect spells filters.
type sqlDialect struct {
	quote, isNaN string
	literals     spellings
}

func (d sqlDialect) where(f filter) string {
	var parts []string
	for _, c := range f.conditions {
		column := d.quote + c.name + d.quote
		var literals []string
		for _, operand := range c.operands {
			literals = append(literals, d.literals.literal(c.valueType, operand))
		}
		switch c.operator {
		case "is NaN":
			parts = append(parts, d.isNaN+"("+column+")")
		case "starts with":
			parts = append(parts, fmt.Sprintf("%s LIKE '%s%%'", column, c.operands[0]))
		case "IN":
			parts = append(parts, column+" IN ("+strings.Join(literals, ", ")+")")
		default:
			parts = append(parts, column+" "+c.operator+" "+strings.Join(literals, ""))
		}
	}
	if f.isOr {
		return strings.Join(parts, " OR ")
	}
	return strings.Join(append(parts, "true"), " AND ")
}

func (f filter) String() string { return fmt.Sprintf("%.300s", duckDBDialect.where(f)) }

// Each literal has its column's type, so that no engine casts the column, and then skips nothing.
var (
	duckDBDialect = sqlDialect{quote: `"`, isNaN: "isnan", literals: spellings{
		"": "'$v'", "decimal": "'$v'::DECIMAL($p,$s)", "timestamptz": "'$v+00'", "binary": "unhex('$v')",
	}}
	sparkDialect = sqlDialect{quote: "`", isNaN: "isnan", literals: spellings{
		"": "$v", "float": "CAST('$v' AS FLOAT)", "double": "CAST('$v' AS DOUBLE)", "decimal": "CAST('$v' AS DECIMAL($p,$s))", "date": "DATE '$v'",
		"timestamp": "TIMESTAMP_NTZ '$v'", "timestamptz": "TIMESTAMP '$vZ'", "string": "'$v'", "binary": "X'$v'",
	}}
	trinoDialect = sqlDialect{quote: `"`, isNaN: "is_nan", literals: spellings{
		"": "$v", "float": "REAL '$v'", "double": "DOUBLE '$v'", "decimal": "CAST('$v' AS DECIMAL($p,$s))", "date": "DATE '$v'",
		"timestamp": "TIMESTAMP '$v'", "timestamptz": "TIMESTAMP '$v UTC'", "string": "'$v'", "binary": "X'$v'",
	}}
	clickHouseDialect = sqlDialect{quote: "`", isNaN: "isNaN", literals: spellings{
		"": "$v", "float": "toFloat32($v)", "double": "toFloat64($v)", "decimal": "CAST('$v' AS Decimal($p,$s))", "date": "toDate32('$v')",
		"timestamp": "toDateTime64('$v', 6)", "timestamptz": "toDateTime64('$v', 6, 'UTC')", "string": "'$v'", "binary": "unhex('$v')",
	}}
)

// predicate is a filter for PyIceberg, whose own syntax cannot say all of them.
func (f filter) predicate() *rig.Predicate {
	p := &rig.Predicate{IsOr: f.isOr, Conditions: []rig.Condition{}}
	for _, c := range f.conditions {
		operands := []string{}
		for _, operand := range c.operands {
			operands = append(operands, c.text(operand))
		}
		p.Conditions = append(p.Conditions, rig.Condition{Column: c.name, Operator: c.operator, Operands: operands})
	}
	return p
}

func filterReadersOf(t *testing.T, f *fixture) []filterReader {
	t.Helper()
	type read = func(filter) (*rig.Table, error)
	inSpark := addToSpark(t, use(t, spark), properties{"type": "hadoop", "warehouse": f.warehouse()})
	inTrino, inClickHouse := use(t, trino), use(t, clickHouse)
	return []filterReader{
		{name: "PyIceberg", open: func(target string) (read, error) {
			return func(by filter) (*rig.Table, error) {
				return f.scan(target, rig.Scan{Mode: rig.IDs, Predicate: by.predicate()})
			}, nil
		}},
		{name: "DuckDB", nanSortsLast: true, open: func(target string) (read, error) {
			return func(by filter) (*rig.Table, error) {
				return f.scan(target, rig.Scan{Mode: rig.DuckDBIDs, Filter: duckDBDialect.where(by)})
			}, nil
		}},
		{name: "Spark", nanSortsLast: true, open: func(target string) (read, error) {
			return func(by filter) (*rig.Table, error) {
				return inSpark.Query("SELECT id FROM " + inSpark.table("ods", target) + " WHERE " + sparkDialect.where(by))
			}, nil
		}},
		{name: "Trino", open: func(target string) (read, error) {
			name, err := inTrino.Register(f.location(target))
			return func(by filter) (*rig.Table, error) {
				return inTrino.Query("SELECT id FROM " + name + " WHERE " + trinoDialect.where(by))
			}, err
		}},
		{name: "ClickHouse", open: func(target string) (read, error) {
			return func(by filter) (*rig.Table, error) {
				where := strings.ReplaceAll(clickHouseDialect.where(by), "Infinity", "inf")
				return inClickHouse.Query(fmt.Sprintf("SELECT id FROM icebergLocal('%s') WHERE %s", f.location(target), where))
			}, nil
		}},
	}
}

// compare fails unless a filter finds just the rows that the model says it must.
func (r filterReader) compare(read func(filter) (*rig.Table, error), m *modelTable, f filter) error {
	result, err := read(f)
	if err != nil {
		return err
	}
	var found []int
	for _, row := range result.Rows {
		found = append(found, must(strconv.Atoi(row[0])))
	}
	slices.Sort(found)
	want := m.find(f, r.nanSortsLast)
	return expect(slices.Equal(found, want), "found %d rows, and not %d: the ids %v, and not %v", len(found), len(want), found, want)
}
