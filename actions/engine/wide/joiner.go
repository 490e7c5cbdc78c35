package wide

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/lakehouse/batches"
	"lakesync/schema"
	"lakesync/schema/expression"
	"lakesync/schema/join"
)

// joiner evaluates a plan over some root rows.
type joiner struct {
	plan *join.Plan
	// finders has one for each table of the plan.
	finders []*finder
}

// joined is what the query makes of some root rows.
type joined struct {
	// columns has one array per field of the wide table. Only its key means anything in a row that is not present.
	columns   []arrow.Array
	isPresent []bool
	// isEligible marks the rows that are present, or that only a lookup join keeps out.
	isEligible []bool
	// tables has what was found in each.
	tables []found
}

// changesAt returns when a row next changes, or end. A lookup join's table changes no row.
func (j joined) changesAt(plan *join.Plan, row int) moment {
	next := end
	for place, table := range j.tables {
		if table.spans != nil && !plan.Tables[place].IsLookup {
			next = min(next, table.spans[row].until)
		}
	}
	return next
}

// rootSince returns the moment of a row's own last change.
func (j joined) rootSince(row int) moment {
	if j.tables[0].spans == nil {
		return start
	}
	return j.tables[0].spans[row].from
}

// joinAt returns the rows of some root keys, each as of its moment.
func (j joiner) joinAt(ctx context.Context, key []arrow.Array, at []moment) (joined, error) {
	root, err := j.finders[0].find(ctx, key, at)
	if err != nil {
		return joined{}, err
	}
	copy(root.columns, key) // so that a deleted row has it too
	return j.join(ctx, root, at)
}

// join takes rows of the root. at is as in finder.find.
func (j joiner) join(ctx context.Context, root found, at []moment) (out joined, err error) {
	out = joined{tables: []found{root}, isEligible: slices.Clone(root.exists), isPresent: slices.Clone(root.exists)}
	e := evaluation{plan: j.plan, batch: expression.Batch{Columns: make([]arrow.Array, j.plan.Width)}}
	e.take(j.plan.Root(), root)
	for place, table := range j.plan.Tables[1:] {
		key, err := e.keyOf(table, root.exists)
		if err != nil {
			return out, err
		}
		moments, isKept := at, out.isEligible
		if table.IsLookup {
			moments, isKept = make([]moment, len(at)), out.isPresent
			for row := range at {
				moments[row] = out.rootSince(row)
			}
		}
		matches, err := j.finders[place+1].find(ctx, key, moments)
		if err != nil {
			return out, err
		}
		e.take(table, matches)
		out.tables = append(out.tables, matches)
		if !table.IsLeft {
			intersect(isKept, matches.exists)
		}
	}
	if err := e.filter(j.plan.Conditions, out.isEligible); err != nil {
		return out, err
	}
	intersect(out.isPresent, out.isEligible)
	if err := e.filter(j.plan.LookupConditions, out.isPresent); err != nil {
		return out, err
	}
	out.columns, err = e.outputs(out)
	return out, err
}

func intersect(mask, with []bool) {
	for row := range mask {
		mask[row] = mask[row] && with[row]
	}
}

// evaluation has the joined rows, as far as their tables have been found.
type evaluation struct {
	plan  *join.Plan
	batch expression.Batch
}

func (e evaluation) take(table *join.Table, rows found) {
	for i, place := range table.Places {
		e.batch.Columns[table.Offset+place] = rows.columns[i]
	}
}

// keyOf returns the values that a table's key has to equal, in its own types. One that those cannot hold is NULL, and so matches nothing.
func (e evaluation) keyOf(table *join.Table, isWanted []bool) (key []arrow.Array, _ error) {
	for i, field := range table.Key {
		values, err := e.value(field.Value, isWanted, "the ON of "+table.Alias)
		if err == nil {
			values, err = schema.Recast(values, field.Value.ResultType(), table.Fields[i].Type)
		}
		if err != nil {
			return nil, err
		}
		key = append(key, values)
	}
	return key, nil
}

// value may fail only in the wanted rows. what names it for an error.
func (e evaluation) value(v *expression.Value, isWanted []bool, what string) (arrow.Array, error) {
	if place, isColumn := v.AsIs(); isColumn {
		return e.batch.Columns[place], nil
	}
	rows := expression.AllRows(len(isWanted))
	for row := range rows {
		if !isWanted[row] {
			rows[row] = expression.Skip
		}
	}
	values, failed := v.Evaluate(e.batch, rows)
	if len(failed) > 0 {
		return nil, e.explain(what, failed[0].Row, failed[0].Err)
	}
	return values, nil
}

func (e evaluation) filter(conditions []*expression.Value, mask []bool) (err error) {
	if conditions == nil {
		return nil
	}
	holds := expression.Test(conditions, e.batch)
	for row := range mask {
		if !mask[row] {
			continue
		}
		if mask[row], err = holds(row); err != nil {
			return e.explain("WHERE", row, err)
		}
	}
	return nil
}

func (e evaluation) outputs(rows joined) (columns []arrow.Array, err error) {
	columns = make([]arrow.Array, len(e.plan.Outputs))
	for i, output := range e.plan.Outputs {
		isWanted := rows.isEligible
		if output.IsFrozen {
			isWanted = rows.isPresent
		}
		if columns[i], err = e.value(output.Value, isWanted, "the column "+e.plan.Layout.Fields[i].Name); err != nil {
			return nil, err
		}
	}
	return columns, nil
}

func (e evaluation) explain(what string, row int, cause error) error {
	root := e.plan.Root()
	var key []string
	for i := range root.Key {
		key = append(key, root.Fields[i].Name+" = "+e.batch.Columns[root.Places[i]].ValueStr(row))
	}
	return fmt.Errorf("%s fails for the row of %s with %s: %w; mend the row or the query", what, root.Input, schema.Enumerate(key), cause)
}

// keepLookups gives the marked rows what their lookup joins have found earlier, in place of what they find now.
func (j *joined) keepLookups(plan *join.Plan, earlier joined, keeps []bool) {
	picks := make([]batches.Pick, len(keeps))
	for row := range picks {
		picks[row].Row = int32(row)
		if keeps[row] {
			picks[row].Batch, j.isPresent[row] = 1, earlier.isPresent[row] && j.isEligible[row]
		}
	}
	for i, output := range plan.Outputs {
		if output.IsFrozen {
			j.columns[i] = batches.GatherColumn([]arrow.Array{j.columns[i], earlier.columns[i]}, picks)
		}
	}
}

// differsFrom reports whether a row is another in the wide table.
func (j joined) differsFrom(other joined, row int) bool {
	if !j.isPresent[row] || !other.isPresent[row] {
		return j.isPresent[row] != other.isPresent[row]
	}
	for i, column := range j.columns {
		if !batches.Equal(column, row, other.columns[i], row) {
			return true
		}
	}
	return false
}
