package factory

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"lakesync/actions"
	"lakesync/actions/engine/config"
	"lakesync/schema"
	"lakesync/schema/expression"
)

// syncLayer is what every sync takes. A scope adds to it what a sync of a
// database or of one table takes, and a source its own conf.
type syncLayer struct {
	lakeLayer
	job   config.Job
	shape schema.Shape
	// oneTable means that the scope is that of one table.
	oneTable bool
	// ofPipeline means that the scope is that of a pipeline file, which needs no --database.
	ofPipeline bool
	// sourceMetadata adds each of the metadata columns that only the source has.
	sourceMetadata map[string]func()

	mostWorkers int
	dryRun      bool
	verifier    actions.BackgroundVerifier
	monitoring  actions.Monitoring
}

// layer is a part of a sync's factory.
type layer interface {
	options() []option
	// finish runs once all options are set.
	finish() error
}

// syncFactory composes the layers of one sync action.
type syncFactory struct {
	sync          *syncLayer
	scope, source layer
}

// syncingDatabase and syncingTable give a source's layer their scope.
func syncingDatabase(source func(*syncLayer) layer) func() factory {
	return func() factory {
		base := &syncLayer{}
		return syncFactory{base, &databaseLayer{sync: base}, source(base)}
	}
}

func syncingTable(source func(*syncLayer) layer) func() factory {
	return func() factory {
		base := &syncLayer{oneTable: true}
		return syncFactory{base, tableLayer{base}, source(base)}
	}
}

func (f syncFactory) options() []option {
	return slices.Concat(f.sync.targetOptions(), f.source.options(), f.scope.options(), f.sync.syncOptions())
}

// syncOptions are those that follow the scope's.
func (s *syncLayer) syncOptions() []option {
	return slices.Concat(s.shapeOptions(), s.stageOptions(), s.wideOptions(), s.runOptions(), s.qualityOptions(), s.watchOptions(), s.processOptions())
}

func (f syncFactory) build(out *actions.Output, console *actions.Console) (actions.Action, error) {
	if err := f.finishJob(out, console); err != nil {
		return nil, err
	}
	f.sync.monitoring.Console = console
	return &actions.Sync{Job: f.sync.job, MemoryLimit: f.sync.memoryLimit, DryRun: f.sync.dryRun, BackgroundVerifier: f.sync.verifier, Monitoring: f.sync.monitoring, Output: *out}, nil
}

func (f syncFactory) finishJob(out *actions.Output, console *actions.Console) error {
	f.sync.job.Log, out.JSON = console.Log, f.sync.asJSON
	err := errors.Join(f.sync.finish(), f.scope.finish())
	f.sync.job.SelectionID = selectionID(f.sync.job)
	f.sync.job.Naming.Home, f.sync.lake.Qualified = f.sync.lake.Database, f.sync.job.Naming.IsQualified()
	if err = errors.Join(err, f.source.finish()); err != nil {
		return err
	}
	f.sync.finishStages()
	if err := f.sync.finishWides(); err != nil {
		return err
	}
	if f.sync.job.RecopyWhenLost && f.sync.job.Streams != nil {
		return errors.New("--on_lost_position recopy needs tables to copy, and a topic has none; --kafka_conf fail-on-data-loss=false goes on without the lost messages")
	}
	workers := cmp.Or(f.sync.job.Parallelism, f.sync.sinkParallelism, usualCores())
	workers = min(workers, int(f.sync.memoryLimit/actions.MemoryPerWorker), workersWithinFileLimit())
	f.sync.job.Parallelism = min(workers, cmp.Or(f.sync.mostWorkers, workers))
	f.sync.job.BufferBytes, f.sync.lake.Cores = f.sync.shareMemory(f.sync.job.Parallelism), f.sync.job.Parallelism
	f.sync.job.Lake = f.sync.lake
	f.sync.job.Name = cmp.Or(f.sync.job.Name, f.sync.job.SelectionID)
	return nil
}

func (s *syncLayer) targetOptions() []option {
	database := s.databaseOption()
	if s.ofPipeline {
		database.required, database.usage = false, "The database for the job's record and dead letters. By default the one that all routes lead to, or that all tables come from, or else `lakesync`."
	}
	return append(s.warehouseOptions(), database,
		option{name: "table_conf", value: "KEY=VALUE", repeats: true, conf: s.tableConf(), usage: "A setting of every target."})
}

func (s *syncLayer) addMetadata(list string) error {
	adders := map[string]func(){}
	for _, m := range []schema.Metadata{schema.DatabaseName, schema.TableName, schema.OperationTime} {
		adders[string(m)] = func() { s.shape.Metadata = append(s.shape.Metadata, m) }
	}
	maps.Copy(adders, s.sourceMetadata)
	for _, name := range schema.SplitList(list) {
		add, err := oneOf(adders)(name)
		if err != nil {
			return err
		}
		add()
	}
	return nil
}

func (s *syncLayer) shapeOptions() []option {
	return []option{
		{name: "primary_keys", value: "COLUMNS", set: into(&s.shape.PrimaryKey, nameList),
			usage: "The key of the targets, in place of the source's. It may name computed and metadata columns."},
		{name: "sync_primary_keys_from_source_schema", aliases: []string{"sync_pkeys_from_source_schema"}, value: boolean, fallback: "true",
			set:   into(&s.shape.NoSourceKey, untruth),
			usage: "With false, a target that `--primary_keys` gives no key is append-only: an update adds a row, a delete does nothing."},
		{name: "partition_keys", value: "COLUMNS", set: into(&s.shape.Partition, schema.ParsePartitions),
			usage: "Partition by these columns, or by `year(c)`, `month(c)`, `day(c)`, `hour(c)`, `bucket(N,c)`, `truncate(N,c)`."},
		typeMappingOption(&s.shape.Mapping),
		{name: "computed_column", value: "NAME=FUNCTION(ARGS)", repeats: true, set: appending(&s.shape.Computed, expression.ParseComputed),
			usage: "Add a column computed from another."},
		{name: "metadata_column", value: "NAMES", repeats: true, set: s.addMetadata,
			usage: "Add any of the columns `database_name`, `table_name`, `op_ts`; from Kafka also `topic`, `partition`, `offset`, `timestamp`, `timestamp_type`."},
		{name: "metadata_column_prefix", value: "TEXT", set: into(&s.shape.MetadataPrefix, anyText),
			usage: "Put this before the name of each metadata column."},
		{name: "excluding_columns", value: "PATTERN", set: into(&s.job.ExcludedColumns, pattern("--excluding_columns")),
			usage: "Leave out the columns whose `table.column` matches. Their values never reach the lake."},
		{name: "schema_change", value: "mirror|lenient|fail", fallback: "mirror",
			set:   into(&s.job.SchemaChange, oneOf(map[string]config.SchemaPolicy{"mirror": config.Mirror, "lenient": config.Lenient, "fail": config.Fail})),
			usage: "Follow a schema change exactly, only add to the target, or stop before it."},
		{name: "keyless_tables", value: "skip|sync",
			set:   into(&s.job.Keyless, oneOf(map[string]config.KeylessPolicy{"skip": config.SkipKeyless, "sync": config.SyncKeyless})),
			usage: "What to do with a table that has no primary key: `sync` by default. From Kafka, `skip` keeps every version of its rows; by default its inserts are appended, and any other change pauses it."},
	}
}

func (s *syncLayer) runOptions() []option {
	return []option{
		{name: "until", value: "caught_up", set: into(&s.job.Bounded, oneOf(map[string]bool{"caught_up": true, "caught-up": true})),
			usage: "Finish the copy, apply the log up to that moment, commit and exit. Otherwise run until stopped."},
		{name: "commit_interval", value: "DURATION", set: into(&s.job.CommitInterval, duration),
			usage: "How often changes are committed. By default every 10s on a local disk, and every minute elsewhere."},
		{name: "commit_transactions", value: "N", set: into(&s.job.CommitTransactions, number[int64](1, math.MaxInt32)),
			usage: "Also commit after every N source transactions that change synced tables."},
		{name: "recopy", value: "PATTERN", set: into(&s.job.Recopy, pattern("--recopy")),
			usage: "Copy these tables afresh, catch up and exit. It matches `table`, `database.table` or the target's name. Beside a running sync of a database, that run makes the copy."},
		{name: "on_lost_position", value: "stop|recopy", fallback: "stop", set: into(&s.job.RecopyWhenLost, oneOf(map[string]bool{"stop": false, "recopy": true})),
			usage: "With recopy, tables are copied afresh when the database no longer has their log or slot. It does not apply to Kafka."},
		{name: "dry_run", value: boolean, set: into(&s.dryRun, truth),
			usage: "Check the source, print the plan, and write nothing."},
		{name: "job_name", value: "NAME", set: into(&s.job.Name, jobName),
			usage: "The name of the job. By default it is made from what the job selects and how it names the targets."},
		{name: "on_table_error", value: "stop|pause", set: into(&s.job.OnTableError, oneOf(map[string]config.ErrorPolicy{"stop": config.AlwaysStop, "pause": config.AlwaysPause})),
			usage: "With pause, a table that cannot go on keeps its position and is tried again later, while the others continue. " +
				"A sync pauses by default, except for `--schema_change fail`, `--max_rejected_share` and options that contradict the lake."},
		{name: "retry_for", value: "DURATION", fallback: "10min", set: into(&s.job.RetryFor, duration),
			usage: "How long to keep trying while the source or the storage fails."},
		{name: "standby", value: boolean, set: into(&s.job.Standby, truth),
			usage: "If another run holds the job, wait to take it over."},
		{name: "lease", value: "DURATION", fallback: "3min", set: into(&s.job.Lease, oneSecondOrMore),
			usage: "How long after this run's last sign of life another may take the job over. An idle job saves its position three times a lease."},
		{name: "parallelism", value: "N", set: into(&s.job.Parallelism, number(1, 256)),
			usage: "Chunks copied at once, tables committed at once on a local disk, and the cores that one table's changes and compaction take. By default the number of processors, from 2 to 8; at most one for each 16 MiB of `--memory_limit`."},
	}
}

func (s *syncLayer) finish() error {
	if err := s.lakeLayer.finish(); err != nil {
		return err
	}
	if s.lake.IgnoreDeletes && s.keepsPast() {
		return errors.New("ignore-delete hides deletes from soft deletes and histories; leave it out, since soft deletes and histories already keep the deleted rows")
	}
	if s.shape.Mapping.HasVariants() && s.lake.FormatVersion == 2 {
		return errors.New("--type_mapping json-to-variant needs Iceberg's format version 3; leave out format-version=2")
	}
	job := &s.job
	if s.lake.Catalog.IsLocal() {
		job.CommitInterval = cmp.Or(job.CommitInterval, 10*time.Second)
	}
	job.CommitInterval = cmp.Or(job.CommitInterval, time.Minute)
	job.Tagging, s.shape.LowerCase = s.tags.tagging(), s.lowerCase
	return s.finishShape()
}

func (s *syncLayer) finishShape() (err error) {
	job := &s.job
	if s.shape.Computed, err = schema.OrderComputed(s.shape.Computed); err != nil {
		return fmt.Errorf("--computed_column %w", err)
	}
	s.shape.Zone = cmp.Or(s.shape.Zone, time.Local)
	job.Shape, job.Naming.LowerCase = &s.shape, s.shape.LowerCase
	job.Bounded = job.Bounded || job.Recopy != nil
	return nil
}

func (f syncFactory) configure(console *actions.Console) { f.sync.configure(console) }
