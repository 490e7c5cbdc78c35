package schema

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// NameOptions are the options of a job that name databases, tables or columns.
type NameOptions struct {
	Selection                                   Selection
	Naming                                      Naming
	Shape                                       *Shape
	ExcludedColumns, Changelog, History, Recopy *Pattern
	// Staged has the pattern of each projection and filter, and Masked that of each of Debezium's masks, for "database.table.column".
	Staged, Masked []*Pattern
	// ChunkColumns maps "table", "database.table" or "" to a column.
	ChunkColumns map[string]string
	// Unrelated matches the names at the source that no misspelling is meant for.
	Unrelated *Pattern
}

// AcceptedNames has, by option, the names with which a job has run, and whether each has ever matched.
// A job stores it, so that what becomes of the source cannot turn its command line into a mistake.
type AcceptedNames map[string]map[string]bool

func (a AcceptedNames) note(option, name string, matched bool) {
	if a[option] == nil {
		a[option] = map[string]bool{}
	}
	a[option][name] = a[option][name] || matched
}

// NameCheck finds the misspelled names in a job's options. A name that matches nothing
// is a mistake if it is near to one that its option misses, and else worth a warning.
type NameCheck struct {
	options           NameOptions
	earlier, accepted AcceptedNames
	// The exclusions. One that is misspelled lets secrets into the lake.
	databases, tables, columns mentions
	// mapped has the patterns of --type_mapping. One that is misspelled gives a column the wrong type.
	mapped []mentions
	// staged and masked have the patterns of the stages. One that is misspelled lets secrets in too.
	staged, masked []mentions
	// passed has the last definition of each table that CheckDefinition has let through.
	passed map[Name]*Table
}

// NewNameCheck takes what the earlier runs of the job have accepted.
func NewNameCheck(options NameOptions, earlier ...AcceptedNames) *NameCheck {
	c := &NameCheck{options: options, earlier: AcceptedNames{}, accepted: AcceptedNames{}, passed: map[Name]*Table{}}
	c.columns = patternMentions(options.ExcludedColumns, columnNoun)
	for _, mapping := range options.Shape.Mapping.Columns {
		c.mapped = append(c.mapped, patternMentions(mapping.Pattern, columnNoun))
	}
	for _, p := range options.Staged {
		c.staged = append(c.staged, patternMentions(p, "selected table"))
	}
	for _, p := range options.Masked {
		c.masked = append(c.masked, patternMentions(p, columnNoun))
	}
	for _, stored := range earlier {
		for option, names := range stored {
			for name, matched := range names {
				c.earlier.note(option, name, matched)
			}
		}
	}
	return c
}

// Accepted returns what the job has to store in place of stored, to which other workers may have added.
func (c *NameCheck) Accepted(stored AcceptedNames) AcceptedNames { return c.accepted.With(stored) }

// With returns a copy in which the names that have matched according to an earlier record count as matched too.
func (a AcceptedNames) With(stored AcceptedNames) AcceptedNames {
	if len(a) == 0 {
		return nil
	}
	merged := AcceptedNames{}
	for option, names := range a {
		for name, matched := range names {
			merged.note(option, name, matched || stored[option][name])
		}
	}
	return merged
}

// findings are the outcome of one check.
type findings struct {
	warnings []string
	mistakes []error
}

// Check holds all options against the source, at the start of a run. It refuses only names that are new to the job.
func (c *NameCheck) Check(inv Inventory) (warnings []string, err error) {
	var f findings
	if inv.Listed {
		c.checkSelection(&f, inv)
	}
	c.checkTableOptions(&f, inv)
	c.checkColumnOptions(&f, inv)
	if !inv.Listed { // the table that is meant may be yet to come, or another worker's
		f = findings{warnings: append(f.warnings, each(f.mistakes, error.Error)...)}
	}
	for _, m := range append([]mentions{c.columns}, c.mapped...) {
		if len(m.list) > 0 {
			c.check(&f, m, qualifiedScope(inv.Synced, inv.Former, c.options.Naming))
		}
	}
	for _, m := range c.masked {
		c.check(&f, m, fullyQualifiedScope(inv.Synced))
	}
	if !inv.Listed && len(inv.Synced) == 0 {
		return nil, nil
	}
	return f.warnings, errors.Join(f.mistakes...)
}

func (c *NameCheck) check(f *findings, m mentions, s scope) {
	if len(m.list) == 0 {
		return
	}
	matched, missed := m.split(s.candidates, c.options.Unrelated)
	matched = append(matched, slices.DeleteFunc(Distinct(s.others), func(name string) bool { return !m.matches(name) })...)
	var absent []string
	for _, n := range m.list {
		matches := slices.ContainsFunc(matched, n.matches)
		hasMatched, hasRun := c.earlier[m.option][n.text]
		c.accepted.note(m.option, n.text, matches || hasMatched)

		var mistake error
		switch {
		case matches && !hasRun && m.option == c.columns.option:
			mistake = m.missedSpelling(n, missed)
		case !matches && !hasMatched:
			mistake = m.mistake(n, missed)
		}
		switch {
		case mistake != nil && hasRun:
			f.warnings = append(f.warnings, mistake.Error())
		case mistake != nil:
			f.mistakes = append(f.mistakes, mistake)
		case !matches:
			absent = append(absent, "'"+n.text+"'")
		}
	}
	if len(absent) > 0 {
		f.warnings = append(f.warnings, fmt.Sprintf("%s matches no %s with %s", m.option, m.noun, Enumerate(absent)))
	}
}

func (c *NameCheck) checkSelection(f *findings, inv Inventory) {
	selection := c.options.Selection
	for _, p := range selection.Databases.Include {
		c.check(f, patternMentions(p, "database"), inv.databaseScope(inv.Databases))
	}
	for _, p := range selection.Tables.Include {
		c.check(f, patternMentions(p, "table"), inv.tableScope(inv.Tables))
	}
	c.databases, c.tables = patternMentions(selection.Databases.Exclude, "database"), patternMentions(selection.Tables.Exclude, "table")
	c.check(f, c.databases, inv.databaseScope(databasesOf(inv.Selected)))
	c.check(f, c.tables, inv.tableScope(each(inv.Selected, tableOf)))
	if excluded := selection.Qualified.Exclude; excluded != nil {
		c.check(f, patternMentions(excluded, "table"), inv.qualifiedTableScope())
	}
}

const chunkOption = "chunk.key-column"

func (c *NameCheck) checkTableOptions(f *findings, inv Inventory) {
	o := c.options
	databases := inv.databaseScope(databasesOf(inv.Selected))
	c.check(f, listMentions("--table_prefix_db", "database", keys(o.Naming.DatabasePrefix), strings.ToLower), databases)
	c.check(f, listMentions("--table_suffix_db", "database", keys(o.Naming.DatabaseSuffix), strings.ToLower), databases)

	c.check(f, listMentions("--table_mapping", "table", keys(o.Naming.Mapping), strings.ToLower), inv.selectedScope(func(name Name) candidate {
		prefixed := Naming{PerDatabase: true}.Base(name)
		if o.Naming.PerDatabase {
			return candidate{[]string{prefixed}, []string{name.Table, name.String()}}
		}
		return candidate{[]string{name.Table}, []string{prefixed}}
	}))
	c.check(f, listMentions("--multiple_table_partition_keys", "table", keys(o.Shape.TablePartition), asWritten), inv.withWides(inv.selectedScope(func(name Name) candidate {
		return candidate{[]string{name.Table}, []string{o.Naming.Target(name)}}
	})))
	c.check(f, listMentions("partition.key", "target", keys(o.Shape.TargetPartition), asWritten), inv.withWides(inv.selectedScope(func(name Name) candidate {
		return candidate{[]string{o.Naming.Target(name)}, []string{name.String()}}
	})))
	c.check(f, listMentions(chunkOption, "table", keys(o.ChunkColumns), asWritten), inv.selectedScope(func(name Name) candidate {
		return candidate{names: []string{name.Table, name.String()}}
	}))

	spelled := inv.selectedScope(func(name Name) candidate { return candidate{names: Spellings(name, o.Naming.Target(name))} })
	for _, p := range []*Pattern{o.Changelog, o.History} {
		c.check(f, patternMentions(p, "selected table"), inv.withWides(spelled))
	}
	patterns := append([]*Pattern{o.Shape.SoftDelete, o.Recopy}, o.Staged...)
	for _, rule := range o.Naming.Routes {
		patterns = append(patterns, rule.Tables)
	}
	for _, table := range o.Shape.Tables {
		patterns = append(patterns, table.Tables)
	}
	for _, rule := range o.Shape.Rules {
		patterns = append(patterns, rule.Tables)
	}
	for _, p := range patterns {
		c.check(f, patternMentions(p, "selected table"), spelled)
	}
}

func (c *NameCheck) checkColumnOptions(f *findings, inv Inventory) {
	shape := c.options.Shape
	added := slices.Concat([]string{SourceColumn},
		each(shape.Computed, func(c Computed) string { return c.Name }),
		each(shape.Metadata, func(m Metadata) string { return shape.MetadataPrefix + string(m) }))
	check := func(option string, columns []string, fold func(string) string, applies func(Name) bool) {
		if len(columns) > 0 && slices.ContainsFunc(inv.Synced, func(t *Table) bool { return applies(t.Name) }) {
			c.check(f, listMentions(option, columnNoun, columns, fold), inv.columnScope(applies, added))
		}
	}
	all := func(Name) bool { return true }
	columnOf := func(p Partition) string { return p.Column }

	check("--primary_keys", shape.PrimaryKey, shape.Name, all)
	check("--partition_keys", each(shape.Partition, columnOf), shape.Name, all)
	check("--computed_column", each(shape.Computed, func(c Computed) string { return c.Input }), asWritten, all)
	for _, table := range keys(shape.TablePartition) {
		check("--multiple_table_partition_keys "+table, each(shape.TablePartition[table], columnOf), shape.Name, func(name Name) bool { return name.Table == table })
	}
	for _, table := range keys(c.options.ChunkColumns) {
		check(strings.TrimSpace(chunkOption+" "+table), []string{c.options.ChunkColumns[table]}, strings.ToLower, func(name Name) bool {
			return table == "" || table == name.Table || table == name.String()
		})
	}
}

// CheckDefinition fails if an exclusion, a stage or a type mapping was likely meant for a table, or for one of its columns, and misses it.
// It follows Check, and is for each definition before any of its rows is written.
func (c *NameCheck) CheckDefinition(t *Table) error {
	if c.passed[t.Name] == t {
		return nil
	}
	columns := qualifiedScope([]*Table{t}, nil, c.options.Naming)
	err := errors.Join(
		c.checkExclusion(c.databases, scope{candidates: []candidate{{names: t.Name.Qualifiers()}}}),
		c.checkExclusion(c.tables, scope{candidates: candidates([]string{t.Name.Table})}),
		c.checkExclusion(c.columns, columns),
		c.checkMatched(c.mapped, columns),
		c.checkMatched(c.staged, scope{candidates: []candidate{{names: Spellings(t.Name.Original(), c.options.Naming.Target(t.Name.Original()))}}}),
		c.checkMatched(c.masked, fullyQualifiedScope([]*Table{t})))
	if err == nil {
		c.passed[t.Name] = t
	}
	return err
}

func (c *NameCheck) checkExclusion(m mentions, s scope) error {
	if len(m.list) == 0 {
		return nil
	}
	_, missed := m.split(s.candidates, c.options.Unrelated)
	var mistakes []error
	for _, n := range m.list {
		c.accepted.note(m.option, n.text, slices.ContainsFunc(s.others, n.matches))
		if !c.accepted[m.option][n.text] {
			mistakes = append(mistakes, m.mistake(n, missed))
		} else if m.noun == columnNoun {
			mistakes = append(mistakes, m.missedSpelling(n, missed))
		}
	}
	return errors.Join(mistakes...)
}

// checkMatched fails for the names that have never matched, and are near to a candidate.
func (c *NameCheck) checkMatched(options []mentions, s scope) error {
	var mistakes []error
	for _, m := range options {
		matched, missed := m.split(s.candidates, c.options.Unrelated)
		for _, n := range m.list {
			c.accepted.note(m.option, n.text, slices.ContainsFunc(matched, n.matches) || slices.ContainsFunc(s.others, n.matches))
			if !c.accepted[m.option][n.text] {
				mistakes = append(mistakes, m.mistake(n, missed))
			}
		}
	}
	return errors.Join(mistakes...)
}

func keys[T any](m map[string]T) []string { return slices.Sorted(maps.Keys(m)) }
