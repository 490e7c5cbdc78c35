package plan

import (
	"fmt"
	"slices"

	"lakesync/cdc"
	"lakesync/schema"
)

// Stages go by names, as --excluding_columns does. So a masked column, or a masked or filtered table, could get past them under another name.

// CheckWithheld fails if a change of definition or of name may let a column in as it is that was masked or left out. target names the table's.
func CheckWithheld(old, next *schema.Table, effect cdc.Effect, cause, target string) error {
	if old.Transform == nil || next.Transform != nil && next.Transform.Unfit != nil { // that has its own error
		return nil
	}
	remedy := "to go on, run once with --recopy " + schema.ShellPattern(target)
	if old.IsFiltered() && !next.IsFiltered() {
		return fmt.Errorf("%s is filtered, and under its new name %s it would not be: %s\nadd that name to the filter if it is meant for it; %s", old.Name, next.Name, cause, remedy)
	}
	before, after := old.AtSource(), next.AtSource()
	gone := slices.DeleteFunc(slices.Clone(old.Withheld()), func(name string) bool { return after.Column(name) >= 0 && !slices.Contains(effect.Absent, name) })
	for _, column := range after.Columns {
		origin, isTold := effect.SourceOrigins[column.Name]
		if !isTold {
			origin = column.Name
		}
		isNew := before.Column(origin) < 0 && (next.Transform == nil || !slices.Contains(next.Transform.Named, column.Name))
		switch {
		case !next.Shows(column.Name):
		case slices.Contains(old.Withheld(), origin):
			return fmt.Errorf("the masked column %s of %s would be synced as it is, as %s of %s: %s\nmask it under that name if it is to stay masked; %s",
				origin, old.Name, column.Name, next.Name, cause, remedy)
		case isNew && len(gone) > 0:
			return fmt.Errorf("the masked column %s of %s may have been renamed to %s: %s\nmask that column too, or name it in the projection; %s",
				schema.Enumerate(gone), old.Name, column.Name, cause, remedy)
		}
	}
	return nil
}

// CheckUnmaskedLookalike fails if a table is much like some others, and would show what all of those hold back.
// former is the table that bore its name so far, or nil.
func CheckUnmaskedLookalike(table, former *schema.Table, others []*schema.Table, target string) error {
	alike := slices.DeleteFunc(slices.Clone(others), func(other *schema.Table) bool { return !isLike(table.AtSource(), other.AtSource()) })
	isItself := func(other *schema.Table) bool { return other.Name.Unrouted() == table.Name.Unrouted() }
	if len(alike) == 0 || former != nil || slices.ContainsFunc(alike, isItself) || table.Transform != nil && table.Transform.Unfit != nil {
		return nil
	}
	remedy := "add it to that pattern; or, to sync it as it is, run once with --recopy " + schema.ShellPattern(target)
	for _, other := range alike {
		for _, column := range other.Withheld() {
			if table.Shows(column) && !slices.ContainsFunc(alike, func(t *schema.Table) bool { return t.Shows(column) }) {
				return fmt.Errorf("%s may have been renamed or copied from %s, whose column %s is masked or left out by a pattern that does not match it; %s", table.Name, other.Name, column, remedy)
			}
		}
	}
	twins := slices.DeleteFunc(alike, func(other *schema.Table) bool { return !other.AtSource().SameColumns(table.AtSource()) })
	if len(twins) > 0 && !table.IsFiltered() && !slices.ContainsFunc(twins, func(t *schema.Table) bool { return !t.IsFiltered() }) {
		return fmt.Errorf("%s may have been renamed or copied from %s, whose filter has a pattern that does not match it; %s", table.Name, twins[0].Name, remedy)
	}
	return nil
}
