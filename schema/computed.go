package schema

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
)

// evaluator computes a column of n rows from its input, which is nil for a
// function that reads no column.
type evaluator func(input arrow.Array, n int) (arrow.Array, error)

// binder fits a function to the column that it reads.
type binder func(input Column, zone *time.Location) (Column, evaluator, error)

// Computed is a column that a function derives from another.
type Computed struct {
	Name     string
	call     string
	input    string // the column that it reads, if any
	volatile bool
	bind     binder
}

func (c Computed) String() string { return c.Name + "=" + c.call }

// function is something that a computed column may call.
type function struct {
	usage            string
	minArgs, maxArgs int
	// prepare checks the arguments; the first is the input column unless constant.
	prepare  func(args []string) (binder, error)
	constant bool
	volatile bool
}

var functions = map[string]function{
	"year":        datePart("year", time.Time.Year),
	"month":       datePart("month", func(t time.Time) int { return int(t.Month()) }),
	"day":         datePart("day", time.Time.Day),
	"hour":        datePart("hour", time.Time.Hour),
	"minute":      datePart("minute", time.Time.Minute),
	"second":      datePart("second", time.Time.Second),
	"date_format": {usage: "date_format(column, pattern[, precision])", minArgs: 2, maxArgs: 3, prepare: prepareDateFormat},
	"substring":   {usage: "substring(column, begin[, end])", minArgs: 2, maxArgs: 3, prepare: prepareSubstring},
	"truncate":    {usage: "truncate(column, width)", minArgs: 2, maxArgs: 2, prepare: prepareTruncate},
	"cast":        {usage: "cast(literal[, TYPE])", minArgs: 1, maxArgs: 2, prepare: prepareConstant, constant: true},
	"now":         {usage: "now()", prepare: prepareNow, constant: true, volatile: true},
	"upper":       textFunction("upper", strings.ToUpper),
	"lower":       textFunction("lower", strings.ToLower),
	"trim":        textFunction("trim", func(s string) string { return strings.TrimFunc(s, func(r rune) bool { return r <= ' ' }) }),
}

// ParseComputed reads "name=function(argument, ...)".
func ParseComputed(text string) (Computed, error) {
	name, call, _ := strings.Cut(text, "=")
	c := Computed{Name: strings.TrimSpace(name), call: strings.TrimSpace(call)}
	callee, rest, _ := strings.Cut(c.call, "(")
	list, tail, closed := strings.Cut(rest, ")")
	if c.Name == "" || !closed || tail != "" {
		return c, fmt.Errorf("%q is not of the form name=function(arguments); calls do not nest, but may name another computed column", text)
	}
	f, known := functions[strings.ToLower(strings.TrimSpace(callee))]
	if !known {
		return c, fmt.Errorf("%q calls an unknown function; there are %s", text, strings.Join(slices.Sorted(maps.Keys(functions)), ", "))
	}

	var args []string
	if strings.TrimSpace(list) != "" {
		args = strings.Split(list, ",")
	}
	if len(args) < f.minArgs || len(args) > f.maxArgs {
		return c, fmt.Errorf("%q has the wrong number of arguments for %s", text, f.usage)
	}
	for i := range args {
		if i > 0 || !f.constant { // a literal keeps its spaces
			args[i] = strings.TrimSpace(args[i])
		}
	}
	if !f.constant {
		c.input = args[0]
		if c.input == "" {
			return c, fmt.Errorf("%q names no column for %s", text, f.usage)
		}
	}
	c.volatile = f.volatile
	var err error
	if c.bind, err = f.prepare(args); err != nil {
		return c, fmt.Errorf("%q: %w", text, err)
	}
	return c, nil
}

// OrderComputed puts each column after the one that it reads, and otherwise
// keeps the order.
func OrderComputed(pending []Computed) ([]Computed, error) {
	var ordered []Computed
	for len(pending) > 0 {
		var waiting []Computed
		for _, c := range pending {
			if slices.ContainsFunc(pending, func(other Computed) bool { return other.Name == c.input }) {
				waiting = append(waiting, c)
			} else {
				ordered = append(ordered, c)
			}
		}
		if len(waiting) == len(pending) {
			return nil, fmt.Errorf("%s depends on itself, directly or through other computed columns", waiting[0])
		}
		pending = waiting
	}
	return ordered, nil
}
