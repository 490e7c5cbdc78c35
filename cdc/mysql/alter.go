package mysql

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/values"
	"lakesync/cdc/mysql/wire"
	"lakesync/schema"
)

// altered refines a Replaced event, if the outcome of the ALTER is known.
func (l *binlog) altered(t *table, s statement, e cdc.Event) (cdc.Event, error) {
	unknown := func(cause error) (cdc.Event, error) {
		e.Cause = fmt.Sprintf("%s (%v)", e.Cause, cause)
		return e, nil
	}
	outcome, err := s.Apply(t.def)
	if err != nil {
		return unknown(err)
	}
	def, err := l.withDetails(t.schema.Name, outcome.Table)
	if err != nil {
		return e, err
	}
	next, err := l.source.newTable(t.schema.Name, def)
	if err != nil {
		return unknown(err)
	}
	e.Kind, e.Next = cdc.Altered, next
	e.Effect, err = alteration{log: l, statement: s, outcome: outcome, old: t, next: next}.effect()
	return e, err
}

// withDetails completes a definition from the server's, unless the table has been redefined since.
func (l *binlog) withDetails(name schema.Name, def *ddl.Table) (*ddl.Table, error) {
	if def.Detailed {
		return def, nil
	}
	shown, err := l.source.newDefinitionReader().definition(l.ctx, name)
	if _, isUnfit := errors.AsType[unfit](err); isUnfit || shown == nil && err == nil {
		return def, nil
	}
	if err != nil {
		return nil, err
	}
	kept, err := l.ahead.keeps(l.ctx, l.txn.end, []schema.Name{name})
	if !kept {
		return def, err
	}
	return def.WithDetailsOf(shown), nil
}

// alteration works out what an ALTER has done to the rows as the log delivers them.
type alteration struct {
	log       *binlog
	statement statement
	outcome   ddl.Outcome
	old, next *table
}

func (a alteration) effect() (effect cdc.Effect, err error) {
	o := a.outcome
	effect = cdc.Effect{ValuesRewritten: o.ValuesRewritten || a.hasUnsafeKey(), RowsRemoved: o.RowsRemoved}
	effect.RowChange = schema.RowChange{Origins: o.Origins, Defaults: map[string]arrow.Array{}, Conversions: map[string]schema.Conversion{}}
	if o.Removal != nil {
		effect.Removal = values.RemovalOf(*o.Removal, a.old.def, a.old.schema)
	}
	for place, column := range a.next.schema.Columns {
		origin := effect.Origin(column.Name)
		if initial, isFilled := o.Initials[column.Name]; isFilled {
			value, err := a.initialValue(place, initial)
			if err != nil {
				return effect, err
			}
			if value == nil || value.IsValid(0) { // a zero date is delivered as NULL
				effect.Defaults[column.Name] = value
			}
		}
		redefinition, isRedefined := o.Redefined[column.Name]
		before := a.old.schema.Column(origin)
		switch {
		case origin != "" && before < 0: // it was excluded
			effect.ValuesRewritten = true
		case isRedefined:
			change := values.Change{Redefinition: redefinition, From: a.old.schema.Columns[before].Type, To: column.Type, Dialect: a.statement.Dialect()}
			change.Old.Zerofill = change.Old.Zerofill || change.Old.Unsigned && !a.old.def.Detailed
			if conversion := change.Conversion(); conversion != nil {
				effect.Conversions[column.Name] = conversion
			} else {
				effect.ValuesRewritten = true
			}
		}
	}
	return effect, nil
}

// hasUnsafeKey reports whether the key has got a column in whose character set two values may read alike. Only the copy checks each for that.
func (a alteration) hasUnsafeKey() bool {
	return slices.ContainsFunc(a.next.def.Key, func(part ddl.KeyPart) bool {
		origin := schema.RowChange{Origins: a.outcome.Origins}.Origin(part.Column)
		charset := a.next.def.Columns[a.next.def.Index(part.Column)].Charset
		return !slices.Contains(a.old.schema.Key, origin) && !slices.Contains([]string{"", "ascii", "latin1", "utf8mb3", "utf8mb4"}, charset)
	})
}

// initialValue returns an array of the one value that a new column has in the existing rows, or nil if only the server knows.
func (a alteration) initialValue(place int, initial ddl.Initial) (arrow.Array, error) {
	s := a.statement
	change := values.Change{To: a.next.schema.Columns[place].Type, Dialect: s.Dialect()}
	change.Next = *a.next.codecs[place].Definition
	if initial.Kind != ddl.Now {
		return change.Initial(initial), nil
	}
	now := s.began
	switch {
	case change.Next.Length > 0 && s.session.micros == nil:
		return nil, nil
	case s.session.micros != nil:
		now = now.Add(*s.session.micros)
	}
	if values.FamilyOf(change.Next) != values.DateTime {
		return change.Now(now), nil
	}
	offset, isKnown, err := a.offsetAt(s.began)
	if !isKnown {
		return nil, err
	}
	return change.Now(now.Add(offset)), nil
}

// offsetAt returns that of the statement's zone from UTC. The server is asked about one that it has a name for, since it has its own tables of those.
func (a alteration) offsetAt(instant time.Time) (offset time.Duration, isKnown bool, err error) {
	dialect := a.statement.Dialect()
	if dialect.Zone != ddl.ZoneShifting {
		return dialect.Offset, dialect.Zone == ddl.ZoneFixed, nil
	}
	rows, err := a.log.source.pool.Query(a.log.ctx,
		fmt.Sprintf("SELECT CAST(CONVERT_TZ('%s', '+00:00', %s) AS DATETIME)", instant.Format(time.DateTime), wire.Literal(a.statement.session.zone)))
	if err != nil {
		return 0, false, fmt.Errorf("ask for the time in the zone %s: %w", a.statement.session.zone, err)
	}
	clock, isKnown := ddl.ParseClock(rows[0][0])
	return clock.Sub(instant), isKnown, nil
}
