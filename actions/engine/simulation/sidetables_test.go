package simulation

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"lakesync/actions/engine/state"
	"lakesync/cdc/cdctest"
)

// The checks in this file are of the changelogs and the dead letters.

// documentRow reads a row that a side table has as JSON.
func documentRow(document string) row {
	r := row{}
	if document == "" {
		return r
	}
	for column, value := range decode[map[string]*json.Number]([]byte(document)) {
		if value != nil {
			r[column] = value.String()
		}
	}
	return r
}

// checkChangelog finds a change that is repeated or lost. through, if set, is where the target stands, which the changelog has to have reached.
func (m *monitor) checkChangelog(target string, through positions) {
	if !m.model.options.Changelog {
		return
	}
	rows := m.currentRows(target+state.ChangelogSuffix, changelogOnce)
	ordered := make([]row, len(rows))
	for _, r := range rows {
		sequence, _ := strconv.Atoi(r["sequence"]) // zero is out of range
		if sequence < 1 || sequence > len(rows) || ordered[sequence-1] != nil {
			m.log.violate(changelogOnce, "the changelog of %s has %d rows, and among them %s", target, len(rows), r)
			return
		}
		ordered[sequence-1] = r
	}
	for _, o := range m.model.origins(target) {
		own := slices.DeleteFunc(slices.Clone(ordered), func(r row) bool { return r["source_table"] != o.label })
		if problem := m.auditChanges(o, own, through); problem != "" {
			m.log.violate(changelogOnce, "the changelog of %s: %s", o.label, problem)
		}
	}
}

// changesAt returns what the transaction before a position did to the table.
func (o origin) changesAt(position int, s stages) (changes []string) {
	for _, c := range o.history[position].Changes {
		if old, next := s.apply(c.Old), s.apply(c.New); c.Table == o.name && (old != nil || next != nil) {
			changes = append(changes, fmt.Sprintf("(%s) -> (%s)", modelRow(old), modelRow(next)))
		}
	}
	return changes
}

func (m *monitor) auditChanges(o origin, rows []row, through positions) (problem string) {
	logged, resets := map[int][]string{}, []int{}
	// last is the position of the latest row, and gaps has those after which a reset allows a gap.
	last, gaps := m.began[routeOf(o.label, o.target)], map[int]bool{}
	for _, r := range rows {
		if r["source_position"] == "" { // a comparison has found it
			continue
		}
		position := parsePositions(r["source_position"])[o.server]
		switch r["operation"] {
		case "reset":
			resets = append(resets, position)
			gaps[last], gaps[position] = true, true
		case "truncate":
		default:
			logged[position] = append(logged[position], fmt.Sprintf("(%s) -> (%s)", documentRow(r["old_row"]), documentRow(r["new_row"])))
		}
		last = position
	}
	for position, changes := range logged {
		if extra := without(changes, o.changesAt(position, m.model.stages)); extra != nil {
			return fmt.Sprintf("at %d it has %q too often", position, extra)
		}
	}
	// Cascades that cannot be worked out are left to a comparison, whose changes have no position.
	first, hasBegun := m.began[routeOf(o.label, o.target)]
	if !hasBegun || m.model.options.Source == binlog && (o.name == orders || o.name == items) {
		return ""
	}
	inGap := gaps[first]
	for position := first + 1; position <= max(last, through[o.server]); position++ {
		inGap = logged[position] == nil && inGap || gaps[position] || slices.Contains(resets, position)
		if o.isGoneAfter(position) {
			inGap = true
		}
		if lost := without(o.changesAt(position, m.model.stages), logged[position]); lost != nil && !inGap {
			return fmt.Sprintf("at %d it lacks %q", position, lost)
		}
	}
	return ""
}

// A row that a copy has read is known by its values, and one from the log also by its transaction.
func (m *monitor) checkNoRepeatedDeadLetter() {
	seen := map[[4]string]bool{}
	for _, r := range m.currentRows(state.DeadLetterTable, deadLettersOnce) {
		identity := [4]string{r["source_table"], r["target_table"], r["row_data"]}
		if r["source_time"] != "" {
			identity[3] = r["source_position"]
		}
		if seen[identity] {
			m.log.violate(deadLettersOnce, "they repeat %s", r)
		}
		seen[identity] = true
	}
}

func (m *monitor) checkNoLostDeadLetter(target string, at positions) {
	var stamps []string
	for _, o := range m.model.origins(target) {
		position, isFollowed := at[o.server]
		if !isFollowed || o.isGoneAfter(position) {
			continue
		}
		for _, values := range o.history[position].Tables[o.name].Rows {
			if m.model.stages.apply(values) != nil && m.model.rejects(target, values) {
				stamps = append(stamps, modelRow(values)[stamp])
			}
		}
	}
	if stamps == nil {
		return
	}
	var stored []string
	for _, r := range m.currentRows(state.DeadLetterTable, deadLettersOnce) {
		if r["target_table"] == target {
			stored = append(stored, documentRow(r["row_data"])[stamp])
		}
	}
	if lost := without(stamps, stored); lost != nil {
		m.log.violate(deadLettersOnce, "%s is at %v, and they lack its rows with the stamps %s", target, at, lost)
	}
}

func (m *monitor) checkNoLostMessage() {
	var want, got []string
	for _, server := range m.model.servers {
		for n, v := range server.History() {
			if v.IsMalformed() {
				want = append(want, cdctest.Position{Server: server.Address, N: n}.String())
			}
		}
	}
	for _, r := range m.currentRows(state.DeadLetterTable, deadLettersOnce) {
		if r["target_table"] == "" {
			got = append(got, r["source_position"])
		}
	}
	if problem := difference(want, got); problem != "" {
		m.log.violate(deadLettersOnce, "of the malformed messages %s", problem)
	}
}
