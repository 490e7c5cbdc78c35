package mysql

import (
	"context"
	"fmt"
	"sync"
	"time"

	"lakesync/cdc"
	"lakesync/cdc/mysql/wire"
	"lakesync/schema"
)

var _ cdc.Snapshotter = (*table)(nil)

// WithSnapshot implements cdc.Snapshotter, by a read-only transaction. It locks nothing.
func (t *table) WithSnapshot(ctx context.Context, use func(cdc.Snapshot) error) error {
	low, err := t.source.visibleNow(ctx)
	if err != nil {
		return err
	}
	return t.source.pool.WithLong(ctx, func(conn *wire.Conn) error {
		window, err := t.source.beginSnapshot(ctx, conn, low)
		if err != nil {
			return fmt.Errorf("open a snapshot of %s: %w", t.schema.Name, err)
		}
		err = t.requireInnoDB(ctx, conn, cdc.ErrNoSnapshot)
		if err != nil {
			return err
		}
		read := func(emit func(schema.Rows) error) error {
			err := t.read(ctx, conn, cdc.Range{}, emit)
			if err != nil {
				return err
			}
			return t.requireInnoDB(ctx, conn, fmt.Errorf("%w: the engine of %s changed under a snapshot", cdc.ErrUnavailable, t.schema.Name))
		}
		err = use(cdc.Snapshot{Window: window, Read: read})
		if err != nil {
			return err
		}
		return endSnapshot(ctx, conn)
	})
}

func endSnapshot(ctx context.Context, conn *wire.Conn) error {
	_, err := conn.Query(ctx, "ROLLBACK AND NO CHAIN NO RELEASE") // whatever completion_type says
	return err
}

// requireInnoDB returns otherwise for a table of another engine, whose reads would not keep to a snapshot.
func (t *table) requireInnoDB(ctx context.Context, conn *wire.Conn, otherwise error) error {
	name := t.schema.Name.OnServer()
	rows, err := conn.Query(ctx, fmt.Sprintf("SELECT ENGINE FROM information_schema.TABLES WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s",
		wire.Literal(name.Database), wire.Literal(name.Table)))
	if err != nil {
		return err
	}
	if len(rows) != 1 || rows[0][0] != "InnoDB" {
		return otherwise
	}
	return nil
}

// beginSnapshot starts the transaction. Whatever it did before reading the binlog's end would widen the window.
func (s *Source) beginSnapshot(ctx context.Context, conn *wire.Conn, low position) (cdc.Window, error) {
	_, err := conn.Query(ctx, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
	if err != nil {
		return cdc.Window{}, err
	}
	status, err := conn.Query(ctx, s.status)
	if err != nil {
		return cdc.Window{}, err
	}
	if len(status) == 0 {
		return cdc.Window{}, fmt.Errorf("%w: %s has no binlog any more", cdc.ErrUnavailable, s.cfg.Address)
	}
	high, err := s.positionAt(status[0][statusFile], status[0][statusOffset])
	if err != nil {
		return cdc.Window{}, err
	}
	ordered, err := s.commitsInOrder(ctx, conn)
	if err != nil {
		return cdc.Window{}, err
	}
	if s.mariaDB && ordered && low.place != high.place {
		exact, known, err := s.snapshotPosition(ctx, conn, low, high)
		if known || err != nil {
			return cdc.Window{Low: exact, High: exact}, err
		}
	}
	return cdc.Window{Low: low, High: high, Ordered: ordered}, nil
}

// visibleNow returns a recent position that reads see.
func (s *Source) visibleNow(ctx context.Context) (position, error) {
	now, err := s.now(ctx)
	if err != nil || now.gtids != nil { // a GTID counts as executed only once its transaction is visible
		return now, err
	}
	if !s.mariaDB && s.on("performance_schema") {
		// A busy row is written again within the pauses that AwaitVisible makes.
		const looks = 10
		areThrough := s.committersAreThrough(ctx)
		for range looks {
			through, err := areThrough()
			if through || err != nil {
				return now, err
			}
		}
	}
	return now, s.AwaitVisible(ctx, now)
}

// commitsInOrder reports whether transactions have become visible in the binlog's order. An XA COMMIT
// may take its own way, so the answer is no on a server that has had one. Aurora has its own commit.
func (s *Source) commitsInOrder(ctx context.Context, conn *wire.Conn) (bool, error) {
	xa, err := conn.Query(ctx, "SHOW GLOBAL STATUS LIKE 'Com_xa_commit'")
	if err != nil || len(xa) != 1 || xa[0][1] != "0" || s.variables["aurora_version"] != "" {
		return false, err
	}
	if s.mariaDB {
		return true, nil
	}
	setting, err := conn.Query(ctx, "SELECT @@binlog_order_commits")
	return err == nil && setting[0][0] == "1", err
}

// askingForSnapshot keeps this process's snapshots from getting each other's positions.
var askingForSnapshot sync.Mutex

// snapshotPosition asks MariaDB where between low and high the connection's snapshot lies.
//
// The server passes the answer through a variable that all sessions share, so a SHOW STATUS of another
// session may replace it with the position of the latest commit. That shows once commits have passed high.
func (s *Source) snapshotPosition(ctx context.Context, conn *wire.Conn, low, high position) (exact position, known bool, err error) {
	passed, err := s.commitsPass(ctx, high)
	if !passed || err != nil {
		return exact, false, err
	}
	askingForSnapshot.Lock()
	defer askingForSnapshot.Unlock()
	const answers = 3 // in case the other session has a snapshot of its own
	for i := range answers {
		answer, err := s.askSnapshotPosition(ctx, conn.Query)
		if i > 0 && answer != exact || err != nil {
			return exact, false, err
		}
		exact = answer
	}
	return exact, exact.reaches(low.place) && high.reaches(exact.place), nil
}

// askSnapshotPosition returns the position of a MariaDB session's snapshot, or of the latest commit if it has none.
// A server that does not tell gives the zero position, which reaches no place.
func (s *Source) askSnapshotPosition(ctx context.Context, query func(context.Context, string) ([][]string, error)) (position, error) {
	rows, err := query(ctx, "SHOW STATUS WHERE Variable_name IN ('Binlog_snapshot_file', 'Binlog_snapshot_position')")
	if len(rows) != 2 || err != nil {
		return position{}, err
	}
	return s.positionAt(rows[0][1], rows[1][1])
}

// commitsPass gives MariaDB a moment to commit something after a position.
func (s *Source) commitsPass(ctx context.Context, p position) (bool, error) {
	const looks, pause = 10, 2 * time.Millisecond
	p.Offset++
	for range looks {
		passed, err := s.committedPlaceReaches(ctx, p.place)
		if passed || err != nil {
			return passed, err
		}
		err = cdc.Sleep(ctx, pause)
		if err != nil {
			return false, err
		}
	}
	return false, nil
}
