package schema

import (
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var ruledTable = &Table{Name: Name{Database: "db", Table: "t"}, Key: []string{"id"}, Columns: []Column{
	{Name: "id", Type: Long.Type()}, {Name: "amount", Type: DecimalType(38, 20)}, {Name: "no amount", Type: DecimalType(5, 2)},
	{Name: "ratio", Type: Float.Type()}, {Name: "name", Type: String.Type()}, {Name: "note", Type: String.Type()}, {Name: "count", Type: Int.Type()},
	{Name: "day", Type: Date.Type()}, {Name: "seen", Type: Instant.Type()}, {Name: "tags", Type: StringList.Type()}, {Name: "raw", Type: Binary.Type()},
}}

func ruledRow(t *testing.T) Rows {
	t.Helper()
	const row = `[{"id": 9007199254740993, "amount": "0.3", "ratio": 0.1, "name": "a<b", "day": "2031-05-09", "seen": 1500000, "tags": ["x"], "raw": "/w=="}]`
	rows, _, err := array.RecordFromJSON(memory.DefaultAllocator, ruledTable.Arrow(), strings.NewReader(row))
	require.NoError(t, err)
	return Rows{RecordBatch: rows}
}

func TestRules(t *testing.T) {
	const passes, fails = "", "fails"
	for text, want := range map[string]string{ // or a part of the reason, or of the error at the start
		"t=amount > 0 && day != nil":                        passes,
		"t=amount == 0.1 + 0.2 && amount * 3 == 0.9":        passes,
		"t=amount / 7 * 7 == amount && amount - .2 == 1e-1": passes,
		"t=amount < 0.30000000000000000001":                 passes,
		"t=amount >= 0.30000000000000000001":                fails,
		"t=-amount in [1, -0.3] && amount not in 1..3":      passes,
		"t=0 < abs(-amount) <= 0.3":                         passes,
		"t=amount == ratio * 3":                             passes,
		"t=ratio == 0.1 && id == 9007199254740993":          passes,
		"t=round(float(amount)) == 0":                       passes,
		`t=($env["no amount"] ?? 0.3) == amount`:            passes,
		`t=$env["no amount"] == nil`:                        passes,
		`t=$env["no amount"] > 0`:                           "an operand is NULL",
		"t=amount / 0 > 1":                                  "division by zero",
		"t=note != 'x' && count != 1 && note == nil":        passes,
		"t=count > 0":                                    "cannot evaluate count > 0",
		"t=name matches '^a' && 'x' in tags":             passes,
		"t=len(name) > 3":                                fails,
		"t=day > date('2031-01-01') && seen.Unix() == 1": passes,
		"(?=t).=false":                                   fails,
		`db\.t=false`:                                    fails,
		"other=false":                                    passes,

		"t=note in ['', 'x']":         fails,
		"t=let least = 1; id > least": passes,

		"t=let id = 1; id > 0":       "would hide the column",
		"t=day > date('2031-13-01')": "invalid date",
		"t=amont > 0":                "unknown name amont",
		"t=name > 0":                 "mismatched types",
		"t=amount":                   "expected bool",
		"t=round(amount) > 0":        "make it a float",
		"t=seen < now()":             "at each reading",
		"t=amount >":                 "cannot read the expression",
		"amount >= 0":                "TABLES=EXPRESSION",
		"amount == 0":                "TABLES=EXPRESSION",
	} {
		var projection *Projection
		rule, err := ParseRule(text)
		if err == nil {
			shape := Shape{Rules: []Rule{rule}, Zone: time.UTC}
			design, _ := shape.Design([]Shard{{Table: ruledTable}})
			projection, err = shape.Project(Shard{Table: ruledTable}, design.Layout)
		}
		if err != nil {
			assert.True(t, want != passes && strings.Contains(err.Error(), want), "%s: %v", text, err)
			continue
		}
		projected, err := projection.Apply(ruledRow(t), nil, nil)
		require.NoError(t, err)
		got := projected.Rejects[0].Reason
		assert.True(t, strings.Contains(got, want) && (got == "") == (want == passes), "%s: %q", text, got)
	}
}

func TestDocument(t *testing.T) {
	rows := ruledRow(t)
	rows.ConversionErrors = []ConversionError{{Column: 6, Value: "99"}}
	assert.Equal(t, `{"id":9007199254740993,"amount":"0.30000000000000000000","no amount":null,"ratio":0.1,"name":"a<b","note":null,"count":"99",`+
		`"day":"2031-05-09","seen":"1970-01-01T00:00:01.5Z","tags":["x"],"raw":"/w=="}`, ruledTable.Document(rows, 0))
}
