package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/actions/engine/derive/cascade"
	"lakesync/actions/engine/derive/omission"
	"lakesync/actions/engine/observe"
	"lakesync/actions/engine/transform"
	"lakesync/cdc"
	"lakesync/cdc/logreader"
	"lakesync/lakehouse/batches"
	"lakesync/schema"
)

// logged is changes as their target takes them.
type logged struct {
	columns []arrow.Array
	deleted []bool
	commits []cdc.Position
	ops     []cdc.Op
	// cascaded marks those that the log has left out. It is nil if there are none.
	cascaded []bool
	// incomplete marks those that omit values. It is nil if there are none.
	incomplete []bool
}

func (l logged) isIncomplete(row int) bool { return l.incomplete != nil && l.incomplete[row] }

// where returns the changes whose rows keep accepts. Their columns are nil if there are none.
func (l logged) where(keep func(row int) bool) logged {
	rows := []int{}
	columns := batches.Select(l.columns, func(row int) bool {
		kept := keep(row)
		if kept {
			rows = append(rows, row)
		}
		return kept
	})
	return logged{columns, transform.Pick(l.deleted, rows), transform.Pick(l.commits, rows), transform.Pick(l.ops, rows), transform.Pick(l.cascaded, rows), transform.Pick(l.incomplete, rows)}
}

// from returns the changes from a row on.
func (l logged) from(first int) logged {
	if first == 0 {
		return l
	}
	return l.where(func(row int) bool { return row >= first })
}

// What a hash spill notes of a change.
const (
	isDelete = 1 << iota
	isLate   // after low
)

func (l logged) note(row int, low cdc.Position) (note uint32) {
	if l.deleted[row] {
		note |= isDelete
	}
	if !low.Covers(l.commits[row]) {
		note |= isLate
	}
	return note
}

// endOfLog is a goal that covers whatever the reads so far have seen.
func endOfLog(ctx context.Context) func(*route) (cdc.Position, error) {
	ends := map[cdc.Source]cdc.Position{}
	return func(f *route) (end cdc.Position, err error) {
		end = ends[f.Source]
		if end == nil {
			end, err = f.Source.End(ctx)
			if err == nil {
				ends[f.Source] = end
			}
		}
		return end, err
	}
}

// follow delivers each route's logged changes from where it stands to its goal, or somewhat past it.
func (c *comparison) follow(ctx context.Context, tables []*table, goal func(*route) (cdc.Position, error), visit func(*route, logged) error) {
	c.followCascades(ctx, nil, tables, goal, visit)
}

// followCascades is follow with the cascaded changes too, for the sources that have a resolution.
func (c *comparison) followCascades(ctx context.Context, cascades resolutions, tables []*table, goal func(*route) (cdc.Position, error), visit func(*route, logged) error) {
	readings := map[cdc.Source]*reading{}
	for _, t := range tables {
		for _, f := range t.routes {
			if c.low[f.Source] == nil {
				continue
			}
			until, err := goal(f)
			t.fail(err)
			if err != nil {
				continue
			}
			if readings[f.Source] == nil {
				readings[f.Source] = &reading{visit: visit, cascades: cascades[f.Source]}
			}
			r := readings[f.Source]
			if !f.at.Covers(until) {
				r.routes, r.goals = append(r.routes, f), append(r.goals, until)
			} else if r.cascades.has(f.Name) { // its fork goes on with the others, and cannot go back
				r.routes = append(r.routes, f)
			}
		}
	}
	for source, r := range readings {
		for len(r.routes) > 0 && len(r.goals) > 0 {
			r.read(ctx, source)
		}
	}
}

// reading is the routes of one source that need more of its log.
type reading struct {
	routes []*route
	goals  []cdc.Position
	visit  func(*route, logged) error
	// cascades is nil if only the logged changes are wanted.
	cascades *resolution
}

var errFirstParent = errors.New("the log has brought its first parent change")

// read ends with fewer routes. A failure takes only those that it concerns.
func (r *reading) read(ctx context.Context, source cdc.Source) {
	from := r.start(source)
	err := r.readFrom(ctx, source, from)
	if errors.Is(err, errFirstParent) {
		for _, f := range r.routes {
			f.repeated = f.ahead
		}
		err = r.cascades.begin(ctx)
		if err == nil {
			from = r.start(source)
			err = r.readFrom(ctx, source, from)
		}
	}
	_, isStream := source.(cdc.Stream)
	cause, ofOne := errors.AsType[*cdc.TableError](err)
	r.routes = slices.DeleteFunc(r.routes, func(f *route) bool {
		ofOthers := ofOne && f.Name != cause.Table || errors.Is(err, cdc.ErrPositionLost) && !from.Covers(f.at) && !isStream
		switch {
		case !ofOthers:
			f.table.fail(err)
		case r.cascades.resolves(f.Name): // the resolver has lost the changes that it held
			f.table.fail(fmt.Errorf("%w: %w", errMoved, err))
		default:
			return false
		}
		return true
	})
	if err != nil && r.cascades.hasBegun() {
		r.cascades.close()
	}
}

// start returns the earliest position that a route or a fork needs.
func (r *reading) start(source cdc.Source) cdc.Position {
	from := r.routes[0].at
	for _, f := range r.routes {
		from = cdc.Earlier(source, from, f.at)
	}
	return r.cascades.start(from)
}

func (r *reading) readFrom(ctx context.Context, source cdc.Source, from cdc.Position) error {
	side, err := logreader.OpenSide(ctx, source, from)
	if err != nil {
		return err
	}
	defer side.Close()
	log, byName := side.Log, map[schema.Name]*route{}
	for _, f := range r.routes {
		byName[f.Name], f.ahead = f, 0
		f.follow(log)
	}
	r.cascades.follow(log, byName, r.visit)
	for batch, err := range side.Batches() {
		if err != nil {
			return err
		}
		if len(batch.Parents) > 0 && r.cascades.mayBegin() {
			return errFirstParent
		}
		if err := r.takeChanges(ctx, batch, byName); err != nil {
			return err
		}
		if batch.End == nil {
			continue
		}
		for _, f := range r.routes {
			f.pass(batch.End)
		}
		for _, e := range batch.Events {
			if f := byName[e.Table]; f != nil && !r.cascades.repeats(f.Name, batch.End) {
				f.take(e, log)
			}
		}
		r.goals = slices.DeleteFunc(r.goals, batch.End.Covers)
		if len(r.goals) == 0 || len(batch.Events) > 0 {
			if err := r.cascades.reach(ctx, batch.Batch, log); err != nil {
				return err
			}
		}
		if len(r.goals) == 0 {
			break
		}
	}
	return nil
}

// takeChanges delivers those of a batch, or leaves them to the resolution.
func (r *reading) takeChanges(ctx context.Context, batch logreader.Batch, byName map[schema.Name]*route) error {
	for _, f := range r.routes {
		reached := f.noteParents(batch.Parents)
		if reached && r.cascades != nil && !r.cascades.resolves(f.Name) {
			f.doubt = cascade.AnyColumn
		}
	}
	for _, changes := range batch.Changes {
		f := byName[changes.Table]
		if f == nil || r.cascades.resolves(f.Name) {
			continue
		}
		if changes.AfterTruncation {
			f.fallBehind("TRUNCATE")
		}
		if len(changes.Ops) > 0 {
			f.table.fail(f.deliver(changes, r.visit))
		}
	}
	return r.cascades.take(ctx, batch.Parents, batch.Changes)
}

func interestOf(f *observe.Route) cdc.Interest {
	interest := cdc.InterestOf(f.Projection)
	interest.Commits = true
	return interest
}

func (f *route) follow(log cdc.Log) { log.Follow(f.Definition, f.at, interestOf(&f.Route)) }

// pass takes a boundary that the log has reached.
func (f *route) pass(boundary cdc.Position) {
	if stream, ok := f.Source.(cdc.Stream); ok {
		f.at, f.ahead = stream.Later(boundary, f.at), 0
	} else if boundary.Covers(f.at) {
		f.at, f.ahead = boundary, 0
	}
}

// keepsRows reports whether an event leaves a table's rows as they are.
func keepsRows(e cdc.Event, table *schema.Table) bool {
	return e.Kind == cdc.Altered && !e.ChangesValues() && !e.RowsRemoved && len(e.Origins) == 0 && table.SameColumns(e.Next.Schema())
}

// take follows a table past an event that leaves its rows as they are. Any other is for the sync to get past.
func (f *route) take(e cdc.Event, log cdc.Log) {
	if !keepsRows(e, f.Table) {
		f.fallBehind(e.Cause)
		return
	}
	if e.CascadesMissed {
		f.doubt, f.lastParent = cascade.AnyColumn, f.at
	}
	f.Definition = e.Next
	f.follow(log)
}

func (f *route) fallBehind(cause string) {
	f.table.update(func() { f.table.err = fmt.Errorf("%w, where %s has met: %s", errBehind, f.Label, cause) })
}

func (f *route) deliver(changes cdc.Changes, visit func(*route, logged) error) error {
	changes, _ = omission.Settle(changes, f.table.snapshot.Layout)
	projected, err := f.Projection.Apply(changes.Rows, changes.Times, changes.OnlyKeys())
	if err != nil {
		return err
	}
	return f.deliverNew(admit(changes, projected, f.table.snapshot.Layout, nil), visit)
}

// deliverNew leaves out the changes that the route has had.
func (f *route) deliverNew(changes logged, visit func(*route, logged) error) error {
	count := len(changes.deleted)
	had := min(f.repeated, count)
	f.repeated -= had
	f.ahead += count
	if had == count {
		return nil
	}
	return visit(f, changes.from(had))
}

// admit returns what projected changes do to a target. cascaded is as in logged.
func admit(changes cdc.Changes, projected schema.Projected, layout *schema.Layout, cascaded []bool) logged {
	columns, deleted, rows := transform.Admit(projected, changes.Old(), layout)
	return logged{columns, deleted, transform.Pick(changes.Commits, rows), transform.Pick(changes.Ops, rows), transform.Pick(cascaded, rows), transform.Pick(changes.Incomplete(), rows)}
}
