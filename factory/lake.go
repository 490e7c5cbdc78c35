package factory

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"lakesync/actions"
	"lakesync/lakehouse"
	"lakesync/lakehouse/cache"
	"lakesync/lakehouse/history"
	"lakesync/lakehouse/store"
)

// lakeLayer is what every action takes: where the lake is, and the process's means.
type lakeLayer struct {
	lake        lakehouse.Config
	warehouse   string // by the flag; the catalog's key wins
	memoryLimit int64
	cacheSize   int64
	asJSON      bool
	logAsJSON   bool
	logLevel    slog.Level

	caseSensitive *bool

	// These keys of the lake's conf are for a sync to heed.
	lowerCase       bool
	sinkParallelism int
	tags            tagKeys
}

func (l *lakeLayer) warehouseOptions() []option {
	return []option{
		{name: "warehouse", value: "LOCATION", set: into(&l.warehouse, someText),
			usage: "The directory, bucket or cluster that holds the lake. Short for `--catalog_conf warehouse=LOCATION`."},
		{name: "catalog_conf", value: "KEY=VALUE", repeats: true, conf: l.catalogConf(), usage: "A setting of the catalog or the storage."},
	}
}

func (l *lakeLayer) databaseOption() option {
	return option{name: "database", value: "NAME", required: true, set: into(&l.lake.Database, someText), usage: "The database in the lake."}
}

var isJSON = oneOf(map[string]bool{"text": false, "json": true})

func (l *lakeLayer) configure(console *actions.Console) {
	console.Configure(l.logAsJSON, l.logLevel)
	l.memoryLimit = fitMemory(l.memoryLimit, console.Log)
	warnOfFileLimit(console.Log)
	l.findCache()
	l.lake.Cache = cache.NewSpace(l.lake.CacheDir, l.cacheSize, console.Log)
}

func (l *lakeLayer) processOptions() []option {
	return []option{
		{name: "memory_limit", value: "SIZE", fallback: "512MiB", set: into(&l.memoryLimit, size(leastMemory)),
			usage: "The memory that the process keeps within."},
		{name: "cache_dir", value: "DIR", set: into(&l.lake.CacheDir, someText),
			usage: "Where key indexes, large transactions, large sorts, uploads and the replicas of `mysql_sync_kafka` are kept. Deleting it loses nothing. By default `lakesync` in the user's cache directory."},
		{name: "cache_size", value: "SIZE", fallback: "10GiB", set: into(&l.cacheSize, size(0)),
			usage: "The most that indexes and fetched files take in `--cache_dir`. The least recently used are removed first, and also when the disk is nearly full. Scratch files and replicas come on top."},
		{name: "output", value: "text|json", fallback: "text", set: into(&l.asJSON, isJSON),
			usage: "The form of the result on standard output."},
		{name: "log_format", value: "text|json", fallback: "text", set: into(&l.logAsJSON, isJSON),
			usage: "The form of the log on standard error."},
		{name: "log_level", value: "debug|info|warn|error", fallback: "info",
			set:   into(&l.logLevel, oneOf(map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError})),
			usage: "The least that the log shows."},
		{name: "force_start_flink_job", value: boolean},
		{name: "path", value: "DIR", set: func(string) error { return errors.New("use --warehouse and --database") }},
	}
}

func (l *lakeLayer) findCache() {
	if l.lake.CacheDir == "" {
		base, err := os.UserCacheDir()
		l.lake.CacheDir = filepath.Join(base, "lakesync")
		if err != nil { // a service may have no home
			l.lake.CacheDir = filepath.Join(os.TempDir(), fmt.Sprint("lakesync-", os.Getuid()))
		}
	}
}

func (l *lakeLayer) finish() error {
	if r := history.RetentionOf(l.lake.Properties, time.Time{}); r.Max < r.Min {
		return errors.New("snapshot.num-retained.max is below snapshot.num-retained.min; raise the maximum or lower the minimum")
	}
	return l.finishCatalog()
}

// usualCores leaves the rest of a large machine, and of the memory limit, to others.
func usualCores() int { return min(max(runtime.GOMAXPROCS(0), 2), 8, workersWithinFileLimit()) }

// shareMemory gives the lake its shares, and returns the one for buffered changes.
func (l *lakeLayer) shareMemory(workers int) int64 {
	shares := actions.ShareMemory(l.memoryLimit, workers)
	l.lake.IndexMemory, l.lake.RowGroupBytes, l.lake.SortBytes = shares.Indexes, shares.RowGroup, shares.Sort
	if !l.lake.Catalog.IsLocal() {
		l.lake.IOConcurrency = min(actions.IOConcurrency(l.memoryLimit), ioConcurrencyWithinFileLimit())
		l.lake.Catalog.Storage.Recent = store.NewRecent(shares.RecentFiles)
	}
	return shares.Changes
}
