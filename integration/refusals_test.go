package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// refusal requires a run to fail with one message, and to have written nothing.
func (f *fixture) refusal(code int, flags ...string) string {
	p := f.startBounded(flags...).exits(code)
	assert.Empty(f.t, p.stdout.String())
	assert.NoDirExists(f.t, f.warehouse())
	message := p.stderr.String()
	assert.True(f.t, strings.HasPrefix(message, "lakesync: ") && strings.Count(message, "lakesync: ") == 1, "%s", message)
	return message
}

func conf(pair string) []string      { return []string{"--mysql_conf", pair} }
func tableConf(pair string) []string { return []string{"--table_conf", pair} }

func TestMySQLCommonMistakes(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)")

	message := f.refusal(1, conf("password=hunter2")...)
	assert.Contains(t, message, "refused the login; check the username and password")
	assert.NotContains(t, message, "hunter2")
	for n := range 8 { // the server gives each unknown user one of its plugins by chance
		assert.Contains(t, f.refusal(1, conf(fmt.Sprint("username=nobody", n))...), "refused the login")
	}

	port, err := rig.FreePort()
	require.NoError(t, err)
	address := fmt.Sprint("127.0.0.1:", port)
	assert.Contains(t, f.refusal(1, conf("hostname="+address)...), "cannot reach "+address+"; check the hostname and port")

	assert.Contains(t, f.refusal(2, "--including_tables", "nosuch"), "--including_tables 'nosuch' matches no table")

	// Root may write anywhere, except below a file and in /proc.
	file := filepath.Join(f.dir, "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	for _, warehouse := range []string{filepath.Join(file, "lake"), "/proc/lake"} {
		assert.Contains(t, f.refusal(1, "--catalog_conf", "warehouse="+warehouse), "cannot use the warehouse "+warehouse+"; it must be a directory")
	}
}

func TestMySQLPreflightReportsEverythingAtOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.private(t, "--skip-log-bin", "--binlog-format=MIXED", "--binlog-row-image=MINIMAL", "--binlog-row-value-options=PARTIAL_JSON"))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "CREATE USER bare IDENTIFIED BY 'secret'")
	bare := conf("username=bare")

	message := f.refusal(1, bare...)
	assert.Equal(t, 7, strings.Count(message, "\n  - "), message)
	assert.Contains(t, message, "log_bin is OFF")

	// The statements that it gives do mend what they are given for.
	for line := range strings.Lines(message) {
		line = strings.TrimSpace(line)
		if strings.HasSuffix(line, ";") {
			f.sql(line)
		}
	}
	message = f.refusal(1, bare...)
	assert.Equal(t, 1, strings.Count(message, "\n  - "), message)
	assert.Contains(t, message, "add log_bin")

	// RDS is told by its configuration table.
	f.sql("SET GLOBAL binlog_format = MIXED", "CREATE TABLE mysql.rds_configuration (name VARCHAR(100), value VARCHAR(100))",
		"INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', NULL)")
	message = f.refusal(1)
	assert.Contains(t, message, "turn on automated backups")
	assert.Contains(t, message, "set binlog_format to 'ROW' in the DB parameter group")
	assert.Contains(t, message, "CALL mysql.rds_set_configuration('binlog retention hours', 168);")
}

func TestMySQLPreflightFindsAFilteredBinlog(t *testing.T) {
	onEach(t, []*flavor{mysql84, mariaDB}, func(t *testing.T, flavor *flavor) {
		f := newFixture(t, flavor.private(t, "--binlog-do-db=elsewhere"))
		f.sql("CREATE TABLE t (id INT PRIMARY KEY)")
		assert.Contains(t, f.refusal(1), "the binlog leaves out the database "+f.db)
	})
}

func TestMySQLKeysThatWouldBecomeOne(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("SET sql_mode = ''", "CREATE TABLE dated (d DATE PRIMARY KEY)", "INSERT INTO dated VALUES ('0000-00-00'), ('2019-00-07')",
		// Two codes of cp932 stand for U+2252.
		"CREATE TABLE coded (k VARCHAR(2) COLLATE cp932_bin PRIMARY KEY)", "INSERT INTO coded VALUES (x'81E0')")
	assert.Contains(t, f.startBounded("--including_tables", "dated").exits(1).stderr.String(), "column d, key d=(null): a key column is NULL or a zero date")

	f.sync("--including_tables", "coded")
	f.sql("INSERT INTO coded VALUES (x'8790')")
	assert.Contains(t, f.startBounded("--including_tables", "coded").exits(1).stderr.String(), "column k, key k=0x8790: the key has a character")
}
