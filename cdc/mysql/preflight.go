package mysql

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/wire"
	"lakesync/schema"
)

// preflight collects what is wrong with a server. Grants are tried, not looked
// up, since roles and proxies make SHOW GRANTS a poor witness.
type preflight struct {
	source   *Source
	account  string
	managed  bool // RDS or Aurora, where settings live in a parameter group
	problems []string
}

func (c *preflight) report(problem, fix string) {
	if entry := "\n  - " + problem + "\n      " + fix; !slices.Contains(c.problems, entry) {
		c.problems = append(c.problems, entry)
	}
}

// preflight reports all that would keep the sync from working, each with its fix.
func (s *Source) preflight(ctx context.Context) error {
	rows, err := s.pool.Query(ctx, "SELECT CURRENT_USER()")
	if err != nil {
		return err
	}
	at := strings.LastIndex(rows[0][0], "@")
	c := &preflight{source: s, account: ddl.Quote(rows[0][0][:at]) + "@" + ddl.Quote(rows[0][0][at+1:])}
	retention := c.checkManaged(ctx)
	c.checkSettings()
	for _, check := range []func(context.Context) error{c.checkReplicaGrant, c.checkStatus, c.checkSelectGrant, c.checkReplica} {
		if err := check(ctx); err != nil {
			return fmt.Errorf("check %s: %w", s.cfg.Address, err)
		}
	}

	const retentionFix = "CALL mysql.rds_set_configuration('binlog retention hours', 168);"
	if len(c.problems) > 0 {
		if retention != "" {
			c.report(retention, retentionFix)
		}
		return fmt.Errorf("%s is not ready to be synced:%s", s.cfg.Address, strings.Join(c.problems, ""))
	}
	if retention != "" {
		s.cfg.Log.Warn(retention, "fix", retentionFix)
	}
	return nil
}

// checkManaged finds out whether this is RDS, and returns what is wrong with its retention.
func (c *preflight) checkManaged(ctx context.Context) string {
	rows, err := c.source.pool.Query(ctx, "SELECT value FROM mysql.rds_configuration WHERE name = 'binlog retention hours'")
	c.managed = err == nil || c.source.variables["aurora_version"] != "" || strings.HasPrefix(c.source.variables["basedir"], "/rdsdbbin")
	switch {
	case !c.managed:
		return ""
	case len(rows) > 0 && rows[0][0] != "":
		c.source.retention = timeSetting(rows[0][0], time.Hour)
		return ""
	case err != nil:
		return "cannot read the binlog retention; unless it is set, RDS purges the binlog within minutes"
	}
	return "binlog retention hours is not set, so RDS purges the binlog within minutes"
}

func (c *preflight) checkSettings() {
	if !c.source.on("log_bin") {
		fix := "add log_bin (and no skip-log-bin) under [mysqld] in the server's configuration, and restart it"
		switch {
		case c.source.variables["aurora_version"] != "":
			fix = "set binlog_format=ROW in the DB cluster parameter group, and reboot the writer"
		case c.managed:
			fix = "turn on automated backups: RDS keeps a binlog only with a backup retention period above 0"
		}
		c.report("log_bin is OFF", fix)
	}
	if engine := c.source.variables["binlog_storage_engine"]; strings.EqualFold(engine, "innodb") {
		c.report("binlog_storage_engine is "+engine+", and such a binlog has no file offsets to resume from",
			"remove binlog_storage_engine from the server's configuration, and restart it")
	}
	c.want("binlog_format", "ROW")
	c.want("binlog_row_image", "FULL")
	c.want("binlog_row_value_options", "")
	c.want("show_gipk_in_create_table_and_information_schema", "ON")
}

func (c *preflight) want(variable, value string) {
	actual, exists := c.source.variables[variable]
	if !exists || actual == value {
		return
	}
	fix := fmt.Sprintf("SET PERSIST %s = '%s';", variable, value)
	switch {
	case c.managed:
		fix = fmt.Sprintf("set %s to '%s' in the DB parameter group (on Aurora, the cluster's)", variable, value)
	case c.source.mariaDB || strings.HasPrefix(c.source.variables["version"], "5."):
		fix = fmt.Sprintf("SET GLOBAL %s = '%s'; and the same in the server's configuration", variable, value)
	}
	c.report(fmt.Sprintf("%s is %s, and must be '%s'", variable, actual, value), fix)
}

func denied(err error) bool {
	return slices.Contains([]uint16{
		mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR, mysql.ER_ACCESS_DENIED_ERROR, mysql.ER_DBACCESS_DENIED_ERROR,
		mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_COLUMNACCESS_DENIED_ERROR,
	}, wire.Code(err))
}

// needs reports the grant if err is a denial, and returns any other error.
func (c *preflight) needs(privilege, on string, err error) error {
	if !denied(err) {
		return err
	}
	c.report(fmt.Sprintf("the user lacks %s on %s", privilege, on), fmt.Sprintf("GRANT %s ON %s TO %s;", privilege, on, c.account))
	return nil
}

func (c *preflight) checkReplicaGrant(ctx context.Context) error {
	// The server checks the grant before it looks for the file.
	dump, err := c.source.pool.OpenDump(ctx, wire.DumpRequest{File: "lakesync-preflight", Offset: firstOffset})
	if err != nil {
		return err
	}
	defer dump.Close()
	_, err = dump.Event()
	if errors.Is(err, io.EOF) || wire.Code(err) == mysql.ER_MASTER_FATAL_ERROR_READING_BINLOG {
		return nil
	}
	return c.needs("REPLICATION SLAVE", "*.*", err)
}

func (c *preflight) checkStatus(ctx context.Context) error {
	status, err := c.source.pool.Query(ctx, c.source.status)
	if err != nil || len(status) == 0 {
		return c.needs("REPLICATION CLIENT", "*.*", err)
	}
	_, databases, err := c.source.databases(ctx)
	c.source.onlyDatabases, c.source.ignoredDatabases = schema.SplitList(status[0][statusOnlyDatabases]), schema.SplitList(status[0][statusIgnoredDatabases])
	for _, database := range databases {
		if c.source.leavesOut(database) {
			c.report("the binlog leaves out the database "+database,
				"change binlog-do-db or binlog-ignore-db in the server's configuration, and restart it")
		}
	}
	return err
}

func (c *preflight) checkSelectGrant(ctx context.Context) error {
	_, databases, err := c.source.databases(ctx)
	if err != nil {
		return err
	}
	// A database is not even listed to a user with no rights on it.
	if name := c.source.cfg.Selection.Databases.Include[0].Text(); len(databases) == 0 && !strings.ContainsAny(name, `.*+?|()[]{}\^$:,`) {
		_, err := c.source.pool.Query(ctx, "SHOW TABLES FROM "+ddl.Quote(name))
		if denied(err) {
			return c.needs("SELECT", ddl.Quote(name)+".*", err)
		}
	}
	for _, database := range databases {
		if err := c.needs("SELECT", ddl.Quote(database)+".*", c.trySelect(ctx, database)); err != nil {
			return err
		}
	}
	return nil
}

// trySelect reads from the first selected table of a database.
func (c *preflight) trySelect(ctx context.Context, database string) error {
	_, tables, err := c.source.tablesIn(ctx, database)
	if len(tables) > 0 {
		_, err = c.source.pool.Query(ctx, "SELECT * FROM "+quoteName(tables[0])+" LIMIT 0")
		if missing(err) {
			return nil
		}
	}
	return err
}

// checkReplica finds a replica that keeps what it applies out of its own binlog.
func (c *preflight) checkReplica(ctx context.Context) error {
	if !c.source.on("log_bin") || c.source.logsReplicaUpdates() {
		return nil
	}
	state, err := c.source.readReplication(ctx)
	if state.active {
		c.report(c.source.replicaProblem())
	}
	return c.needs("REPLICATION CLIENT", "*.*", err)
}

// CheckZone implements cdc.Database. Like Paimon it allows half an hour, and summer time.
func (s *Source) CheckZone(ctx context.Context, zone *time.Location) error {
	rows, err := s.pool.Query(ctx,
		"SELECT TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP(), CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', @@global.time_zone))")
	if err != nil {
		return err
	}
	server, err := strconv.Atoi(rows[0][0])
	if err != nil {
		return fmt.Errorf("read the time zone of %s: %w", s.cfg.Address, err)
	}
	now := time.Now().In(zone)
	readings := []time.Time{now}
	if start, _ := now.ZoneBounds(); now.IsDST() {
		readings = append(readings, start.Add(-time.Second))
	}
	for _, reading := range readings {
		if _, offset := reading.Zone(); max(offset-server, server-offset) <= 30*60 {
			return nil
		}
	}
	actual := now.In(time.FixedZone("", server)).Format("-07:00")
	return schema.Usagef("the time zone %s is at %s, and %s is at %s; set --mysql_conf server-time-zone to the server's zone",
		zone, now.Format("-07:00"), s.cfg.Address, actual)
}
