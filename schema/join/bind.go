package join

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"lakesync/schema"
	"lakesync/schema/expression"
)

// Input is a target as a query sees it.
type Input struct {
	Name   string
	Layout *schema.Layout
	// Sources are the tables that feed it.
	Sources []*schema.Table
}

// Bind checks the query against the input of each of its tables. Its errors are usage errors.
func (d Definition) Bind(inputs []Input, shape *schema.Shape, settings expression.Settings) (*Plan, error) {
	b := &binder{query: d.Query, inputs: inputs, shape: shape, plan: &Plan{}, scope: expression.Scope{Settings: settings, IsJoined: true}}
	if err := b.bind(d.Name); err != nil {
		return nil, d.Explain(err)
	}
	return b.plan, nil
}

// Explain makes a usage error of a fault in the query.
func (d Definition) Explain(err error) error {
	return schema.Usagef("the wide table %s: %w", d.Name, err)
}

type binder struct {
	query  *expression.Query
	inputs []Input
	shape  *schema.Shape
	plan   *Plan
	// scope has the columns of the tables so far, and fields the field at each place of a joined row.
	scope  expression.Scope
	fields []schema.Field
	// values has all that the plan evaluates.
	values []*expression.Value
}

func (b *binder) bind(name string) (err error) {
	for place := range b.query.Tables {
		if err := b.addTable(place); err != nil {
			return err
		}
	}
	if err := b.addOutputs(); err != nil {
		return err
	}
	if err := b.addKey(); err != nil {
		return err
	}
	if err := b.addConditions(); err != nil {
		return err
	}
	b.chooseFields()
	b.plan.Digest, b.plan.Stages = b.digest(), b.digestStages()
	return b.shape.PartitionDerived(b.plan.Layout, name)
}

func (b *binder) addTable(place int) error {
	reference, input := b.query.Tables[place], b.inputs[place]
	layout := input.Layout
	if layout.Mode != schema.Upsert || slices.ContainsFunc(layout.KeyFields(), func(f schema.Field) bool { return !f.Required }) {
		return reference.Mistakef("%s has no primary key, by which its rows could be told apart; give it one at the source, or with --primary_keys", input.Name)
	}
	t := &Table{
		Alias: reference.Alias, Input: input.Name, IsLeft: reference.IsLeft, IsLookup: reference.IsLookup,
		Offset: b.plan.Width, Key: make([]KeyField, len(layout.Key)), Parent: -1,
	}
	for i, field := range layout.Fields {
		// A deleted row is in no join, so the columns that tell of deletes would say nothing.
		if !layout.IsTombstoneField(field.Name) {
			column := schema.Column{Name: strings.ToLower(t.Alias + "." + field.Name), Type: field.Type, Millis: b.sourceColumn(input, field).Millis}
			b.scope.Columns = append(b.scope.Columns, expression.Named{Table: t.Alias, Name: field.Name, Value: expression.Column(t.Offset+i, column)})
		}
	}
	b.fields = append(b.fields, layout.Fields...)
	b.plan.Tables, b.plan.Width = append(b.plan.Tables, t), len(b.fields)
	if place == 0 {
		return nil
	}
	return b.addJoin(place)
}

// sourceColumn returns the one that a field has the values of, or the zero Column.
func (b *binder) sourceColumn(input Input, field schema.Field) schema.Column {
	for _, table := range input.Sources {
		if i := slices.IndexFunc(table.Columns, func(c schema.Column) bool { return b.shape.Name(c.Name) == field.Name }); i >= 0 {
			return table.Columns[i]
		}
	}
	return schema.Column{}
}

// value binds an expression that the plan evaluates.
func (b *binder) value(e *expression.Expression, bind func(*expression.Expression, expression.Scope) (*expression.Value, error)) (*expression.Value, error) {
	v, err := bind(e, b.scope)
	if err == nil && v.Volatile {
		return nil, e.Mistakef("a wide table has to follow from its inputs alone, and this depends on when it is computed; leave out clocks and random values")
	}
	b.values = append(b.values, v)
	return v, err
}

func (b *binder) addOutputs() error {
	b.plan.Layout = &schema.Layout{Mode: schema.Upsert}
	for _, item := range b.query.Items {
		if item.Expression == nil {
			if err := b.addAll(item.Table); err != nil {
				return err
			}
			continue
		}
		v, err := b.value(item.Expression, (*expression.Expression).Bind)
		if err != nil {
			return err
		}
		if b.plan.reads(v, b.plan.isLookup) && b.plan.reads(v, b.plan.isRegular) {
			return item.Expression.Mistakef("this expression mixes a lookup join (FOR SYSTEM_TIME) with an ordinary join; make both joins lookup joins, or select the two parts as columns of their own")
		}
		if err := b.addOutput(item.Name, v); err != nil {
			return item.Expression.Mistakef("%v", err)
		}
	}
	return nil
}

// addAll adds the columns of a table, or with no alias of all.
func (b *binder) addAll(alias string) error {
	columns := slices.DeleteFunc(slices.Clone(b.scope.Columns), func(c expression.Named) bool { return alias != "" && !strings.EqualFold(c.Table, alias) })
	if len(columns) == 0 {
		return fmt.Errorf("the select list has %[1]s.*, and the query calls no table %[1]s", alias)
	}
	for _, column := range columns {
		b.values = append(b.values, column.Value)
		if err := b.addOutput(column.Name, column.Value); err != nil {
			return fmt.Errorf("%w, in place of the * of %s", err, column.Table)
		}
	}
	return nil
}

func (b *binder) addOutput(name string, v *expression.Value) error {
	p, field := b.plan, schema.Field{Name: b.shape.Name(name), Type: v.ResultType()}
	if slices.ContainsFunc(p.Layout.Fields, func(f schema.Field) bool { return strings.EqualFold(f.Name, name) }) {
		return fmt.Errorf("two columns would be named %s; list them, and rename one with AS", name)
	}
	if place, isColumn := v.AsIs(); isColumn {
		field.Comment = b.fields[place].Comment
	}
	p.Layout.Fields = append(p.Layout.Fields, field)
	p.Outputs = append(p.Outputs, Output{Value: v, IsFrozen: p.reads(v, p.isLookup), IsOfRoot: !p.reads(v, func(table int) bool { return table > 0 })})
	return nil
}

// addKey gives the layout the root's. The column that tells merged shards apart is none of the source's, so it need not be selected.
func (b *binder) addKey() error {
	p, root := b.plan, b.inputs[0].Layout
	for _, name := range root.Key {
		isKey := func(out Output) bool {
			place, isColumn := out.AsIs()
			return isColumn && place == root.Index(name)
		}
		if !slices.ContainsFunc(p.Outputs, isKey) {
			if name != schema.SourceColumn {
				return b.query.Tables[0].Mistakef("a wide table has the key of its first table; add %s.%s to the select list", p.Root().Alias, name)
			}
			if err := b.addOutput(name, b.scope.Columns[expression.Find(b.scope.Columns, name)].Value); err != nil {
				return err
			}
		}
		field := &p.Layout.Fields[slices.IndexFunc(p.Outputs, isKey)]
		field.Required, p.Layout.Key = true, append(p.Layout.Key, field.Name)
	}
	return nil
}

// With a lookup join, only a root row's own change may bring it in: at any other time, the values that it had looked up would be gone.
const mixedJoins = "with a lookup join, the other joins cannot decide which rows there are"

func (b *binder) addConditions() error {
	p := b.plan
	for place, t := range p.Tables {
		if p.HasLookups() && p.isRegular(place) && !t.IsLeft {
			return b.query.Tables[place].Mistakef(mixedJoins + "; make this one a LEFT JOIN, or a lookup join too")
		}
	}
	if b.query.Where == nil {
		return nil
	}
	where, err := b.value(b.query.Where, (*expression.Expression).BindCondition)
	if err != nil {
		return err
	}
	if p.HasLookups() && p.reads(where, p.isRegular) {
		return b.query.Where.Mistakef(mixedJoins + "; make the tables that WHERE reads lookup joins too")
	}
	for _, condition := range where.Conjuncts() {
		if p.reads(condition, p.isLookup) {
			p.LookupConditions = append(p.LookupConditions, condition)
		} else {
			p.Conditions = append(p.Conditions, condition)
		}
	}
	return nil
}

// chooseFields follows the binding of all values.
func (b *binder) chooseFields() {
	p := b.plan
	use := func(column int) int {
		t := p.Tables[p.tableOf(column)]
		if !slices.Contains(t.Places, column-t.Offset) {
			t.Places, t.Fields = append(t.Places, column-t.Offset), append(t.Fields, b.fields[column])
		}
		return slices.Index(t.Places, column-t.Offset)
	}
	for place, t := range p.Tables {
		for _, name := range b.inputs[place].Layout.Key {
			use(t.Offset + b.inputs[place].Layout.Index(name))
		}
	}
	for _, v := range b.values {
		for _, column := range v.Inputs {
			use(column)
		}
	}
	for _, t := range p.Tables[1:] {
		for i, key := range t.Key {
			t.Key[i].InParent = -1
			if column, isColumn := key.Value.AsIs(); isColumn && p.tableOf(column) == t.Parent {
				t.Key[i].InParent = use(column)
			}
		}
	}
}

func (b *binder) digest() string {
	parts := []any{b.query.Digest}
	for _, t := range b.plan.Tables {
		parts = append(parts, t.Input, t.FieldIDs())
		for _, key := range t.Key {
			if key.Collation != nil {
				parts = append(parts, key.Collation.ID())
			}
		}
	}
	for _, v := range b.values {
		parts = append(parts, v.Digest)
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendln(nil, parts...)))
}

func (b *binder) digestStages() string {
	stages := []string{b.scope.Digest(b.query.Text)}
	for _, input := range b.inputs {
		for _, source := range input.Sources {
			if source.Transform != nil {
				stages = append(stages, fmt.Sprintf("%q%q", input.Name, source.Transform.Identities))
			}
		}
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, schema.Distinct(stages))))
}
