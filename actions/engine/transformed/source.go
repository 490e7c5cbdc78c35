// Package transformed shows a source as a job's stages and routes leave it.
//
// It stands between a source and all that reads one: the sync, publishing and verification. They get tables that have only the projected
// columns, and only the rows that pass the filters. So nothing that they write, log or count can have a value that was masked.
// A table with several targets is one table for each, under names that differ in schema.Name.Target, and the log is read once for them all.
//
// A table without stages, for its first target, passes through untouched.
package transformed

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"lakesync/cdc"
	"lakesync/schema"
	"lakesync/schema/transform"
)

// Options are those of a job that decide what a source looks like.
type Options struct {
	Rules  *transform.Rules
	Naming schema.Naming
}

// Database returns a database under the options, with the capabilities that it has.
func (o Options) Database(inner cdc.Database) cdc.Database {
	d := &database{inner, source{o, inner}}
	if capable, ok := inner.(cdc.ReplicationSlot); ok {
		return &slot{d, capable}
	}
	if capable, ok := inner.(cdc.Inspector); ok {
		return &inspector{d, capable}
	}
	return d
}

// Stream returns a stream under the options.
func (o Options) Stream(inner cdc.Stream) cdc.Stream { return &stream{inner, source{o, inner}} }

// source has the methods that all kinds of source share.
type source struct {
	Options
	inner cdc.Source
}

// unrouted returns the source's names for some of the job's, each once.
func unrouted(names []schema.Name) (plain []schema.Name) {
	seen := map[schema.Name]bool{}
	for _, name := range names {
		if name = name.Unrouted(); !seen[name] {
			seen[name], plain = true, append(plain, name)
		}
	}
	return plain
}

func (s source) describe(ctx context.Context, names []schema.Name, ask func(context.Context, []schema.Name) ([]cdc.Found, error)) (all []cdc.Found, err error) {
	wanted := map[schema.Name][]schema.Name{}
	for _, name := range names {
		wanted[name.Unrouted()] = append(wanted[name.Unrouted()], name)
	}
	found, err := ask(ctx, unrouted(names))
	for _, f := range found {
		inner := f.Table
		for _, name := range wanted[inner.Schema().Name] {
			f.Table = s.wrap(inner, name)
			all = append(all, f)
		}
	}
	return all, blame(err, func(table schema.Name) []schema.Name { return wanted[table] })
}

// blame gives the error of one table the first name under which the caller has asked for that.
func blame(err error, namesOf func(schema.Name) []schema.Name) error {
	if cause, ofOne := errors.AsType[*cdc.TableError](err); ofOne {
		if names := namesOf(cause.Table); len(names) > 0 && names[0] != cause.Table {
			return &cdc.TableError{Table: names[0], Err: err}
		}
	}
	return err
}

func (s source) open(log cdc.Log, err error) (cdc.Log, error) {
	if err != nil {
		return nil, err
	}
	return newLog(s, log), nil
}

type database struct {
	cdc.Database
	source source
}

func (d *database) Tables(ctx context.Context) (cdc.Listing, error) {
	listing, err := d.Database.Tables(ctx)
	var fanned []schema.Name
	for _, name := range listing.Selected {
		fanned = append(fanned, d.source.Naming.Fanned(name)...)
	}
	listing.Selected = fanned
	for name, reason := range listing.Rowless {
		for _, other := range d.source.Naming.Fanned(name) {
			listing.Rowless[other] = reason
		}
	}
	return listing, err
}

func (d *database) Start(ctx context.Context, names []schema.Name) ([]cdc.Found, error) {
	return d.source.describe(ctx, names, d.Database.Start)
}

func (d *database) Describe(ctx context.Context, names []schema.Name) ([]cdc.Found, error) {
	return d.source.describe(ctx, names, d.Database.Describe)
}

func (d *database) RestoreTable(name schema.Name, definition json.RawMessage) (cdc.Table, error) {
	return d.source.restore(name, definition)
}

func (d *database) OpenLog(ctx context.Context, from cdc.Position, boundaryEvery int64) (cdc.Log, error) {
	return d.source.open(d.Database.OpenLog(ctx, from, boundaryEvery))
}

func (d *database) OpenSideLog(ctx context.Context, from cdc.Position) (cdc.Log, error) {
	return d.source.open(d.Database.OpenSideLog(ctx, from))
}

// KeepAddress implements cdc.Relocatable. A job has only one database of any other kind, whose address does not matter.
func (d *database) KeepAddress(former string) {
	if inner, ok := d.Database.(cdc.Relocatable); ok {
		inner.KeepAddress(former)
	}
}

// LogsCascades implements cdc.CascadeLogger.
func (d *database) LogsCascades() bool {
	inner, ok := d.Database.(cdc.CascadeLogger)
	return ok && inner.LogsCascades()
}

type slot struct {
	*database
	inner cdc.ReplicationSlot
}

func (s *slot) SlotName() string                       { return s.inner.SlotName() }
func (s *slot) ConfirmFlush(before cdc.Position) error { return s.inner.ConfirmFlush(before) }
func (s *slot) Pin(ctx context.Context) error          { return s.inner.Pin(ctx) }

func (s *slot) EnsurePublished(ctx context.Context, names []schema.Name) (changed bool, err error) {
	return s.inner.EnsurePublished(ctx, unrouted(names))
}

type inspector struct {
	*database
	inner cdc.Inspector
}

func (i *inspector) Inspect(ctx context.Context, baseline json.RawMessage) (cdc.Inspection, error) {
	inspection, err := i.inner.Inspect(ctx, baseline)
	var fanned []cdc.Event
	for _, e := range inspection.Findings {
		for _, e.Table = range i.source.Naming.Fanned(e.Table) {
			fanned = append(fanned, e)
		}
	}
	inspection.Findings = fanned
	return inspection, err
}

func (i *inspector) Outdated(ctx context.Context, restored []cdc.Table) ([]cdc.Event, error) {
	return i.review(ctx, restored, i.inner.Outdated)
}

func (i *inspector) Forgotten(ctx context.Context, restored []cdc.Table) ([]cdc.Event, error) {
	return i.review(ctx, restored, i.inner.Forgotten)
}

// review asks about each table once in a call, since the definitions of its targets may differ.
func (i *inspector) review(ctx context.Context, restored []cdc.Table, ask func(context.Context, []cdc.Table) ([]cdc.Event, error)) (all []cdc.Event, err error) {
	for rest := slices.Clone(restored); ; {
		names, asked := map[schema.Name]schema.Name{}, []cdc.Table{}
		rest = slices.DeleteFunc(rest, func(t cdc.Table) bool {
			name := t.Schema().Name
			if _, isTaken := names[name.Unrouted()]; isTaken {
				return false
			}
			names[name.Unrouted()], asked = name, append(asked, unwrap(t))
			return true
		})
		events, err := ask(ctx, asked)
		if err != nil {
			return nil, err
		}
		for _, e := range events {
			e.Table = names[e.Table]
			if e.Next != nil {
				e.Next = i.source.wrap(e.Next, e.Table)
			}
			all = append(all, e)
		}
		if len(rest) == 0 {
			return all, nil
		}
	}
}

type stream struct {
	cdc.Stream
	source source
}

func (s *stream) Describe(ctx context.Context, names []schema.Name) ([]cdc.Found, error) {
	return s.source.describe(ctx, names, s.Stream.Describe)
}

func (s *stream) RestoreTable(name schema.Name, definition json.RawMessage) (cdc.Table, error) {
	return s.source.restore(name, definition)
}

func (s *stream) ResetDefinition(t cdc.Table) cdc.Table {
	return s.source.wrap(s.Stream.ResetDefinition(unwrap(t)), t.Schema().Name)
}

func (s *stream) OpenLog(ctx context.Context, from cdc.Position, boundaryEvery int64) (cdc.Log, error) {
	return s.source.open(s.Stream.OpenLog(ctx, from, boundaryEvery))
}

func (s *stream) OpenSideLog(ctx context.Context, from cdc.Position) (cdc.Log, error) {
	return s.source.open(s.Stream.OpenSideLog(ctx, from))
}
