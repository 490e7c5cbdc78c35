package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// RouteRule sends the tables that match to a target.
type RouteRule struct {
	// Tables matches "table" or "database.table".
	Tables *Pattern
	// Target is "table" or "database.table". It may have the groups of the pattern, as $1 or ${name}.
	Target string
	// Symbol, if set, stands for the source table's name in Target, which then has no groups.
	Symbol string
}

var groupReference = regexp.MustCompile(`\$(?:(\d)|\{(\w+)\})`)

// ParseRoute reads "PATTERN=TARGET".
func ParseRoute(text string) (RouteRule, error) {
	tables, target, err := CutPattern("--route", text, "PATTERN=TARGET, as in 'orders_\\d+=orders'")
	if err != nil {
		return RouteRule{}, err
	}
	rule := RouteRule{Tables: tables, Target: target}
	return rule, rule.Check()
}

// Check fails for a target that no table can have.
func (r RouteRule) Check() error {
	parts := strings.Split(r.Target, ".")
	if len(parts) > 2 || parts[0] == "" || parts[len(parts)-1] == "" {
		return fmt.Errorf("the target %q is neither TABLE nor DATABASE.TABLE", r.Target)
	}
	if r.Symbol != "" {
		return nil
	}
	var problems []error
	for _, reference := range groupReference.FindAllStringSubmatch(r.Target, -1) {
		if !r.Tables.hasGroup(reference[1] + reference[2]) {
			problems = append(problems, fmt.Errorf("%s has no group for %s; put the part of the pattern that it stands for in parentheses", r.Tables, reference[0]))
		}
	}
	return errors.Join(problems...)
}

func (r RouteRule) String() string { return r.Tables.Text() + "=" + r.Target }

// MarshalJSON implements json.Marshaler, for the digest that names a job.
func (r RouteRule) MarshalJSON() ([]byte, error) {
	return json.Marshal([]string{r.Tables.Text(), r.Target, r.Symbol})
}

// apply returns the target of a table, if the rule matches. Its database is empty unless the rule names one.
func (r RouteRule) apply(source Name) (target Name, matches bool) {
	for _, spelling := range r.Tables.spellings(source, "") {
		if !r.Tables.matches(spelling) {
			continue
		}
		expand := func(template string) string {
			if r.Symbol != "" {
				return strings.ReplaceAll(template, r.Symbol, source.Table)
			}
			return groupReference.ReplaceAllStringFunc(template, func(reference string) string { return r.Tables.group(spelling, strings.Trim(reference, "${}")) })
		}
		// The dot is found first, so that one in a table's name stays a part of that.
		if database, table, isQualified := strings.Cut(r.Target, "."); isQualified {
			return Name{Database: expand(database), Table: expand(table)}, true
		}
		return Name{Table: expand(r.Target)}, true
	}
	return target, false
}
