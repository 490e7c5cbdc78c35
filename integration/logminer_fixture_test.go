package integration

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	_ "lakesync/cdc/logminer" // the real drivers
	"lakesync/integration/rig"
	"lakesync/integration/standin"
)

var (
	realOracle = flag.String("oracle", "", "run the LogMiner tests on this server too: oracle://user:password@host:port/service")
	realPDB    = flag.String("pdb", "", "the pluggable database in it")
	realDameng = flag.String("dameng", "", "run them on this server too: dm://user:password@host:port")
	realPurge  = flag.String("purge", "", "a shell command that deletes that server's archived logs")
)

var simulator = sync.OnceValues(func() (string, error) { return build("simulator", "./simulator") })

// standInBinary is built by the command that the manual gives, with a module in place of Dameng's driver. It uses that for Oracle too.
var standInBinary = sync.OnceValues(func() (string, error) {
	module, program := filepath.Join(binaries, "dm"), filepath.Join(binaries, "with-driver")
	must(0, os.CopyFS(module, os.DirFS("standin")))
	must(0, os.WriteFile(module+"/go.mod", []byte("module dm\n\ngo 1.26\n"), 0o600))
	must(0, os.WriteFile(module+"/dm.go", []byte(`package standin; import "database/sql"; func init() { sql.Register("dm", Driver{}) }`), 0o600))
	output, err := exec.CommandContext(context.Background(), "make", "-C", "..", "dameng", "DRIVER="+module, "BINARY="+program,
		"GO_BUILD=go build "+raceFlag()+` -ldflags="-s -w -X lakesync/cdc/logminer.oracleDriver=dm"`).CombinedOutput()
	return program, expect(err == nil, "make dameng: %v\n%s", err, output)
})

// mine is an origin on Oracle or Dameng. Its tables are in the user's schema, under a prefix.
type mine struct {
	*origin
	pool             *sql.DB
	owner, container string
	isSimulated      bool
}

// onSimulators runs a test on each kind of server, as the simulator plays it.
func onSimulators(t *testing.T, test func(*testing.T, *mine)) {
	t.Helper()
	t.Parallel()
	kinds := map[string][]string{"SimulatedOracle": {"-oracle"}, "SimulatedOracleRACWithPDB": {"-oracle", "-threads=2", "-container=PDB1"}, "SimulatedDameng": nil}
	for _, name := range append(sample(t, []string{"SimulatedOracle", "SimulatedOracleRACWithPDB"}, 1), "SimulatedDameng") {
		options := kinds[name]
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, err := rig.StartProgram(must(simulator()), append(options, fmt.Sprint("-seed=", *seed))...)
			t.Cleanup(server.Remove)
			require.NoError(t, err)
			address := &url.URL{Scheme: "dm", User: url.UserPassword("shop", "a b&c"), Host: server.Address()}
			if options != nil {
				address.Scheme, address.Path = "oracle", "/ORCL"
			}
			m := newMine(t, address, sql.OpenDB(must(standin.Driver{}.OpenConnector(address.String()))), map[bool]string{true: "PDB1"}[len(options) > 1])
			m.program, m.isSimulated = must(standInBinary()), true
			test(t, m)
		})
	}
}

var realServer sync.Mutex

// onMines runs it on a real server as well, if one is named.
func onMines(t *testing.T, test func(*testing.T, *mine)) {
	t.Helper()
	onSimulators(t, test)
	for name, address := range map[string]string{"Oracle": *realOracle, "Dameng": *realDameng} {
		if address != "" {
			t.Run(name, func(t *testing.T) {
				realServer.Lock() // one test purges the logs
				defer realServer.Unlock()
				parsed := must(url.Parse(address))
				test(t, newMine(t, parsed, must(sql.Open(parsed.Scheme, address)), *realPDB))
			})
		}
	}
}

func newMine(t *testing.T, address *url.URL, pool *sql.DB, container string) *mine {
	t.Helper()
	t.Cleanup(func() { _ = pool.Close() })
	f := &fixture{t: t, db: fmt.Sprintf("L%d_%d_", os.Getpid(), databases.Add(1)), dir: t.TempDir(), defers: t.Cleanup}
	m := &mine{origin: &origin{fixture: f, source: "dameng"}, pool: pool, owner: strings.ToUpper(address.User.Username()), container: container}
	if address.Scheme == "oracle" {
		m.source = "oracle"
	}
	password, _ := address.User.Password()
	m.connection = append(m.conf("hostname="+address.Hostname(), "port="+address.Port(), "username="+address.User.Username(), "password="+password,
		"schema-name="+regexp.QuoteMeta(m.owner), "debezium.log.mining.sleep.time.default.ms=20"), "--including_tables", f.db+".*")
	if m.isOracle() {
		m.connection = append(m.connection, m.conf("database-name="+address.Path[1:])...)
	}
	if container != "" {
		m.connection = append(m.connection, m.conf("debezium.database.pdb.name="+container)...)
	}
	session := m.connect()
	m.try = func(statements ...string) error {
		for _, statement := range statements {
			if err := m.exec(session, statement); err != nil {
				return err
			}
		}
		return nil
	}
	return m
}

func (m *mine) isOracle() bool { return m.source == "oracle" }

// either returns what Oracle takes, or else what Dameng does.
func (m *mine) either(oracle, dameng string) string {
	return map[bool]string{true: oracle, false: dameng}[m.isOracle()]
}

func (m *mine) connect() *sql.Conn {
	conn := must(m.pool.Conn(context.Background()))
	m.defers(func() { _ = conn.Close() })
	if m.container != "" {
		require.NoError(m.t, m.exec(conn, `ALTER SESSION SET CONTAINER = "`+m.container+`"`))
	}
	if m.isOracle() {
		require.NoError(m.t, m.exec(conn, "ALTER SESSION SET NLS_DATE_FORMAT = 'SYYYY-MM-DD HH24:MI:SS' NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF'"))
	}
	return conn
}

// begin opens a transaction in a session of its own.
func (m *mine) begin() *sql.Tx {
	tx := must(m.connect().BeginTx(context.Background(), nil))
	m.defers(func() { _ = tx.Rollback() })
	return tx
}

type executor interface {
	ExecContext(ctx context.Context, statement string, args ...any) (sql.Result, error)
}

var tableMark = regexp.MustCompile(`@(\w+)`)

// exec takes @T for a table, and ? for a parameter.
func (m *mine) exec(session executor, statement string, args ...any) error {
	statement = tableMark.ReplaceAllString(statement, `"`+strings.ReplaceAll(m.owner, "$", "$$")+`"."`+m.db+`$1"`)
	for n := 1; m.isOracle() && n <= len(args); n++ {
		statement = strings.Replace(statement, "?", fmt.Sprint(":", n), 1)
	}
	_, err := session.ExecContext(context.Background(), statement, args...)
	return expect(err == nil, "%.300s: %v", statement, err)
}

func (m *mine) create(table, columns string) {
	m.sql("CREATE TABLE @" + table + " (" + columns + ")")
	if m.isOracle() {
		m.sql("ALTER TABLE @" + table + " ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS")
	}
	m.defers(func() { _ = m.try("DROP TABLE @" + table) }) // the test may have
}

// holds returns the check that a table's target has these rows, and says that it is consistent.
func (m *mine) holds(table string, rows ...string) func() error {
	return func() error {
		lake, err := m.tryRead(m.db + table)
		if err == nil {
			err = sameRows(rows, lake.Rows)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", table, err)
		}
		return expect(head(lake)["lakesync.consistent"] == "true", "%s is not marked as consistent", table)
	}
}

// follows requires a run to bring the table T to these rows without copying any.
func (m *mine) follows(rows ...string) {
	run := m.sync("--output", "json")
	require.Zero(m.t, run.summary().CopiedRows, "the log:\n%s", &run.stderr)
	require.NoError(m.t, m.holds("T", rows...)())
}

// ageLogs has all that is logged so far leave the online logs.
func (m *mine) ageLogs() {
	for _, statement := range slices.Repeat([]string{"ALTER SYSTEM ARCHIVE LOG CURRENT"}, 8) {
		conn := must(m.pool.Conn(context.Background())) // in the root
		require.NoError(m.t, m.exec(conn, statement))
		require.NoError(m.t, conn.Close())
	}
}

func (m *mine) purge() {
	m.ageLogs()
	if m.isSimulated {
		m.sql("UPDATE FILES SET FATE = 'purged' WHERE AGE > 1")
		return
	}
	require.NotEmpty(m.t, *realPurge, "give -purge")
	output, err := exec.CommandContext(context.Background(), "sh", "-c", *realPurge).CombinedOutput()
	require.NoError(m.t, err, "%s", output)
}
