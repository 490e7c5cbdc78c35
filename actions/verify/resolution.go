package verify

import (
	"context"
	"maps"
	"slices"

	"lakesync/actions/engine/derive/cascade"
	"lakesync/actions/engine/observe"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// resolution adds the cascades to one source's log, as the sync will. It is the client of its own resolver.
//
// It costs nothing until the first parent change. It then begins: it forks the targets of its members, and
// has the log read again from their positions, so that the forks get the changes which the routes have had already.
// A nil resolution has no members.
type resolution struct {
	comparison *comparison
	members    map[schema.Name]*member

	// resolver is nil until it has begun.
	resolver *cascade.Resolver
	forks    map[*observe.Snapshot]*lakehouse.Branch

	// routes and visit are those of the reading under way.
	routes map[schema.Name]*route
	visit  func(*route, logged) error
}

// member is a source table with foreign keys. Its Position and Definition are those of its fork.
type member struct {
	observe.Route
	snapshot *observe.Snapshot
	// route is nil for a table that serves only as an ancestor.
	route *route
	// delivered is where the route stood when the resolution began.
	delivered cdc.Position
	// held has the sequence numbers of its logged changes in the resolver.
	held []int64

	rejecting, doubted bool
	// redefined means that it has other foreign keys than those that tell which of its fields are fixed.
	redefined bool
}

// resolutions has one for each source.
type resolutions map[cdc.Source]*resolution

func (c *comparison) newResolutions(ancestors lineage, tables []*table) resolutions {
	bySource := map[cdc.Source][]*route{}
	for _, t := range tables {
		for _, f := range t.routes {
			bySource[f.Source] = append(bySource[f.Source], f)
		}
	}
	all := resolutions{}
	for source, routes := range bySource {
		all[source] = c.newResolution(ancestors, source, routes)
	}
	return all
}

func (all resolutions) close() {
	for _, r := range all {
		r.close()
	}
}

func (c *comparison) newResolution(ancestors lineage, source cdc.Source, routes []*route) *resolution {
	r := &resolution{comparison: c, members: map[schema.Name]*member{}, forks: map[*observe.Snapshot]*lakehouse.Branch{}}
	for _, f := range routes {
		for _, key := range f.ForeignKeys {
			snapshot, stored := ancestors.find(c.Naming, source, key.Child)
			if stored != nil && r.members[key.Child] == nil {
				r.members[key.Child] = &member{Route: *stored, snapshot: snapshot}
			}
		}
	}
	for _, f := range routes {
		if m := r.members[f.Name]; m != nil {
			m.route = f
		}
	}
	return r
}

// close leaves it without members.
func (r *resolution) close() {
	for _, fork := range r.forks {
		fork.CloseFork()
	}
	r.members, r.resolver, r.forks = nil, nil, nil
}

func (r *resolution) has(table schema.Name) bool { return r != nil && r.members[table] != nil }

func (r *resolution) hasBegun() bool { return r != nil && r.resolver != nil }

func (r *resolution) mayBegin() bool { return r != nil && r.resolver == nil && len(r.members) > 0 }

// resolves reports whether a table's changes go through the resolver.
func (r *resolution) resolves(table schema.Name) bool { return r.hasBegun() && r.has(table) }

// repeats reports whether a stretch of the log is read again only for the fork of a route.
func (r *resolution) repeats(route schema.Name, end cdc.Position) bool {
	return r.resolves(route) && r.members[route].delivered.Covers(end)
}

func (r *resolution) begin(ctx context.Context) (err error) {
	c := r.comparison
	r.resolver = cascade.NewResolver(r, c.BufferBytes/4/int64(len(c.low)))
	// The log may not lead on from the position of a table that has failed.
	for _, t := range c.tables {
		if t.failure() != nil {
			maps.DeleteFunc(r.members, func(_ schema.Name, m *member) bool { return m.Target == t.check.Target })
		}
	}
	for _, m := range r.members {
		if m.route != nil {
			m.delivered = m.route.at
		}
		if m.Projection.MayReject() {
			m.rejecting, err = c.observer.HasDeadLetters(ctx, m.Target)
		}
		if err != nil {
			return err
		}
		if r.forks[m.snapshot] != nil {
			continue
		}
		fork, err := m.snapshot.Table.Fork()
		if err != nil {
			return err
		}
		r.forks[m.snapshot] = fork
	}
	return nil
}

// start returns a position, or an earlier one that a fork needs.
func (r *resolution) start(from cdc.Position) cdc.Position {
	if !r.hasBegun() {
		return from
	}
	for _, m := range r.members {
		if from.Covers(m.Position) {
			from = m.Position
		}
	}
	return from
}

// follow starts a reading, whose log follows the routes already.
func (r *resolution) follow(log cdc.Log, routes map[schema.Name]*route, visit func(*route, logged) error) {
	if !r.hasBegun() {
		return
	}
	r.routes, r.visit = routes, visit
	for _, m := range r.members {
		log.Follow(m.Definition, m.Position, interestOf(&m.Route))
	}
}

// take passes on the members' changes in a batch, now or with their cascades.
func (r *resolution) take(ctx context.Context, parents []cdc.ParentChanges, decoded []cdc.Changes) error {
	if !r.hasBegun() {
		return nil
	}
	r.resolver.AddParents(parents)
	for _, changes := range decoded {
		m := r.members[changes.Table]
		if m == nil || len(changes.Ops) == 0 {
			continue
		}
		if r.resolver.Hold(changes) {
			m.held = append(m.held, changes.Sequence...)
			continue
		}
		if err := r.Apply(ctx, changes, false); err != nil {
			return err
		}
	}
	return r.resolver.FlushIfFull(ctx)
}

// reach brings the forks and their routes to the end of a batch, and then takes its events.
func (r *resolution) reach(ctx context.Context, batch *cdc.Batch, log cdc.Log) error {
	if !r.hasBegun() {
		return nil
	}
	if err := r.resolver.Flush(ctx); err != nil {
		return err
	}
	for _, m := range r.members {
		m.held = nil
		if batch.End.Covers(m.Position) {
			m.Position = batch.End
		}
	}
	for _, e := range batch.Events {
		m := r.members[e.Table]
		if m == nil {
			continue
		} else if !keepsRows(e, m.Table) {
			delete(r.members, e.Table)
			continue
		}
		m.redefined = m.redefined || !m.SameForeignKeys(e.Next.Schema())
		m.Definition, m.doubted = e.Next, m.doubted || e.CascadesMissed
		log.Follow(m.Definition, m.Position, interestOf(&m.Route))
	}
	return nil
}

// Tables implements cascade.Client.
func (r *resolution) Tables() (tables []*cascade.Table) {
	for _, m := range r.members {
		definition := m.Definition.Schema()
		if len(definition.ForeignKeys) == 0 {
			continue
		}
		table := &cascade.Table{Table: m.Definition, Since: m.Position, LastCascade: m.LastCascade, Partial: m.Partial, Rejecting: m.rejecting}
		// Rows that the source has deleted would be taken for children.
		if !m.doubted && !r.comparison.KeepsDeleted(m.snapshot.Layout) {
			table.Rows = cascade.Stored{Table: definition, Branch: r.forks[m.snapshot], Projection: m.Projection}.Rows()
		}
		tables = append(tables, table)
	}
	return tables
}

// Apply implements cascade.Client.
func (r *resolution) Apply(ctx context.Context, changes cdc.Changes, cascaded bool) error {
	m := r.members[changes.Table]
	projected, err := m.Projection.Apply(changes.Rows, changes.Times, changes.Old())
	if err != nil {
		m.doubted = true
		if m.route != nil {
			m.route.table.fail(err)
		}
		return nil
	}
	m.rejecting = m.rejecting || len(projected.Rejects) > 0
	unlogged := m.release(changes.Sequence, cascaded)
	l := admit(changes, projected, m.snapshot.Layout, unlogged)
	if l.columns == nil {
		return nil
	}
	if f := r.routes[m.Name]; f != nil {
		first := slices.IndexFunc(l.commits, func(commit cdc.Position) bool { return !m.delivered.Covers(commit) })
		if first >= 0 {
			f.table.fail(f.deliverNew(l.from(first), r.visit))
		}
	}
	if m.doubted {
		return nil
	}
	r.forks[m.snapshot].Apply(l.columns, l.deleted, nil)
	return r.relieveMemory(ctx)
}

// release marks the cascaded among the next changes, which bear the sequence numbers of their parents' changes.
func (m *member) release(sequences []int64, cascaded bool) (unlogged []bool) {
	for _, sequence := range sequences {
		for len(m.held) > 0 && m.held[0] < sequence {
			m.held = m.held[1:]
		}
		if cascaded {
			unlogged = append(unlogged, len(m.held) == 0 || m.held[0] != sequence)
		}
	}
	return unlogged
}

func (r *resolution) relieveMemory(ctx context.Context) error {
	var total int64
	var largest *lakehouse.Branch
	for _, fork := range r.forks {
		total += fork.Buffered()
		if largest == nil || fork.Buffered() > largest.Buffered() {
			largest = fork
		}
	}
	if c := r.comparison; total <= c.BufferBytes/4/int64(len(c.low)) {
		return nil
	}
	return largest.Flush(ctx)
}

// Suspect implements cascade.Client.
func (r *resolution) Suspect(table schema.Name, doubt cascade.Doubt, _ cdc.Position) error {
	m := r.members[table]
	m.doubted = true
	if m.redefined {
		doubt = cascade.AnyColumn
	}
	if m.route != nil {
		m.route.doubt = max(m.route.doubt, doubt)
	}
	return nil
}
