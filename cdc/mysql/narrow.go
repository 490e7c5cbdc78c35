package mysql

import (
	"slices"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/values"
	"lakesync/schema"
)

// Where implements cdc.Narrower. Texts that are identical are equal by every collation.
func (t *table) Where(comparisons []schema.Comparison) cdc.Copyable {
	narrowed := *t
	for _, c := range comparisons {
		place := t.schema.Column(c.Column)
		column := *t.codecs[place].Definition
		isText := slices.Contains([]string{"char", "varchar"}, column.Type)
		if t.formulas[place] == nil && (c.Texts == nil && values.FamilyOf(column) == values.Integer || c.Texts != nil && isText) {
			narrowed.conditions += cdc.Conjunct(ddl.Quote(column.Name), c)
		}
	}
	return &narrowed
}

// OrderColumns implements cdc.Narrower.
func (t *table) OrderColumns() (names []string) {
	for _, column := range t.order {
		names = append(names, column.Name)
	}
	return names
}
