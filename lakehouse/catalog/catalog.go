// Package catalog keeps the current metadata of Iceberg tables, and swaps it atomically.
package catalog

import (
	"context"
	"errors"
	"time"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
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
)

// Files is where the tables' files are.
type Files interface {
	icebergio.WriteFileIO
	// List returns the files under a directory, at any depth.
	List(directory string) ([]File, error)
}

// File is a file that was listed.
type File struct {
	Path     string
	Modified time.Time
}

// Catalog holds the tables of one database. It is safe for concurrent use.
type Catalog interface {
	// Files reads and writes the tables' files. A file is durable once closed.
	Files() Files
	// List returns the names of the tables, in order.
	List(ctx context.Context) ([]string, error)
	Load(ctx context.Context, name string) (table.Metadata, error)
	Create(ctx context.Context, name string, schema *iceberg.Schema, spec *iceberg.PartitionSpec, properties iceberg.Properties) (table.Metadata, error)
	// Commit applies updates to base, if that is still what Load would return.
	// After any error but ErrConflict, only the table can tell the outcome.
	Commit(ctx context.Context, name string, base table.Metadata, updates []table.Update) (table.Metadata, error)
	// LockDir returns a local directory for a table's locks, which is the same
	// for all processes of a host. With create, it makes sure that it exists.
	LockDir(name string, create bool) (string, error)
}
