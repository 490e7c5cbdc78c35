package route

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/actions/engine/state"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// The functions in this file make a target's new rows from its old ones, without reading the source.

// marksIn returns what tells the rows of each route under a layout that was made by a recipe, as state.MarksOf does.
func (t *Target) marksIn(layout *schema.Layout, recipe map[string]string) []schema.Marks {
	routes := make([]state.Route, len(t.routes))
	for i, r := range t.routes {
		routes[i] = state.Route{Name: r.Name(), Label: r.label}
	}
	return state.MarksOf(routes, layout, recipe)
}

// conversions says how to carry the rows of some routes to another layout, from one that was made by a recipe.
func (t *Target) conversions(from *schema.Layout, recipe map[string]string, to *schema.Layout, carried func(*Route) bool) (conversions []lakehouse.Conversion, err error) {
	for i, marks := range t.marksIn(from, recipe) {
		r := t.routes[i]
		if marks == nil || !carried(r) {
			continue
		}
		projection, err := t.set.job.Shape.Project(r.described(), to)
		if err != nil {
			return nil, err
		}
		conversions = append(conversions, lakehouse.Conversion{Marks: marks, Convert: func(columns []arrow.Array) ([]arrow.Array, error) {
			converted, err := projection.Carry(columns, from)
			if err != nil {
				return nil, fmt.Errorf("cannot convert the rows that %s keeps of %s: %w; undo the change of the options, or remove a dropped shard's rows with drop_shard",
					t.Table, r.label, err)
			}
			return converted, nil
		}})
	}
	return conversions, nil
}

// rewrite carries out plan.Rewrite.
func (t *Target) rewrite(ctx context.Context, next *schema.Layout, obstacle string) error {
	job := t.set.job
	job.Log.Info("rewriting the table", "target", t.Table, "cause", obstacle)
	for _, b := range t.currentBranches() {
		recipe := t.recipe
		if b == t.Table.Main() {
			t.Table.KeepHead()
			t.unmerged = t.unmerged || next.HasSourceField() && !b.Layout().HasSourceField()
			recipe = t.mainRecipe
		}
		conversions, err := t.conversions(b.Layout(), recipe, next, func(*Route) bool { return true })
		if err != nil {
			return err
		}
		if err := b.Convert(ctx, next, job.BufferBytes/2, conversions...); err != nil {
			return err
		}
	}
	return nil
}

// convert carries out plan.Convert.
func (t *Target) convert(ctx context.Context, next *schema.Layout, obstacle string) error {
	for _, b := range t.currentBranches() {
		if err := t.convertBranch(ctx, b, next, obstacle); err != nil {
			return fmt.Errorf("cannot rewrite %s, in which %s: %w; --recopy %s reads its messages again", t.Table, obstacle, err, schema.ShellPattern(t.Name))
		}
	}
	return nil
}

func (t *Target) convertBranch(ctx context.Context, b *lakehouse.Branch, next *schema.Layout, obstacle string) error {
	job, from := t.set.job, b.Layout()
	empty, err := b.IsEmpty()
	if err != nil {
		return err
	}
	if !empty {
		if from.Mode != next.Mode && slices.Contains([]schema.Mode{from.Mode, next.Mode}, schema.Append) {
			return errors.New("only one of the two keeps every version of a row; name the key with --primary_keys")
		}
		job.Log.Info("rewriting the table", "target", t.Table, "cause", obstacle)
		t.Table.KeepHead()
	}
	return b.Convert(ctx, next, job.BufferBytes/2, lakehouse.Conversion{Convert: func(columns []arrow.Array) ([]arrow.Array, error) {
		return schema.Convert(columns, from, next, t.routes[0].label)
	}})
}
