package factory

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"lakesync/actions/maintain"
	"lakesync/lakehouse"
	"lakesync/lakehouse/history"
	"lakesync/lakehouse/sorter"
	"lakesync/schema"
)

const oneTable = "--database ods --table orders"

// compaction is what compact and compact_database share.
type compaction struct {
	lakehouse.Compaction
	idleSince time.Time
}

func (c *compaction) options(m *maintenance) []option {
	return []option{
		{name: "compact_strategy", value: "full|minor", fallback: "full", set: into(&c.Minor, oneOf(map[string]bool{"full": false, "minor": true})),
			usage: "Leave no delete files and no small files, or do only what a sync's upkeep would."},
		{name: "partition_idle_time", value: "DURATION", set: into(&c.idleSince, ago), usage: "Only the partitions that have not been written for so long."},
		m.settingsOption("table_conf"),
	}
}

func (c *compaction) task() maintain.Task {
	if !c.idleSince.IsZero() {
		c.Choose = maintain.Idle(c.Choose, c.idleSince)
	}
	return maintain.Compact(c.Compaction)
}

func partitionOption(choice *lakehouse.Chooser, usage string) option {
	var specs []string
	return option{name: "partition", value: "FIELD=VALUE,...", repeats: true, usage: usage, set: func(spec string) (err error) {
		specs = append(specs, spec)
		*choice, err = maintain.Named(specs)
		return err
	}}
}

var compact = maintenanceCommand("compact", "Rewrite a target's files, sorted and without deleted rows", oneTable, func(m *maintenance) {
	var c compaction
	curves := map[string]sorter.Curve{"order": sorter.Lexical, "zorder": sorter.ZOrder, "hilbert": sorter.Hilbert, "none": ""}
	m.onTable(c.task, append(c.options(m),
		option{name: "where", value: "CONDITION", set: into(&c.Choose, maintain.Where), usage: "Only the partitions for which this holds, such as `day >= '2031-05-01'`."},
		partitionOption(&c.Choose, "Only these partitions. It overrides `--where`."),
		option{name: "order_by", value: "COLUMNS", set: into(&c.OrderBy, nameList), usage: "Sort by these columns, and not by the key. Every file is rewritten."},
		option{name: "order_strategy", value: "order|zorder|hilbert|none", set: into(&c.Curve, oneOf(curves)), usage: "How several columns make one order; `order` by default."},
		option{name: "buckets", value: "LIST"},
	)...)
	m.check(func() error {
		if c.Curve != "" && len(c.OrderBy) == 0 {
			return errors.New("--order_strategy needs --order_by")
		}
		c.Curve = cmp.Or(c.Curve, sorter.Lexical)
		return nil
	})
})

var compactDatabase = maintenanceCommand("compact_database", "Compact every target of some databases", "--including_databases ods", func(m *maintenance) {
	var c compaction
	var databases *schema.Pattern
	var tables schema.Filter
	m.own = append([]option{
		{name: "including_databases", value: "PATTERN", fallback: ".*", set: into(&databases, pattern("--including_databases")), usage: "The databases."},
		{name: "including_tables", value: "PATTERN", fallback: ".*", set: appending(&tables.Include, pattern("--including_tables")),
			usage: "The targets whose `database.table` matches."},
		{name: "excluding_tables", value: "PATTERN", set: into(&tables.Exclude, pattern("--excluding_tables")),
			usage: "Leave out the targets whose `database.table` matches."},
		{name: "mode", value: "divided|combined"},
	}, c.options(m)...)
	m.job = func() (maintain.Job, error) { return c.task().Across(databases, tables), nil }
})

var compactManifest = maintenanceCommand("compact_manifest", "Merge a target's manifests", oneTable, func(m *maintenance) {
	m.onTable(func() maintain.Task { return maintain.CompactManifests }, m.dryRunOption(), option{name: "options", value: "LIST"},
		option{name: "manifest_sort.enabled", value: boolean}, option{name: "manifest_sort.partition_field", value: "NAME"},
		option{name: "manifest_sort.max_rewrite_size", value: "SIZE"})
})

var expireSnapshots = maintenanceCommand("expire_snapshots", "Remove old snapshots, and the files that only they need", oneTable+" --retain_max 5", func(m *maintenance) {
	var r history.Retention
	count := number(1, math.MaxInt32)
	m.onTable(func() maintain.Task { return maintain.ExpireSnapshots(r) },
		option{name: "retain_min", value: "N", set: into(&r.Min, count), usage: "Keep at least so many; 10 unless the table sets a number. The next three are by default the table's own settings."},
		option{name: "retain_max", value: "N", set: into(&r.Max, count), usage: "Keep at most so many, apart from tagged ones."},
		option{name: "older_than", value: "TIME", set: into(&r.Since, clockTime), usage: "Remove those from before this local time."},
		option{name: "max_deletes", value: "N", set: into(&r.Limit, count), usage: "Remove at most so many."},
		m.settingsOption("options"), m.dryRunOption())
	m.check(func() error {
		if r.Max > 0 && r.Max < r.Min {
			return errors.New("--retain_max is below --retain_min")
		}
		return nil
	})
})

var removeOrphanFiles = maintenanceCommand("remove_orphan_files", "Remove the files that no snapshot needs", "--database ods --dry_run", func(m *maintenance) {
	before := time.Now().Add(-24 * time.Hour)
	m.onTable(func() maintain.Task { return maintain.RemoveOrphans(before) },
		option{name: "older_than", value: "TIME", set: into(&before, clockTime), usage: "Only the files from before this local time; by default a day ago."},
		m.dryRunOption(), option{name: "parallelism", value: "N"})
	m.tableIsOptional("every table")
	m.check(func() error {
		if before.After(time.Now()) {
			return errors.New("--older_than has to be in the past, or files that are being written would be removed")
		}
		return nil
	})
})

var dropPartition = maintenanceCommand("drop_partition", "Remove the rows of some partitions from a target", oneTable+" --partition day=2021-05-09", func(m *maintenance) {
	var choice lakehouse.Chooser
	partition := partitionOption(&choice, "The partitions with these values. `__DEFAULT_PARTITION__` stands for NULL.")
	partition.required = true
	m.onTable(func() maintain.Task { return maintain.DropPartitions(choice) }, partition, m.dryRunOption())
})

var expirePartitions = maintenanceCommand("expire_partitions", "Remove the rows of old partitions from a target",
	oneTable+" --expiration_time 90d --timestamp_formatter yyyy-MM-dd", func(m *maintenance) {
		var before time.Time
		var layout, template string
		var byUpdate bool
		m.onTable(func() maintain.Task {
			if byUpdate {
				return maintain.DropPartitions(maintain.SparingCurrent(maintain.Idle(maintain.Partitioned, before)))
			}
			return maintain.DropPartitions(maintain.SparingCurrent(maintain.Dated(template, layout, before, m.console.Log)))
		},
			option{name: "expiration_time", value: "DURATION", required: true, set: into(&before, expiry), usage: "The age from which a partition goes."},
			option{name: "timestamp_formatter", value: "PATTERN", fallback: "yyyy-MM-dd", set: into(&layout, timeLayout),
				usage: "How a partition spells its time, with `yyyy`, `MM`, `dd`, `HH`, `mm`, `ss`."},
			option{name: "timestamp_pattern", value: "TEMPLATE", set: into(&template, someText),
				usage: "How the partition fields make that text, as in `$year-$month-$day`. By default it is the first field."},
			option{name: "expire_strategy", value: "values-time|update-time", fallback: "values-time",
				set: into(&byUpdate, oneOf(map[string]bool{"values-time": false, "update-time": true})), usage: "Go by a partition's values, or by when it was last written."},
			m.settingsOption("table_conf"), m.dryRunOption())
	})

var javaLayout = strings.NewReplacer("yyyy", "2006", "MM", "01", "M", "1", "dd", "02", "d", "2", "HH", "15", "mm", "04", "ss", "05", "'T'", "T")

// timeLayout turns Java's pattern into Go's.
func timeLayout(pattern string) (string, error) {
	layout := javaLayout.Replace(pattern)
	if !strings.Contains(pattern, "yyyy") || strings.ContainsAny(pattern, "0123456789") || strings.Trim(layout, "0123456789T -_/:.") != "" {
		return "", fmt.Errorf("%q is not yyyy with any of MM, dd, HH, mm, ss and separators", pattern)
	}
	return layout, nil
}
