package ddl

import (
	"slices"
	"strings"

	"lakesync/schema"
)

// Zone says how a statement used its session's time zone.
type Zone uint8

// The uses of a zone.
const (
	ZoneUnused   Zone = iota
	ZoneFixed         // one that has always had the same offset
	ZoneShifting      // one in which an hour may occur twice
)

// noteValues works out what has become of the existing rows in each column, once the new definition is complete.
func (a *alteration) noteValues() {
	for _, next := range a.next.Columns {
		var declared *declaration
		if i := slices.IndexFunc(a.edits, func(e edit) bool { return e.name == next.Name }); i >= 0 {
			declared = a.edits[i].declared
		}
		origin := schema.RowChange{Origins: a.outcome.Origins}.Origin(next.Name)
		switch {
		case origin != "":
			a.noteRedefinition(a.old.Columns[a.old.Index(origin)], next, declared)
		case slices.Contains(a.altered, strings.ToLower(next.Name)):
			a.outcome.Initials[next.Name] = Initial{}
		case next.NotNull || next.Generated || declared.hasDefault:
			a.outcome.Initials[next.Name] = declared.initialValue(a.parser.Dialect)
		}
	}
}

// noteRedefinition takes a column that stays. declared is nil unless a clause has spelled it anew.
func (a *alteration) noteRedefinition(old, next Column, declared *declaration) {
	if !a.forbidsCopy && a.parser.RoundsInCopy(next) {
		a.outcome.Redefined[next.Name] = Redefinition{Old: old, Next: next}
	}
	if declared == nil && old.NotNull == next.NotNull {
		return
	}
	isStrict := a.parser.SQLMode&modeStrictAll != 0 || a.parser.SQLMode&modeStrictTransactional != 0 && a.old.Engine == "" && a.next.Engine == ""
	keeps := keepsValues(old, next) || isStrict && keepsValuesOrFails(old, next)
	hasGenerated := slices.ContainsFunc(a.old.Columns, func(c Column) bool { return c.Generated })
	switch {
	case old.Generated, next.Generated, next.AutoIncrement && !old.AutoIncrement,
		hasGenerated && (!keeps || !SameType(old, next)),
		old.Type == "char" && next.Type != "char" && a.parser.SQLMode&modePadChars != 0,
		old.Type == "timestamp" && !SameType(old, next) && a.parser.Zone == ZoneShifting:
		a.outcome.ValuesRewritten = true
	case !keeps:
		a.outcome.Redefined[next.Name] = Redefinition{Old: old, Next: next}
	}
}

// RoundsInCopy reports whether the server rounds a column's values whenever it copies the table. MariaDB does so for
// FLOAT(M, D) and DOUBLE(M, D). It also lowers M and D without a copy, so the values need not be round before.
func (d Dialect) RoundsInCopy(c Column) bool {
	return d.MariaDB && (c.Type == "float" || c.Type == "double") && c.Length > 0
}

// rebuildChangesValues reports whether the statement may have changed columns that it does not name.
//
// When the server copies a table, it computes each stored generated column again, with the settings of
// the altering session. MySQL also takes each TIMESTAMP to that session's zone and back, which merges
// the two passes of a repeated hour. The clauses do not tell whether the server copied the table, but
// the binlog tells whether it used the zone.
func (a *alteration) rebuildChangesValues() bool {
	if a.forbidsCopy {
		return false
	}
	return slices.ContainsFunc(a.next.Columns, func(c Column) bool {
		switch {
		case a.isNew(c.Name), c.Expression != "": // the latter is virtual
			return false
		case c.Generated:
			return c.Unstable || a.parser.Zone != ZoneUnused || a.parser.SQLMode&modePadChars != 0
		}
		return c.Type == "timestamp" && a.parser.Zone == ZoneShifting && !a.parser.MariaDB
	})
}

func (a *alteration) isNew(name string) bool {
	origin, moved := a.outcome.Origins[name]
	return moved && origin == ""
}

// namesInPlaceAlgorithm reports whether the clauses that follow make the server refuse to copy the table.
func (p *parser) namesInPlaceAlgorithm() (inPlace bool) {
	for ahead := *p; !ahead.atEnd(); {
		if ahead.accept("ALGORITHM =", "ALGORITHM") {
			inPlace = ahead.at("INSTANT", "INPLACE", "NOCOPY")
		} else {
			ahead.skip()
		}
	}
	return inPlace
}
