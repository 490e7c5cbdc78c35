package integration

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

var postgresColumns = []columnCase{
	column("boolean", "t", "f"), column("smallint", "-32768"), column("integer", "-2147483648", "2147483647"), column("bigint", "-9223372036854775808"), column("oid", "4294967295"),
	column("real", "1.2345678", "-3.4028235e38", "1e-45", "NaN", "Infinity"), column("double precision", "0.1", "5e-324", "-Infinity", "NaN", "-0"),
	column("numeric(5,2)", "-999.99", "0.05", "NaN", "0"), column("numeric(38,10)", "-9999999999999999999999999999.9999999999", "1e-10"), column("numeric(19)", "9999999999999999999"),
	column("numeric(50,2)", "1e47"), column("numeric(3,-2)", "1200"), column("numeric", "1.50", "1e200", "-1e-200", "NaN", "Infinity"), column("money", "-12.34"),
	column("date", "2031-03-04", "4713-01-01 BC", "0001-12-31 BC", "5874897-12-31", "infinity", "1969-12-31"),
	column("timestamp", "1969-12-31 23:59:59.999999", "0044-03-15 12:00 BC", "10000-01-01 00:00:00.5", "-infinity"),
	column("timestamptz(3)", "2031-03-04 05:06:07.008-03:30", "1800-01-01 00:00+00", "0044-03-15 12:00+00 BC", "infinity", "10400-02-29 12:00+00"),
	column("time", "24:00", "00:00:00.000001"), column("timetz", "07:08:09+05:45"), column("interval", "1 year -2 mons 3 days -04:05:06.7", "0"),
	column("char(4)", "a", ""), column("varchar(9)", "湖😀 "), column("text", "", "\\N\t\n\"", "NULL"), column("bytea", `\x00ff`, ""),
	column("bit(1)", "1", "0"), column("bit(9)", "100000001", "000000000"), column("varbit", "0010", ""),
	column("json", `{"b" : 1, "b": 1e400}`), column("jsonb", `{"z":1.10,"a":[null]}`), column("xml", "<a>b</a>"), column("uuid", "123e4567-e89b-12d3-a456-426655440000"),
	column("inet", "192.0.2.1", "2001:db8::/32"), column("macaddr", "08:00:2b:01:02:03"), column("point", "(0.1,2)"), column("tsvector", "a:1 b"),
	column("int4range", "[1,5]", "empty"), column("tstzrange", "[2031-03-04 05:06+01,)"), column("int8multirange", "{[1,2),[5,9)}"),
	column("mood", "sad", "o,k"), column("price", "12.5"), column("pair", `(1,"a b")`, "(,)"), column("tags", "{a,NULL}"),
	column("integer[]", "{1,NULL,-3}", "{}"), column("bigint[]", "{9223372036854775807}"), column("boolean[]", "{t,NULL,f}"), column("real[]", "{1.5,NaN}"),
	column("double precision[]", "{0.1}"), column("numeric(5,2)[]", "{1.5,NULL,NaN}"), column("numeric(30,2)[]", "{-1e27}"), column("numeric[]", "{1.50}"),
	column("text[]", `{"",NULL,"NULL","a,\"b\\ ", "{}"}`), column("bytea[]", `{"\\x00ff",""}`), column("date[]", "{2031-03-04,infinity}"),
	column("timestamp[]", `{"2031-03-04 05:06:07.8"}`), column("timestamptz[]", `{"2031-03-04 05:06+01",NULL}`), column("uuid[]", "{123e4567-e89b-12d3-a456-426655440000}"),
	column("jsonb[]", `{"{\"a\": 1}"}`), column("mood[]", `{sad,"o,k"}`),
}

// createEveryPostgreSQLType makes the table t, and bag without a key. insert gives both some rows.
func (p *postgres) createEveryPostgreSQLType() (insert func(firstID int)) {
	var declarations []string
	for i, c := range postgresColumns {
		declarations = append(declarations, fmt.Sprintf("c%d %s", i, c.declaration))
	}
	p.sql("CREATE TYPE mood AS ENUM ('sad', 'o,k'); CREATE DOMAIN price AS numeric(6,2); CREATE TYPE pair AS (a int, b text); CREATE DOMAIN tags AS text[]",
		"CREATE TABLE t (id int PRIMARY KEY, "+strings.Join(declarations, ", ")+", twice int GENERATED ALWAYS AS (id * 2) STORED)",
		"CREATE TABLE bag (LIKE t); ALTER TABLE bag REPLICA IDENTITY FULL")
	return func(firstID int) {
		for row := range 7 {
			values := []string{strconv.Itoa(firstID + row)}
			for _, c := range postgresColumns {
				values = append(values, "NULL")
				if row < len(c.values) {
					values[len(values)-1] = "$$" + c.values[row] + "$$"
				}
			}
			p.sql("INSERT INTO t VALUES ("+strings.Join(values, ", ")+")", "INSERT INTO bag SELECT * FROM t")
		}
	}
}

func TestPostgreSQLEveryTypeByCopyAndByLog(t *testing.T) {
	t.Parallel()
	onEachPostgreSQL(t, func(t *testing.T, p *postgres) {
		insert := p.createEveryPostgreSQLType()
		flags, tables := []string{"--keyless_tables", "sync"}, []string{"t", "bag"}
		insert(0)
		p.bounded(flags...).fails(0, "NaN becomes NULL, and an infinite date the year 9999 or 1")
		p.requireEqual(tables...)
		insert(1000)
		p.sql("UPDATE t SET id = -id - 1 WHERE id % 2 = 0", "DELETE FROM bag WHERE ctid IN (SELECT min(ctid) FROM bag GROUP BY id)")
		p.verify(flags...).exits(0)
		p.follows(tables, flags...)
		p.verify(flags...).exits(0)
		p.act("compact", "--table", "t").exits(0)
		p.requireEqual("t")
	})
}

func TestPostgreSQLValuesThatDoNotFit(t *testing.T) {
	t.Parallel()
	p := newPostgres(t, use(t, currentPostgreSQL))
	p.sql(`CREATE TABLE "a.b""c" (id date PRIMARY KEY, "x y" int[], at time)`, `INSERT INTO "a.b""c" VALUES ('2031-03-04', '{{1},{2}}', '01:02:03.5')`)
	flags := []string{"--type_mapping", "array-to-string,time-of-day"}
	p.sync(flags...)
	require.NoError(t, p.checkRows(`a.b"c`, rig.Scan{}, []string{"2031-03-04|{{1},{2}}|01:02:03.500000"}))
	p.sql(`INSERT INTO "a.b""c" VALUES ('infinity')`)
	p.bounded(flags...).fails(1, "an infinite date in a key")
}

// large is a value that is stored apart from its row.
const large = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 300))"

func TestPostgreSQLKeepsUnchangedLargeValues(t *testing.T) {
	t.Parallel()
	onEachPostgreSQL(t, func(t *testing.T, p *postgres) {
		tables := []string{"t", "whole"}
		p.sql("CREATE TABLE t (id int, k text DEFAULT 'k', n int, a text, b text, PRIMARY KEY (id, k))", "CREATE TABLE whole (LIKE t INCLUDING ALL)", "ALTER TABLE whole REPLICA IDENTITY FULL")
		each := func(statements ...string) {
			for _, table := range tables {
				for _, statement := range statements {
					p.sql(strings.NewReplacer("$T", table, "$LARGE", large).Replace(statement))
				}
			}
		}
		each("INSERT INTO $T SELECT n, 'k', 0, n || $LARGE, $LARGE FROM generate_series(1, 600) n")
		run := p.start(p.conf("scan.snapshot.max-rows-per-second=300")...)
		run.await(p.hasRows("t", 1))
		each("UPDATE $T SET n = 1")
		run.await(p.equal(tables...))
		run.stop()

		each("UPDATE $T SET n = 2 WHERE id < 9", "UPDATE $T SET id = -id WHERE id < 4", "UPDATE $T SET id = id - 10 WHERE id < -1", "UPDATE $T SET a = 'later' WHERE id = 4",
			"DELETE FROM $T WHERE id IN (5, -12)", "UPDATE $T SET b = NULL WHERE id = 6")
		p.verify().exits(0)
		p.follows(tables, "--commit_transactions", "1")
		// A snapshot that has a value from later does not pass for a state of the source.
		for _, snapshot := range p.read("t").Snapshots {
			if snapshot.Summary["lakesync.consistent"] == "true" {
				rows := must(p.scan("t", rig.Scan{Snapshot: snapshot.ID, Filter: "id = 4 OR id = 1 OR id = -1 OR id = 5"})).Rows
				assert.False(t, slices.ContainsFunc(rows, func(row []string) bool { return row[3] == "later" }) && len(rows) == 3, "%v", snapshot.Summary)
			}
		}

		each("UPDATE $T SET n = 7 WHERE id = 7", "DELETE FROM $T WHERE id = 7") // the first has nothing left to deliver
		p.follows(tables, "--commit_transactions", "1")

		each("UPDATE $T SET n = 3", "ALTER TABLE $T RENAME a TO c; ALTER TABLE $T RENAME b TO a")
		p.sync()
		p.requireEqual(tables...)
	})
}

func TestPostgreSQLPublishesNoTableThatItWouldBreak(t *testing.T) {
	t.Parallel()
	onEachPostgreSQL(t, func(t *testing.T, p *postgres) {
		p.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE bare (id int); CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE); CREATE TABLE heir () INHERITS (t)",
			"CREATE TABLE mute (id int PRIMARY KEY); ALTER TABLE mute REPLICA IDENTITY NOTHING; CREATE UNLOGGED TABLE brief (id int PRIMARY KEY)",
			"CREATE TABLE indexed (id int NOT NULL UNIQUE); ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_id_key")
		p.bounded("--dry_run").fails(1, "some tables are not synced: public.bare, public.brief, public.deferred, public.heir, public.mute")
		assert.Equal(t, "0", p.value("SELECT count(*) FROM (SELECT FROM pg_publication UNION ALL SELECT FROM pg_replication_slots WHERE database = current_database()) made"))
		run := p.start()
		run.awaitLog("publishing it would make its updates fail")
		for _, table := range strings.Fields("t bare deferred heir mute brief indexed") {
			p.sql("INSERT INTO "+table+" VALUES (1)", "UPDATE ONLY "+table+" SET id = 2")
		}
		run.await(p.equal("indexed"))
		run.await(func() error { return p.checkRows("t", rig.Scan{}, []string{"2"}) })
		assert.Equal(t, []string{"indexed", "t"}, p.targets())

		p.sql("ALTER TABLE bare ADD PRIMARY KEY (id); ALTER TABLE t DROP CONSTRAINT t_pkey")
		run.await(func() error { return p.try("UPDATE t SET id = 3") })
		run.await(p.equal("bare"))
		run.stop()
	})
}

func TestPostgreSQLPartitionsAndTruncations(t *testing.T) {
	t.Parallel()
	onEachPostgreSQL(t, func(t *testing.T, p *postgres) {
		tables := []string{"t", "u"}
		p.sql("CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id); CREATE TABLE t0 PARTITION OF t FOR VALUES FROM (0) TO (10)",
			"CREATE TABLE t1 (v text, id int NOT NULL); ALTER TABLE t ATTACH PARTITION t1 FOR VALUES FROM (10) TO (20)",
			"INSERT INTO t SELECT n, n FROM generate_series(0, 19, 2) n", "CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO u VALUES (1), (2)")
		p.sync()
		assert.Equal(t, tables, p.targets())
		p.sql("CREATE TABLE t2 PARTITION OF t FOR VALUES FROM (20) TO (30)", "UPDATE t SET id = id + 11 WHERE id % 4 = 0", "DELETE FROM t1 WHERE id = 10",
			"BEGIN; INSERT INTO u VALUES (3); TRUNCATE u; INSERT INTO u VALUES (4); COMMIT", "VACUUM FULL u")
		p.follows(tables, "--commit_transactions", "1")
		for _, snapshot := range p.read("u").Snapshots {
			assert.False(t, snapshot.Summary["lakesync.consistent"] == "true" && must(p.scan("u", rig.Scan{Snapshot: snapshot.ID})).Count == 0, "the source was never empty")
		}
		for _, statement := range []string{
			"TRUNCATE t1", "BEGIN; CREATE TABLE t3 (LIKE t); INSERT INTO t3 VALUES (30, ''); ALTER TABLE t ATTACH PARTITION t3 FOR VALUES FROM (30) TO (40); COMMIT",
			"ALTER TABLE t DETACH PARTITION t2; UPDATE t2 SET v = 'apart'; ALTER TABLE t ATTACH PARTITION t2 FOR VALUES FROM (20) TO (30)",
			"CREATE TABLE t4 PARTITION OF t FOR VALUES FROM (40) TO (50); INSERT INTO t VALUES (40); COMMIT; DROP TABLE t4",
			"CREATE TABLE t4 PARTITION OF t FOR VALUES FROM (40) TO (50); INSERT INTO t VALUES (40); COMMIT; TRUNCATE t4",
			"DROP TABLE t0", "ALTER TABLE t ADD w int DEFAULT 5", "TRUNCATE t, u",
		} {
			p.sql(statement)
			p.sync()
			p.requireEqual(tables...)
		}
	})
}

func TestPostgreSQLChangesThatTheLogDoesNotShow(t *testing.T) {
	t.Parallel()
	onEachPostgreSQL(t, func(_ *testing.T, p *postgres) {
		p.sql("CREATE TYPE mood AS ENUM ('sad')", "CREATE TABLE t (id int PRIMARY KEY, a int, b int, m mood)", "INSERT INTO t SELECT n, n, -n, 'sad' FROM generate_series(1, 9) n")
		format := []string{"--table_conf", "format-version=3"}
		p.sync(format...)
		for _, statement := range []string{
			"ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b", "ALTER TYPE mood ADD VALUE 'glad'", "ALTER TABLE t ADD d text DEFAULT 'x,y'",
			"ALTER TABLE t REPLICA IDENTITY FULL", "COMMENT ON TABLE t IS 'moods'",
		} {
			p.sql("UPDATE t SET a = a + 1 WHERE id = 1", statement, "UPDATE t SET a = a + 1 WHERE id = 2")
			p.follows([]string{"t"}, format...)
		}
		for _, statement := range []string{
			"ALTER TABLE t ALTER a TYPE int USING a * 2", "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "ALTER TABLE t ADD r float8 DEFAULT random()",
			"BEGIN; UPDATE t SET b = 0; ALTER TABLE t ADD s int; UPDATE t SET s = 1 WHERE id > 5; COMMIT", "ALTER TABLE t DROP s, ADD s int",
			"ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, b), REPLICA IDENTITY DEFAULT; DELETE FROM t WHERE id = 9",
			"ALTER PUBLICATION " + p.db + " DROP TABLE t; DELETE FROM t WHERE id = 8; ALTER PUBLICATION " + p.db + " ADD TABLE t",
		} {
			p.sql("UPDATE t SET a = a + 1 WHERE id = 1", statement, "UPDATE t SET a = a + 1 WHERE id = 2")
			p.sync(format...)
			p.requireEqual("t")
		}
	})
}

func TestPostgreSQLTransactionsThatSpanThePublishing(t *testing.T) {
	t.Parallel()
	p := newPostgres(t, must(rig.StartPostgreSQL("postgresql-18"))) // they would hold up the slots of others
	t.Cleanup(p.server.Remove)
	p.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE later (id int PRIMARY KEY)")
	p.sync("--including_tables", "t")
	session := p.open("BEGIN; INSERT INTO later VALUES (1)")
	run := p.start()
	run.awaitLog("waiting for transactions to end")
	must(session.Exec(t.Context(), "INSERT INTO later VALUES (2); INSERT INTO t SELECT generate_series(1, 200000); PREPARE TRANSACTION 'x'"))
	must(session.Exec(t.Context(), "COMMIT PREPARED 'x'"))
	run.await(p.equal("later"))
	run.await(p.hasRows("t", 200000))

	// The server shuts down without waiting for a commit of the lake, and the job carries on after it.
	run.stop()
	run = p.run("_sync_database", "--commit_interval", "1h")
	run.awaitLog("msg=syncing")
	p.sql("INSERT INTO later VALUES (3)")
	require.NoError(t, p.server.Restart())
	run.awaitLog("starting again from the last commit")
	run.await(func() error { return expect(p.slot("active") == "t", "it has not come back") })
	run.stop()
	p.follows([]string{"later"})
}

func TestPostgreSQLSlotFollowsTheLake(t *testing.T) {
	t.Parallel()
	p := newPostgres(t, must(rig.StartPostgreSQL("postgresql", "--max_slot_wal_keep_size=1MB")))
	t.Cleanup(p.server.Remove)
	p.sql("CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE u (id int PRIMARY KEY); CREATE SCHEMA other; CREATE TABLE other.noise (id int)")
	p.sync()
	passed := func(position string) func() error {
		return func() error {
			return expect(p.hasConfirmed(position), "the slot is before %s", position)
		}
	}
	write := func(statements ...string) string {
		p.sql(statements...)
		return p.value("SELECT pg_current_wal_lsn()")
	}
	position, run := write("INSERT INTO t VALUES (1)"), p.run("_sync_database", "--commit_interval", "1h")
	run.await(p.hasReceived(position))
	run.kill()
	require.Error(t, passed(position)(), "it has let go of what the lake lacks")
	p.sync()
	require.NoError(t, passed(position)())
	p.act("status").exits(0).prints("of log for it")

	// It moves on without a change of its own, but not past a paused table.
	run = p.start("--lease", "3s", "--on_table_error", "pause", "--schema_change", "fail")
	run.await(passed(write("INSERT INTO other.noise VALUES (1)")))
	position = write("ALTER TABLE t DROP n", "INSERT INTO t VALUES (2)")
	run.awaitLog("pausing the table")
	p.sql("INSERT INTO u VALUES (1)")
	run.await(p.equal("u"))
	run.signal(syscall.SIGTERM).ends()
	require.Error(t, passed(position)())
	p.follows([]string{"t", "u"})

	p.awaitFreeSlot()
	for range 3 {
		p.value("INSERT INTO t SELECT max(id) + 1 FROM t; SELECT pg_switch_wal()")
	}
	p.value("CHECKPOINT; SELECT 1")
	p.bounded().fails(1, "the server has invalidated the slot", "--recopy")
	p.sync("--recopy", ".*")
	p.requireEqual("t")
}

func TestPostgreSQLSlotWaitsForATablePausedFromTheStart(t *testing.T) {
	t.Parallel()
	p := newPostgres(t, use(t, currentPostgreSQL))
	p.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY); CREATE TABLE theirs (id int PRIMARY KEY)",
		"CREATE PUBLICATION "+p.db+" FOR TABLE theirs", "REVOKE SELECT ON t FROM "+p.db)
	flags := append(p.conf("debezium.publication.name="+p.db), "--on_table_error", "pause", "--excluding_tables", "theirs")
	for n := range 3 {
		p.sql(fmt.Sprintf("INSERT INTO t VALUES (%d); INSERT INTO u VALUES (%[1]d)", n))
		p.bounded(flags...).fails(1, "some tables are paused: t")
	}
	p.sql("GRANT SELECT ON t TO " + p.db)
	p.sync(flags...)
	p.requireEqual("t", "u")
	assert.Equal(t, "3", p.value("SELECT count(*) FROM pg_publication_tables"), "a publication that the user has named keeps its tables")

	earlier := p.read("u").Refs["main"]
	p.sql("INSERT INTO u VALUES (9)")
	p.sync(flags...)
	p.act("rollback_to", "--table", "u", "--version", fmt.Sprint(earlier)).exits(0)
	p.bounded(flags...).fails(1, "a target was rolled back", "some tables are paused: u")
	p.sync(append(flags, "--recopy", "u")...)
	p.requireEqual("t", "u")
}

func TestPostgreSQLSchemasAsShardsWithAChangelog(t *testing.T) {
	t.Parallel()
	p := newPostgres(t, use(t, currentPostgreSQL))
	for _, name := range []string{"east", "west"} {
		p.sql(fmt.Sprintf("CREATE SCHEMA %s; CREATE TABLE %[1]s.t (id int PRIMARY KEY, v int); INSERT INTO %[1]s.t VALUES (1, 1)", name))
	}
	flags := append(p.conf("schema-name=.*st", "table-name=t", "decoding.plugin.name=pgoutput"), "--table", "all", "--until", "caught_up", "--changelog_tables", "t")
	p.run("_sync_table", flags...).fails(1, "REPLICA IDENTITY FULL")
	p.sql("ALTER TABLE east.t REPLICA IDENTITY FULL; ALTER TABLE west.t REPLICA IDENTITY FULL")
	p.run("_sync_table", flags...).exits(0)
	p.sql("UPDATE east.t SET v = 2", "BEGIN; TRUNCATE west.t; INSERT INTO west.t VALUES (3, 3); COMMIT")
	p.run("_sync_table", flags...).exits(0)
	require.NoError(t, p.checkRows("all", rig.Scan{}, []string{"1|2|east.t", "3|3|west.t"}))
	p.requireCells("all_changelog", []string{"operation", "old_row"}, `update|{"id":1,"v":1}`, "truncate|NULL", "insert|NULL")

	p.otherEngine("all").insert(`[{"id": 9, "v": 9, "_source": "east.t"}]`)
	p.run("_verify_table", flags...).exits(3)
	p.run("_verify_table", append(flags, "--repair")...).exits(0)
	require.NoError(t, p.checkRows("all", rig.Scan{}, []string{"1|2|east.t", "3|3|west.t"}))
}

func TestPostgreSQLThatIsSetUpWrongly(t *testing.T) {
	t.Parallel()
	p := newPostgres(t, use(t, debianPostgreSQL))
	p.value("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); SELECT 1")
	assert.NotContains(t, p.bounded(p.conf("password=hunter2")...).fails(1, "check the username and password").stderr.String(), "hunter2")
	p.bounded(p.conf("sslmode=require", "connect.max-retries=0")...).fails(1, "TLS")
	p.bounded(p.conf("schema-name=shop")...).fails(2, "matches no")
	p.bounded().fails(1, "the owner of both them and the publication, run: ALTER PUBLICATION")
	p.value("CREATE PUBLICATION theirs FOR ALL TABLES; SELECT 1")
	theirs := p.conf("debezium.publication.name=theirs")
	p.bounded(theirs...).fails(1, "grant USAGE on the schema and SELECT on public.t")
	p.value("GRANT SELECT ON t TO " + p.db + "; SELECT 1")
	p.sync(theirs...)
	p.requireEqual("t")

	plain := newPostgres(t, must(rig.StartPostgreSQL("postgresql", "--wal_level=replica")))
	t.Cleanup(plain.server.Remove)
	plain.value("ALTER ROLE " + plain.db + " NOREPLICATION; SELECT 1")
	plain.bounded().fails(1, "wal_level = logical", "ALTER ROLE "+plain.db+" REPLICATION")
}

func TestPostgreSQLSlotIsNotHeldForATableThatWasNeverSynced(t *testing.T) {
	t.Parallel()
	onEachPostgreSQL(t, func(t *testing.T, p *postgres) {
		p.sql("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE TABLE taken (id INT PRIMARY KEY)")
		require.NoError(t, os.MkdirAll(p.location("taken"), 0o700))
		require.NoError(t, os.WriteFile(p.location("taken")+"/theirs", nil, 0o600))
		p.bounded().fails(1, "some tables are paused: taken")
		p.sql("INSERT INTO t VALUES (1)")
		written := p.value("SELECT pg_current_wal_insert_lsn()")
		p.sql("INSERT INTO t VALUES (2)")
		run := p.start()
		run.awaitLog("msg=syncing")
		run.await(func() error {
			return expect(p.slot("(confirmed_flush_lsn >= '"+written+"')::text") == "true", "the slot is still before %s", written)
		})
		run.stop()
	})
}
