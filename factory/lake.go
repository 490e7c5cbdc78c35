package factory

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go/table"

	"lakesync/actions"
	"lakesync/lakehouse"
	"lakesync/lakehouse/history"
)

// lakeLayer is what every action takes: where the lake is, and the process's means.
type lakeLayer struct {
	lake        lakehouse.Config
	warehouse   string // by the flag; the catalog's key wins
	memoryLimit int64
	asJSON      bool

	// These keys of the lake's conf are for a sync to heed.
	lowerCase       bool
	sinkParallelism int
	tags            tagKeys
}

func (l *lakeLayer) warehouseOptions() []option {
	return []option{
		{name: "warehouse", value: "DIR", set: into(&l.warehouse, someText),
			usage: "The directory that holds the lake. Short for `--catalog_conf warehouse=DIR`."},
		{name: "catalog_conf", value: "KEY=VALUE", repeats: true, conf: l.catalogConf(), usage: "A setting of the catalog."},
	}
}

func (l *lakeLayer) databaseOption() option {
	return option{name: "database", value: "NAME", required: true, set: into(&l.lake.Database, someText), usage: "The database in the lake."}
}

func (l *lakeLayer) processOptions() []option {
	return []option{
		{name: "memory_limit", value: "SIZE", fallback: "512MiB", set: into(&l.memoryLimit, size(128<<20)),
			usage: "The memory that the process keeps within."},
		{name: "cache_dir", value: "DIR", set: into(&l.lake.CacheDir, someText),
			usage: "Where key indexes, large transactions and large sorts are kept. Deleting it loses nothing. By default `lakesync` in the user's cache directory."},
		{name: "output", value: "text|json", fallback: "text", set: into(&l.asJSON, oneOf(map[string]bool{"text": false, "json": true})),
			usage: "The form of the result on standard output."},
		{name: "force_start_flink_job", value: boolean},
		{name: "path", value: "DIR", set: func(string) error { return errors.New("use --warehouse and --database") }},
	}
}

func (l *lakeLayer) finish() (err error) {
	if l.lake.CacheDir == "" {
		base, err := os.UserCacheDir()
		if l.lake.CacheDir = filepath.Join(base, "lakesync"); err != nil { // a service may have no home
			l.lake.CacheDir = filepath.Join(os.TempDir(), fmt.Sprint("lakesync-", os.Getuid()))
		}
	}
	if r := history.RetentionOf(l.lake.Properties, time.Time{}); r.Max < r.Min {
		return errors.New("snapshot.num-retained.max is below snapshot.num-retained.min")
	}
	l.lake.Warehouse, err = localWarehouse(cmp.Or(l.lake.Warehouse, l.warehouse))
	return err
}

// usualCores leaves the rest of a large machine, and of the memory limit, to others.
func usualCores() int { return min(max(runtime.GOMAXPROCS(0), 2), 8) }

// shareMemory gives the lake its shares, and returns the one for buffered changes.
func (l *lakeLayer) shareMemory(workers int) int64 {
	shares := actions.ShareMemory(l.memoryLimit, workers)
	l.lake.IndexMemory, l.lake.RowGroupBytes, l.lake.SortBytes = shares.Indexes, shares.RowGroup, shares.Sort
	return shares.Changes
}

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

func (l *lakeLayer) catalogConf() *conf {
	const defaultPrefix = "table-default."
	return &conf{
		keys: []option{
			{name: "warehouse", value: "DIR", set: into(&l.lake.Warehouse, someText),
				usage: "The directory that holds the lake, as a path or a `file:` URL."},
			{name: "metastore", aliases: []string{"type"}, value: "filesystem", fallback: "filesystem",
				set:   into(new(bool), oneOf(map[string]bool{"filesystem": true, "hadoop": true})),
				usage: "The kind of catalog: a directory in Iceberg's Hadoop layout."},
			{name: "case-sensitive", aliases: []string{"allow-upper-case"}, value: boolean, fallback: "true", set: into(&l.lowerCase, untruth),
				usage: "With false, the names of tables and columns are put in lower case."},
		},
		meaningless: []string{
			"uri", "lock.*", "lock-*", "client-pool-size", "cache-enabled", "cache.*", "table.type", "hive-conf-dir", "hadoop-conf-dir",
			"s3.*", "s3a.*", "fs.*", "jdbc.*", "catalog-key", "token", "token.*", "header.*", "dlf.*", "sync-all-properties",
		},
		passed: []string{defaultPrefix + "*"},
		pass: func(key, value string) error {
			// Only what is stored with a table can be a default for new ones.
			var defaults lakeLayer
			problems := defaults.tableConf().apply("as a default,", []string{strings.TrimPrefix(key, defaultPrefix) + "=" + value}, &notes{})
			if problems != nil {
				return errors.New(problems[0])
			} else if defaults.lake.IgnoreDeletes || defaults.tags.mode != "" {
				return errors.New("give it to --table_conf instead")
			} else if version := defaults.lake.FormatVersion; version != 0 {
				setProperty(&l.lake.Defaults, table.PropertyFormatVersion, strconv.Itoa(version))
			}
			for property, value := range defaults.lake.Properties {
				setProperty(&l.lake.Defaults, property, value)
			}
			return nil
		},
	}
}
