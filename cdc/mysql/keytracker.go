package mysql

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/schema"
)

// keyTracker works out the foreign keys and ancestors that the followed tables have after one transaction.
//
// It applies the statements to each table's lineage, and takes a new ancestor from another followed
// table, or else from the server if the ancestor has not been redefined since. Where that does not
// do, the keys are those of the server's present, and of no use until the log has got there.
type keyTracker struct {
	log     *binlog
	present *definitionReader
}

// keyUpdate is one table's part in that.
type keyUpdate struct {
	follower *follower
	// name and def are the table's after the transaction. def has the old keys at first.
	name  schema.Name
	def   *ddl.Table
	cause string
	// rename is set if the table got that name in the transaction.
	rename *cdc.Rename
	// missed is cdc.Effect.CascadesMissed.
	missed bool
	unfit  error
}

// errKeysUnknown means that the log does not tell a table's foreign keys or ancestors.
var errKeysUnknown = errors.New("the foreign keys are not known")

// followKeys adds to the transaction's events and renames what its statements mean for foreign keys.
func (l *binlog) followKeys() error {
	if len(l.txn.statements) == 0 {
		return nil
	}
	k := keyTracker{log: l, present: l.source.newDefinitionReader()}
	var updates, unknown []*keyUpdate
	for _, f := range l.followers {
		u := k.updateOf(f)
		if u == nil {
			continue
		}
		updates = append(updates, u)
		err := k.follow(u)
		if _, isUnfit := errors.AsType[unfit](err); isUnfit || errors.Is(err, errKeysUnknown) {
			unknown = append(unknown, u)
		} else if err != nil {
			return err
		}
	}
	err := k.describe(unknown)
	if err != nil {
		return err
	}
	k.deliver(updates)
	return nil
}

// reviewMisfits describes the ancestors again whose row events did not fit. They may have been altered with sql_log_bin=0.
func (l *binlog) reviewMisfits() error {
	if l.parents.mismatched == nil {
		return nil
	}
	var updates []*keyUpdate
	for _, p := range l.parents.mismatched {
		for _, f := range p.children {
			name := f.table.schema.Name
			isListed := slices.ContainsFunc(updates, func(u *keyUpdate) bool { return u.follower == f })
			if !isListed && l.eventOn(name) == nil {
				updates = append(updates, &keyUpdate{follower: f, name: name, def: f.table.def,
					cause: "the row events of " + p.names[0].String() + " do not fit its definition"})
			}
		}
	}
	l.parents.mismatched = nil
	k := keyTracker{log: l}
	err := k.describe(updates)
	if err != nil {
		return err
	}
	for _, u := range updates {
		// The same definition would have the same events fail to fit, and be looked up for each.
		u.missed = !u.def.HasKeysOf(u.follower.table.def)
		if !u.missed {
			u.def = u.follower.table.def
		}
	}
	k.deliver(updates)
	return nil
}

// eventOn returns the transaction's event for a table, or nil.
func (l *binlog) eventOn(name schema.Name) *cdc.Event {
	i := slices.IndexFunc(l.events, func(e cdc.Event) bool { return e.Table == name })
	if i < 0 {
		return nil
	}
	return &l.events[i]
}

// updateOf returns nil if the transaction leaves the table's keys alone, or has it described again anyway.
func (k keyTracker) updateOf(f *follower) *keyUpdate {
	l, t := k.log, f.table
	if f.since.includes(l.txn) || t.def.Cascades != nil { // the latter are left to Outdated
		return nil
	}
	u := &keyUpdate{follower: f, name: t.schema.Name, def: t.def}
	event := l.eventOn(u.name)
	renamed := slices.IndexFunc(l.renames, func(r cdc.Rename) bool { return r.From == u.name && r.Intact })
	switch {
	case renamed >= 0:
		u.rename = &l.renames[renamed]
		u.name = u.rename.To
		selected, _ := l.source.selects(u.name) // eventsOf has reported any error
		if selected && (t.lineage != nil || t.keysFrom != nil) {
			return u
		}
	case t.keysFrom != nil:
	case event != nil && event.Kind == cdc.Altered:
		u.def = event.Next.(*table).def
		return u
	case event == nil && t.lineage != nil:
		members, _ := t.lineage.Members()
		for _, s := range withSideEffects(l.txn.statements) {
			writes := slices.ContainsFunc(members, func(member *ddl.Ancestor) bool { return l.mayWrite(s, member.Name) })
			if writes || t.lineage.Concerns(s.Statement) {
				u.cause, u.missed = s.cause, u.missed || writes
			}
		}
		if u.cause != "" {
			return u
		}
	}
	return nil
}

// lineageAfter returns nil if the statements do not tell. Ancestors may be lacking in it.
func (k keyTracker) lineageAfter(t *table) *ddl.Lineage {
	if t.keysFrom != nil || t.def.Cascades != nil {
		return nil
	}
	lineage := ddl.NewLineage(t.schema.Name, t.def, t.source.fold)
	for _, s := range k.log.txn.statements {
		err := lineage.Follow(s.Statement)
		if err != nil {
			t.source.cfg.Log.Debug("asking the server for a table's foreign keys", "table", t.schema.Name, "statement", s.cause, "cause", err)
			return nil
		}
	}
	return lineage
}

// follow gives the update the keys that hold right after the transaction, or fails with errKeysUnknown.
func (k keyTracker) follow(u *keyUpdate) error {
	l, old := k.log, u.follower.table
	lineage := k.lineageAfter(old)
	if lineage == nil {
		return errKeysUnknown
	}
	// A rename may have taken an ancestor out of the binlog.
	members, _ := lineage.Members()
	if slices.ContainsFunc(members, func(m *ddl.Ancestor) bool { return !m.Hidden && l.source.leavesOut(m.Name.Database) }) {
		return errKeysUnknown
	}
	if old.lineage == nil && lineage.Root().ForeignKeys != nil {
		// Other engines ignore a foreign key, and a stored definition need not name its engine.
		current, err := l.others.lookUp(l.ctx, u.name)
		if err != nil {
			return err
		}
		if current.engine != engineInnoDB && current.engine != "" {
			return errKeysUnknown
		}
	}
	var asked []schema.Name
	err := lineage.Complete(func(name schema.Name) error {
		known := k.findInLog(name)
		if known != nil {
			lineage.Put(known)
			return nil
		}
		err := k.present.addAncestor(l.ctx, lineage, name)
		if err == nil {
			asked = append(asked, lineage.Member(name).Mentions()...)
		}
		return err
	})
	if err != nil {
		return err
	}
	kept, err := l.ahead.keeps(l.ctx, l.txn.end, asked)
	if err != nil {
		return err
	}
	if !kept {
		return errKeysUnknown
	}
	err = k.confirmNames(lineage)
	u.def = lineage.Attach(u.def)
	return err
}

// findInLog returns a table as it is after the transaction, if that is a followed one or an ancestor of one. Otherwise it returns nil.
func (k keyTracker) findInLog(name schema.Name) *ddl.Ancestor {
	l := k.log
	for folded, f := range l.followers {
		mentions := folded == name || f.table.lineage != nil && f.table.lineage.Member(name) != nil
		if !mentions || f.since.includes(l.txn) {
			continue
		}
		lineage := k.lineageAfter(f.table)
		if lineage != nil && lineage.Member(name) != nil {
			return lineage.Member(name)
		}
	}
	return nil
}

// confirmNames replaces the guessed names of keys with the server's, where their tables have not been redefined since.
func (k keyTracker) confirmNames(lineage *ddl.Lineage) error {
	l := k.log
	members, _ := lineage.Members()
	for _, member := range members {
		if !slices.ContainsFunc(member.ForeignKeys, func(key ddl.ForeignKey) bool { return key.Guessed }) {
			continue
		}
		def, err := k.present.ancestor(l.ctx, member.Name)
		if _, isUnfit := errors.AsType[unfit](err); isUnfit || def == nil && err == nil {
			continue
		} else if err != nil {
			return err
		}
		current := ddl.NewLineage(member.Name, def, l.source.fold).Root()
		kept, err := l.ahead.keeps(l.ctx, l.txn.end, []schema.Name{member.Name})
		if err != nil {
			return err
		}
		if kept {
			lineage.Put(member.WithNamesOf(current))
		}
	}
	return nil
}

// describe gives the updates the keys of the server's present.
func (k keyTracker) describe(updates []*keyUpdate) error {
	l := k.log
	names := make([]schema.Name, len(updates))
	for i, u := range updates {
		names[i] = u.name
	}
	descriptions, err := l.source.describe(l.ctx, names)
	if err != nil {
		return err
	}
	for _, d := range descriptions {
		u := updates[slices.Index(names, d.name)]
		if d.unfit != nil {
			u.unfit = d.unfit
			continue
		}
		kept := false
		if d.def != nil {
			kept, err = l.ahead.keeps(l.ctx, l.txn.end, ddl.NewLineage(d.name, d.def, l.source.fold).Names())
			if err != nil {
				return err
			}
		}
		if kept {
			u.def = u.def.WithKeysOf(d.def, nil)
			continue
		}
		u.missed = true
		u.def, err = d.deferKeys(u.def)
		if err != nil {
			return err
		}
	}
	return nil
}

// deliver puts the updates into the transaction's events and renames.
func (k keyTracker) deliver(updates []*keyUpdate) {
	l := k.log
	slices.SortFunc(updates, func(a, b *keyUpdate) int { return cmp.Compare(a.name.String(), b.name.String()) })
	for _, u := range updates {
		var next *table
		err := u.unfit
		if err == nil {
			next, err = l.source.newTable(u.name, u.def)
		}
		if u.rename != nil {
			if err != nil {
				u.rename.Intact = false
			} else {
				u.rename.Next, u.rename.CascadesMissed = next, u.missed
			}
			continue
		}
		event := l.eventOn(u.name)
		if event == nil {
			if err == nil && !u.missed && bytes.Equal(next.stored, u.follower.table.stored) {
				continue
			}
			l.events = append(l.events, cdc.Event{Kind: cdc.Altered, Table: u.name, Cause: u.cause})
			event = &l.events[len(l.events)-1]
		}
		if err != nil {
			*event = cdc.Event{Kind: cdc.Replaced, Table: u.name, Cause: fmt.Sprintf("%s (%v)", event.Cause, err)}
		} else {
			event.Next, event.CascadesMissed = next, u.missed
		}
	}
}
