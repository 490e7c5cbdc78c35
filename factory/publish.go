package factory

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"lakesync/actions"
	"lakesync/actions/publish"
	"lakesync/cdc/kafka"
	"lakesync/cdc/kafka/formats"
)

var mysqlSyncKafka = command{
	name:    "mysql_sync_kafka",
	summary: "Write the rows and then the changes of MySQL or MariaDB tables to Kafka, as Debezium JSON",
	example: `lakesync mysql_sync_kafka --kafka_conf properties.bootstrap.servers=127.0.0.1:9092 --kafka_conf topic.prefix=cdc \
  --mysql_conf hostname=127.0.0.1 --mysql_conf username=cdc --mysql_conf password=secret \
  --mysql_conf database-name=shop --until caught_up`,
	factory: publishing(func(base *syncLayer) publishedLayer { return &mysqlLayer{sync: base} }),
}

var postgresSyncKafka = command{
	name:    "postgres_sync_kafka",
	summary: "Write the rows and then the changes of PostgreSQL tables to Kafka, as Debezium JSON",
	example: `lakesync postgres_sync_kafka --kafka_conf properties.bootstrap.servers=127.0.0.1:9092 --kafka_conf topic.prefix=cdc \
  --postgres_conf hostname=127.0.0.1 --postgres_conf username=cdc --postgres_conf password=secret \
  --postgres_conf database-name=shop --postgres_conf slot.name=topics --until caught_up`,
	factory: publishing(func(base *syncLayer) publishedLayer { return &postgresLayer{sync: base} }),
}

// publishedLayer is that of a source whose changes can be written to topics.
type publishedLayer interface {
	layer
	// describeTo tells a producer what its messages are to say of the source.
	describeTo(producer *kafka.ProducerConfig)
}

func (*mysqlLayer) describeTo(producer *kafka.ProducerConfig) { producer.Connector = "mysql" }

func (p *postgresLayer) describeTo(producer *kafka.ProducerConfig) {
	producer.Connector, producer.Database = "postgresql", p.database
}

func publishing(source func(*syncLayer) publishedLayer) func() factory {
	return func() factory {
		base := &syncLayer{}
		return &publishFactory{sync: base, scope: &databaseLayer{sync: base}, source: source(base)}
	}
}

// publishFactory takes from a sync's layers what has a meaning without a lake.
type publishFactory struct {
	sync   *syncLayer
	scope  layer
	source publishedLayer
	producerConf
}

// producerConf is the kafka_conf of a job that writes topics.
type producerConf struct {
	client   kafkaClient
	producer kafka.ProducerConfig
}

func (p *publishFactory) options() []option {
	shared := slices.DeleteFunc(slices.Concat(p.scope.options(), p.sync.shapeOptions(), p.sync.stageOptions(), p.sync.runOptions(), p.sync.watchOptions()), func(o option) bool {
		return !slices.Contains([]string{
			"including_tables", "excluding_tables", "including_dbs", "excluding_dbs", "excluding_columns", "type_mapping", "keyless_tables",
			"projection", "filter", "route", "hmac_key_file", "until", "recopy", "dry_run", "retry_for", "metrics_addr", "metrics_file",
		}, o.name)
	})
	interval := option{name: "commit_interval", value: "DURATION", fallback: "1s", set: into(&p.sync.job.CommitInterval, duration),
		usage: "How often a Kafka transaction is committed."}
	return slices.Concat(p.source.options(), []option{p.kafkaConf()}, shared, []option{interval, p.sync.unrelatedNamesOption()}, p.sync.processOptions())
}

func (p *producerConf) kafkaConf() option {
	const creation = "topic.creation.default."
	producer := &p.producer
	codecs := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	o := p.client.conf(new(int), []option{
		{name: "topic.prefix", value: "TEXT", required: true, set: into(&producer.Prefix, topicPrefix),
			usage: "The topics are named `PREFIX.database.table`, or for PostgreSQL `PREFIX.schema.table`. It also names the job, whose state is in `PREFIX.lakesync-state`."},
		{name: "value.format", set: only("debezium-json", "lakesync writes no other")},
		{name: "schemas.enable", value: boolean, fallback: "true", set: into(&producer.WithSchemas, truth),
			usage: "With false, messages are far smaller, and a reader cannot tell the columns' types."},
		{name: "tombstones.on.delete", value: boolean, fallback: "true", set: into(&producer.Tombstones, truth), usage: "Follow each delete with a tombstone, for compaction."},
		{name: creation + "partitions", value: "N", fallback: "1", set: into(&producer.Partitions, number[int32](1, 10_000)), usage: "The partitions of a new topic."},
		{name: creation + "replication.factor", value: "N", fallback: "-1", set: into(&producer.Replicas, number[int16](-1, math.MaxInt16)),
			usage: "Its replicas; -1 leaves that to the broker."},
		{name: "properties.compression.type", value: "CODEC", fallback: "lz4", set: into(&producer.Compression, oneOf(codecs)), usage: "`none`, `gzip`, `snappy`, `lz4` or `zstd`."},
		{name: "properties.max.request.size", value: "N", fallback: "1048576", set: into(&producer.MaxMessageBytes, number[int32](1024, formats.MaxBytes)),
			usage: "The most bytes of a message, before compression. New topics are made to take that."},
		{name: "properties.transaction.timeout.ms", value: "DURATION", fallback: "10min", set: into(&producer.TransactionTimeout, oneSecondOrMore),
			usage: "The longest that a transaction may take, and so that a dead run holds up its topics' readers."},
	}, map[string]string{"properties.transactional.id": "it is the name of the topic with the state"})
	o.conf.keys = slices.DeleteFunc(o.conf.keys, func(key option) bool { return key.name == "connect.max-retries" }) // the source's conf has it
	producer.TopicConfig = map[string]*string{}
	o.conf.passed, o.conf.passedTo = []string{creation + "*"}, "new topics, as their settings"
	o.conf.pass = func(key, value string) error {
		producer.TopicConfig[strings.TrimPrefix(key, creation)] = &value
		return nil
	}
	return o
}

func topicPrefix(text string) (string, error) {
	if !validTopic.MatchString(text) || len(text) > 100 {
		return "", fmt.Errorf("%q is not up to 100 letters, digits, '_', '.' and '-'", text)
	}
	return text, nil
}

func (p *publishFactory) build(out *actions.Output, console *actions.Console) (actions.Action, error) {
	p.sync.job.Log, p.client.Log, out.JSON = console.Log, console.Log, p.sync.asJSON
	p.sync.job.Name = p.producer.Prefix
	p.sync.job.Naming.PerDatabase = true // each table has a topic of its own
	if err := errors.Join(p.sync.finishShape(), p.scope.finish(), p.source.finish(), p.client.finish()); err != nil {
		return nil, err
	}
	switch {
	case len(p.sync.job.Sources) > 1:
		return nil, errors.New("--mysql_conf hostname names several servers; run mysql_sync_kafka for each, with a topic.prefix of its own")
	case p.sync.shape.Mapping.HasVariants():
		return nil, errors.New("--type_mapping json-to-variant is for Iceberg tables, and a message has no variants; leave it out")
	case 2*p.sync.job.CommitInterval > p.producer.TransactionTimeout:
		return nil, errors.New("--commit_interval has to be at most half of properties.transaction.timeout.ms, after which Kafka aborts a transaction")
	}
	p.sync.finishStages()
	// The rows of child tables are kept in a lake under the cache directory, which one goroutine writes.
	p.sync.job.BufferBytes, p.sync.lake.Cores = p.sync.shareMemory(1), usualCores()
	producer := &p.producer
	p.source.describeTo(producer)
	producer.Naming = p.sync.job.Naming
	producer.Connection, producer.BufferBytes, p.sync.job.Lake = p.client.Connection, p.sync.memoryLimit/8, p.sync.lake
	if producer.MaxMessageBytes > 1<<20 {
		const limit = "max.message.bytes"
		producer.TopicConfig[limit] = cmp.Or(producer.TopicConfig[limit], new(strconv.Itoa(int(producer.MaxMessageBytes))))
	}
	p.sync.monitoring.Console = console
	job := publish.Config{Job: p.sync.job, Topics: producer}
	return &actions.Publish{Config: job, MemoryLimit: p.sync.memoryLimit, DryRun: p.sync.dryRun, Monitoring: p.sync.monitoring, Output: *out}, nil
}

func (p *publishFactory) configure(console *actions.Console) { p.sync.configure(console) }
