package factory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"lakesync/actions/engine/config"
	"lakesync/cdc"
	"lakesync/cdc/logminer"
	"lakesync/schema"
)

var (
	oracleSyncDatabase, oracleSyncTable = logMinerCommands(logminer.Oracle, "--oracle_conf database-name=ORCL ")
	damengSyncDatabase, damengSyncTable = logMinerCommands(logminer.Dameng, "")
)

func logMinerCommands(dialect *logminer.Dialect, service string) (database, table command) {
	source := strings.ToLower(dialect.Name)
	connection := strings.ReplaceAll(` \
  --@_conf hostname=127.0.0.1 --@_conf username=cdc --@_conf password=secret \
  `+service+`--@_conf schema-name=SHOP`, "@", source)
	newLayer := func(base *syncLayer) layer {
		return &logMinerLayer{sync: base, name: source, source: logminer.Config{Dialect: dialect}}
	}
	database = command{
		name:    source + "_sync_database",
		summary: "Sync the tables of " + dialect.Name + " schemas, each into an Iceberg table (" + logminer.Experimental + ")",
		example: "lakesync " + source + "_sync_database --warehouse ./lake --database ods" + connection + " --until caught_up",
		factory: syncingDatabase(newLayer),
	}
	table = command{
		name:    source + "_sync_table",
		summary: "Sync one or many " + dialect.Name + " tables into one Iceberg table (" + logminer.Experimental + ")",
		example: "lakesync " + source + "_sync_table --warehouse ./lake --database ods --table orders" + connection + " --" + source + "_conf table-name=ORDERS --until caught_up",
		factory: syncingTable(newLayer),
	}
	return database, table
}

// logMinerLayer is what a sync from Oracle or Dameng adds.
type logMinerLayer struct {
	sync *syncLayer
	name string

	source              logminer.Config
	host, user, service string
	port, pollMillis    int
	password            password
	timeout             time.Duration
	driverOptions       url.Values
}

func (m *logMinerLayer) isOracle() bool { return m.source.Dialect == logminer.Oracle }

func (m *logMinerLayer) options() []option {
	const byParts = "give hostname, port and database-name"
	return []option{{
		name: m.name + "_conf", value: "KEY=VALUE", required: true, repeats: true, usage: "A setting of the source.",
		conf: m.sync.withMasks(&conf{
			keys:        slices.Concat(m.connectionKeys(), m.miningKeys(), m.sync.databaseKeys(m.name)),
			meaningless: slices.Concat(meaninglessCopyKeys, []string{"scan.incremental.snapshot.chunk.key-column", "debezium.*"}),
			refused: refusingRowFilters(map[string]string{
				"url": byParts, "jdbc.url": byParts, "tables": "give schema-name, and --including_tables",
				"scan.startup.specific-offset.*": "a table begins with a copy, or at latest-offset",
			}),
		}),
	}}
}

func (m *logMinerLayer) connectionKeys() []option {
	port, database := "5236", []option{{name: "database-name"}}
	if m.isOracle() {
		port, database = "1521", []option{
			{name: "database-name", aliases: []string{"database"}, value: "NAME", required: true, set: into(&m.service, someText),
				usage: "The service. Of a container database, that of its root."},
			{name: "debezium.database.pdb.name", aliases: []string{"pdb.name"}, value: "NAME", set: into(&m.source.Container, someText),
				usage: "The pluggable database that has the tables."},
		}
	}
	return slices.Concat([]option{
		{name: "hostname", value: "HOST", required: true, set: into(&m.host, someText), usage: "The server."},
		{name: "port", value: "N", fallback: port, set: into(&m.port, number(1, 65535)), usage: "Its port."},
		{name: "username", value: "NAME", required: true, set: into(&m.user, someText), usage: "The user."},
	}, m.password.keys("The password."), database, []option{
		{name: "connect.timeout", value: "DURATION", fallback: "30s", set: into(&m.timeout, oneSecondOrMore), usage: "How long to wait for a connection."},
		{name: "driver.options", value: "QUERY", secret: true, usage: "Further settings of the driver, such as those for TLS, as in its URL: `a=1&b=2`.",
			set: func(text string) (err error) {
				if m.driverOptions, err = url.ParseQuery(text); err != nil {
					return errors.New("it is not the query of a URL") // the text may have a secret
				}
				return nil
			}},
	})
}

func (m *logMinerLayer) miningKeys() []option {
	return []option{
		{name: "schema-name", value: "PATTERN", required: true, set: appending(&m.sync.job.Selection.Databases.Include, pattern("--"+m.name+"_conf schema-name")),
			usage: "The source schemas, as the catalog spells them. They are what the other flags call databases."},
		{name: "server-time-zone", value: "ZONE", fallback: "UTC", set: into(&m.sync.shape.Zone, schema.ParseZone),
			usage: "The zone in which computed columns and type mappings read a timestamp that has one."},
		m.sync.startupMode(&m.source.WithoutCopy),
		{name: "debezium.log.mining.sleep.time.default.ms", value: "N", fallback: "1000", set: into(&m.pollMillis, number(10, 60_000)),
			usage: "How long to wait once all of the log is mined."},
	}
}

func (m *logMinerLayer) finish() error {
	source, job := &m.source, &m.sync.job
	password, err := m.password.read(m.name, job.Log)
	if err != nil {
		return err
	} else if password == nil {
		return fmt.Errorf("--%s_conf needs password or password-file", m.name)
	}
	source.URL = url.URL{User: url.UserPassword(m.user, *password), Host: net.JoinHostPort(m.host, strconv.Itoa(m.port))}
	query := url.Values{"connectTimeout": {fmt.Sprint(m.timeout.Milliseconds())}}
	if m.isOracle() { // its driver cannot break off a fetch, so one that hangs has to time out
		source.URL.Path, query = "/"+m.service, url.Values{"TIMEOUT": {"1800"}, "CONNECTION TIMEOUT": {fmt.Sprint(int(m.timeout.Seconds()))}}
	}
	maps.Copy(query, m.driverOptions)
	source.URL.RawQuery, source.Container = query.Encode(), strings.ToUpper(source.Container)
	source.Selection, source.ExcludeColumns, source.Scratch, source.Log = job.Selection, job.ExcludedColumns, m.sync.lake.Cache.Scratch, job.Log
	source.Poll, source.Mapping = time.Duration(m.pollMillis)*time.Millisecond, m.sync.shape.Mapping
	job.Keyless = cmp.Or(job.Keyless, config.SyncKeyless)
	// As stable as selectionID has to be.
	job.Name = cmp.Or(job.Name, nameJob(job.Selection.Databases.Include[0].Text(), []byte(m.name+" "+source.Container+" "+job.SelectionID)))
	job.Sources = append(job.Sources, func(ctx context.Context) (cdc.Database, error) { return logminer.Open(ctx, *source) })
	job.Log.Warn("the " + source.Dialect.Name + " source is " + logminer.Experimental + "; verify what it writes")
	return nil
}
