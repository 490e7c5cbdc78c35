package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

var threePartitions = kafkaConf("topic.creation.default.partitions=3")

// committed returns the records of a table's topic.
func (k *topics) committed(table string) (records []*kgo.Record) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	topic := k.name(k.db + "." + table)
	reader := must(k.broker.Client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords()))
	defer reader.Close()
	reached := map[int32]int64{}
	for partition, end := range must(k.admin.ListEndOffsets(ctx, topic))[topic] {
		for reached[partition] < end.Offset {
			fetches := reader.PollFetches(ctx)
			require.NoError(k.t, fetches.Err())
			for record := range fetches.RecordsAll() {
				reached[record.Partition] = record.Offset + 1
				if !record.Attrs.IsControl() {
					records = append(records, record)
				}
			}
		}
	}
	return records
}

// story tells a table's messages without schemas, each as "key op before after".
func (k *topics) story(table string) (lines []string) {
	for _, record := range k.committed(table) {
		var m struct {
			Op            string
			Before, After json.RawMessage
		}
		if record.Value != nil {
			require.NoError(k.t, json.Unmarshal(record.Value, &m))
		}
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %s %s %s", record.Key, m.Op, m.Before, m.After)))
	}
	return lines
}

func TestMySQLToKafkaAsDebeziumWould(t *testing.T) {
	k := newTopics(t)
	k.sql("CREATE TABLE t (id INT PRIMARY KEY, v DECIMAL(4,2), pin INT)", "INSERT INTO t VALUES (1, 1.5, 7)", "CREATE TABLE bag (v INT)", "CREATE TABLE other (id INT PRIMARY KEY)")
	flags := append(kafkaConf("schemas.enable=false"), "--until", "caught_up", "--excluding_tables", "other", "--excluding_columns", `t\.pin`)
	k.produce(append(flags, "--dry_run")...).exits(1).prints(k.db+".t  to "+k.name(k.db+".t"), "Skipped "+k.db+".bag")
	assert.NotContains(t, must(k.admin.ListTopics(t.Context())).Names(), k.name("lakesync-state"))
	k.produce(flags...).exits(1).prints("copied 1 row", "add one, or pass --keyless_tables skip")
	flags = append(flags, "--keyless_tables", "skip")
	k.sql("UPDATE t SET v = NULL", "UPDATE t SET id = 2", "DELETE FROM t", "BEGIN", "INSERT INTO t VALUES (3, 3, 3)", "ROLLBACK")
	k.produce(flags...).exits(0).prints("copied 0 rows, sent 4 changes")
	assert.Equal(t, []string{
		`{"id":1} r null {"id":1,"v":"1.50"}`, `{"id":1} u {"id":1,"v":"1.50"} {"id":1,"v":null}`,
		`{"id":1} d {"id":1,"v":null} null`, `{"id":1}`, `{"id":2} c null {"id":2,"v":null}`, `{"id":2} d {"id":2,"v":null} null`, `{"id":2}`,
	}, k.story("t"))

	k.produce(flags[2:]...).fails(2, "schemas.enable=false", "--recopy")
	k.sql("INSERT INTO t VALUES (4, 4, 4)", "ALTER TABLE t RENAME COLUMN pin TO code")
	k.produce(flags...).fails(1, "may have been renamed to code")
	k.sql("CREATE TABLE `a b` (id INT PRIMARY KEY)", "CREATE TABLE `a+b` (id INT PRIMARY KEY)")
	k.produce(flags...).fails(2, "would both be written to the topic")
}

func TestMySQLEveryTypeThroughKafka(t *testing.T) {
	k := newTopics(t)
	insert := k.createEveryType(mysql84.columns())
	insert(0)
	k.relay()
	k.requireEqual("t")
	insert(1000)
	k.sql("SET sql_mode = 'ALLOW_INVALID_DATES'", "UPDATE t SET id = -id - 1 WHERE id % 2 = 0")
	k.relay()
	k.requireEqual("t")
	k.reconcile().exits(0)

	k.sql("SET sql_mode = 'ALLOW_INVALID_DATES'", "CREATE TABLE big (id INT PRIMARY KEY, v LONGTEXT)", "INSERT INTO big VALUES (1, HEX(REPEAT(RANDOM_BYTES(1000), 1000)))")
	k.produce("--including_tables", "big", "--kafka_conf", "topic.prefix=small"+k.db).fails(1, "raise properties.max.request.size")
	k.relay(kafkaConf("properties.max.request.size=4000000")...)
	k.requireEqual("big")
}

func TestMySQLSchemaChangesThroughKafka(t *testing.T) {
	k := newTopics(t)
	k.sql("CREATE TABLE t (id INT PRIMARY KEY, a INT, b VARCHAR(9))", "INSERT INTO t SELECT n, n, n FROM "+numbers(30))
	producer, worker := k.produce(threePartitions...), k.follow()
	for step, statement := range []string{
		"ALTER TABLE t ADD c INT, MODIFY a BIGINT", "ALTER TABLE t ADD d INT NOT NULL DEFAULT 7", "TRUNCATE t", "ALTER TABLE t MODIFY b INT",
		"ALTER TABLE t MODIFY id BIGINT", "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, d)", "ALTER TABLE t DROP c; ALTER TABLE t ADD c DATE",
		"CREATE TABLE n (id BIGINT PRIMARY KEY, a TEXT); INSERT INTO n VALUES (1, 1); RENAME TABLE t TO old, n TO t", "DROP TABLE t; CREATE TABLE t (id BIGINT PRIMARY KEY, a INT)",
	} {
		k.sql(fmt.Sprintf("INSERT INTO t (id, a) SELECT %d + n, n FROM %s", 100*(2*step+1), numbers(9)), "DELETE FROM t WHERE id % 7 = 0", statement,
			fmt.Sprintf("INSERT INTO t (id, a) SELECT %d + n, n FROM %s", 100*(2*step+2), numbers(9)))
		producer.await(func() error {
			if err := k.equal("t")(); err != nil {
				return fmt.Errorf("after %s: %w\n%s", statement, err, &worker.stderr)
			}
			return nil
		})
	}
	worker.await(k.equal("old"))
	producer.stop()
	worker.stop()
	k.consume().exits(0)
	k.reconcile().exits(0)
	k.consume("--recopy", ".*").exits(0)
	k.requireEqual("t", "old")
}

func TestKafkaTruncationsThatSomePartitionsLack(t *testing.T) {
	k := newTopics(t)
	k.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t SELECT n FROM "+numbers(20))
	topic := k.db + ".t"
	again := func() {
		k.sql("UPDATE t SET id = id + 100")
		k.produce("--recopy", "t").exits(0)
	}
	k.produce("--until", "caught_up").exits(0)
	again()
	require.NoError(t, must(k.admin.UpdatePartitions(t.Context(), 3, k.name(topic))).Error())
	again()
	k.consume().exits(0)
	k.requireEqual("t")

	k.trim(topic, -1)
	again()
	k.consume("--table_prefix", "new").exits(0)
	require.NoError(t, k.compare("newt", k.db, "t"))
}

func TestMySQLToKafkaAfterAPurge(t *testing.T) {
	k := newTopics(t)
	k.fixture = newFixture(t, mysql84.private(t))
	k.pattern = k.db + `\..*`
	k.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)")
	k.relay(threePartitions...)
	k.purgeBinlog(func() { k.sql("UPDATE t SET id = id + 10") })
	k.produce().fails(1, "--recopy '.*'")
	k.relay("--recopy", ".*")
	k.requireEqual("t")
}

func TestKafkaFencesAnEarlierProducer(t *testing.T) {
	k := newTopics(t)
	k.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (0)")
	flags := kafkaConf("schemas.enable=false")
	k.produce(append(flags, "--until", "caught_up")...).exits(0)
	first := k.produce(flags...)
	first.awaitLog("publishing")
	first.signal(syscall.SIGSTOP)
	k.sql("INSERT INTO t VALUES (1)")
	k.produce(append(flags, "--until", "caught_up")...).exits(0)
	first.signal(syscall.SIGCONT).fails(5, "another run has taken over")
	assert.Equal(t, []string{`{"id":0} r null {"id":0}`, `{"id":1} c null {"id":1}`}, k.story("t"))
}

func TestMySQLToKafkaSendsAgainWhatAFilterHides(t *testing.T) {
	k := newTopics(t)
	k.server = mysql84.private(t, "--binlog-ignore-db=other")
	k.sql("CREATE DATABASE other", "CREATE DATABASE $DB", "CREATE TABLE $DB.t (id INT PRIMARY KEY)", "INSERT INTO $DB.t VALUES (1)")
	k.relay()
	k.sql("USE other", "TRUNCATE $DB.t", "INSERT INTO $DB.t VALUES (2)")
	k.relay()
	k.requireEqual("t")
}
