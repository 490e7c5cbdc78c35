package join

import (
	"fmt"
	"slices"

	"lakesync/schema"
	"lakesync/schema/expression"
)

// addJoin binds the ON of a table that is in the scope.
func (b *binder) addJoin(place int) error {
	p, reference, input := b.plan, b.query.Tables[place], b.inputs[place]
	t := p.Tables[place]
	for _, sides := range reference.On {
		if err := b.addEquality(place, sides); err != nil {
			return err
		}
	}
	for i, key := range t.Key {
		switch name := input.Layout.Key[i]; {
		case key.Value == nil && name == schema.SourceColumn:
			return reference.Mistakef("%s merges several shards, whose keys may repeat; to join within a shard, give the job --metadata_column database_name and --primary_keys with that column, and join by it too", input.Name)
		case key.Value == nil:
			return reference.Mistakef("ON leaves out %s.%s, so %s", t.Alias, name, b.oneToMany(place))
		}
		if column, isColumn := key.Value.AsIs(); isColumn && t.Parent < 0 {
			t.Parent = p.tableOf(column)
		}
	}
	if t.Parent < 0 {
		return reference.Mistakef("some column of the key of %s has to equal a column of an earlier table as it is; compute that column with --projection", input.Name)
	}
	return nil
}

func (b *binder) oneToMany(place int) string {
	input := b.inputs[place]
	return fmt.Sprintf("several rows of %s could match one row; join it by its whole key (%s), or begin the query with %[1]s", input.Name, schema.Enumerate(input.Layout.Key))
}

func (b *binder) addEquality(place int, sides [2]*expression.Expression) (err error) {
	p, t, layout := b.plan, b.plan.Tables[place], b.inputs[place].Layout
	var values [2]*expression.Value
	for i, side := range sides {
		if values[i], err = b.value(side, (*expression.Expression).Bind); err != nil {
			return err
		}
	}
	isOwn := func(table int) bool { return table == place }
	if !p.reads(values[0], isOwn) {
		slices.Reverse(values[:])
		slices.Reverse(sides[:])
	}
	column, isColumn := values[0].AsIs()
	if !isColumn || !isOwn(p.tableOf(column)) || p.reads(values[1], isOwn) {
		return sides[0].Mistakef("each equality of ON has a column of %s on one side, and earlier tables on the other; put any other condition in WHERE", t.Alias)
	}
	i := slices.Index(layout.Key, b.fields[column].Name)
	switch {
	case i < 0 && len(b.query.Tables[place].On) <= len(layout.Key):
		return sides[0].Mistakef("this is not in the table's key, so %s", b.oneToMany(place))
	case i < 0 || t.Key[i].Value != nil:
		return sides[0].Mistakef("ON takes one equality for each column of the key (%s); put any other condition in WHERE", schema.Enumerate(layout.Key))
	case t.IsLookup && p.reads(values[1], p.isRegular), !t.IsLookup && p.reads(values[1], p.isLookup):
		return sides[1].Mistakef("one of the two tables has a lookup join (FOR SYSTEM_TIME), and the other an ordinary join; make both joins lookup joins, or neither")
	}
	t.Key[i].Value = values[1]
	if t.Key[i].Collation, err = b.comparison(column, values[1]); err != nil {
		return sides[1].Mistakef("%v", err)
	}
	return nil
}

func isExactNumber(t schema.Type) bool {
	return slices.Contains([]schema.Kind{schema.Boolean, schema.Int, schema.Long, schema.Decimal}, t.Kind)
}

// comparison returns the collation by which a column of a key is compared with a value, or says why the two cannot be.
func (b *binder) comparison(column int, v *expression.Value) (schema.Collation, error) {
	key, other := b.fields[column], v.ResultType()
	switch {
	case isExactNumber(key.Type) && isExactNumber(other):
		return nil, nil
	case key.Type != other:
		return nil, fmt.Errorf("this is of type %s, and the key %s of type %s; give both one type, with CAST in a --projection", other, key.Name, key.Type)
	case key.Type.Kind != schema.String:
		return nil, nil
	}
	own := b.matchingOf(column)
	others := own // as in SQL, a column's collation comes before that of a computed text
	if place, isColumn := v.AsIs(); isColumn {
		others = b.matchingOf(place)
	}
	shared, isKnown := own.With(others)
	if !isKnown {
		return nil, fmt.Errorf("lakesync cannot tell which of these texts the source takes for equal to the key %s: the two columns have different collations, or one that it cannot evaluate; give both one collation, such as utf8mb4_bin", key.Name)
	}
	return shared, nil
}

func (b *binder) matchingOf(column int) schema.Matching {
	return b.sourceColumn(b.inputs[b.plan.tableOf(column)], b.fields[column]).Matching
}
