package expression

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"lakesync/schema"
)

// function is one that an expression may call, or an operator.
type function struct {
	// parameters is a comma list of the keys of accepted. One that ends in "?" may be left out, and one that ends in "..." may repeat.
	parameters string
	// build takes arguments that fit the parameters.
	build func(b *binder, args []*Value) (*Value, error)
	// takesUnit means that the first argument is a bare word, such as DAY.
	takesUnit bool
}

// functions is by name, in upper case. Each file adds its own.
var functions = map[string]function{}

func define(names, parameters string, build func(b *binder, args []*Value) (*Value, error)) {
	for name := range strings.SplitSeq(names, ", ") {
		functions[name] = function{parameters: parameters, build: build, takesUnit: strings.HasPrefix(parameters, "unit")}
	}
}

// accepted returns, for each kind of parameter, the argument as its function gets it, or nil if it does not fit. A NULL fits all.
var accepted = map[string]func(b *binder, v *Value) *Value{
	"value":     func(_ *binder, v *Value) *Value { return v },
	"text":      ofKinds(schema.String),
	"unit":      ofKinds(schema.String),
	"bytes":     ofKinds(schema.String, schema.Binary),
	"integer":   func(b *binder, v *Value) *Value { return ofKinds(schema.Int, schema.Long)(b, asNumber(v)) },
	"number":    func(b *binder, v *Value) *Value { return ofKinds(numberKinds...)(b, asNumber(v)) },
	"time":      ofKinds(schema.Date, schema.Time, schema.Timestamp, schema.Instant),
	"condition": func(b *binder, v *Value) *Value { return ofKinds(schema.Boolean)(b, asCondition(v)) },
	"printable": func(b *binder, v *Value) *Value {
		if v.is(schema.Binary) {
			return v
		}
		return b.toText(v)
	},
	"list": func(_ *binder, v *Value) *Value {
		if v.isUntyped() {
			return nullOf(textType.List())
		}
		if v.Type.IsList() {
			return v
		}
		return nil
	},
}

func ofKinds(kinds ...schema.Kind) func(*binder, *Value) *Value {
	return func(_ *binder, v *Value) *Value {
		switch {
		case v.isUntyped():
			return nullOf(kinds[0].Type())
		case v.is(kinds...):
			return v
		}
		return nil
	}
}

// lacking says what to do without the functions of Flink CDC that lakesync does not have.
var lacking = map[string]string{
	"ROW": "a target has no structs; make a column of each field", "MAP": "a target has no maps; make a column of each key",
	"REGEXP_EXTRACT_ALL": "REGEXP_EXTRACT gives the first match",
}

func findFunction(name string) (function, error) {
	f, known := functions[name]
	if known {
		return f, nil
	}
	if lacking[name] != "" {
		return f, fmt.Errorf("lakesync has no %s: %s", name, lacking[name])
	}
	if near := schema.Nearest(name, append(slices.Sorted(maps.Keys(functions)), "CAST", "TRY_CAST", "TRIM", "POSITION")); near != "" {
		return f, fmt.Errorf("there is no function %s; did you mean %s?", name, near)
	}
	return f, fmt.Errorf("there is no function %s", name)
}

// call applies one of the functions.
func (b *binder) call(name string, args ...*Value) (*Value, error) {
	f := functions[name]
	label := name
	if name == hmacFunction {
		label += keyCheck(b.scope.Key)
	}
	return b.derive(label, args, func() (*Value, error) {
		fitted, err := b.fit(name, f, args)
		if err != nil {
			return nil, err
		}
		return f.build(b, fitted)
	})
}

// fit returns the arguments as a function's parameters take them.
func (b *binder) fit(name string, f function, args []*Value) ([]*Value, error) {
	parameters := schema.SplitList(f.parameters)
	least := len(parameters) - strings.Count(f.parameters, "?")
	if len(args) < least || len(args) > len(parameters) && !strings.HasSuffix(f.parameters, "...") {
		return nil, fmt.Errorf("%s takes (%s), and has %s here", name, f.parameters, schema.Count(len(args), "argument"))
	}
	fitted := make([]*Value, len(args))
	for i, arg := range args {
		wanted := strings.TrimRight(parameters[min(i, len(parameters)-1)], "?.")
		if arg.span != nil && name != "+" && name != "-" {
			return nil, fmt.Errorf("%s takes no INTERVAL", name)
		}
		fitted[i] = accepted[wanted](b, arg)
		if fitted[i] == nil {
			return nil, fmt.Errorf("%s takes (%s), and its argument %d is of type %s; CAST converts a value", name, f.parameters, i+1, arg.typeName())
		}
	}
	return fitted, nil
}

// optional returns an argument, or what stands for it if it is left out.
func optional(args []*Value, place int, fallback *Value) *Value {
	if place < len(args) {
		return args[place]
	}
	return fallback
}

// prepared returns the value that is a text once prepare has read it, such as a compiled pattern. A literal is read at once, and only once.
func prepared[T any](text *Value, prepare func(string) (T, error), invalid error) (*Value, error) {
	if literal, isLiteral := literalOf[string](text); isLiteral {
		result, err := prepare(literal)
		return constantOf(textType, result), err
	}
	return apply1(textType, text, func(s string) (T, error) {
		result, err := prepare(s)
		if err != nil { // its text may quote a row's value
			return result, invalid
		}
		return result, nil
	}), nil
}

// oneToOne marks a result as one whose different arguments give different values.
func oneToOne(v *Value) *Value {
	marked := *v
	marked.OneToOne = true
	return &marked
}
