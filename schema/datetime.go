package schema

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
)

func datePart(name string, part func(time.Time) int) function {
	return function{usage: name + "(column[, precision])", minArgs: 1, maxArgs: 2, prepare: func(args []string) (binder, error) {
		return mapTimes(args[1:], Int.Type(), func(t time.Time) int32 { return int32(part(t)) })
	}}
}

func prepareDateFormat(args []string) (binder, error) {
	format, err := compileDatePattern(args[1])
	if err != nil {
		return nil, err
	}
	return mapTimes(args[2:], String.Type(), format)
}

// epochUnits gives the ticks in a second for each precision of an epoch count.
var epochUnits = map[string]int64{"0": 1, "3": 1e3, "6": 1e6, "9": 1e9}

// mapTimes binds a function of a column read as a time. An integer column, or
// any column with a precision, is read as a count from the epoch.
func mapTimes[T any](precision []string, result Type, f func(time.Time) T) (binder, error) {
	var perSecond int64
	if len(precision) > 0 {
		perSecond = epochUnits[precision[0]]
		if perSecond == 0 {
			return nil, fmt.Errorf("precision must be 0, 3, 6 or 9, not %q", precision[0])
		}
	}
	return func(input Column, zone *time.Location) (Column, evaluator, error) {
		reader := timeReader(input, perSecond, zone)
		if reader == nil {
			return Column{}, nil, fmt.Errorf("%s is of type %s, which cannot be read as a time that way", input.Name, input.Type)
		}
		return Column{Type: result}, func(values arrow.Array, _ int) (arrow.Array, error) {
			at := reader(values)
			return mapValues(values, result, func(row int) (T, error) {
				t, err := at(row)
				return f(t), err
			})
		}, nil
	}, nil
}

type timeAt func(row int) (time.Time, error)

// timeReader returns nil if the column cannot hold times.
func timeReader(input Column, perSecond int64, zone *time.Location) func(arrow.Array) timeAt {
	kind := input.Type.Kind
	parse := parseTime
	switch {
	case perSecond == 0 && (kind == Date || kind == Timestamp || kind == Instant):
		return func(values arrow.Array) timeAt {
			at := clock(values, zone, kind)
			return func(row int) (time.Time, error) { return at(row), nil }
		}
	case perSecond == 0 && kind == String:
	case kind == Int || kind == Long || kind == Decimal || kind == String:
		parse = func(s string) (time.Time, error) { return parseEpoch(s, max(perSecond, 1)) }
	default:
		return nil
	}
	return func(values arrow.Array) timeAt {
		read := formatter(values, input, zone)
		return func(row int) (time.Time, error) { return parse(read(row)) }
	}
}

func parseEpoch(s string, perSecond int64) (time.Time, error) {
	ticks, err := strconv.ParseInt(s, 10, 64)
	if err != nil {
		return time.Time{}, fmt.Errorf("--computed_column needs a count from the epoch: %w", err)
	}
	return time.Unix(ticks/perSecond, ticks%perSecond*(1e9/perSecond)).UTC(), nil
}

func parseTime(s string) (time.Time, error) {
	s = strings.Replace(s, "T", " ", 1)
	layout := "2006-1-2"
	if strings.Contains(s, " ") {
		layout += " 15" + [...]string{"", ":4", ":4:5"}[min(strings.Count(s, ":"), 2)]
	}
	t, err := time.Parse(layout, s)
	if err != nil {
		return t, fmt.Errorf("--computed_column needs a time such as 2031-05-09 07:08:09: %w", err)
	}
	return t, nil
}

// compileDatePattern compiles a pattern of Java's DateTimeFormatter, with
// English names and weeks that begin on Sunday.
func compileDatePattern(pattern string) (func(time.Time) string, error) {
	var parts []func(time.Time) string
	for rest := pattern; rest != ""; {
		c := rest[0]
		literal, length := rest[:1], 1
		switch {
		case c == '\'':
			quoted, _, closed := strings.Cut(rest[1:], "'")
			if !closed {
				return nil, fmt.Errorf("the pattern %q has an unclosed quote", pattern)
			}
			length = len(quoted) + 2
			if quoted != "" {
				literal = quoted
				if strings.HasPrefix(rest[length:], "'") { // a doubled quote stands for itself
					literal += "'"
				}
			}
		case 'a' <= c|0x20 && c|0x20 <= 'z':
			length = len(rest) - len(strings.TrimLeft(rest, literal))
			field := dateField(c, length)
			if field == nil {
				return nil, fmt.Errorf("the pattern letters %q are not supported; there are y u Y Q M L w D d E a H k K h m s S", rest[:length])
			}
			parts, rest = append(parts, field), rest[length:]
			continue
		}
		parts, rest = append(parts, func(time.Time) string { return literal }), rest[length:]
	}
	return func(t time.Time) string {
		var s strings.Builder
		for _, part := range parts {
			s.WriteString(part(t))
		}
		return s.String()
	}, nil
}

// A week belongs to the year of its Saturday.
func saturday(t time.Time) time.Time { return t.AddDate(0, 0, int(time.Saturday-t.Weekday())) }

var dateNumbers = map[byte]func(time.Time) int{
	'y': time.Time.Year,
	'u': time.Time.Year,
	'Y': func(t time.Time) int { return saturday(t).Year() },
	'Q': func(t time.Time) int { return int(t.Month()+2) / 3 },
	'M': func(t time.Time) int { return int(t.Month()) },
	'L': func(t time.Time) int { return int(t.Month()) },
	'w': func(t time.Time) int { return (saturday(t).YearDay() + 6) / 7 },
	'D': time.Time.YearDay,
	'd': time.Time.Day,
	'H': time.Time.Hour,
	'k': func(t time.Time) int { return (t.Hour()+23)%24 + 1 },
	'K': func(t time.Time) int { return t.Hour() % 12 },
	'h': func(t time.Time) int { return (t.Hour()+11)%12 + 1 },
	'm': time.Time.Minute,
	's': time.Time.Second,
}

// dateNames gives the Go layout of the fields that are words.
var dateNames = map[string]string{
	"MMM": "Jan", "MMMM": "January", "LLL": "Jan", "LLLL": "January",
	"E": "Mon", "EE": "Mon", "EEE": "Mon", "EEEE": "Monday", "a": "PM",
}

// dateField returns the field for a run of one pattern letter, or nil.
func dateField(letter byte, count int) func(time.Time) string {
	number := dateNumbers[letter]
	isYear := strings.IndexByte("yuY", letter) >= 0
	switch layout := dateNames[strings.Repeat(string(letter), count)]; {
	case layout != "":
		return func(t time.Time) string { return t.Format(layout) }
	case letter == 'S' && count <= 9:
		return func(t time.Time) string { return fmt.Sprintf("%09d", t.Nanosecond())[:count] }
	case isYear && count == 2:
		return func(t time.Time) string { return fmt.Sprintf("%02d", number(t)%100) }
	case number != nil && (count <= 2 || isYear || letter == 'D'):
		return func(t time.Time) string { return fmt.Sprintf("%0*d", count, number(t)) }
	}
	return nil
}
