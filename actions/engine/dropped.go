package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/lakehouse"
	"lakesync/schema"
)

// A dropped shard is a source table that a merged target follows no more. Its rows stay through
// every new copy and schema change, since no copy could bring them back, until drop_shard removes them.

// DroppedShard is such a table. Its JSON names are promised to scripts.
type DroppedShard struct {
	Source string `json:"source"`
	Rows   int64  `json:"rows"`
}

// marksOfShards returns, for each shard, what tells its rows under a layout. A shard that joined the
// target after the layout was made has the marks of an earlier one, and no rows: it gets nil.
func marksOfShards(shards []shardState, layout *schema.Layout, recipe map[string]string) []schema.Marks {
	all, seen := make([]schema.Marks, len(shards)), map[string]bool{}
	for i, stored := range shards {
		marks := layout.Labels(recipe, stored.Name, stored.Label).InKey(layout)
		if text := fmt.Sprintf("%q", marks); !seen[text] {
			all[i], seen[text] = marks, true
		}
	}
	return all
}

// mainMarks returns the marks of each shard in the main branch.
func (s targetState) mainMarks(table *lakehouse.Table) []schema.Marks {
	return marksOfShards(s.Shards, table.Main().Layout(), s.recipeOfMain())
}

func (t *target) mainMarks() []schema.Marks { return t.marksIn(t.table.Main().Layout(), t.mainRecipe) }

func (t *target) marksIn(layout *schema.Layout, recipe map[string]string) []schema.Marks {
	shards := make([]shardState, len(t.shards))
	for i, sh := range t.shards {
		shards[i] = shardState{Name: sh.name(), Label: sh.label}
	}
	return marksOfShards(shards, layout, recipe)
}

// droppedShards counts the rows of each dropped shard of a merged target.
func (s targetState) droppedShards(ctx context.Context, table *lakehouse.Table) ([]DroppedShard, error) {
	dropped := []DroppedShard{}
	if len(s.Shards) < 2 {
		return dropped, nil
	}
	for i, marks := range s.mainMarks(table) {
		if stored := s.Shards[i]; stored.Detached && !stored.Removed {
			shard := DroppedShard{Source: stored.Label}
			if marks != nil {
				var err error
				if shard.Rows, err = table.Main().Count(ctx, marks); err != nil {
					return nil, fmt.Errorf("count the rows of %s in %s: %w", stored.Label, table, err)
				}
			}
			dropped = append(dropped, shard)
		}
	}
	return dropped, nil
}

// ShardRemoval says how to remove the dropped shard with that label. The state keeps the shard, marked
// as removed, since the target's columns and key follow from its shards. The next sync forgets it.
func ShardRemoval(table *lakehouse.Table, label string) (removal lakehouse.ShardRemoval, err error) {
	var state targetState
	if err := json.Unmarshal(table.State(), &state); err != nil {
		return removal, fmt.Errorf("read the state of %s: %w", table, err)
	}
	var labels, dropped []string
	for _, stored := range state.Shards {
		if !stored.Removed {
			labels = append(labels, stored.Label)
		}
		if !stored.Removed && stored.Detached {
			dropped = append(dropped, stored.Label)
		}
	}
	i := slices.IndexFunc(state.Shards, func(stored shardState) bool { return stored.Label == label && !stored.Removed })
	switch {
	case i < 0 && dropped == nil:
		return removal, schema.Usagef("%s has no shard %s, and none that was dropped", table, label)
	case i < 0:
		return removal, schema.Usagef("%s has no shard %s; those that were dropped are: %s", table, label, schema.Enumerate(dropped))
	case !state.Shards[i].Detached:
		return removal, schema.Usagef("%s is still synced into %s; drop it at the source or leave it out of the job, and run the sync first", label, table)
	case len(labels) == 1:
		return removal, schema.Usagef("%s has no other source than %s; drop the table itself", table, label)
	case state.Shards[i].Staged:
		return removal, fmt.Errorf("%s is being copied again, with the rows of %s; try again once that is complete", table, label)
	}
	removal.Marks = state.mainMarks(table)[i]
	state.Shards[i].Removed, state.Shards[i].RenamedTo = true, nil
	state.Unaudited++ // which has the next sync mark the changelog
	removal.State, err = json.Marshal(state)
	return removal, err
}

// keptColumns names the columns in which rows that no copy can bring back may have values.
func (r *run) keptColumns(t *target) (names []string) {
	for _, sh := range t.where(func(sh *shard) bool { return sh.Detached }) {
		for _, column := range sh.table.Schema().Columns {
			names = append(names, r.Shape.Name(column.Name))
		}
	}
	return schema.Distinct(names)
}

// conversions says how to carry the rows of some shards to another layout, from one that was made under a recipe.
func (r *run) conversions(t *target, from *schema.Layout, recipe map[string]string, to *schema.Layout, carried func(*shard) bool) ([]lakehouse.Conversion, error) {
	var conversions []lakehouse.Conversion
	for i, marks := range t.marksIn(from, recipe) {
		sh := t.shards[i]
		if marks == nil || !carried(sh) {
			continue
		}
		projection, err := r.Shape.Project(sh.described(), to)
		if err != nil {
			return nil, err
		}
		conversions = append(conversions, lakehouse.Conversion{Marks: marks, Convert: func(columns []arrow.Array) ([]arrow.Array, error) {
			converted, err := projection.Carry(columns, from)
			if err != nil {
				return nil, fmt.Errorf("cannot convert the rows that %s keeps of %s: %w; undo the change of the options, or remove a dropped shard's rows with drop_shard",
					t.table, sh.label, err)
			}
			return converted, nil
		}})
	}
	return conversions, nil
}

// detach keeps a shard's rows, and follows it no further. A new copy that is not complete gives way to the rows from before it.
func (p *planner) detach(ctx context.Context, sh *shard, cause string) error {
	if sh.Detached {
		return nil
	}
	t := sh.target
	p.Log.Warn("the target keeps the rows of a table that is synced no more", "table", sh.label, "target", t.table, "cause", cause)
	if p.workOn(t).awaitsCopy(sh) || sh.server.stream != nil {
		if err := sh.removeStaged(ctx); err != nil {
			return err
		}
	}
	p.endCopy(sh)
	sh.shardFlags, t.changed = shardFlags{Detached: true, Staged: sh.Staged}, true
	return nil
}
