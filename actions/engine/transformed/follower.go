package transformed

import (
	"fmt"
	"slices"

	"lakesync/actions/engine/transform"
	"lakesync/cdc"
	"lakesync/schema"
	"lakesync/schema/expression"
)

// follower is a table as the log has been told to follow it. It is immutable.
type follower struct {
	// known is what the caller has, and table nil if that is the source's own.
	known    cdc.Table
	table    *table
	since    cdc.Position
	interest cdc.Interest
	// asked is what that takes of the source's log.
	asked cdc.Interest
	// judgesOld means that the filter can be applied to old rows. An update then has one unless it leaves the filter's inputs as they were.
	// Otherwise a row that fails is deleted by its key, whether the target has it or not.
	judgesOld bool
}

func (f *follower) name() schema.Name { return f.known.Schema().Name }

func newFollower(known cdc.Table, since cdc.Position, interest cdc.Interest, isStream bool) (*follower, error) {
	f := &follower{known: known, since: since, interest: interest, asked: interest, judgesOld: true}
	f.table, _ = known.(*table)
	if f.table == nil {
		return f, nil
	}
	t := f.table
	identity, withFilter := t.inputsOf(interest.Identity, false), t.inputsOf(interest.Identity, true)
	f.asked.Identity = identity
	switch {
	case interest.Mode == schema.Multiset: // every update has to bring its old row
		for place, column := range t.stages.Source.Columns {
			identity[place] = !column.Metadata
		}
	case slices.Equal(identity, withFilter):
	// A message's old row may lack values, or have made-up ones.
	case isStream && interest.OldRows:
		return nil, fmt.Errorf("the changelog of %s would have the keys of the rows that its filter leaves out, since a message need not have the old row; "+
			"filter by the key's columns alone, or do without the changelog", f.name())
	case isStream:
		f.judgesOld = false
	case interest.OldRows:
		f.asked.OldRowsIfLogged = false
	// Deleting by a key that several rows share could remove another of them.
	case interest.Mode == schema.Upsert && !t.isIdentifiedBy(interest.Identity):
		f.asked.Identity = withFilter
	default:
		f.judgesOld = false
	}
	for _, column := range t.Schema().UnsureInDeletes {
		if f.judgesOld && t.Schema().IsFilteredBy([]string{column}) {
			return nil, fmt.Errorf("the filter of %s could miss deletes, since the log may have another value of %s in a deleted row than the table had; "+
				"filter by the columns that %[2]s is computed from", f.name(), column)
		}
	}
	return f, nil
}

// isIdentifiedBy reports whether no two of the source's rows agree in the marked columns.
func (t *table) isIdentifiedBy(columns []bool) bool {
	key := t.Schema().Key
	return len(key) > 0 && !slices.ContainsFunc(key, func(name string) bool { return !columns[t.Schema().Column(name)] })
}

var eventTypes = map[cdc.Op]string{cdc.Insert: "+I", cdc.Update: "+U", cdc.Delete: "-D", cdc.KeyChangeBefore: "-U", cdc.UpdateBefore: "-U"}

// transform returns what some of the source's changes are to the follower. It reports false if they are nothing.
// isBehind means that the log brings changes from before the follower's position, for another target of the table.
func (f *follower) transform(changes cdc.Changes, isBehind, isStream bool) (out cdc.Changes, isAny bool) {
	out = cdc.Changes{Table: f.name(), AfterTruncation: changes.AfterTruncation, Ahead: changes.Ahead}
	if len(changes.Ops) == 0 {
		return out, true
	}
	t, first := f.table, 0
	for isBehind && first < len(changes.Ops) && f.since.Covers(changes.Commits[first]) {
		first, out.AfterTruncation = first+1, false
	}
	in := t.newInput(changes.Rows)
	in.batch.Times, in.batch.EventType = changes.Times, func(row int) string { return eventTypes[changes.Ops[row]] }
	for _, o := range changes.Omissions {
		for _, column := range o.Columns {
			in.noteUnknown(t, cell{o.Row, column}, errOmitted)
		}
	}
	kept, ops := f.filter(in, changes.Ops, first, isStream)
	if len(ops) == 0 {
		// A truncation is at the position of its first row's transaction, which is all that can tell of it now.
		if out.AfterTruncation && out.Ahead == nil && changes.Commits != nil {
			out.Ahead = changes.Commits[0]
		}
		return out, out.AfterTruncation || out.Ahead != nil
	}
	out.Ops, out.Times, out.Commits, out.Sequence = ops, changes.Times, changes.Commits, changes.Sequence
	if len(ops) < len(changes.Ops) {
		out.Times, out.Commits, out.Sequence = transform.Pick(out.Times, kept.rows), transform.Pick(out.Commits, kept.rows), transform.Pick(out.Sequence, kept.rows)
	}
	out.Omissions = t.omissions(in, changes.Omissions, kept, ops)
	out.Rows = t.project(in, kept, func(column int) []int32 { return f.rowsOf(column, kept.rows, out) })
	return out, true
}

// filter returns the rows that go on, and what each then is. A row that the filter cannot judge goes on as a bad row, and so is in no target.
func (f *follower) filter(in *input, ops []cdc.Op, first int, isStream bool) (kept selection, keptOps []cdc.Op) {
	passes := expression.Test(f.table.stages.Conditions, in.batch)
	wasIn := func(row int) bool {
		if !f.judgesOld {
			return true
		}
		holds, _ := passes(row)
		return holds
	}
	kept.rows, keptOps = make([]int32, 0, len(ops)), make([]cdc.Op, 0, len(ops))
	keep := func(row int, op cdc.Op, failure error) {
		kept.add(row, failure)
		keptOps = append(keptOps, op)
	}
	for row := first; row < len(ops); row++ {
		op := ops[row]
		if op == cdc.Delete && wasIn(row) {
			keep(row, op, nil)
		}
		if op.IsOld() { // that of an update goes with the next row
			continue
		}
		holds, failure := passes(row)
		isIn := holds || failure != nil
		hasOld := op == cdc.Update && row > 0 && (ops[row-1] == cdc.KeyChangeBefore || ops[row-1] == cdc.UpdateBefore)
		switch {
		case hasOld && !wasIn(row-1):
			op = cdc.Insert
		case hasOld && !isIn:
			keep(row-1, cdc.Delete, nil)
		case hasOld && (ops[row-1] == cdc.KeyChangeBefore || f.interest.OldRows):
			keep(row-1, ops[row-1], nil)
		// A stream may send a row that it has sent before as an insert.
		case !isIn && !f.judgesOld && f.interest.Mode == schema.Upsert && (op == cdc.Update || isStream):
			keep(row, cdc.Delete, nil)
		}
		if isIn {
			keep(row, op, failure)
		}
	}
	return kept, keptOps
}

// rowsOf skips the rows in which a computed column is omitted, and the old ones that do not have to carry it.
func (f *follower) rowsOf(column int, rows []int32, out cdc.Changes) []int32 {
	rows = slices.Clone(rows)
	if !f.interest.OldRows && !f.interest.Identity[column] {
		for i, op := range out.Ops {
			if op.IsOld() {
				rows[i] = expression.Skip
			}
		}
	}
	for _, o := range out.Omissions {
		if slices.Contains(o.Columns, column) {
			rows[o.Row] = expression.Skip
		}
	}
	return rows
}

// omissions has a column omitted if all of its inputs are, since it then keeps its value too. One that has only some of them makes a bad row.
func (t *table) omissions(in *input, atSource []cdc.Omission, kept selection, ops []cdc.Op) (omissions []cdc.Omission) {
	for _, o := range atSource {
		place, isKept := slices.BinarySearch(kept.rows, int32(o.Row))
		if !isKept || ops[place].IsOld() {
			continue
		}
		// A row that the target lacks may have been filtered out, with values of its own.
		omission := cdc.Omission{Row: place, MayBeNew: o.MayBeNew && !t.Schema().IsFiltered()}
		for i, v := range t.stages.Columns {
			if len(v.Inputs) == 0 || v.Volatile || slices.ContainsFunc(v.Inputs, func(input int) bool { return !slices.Contains(o.Columns, input) }) {
				continue
			}
			omission.Columns = append(omission.Columns, i)
			// In a new row it would be taken for NULL.
			if _, isAsIs := v.AsIs(); !isAsIs && omission.MayBeNew {
				ofNulls, failed := v.Evaluate(expression.Batch{Columns: in.Columns()}, []int32{int32(o.Row)})
				omission.MayBeNew = ofNulls.IsNull(0) && failed == nil
			}
		}
		if omission.Columns != nil {
			omissions = append(omissions, omission)
		}
	}
	return omissions
}
