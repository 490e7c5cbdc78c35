package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"lakesync/cdc"
	"lakesync/schema"
)

// topic implements cdc.Stream.
type topic struct {
	share *assignment
	// first is before the oldest record, as of when the assignment was opened.
	first   position
	end     atomic.Pointer[endOffsets]
	history epochHistory
	// announced has the cdc.Found of each table that the log has met, by name.
	announced sync.Map
}

// endOffsets is where a topic ended at some time.
type endOffsets struct {
	position
	time time.Time
}

func (t *topic) Address() string { return t.first.Topic }

func (t *topic) Describe(_ context.Context, names []schema.Name) (found []cdc.Found, _ error) {
	for _, name := range names {
		if f, met := t.announced.Load(name); met {
			found = append(found, f.(cdc.Found))
		}
	}
	return found, nil
}

func (t *topic) RestoreTable(name schema.Name, stored json.RawMessage) (cdc.Table, error) {
	var d definition
	if err := json.Unmarshal(stored, &d); err != nil {
		return nil, fmt.Errorf("read the stored definition of %s: %w", name, err)
	}
	return t.share.newTable(name, d)
}

func (t *topic) ResetDefinition(known cdc.Table) cdc.Table {
	fresh := *known.(*table)
	fresh.definition.Provisional, fresh.definition.MayBeMixed, fresh.definition.Dropped = true, false, nil
	return &fresh
}

func (t *topic) RestorePosition(stored json.RawMessage) (cdc.Position, error) {
	return cdc.DecodePosition[position](stored)
}

func (t *topic) Earliest() (cdc.Position, bool) {
	first := t.first
	first.Partial = slices.Max(first.Offsets) > 0
	return first, !first.Partial
}

func (t *topic) Earlier(a, b cdc.Position) cdc.Position { return a.(position).earlier(b.(position)) }

func (t *topic) Later(a, b cdc.Position) cdc.Position { return a.(position).later(b.(position)) }

// Now is the end that was seen last, so that thousands of topics cost one request.
func (t *topic) Now(context.Context) (cdc.Position, error) { return t.end.Load().position, nil }

func (t *topic) End(ctx context.Context) (cdc.Position, error) {
	if err := t.share.lookAtEnds(ctx, []*topic{t}); err != nil {
		return nil, err
	}
	return t.Now(ctx)
}

func (t *topic) CheckPositions(ctx context.Context, saved []cdc.Position) error {
	if t.share.SkipLost {
		return nil
	}
	for _, stored := range saved {
		_, loss, err := t.salvage(ctx, stored.(position))
		if err != nil {
			return err
		} else if loss != "" {
			return fmt.Errorf("%w: %s", cdc.ErrPositionLost, loss)
		}
	}
	return nil
}

func (t *topic) NearestAvailable(ctx context.Context, saved cdc.Position) (cdc.Position, bool, error) {
	p, loss, err := t.salvage(ctx, saved.(position))
	return p, loss != "", err
}

// salvage returns the nearest position from which the topic leads on, and what is lost if that is not the given one.
func (t *topic) salvage(ctx context.Context, p position) (_ position, loss string, err error) {
	earliest, _ := t.Earliest()
	if p.ID != t.first.ID {
		return earliest.(position), fmt.Sprintf("the topic %s has been deleted and made again, or this is another cluster", t.Address()), nil
	}
	forks, err := t.forks(ctx, p)
	if err != nil {
		return p, "", err
	}
	for _, partition := range slices.Sorted(maps.Keys(forks)) {
		loss = fmt.Sprintf("%s, partition %d has lost records before offset %d, as in an unclean leader election, and may have others in their place",
			t.Address(), partition, p.Offsets[partition])
		p = p.movedTo(int(partition), forks[partition])
	}
	// The committed end may be behind an offset that a startup mode gave.
	if !t.end.Load().Covers(p) {
		written, err := t.share.listed(ctx, t.share.admin.ListEndOffsets, map[string]position{t.Address(): t.first})
		if err != nil {
			return p, "", err
		}
		if end := written[t.Address()]; !end.Covers(p) {
			loss, p = fmt.Sprintf("the position is %s, and the topic ends at %s", p, end), p.earlier(end)
		}
	}
	for partition, oldest := range t.first.Offsets {
		if p.offset(partition) < oldest {
			loss = cmp.Or(loss, fmt.Sprintf("Kafka no longer has offset %d of %s, partition %d", p.offset(partition), t.Address(), partition))
		}
	}
	if loss != "" {
		p = p.later(earliest.(position))
	}
	return p, loss, nil
}

func (t *topic) OpenLog(ctx context.Context, from cdc.Position, boundaryEvery int64) (cdc.Log, error) {
	return t.newLog(ctx, t.share.reader, from.(position).later(t.first), boundaryEvery), nil
}

func (t *topic) OpenSideLog(ctx context.Context, from cdc.Position) (cdc.Log, error) {
	if err := t.CheckPositions(ctx, []cdc.Position{from}); err != nil {
		return nil, err
	}
	from, _, err := t.NearestAvailable(ctx, from)
	if err != nil {
		return nil, err
	}
	own, err := t.share.newReader(ctx)
	if err != nil {
		return nil, err
	}
	l := t.newLog(ctx, own, from.(position).later(t.first), 0)
	l.side = true
	return l, nil
}

func (t *topic) Health() cdc.Health { return cdc.Health{} }

func (t *topic) NulledValues() map[string]int64 { return nil }

// Close leaves the connections to the assignment.
func (t *topic) Close() {}
