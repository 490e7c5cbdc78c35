package integration

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
	"lakesync/schema"
)

// patience bounds a wait for something that must happen. It is no measure of speed.
const patience = 3 * time.Minute

// processZone is lakesync's. It is neither the servers' nor a whole number of hours from UTC.
const processZone = "America/St_Johns"

// fixture is a source database with an empty warehouse.
type fixture struct {
	t      require.TestingT
	server *rig.Server
	db     string
	dir    string
	defers func(func())
	// remote, if set, takes the place of the local warehouse.
	remote *backEnd
	// flags go into every sync.
	flags []string
}

var databases atomic.Int64

func newFixture(t *testing.T, server *rig.Server) *fixture {
	t.Helper()
	return makeFixture(t, server, t.TempDir(), t.Cleanup)
}

func makeFixture(t require.TestingT, server *rig.Server, dir string, defers func(func())) *fixture {
	f := &fixture{t: t, server: server, db: fmt.Sprintf("db%05d", databases.Add(1)), dir: dir, defers: defers}
	_, err := server.ExecContext(context.Background(), "CREATE DATABASE "+f.db)
	require.NoError(t, err)
	return f
}

func (f *fixture) warehouse() string { return filepath.Join(f.dir, "lake") }

// database is the lake's. A back end is shared, so there it has the source's name.
func (f *fixture) database() string {
	if f.remote != nil {
		return f.db
	}
	return "ods"
}

func (f *fixture) lakeFlags() []string {
	if f.remote != nil {
		return append(catalogConf(f.remote.conf...), "--cache_dir", f.cache())
	}
	return []string{"--warehouse", f.warehouse(), "--cache_dir", f.cache()}
}

func (f *fixture) cache() string { return filepath.Join(f.dir, "cache") }

// session is a connection as root, in the fixture's database.
type session struct {
	*sql.Conn
	fixture *fixture
	life    context.Context
}

func (f *fixture) session() session {
	life, end := context.WithCancel(context.Background())
	conn, err := f.server.Conn(life)
	f.defers(end) // which also frees a statement that a failed test left waiting
	require.NoError(f.t, err)
	context.AfterFunc(life, func() { _ = conn.Close() })
	_, _ = conn.ExecContext(life, "USE "+f.db) // a test may have dropped it
	return session{conn, f, life}
}

func (s session) try(statement string) error {
	_, err := s.ExecContext(s.life, strings.ReplaceAll(statement, "$DB", s.fixture.db))
	return err
}

func (s session) sql(statements ...string) {
	for _, statement := range statements {
		require.NoError(s.fixture.t, s.try(statement), "%.500s", statement)
	}
}

// sql runs statements in one new session.
func (f *fixture) sql(statements ...string) {
	s := f.session()
	defer s.Close()
	s.sql(statements...)
}

func (f *fixture) query(query string) [][]string {
	rows, err := f.server.Rows(context.Background(), strings.ReplaceAll(query, "$DB", f.db))
	require.NoError(f.t, err)
	return rows
}

// numbers is a table of n from 1 to count.
func numbers(count int) string {
	const digit = "(SELECT 0 d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)"
	sum, tables := "1", []string{}
	for place := 1; place < count; place *= 10 {
		sum, tables = fmt.Sprintf("%s + %d * d%[2]d.d", sum, place), append(tables, fmt.Sprintf("%s d%d", digit, place))
	}
	return fmt.Sprintf("(SELECT * FROM (SELECT %s AS n FROM %s) every WHERE n <= %d) numbers", sum, strings.Join(tables, ", "), count)
}

// args returns a command line for the fixture. A later conf key overrides an earlier one.
func (f *fixture) args(action string, flags ...string) []string {
	return slices.Concat([]string{action, "--database", f.database()}, f.lakeFlags(), f.server.Flags(f.db), f.flags, flags)
}

// actionArgs returns the command line of a maintenance action.
func (f *fixture) actionArgs(action string, flags ...string) []string {
	if action != "compact_database" {
		flags = append([]string{"--database", f.database()}, flags...)
	}
	return slices.Concat([]string{action}, f.lakeFlags(), flags)
}

// process is a run of lakesync.
type process struct {
	t              require.TestingT
	cmd            *exec.Cmd
	stdout, stderr lockedText
	exited         chan struct{}
	patience       time.Duration
}

type lockedText struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *lockedText) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *lockedText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (f *fixture) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Dir = f.dir
	cmd.Env = []string{"HOME=" + f.dir, "TZ=" + processZone, "AWS_EC2_METADATA_DISABLED=true", "GORACE=halt_on_error=1 atexit_sleep_ms=0"}
	if f.remote != nil {
		cmd.Env = append(cmd.Env, f.remote.env...)
	}
	return cmd
}

func (f *fixture) launch(cmd *exec.Cmd) *process {
	p := &process{t: f.t, cmd: cmd, exited: make(chan struct{}), patience: patience}
	cmd.Stdout = &p.stdout
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	require.NoError(f.t, cmd.Start())
	go func() {
		_ = cmd.Wait() // wait tells how it ended
		close(p.exited)
	}()
	f.defers(p.kill)
	return p
}

// start begins a continuous run that commits often.
func (f *fixture) start(flags ...string) *process {
	if !slices.Contains(flags, "--commit_interval") {
		flags = append(slices.Clip(flags), "--commit_interval", "100ms")
	}
	return f.launch(f.command(binary, f.args("mysql_sync_database", flags...)...))
}

func (f *fixture) startBounded(flags ...string) *process {
	return f.launch(f.command(binary, f.args("mysql_sync_database", append([]string{"--until", "caught_up"}, flags...)...)...))
}

// sync runs until caught up, and requires success.
func (f *fixture) sync(flags ...string) *process { return f.startBounded(flags...).exits(0) }

func (p *process) within(patience time.Duration) *process {
	p.patience = patience
	return p
}

// ends waits for the process to end by itself.
func (p *process) ends() {
	select {
	case <-p.exited:
	case <-time.After(p.patience):
		_ = p.cmd.Process.Signal(syscall.SIGQUIT)
		<-p.exited
	}
}

func (p *process) exits(code int) *process {
	p.ends()
	require.Equal(p.t, code, p.cmd.ProcessState.ExitCode(), "exit code; the log:\n%s\nthe output:\n%.2000s", &p.stderr, p.stdout.String())
	return p
}

func (p *process) signal(signal syscall.Signal) *process {
	require.NoError(p.t, p.cmd.Process.Signal(signal), "the log:\n%s", &p.stderr)
	return p
}

// stop requires a continuous run to end in good order.
func (p *process) stop() *process { return p.signal(syscall.SIGTERM).exits(0) }

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// await requires check to pass while the process runs. It asks ever more rarely, since reading a table takes the processor from it.
func (p *process) await(check func() error) {
	for began := time.Now(); ; time.Sleep(min(50*time.Millisecond+time.Since(began)/4, time.Second)) {
		err := check()
		select {
		case <-p.exited:
			require.NoError(p.t, check(), "lakesync has exited; the log:\n%s", &p.stderr)
			return
		default:
		}
		if err == nil || time.Since(began) > p.patience {
			require.NoError(p.t, err, "the log:\n%s", &p.stderr)
			return
		}
	}
}

func (p *process) awaitLog(text string) {
	p.await(func() error { return expect(strings.Contains(p.stderr.String(), text), "the log lacks %q", text) })
}

func expect(condition bool, format string, args ...any) error {
	if condition {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (f *fixture) location(target string) string { return filepath.Join(f.warehouse(), "ods", target) }

func (f *fixture) tryRead(target string) (*rig.Table, error) {
	return f.scan(target, rig.Scan{})
}

func (f *fixture) scan(target string, scan rig.Scan) (*rig.Table, error) {
	if f.remote != nil {
		return f.remote.scan(f.db, target, scan)
	}
	scan.Location = f.location(target)
	return reader.Read(scan)
}

func (f *fixture) read(target string) *rig.Table {
	table, err := f.tryRead(target)
	require.NoError(f.t, err)
	return table
}

// head returns the summary of the snapshot that readers see.
func head(table *rig.Table) map[string]string {
	for _, snapshot := range table.Snapshots {
		if snapshot.ID == table.Refs["main"] {
			return snapshot.Summary
		}
	}
	return nil
}

func (f *fixture) compare(target, database, table string) error {
	lake, err := f.tryRead(target)
	if err == nil {
		err = f.server.Compare(context.Background(), database, table, lake)
	}
	if err != nil {
		return err
	}
	return expect(head(lake)["lakesync.consistent"] == "true", "%s is not marked as consistent: %v", target, head(lake))
}

// equal returns the check that each table's target equals it, and says so.
func (f *fixture) equal(tables ...string) func() error {
	return func() error {
		for _, table := range tables {
			if err := f.compare(table, f.db, table); err != nil {
				return err
			}
		}
		return nil
	}
}

func (f *fixture) requireEqual(tables ...string) { require.NoError(f.t, f.equal(tables...)()) }

// hasRows returns the check that a target has at least so many rows.
func (f *fixture) hasRows(target string, least int64) func() error {
	return func() error {
		table, err := f.tryRead(target)
		if err != nil {
			return err
		}
		return expect(table.Count >= least, "%s has %d rows", target, table.Count)
	}
}

// inventory compares the files that a target's snapshots need with those that it has.
func (f *fixture) inventory(target string) (missing, surplus []string) {
	table, err := reader.Read(rig.Scan{Location: f.location(target), Mode: rig.Needed})
	require.NoError(f.t, err)
	present := slices.Concat(must(filepath.Glob(f.location(target)+"/data/*")), must(filepath.Glob(f.location(target)+"/metadata/*.avro")))
	without := func(all, some []string) []string {
		return slices.DeleteFunc(slices.Clone(all), func(path string) bool { return slices.Contains(some, path) })
	}
	return without(table.Files, present), without(present, table.Files)
}

// tidy returns the check that each target has just the files that it needs.
func (f *fixture) tidy(targets ...string) func() error {
	return func() error {
		for _, target := range targets {
			if missing, surplus := f.inventory(target); len(missing)+len(surplus) > 0 {
				return fmt.Errorf("%s lacks %q, and has no use for %q", target, missing, surplus)
			}
		}
		return nil
	}
}

// targets lists the tables in the lake, without lakesync's own.
func (f *fixture) targets() []string {
	var names []string
	entries, _ := os.ReadDir(f.location(""))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if f.remote != nil {
		names = must(f.scan("", rig.Scan{Mode: rig.Tables})).Files
	}
	return slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, "lakesync_") && !schema.IsWorkingTarget(name) })
}

// Flags that stretch the copy of a small table.
func slowCopy(rowsPerSecond int) []string {
	return []string{"--mysql_conf", fmt.Sprint("scan.snapshot.max-rows-per-second=", rowsPerSecond)}
}

func chunkSize(rows int) []string { return []string{"--mysql_conf", fmt.Sprint("chunk.size=", rows)} }
