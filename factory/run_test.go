package factory

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/actions/engine/config"
	"lakesync/schema"
)

func invoke(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	return Run(t.Context(), args, &out, &errOut), out.String(), errOut.String()
}

func TestUsageErrors(t *testing.T) {
	t.Chdir(t.TempDir())
	const valid = "mysql_sync_database --warehouse lake --database ods --mysql_conf hostname=127.0.0.1:1 --mysql_conf username=u " +
		"--mysql_conf password=hunter2 --mysql_conf database-name=d "
	const kafka = "kafka_sync_database --warehouse lake --database ods --kafka_conf properties.bootstrap.servers=127.0.0.1:1 --kafka_conf value.format=json "
	const topic = kafka + "--kafka_conf topic=t --kafka_conf "
	const postgres = "postgres_sync_database --warehouse lake --database ods --postgres_conf hostname=127.0.0.1 --postgres_conf username=u " +
		"--postgres_conf password=hunter2 --postgres_conf database-name=d --postgres_conf slot.name=s --postgres_conf "
	const oracle = "oracle_sync_database --warehouse lake --database ods --oracle_conf hostname=127.0.0.1 --oracle_conf username=u " +
		"--oracle_conf database-name=d --oracle_conf schema-name=S "
	action := func(name, flags string) string { return name + " --warehouse lake --database ods --table t " + flags }
	for line, want := range map[string]string{
		"":                                           "mysql_sync_table",
		"mysql_sync_databse":                         "did you mean mysql_sync_database?",
		"sync_table --database x":                    "needs --mysql_conf or --",
		"mysql_sync_table":                           "has 3 problems",
		valid + "--including_table x":                "unknown flag --including_table (did you mean --including_tables?)",
		valid + "--table t":                          "unknown flag --table",
		valid + "hunter2":                            "a stray argument follows --mysql_conf",
		valid + "--mysql_conf hunter2":               "--mysql_conf takes key=value",
		valid + "--database again":                   "--database is given more than once",
		valid + "--table_prefix":                     "--table_prefix needs a value",
		valid + "--until --dry_run":                  "--until needs a value",
		valid + "--merge_shards yes":                 `--merge_shards: "yes" is not one of false, true`,
		valid + "--mode both":                        "combined, divided",
		valid + "--path p":                           "use --warehouse and --database",
		valid + "--commit_interval 0":                "not a positive duration",
		valid + "--memory_limit 1m":                  "at least 128MiB",
		valid + "--parallelism -1":                   "from 1 to 256",
		valid + "--job_name ../x":                    "up to 64 letters",
		valid + "--primary_keys a,a":                 "has a name twice",
		valid + "--table_mapping a":                  "name=value",
		valid + "--metadata_column x":                "database_name, op_ts, table_name",
		valid + "--type_mapping tostring":            "did you mean to-string?",
		valid + "--quality_rule a>0":                 "TABLES=EXPRESSION",
		valid + "--max_rejected_share 5":             "from 0 to 1",
		valid + "--max_rejected_share NaN":           "from 0 to 1",
		valid + "--metrics_addr 9464":                "such as 127.0.0.1:9464",
		valid + "--log_level loud --log_format json": `"level":"ERROR","msg":"--log_level`,
		valid + "--including_tables (":               "lakesync: --including_tables '(' is not a valid",

		"merge_into --warehouse lake":                                                 "lakesync has no merge_into: a target equals its source",
		action("compact", "--order_strategy zorder"):                                  "needs --order_by",
		action("compact", "--where a~1"):                                              "cannot read",
		action("drop_partition", "--partition a"):                                     "field=value",
		action("expire_snapshots", "--older_than yesterday"):                          "not a time such as",
		action("expire_snapshots", "--retain_min 3 --retain_max 2"):                   "below --retain_min",
		action("expire_partitions", "--expiration_time 1d --timestamp_formatter EEE"): "is not yyyy",
		action("delete_branch", "--branch_name a,main"):                               "a branch that the sync writes",
		action("rollback_to", ""):                                                     "--version is required",

		kafka:                                                 "either topic or topic-pattern",
		kafka + "--kafka_conf topic=a.*":                      "a pattern goes into topic-pattern",
		topic + "value.format=csv":                            "debezium-json",
		topic + "value.format=debezium-avro":                  "needs --kafka_conf schema.registry.url",
		topic + "scan.startup.mode=timestamp":                 "scan.startup.timestamp-millis",
		topic + "scan.startup.specific-offsets=0:5":           "partition:0,offset:5",
		topic + "properties.isolation.level=read_uncommitted": "an aborted transaction",
		topic + "properties.security.protocol=SASL_PLAINTEXT --kafka_conf properties.sasl.jaas.config=hunter2": "properties.sasl",

		valid + "--table_conf format-version=1":                                                 "from 2 to 3",
		valid + "--catalog_conf metastore=nessie":                                               "filesystem, glue",
		valid + "--catalog_conf metastore=rest":                                                 "needs --catalog_conf uri",
		valid + "--catalog_conf metastore=rest --catalog_conf uri=http://u:hunter2@127.0.0.1:1": "without a user or password",
		valid + "--catalog_conf metastore=rest --catalog_conf token.provider=dlf":               "Iceberg's REST protocol",
		valid + "--catalog_conf metastore=rest --catalog_conf token-file=absent":                "no such file",
		valid + "--catalog_conf header.a:b=hunter2":                                             "no valid HTTP header",
		valid + "--catalog_conf warehouse=ftp://host/x":                                         "does not write to ftp:",
		valid + "--catalog_conf warehouse=s3://key:hunter2@bucket/x":                            "s3://BUCKET/PATH",
		valid + "--catalog_conf warehouse=abfss://container/x":                                  "CONTAINER@ACCOUNT",
		valid + "--catalog_conf fs.s3a.secret.key=hunter2":                                      "give both",
		valid + "--catalog_conf s3.encryption.algorithm=SSE-C":                                  "not one of",
		valid + "--catalog_conf s3a.encryption.key=k":                                           "needs s3.encryption.algorithm",
		valid + "--catalog_conf hadoop.fs.s3a.bucket.b.secret.key=hunter2":                      "does not implement it",
		valid + "--catalog_conf table-default.sequence.field=x":                                 "does not implement it",
		valid + "--table_conf merge-engine=aggregation":                                         "can only be deduplicate",
		valid + "--table_conf sequence.field=ts":                                                "does not implement it",
		valid + "--table_conf partition.expiration-time=7d":                                     "does not implement it",
		valid + "--table_conf cdc.skip-corrupt-record=true":                                     "can only be false",
		valid + "--table_conf file.compression=lzo":                                             "not one of",
		postgres + "slot.name=A":                                                                "lower-case letters",
		postgres + "sslmode=sometimes":                                                          "sslmode",
		postgres + "debezium.slot.drop.on.stop=true":                                            "the next run needs the slot",
		oracle: "needs password",
		oracle + "--oracle_conf url=jdbc:oracle:thin:u/hunter2@h": "give hostname, port and database-name",
		oracle + "--oracle_conf driver.options=hunter2%":          "not the query of a URL",
		strings.Replace(valid, "database --warehouse lake --database ods", "kafka --commit_interval 15min", 1) +
			"--kafka_conf properties.bootstrap.servers=127.0.0.1:1 --kafka_conf topic.prefix=p": "at most half of properties.transaction.timeout.ms",
		"completion csh":                                                   "bash, fish, zsh",
		valid + "--mysql_conf table-name=t":                                "--including_tables",
		valid + "--mysql_conf hostname=a,a:3306":                           "names a:3306 twice",
		valid + "--mysql_conf hostname=a:x":                                "the port",
		valid + "--mysql_conf server-id=9-1":                               "from 9",
		valid + "--mysql_conf server-time-zone=Mars":                       "not a time zone",
		valid + "--mysql_conf binlog-format=MIXED":                         "can only be ROW",
		valid + "--mysql_conf password-file=x":                             "both password and password-file",
		valid + "--mysql_conf scan.startup.mode=timestamp":                 "needs --mysql_conf scan.startup.timestamp-millis",
		valid + "--mysql_conf scan.startup.mode=specific-offset":           ".gtid-set",
		valid + "--mysql_conf scan.startup.specific-offset.gtid-set=x":     "not a GTID set",
		valid + "--mysql_conf jdbc.properties.enabledSSLCipherSuites=x":    "does not implement it",
		valid + "--mysql_conf debezium.column.mask.with.few.chars=d.t.pin": "there are column.mask.with.N.chars",
	} {
		code, stdout, stderr := invoke(t, strings.Fields(line)...)
		assert.Equal(t, exitUsage, code, line)
		assert.Empty(t, stdout)
		assert.Contains(t, stderr, want, line)
		assert.NotContains(t, stderr, "hunter2")
	}
	assert.NoDirExists(t, "lake")
}

func TestHelp(t *testing.T) {
	for _, args := range [][]string{{"MYSQL-SYNC-TABLE", "--help"}, {"help", "table_sync"}, {"sync_table", "--database", "x", "-h"}} {
		code, stdout, _ := invoke(t, args...)
		assert.Equal(t, exitDone, code)
		assert.Contains(t, stdout, "lakesync mysql_sync_table --warehouse")
		assert.Contains(t, stdout, "table-name=PATTERN")
	}
}

func TestHelpSaysWhatIsExperimental(t *testing.T) {
	for _, action := range []string{"oracle_sync_database", "dameng_sync_table"} {
		_, stdout, _ := invoke(t, action, "--help")
		assert.Contains(t, stdout, "experimental, and not yet run against a real server")
	}
}

func TestVersion(t *testing.T) {
	code, stdout, _ := invoke(t, "--version")
	assert.Equal(t, exitDone, code)
	assert.Regexp(t, `^lakesync \S+ \(go1\.\S+, \w+/\w+\)\n$`, stdout)
}

func TestCompletion(t *testing.T) {
	for line, want := range map[string]string{
		"lakesync mysql_sync_t":                                "mysql_sync_table",
		"lakesync mysql_sync_table --ta":                       "--table --table_conf",
		"lakesync sync_table --kafka_conf x=y --kafka_conf va": "value.format= value.omits-nulls=",
		"lakesync postgres_sync_table --postgres_conf slo":     "slot.name=",
		"lakesync status --output ":                            "json text",
		"lakesync status --warehouse ":                         "",
		"lakesync nothing --":                                  "",
	} {
		code, stdout, _ := invoke(t, completeCommand, line)
		assert.Equal(t, exitDone, code)
		assert.Equal(t, want, strings.Join(strings.Fields(stdout), " "), line)
	}
}

func TestValues(t *testing.T) {
	for text, want := range map[string]time.Duration{"250": 250 * time.Millisecond, "3 MIN": 3 * time.Minute, "2days": 48 * time.Hour, "1m30s": 90 * time.Second} {
		got, err := duration(text)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for text, want := range map[string]string{"Z": "+00:00", "+08:00": "+08:00", "GMT+8": "+08:00", "UTC-03:30": "-03:30", "Asia/Kolkata": "+05:30"} {
		location, err := schema.ParseZone(text)
		require.NoError(t, err)
		assert.Equal(t, want, time.Unix(1e9, 0).In(location).Format("-07:00"))
	}
}

// Stored jobs are found by this name.
func TestDefaultJobNameIsStable(t *testing.T) {
	filter := func(texts ...string) (f schema.Filter) {
		for _, text := range texts {
			require.NoError(t, appending(&f.Include, pattern(""))(text))
		}
		return f
	}
	assert.Equal(t, "shop_74822040", selectionID(config.Job{Selection: schema.Selection{Databases: filter("shop", ".*"), Tables: filter(".*")}}))
}
