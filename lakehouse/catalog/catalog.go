// Package catalog keeps the current metadata of Iceberg tables, and swaps it atomically.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/metacache"
	"lakesync/lakehouse/store"
)

var (
	// ErrNoTable means that the name is free.
	ErrNoTable = errors.New("no such table")
	// ErrNotIceberg means that the name is taken by something else.
	ErrNotIceberg = errors.New("not an Iceberg table")
	// ErrConflict means that another writer got there first. Nothing was committed.
	ErrConflict = errors.New("another writer changed the table")
	// ErrOvertaken means that others have committed since, and that a commit
	// may or may not be among theirs.
	ErrOvertaken = errors.New("other writers overtook the commit")
	// ErrOneByOne means that a catalog would not commit several tables in one step.
	ErrOneByOne = errors.New("the catalog does not take the tables in one commit")
)

// Catalog holds the tables of one database. It is safe for concurrent use.
type Catalog interface {
	// Databases returns the names of all the catalog's, and List those of this one's tables, in order.
	Databases(ctx context.Context) ([]string, error)
	List(ctx context.Context) ([]string, error)
	Load(ctx context.Context, name string) (table.Metadata, error)
	// Create also makes the database, if it is missing.
	Create(ctx context.Context, name string, schema *iceberg.Schema, spec *iceberg.PartitionSpec, properties iceberg.Properties) (table.Metadata, error)
	// Commit returns the base with the updates, and nothing that others have done since.
	// After any error but ErrConflict, only the table can tell the outcome.
	Commit(ctx context.Context, change Change) (table.Metadata, error)
	// Drop removes a table that was loaded, with its files.
	Drop(ctx context.Context, name string, metadata table.Metadata) error
	// Files reads and writes the files of a table that was loaded or created.
	Files(name string, metadata table.Metadata) store.Store
	Close()
}

// Transactional is a Catalog that may commit several tables in one step.
type Transactional interface {
	// CommitAll never fails with ErrConflict.
	CommitAll(ctx context.Context, changes []Change) ([]table.Metadata, error)
}

// Change is what a commit does to a table, if that is still as Base.
type Change struct {
	Name    string
	Base    table.Metadata
	Updates []table.Update
	// Absent names references that a catalog which cannot compare whole tables has to see stay away.
	Absent []string
	// Private means that no other engine has a reason to write to the table.
	Private bool
}

// Kind is a kind of catalog.
type Kind string

// The kinds, by Paimon's names.
const (
	Filesystem Kind = "filesystem"
	REST       Kind = "rest"
	Hive       Kind = "hive"
	JDBC       Kind = "jdbc"
	Glue       Kind = "glue"
)

// Config says where a lake is. The zero Kind is Filesystem.
type Config struct {
	Kind Kind
	// Warehouse is where new tables go. To a REST catalog it is a name.
	Warehouse string
	URI       string
	Storage   store.Settings
	// Metadata holds all that the catalog returns and remembers. With nil, that stays parsed.
	Metadata *metacache.Cache

	REST RESTConfig
	Hive HiveConfig
	JDBC JDBCConfig
	Glue GlueConfig
}

// IsLocal reports whether the tables are known to be on a local disk.
func (c Config) IsLocal() bool {
	return c.Kind != REST && c.Warehouse != "" && store.KindOf(c.Warehouse) == store.Local
}

// IsInBucket reports whether the catalog is a directory in an object store, where each look at a table is paid for.
func (c Config) IsInBucket() bool {
	return (c.Kind == Filesystem || c.Kind == "") && store.KindOf(c.Warehouse).IsObjects()
}

// server finds the host of a URI without its query.
var server = regexp.MustCompile(`^[\w:+]+://(?:[^?]*@)?([\w.-]+(?::\d+)?)(?:[/,][^@]*)?$`)

// String names the catalog, without the secrets that a URI may hold.
func (c Config) String() string {
	if c.Kind == Filesystem || c.Kind == "" {
		return c.Warehouse
	}
	address, _, _ := strings.Cut(c.URI, "?")
	if match := server.FindStringSubmatch(address); match != nil && !strings.Contains(c.URI[len(address):], "@") {
		return fmt.Sprintf("the %s catalog at %s", c.Kind, match[1])
	}
	return fmt.Sprintf("the %s catalog", c.Kind)
}

// Identity tells lakes apart, well enough for a cache.
func (c Config) Identity() string {
	return fmt.Sprintf("%q", []string{c.String(), c.Warehouse, c.JDBC.Name, c.Glue.ID, c.Glue.Region})
}

// Open returns the catalog of one database, having seen that it answers. It writes nothing.
func Open(ctx context.Context, cfg Config, database string, readOnly bool) (c Catalog, err error) {
	switch cfg.Kind {
	case REST:
		c, err = openREST(ctx, cfg, database)
	case Hive, JDBC, Glue:
		c, err = openPointers(ctx, cfg, database)
	default:
		c, err = openDirectory(ctx, cfg, database, readOnly)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", cfg, err)
	}
	return c, nil
}

// badName is the error for a name that a catalog has no room for.
func badName(name string, cause error) error {
	return fmt.Errorf("the catalog cannot hold the name %q; choose another with --table_mapping, --database or --job_name: %w", name, cause)
}
