package expression

import "slices"

func init() {
	define("AND", "value, value...", func(b *binder, args []*Value) (*Value, error) {
		conditions, err := bindAll(args, b.condition) // each keeps its lineage, as a conjunct
		return and(conditions), err
	})
	define("OR", "condition, condition...", func(_ *binder, args []*Value) (*Value, error) { return or(args), nil })
	define("NOT", "condition", func(_ *binder, args []*Value) (*Value, error) {
		return apply1(booleanType, args[0], total(func(holds bool) bool { return !holds })), nil
	})
	define("IS NULL", "value", isNull)
	define("IS UNKNOWN", "condition", isNull)
	for name, wanted := range map[string]bool{"IS TRUE": true, "IS FALSE": false} {
		define(name, "condition", func(_ *binder, args []*Value) (*Value, error) {
			read := readerOf[bool](args[0])
			return newValue(booleanType, func(c *cursor) (bool, bool) {
				holds, valid := read(c)
				return valid && holds == wanted, true
			}), nil
		})
	}
	define("CASE", "value, value, value...", (*binder).choose)
	define("IF", "condition, value, value", (*binder).choose)
	define("COALESCE", "value...", (*binder).coalesce)
	define("IFNULL", "value, value", (*binder).coalesce)
	define("NULLIF", "value, value", func(b *binder, args []*Value) (*Value, error) {
		equal, err := b.compare("=", args[0], args[1])
		if err != nil {
			return nil, err
		}
		return b.choose([]*Value{equal, nullOf(args[0].Type), args[0]})
	})
}

func isNull(_ *binder, args []*Value) (*Value, error) {
	return newValue(booleanType, func(c *cursor) (bool, bool) { return !args[0].read.isValid(c), true }), nil
}

func and(operands []*Value) *Value {
	v := decidedBy(false, operands)
	for _, operand := range operands {
		v.conjuncts = append(v.conjuncts, operand.Conjuncts()...)
	}
	return v
}

func or(operands []*Value) *Value { return decidedBy(true, operands) }

// decidedBy is AND or OR: the first operand with the decisive value gives the result, and the later ones are not read.
func decidedBy(decisive bool, operands []*Value) *Value {
	var readers []reader[bool]
	for _, operand := range operands {
		readers = append(readers, readerOf[bool](operand))
	}
	return newValue(booleanType, func(c *cursor) (bool, bool) {
		allValid := true
		for _, read := range readers {
			holds, valid := read(c)
			if valid && holds == decisive {
				return decisive, true
			}
			allValid = allValid && valid
		}
		return !decisive, allValid
	})
}

// choose takes each condition with its result, and last the result for none. Only the chosen result is read.
func (b *binder) choose(args []*Value) (*Value, error) {
	var conditions []reader[bool]
	var results []*Value
	for pair := range slices.Chunk(args, 2) {
		results = append(results, pair[len(pair)-1])
		if len(pair) == 1 {
			break
		}
		if _, err := b.fit("WHEN", function{parameters: "condition"}, pair[:1]); err != nil {
			return nil, err
		}
		conditions = append(conditions, readerOf[bool](asCondition(pair[0])))
	}
	results, err := b.unify(results)
	if err != nil {
		return nil, err
	}
	var options []evaluator
	for _, result := range results {
		options = append(options, result.read)
	}
	return &Value{Type: results[0].Type, read: options[0].choose(options, func(c *cursor) int {
		for i, read := range conditions {
			if holds, valid := read(c); holds && valid {
				return i
			}
		}
		return len(conditions)
	})}, nil
}

func (b *binder) coalesce(args []*Value) (*Value, error) {
	options, err := b.unify(args)
	if err != nil {
		return nil, err
	}
	v := &Value{Type: options[0].Type, read: options[0].read}
	for _, next := range options[1:] {
		v.read = v.read.orElse(next.read)
	}
	return v, nil
}
