package factory

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse"
	"lakesync/lakehouse/history"
)

func setProperty[M ~map[string]string](properties *M, key, value string) {
	if *properties == nil {
		*properties = M{}
	}
	(*properties)[key] = value
}

// property declares a Paimon key that stands for an Iceberg table property.
func property[T any](l *lakeLayer, paimon, key, value, usage string, parse func(string) (T, error)) option {
	var aliases []string
	if !strings.HasPrefix(key, "lakesync.") {
		aliases = []string{key}
	}
	return option{name: paimon, aliases: aliases, value: value, usage: usage, set: func(text string) error {
		parsed, err := parse(text)
		setProperty(&l.lake.Properties, key, fmt.Sprint(parsed))
		return err
	}}
}

// modeKey declares one of Iceberg's properties for how rows are removed.
func (l *lakeLayer) modeKey(key, usage string) option {
	modes := map[string]string{lakehouse.CopyOnWrite: lakehouse.CopyOnWrite, lakehouse.MergeOnRead: lakehouse.MergeOnRead}
	o := property(l, key, key, lakehouse.CopyOnWrite+"|"+lakehouse.MergeOnRead, usage, oneOf(modes))
	o.aliases = nil
	return o
}

func (l *lakeLayer) tableConf() *conf {
	codecs := map[string]string{"none": "uncompressed", "zlib": "gzip", "deflate": "gzip"}
	for name := range lakehouse.Codecs {
		codecs[name] = name
	}
	milliseconds := func(text string) (string, error) {
		d, err := longDuration(text)
		return strconv.FormatInt(d.Milliseconds(), 10), err
	}
	const lastWins = "a target holds the source's latest row for each key"
	return &conf{
		keys: append([]option{
			property(l, "file.compression", table.ParquetCompressionKey, "CODEC", "`zstd` (the default), `snappy`, `gzip`, `lz4`, `brotli` or `none`. Since not all readers have them, `lz4` writes Snappy and `brotli` Zstandard.", oneOf(codecs)),
			property(l, "file.compression.zstd-level", table.ParquetCompressionLevelKey, "N", "The level of compression; 1 by default.", number(1, 22)),
			property(l, "target-file-size", table.WriteTargetFileSizeBytesKey, "SIZE", "The size at which a data file ends; 128 MiB by default.", size(1<<10)),
			property(l, "parquet.block.size", table.ParquetRowGroupSizeBytesKey, "SIZE", "The most data in a row group, before compression.", size(1<<10)),
			{name: table.PropertyFormatVersion, value: "2|3", set: into(&l.lake.FormatVersion, number(2, 3)),
				usage: "Iceberg's format; 2 by default. With 3, existing targets are upgraded for good."},
			l.modeKey(lakehouse.DeleteModeProperty, "With `copy-on-write`, a commit rewrites the data files that lose rows, and no snapshot has delete files. `merge-on-read` by default."),
			l.modeKey(lakehouse.UpdateModeProperty, "The same. A target copies on write if any of the three keys says so."),
			l.modeKey(lakehouse.MergeModeProperty, "The same."),
			property(l, "write-only", lakehouse.WriteOnlyProperty, boolean, "Leave compaction, expiry and orphans to the maintenance actions.", truth),
			property(l, "num-sorted-run.compaction-trigger", lakehouse.TriggerProperty, "N", "How many small files of like size are merged; 10 by default.", number(2, 1<<20)),
			property(l, "compaction.delete-ratio-threshold", lakehouse.DeleteRatioProperty, "SHARE", "The share of deleted rows from which a file is rewritten without them; 0.3 by default.", share),
			property(l, "snapshot.time-retained", table.MaxSnapshotAgeMsKey, "DURATION", "How long a snapshot is kept once it is no longer current; an hour by default.", milliseconds),
			property(l, "snapshot.num-retained.min", table.MinSnapshotsToKeepKey, "N", "How many are kept whatever their age; by default only the current one.", number(1, math.MaxInt32)),
			property(l, "snapshot.num-retained.max", history.MaxSnapshotsKey, "N", "How many are kept at most, with their files; no limit by default.", number(1, math.MaxInt32)),
			property(l, "snapshot.num-listed.max", history.MaxListedKey, "N", "About how many the metadata lists. The files of older ones stay for their time. "+
				"800 by default, or no limit if `snapshot.time-retained` or `snapshot.num-retained.max` is set.", number(1, math.MaxInt32)),
			property(l, "snapshot.expire.limit", history.LimitKey, "N", "How many one expiry removes at most; 50 by default.", number(1, math.MaxInt32)),
			{name: "sink.parallelism", value: "N", set: into(&l.sinkParallelism, number(1, 1<<15)), usage: "Stands in for `--parallelism`."},
			{name: "ignore-delete", aliases: []string{"deduplicate.ignore-delete"}, value: boolean, set: into(&l.lake.IgnoreDeletes, truth),
				usage: "Keep the rows that the source deletes, truncates or drops with a partition."},
			{name: "merge-engine", set: only("deduplicate", lastWins)},
			{name: "cdc.skip-corrupt-record", set: only("false", "to go on past rows that cannot be converted, use --on_bad_row dead_letter")},
			{name: table.WriteFormatDefaultKey, set: only("parquet", "lakesync writes Parquet")},
		}, l.tags.options()...),
		meaningless: []string{
			"bucket", "bucket-key", "changelog-producer", "changelog-producer.*", "changelog.*", "write-buffer-*", "file.format",
			"snapshot.expire.*", "num-sorted-run.*", "num-levels", "full-compaction.*", "compaction.*",
			"deletion-vectors.*", "dynamic-bucket.*", "partition.default-name", "partition.expiration-check-interval", "partition.timestamp-*",
			"tag.*", "cdc.schema-change-*", "cdc.retry-*", "cdc.log-corrupt-record", "metadata.*", "metastore.*", "manifest.*", "sink.*",
			"scan.*", "consumer*", "lookup*", "file-index.*", "orc.*", "parquet.*", "page-size", "local-merge-buffer-size", "sort-*",
		},
		refused: map[string]string{
			"sequence.field": lastWins, "rowkind.field": lastWins, "fields.*": lastWins, "partial-update.*": lastWins,
			"partition.expiration-time": "run expire_partitions from cron", "record-level.*": "old rows are not expired",
			"primary-key": "use --primary_keys", "partition": "use --partition_keys",
			"encryption.*": "files are not encrypted", "write.metadata.path": "metadata is kept with its table",
			"write.data.path": "data is kept with its table", "lakesync.*": "those properties are lakesync's own",
		},
		passed:   []string{"write.*", "read.*", "commit.*", "history.*", "gc.*", "engine.*", "compatibility.*", "comment"},
		passedTo: "the table's properties",
		pass: func(key, value string) error {
			setProperty(&l.lake.Properties, key, value)
			return nil
		},
	}
}
