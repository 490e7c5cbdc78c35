package expression

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/participle/v2/lexer"
	"github.com/shopspring/decimal"

	"lakesync/schema"
)

// Bind checks the expression against a table. Its errors are Mistakes.
func (e *Expression) Bind(scope Scope) (*Value, error) {
	b := &binder{scope: scope, source: e.source}
	v, err := b.disjunction(e.tree)
	if err == nil && v.span != nil {
		return nil, e.Mistakef("an INTERVAL can only be added to a time, or subtracted from one")
	}
	return v, err
}

// BindCondition is Bind for an expression that has to be true or false.
func (e *Expression) BindCondition(scope Scope) (*Value, error) {
	v, err := e.Bind(scope)
	if err != nil {
		return nil, err
	}
	b := &binder{scope: scope, source: e.source}
	v, err = b.condition(v)
	return v, b.locate(e.tree.Pos, err)
}

// binder turns syntax into Values. Every operator and construct is a call of one of the functions.
type binder struct {
	scope  Scope
	source string
	// readsZone is set once the function at hand has asked for the zone.
	readsZone bool
}

// zone is the only way for a function to get it, so that the function's result is known to depend on it.
func (b *binder) zone() *time.Location {
	b.readsZone = true
	return b.scope.Zone
}

// locate gives an error the place of the syntax at hand, unless it has one.
func (b *binder) locate(at lexer.Position, err error) error {
	if _, isLocated := errors.AsType[*Mistake](err); err == nil || isLocated {
		return err
	}
	return &Mistake{b.source, at.Offset, err.Error()}
}

func digest(parts ...any) [sha256.Size]byte { return sha256.Sum256(fmt.Appendf(nil, "%q", parts)) }

// derive returns what build makes of some arguments, with its lineage. label tells the operation from all others.
func (b *binder) derive(label string, args []*Value, build func() (*Value, error)) (*Value, error) {
	outer := b.readsZone
	b.readsZone = false
	defer func() { b.readsZone = b.readsZone || outer }() // a function may call another
	built, err := build()
	if err != nil {
		return nil, err
	}
	// A function may return an argument, whose marks do not hold for the result.
	v := &Value{Type: built.Type, Millis: built.Millis, read: built.read, isJSON: built.isJSON}
	if !slices.Contains(args, built) {
		v.digits, v.conjuncts, v.comparison, v.span = built.digits, built.conjuncts, built.comparison, built.span
		v.Volatile, v.OneToOne, v.Hides = built.Volatile, built.OneToOne, built.Hides
	}
	parts, varying := []any{label}, 0
	if b.readsZone {
		// "Local" is another zone on another host.
		winter, summer := time.Date(2025, 1, 1, 0, 0, 0, 0, b.scope.Zone), time.Date(2025, 7, 1, 0, 0, 0, 0, b.scope.Zone)
		parts = append(parts, b.scope.Zone.String(), winter.Format("-0700"), summer.Format("-0700"))
	}
	for _, arg := range args {
		parts = append(parts, arg.Digest[:])
		v.Inputs = append(v.Inputs, arg.Inputs...)
		v.Volatile, v.ReadsZone = v.Volatile || arg.Volatile, v.ReadsZone || arg.ReadsZone
		if !arg.isConstant() {
			varying++
			v.OneToOne = v.OneToOne && arg.OneToOne
		}
	}
	v.Inputs, v.Digest = slices.Compact(slices.Sorted(slices.Values(v.Inputs))), digest(parts...)
	v.OneToOne, v.ReadsZone = v.OneToOne && varying == 1, v.ReadsZone || b.readsZone
	if !v.isConstant() {
		return v, nil
	}
	c := &cursor{}
	v.read = v.read.fold(c)
	return v, c.err
}

func (b *binder) literal(text string, v *Value) (*Value, error) {
	return b.derive("literal "+text, nil, func() (*Value, error) { return v, nil })
}

func textLiteral(text string) *Value {
	v := constantOf(textType, text)
	v.Digest = digest("text", text)
	return v
}

// callAt is call for the syntax at some place.
func (b *binder) callAt(at lexer.Position, name string, args ...*Value) (*Value, error) {
	v, err := b.call(name, args...)
	return v, b.locate(at, err)
}

func bindAll[T any](nodes []T, bind func(T) (*Value, error)) (values []*Value, err error) {
	for _, node := range nodes {
		v, err := bind(node)
		if err != nil {
			return nil, err
		}
		values = append(values, v)
	}
	return values, nil
}

// joined binds the operands of an AND or an OR, of which there may be just one.
func joined[T any](b *binder, at lexer.Position, operator string, nodes []T, bind func(T) (*Value, error)) (*Value, error) {
	operands, err := bindAll(nodes, bind)
	if err != nil {
		return nil, err
	}
	if len(operands) == 1 {
		return operands[0], nil
	}
	return b.callAt(at, operator, operands...)
}

func (b *binder) disjunction(d *disjunction) (*Value, error) {
	return joined(b, d.Pos, "OR", d.Operands, func(c *conjunction) (*Value, error) { return joined(b, c.Pos, "AND", c.Operands, b.predicate) })
}

func (b *binder) predicate(p *predicate) (*Value, error) {
	v, err := b.sum(p.Value)
	for _, t := range p.Tests {
		if err == nil {
			v, err = b.test(v, t)
			err = b.locate(t.Pos, err)
		}
	}
	for range p.Nots {
		if err == nil {
			v, err = b.callAt(p.Pos, "NOT", v)
		}
	}
	return v, err
}

func (b *binder) test(subject *Value, t *test) (v *Value, err error) {
	name, negated, operands := strings.Replace(t.Operator, "!=", "<>", 1), false, []*sum{t.Operand}
	var listed []*Value
	switch m := t.Matching; {
	case t.Is != nil && t.Is.DistinctFrom != nil:
		name, negated, operands = "IS DISTINCT FROM", t.Is.Not, []*sum{t.Is.DistinctFrom}
	case t.Is != nil:
		name, negated, operands = "IS "+strings.ToUpper(t.Is.What), t.Is.Not, nil
	case m == nil:
	case m.Between != nil:
		name, negated, operands = "BETWEEN", m.Not, m.Between
	case m.In != nil:
		name, negated, operands = "IN", m.Not, nil
		listed, err = bindAll(m.In, b.disjunction)
	default:
		name, negated, operands = strings.ToUpper(m.Kind), m.Not, []*sum{m.Pattern}
		if m.Escape != nil {
			operands = append(operands, m.Escape)
		}
	}
	if err != nil {
		return nil, err
	}
	args, err := bindAll(operands, b.sum)
	if err != nil {
		return nil, err
	}
	v, err = b.call(name, slices.Concat([]*Value{subject}, args, listed)...)
	if err != nil || !negated {
		return v, err
	}
	return b.call("NOT", v)
}

// operate applies an operator to the result so far, and to its next operand.
func operate[T any](b *binder, at lexer.Position, operator string, left *Value, operand T, bind func(T) (*Value, error)) (*Value, error) {
	right, err := bind(operand)
	if err != nil {
		return nil, err
	}
	return b.callAt(at, operator, left, right)
}

func (b *binder) sum(s *sum) (*Value, error) {
	v, err := b.product(s.First)
	for _, next := range s.Rest {
		if err == nil {
			v, err = operate(b, next.Pos, next.Operator, v, next.Operand, b.product)
		}
	}
	return v, err
}

func (b *binder) product(p *product) (*Value, error) {
	v, err := b.factor(p.First)
	for _, next := range p.Rest {
		if err == nil {
			v, err = operate(b, next.Pos, next.Operator, v, next.Operand, b.factor)
		}
	}
	return v, err
}

func (b *binder) factor(f *factor) (*Value, error) {
	v, err := b.primary(f.Value)
	err = b.locate(f.Value.Pos, err)
	for _, index := range f.Subscripts {
		if err == nil {
			v, err = operate(b, index.Pos, "[]", v, index, b.disjunction)
		}
	}
	if err == nil && strings.Count(strings.Join(f.Signs, ""), "-")%2 == 1 {
		return b.callAt(f.Pos, "unary -", v)
	}
	return v, err
}

func (b *binder) primary(p *primary) (*Value, error) {
	switch {
	case p.Number != nil:
		return b.number(*p.Number)
	case p.Text != nil:
		return textLiteral(unquote(*p.Text)), nil
	case p.Constant != nil && strings.EqualFold(*p.Constant, "NULL"):
		return b.literal("NULL", nullOf(schema.Type{}))
	case p.Constant != nil:
		return b.literal(strings.ToUpper(*p.Constant), constantOf(booleanType, strings.EqualFold(*p.Constant, "TRUE")))
	case p.Group != nil:
		return b.disjunction(p.Group)
	case p.Case != nil:
		return b.caseOf(p.Case)
	case p.Typed != nil:
		return b.cast(textLiteral(unquote(p.Typed.Text)), []string{p.Typed.Type}, nil, false)
	case p.Interval != nil:
		return b.interval(unquote(p.Interval.Count), strings.ToUpper(p.Interval.Unit))
	case p.Cast != nil:
		v, err := b.disjunction(p.Cast.Value)
		if err != nil {
			return nil, err
		}
		return b.cast(v, slices.Concat(p.Cast.Type, p.Cast.Suffix), p.Cast.Parameters, strings.EqualFold(p.Cast.Function, "TRY_CAST"))
	case p.Trim != nil:
		return b.trim(p.Trim)
	case p.Position != nil:
		return b.position(p.Position)
	case p.Call != nil:
		return b.callOf(p.Call)
	}
	return b.resolve(p.Name.parts())
}

// number gives a literal the narrowest exact type, unless it has an exponent.
func (b *binder) number(text string) (*Value, error) {
	if strings.ContainsAny(text, "eE") {
		f, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return nil, errors.New("this number is too large for a double")
		}
		return b.literal(text, constantOf(doubleType, f))
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		v := constantOf(intType, n)
		if n > math.MaxInt32 {
			v.Type = longType
		}
		v.digits = int32(len(strconv.FormatInt(n, 10)))
		return b.literal(text, v)
	}
	exact := decimal.RequireFromString(strings.TrimSuffix(text, "."))
	t := schema.DecimalType(max(int32(len(exact.Coefficient().String())), -exact.Exponent()), -exact.Exponent())
	if t.Precision > schema.MaxPrecision {
		return nil, fmt.Errorf("a number may have %d digits at most", schema.MaxPrecision)
	}
	n, _ := roundTo(exact, t) // the type is made for it
	return b.literal(text, constantOf(t, n))
}

// caseOf calls CASE with each condition and its result, and last the result for none.
func (b *binder) caseOf(syntax *caseSyntax) (*Value, error) {
	var args []*Value
	for _, when := range syntax.Whens {
		nodes, test := when.Matches, "OR"
		if syntax.Subject != nil {
			nodes, test = append([]*disjunction{syntax.Subject}, nodes...), "IN"
		}
		condition, err := joined(b, when.Matches[0].Pos, test, nodes, b.disjunction)
		if err != nil {
			return nil, err
		}
		result, err := b.disjunction(when.Result)
		if err != nil {
			return nil, err
		}
		args = append(args, condition, result)
	}
	if syntax.Else == nil {
		return b.call("CASE", append(args, nullOf(schema.Type{}))...)
	}
	otherwise, err := b.disjunction(syntax.Else)
	if err != nil {
		return nil, err
	}
	return b.call("CASE", append(args, otherwise)...)
}

func (b *binder) trim(syntax *trimSyntax) (*Value, error) {
	nodes := slices.DeleteFunc([]*disjunction{syntax.From, syntax.First}, func(d *disjunction) bool { return d == nil })
	args, err := bindAll(nodes, b.disjunction)
	if err != nil {
		return nil, err
	}
	return b.call(map[string]string{"": "BTRIM", "BOTH": "BTRIM", "LEADING": "LTRIM", "TRAILING": "RTRIM"}[strings.ToUpper(syntax.Side)], args...)
}

func (b *binder) position(syntax *positionSyntax) (*Value, error) {
	args, err := bindAll([]*sum{syntax.Needle, syntax.Haystack}, b.sum)
	if err != nil {
		return nil, err
	}
	if syntax.From != nil {
		from, err := b.disjunction(syntax.From)
		if err != nil {
			return nil, err
		}
		args = append(args, from)
	}
	return b.call("LOCATE", args...)
}

func (b *binder) callOf(syntax *callSyntax) (*Value, error) {
	name, nodes := strings.ToUpper(syntax.Function), syntax.Arguments
	f, err := findFunction(name)
	if err != nil {
		return nil, err
	}
	var unit []*Value
	if f.takesUnit && len(nodes) > 0 && nodes[0].bare() != nil && nodes[0].bare().Name != nil {
		unit, nodes = []*Value{textLiteral(nodes[0].bare().Name.First)}, nodes[1:]
	}
	args, err := bindAll(nodes, b.disjunction)
	if err != nil {
		return nil, err
	}
	return b.call(name, append(unit, args...)...)
}
