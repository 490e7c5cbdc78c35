// Package join binds the query of a wide table to the targets that it reads, which are its inputs. It keeps no state and does no I/O.
//
// The first table of a query is its root. Every other is joined by its whole key, so a root row gives at most one row.
package join

import (
	"fmt"
	"slices"
	"strings"

	"lakesync/schema"
	"lakesync/schema/expression"
)

// Definition is a wide table as the user has asked for it.
type Definition struct {
	// Name is as a target's, once the job's options are complete.
	Name  string
	Query *expression.Query
}

// Parse reads "NAME=QUERY".
func Parse(text string) (d Definition, err error) {
	name, query, _ := strings.Cut(text, "=")
	d.Name = strings.TrimSpace(name)
	if len(strings.Fields(d.Name)) != 1 || strings.TrimSpace(query) == "" {
		return d, fmt.Errorf("expected NAME=QUERY, as in 'enriched=SELECT o.id, u.name FROM orders o JOIN users u ON o.buyer = u.id'")
	}
	d.Query, err = expression.ParseQuery(query)
	return d, err
}

// Resolve returns the name of the target that each table of the query stands for, given those of all.
func (d Definition) Resolve(naming schema.Naming, targets []string) (inputs []string, _ error) {
	for _, table := range d.Query.Tables {
		found := candidates(table, naming, targets)
		switch {
		case len(found) > 1:
			return nil, table.Mistakef("this could be %s; name it with its database", schema.Enumerate(found))
		case len(found) == 1:
			inputs = append(inputs, found[0])
		case schema.Nearest(table.Table, targets) != "":
			return nil, table.Mistakef("the job has no target %s; did you mean %s?", table.Table, schema.Nearest(table.Table, targets))
		default:
			return nil, table.Mistakef("the job has no target %s; a query names the tables as the lake has them, and those are %s", table.Table, schema.Enumerate(targets))
		}
	}
	return inputs, nil
}

// candidates prefers a target of the same spelling, and one in the job's own database.
func candidates(table expression.TableReference, naming schema.Naming, targets []string) []string {
	name := table.Table
	if table.Database != "" && table.Database != naming.Home {
		name = table.Database + "." + name
	}
	for _, matches := range []func(string) bool{
		func(target string) bool { return target == name },
		func(target string) bool { return strings.EqualFold(target, name) },
		func(target string) bool {
			_, bare, _ := strings.Cut(target, ".")
			return naming.IsQualified() && table.Database == "" && strings.EqualFold(bare, name)
		},
	} {
		if found := slices.DeleteFunc(slices.Clone(targets), func(target string) bool { return !matches(target) }); len(found) > 0 {
			return found
		}
	}
	return nil
}
