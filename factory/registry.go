// Package factory turns a command line into an Action. Each flag and conf key
// is declared once; parsing, help and the reference page all come from that.
package factory

import (
	"slices"
	"strings"

	"lakesync/actions"
	"lakesync/schema"
)

// registry lists the actions.
var registry = []command{
	mysqlSyncDatabase,
	mysqlSyncTable,
	verifying(mysqlSyncDatabase, "Compare the targets of mysql_sync_database with their sources; it takes the same flags"),
	verifying(mysqlSyncTable, "Compare the target of mysql_sync_table with its sources; it takes the same flags"),
	mysqlSyncKafka,

	postgresSyncDatabase,
	postgresSyncTable,
	verifying(postgresSyncDatabase, "Compare the targets of postgres_sync_database with their sources; it takes the same flags"),
	verifying(postgresSyncTable, "Compare the target of postgres_sync_table with its sources; it takes the same flags"),
	postgresSyncKafka,

	mongodbSyncDatabase,
	mongodbSyncTable,
	verifying(mongodbSyncDatabase, "Compare the targets of mongodb_sync_database with their sources; it takes the same flags"),
	verifying(mongodbSyncTable, "Compare the target of mongodb_sync_table with its sources; it takes the same flags"),

	kafkaSyncDatabase,
	kafkaSyncTable,
	verifying(kafkaSyncDatabase, "Compare the targets of kafka_sync_database with what their topics add up to; it takes the same flags"),
	verifying(kafkaSyncTable, "Compare the target of kafka_sync_table with what its topics add up to; it takes the same flags"),

	oracleSyncDatabase,
	oracleSyncTable,
	verifying(oracleSyncDatabase, "Compare the targets of oracle_sync_database with their sources; it takes the same flags"),
	verifying(oracleSyncTable, "Compare the target of oracle_sync_table with its sources; it takes the same flags"),

	damengSyncDatabase,
	damengSyncTable,
	verifying(damengSyncDatabase, "Compare the targets of dameng_sync_database with their sources; it takes the same flags"),
	verifying(damengSyncTable, "Compare the target of dameng_sync_table with its sources; it takes the same flags"),

	pipelineSync, pipelineVerify,

	lakeStatus, kafkaStatus, show,

	compact, compactDatabase, compactManifest, expireSnapshots, removeOrphanFiles,
	createTag, replaceTag, createTagFromTimestamp, renameTag, deleteTag, expireTags,
	createBranch, fastForward, deleteBranch, rollbackTo, rollbackToTimestamp,
	dropPartition, expirePartitions, dropShard, eraseRows, dropJob,
}

// command is an action as the command line knows it.
type command struct {
	name    string
	summary string
	example string
	factory func() factory
	// takesFile means that it has a pipeline file among its flags.
	takesFile bool
}

func (c command) readsSource() bool {
	return strings.Contains(c.name, "_sync_") || strings.Contains(c.name, "_verify_")
}

// factory gathers the options of one action, and makes it.
type factory interface {
	options() []option
	configure(console *actions.Console)
	build(out *actions.Output, console *actions.Console) (actions.Action, error)
}

// shortNames gives the ending of the actions that each short name may stand for.
var shortNames = map[string]string{
	"sync_database": "_sync_database", "sync_table": "_sync_table", "table_sync": "_sync_table",
	"verify_database": "_verify_database", "verify_table": "_verify_table",
}

// findCommand resolves an action's name. A short name leaves the source to its *_conf flag.
func findCommand(name string, args []string) (command, error) {
	spelled := strings.ReplaceAll(strings.ToLower(name), "-", "_")
	var names, confFlags []string
	for _, c := range registry {
		if c.name == spelled {
			return c, nil
		}
		names = append(names, c.name)
		if source, matches := strings.CutSuffix(c.name, shortNames[spelled]); matches && source != c.name {
			if slices.ContainsFunc(args, func(arg string) bool { return flagName(arg) == source+"_conf" }) {
				return c, nil
			}
			confFlags = append(confFlags, "--"+source+"_conf")
		}
	}
	if advice := adviceFor(spelled); advice != "" {
		return command{}, schema.Usagef("lakesync has no %s: %s", spelled, advice)
	}
	if confFlags != nil {
		return command{}, schema.Usagef("%s needs %s to tell its source", name, strings.Join(confFlags, " or "))
	}
	return command{}, schema.Usagef("unknown action %q%s; lakesync --help lists them", name, suggest("", spelled, names))
}

// paimonOnly says what to use for the actions that need Flink SQL or Paimon's own formats.
var paimonOnly = map[string]string{
	"delete merge_into data_evolution_merge_into": "a target equals its source, so change the rows there; drop_partition removes whole partitions",
	"merge_branch": "use fast_forward",
	"clone copy_files migrate_table migrate_database":            "sync the source into the new warehouse with mysql_sync_database",
	"repair remove_unexisting_files remove_unexisting_manifests": "copy the table again, by running its sync once with --recopy",
	"rescale reassign_row_id compact_chain_table":                "Iceberg has no buckets or chains; use compact",
	"rewrite_file_index":                            "files are pruned by their bounds; use compact with --order_by",
	"reset_consumer clear_consumers":                "Iceberg's readers keep their own positions; create_tag keeps a snapshot for one",
	"expire_changelogs":                             "there are no changelog files; use expire_snapshots",
	"create_tag_from_watermark mark_partition_done": "use create_tag, which without --table tags a whole job at one instant of the source",
	"query_service":                                 "read the tables with any Iceberg engine",
}

func adviceFor(action string) string {
	for names, advice := range paimonOnly {
		if slices.Contains(strings.Fields(names), action) {
			return advice
		}
	}
	return ""
}
