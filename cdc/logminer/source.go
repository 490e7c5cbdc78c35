package logminer

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"
	"time"

	"lakesync/cdc"
)

// Source is one database.
type Source struct {
	*Dialect
	cdc.Nulled // stays empty
	cfg        Config
	// root is for the log, and local for the tables and their transactions, which may be in a container. wary is local for rows with LOBs.
	root, local, wary *sql.DB
	identity          string
	// datesHaveTime is the answer to Dialect.timedDates.
	datesHaveTime bool
	spill         cdc.Spill
	// listed is the catalog as Tables last saw it.
	listed catalog
	health atomic.Pointer[cdc.Health]
}

var (
	_ cdc.Database = (*Source)(nil)
	_ cdc.Copyable = (*table)(nil)
)

// Open connects to a database and checks that it can be synced.
func Open(ctx context.Context, cfg Config) (_ *Source, err error) {
	s := &Source{Dialect: cfg.Dialect, cfg: cfg, spill: cdc.Spill{Scratch: cfg.Scratch}}
	s.health.Store(&cdc.Health{})
	if s.root, err = openPool(cfg, "", ""); err != nil {
		return nil, err
	}
	s.local, _ = openPool(cfg, cfg.Container, "") // as the first has succeeded
	s.wary, _ = openPool(cfg, cfg.Container, s.fewRows)
	err = s.preflight(ctx)
	if err == nil && s.timedDates != "" {
		err = s.row(ctx, s.root, s.timedDates, nil, &s.datesHaveTime)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Address implements cdc.Source.
func (s *Source) Address() string {
	if s.cfg.Container != "" {
		return s.cfg.URL.Host + "/" + s.cfg.Container
	}
	return s.cfg.URL.Host + s.cfg.URL.Path
}

// Health implements cdc.Source.
func (s *Source) Health() cdc.Health {
	health := *s.health.Load()
	health.SpillBytes = s.spill.Bytes()
	return health
}

// Close implements cdc.Source.
func (s *Source) Close() { _, _, _ = s.root.Close(), s.local.Close(), s.wary.Close() } // nothing was written

// moment is the server's SCN at some time.
type moment struct {
	scn  scn
	time time.Time
	// offset is that of the server's zone, in which it logs times.
	offset time.Duration
}

// moment also notices if a new connection has led to another database.
func (s *Source) moment(ctx context.Context) (moment, error) {
	var identity, clock string
	m := moment{time: time.Now()}
	if err := s.row(ctx, s.root, s.now, nil, &identity, &m.scn, &clock); err != nil {
		return m, err
	}
	if s.cfg.Container != "" {
		identity += "/" + s.cfg.Container
	}
	if s.identity == "" {
		s.identity = identity
	} else if identity != s.identity {
		return m, fmt.Errorf("%w: %s has become the database %s, and was %s", cdc.ErrOtherSource, s.Address(), identity, s.identity)
	}
	local, err := parseTime(clock)
	m.offset = local.Sub(m.time).Round(15 * time.Minute)
	return m, err
}

// Now implements cdc.Source.
func (s *Source) Now(ctx context.Context) (cdc.Position, error) {
	c, err := s.takeCensus(ctx)
	if err != nil {
		return nil, err
	}
	return c.position, nil
}

// End implements cdc.Source.
func (s *Source) End(ctx context.Context) (cdc.Position, error) {
	now, err := s.moment(ctx)
	return position{Database: s.identity, SCN: now.scn}, err
}

// CheckPositions implements cdc.Source.
func (s *Source) CheckPositions(ctx context.Context, saved []cdc.Position) error {
	now, err := s.moment(ctx)
	for _, p := range saved {
		switch p := p.(position); {
		case err != nil:
		case p.Database != s.identity:
			err = fmt.Errorf("%w: the position belongs to the database %s, and %s is %s: another database, or one that was restored or has failed over",
				cdc.ErrOtherSource, p.Database, s.Address(), s.identity)
		case p.SCN > now.scn:
			err = fmt.Errorf("%w: the position is at %s, and %s only at %d", cdc.ErrPositionLost, p, s.Address(), now.scn)
		}
	}
	return err
}

// AwaitVisible implements cdc.Database. A query sees all up to the SCN at which it begins.
func (s *Source) AwaitVisible(context.Context, cdc.Position) error { return nil }

// AwaitCapacity implements cdc.Database.
func (s *Source) AwaitCapacity(context.Context) error { return nil }

// CheckZone implements cdc.Database. The zone is each session's own affair.
func (s *Source) CheckZone(context.Context, *time.Location) error { return nil }
