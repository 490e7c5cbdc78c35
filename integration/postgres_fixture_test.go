package integration

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// oddSettings would each change the text of some value, or hide its commit.
var oddSettings = []string{"--DateStyle=German", "--TimeZone=Asia/Kathmandu", "--IntervalStyle=sql_standard", "--bytea_output=escape", "--synchronous_commit=off"}

var (
	debianPostgreSQL  = service(func() (*rig.PostgreSQL, error) { return rig.StartPostgreSQL("postgresql", oddSettings...) })
	currentPostgreSQL = service(func() (*rig.PostgreSQL, error) { return rig.StartPostgreSQL("postgresql-18") })
)

// postgres is an origin whose database, slot and user have one name. That user owns the database, and may replicate.
type postgres struct {
	*origin
	server *rig.PostgreSQL
}

func onEachPostgreSQL(t *testing.T, test func(*testing.T, *postgres)) {
	t.Helper()
	for name, server := range map[string]func() (*rig.PostgreSQL, error){"DebianPostgreSQL": debianPostgreSQL, "PostgreSQL18": currentPostgreSQL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newPostgres(t, use(t, server)))
		})
	}
}

func newPostgres(t *testing.T, server *rig.PostgreSQL) *postgres {
	t.Helper()
	ctx, f := context.Background(), &fixture{t: t, db: fmt.Sprintf("db%05d", databases.Add(1)), dir: t.TempDir(), defers: t.Cleanup}
	require.NoError(t, server.Exec(ctx, "postgres", "CREATE ROLE "+f.db+" LOGIN REPLICATION PASSWORD 'a b&c'", "CREATE DATABASE "+f.db+" OWNER "+f.db))
	p := &postgres{&origin{fixture: f, source: "postgres", retype: "ALTER %s TYPE %s"}, server}
	p.connection = p.conf("hostname=127.0.0.1", "port="+server.Port, "username="+f.db, "password=a b&c", "database-name="+f.db, "slot.name="+f.db)
	p.try = func(statements ...string) error {
		return p.server.Exec(ctx, f.db, append([]string{"SET ROLE " + f.db}, statements...)...)
	}
	p.compare = func(target, table string) error {
		lake, err := f.tryRead(target)
		if err == nil {
			err = p.server.Compare(ctx, f.db, table, lake)
		}
		if err != nil {
			return err
		}
		return expect(head(lake)["lakesync.consistent"] == "true", "%s is not marked as consistent: %v", target, head(lake))
	}
	p.loseLog = func(changes func()) {
		changes()
		p.awaitFreeSlot()
		p.sql("SELECT pg_drop_replication_slot('" + f.db + "')")
	}
	return p
}

func (p *postgres) value(query string) string {
	rows, err := p.server.Rows(context.Background(), p.db, query)
	require.NoError(p.t, err)
	return rows[0][0]
}

func (p *postgres) slot(expression string) string {
	return p.value("SELECT " + expression + " FROM pg_replication_slots WHERE slot_name = current_database()")
}

func (p *postgres) awaitFreeSlot() {
	require.Eventually(p.t, func() bool { return p.slot("active") == "f" }, patience, patience/1000)
}

// open leaves a session open after some statements.
func (p *postgres) open(statements string) *pgx.Conn {
	conn := must(p.server.Connect(context.Background(), p.db))
	p.defers(func() { _ = conn.Close(context.Background()) })
	must(conn.Exec(context.Background(), statements))
	return conn
}

// follows requires a run to bring some tables up to date without copying a row.
func (p *postgres) follows(tables []string, flags ...string) {
	run := p.sync(append(flags, "--output", "json")...)
	require.Zero(p.t, run.summary().CopiedRows, "the log:\n%s", &run.stderr)
	p.requireEqual(tables...)
}

// hasReceived passes once the job has read its slot up to a position.
func (p *postgres) hasReceived(position string) func() error {
	return func() error {
		readers := p.value("SELECT count(*) FROM pg_stat_replication WHERE usename = current_database() AND write_lsn >= '" + position + "'")
		return expect(readers == "1", "the job has not read up to %s", position)
	}
}

func (p *postgres) hasConfirmed(position string) bool {
	return p.slot("confirmed_flush_lsn >= '"+position+"'") == "t"
}
