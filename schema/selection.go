package schema

import (
	"slices"
	"strings"
)

// Filter keeps the names that match every Include and not Exclude.
type Filter struct {
	Include []*Pattern
	Exclude *Pattern
}

// Match reports whether the filter keeps something that has these names. A pattern may match any of them.
func (f Filter) Match(names ...string) (bool, error) {
	for _, p := range f.Include {
		if matches, err := p.Filter(names); len(matches) == 0 {
			return false, err
		}
	}
	excluded, err := f.Exclude.Filter(names)
	return len(excluded) == 0 && err == nil, err
}

// check fails unless the filter keeps one of names, which are called what.
func (f Filter) check(what string, names []string) error {
	for _, p := range f.Include {
		if err := p.CheckSpelling(names); err != nil {
			return err
		}
	}
	if len(names) == 0 {
		return Usagef("found no %s; check the name and that the user has SELECT on it", what)
	}
	for _, p := range f.Include {
		matches, err := p.Filter(names)
		if err != nil {
			return err
		}
		if len(matches) == 0 {
			return Usagef("%s matches no %s; patterns match whole names, and there are: %s%s", p, what, Enumerate(names), p.Suggest(names))
		}
		names = matches
	}
	excluded, err := f.Exclude.Filter(names)
	if err == nil && len(excluded) == len(names) {
		return Usagef("%s leaves no %s; it matches all of: %s", f.Exclude, what, Enumerate(names))
	}
	return err
}

// CheckCase fails if a pattern spells out in lower case a name that is not.
func (f Filter) CheckCase(names []string) error {
	for _, p := range append(slices.Clip(f.Include), f.Exclude) {
		for _, name := range names {
			lower := strings.ToLower(name)
			if !strings.Contains(p.Text(), lower) || slices.Contains(names, lower) {
				continue
			}
			if matches, _ := p.Filter([]string{name, lower}); slices.Equal(matches, []string{lower}) {
				return Usagef("%s does not match %s; names are matched as the server's catalog spells them", p, name)
			}
		}
	}
	return nil
}

// Selection says which source tables a job syncs.
type Selection struct {
	Databases, Tables Filter
	// Qualified is for "database.table".
	Qualified Filter
}

// Match reports whether the table is selected.
func (s Selection) Match(name Name) (bool, error) {
	if matched, err := s.Databases.Match(name.Qualifiers()...); !matched {
		return false, err
	}
	if matched, err := s.Tables.Match(name.Table); !matched {
		return false, err
	}
	return s.Qualified.Match(name.Original().String())
}

// Check explains why nothing is selected, given
// all databases and the bare names of the tables in the selected ones.
func (s Selection) Check(databases, tables []string) error {
	if err := s.Databases.check("database", Distinct(databases)); err != nil {
		return err
	}
	return s.Tables.check("table in the selected databases", Distinct(tables))
}

// Distinct returns the names in some lists, sorted and each once.
func Distinct(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}
