package factory

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
)

// What the confs of all databases have in common.

var meaninglessCopyKeys = []string{
	"scan.snapshot.fetch.size", "chunk-key.*", "split-key.*", "chunk-meta.group.size", "scan.incremental.snapshot.enabled",
	"scan.incremental.snapshot.backfill.skip", "scan.incremental.snapshot.unbounded-chunk-first.enabled",
	"scan.incremental.close-idle-reader.enabled", "scan.read-changelog-as-append-only.enabled",
}

// refusingRowFilters adds the keys by which Debezium would leave something out.
func refusingRowFilters(refused map[string]string) map[string]string {
	for _, key := range []string{"column.*clude.list", "table.*clude.list", "skipped.operations", "snapshot.select.statement.overrides*"} {
		refused["debezium."+key] = "leave out columns with --projection, rows with --filter, tables with --including_tables, or deletes with --table_conf ignore-delete=true"
	}
	return refused
}

func (s *syncLayer) databaseKeys(source string) []option {
	tableName := option{name: "table-name", set: func(string) error {
		return errors.New("a sync of databases selects tables with --including_tables")
	}}
	if s.oneTable {
		tableName = option{name: "table-name", value: "PATTERN", required: true, set: appending(&s.job.Selection.Tables.Include, pattern("--"+source+"_conf table-name")),
			usage: "The source tables, by their bare names. Only for `" + source + "_sync_table`."}
	}
	return append([]option{tableName}, s.copyKeys()...)
}

func (s *syncLayer) copyKeys() []option {
	return []option{
		{name: "connect.max-retries", value: "N", fallback: "3", set: into(&s.job.ConnectRetries, number(0, math.MaxInt32)),
			usage: "How often to try again at the start. A server that is lost later is tried for `--retry_for`."},
		{name: "connection.pool.size", value: "N", fallback: "20", set: into(&s.mostWorkers, number(1, math.MaxInt32)),
			usage: "The most connections that copy at once."},
		{name: "scan.newly-added-table.enabled", value: boolean, fallback: "true", set: into(&s.job.FixedTables, untruth),
			usage: "With false, a start adds no table to a job that has run before."},
		{name: "scan.incremental.snapshot.chunk.size", aliases: []string{"chunk.size"}, value: "N", set: into(&s.job.SelectRows, number[int64](1, math.MaxInt32)),
			usage: "The most rows in one SELECT of the copy. By default as many as take about two seconds."},
		{name: "scan.snapshot.max-rows-per-second", value: "N", set: into(&s.job.RowsPerSecond, number(1, math.MaxInt32)),
			usage: "The most rows that the job copies in a second."},
	}
}

// startupMode is for a source that can begin only at the present.
func (s *syncLayer) startupMode(withoutCopy *bool) option {
	return option{name: "scan.startup.mode", value: "MODE", fallback: "initial", usage: "How a table with no saved position begins: with a copy " +
		"(`initial`; `snapshot` also exits once caught up), or without one at `latest-offset`.",
		set: func(text string) error {
			mode, err := oneOf(map[string]string{"initial": "", "snapshot": "bounded", "latest-offset": "latest"})(text)
			*withoutCopy, s.job.Bounded = mode == "latest", s.job.Bounded || mode == "bounded"
			return err
		}}
}

// password is given outright, or in a file.
type password struct {
	text *string
	file string
}

func (p *password) keys(usage string) []option {
	return []option{
		{name: "password", value: "TEXT", set: into(&p.text, given(anyText)), usage: usage},
		{name: "password-file", value: "FILE", set: into(&p.file, someText), usage: "A file that holds the password."},
	}
}

// read returns nil if there is neither.
func (p *password) read(source string, log *slog.Logger) (*string, error) {
	if p.file == "" {
		return p.text, nil
	} else if p.text != nil {
		return nil, fmt.Errorf("--%s_conf has both password and password-file; give one", source)
	}
	secret, err := readSecret(p.file)
	if err != nil {
		return nil, fmt.Errorf("--%s_conf password-file: %w", source, err)
	}
	// Either may be meant, and a server that refuses the login will not tell why.
	if secret == "" {
		log.Warn("the password file is empty, so lakesync logs in without a password", "file", p.file)
	} else if secret != strings.TrimSpace(secret) {
		log.Warn("the password file has white space before or after the password, and lakesync takes that as part of it", "file", p.file)
	}
	return &secret, nil
}
