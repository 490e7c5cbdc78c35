package schema

import (
	"crypto/sha256"
	"fmt"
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
}

// Target returns the name of the table that source is written to.
func (n Naming) Target(source Name) string {
	if source.IsWorking() { // two jobs may sync one table into one database
		return fmt.Sprintf("%s%.6x", workingPrefix, sha256.Sum256([]byte(source.Working.ID+n.Target(source.Original()))))
	}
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
	if n.Single != "" {
		return true
	}
	if n.PerDatabase {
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
