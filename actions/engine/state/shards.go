package state

import (
	"encoding/json"
	"fmt"
	"slices"

	"lakesync/lakehouse"
	"lakesync/schema"
)

// A dropped shard is a source table that a merged target follows no more. Its rows stay through
// every new copy and schema change, since no copy could bring them back, until drop_shard removes them.

// MarksOf returns, for each route, the values that tell its rows under a layout. A route that joined
// the target after the layout was made has the marks of an earlier one, and no rows: it gets nil.
func MarksOf(routes []Route, layout *schema.Layout, recipe map[string]string) []schema.Marks {
	all := make([]schema.Marks, len(routes))
	seen := map[string]bool{}
	for i, r := range routes {
		marks := layout.Labels(recipe, r.Name, r.Label).InKey(layout)
		if text := fmt.Sprintf("%q", marks); !seen[text] {
			all[i], seen[text] = marks, true
		}
	}
	return all
}

// MainMarks returns the marks of each route in the main branch of the target's table.
func (t Target) MainMarks(table *lakehouse.Table) []schema.Marks {
	return MarksOf(t.Routes, table.Main().Layout(), t.RecipeOfMain())
}

// ShardRemoval says how to remove the dropped shard with a label. The state keeps the shard, marked
// as removed, since the target's columns and key follow from its shards. The next sync forgets it.
func ShardRemoval(table *lakehouse.Table, label string) (removal lakehouse.ShardRemoval, err error) {
	t, err := Of(table)
	if err != nil {
		return removal, err
	}
	var labels, dropped []string
	for _, r := range t.Routes {
		if !r.Removed {
			labels = append(labels, r.Label)
		}
		if !r.Removed && r.Detached {
			dropped = append(dropped, r.Label)
		}
	}
	i := slices.IndexFunc(t.Routes, func(r Route) bool { return r.Label == label && !r.Removed })
	switch {
	case i < 0 && dropped == nil:
		return removal, schema.Usagef("%s has no shard %s, and none that was dropped", table, label)
	case i < 0:
		return removal, schema.Usagef("%s has no shard %s; those that were dropped are: %s", table, label, schema.Enumerate(dropped))
	case !t.Routes[i].Detached:
		return removal, schema.Usagef("%s is still synced into %s; drop it at the source or leave it out of the job, and run the sync first", label, table)
	case len(labels) == 1:
		return removal, schema.Usagef("%s has no other source than %s; drop the table itself", table, label)
	case t.Routes[i].Staged:
		return removal, fmt.Errorf("%s is being copied again, with the rows of %s; try again once that is complete", table, label)
	}
	removal.Marks = t.MainMarks(table)[i]
	t.Routes[i].Removed, t.Routes[i].RenamedTo = true, nil
	t.Unaudited++ // which has the next sync mark the changelog
	removal.State, err = json.Marshal(t)
	return removal, err
}
