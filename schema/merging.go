package schema

import "slices"

// Tables of one name in several databases are shards. In several schemas they are as often unrelated, like
// auth.users and public.users. So those share a target only if they are alike, or if the user has asked for it.

// CheckAlike fails if table would be merged with an unlike one, and no option asks for that. A target that already
// has several tables, as isSharded tells, also takes one that is some added or dropped columns apart from one of them.
func (n Naming) CheckAlike(table *Table, others []*Table, isSharded bool) error {
	if !table.InSchema || n.MergesUnlike || n.PerDatabase || n.Single != "" || n.Routed(table.Name) != nil {
		return nil
	}
	namesakes := slices.DeleteFunc(slices.Clone(others), func(other *Table) bool {
		return other.Name.Table != table.Name.Table || other.Name == table.Name
	})
	isAlike := func(other *Table) bool {
		has, fits := table.hasColumnsOf(other), other.hasColumnsOf(table)
		return slices.Equal(table.Key, other.Key) && (has && fits || isSharded && (has || fits))
	}
	if len(namesakes) == 0 || slices.ContainsFunc(namesakes, isAlike) {
		return nil
	}
	return Usagef("%s and %s differ in their columns or keys, and would be merged into %s; "+
		"--merge_shards false or --table_prefix_db gives each its own target, and --merge_shards true merges them",
		namesakes[0].Name, table.Name, n.Target(table.Name))
}

// hasColumnsOf reports whether t has each column of other, with a type of the same family.
func (t *Table) hasColumnsOf(other *Table) bool {
	return !slices.ContainsFunc(other.Columns, func(theirs Column) bool {
		i := t.Column(theirs.Name)
		if i < 0 {
			return true
		}
		_, related := Widest(t.Columns[i].Type, theirs.Type)
		return !related
	})
}
