// Package logminer is the source for Oracle and Dameng: a copy in key ranges, and
// the redo log as DBMS_LOGMNR shows it, one window of SCNs after another.
//
// LogMiner names tables and columns by the present catalog, and shows transactions
// interleaved. So the log keeps each until it ends, and takes nothing on trust
// from a table that has had DDL since.
package logminer

import (
	"log/slog"
	"net/url"
	"time"

	"lakesync/cdc"
	"lakesync/schema"
)

// Experimental is what users are told of both dialects.
const Experimental = "experimental, and not yet run against a real server"

// Config describes one database and what to read from it. Its schemas take the place of a server's databases.
type Config struct {
	Dialect *Dialect
	// URL is the driver's, but for its scheme.
	URL url.URL
	// Container is the pluggable database that has the tables, if any.
	Container string
	// Poll is how long to wait once all of the log is mined.
	Poll time.Duration

	Selection schema.Selection
	// ExcludeColumns matches "table.column".
	ExcludeColumns *schema.Pattern
	Mapping        schema.TypeMapping
	// WithoutCopy has a table with no saved position begin at the end of the log.
	WithoutCopy bool

	// Scratch is for the transactions that outgrow memory.
	Scratch cdc.Scratch
	Log     *slog.Logger
}
