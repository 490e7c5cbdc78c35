package mongodb

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"lakesync/cdc"
	"lakesync/schema"
)

const (
	// batchBytes and batchEvents limit a page of events, which waits in memory for its documents, and a batch.
	batchBytes, batchEvents = 2 << 20, 8192
	// linger is how long a stretch waits for more transactions.
	linger = 100 * time.Millisecond
	// heartbeat is how often an idle log shows that it is alive.
	heartbeat = time.Second
)

// gatherer reads the stream a stretch at a time. A stream has no commit events, so a transaction is known to be whole only by an event of a later time, or an empty batch.
type gatherer struct {
	source   *Source
	followed map[string]*follower
	stream   *stream
	// pending is the first event of the next stretch, if that has been read.
	pending *event
	// token is that before the pending event.
	token resumeToken
	spool *cdc.Spool

	transactions, boundaryEvery int64
	// time is when the source was at the end of the last stretch.
	time time.Time
	// ahead is the latest time that any table's values have come from.
	ahead clusterTime
}

// open has the stream begin at a boundary, and bring what the followers need.
func (g *gatherer) open(ctx context.Context, at position) error {
	g.stream.close()
	g.stream.at, g.stream.complete, g.stream.withOldDocuments, g.pending, g.token = at, 0, g.needsOldRows(), nil, at.Token
	if g.time.IsZero() {
		g.time = at.Time.clock()
	}
	if err := g.stream.open(ctx); err != nil {
		return err
	}
	return g.peek(ctx)
}

func (g *gatherer) needsOldRows() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(g.followed)), (*follower).needsOldRows)
}

// peek reads an event unless one is pending. It leaves none if the server has none for now.
func (g *gatherer) peek(ctx context.Context) (err error) {
	if g.pending == nil {
		g.token = g.stream.at.Token
		g.pending, err = g.stream.next(ctx)
	}
	return err
}

// gather returns the stretch after a boundary. It may be empty.
func (g *gatherer) gather(ctx context.Context, from position) (*stretch, error) {
	if !g.stream.withOldDocuments && g.needsOldRows() {
		if err := g.open(ctx, from); err != nil {
			return nil, err
		}
	}
	g.spool.Reset()
	s := &gathering{gatherer: g, from: from, began: time.Now(), makers: map[*follower]*rowMaker{}}
	s.out = &stretch{spool: g.spool, end: from, startTime: g.time, earlierTransactions: g.transactions, ahead: map[string]cdc.Position{}, unreadable: map[string]string{}}
	if err := s.read(ctx); err != nil {
		return nil, err
	}
	if err := s.flush(ctx); err != nil {
		return nil, err
	}
	for f, maker := range s.makers {
		if err := maker.report(); err != nil {
			return nil, &cdc.TableError{Table: f.schema.Name, Err: err}
		}
	}
	s.out.endTime, s.out.endTransactions = g.time, g.transactions
	return s.out, nil
}

// gathering is a stretch while it is read.
type gathering struct {
	*gatherer
	from position
	out  *stretch
	// began is when the reading did, and lingersUntil is set by the first event.
	began, lingersUntil time.Time
	// changedAt is the time of the last change to a followed table.
	changedAt clusterTime
	// page has the changes that are not yet in the spool.
	page      []change
	pageBytes int
	// makers look for new fields.
	makers map[*follower]*rowMaker
}

func (s *gathering) read(ctx context.Context) error {
	for end := &s.out.end; ; {
		asked := time.Now()
		if err := s.peek(ctx); err != nil {
			return err
		}
		switch e := s.pending; {
		case e == nil && s.endsAtEmptyBatch(asked):
			return nil
		case e == nil:
		case e.time > max(end.LastEvent, s.from.Time+1) && s.endsBefore(e):
			end.Time, end.Token = e.time-1, s.token
			return nil
		default:
			s.pending = nil
			if err := s.take(ctx, e); err != nil {
				return err
			}
		}
	}
}

// endsAtEmptyBatch reports whether it has ended the stretch. The server was asked at some time.
func (s *gathering) endsAtEmptyBatch(asked time.Time) bool {
	end, complete := &s.out.end, max(s.stream.complete, s.from.Time)
	hasNews := complete > s.from.Time || s.source.inventory.version() != s.from.told
	if complete < end.LastEvent || !hasNews && time.Since(s.began) < heartbeat {
		return false
	}
	end.Time, end.Token = complete, s.stream.at.Token
	if s.source.isSharded {
		asked = complete.clock()
	}
	if asked.After(s.time) {
		s.time = asked
	}
	return true
}

// endsBefore is for the first event of a transaction, before which there is a boundary later than the stretch's start.
func (s *gathering) endsBefore(e *event) bool {
	if f := s.followed[e.collection]; f != nil && s.from.Time < f.since && f.since < e.time {
		return true // or its new fields would have to be told before its own position
	}
	isFull := s.spool.Len() > 0 || s.boundaryEvery > 0 && s.transactions%s.boundaryEvery == 0
	// The engine can commit the earlier changes before a replacement only if they are in a batch of their own.
	return s.out.events != nil || s.out.renames != nil || s.changedAt > 0 && (isFull || e.replaces()) ||
		!s.lingersUntil.IsZero() && time.Now().After(s.lingersUntil)
}

func (s *gathering) take(ctx context.Context, e *event) error {
	if e.time <= s.from.Time { // a cursor may begin with those at the boundary
		return nil
	}
	if s.lingersUntil.IsZero() {
		s.lingersUntil = time.Now().Add(linger)
	}
	s.out.end.LastEvent = e.time
	if at := time.UnixMilli(e.wallTime); at.After(s.time) {
		s.time = at
	}
	if e.replaces() {
		return s.takeReplacement(e)
	}
	op, isOfRow := rowOperations[e.operation]
	f := s.followed[e.collection]
	switch {
	case !isOfRow || f == nil || e.time <= f.since || f.unreadable != "" || s.hasEventOf(f.schema.Name):
		return nil
	case e.uuid != "" && e.uuid != f.def.UUID:
		return s.replace(e, e.collection, "another collection has taken its place")
	case e.before == nil && op != cdc.Insert && f.needsOldRows():
		return f.errNoOldRows()
	}
	if s.changedAt != e.time {
		s.changedAt = e.time
		s.transactions++
	}
	s.page, s.pageBytes = append(s.page, change{follower: f, op: op, event: e}), s.pageBytes+e.size()
	if s.pageBytes < batchBytes && len(s.page) < batchEvents {
		return nil
	}
	return s.flush(ctx)
}

func (f *follower) errNoOldRows() error {
	return &cdc.TableError{Table: f.schema.Name, Err: fmt.Errorf(
		"a changelog of %s, or a key other than its own, needs its old documents, and the stream lacks them; %s\n"+
			"if the collection has changed without them, or they have expired, then run once with --recopy %s",
		f.schema.Name, enableImages(f.collection()), schema.ShellPattern(f.collection()))}
}

func (s *gathering) takeReplacement(e *event) error {
	if e.operation != "rename" {
		return s.replace(e, e.collection, "the change stream has a "+e.operation+" event for it")
	}
	if e.collection != "" && e.renamedTo != "" {
		// It is not Intact: an update's document may have been looked for under the old name, too late.
		s.out.renames = append(s.out.renames, cdc.Rename{From: s.source.nameOf(e.collection), To: s.source.nameOf(e.renamedTo)})
	}
	if err := s.replace(e, e.collection, "it has been renamed"); err != nil {
		return err
	}
	return s.replace(e, e.renamedTo, "another collection has been renamed to it, as by $out")
}

// replace has the stretch end with an event for a collection, if that concerns the job.
func (s *gathering) replace(e *event, collection, cause string) error {
	name := s.source.nameOf(collection)
	isSelected, err := s.source.selects(collection)
	f := s.followed[collection]
	isKnown := f != nil && (e.time <= f.since || e.operation == "create" && e.uuid == f.def.UUID)
	if isSelected && !isKnown && !s.hasEventOf(name) {
		s.out.events = append(s.out.events, cdc.Event{Kind: cdc.Replaced, Table: name, Cause: cause})
	}
	return err
}

func (s *gathering) hasEventOf(name schema.Name) bool {
	return slices.ContainsFunc(s.out.events, func(e cdc.Event) bool { return e.Table == name })
}
