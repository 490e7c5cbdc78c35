package cdctest

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/cdc"
	"lakesync/schema"
)

// OmittedColumn is the one that a stream leaves out of an update which does not change it, as PostgreSQL does with a large value.
const OmittedColumn = "body"

// batchBuilder gathers the changes of one batch.
type batchBuilder struct {
	log             *log
	batch           *cdc.Batch
	tables          []*tableChanges
	hasTransactions bool
}

// tableChanges is cdc.Changes before its rows are decoded.
type tableChanges struct {
	table   *table
	rows    []Row
	changes cdc.Changes
}

// addChanges takes some of the transaction that follows the log's position.
func (b *batchBuilder) addChanges(v *Version, changes []Change) {
	l := b.log
	for _, c := range changes {
		if c.Cascaded && l.source.hidesCascades {
			continue
		}
		if f := l.followers[c.Table]; f != nil && f.since <= l.at {
			l.changed = true
			b.addChange(f, v, c)
		}
		if c.leavesKey() && l.isParent(c.Table) {
			b.addParent(v, c)
		}
	}
}

func (l *log) isParent(name schema.Name) bool {
	for _, f := range l.followers {
		if slices.ContainsFunc(f.table.schema.ForeignKeys, func(key schema.ForeignKey) bool { return key.Parent == name }) {
			return true
		}
	}
	return false
}

func (b *batchBuilder) changesOf(t *table) *tableChanges {
	i := slices.IndexFunc(b.tables, func(c *tableChanges) bool { return c.table == t })
	if i >= 0 {
		return b.tables[i]
	}
	c := &tableChanges{table: t, changes: cdc.Changes{Table: t.schema.Name}}
	b.tables = append(b.tables, c)
	return c
}

func (b *batchBuilder) addChange(f *follower, v *Version, c Change) {
	l, t, out := b.log, f.table, b.changesOf(f.table)
	hasForeignKeys := len(t.schema.OwnForeignKeys()) > 0
	l.sequence++
	add := func(op cdc.Op, row Row) {
		if op.IsOld() && !f.interest.OldRows && !hasForeignKeys {
			row = t.only(row, f.interest.Identity)
		}
		out.rows = append(out.rows, row)
		out.changes.Ops = append(out.changes.Ops, op)
		out.changes.Times = append(out.changes.Times, v.logged.UnixMicro())
		if f.interest.Commits {
			out.changes.Commits = append(out.changes.Commits, l.source.Server.at(l.at+1))
		}
		if hasForeignKeys {
			out.changes.Sequence = append(out.changes.Sequence, l.sequence)
		}
	}
	switch {
	case c.Old == nil:
		add(cdc.Insert, c.New)
		return
	case c.New == nil:
		add(cdc.Delete, c.Old)
		return
	case t.definition.Keyless || c.leavesKey():
		add(cdc.KeyChangeBefore, c.Old)
	case f.interest.OldRows:
		add(cdc.UpdateBefore, c.Old)
	}
	omitted := t.schema.Column(OmittedColumn)
	if l.announce == nil || omitted < 0 || c.Old[OmittedColumn] != c.New[OmittedColumn] {
		add(cdc.Update, c.New)
		return
	}
	out.changes.Omissions = append(out.changes.Omissions, cdc.Omission{Row: len(out.rows), Columns: []int{omitted}})
	add(cdc.Update, c.New.Without(OmittedColumn))
}

func (b *batchBuilder) addParent(v *Version, c Change) {
	l, key := b.log, Column{KeyColumn, schema.Long}
	l.sequence++
	b.batch.Parents = append(b.batch.Parents, cdc.ParentChanges{
		Table: c.Table, Columns: []string{KeyColumn},
		Old: []arrow.Array{key.values([]Row{c.Old})}, New: []arrow.Array{key.values([]Row{c.New})}, Deleted: []bool{c.New == nil},
		Sequence: []int64{l.sequence}, Times: []int64{v.logged.UnixMicro()}, Commits: []cdc.Position{l.source.Server.at(l.at + 1)},
	})
}

func (b *batchBuilder) decode() (all []cdc.Changes, _ error) {
	for _, c := range b.tables {
		c.changes.Rows = c.table.batch(c.rows)
		all = append(all, c.changes)
	}
	return all, nil
}
