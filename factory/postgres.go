package factory

import (
	"cmp"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"lakesync/actions/engine/config"
	"lakesync/cdc"
	"lakesync/cdc/postgres"
	"lakesync/schema"
)

var postgresSyncDatabase = command{
	name:    "postgres_sync_database",
	summary: "Sync the tables of a PostgreSQL database, each into an Iceberg table",
	example: `lakesync postgres_sync_database --warehouse ./lake --database ods \
  --postgres_conf hostname=127.0.0.1 --postgres_conf username=cdc --postgres_conf password=secret \
  --postgres_conf database-name=shop --postgres_conf slot.name=lake --until caught_up`,
	factory: syncingDatabase(newPostgresLayer),
}

var postgresSyncTable = command{
	name:    "postgres_sync_table",
	summary: "Sync one or many PostgreSQL tables into one Iceberg table",
	example: `lakesync postgres_sync_table --warehouse ./lake --database ods --table all_orders \
  --postgres_conf hostname=127.0.0.1 --postgres_conf username=cdc --postgres_conf password=secret \
  --postgres_conf database-name=shop --postgres_conf 'schema-name=tenant_.*' --postgres_conf table-name=orders \
  --postgres_conf slot.name=lake --until caught_up`,
	factory: syncingTable(newPostgresLayer),
}

// postgresLayer is what a sync from PostgreSQL adds.
type postgresLayer struct {
	sync *syncLayer

	source         postgres.Config
	host, database string
	port           int
	password       password
	timeout        time.Duration
	// keywords are libpq's.
	keywords url.Values
}

func newPostgresLayer(base *syncLayer) layer { return &postgresLayer{sync: base} }

func (p *postgresLayer) options() []option {
	return []option{{
		name: "postgres_conf", value: "KEY=VALUE", required: true, repeats: true, usage: "A setting of the source.",
		conf: p.sync.withMasks(&conf{
			keys: slices.Concat(p.connectionKeys(), p.slotKeys(), p.sync.databaseKeys("postgres")),
			meaningless: slices.Concat(meaninglessCopyKeys, []string{
				"decoding.plugin.name", "heartbeat.interval.ms", "changelog-mode", "scan.lsn-commit.*", "scan.incremental.snapshot.chunk.key-column", "debezium.*",
			}),
			refused: refusingRowFilters(map[string]string{
				"debezium.database.ssl*": "docs/reference.md lists the supported TLS settings", "debezium.slot.drop.on.stop": "the next run needs the slot; drop_job drops the slot once the job is no longer needed",
			}),
		}),
	}}
}

func (p *postgresLayer) connectionKeys() []option {
	p.keywords = url.Values{}
	keyword := func(name string) func(string) error {
		return func(text string) error {
			p.keywords.Set(name, text)
			return nil
		}
	}
	tls := func(name, value, usage string) option {
		return option{name: "debezium.database." + name, aliases: []string{name}, value: value, secret: name == "sslpassword", set: keyword(name), usage: usage}
	}
	pemFile := func(name, usage string) option {
		o := tls(name, "FILE", usage)
		o.set = func(path string) error {
			p.keywords.Set(name, path)
			return checkPEM(path)
		}
		return o
	}
	return slices.Concat([]option{
		{name: "hostname", value: "HOST", required: true, set: into(&p.host, someText), usage: "The server."},
		{name: "port", value: "N", fallback: "5432", set: into(&p.port, number(1, 65535)), usage: "Its port."},
		{name: "username", value: "NAME", required: true, set: keyword("user"), usage: "The user."},
	}, p.password.keys("The password. Without it, `password-file`, the variable `PGPASSWORD` or `~/.pgpass` may give one."), []option{
		{name: "database-name", value: "NAME", required: true, set: into(&p.database, someText), usage: "The source database."},
		{name: "schema-name", value: "PATTERN", fallback: "public", set: appending(&p.sync.job.Selection.Databases.Include, pattern("--postgres_conf schema-name")),
			usage: "The source schemas. They are what the other flags call databases."},
		{name: "server-time-zone", value: "ZONE", fallback: "UTC", set: into(&p.sync.shape.Zone, schema.ParseZone),
			usage: "The zone in which computed columns and type mappings read a `timestamptz`."},
		{name: "connect.timeout", value: "DURATION", fallback: "30s", set: into(&p.timeout, zeroAs(never)), usage: "How long to wait for a connection."},
		tls("sslmode", "MODE", "`disable`, `prefer` (the default), `require`, `verify-ca` or `verify-full`."),
		pemFile("sslrootcert", "The authorities to trust, as PEM."), pemFile("sslcert", "The client's certificate, as PEM."),
		pemFile("sslkey", "Its key, as PEM."), tls("sslpassword", "TEXT", "The password of that key."),
	})
}

// checkPEM names the cause that pgx would not. pgx reads the file itself, and reports one that is missing.
func checkPEM(path string) error {
	content, err := os.ReadFile(path)
	if block, _ := pem.Decode(content); err == nil && block == nil {
		return fmt.Errorf("%s is not PEM; save it as ASCII, or as UTF-8 without a byte-order mark", path)
	}
	return nil
}

func (p *postgresLayer) slotKeys() []option {
	return []option{
		{name: "slot.name", value: "NAME", required: true, set: into(&p.source.Slot, slotName),
			usage: "The replication slot, which is created if need be. Each job needs its own."},
		{name: "debezium.publication.name", aliases: []string{"publication.name"}, value: "NAME", set: into(&p.source.Publication, someText),
			usage: "The publication, which is created and given the tables if need be. By default it has the slot's name."},
		p.sync.startupMode(&p.source.WithoutCopy),
	}
}

var validSlot = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)

func slotName(text string) (string, error) {
	if !validSlot.MatchString(text) {
		return "", fmt.Errorf("%q is not a valid name; use up to 63 lower-case letters, digits and '_'", text)
	}
	return text, nil
}

func (p *postgresLayer) finish() error {
	source, job := &p.source, &p.sync.job
	password, err := p.password.read("postgres", job.Log)
	if err != nil {
		return err
	} else if password != nil {
		p.keywords.Set("password", *password)
	}
	address := url.URL{Scheme: "postgres", Host: net.JoinHostPort(p.host, strconv.Itoa(p.port)), Path: "/" + p.database, RawQuery: strings.ReplaceAll(p.keywords.Encode(), "+", "%20")}
	if source.Connection, err = pgxpool.ParseConfig(address.String()); err != nil {
		return fmt.Errorf("--postgres_conf: %w", cmp.Or(errors.Unwrap(err), errors.New("the connection's settings cannot be read"))) // its own text has the whole address
	}
	source.Connection.ConnConfig.ConnectTimeout, source.Connection.MaxConns = p.timeout, math.MaxInt16 // the workers are few
	source.Publication, source.OwnsPublication = cmp.Or(source.Publication, source.Slot), source.Publication == ""
	source.Selection, source.ExcludeColumns, source.Scratch, source.Log = job.Selection, job.ExcludedColumns, p.sync.lake.Cache.Scratch, job.Log
	source.Mapping = p.sync.shape.Mapping
	source.NamesOtherSchemas = job.Selection.Databases.Include[0].Text() == "public"
	job.Keyless = cmp.Or(job.Keyless, config.SyncKeyless)
	// As stable as selectionID has to be.
	job.Name = cmp.Or(job.Name, nameJob(p.database, []byte("postgres "+p.database+" "+job.SelectionID)))
	job.Sources = append(job.Sources, func(ctx context.Context) (cdc.Database, error) { return postgres.Open(ctx, *source) })
	return nil
}
