package expression

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"lakesync/schema"
)

const microsPerSecond, microsPerDay = 1_000_000, 86_400 * 1_000_000

// clocks are the functions that are written without brackets.
var clocks = []string{"LOCALTIME", "LOCALTIMESTAMP", "CURRENT_TIME", "CURRENT_DATE", "CURRENT_TIMESTAMP"}

var timeParts = map[string]func(time.Time) int{
	"YEAR": time.Time.Year, "DAY": time.Time.Day, "HOUR": time.Time.Hour, "MINUTE": time.Time.Minute, "SECOND": time.Time.Second, "DOY": time.Time.YearDay,
	"QUARTER": func(t time.Time) int { return int(t.Month()+2) / 3 },
	"MONTH":   func(t time.Time) int { return int(t.Month()) },
	"DOW":     func(t time.Time) int { return int(t.Weekday()) + 1 },
	"WEEK": func(t time.Time) int {
		_, week := t.ISOWeek()
		return week
	},
}

var (
	dateFormat     = textLiteral("yyyy-MM-dd")
	dateTimeFormat = textLiteral("yyyy-MM-dd HH:mm:ss")
)

func init() {
	for name, kind := range map[string]schema.Kind{
		"LOCALTIME, CURRENT_TIME": schema.Time, "LOCALTIMESTAMP": schema.Timestamp, "CURRENT_DATE": schema.Date, "CURRENT_TIMESTAMP, NOW": schema.Instant,
	} {
		define(name, "", func(b *binder, _ []*Value) (*Value, error) { return now(kind, b.scope.Zone), nil })
	}
	for name, part := range map[string]string{
		"YEAR": "YEAR", "QUARTER": "QUARTER", "MONTH": "MONTH", "WEEK": "WEEK", "DAYOFYEAR": "DOY", "DAY, DAYOFMONTH": "DAY", "DAYOFWEEK": "DOW",
		"HOUR": "HOUR", "MINUTE": "MINUTE", "SECOND": "SECOND",
	} {
		define(name, "time", func(b *binder, args []*Value) (*Value, error) { return b.extract(part, args[0]) })
	}
	define("EXTRACT", "unit, time", func(b *binder, args []*Value) (*Value, error) { return b.extract(unitOf(args[0]), args[1]) })
	define("DATE_FORMAT", "time, text", func(b *binder, args []*Value) (*Value, error) { return format(b.clock(args[0]), args[1]) })
	define("DATE_FORMAT_TZ", "time, text, text?", formatInZone)
	define("FROM_UNIXTIME", "integer, text?", func(b *binder, args []*Value) (*Value, error) {
		instant := apply1(instantType, args[0], func(seconds int64) (int64, error) {
			micros, err := multiply(seconds, microsPerSecond)
			if err != nil {
				return 0, errYear
			}
			return encodeTime(time.UnixMicro(micros), schema.Instant)
		})
		return format(b.clock(instant), optional(args, 1, dateTimeFormat))
	})
	define("TO_DATE", "value, text?", func(b *binder, args []*Value) (*Value, error) {
		if args[0].is(momentKinds...) && len(args) == 1 {
			return b.convert(args[0], dateType)
		}
		return b.scan(args[0], optional(args, 1, dateFormat), dateType)
	})
	define("TO_TIMESTAMP", "text, text?", func(b *binder, args []*Value) (*Value, error) {
		return b.scan(args[0], optional(args, 1, dateTimeFormat), timestampType)
	})
	define("TO_TIMESTAMP_LTZ", "value, value?, text?", (*binder).toInstant)
	define("UNIX_TIMESTAMP", "value?, text?", (*binder).unixTimestamp)
}

func now(kind schema.Kind, zone *time.Location) *Value {
	precision := time.Millisecond
	if kind == schema.Time {
		precision = time.Second
	}
	v := volatile(newValue(kind.Type(), func(c *cursor) (int64, bool) {
		encoded, err := encodeTime(time.Now().Truncate(precision).In(zone), kind)
		return outcome(c, encoded, err)
	}))
	v.Millis = kind == schema.Timestamp || kind == schema.Instant
	return v
}

// zoneOf returns where a value of some type is read on the clock.
func (b *binder) zoneOf(t schema.Type) *time.Location {
	if t.Kind == schema.Instant {
		return b.zone()
	}
	return time.UTC
}

// clock reads a date or a time of any kind as a time.Time.
func (b *binder) clock(v *Value) *Value {
	zone, unit := b.zoneOf(v.Type), int64(1)
	if v.is(schema.Date) {
		unit = microsPerDay
	}
	return apply1(timestampType, v, total(func(n int64) time.Time { return time.UnixMicro(n * unit).In(zone) }))
}

var errYear = errors.New("the year is not from 0 to 9999")

// encodeTime is the inverse of clock.
func encodeTime(t time.Time, kind schema.Kind) (int64, error) {
	if t.Year() < 0 || t.Year() > 9999 {
		return 0, errYear
	}
	_, offset := t.Zone()
	wall := t.UnixMicro() + int64(offset)*microsPerSecond
	ofDay := (wall%microsPerDay + microsPerDay) % microsPerDay
	switch kind {
	case schema.Instant:
		return t.UnixMicro(), nil
	case schema.Date:
		return (wall - ofDay) / microsPerDay, nil
	case schema.Time:
		return ofDay, nil
	default:
		return wall, nil
	}
}

// inZone returns the instant at which a zone's clocks read as t's do. Where they read so twice, it is the earlier.
func inZone(t time.Time, zone *time.Location) time.Time {
	at := time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), zone)
	start, _ := at.ZoneBounds()
	_, offset := at.Zone()
	_, before := start.Add(-time.Second).In(zone).Zone()
	if earlier := at.Add(time.Duration(offset-before) * time.Second); !start.IsZero() && earlier.Before(start) {
		return earlier
	}
	return at
}

// convertTime returns nil unless the value has what the other type needs.
func (b *binder) convertTime(v *Value, to schema.Type) *Value {
	if !v.is(momentKinds...) || to.Kind == schema.Binary || to.IsList() {
		return nil
	}
	zone := b.zoneOf(to)
	return apply1(to, b.clock(v), func(t time.Time) (int64, error) { return encodeTime(inZone(t, zone), to.Kind) })
}

// parseMoment reads SQL's and ISO's forms. A text with an offset is an instant, which is then read in the zone.
func parseMoment(text string, kind schema.Kind, zone *time.Location) (t time.Time, valid bool) {
	layouts := []string{"2006-1-2 15:4:5", "2006-1-2", "2006-1-2 15:4", "2006-1-2 15:4:5Z07:00", "2006-1-2 15:4:5Z07"}
	if kind == schema.Time {
		layouts = []string{"15:4:5", "15:4"}
	}
	text = strings.Replace(strings.TrimSpace(text), "T", " ", 1)
	for _, layout := range layouts {
		t, err := time.Parse(layout, text)
		switch {
		case err != nil:
		case strings.Contains(layout, "Z"):
			return t.In(zone), true
		default:
			return inZone(t, zone), true
		}
	}
	return t, false
}

func unitOf(v *Value) string {
	unit, _ := literalOf[string](v)
	return strings.ToUpper(unit)
}

func (b *binder) extract(part string, from *Value) (*Value, error) {
	get := timeParts[part]
	if get == nil {
		return nil, errors.New("EXTRACT takes YEAR, QUARTER, MONTH, WEEK, DAY, DOY, DOW, HOUR, MINUTE or SECOND")
	}
	return apply1(intType, b.clock(from), total(func(t time.Time) int64 { return int64(get(t)) })), nil
}

var mysqlField = regexp.MustCompile(`%[A-Za-z]`)

func datePattern[T any](pattern *Value, compile func(string) (T, error)) (*Value, error) {
	if literal, _ := literalOf[string](pattern); mysqlField.MatchString(literal) {
		return nil, fmt.Errorf("'%s' is a pattern as MySQL has them; write Java's, such as 'yyyy-MM-dd HH:mm:ss'", literal)
	}
	return prepared(pattern, compile, errInvalidPattern)
}

// format takes a value from clock.
func format(clock, pattern *Value) (*Value, error) {
	compiled, err := datePattern(pattern, compileFormat)
	if err != nil {
		return nil, err
	}
	return apply2(textType, clock, compiled, func(t time.Time, print formatter) (string, error) { return print(t), nil }), nil
}

// formatInZone takes a time, perhaps a pattern, and a zone. It prints a time that has no zone as it is.
func formatInZone(b *binder, args []*Value) (*Value, error) {
	if len(args) == 2 {
		args = []*Value{args[0], dateTimeFormat, args[1]}
	}
	if !args[0].is(schema.Instant) {
		return format(b.clock(args[0]), args[1])
	}
	zone, err := prepared(args[2], schema.ParseZone, errors.New("the time zone is not known"))
	if err != nil {
		return nil, err
	}
	inUTC := &binder{scope: Scope{Settings: Settings{Zone: time.UTC}}}
	return format(apply2(timestampType, inUTC.clock(args[0]), zone, func(t time.Time, zone *time.Location) (time.Time, error) { return t.In(zone), nil }), args[1])
}

func (b *binder) scan(text, pattern *Value, to schema.Type) (*Value, error) {
	if !text.is(schema.String, "") || !pattern.is(schema.String, "") {
		return nil, fmt.Errorf("parsing a %s takes a text and a pattern as text, and the arguments are of type %s and %s", to, text.typeName(), pattern.typeName())
	}
	compiled, err := datePattern(pattern, compileScan)
	if err != nil {
		return nil, err
	}
	zone := b.zoneOf(to)
	return apply2(to, text, compiled, func(s string, read scanner) (int64, error) {
		t, err := read(s, zone)
		if err != nil {
			return 0, err
		}
		return encodeTime(t, to.Kind)
	}), nil
}

// toInstant takes a text with its pattern and zone, or a count from the epoch with the digits that it has after the second.
func (b *binder) toInstant(args []*Value) (*Value, error) {
	if !args[0].is(schema.Int, schema.Long) {
		in := b
		if len(args) == 3 {
			name, _ := literalOf[string](args[2])
			zone, err := schema.ParseZone(name)
			if err != nil {
				return nil, err
			}
			in = &binder{scope: Scope{Settings: Settings{Zone: zone}}}
		}
		return in.scan(args[0], optional(args, 1, dateTimeFormat), instantType)
	}
	digits, _ := literalOf[int64](optional(args, 1, constantOf(intType, int64(3))))
	unit := map[int64]int64{0: microsPerSecond, 3: 1000, 6: 1}[digits]
	if unit == 0 || len(args) > 1 && !args[1].isConstant() {
		return nil, errors.New("a count from the epoch takes the precision 0, 3 or 6")
	}
	return apply1(instantType, args[0], func(count int64) (int64, error) {
		micros, err := multiply(count, unit)
		if err != nil {
			return 0, errYear
		}
		return encodeTime(time.UnixMicro(micros).UTC(), schema.Instant)
	}), nil
}

func (b *binder) unixTimestamp(args []*Value) (v *Value, err error) {
	switch {
	case len(args) == 0:
		v = now(schema.Instant, time.UTC)
	case args[0].is(momentKinds...) && len(args) == 1:
		v, err = b.convert(args[0], instantType)
	default:
		v, err = b.scan(args[0], optional(args, 1, dateTimeFormat), instantType)
	}
	if err != nil {
		return nil, err
	}
	seconds := apply1(longType, v, total(func(micros int64) int64 { return time.UnixMicro(micros).Unix() }))
	seconds.Volatile = len(args) == 0
	return seconds, nil
}
