package postgres

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"

	"lakesync/cdc"
)

// Source is one PostgreSQL database.
type Source struct {
	cdc.Nulled
	server
	cfg   Config
	pool  *pgxpool.Pool
	spill cdc.Spill
	// ownsPublication means that the publication is the job's alone, and that the user may change it.
	ownsPublication bool
	// firstConfirmed is where the slot stood when the source was opened, and retraced how far checkLandmark has got.
	firstConfirmed, retraced pglogrepl.LSN

	catalog    catalog
	publishing sync.Mutex
	// visible is the latest position that reads are known to see.
	visible   atomic.Uint64
	keptBytes atomic.Int64
	// stream is that of the job's log, and pin the connection that has the slot pinned.
	stream   *stream
	pin      *pgconn.PgConn
	pinned   string
	watching sync.WaitGroup
}

var (
	_ cdc.ReplicationSlot = (*Source)(nil)
	_ cdc.Snapshotter     = (*table)(nil)
)

// Open connects to a database and checks that it can be synced.
func Open(ctx context.Context, cfg Config) (_ *Source, err error) {
	cfg.Connection = cfg.Connection.Copy()
	s := &Source{cfg: cfg, spill: cdc.Spill{Scratch: cfg.Scratch}}
	s.connection = &cfg.Connection.ConnConfig.Config
	s.connection.AfterConnect = s.admit
	s.connection.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		return pgproto3.NewFrontend(bufio.NewReaderSize(r, 128<<10), w) // its own buffer takes a system call for every 8 KB
	}
	maps.Copy(s.connection.RuntimeParams, settings)
	if s.pool, err = pgxpool.NewWithConfig(ctx, cfg.Connection); err != nil {
		return nil, err
	}
	if err := s.learn(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// learn finds out what stays the same while the source is open.
func (s *Source) learn(ctx context.Context) error {
	if err := s.preflight(ctx); err != nil {
		return err
	}
	if err := s.readHistory(ctx); err != nil {
		return err
	}
	var isOthers bool
	err := s.row(ctx, "SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1 AND (puballtables OR NOT pg_has_role(pubowner, 'USAGE')))", []any{s.cfg.Publication}, &isOthers)
	if err != nil {
		return err
	}
	s.ownsPublication = s.cfg.OwnsPublication && !isOthers && !s.isStandby
	state, err := s.slot(ctx, s.cfg.Slot)
	s.firstConfirmed = state.confirmed
	return err
}

// preflight reports all that is wrong at once.
func (s *Source) preflight(ctx context.Context) error {
	var level, user string
	var sendsFeedback, mayReplicate bool
	err := s.row(ctx, `SELECT current_setting('server_version_num')::int, system_identifier || '/' || d.oid, pg_is_in_recovery(),
			current_setting('server_encoding') = 'SQL_ASCII', current_setting('wal_level'), current_setting('hot_standby_feedback')::bool,
			quote_ident(rolname), rolreplication OR rolsuper OR EXISTS (SELECT FROM pg_roles m WHERE m.rolname = 'rds_replication' AND pg_has_role(m.oid, 'member'))
		FROM pg_control_system(), pg_database d, pg_roles WHERE datname = current_database() AND rolname = current_user`,
		nil, &s.version, &s.identity, &s.isStandby, &s.isRaw, &level, &sendsFeedback, &user, &mayReplicate)
	if err != nil {
		return cdc.ExplainLogin(s.Address(), err, sqlState(err) == wrongPassword)
	}
	var problems []string
	for _, check := range []struct {
		failed  bool
		problem string
	}{
		{s.version < 130000, "the server is older than PostgreSQL 13; upgrade the server"},
		{s.isStandby && s.version < 160000, "the server is a standby, which can be the source only from PostgreSQL 16 on; connect to the primary"},
		{s.isStandby && s.version >= 160000 && !sendsFeedback,
			"the server is a standby without hot_standby_feedback, so a vacuum would invalidate the slot; run ALTER SYSTEM SET hot_standby_feedback = on; SELECT pg_reload_conf()"},
		{level != "logical", "wal_level is " + level + "; run ALTER SYSTEM SET wal_level = logical, or on RDS set rds.logical_replication, and restart the server"},
		{!mayReplicate, "the user may not replicate; run ALTER ROLE " + user + " REPLICATION, or on RDS GRANT rds_replication TO " + user},
	} {
		if check.failed {
			problems = append(problems, check.problem)
		}
	}
	return cdc.SettingsError(s.Address(), problems)
}

// portable fits a query to a server before 15, which cannot publish whole schemas.
func (s *Source) portable(query string) string {
	if s.version >= 150000 {
		return query
	}
	return strings.ReplaceAll(query, "pg_publication_namespace", "(SELECT oid, xmin, oid AS pnpubid, oid AS pnnspid FROM pg_publication WHERE false)")
}

func (s *Source) row(ctx context.Context, query string, args []any, into ...any) error {
	return classify(s.pool.QueryRow(ctx, query, args...).Scan(into...))
}

func (s *Source) exec(ctx context.Context, statement string, args ...[]byte) error {
	return s.query(ctx, statement, args, func([][]byte) error { return nil })
}

// list returns the one column of a query.
func list[T any](ctx context.Context, s *Source, query string, args ...any) ([]T, error) {
	rows, _ := s.pool.Query(ctx, query, args...) // the rows have the error too
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	return values, classify(err)
}

func quote(parts ...string) string { return pgx.Identifier(parts).Sanitize() }

// Address implements cdc.Source.
func (s *Source) Address() string {
	c := s.cfg.Connection.ConnConfig
	return net.JoinHostPort(c.Host, strconv.Itoa(int(c.Port))) + "/" + c.Database
}

// Health implements cdc.Source.
func (s *Source) Health() cdc.Health {
	return cdc.Health{KeptBytes: s.keptBytes.Load(), SpillBytes: s.spill.Bytes()}
}

// Close implements cdc.Source.
func (s *Source) Close() {
	if s.pin != nil {
		hangUp(s.pin)
	}
	s.close()
	s.pool.Close()
}

// Now implements cdc.Source.
func (s *Source) Now(ctx context.Context) (cdc.Position, error) { return s.now(ctx) }

// now returns a position that covers all that reads have seen, and that the log is sure to reach.
func (s *Source) now(ctx context.Context) (position, error) {
	const isKept = "EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1 AND wal_status <> 'lost')"
	var lsn pglogrepl.LSN
	var kept bool
	var err error
	if s.isStandby {
		// Reads see a commit just before its record counts as replayed.
		err = s.row(ctx, `SELECT (replayed + coalesce(pg_last_wal_receive_lsn() > replayed AND pg_get_wal_replay_pause_state() <> 'paused', false)::int)::text, `+isKept+`
			FROM pg_last_wal_replay_lsn() replayed WHERE pg_is_in_recovery()`, []any{s.cfg.Slot}, &lsn, &kept)
		if errors.Is(err, pgx.ErrNoRows) {
			err = fmt.Errorf("%w: the standby has been promoted", cdc.ErrUnavailable)
		}
	} else {
		var flushed pglogrepl.LSN
		err = s.row(ctx, "SELECT pg_current_wal_insert_lsn()::text, pg_current_wal_flush_lsn()::text, "+isKept, []any{s.cfg.Slot}, &lsn, &flushed, &kept)
		// The log shows only what is flushed, and an idle server may leave its last page so. An empty transaction has it flushed.
		if err == nil && kept && flushed < lsn {
			err = s.exec(ctx, "SELECT txid_current()")
		}
	}
	if err != nil {
		return position{}, err
	}
	now := s.at(lsn)
	now.unkept = !kept
	return now, s.checkTimeline(ctx)
}

// End implements cdc.Source. A log that has passed it has also told of all DDL so far.
func (s *Source) End(ctx context.Context) (cdc.Position, error) {
	latest, err := s.look(ctx)
	if err != nil {
		return nil, err
	}
	end, err := s.now(ctx)
	end.told, end.awaited = latest.number, latest.number
	return end, err
}

// AwaitCapacity implements cdc.Database.
func (s *Source) AwaitCapacity(context.Context) error { return nil }

// CheckZone implements cdc.Database. The zone is each client's own affair.
func (s *Source) CheckZone(context.Context, *time.Location) error { return nil }
