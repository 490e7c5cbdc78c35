package schema

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// ReservedPrefix begins the names of lakesync's own tables.
const ReservedPrefix = "lakesync_"

const workingPrefix = ReservedPrefix + "working_"

// IsWorkingTarget reports whether a target is that of a working table.
func IsWorkingTarget(target string) bool { return strings.HasPrefix(target, workingPrefix) }

// Naming maps source tables to targets. The keys of its maps are lower case.
type Naming struct {
	// Single, if set, is the one target of every table.
	Single string `json:"single,omitempty"`
	// PerDatabase gives same-named tables of different databases a target each.
	PerDatabase    bool              `json:"per_database,omitempty"`
	Prefix         string            `json:"prefix,omitempty"`
	Suffix         string            `json:"suffix,omitempty"`
	DatabasePrefix map[string]string `json:"database_prefix,omitempty"`
	DatabaseSuffix map[string]string `json:"database_suffix,omitempty"`
	Mapping        map[string]string `json:"mapping,omitempty"`
	LowerCase      bool              `json:"lower_case,omitempty"`
	// MergesUnlike lets tables of several schemas share a target however they differ. A job's name does not depend on it.
	MergesUnlike bool `json:"-"`

	// Routes come before all other options. A table goes to the target of each that matches, or with FirstRoute of the first.
	Routes     []RouteRule `json:"routes,omitempty"`
	FirstRoute bool        `json:"first_route,omitempty"`
	// KeepsDatabase gives a table that no route matches a target in a database of the same name.
	KeepsDatabase bool `json:"keeps_database,omitempty"`
	// Home is the job's own database in the lake.
	Home string `json:"-"`
}

// IsQualified reports whether a target may be in another database than Home. A name that has a dot then has its database before the first.
func (n Naming) IsQualified() bool { return n.KeepsDatabase || len(n.Routes) > 0 }

// Qualify returns the name of the target that is some table of the lake.
func (n Naming) Qualify(database, table string) string {
	if database == n.Home && !strings.Contains(table, ".") || !n.IsQualified() {
		return table
	}
	return database + "." + table
}

// Routed returns the targets that the routes give a table, each once.
func (n Naming) Routed(source Name) (targets []string) {
	for _, rule := range n.Routes {
		routed, matches := rule.apply(source.Original())
		if !matches {
			continue
		}
		target := n.Qualify(cmp.Or(fold(routed.Database, n.LowerCase), n.Home), fold(routed.Table, n.LowerCase))
		if !slices.Contains(targets, target) {
			targets = append(targets, target)
		}
		if n.FirstRoute {
			break
		}
	}
	return targets
}

// Fanned returns a table's name for each of its targets.
func (n Naming) Fanned(source Name) []Name {
	names := []Name{source.Unrouted()}
	for i, target := range n.Routed(source) {
		if source.Target = target; i > 0 {
			names = append(names, source)
		}
	}
	return names
}

// For returns the one of Fanned that has some target. If none has, it returns a name that no listed table bears.
func (n Naming) For(source Name, target string) Name {
	for _, name := range n.Fanned(source) {
		if n.Target(name) == target {
			return name
		}
	}
	if len(n.Routes) > 0 {
		source.Target = target
	}
	return source
}

// IsReserved reports whether a target's name is one of those that lakesync keeps for itself.
func (n Naming) IsReserved(target string) bool {
	if _, table, isQualified := strings.Cut(target, "."); isQualified && n.IsQualified() {
		target = table
	}
	return strings.HasPrefix(target, ReservedPrefix)
}

// Target returns the name of the table that source is written to.
func (n Naming) Target(source Name) string {
	if source.IsWorking() { // two jobs may sync one table into one database
		return fmt.Sprintf("%s%.6x", workingPrefix, sha256.Sum256([]byte(source.Working.ID+n.Target(source.Original()))))
	}
	if source.Target != "" {
		return source.Target
	}
	if routed := n.Routed(source); routed != nil {
		return routed[0]
	}
	if n.KeepsDatabase {
		return n.Qualify(fold(source.Database, n.LowerCase), n.tableOf(source))
	}
	return n.Qualify(n.Home, n.tableOf(source))
}

// tableOf returns the bare name of the target of a table that no route matches.
func (n Naming) tableOf(source Name) string {
	if n.Single != "" {
		return n.Single
	}
	base := n.Base(source)
	if mapped, ok := n.Mapping[strings.ToLower(base)]; ok {
		return fold(mapped, n.LowerCase)
	}
	affix := func(byDatabase map[string]string, general string) string {
		for _, qualifier := range source.Qualifiers() {
			if own, ok := byDatabase[strings.ToLower(qualifier)]; ok {
				return own
			}
		}
		return general
	}
	return affix(n.DatabasePrefix, n.Prefix) + fold(base, n.LowerCase) + affix(n.DatabaseSuffix, n.Suffix)
}

// Base returns the name that Mapping looks up, and that gets the affixes.
func (n Naming) Base(source Name) string {
	switch {
	case !n.PerDatabase:
		return source.Table
	case source.Schema == "", source.Schema == "public", source.Schema == "dbo": // the defaults of PostgreSQL and SQL Server
		return source.Database + "_" + source.Table
	}
	return source.Database + "_" + source.Schema + "_" + source.Table
}

// Merges reports whether two tables with one target share it by intent: as
// shards of one table, or because the user mapped both there.
func (n Naming) Merges(a, b Name) bool {
	if n.Single != "" || n.Routed(a) != nil || n.Routed(b) != nil {
		return true
	}
	if n.PerDatabase || n.KeepsDatabase {
		return a == b || n.maps(n.Base(a), n.Base(b))
	}
	return a.Table == b.Table || n.maps(a.Table, b.Table)
}

func (n Naming) maps(a, b string) bool {
	a, b = strings.ToLower(a), strings.ToLower(b)
	return a != b && n.Mapping[a] != "" && n.Mapping[b] != ""
}

func fold(name string, lowerCase bool) string {
	if lowerCase {
		return strings.ToLower(name)
	}
	return name
}
