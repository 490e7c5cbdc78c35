package cascade

import (
	"context"
	"errors"
	"maps"
	"slices"

	"lakesync/cdc"
	"lakesync/schema"
)

// step resolves some events against the tables as they are when it begins.
type step struct {
	client Client
	logged backlog
	graph  graph
	nodes  map[schema.Name]*node
	search *search
}

func (r *Resolver) newStep() *step {
	s := &step{client: r.client, logged: r.logged, search: newSearch(r.budget)}
	s.graph, s.nodes = newGraph(r.client.Tables())
	return s
}

// resolve replays the events until it has found all the rows that they reach, which takes one round of look-ups
// for each generation of children. It has given the client nothing if it fails with errOverBudget.
func (s *step) resolve(ctx context.Context, events []event) error {
	for {
		r := newReplay(s.graph, s.search, s.logged)
		for _, e := range events {
			r.run(e)
			if s.search.budget < 0 && len(events) > 1 {
				return errOverBudget
			}
		}
		if s.search.err != nil {
			return s.search.err
		}
		if len(s.search.wanted) == 0 {
			return s.deliver(ctx, r, events[len(events)-1].sequence)
		}
		if err := s.search.fetch(ctx, nil); err != nil {
			return err
		}
	}
}

// resolvePage changes some of the children that an event has by one foreign key, and returns their own events.
func (s *step) resolvePage(ctx context.Context, e event, key schema.ForeignKey) (children []event, more bool, err error) {
	paths := e.paths(s.graph, nil)
	p := paths[slices.IndexFunc(paths, func(p path) bool { return p.id == idOf(key) })]
	newReplay(s.graph, s.search, s.logged).follow(e, p) // which notes what it wants
	// A row that an update leaves as it is would be on every page.
	assignments := e.assignments(p)
	err = s.search.fetch(ctx, func(child row) bool {
		_, changed := child.with(assignments)
		return p.deletes() || changed != nil
	})
	more = errors.Is(err, errOverBudget)
	if err != nil && !more {
		return nil, false, err
	}
	r := newReplay(s.graph, s.search, s.logged)
	r.descend = func(child event) { children = append(children, child) }
	r.follow(e, p)
	if s.search.err != nil {
		return nil, false, s.search.err
	}
	return children, more, s.deliver(ctx, r, e.sequence)
}

// deliver gives the client the outcome of a replay, and the logged changes up to its last event.
func (s *step) deliver(ctx context.Context, r *replay, sequence int64) error {
	cascaded := map[*node][]change{}
	for n, t := range r.tables {
		if r.doubts[n].doubt == AnyColumn { // the server may have made other changes than these
			r.discard(n, AnyColumn)
			continue
		}
		changes, err := t.generate(ctx)
		if errors.Is(err, cdc.ErrCannotGenerate) {
			r.discard(n, ReferencesChanged)
			continue
		} else if err != nil {
			return &cdc.TableError{Table: n.schema.Name, Err: err}
		}
		cascaded[n] = changes
		s.logged.drop(n, t.stale)
	}
	for n, suspected := range r.doubts {
		if err := s.client.Suspect(n.schema.Name, suspected.doubt, suspected.commit); err != nil {
			return err
		}
	}
	return s.release(ctx, sequence, cascaded)
}

// release gives the client the logged changes up to a sequence number, and the cascaded ones among them.
func (s *step) release(ctx context.Context, sequence int64, cascaded map[*node][]change) error {
	for _, name := range slices.SortedFunc(maps.Keys(s.nodes), schema.Name.Compare) {
		n := s.nodes[name]
		for changes := range s.logged.release(n.schema, sequence, cascaded[n]) {
			if err := s.client.Apply(ctx, changes, len(cascaded[n]) > 0); err != nil {
				return err
			}
		}
	}
	return s.releaseUnreached(ctx)
}

// releaseUnreached gives the client all logged changes of the tables that no cascade can reach.
// The log also numbers the changes of a table whose constraints have no parent, or do not hold yet.
func (s *step) releaseUnreached(ctx context.Context) error {
	for _, table := range slices.SortedFunc(maps.Keys(s.logged), schema.Name.Compare) {
		batches := s.logged[table]
		if s.nodes[table] != nil {
			continue
		}
		delete(s.logged, table)
		for _, h := range batches {
			if err := s.client.Apply(ctx, h.Changes, false); err != nil {
				return err
			}
		}
	}
	return nil
}
