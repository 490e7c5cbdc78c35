package logminer

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"lakesync/schema"
)

// connector prepares each session.
type connector struct {
	driver.Connector
	statements []string
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	for _, statement := range c.statements {
		if err != nil {
			break
		} else if _, err = conn.(driver.ExecerContext).ExecContext(ctx, statement, nil); err != nil {
			err = errors.Join(fmt.Errorf("%.60s: %w", statement, err), conn.Close())
		}
	}
	return conn, err
}

// openPool does not connect yet. Its sessions are in a container, or else where the login leads. options add to the URL.
func openPool(cfg Config, container, options string) (*sql.DB, error) {
	d, address := cfg.Dialect, cfg.URL
	address.Scheme, address.RawQuery = d.scheme, address.RawQuery+options
	if !slices.Contains(sql.Drivers(), d.driver) {
		return nil, schema.Usagef("this lakesync has no driver for %s, whose licence does not let it be shipped; "+
			"build one with your own copy: make dameng DRIVER=<its directory>", d.Name)
	}
	plain, err := sql.Open(d.driver, address.String())
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	c := connector{statements: d.session}
	if container != "" {
		c.statements = append([]string{"ALTER SESSION SET CONTAINER = " + quote(container)}, c.statements...)
	}
	if c.Connector, err = plain.Driver().(driver.DriverContext).OpenConnector(address.String()); err != nil {
		return nil, err
	}
	pool := sql.OpenDB(c)
	pool.SetMaxIdleConns(16) // a login is slow
	return pool, nil
}

func quote(parts ...string) string {
	quoted := make([]string, len(parts))
	for i, part := range parts {
		quoted[i] = `"` + strings.ReplaceAll(part, `"`, `""`) + `"`
	}
	return strings.Join(quoted, ".")
}

// each scans the rows of a query into some variables, and calls visit, if there is one, after each.
func (s *Source) each(ctx context.Context, pool *sql.DB, query string, args, into []any, visit func() error) error {
	rows, err := pool.QueryContext(ctx, s.bind(query), args...)
	if err != nil {
		return s.classify(err)
	}
	defer rows.Close()
	for rows.Next() {
		err = rows.Scan(into...)
		if err == nil && visit != nil {
			err = visit()
		}
		if err != nil {
			return err
		}
	}
	return s.classify(rows.Err())
}

// row is each for a query of one row, or of none, which leaves the variables as they are.
func (s *Source) row(ctx context.Context, pool *sql.DB, query string, args []any, into ...any) error {
	return s.each(ctx, pool, query, args, into, nil)
}

// orZero scans NULL as the zero value.
type orZero[T any] struct{ into *T }

func nullable[T any](into *T) sql.Scanner { return orZero[T]{into} }

func (o orZero[T]) Scan(value any) error {
	var scanned sql.Null[T]
	err := scanned.Scan(value)
	*o.into = scanned.V
	return err
}

// cell scans a value of a table as text or bytes. Only NULL is nil.
type cell []byte

// Dameng's driver gives a LOB as one of these, which count from 1.
type (
	clob interface {
		GetLength() (int64, error)
		ReadString(position, length int) (string, error)
	}
	blob interface {
		GetLength() (int64, error)
		ReadAt(position int, into []byte) (int, error)
	}
)

func (c *cell) Scan(value any) (err error) {
	var length int64
	switch lob := value.(type) {
	case nil:
		*c = nil
		return nil
	case clob:
		length, err = lob.GetLength()
		if length > 0 {
			value, err = lob.ReadString(1, int(length))
		} else {
			value = ""
		}
	case blob:
		length, err = lob.GetLength()
		content := make([]byte, length)
		for read := 0; err == nil && read < len(content); {
			var n int
			n, err = lob.ReadAt(1+read, content[read:])
			if n == 0 && err == nil {
				err = io.ErrUnexpectedEOF
			}
			read += n
		}
		value = content
	}
	var text sql.NullString
	err = errors.Join(err, text.Scan(value))
	*c = append([]byte{}, text.String...)
	return err
}
