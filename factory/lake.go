package factory

import (
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse"
)

// localWarehouse returns the absolute path of a warehouse.
func localWarehouse(location string) (string, error) {
	if location == "" {
		return "", errors.New("--warehouse is required")
	}
	if u, err := url.Parse(location); err == nil && u.Scheme == "file" {
		location = u.Path + u.Opaque
	} else if scheme, _, remote := strings.Cut(location, ":/"); remote && !strings.Contains(scheme, "/") {
		return "", fmt.Errorf("the warehouse is on %s, and lakesync writes only to a local or mounted directory", scheme)
	}
	return filepath.Abs(location)
}

func (s *syncLayer) catalogConf() *conf {
	const defaultPrefix = "table-default."
	return &conf{
		keys: []option{
			{name: "warehouse", value: "DIR", set: into(&s.job.Lake.Warehouse, someText),
				usage: "The directory that holds the lake, as a path or a `file:` URL."},
			{name: "metastore", aliases: []string{"type"}, value: "filesystem", fallback: "filesystem",
				set:   into(new(bool), oneOf(map[string]bool{"filesystem": true, "hadoop": true})),
				usage: "The kind of catalog: a directory in Iceberg's Hadoop layout."},
			{name: "case-sensitive", aliases: []string{"allow-upper-case"}, value: boolean, fallback: "true", set: into(&s.shape.LowerCase, untruth),
				usage: "With false, the names of tables and columns are put in lower case."},
		},
		meaningless: []string{
			"uri", "lock.*", "lock-*", "client-pool-size", "cache-enabled", "cache.*", "table.type", "hive-conf-dir", "hadoop-conf-dir",
			"s3.*", "s3a.*", "fs.*", "jdbc.*", "catalog-key", "token", "token.*", "header.*", "dlf.*", "sync-all-properties",
		},
		passed: []string{defaultPrefix + "*"},
		pass: func(key, value string) error {
			// Only what is stored with a table can be a default for new ones.
			var defaults syncLayer
			problems := defaults.tableConf().apply("as a default,", []string{strings.TrimPrefix(key, defaultPrefix) + "=" + value}, &notes{})
			if problems != nil {
				return errors.New(problems[0])
			} else if defaults.job.Lake.IgnoreDeletes {
				return errors.New("give it to --table_conf instead")
			}
			for property, value := range defaults.job.Lake.Properties {
				setProperty(&s.job.Lake.Defaults, property, value)
			}
			return nil
		},
	}
}

func setProperty(properties *iceberg.Properties, key, value string) {
	if *properties == nil {
		*properties = iceberg.Properties{}
	}
	(*properties)[key] = value
}

// property declares a Paimon key that stands for an Iceberg table property.
func property[T any](s *syncLayer, paimon, key, value, usage string, parse func(string) (T, error)) option {
	return option{name: paimon, aliases: []string{key}, value: value, usage: usage, set: func(text string) error {
		parsed, err := parse(text)
		setProperty(&s.job.Lake.Properties, key, fmt.Sprint(parsed))
		return err
	}}
}

func (s *syncLayer) tableConf() *conf {
	codecs := map[string]string{"none": "uncompressed"}
	for name := range lakehouse.Codecs {
		codecs[name] = name
	}
	milliseconds := func(text string) (string, error) {
		d, err := duration(text)
		return strconv.FormatInt(d.Milliseconds(), 10), err
	}
	const lastWins = "a target holds the source's latest row for each key"
	return &conf{
		keys: []option{
			property(s, "file.compression", table.ParquetCompressionKey, "CODEC", "`zstd` (the default), `snappy`, `gzip`, `lz4`, `brotli` or `none`.", oneOf(codecs)),
			property(s, "file.compression.zstd-level", table.ParquetCompressionLevelKey, "N", "The level of compression; 1 by default.", number(1, 22)),
			property(s, "target-file-size", table.WriteTargetFileSizeBytesKey, "SIZE", "The size at which a data file ends; 128 MiB by default.", size(1<<10)),
			property(s, "parquet.block.size", table.ParquetRowGroupSizeBytesKey, "SIZE", "The most data in a row group, before compression.", size(1<<10)),
			property(s, "snapshot.time-retained", table.MaxSnapshotAgeMsKey, "DURATION", "How long an expiry of snapshots is to keep them.", milliseconds),
			property(s, "snapshot.num-retained.min", table.MinSnapshotsToKeepKey, "N", "How many snapshots an expiry is to keep at least.", number(1, 1<<30)),
			{name: "sink.parallelism", value: "N", set: into(&s.sinkParallelism, number(1, 1<<15)), usage: "Stands in for `--parallelism`."},
			{name: "ignore-delete", aliases: []string{"deduplicate.ignore-delete"}, value: boolean, set: into(&s.job.Lake.IgnoreDeletes, truth),
				usage: "Keep the rows that the source deletes, truncates or drops with a partition."},
			{name: "merge-engine", set: only("deduplicate", lastWins)},
			{name: "cdc.skip-corrupt-record", set: only("false", "a row that cannot be converted stops the job")},
			{name: table.PropertyFormatVersion, set: only("2", "lakesync writes Iceberg format version 2")},
			{name: table.WriteFormatDefaultKey, set: only("parquet", "lakesync writes Parquet")},
		},
		meaningless: []string{
			"bucket", "bucket-key", "changelog-producer", "changelog-producer.*", "changelog.*", "write-buffer-*", "write-only", "file.format",
			"snapshot.num-retained.max", "snapshot.expire.*", "num-sorted-run.*", "num-levels", "full-compaction.*", "compaction.*",
			"deletion-vectors.*", "dynamic-bucket.*", "partition.default-name", "partition.expiration-check-interval", "partition.timestamp-*",
			"tag.*", "cdc.schema-change-*", "cdc.retry-*", "cdc.log-corrupt-record", "metadata.*", "metastore.*", "manifest.*", "sink.*",
			"scan.*", "consumer*", "lookup*", "file-index.*", "orc.*", "parquet.*", "page-size", "local-merge-buffer-size", "sort-*",
		},
		refused: map[string]string{
			"sequence.field": lastWins, "rowkind.field": lastWins, "fields.*": lastWins, "partial-update.*": lastWins,
			"partition.expiration-time": "old rows are not expired", "record-level.*": "old rows are not expired",
			"primary-key": "use --primary_keys", "partition": "use --partition_keys",
			"encryption.*": "files are not encrypted", "write.metadata.path": "the directory catalog keeps metadata with its table",
			"write.data.path": "data is kept with its table", "lakesync.*": "those properties are lakesync's own",
		},
		passed: []string{"write.*", "read.*", "commit.*", "history.*", "gc.*", "engine.*", "compatibility.*", "comment"},
		pass: func(key, value string) error {
			setProperty(&s.job.Lake.Properties, key, value)
			return nil
		},
	}
}
