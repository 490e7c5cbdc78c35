package engine

import (
	"fmt"
	"slices"

	"lakesync/schema"
)

// --excluding_columns goes by names. A table that is renamed, rotated or copied has the same secrets
// under a name that the pattern may miss, and would be synced at once. Its columns give it away.

// checkLookalike fails before a table brings in a column that is excluded from a table much like it.
// known is the shard that bore the table's name so far, if any.
func (r *run) checkLookalike(table *schema.Table, known *shard) error {
	if r.ExcludedColumns == nil || r.Streams != nil {
		return nil
	}
	others := slices.Clone(r.storedWithExclusions)
	for _, t := range r.targets {
		for _, sh := range t.shards {
			others = append(others, sh.table.Schema())
		}
	}
	for _, other := range others {
		for _, column := range other.Excluded {
			isNew := known == nil || known.table.Schema().Column(column) < 0
			if isNew && other.Name != table.Name && table.Column(column) >= 0 && isLike(table, other) {
				return fmt.Errorf("%s may have been renamed or copied from %s, and --excluding_columns does not match its column %s; "+
					"add it to that pattern; or, to sync it, run once with --recopy %s", table.Name, other.Name, column, ShellPattern(table.Name.Table))
			}
		}
	}
	return nil
}

// isLike reports whether a table has most of the columns of another, excluded ones included.
func isLike(table, other *schema.Table) bool {
	names := slices.Clone(other.Excluded)
	for _, column := range other.Columns {
		names = append(names, column.Name)
	}
	all := len(names)
	lacking := slices.DeleteFunc(names, func(name string) bool { return table.Column(name) >= 0 || slices.Contains(table.Excluded, name) })
	return 2*len(lacking) < all
}
