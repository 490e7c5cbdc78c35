package plan

import (
	"fmt"
	"slices"

	"lakesync/schema"
)

// --excluding_columns goes by names. A column or a table that is renamed, rotated or copied has the
// same secrets under a name that the pattern may miss, and would be synced at once.

// CheckExcluded fails if a change of definition may let an excluded column in under another name.
func CheckExcluded(old, next *schema.Table, cause string) error {
	if added := onlyIn(next.AtSource(), old.AtSource()); added != nil && len(next.Excluded) < len(old.Excluded) {
		return fmt.Errorf("an excluded column of %s may have been renamed to %s: %s\n"+
			"add the new name to --excluding_columns; or, to sync it, run once with --recopy %s",
			old.Name, schema.Enumerate(added), cause, schema.ShellPattern(old.Name.Table))
	}
	return nil
}

func onlyIn(a, b *schema.Table) (names []string) {
	for _, column := range a.Columns {
		if b.Column(column.Name) < 0 {
			names = append(names, column.Name)
		}
	}
	return names
}

// CheckLookalike fails if a table would bring in a column that is excluded from one of some others, which is much like it.
// former is the table that bore its name so far, or nil.
func CheckLookalike(table, former *schema.Table, others []*schema.Table) error {
	for _, other := range others {
		for _, column := range other.Excluded {
			isNew := former == nil || !showsField(former, column)
			if isNew && other.Name.Unrouted() != table.Name.Unrouted() && showsField(table, column) && isLike(table.AtSource(), other.AtSource()) {
				return fmt.Errorf("%s may have been renamed or copied from %s, and --excluding_columns does not match its column %s; "+
					"add it to that pattern; or, to sync it, run once with --recopy %s", table.Name, other.Name, column, schema.ShellPattern(table.Name.Table))
			}
		}
	}
	return nil
}

// showsField reports whether a target may get the values of a column, or of a field of its documents.
func showsField(table *schema.Table, name string) bool {
	if source := table.AtSource(); source.Documents != nil {
		return table.Shows(source.Documents.Column) && !slices.Contains(source.Excluded, name)
	}
	return table.Shows(name)
}

// isLike reports whether a table has most of the columns of another, excluded ones included. Of two tables with whole documents, it reports whether they are one.
func isLike(table, other *schema.Table) bool {
	if table.Documents != nil && other.Documents != nil {
		return table.Documents.Collection == other.Documents.Collection
	}
	names := slices.Clone(other.Excluded)
	for _, column := range other.Columns {
		names = append(names, column.Name)
	}
	all := len(names)
	lacking := slices.DeleteFunc(names, func(name string) bool { return table.Column(name) >= 0 || slices.Contains(table.Excluded, name) })
	return 2*len(lacking) < all
}
