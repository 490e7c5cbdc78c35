package factory

import (
	"strings"

	"lakesync/schema"
)

// databaseLayer is what a sync of whole databases adds.
type databaseLayer struct {
	sync             *syncLayer
	includeDatabases *schema.Pattern
	// combined is nil unless --mode is given, and merges unless --merge_shards is.
	combined, merges *bool
}

func (d *databaseLayer) options() []option {
	tables, naming := &d.sync.job.Selection.Tables, &d.sync.job.Naming
	asTyped := func(name string) string { return name }
	return []option{
		{name: "including_tables", value: "PATTERN", fallback: ".*", set: appending(&tables.Include, pattern("--including_tables")),
			usage: "Sync the tables whose bare name matches."},
		{name: "excluding_tables", value: "PATTERN", set: into(&tables.Exclude, pattern("--excluding_tables")),
			usage: "Leave out the tables whose bare name matches."},
		{name: "including_dbs", value: "PATTERN", fallback: ".*", set: into(&d.includeDatabases, pattern("--including_dbs")),
			usage: "Of the databases that `database-name` matches, sync these."},
		{name: "excluding_dbs", value: "PATTERN", set: into(&d.sync.job.Selection.Databases.Exclude, pattern("--excluding_dbs")),
			usage: "Leave out the databases that match."},
		{name: "merge_shards", value: boolean, set: into(&d.merges, given(truth)),
			usage: "Write same-named tables of all databases to one target. That is the default, but tables of several schemas then have to be alike. " +
				"With false, each gets its own, named `database_table`."},
		{name: "table_prefix", value: "TEXT", set: into(&naming.Prefix, anyText), usage: "Put this before each target's name."},
		{name: "table_suffix", value: "TEXT", set: into(&naming.Suffix, anyText), usage: "Put this after each target's name."},
		{name: "table_prefix_db", value: "DATABASE=TEXT", repeats: true, set: byKey(&naming.DatabasePrefix, strings.ToLower, anyText),
			usage: "The prefix for the tables of one source database."},
		{name: "table_suffix_db", value: "DATABASE=TEXT", repeats: true, set: byKey(&naming.DatabaseSuffix, strings.ToLower, anyText),
			usage: "The suffix for the tables of one source database."},
		{name: "table_mapping", value: "SOURCE=TARGET", repeats: true, set: byKey(&naming.Mapping, strings.ToLower, someText),
			usage: "The whole name of one table's target, without prefix or suffix."},
		{name: "multiple_table_partition_keys", value: "TABLE=COLUMNS", repeats: true, set: byKey(&d.sync.shape.TablePartition, asTyped, schema.ParsePartitions),
			usage: "`--partition_keys` for one source table."},
		{name: "mode", value: "divided|combined",
			set:   into(&d.combined, given(oneOf(map[string]bool{"divided": false, "combined": true}))),
			usage: "With `combined`, the default, a table that is created during the run is copied at once. With `divided` it waits for the next start, unless it is a new shard of a target."},
		{name: "ignore_incompatible", value: boolean, set: into(&d.sync.job.IgnoreIncompatible, truth),
			usage: "Skip a table whose target exists and cannot take it, rather than fail."},
		{name: "eager_init", value: boolean},
	}
}

func (d *databaseLayer) finish() error {
	databases := &d.sync.job.Selection.Databases
	databases.Include = append(databases.Include, d.includeDatabases)
	d.sync.job.NewTablesAtOnce = !d.sync.job.FixedTables
	if d.combined != nil {
		d.sync.job.NewTablesAtOnce = *d.combined
	}
	if d.merges != nil {
		d.sync.job.Naming.PerDatabase, d.sync.job.Naming.MergesUnlike = !*d.merges, *d.merges
	}
	return nil
}

// tableLayer is what a sync into one table adds.
type tableLayer struct{ sync *syncLayer }

func (t tableLayer) options() []option {
	return []option{
		{name: "table", value: "NAME", required: true, set: into(&t.sync.job.Naming.Single, someText),
			usage: "The target, into which every matching source table is merged."},
	}
}

func (t tableLayer) finish() error {
	t.sync.shape.Strict, t.sync.job.NewTablesAtOnce = true, true
	return nil
}
