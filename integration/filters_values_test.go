package integration

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
)

// A cell of the model is nil, an int64 (also for a boolean, days and microseconds),
// a float64, the *big.Int of an unscaled decimal, or a string (also for bytes).
type cell any

// valueType is an Iceberg type by its name, with a decimal's precision and scale.
type valueType struct {
	kind             string
	precision, scale int
}

func (t valueType) isFloating() bool { return t.kind == "float" || t.kind == "double" }

var valueTypes = []valueType{
	{kind: "boolean"}, {kind: "int"}, {kind: "long"}, {kind: "float"}, {kind: "double"},
	{"decimal", 9, 2}, {"decimal", 18, 0}, {"decimal", 30, 10},
	{kind: "date"}, {kind: "timestamp"}, {kind: "timestamptz"}, {kind: "string"}, {kind: "binary"},
}

// promotions returns the types that Iceberg lets a column of this one take on.
func (t valueType) promotions() (wider []valueType) {
	switch t.kind {
	case "int":
		return []valueType{{kind: "long"}}
	case "float":
		return []valueType{{kind: "double"}}
	case "decimal":
		for _, precision := range []int{15, 20, 38} { // Parquet has 4 bytes up to 9 digits, and 8 up to 18
			if precision > t.precision {
				wider = append(wider, valueType{"decimal", precision, t.scale})
			}
		}
	}
	return wider
}

// transforms returns the partition keys that suit the type, with a place for the column.
func (t valueType) transforms() []string {
	switch t.kind {
	case "boolean", "float", "double":
		return []string{"%s"}
	case "date":
		return []string{"%s", "bucket(3,%s)", "year(%s)", "month(%s)", "day(%s)"}
	case "timestamp", "timestamptz":
		return []string{"%s", "bucket(3,%s)", "year(%s)", "month(%s)", "day(%s)", "hour(%s)"}
	default:
		return []string{"%s", "bucket(3,%s)", "truncate(1,%s)", "truncate(10,%s)"}
	}
}

func cellsOf[T any](values ...T) (cells []cell) {
	for _, value := range values {
		cells = append(cells, value)
	}
	return cells
}

func microseconds(texts ...string) (cells []cell) {
	for _, text := range texts {
		cells = append(cells, must(time.Parse(time.DateTime, text)).UnixMicro())
	}
	return cells
}

// edges returns values that have misled readers, or are near those, as far as a source can hold them.
func (t valueType) edges(source string) []cell {
	var special []cell
	if source == "postgres" {
		special = cellsOf(math.NaN(), math.Inf(1), math.Inf(-1))
	}
	switch t.kind {
	case "boolean":
		return cellsOf[int64](0, 1)
	case "int":
		return cellsOf[int64](math.MinInt32, -11, -1, 0, 1, 10, 255, math.MaxInt32)
	case "long":
		return cellsOf[int64](math.MinInt64, math.MinInt32-1, -1, 0, 1, 10, math.MaxInt32+1, math.MaxInt64)
	case "float":
		return append(special, cellsOf(float64(float32(-3e38)), -1.5, negativeZero, 0, float64(float32(1e-30)), float64(float32(0.1)), 2.5, 1<<24)...)
	case "double":
		return append(special, cellsOf(-1e300, -1.5, negativeZero, 0, 1e-300, 0.1, 2.5, 1<<24+1, 1e300)...)
	case "decimal":
		greatest, _ := new(big.Int).SetString(strings.Repeat("9", t.precision), 10)
		return cellsOf(new(big.Int).Neg(greatest), big.NewInt(-129), big.NewInt(-128), big.NewInt(-1), big.NewInt(0), big.NewInt(127), big.NewInt(128), greatest)
	case "date":
		return cellsOf[int64](-719162, -141428, -366, -1, 0, 31, 19782, 2932896) // from 0001-01-01 to 9999-12-31
	case "timestamp":
		return microseconds("0001-01-01 00:00:00", "1969-12-31 23:00:00", "1969-12-31 23:59:59.999999", "1970-01-01 00:00:00",
			"2024-02-29 23:59:59.999999", "2024-03-01 00:00:00", "9999-12-31 23:59:59.999999")
	case "timestamptz":
		return microseconds("1970-01-01 00:00:01", "2024-02-29 23:59:59.999999", "2024-03-01 00:00:00", "2024-03-01 00:00:00.000001", "2038-01-19 03:14:07")
	case "string": // a bound has 16 characters, and a row group's has 4 KiB
		fifteen := strings.Repeat("m", 15)
		return cellsOf("", "", " ", "US", "a/b c", "é", "\uFFFC", "😀", fifteen+"m", fifteen+"mz", fifteen+"\uD7FFz", fifteen+"😀z",
			strings.Repeat("\U0010FFFF", 17), strings.Repeat("x", 5000))
	default:
		return cellsOf("", "", "\x00", "\x00\x00", "\x7f", "\x80", "\xff", strings.Repeat("\x01", 15)+"\xff\x01", strings.Repeat("\xff", 17), strings.Repeat("\x90", 5000))
	}
}

// compareCells takes no NULL and no NaN. The two zeros are equal.
func compareCells(a, b cell) int {
	switch a := a.(type) {
	case int64:
		return cmp.Compare(a, b.(int64))
	case float64:
		return cmp.Compare(a, b.(float64))
	case *big.Int:
		return a.Cmp(b.(*big.Int))
	default:
		return strings.Compare(a.(string), b.(string))
	}
}

func isNaNCell(c cell) bool {
	x, isFloat := c.(float64)
	return isFloat && math.IsNaN(x)
}

// text returns a value as most dialects have it between their quotes.
func (t valueType) text(c cell) string {
	switch t.kind {
	case "boolean":
		return strconv.FormatBool(c == int64(1))
	case "float", "double":
		return strings.NewReplacer("+Inf", "Infinity", "-Inf", "-Infinity").Replace(strconv.FormatFloat(c.(float64), 'e', -1, 64))
	case "decimal":
		return new(big.Rat).SetFrac(c.(*big.Int), new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(t.scale)), nil)).FloatString(t.scale)
	case "date":
		return time.Unix(c.(int64)*86400, 0).UTC().Format(time.DateOnly)
	case "timestamp", "timestamptz":
		return time.UnixMicro(c.(int64)).UTC().Format(time.DateTime + ".000000")
	case "binary":
		return hex.EncodeToString([]byte(c.(string)))
	default:
		return fmt.Sprint(c)
	}
}

// spellings has a template for each kind of type, or under "" for the others.
// In one, $v stands for a value's text, and $p and $s for a precision and a scale.
type spellings map[string]string

func (s spellings) spell(t valueType, text string) string {
	return strings.NewReplacer("$v", text, "$p", strconv.Itoa(t.precision), "$s", strconv.Itoa(t.scale)).Replace(cmp.Or(s[t.kind], s[""]))
}

func (s spellings) literal(t valueType, c cell) string {
	if c == nil {
		return "NULL"
	}
	return s.spell(t, t.text(c))
}

// sourceDialects say how each source declares and writes the types.
var sourceDialects = map[string]struct {
	quote           string
	types, literals spellings
}{
	"mysql": {
		quote: "`",
		types: spellings{
			"boolean": "BOOL", "int": "INT", "long": "BIGINT", "float": "FLOAT", "double": "DOUBLE", "decimal": "DECIMAL($p,$s)", "date": "DATE",
			"timestamp": "DATETIME(6)", "timestamptz": "TIMESTAMP(6) NULL", "string": "TEXT", "binary": "BLOB",
		},
		literals: spellings{"": "$v", "date": "'$v'", "timestamp": "'$v'", "timestamptz": "'$v+00:00'", "string": "'$v'", "binary": "X'$v'"},
	},
	"postgres": {
		quote: `"`,
		types: spellings{
			"boolean": "boolean", "int": "int", "long": "bigint", "float": "real", "double": "double precision", "decimal": "numeric($p,$s)", "date": "date",
			"timestamp": "timestamp", "timestamptz": "timestamptz", "string": "text", "binary": "bytea",
		},
		literals: spellings{"": "'$v'", "timestamptz": "'$v+00'", "binary": `'\x$v'`},
	},
}
