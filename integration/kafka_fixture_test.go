package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"lakesync/integration/rig"
)

var sharedKafka = service(func() (*rig.Kafka, error) { return rig.StartKafka() })

// topics is a fixture with a broker. Its topics begin with the name of its database, and a dot.
type topics struct {
	*fixture
	broker *rig.Kafka
	client *kgo.Client
	admin  *kadm.Client
	// format and pattern go into every sync from Kafka.
	format, pattern string
}

func newTopics(t *testing.T) *topics {
	t.Helper()
	t.Parallel()
	return topicsOn(t, use(t, sharedKafka))
}

func topicsOn(t *testing.T, broker *rig.Kafka) *topics {
	t.Helper()
	client := must(broker.Client(kgo.RecordPartitioner(kgo.ManualPartitioner())))
	t.Cleanup(client.Close)
	f := newFixture(t, mysql84.shared(t))
	return &topics{f, broker, client, kadm.NewClient(client), "debezium-json", f.db + `\..*`}
}

func kafkaConf(pairs ...string) (flags []string) {
	for _, pair := range pairs {
		flags = append(flags, "--kafka_conf", pair)
	}
	return flags
}

func (k *topics) name(topic string) string { return k.db + "." + topic }

// create takes settings as key=value.
func (k *topics) create(topic string, partitions int32, settings ...string) {
	config := map[string]*string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		config[key] = &value
	}
	_, err := k.admin.CreateTopic(context.Background(), partitions, 1, config, k.name(topic))
	require.NoError(k.t, err)
}

// record takes a message as "value", or as "key => value". A tombstone has no value.
func (k *topics) record(topic string, partition int32, message string) *kgo.Record {
	record := &kgo.Record{Topic: k.name(topic), Partition: partition, Value: []byte(message)}
	if key, value, keyed := strings.Cut(message, " =>"); keyed {
		record.Key, record.Value = []byte(key), []byte(strings.TrimSpace(value))
		if value == "" {
			record.Value = nil
		}
	}
	return record
}

func (k *topics) send(topic string, partition int32, messages ...string) {
	var records []*kgo.Record
	for _, message := range messages {
		records = append(records, k.record(topic, partition, message))
	}
	require.NoError(k.t, k.client.ProduceSync(context.Background(), records...).FirstErr())
}

// change spells a message of Debezium's without a schema, for a table in "zoo" whose key is its id.
func change(table, op string, id int, fields string) string {
	before, after := "null", fmt.Sprintf(`{"id":%d%s}`, id, fields)
	if op == "d" {
		before, after = after, before
	}
	return fmt.Sprintf(`{"id":%d} => {"op":%q,"source":{"db":"zoo","table":%q},"before":%s,"after":%s}`, id, op, table, before, after)
}

func (k *topics) line(action string, flags ...string) []string {
	conf := kafkaConf("properties.bootstrap.servers="+k.broker.Address(), "value.format="+k.format, "scan.topic-partition-discovery.interval=300ms")
	if k.pattern != "" {
		conf = append(conf, kafkaConf("topic-pattern="+k.pattern)...)
	}
	return slices.Concat([]string{action, "--database", k.database()}, k.lakeFlags(), conf, flags)
}

func (k *topics) run(action string, flags ...string) *process {
	return k.launch(k.command(binary, k.line(action, flags...)...))
}

// consume runs a sync until it has caught up or failed.
func (k *topics) consume(flags ...string) *process {
	return k.run("kafka_sync_database", append([]string{"--until", "caught_up"}, flags...)...)
}

func (k *topics) follow(flags ...string) *process {
	return k.run("kafka_sync_database", append([]string{"--commit_interval", "200ms"}, flags...)...)
}

// worker follows as one of a group that soon misses a silent member.
func (k *topics) worker(flags ...string) *process { return k.follow(append(k.group(), flags...)...) }

func (k *topics) group() []string {
	return kafkaConf("properties.group.id="+k.db, "properties.session.timeout.ms=4000", "properties.heartbeat.interval.ms=300")
}

func (k *topics) reconcile(flags ...string) *process { return k.run("kafka_verify_database", flags...) }

// produce runs mysql_sync_kafka.
func (k *topics) produce(flags ...string) *process {
	conf := kafkaConf("properties.bootstrap.servers="+k.broker.Address(), "topic.prefix="+k.db)
	return k.launch(k.command(binary, slices.Concat([]string{"mysql_sync_kafka", "--commit_interval", "100ms"}, k.server.Flags(k.db), conf, flags)...))
}

// relay takes the source's changes through Kafka to the lake.
func (k *topics) relay(flags ...string) {
	k.produce(append([]string{"--until", "caught_up"}, flags...)...).exits(0)
	k.consume().exits(0)
}

func (k *topics) holds(target string, want ...string) func() error {
	return func() error { return k.checkRows(target, rig.Scan{}, want) }
}

func (k *topics) requireRows(target string, want ...string) {
	require.NoError(k.t, k.holds(target, want...)(), target)
}

func (k *topics) requireColumns(target, want string) {
	var got []string
	for _, c := range k.read(target).Columns {
		got = append(got, c.Name+" "+c.Type)
	}
	require.Equal(k.t, want, strings.Join(got, ", "), target)
}

// fails requires an exit code, and a log that has each of the texts.
func (p *process) fails(code int, texts ...string) *process {
	p.exits(code)
	for _, text := range texts {
		require.Contains(p.t, p.stderr.String(), text)
	}
	return p
}

// prints requires each of the texts in the result.
func (p *process) prints(texts ...string) {
	for _, text := range texts {
		require.Contains(p.t, p.stdout.String(), text, "the log:\n%s", &p.stderr)
	}
}
