package route

import (
	"context"
	"fmt"
	"slices"
	"time"

	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/state"
	"lakesync/cdc"
	"lakesync/cdc/logreader"
	"lakesync/schema"
)

// Source is one log, with the routes of its tables.
type Source struct {
	Conn   cdc.Source
	Cursor *logreader.Cursor
	// Log is nil until it is opened.
	Log cdc.Log

	// Its capabilities. Each is Conn, or nil.
	Database cdc.Database
	Stream   cdc.Stream
	Slot     cdc.ReplicationSlot

	address string
	routes  []*Route
	byName  map[schema.Name]*Route
}

// NewSource returns one without routes, whose cursor stands at the present end of its log.
func NewSource(ctx context.Context, conn cdc.Source) (s *Source, err error) {
	s = &Source{Conn: conn, address: conn.Address(), byName: map[schema.Name]*Route{}}
	s.Database, _ = conn.(cdc.Database)
	s.Stream, _ = conn.(cdc.Stream)
	s.Slot, _ = conn.(cdc.ReplicationSlot)
	s.Cursor, err = logreader.NewCursor(ctx, conn)
	return s, err
}

// Address is as in cdc.Source.
func (s *Source) Address() string { return s.address }

// CanCopy reports whether the source has tables to read. Otherwise only its log has their rows.
func (s *Source) CanCopy() bool { return s.Database != nil }

// Route returns that of a table, or nil.
func (s *Source) Route(name schema.Name) *Route { return s.byName[name] }

// Routes returns all, detached ones included.
func (s *Source) Routes() []*Route { return slices.Clone(s.routes) }

// Live returns the routes that are not detached.
func (s *Source) Live() []*Route { return where(s.routes, (*Route).IsLive) }

func where(routes []*Route, match func(*Route) bool) []*Route {
	return slices.DeleteFunc(slices.Clone(routes), func(r *Route) bool { return !match(r) })
}

// register gives a route its table's name, in place of any other.
func (s *Source) register(r *Route) {
	if other := s.byName[r.Name()]; other != nil {
		s.unregister(other)
	}
	s.byName[r.Name()] = r
	s.routes = append(s.routes, r)
}

func (s *Source) unregister(r *Route) {
	if s.byName[r.Name()] == r {
		delete(s.byName, r.Name())
		s.routes = slices.DeleteFunc(s.routes, func(other *Route) bool { return other == r })
	}
}

// EnsurePublished has a replication slot, if the source has one, log some tables. It fails if the attempt's positions are from before that.
func (s *Source) EnsurePublished(ctx context.Context, names []schema.Name) error {
	if s.Slot == nil {
		return nil
	}
	changed, err := s.Slot.EnsurePublished(ctx, names)
	if err == nil && changed {
		return retry.ErrNewlyPublished
	}
	return err
}

// SeekEarliest has a database's log begin at the earliest position that a route needs.
func (s *Source) SeekEarliest(ctx context.Context) error {
	var saved []cdc.Position
	var needs []plan.Needed
	for _, r := range s.Live() {
		saved = append(saved, r.position)
		needs = append(needs, plan.Needed{Label: r.label, Position: r.position})
	}
	if err := s.Conn.CheckPositions(ctx, saved); err != nil {
		return err
	}
	start, err := plan.LogStart(s.Cursor.Applied(), needs)
	s.Cursor.Seek(start)
	return err
}

// CaughtUp is logreader.Cursor.CaughtUp, for the values that have come early to any of its routes.
func (s *Source) CaughtUp(ctx context.Context) (bool, error) {
	return s.Cursor.CaughtUp(ctx, func() bool {
		return slices.ContainsFunc(s.routes, func(r *Route) bool { return r.ahead != nil && !s.Cursor.Passed(r.ahead) })
	})
}

// A route whose position the log has not reached cannot be committed, whatever changes it gets meanwhile. That passes
// as the log catches up. If the log ends without having led there, the target would stay as it is for ever while the job seems to run.

// arrival is where the log has to have reached a route's position.
type arrival struct {
	position cdc.Position
	// by is where the log ended at some time after the position was taken.
	by cdc.Position
}

func (s *Source) awaited() []*Route {
	return where(s.routes, func(r *Route) bool { return s.CanCopy() && r.IsLive() && !s.Cursor.Passed(r.position) })
}

// CheckArrivals fails for a route whose position the log has gone past without reaching it.
func (s *Source) CheckArrivals(ctx context.Context) (err error) {
	if !s.Cursor.Started() {
		return nil
	}
	var end cdc.Position
	for _, r := range s.awaited() {
		if r.arrival.position == nil || !cdc.Same(r.arrival.position, r.position) {
			if end == nil {
				end, err = s.Conn.End(ctx)
			}
			if err != nil {
				return err
			}
			r.arrival = arrival{r.position, end}
		}
		if s.Cursor.Passed(r.arrival.by) {
			return r.unreached()
		}
	}
	return nil
}

func (r *Route) unreached() error {
	return retry.ForTarget(r.Target.Name, fmt.Errorf("%w: the log of %s was read up to %s without passing %s, the saved position of %s, so its changes cannot be committed",
		cdc.ErrPositionLost, r.Source.Address(), r.Source.Cursor.Applied(), r.position, r.label))
}

// Sources are those of a job.
type Sources []*Source

// CheckAllArrived is for a bounded run that has caught up with a position which it took after every route's.
func (all Sources) CheckAllArrived() error {
	for _, s := range all {
		if awaited := s.awaited(); len(awaited) > 0 {
			return awaited[0].unreached()
		}
	}
	return nil
}

// Conns returns the connection of each.
func (all Sources) Conns() (conns []cdc.Source) {
	for _, s := range all {
		conns = append(conns, s.Conn)
	}
	return conns
}

// At returns the source of an address, or nil.
func (all Sources) At(address string) *Source {
	if i := slices.IndexFunc(all, func(s *Source) bool { return s.Address() == address }); i >= 0 {
		return all[i]
	}
	return nil
}

// Of returns the source of a stored route, or nil. A job of one server may reach it under any address, since a position shows whether it is the same server.
// A dropped shard of a database needs no server of its own: isOwn is then false, and any source can restore it.
func (all Sources) Of(r state.Route, t state.Target) (s *Source, isOwn bool) {
	isDatabase := len(all) > 0 && all[0].CanCopy()
	if isDatabase && len(all) == 1 && t.IsOnOneServer(r.Server) {
		return all[0], true
	}
	s = all.At(r.Server)
	if s == nil && isDatabase && r.Detached {
		return all[0], false
	}
	return s, s != nil
}

// Every reports whether something holds for the cursor of each source.
func (all Sources) Every(holds func(*logreader.Cursor) bool) bool {
	return !slices.ContainsFunc(all, func(s *Source) bool { return !holds(s.Cursor) })
}

// Earliest returns the least time of all cursors, and now at the latest.
func (all Sources) Earliest(now time.Time, timeOf func(*logreader.Cursor) time.Time) time.Time {
	for _, s := range all {
		if at := timeOf(s.Cursor); at.Before(now) {
			now = at
		}
	}
	return now
}
