package factory

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"lakesync/factory/yamlfile"
	"lakesync/schema"
)

// sinkKeys are those that every sink has.
func (p *pipeline) sinkKeys() []key {
	return []key{
		{name: "type", usage: "`iceberg`, `paimon` (which is written as Iceberg) or `kafka`.", take: later}, {name: "name", take: later},
		{name: "include.schema.changes", nested: true, take: later}, {name: "exclude.schema.changes", nested: true, take: later},
	}
}

// passing declares the keys that begin with a prefix as those of a conf flag, in which they begin with another.
func (p *pipeline) passing(prefix, flag, flagPrefix string) key {
	return key{name: prefix, usage: "Stands for `--" + flag + " " + flagPrefix + "KEY=VALUE`.", take: func(n *yamlfile.Node) {
		p.setKey(flag, flagPrefix+strings.TrimPrefix(n.Key, prefix), n.Text, n)
	}}
}

func (p *pipeline) lakeSinkKeys() []key {
	const catalog = "catalog.properties."
	return append(p.sinkKeys(),
		key{name: catalog + "catalog-impl", take: func(n *yamlfile.Node) {
			if kind := strings.ToLower(strings.TrimSuffix(path.Ext(n.Text), "Catalog")); catalogKinds[strings.TrimPrefix(kind, ".")] != "" {
				p.setKey("catalog_conf", "metastore", kind[1:], n)
			} else {
				p.fail(n, "lakesync has no catalog %s; it has Iceberg's for Hadoop, Hive, REST, JDBC and Glue", n.Text)
			}
		}},
		p.passing(catalog, "catalog_conf", ""), p.passing("hadoop.conf.", "catalog_conf", "hadoop."), p.passing("table.properties.", "table_conf", ""),
		key{name: "partition.key", usage: "The partitions of some targets, as `db.t1:a,day(b);db.t2:c`.", take: p.takePartitionKeys},
		key{name: "sink.compaction."}, key{name: "job.id.prefix"}, key{name: "commit.user-prefix"}, key{name: "commit.user"},
	)
}

func (p *pipeline) takeLakeSink(kind string) {
	p.sections["catalog_conf"], p.sections["table_conf"] = "sink: catalog.properties.", "sink: table.properties."
	p.places["--warehouse"] = p.file.Get("sink").Place() + ": catalog.properties.warehouse"
	p.takeKeys(p.file.Get("sink").All(), p.lakeSinkKeys(), nil)
	if kind == "paimon" {
		p.notes.notices = append(p.notes.notices, "the sink is of type paimon, and lakesync writes Iceberg tables; read them as Iceberg, and give them a warehouse of their own")
	}
}

func (p *pipeline) takePartitionKeys(n *yamlfile.Node) {
	for item := range strings.SplitSeq(strings.TrimRight(n.Text, "; "), ";") {
		target, list, _ := strings.Cut(item, ":")
		database, table, _ := strings.Cut(strings.TrimSpace(target), ".")
		partitions, err := schema.ParsePartitions(list)
		p.check(n, err)
		if err == nil && (table == "" || partitions == nil) {
			p.fail(n, "%q is not of the form database.table:column,column", item)
		}
		p.scope.partitions = append(p.scope.partitions, targetPartitions{database, table, partitions})
	}
}

func (p *pipeline) kafkaSinkKeys() []key {
	const routing = "name the topics in routes"
	return append(p.sinkKeys(),
		p.passing("properties.", "kafka_conf", "properties."),
		key{name: "topic", usage: "The topic of the job's one table.", take: func(n *yamlfile.Node) {
			all, _ := schema.ParsePattern(n.Key, ".*") // it is valid
			p.base.job.Naming.Routes = []schema.RouteRule{{Tables: all, Target: n.Text}}
		}},
		key{name: "value.format", take: func(n *yamlfile.Node) { p.setKey("kafka_conf", n.Key, n.Text, n) }},
		key{name: "key.format", take: func(n *yamlfile.Node) {
			p.check(n, only("json", "lakesync writes message keys in no other format")(n.Text))
		}},
		key{name: "debezium-json.include-schema.enabled", usage: "With true, each message has its schema.", take: func(n *yamlfile.Node) {
			p.setKey("kafka_conf", "schemas.enable", n.Text, n)
		}},
		key{name: "sink.add-tableId-to-header-enabled", take: func(n *yamlfile.Node) {
			p.check(n, only("false", "the field source of each message names the table")(n.Text))
		}},
		p.refused("sink.custom-header", "leave it out"), p.refused("sink.tableId-to-topic.mapping", routing),
		key{name: "partition.strategy"}, key{name: "sink.delivery-guarantee"},
	)
}

// takeKafkaSink names each topic as Flink CDC does, by its table or its route alone. The prefix then only names the job.
func (p *pipeline) takeKafkaSink(source publishedLayer) factory {
	sink, origin := p.file.Get("sink"), p.file.Get("source")
	p.sections["kafka_conf"] = "sink: "
	identity := strings.Join([]string{origin.Get("tables").String(), origin.Get("tables.exclude").String(), origin.Get("slot.name").String(), sink.Get("topic").String()}, "\n")
	for _, rule := range p.base.job.Naming.Routes {
		identity += "\n" + rule.String()
	}
	p.setKey("kafka_conf", "topic.prefix", nameJob("pipeline", []byte(identity)), sink)
	p.setKey("kafka_conf", "schemas.enable", "false", sink)
	p.setKey("kafka_conf", "tombstones.on.delete", "false", sink)
	p.takeKeys(sink.All(), p.kafkaSinkKeys(), nil)
	f := &publishFactory{sync: p.base, scope: p.scope, source: source}
	f.producer.Unprefixed, p.scope.toTopics = true, true
	return f
}

// pipelineScope is the layer that selects and names the tables of a pipeline file.
type pipelineScope struct {
	sync *syncLayer
	// sourceDatabases has the pattern of each that the source names.
	sourceDatabases []string
	partitions      []targetPartitions
	// toTopics means that the sink is Kafka.
	toTopics bool
}

type targetPartitions struct {
	database, table string
	partitions      []schema.Partition
}

func (s *pipelineScope) options() []option {
	job := &s.sync.job
	return []option{
		{name: "mode", value: "divided|combined", set: into(&job.NewTablesAtOnce, oneOf(map[string]bool{"divided": false, "combined": true})),
			usage: "With `combined`, a table that is created during the run is copied at once. By default as `" + newlyCreatedKey + "` says."},
		{name: "ignore_incompatible", value: boolean, set: into(&job.IgnoreIncompatible, truth), usage: "Skip a table whose target exists and cannot take it, rather than fail."},
	}
}

var literalName = regexp.MustCompile(`^[\pL\pN_-]+$`)

// home returns the database for the job's record, unless the user names one: the one that all routes lead to, or else that all tables come from.
func (s *pipelineScope) home() string {
	var routed []string
	for _, rule := range s.sync.job.Naming.Routes {
		database, _, _ := strings.Cut(rule.Target, ".")
		routed = append(routed, database)
	}
	for _, candidates := range [][]string{routed, s.sourceDatabases} {
		if names := schema.Distinct(candidates); len(names) == 1 && literalName.MatchString(names[0]) {
			return s.sync.shape.Name(names[0])
		}
	}
	return "lakesync"
}

func (s *pipelineScope) finish() error {
	naming, lake := &s.sync.job.Naming, &s.sync.lake
	if s.toTopics {
		return nil
	}
	naming.KeepsDatabase, lake.Database = true, cmp.Or(lake.Database, s.home())
	naming.Home = lake.Database
	for _, t := range s.partitions {
		setEntry(&s.sync.shape.TargetPartition, naming.Qualify(s.sync.shape.Name(t.database), s.sync.shape.Name(t.table)), slices.Clone(t.partitions))
	}
	return nil
}

func setEntry[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}
