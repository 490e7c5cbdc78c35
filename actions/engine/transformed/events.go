package transformed

import (
	"bytes"
	"fmt"
	"slices"

	"lakesync/cdc"
	"lakesync/schema"
)

// events returns a batch's for each target of their tables. The followers that they end are followed no more.
func (l *log) events(batch *cdc.Batch) (all []cdc.Event, err error) {
	ended := map[schema.Name][]*follower{}
	for _, e := range batch.Events {
		followers := l.followers[e.Table]
		// The first is where the log is. Another may have been described after the event.
		isAhead := func(f *follower) bool { return f.since.Covers(batch.End) && !followers[0].since.Covers(f.since) }
		names := l.source.Naming.Fanned(e.Table)
		if l.isStream && len(names) > 1 {
			return nil, &cdc.TableError{Table: e.Table, Err: schema.Usagef("several routes match %s, and a table from Kafka can have only one target; run a job for each", e.Table)}
		}
		for _, name := range names {
			var f *follower
			if i := slices.IndexFunc(followers, func(f *follower) bool { return f.name() == name }); i >= 0 {
				f = followers[i]
			}
			if own, isFor := l.eventFor(name, f, e); isFor && (f == nil || !isAhead(f)) {
				all = append(all, own)
			}
		}
		if e.Kind != cdc.Truncated {
			ended[e.Table] = slices.DeleteFunc(slices.Clone(followers), func(f *follower) bool { return !isAhead(f) })
		}
	}
	for name, ahead := range ended {
		l.setFollowers(name, ahead)
	}
	return all, nil
}

// eventFor returns an event for one target of its table. f is nil if that is not followed.
func (l *log) eventFor(name schema.Name, f *follower, e cdc.Event) (own cdc.Event, isFor bool) {
	own, own.Table = e, name
	if e.Next != nil {
		own.Next = l.source.wrap(e.Next, name)
	}
	switch {
	case e.Kind == cdc.Created:
		return own, slices.ContainsFunc(l.followers[e.Table.Original()], func(f *follower) bool { return f.name() == name.Original() && f.interest.WorkingTables })
	case f == nil: // the source tells of a table that is not followed only if it has no other follower
		return own, l.followers[e.Table] == nil && name.Target == "" || !name.IsWorking() && (e.Kind == cdc.Replaced || e.Kind == cdc.Unreadable)
	case e.Kind != cdc.Altered || l.isStream:
		return own, true
	}
	if old, next := f.known.Schema(), own.Next.Schema(); old.Transform != nil || next.Transform != nil {
		change := l.source.bind(e.Next, name).stages.Following(l.source.bind(unwrap(f.known), name).stages, e.RowChange)
		own.Effect = effectOf(change)
		own.ValuesRewritten, own.RowsRemoved, own.CascadesMissed = own.ValuesRewritten || e.ValuesRewritten, own.RowsRemoved || e.RowsRemoved, e.CascadesMissed
		own.SourceOrigins, own.Absent = e.Origins, e.Absent
	}
	return own, true
}

// renames pairs the targets of a table under its two names: those that it keeps, and then the others in order.
func (l *log) renames(atSource []cdc.Rename) (all []cdc.Rename) {
	naming := l.source.Naming
	sameTarget := func(a, b schema.Name) bool { return naming.Target(a.Original()) == naming.Target(b.Original()) }
	for _, rename := range atSource {
		from, to := naming.Fanned(rename.From), naming.Fanned(rename.To)
		pair := func(i int, name schema.Name) {
			all = append(all, l.rename(rename, from[i], name))
			from = slices.Delete(from, i, i+1)
		}
		for _, name := range slices.DeleteFunc(to, func(name schema.Name) bool {
			i := slices.IndexFunc(from, func(other schema.Name) bool { return sameTarget(other, name) })
			if i >= 0 {
				pair(i, name)
			}
			return i >= 0
		}) {
			if len(from) > 0 {
				pair(0, name)
			}
		}
	}
	return all
}

// rename counts the rows as intact only if the table has the same stages under both names.
func (l *log) rename(atSource cdc.Rename, from, to schema.Name) cdc.Rename {
	own := atSource
	own.From, own.To = from, to
	if own.Next != nil {
		own.Next = l.source.wrap(own.Next, to)
	}
	followers := l.followers[atSource.From]
	i := slices.IndexFunc(followers, func(f *follower) bool { return f.name() == from })
	if i < 0 || l.source.Rules.IsEmpty() {
		return own
	}
	old, next := unwrap(followers[i].known), atSource.Next
	if next == nil {
		restored, err := l.source.inner.RestoreTable(atSource.To, old.Definition())
		if err != nil { // the caller's own attempt reports it
			return own
		}
		next = restored
	}
	own.Next = l.source.wrap(next, to)
	own.Restaged = !l.source.bind(old, from).stages.Describe().Equal(l.source.bind(next, to).stages.Describe())
	own.Intact = own.Intact && !own.Restaged
	return own
}

// realign gives the followers that the log has reached the definition by which it reads their table. They were described at different
// times, and a source may know more of a table from one description than from another.
func (l *log) realign(end cdc.Position) (events []cdc.Event) {
	for name, followers := range l.followers {
		if len(followers) == 1 {
			continue
		}
		lead := unwrap(followers[0].known)
		aligned := slices.DeleteFunc(slices.Clone(followers), func(f *follower) bool {
			own := unwrap(f.known)
			if !end.Covers(f.since) || bytes.Equal(own.Definition(), lead.Definition()) {
				return false
			}
			e := cdc.Event{Kind: cdc.Unreadable, Table: f.name(), Cause: fmt.Sprintf("its definition differs from that of its target %s", l.source.Naming.Target(followers[0].name()))}
			if own.Schema().SameColumns(lead.Schema()) {
				e.Kind, e.Next, e.CascadesMissed = cdc.Altered, l.source.wrap(lead, f.name()), len(lead.Schema().ForeignKeys) != len(own.Schema().ForeignKeys)
			}
			events = append(events, e)
			return true
		})
		if len(aligned) < len(followers) {
			l.setFollowers(name, aligned)
		}
	}
	slices.SortFunc(events, func(a, b cdc.Event) int { return a.Table.Compare(b.Table) })
	return events
}
