package integration

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// relayed is a PostgreSQL database whose changes go through Kafka to the lake.
type relayed struct {
	*postgres
	topics *topics
}

func newRelayed(t *testing.T) relayed {
	t.Helper()
	t.Parallel()
	p := newPostgres(t, use(t, currentPostgreSQL))
	return relayed{p, &topics{fixture: p.fixture, broker: use(t, sharedKafka), format: "debezium-json", pattern: p.db + `\.public\..*`}}
}

func (r relayed) produce(flags ...string) *process {
	conf := kafkaConf("properties.bootstrap.servers="+r.topics.broker.Address(), "topic.prefix="+r.db)
	return r.launch(r.command(binary, slices.Concat([]string{"postgres_sync_kafka"}, r.connection, conf, flags)...))
}

func (r relayed) relay(flags ...string) {
	r.produce(append([]string{"--until", "caught_up"}, flags...)...).exits(0)
	r.topics.consume().exits(0)
}

func TestPostgreSQLToKafkaKeepsEveryType(t *testing.T) {
	r := newRelayed(t)
	insert := r.createEveryPostgreSQLType()
	insert(0)
	r.produce("--until", "caught_up").fails(1, "public.bag", "--keyless_tables skip")
	r.relay("--keyless_tables", "skip")
	r.requireEqual("t")

	insert(1000)
	r.sql("UPDATE t SET id = -id - 1 WHERE id % 2 = 0", "UPDATE t SET c1 = 7 WHERE id = 1", "DELETE FROM t WHERE id = 3")
	r.relay("--keyless_tables", "skip")
	r.requireEqual("t")
	r.topics.reconcile().exits(0)
}

func TestPostgreSQLToKafkaFollowsAnApplication(t *testing.T) {
	r := newRelayed(t)
	tables := []string{"users", "posts", "whole"}
	r.sql("CREATE TABLE users (id int PRIMARY KEY, name text)",
		"CREATE TABLE posts (id int PRIMARY KEY, author int REFERENCES users ON DELETE CASCADE, likes int, body text, scores real[])",
		"CREATE TABLE whole (id int PRIMARY KEY, n int); ALTER TABLE whole REPLICA IDENTITY FULL",
		"INSERT INTO users SELECT n, 'u' || n FROM generate_series(1, 50) n", "INSERT INTO whole VALUES (1, 1), (2, 2)",
		"INSERT INTO posts SELECT n, n % 50 + 1, 0, n || "+large+", (SELECT array_agg(random()::real) FROM generate_series(1, 900)) FROM generate_series(1, 200) n")
	r.relay()
	r.requireEqual(tables...)

	// The log leaves out the large values, and a null after a large array is a null.
	r.sql("UPDATE posts SET likes = 1 WHERE id < 20", "UPDATE posts SET id = -id WHERE id < 5", "UPDATE posts SET scores = NULL WHERE id = 7",
		"UPDATE posts SET body = '__debezium_unavailable_value' WHERE id = 8", "DELETE FROM users WHERE id > 45", "UPDATE whole SET n = 3")
	r.relay()
	r.requireEqual(tables...)

	r.sql("BEGIN; TRUNCATE whole; INSERT INTO whole VALUES (5, 5); COMMIT", "ALTER TABLE users ADD level int DEFAULT 3", "UPDATE users SET name = 'x' WHERE id = 1",
		"CREATE TABLE later (id int PRIMARY KEY)", "INSERT INTO later VALUES (1)")
	r.relay()
	r.requireEqual(append(tables, "later")...)
	r.topics.reconcile().exits(0)
}

func TestPostgreSQLToKafkaConfirmsOnlyWhatKafkaHasCommitted(t *testing.T) {
	r := newRelayed(t)
	r.sql("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
	r.relay()

	run := r.produce("--commit_interval", "5min")
	run.awaitLog("publishing")
	r.sql("INSERT INTO t VALUES (2)")
	position := r.value("SELECT pg_current_wal_lsn()")
	run.await(r.hasReceived(position))
	run.kill()
	require.False(t, r.hasConfirmed(position))

	r.awaitFreeSlot()
	r.relay()
	r.requireEqual("t")
	require.True(t, r.hasConfirmed(position))
}
