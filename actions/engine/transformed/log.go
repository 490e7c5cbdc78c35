package transformed

import (
	"context"
	"maps"
	"slices"

	"lakesync/cdc"
	"lakesync/schema"
)

// log gives each follower of a table its own form of the table's changes.
//
// The source's log follows a table once: by the definition, and from the position, of the follower that is furthest behind.
type log struct {
	source   source
	inner    cdc.Log
	isStream bool
	// followers is by the source's name. The first of each list leads. A list is never changed in place.
	followers map[schema.Name][]*follower
	// transforming has the lists that do not pass through. Batches that are being decoded share it, so a change makes a new one.
	transforming map[schema.Name][]*follower
	isShared     bool
	// refusal is why some table cannot be followed.
	refusal error
}

func newLog(s source, inner cdc.Log) *log {
	_, isStream := s.inner.(cdc.Stream)
	return &log{source: s, inner: inner, isStream: isStream, followers: map[schema.Name][]*follower{}, transforming: map[schema.Name][]*follower{}}
}

func (l *log) Close() { l.inner.Close() }

func (l *log) Follow(known cdc.Table, since cdc.Position, interest cdc.Interest) {
	name := known.Schema().Name
	f, err := newFollower(known, since, interest, l.isStream)
	if err != nil {
		l.refusal = &cdc.TableError{Table: name, Err: err}
		return
	}
	others := slices.DeleteFunc(slices.Clone(l.followers[name.Unrouted()]), func(other *follower) bool { return other.name() == name })
	l.setFollowers(name.Unrouted(), append(others, f))
}

// setFollowers takes a list that nothing else has, and tells the source's log of any.
func (l *log) setFollowers(name schema.Name, followers []*follower) {
	for i, f := range followers {
		if !f.since.Covers(followers[0].since) {
			followers[0], followers[i] = f, followers[0]
		}
		if f.table == nil && len(followers) > 1 { // it is to get only its share of the changes
			bound := *f
			bound.table = l.source.bind(f.known, f.name())
			followers[slices.Index(followers, f)] = &bound
		}
	}
	if l.isShared {
		l.transforming, l.isShared = maps.Clone(l.transforming), false
	}
	delete(l.followers, name)
	delete(l.transforming, name)
	if len(followers) == 0 {
		return
	}
	l.followers[name] = followers
	if followers[0].table != nil {
		l.transforming[name] = followers
	}
	l.inner.Follow(unwrap(followers[0].known), followers[0].since, jointInterest(followers))
}

// jointInterest is all that some followers ask, in the columns of the first one's definition.
func jointInterest(followers []*follower) cdc.Interest {
	joint, table := followers[0].asked, followers[0].known.Schema().AtSource()
	for _, f := range followers[1:] {
		joint.Identity = slices.Clone(joint.Identity)
		for place, column := range f.known.Schema().AtSource().Columns {
			if i := table.Column(column.Name); i >= 0 && f.asked.Identity[place] {
				joint.Identity[i] = true
			}
		}
		joint.OldRowsIfLogged = (joint.OldRowsIfLogged || !joint.OldRows) && (f.asked.OldRowsIfLogged || !f.asked.OldRows)
		joint.OldRows, joint.WorkingTables, joint.Commits = joint.OldRows || f.asked.OldRows, joint.WorkingTables || f.asked.WorkingTables, true
	}
	return joint
}

func (l *log) Next() (*cdc.Batch, error) {
	if l.refusal != nil {
		return nil, l.refusal
	}
	inner, err := l.inner.Next()
	if err != nil {
		return nil, blame(err, namesIn(l.followers))
	}
	batch := *inner
	if len(l.transforming) > 0 {
		l.isShared = true
		batch.Decode = decoding(inner.Decode, l.transforming, l.isStream)
	}
	if inner.HasEvents() {
		batch.Renames = l.renames(inner.Renames)
		batch.Events, err = l.events(inner)
	}
	if inner.End != nil && len(l.source.Naming.Routes) > 1 {
		batch.Events = append(batch.Events, l.realign(inner.End)...)
	}
	return &batch, err
}

func namesIn(followers map[schema.Name][]*follower) func(schema.Name) []schema.Name {
	return func(table schema.Name) (names []schema.Name) {
		for _, f := range followers[table] {
			names = append(names, f.name())
		}
		return names
	}
}

func decoding(decode func() ([]cdc.Changes, error), transforming map[schema.Name][]*follower, isStream bool) func() ([]cdc.Changes, error) {
	return func() (all []cdc.Changes, err error) {
		decoded, err := decode()
		if err != nil {
			return nil, blame(err, namesIn(transforming))
		}
		for _, changes := range decoded {
			followers := transforming[changes.Table]
			if followers == nil {
				all = append(all, changes)
			}
			for i, f := range followers {
				// The rows are by the first one's definition. One with other columns is ahead of them, or else is realigned.
				if i > 0 && !f.table.stages.Source.SameColumns(followers[0].table.stages.Source) {
					continue
				}
				if transformed, isAny := f.transform(changes, i > 0, isStream); isAny {
					all = append(all, transformed)
				}
			}
		}
		return all, nil
	}
}

// WithView implements cdc.ViewLog, for a source whose log does.
func (l *log) WithView(ctx context.Context, use func(cdc.View) error) error {
	return l.inner.(cdc.ViewLog).WithView(ctx, func(view cdc.View) error {
		return use(cdc.View{Window: view.Window, Read: func(ctx context.Context, known cdc.Table, columns []bool, emit func(schema.Rows) error) error {
			if t, isWrapped := known.(*table); isWrapped {
				return view.Read(ctx, t.inner, t.inputsOf(columns, true), t.emitting(columns, emit))
			}
			return view.Read(ctx, known, columns, emit)
		}})
	})
}
