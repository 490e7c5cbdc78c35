// Package catalog keeps the current metadata of Iceberg tables, and swaps it atomically.
package catalog

import (
	"context"
	"errors"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
)

var (
	// ErrNoTable means that the name is free.
	ErrNoTable = errors.New("no such table")
	// ErrNotIceberg means that the name is taken by something else.
	ErrNotIceberg = errors.New("not an Iceberg table")
	// ErrConflict means that another writer got there first.
	ErrConflict = errors.New("another writer changed the table")
)

// Catalog holds the tables of one database. It is safe for concurrent use.
type Catalog interface {
	// Files reads and writes the tables' files. A file is durable once closed.
	Files() icebergio.WriteFileIO
	Load(ctx context.Context, name string) (table.Metadata, error)
	Create(ctx context.Context, name string, schema *iceberg.Schema, spec *iceberg.PartitionSpec, properties iceberg.Properties) (table.Metadata, error)
	Commit(ctx context.Context, name string, requirements []table.Requirement, updates []table.Update) (table.Metadata, error)
	// LockPath is a local file by which the processes of one host can tell
	// that the table is in use.
	LockPath(name string) string
}
