// Package mongodb is a MongoDB database as a source. Its tables are the collections, and its log is the database's change stream.
//
// A collection has no schema, so a table's definition only tells which fields have been met so far. The copy and the log
// both report a new field to the source's inventory, and the log then alters the table, before any row with that field.
package mongodb

import (
	"log/slog"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"lakesync/cdc"
	"lakesync/schema"
)

// Config is one database, and how its documents become rows.
type Config struct {
	Client   *options.ClientOptions
	Database string

	Selection schema.Selection
	// ExcludeColumns matches "collection.field" for the top-level fields, or in the mode Specified "collection.column".
	ExcludeColumns *schema.Pattern
	// HasSecrets means that the job leaves some field out, or masks it.
	HasSecrets bool
	Form

	// WithoutCopy begins a new table at the present, or at StartTime if that is set.
	WithoutCopy bool
	StartTime   time.Time
	// KeepsVersions reports whether the job keeps anything of a collection's documents but their latest versions.
	KeepsVersions func(schema.Name) bool

	Scratch cdc.Scratch
	Log     *slog.Logger
}

// Form is the options that decide what a document's row is. It is stored with each definition.
type Form struct {
	Mode Mode `json:"mode"`
	// Columns are those of the mode Specified.
	Columns []Column `json:"columns,omitempty"`
	// WrapsObjectIDs is as in documents.IDFormat.
	WrapsObjectIDs bool `json:"wraps_object_ids,omitempty"`
}

// Mode says which columns a table has besides its key.
type Mode string

const (
	// Dynamic has one for each top-level field.
	Dynamic Mode = "dynamic"
	// Specified has the Form's.
	Specified Mode = "specified"
	// Document has one with the whole document.
	Document Mode = "document"
)

// Column is one of the mode Specified.
type Column struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

// The columns that have a meaning.
const (
	// IDColumn is the key, as in MongoDB.
	IDColumn = "_id"
	// shardKeyColumn completes the key of a sharded collection, where two shards may have documents with one id.
	shardKeyColumn = "_shard_key"
	documentColumn = "document"
)
