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
func (t *Target) conversions(from *schema.Layout, recipe map[string]string, to *schema.Layout, carried func(*Route) bool) ([]lakehouse.Conversion, error) {
	return t.byRoute(from, recipe, carried, func(r *Route) (lakehouse.Conversion, error) { return r.carrying(from, to) })
}

func anyRoute(*Route) bool { return true }

// byRoute returns a conversion for each chosen route that has rows under a layout, with the marks of those rows.
func (t *Target) byRoute(from *schema.Layout, recipe map[string]string, chosen func(*Route) bool,
	conversionOf func(*Route) (lakehouse.Conversion, error),
) (conversions []lakehouse.Conversion, err error) {
	for i, marks := range t.marksIn(from, recipe) {
		r := t.routes[i]
		if marks == nil || !chosen(r) {
			continue
		}
		conversion, err := conversionOf(r)
		if err != nil {
			return nil, err
		}
		conversion.Marks = marks
		conversions = append(conversions, conversion)
	}
	return conversions, nil
}

// carrying returns the conversion that keeps the route's values as the target has them.
func (r *Route) carrying(from, to *schema.Layout) (lakehouse.Conversion, error) {
	table, label := r.Target.Table.String(), r.label
	projection, err := r.Target.set.job.Shape.Project(r.described(), to)
	return lakehouse.Conversion{Convert: func(columns []arrow.Array) ([]arrow.Array, error) {
		converted, err := projection.Carry(columns, from)
		if err != nil {
			return nil, fmt.Errorf("cannot convert the rows that %s keeps of %s: %w; undo the change of the options, or remove a dropped shard's rows with drop_shard",
				table, label, err)
		}
		return converted, nil
	}}, err
}

// beginRewrite gives the main branch a layout. Its rows follow in Set.FinishSmallRewrites, or in the background.
func (t *Target) beginRewrite(ctx context.Context, next *schema.Layout, cause string, conversions []lakehouse.Conversion) error {
	t.set.job.Log.Info("rewriting the table", "target", t.Table, "cause", cause)
	t.Table.KeepHead()
	t.unmerged = t.unmerged || next.HasSourceField() && !t.Table.Main().Layout().HasSourceField()
	return t.Table.Main().BeginConversion(ctx, next, conversions...)
}

// carry carries out plan.Carry. The job waits for it, since copies may have to begin in the new files.
func (t *Target) carry(ctx context.Context, next *schema.Layout, obstacle string) error {
	if staging := t.Table.Staging(); staging != nil {
		conversions, err := t.conversions(staging.Layout(), t.recipe, next, anyRoute)
		if err == nil {
			err = staging.Convert(ctx, next, conversions...)
		}
		if err != nil || t.replacing {
			return err
		}
	}
	conversions, err := t.conversions(t.Table.Main().Layout(), t.mainRecipe, next, anyRoute)
	if err == nil {
		err = t.beginRewrite(ctx, next, obstacle, conversions)
	}
	if err != nil {
		return err
	}
	return t.Table.Main().FinishConversion(ctx)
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
			return errors.New("the target would change to or from append-only, which its rows cannot be converted for; name the key with --primary_keys")
		}
		job.Log.Info("rewriting the table", "target", t.Table, "cause", obstacle)
		t.Table.KeepHead()
	}
	return b.Reinsert(ctx, next, job.BufferBytes/2, lakehouse.Conversion{Convert: func(columns []arrow.Array) ([]arrow.Array, error) {
		return schema.Convert(columns, from, next, t.routes[0].label)
	}})
}
