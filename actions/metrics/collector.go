// Package metrics shows a job's progress to Prometheus. The names are promised to users.
package metrics

import (
	"maps"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/status"
)

// collector reads the figures when it is asked, so that a stalled job's lag grows.
type collector struct {
	// labels do not include "job", which is Prometheus's own.
	labels  prometheus.Labels
	collect func(emitter)
}

func registry(job config.Job, collect func(emitter)) *prometheus.Registry {
	r := prometheus.NewRegistry()
	r.MustRegister(collector{prometheus.Labels{"database": labelText(job.Lake.Database), "sync_job": job.Name}, collect})
	return r
}

// Describe implements prometheus.Collector. With no descriptions, the metrics may come and go.
func (collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c collector) Collect(out chan<- prometheus.Metric) { c.collect(emitter{out, c.labels}) }

func labelText(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }

type emitter struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (e emitter) with(label, value string) emitter {
	labels := maps.Clone(e.labels)
	labels[label] = labelText(value)
	return emitter{e.out, labels}
}

func (e emitter) describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("lakesync_"+name, help, nil, e.labels)
}

func (e emitter) gauge(name string, value float64, help string) {
	e.out <- prometheus.MustNewConstMetric(e.describe(name, help), prometheus.GaugeValue, value)
}

func (e emitter) counter(name string, value int64, help string) {
	e.out <- prometheus.MustNewConstMetric(e.describe(name, help), prometheus.CounterValue, float64(value))
}

func (e emitter) flag(name string, on bool, help string) {
	e.gauge(name, map[bool]float64{true: 1}[on], help)
}

func (e emitter) instant(name string, millis int64, help string) {
	if millis > 0 {
		e.gauge(name, float64(millis)/1000, help)
	}
}

var phases = map[status.Phase]string{status.Connecting: "connecting", status.StandingBy: "standing_by", status.Copying: "copying", status.Following: "following"}

func (e emitter) job(progress *status.Progress) {
	now, notes := progress.Job(), progress.Notes()
	for phase, name := range phases {
		e.with("phase", name).flag("phase", phase == now.Phase, "What the job is mostly doing.")
	}
	if now.Phase == status.StandingBy {
		return // the rest is for the holder to tell
	}
	lag := max(time.Since(now.SourceTime), 0)
	e.gauge("commit_lag_seconds", lag.Seconds(), "How long ago the source last had nothing that the lake lacks.")
	e.instant("source_time_seconds", now.SourceTime.UnixMilli(), "When that was.")
	e.counter("records_in_total", now.CopiedRows+now.Changes, "Rows copied and changes read.")
	e.counter("transactions_total", now.Transactions, "Transactions that changed synced tables.")
	e.counter("failures_total", now.Failures, "Failures after which the job started again from the lake, or ended.")
	e.counter("malformed_messages_total", now.Malformed, "Messages that could not be read, and went to the dead letters.")
	e.out <- prometheus.MustNewConstSummary(e.describe("commit_duration_seconds", "The time of the commit rounds that had something to commit."),
		uint64(now.Rounds), now.RoundTime.Seconds(), nil)

	for server, log := range progress.Logs() {
		e.with("server", server).log(log, lag)
	}
	const pausedHelp = "Whether the table is left behind after an error."
	for target, table := range progress.Tables() {
		e.with("table", target).table(table)
		if _, paused := notes.Paused[target]; !paused {
			e.with("table", target).flag("table_paused", false, pausedHelp)
		}
	}
	for target := range notes.Paused {
		e.with("table", target).flag("table_paused", true, pausedHelp)
	}
	e.gauge("unsynced_tables", float64(len(notes.Unsynced)), "The selected tables that cannot be synced.")
	e.verdicts(notes.Verdicts)
}

func (e emitter) log(log status.Log, lag time.Duration) {
	e.gauge("fetch_lag_seconds", log.FetchLag.Seconds(), "The age of the latest event when it arrived.")
	e.gauge("emit_lag_seconds", log.EmitLag.Seconds(), "The age of the latest event when it was applied.")
	e.gauge("source_idle_seconds", time.Since(log.Heard).Seconds(), "The time since the latest event or heartbeat was applied.")
	e.gauge("spill_bytes", float64(log.SpillBytes), "What unfinished transactions take on disk.")
	e.gauge("log_kept_bytes", float64(log.KeptBytes), "The log that the source keeps for the job's slot.")
	var oldest time.Duration
	if !log.OldestOpen.IsZero() {
		oldest = max(time.Since(log.OldestOpen), 0)
	}
	e.gauge("oldest_open_transaction_seconds", oldest.Seconds(), "The age of the oldest transaction that is in the log and not ended.")
	if log.ArchiveUse > 0 {
		e.gauge("archive_used_ratio", log.ArchiveUse, "The share that is used of the server's room for archived logs.")
	}
	if log.Retention > 0 {
		e.gauge("log_retention_left_seconds", (log.Retention - lag).Seconds(), "How long until the server may purge the job's position.")
	}
}

func (e emitter) table(t status.Table) {
	for operation, rows := range map[string]int64{"copy": t.Copied, "insert": t.Inserts, "update": t.Updates, "delete": t.Deletes} {
		e.with("operation", operation).counter("rows_total", rows, "Rows read for the table.")
	}
	e.counter("copy_chunks_done_total", t.ChunksDone, "Chunks of the table that were read.")
	e.gauge("copy_chunks_remaining", float64(t.ChunksLeft), "An estimate of the chunks of the table that are left to read.")
	e.instant("copy_start_time_seconds", t.CopyBegan, "When this process began or resumed the table's latest copy.")
	e.instant("copy_end_time_seconds", t.CopyEnded, "When it completed it.")
	if t.DeadLetters != nil {
		e.counter("dead_letters_total", *t.DeadLetters, "Rows of the table that went to the dead letters, in all runs.")
	}
}

func (e emitter) verdicts(verdicts map[string]status.Verdict) {
	for target, v := range verdicts {
		e := e.with("table", target)
		e.instant("verify_time_seconds", v.Time.UnixMilli(), "When the table's latest verification ended.")
		e.flag("verify_completed", v.Error == "", "Whether it could compare the table.")
		e.gauge("verify_differing_rows", float64(v.Differing), "The rows that it left differing.")
		e.gauge("verify_repaired_rows", float64(v.Repaired), "The rows that it repaired.")
	}
}
