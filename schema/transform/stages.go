package transform

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/schema"
	"lakesync/schema/expression"
)

// Stages are a job's rules, bound to one definition of a table for one of its targets. They are immutable.
type Stages struct {
	// Source is the table as its source has it, and Table as the stages leave it.
	Source, Table *schema.Table
	// Columns has the value of each column of Table, and Conditions all that a row has to meet. Both are over the columns of Source.
	Columns    []*expression.Value
	Conditions []*expression.Value
}

// Bind returns the stages of a table that the job knows by some name. Its Table has no Transform if no rule is for it.
// If the rules do not fit, its Transform says so.
func (r *Rules) Bind(source *schema.Table, name schema.Name, target string) *Stages {
	b := binding{rules: r, source: source, transform: &schema.Transform{Source: source}}
	b.transform.Unfit = b.run(name, target)
	table := *source
	table.Name, table.ForeignKeys = name, foreignKeysOf(source, name)
	s := &Stages{Source: source, Table: &table, Conditions: b.conditions}
	switch {
	case b.transform.Unfit != nil:
		table.Columns, table.Key, table.Transform = nil, nil, b.transform
		return s
	case b.transform.Stages != nil:
		b.describe(&table)
	}
	for _, column := range b.columns {
		s.Columns = append(s.Columns, column.Value)
	}
	return s
}

// foreignKeysOf gives a table's further targets constraints of their own. Those of the first stay where a cascade passes through the table on its way back to it.
func foreignKeysOf(source *schema.Table, name schema.Name) (keys []schema.ForeignKey) {
	if name == source.Name {
		return source.ForeignKeys
	}
	isOwnAncestor := slices.ContainsFunc(source.ForeignKeys, func(key schema.ForeignKey) bool { return key.Parent == source.Name })
	for _, key := range source.ForeignKeys {
		if key.Child == source.Name {
			if isOwnAncestor {
				keys = append(keys, key)
			}
			key.Child = name
		}
		keys = append(keys, key)
	}
	return keys
}

// binding is a Bind under way.
type binding struct {
	rules     *Rules
	source    *schema.Table
	transform *schema.Transform
	// original has the source's columns, and columns those that the stages so far have left.
	original, columns []expression.Named
	conditions        []*expression.Value
}

func (b *binding) run(name schema.Name, target string) error {
	for place, column := range b.source.Columns {
		b.original = append(b.original, expression.Named{Name: column.Name, Value: expression.Column(place, column)})
	}
	b.columns = slices.Clone(b.original)
	projections, err := matching(b.rules.Projections, name, target)
	if err != nil {
		return err
	}
	filters, err := matching(b.rules.Filters, name, target)
	if err != nil {
		return err
	}
	if err := b.mask(); err != nil {
		return schema.Usagef("%s: %w", name, err)
	}
	for _, p := range projections {
		if err := b.project(p); err != nil {
			return schema.Usagef("%s for %s: %w", p.Origin, p.Pattern.Text(), err)
		}
	}
	for _, f := range filters {
		if err := b.filter(f); err != nil {
			return schema.Usagef("%s for %s: %w", f.Origin, f.Pattern.Text(), err)
		}
	}
	return b.checkColumns()
}

func (b *binding) addStage(description, identity string) {
	b.transform.Stages = append(b.transform.Stages, description)
	b.transform.Identities = append(b.transform.Identities, identity)
}

func (b *binding) scope(t Tables, columns ...[]expression.Named) expression.Scope {
	return expression.Scope{Settings: b.rules.Settings, Table: b.source.Name.Original(), Columns: slices.Concat(columns...), LikeWasRegex: t.FromFlink}
}

func (b *binding) mask() error {
	for i, column := range b.columns {
		masked, mask, err := maskColumn(b.rules.Masks, b.source.Name, column)
		if err != nil {
			return err
		}
		if mask != nil {
			b.columns[i].Value = masked
			b.addStage("mask "+column.Name+" by "+mask.Name, "mask "+column.Name+" by "+mask.label)
		}
	}
	return nil
}

// isOfRecord reports whether a column is one that --metadata_column has asked for, which no select list has to name.
func (b *binding) isOfRecord(column expression.Named) bool {
	place, isAsIs := column.AsIs()
	return isAsIs && b.source.Columns[place].Metadata
}

func (b *binding) project(p Projection) error {
	b.addStage("select "+p.Text, "select "+b.rules.Digest(p.Text))
	var listed []expression.Named
	star := -1
	for _, item := range p.Items {
		if item.Expression == nil {
			star = len(listed)
			continue
		}
		column, err := b.bindItem(p, item)
		if err != nil {
			return err
		}
		if _, isColumn := item.Expression.Column(); !isColumn || column.Type != (schema.Type{}) { // else it has yet to appear
			listed = append(listed, column)
		}
	}
	if star < 0 {
		b.columns = slices.Concat(listed, slices.DeleteFunc(b.columns, func(c expression.Named) bool { return !b.isOfRecord(c) || expression.Find(listed, c.Name) >= 0 }))
		return nil
	}
	// A column after the star takes the place of the one that it replaces, and one before it keeps its own.
	starred, added := slices.Clone(b.columns), []expression.Named{}
	for i, column := range listed {
		switch place := expression.Find(starred, column.Name); {
		case place >= 0 && i < star:
			starred = slices.Delete(starred, place, place+1)
		case place >= 0:
			starred[place] = column
		case i >= star:
			added = append(added, column)
		}
	}
	b.columns = slices.Concat(listed[:star], starred, added)
	return nil
}

func (b *binding) bindItem(p Projection, item expression.Item) (column expression.Named, err error) {
	column.Name = item.Name
	column.Value, err = item.Expression.Bind(b.scope(p.Tables, b.columns))
	if err != nil {
		return column, err
	}
	if written, isColumn := item.Expression.Column(); isColumn && written == item.Name && expression.Find(b.columns, written) >= 0 {
		column.Name = b.columns[expression.Find(b.columns, written)].Name
	}
	if place, isAsIs := column.AsIs(); isAsIs {
		b.transform.Named = append(b.transform.Named, b.source.Columns[place].Name)
	}
	hasStar := slices.ContainsFunc(p.Items, func(other expression.Item) bool { return other.Expression == nil })
	for _, place := range column.Inputs {
		if input := b.source.Columns[place].Name; hasStar && column.Hides && expression.Find(b.columns, item.Name) < 0 && schema.IsNear(item.Name, input) {
			return column, item.Expression.Mistakef("this adds a column %s, and * still syncs %s unmasked; did you mean AS %[2]s?", item.Name, input)
		}
	}
	return column, nil
}

func (b *binding) filter(f Filter) error {
	b.addStage("where "+f.Condition.String(), "where "+b.rules.Digest(f.Condition.String()))
	scope := b.scope(f.Tables, b.original, b.columns)
	if f.FromFlink {
		scope = b.scope(f.Tables, b.columns, b.original)
	}
	condition, err := f.Condition.BindCondition(scope)
	if err != nil {
		return err
	}
	if condition.Volatile {
		return f.Condition.Mistakef("a filter has to give a row the same result at each reading, so it cannot use a clock, UUID(), op_ts or __data_event_type__")
	}
	b.conditions = append(b.conditions, condition.Conjuncts()...)
	return nil
}

// shows reports whether some column has one of the source's as it is.
func (b *binding) shows(place int) bool {
	return slices.ContainsFunc(b.columns, func(column expression.Named) bool {
		shown, isAsIs := column.AsIs()
		return isAsIs && shown == place
	})
}

func (b *binding) checkColumns() error {
	if b.transform.Stages == nil {
		return nil
	}
	for place, column := range b.source.Columns {
		if !b.shows(place) {
			b.transform.Withheld = append(b.transform.Withheld, column.Name)
		}
	}
	for place, column := range b.source.Columns {
		i := slices.IndexFunc(column.Inputs, func(input string) bool { return slices.Contains(b.transform.Withheld, input) })
		if i >= 0 && b.shows(place) && !slices.Contains(b.transform.Named, column.Name) {
			return schema.Usagef("the column %s of %s is generated from %s, which is masked, and would give it away; mask it too, or name it in a projection to sync it as it is",
				column.Name, b.source.Name, column.Inputs[i])
		}
	}
	if len(b.source.Columns) > 0 && !slices.ContainsFunc(b.columns, func(c expression.Named) bool { return !c.Volatile && !b.isOfRecord(c) }) {
		return schema.Usagef("the projection leaves %s no column that stays the same from one reading to the next; select at least one of the table's own columns", b.source.Name)
	}
	return nil
}

// inputsOf names the source's columns that a value follows from, directly or through generated ones.
func (b *binding) inputsOf(v *expression.Value) (names []string) {
	for _, place := range v.Inputs {
		names = slices.Concat(names, []string{b.source.Columns[place].Name}, b.source.Columns[place].Inputs)
	}
	return names
}

// describe gives a copy of the source's table the columns and the key that the stages leave.
func (b *binding) describe(table *schema.Table) {
	t := b.transform
	table.Columns, table.Transform = nil, t
	for _, named := range b.columns {
		column := schema.Column{Type: named.ResultType(), Millis: named.Millis, Volatile: named.Volatile}
		if place, isAsIs := named.AsIs(); isAsIs {
			column = b.source.Columns[place]
		}
		if column.Name != named.Name {
			column.Name, column.Derived, column.Inputs = named.Name, true, b.inputsOf(named.Value)
		}
		table.Columns = append(table.Columns, column)
		if named.Volatile && len(named.Inputs) == 0 {
			t.OfChange = append(t.OfChange, changeColumn(named))
		}
		b.noteZone(named.Value)
	}
	for _, condition := range b.conditions {
		t.Filtered, t.FilterInputs = true, append(t.FilterInputs, b.inputsOf(condition)...)
		b.noteZone(condition)
	}
	table.Key, t.LostKey = b.key()
}

func changeColumn(column expression.Named) schema.ChangeColumn {
	return schema.ChangeColumn{Name: column.Name, IsEventType: column.IsEventType(), OnDelete: func(times []int64) arrow.Array {
		deletes := expression.Batch{Times: times, EventType: func(int) string { return schema.DeleteEvent }}
		values, _ := column.Evaluate(deletes, expression.AllRows(len(times))) // a value that fails is NULL, and the row is still marked
		return values
	}}
}

func (b *binding) noteZone(v *expression.Value) {
	if v.ReadsZone {
		b.transform.Zone = b.rules.Zone
	}
}

// key returns, for each column of the source's key, a column that tells its values apart. That is the one of the same name if it can be.
func (b *binding) key() (key []string, lost error) {
	for _, name := range b.source.Key {
		identifying := slices.DeleteFunc(slices.Clone(b.columns), func(c expression.Named) bool {
			return !c.OneToOne || c.Volatile || !slices.Equal(c.Inputs, []int{b.source.Column(name)})
		})
		if len(identifying) == 0 {
			return nil, schema.Usagef("%s is in the key of %s, and the projection leaves nothing that tells its values apart; "+
				"keep it, hash it as in SHA256(%[1]s), or name another key with --primary_keys", name, b.source.Name)
		}
		key = append(key, identifying[max(expression.Find(identifying, name), 0)].Name)
	}
	return key, nil
}
