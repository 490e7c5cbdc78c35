package expression

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"lakesync/schema"
)

// span is a length of time. Only one of its fields is set.
type span struct{ months, micros int64 }

var units = map[string]span{
	"YEAR": {months: 12}, "QUARTER": {months: 3}, "MONTH": {months: 1}, "WEEK": {micros: 7 * microsPerDay}, "DAY": {micros: microsPerDay},
	"HOUR": {micros: 3600 * microsPerSecond}, "MINUTE": {micros: 60 * microsPerSecond}, "SECOND": {micros: microsPerSecond},
}

func findUnit(name string) (span, error) {
	if unit, known := units[strings.TrimSuffix(name, "S")]; known {
		return unit, nil
	}
	return span{}, errors.New("a unit is YEAR, QUARTER, MONTH, WEEK, DAY, HOUR, MINUTE or SECOND")
}

func init() {
	define("TIMESTAMPADD", "unit, integer, time", func(b *binder, args []*Value) (*Value, error) {
		unit, err := findUnit(unitOf(args[0]))
		if err != nil {
			return nil, err
		}
		return b.shift(args[2], unit, args[1])
	})
	define("DATE_ADD", "value, integer", func(b *binder, args []*Value) (*Value, error) {
		date, err := b.convert(args[0], dateType)
		if err != nil {
			return nil, err
		}
		shifted, err := b.shift(date, units["DAY"], args[1])
		if err != nil {
			return nil, err
		}
		return b.toText(shifted), nil // as Flink CDC has it
	})
	define("TIMESTAMPDIFF, TIMESTAMP_DIFF", "unit, value, value", (*binder).difference)
}

func (b *binder) interval(count, unitName string) (*Value, error) {
	unit, err := findUnit(unitName)
	if err != nil {
		return nil, err
	}
	n, err := strconv.ParseInt(strings.TrimSpace(count), 10, 24)
	if err != nil {
		return nil, errors.New("an INTERVAL has a whole number of one unit, of up to 6 digits, as in INTERVAL '90' MINUTE")
	}
	v := nullOf(schema.Type{Kind: "interval"})
	v.span = &span{unit.months * n, unit.micros * n}
	return b.literal(fmt.Sprint(*v.span), v)
}

// shift adds a multiple of a span. A date stays one, unless the span has a part of a day. A month's day is cut to the last that the new month has.
func (b *binder) shift(v *Value, unit span, count *Value) (*Value, error) {
	switch {
	case v.isUntyped():
		return nullOf(timestampType), nil
	case !v.is(momentKinds...) && (!v.is(schema.Time) || unit.months != 0):
		return nil, fmt.Errorf("that length of time cannot be added to a value of type %s", v.Type)
	}
	t := v.Type
	if v.is(schema.Date) && unit.micros%microsPerDay != 0 {
		t = timestampType
	}
	shifted := apply2(t, b.clock(v), count, func(at time.Time, count int64) (int64, error) {
		const mostMonths, mostMicros = 12 * 10_000, 366 * 10_000 * microsPerDay
		steps, err := multiply(unit.months+unit.micros, count)
		switch size := max(steps, -steps); {
		case err != nil, size < 0, size > mostMicros, unit.months != 0 && size > mostMonths:
			return 0, errYear
		case unit.months == 0:
			return encodeTime(time.UnixMicro(at.UnixMicro()+steps).In(at.Location()), t.Kind)
		}
		lastDay := time.Date(at.Year(), at.Month()+time.Month(steps)+1, 0, at.Hour(), at.Minute(), at.Second(), at.Nanosecond(), time.UTC)
		return encodeTime(inZone(lastDay.AddDate(0, 0, min(at.Day()-lastDay.Day(), 0)), at.Location()), t.Kind)
	})
	shifted.Millis = v.Millis
	return shifted, nil
}

// difference counts the whole units from one time to another.
func (b *binder) difference(args []*Value) (*Value, error) {
	unit, err := findUnit(unitOf(args[0]))
	if err != nil {
		return nil, err
	}
	times, err := b.unify([]*Value{args[1], args[2], nullOf(dateType)})
	if err != nil {
		return nil, err
	}
	return apply2(longType, b.clock(times[0]), b.clock(times[1]), func(from, to time.Time) (int64, error) {
		switch {
		case unit.months == 0:
			return (to.UnixMicro() - from.UnixMicro()) / unit.micros, nil
		case to.Before(from):
			return -wholeMonths(to, from) / unit.months, nil
		}
		return wholeMonths(from, to) / unit.months, nil
	}), nil
}

func wholeMonths(from, to time.Time) int64 {
	intoMonth := func(t time.Time) time.Time {
		return time.Date(0, 1, t.Day(), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), time.UTC)
	}
	months := int64(to.Year()-from.Year())*12 + int64(to.Month()-from.Month())
	if intoMonth(to).Before(intoMonth(from)) {
		return months - 1
	}
	return months
}
