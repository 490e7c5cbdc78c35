package factory

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/iceberg-go/table"

	"lakesync/actions/maintain"
	"lakesync/lakehouse"
)

func refName(name string) (string, error) {
	if lakehouse.IsReserved(name) {
		return "", fmt.Errorf("%s is a branch that the sync writes; choose another name", name)
	}
	return someText(name)
}

func refNames(list string) ([]string, error) {
	names, err := nameList(list)
	if err == nil && (len(names) == 0 || slices.ContainsFunc(names, lakehouse.IsReserved)) {
		return nil, fmt.Errorf("%q is empty, or names a branch that the sync writes", list)
	}
	return names, err
}

func nameOption(flag string, name *string, usage string) option {
	return option{name: flag, value: "NAME", required: true, set: into(name, refName), usage: usage}
}

func retainedOption(tag *maintain.Tag) option {
	return option{name: "time_retained", value: "DURATION", set: into(&tag.Retained, longDuration), usage: "How long the tag lasts; by default for ever."}
}

func timestampOption(at *time.Time) option {
	return option{name: "timestamp", value: "MILLIS", required: true, set: into(at, epochMillis), usage: "The time, in milliseconds from the epoch."}
}

func tagging(replace bool) func(*maintenance) {
	return func(m *maintenance) {
		tag := maintain.Tag{Replace: replace}
		var version, job string
		m.onTable(func() maintain.Task { return tag.At(maintain.Version(version)) },
			nameOption("tag_name", &tag.Name, "The tag."), retainedOption(&tag),
			option{name: "snapshot", value: "ID", set: into(&version, someText), usage: "The snapshot's id or sequence number; by default the latest."},
			option{name: "job_name", value: "NAME", set: into(&job, jobName), usage: "The job, if the database has several."})
		m.tableIsOptional("every table of a job, at one transaction boundary of the source")
		onTable := m.job
		m.job = func() (maintain.Job, error) {
			if m.table != "" {
				return onTable()
			} else if version != "" {
				return nil, errors.New("--snapshot needs --table")
			}
			return tag.AtCut(job), nil
		}
	}
}

var (
	createTag  = maintenanceCommand("create_tag", "Tag a snapshot, or a whole job at one instant", "--database ods --tag_name month_end", tagging(false))
	replaceTag = maintenanceCommand("replace_tag", "Move a tag", "--database ods --tag_name month_end", tagging(true))
)

var createTagFromTimestamp = maintenanceCommand("create_tag_from_timestamp", "Tag the first snapshot at or after a time",
	oneTable+" --tag new_year --timestamp 1767225600000", func(m *maintenance) {
		var tag maintain.Tag
		var at time.Time
		name := nameOption("tag", &tag.Name, "The tag.")
		name.aliases = []string{"tag_name"}
		m.onTable(func() maintain.Task { return tag.At(maintain.FirstFrom(at)) }, name, timestampOption(&at), retainedOption(&tag))
	})

var renameTag = maintenanceCommand("rename_tag", "Rename a tag", "--database ods --tag_name month_end --target_tag_name may", func(m *maintenance) {
	var from, to string
	m.onTable(func() maintain.Task { return maintain.RenameTag(from, to) }, nameOption("tag_name", &from, "The tag."), nameOption("target_tag_name", &to, "Its new name."))
	m.tableIsOptional("every table that has the tag")
})

func deleting(kind table.RefType) func(*maintenance) {
	return func(m *maintenance) {
		var names []string
		m.onTable(func() maintain.Task { return maintain.Delete(kind, names) },
			option{name: string(kind) + "_name", value: "NAMES", required: true, set: into(&names, refNames), usage: "One name, or a comma list."}, m.dryRunOption())
		m.tableIsOptional("every table that has them")
	}
}

var (
	deleteTag    = maintenanceCommand("delete_tag", "Remove tags", "--database ods --tag_name may", deleting(table.TagRef))
	deleteBranch = maintenanceCommand("delete_branch", "Remove branches", oneTable+" --branch_name trial", deleting(table.BranchRef))
)

var expireTags = maintenanceCommand("expire_tags", "Remove the tags that have outlived their retention", oneTable, func(m *maintenance) {
	var before time.Time
	m.onTable(func() maintain.Task { return maintain.ExpireTags(before) },
		option{name: "older_than", value: "TIME", set: into(&before, clockTime), usage: "Also those on snapshots from before this local time."}, m.dryRunOption())
	m.tableIsOptional("every table")
})

var createBranch = maintenanceCommand("create_branch", "Start a branch", oneTable+" --branch_name trial --tag_name new_year", func(m *maintenance) {
	var branch, tag string
	var mayExist bool
	m.onTable(func() maintain.Task { return maintain.CreateBranch(branch, tag, mayExist) }, nameOption("branch_name", &branch, "The branch."),
		option{name: "tag_name", value: "NAME", set: into(&tag, someText), usage: "The tag to start from. Without it the branch is empty."},
		option{name: "ignore_if_exists", value: boolean, set: into(&mayExist, truth), usage: "Leave a branch of that name as it is, rather than fail."})
})

var fastForward = maintenanceCommand("fast_forward", "Give the main branch the history of another", oneTable+" --branch_name trial", func(m *maintenance) {
	var branch string
	m.onTable(func() maintain.Task { return maintain.FastForward(branch) }, nameOption("branch_name", &branch, "The other branch."))
})

var rollbackTo = maintenanceCommand("rollback_to", "Return to a snapshot or tag, and remove the later snapshots and their tags", oneTable+" --version new_year", func(m *maintenance) {
	var version string
	m.onTable(func() maintain.Task { return maintain.RollBack(maintain.Version(version)) },
		option{name: "version", value: "ID|TAG", required: true, set: into(&version, someText), usage: "A snapshot's id or sequence number, or a tag."}, m.dryRunOption())
})

var rollbackToTimestamp = maintenanceCommand("rollback_to_timestamp", "Roll back to the last snapshot at or before a time", oneTable+" --timestamp 1936069689000", func(m *maintenance) {
	var at time.Time
	m.onTable(func() maintain.Task { return maintain.RollBack(maintain.LastUntil(at)) }, timestampOption(&at), m.dryRunOption())
})
