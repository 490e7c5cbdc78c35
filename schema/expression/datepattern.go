package expression

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A date pattern is one of Java's, with English names and weeks that begin on Sunday.

// patternPart is a run of one pattern letter, or a literal.
type patternPart struct {
	text      string
	isLiteral bool
}

func splitPattern(pattern string) (parts []patternPart, err error) {
	for rest := pattern; rest != ""; {
		part, length := patternPart{rest[:1], true}, 1
		switch c := rest[0]; {
		case c == '\'':
			quoted, _, closed := strings.Cut(rest[1:], "'")
			if !closed {
				return nil, fmt.Errorf("the pattern %q has an unclosed quote", pattern)
			}
			length = len(quoted) + 2
			part.text = cmp.Or(quoted, "'")
			if quoted != "" && strings.HasPrefix(rest[length:], "'") { // a doubled quote stands for itself
				part.text += "'"
			}
		case 'a' <= c|0x20 && c|0x20 <= 'z':
			length = len(rest) - len(strings.TrimLeft(rest, part.text))
			part = patternPart{text: rest[:length]}
		}
		parts, rest = append(parts, part), rest[length:]
	}
	return parts, nil
}

// formatter prints a time.
type formatter func(time.Time) string

func compileFormat(pattern string) (formatter, error) {
	parts, err := splitPattern(pattern)
	fields := make([]formatter, len(parts))
	for i, part := range parts {
		fields[i] = func(time.Time) string { return part.text }
		if !part.isLiteral {
			fields[i] = dateField(part.text[0], len(part.text))
		}
		if fields[i] == nil {
			return nil, fmt.Errorf("the pattern letters %q are not supported; there are y u Y Q M L w D d E a H k K h m s S X Z", part.text)
		}
	}
	return func(t time.Time) string {
		var s strings.Builder
		for _, field := range fields {
			s.WriteString(field(t))
		}
		return s.String()
	}, err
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

// dateNames gives the Go layout of the fields that are words or offsets.
var dateNames = map[string]string{
	"MMM": "Jan", "MMMM": "January", "LLL": "Jan", "LLLL": "January",
	"E": "Mon", "EE": "Mon", "EEE": "Mon", "EEEE": "Monday", "a": "PM",
	"X": "Z07", "XX": "Z0700", "XXX": "Z07:00", "Z": "-0700",
}

// dateField returns the field for a run of one pattern letter, or nil.
func dateField(letter byte, count int) formatter {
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
		return func(t time.Time) string { return padded(number(t), count) }
	}
	return nil
}

func padded(n, digits int) string {
	text := strconv.Itoa(n)
	return strings.Repeat("0", max(digits-len(text), 0)) + text
}

// scanner reads a time. It takes the zone for a text that has no offset.
type scanner func(text string, zone *time.Location) (time.Time, error)

var errOtherForm = errors.New("the text is no time of the pattern's form")

// scannedFields gives, for each run of letters that can be read, its layout in Go. A number may have fewer digits than its letters.
var scannedFields = map[string]string{
	"yyyy": "2006", "uuuu": "2006", "y": "2006", "yy": "06", "M": "1", "MM": "1", "MMM": "Jan", "MMMM": "January", "d": "2", "dd": "2", "DDD": "002",
	"EEE": "Mon", "EEEE": "Monday", "H": "15", "HH": "15", "h": "3", "hh": "3", "a": "PM", "m": "4", "mm": "4", "s": "5", "ss": "5",
	"X": "Z0700", "XX": "Z0700", "XXX": "Z0700", "Z": "Z0700",
}

// compileScan cuts a text into its fields by a regular expression, since Go's layouts cannot quote a literal. Go then reads the fields.
func compileScan(pattern string) (scanner, error) {
	parts, err := splitPattern(pattern)
	if err != nil {
		return nil, err
	}
	var regex string
	var layouts []string
	for _, part := range parts {
		layout := scannedFields[part.text]
		switch {
		case part.isLiteral:
			regex += regexp.QuoteMeta(part.text)
			continue
		case part.text[0] == 'S':
			regex, layout = regex+`(\d{1,9})`, fractionLayout
		case layout == "":
			return nil, fmt.Errorf("the pattern letters %q cannot be read; there are yyyy yy M MMM MMMM d DDD EEE EEEE H h a m s S X Z", part.text)
		case layout == "Z0700":
			regex += `(Z|[+-]\d\d(?::?\d\d)?)`
		case layout[0] > '9':
			regex += `([A-Za-z]+)`
		default:
			regex += fmt.Sprintf(`(\d{1,%d})`, max(len(layout), 2))
		}
		layouts = append(layouts, layout)
	}
	if strings.HasSuffix(pattern, "ss") {
		regex, layouts = regex+`(?:\.(\d{1,9}))?`, append(layouts, fractionLayout)
	}
	fields, err := regexp.Compile(`^\s*` + regex + `\s*$`)
	return func(text string, zone *time.Location) (time.Time, error) {
		if found := fields.FindStringSubmatch(text); found != nil {
			return scanFields(layouts, found[1:], zone)
		}
		return time.Time{}, errOtherForm
	}, err
}

const fractionLayout = "S"

func scanFields(layouts, fields []string, zone *time.Location) (time.Time, error) {
	layout, text, nanos := "2006", "1970", 0
	for i, field := range fields {
		switch {
		case layouts[i] == fractionLayout:
			nanos, _ = strconv.Atoi((field + "000000000")[:9]) // it is digits
			continue
		case layouts[i] == "Z0700" && field != "Z":
			field = (strings.Replace(field, ":", "", 1) + "00")[:5]
		}
		layout, text = layout+"|"+layouts[i], text+"|"+field
	}
	t, err := time.ParseInLocation(layout, text, zone)
	if err != nil {
		return t, errOtherForm
	}
	return t.Add(time.Duration(nanos)), nil
}
