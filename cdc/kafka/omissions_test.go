package kafka

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/cdc"
	"lakesync/cdc/kafka/formats"
	"lakesync/schema"
)

// lastRow takes messages through a log, and spells the last row. A value that is left out is "kept",
// or "kept?" if the row need not have existed.
func lastRow(t *testing.T, cfg formats.Config, messages ...string) string {
	t.Helper()
	var texts [][]byte
	for _, message := range messages {
		texts = append(texts, []byte(message))
	}
	changes, _, err := readAll(t, Config{Config: cfg, Unnamed: true, Shape: schema.Shape{PrimaryKey: []string{"id"}}}, texts)
	require.NoError(t, err)
	last := changes[len(changes)-1]
	require.Empty(t, last.Rows.ConversionErrors)
	return spellRow(last, len(last.Ops)-1)
}

func spellRow(c cdc.Changes, row int) string {
	var cells []string
	for _, column := range c.Rows.Columns() {
		cells = append(cells, strings.Replace(column.ValueStr(row), "(null)", "NULL", 1))
	}
	for _, omission := range c.Omissions {
		for _, place := range omission.Columns {
			if omission.Row == row && cells[place] == "NULL" {
				cells[place] = map[bool]string{false: "kept", true: "kept?"}[omission.MayBeNew]
			}
		}
	}
	return strings.Join(cells, "|")
}

func TestAbsentIsNotNull(t *testing.T) {
	envelopes := map[formats.Format]string{
		"debezium-json": `{"op":%q,"pkNames":["id"],"after":%s,"before":%s}`,
		"canal-json":    `{"type":%q,"pkNames":["id"],"data":[%s],"old":[%s]}`,
		"maxwell-json":  `{"type":%q,"primary_key_columns":["id"],"data":%s,"old":%s}`,
		"ogg-json":      `{"op_type":%q,"primary_keys":["id"],"after":%s,"before":%s}`,
		"aliyun-json":   `{"schema":{"primaryKey":["id"]},"payload":{"op":%q,"after":{"dataColumn":%s},"before":{"dataColumn":%s}}}`,
		"aws-dms-json":  `{"metadata":{"record-type":"data","operation":%q},"data":%s,"unused":%s}`,
		"json":          `%.0s%s%.0s`,
	}
	inserts := map[formats.Format]string{"debezium-json": "c", "canal-json": "INSERT", "maxwell-json": "insert", "ogg-json": "I", "aliyun-json": "INSERT", "aws-dms-json": "insert"}
	for _, c := range []struct {
		format                  formats.Format
		op, after, before, want string
		omitsNulls              *bool
	}{
		{"debezium-json", "u", `{"id":1,"a":null}`, "null", "1|NULL|kept?", nil},
		{"debezium-json", "u", `{"a":"x"}`, `{"id":1,"b":"old"}`, "1|x|old", nil},
		{"debezium-json", "c", `{"id":1}`, "null", "1|NULL|NULL", nil},
		{"canal-json", "UPDATE", `{"id":1,"a":"x"}`, `{"a":"a"}`, "1|x|kept?", nil},
		{"maxwell-json", "update", `{"id":1}`, `{"a":"a"}`, "1|NULL|kept?", nil},
		{"ogg-json", "U", `{"id":1,"a":"x"}`, "null", "1|x|kept", nil},
		{"ogg-json", "U", `{"a":null}`, `{"id":1,"a":"a"}`, "1|NULL|kept", nil},
		{"aliyun-json", "UPDATE_AFTER", `{"id":1,"a":"x"}`, "null", "1|x|kept?", nil},
		{"aws-dms-json", "update", `{"id":1,"a":"x"}`, "null", "1|x|NULL", nil},
		{"aws-dms-json", "update", `{"id":1,"a":null}`, "null", "1|NULL|kept", nil},
		{"aws-dms-json", "update", `{"id":1,"a":"x"}`, "null", "1|x|kept", new(false)},
		{"json", "", `{"id":1,"a":null}`, "", "1|NULL|kept?", nil},
		{"json", "", `{"id":1,"a":"x"}`, "", "1|x|NULL", new(true)},
	} {
		insert := fmt.Sprintf(envelopes[c.format], inserts[c.format], `{"id":1,"a":"a","b":"b"}`, "null")
		change := fmt.Sprintf(envelopes[c.format], c.op, c.after, c.before)
		assert.Equal(t, c.want, lastRow(t, formats.Config{Format: c.format, OmitsNulls: c.omitsNulls}, insert, change), change)
	}
}

func TestAColumnThatIsNoLongerDeclaredIsNotKept(t *testing.T) {
	canal := func(op, types, row string) string {
		return fmt.Sprintf(`{"type":%q,"pkNames":["id"],"mysqlType":{"id":"int",%s},"data":[%s],"old":[{}]}`, op, types, row)
	}
	assert.Equal(t, "1|kept?|NULL", lastRow(t, formats.Config{Format: "canal-json"},
		canal("INSERT", `"a":"int","b":"int"`, `{"id":1,"a":2,"b":3}`), canal("UPDATE", `"a":"int"`, `{"id":1}`)))
}

func TestDebeziumsPlaceholders(t *testing.T) {
	const text = formats.DefaultPlaceholder
	perByte := func(spell func(b byte) string) string {
		var items []string
		for _, b := range []byte(text) {
			items = append(items, spell(b))
		}
		return "[" + strings.Join(items, ",") + "]"
	}
	inBase64 := func(data ...byte) string { return `"` + base64.StdEncoding.EncodeToString(data) + `"` }
	update := func(connector, before, value string) string {
		return fmt.Sprintf(`{"id":1} => {"op":"u","source":{"connector":%q},"before":%s,"after":{"id":1,"v":%s}}`, connector, before, value)
	}
	cfg, quoted := formats.Config{Format: "debezium-json"}, strconv.Quote(text)
	for _, value := range []string{
		quoted, inBase64([]byte(text)...), "[" + quoted + "]", "[" + inBase64([]byte(text)...) + "]", `["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]`,
		"{" + quoted + ":" + quoted + "}", strconv.Quote("{" + quoted + ":" + quoted + "}"),
		perByte(func(b byte) string { return fmt.Sprint(b) }), perByte(func(b byte) string { return fmt.Sprint(b, ".0") }),
		perByte(func(b byte) string { return inBase64(binary.BigEndian.AppendUint16(nil, 100*uint16(b))...) }),
		perByte(func(b byte) string { return `{"scale":0,"value":` + inBase64(b) + "}" }),
	} {
		assert.Equal(t, "1|kept", lastRow(t, cfg, update("postgresql", `{"id":1,"v":`+value+"}", value)), value)
		assert.Equal(t, "1|kept", lastRow(t, cfg, update("postgresql", `{"id":1,"v":null}`, value)), value)
		assert.Equal(t, "1|kept", lastRow(t, cfg, update("postgresql", `{"id":1,"v":""}`, value)), value)
		assert.Equal(t, "1|kept", lastRow(t, formats.Config{Format: "json"}, `{"id":1,"v":`+value+"}"), value)
	}
	for _, data := range []string{"[" + quoted + `,"b"]`, "{" + quoted + `:"b"}`, perByte(func(b byte) string { return fmt.Sprint(b, ".5") })} {
		assert.Equal(t, "1|"+data, lastRow(t, cfg, update("postgresql", "null", data)))
	}
	assert.Equal(t, "1|"+text, lastRow(t, cfg, update("mysql", "null", quoted)))
	cfg.Placeholder = "?"
	assert.Equal(t, "1|kept", lastRow(t, cfg, update("oracle", "null", `"?"`)))
}

func TestNullAfterALargeArray(t *testing.T) {
	list := func(item string) string { return "[" + strings.Repeat(item+",", 50) + item + "]" }
	message := func(op, before, items, value string) string {
		payload := fmt.Sprintf(`{"op":%q,"source":{"connector":"postgresql"},"before":%s,"after":{"id":1,"v":%s}}`, op, before, value)
		if items != "" {
			payload = fmt.Sprintf(`{"schema":{"fields":[{"field":"after","fields":[{"field":"id","type":"int32"},{"field":"v","type":"array","items":%s}]}]},"payload":%s}`, items, payload)
		}
		return `{"id":1} => ` + payload
	}
	for _, c := range []struct {
		items, first, before string
		full, refused        bool
	}{
		{`{"type":"double"}`, list("1.5"), "null", false, true},
		{`{"type":"int64","name":"io.debezium.time.MicroTimestamp"}`, list("100"), "null", false, true},
		{"", list("100"), "null", false, true},
		{"", list(`"2020-01-01T00:00:00Z"`), "null", false, true},
		{"", list(`"AOo="`), "null", false, true},
		{`{"type":"int32"}`, list("100"), "null", false, false},
		{"", list(`"a tag"`), "null", false, false},
		{`{"type":"double"}`, "[1.5]", "null", false, false},
		{`{"type":"double"}`, list("1.5"), `{"id":1,"v":null}`, false, false},
		{`{"type":"double"}`, list("1.5"), "null", true, false},
	} {
		cfg := Config{Config: formats.Config{Format: "debezium-json", FullReplicaIdentity: c.full}, Unnamed: true}
		_, _, err := readAll(t, cfg, [][]byte{[]byte(message("c", "null", c.items, c.first)), []byte(message("u", c.before, c.items, "null"))})
		if c.refused {
			require.ErrorContains(t, err, "its column v is null", "%+v", c)
		} else {
			require.NoError(t, err, "%+v", c)
		}
	}
}
