package mysql

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/schema"
)

// createdWorkingTable returns a Created event if a statement begins an online schema change of a followed table that asks for one.
// It returns nil where the log may not have all that happens to the working table.
func (l *binlog) createdWorkingTable(txn *transaction, s statement) *cdc.Event {
	if s.Kind != ddl.Create || len(txn.statements) > 1 || txn.spool.Len() > 0 || l.source.isFiltered() {
		return nil
	}
	onServer := l.spelling(s.Tables[0])
	if l.followers[l.source.fold(onServer)] != nil || !ddl.IsWorking(onServer.Table) {
		return nil
	}
	original := l.originalOf(onServer)
	if original == nil || !original.WorkingTables || original.since.includes(txn) {
		return nil
	}
	name := original.table.schema.Name
	def := s.EmptyCopyOf(original.table.def, func(like schema.Name) bool { return l.source.fold(like) == l.source.fold(name) })
	if def == nil {
		return nil
	}
	id := sha256.Sum256(fmt.Appendln(nil, txn.end.Server, txn.end.File, txn.end.Offset))
	name.Working = schema.WorkingTable{Name: onServer.Table, ID: hex.EncodeToString(id[:8])}
	def, err := original.table.lendAncestors(name, def)
	if err != nil {
		return nil
	}
	working, err := l.source.newTable(name, def)
	if err != nil {
		return nil
	}
	return &cdc.Event{Kind: cdc.Created, Table: name, Cause: s.cause, Next: working}
}

// originalOf returns the follower of the one table that a working table is named after, or nil.
func (l *binlog) originalOf(working schema.Name) *follower {
	working = l.source.fold(working)
	var originals []*follower
	for name, f := range l.followers {
		if name.Database == working.Database && ddl.IsShadowOf(working.Table, name.Table) && !f.table.schema.Name.IsWorking() {
			originals = append(originals, f)
		}
	}
	if len(originals) != 1 {
		return nil
	}
	return originals[0]
}

// lendAncestors completes the definition of a working table whose foreign keys lead to ancestors of its original.
func (t *table) lendAncestors(name schema.Name, def *ddl.Table) (*ddl.Table, error) {
	if def.ForeignKeys == nil {
		return def, nil
	}
	lineage := ddl.NewLineage(name, def, t.source.fold)
	err := lineage.Complete(func(ancestor schema.Name) error {
		if t.lineage == nil || t.lineage.Member(ancestor) == nil {
			return errKeysUnknown
		}
		lineage.Put(t.lineage.Member(ancestor))
		return nil
	})
	return lineage.Attach(def), err
}
