package kafka

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"lakesync/cdc"
	"lakesync/cdc/kafka/formats"
	"lakesync/schema"
)

// readAll takes messages through a log as the engine would, each as "value" or "key => value".
func readAll(t *testing.T, cfg Config, messages [][]byte) (changes []cdc.Changes, malformed []cdc.Malformed, err error) {
	t.Helper()
	from := position{Topic: "pet", Offsets: []int64{0}}
	source := &topic{share: &assignment{Config: &cfg}, first: from}
	source.end.Store(&endOffsets{position: from})
	l := source.newLog(t.Context(), nil, from, 0)
	l.begun = true
	for offset, message := range messages {
		record := &kgo.Record{Topic: "pet", Offset: int64(offset), Value: message}
		if key, value, keyed := bytes.Cut(message, []byte(" => ")); keyed {
			record.Key, record.Value = key, value
			if len(value) == 0 {
				record.Value = nil
			}
		}
		l.queues[0].push([]*kgo.Record{record})
	}
	for batches := 0; len(l.queues[0].records) > 0; batches++ {
		require.LessOrEqual(t, batches, 4*len(messages), "the log does not get on")
		batch, err := l.Next()
		if err != nil {
			return changes, malformed, err
		}
		decoded, _ := batch.Decode()
		changes, malformed = append(changes, decoded...), append(malformed, batch.Malformed...)
		for _, e := range batch.Events {
			if found, _ := source.Describe(t.Context(), []schema.Name{e.Table}); e.Kind == cdc.Replaced {
				e.Next = found[0].Table
			}
			if e.Next != nil {
				described := e.Next.Schema()
				identity := make([]bool, len(described.Columns))
				for _, name := range described.Key {
					identity[described.Column(name)] = true
				}
				l.Follow(e.Next, batch.End, cdc.Interest{Identity: identity, OldRows: true, Commits: true})
			}
		}
	}
	return changes, malformed, nil
}

func withSchema(value string, field ...string) string {
	return fmt.Sprintf(`{"id":1} => {"schema":{"fields":[{"field":"after","fields":[{"field":"id","type":"int32"},{"field":"v",%s}]}]},`+
		`"payload":{"op":"u","source":{"db":"zoo","table":"pet"},"before":{"id":2},"after":{"id":1,"v":%s}}}`, strings.Join(field, ","), value)
}

var samples = map[formats.Format][]string{
	"debezium-json": {
		`{"id":1} => {"op":"c","source":{"db":"zoo","table":"pet","ts_ms":5},"after":{"id":1,"v":"a\n"}}` + "\n" + `{"id":1} => ` + "\n" + `{"op":"t","source":{"db":"zoo","table":"pet"}}`,
		withSchema(`"AOo="`, `"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}`) + "\n" + withSchema("7", `"type":"int64"`),
		withSchema(`{"scale":2,"value":"AOo="}`, `"type":"struct","name":"io.debezium.data.VariableScaleDecimal"`),
		withSchema(`{"wkb":"AQEAAAAAAAAAAADwPwAAAAAAAABA","srid":4326}`, `"type":"struct","name":"io.debezium.data.geometry.Point"`),
		withSchema(`"AQE="`, `"type":"bytes","name":"io.debezium.data.Bits","parameters":{"length":"9"}`),
		withSchema("-1", `"type":"int64","name":"io.debezium.time.MicroTime"`) + "\n" + withSchema("1", `"type":"int64","name":"io.debezium.time.Timestamp"`),
		withSchema(`"2031-03-04T05:06:07Z"`, `"type":"string","name":"io.debezium.time.ZonedTimestamp"`),
		withSchema(`[1.5]`, `"type":"array","items":{"type":"float"}`) + "\n" + withSchema(`"a,b"`, `"type":"string","name":"io.debezium.data.EnumSet"`),
	},
	"canal-json": {`{"database":"zoo","table":"pet","pkNames":["id"],"type":"UPDATE","mysqlType":{"id":"bigint unsigned","e":"enum('a')","s":"set('a','b')","b":"bit(9)",` +
		`"d":"decimal(5,2)","t":"datetime(3)"},"data":[{"id":"4","e":"1","s":"3","b":"7","d":"1.5","t":"0000-00-00 00:00:00"}],"old":[{"id":"1"}]}`},
	"maxwell-json": {`{"database":"zoo","table":"pet","type":"update","primary_key_columns":["id"],"data":{"id":4,"v":null},"old":{"id":1}}`},
	"ogg-json":     {`{"table":"zoo.pet","op_type":"U","primary_keys":["id"],"before":{"id":1,"v":"a"},"after":{"id":4}}`},
	"aws-dms-json": {`{"metadata":{"record-type":"data","operation":"update","schema-name":"zoo","table-name":"pet"},"data":{"id":4,"BI_id":1}}`},
	"aliyun-json": {`{"schema":{"source":{"dbName":"zoo","tableName":"pet"},"primaryKey":["id"],"dataColumn":[{"name":"id","type":"LONG"}]},` +
		`"payload":{"op":"INSERT","after":{"dataColumn":{"id":1}}}}`},
	"json": {`{"page":"a","tags":["x",1]}` + "\n" + `{"who":{"id":7}}`},
}

// FuzzMessages takes one message a line. Whatever they are, each is refused or becomes rows that fit their table.
func FuzzMessages(f *testing.F) {
	for format, texts := range samples {
		for _, text := range texts {
			f.Add(string(format), []byte(text))
		}
	}
	f.Fuzz(func(t *testing.T, format string, text []byte) {
		if samples[formats.Format(format)] == nil {
			return
		}
		cfg := Config{Config: formats.Config{Format: formats.Format(format)}, Unnamed: true, PassMalformed: true, Metadata: AllMetadata(), MetadataPrefix: "\x00"}
		changes, malformed, err := readAll(t, cfg, bytes.Split(text, []byte("\n")))
		require.NoError(t, err)
		if slices.Contains(samples[cfg.Format], string(text)) {
			require.Empty(t, malformed)
			require.NotEmpty(t, changes)
		}
		for _, c := range changes {
			require.Len(t, c.Commits, len(c.Ops))
			for _, column := range c.Rows.Columns() {
				require.Equal(t, len(c.Ops), column.Len())
				require.NoError(t, array.ValidateFull(column))
			}
		}
	})
}

func TestLimitsOfAMessage(t *testing.T) {
	nested := func(depth int) string {
		return `{"v":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}"
	}
	sized := func(size int) string { return `{"v":"` + strings.Repeat("x", size-8) + `"}` }
	wide := func(columns int) string {
		var fields []string
		for i := range columns {
			fields = append(fields, fmt.Sprintf(`"c%d":1`, i))
		}
		return "{" + strings.Join(fields, ",") + "}"
	}
	for refusal, c := range map[string]struct {
		spell func(int) string
		limit int
	}{
		"nested more than 10000 levels": {nested, formats.MaxDepth}, "the limit is 16 MiB": {sized, formats.MaxBytes}, "more than 4096 fields": {wide, formats.MaxColumns},
	} {
		cfg := Config{Config: formats.Config{Format: "json"}, Unnamed: true}
		changes, _, err := readAll(t, cfg, [][]byte{[]byte(c.spell(c.limit)), []byte(c.spell(c.limit + 1))})
		assert.Len(t, changes, 1, refusal)
		require.ErrorContains(t, err, refusal)
		require.ErrorContains(t, err, "topic pet, partition 0, offset 1")
	}
}

// A message is not to blame for a registry that is away, and must not become a dead letter.
func TestFailuresOfTheRegistry(t *testing.T) {
	for status, want := range map[int]error{http.StatusServiceUnavailable: cdc.ErrUnavailable, http.StatusUnauthorized: formats.ErrRegistry, http.StatusNotFound: nil} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			_, _ = fmt.Fprintf(w, `{"error_code":%d03}`, status)
		}))
		defer server.Close()
		client, err := sr.NewClient(sr.URLs(server.URL))
		require.NoError(t, err)
		cfg := Config{Config: formats.Config{Format: formats.DebeziumAvro, Registry: &formats.Registry{Client: client}}, PassMalformed: true}
		_, malformed, err := readAll(t, cfg, [][]byte{{0, 0, 0, 0, 7}})
		require.ErrorIs(t, err, want)
		assert.Equal(t, want == nil, len(malformed) == 1, status)
	}
}
