// Package transform binds a job's projections, masks and filters to its tables. Together these are a table's stages.
// It keeps no state and does no I/O.
package transform

import (
	"fmt"

	"lakesync/schema"
	"lakesync/schema/expression"
)

// Rules are those of a job. The zero Rules change no table.
//
// A table's masks come first. Each projection that matches then takes the columns that the one before has left. A row has to meet every filter that matches.
type Rules struct {
	Masks       []Mask
	Projections []Projection
	Filters     []Filter
	expression.Settings
}

// Tables says which tables a rule is for.
type Tables struct {
	Pattern *schema.Pattern
	// Unless has the patterns of a pipeline file's earlier rules, since only the first that matches a table counts.
	Unless []*schema.Pattern
	// Origin is what messages call the rule.
	Origin string
	// FromFlink means that its expressions were written for Flink CDC. A filter then sees a projected column before the source's of that name.
	FromFlink bool
}

func (t Tables) match(name schema.Name, target string) (bool, error) {
	for _, earlier := range t.Unless {
		if matches, err := earlier.MatchTable(name, target); matches || err != nil {
			return false, err
		}
	}
	return t.Pattern.MatchTable(name, target)
}

// Projection is a select list for some tables.
type Projection struct {
	Tables
	Text  string
	Items []expression.Item
}

// Filter is a condition for the rows of some tables.
type Filter struct {
	Tables
	Condition *expression.Expression
}

// ParseProjection reads "PATTERN=SELECT-LIST".
func ParseProjection(text string) (p Projection, err error) {
	p.Origin = "--projection"
	p.Pattern, p.Text, err = schema.CutPattern(p.Origin, text, "PATTERN=SELECT-LIST, as in 'people=*, SHA256(email) AS email'")
	if err == nil {
		p.Items, err = expression.ParseSelectList(p.Text)
	}
	return p, err
}

// ParseFilter reads "PATTERN=CONDITION".
func ParseFilter(text string) (f Filter, err error) {
	f.Origin = "--filter"
	f.Pattern, text, err = schema.CutPattern(f.Origin, text, "PATTERN=CONDITION, as in 'orders=tenant = 7'")
	if err != nil {
		return f, err
	}
	f.Condition, err = expression.Parse(text)
	if err != nil {
		return f, fmt.Errorf("%w\nthe condition follows the pattern of its tables and \"=\", as in 'orders=tenant = 7'", err)
	}
	return f, nil
}

// IsEmpty reports whether there are no rules.
func (r *Rules) IsEmpty() bool { return len(r.Masks)+len(r.Projections)+len(r.Filters) == 0 }

// Patterns returns those that name tables, and those that name columns.
func (r *Rules) Patterns() (tables, columns []*schema.Pattern) {
	for _, p := range r.Projections {
		tables = append(tables, p.Pattern)
	}
	for _, f := range r.Filters {
		tables = append(tables, f.Pattern)
	}
	for _, m := range r.Masks {
		columns = append(columns, m.Columns)
	}
	return tables, columns
}

// String spells all that decides what the rules do, apart from the key.
func (r Rules) String() string {
	parts := []string{fmt.Sprint(r.Zone)}
	for _, m := range r.Masks {
		parts = append(parts, m.Columns.Text(), m.label)
	}
	for _, p := range r.Projections {
		parts = append(parts, p.Pattern.Text(), p.Text)
	}
	for _, f := range r.Filters {
		parts = append(parts, f.Pattern.Text(), f.Condition.String())
	}
	return fmt.Sprintf("%q", parts)
}

// matching returns those of some rules that are for a table.
func matching[R interface {
	match(schema.Name, string) (bool, error)
}](rules []R, name schema.Name, target string) (matched []R, err error) {
	for _, rule := range rules {
		matches, err := rule.match(name, target)
		if err != nil {
			return nil, err
		}
		if matches {
			matched = append(matched, rule)
		}
	}
	return matched, nil
}
