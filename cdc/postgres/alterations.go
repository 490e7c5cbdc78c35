package postgres

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/jackc/pglogrepl"

	"lakesync/cdc"
	"lakesync/schema"
)

// DDL shows in a poll of the catalog, or sooner in the shape of a transaction's rows.

// takePolls tells of the latest that the log has reached.
func (l *log) takePolls() error {
	seen := l.polled
	for next := seen.next.Load(); next != nil && next.at <= l.reached; next = next.next.Load() {
		seen = next
	}
	if seen.at > l.reached || seen == l.polled && l.isPolled {
		return nil
	}
	isFollowed := map[schema.Name]bool{}
	for _, f := range l.tables {
		isFollowed[f.schema.Name] = true
		if f.seen < seen.number {
			if err := l.alter(f, seen, nil); err != nil {
				return &cdc.TableError{Table: f.schema.Name, Err: err}
			}
		}
	}
	for name, def := range seen.tables {
		old := l.polled.tables[name]
		if !isFollowed[name] && !l.side && (old == nil || old.OID != def.OID || l.source.unfit(name, old) != l.source.unfit(name, def) || !slices.Equal(old.key(), def.key())) {
			l.tell(cdc.Replaced, name, 0, "it is new, or has a new key")
		}
	}
	l.polled, l.isPolled = seen, true
	return nil
}

// takeRelation keeps a shape that the server merely repeats.
func (l *log) takeRelation(r *pglogrepl.RelationMessage) {
	if !reflect.DeepEqual(l.relations[r.RelationID], r) {
		l.relations[r.RelationID] = r
	}
}

// checkShapes tells of the DDL that has to come before the transaction.
func (l *log) checkShapes() error {
	for oid, shape := range l.transaction.shapes {
		f := l.changed(oid)
		if f == nil {
			continue
		}
		f.partitions = f.def.lacking(f.partitions)
		switch {
		case shape != nil && shape == f.fitting && len(f.partitions) == 0:
		case shape == nil:
			l.tell(cdc.Replaced, f.schema.Name, oid, "one transaction changed both its rows and, in between, its columns")
		case !f.def.matches(f.schema.Name, shape), len(f.partitions) > 0:
			latest, err := l.source.look(l.ctx)
			if err == nil {
				err = l.alter(f, latest, shape)
			}
			if err != nil {
				return &cdc.TableError{Table: f.schema.Name, Err: err}
			}
		case f.needsOldRows() && !f.def.logsOldRows():
			l.tell(cdc.Replaced, f.schema.Name, oid, "the log lacks some of its old rows")
		default:
			f.fitting = shape
		}
	}
	return nil
}

// alter takes a table to a poll's definition. With a shape, that is from later than the rows which follow.
func (l *log) alter(f *followed, seen *catalogPoll, shape *pglogrepl.RelationMessage) error {
	name, next := f.schema.Name, l.source.catalog.withTextArrays(seen.tables[f.schema.Name])
	replace := func(cause string) error {
		l.tell(cdc.Replaced, name, f.def.OID, cause)
		return nil
	}
	switch {
	case shape == nil && reflect.DeepEqual(next, f.def):
		return nil
	case next == nil || next.OID != f.def.OID:
		return replace("it was dropped or renamed")
	case shape != nil && len(next.lacking(f.partitions)) > 0:
		return replace("one of its partitions was dropped or detached")
	case !f.def.staysPublished(next) || l.source.unfit(name, next) != "":
		return replace("the publication has not had all its changes")
	}
	effect, attached := f.def.effectOf(next)
	if attached != nil {
		var hasRows bool
		if err := l.source.row(l.ctx, "SELECT coalesce(sum(pg_relation_size(oid)) > 0, false) FROM unnest($1::oid[]) oid", []any{attached}, &hasRows); err != nil {
			return err
		}
		effect.ValuesRewritten = effect.ValuesRewritten || hasRows
	}
	if shape != nil && (effect.ValuesRewritten || effect.RowsRemoved || !next.matches(name, shape)) {
		return replace("its columns or partitions changed in a way that the log does not spell out")
	}
	t, err := l.source.newTable(name, next, seen.number)
	if err != nil {
		return err
	}
	isExcluded := func(name string) bool { return t.schema.Column(name) < 0 }
	maps.DeleteFunc(effect.Origins, func(name, _ string) bool { return isExcluded(name) })
	maps.DeleteFunc(effect.Defaults, func(name string, _ arrow.Array) bool { return isExcluded(name) })
	for place, c := range t.columns {
		if _, isUnknown := effect.Defaults[c.Name]; c.Filled != nil && !isUnknown && effect.Origin(c.Name) == "" {
			effect.Defaults[c.Name] = t.filled(place)
		}
	}
	e := l.tell(cdc.Altered, name, f.def.OID, describeChange(f.table, t, effect))
	e.Next, e.Effect = t, effect
	return nil
}

// filled returns an array of the value that the catalog has for a column's older rows, or nil if the column's type does not hold that as it is.
func (t *table) filled(place int) arrow.Array {
	if t.columns[place].Arrays > 0 {
		return nil
	}
	cells, rows := make([][]byte, len(t.columns)), t.newRows()
	cells[place] = []byte(*t.columns[place].Filled)
	rows.Append(cells)
	row := rows.Finish()
	if len(row.ConversionErrors)+len(row.Nulled) > 0 {
		return nil
	}
	return row.Column(place)
}

func describeChange(old, next *table, effect cdc.Effect) string {
	switch {
	case !old.schema.SameColumns(next.schema):
		var columns []string
		for _, c := range next.schema.Columns {
			columns = append(columns, c.Name+" "+c.Type.String())
		}
		return "DDL that leaves it with " + strings.Join(columns, ", ")
	case effect.ValuesRewritten:
		return "DDL that may have changed its values"
	case effect.RowsRemoved:
		return "DDL that may have removed the rows of a partition"
	}
	return "DDL that leaves its rows as they are"
}
