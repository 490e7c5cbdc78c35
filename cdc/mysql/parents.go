package mysql

import (
	"slices"

	"lakesync/cdc"
	"lakesync/schema"
)

// parents gathers a log's cdc.ParentChanges.
type parents struct {
	source *Source
	// byName has the ancestors of the followed tables, by folded name. It is nil until it is needed.
	byName map[schema.Name]*family
	// mismatched are the parents whose events in the transaction at hand did not fit their definitions.
	mismatched []*parent

	// gathered is for the next batch.
	gathered []*parentChanges
	bytes    int
	// changed is set once the transaction at hand has added to it.
	changed bool
}

// family is the followed tables that have one ancestor. Each holds its definition as of its own position,
// so a table counts only once the log has got there.
type family struct {
	waiting, reached []*follower
	parent           *parent // of those reached
}

// reset is for a change in the followed tables.
func (ps *parents) reset() { ps.byName = nil }

// find returns nil unless some descendant of the table needs the transaction.
func (ps *parents) find(name schema.Name, followers map[schema.Name]*follower, txn *transaction) *parent {
	if ps.byName == nil {
		ps.index(followers)
	}
	name = ps.source.fold(name)
	family := ps.byName[name]
	if family == nil {
		return nil
	}
	count := len(family.reached)
	family.waiting = slices.DeleteFunc(family.waiting, func(f *follower) bool {
		needs := !f.since.includes(txn)
		if needs {
			family.reached = append(family.reached, f)
		}
		return needs
	})
	if len(family.reached) > count {
		family.parent = ps.newParent(name, family.reached)
	}
	return family.parent
}

func (ps *parents) index(followers map[schema.Name]*follower) {
	ps.byName = map[schema.Name]*family{}
	for _, f := range followers {
		for name := range f.table.parents() {
			if ps.byName[name] == nil {
				ps.byName[name] = &family{}
			}
			family := ps.byName[name]
			if len(family.waiting) == 0 || family.waiting[len(family.waiting)-1] != f {
				family.waiting = append(family.waiting, f)
			}
		}
	}
}

// noteMisfit has a parent's definition looked up again, once: an event may not fit any definition.
func (ps *parents) noteMisfit(p *parent) {
	if !p.hasMismatch {
		p.hasMismatch, ps.mismatched = true, append(ps.mismatched, p)
	}
}

func (ps *parents) take() (taken []cdc.ParentChanges) {
	for _, part := range ps.gathered {
		changes := part.decode()
		for _, changes.Table = range part.parent.names {
			taken = append(taken, changes)
		}
		part.parent.open = nil
	}
	ps.gathered, ps.bytes = nil, 0
	return taken
}
