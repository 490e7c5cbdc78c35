package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"lakesync/cdc"
	"lakesync/schema"
)

// slot is the state of a replication slot.
type slot struct {
	exists, isLost bool
	// staysBehind means that the server could have its standbys keep a copy, and does not.
	staysBehind bool
	// confirmed is the earliest position that it can be read from, and flushed where the server's log ends.
	confirmed, flushed pglogrepl.LSN
	keptBytes          int64
}

func (s *Source) slot(ctx context.Context, name string) (state slot, err error) {
	var fits, isCopy bool
	// Servers before 17 lack the columns failover and synced.
	err = s.row(ctx, `SELECT slot_name IS NOT NULL, coalesce(wal_status = 'lost', false), coalesce(confirmed_flush_lsn, '0/0')::text, flushed::text,
			coalesce(greatest(flushed - restart_lsn, 0), 0)::bigint, slot_name IS NULL OR coalesce(plugin = 'pgoutput' AND database = current_database(), false),
			to_jsonb(s) @> '{"failover": false}' IS TRUE AND NOT is_standby, to_jsonb(s) @> '{"synced": true}' IS TRUE AND is_standby
		FROM pg_is_in_recovery() is_standby
		CROSS JOIN LATERAL (SELECT CASE WHEN is_standby THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END AS flushed) log
		LEFT JOIN pg_replication_slots s ON slot_name = $1`,
		[]any{name}, &state.exists, &state.isLost, &state.confirmed, &state.flushed, &state.keptBytes, &fits, &state.staysBehind, &isCopy)
	switch {
	case err != nil:
	case !fits:
		err = schema.Usagef("the slot %s belongs to another database, or uses another plugin than pgoutput; choose another slot.name", name)
	case isCopy:
		err = fmt.Errorf("%w: %s is a standby, and its slot %s is a copy of the primary's, which serves only after a promotion; connect to the primary, or choose another slot.name",
			cdc.ErrUnavailable, s.Address(), name)
	case name == s.cfg.Slot:
		s.keptBytes.Store(state.keptBytes)
	}
	return state, err
}

// CheckPositions implements cdc.Source.
func (s *Source) CheckPositions(ctx context.Context, saved []cdc.Position) error {
	state, err := s.checkSlot(ctx, s.cfg.Slot, saved...)
	// A source that is pinned runs beside the job, which has the slot.
	if err != nil || s.pinned != "" {
		return err
	}
	return s.checkLastCommit(ctx, state.confirmed, saved)
}

const lostCommits = "a failover or a restore has lost commits that the lake may have"

// checkStart has to be asked, since the server would begin at a later position without a word.
func (s *Source) checkStart(ctx context.Context, name string, from cdc.Position) error {
	state, err := s.checkSlot(ctx, name, from)
	if err == nil && from.(position).LSN < state.confirmed {
		return fmt.Errorf("%w: the position is %s, and the slot %s has moved on to %s; a target was rolled back, or another job uses the slot too",
			cdc.ErrPositionLost, from, s.cfg.Slot, state.confirmed)
	}
	return err
}

func (s *Source) checkSlot(ctx context.Context, name string, saved ...cdc.Position) (slot, error) {
	state, err := s.slot(ctx, name)
	if err != nil {
		return state, err
	}
	now, err := s.now(ctx)
	if err != nil {
		return state, err
	}
	for _, stored := range saved {
		var cause string
		switch p := stored.(position); {
		case p.unkept:
			continue
		case p.Database != s.identity:
			return state, fmt.Errorf("%w: the position is of another cluster or database than %s", cdc.ErrOtherSource, s.Address())
		case !state.exists:
			cause = "there is no slot " + s.cfg.Slot + " any more"
		case state.isLost:
			cause = "the server has invalidated the slot " + s.cfg.Slot + ", as it does beyond max_slot_wal_keep_size"
		case s.isStandby && p.ID >= now.ID && !now.Covers(p):
			return state, fmt.Errorf("%w: %w: the position is %s on timeline %d, and the standby has replayed only up to %s on timeline %d",
				cdc.ErrUnavailable, cdc.ErrPositionLost, p, p.ID, now, now.ID)
		case p.timeline != s.history.at(p.LSN):
			cause = fmt.Sprintf("the position is %s on timeline %d, and the server branched off before that, to timeline %d; %s", p, p.ID, now.ID, lostCommits)
		case p.LSN > now.LSN:
			cause = fmt.Sprintf("the position is %s, and the server's log ends at %s; %s", p, now, lostCommits)
		default:
			continue
		}
		return state, fmt.Errorf("%w: %s", cdc.ErrPositionLost, cause)
	}
	return state, nil
}

// EnsurePublished implements cdc.ReplicationSlot. The publication comes first, because the slot reads it as of each change.
func (s *Source) EnsurePublished(ctx context.Context, names []schema.Name) (changed bool, err error) {
	if changed, err = s.publish(ctx, names); err != nil {
		return false, err
	}
	state, err := s.slot(ctx, s.cfg.Slot)
	switch {
	case err != nil:
		return false, err
	case !state.exists || state.isLost:
		return true, s.createSlot(ctx, state)
	case state.staysBehind && s.stream == nil:
		err = s.enableFailover(ctx)
	}
	return changed, err
}

func (s *Source) createSlot(ctx context.Context, old slot) error {
	s.cfg.Log.Warn(inherentRisk, "publication", s.cfg.Publication)
	s.cfg.Log.Info("creating the slot, once all open transactions have ended; the server keeps WAL for the slot until the slot is dropped", "slot", s.cfg.Slot)
	if old.isLost {
		if err := s.exec(ctx, "SELECT pg_drop_replication_slot($1)", []byte(s.cfg.Slot)); err != nil {
			return err
		}
	}
	create := "SELECT pg_create_logical_replication_slot($1, 'pgoutput')"
	if s.isStandby {
		s.cfg.Log.Info("a standby needs the primary's list of open transactions to create the slot; if the primary is idle, run there: SELECT pg_log_standby_snapshot()")
	} else if s.version >= 170000 {
		create = "SELECT pg_create_logical_replication_slot($1, 'pgoutput', failover => true)"
	}
	return s.exec(ctx, create, []byte(s.cfg.Slot))
}

// enableFailover is for a slot that was made otherwise, as on a standby that is now the primary. The slot must not be in use.
func (s *Source) enableFailover(ctx context.Context) error {
	conn, err := s.connectForReplication(ctx)
	if err != nil {
		return err
	}
	defer hangUp(conn)
	if _, err := conn.Exec(ctx, "ALTER_REPLICATION_SLOT "+quote(s.cfg.Slot)+" (FAILOVER true)").ReadAll(); err != nil {
		return fmt.Errorf("have standbys keep the slot %s: %w", s.cfg.Slot, classify(err))
	}
	return nil
}

// SlotName implements cdc.ReplicationSlot.
func (s *Source) SlotName() string { return s.cfg.Slot }

// DropSlot removes the slot, and the publication if that is the job's alone. It returns what it has removed.
func DropSlot(ctx context.Context, cfg Config) (removed []string, err error) {
	s, err := Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	state, err := s.slot(ctx, cfg.Slot)
	if err != nil {
		return nil, err
	}
	if state.exists {
		if err := s.exec(ctx, "SELECT pg_drop_replication_slot($1)", []byte(cfg.Slot)); err != nil {
			return nil, fmt.Errorf("drop the slot %s: %w", cfg.Slot, err)
		}
		removed = append(removed, "the slot "+cfg.Slot)
	}
	var isPublished bool
	err = s.row(ctx, "SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1)", []any{cfg.Publication}, &isPublished)
	if err != nil || !isPublished || !s.ownsPublication {
		return removed, err
	}
	if err := s.exec(ctx, "DROP PUBLICATION "+quote(cfg.Publication)); err != nil {
		return nil, fmt.Errorf("drop the publication %s: %w", cfg.Publication, err)
	}
	return append(removed, "the publication "+cfg.Publication), nil
}

// ConfirmFlush implements cdc.ReplicationSlot.
func (s *Source) ConfirmFlush(before cdc.Position) error {
	return s.stream.confirm(before.(position).LSN)
}

// Pin implements cdc.ReplicationSlot. Without a slot, a side log will say that its position is lost.
func (s *Source) Pin(ctx context.Context) error {
	state, err := s.slot(ctx, s.cfg.Slot)
	s.pinned = s.cfg.Slot
	if err != nil || !state.exists || state.isLost {
		return err
	}
	if s.pin, err = pgconn.ConnectConfig(ctx, s.connection); err != nil {
		return classify(err)
	}
	s.pinned, err = copySlot(ctx, s.pin, s.cfg.Slot)
	return err
}

// copySlot makes one that ends with the connection. Names of slots have only letters, digits and underscores.
func copySlot(ctx context.Context, conn *pgconn.PgConn, from string) (string, error) {
	name := "lakesync_side_" + strings.ToLower(rand.Text())
	_, err := conn.Exec(ctx, "SELECT pg_copy_logical_replication_slot('"+from+"', '"+name+"', true)").ReadAll()
	err = classify(err)
	if err != nil && !errors.Is(err, context.Canceled) {
		return "", fmt.Errorf("copy the slot %s, so as to read the log beside the job: %w", from, err)
	}
	return name, err
}
