package factory

import (
	"math"
	"slices"

	"lakesync/schema"
)

func (s *syncLayer) qualityOptions() []option {
	return []option{
		{name: "quality_rule", value: "TABLES=EXPRESSION", repeats: true, set: appending(&s.shape.Rules, schema.ParseRule),
			usage: "Send the rows of the matching tables that fail this expression to `lakesync_dead_letters`."},
		{name: "on_bad_row", value: "stop|dead_letter", fallback: "stop",
			set:   into(&s.shape.RejectUnconvertible, oneOf(map[string]bool{"stop": false, "dead_letter": true, "dead-letter": true})),
			usage: "What to do with a row that has a value which cannot be converted, and with a message that cannot be read."},
		{name: "max_rejected_share", value: "SHARE", set: into(&s.job.RejectedShare, given(share)),
			usage: "Stop before a commit that rejects more of a table's new rows, such as `5%` or `0.05`."},
		{name: "changelog_tables", value: "PATTERN", set: into(&s.job.Changelog, pattern("--changelog_tables")),
			usage: "Also append every change of these tables to `TARGET_changelog`."},
		{name: "soft_delete_tables", value: "PATTERN", set: into(&s.shape.SoftDelete, pattern("--soft_delete_tables")),
			usage: "Keep the deleted rows of these tables, with `_deleted` true and `_deleted_at`."},
		{name: "soft_delete_column", value: "NAME", fallback: schema.DeletedColumn, set: into(&s.shape.SoftDeleteColumn, someText),
			usage: "The name of that first column. The second has `_at` after it. Spark cannot read a column that is called `_deleted`."},
		{name: "history_tables", value: "PATTERN", set: into(&s.job.History, pattern("--history_tables")),
			usage: "Also keep every version of the rows of these tables in `TARGET_history`."},
		s.unrelatedNamesOption(),
	}
}

// keepsPast reports whether some table is to have soft deletes or a history.
func (s *syncLayer) keepsPast() bool {
	return s.job.History != nil || s.shape.SoftDelete != nil || slices.ContainsFunc(s.shape.Tables, func(t schema.TableShape) bool { return t.SoftDelete })
}

func (s *syncLayer) unrelatedNamesOption() option {
	return option{name: "unrelated_names", value: "PATTERN", set: into(&s.job.UnrelatedNames, pattern("--unrelated_names")),
		usage: "A name in an option is refused if it matches nothing, and is near to one at the source. This matches the source's names that are near by chance."}
}

func (s *syncLayer) watchOptions() []option {
	return []option{
		{name: "verify_interval", value: "DURATION", set: into(&s.verifier.Interval, longDuration),
			usage: "Have a continuous run verify each target this often, in the background."},
		{name: "verify_rows_per_second", value: "N", fallback: "10000", set: into(&s.verifier.RowsPerSecond, number(1, math.MaxInt32)),
			usage: "The most rows of the source that it reads in a second for that."},
		{name: "repair", value: boolean, set: into(&s.verifier.Repair, truth),
			usage: "Mend the rows that a verification finds to differ."},
		{name: "list_rows", value: "N", fallback: "100", set: into(&s.verifier.Listed, number(0, 100_000)),
			usage: "How many of a table's differing rows a verification names."},
		{name: "metrics_addr", value: "[HOST]:PORT", set: into(&s.monitoring.MetricsAddress, listenAddress),
			usage: "Have a sync serve `/metrics`, `/healthz` and `/readyz` here."},
		{name: "metrics_file", value: "FILE", set: into(&s.monitoring.MetricsFile, someText),
			usage: "Write the metrics here at the end, for node_exporter. A verification puts `.verify` before the extension."},
	}
}
