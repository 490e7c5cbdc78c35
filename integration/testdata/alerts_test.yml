# Unit tests of docs/monitoring/alerts.yml, for promtool. In each, a healthy series must stay quiet.
rule_files: [../../docs/monitoring/alerts.yml]
evaluation_interval: 5m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="lakesync", instance="a"}', values: 1x9 0x20}
      - {series: 'up{job="lakesync", instance="b"}', values: 1x30}
      - {series: 'up{job="other", instance="c"}', values: 0x30}
    alert_rule_test:
      - {alertname: LakesyncDown, eval_time: 10m}
      - alertname: LakesyncDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: lakesync, instance: a}
            exp_annotations: {summary: "lakesync on a does not answer; lakesync status has its last error."}

  - interval: 1m
    input_series:
      - {series: 'lakesync_last_run_success{sync_job="failed"}', values: 1x100 0x100}
      - {series: 'lakesync_last_run_time_seconds{sync_job="gone"}', values: 0x200}
      - {series: 'lakesync_last_run_success{sync_job="fine"}', values: 1x200}
      - {series: 'lakesync_last_run_time_seconds{sync_job="fine"}', values: 0+60x200}
    alert_rule_test:
      - {alertname: LakesyncCronFailing, eval_time: 90m}
      - alertname: LakesyncCronFailing
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: critical, sync_job: failed}
            exp_annotations: {summary: "The last run of failed failed, or was over two hours ago."}
          - exp_labels: {severity: critical, sync_job: gone}
            exp_annotations: {summary: "The last run of gone failed, or was over two hours ago."}

  - interval: 1m
    input_series:
      - {series: 'lakesync_source_idle_seconds{sync_job="stuck", server="db"}', values: 0+60x30}
      - {series: 'lakesync_source_idle_seconds{sync_job="idle", server="db"}', values: 5x30}
    alert_rule_test:
      - {alertname: LakesyncStalled, eval_time: 5m}
      - alertname: LakesyncStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, sync_job: stuck, server: db}
            exp_annotations: {summary: "stuck has applied nothing from db, not even a heartbeat, for five minutes."}

  - interval: 1m
    input_series:
      - {series: 'lakesync_commit_lag_seconds{sync_job="slow"}', values: 0+60x40}
      - {series: 'lakesync_commit_lag_seconds{sync_job="burst"}', values: 10x14 900x4 10x20}
    alert_rule_test:
      - {alertname: LakesyncLagging, eval_time: 20m}
      - alertname: LakesyncLagging
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, sync_job: slow}
            exp_annotations: {summary: "The tables of slow are over ten minutes behind their source."}

  - interval: 1m
    input_series:
      - {series: 'lakesync_source_time_seconds{sync_job="cron"}', values: 0x60}
      - {series: 'lakesync_commit_lag_seconds{sync_job="cron"}', values: 0x60}
      - {series: 'lakesync_log_retention_left_seconds{sync_job="cron", server="a"}', values: 3600x60}
      - {series: 'lakesync_log_retention_left_seconds{sync_job="cron", server="b"}', values: 99999x60}
      - {series: 'lakesync_source_time_seconds{sync_job="stuck"}', values: 0x60}
      - {series: 'lakesync_commit_lag_seconds{sync_job="stuck"}', values: 0+60x60}
      - {series: 'lakesync_log_retention_left_seconds{sync_job="stuck", server="a"}', values: 3600-60x60}
      - {series: 'lakesync_source_time_seconds{sync_job="fine"}', values: 0+60x60}
      - {series: 'lakesync_commit_lag_seconds{sync_job="fine"}', values: 0x60}
      - {series: 'lakesync_log_retention_left_seconds{sync_job="fine", server="a"}', values: 3600x60}
    alert_rule_test:
      - {alertname: LakesyncRetentionAtRisk, eval_time: 30m}
      - alertname: LakesyncRetentionAtRisk
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical, sync_job: cron}
            exp_annotations: {summary: "cron is behind by half of the log's retention; once that is used up, it needs a new copy."}
          - exp_labels: {severity: critical, sync_job: stuck}
            exp_annotations: {summary: "stuck is behind by half of the log's retention; once that is used up, it needs a new copy."}

  - interval: 1m
    input_series:
      - {series: 'lakesync_table_paused{database="ods", table="a"}', values: 1x30}
      - {series: 'lakesync_table_paused{database="ods", table="b"}', values: 0x30}
    alert_rule_test:
      - {alertname: LakesyncTablePaused, eval_time: 5m}
      - alertname: LakesyncTablePaused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, database: ods, table: a}
            exp_annotations: {summary: "ods.a is paused; lakesync status has the cause."}

  - interval: 1m
    input_series:
      - {series: 'lakesync_unsynced_tables{sync_job="lacking"}', values: 2x30}
      - {series: 'lakesync_unsynced_tables{sync_job="whole"}', values: 0x30}
    alert_rule_test:
      - alertname: LakesyncTableNotSynced
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, sync_job: lacking}
            exp_annotations: {summary: "lacking cannot sync some of its tables; lakesync status has the cause."}

  - interval: 1h
    input_series:
      - {series: 'lakesync_rows_total{database="ods", table="dried", job="lakesync", sync_job="shop", operation="insert"}', values: 0+100x191 19100+10x30}
      - {series: 'lakesync_rows_total{database="ods", table="steady", job="lakesync", sync_job="shop", operation="insert"}', values: 0+100x222}
      - {series: 'lakesync_rows_total{database="ods", table="small", job="lakesync", sync_job="shop", operation="insert"}', values: 0+10x191 1910x30}
      - {series: 'lakesync_rows_total{database="ods", table="steady", job="lakesync", sync_job="shop", operation="copy"}', values: 0+9999x48 479952x173}
    alert_rule_test:
      - {alertname: LakesyncVolumeDropped, eval_time: 8d}
      - alertname: LakesyncVolumeDropped
        eval_time: 9d
        exp_alerts:
          - exp_labels: {severity: warning, database: ods, table: dried, sync_job: shop}
            exp_annotations: {summary: "ods.dried had under half the changes of the same day last week."}

  - interval: 1m
    input_series:
      - {series: 'lakesync_dead_letters_total{database="ods", table="a"}', values: 0x19 1x20}
      - {series: 'lakesync_dead_letters_total{database="ods", table="old"}', values: 7x40}
    alert_rule_test:
      - {alertname: LakesyncDeadLetters, eval_time: 15m}
      - alertname: LakesyncDeadLetters
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, database: ods, table: a}
            exp_annotations: {summary: "Rows of ods.a went to lakesync_dead_letters in the last hour."}

  - interval: 1m
    input_series:
      - {series: 'lakesync_verify_differing_rows{database="ods", table="a"}', values: 0x9 3x10}
      - {series: 'lakesync_verify_differing_rows{database="ods", table="b"}', values: 0x20}
    alert_rule_test:
      - {alertname: LakesyncVerificationFailed, eval_time: 5m}
      - alertname: LakesyncVerificationFailed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, database: ods, table: a}
            exp_annotations: {summary: "ods.a differs from its source; verify it with --repair."}

  - interval: 1m
    input_series:
      - {series: 'lakesync_verify_completed{database="ods", table="a"}', values: 0x240}
      - {series: 'lakesync_verify_completed{database="ods", table="b"}', values: 0x59 1x180}
    alert_rule_test:
      - {alertname: LakesyncVerificationIncomplete, eval_time: 2h}
      - alertname: LakesyncVerificationIncomplete
        eval_time: 4h
        exp_alerts:
          - exp_labels: {severity: warning, database: ods, table: a}
            exp_annotations: {summary: "ods.a could not be verified."}
