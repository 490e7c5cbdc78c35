package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var asVariants = []string{"--type_mapping", "json-to-variant"}

// requireInSpark runs a query on a target, which it calls $T.
func (f *fixture) requireInSpark(t *testing.T, target, query string, want ...string) {
	t.Helper()
	inSpark := addToSpark(t, use(t, spark), properties{"type": "hadoop", "warehouse": f.warehouse()})
	result, err := inSpark.Query(strings.ReplaceAll(query, "$T", inSpark.table("ods", target)))
	require.NoError(t, err)
	require.NoError(t, sameRows(want, result.Rows), query)
}

func TestInteropSparkReadsDocumentsAsVariants(t *testing.T) {
	m := sharedMongoDB(t)
	flags := slices.Concat(m.inDocumentMode(), asVariants)
	m.syncEveryType(flags...)
	m.insert("t", `{'_id': 'order', 'n': {'$numberLong': '9007199254740993'}, 'at': {'$date': '2031-05-09T07:08:09Z'}, 'items': [{'price': 1.5}]}`)
	m.sync(flags...)
	m.requireInSpark(t, "t", `SELECT variant_get(document, '$.n["$numberLong"]', 'long'), unix_seconds(variant_get(document, '$.at["$date"]', 'timestamp')),
		variant_get(document, '$.items[0].price', 'double') FROM $T WHERE _id = 'order'`, "9007199254740993|1936076889|1.5")
	m.requireInSpark(t, "t", "SELECT count(*), count(variant_get(document, '$.w', 'int')) FROM $T", fmt.Sprint(3*len(everyType)+1, "|", len(everyType)))
}

func TestInteropSparkReadsJSONColumnsAsVariants(t *testing.T) {
	conform(t, func(t *testing.T, o *origin) {
		const query = "SELECT id, to_json(doc), is_variant_null(doc) FROM $T"
		flags := append([]string{"--soft_delete_tables", "kept", "--soft_delete_column", "gone", "--history_tables", "t"}, asVariants...)
		o.sql("CREATE TABLE t (doc JSON, id INT PRIMARY KEY)", `INSERT INTO t VALUES ('{"b": [1, 2.5, "é"], "a": 18446744073709551615}', 1), ('null', 2), (NULL, 3), ('"text"', 4)`,
			"CREATE TABLE kept (id INT PRIMARY KEY, doc JSON)", `INSERT INTO kept VALUES (1, '{"a": 1}')`)
		o.sync(flags[:4]...)
		assert.Zero(t, o.sync(append(flags, "--output", "json")...).summary().CopiedRows, "the lake's own texts are converted")
		o.sql(`UPDATE t SET doc = '{"c": {"d": true}}' WHERE id = 4`, "INSERT INTO t VALUES ('[]', 5)", "DELETE FROM kept")
		o.sync(flags...)
		o.act("compact", "--table", "t").exits(0)
		rows := []string{`1|{"a":18446744073709551615,"b":[1,2.5,"é"]}|false`, "2|null|true", "3|NULL|false", `4|{"c":{"d":true}}|false`}
		o.requireInSpark(t, "t", query, append(rows, "5|[]|false")...)
		o.requireInSpark(t, "t_history", "SELECT to_json(doc) FROM $T WHERE id = 4", `"text"`, `{"c":{"d":true}}`)
		o.requireInSpark(t, "kept", "SELECT to_json(doc), gone, gone_at IS NULL FROM $T", `{"a":1}|true|false`)
		o.verify(flags...).exits(0)

		o.sql("DELETE FROM t WHERE id = 5")
		o.sync(flags...)
		o.erase("t", "id = 5").exits(0)
		o.requireInSpark(t, "t", query, rows...)
		o.requireInSpark(t, "t_history", "SELECT count(*) FROM $T WHERE id = 5", "0")

		o.sql("CREATE TABLE plain (id INT PRIMARY KEY, doc JSON)", `INSERT INTO plain VALUES (1, '{"b": 1, "a": 2}')`)
		only := []string{"--including_tables", "plain"}
		o.sync(append(only, asVariants...)...)
		o.sync(only...)
		o.verify(only...).exits(0)
		o.requireInSpark(t, "plain", "SELECT typeof(doc), get_json_object(doc, '$.a') FROM $T", "string|2")
	})
}

func TestInteropSparkReadsDebeziumsJSONAsVariants(t *testing.T) {
	k := newTopics(t)
	const row = `{"type":"struct","field":"after","fields":[{"type":"int32","field":"id"},{"type":"string","name":"io.debezium.data.Json","field":"doc"}]}`
	k.create("t", 1)
	k.send("t", 0, `{"id":1} => {"schema":{"type":"struct","fields":[`+row+`]},"payload":{"op":"c","source":{"db":"zoo","table":"t"},"after":{"id":1,"doc":"{\"a\": [7]}"}}}`)
	k.consume(asVariants...).exits(0)
	k.requireInSpark(t, "t", "SELECT variant_get(doc, '$.a[0]', 'int') FROM $T", "7")
	k.reconcile(asVariants...).exits(0)
}
