package cdctest

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"lakesync/cdc"
	"lakesync/schema"
)

// Client is how one process reaches a server.
type Client struct {
	Server    *Server
	Selection schema.Selection
	// Network carries each request and each answer, and may delay it or fail. request names the kind.
	Network func(ctx context.Context, request string) error
	// OnConfirm, if set, is told before a replication slot discards the log up to a position.
	OnConfirm func(Position)
}

// source is what all kinds of connection have in common.
type source struct {
	Client
	// hidesCascades means that the log leaves out what foreign keys do, as MySQL's does.
	hidesCascades bool
}

// ask has the server answer between the request and its reply.
func ask[T any](ctx context.Context, s *source, request string, answer func() (T, error)) (result T, err error) {
	if err := s.Network(ctx, request); err != nil {
		return result, err
	}
	result, err = answer()
	if err != nil {
		return result, err
	}
	return result, s.Network(ctx, "reply to "+request)
}

func (s *source) selects(name schema.Name) bool {
	selected, _ := s.Selection.Match(name) // no pattern of a test is slow enough to fail
	return selected
}

// Address implements cdc.Source.
func (s *source) Address() string { return s.Server.Address }

// RestoreTable implements cdc.Source.
func (s *source) RestoreTable(name schema.Name, stored json.RawMessage) (cdc.Table, error) {
	var definition Definition
	err := json.Unmarshal(stored, &definition)
	return s.table(name, definition), err
}

// RestorePosition implements cdc.Source.
func (s *source) RestorePosition(stored json.RawMessage) (cdc.Position, error) {
	return cdc.DecodePosition[Position](stored)
}

// Now implements cdc.Source.
func (s *source) Now(ctx context.Context) (cdc.Position, error) { return s.End(ctx) }

// End implements cdc.Source.
func (s *source) End(ctx context.Context) (cdc.Position, error) {
	return ask(ctx, s, "end", func() (cdc.Position, error) { return s.Server.head(), nil })
}

// CheckPositions implements cdc.Source.
func (s *source) CheckPositions(_ context.Context, saved []cdc.Position) error {
	s.Server.mu.Lock()
	defer s.Server.mu.Unlock()
	for _, position := range saved {
		if !position.Covers(s.Server.at(s.Server.confirmed)) {
			return fmt.Errorf("%w: the log begins at %d, after %s", cdc.ErrPositionLost, s.Server.confirmed, position)
		}
	}
	return nil
}

// Health implements cdc.Source.
func (*source) Health() cdc.Health { return cdc.Health{} }

// NulledValues implements cdc.Source.
func (*source) NulledValues() map[string]int64 { return nil }

// Close implements cdc.Source.
func (*source) Close() {}

// database implements cdc.Database.
type database struct{ *source }

func (d database) Tables(ctx context.Context) (cdc.Listing, error) {
	return ask(ctx, d.source, "list", func() (listing cdc.Listing, _ error) {
		for _, name := range d.Server.Latest().Names() {
			listing.Databases = append(listing.Databases, name.Database)
			listing.Tables = append(listing.Tables, name.Table)
			if d.selects(name) {
				listing.Selected = append(listing.Selected, name)
			}
		}
		return listing, nil
	})
}

func (d database) Describe(ctx context.Context, names []schema.Name) ([]cdc.Found, error) {
	return ask(ctx, d.source, "describe", func() (found []cdc.Found, _ error) {
		head := d.Server.head()
		for _, name := range names {
			if table := d.Server.History()[head.N].Tables[name]; table != nil {
				found = append(found, cdc.Found{Table: d.table(name, table.Definition), Since: head})
			}
		}
		return found, nil
	})
}

func (d database) Start(ctx context.Context, names []schema.Name) ([]cdc.Found, error) {
	return d.Describe(ctx, names)
}

func (d database) OpenLog(ctx context.Context, from cdc.Position, boundaryEvery int64) (cdc.Log, error) {
	return d.openLog(ctx, from, boundaryEvery, d.databaseEvents)
}

func (d database) OpenSideLog(ctx context.Context, from cdc.Position) (cdc.Log, error) {
	return d.OpenLog(ctx, from, 0)
}

func (database) CheckZone(context.Context, *time.Location) error { return nil }

func (database) AwaitCapacity(context.Context) error { return nil }

func (s *source) AwaitVisible(ctx context.Context, position cdc.Position) error {
	for !s.Server.visible().Covers(position) {
		if err := cdc.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// OpenBinlog connects as to MySQL: the log leaves out cascades, and only an inspection finds unlogged changes.
func (c Client) OpenBinlog(ctx context.Context) (cdc.Database, error) {
	return inspector{database{&source{Client: c, hidesCascades: true}}}, c.Network(ctx, "connect")
}

// inspector implements cdc.Inspector. Its baseline is a position.
type inspector struct{ database }

func (i inspector) Inspect(ctx context.Context, baseline json.RawMessage) (cdc.Inspection, error) {
	return ask(ctx, i.source, "inspect", func() (cdc.Inspection, error) {
		var since int
		if baseline != nil {
			if err := json.Unmarshal(baseline, &since); err != nil {
				return cdc.Inspection{}, err
			}
		}
		history := i.Server.History()
		inspection := cdc.Inspection{Baseline: fmt.Append(nil, len(history)), EachCommit: true}
		for _, v := range history[since:] {
			if s := v.statement; s != nil && s.kind == unlogged && i.selects(s.table) {
				inspection.Findings = append(inspection.Findings, cdc.Event{Kind: cdc.Unreadable, Table: s.table, Cause: s.String()})
			}
		}
		return inspection, nil
	})
}

func (inspector) Outdated(context.Context, []cdc.Table) ([]cdc.Event, error) { return nil, nil }

func (inspector) Forgotten(context.Context, []cdc.Table) ([]cdc.Event, error) { return nil, nil }

// OpenSlot connects as to PostgreSQL: the log has cascades, and is discarded as far as the job confirms it.
func (c Client) OpenSlot(ctx context.Context) (cdc.Database, error) {
	return slot{database{&source{Client: c}}}, c.Network(ctx, "connect")
}

// slot implements cdc.ReplicationSlot.
type slot struct{ database }

func (s slot) EnsurePublished(ctx context.Context, _ []schema.Name) (bool, error) {
	return ask(ctx, s.source, "publish", func() (changed bool, _ error) {
		server := s.Server
		server.mu.Lock()
		defer server.mu.Unlock()
		if server.hasSlot {
			return false, nil
		}
		server.hasSlot, server.confirmed = true, len(server.versions)-1
		return true, nil
	})
}

func (s slot) SlotName() string { return "simulated" }

func (s slot) ConfirmFlush(before cdc.Position) error {
	if s.OnConfirm != nil {
		s.OnConfirm(before.(Position))
	}
	s.Server.mu.Lock()
	defer s.Server.mu.Unlock()
	s.Server.confirmed = max(s.Server.confirmed, before.(Position).N)
	return nil
}

func (slot) Pin(context.Context) error { return nil }

// databaseEvents is the eventFinder of a database's log.
func (s *source) databaseEvents(l *log, v *Version, batch *cdc.Batch) {
	st, n := v.statement, l.at
	if st.kind == rename {
		batch.Renames = []cdc.Rename{{From: st.table, To: st.to, Intact: true}}
	}
	for _, name := range slices.Compact([]schema.Name{st.table, st.to}) {
		f := l.followers[name]
		if name == (schema.Name{}) || !s.selects(name) || f != nil && f.since >= n {
			continue
		}
		e := cdc.Event{Kind: cdc.Replaced, Table: name, Cause: st.String()}
		switch {
		case st.kind == unlogged, f == nil && (st.kind == asText || st.kind == truncate):
			continue
		case f == nil:
		case st.kind == asText:
			e.Kind = cdc.Unreadable
		case st.kind == truncate:
			e.Kind = cdc.Truncated
		case st.kind == alter:
			e.Kind, e.Next, e.Effect = cdc.Altered, s.table(name, v.Tables[name].Definition), st.effect
		}
		batch.Events = append(batch.Events, e)
	}
}
