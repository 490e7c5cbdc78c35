package ddl

import "slices"

// Zone says how a statement used its session's time zone.
type Zone uint8

// The uses of a zone.
const (
	ZoneUnused   Zone = iota
	ZoneFixed         // one that has always had the same offset
	ZoneShifting      // one in which an hour may occur twice
)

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
	origin, moved := a.effect.Origins[name]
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
