package schema

import (
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/expr-lang/expr/ast"
)

// exactNumber is a decimal in a rule, or what was calculated from one.
type exactNumber struct{ *big.Rat }

// exactCall takes an operator and its operands.
const exactCall = "$exact"

var (
	arithmetic  = []string{"+", "-", "*", "/"}
	comparisons = []string{"==", "!=", "<", "<=", ">", ">=", "in"}
)

// exactness rewrites the operations on decimals, for which expr has only floats, into calls of calculate.
type exactness struct {
	source  []rune
	columns map[string]bool // whether each is a decimal
	// taken has the nodes that give a decimal, and whether their parent can use one.
	taken map[ast.Node]bool
}

func newExactness(source string) *exactness {
	return &exactness{source: []rune(source), columns: map[string]bool{}, taken: map[ast.Node]bool{}}
}

func (e *exactness) err() error {
	if slices.Contains(slices.Collect(maps.Values(e.taken)), false) {
		return errors.New("a decimal can be compared, and used with + - * / ?? and abs; for anything else, make it a float(...)")
	}
	return nil
}

// take reports whether any of the operands is a decimal, and then makes them all exact.
func (e *exactness) take(operands ...*ast.Node) (found bool) {
	for _, operand := range operands {
		if _, isDecimal := e.taken[*operand]; isDecimal {
			e.taken[*operand], found = true, true
		}
	}
	for _, operand := range operands {
		if found {
			e.keepDigits(operand)
		}
	}
	return found
}

// keepDigits reads literals from their text, before a float has rounded them.
func (e *exactness) keepDigits(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.FloatNode:
		if value, ok := new(big.Rat).SetString(strings.ReplaceAll(string(e.source[n.Location().From:n.Location().To]), "_", "")); ok {
			ast.Patch(node, &ast.ConstantNode{Value: exactNumber{value}})
		}
	case *ast.ArrayNode:
		for i := range n.Nodes {
			e.keepDigits(&n.Nodes[i])
		}
	case *ast.UnaryNode:
		if n.Operator == "-" {
			e.keepDigits(&n.Node)
			call(node, "-", &ast.IntegerNode{}, n.Node)
		}
	case *ast.BinaryNode:
		if slices.Contains(arithmetic, n.Operator) {
			e.keepDigits(&n.Left)
			e.keepDigits(&n.Right)
			call(node, n.Operator, n.Left, n.Right)
		}
	}
}

func call(node *ast.Node, operator string, left, right ast.Node) {
	ast.Patch(node, &ast.CallNode{Callee: &ast.IdentifierNode{Value: exactCall}, Arguments: []ast.Node{&ast.StringNode{Value: operator}, left, right}})
}

// Visit implements ast.Visitor, which comes to a node after its children.
func (e *exactness) Visit(node *ast.Node) {
	var isDecimal bool
	switch n := (*node).(type) {
	case *ast.IdentifierNode:
		isDecimal = e.columns[n.Value]
	case *ast.ConditionalNode:
		isDecimal = e.take(&n.Exp1, &n.Exp2)
	case *ast.UnaryNode:
		isDecimal = e.take(&n.Node)
		if isDecimal {
			call(node, n.Operator, &ast.IntegerNode{}, n.Node)
		}
	case *ast.BuiltinNode:
		if (n.Name == "abs" || n.Name == "float") && e.take(&n.Arguments[0]) {
			isDecimal = n.Name == "abs"
			call(node, n.Name, n.Arguments[0], &ast.IntegerNode{})
		}
	case *ast.BinaryNode:
		calculates := slices.Contains(arithmetic, n.Operator)
		if n.Operator == "??" {
			isDecimal = e.take(&n.Left, &n.Right)
		} else if (calculates || slices.Contains(comparisons, n.Operator)) && e.take(&n.Left, &n.Right) {
			isDecimal = calculates
			call(node, n.Operator, n.Left, n.Right)
		}
	}
	if isDecimal && !e.taken[*node] { // the middle of a < b < c comes twice
		e.taken[*node] = false
	}
}

// rational returns nil for what is no number.
func rational(value any) *big.Rat {
	switch value := value.(type) {
	case exactNumber:
		return value.Rat
	case int:
		return big.NewRat(int64(value), 1)
	case float64:
		r, _ := new(big.Rat).SetString(strconv.FormatFloat(value, 'g', -1, 64))
		return r
	}
	return nil
}

func equalNumbers(left, right any) bool {
	a, b := rational(left), rational(right)
	return left == nil && right == nil || a != nil && b != nil && a.Cmp(b) == 0
}

func calculate(arguments ...any) (any, error) {
	operator, left, right := arguments[0].(string), arguments[1], arguments[2]
	switch list := right.(type) {
	case []any:
		return slices.ContainsFunc(list, func(item any) bool { return equalNumbers(left, item) }), nil
	case []int: // a range
		return slices.ContainsFunc(list, func(item int) bool { return equalNumbers(left, item) }), nil
	}
	a, b, result := rational(left), rational(right), new(big.Rat)
	switch {
	case operator == "==" || operator == "!=":
		return equalNumbers(left, right) == (operator == "=="), nil
	case a == nil || b == nil:
		return nil, fmt.Errorf("%s needs numbers, and an operand is NULL", operator)
	case b.Sign() == 0 && operator == "/":
		return nil, errors.New("division by zero")
	}
	switch operator {
	case "+":
		return exactNumber{result.Add(a, b)}, nil
	case "-":
		return exactNumber{result.Sub(a, b)}, nil
	case "*":
		return exactNumber{result.Mul(a, b)}, nil
	case "/":
		return exactNumber{result.Quo(a, b)}, nil
	case "abs":
		return exactNumber{result.Abs(a)}, nil
	case "float":
		nearest, _ := a.Float64()
		return nearest, nil
	}
	order := a.Cmp(b)
	return order < 0 && operator[0] == '<' || order > 0 && operator[0] == '>' || order == 0 && strings.HasSuffix(operator, "="), nil
}
