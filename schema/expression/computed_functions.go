package expression

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/shopspring/decimal"

	"lakesync/schema"
)

// paimonText reads the input column in the text form that Paimon gives it.
func paimonText(b *binder, input *Value) *Value {
	if input.is(schema.String) {
		return input
	}
	column := schema.Column{Type: input.Type, Millis: input.Millis}
	v := newValue(textType, func(c *cursor) (string, bool) {
		if !input.read.isValid(c) {
			return "", false
		}
		text, err := schema.Text(c.Columns[0], column, b.scope.Zone)(c.row)
		return outcome(c, text, err)
	})
	v.Lineage = input.Lineage
	return v
}

// javaBlanks returns the characters that Java's trim removes.
func javaBlanks() (blanks string) {
	for r := range ' ' + 1 {
		blanks += string(r)
	}
	return blanks
}

func textFunction(name, function string, more ...*Value) paimonFunction {
	compute := func(b *binder, input *Value) (*Value, error) {
		if !input.is(schema.String) {
			return nil, fmt.Errorf("%s takes text, and %s is of type %s", name, input.column, input.Type)
		}
		return b.call(function, append([]*Value{input}, more...)...)
	}
	return paimonFunction{usage: name + "(column)", minArgs: 1, maxArgs: 1, prepare: func([]string) (computation, error) { return compute, nil }}
}

func datePart(name string) paimonFunction {
	return paimonFunction{usage: name + "(column[, precision])", minArgs: 1, maxArgs: 2, prepare: func(args []string) (computation, error) {
		return ofTime(args[1:], func(b *binder, at *Value) (*Value, error) { return b.call(strings.ToUpper(name), at) })
	}}
}

func prepareDateFormat(args []string) (computation, error) {
	print, err := compileFormat(args[1])
	if err != nil {
		return nil, err
	}
	return ofTime(args[2:], func(b *binder, at *Value) (*Value, error) { return apply1(textType, b.clock(at), total(print)), nil })
}

// epochUnits gives the ticks in a second for each precision of a count from the epoch.
var epochUnits = map[string]int64{"0": 1, "3": 1e3, "6": 1e6, "9": 1e9}

// ofTime reads the input as a time. An integer column, or any column with a precision, is a count from the epoch.
func ofTime(precision []string, compute computation) (computation, error) {
	var perSecond int64
	if len(precision) > 0 {
		perSecond = epochUnits[precision[0]]
		if perSecond == 0 {
			return nil, fmt.Errorf("precision must be 0, 3, 6 or 9, not %q", precision[0])
		}
	}
	return func(b *binder, input *Value) (*Value, error) {
		parse := parseTime
		switch {
		case perSecond == 0 && input.is(momentKinds...):
			return compute(b, input)
		case perSecond == 0 && input.is(schema.String):
		case input.is(schema.Int, schema.Long, schema.Decimal, schema.String):
			parse = func(s string) (int64, error) { return parseEpoch(s, max(perSecond, 1)) }
		default:
			return nil, fmt.Errorf("%s is of type %s, which cannot be read as a time that way", input.column, input.Type)
		}
		at := apply1(timestampType, paimonText(b, input), parse)
		at.Lineage = input.Lineage
		return compute(b, at)
	}, nil
}

func parseEpoch(s string, perSecond int64) (micros int64, err error) {
	ticks, err := strconv.ParseInt(s, 10, 64)
	switch {
	case err != nil:
		return 0, fmt.Errorf("--computed_column needs a count from the epoch: %w", err)
	case perSecond > microsPerSecond:
		return time.Unix(0, ticks).UnixMicro(), nil
	}
	return multiply(ticks, microsPerSecond/perSecond)
}

func parseTime(s string) (micros int64, err error) {
	s = strings.Replace(s, "T", " ", 1)
	layout := "2006-1-2"
	if strings.Contains(s, " ") {
		layout += " 15" + [...]string{"", ":4", ":4:5"}[min(strings.Count(s, ":"), 2)]
	}
	t, err := time.Parse(layout, s)
	if err != nil {
		return 0, fmt.Errorf("--computed_column needs a time such as 2031-05-09 07:08:09: %w", err)
	}
	return t.UnixMicro(), nil
}

// cutting takes the UTF-16 units of the input's text from begin up to end, or to its end if end is negative.
func cutting(begin, end int) computation {
	return func(b *binder, input *Value) (*Value, error) {
		return apply1(textType, paimonText(b, input), func(s string) (string, error) {
			units := utf16.Encode([]rune(s))
			switch {
			case max(begin, end) > len(units):
				return "", fmt.Errorf("the value has %d characters, and --computed_column needs %d", len(units), max(begin, end))
			case end >= 0:
				units = units[:end]
			}
			return string(utf16.Decode(units[begin:])), nil
		}), nil
	}
}

func prepareSubstring(args []string) (computation, error) {
	begin, err := strconv.Atoi(args[1])
	if err != nil || begin < 0 {
		return nil, fmt.Errorf("begin must be a whole number from 0, not %q", args[1])
	}
	end := -1
	if len(args) > 2 {
		end, err = strconv.Atoi(args[2])
		if err != nil || end <= begin {
			return nil, fmt.Errorf("end must be a whole number above begin, not %q", args[2])
		}
	}
	return cutting(begin, end), nil
}

func prepareTruncate(args []string) (computation, error) {
	width, err := strconv.ParseInt(args[1], 10, 32)
	if err != nil || width <= 0 {
		return nil, fmt.Errorf("width must be a whole number from 1, not %q", args[1])
	}
	return func(b *binder, input *Value) (*Value, error) {
		switch input.Type.Kind {
		case schema.String:
			return cutting(0, int(width))(b, input)
		case schema.Int:
			return truncateIntegers(input, width, math.MinInt32), nil
		case schema.Long:
			return truncateIntegers(input, width, math.MinInt64), nil
		case schema.Decimal:
			return truncateDecimals(input, width), nil
		default:
			return nil, fmt.Errorf("truncate takes integers, decimals and text, and %s is of type %s", input.column, input.Type)
		}
	}, nil
}

func truncateIntegers(v *Value, width, least int64) *Value {
	return apply1(v.Type, v, func(n int64) (int64, error) {
		excess := (n%width + width) % width
		if n < least+excess {
			return 0, fmt.Errorf("%d rounded down no longer fits %s", n, v.Type)
		}
		return n - excess, nil
	})
}

// truncateDecimals rounds down the digits of the text form, which has no
// trailing zeros: with width 10, 8.25 gives 8.2 and 8.20 gives 8.
func truncateDecimals(v *Value, width int64) *Value {
	return apply1(v.Type, asBig(v), func(d decimal.Decimal) (decimal128.Num, error) {
		shortest := decimal.RequireFromString(d.String())
		step := decimal.New(width, shortest.Exponent())
		n, err := roundTo(shortest.Sub(shortest.Mod(step).Add(step).Mod(step)), v.Type)
		if err != nil {
			return n, fmt.Errorf("%s rounded down no longer fits %s", shortest, v.Type)
		}
		return n, nil
	})
}

// prepareConstant reads a literal with a time of day in UTC.
func prepareConstant(args []string) (computation, error) {
	t, err := parseType(strings.ToUpper(append(args, "STRING")[1]), nil)
	if err != nil {
		return nil, err
	}
	inUTC := &binder{scope: Scope{Settings: Settings{Zone: time.UTC}}}
	v, err := inUTC.convert(textLiteral(args[0]), t)
	if err != nil {
		return nil, fmt.Errorf("cast makes a constant, and %q is no %s", args[0], t)
	}
	return func(*binder, *Value) (*Value, error) { return v, nil }, nil
}

func prepareNow([]string) (computation, error) {
	return func(*binder, *Value) (*Value, error) { return now(schema.Timestamp, time.Local), nil }, nil
}
