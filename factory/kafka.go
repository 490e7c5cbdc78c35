package factory

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"lakesync/actions/engine/config"
	"lakesync/cdc/kafka"
	"lakesync/cdc/kafka/formats"
	"lakesync/schema"
)

var kafkaSyncDatabase = command{
	name:    "kafka_sync_database",
	summary: "Sync the tables whose changes Kafka topics carry, each into an Iceberg table",
	example: `lakesync kafka_sync_database --warehouse ./lake --database ods \
  --kafka_conf properties.bootstrap.servers=127.0.0.1:9092 --kafka_conf 'topic-pattern=cdc\..*' \
  --kafka_conf value.format=debezium-json --kafka_conf properties.group.id=lake --until caught_up`,
	factory: syncingDatabase(newKafkaLayer),
}

var kafkaSyncTable = command{
	name:    "kafka_sync_table",
	summary: "Sync the changes that Kafka topics carry into one Iceberg table",
	example: `lakesync kafka_sync_table --warehouse ./lake --database ods --table orders --primary_keys id \
  --kafka_conf properties.bootstrap.servers=127.0.0.1:9092 --kafka_conf topic=orders \
  --kafka_conf value.format=canal-json --until caught_up`,
	factory: syncingTable(newKafkaLayer),
}

// kafkaLayer is what a sync from Kafka adds.
type kafkaLayer struct {
	sync   *syncLayer
	client kafkaClient
	source kafka.Config

	registryURL, registryLogin string
}

func newKafkaLayer(base *syncLayer) layer {
	k := &kafkaLayer{sync: base, source: kafka.Config{Unnamed: base.oneTable}}
	base.sourceMetadata = map[string]func(){}
	for _, m := range kafka.AllMetadata() {
		base.sourceMetadata[string(m)] = func() { k.source.Metadata = append(k.source.Metadata, m) }
	}
	return k
}

func (k *kafkaLayer) options() []option {
	source, startup := &k.source, &k.source.Startup
	known, names := map[string]formats.Format{}, []string{}
	for _, format := range formats.All() {
		known[string(format)], names = format, append(names, string(format))
	}
	modes := map[string]kafka.StartupMode{
		"group-offsets": kafka.GroupOffsets, "earliest-offset": kafka.Earliest, "latest-offset": kafka.Latest, "specific-offsets": kafka.AtOffsets, "timestamp": kafka.AtTime,
	}
	return []option{k.client.conf(&k.sync.job.ConnectRetries, []option{
		{name: "topic", value: "NAMES", set: into(&source.Topics, topicList), usage: "The topics, split at `;` or `,`."},
		{name: "topic-pattern", value: "PATTERN", set: into(&source.Pattern, pattern("--kafka_conf topic-pattern")), usage: "Or all topics that match, also those to come."},
		{name: "value.format", aliases: []string{"format"}, value: "FORMAT", required: true, set: into(&source.Format, oneOf(known)), usage: "One of `" + strings.Join(names, "`, `") + "`."},
		{name: "value.omits-nulls", value: boolean, set: into(&source.OmitsNulls, given(truth)),
			usage: "With true, a field that an update lacks is NULL; with false it keeps its value. The default is false, except for `aws-dms-json`."},
		{name: "debezium.unavailable.value.placeholder", value: "TEXT", fallback: formats.DefaultPlaceholder, set: into(&source.Placeholder, placeholder),
			usage: "What the connector sends for a value that its source has not logged."},
		{name: "debezium.replica-identity-full", value: boolean, set: into(&source.FullReplicaIdentity, truth),
			usage: "Says that PostgreSQL's tables have `REPLICA IDENTITY FULL`, so that a null in an array column is always NULL."},
		{name: "schema.registry.url", value: "URLS", set: into(&k.registryURL, someText), usage: "The schema registry, for `debezium-avro`."},
		{name: "schema.registry.basic.auth.user.info", aliases: []string{"basic.auth.user.info"}, value: "USER:PASSWORD", secret: true,
			set: into(&k.registryLogin, someText), usage: "The login to it."},
		{name: "properties.group.id", value: "NAME", set: into(&source.Group, someText),
			usage: "The consumer group. Processes with the same command line and group share the topics. Without one, a single process reads them all."},
		{name: "properties.session.timeout.ms", value: "DURATION", fallback: "45s", set: into(&source.SessionTimeout, oneSecondOrMore),
			usage: "How long a silent worker keeps its topics."},
		{name: "properties.heartbeat.interval.ms", value: "DURATION", fallback: "3s", set: into(&source.Heartbeat, duration), usage: "How often a worker shows that it lives."},
		{name: "scan.startup.mode", value: "MODE", fallback: "group-offsets", set: into(&startup.Mode, oneOf(modes)),
			usage: "Where a job's first run begins: `group-offsets`, `earliest-offset`, `latest-offset`, `specific-offsets` or `timestamp`."},
		{name: "properties.auto.offset.reset", value: "earliest|latest|none", fallback: "earliest",
			set:   into(&startup.Reset, oneOf(map[string]kafka.StartupMode{"earliest": kafka.Earliest, "latest": kafka.Latest, "none": kafka.GroupOffsets})),
			usage: "Where it begins in a partition for which there is no offset."},
		{name: "scan.startup.specific-offsets", value: "OFFSETS", set: into(&startup.Offsets, specificOffsets),
			usage: "For the first topic, as `partition:0,offset:5;partition:1,offset:9`."},
		{name: "scan.startup.timestamp-millis", value: "N", set: into(&startup.Time, epochMillis), usage: "The time to begin at, in milliseconds from the epoch."},
		{name: "scan.topic-partition-discovery.interval", value: "DURATION", fallback: "30s", set: into(&source.Discovery, zeroAs(never)),
			usage: "How often to look for new topics and partitions."},
		{name: "fail-on-data-loss", value: boolean, fallback: "true", set: into(&source.SkipLost, untruth),
			usage: "With false, go on past offsets that Kafka no longer has."},
		{name: "server-time-zone", value: "ZONE", set: into(&k.sync.shape.Zone, schema.ParseZone),
			usage: "The zone in which computed columns and type mappings read an instant. By default the process's."},
		{name: "properties.isolation.level", set: only("read_committed", "an aborted transaction must not reach the lake")},
	}, map[string]string{"scan.bounded.*": "use --until caught_up", "schema.registry.*": "the registry takes only schema.registry.url and schema.registry.basic.auth.user.info"})}
}

// placeholder reads Debezium's setting, which may spell bytes.
func placeholder(text string) (string, error) {
	digits, isHex := strings.CutPrefix(text, "hex:")
	if !isHex {
		return someText(text)
	}
	data, err := hex.DecodeString(digits)
	if err != nil {
		return "", err
	}
	return someText(string(data))
}

var validTopic = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

func topicList(text string) ([]string, error) {
	topics, err := nameList(strings.ReplaceAll(text, ";", ","))
	if i := slices.IndexFunc(topics, func(name string) bool { return !validTopic.MatchString(name) }); i >= 0 {
		return nil, fmt.Errorf("%q cannot be the name of a topic; a pattern goes into topic-pattern", topics[i])
	}
	return topics, err
}

var specificOffset = regexp.MustCompile(`^partition:(\d+),offset:(\d+)$`)

func specificOffsets(text string) (map[int32]int64, error) {
	offsets := map[int32]int64{}
	for item := range strings.SplitSeq(strings.TrimSuffix(strings.ReplaceAll(text, " ", ""), ";"), ";") {
		match := specificOffset.FindStringSubmatch(item)
		if match == nil {
			return nil, fmt.Errorf("%q is not of the form partition:0,offset:5", item)
		}
		partition, err := number(0, math.MaxInt32)(match[1])
		if err == nil {
			offsets[int32(partition)], err = number[int64](0, math.MaxInt64)(match[2])
		}
		if err != nil {
			return nil, err
		}
	}
	return offsets, nil
}

func (k *kafkaLayer) finish() error {
	source, job := &k.source, &k.sync.job
	switch startup := source.Startup; {
	case (len(source.Topics) == 0) == (source.Pattern == nil):
		return errors.New("--kafka_conf needs either topic or topic-pattern")
	case startup.Mode == kafka.AtOffsets && (startup.Offsets == nil || source.Pattern != nil):
		return errors.New("scan.startup.mode=specific-offsets needs --kafka_conf scan.startup.specific-offsets, and topic rather than topic-pattern")
	case startup.Mode == kafka.AtTime && startup.Time.IsZero():
		return errors.New("scan.startup.mode=timestamp needs --kafka_conf scan.startup.timestamp-millis")
	}
	if err := errors.Join(k.client.finish(), k.finishRegistry()); err != nil {
		return err
	}
	job.Keyless = cmp.Or(job.Keyless, config.AppendInserts)
	job.NewTablesAtOnce, k.sync.shape.AppendKeyless = true, job.Keyless != config.SyncKeyless
	job.Name = cmp.Or(job.Name, k.defaultName())
	source.Connection, source.Mapping = k.client.Connection, k.sync.shape.Mapping
	source.Log, source.Heartbeat = job.Log, min(source.Heartbeat, source.SessionTimeout/3)
	source.Job = fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", k.sync.lake.Database, job.Name, job.SelectionID, k.subscription())))
	source.Selection, source.ExcludeColumns, source.MetadataPrefix = job.Selection, job.ExcludedColumns, k.sync.shape.MetadataPrefix
	source.Shape, source.Naming, source.IgnoreCase = k.sync.shape, job.Naming, k.sync.shape.LowerCase
	source.PassMalformed, source.KeepsTruncated = k.sync.shape.RejectUnconvertible, k.sync.lake.IgnoreDeletes || job.SchemaChange == config.Lenient && !k.sync.keepsPast()
	source.HasSecrets = job.ExcludedColumns != nil || !job.Stages.IsEmpty()
	source.BufferBytes = k.sync.memoryLimit / 16
	job.Streams = kafka.New(*source)
	return nil
}

func (k *kafkaLayer) subscription() string {
	return k.source.Pattern.Text() + strings.Join(slices.Sorted(slices.Values(k.source.Topics)), ",")
}

// defaultName is as stable as selectionID has to be.
func (k *kafkaLayer) defaultName() string {
	return nameJob(k.subscription(), []byte("kafka "+k.subscription()+" "+k.sync.job.SelectionID))
}

func (k *kafkaLayer) finishRegistry() error {
	if k.source.Format != formats.DebeziumAvro {
		return nil
	} else if k.registryURL == "" {
		return errors.New("value.format=debezium-avro needs --kafka_conf schema.registry.url")
	}
	options := []sr.ClientOpt{sr.URLs(schema.SplitList(k.registryURL)...)}
	if user, password, given := strings.Cut(k.registryLogin, ":"); given {
		options = append(options, sr.BasicAuth(user, password))
	}
	client, err := sr.NewClient(options...)
	k.source.Registry = &formats.Registry{Client: client}
	return err
}
