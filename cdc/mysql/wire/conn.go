// Package wire talks to a MySQL server. go-mysql logs in and runs small queries;
// result rows and binlog events are read here, in place, without a copy.
package wire

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"lakesync/cdc"
)

// Config says how to reach a server.
type Config struct {
	Address        string
	User, Password string
	// TLS is used if the server offers it; nil turns it off.
	TLS        *tls.Config
	RequireTLS bool

	ConnectTimeout time.Duration
	// ReadTimeout is the longest silence before a connection counts as lost.
	ReadTimeout time.Duration
}

// sessionSetup overrides whatever server defaults would change what we read.
// Results come in each column's own character set, as in the binlog.
const sessionSetup = `SET NAMES utf8mb4, character_set_results = binary, time_zone = '+00:00',
	sql_mode = 'ALLOW_INVALID_DATES', autocommit = 1, sql_quote_show_create = 1, sql_big_selects = 1,
	sql_select_limit = 18446744073709551615, net_write_timeout = 86400, wait_timeout = 28800, lock_wait_timeout = 60
	/*!50708 , max_execution_time = 0 */ /*!80003 , information_schema_stats_expiry = 0 */ /*M!100101 , max_statement_time = 0 */
	/*M!100300 , idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0 */`

// Conn is one connection. One goroutine uses it at a time.
type Conn struct {
	client  *client.Conn
	socket  *socket
	packets *bufio.Reader // empty between commands, like go-mysql's own buffer
	large   []byte
	// beforeSplit, if set, sees the start of a payload that comes in parts, before that takes memory. It returns its size, or zero if that is unknown.
	beforeSplit func(start []byte) (size int)
}

// Dial connects and logs in.
func Dial(ctx context.Context, cfg Config) (*Conn, error) {
	raw, err := (&net.Dialer{Timeout: cfg.ConnectTimeout}).DialContext(ctx, "tcp", cfg.Address)
	if err != nil {
		return nil, classify(ctx, err)
	}
	c := &Conn{socket: &socket{Conn: raw, timeout: cfg.ConnectTimeout}}
	defer c.closeOn(ctx)()
	if err := c.logIn(ctx, cfg); err != nil {
		c.Close()
		return nil, err
	}
	c.socket.timeout = cfg.ReadTimeout
	return c, nil
}

func (c *Conn) logIn(ctx context.Context, cfg Config) error {
	offersTLS, err := c.socket.peekGreeting()
	if err != nil {
		return classify(ctx, fmt.Errorf("no MySQL greeting: %w", err))
	}
	if cfg.RequireTLS && !offersTLS {
		return errors.New("TLS is required, and the server does not offer it; turn on TLS at the server, or check jdbc.properties.sslMode")
	}
	dial := func(context.Context, string, string) (net.Conn, error) { return c.socket, nil }
	c.client, err = client.ConnectWithDialer(ctx, "tcp", cfg.Address, cfg.User, cfg.Password, "", dial, func(conn *client.Conn) error {
		conn.SetAttributes(map[string]string{"program_name": "lakesync"})
		if offersTLS && cfg.TLS != nil {
			conn.SetTLSConfig(cfg.TLS)
		}
		return nil
	})
	if err != nil {
		return classify(ctx, err)
	}
	for _, statement := range []string{sessionSetup, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"} {
		if _, err := c.Query(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// closeOn ends any wait on the connection when ctx ends, until release is called.
func (c *Conn) closeOn(ctx context.Context) (release func() bool) {
	return context.AfterFunc(ctx, c.Close)
}

// Close drops the connection. Any goroutine may call it.
func (c *Conn) Close() { _ = c.socket.Close() }

// quit says goodbye first, which spares the server's log a complaint.
func (c *Conn) quit() {
	_ = c.command(mysql.COM_QUIT, nil)
	c.Close()
}

// Query runs a statement with a small result, whose NULLs become empty strings.
func (c *Conn) Query(ctx context.Context, sql string) ([][]string, error) {
	defer c.closeOn(ctx)()
	result, err := c.client.Execute(sql)
	if err != nil {
		return nil, classify(ctx, err)
	}
	defer result.Close()
	if result.Resultset == nil {
		return nil, nil
	}
	rows := make([][]string, len(result.RowDatas))
	for i, data := range result.RowDatas {
		for range result.Fields {
			value, _, n, err := mysql.LengthEncodedString(data)
			if err != nil {
				return nil, classify(ctx, err)
			}
			rows[i], data = append(rows[i], string(value)), data[n:]
		}
	}
	return rows, nil
}

// Literal makes s a string in SQL, whatever it holds.
func Literal(s string) string { return fmt.Sprintf("_utf8mb4 X'%x'", s) }

// Code returns the server's number for an error, or zero if it has none.
func Code(err error) uint16 {
	if refusal, ok := errors.AsType[*mysql.MyError](err); ok {
		return refusal.Code
	}
	return 0
}

const (
	errMariaDBConnectionKilled = 1927
	errIdleTooLong             = 4031
)

var passingCodes = []uint16{
	mysql.ER_CON_COUNT_ERROR, mysql.ER_SERVER_SHUTDOWN, mysql.ER_LOCK_WAIT_TIMEOUT, mysql.ER_LOCK_DEADLOCK,
	mysql.ER_QUERY_INTERRUPTED, mysql.ER_NET_READ_ERROR, mysql.ER_NET_READ_INTERRUPTED, mysql.ER_NET_ERROR_ON_WRITE,
	mysql.ER_NET_WRITE_INTERRUPTED, errMariaDBConnectionKilled, errIdleTooLong,
	mysql.ER_TOO_MANY_USER_CONNECTIONS, mysql.ER_USER_LIMIT_REACHED,
	mysql.ER_TABLE_DEF_CHANGED, // the table was rebuilt after a snapshot of it was opened
}

// classify marks the errors that a later attempt may not meet.
func classify(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return err
	}
	refusal, answered := errors.AsType[*mysql.MyError](err)
	switch {
	case answered && refusal.Code == mysql.ER_MAX_PREPARED_STMT_COUNT_REACHED:
		return fmt.Errorf("%w: %w; the copy needs one prepared statement for each worker: raise max_prepared_stmt_count", cdc.ErrUnavailable, refusal)
	case answered && refusal.Code == mysql.ER_NET_PACKET_TOO_LARGE:
		return fmt.Errorf("%w; raise max_allowed_packet on the server", refusal)
	case answered && !slices.Contains(passingCodes, refusal.Code):
		return refusal
	case errors.Is(err, mysql.ErrBadConn):
		// go-mysql keeps only the text of the cause.
		_, cause, _ := strings.Cut(err.Error(), "err ")
		return fmt.Errorf("%w: connection lost: %s", cdc.ErrUnavailable, cause)
	}
	return fmt.Errorf("%w: %w", cdc.ErrUnavailable, err)
}

// socket gives every read and write a deadline.
type socket struct {
	net.Conn
	timeout time.Duration
	unread  []byte
}

func (s *socket) Read(p []byte) (int, error) {
	if len(s.unread) > 0 {
		n := copy(p, s.unread)
		s.unread = s.unread[n:]
		return n, nil
	}
	if err := s.SetReadDeadline(time.Now().Add(s.timeout)); err != nil {
		return 0, err
	}
	return s.Conn.Read(p)
}

func (s *socket) Write(p []byte) (int, error) {
	if err := s.SetWriteDeadline(time.Now().Add(s.timeout)); err != nil {
		return 0, err
	}
	return s.Conn.Write(p)
}

// peekGreeting reports whether the server offers TLS, and leaves the greeting
// for go-mysql, which can insist on TLS or do without, but not choose.
func (s *socket) peekGreeting() (offersTLS bool, err error) {
	r := bufio.NewReader(s)
	header, err := r.Peek(packetHeaderSize)
	if err != nil {
		return false, err
	}
	packet, err := r.Peek(packetHeaderSize + payloadSize(header))
	if err != nil {
		return false, err
	}
	s.unread = packet
	// The version text is followed by the connection id, 8 bytes of salt and a filler.
	const flagsAt = 4 + 8 + 1
	_, rest, _ := bytes.Cut(packet[packetHeaderSize:], []byte{0})
	if len(rest) < flagsAt+2 {
		return true, nil // an error packet, which go-mysql will report
	}
	return uint32(binary.LittleEndian.Uint16(rest[flagsAt:]))&mysql.CLIENT_SSL != 0, nil
}
