package postgres

import (
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"lakesync/cdc"
	"lakesync/schema"
)

// Where implements cdc.Narrower. Texts that are identical are equal by every collation.
func (t *table) Where(comparisons []schema.Comparison) cdc.Copyable {
	narrowed := *t
	for _, c := range comparisons {
		column, types := t.columns[t.schema.Column(c.Column)], []uint32{pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID}
		if c.Texts != nil {
			types = []uint32{pgtype.TextOID, pgtype.VarcharOID}
		}
		if slices.Contains(types, column.Type) {
			narrowed.conditions += cdc.Conjunct(quote(column.Name), c)
		}
	}
	return &narrowed
}

// OrderColumns implements cdc.Narrower.
func (t *table) OrderColumns() []string { return t.schema.Key }
