package kafka

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/cdc"
	"lakesync/cdc/kafka/formats"
	"lakesync/schema"
)

// spellAll takes messages through a log, and spells each row that enters or leaves a table, and then any error.
func spellAll(t *testing.T, cfg Config, messages ...string) string {
	t.Helper()
	var texts [][]byte
	for _, message := range messages {
		texts = append(texts, []byte(message))
	}
	changes, _, err := readAll(t, cfg, texts)
	var lines []string
	for _, c := range changes {
		require.Empty(t, c.Rows.ConversionErrors)
		for row, op := range c.Ops {
			if op != cdc.UpdateBefore {
				lines = append(lines, fmt.Sprint(map[bool]string{false: "+", true: "-"}[op.IsOld()], c.Table, " ", spellRow(c, row)))
			}
		}
	}
	if err != nil {
		lines = append(lines, err.Error())
	}
	return strings.Join(lines, "; ")
}

func oneTable(format formats.Format) Config {
	return Config{Config: formats.Config{Format: format}, Unnamed: true, Naming: schema.Naming{Single: "t"}}
}

func TestUnwrappedRows(t *testing.T) {
	routed := func(table string) string {
		return `{"id":1,"__dbz__physicalTableIdentifier":"cdc.zoo.` + table + `"} => `
	}
	for want, messages := range map[string][]string{
		"+pet 1|a; -pet 1|NULL":                  {`{"id":1} => {"id":1,"payload":"a"}`, `{"id":1} => `},
		"+pet 1|NULL":                            {`{"id":1} => {"id":1,"payload":null}`},
		"+pet 1|a; -pet 1|a":                     {`{"id":1} => {"id":1,"v":"a","__deleted":"false"}`, `{"id":1} => {"id":1,"v":"a","__deleted":"true"}`, `{"id":1} => `},
		"+zoo.s.t 1|a; +zoo.s.t 1|kept":          {`{"id":1} => {"id":1,"v":"a","__db":"zoo","__schema":"s","__table":"t"}`, `{"id":1} => {"id":1,"v":"__debezium_unavailable_value","__op":"u","__db":"zoo","__schema":"s","__table":"t"}`},
		"+zoo.a 1; +zoo.b 1; -zoo.a 1":           {routed("a") + `{"id":1}`, routed("b") + `{"id":1}`, routed("a"), routed("c")},
		"+pet 7":                                 {`{"schema":{"name":"cdc.zoo.pet.Value","fields":[{"field":"v","type":"int32"}]},"payload":{"v":7}}`},
		"":                                       {`{"id":"7"} => {"id":"7","status":"END","event_count":1,"data_collections":[]}`, `{"databaseName":"zoo"} => {"databaseName":"zoo","ddl":"","source":{}}`},
		"has no op":                              {maxwellInsert(`{"database":"zoo","table":"pet","pk.id":1}`)},
		"from which of the topic's tables it de": {`{"id":1} => {"id":1,"__table":"a"}`, `{"id":1} => {"id":1,"__table":"b"}`, `{"id":1} => `},
	} {
		got := spellAll(t, oneTable("debezium-json"), messages...)
		if want == "" || want[0] == '+' {
			assert.Equal(t, want, got)
		} else {
			assert.Contains(t, got, want)
		}
	}
}

func maxwellInsert(key string) string {
	return key + ` => {"database":"zoo","table":"pet","type":"insert","data":{"ID":1,"n":2}}`
}

func TestMaxwellsKeys(t *testing.T) {
	for key, deleted := range map[string]string{
		`{"database":"zoo","table":"pet","pk.id":1}`:             "; -zoo.pet 1|NULL",
		`["zoo","pet",[{"id":1},{"n":2}]]`:                       "; -zoo.pet 1|2",
		`{"database":"zoo","table":"pet","pk.id":1,"pk.gone":3}`: "",
		`{"database":"zoo","table":"pet","_uuid":"x"}`:           "",
	} {
		assert.Equal(t, "+zoo.pet 1|2"+deleted, spellAll(t, oneTable("maxwell-json"), maxwellInsert(key), key+" => "), key)
	}
}

func TestRenamesThatWouldLeaveATargetWrong(t *testing.T) {
	insert := func(table string) string {
		return fmt.Sprintf(`{"database":"zoo","table":%q,"type":"INSERT","pkNames":["id"],"data":[{"id":1,"pin":2}]}`, table)
	}
	pattern := func(text string) *schema.Pattern {
		p, err := schema.ParsePattern("--option", text)
		require.NoError(t, err)
		return p
	}
	cfg := oneTable("canal-json")
	cfg.Selection.Tables.Exclude, cfg.ExcludeColumns = pattern("hidden"), pattern(`(a|b|c)\.pin`)
	for statement, refusal := range map[string]string{
		"a TO c, b TO a, c TO b": "rows under both names",
		"hidden TO c":            "none of its rows under the old name",
		"unmet TO a":             "none of its rows under the old name",
		"a TO d":                 "--excluding_columns",
		"unmet TO c":             "",
		"a TO hidden":            "",
	} {
		got := spellAll(t, cfg, insert("a"), insert("b"), `{"database":"zoo","isDdl":true,"sql":"RENAME TABLE `+statement+`"}`)
		assert.Contains(t, got, refusal, statement)
		assert.Equal(t, refusal != "", strings.Contains(got, "is renamed to"), got)
	}
}

func TestValuesThatTheirDeclarationLeavesOpen(t *testing.T) {
	aliyun := func(value string) string {
		return `{"schema":{"dataColumn":[{"name":"v","type":"DATE"}]},"payload":{"op":"INSERT","after":{"dataColumn":{"v":` + value + `}}}}`
	}
	assert.Equal(t, "+pet NULL; +pet 2024-11-15T08:58:34Z", spellAll(t, oneTable("aliyun-json"), aliyun("null"), aliyun("1731661114000")))
	assert.Equal(t, "+pet 2024-11-15", spellAll(t, oneTable("aliyun-json"), aliyun(`"2024-11-15"`)))

	tinyInt := func(value string) string {
		return withSchema(value, `"type":"int16","parameters":{"__debezium.source.column.type":"TINYINT","__debezium.source.column.length":"1"}`)
	}
	assert.Equal(t, "-zoo.pet 2|NULL; +zoo.pet 1|true; -zoo.pet 2|NULL; +zoo.pet 1|-3; -zoo.pet 2|NULL; +zoo.pet 1|0",
		spellAll(t, oneTable("debezium-json"), tinyInt("1"), tinyInt("-3"), tinyInt("0")))
}
