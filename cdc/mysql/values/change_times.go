package values

import (
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"lakesync/cdc/mysql/ddl"
	"lakesync/schema"
)

// resolution returns what the last fraction digit of the new column is worth.
func (c Change) resolution() time.Duration {
	return time.Duration(microsPerDigit[min(c.Next.Length, len(microsPerDigit)-1)]) * time.Microsecond
}

// times reads dates, readings on the clock and instants, all in UTC. A text that is none of those fails.
func times(in arrow.Array) func(row int) (time.Time, bool) {
	switch in := in.(type) {
	case *array.Date32:
		return func(row int) (time.Time, bool) { return in.Value(row).ToTime(), true }
	case *array.Timestamp:
		return func(row int) (time.Time, bool) { return time.UnixMicro(int64(in.Value(row))).UTC(), true }
	}
	return func(row int) (time.Time, bool) { return ddl.ParseClock(in.(*array.String).Value(row)) }
}

func (c Change) toCalendar() converter {
	if !isCalendar(c.Old) && (FamilyOf(c.Old) != Text || !c.isText()) {
		return nil
	}
	var shift time.Duration
	switch wasInstant, isInstant := FamilyOf(c.Old) == Timestamp, FamilyOf(c.Next) == Timestamp; {
	case wasInstant == isInstant:
	case c.Dialect.Zone != ddl.ZoneFixed:
		return nil
	case wasInstant:
		shift = c.Dialect.Offset
	default:
		shift = -c.Dialect.Offset
	}
	return func(in arrow.Array, out array.Builder) func(int) bool {
		timeAt := times(in)
		return func(row int) bool {
			at, isTime := timeAt(row)
			return isTime && c.appendTime(out, at.Add(shift))
		}
	}
}

func (c Change) appendTime(out array.Builder, at time.Time) (sure bool) {
	if dates, isDate := out.(*array.Date32Builder); isDate {
		dates.Append(arrow.Date32FromTime(at))
		return at.Year() > 0 && at.Round(time.Second).Day() == at.Day()
	}
	if c.Dialect.RoundsTimes() {
		at = at.Add(c.resolution() / 2)
	}
	at = at.Truncate(c.resolution())
	out.(*array.TimestampBuilder).Append(arrow.Timestamp(at.UnixMicro()))
	if FamilyOf(c.Next) == Timestamp {
		return 0 < at.Unix() && at.Unix() < math.MaxInt32
	}
	return 0 < at.Year() && at.Year() <= 9999
}

var timeText = regexp.MustCompile(`^(-?(?:\d\d|[1-7]\d\d):[0-5]\d:[0-5]\d)(?:\.(\d{1,6}))?$`)

// toTime takes the times that lose no digit but zeros.
func (c Change) toTime() converter {
	if FamilyOf(c.Old) != Time && FamilyOf(c.Old) != Text || c.From.Kind != schema.String || c.To.Kind != schema.String {
		return c.unchanged()
	}
	return func(in arrow.Array, out array.Builder) func(int) bool {
		return func(row int) bool {
			parts := timeText.FindStringSubmatch(in.(*array.String).Value(row))
			if parts == nil || len(strings.TrimRight(parts[2], "0")) > c.Next.Length || strings.Trim(parts[0], "0:.") == "-" {
				return false
			}
			fraction := (parts[2] + strings.Repeat("0", c.Next.Length))[:c.Next.Length]
			out.(*array.StringBuilder).Append(strings.TrimSuffix(parts[1]+"."+fraction, "."))
			return true
		}
	}
}
