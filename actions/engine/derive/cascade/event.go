package cascade

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/cdc"
	"lakesync/schema"
)

// event is the delete or update of a row that may have children.
type event struct {
	table schema.Name
	// stored is the table's definition, if the row is a stored one.
	stored *schema.Table
	// before has no batch if the log does not tell the row's values.
	before, after row
	deleted       bool
	*origin
}

// origin is the logged change with which a cascade began.
type origin struct {
	stamp
	taken []takenPath
}

// takenPath is a path that a cascade has taken, and whether it has found rows that way.
type takenPath struct {
	path
	found bool
}

// stamp is a change's place in the log.
type stamp struct {
	sequence, time int64
	commit         cdc.Position
}

func eventsOf(parents cdc.ParentChanges) []event {
	var before, after *batch
	if parents.Old != nil {
		before, after = &batch{names: parents.Columns, arrays: parents.Old}, &batch{names: parents.Columns, arrays: parents.New}
	}
	events, origins := make([]event, len(parents.Deleted)), make([]origin, len(parents.Deleted))
	for i, deleted := range parents.Deleted {
		origins[i].stamp = stamp{parents.Sequence[i], parents.Times[i], parents.Commits[i]}
		events[i] = event{table: parents.Table, before: row{batch: before, index: i}, after: row{batch: after, index: i}, deleted: deleted, origin: &origins[i]}
	}
	return events
}

// paths returns those that the event takes out of its table.
func (e event) paths(g graph, out []path) []path {
	for _, key := range g[e.table] {
		p := path{key, e.deleted}
		if p.action() != schema.NoAction && (e.deleted || slices.ContainsFunc(key.Referenced, e.changes)) && !e.hasNull(key.Referenced) {
			out = append(out, p)
		}
	}
	return out
}

// changes reports whether an update may change a column. InnoDB goes by the bytes here, and not by the collation.
func (e event) changes(column string) bool {
	if e.before.batch == nil {
		return true
	}
	before, _ := e.before.get(column)
	after, _ := e.after.get(column)
	return !before.isIdentical(after)
}

// value returns what the row had in a column, and whether that is known.
func (e event) value(column string) (value cell, known bool) {
	if e.before.batch == nil || e.stored != nil && !e.stored.HasSourceColumn(column) {
		return cell{}, false
	}
	value, known = e.before.get(column)
	// A zero date is stored as NULL, and unlike NULL it has children.
	if known && value.values != nil && value.isNull() {
		kind := value.values.DataType().ID()
		known = kind != arrow.DATE32 && kind != arrow.TIMESTAMP
	}
	return value, known
}

func (e event) knows(columns []string) bool {
	return !slices.ContainsFunc(columns, func(column string) bool {
		_, known := e.value(column)
		return !known
	})
}

// hasNull reports whether the row had NULL in one of some columns, and so no children by them.
func (e event) hasNull(columns []string) bool {
	return slices.ContainsFunc(columns, func(column string) bool {
		value, known := e.value(column)
		return known && value.isNull()
	})
}

// assignments returns what a path sets in the children, if it updates them. A column whose parent
// keeps its value keeps its own, which may be spelled otherwise.
func (e event) assignments(p path) (assignments []assignment) {
	for i, column := range p.Columns {
		if p.action() == schema.SetNull {
			assignments = append(assignments, assignment{column: column})
		} else if !e.deleted && e.changes(p.Referenced[i]) {
			value, _ := e.after.get(p.Referenced[i])
			assignments = append(assignments, assignment{column, value})
		}
	}
	return assignments
}

// take notes that the cascade takes a path, and reports whether its outcome now depends on the server's order of constraints.
// That order goes by the parent's indexes as InnoDB numbers them, which no statement shows.
func (o *origin) take(p path, found bool) (ambiguous bool) {
	i := slices.IndexFunc(o.taken, func(t takenPath) bool { return t.is(p) })
	if i < 0 {
		i, o.taken = len(o.taken), append(o.taken, takenPath{path: p})
	}
	o.taken[i].found = o.taken[i].found || found
	return slices.ContainsFunc(o.taken, func(other takenPath) bool {
		return other.Child == p.Child && (other.found || o.taken[i].found) && (p.conflicts(other.path) || other.conflicts(p))
	})
}
