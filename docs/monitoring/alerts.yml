# Prometheus rules for lakesync. They expect a scrape job named lakesync. The thresholds suit a job that
# commits at least once a minute, or a cron job that runs at least hourly.
groups:
  - name: lakesync
    rules:
      - alert: LakesyncDown
        expr: up{job="lakesync"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "lakesync on {{ $labels.instance }} does not answer; lakesync status has its last error."

      # The rest of a cron job's file stands still between its runs.
      - alert: LakesyncCronFailing
        expr: lakesync_last_run_success == 0 or time() - lakesync_last_run_time_seconds > 2 * 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The last run of {{ $labels.sync_job }} failed, or was over two hours ago."

      - alert: LakesyncStalled
        expr: lakesync_source_idle_seconds > 300
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.sync_job }} has applied nothing from {{ $labels.server }}, not even a heartbeat, for five minutes."

      - alert: LakesyncLagging
        expr: lakesync_commit_lag_seconds > 600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The tables of {{ $labels.sync_job }} are over ten minutes behind their source."

      # What is left and the lag add up to the retention. The clock is used, since a cron job's lag stands still.
      - alert: LakesyncRetentionAtRisk
        expr: >-
          time() - lakesync_source_time_seconds
          > (min without (server) (lakesync_log_retention_left_seconds) + lakesync_commit_lag_seconds) / 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.sync_job }} is behind by half of the log's retention; once that is used up, it needs a new copy."

      - alert: LakesyncTablePaused
        expr: lakesync_table_paused == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.database }}.{{ $labels.table }} is paused; lakesync status has the cause."

      - alert: LakesyncTableNotSynced
        expr: lakesync_unsynced_tables > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sync_job }} cannot sync some of its tables; lakesync status has the cause."

      - record: lakesync:changes:increase1d
        expr: sum by (database, sync_job, table) (increase(lakesync_rows_total{job="lakesync", operation!="copy"}[1d]))

      # Against the same weekday, and only for a table that is busy enough to have a pattern.
      - alert: LakesyncVolumeDropped
        expr: lakesync:changes:increase1d < (lakesync:changes:increase1d offset 1w > 1000) / 2
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.database }}.{{ $labels.table }} had under half the changes of the same day last week."

      - alert: LakesyncDeadLetters
        expr: increase(lakesync_dead_letters_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Rows of {{ $labels.database }}.{{ $labels.table }} went to lakesync_dead_letters in the last hour."

      - alert: LakesyncVerificationFailed
        expr: lakesync_verify_differing_rows > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.database }}.{{ $labels.table }} differs from its source; verify it with --repair."

      - alert: LakesyncVerificationIncomplete
        expr: lakesync_verify_completed == 0
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.database }}.{{ $labels.table }} could not be verified."
