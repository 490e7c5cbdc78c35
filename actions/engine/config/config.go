// Package config holds the options of a job, and what follows from them alone.
package config

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"time"

	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/schema"
	"lakesync/schema/join"
	"lakesync/schema/transform"
)

// Job is the options of one job. Nothing changes them while it runs.
type Job struct {
	Name string
	// A job has either Sources or Streams.
	Sources []OpenSource
	Streams cdc.Streams
	Lake    lakehouse.Config

	Selection schema.Selection
	Naming    schema.Naming
	// SelectionID is a digest of those two.
	SelectionID string
	Shape       *schema.Shape
	// Stages are the projections, masks and filters. Shape applies to the tables as they leave them.
	Stages transform.Rules
	// ExcludedColumns matches "table.column". The sources apply it.
	ExcludedColumns *schema.Pattern
	// ChunkColumns and UnrelatedNames are as in schema.NameOptions.
	ChunkColumns   map[string]string
	UnrelatedNames *schema.Pattern

	Keyless KeylessPolicy
	// NewTablesAtOnce gives tables their targets as they are created, not from the next start. A new shard of a target never waits.
	NewTablesAtOnce bool
	// FixedTables never adds a table to a job that has run.
	FixedTables        bool
	IgnoreIncompatible bool

	SchemaChange SchemaPolicy

	// Recopy selects tables to copy afresh.
	Recopy *schema.Pattern
	// RecopyWhenLost copies the tables afresh whose log is gone. Otherwise they stop.
	RecopyWhenLost bool
	// Bounded ends the run once it has caught up.
	Bounded            bool
	CommitInterval     time.Duration
	CommitTransactions int64

	Tagging Tagging

	// Changelog selects the targets whose every change is also kept in a table of its own.
	Changelog *schema.Pattern
	// History selects the targets whose every version of each row is also kept in a table of its own.
	History *schema.Pattern
	// Wides are the wide tables.
	Wides []join.Definition
	// RejectedShare, if set, is the most of a table's rows that may be rejected.
	RejectedShare *float64

	// VerifiedInBackground means that something verifies the targets while the job runs.
	VerifiedInBackground bool

	cdc.Pace
	// BufferBytes is the memory for changes that are not yet in files.
	BufferBytes int64
	// ConnectRetries is how often a source that has never answered is tried again.
	ConnectRetries int
	// RetryFor is how long a failure that may pass is retried without progress.
	RetryFor     time.Duration
	OnTableError ErrorPolicy

	// Lease is how long the job stays this run's without a sign of life.
	Lease time.Duration
	// Standby waits for a job that another run holds.
	Standby bool

	Log *slog.Logger
}

// IOConcurrency is how many tables are worked on at once, where each mostly waits for the lake.
func (j *Job) IOConcurrency() int { return max(j.Parallelism, j.Lake.IOConcurrency) }

// IdleInterval is how often an idle job saves its position and looks at its targets.
func (j *Job) IdleInterval() time.Duration { return j.Lease / 3 }

// KeepsDeleted reports whether a target of some layout holds rows that the source has deleted, which no copy could bring back.
func (j *Job) KeepsDeleted(layout *schema.Layout) bool {
	return j.Lake.IgnoreDeletes || layout.Mode == schema.Append
}

// IsAdditive reports whether a target of some layout only ever gains columns.
func (j *Job) IsAdditive(layout *schema.Layout) bool {
	return j.SchemaChange == Lenient || layout.Mode == schema.Append
}

// Digest stands for the options that decide what the targets hold.
func (j *Job) Digest() string {
	options := fmt.Append(nil, []any{j.SelectionID, *j.Shape, j.ExcludedColumns, j.Changelog, j.History, j.Keyless, j.SchemaChange, j.Lake.IgnoreDeletes, j.Stages})
	for _, wide := range j.Wides {
		options = fmt.Append(options, wide.Name, wide.Query.Digest)
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(options))
}

// SourceKind is what messages call one of the job's sources.
func (j *Job) SourceKind() string {
	if j.Streams != nil {
		return "topic"
	}
	return "server"
}

// OpenSource connects to one server, for as long as ctx lasts.
type OpenSource func(ctx context.Context) (cdc.Database, error)

// KeylessPolicy says what becomes of a table without a primary key.
type KeylessPolicy int

// The policies for tables without a primary key.
const (
	// SkipKeyless leaves a database's table out, and keeps every version of the rows of a stream's.
	SkipKeyless KeylessPolicy = iota + 1
	SyncKeyless
	// AppendInserts is for streams. It appends a table's rows, and refuses its updates and deletes.
	AppendInserts
)

// ErrorPolicy says what becomes of a job when one of its tables cannot go on.
type ErrorPolicy int

const (
	// PauseUnlessAsked pauses the table, and goes on with the others. The job still stops where an option
	// asks for that, where the command line contradicts the lake, and where all tables would fail alike.
	PauseUnlessAsked ErrorPolicy = iota
	// AlwaysPause pauses the table in those cases too.
	AlwaysPause
	// AlwaysStop ends the run.
	AlwaysStop
)

// SchemaPolicy says how a target follows changes to its source's definition.
type SchemaPolicy string

const (
	// Mirror makes the target equal the source after the change.
	Mirror SchemaPolicy = "mirror"
	// Lenient only ever adds to the target.
	Lenient SchemaPolicy = "lenient"
	// Fail stops before any change to columns or keys.
	Fail SchemaPolicy = "fail"
)

// Tagging has a job tag all its targets at one checkpoint, once in each period.
type Tagging struct {
	// Period is zero for no tags.
	Period, Delay time.Duration
	// Layout spells the beginning of a period, as the name of its tag.
	Layout string
	// BySource goes by the time that the log has reached, and not by the clock.
	BySource bool
	// Keep and Retain limit the tags by number and by age, unless zero.
	Keep   int
	Retain time.Duration
}
