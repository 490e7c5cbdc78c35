// Package mysql is the source for MySQL and MariaDB: a copy in key ranges that
// takes no locks, and the binlog.
package mysql

import (
	"log/slog"
	"time"

	"lakesync/cdc"
	"lakesync/cdc/mysql/wire"
	"lakesync/schema"
)

// Config describes one server and what to read from it.
type Config struct {
	wire.Config
	Selection schema.Selection
	// ExcludeColumns matches "table.column".
	ExcludeColumns *schema.Pattern
	Mapping        schema.TypeMapping
	Startup        Startup
	// Numeric is shared by all connections of a job.
	Numeric *NumericColumns

	// ServerID is ours among the server's replicas.
	ServerID  uint32
	Heartbeat time.Duration
	// ChunkColumns maps a table, as "table" or "database.table", or "" for any,
	// to the column that it is split on in place of its key.
	ChunkColumns map[string]string
	// BusyThreads is the Threads_running above which the copy waits; 0 for never.
	BusyThreads int

	// Scratch is for the transactions that outgrow memory.
	Scratch cdc.Scratch
	Log     *slog.Logger
}

// StartupMode says how a table with no saved position begins.
type StartupMode int

// The startup modes. All but Initial do without a copy.
const (
	Initial StartupMode = iota
	Latest
	Earliest
	AtOffset
	AtTime
)

// Startup is a mode with its place in the binlog.
type Startup struct {
	Mode   StartupMode
	File   string
	Offset uint32
	GTIDs  string
	Time   time.Time
}
