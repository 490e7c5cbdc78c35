package simulation

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"lakesync/actions/engine/state"
	"lakesync/cdc/cdctest"
	"lakesync/schema"
)

// model says what a target should hold, from the servers' histories alone.
type model struct {
	options options
	servers []*cdctest.Server
	// stages are those of the latest run.
	stages stages
}

// origin is a source table that feeds a target, or did.
type origin struct {
	label   string
	target  string
	server  string
	name    schema.Name
	history []*cdctest.Version
}

func (m model) latest() positions {
	at := positions{}
	for _, server := range m.servers {
		at[server.Address] = len(server.History()) - 1
	}
	return at
}

// targets returns those whose source tables exist now.
func (m model) targets() (names []string) {
	for _, server := range m.servers {
		for _, name := range server.Latest().Names() {
			if name != orders || !m.options.WithoutOrders {
				names = append(names, name.Table)
				if m.options.FansOut {
					names = append(names, name.Table+secondSuffix)
				}
			}
		}
	}
	if m.options.Wide.Tables != nil {
		names = append(names, wideName)
	}
	return schema.Distinct(names)
}

// rootOf names the source table that gives a target its keys.
func (m model) rootOf(target string) string {
	if target == wideName {
		return m.options.Wide.Tables[0].Name.Table
	}
	return sourceTableOf(target)
}

func (m model) origins(target string) (origins []origin) {
	for _, shard := range shards {
		name := schema.Name{Database: shard.Database, Table: m.rootOf(target)}
		server := serverOf(m.servers, name)
		o := origin{label: name.String(), target: target, server: server.Address, name: name, history: server.History()}
		if len(m.servers) > 1 && m.options.Source != stream {
			o.label = server.Address + "/" + o.label
		}
		origins = append(origins, o)
	}
	return origins
}

// isGoneAfter reports whether the table is missing at some position from one on. The job asks the source
// for the present, so it may have found the table gone, and given it up, before its log has shown that.
func (o origin) isGoneAfter(position int) bool {
	return slices.ContainsFunc(o.history[position:], func(v *cdctest.Version) bool { return v.Tables[o.name] == nil })
}

func (m model) rejects(target string, values cdctest.Row) bool {
	return m.options.Rule && slices.Contains(strings.Split(ruled, "|"), sourceTableOf(target)) && values[stamp]%rejectedEvery == 0
}

// compareWithAnyStages is compare for a snapshot that an earlier run may have written.
func (m model) compareWithAnyStages(target string, rows []row, at positions) string {
	for _, other := range allStages {
		if m.options.Restages && (model{m.options, m.servers, other}).compare(target, rows, at) == "" {
			return ""
		}
	}
	return m.compare(target, rows, at)
}

// compare returns how a target's rows differ from the model at some positions, or "". A merged target keeps the rows of the shards that are gone.
func (m model) compare(target string, rows []row, at positions) string {
	const sourceColumn = "_source"
	target, isHistory := strings.CutSuffix(target, state.HistorySuffix)
	spell := func(r row, o origin) string {
		if isHistory { // which keeps dropped columns
			r = maps.Clone(r)
			maps.DeleteFunc(r, func(column, _ string) bool { return !slices.Contains([]string{key, stamp, "parent"}, column) })
		}
		return o.label + ": " + r.String()
	}
	isMerged := m.rootOf(target) == shards[0].Table
	var want, got []string
	var compared, exempt []string
	for _, o := range m.origins(target) {
		position, isFollowed := at[o.server]
		if !isFollowed || o.history[position].Tables[o.name] == nil || isMerged && o.isGoneAfter(position) {
			exempt = append(exempt, o.label)
			continue
		}
		compared = append(compared, o.label)
		for _, values := range o.history[position].Tables[o.name].Rows {
			if values = m.expected(target, values, at[m.servers[0].Address]); values != nil {
				want = append(want, spell(modelRow(values), o))
			}
		}
	}
	for _, r := range asMirror(rows) {
		label, isLabelled := r[sourceColumn]
		r = maps.Clone(r)
		delete(r, sourceColumn)
		switch {
		case !isLabelled && len(want) > 0: // the target has had only one source table
			label, _, _ = strings.Cut(want[0], ": ")
		case !isLabelled && isMerged && compared == nil, slices.Contains(exempt, label):
			continue
		}
		got = append(got, spell(r, origin{label: label}))
	}
	return difference(want, got)
}

// difference returns what only one of two multisets has, or "".
func difference(want, got []string) string {
	missing, extra := without(want, got), without(got, want)
	if len(missing)+len(extra) == 0 {
		return ""
	}
	return fmt.Sprintf("the lake lacks %q, and has %q", missing, extra)
}

func without(all, removed []string) (rest []string) {
	counts := map[string]int{}
	for _, item := range removed {
		counts[item]++
	}
	for _, item := range all {
		counts[item]--
		if counts[item] < 0 {
			rest = append(rest, item)
		}
	}
	slices.Sort(rest)
	return rest
}
