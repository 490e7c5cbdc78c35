package logminer

import (
	"time"

	"golang.org/x/time/rate"
)

const (
	// longTransaction is when an open one begins to endanger a restart, which needs the log since.
	longTransaction = time.Hour
	// nearlyFull is the share of the archives' room that is worth a warning.
	nearlyFull = 0.9
	// longSilence is how long the end of the log may stay unwritten without one.
	longSilence = time.Minute
)

// watch is what the miner knows of time, and of the dangers to it.
type watch struct {
	// awaited is the earliest look at the server that the log has not reached, and time the latest that it has.
	awaited moment
	time    time.Time
	offset  time.Duration

	measured                                            time.Time
	ofTransaction, ofArchives, ofStillness, ofFlashback rate.Sometimes
}

func (w *watch) timeOf(r *record) time.Time {
	local, err := parseTime(r.time)
	if err != nil {
		return w.time
	}
	return local.Add(-w.offset)
}

func (w *watch) passed(mined scn) {
	if w.awaited.scn != 0 && w.awaited.scn <= mined {
		if w.awaited.time.After(w.time) {
			w.time = w.awaited.time
		}
		w.awaited.scn = 0
	}
}

// observe looks at the server before a window.
func (m *miner) observe() error {
	now, err := m.source.moment(m.ctx)
	if err != nil {
		return err
	}
	m.offset = now.offset
	if m.awaited.scn == 0 {
		m.awaited = now
	}
	if !m.isMain {
		return nil
	}
	health := *m.source.health.Load()
	if time.Since(m.measured) > time.Minute {
		var used, limit float64
		if err := m.source.row(m.ctx, m.source.root, m.source.archiveUse, nil, nullable(&used), nullable(&limit)); err != nil {
			return err
		}
		m.measured, health.ArchiveUse = now.time, 0
		if limit > 0 {
			health.ArchiveUse = used / limit
		}
	}
	if health.ArchiveUse >= nearlyFull {
		m.warn(&m.ofArchives, "the room for archived logs is nearly used up; "+m.source.archiveRisk, "percent", int(100*health.ArchiveUse))
	}
	health.OldestOpen = time.Time{}
	if xid, oldest := m.open.oldest(); xid != "" {
		// While the log is behind, the transaction may have ended long ago.
		health.OldestOpen = oldest.began
		if m.isCurrent && time.Since(oldest.began) > longTransaction {
			m.warn(&m.ofTransaction, "a transaction has long been open, and each LogMiner query reads the log since it began; commit or roll back that transaction", "xid", xid, "scn", oldest.first, "since", oldest.began)
		}
	}
	if m.isCurrent && time.Since(m.awaited.time) > longSilence && m.awaited.scn > m.mined {
		m.warn(&m.ofStillness, "the server has not written its log up to its current SCN, so the latest changes cannot be read yet; run ALTER SYSTEM ARCHIVE LOG CURRENT", "scn", m.awaited.scn, "written", m.mined)
	}
	m.source.health.Store(&health)
	return nil
}

func (m *miner) warn(pace *rate.Sometimes, text string, details ...any) {
	pace.Interval = time.Hour
	pace.Do(func() { m.source.cfg.Log.Warn(text, append(details, "server", m.source.Address())...) })
}
