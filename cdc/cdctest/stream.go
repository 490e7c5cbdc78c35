package cdctest

import (
	"context"
	"slices"

	"lakesync/cdc"
	"lakesync/schema"
)

// Topics serves each client's server as a stream of one partition, all to one process. A stream's tables are
// never dropped or renamed, and their definitions only grow. It implements cdc.Streams.
type Topics []Client

// Group implements cdc.Streams.
func (Topics) Group() string { return "" }

// Leave implements cdc.Streams.
func (Topics) Leave() {}

// Peek implements cdc.Streams.
func (t Topics) Peek(ctx context.Context) (cdc.Assignment, error) { return t.Join(ctx) }

// Join implements cdc.Streams.
func (t Topics) Join(ctx context.Context) (cdc.Assignment, error) {
	var a assignment
	for _, client := range t {
		if err := client.Network(ctx, "connect"); err != nil {
			return nil, err
		}
		a = append(a, &stream{source: &source{Client: client}, met: map[schema.Name]cdc.Found{}})
	}
	return a, nil
}

// assignment implements cdc.Assignment.
type assignment []*stream

func (a assignment) Streams() (streams []cdc.Stream) {
	for _, s := range a {
		streams = append(streams, s)
	}
	return streams
}

func (a assignment) Has(address string) bool {
	return slices.ContainsFunc(a, func(s *stream) bool { return s.Address() == address })
}

func (a assignment) Origins(context.Context) (map[string]cdc.Position, error) {
	origins := map[string]cdc.Position{}
	for _, s := range a {
		origins[s.Address()], _ = s.Earliest()
	}
	return origins, nil
}

func (a assignment) Acknowledge(_ context.Context, positions map[string]cdc.Position) error {
	for _, s := range a {
		if s.OnConfirm != nil {
			s.OnConfirm(positions[s.Address()].(Position))
		}
	}
	return nil
}

func (assignment) Relist(context.Context) error  { return nil }
func (assignment) Outdated() <-chan struct{}     { return nil }
func (assignment) Confirm(context.Context) error { return nil }
func (assignment) Tie([]string)                  {}
func (assignment) Close()                        {}

// stream implements cdc.Stream.
type stream struct {
	*source
	// met has the tables that the log has announced. The log waits while its reader asks for them.
	met map[schema.Name]cdc.Found
}

func (s *stream) Describe(_ context.Context, names []schema.Name) (found []cdc.Found, _ error) {
	for _, name := range names {
		if f, isMet := s.met[name]; isMet {
			found = append(found, f)
		}
	}
	return found, nil
}

func (s *stream) Earliest() (cdc.Position, bool) { return s.Server.at(0), true }

func (*stream) NearestAvailable(_ context.Context, saved cdc.Position) (cdc.Position, bool, error) {
	return saved, false, nil
}

func (s *stream) Earlier(a, b cdc.Position) cdc.Position {
	return s.Server.at(min(a.(Position).N, b.(Position).N))
}

func (s *stream) Later(a, b cdc.Position) cdc.Position {
	return s.Server.at(max(a.(Position).N, b.(Position).N))
}

func (*stream) ResetDefinition(table cdc.Table) cdc.Table { return table }

func (s *stream) OpenSideLog(ctx context.Context, from cdc.Position) (cdc.Log, error) {
	return s.OpenLog(ctx, from, 0)
}

func (s *stream) OpenLog(ctx context.Context, from cdc.Position, boundaryEvery int64) (cdc.Log, error) {
	l, err := s.openLog(ctx, from, boundaryEvery, s.streamEvents)
	if err != nil {
		return nil, err
	}
	l.announce = func(next *Version, batch *cdc.Batch) { s.announce(l, next, batch) }
	return l, nil
}

// announce has an event precede the first message of a table, and the first that its definition does not cover.
func (s *stream) announce(l *log, next *Version, batch *cdc.Batch) {
	for _, name := range next.Names() {
		if !s.selects(name) || !slices.ContainsFunc(next.Changes, func(c Change) bool { return c.Table == name }) {
			continue
		}
		f, definition := l.followers[name], next.Tables[name].Definition
		_, isMet := s.met[name]
		switch {
		case f == nil && !isMet:
			s.met[name] = cdc.Found{Table: s.table(name, definition), Since: s.Server.at(l.at)}
			batch.Events = append(batch.Events, cdc.Event{Kind: cdc.Replaced, Table: name, Cause: "its first message"})
		case f != nil && f.since <= l.at && !slices.Equal(f.table.definition.Columns, definition.Columns):
			batch.Events = append(batch.Events, cdc.Event{Kind: cdc.Altered, Table: name, Next: s.table(name, definition), Cause: "a message has other columns"})
		}
	}
}

// streamEvents is the eventFinder of a stream.
func (s *stream) streamEvents(l *log, v *Version, batch *cdc.Batch) {
	f := l.followers[v.statement.table]
	switch {
	case v.IsMalformed():
		at := s.Server.at(l.at)
		batch.Malformed = append(batch.Malformed, cdc.Malformed{Document: `"` + at.String() + `"`, Reason: "it is no change", Commit: at, Time: v.logged.UnixMicro()})
	case v.statement.kind == truncate && f != nil && f.since < l.at:
		batch.Events = append(batch.Events, cdc.Event{Kind: cdc.Truncated, Table: v.statement.table, Cause: v.statement.String()})
	}
}
