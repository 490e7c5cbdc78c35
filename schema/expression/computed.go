package expression

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/schema"
)

// Paimon's computed columns have a syntax of their own, and a few functions that differ from SQL's of the same name. Each is made a Value.

// computation makes a value of the input column. That is nil for a function which reads none.
type computation func(b *binder, input *Value) (*Value, error)

type paimonFunction struct {
	usage            string
	minArgs, maxArgs int
	// prepare checks the arguments. The first is the input column, unless the function is constant.
	prepare  func(args []string) (computation, error)
	constant bool
	volatile bool
}

var paimonFunctions = map[string]paimonFunction{
	"year": datePart("year"), "month": datePart("month"), "day": datePart("day"), "hour": datePart("hour"), "minute": datePart("minute"), "second": datePart("second"),
	"date_format": {usage: "date_format(column, pattern[, precision])", minArgs: 2, maxArgs: 3, prepare: prepareDateFormat},
	"substring":   {usage: "substring(column, begin[, end])", minArgs: 2, maxArgs: 3, prepare: prepareSubstring},
	"truncate":    {usage: "truncate(column, width)", minArgs: 2, maxArgs: 2, prepare: prepareTruncate},
	"cast":        {usage: "cast(literal[, TYPE])", minArgs: 1, maxArgs: 2, prepare: prepareConstant, constant: true},
	"now":         {usage: "now()", prepare: prepareNow, constant: true, volatile: true},
	"upper":       textFunction("upper", "UPPER"),
	"lower":       textFunction("lower", "LOWER"),
	"trim":        textFunction("trim", "BTRIM", textLiteral(javaBlanks())),
}

// ParseComputed reads "name=function(argument, ...)".
func ParseComputed(text string) (schema.Computed, error) {
	name, call, _ := strings.Cut(text, "=")
	c := schema.Computed{Name: strings.TrimSpace(name), Call: strings.TrimSpace(call)}
	callee, rest, _ := strings.Cut(c.Call, "(")
	list, tail, closed := strings.Cut(rest, ")")
	if c.Name == "" || !closed || tail != "" {
		return c, fmt.Errorf("%q is not of the form name=function(arguments); calls do not nest, but may name another computed column", text)
	}
	f, known := paimonFunctions[strings.ToLower(strings.TrimSpace(callee))]
	if !known {
		return c, fmt.Errorf("%q calls an unknown function; there are %s", text, strings.Join(slices.Sorted(maps.Keys(paimonFunctions)), ", "))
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
		c.Input = args[0]
		if c.Input == "" {
			return c, fmt.Errorf("%q names no column for %s", text, f.usage)
		}
	}
	compute, err := f.prepare(args)
	if err != nil {
		return c, fmt.Errorf("%q: %w", text, err)
	}
	c.Volatile, c.Bind = f.volatile, compute.bind
	return c, nil
}

func (compute computation) bind(input schema.Column, zone *time.Location) (schema.Column, schema.Evaluator, error) {
	v, err := compute(&binder{scope: Scope{Settings: Settings{Zone: zone}}}, Column(0, input))
	if err != nil {
		return schema.Column{}, nil, err
	}
	return schema.Column{Type: v.Type, Millis: v.Millis}, func(values arrow.Array, rows int) (arrow.Array, error) {
		result, failed := v.Evaluate(Batch{Columns: []arrow.Array{values}}, AllRows(rows))
		return result, failed.OrNil()
	}, nil
}
