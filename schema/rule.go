package schema

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/vm"
)

// Rule is what each row of some tables has to meet to enter its target.
type Rule struct {
	Tables     *Pattern
	Expression string
}

// ParseRule reads "TABLES=EXPRESSION". Its types are checked once the tables are known.
func ParseRule(text string) (rule Rule, err error) {
	rule.Tables, rule.Expression, err = CutPattern("--quality_rule", text, "TABLES=EXPRESSION, as in 'orders=amount > 0'")
	if err != nil {
		return rule, err
	}
	if _, err := parser.Parse(rule.Expression); err != nil {
		return rule, fmt.Errorf("cannot read the expression: %w", err)
	}
	return rule, nil
}

func (r Rule) String() string { return r.Tables.Text() + "=" + r.Expression }

// check is a rule, compiled for one shard.
type check struct {
	expression string
	program    *vm.Program
	inputs     map[string]int // the outputs that it reads, by variable
}

// ruleTypes has a value of the type under which a rule is checked, for each kind.
var ruleTypes = map[Kind]any{
	Boolean: false, Int: 0, Long: 0, Float: 0.0, Double: 0.0, Decimal: 0.0, Date: time.Time{}, Timestamp: time.Time{}, Instant: time.Time{},
	Time: time.Duration(0), String: "", Binary: "", StringList: []string{}, FloatList: []float64{},
}

func ruleType(t Type) any {
	if value, known := ruleTypes[t.Kind]; known {
		return value
	}
	return []any{}
}

// compile checks the types as if no value were NULL, and then compiles for
// values of any type: the code for a known type would fail on nil.
func (r Rule) compile(outs []output) (*check, error) {
	c, types, exact := &check{expression: r.Expression, inputs: map[string]int{}}, map[string]any{}, newExactness(r.Expression)
	for i, out := range outs {
		types[variable(i)], exact.columns[variable(i)] = ruleType(out.column.Type), out.column.Type.Kind == Decimal
	}
	var unfit error
	findInputs := visitor(func(node *ast.Node) {
		if member, ok := (*node).(*ast.MemberNode); ok && member.Node.String() == "$env" {
			if name, ok := member.Property.(*ast.StringNode); ok {
				ast.Patch(node, &ast.IdentifierNode{Value: name.Value})
			}
		}
		switch node := (*node).(type) {
		case *ast.IdentifierNode:
			if i := slices.IndexFunc(outs, func(out output) bool { return out.column.Name == node.Value && !out.volatile }); i >= 0 {
				node.Value, c.inputs[variable(i)] = variable(i), i
			}
		case *ast.VariableDeclaratorNode:
			if slices.ContainsFunc(outs, func(out output) bool { return out.column.Name == node.Name }) {
				unfit = fmt.Errorf("let %s would hide the column of that name; choose another", node.Name)
			}
		case *ast.BuiltinNode:
			unfit = cmp.Or(checkCall(node), unfit)
		}
	})
	_, err := expr.Compile(r.Expression, expr.Env(types), expr.Patch(findInputs), expr.AsBool())
	if err == nil {
		c.program, err = expr.Compile(r.Expression, expr.Patch(findInputs), expr.Patch(exact), expr.Function(exactCall, calculate),
			expr.Optimize(false)) // which would take nil for the "" of a list
	}
	return c, errors.Join(err, unfit, exact.err())
}

// checkCall finds a call that would fail for every row, or has no lasting result.
func checkCall(call *ast.BuiltinNode) error {
	if call.Name == "now" {
		return errors.New("now() would give a row a different result at each reading; compare with a fixed date, as in date('2031-05-09')")
	}
	for _, argument := range call.Arguments {
		if _, isLiteral := argument.(*ast.StringNode); !isLiteral {
			return nil
		}
	}
	_, err := expr.Eval(call.String(), nil)
	return err
}

// variable names an output apart from expr's functions, such as count and date.
func variable(output int) string { return "$" + strconv.Itoa(output) }

type visitor func(*ast.Node)

func (v visitor) Visit(node *ast.Node) { v(node) }

// evaluate calls reject for each of the rows that is wanted and does not meet the rule.
func (c *check) evaluate(outs []output, values []arrow.Array, rows int, wanted func(row int) bool, reject func(row int, reason string)) {
	type input struct {
		variable string
		values   arrow.Array
		read     func(row int) any
	}
	var inputs []input
	for variable, i := range c.inputs {
		inputs = append(inputs, input{variable, values[i], ruleValues(values[i], outs[i].column.Type.Kind)})
	}
	var machine vm.VM
	env := map[string]any{}
	for row := range rows {
		if !wanted(row) {
			continue
		}
		for _, in := range inputs {
			env[in.variable] = nil
			if in.values.IsValid(row) {
				env[in.variable] = in.read(row)
			}
		}
		result, err := machine.Run(c.program, env)
		if located, ok := errors.AsType[*file.Error](err); ok {
			reject(row, fmt.Sprintf("cannot evaluate %s: %s", c.expression, located.Message))
		} else if result != true {
			reject(row, "fails "+c.expression)
		}
	}
}

func ruleValues(values arrow.Array, kind Kind) func(row int) any {
	switch values := values.(type) {
	case *array.Int32, *array.Int64:
		value := integers(values)
		return func(row int) any { return int(value(row)) }
	case *array.Float32: // by its digits, so that it equals the literal that it prints as
		return func(row int) any {
			wide, _ := strconv.ParseFloat(values.ValueStr(row), 64)
			return wide
		}
	case *array.Decimal128:
		value := decimals(values)
		return func(row int) any { return exactNumber{value(row).Rat()} }
	case *array.Date32, *array.Timestamp:
		at := clock(values, time.UTC, kind)
		return func(row int) any { return at(row) }
	case *array.Time64:
		return func(row int) any { return time.Duration(values.Value(row)) * time.Microsecond }
	case *array.Binary:
		return func(row int) any { return values.ValueString(row) }
	case *array.String:
		return func(row int) any { return values.Value(row) }
	case *array.List:
		item := ruleValues(values.ListValues(), kind.Type().Element().Kind)
		return func(row int) any {
			items := []any{}
			for i, end := values.ValueOffsets(row); i < end; i++ {
				items = append(items, nil)
				if values.ListValues().IsValid(int(i)) {
					items[len(items)-1] = item(int(i))
				}
			}
			return items
		}
	}
	return values.GetOneForMarshal
}
