// Package lakehouse writes Iceberg tables: Parquet files, position deletes, and
// commits that carry the caller's state together with its rows. It knows
// nothing of sources; positions and definitions are opaque to it.
//
// After an error from any method that writes, a Table is of no more use: open
// it again, and carry on from what it has stored.
package lakehouse

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/apache/iceberg-go"
	"golang.org/x/sync/semaphore"

	"lakesync/lakehouse/cache"
	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/keyindex"
	"lakesync/lakehouse/metacache"
	"lakesync/lakehouse/pool"
	"lakesync/lakehouse/store"
	"lakesync/schema"
)

// Config describes the target database.
type Config struct {
	Catalog  catalog.Config
	Database string
	// Qualified means that a table's name with a dot has another database before that.
	Qualified bool
	// OpenCatalog, if set, gives the catalog instead of Catalog. The simulation has one in memory.
	OpenCatalog func(database string) catalog.Catalog
	// Properties are set on every target, Defaults on new ones only.
	Properties, Defaults iceberg.Properties
	// IgnoreDeletes keeps deleted rows in the targets.
	IgnoreDeletes bool
	// FormatVersion, if set, is what new targets have and older ones are upgraded to.
	FormatVersion int
	ReadOnly      bool
	Writer        Writer // Sync by default

	CacheDir string
	// Cache is the room that all lakes of the process share. By default it is CacheDir without a limit.
	Cache *cache.Space
	// IndexMemory is for the key indexes of all tables together. Their metadata and their lists of files may each take about half as much.
	IndexMemory int64
	// RowGroupBytes is the data that each open writer holds at most.
	RowGroupBytes int64
	// SortBytes is the data that each rewrite sorts in memory.
	SortBytes int64
	// Cores is how many the work on one table may take.
	Cores int
	// IOConcurrency is how many tables, or files, are worked on at once where each mostly waits for a server.
	IOConcurrency int
}

// Lake is the target database. It is safe for concurrent use; its tables are not.
type Lake struct {
	cfg       Config
	databases *catalog.Databases
	// home has the tables of the lake's own database, and catalog those that it can name.
	home, catalog catalog.Catalog
	limits        catalog.Limits
	indexes       *keyindex.Budget
	workers       pool.Pool
	ioWorkers     pool.Pool
	// commitRewrites bounds the memory of the rewrites that commits wait for, however many tables commit at once.
	commitRewrites *semaphore.Weighted
	// largeRows has the rewrites that meet such rows take turns.
	largeRows *semaphore.Weighted
	// fileLists is the memory for the files of branches between their commits.
	fileLists *fileListBudget
}

// Open returns the lake, having seen that its servers answer. It writes nothing until a table or job is created.
func Open(ctx context.Context, cfg Config) (*Lake, error) {
	if cfg.Cache == nil {
		cfg.Cache = cache.NewSpace(cfg.CacheDir, math.MaxInt64, slog.New(slog.DiscardHandler))
	}
	cfg.Catalog.Storage.CacheDir = cfg.Cache.Dir()
	cfg.Catalog.Metadata = metacache.New(metacache.Config{
		ParsedBytes: cfg.IndexMemory / 2, PackedBytes: cfg.IndexMemory / 8, InUse: 2 + max(cfg.Cores, cfg.IOConcurrency),
		Scratch: func() (*os.File, error) { return cache.Unnamed(cfg.Cache.Dir()) },
	})
	databases := catalog.NewDatabases(func(database string) (catalog.Catalog, error) { return cfg.openCatalog(ctx, database) })
	l := &Lake{cfg: cfg, databases: databases, limits: cfg.Catalog.Limits(), indexes: keyindex.NewBudget(cfg.IndexMemory, cfg.Cache), workers: pool.New(cfg.Cores)}
	l.commitRewrites, l.largeRows = semaphore.NewWeighted(maxCommitRewrites), semaphore.NewWeighted(1)
	l.fileLists = newFileListBudget(cfg.IndexMemory / 2)
	l.ioWorkers = l.workers
	if cfg.IOConcurrency > cfg.Cores {
		l.ioWorkers = pool.New(cfg.IOConcurrency)
	}
	return l.In(cfg.Database, cfg.Qualified)
}

func (c Config) openCatalog(ctx context.Context, database string) (catalog.Catalog, error) {
	if c.OpenCatalog != nil {
		return c.OpenCatalog(database), nil
	}
	return catalog.Open(ctx, c.Catalog, database, c.ReadOnly)
}

func (c Config) scratch() (cache.File, error) { return c.Cache.Scratch() }

// Scratch returns a temporary file in the cache directory.
func (l *Lake) Scratch() (cache.File, error) { return l.cfg.scratch() }

// asAction returns the lake for writes that may be committed onto a later version. It is closed with l.
func (l *Lake) asAction() *Lake {
	action := *l
	action.cfg.Writer = Action
	return &action
}

// Close ends the connections, once all tables are closed.
func (l *Lake) Close() { l.databases.Close() }

// Databases lists those of a catalog.
func Databases(ctx context.Context, cfg Config) ([]string, error) {
	cfg.Database = ""
	l, err := Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	return l.catalog.Databases(ctx)
}

// List returns the names of the database's tables, and apart from them of its jobs. It leaves out the jobs' working tables.
func (l *Lake) List(ctx context.Context) (tables, jobs []string, err error) {
	names, err := l.catalog.List(ctx)
	for _, name := range names {
		if job, isJob := strings.CutPrefix(name, jobPrefix); isJob {
			jobs = append(jobs, job)
		} else if !schema.IsWorkingTarget(name) {
			tables = append(tables, name)
		}
	}
	return tables, jobs, err
}

func (l *Lake) cacheDirOf(table string) string {
	database, table := l.cfg.locate(table)
	name := fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", l.cfg.Catalog.Identity(), database, table)))
	return filepath.Join(l.cfg.CacheDir, "keys", name)
}

// RemoveCache removes what this host keeps of a table that no run is writing.
func (l *Lake) RemoveCache(table string) error { return os.RemoveAll(l.cacheDirOf(table)) }

// lastingErrors are the system's refusals that no wait will change.
var lastingErrors = []syscall.Errno{
	syscall.EACCES, syscall.EPERM, syscall.EROFS, syscall.ENOTDIR, syscall.EISDIR, syscall.ENAMETOOLONG, syscall.ELOOP, syscall.ENOTSUP,
}

// IsRetryable reports whether opening the lake again may get past an error. That
// includes a missing file, which another engine may have compacted and expired.
func IsRetryable(err error) bool {
	if cause, ok := errors.AsType[*fs.PathError](err); ok && cause.Op == "mkdir" && errors.Is(err, fs.ErrNotExist) {
		return false // its parent is there, so the file system takes no directories
	}
	if errors.Is(err, store.ErrUnavailable) || errors.Is(err, fs.ErrNotExist) {
		return true
	}
	if errno, fromSystem := errors.AsType[syscall.Errno](err); fromSystem {
		return !slices.Contains(lastingErrors, errno)
	}
	return errors.Is(err, catalog.ErrConflict) || errors.Is(err, catalog.ErrOvertaken)
}
