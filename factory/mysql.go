package factory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"lakesync/actions/engine/config"
	"lakesync/cdc"
	"lakesync/cdc/mysql"
	"lakesync/schema"
)

var mysqlSyncDatabase = command{
	name:    "mysql_sync_database",
	summary: "Sync the tables of MySQL or MariaDB databases, each into an Iceberg table",
	example: `lakesync mysql_sync_database --warehouse ./lake --database ods \
  --mysql_conf hostname=127.0.0.1 --mysql_conf username=cdc --mysql_conf password=secret \
  --mysql_conf database-name=shop --excluding_tables 'glob:tmp_*' --until caught_up`,
	factory: syncingDatabase(newMySQLLayer),
}

var mysqlSyncTable = command{
	name:    "mysql_sync_table",
	summary: "Sync one or many MySQL or MariaDB tables into one Iceberg table",
	example: `lakesync mysql_sync_table --warehouse ./lake --database ods --table all_orders \
  --mysql_conf hostname=127.0.0.1 --mysql_conf username=cdc --mysql_conf password=secret \
  --mysql_conf 'database-name=shop.*' --mysql_conf table-name=orders --until caught_up`,
	factory: syncingTable(newMySQLLayer),
}

// mysqlLayer is what a sync from MySQL adds.
type mysqlLayer struct {
	sync *syncLayer

	source       mysql.Config
	hosts        []string
	port         int
	password     password
	serverIDs    [2]uint32
	startup      startupMode
	tinyIntIsBit *bool
	tls          mysqlTLS
}

type startupMode struct {
	mysql.StartupMode
	bounded bool
}

var startupModes = map[string]startupMode{
	"initial": {}, "snapshot": {bounded: true}, "latest-offset": {StartupMode: mysql.Latest}, "earliest-offset": {StartupMode: mysql.Earliest},
	"specific-offset": {StartupMode: mysql.AtOffset}, "timestamp": {StartupMode: mysql.AtTime},
}

func newMySQLLayer(base *syncLayer) layer { return &mysqlLayer{sync: base} }

func (m *mysqlLayer) options() []option {
	const jdbcTLS = "docs/reference.md lists the supported TLS settings"
	return []option{{
		name: "mysql_conf", value: "KEY=VALUE", required: true, repeats: true, usage: "A setting of the source.",
		conf: m.sync.withMasks(&conf{
			keys: slices.Concat(m.connectionKeys(), m.sync.databaseKeys("mysql"), m.startupKeys(), m.copyKeys(), m.tls.keys()),
			meaningless: slices.Concat(meaninglessCopyKeys, []string{
				"scan.parse.online.schema.changes.enabled", "use.legacy.json.format", "scan.startup.specific-offset.skip-events",
				"scan.startup.specific-offset.skip-rows", "jdbc.properties.*", "debezium.*",
			}),
			refused: refusingRowFilters(map[string]string{
				"jdbc.properties.*ssl*": jdbcTLS, "jdbc.properties.*tls*": jdbcTLS, "jdbc.properties.*keystore*": jdbcTLS,
				"jdbc.properties.*truststore*": jdbcTLS, "jdbc.properties.serverrsapublickeyfile": "use TLS with sslMode=VERIFY_CA",
				"debezium.database.ssl.*": "use the jdbc.properties.* names", "debezium.gtid.source.*": "lakesync reads every transaction, whichever server it came from",
			}),
		}),
	}}
}

func (m *mysqlLayer) connectionKeys() []option {
	const heartbeat = 5 * time.Second
	source, selection := &m.source, &m.sync.job.Selection
	return slices.Concat([]option{
		{name: "hostname", value: "HOSTS", required: true, set: into(&m.hosts, nameList),
			usage: "The server, or a comma list of servers that hold shards, each with an optional `:port`."},
		{name: "port", value: "N", fallback: "3306", set: into(&m.port, number(1, 65535)), usage: "The port of the servers that name none."},
		{name: "username", value: "NAME", required: true, set: into(&source.User, someText), usage: "The user."},
	}, m.password.keys("The password, which may be empty. Without it, `password-file` or the variable `MYSQL_PWD` has to give one."), []option{
		{name: "database-name", value: "PATTERN", required: true, set: appending(&selection.Databases.Include, pattern("--mysql_conf database-name")),
			usage: "The source databases."},
		{name: "server-id", value: "N|N-M", set: into(&m.serverIDs, serverIDRange),
			usage: "The replica id to use, or a range to pick it from. By default a random one above 2^30."},
		{name: "server-time-zone", value: "ZONE", set: into(&m.sync.shape.Zone, schema.ParseZone),
			usage: "The zone in which computed columns and type mappings read a TIMESTAMP. By default the process's."},
		{name: "binlog-format", value: "ROW", set: only("ROW", "no other format tells what became of each row"), usage: "The format that the binlog must have."},
		{name: "connect.timeout", aliases: []string{"jdbc.properties.connectTimeout"}, value: "DURATION", fallback: "30s", set: into(&source.ConnectTimeout, zeroAs(never)),
			usage: "How long to wait for a connection."},
		{name: "jdbc.properties.socketTimeout", value: "DURATION", fallback: "5min", set: into(&source.ReadTimeout, zeroAs(never)),
			usage: "How long a query may stay silent before its connection counts as lost."},
		{name: "heartbeat.interval", value: "DURATION", fallback: heartbeat.String(), set: into(&source.Heartbeat, zeroAs(heartbeat)),
			usage: "How often an idle server is to show that it lives. Three missed heartbeats end the connection."},
		{name: "jdbc.properties.tinyInt1isBit", value: boolean, usage: "With false, the same as `--type_mapping tinyint1-not-bool`.",
			set: into(&m.tinyIntIsBit, given(truth))},
	})
}

func (m *mysqlLayer) startupKeys() []option {
	startup := &m.source.Startup
	return []option{
		{name: "scan.startup.mode", value: "MODE", fallback: "initial", set: into(&m.startup, oneOf(startupModes)),
			usage: "How a table with no saved position begins: with a copy (`initial`; `snapshot` also exits once caught up), or without one at " +
				"`latest-offset`, `earliest-offset`, `specific-offset` or `timestamp`."},
		{name: "scan.startup.specific-offset.file", value: "FILE", set: into(&startup.File, someText), usage: "The binlog file to begin in."},
		{name: "scan.startup.specific-offset.pos", value: "N", set: into(&startup.Offset, number[uint32](4, math.MaxUint32)),
			usage: "The offset in that file, at the start of a transaction."},
		{name: "scan.startup.specific-offset.gtid-set", value: "GTIDS", usage: "The transactions to treat as read.",
			set: into(&startup.GTIDs, func(text string) (string, error) {
				_, err := mysql.ParseGTIDs(text)
				return text, err
			})},
		{name: "scan.startup.timestamp-millis", value: "N", usage: "The time to begin at, in milliseconds from the epoch.", set: into(&startup.Time, epochMillis)},
	}
}

func (m *mysqlLayer) copyKeys() []option {
	return []option{
		{name: "scan.incremental.snapshot.chunk.key-column", aliases: []string{"chunk.key-column"}, value: "COLUMN", set: into(&m.source.ChunkColumns, chunkColumns),
			usage: "Split the tables that have this column on it, not on their key. Per table: `table:column;database.table:column`."},
		{name: "scan.snapshot.max-threads-running", value: "N", fallback: "64", set: into(&m.source.BusyThreads, number(0, math.MaxInt32)),
			usage: "The copy waits while the server's `Threads_running` is above this; 0 for never."},
	}
}

func serverIDRange(text string) (ids [2]uint32, err error) {
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	ids[0], err = number[uint32](1, math.MaxUint32)(strings.TrimSpace(first))
	if err == nil {
		ids[1], err = number(ids[0], math.MaxUint32)(strings.TrimSpace(last))
	}
	return ids, err
}

func chunkColumns(text string) (map[string]string, error) {
	columns := map[string]string{}
	for item := range strings.SplitSeq(text, ";") {
		table, column, perTable := strings.Cut(strings.TrimSpace(item), ":")
		if !perTable {
			table, column = "", table
		}
		columns[table] = column
		if column == "" {
			return nil, fmt.Errorf("%q names no column; write COLUMN or TABLE:COLUMN", item)
		}
	}
	return columns, nil
}

func (m *mysqlLayer) finish() error {
	source := &m.source
	addresses, addressErr := m.addresses()
	err := errors.Join(addressErr, m.finishPassword(), m.finishStartup(), m.finishMapping(), m.tls.configure(&source.Config))
	if err != nil {
		return err
	}
	source.Selection, source.ExcludeColumns = m.sync.job.Selection, m.sync.job.ExcludedColumns
	source.Numeric = mysql.NewNumericColumns(m.sync.job.Naming.Target)
	m.sync.job.ChunkColumns, m.sync.job.Keyless = source.ChunkColumns, cmp.Or(m.sync.job.Keyless, config.SyncKeyless)
	source.Scratch, source.Log = m.sync.lake.Cache.Scratch, m.sync.job.Log
	if m.serverIDs[0] == 0 {
		m.serverIDs = [2]uint32{1 << 30, math.MaxInt32}
	}
	source.ServerID = m.serverIDs[0] + rand.Uint32N(m.serverIDs[1]-m.serverIDs[0]+1)

	for _, address := range addresses {
		cfg := *source
		cfg.Address = address
		if cfg.TLS != nil {
			cfg.TLS = cfg.TLS.Clone()
			cfg.TLS.ServerName, _, _ = net.SplitHostPort(address)
		}
		m.sync.job.Sources = append(m.sync.job.Sources, func(ctx context.Context) (cdc.Database, error) { return mysql.Open(ctx, cfg) })
	}
	return nil
}

func (m *mysqlLayer) addresses() (addresses []string, err error) {
	for _, host := range m.hosts {
		address := net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(m.port))
		if _, port, err := net.SplitHostPort(host); err == nil {
			if _, err := number(1, 65535)(port); err != nil {
				return nil, fmt.Errorf("--mysql_conf hostname: the port %w", err)
			}
			address = host
		}
		if slices.Contains(addresses, address) {
			return nil, fmt.Errorf("--mysql_conf hostname names %s twice", address)
		}
		addresses = append(addresses, address)
	}
	if addresses == nil {
		return nil, errors.New("--mysql_conf hostname names no server")
	}
	return addresses, nil
}

func (m *mysqlLayer) finishPassword() error {
	fromEnvironment, inEnvironment := os.LookupEnv("MYSQL_PWD")
	switch given, err := m.password.read("mysql", m.sync.job.Log); {
	case err != nil:
		return err
	case given != nil:
		m.source.Password = *given
	case inEnvironment:
		m.source.Password = fromEnvironment
	default:
		return errors.New("give the password as --mysql_conf password=..., as --mysql_conf password-file=FILE, or in the variable MYSQL_PWD")
	}
	return nil
}

func (m *mysqlLayer) finishStartup() error {
	startup := &m.source.Startup
	startup.Mode, m.sync.job.Bounded = m.startup.StartupMode, m.sync.job.Bounded || m.startup.bounded
	switch {
	case startup.Mode == mysql.AtTime && startup.Time.IsZero():
		return errors.New("scan.startup.mode=timestamp needs --mysql_conf scan.startup.timestamp-millis")
	case startup.Mode != mysql.AtTime:
		startup.Time = time.Time{}
	}
	if startup.Offset == 0 || startup.File == "" {
		startup.File, startup.Offset = "", 0
	}
	switch {
	case startup.Mode != mysql.AtOffset:
	case startup.File == "" && startup.GTIDs == "":
		return errors.New("scan.startup.mode=specific-offset needs --mysql_conf scan.startup.specific-offset.file and .pos, or .gtid-set")
	case len(m.hosts) > 1:
		return errors.New("scan.startup.mode=specific-offset is a place on one server, and hostname names several; use timestamp")
	}
	return nil
}

func (m *mysqlLayer) finishMapping() error {
	if m.sync.shape.Mapping.General.TinyIntAsNumber && m.tinyIntIsBit != nil && *m.tinyIntIsBit {
		return errors.New("--type_mapping tinyint1-not-bool contradicts jdbc.properties.tinyInt1isBit=true; leave one out")
	}
	m.source.Mapping = m.sync.shape.Mapping
	if m.tinyIntIsBit != nil && !*m.tinyIntIsBit {
		m.source.Mapping.General.TinyIntAsNumber = true
	}
	return nil
}
