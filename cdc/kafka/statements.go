package kafka

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"lakesync/cdc"
	"lakesync/cdc/kafka/formats"
	"lakesync/cdc/mysql/ddl"
	"lakesync/schema"
)

// Some formats carry DDL. A table that is renamed within its target takes its rows along, and its definition lists its former
// names, so that reading the topic again gives it the same messages. A table that is dropped keeps its rows until its name is taken.

// place is where a message stands among those of its topic.
type place struct {
	Partition int32 `json:"partition"`
	Offset    int64 `json:"offset"`
	// Millis is the source's time, or zero. It is all that orders two partitions.
	Millis int64 `json:"millis,omitempty"`
}

func placeOf(m *formats.Message, record *kgo.Record) place {
	return place{record.Partition, record.Offset, m.Millis}
}

// precedes reports whether it is known to be the earlier.
func (p place) precedes(other place) bool {
	if p.Partition == other.Partition {
		return p.Offset < other.Offset
	}
	return 0 < p.Millis && p.Millis < other.Millis
}

// formerName is a name that a table bore up to a statement.
type formerName struct {
	Name  schema.Name `json:"name"`
	Until place       `json:"until"`
}

// bearer returns the table that had a name at some place. It is nil if that is not followed, and met is false if it is new.
func (l *log) bearer(name schema.Name, at place) (f *followed, met bool) {
	var until place
	search := func(names []formerName, of *followed) {
		for i, former := range names {
			bore := former.Name == name && !former.Until.precedes(at) && (i == 0 || !at.precedes(names[i-1].Until))
			if bore && (!met || former.Until.precedes(until)) {
				f, met, until = of, true, former.Until
			}
		}
	}
	for _, candidate := range l.renamed {
		search(candidate.definition.FormerNames, candidate)
		for _, names := range candidate.definition.Replaced {
			search(names, nil)
		}
	}
	if met {
		return f, true
	}
	f, met = l.tables[name]
	if f != nil && f.definition.FormerNames != nil && at.precedes(f.definition.FormerNames[len(f.definition.FormerNames)-1].Until) {
		return nil, true // it is the table that f has replaced
	}
	return f, met
}

// takeStatement ends a batch with what some DDL does to the followed tables.
func (l *log) takeStatement(m *formats.Message, record *kgo.Record) error {
	if !l.isEmpty() {
		return errNotYet
	}
	s, at := m.Statement, placeOf(m, record)
	if s.Renames != nil {
		return l.rename(s.Renames, at, record)
	}
	dropped := s.Dropped
	for _, name := range slices.SortedFunc(maps.Keys(l.tables), compareNames) {
		if s.DroppedDatabase != "" && name.Database == s.DroppedDatabase {
			dropped = append(dropped, name)
		}
	}
	for _, name := range dropped {
		if err := l.setDropped(l.awaiting(name, at), &at, record); err != nil {
			return err
		}
	}
	f := l.awaiting(s.Created, at)
	if f == nil || f.dropped == nil || at.precedes(*f.dropped) {
		return nil
	}
	l.assign(m, f.described.Name)
	if err := l.truncate(f, m, record); err != nil {
		return err
	}
	return l.setDropped(f, nil, record)
}

func compareNames(a, b schema.Name) int { return strings.Compare(a.String(), b.String()) }

// awaiting returns the followed table of a name, if it has yet to get the message at a place.
func (l *log) awaiting(name schema.Name, at place) *followed {
	if f, _ := l.bearer(name, at); f != nil && at.Offset >= f.since.offset(int(at.Partition)) {
		return f
	}
	return nil
}

// setDropped notes where a table was dropped, or with nil that its name is in use again.
func (l *log) setDropped(f *followed, at *place, record *kgo.Record) error {
	if f == nil || f.dropped == nil && at == nil {
		return nil
	}
	f.dropped = at
	if f.interest.Fitting {
		return nil
	}
	d := f.definition
	d.Dropped = at
	return l.redefine(f, d, "the statement at "+locate(record))
}

// rename follows the renames of one statement, or fails before any of them if a target would be left wrong.
func (l *log) rename(renames []cdc.Rename, at place, record *kgo.Record) error {
	isOnlineChange := func(r cdc.Rename) bool {
		return ddl.IsShadowOf(r.From.Table, r.To.Table) || ddl.IsShadowOf(r.To.Table, r.From.Table)
	}
	isApplied := func(r cdc.Rename) bool {
		f, _ := l.bearer(r.From, at)
		return f != nil && f.described.Name != r.From || f != nil && slices.ContainsFunc(f.definition.FormerNames, func(n formerName) bool { return n.Until == at })
	}
	if slices.ContainsFunc(renames, isApplied) {
		return nil
	}
	if slices.ContainsFunc(renames, isOnlineChange) { // the table that takes the name has the same rows
		return l.keepRows(renames, at, record)
	}
	var moves []cdc.Rename
	for _, r := range renames {
		next, err := l.renamedTable(r, renames, at)
		switch {
		case err != nil && (l.cfg.KeepsTruncated || l.side) && errors.Is(err, errNotFollowed):
			return l.keepRows(renames, at, record)
		case err != nil && !l.side:
			return &cdc.TableError{Table: r.To, Err: fmt.Errorf("%s is renamed to %s at %s: %w", r.From, r.To, locate(record), err)}
		case next != nil && !l.side:
			moves = append(moves, cdc.Rename{From: r.From, To: r.To, Intact: true, Next: next})
		}
	}
	for _, r := range renames {
		if !l.isSelected(r.To) && !slices.ContainsFunc(renames, func(other cdc.Rename) bool { return other.To == r.From }) {
			if err := l.setDropped(l.awaiting(r.From, at), &at, record); err != nil {
				return err
			}
		}
	}
	for _, move := range moves {
		l.events = append(l.events, cdc.Event{Kind: cdc.Replaced, Table: move.From, Cause: "the statement at " + locate(record)})
		l.unfollow(move.From)
		delete(l.tables, move.From)
		l.topic.announced.Delete(move.From)
	}
	for _, move := range moves {
		l.unfollow(move.To)
		l.topic.announced.Store(move.To, cdc.Found{Table: move.Next, Since: l.at()})
	}
	l.renames = moves
	return nil
}

// keepRows passes over renames. The tables that get a name go on with the rows that they have.
func (l *log) keepRows(renames []cdc.Rename, at place, record *kgo.Record) error {
	for _, r := range renames {
		if err := l.setDropped(l.awaiting(r.To, at), nil, record); err != nil {
			return err
		}
	}
	return nil
}

func (l *log) isSelected(name schema.Name) bool {
	selected, _ := l.selects(name) // the table's first row reports any error
	return selected
}

var errNotFollowed = errors.New("--schema_change lenient goes on without following it")

// renamedTable returns a followed table under its new name. It returns nil if no rows move from one selected name to another.
func (l *log) renamedTable(r cdc.Rename, all []cdc.Rename, at place) (*table, error) {
	from := l.awaiting(r.From, at)
	holder, _ := l.bearer(r.To, at)
	leaves := slices.IndexFunc(all, func(other cdc.Rename) bool { return other.From == r.To })
	isVacated := leaves >= 0 && l.isSelected(all[leaves].To)
	switch {
	case !l.isSelected(r.To), holder != nil && l.awaiting(r.To, at) == nil && from == nil:
		return nil, nil
	case !l.isSelected(r.From), from == nil && (holder != nil && !isVacated || l.isTopicOfOne(r.To)):
		return nil, fmt.Errorf("the job has none of its rows under the old name, or has them from another topic; %w", errNotFollowed)
	case from == nil: // it has had no rows
		return nil, nil
	case l.cfg.Naming.Target(r.From) != l.cfg.Naming.Target(r.To):
		return nil, fmt.Errorf("its rows are in another target; --table_mapping %s=%s keeps it there, and %w",
			l.cfg.Naming.Base(r.To), l.cfg.Naming.Target(r.From), errNotFollowed)
	case isCycle(all, r), holder != nil && !isVacated && (len(l.next) > 1 || l.awaiting(r.To, at) == nil || l.cfg.KeepsTruncated):
		return nil, fmt.Errorf("the target has rows under both names, and nothing tells which to keep; %w", errNotFollowed)
	}
	d := from.definition
	d.FormerNames, d.Dropped = append(slices.Clip(d.FormerNames), formerName{r.From, at}), nil
	if holder != nil && !isVacated && holder.definition.FormerNames != nil {
		d.Replaced = slices.Concat(d.Replaced, holder.definition.Replaced, [][]formerName{holder.definition.FormerNames})
	}
	next, err := l.cfg.newTable(r.To, d)
	if err == nil && !slices.Equal(next.described.Excluded, from.described.Excluded) {
		err = errors.New("--excluding_columns has to match the same columns under both names")
	}
	return next, err
}

// isCycle reports whether a table is one of several that exchange their names.
func isCycle(all []cdc.Rename, r cdc.Rename) bool {
	name := r.To
	for range all {
		i := slices.IndexFunc(all, func(other cdc.Rename) bool { return other.From == name })
		if i < 0 {
			return false
		}
		name = all[i].To
	}
	return true
}

// isTopicOfOne reports whether Canal or Maxwell has named the topic for a table, so that any other name has another topic.
func (l *log) isTopicOfOne(name schema.Name) bool {
	return isNamedFor(l.topic.Address(), name) || strings.HasSuffix(l.topic.Address(), topicName(name.Database+"_"+name.Table))
}
