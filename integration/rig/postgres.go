package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// PostgreSQL is a server with wal_level=logical. Its superuser is User, with SecretKey for a password.
type PostgreSQL struct {
	*Daemon
	// Programs is the directory of its own.
	Programs string
	owner    *syscall.Credential
	options  []string
}

// StartPostgreSQL runs one that integration/provision.sh has installed under that name.
func StartPostgreSQL(tool string, options ...string) (*PostgreSQL, error) {
	p, err := newPostgreSQL(options)
	if err != nil {
		return nil, err
	}
	if p.Programs, err = filepath.EvalSymlinks(Tool(tool, "bin")); err != nil {
		return p, fmt.Errorf("find PostgreSQL, which integration/provision.sh installs: %w", err)
	}
	if err := os.WriteFile(filepath.Join(p.Dir, "password"), []byte(SecretKey), 0o644); err != nil {
		return p, err
	}
	if err := p.run(p.Programs+"/initdb", "-D", "data", "-U", User, "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"); err != nil {
		return p, err
	}
	return p, p.start()
}

func newPostgreSQL(options []string) (*PostgreSQL, error) {
	d, err := newDaemon()
	if err != nil {
		return nil, err
	}
	d.end = syscall.SIGQUIT // on which it frees its shared memory
	p := &PostgreSQL{Daemon: d, options: options}
	if os.Geteuid() == 0 { // it refuses to run as root
		p.owner, err = nobody(d.Dir)
	}
	return p, err
}

func (p *PostgreSQL) start() error {
	serve := p.command(nil, slices.Concat([]string{
		p.Programs + "/postgres", "-D", "data", "-h", "127.0.0.1", "-p", p.Port, "-k", "", "--wal_level=logical", "--fsync=off",
		"--max_replication_slots=64", "--max_wal_senders=32", "--max_prepared_transactions=4",
	}, p.options)...)
	serve.SysProcAttr.Credential = p.owner
	return p.serve(serve, func() error { return p.Exec(context.Background(), "postgres", "SELECT") })
}

// Restart shuts the server down in good order, and starts it again.
func (p *PostgreSQL) Restart() error {
	if err := p.process.Process.Signal(syscall.SIGINT); err != nil {
		return err
	}
	<-p.exited
	return p.start()
}

// nobody gives a directory to the user of that name.
func nobody(dir string) (*syscall.Credential, error) {
	account, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, os.Chown(dir, uid, gid)
}

// URL is that of a database, for the superuser.
func (p *PostgreSQL) URL(database string) string {
	return "postgres://" + User + ":" + SecretKey + "@" + p.Address() + "/" + database + "?sslmode=disable"
}

// Connect returns a connection that takes several statements at once.
func (p *PostgreSQL) Connect(ctx context.Context, database string) (*pgx.Conn, error) {
	return pgx.Connect(ctx, p.URL(database)+"&default_query_exec_mode=simple_protocol&client_encoding=UTF8&TimeZone=UTC&DateStyle=ISO&IntervalStyle=iso_8601")
}

// Exec runs statements in one new session.
func (p *PostgreSQL) Exec(ctx context.Context, database string, statements ...string) error {
	_, err := p.Rows(ctx, database, statements...)
	return err
}

// Rows is Exec, and returns the text of the last result.
func (p *PostgreSQL) Rows(ctx context.Context, database string, statements ...string) (rows [][]string, err error) {
	conn, err := p.Connect(ctx, database)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	for _, statement := range statements {
		results, err := conn.PgConn().Exec(ctx, statement).ReadAll()
		rows = nil
		if err != nil {
			return nil, fmt.Errorf("%.300s: %w", statement, err)
		}
		for _, cells := range results[len(results)-1].Rows {
			row := slices.Repeat([]string{Null}, len(cells))
			for i, cell := range cells {
				if cell != nil {
					row[i] = string(cell)
				}
			}
			rows = append(rows, row)
		}
	}
	return rows, nil
}

// expectPostgreSQL is what the documented type table makes of a type, with the expression that gives a value as reader.py would.
func expectPostgreSQL(declared string) (icebergType, expression string) {
	if element, isArray := strings.CutSuffix(declared, "[]"); isArray {
		icebergType, expression = expectPostgreSQL(element)
		return "list<" + icebergType + ">", "CASE WHEN @ IS NOT NULL THEN ARRAY(SELECT " + strings.ReplaceAll(expression, "@", "e") + " FROM unnest(@) e) END"
	}
	const micros = "CASE @ WHEN 'infinity' THEN 253402300799999999 WHEN '-infinity' THEN -62135596800000000 ELSE (extract(epoch FROM @) * 1000000)::bigint END"
	var precision, scale int
	_, _ = fmt.Sscanf(declared, "numeric(%d,%d)", &precision, &scale) // other types have neither
	switch name, _, _ := strings.Cut(declared, "("); {
	case declared == "boolean", declared == "bit(1)":
		return "boolean", "@::int = 1"
	case name == "smallint", name == "integer":
		return "int", "@"
	case name == "bigint", name == "oid":
		return "long", "@::bigint"
	case name == "real":
		return "float", "@::float8"
	case name == "double precision":
		return "double", "@"
	case 0 < precision && precision <= 38 && 0 <= scale && scale <= precision:
		return fmt.Sprintf("decimal(%d, %d)", precision, scale), "nullif(@, 'NaN')::text"
	case name == "date":
		return "date", "CASE @ WHEN 'infinity' THEN '9999-12-31' WHEN '-infinity' THEN '0001-01-01' ELSE @ END - '1970-01-01'"
	case strings.HasPrefix(name, "timestamp") && strings.HasSuffix(declared, "with time zone"):
		return "timestamptz", micros
	case strings.HasPrefix(name, "timestamp"):
		return "timestamp", micros
	case name == "bytea":
		return "binary", "encode(@, 'hex')"
	case name == "bit":
		return "binary", "lpad(to_hex(@::bigint), (length(@) + 7) / 8 * 2, '0')"
	}
	return "string", "CASE WHEN num_nonnulls(@) = 1 THEN format('%s', @) END"
}

// Compare fails unless lake has exactly the columns, types and rows of a table, which is named as in SQL.
func (p *PostgreSQL) Compare(ctx context.Context, database, table string, lake *Table) error {
	columns, err := p.Rows(ctx, database, `SELECT attname, CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod) ELSE format_type(atttypid, atttypmod) END
		FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = $$`+table+`$$::regclass AND attnum > 0 ORDER BY attnum`)
	if err != nil {
		return err
	}
	var want, got, selected []string
	for _, c := range columns {
		icebergType, expression := expectPostgreSQL(c[1])
		want = append(want, c[0]+" "+icebergType)
		selected = append(selected, "coalesce(to_json("+strings.ReplaceAll(expression, "@", pgx.Identifier{c[0]}.Sanitize())+"), 'null')")
	}
	for _, c := range lake.Columns {
		got = append(got, c.Name+" "+c.Type)
	}
	if !slices.Equal(want, got) {
		return fmt.Errorf("%s has the columns\n%q\nand the lake has\n%q", table, want, got)
	}
	rows, err := p.Rows(ctx, database, "SELECT "+strings.Join(selected, ", ")+" FROM "+table)
	for _, row := range rows {
		for i, text := range row {
			var cell any
			decoder := json.NewDecoder(strings.NewReader(text))
			decoder.UseNumber()
			if err := decoder.Decode(&cell); err != nil {
				return err
			}
			row[i] = cellText(lake.Columns[i].Type, cell)
		}
	}
	if difference := DiffRows(rows, lake.Rows); difference != "" && err == nil {
		return fmt.Errorf("%s has %d rows and the lake %d:%s", table, len(rows), len(lake.Rows), difference)
	}
	return err
}
