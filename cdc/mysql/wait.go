package mysql

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"time"

	"lakesync/cdc"
)

// AwaitVisible implements cdc.Database.
func (s *Source) AwaitVisible(ctx context.Context, at cdc.Position) error {
	s.visibleMu.Lock()
	defer s.visibleMu.Unlock()
	want := at.(position)
	if s.visible != nil && s.visible.Covers(want) {
		return nil
	}
	var isVisible func() (bool, error)
	switch {
	case want.gtids != nil && s.on("gtid_mode"):
		isVisible = func() (bool, error) {
			now, err := s.now(ctx)
			return now.Covers(want), err
		}
	case s.mariaDB:
		if want.Server != s.identity() { // after a failover, this server's log has all of it
			now, err := s.now(ctx)
			if err != nil {
				return err
			}
			want = now
		}
		isVisible = func() (bool, error) { return s.committedPlaceReaches(ctx, want.place) }
	default:
		isVisible = s.committersAreThrough(ctx)
	}
	err := s.await(ctx, 5*time.Millisecond, "waiting for logged transactions to commit at the source", isVisible)
	if err != nil {
		return fmt.Errorf("wait until %s is visible on %s: %w", want, s.cfg.Address, err)
	}
	s.visible = &want
	return nil
}

func (s *Source) committedPlaceReaches(ctx context.Context, want place) (bool, error) {
	committed, err := s.askSnapshotPosition(ctx, s.pool.Query)
	return committed.reaches(want), err
}

// committersQuery lists the sessions between writing the binlog and becoming
// visible, each with the statement that it is in. Background threads keep the
// state of their last commit, and 5.7 shows no state of its own for a COMMIT.
const committersQuery = `SELECT t.THREAD_ID, MAX(s.EVENT_ID)
	FROM performance_schema.threads t LEFT JOIN performance_schema.events_statements_current s USING (THREAD_ID)
	WHERE t.TYPE = 'FOREGROUND' AND t.PROCESSLIST_COMMAND NOT IN ('Sleep', 'Daemon') AND (
		t.PROCESSLIST_STATE IN ('waiting for handler commit', 'query end') OR t.PROCESSLIST_STATE LIKE 'Waiting for semi-sync ACK%'
		OR t.PROCESSLIST_STATE IN ('starting', 'init') AND t.PROCESSLIST_INFO LIKE '%commit%')
	GROUP BY t.THREAD_ID`

// committersAreThrough returns a test of whether the sessions that were
// committing at its first call have finished.
func (s *Source) committersAreThrough(ctx context.Context) func() (bool, error) {
	var waitingFor map[string]string
	return func() (bool, error) {
		rows, err := s.pool.Query(ctx, committersQuery)
		if denied(err) || !s.on("performance_schema") {
			return true, s.waitBlindly(ctx)
		}
		committing := map[string]string{}
		for _, row := range rows {
			committing[row[0]] = "statement " + row[1]
		}
		if waitingFor == nil {
			waitingFor = committing
		}
		maps.DeleteFunc(waitingFor, func(thread, statement string) bool { return committing[thread] != statement })
		return len(waitingFor) == 0, err
	}
}

// waitBlindly outwaits an ordinary commit. One that waits for a replica has no bound.
func (s *Source) waitBlindly(ctx context.Context) error {
	const remedy = "turn on GTIDs, or turn on performance_schema and grant SELECT on it"
	if s.on("rpl_semi_sync_master_enabled") || s.on("rpl_semi_sync_source_enabled") {
		return fmt.Errorf("under semi-synchronous replication the copy must see which transactions are committing: %s", remedy)
	}
	s.blindNotice.Do(func() {
		s.cfg.Log.Warn("cannot see which transactions are committing, so the copy allows them one second to finish", "fix", remedy)
	})
	return cdc.Sleep(ctx, time.Second)
}

// AwaitCapacity implements cdc.Database.
func (s *Source) AwaitCapacity(ctx context.Context) error {
	if s.cfg.BusyThreads == 0 {
		return nil
	}
	return s.await(ctx, 250*time.Millisecond, "the source is busy, so the copy waits until Threads_running falls to scan.snapshot.max-threads-running", func() (bool, error) {
		rows, err := s.pool.Query(ctx, "SHOW GLOBAL STATUS LIKE 'Threads_running'")
		if err != nil {
			return false, err
		}
		running, err := strconv.Atoi(rows[0][1])
		return running <= s.cfg.BusyThreads, err
	})
}

// await polls until done, and says so now and then if that takes long.
func (s *Source) await(ctx context.Context, pause time.Duration, notice string, done func() (bool, error)) error {
	for nextNotice := time.Now().Add(time.Second); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if time.Now().After(nextNotice) {
			s.cfg.Log.Info(notice, "server", s.cfg.Address)
			nextNotice = time.Now().Add(time.Minute)
		}
		if err := cdc.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
