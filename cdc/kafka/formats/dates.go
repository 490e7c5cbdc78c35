package formats

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/schema"
)

var (
	looksLikeDate = regexp.MustCompile(`^\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d+)?)?$`)
	errNoSuchDate = errors.New("there is no such date")
)

// infinities has the texts that Debezium makes of PostgreSQL's infinite dates under time.precision.mode=isostring.
var infinities = map[string]time.Time{
	"+294247-01-10T04:00:25.2Z": schema.Infinity, "-290308-12-21T19:59:27.6Z": schema.MinusInfinity,
	"-5877611-06-21Z": schema.Infinity, "-5877611-06-22Z": schema.MinusInfinity,
}

// parseDate also reads MySQL's zero and invalid dates, and PostgreSQL's infinite ones.
func parseDate(v Value, layouts ...string) (time.Time, error) {
	text := string(v.Text())
	at, err := parseTime(text, layouts...)
	if err == nil {
		return at, nil
	}
	standIn, isInfinite := schema.ParseInfinity(text)
	if !isInfinite {
		standIn, isInfinite = infinities[text]
	}
	switch {
	case isInfinite:
		return standIn, schema.ErrInfinite
	case expandedYear.MatchString(text):
		return parseExpanded(text, layouts)
	case !looksLikeDate.MatchString(text), isValidDate(text): // the latter is of another type
		return at, err
	case strings.Trim(text, "0-:. ") == "":
		return at, errZeroDate
	}
	return at, errNoSuchDate
}

// expandedYear is how ISO 8601 begins a date before the year 0 or after 9999.
var expandedYear = regexp.MustCompile(`^([+-]\d{4,6})(-.*)$`)

// parseExpanded reads the date in a year that Go can parse and that has the same calendar, which repeats every 400 years.
func parseExpanded(text string, layouts []string) (time.Time, error) {
	parts := expandedYear.FindStringSubmatch(text)
	year, _ := strconv.Atoi(parts[1]) // it has matched
	alike := 2000 + year%400
	at, err := parseTime(strconv.Itoa(alike)+parts[2], layouts...)
	if err != nil {
		return at, err
	}
	at = at.AddDate(year-alike, 0, 0)
	if at.Before(time.UnixMicro(math.MinInt64)) || at.After(time.UnixMicro(math.MaxInt64)) {
		return at, errRange
	}
	return at, nil
}

func isValidDate(text string) bool {
	_, err := parseTime(text, time.DateOnly, time.DateTime)
	return err == nil
}

func parseTime(text string, layouts ...string) (time.Time, error) {
	for _, layout := range layouts {
		if at, err := time.Parse(layout, text); err == nil {
			return at, nil
		}
	}
	return time.Time{}, errSyntax
}

// infiniteDays has the counts of days that Debezium makes of infinite dates.
var infiniteDays = map[int64]time.Time{-2147472692: schema.Infinity, -2147472691: schema.MinusInfinity}

// days reads a count of days from the epoch.
func days(v Value) (arrow.Date32, error) {
	n, err := strconv.ParseInt(string(v), 10, 32)
	if standIn, isInfinite := infiniteDays[n]; isInfinite {
		return arrow.Date32FromTime(standIn), schema.ErrInfinite
	}
	return arrow.Date32(n), errors.Unwrap(err)
}

// timestamps reads counts of a unit from the epoch.
func timestamps(unit time.Duration) Column {
	// Debezium's infinity is this many microseconds, give or take some hours. Where
	// the unit is a millisecond it is the same instant, or even the same number.
	limit := int64(9_223_372_036_000_000_000 - 24*time.Hour/time.Microsecond)
	if unit == time.Nanosecond {
		limit = math.MaxInt64
	} else {
		limit /= unit.Microseconds()
	}
	return columnOf(schema.Timestamp.Type(), func(v Value) (arrow.Timestamp, error) {
		switch n, err := integer(v); {
		case err != nil:
			return 0, err
		case n >= limit:
			return arrow.Timestamp(schema.Infinity.UnixMicro()), schema.ErrInfinite
		case n <= -limit:
			return arrow.Timestamp(schema.MinusInfinity.UnixMicro()), schema.ErrInfinite
		}
		n, err := micros(v, unit)
		return arrow.Timestamp(n), err
	})
}

// aliyunDate reads DataWorks' DATE. That is its one type for dates with and without a time of day,
// and counts milliseconds. Only a producer that spells the days out is known to have no more than days.
func aliyunDate(name string) Column {
	date := plainColumn(schema.Date.Type())
	instant := columnOf(schema.Instant.Type(), func(v Value) (arrow.Timestamp, error) {
		if _, err := integer(v); err == nil {
			n, err := micros(v, time.Millisecond)
			return arrow.Timestamp(n), err
		}
		at, err := parseDate(v, time.RFC3339, time.DateTime, time.DateOnly)
		return arrow.Timestamp(at.UnixMicro()), err
	})
	date.Name, instant.Name, instant.Millis = name, name, true
	c := instant
	c.choose = func(stored schema.Type, v Value) *Column {
		if stored == date.Type || stored.Kind == "" && len(v.Text()) == len(time.DateOnly) && looksLikeDate.Match(v.Text()) {
			return &date
		}
		return &instant
	}
	return c
}
