package mysql

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"golang.org/x/time/rate"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/wire"
	"lakesync/schema"
)

// Source is one MySQL or MariaDB server.
type Source struct {
	cfg           Config
	formerAddress string
	pool          *wire.Pool
	// life bounds the look-ups that decoding a value may need.
	life context.Context
	server
	cdc.Nulled

	charsets   sync.Map // name to *values.Charset
	collations sync.Map // name to *collation
	// myISAM has, as keys, the names of the selected tables that were listed with that engine.
	myISAM sync.Map
	// descents has, as keys, a descent for each ancestor that some definition has given a table.
	descents sync.Map

	// retention is how long the server keeps its binlog; zero for ever.
	retention       time.Duration
	retentionNotice rate.Sometimes
	spill           cdc.Spill
	oldestPrepared  atomic.Int64 // in seconds

	blindNotice sync.Once
	visibleMu   sync.Mutex
	visible     *position // the latest that reads are known to see
}

var (
	_ cdc.Database = (*Source)(nil)
	_ cdc.Copyable = (*table)(nil)
)

// server is what is fixed about a server while we are connected.
type server struct {
	variables map[string]string
	mariaDB   bool
	// status is the statement that gives the binlog's end.
	status string
	// onlyDatabases and ignoredDatabases are its binlog-do-db and binlog-ignore-db.
	onlyDatabases, ignoredDatabases []string
}

func (s server) isFiltered() bool { return len(s.onlyDatabases)+len(s.ignoredDatabases) > 0 }

// leavesOut reports whether the binlog lacks the rows of a database.
func (s server) leavesOut(database string) bool {
	name := schema.Name{Database: database}
	return len(s.onlyDatabases) > 0 && !s.isIn(name, s.onlyDatabases) || s.isIn(name, s.ignoredDatabases)
}

// isIn reports whether a table is in one of the databases.
func (s server) isIn(name schema.Name, databases []string) bool {
	return slices.ContainsFunc(databases, func(database string) bool {
		return s.fold(schema.Name{Database: database}).Database == s.fold(name).Database
	})
}

// LogsCascades reports whether the server logs the rows that foreign keys change, as MySQL does from 9.6 unless they are left to InnoDB.
func (s server) LogsCascades() bool { return s.variables["innodb_native_foreign_keys"] == "OFF" }

func (s server) on(variable string) bool { return s.variables[variable] == "ON" }

// identity is for MariaDB, which has no UUID, the server id.
func (s server) identity() string {
	if s.mariaDB {
		return "server_id " + s.variables["server_id"]
	}
	return s.variables["server_uuid"]
}

// fold returns the spelling under which the server knows a table.
func (s server) fold(name schema.Name) schema.Name {
	name = name.OnServer()
	if s.variables["lower_case_table_names"] == "0" {
		return name
	}
	return schema.Name{Database: strings.ToLower(name.Database), Table: strings.ToLower(name.Table)}
}

// Open connects to a server and checks that it can be synced. The source is
// of use until ctx ends.
func Open(ctx context.Context, cfg Config) (*Source, error) {
	s := &Source{cfg: cfg, pool: wire.NewPool(cfg.Config), life: ctx, spill: cdc.Spill{Scratch: cfg.Scratch}, retentionNotice: rate.Sometimes{Interval: time.Hour}}
	err := s.identify(ctx)
	if err == nil {
		err = s.preflight(ctx)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Source) identify(ctx context.Context) error {
	rows, err := s.pool.Query(ctx, `SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'server_uuid', 'server_id', 'system_time_zone',
		'gtid_mode', 'lower_case_table_names', 'log_bin', 'binlog_format', 'binlog_row_image', 'binlog_row_value_options',
		'log_slave_updates', 'log_replica_updates', 'basedir', 'aurora_version', 'performance_schema', 'innodb_native_foreign_keys',
		'show_gipk_in_create_table_and_information_schema', 'rpl_semi_sync_master_enabled', 'rpl_semi_sync_source_enabled',
		'binlog_expire_logs_seconds', 'expire_logs_days', 'binlog_expire_logs_auto_purge', 'binlog_storage_engine', 'wsrep_on',
		'innodb_stats_persistent') OR LEFT(Variable_name, 4) = 'rds_'`)
	if wire.IsFull(err) { // the error has its own remedy
		return fmt.Errorf("connect to %s: %w", s.cfg.Address, err)
	} else if err != nil {
		// To hide that a user is unknown, the server pretends that it has some plugin, which may be one that is not loaded.
		code := wire.Code(err)
		return cdc.ExplainLogin(s.cfg.Address, err, code == mysql.ER_ACCESS_DENIED_ERROR || code == mysql.ER_PLUGIN_IS_NOT_LOADED)
	}
	s.variables = map[string]string{}
	for _, row := range rows {
		s.variables[row[0]] = row[1]
	}
	if s.variables["binlog_expire_logs_auto_purge"] != "OFF" {
		s.retention = cmp.Or(timeSetting(s.variables["binlog_expire_logs_seconds"], time.Second), timeSetting(s.variables["expire_logs_days"], 24*time.Hour))
	}
	s.mariaDB, s.status = strings.Contains(s.variables["version"], "MariaDB"), "SHOW MASTER STATUS"
	if s.isMySQLBetween(8_02_00, math.MaxInt) {
		s.status = "SHOW BINARY LOG STATUS"
	}
	return nil
}

// isMySQLBetween reports whether the server is MySQL, from one version up to but not including another. 8_04_02 stands for 8.4.2.
func (s *Source) isMySQLBetween(first, end int) bool {
	var major, minor, patch int
	_, err := fmt.Sscanf(s.variables["version"], "%d.%d.%d", &major, &minor, &patch)
	version := major*1_00_00 + minor*1_00 + patch
	return err == nil && !s.mariaDB && first <= version && version < end
}

func (s *Source) dialect(sqlMode uint64) ddl.Dialect {
	return ddl.Dialect{MariaDB: s.mariaDB, SQLMode: sqlMode}
}

// Address implements cdc.Source.
func (s *Source) Address() string { return cmp.Or(s.formerAddress, s.cfg.Address) }

// KeepAddress implements cdc.Relocatable.
func (s *Source) KeepAddress(former string) {
	s.cfg.Log.Info("the server has moved, and keeps its earlier address as its name in the lake", "server", s.cfg.Address, "name", former)
	s.formerAddress = former
}

// Health implements cdc.Source. The only open transactions that reach the binlog are XA's.
func (s *Source) Health() cdc.Health {
	health := cdc.Health{Retention: s.retention, SpillBytes: s.spill.Bytes()}
	if seconds := s.oldestPrepared.Load(); seconds != 0 {
		health.OldestOpen = time.Unix(seconds, 0)
	}
	return health
}

// Close implements cdc.Source.
func (s *Source) Close() { s.pool.Close() }

// Now implements cdc.Source.
func (s *Source) Now(ctx context.Context) (cdc.Position, error) { return s.now(ctx) }

// End implements cdc.Source. It leaves out the GTID set, which the server
// updates only after a transaction has become visible.
func (s *Source) End(ctx context.Context) (cdc.Position, error) {
	now, err := s.now(ctx)
	return position{place: now.place}, err
}

// The columns of the binlog's status.
const (
	statusFile = iota
	statusOffset
	statusOnlyDatabases
	statusIgnoredDatabases
	statusGTIDs
)

func (s *Source) now(ctx context.Context) (position, error) {
	// One connection answers both, in case the address now leads to another server.
	var status, id, later [][]string
	question := "SELECT @@server_id"
	if s.mariaDB {
		question += ", @@gtid_binlog_pos"
	}
	err := s.pool.With(ctx, func(conn *wire.Conn) (err error) {
		id, err = conn.Query(ctx, question)
		if err == nil {
			status, err = conn.Query(ctx, s.status)
		}
		if err == nil && s.mariaDB {
			later, err = conn.Query(ctx, question)
		}
		return err
	})
	switch {
	case err != nil:
		return position{}, fmt.Errorf("read the binlog position of %s: %w", s.cfg.Address, err)
	case len(status) == 0 || id[0][0] != s.variables["server_id"]:
		return position{}, fmt.Errorf("%w: %s is no longer the server that it was: its server_id has changed or its binlog is off, as after a failover", cdc.ErrUnavailable, s.cfg.Address)
	}
	now, err := s.positionAt(status[0][statusFile], status[0][statusOffset])
	if err == nil && s.on("gtid_mode") {
		now.gtids, err = ParseGTIDs(status[0][statusGTIDs])
	}
	if err == nil && s.mariaDB {
		now.domains, err = domainsBetween(id[0][1], later[0][1])
	}
	return now, err
}

func (s *Source) positionAt(file, offset string) (position, error) {
	number, err := strconv.ParseUint(offset, 10, 64)
	return position{place: place{Server: s.identity(), File: file, Offset: number}}, err
}
