package catalog

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"modernc.org/sqlite"
	sqlitecodes "modernc.org/sqlite/lib"
)

// dialect is how one SQL database differs from the others.
type dialect struct {
	// numbered means $1 for the first ?.
	numbered bool
	classify func(error) sqlFailure
}

type sqlFailure int

const (
	passing sqlFailure = iota
	noSuchTable
	keyTaken
	denied
	refused
)

const connectTime = 20 * time.Second

// openDatabase takes a JDBC URL, or one of SQLAlchemy's as PyIceberg does. It does not connect yet.
func openDatabase(uri string, cfg JDBCConfig) (db *sql.DB, d dialect, err error) {
	uri, isJDBC := strings.CutPrefix(uri, "jdbc:")
	if path, isSQLite := strings.CutPrefix(uri, "sqlite:"); isSQLite {
		if !isJDBC {
			path = strings.TrimPrefix(path, "///")
		}
		db, err = openSQLite(path)
		return db, dialect{classify: classifySQLite}, err
	}
	u, err := url.Parse(uri)
	if err != nil || strings.ContainsAny(u.Host+u.Path, "(;=@") { // either may show a password
		return nil, d, errors.New("uri has to be spelled jdbc:PRODUCT://HOST:PORT/DATABASE?OPTIONS; escape its special characters, or move the password to jdbc.password")
	}
	password, _ := u.User.Password()
	cfg.User, cfg.Password = cmp.Or(cfg.User, u.User.Username(), u.Query().Get("user")), cmp.Or(cfg.Password, password, u.Query().Get("password"))
	switch product, _, _ := strings.Cut(u.Scheme, "+"); product {
	case "postgresql", "postgres":
		d = dialect{numbered: true, classify: classifyPostgreSQL}
		db, err = openPostgreSQL(u, cfg)
	case "mysql", "mariadb":
		d = dialect{classify: classifyMySQL}
		db, err = openMySQL(u, cfg)
	default:
		err = errors.New("uri has to begin with jdbc:sqlite, jdbc:postgresql or jdbc:mysql")
	}
	if err == nil {
		db.SetMaxOpenConns(4)
	}
	return db, d, err
}

func openSQLite(path string) (*sql.DB, error) {
	path, _, _ = strings.Cut(strings.TrimPrefix(path, "file:"), "?")
	if path == "" || path == ":memory:" {
		return nil, errors.New("uri has to name a file, as in jdbc:sqlite:catalog.db")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: "_pragma=busy_timeout(30000)"}).String())
	if err == nil {
		db.SetMaxOpenConns(1) // writers take turns anyway
	}
	return db, err
}

func classifySQLite(err error) sqlFailure {
	failure, answered := errors.AsType[*sqlite.Error](err)
	if !answered {
		return passing
	}
	switch failure.Code() & 0xff {
	case sqlitecodes.SQLITE_BUSY, sqlitecodes.SQLITE_LOCKED, sqlitecodes.SQLITE_FULL, sqlitecodes.SQLITE_IOERR, sqlitecodes.SQLITE_INTERRUPT:
		return passing
	case sqlitecodes.SQLITE_CONSTRAINT:
		return keyTaken
	}
	if strings.Contains(failure.Error(), "no such table") { // which has no code of its own
		return noSuchTable
	}
	return refused
}

// openPostgreSQL leaves what the URL lacks to libpq's variables and files.
func openPostgreSQL(u *url.URL, cfg JDBCConfig) (*sql.DB, error) {
	given, options := u.Query(), url.Values{}
	if given.Get("ssl") == "true" {
		options.Set("sslmode", "verify-full")
	}
	given["user"], given["password"], given["search_path"] = []string{cfg.User}, []string{cfg.Password}, given["currentSchema"]
	for _, key := range []string{"user", "password", "search_path", "options", "sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword"} {
		if value := given.Get(key); value != "" {
			options.Set(key, value)
		}
	}
	query := strings.ReplaceAll(options.Encode(), "+", "%20")
	connection, err := pgx.ParseConfig((&url.URL{Scheme: "postgres", Host: u.Host, Path: u.Path, RawQuery: query}).String())
	if err != nil {
		return nil, fmt.Errorf("check uri: %w", errors.Unwrap(err)) // the outer error quotes the URL
	}
	connection.ConnectTimeout, connection.DefaultQueryExecMode = connectTime, pgx.QueryExecModeExec // which a pooler can carry
	return stdlib.OpenDB(*connection), nil
}

func classifyPostgreSQL(err error) sqlFailure {
	failure, answered := errors.AsType[*pgconn.PgError](err)
	switch {
	case !answered || slices.Contains([]string{"08", "25", "40", "53", "55", "57", "58"}, failure.Code[:2]):
		return passing
	case failure.Code == "42P01":
		return noSuchTable
	case failure.Code == "23505", failure.Code == "42P07":
		return keyTaken
	case failure.Code[:2] == "28", failure.Code == "42501":
		return denied
	}
	return refused
}

func openMySQL(u *url.URL, cfg JDBCConfig) (*sql.DB, error) {
	c, given := mysql.NewConfig(), u.Query()
	c.Net, c.Addr, c.DBName = "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306")), strings.TrimPrefix(u.Path, "/")
	c.User, c.Passwd, c.Timeout, c.Logger = cfg.User, cfg.Password, connectTime, &mysql.NopLogger{}
	mode := "PREFERRED"
	switch {
	case given.Has("sslMode"):
		mode = strings.ToUpper(given.Get("sslMode"))
	case given.Get("useSSL") == "false":
		mode = "DISABLED"
	case given.Get("verifyServerCertificate") == "true":
		mode = "VERIFY_CA"
	case given.Get("requireSSL") == "true":
		mode = "REQUIRED"
	}
	modes := map[string]string{"DISABLED": "false", "PREFERRED": "preferred", "REQUIRED": "skip-verify", "VERIFY_CA": "true", "VERIFY_IDENTITY": "true"}
	c.TLSConfig = modes[mode]
	if c.TLSConfig == "" {
		return nil, fmt.Errorf("uri has the unknown sslMode %s; use DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY", mode)
	}
	connector, err := mysql.NewConnector(c)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

func classifyMySQL(err error) sqlFailure {
	failure, answered := errors.AsType[*mysql.MySQLError](err)
	if !answered {
		return passing
	}
	switch failure.Number {
	case 1040, 1053, 1205, 1213, 1290, 1317, 1836: // too many connections, shutdown, lock waits, read-only in a failover
		return passing
	case 1146:
		return noSuchTable
	case 1062:
		return keyTaken
	case 1044, 1045, 1142:
		return denied
	}
	return refused
}
