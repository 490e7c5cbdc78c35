package engine

import (
	"cmp"
	"maps"
	"slices"

	"lakesync/schema"
)

// checkNames finds the names in the job's options that are misspelled. It runs once the tables are described, and before any write.
func (r *run) checkNames() error {
	return cmp.Or(r.checkExcludedColumns(), r.checkTablePatterns())
}

// checkExcludedColumns finds a misspelled pattern, which would let the secrets in.
func (r *run) checkExcludedColumns() error {
	if r.ExcludedColumns == nil {
		return nil
	}
	var tables []*schema.Table
	for _, t := range r.sortedTargets() {
		for _, sh := range t.shards {
			if tables = append(tables, sh.table.Schema()); len(sh.table.Schema().Excluded) > 0 {
				return nil
			}
		}
	}
	err := r.ExcludedColumns.CheckColumns(tables)
	if err == nil {
		r.Log.Warn(r.ExcludedColumns.String() + " matches no column")
	}
	return err
}

// checkTablePatterns finds a misspelled pattern, which would leave a table unchecked or unaudited.
func (r *run) checkTablePatterns() error {
	tables := slices.Clone(r.selected)
	for _, s := range r.servers {
		tables = slices.AppendSeq(tables, maps.Keys(s.shards)) // some may have been dropped
	}
	err := r.checkMatches(r.Changelog, tables)
	for _, rule := range r.Shape.Rules {
		err = cmp.Or(err, r.checkMatches(rule.Tables, tables))
	}
	return err
}

// checkMatches fails if a pattern that is given matches none of the tables.
func (r *run) checkMatches(pattern *schema.Pattern, tables []schema.Name) error {
	if pattern == nil {
		return nil
	}
	var names []string
	for _, name := range tables {
		names = append(names, r.spellings(name)...)
	}
	if err := pattern.CheckSpelling(names); err != nil {
		return err
	}
	matches, err := pattern.Filter(names)
	if err == nil && len(matches) == 0 {
		return schema.Usagef("%s matches no selected table", pattern)
	}
	return err
}
