// Package rig starts the real servers and the independent reader that the
// tests, the demo and the benchmark run against. Servers listen on loopback only.
package rig

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/go-sql-driver/mysql"
)

// The account that lakesync uses. It has the four grants and no more.
const (
	User     = "cdc"
	Password = "secret"
)

// Tool returns the path of something that provision.sh installs.
func Tool(parts ...string) string {
	dir := os.Getenv("LAKESYNC_TOOLS")
	if dir == "" {
		cache := os.Getenv("XDG_CACHE_HOME")
		if cache == "" {
			cache = filepath.Join(os.Getenv("HOME"), ".cache")
		}
		dir = filepath.Join(cache, "lakesync-tools")
	}
	return filepath.Join(append([]string{dir}, parts...)...)
}

// Program returns the server program of a flavor: "mariadb", or one such as "mysql-8.4".
func Program(flavor string) string {
	if flavor != "mariadb" {
		return Tool(flavor, "bin", "mysqld")
	}
	if path, err := exec.LookPath("mariadbd"); err == nil {
		return path
	}
	return "/usr/sbin/mariadbd"
}

// Server is a throw-away MySQL or MariaDB.
type Server struct {
	// DB is root's.
	*sql.DB
	Port    int
	MariaDB bool

	program string
	version string
	dir     string
	options []string
	env     []string
	process *exec.Cmd
	exited  chan struct{}
}

// StartServer makes a new server. Apart from options, its binlog has the default settings.
// An option such as "TZ=Europe/Berlin" sets the zone of its host.
func StartServer(ctx context.Context, program string, options ...string) (_ *Server, err error) {
	version, err := exec.CommandContext(ctx, program, "--version").Output()
	if err != nil {
		return nil, fmt.Errorf("run %s, which integration/provision.sh installs: %w", program, err)
	}
	s := &Server{program: program, version: string(version), MariaDB: strings.Contains(string(version), "MariaDB")}
	if s.dir, err = os.MkdirTemp("", "lakesync-server-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Remove()
		}
	}()
	if s.Port, err = FreePort(); err != nil {
		return nil, err
	}
	if err := s.initialize(ctx, options); err != nil {
		return nil, err
	}
	if err := s.Start(ctx); err != nil {
		return nil, err
	}
	_, err = s.ExecContext(ctx, fmt.Sprintf(`SET sql_log_bin = 0;
		DELETE FROM mysql.db WHERE User = ''; DROP USER IF EXISTS ''@localhost;
		CREATE USER %s IDENTIFIED BY '%s';
		GRANT SELECT, SHOW DATABASES, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO %[1]s;
		SET sql_log_bin = 1`, User, Password))
	return s, err
}

var (
	portsLock  sync.Mutex
	givenPorts = map[int]bool{}
)

// FreePort returns a port on loopback, and never the same one twice: the kernel would, until its server listens.
func FreePort() (int, error) {
	portsLock.Lock()
	defer portsLock.Unlock()
	for {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return 0, err
		}
		port := listener.Addr().(*net.TCPAddr).Port
		if err := listener.Close(); err != nil || !givenPorts[port] {
			givenPorts[port] = true
			return port, err
		}
	}
}

// Path returns the path of a file in the server's data directory.
func (s *Server) Path(name string) string { return filepath.Join(s.dir, "data", name) }

// Socket returns the path of the socket on which root connects.
func (s *Server) Socket() string { return filepath.Join(s.dir, "socket") }

func (s *Server) errorLog() string { return filepath.Join(s.dir, "error.log") }

// LogEnd returns the end of the server's error log, which tells why it did not start or has crashed.
func (s *Server) LogEnd() string { return logEnd(s.errorLog()) }

func (s *Server) initialize(ctx context.Context, options []string) error {
	account, err := user.Current()
	if err != nil {
		return err
	}
	fixed := []string{"--no-defaults", "--user=" + account.Username}
	mysql57 := strings.Contains(s.version, " Ver 5.7.")
	if mysql57 { // it would look for its error messages where it was built
		base := filepath.Dir(filepath.Dir(s.program))
		fixed = append(fixed, "--basedir="+base, "--lc-messages-dir="+filepath.Join(base, "share", "mysql"))
	}
	s.options = append(slices.Clone(fixed), "--datadir="+s.Path(""), "--tmpdir="+s.dir,
		"--bind-address=127.0.0.1", "--port="+strconv.Itoa(s.Port), "--server-id="+strconv.Itoa(s.Port),
		"--socket="+s.Socket(), "--pid-file="+filepath.Join(s.dir, "pid"), "--log-error="+s.errorLog(),
		"--character-set-server=utf8mb4", "--skip-name-resolve", "--max-allowed-packet=1G", "--max-connections=500")
	for _, option := range options {
		if strings.HasPrefix(option, "--lower-case-table-names") { // fixed when the data directory is made
			fixed = append(fixed, option)
		}
	}

	switch {
	case s.MariaDB:
		s.options = append(s.options, "--log-bin=binlog", "--binlog-format=ROW")
	case mysql57:
		s.options = append(s.options, "--log-bin=binlog")
	default:
		s.options = append(s.options, "--loose-mysqlx=OFF")
	}
	for _, option := range options {
		if strings.HasPrefix(option, "TZ=") {
			s.env = append(s.env, option)
		} else {
			s.options = append(s.options, option)
		}
	}
	template, err := s.template(ctx, fixed)
	if err == nil {
		err = os.CopyFS(s.Path(""), os.DirFS(template))
	}
	return err
}

var templates sync.Mutex

// template returns a new server's data directory, to be copied. Making one takes many seconds, so it is kept.
func (s *Server) template(ctx context.Context, options []string) (string, error) {
	templates.Lock()
	defer templates.Unlock()
	template := Tool("templates", fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, s.version, options))))
	if _, err := os.Stat(template); err == nil {
		return template, nil
	}
	if err := os.MkdirAll(filepath.Dir(template), 0o777); err != nil {
		return "", err
	}
	partial := template + filepath.Base(s.dir)
	defer os.RemoveAll(partial)
	options = append(slices.Clip(options), "--datadir="+partial, "--tmpdir="+s.dir)
	install := exec.CommandContext(ctx, s.program, append(options, "--initialize-insecure", "--loose-innodb-redo-log-capacity=8M")...)
	if s.MariaDB {
		install = exec.CommandContext(ctx, "mariadb-install-db", append(options, "--auth-root-authentication-method=normal", "--skip-test-db")...)
	}
	if output, err := install.CombinedOutput(); err != nil {
		return "", fmt.Errorf("initialize %s: %w\n%s", s.program, err, output)
	}
	_ = os.Remove(filepath.Join(partial, "auto.cnf")) // so that each MySQL server makes up its own UUID
	if err := os.Rename(partial, template); !errors.Is(err, fs.ErrExist) {
		return template, err
	}
	return template, nil // another process has made it meanwhile
}

// Start runs the server on its data and port, and waits until it answers.
func (s *Server) Start(ctx context.Context) error {
	s.process, s.exited = exec.CommandContext(context.WithoutCancel(ctx), s.program, s.options...), make(chan struct{})
	s.process.Env = slices.Concat(os.Environ(), []string{"TZ=UTC0"}, s.env)
	dieWithParent(s.process)
	if err := s.process.Start(); err != nil {
		return err
	}
	go func(process *exec.Cmd, exited chan<- struct{}) {
		_ = process.Wait() // its log tells why
		close(exited)
	}(s.process, s.exited)

	cfg := mysql.NewConfig()
	cfg.User, cfg.Net, cfg.Addr, cfg.Logger = "root", "unix", s.Socket(), &mysql.NopLogger{}
	cfg.MultiStatements, cfg.MaxAllowedPacket, cfg.Params = true, 1<<30, map[string]string{"time_zone": "'+00:00'"}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return err
	}
	if s.DB == nil {
		s.DB = sql.OpenDB(connector)
		s.SetMaxIdleConns(0) // so that no call inherits another's session settings
	}
	for deadline := time.After(2 * time.Minute); ; {
		err = s.PingContext(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-s.exited:
		case <-deadline:
		}
		return fmt.Errorf("%s did not start: %w\n%s", s.program, err, s.LogEnd())
	}
}

// Restart shuts the server down, and starts it with more options, which override the earlier ones.
func (s *Server) Restart(ctx context.Context, options ...string) error {
	err := s.Stop(syscall.SIGTERM)
	if err != nil {
		return err
	}
	s.options = append(s.options, options...)
	return s.Start(ctx)
}

// PID returns the id of the server's process.
func (s *Server) PID() int { return s.process.Process.Pid }

// Signal sends the server's process a signal.
func (s *Server) Signal(signal syscall.Signal) error { return s.process.Process.Signal(signal) }

// Stop ends the server's process by a signal, and keeps its data.
func (s *Server) Stop(signal syscall.Signal) error {
	if err := s.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	<-s.exited
	return nil
}

// Remove ends the server and deletes its data.
func (s *Server) Remove() {
	if s.DB != nil {
		_ = s.Close()
		_ = s.Stop(syscall.SIGKILL)
	}
	_ = os.RemoveAll(s.dir)
}

// Address returns the server's host and port.
func (s *Server) Address() string { return "127.0.0.1:" + strconv.Itoa(s.Port) }

// Flags returns the flags with which lakesync reads the matching databases.
func (s *Server) Flags(databases string) []string {
	var flags []string
	for _, pair := range []string{"hostname=" + s.Address(), "username=" + User, "password=" + Password, "database-name=" + databases} {
		flags = append(flags, "--mysql_conf", pair)
	}
	return flags
}

// Rows runs a query, and returns its cells as text, with NULL as Null.
func (s *Server) Rows(ctx context.Context, query string, args ...any) ([][]string, error) {
	return QueryRows(ctx, s.DB, query, args...)
}

// Querier is a pool of connections, or one of them.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// QueryRows is Server.Rows on any connection.
func QueryRows(ctx context.Context, db Querier, query string, args ...any) ([][]string, error) {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	var all [][]string
	for rows.Next() {
		cells, targets := make([]sql.NullString, len(names)), make([]any, len(names))
		for i := range cells {
			targets[i] = &cells[i]
		}
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		row := make([]string, len(cells))
		for i, cell := range cells {
			row[i] = cell.String
			if !cell.Valid {
				row[i] = Null
			}
		}
		all = append(all, row)
	}
	return all, rows.Err()
}
