package postgres

import (
	"github.com/jackc/pgx/v5/pgtype"

	"lakesync/schema"
)

var kinds = map[uint32]schema.Kind{
	pgtype.BoolOID: schema.Boolean, pgtype.Int2OID: schema.Int, pgtype.Int4OID: schema.Int, pgtype.Int8OID: schema.Long, pgtype.OIDOID: schema.Long,
	pgtype.Float4OID: schema.Float, pgtype.Float8OID: schema.Double, pgtype.ByteaOID: schema.Binary, pgtype.BitOID: schema.Binary,
	pgtype.DateOID: schema.Date, pgtype.TimestampOID: schema.Timestamp, pgtype.TimestamptzOID: schema.Instant,
}

// typeOf makes text of whatever Iceberg has no exact type for.
func typeOf(c column, m schema.TypeOptions) schema.Type {
	t := schema.String.Type()
	// A numeric's modifier is 4 more than its precision and its scale, of 16 bits each.
	switch precision, scale := (c.BaseModifier-4)>>16, (c.BaseModifier-4)&0xffff; {
	case m.ToString, c.AsText, c.Arrays > 1, c.Arrays == 1 && m.ArraysAsText:
		return t
	case c.Base == pgtype.NumericOID && 0 < precision && precision <= schema.MaxPrecision && scale <= precision:
		t = schema.DecimalType(precision, scale)
	case c.Base == pgtype.BitOID && c.BaseModifier == 1:
		t = schema.Boolean.Type()
	case c.Base == pgtype.TimeOID && m.TimeOfDay:
		t = schema.Time.Type()
	case kinds[c.Base] != "":
		t = kinds[c.Base].Type()
	}
	if c.Arrays == 1 {
		return t.List()
	}
	return t
}

func (c column) hasMillis() bool {
	return (c.Base == pgtype.TimestampOID || c.Base == pgtype.TimestamptzOID) && 0 <= c.BaseModifier && c.BaseModifier <= 3
}

func (c column) isJSON() bool {
	return c.Arrays == 0 && (c.Base == pgtype.JSONOID || c.Base == pgtype.JSONBOID)
}

// matching tells how "=" compares the values, for a column whose target has them as text.
func (c column) matching() schema.Matching {
	const firstUserOID = 16384
	switch {
	case c.Collation >= firstUserOID: // only a collation that a user has created can be nondeterministic
		return schema.Matching{IsUnknown: true}
	case c.Base == pgtype.BPCharOID:
		return schema.Matching{Collation: schema.IgnoringPadding}
	case c.Base == pgtype.NumericOID:
		return schema.Matching{Collation: schema.IgnoringScale}
	case c.Base >= firstUserOID && c.Collation != 0: // citext is the one such type that PostgreSQL comes with
		return schema.Matching{Collation: schema.IgnoringCase, IsWeak: true}
	}
	return schema.Matching{}
}
