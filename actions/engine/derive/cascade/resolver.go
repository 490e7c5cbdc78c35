package cascade

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"lakesync/cdc"
	"lakesync/lakehouse/batches"
)

// eventBytes is the memory that an event takes.
const eventBytes = 200

// Resolver adds the cascades to the changes of one log.
//
// Reading a stored row costs about as much as reading all its neighbours, so the Resolver gathers
// many parent changes before it looks for their children. Meanwhile it holds back the logged changes
// of the child tables, since a cascade does not reach a row that comes after it.
type Resolver struct {
	client Client
	// budget is the memory for what it holds back, and again for the rows that it finds.
	budget int64

	events []event
	logged backlog
	bytes  int64
	// latest is the highest sequence number among those.
	latest int64
	// failure is kept, since the client may have got a part of what a failed Flush had for it.
	failure error
}

// NewResolver returns a resolver that takes about so much memory.
func NewResolver(client Client, memory int64) *Resolver {
	return &Resolver{client: client, budget: memory / 2, logged: backlog{}}
}

// AddParents takes the parent changes of a batch, before Hold gets that batch's other changes.
func (r *Resolver) AddParents(parents []cdc.ParentChanges) {
	for _, p := range parents {
		r.events = append(r.events, eventsOf(p)...)
		r.bytes += eventBytes * int64(len(p.Deleted))
		r.latest = max(r.latest, p.Sequence[len(p.Sequence)-1])
	}
}

// Hold reports whether the resolver keeps some logged changes until Flush. Otherwise the caller applies them.
// The caller may always apply those of a table that has no Rows, unless it has earlier ones held.
func (r *Resolver) Hold(changes cdc.Changes) bool {
	if len(r.events) == 0 || len(changes.Sequence) == 0 {
		return false
	}
	r.logged[changes.Table] = append(r.logged[changes.Table], newHeld(changes))
	r.bytes += batches.Size(changes.Rows)
	r.latest = max(r.latest, changes.Sequence[len(changes.Sequence)-1])
	return true
}

// IsFull reports whether FlushIfFull would read stored rows.
func (r *Resolver) IsFull() bool { return r.bytes > r.budget }

// FlushIfFull is Flush once the resolver's memory is full. It may be called between any two batches, also within a transaction.
func (r *Resolver) FlushIfFull(ctx context.Context) error {
	if !r.IsFull() {
		return r.failure
	}
	return r.flushBefore(ctx, r.latest-staleWithin)
}

// Flush gives the client all that was held back, with the cascades. It is for a transaction's end, and has to precede
// a commit, the events of a batch, and anything else that changes what the client's Tables would say.
func (r *Resolver) Flush(ctx context.Context) error { return r.flushBefore(ctx, math.MaxInt64) }

// flushBefore resolves the events up to a sequence number, and goes on holding what follows the next.
func (r *Resolver) flushBefore(ctx context.Context, sequence int64) error {
	if r.failure != nil || len(r.events) == 0 {
		return r.failure
	}
	slices.SortStableFunc(r.events, func(a, b event) int { return cmp.Compare(a.sequence, b.sequence) })
	count, _ := slices.BinarySearchFunc(r.events, sequence, func(e event, sequence int64) int { return cmp.Compare(e.sequence, sequence) })
	events, held := r.events[:count], int64(math.MaxInt64)
	r.events, r.bytes = slices.Clone(r.events[count:]), 0
	if len(r.events) > 0 {
		held = r.events[0].sequence
	}
	r.failure = r.resolve(ctx, events)
	if r.failure == nil {
		r.failure = r.newStep().release(ctx, held, nil)
	}
	return r.failure
}

// resolve takes as many events at a time as fit in memory with their children.
func (r *Resolver) resolve(ctx context.Context, events []event) error {
	for count := len(events); len(events) > 0; {
		count = min(count, len(events))
		s := r.newStep()
		err := s.resolve(ctx, events[:count])
		switch {
		case errors.Is(err, errOverBudget) && count > 1:
			count = max(count/4, 1)
			continue
		case errors.Is(err, errOverBudget):
			err = r.resolveInPages(ctx, events[0])
		}
		if err != nil {
			return err
		}
		events = events[count:]
		if s.search.budget > r.budget/2 {
			count *= 2
		}
	}
	return nil
}

// resolveInPages is for an event whose descendants do not fit in memory. No logged change
// falls between them, so each page of its children can go to the client before the next is read.
func (r *Resolver) resolveInPages(ctx context.Context, e event) error {
	s := r.newStep()
	if err := s.release(ctx, e.sequence, nil); err != nil {
		return err
	}
	for _, p := range e.paths(s.graph, nil) {
		for more := true; more; {
			var children []event
			var err error
			children, more, err = r.newStep().resolvePage(ctx, e, p.ForeignKey)
			if err != nil {
				return err
			}
			if err := r.resolve(ctx, children); err != nil {
				return err
			}
		}
	}
	return nil
}
