package formats

import (
	"slices"
	"strings"
	"testing"

	"github.com/go-faster/jx"
	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
)

const debeziumOrder = `{"before":null,"after":{"id":731,"customer_id":40125,"reference":"9f86d081884c7d659a2feaa0c55ad015","status":"paid",` +
	`"currency":"EUR","quantity":7,"amount":"1204.50","email":"kabo.lemi@dasu.example","address":"17 tomo kira vesa, 04512","note":null,` +
	`"created":1700010965123456,"updated":"2023-11-20T09:16:05.123456Z"},"source":{"version":"3.7.1.Final","connector":"mysql","name":"d",` +
	`"ts_ms":1700010965000,"snapshot":"true","db":"shop","sequence":null,"ts_us":1700010965000000,"ts_ns":1700010965000000000,"table":"orders",` +
	`"server_id":0,"gtid":null,"file":"binlog.000002","pos":158,"row":0,"thread":null,"query":null},"transaction":null,"op":"r","ts_ms":1700010965123}`

var compactSamples = []string{
	debeziumOrder,
	`{"before":{"a":-1.5e3,"b":true},"after":{"a":"é \"q\" \u00e9\\","b":[1,{"c":false}],"":0,"a":{}},"op":"u","pkNames":["a"],"ddl":"x"}`,
	`{"ts_ms":10}`,
}

// requireReadAlike holds the compact reader against the decoder, and reports whether it took the text for an envelope.
func requireReadAlike(t *testing.T, text []byte) bool {
	t.Helper()
	newParser := func() *Parser { return Config{Format: "debezium-json"}.NewParser(t.Context()) }
	if row, end := newParser().compactObject(text, 0); end == len(text) {
		p := newParser()
		p.decode(text, func(d *jx.Decoder) error {
			decoded, err := p.nextObject(d)
			require.Equal(t, decoded, row, "%s", text)
			return err
		})
		require.NoError(t, p.err, "%s", text)
	}
	var compact, decoded envelope
	if !newParser().compactEnvelope(text, &compact) {
		return false
	}
	p := newParser()
	p.decode(text, func(d *jx.Decoder) error { return p.readEnvelope(d, &decoded, false) })
	require.NoError(t, p.err, "%s", text)
	require.Equal(t, decoded, compact, "%s", text)
	return true
}

func TestCompactJSONIsReadAsTheDecoderReadsIt(t *testing.T) {
	const alphabet = "{}[]\":,\\ \n\x00\x1f\x7f\x80\xa2\xdc!#-.019enutf"
	random := testseed.Rand(t, 0)
	for _, sample := range compactSamples {
		require.True(t, requireReadAlike(t, []byte(sample)), sample)
		for at := range len(sample) {
			require.False(t, requireReadAlike(t, []byte(sample[:at])))
		}
		for range 10_000 {
			text := []byte(sample)
			for range 1 + random.IntN(2) {
				at := random.IntN(len(text))
				text = slices.Replace(text, at, at+random.IntN(2), []byte{alphabet[random.IntN(len(alphabet))]}[:random.IntN(2)]...)
			}
			requireReadAlike(t, text)
		}
	}
	requireReadAlike(t, []byte(`{"after":{"a":`+strings.Repeat("[", MaxDepth-1)+strings.Repeat("]", MaxDepth-1)+`}}`))
	requireReadAlike(t, []byte(`{"after":{`+strings.Repeat(`"a":1,`, MaxColumns)+`"a":1}}`))
}

// BenchmarkEnvelope reads a message of Debezium's without a schema.
func BenchmarkEnvelope(b *testing.B) {
	p, text := Config{Format: "debezium-json"}.NewParser(b.Context()), []byte(debeziumOrder)
	b.Run("compact", func(b *testing.B) {
		for b.Loop() {
			p.fields = p.fields[:0]
			p.compactEnvelope(text, &envelope{})
		}
	})
	b.Run("jx", func(b *testing.B) {
		for b.Loop() {
			p.fields = p.fields[:0]
			var e envelope
			p.decode(text, func(d *jx.Decoder) error { return p.readEnvelope(d, &e, false) })
		}
	})
}
