package values

import (
	"fmt"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/cdc/mysql/ddl"
	"lakesync/schema"
)

// Change does to a column's values what an ALTER TABLE has done to them in the server.
//
// It follows the rules of a session that is not strict. A strict one gets the same values, or refuses the statement, which is then not logged.
// Where versions or algorithms may differ, it gives up on the value.
type Change struct {
	ddl.Redefinition
	// From and To are the types in which the column is delivered, before and after.
	From, To schema.Type
	Dialect  ddl.Dialect
}

// converter returns the function that appends what a row's value, which is not NULL, has become. That reports whether it is sure.
type converter func(in arrow.Array, out array.Builder) func(row int) (sure bool)

// Conversion returns nil if only the server can convert between the two types.
func (c Change) Conversion() schema.Conversion {
	convert := c.converter()
	if convert == nil {
		return nil
	}
	return func(in arrow.Array) (arrow.Array, error) {
		if c.keepsType() && in.NullN() == 0 && !c.Dialect.RoundsInCopy(c.Next) {
			return in, nil
		}
		out := array.NewBuilder(memory.DefaultAllocator, c.To.Arrow())
		out.Reserve(in.Len())
		appendValue := convert(in, out)
		for row := range in.Len() {
			if in.IsNull(row) && !c.appendForNull(out) || in.IsValid(row) && !appendValue(row) {
				// The value stays out of the message, which may be logged.
				return nil, fmt.Errorf("the server's version or algorithm decides what some value of %s becomes as %s", c.Old.Type, c.Next.Type)
			}
		}
		return out.NewArray(), nil
	}
}

func (c Change) keepsType() bool { return ddl.SameType(c.Old, c.Next) && c.From == c.To }

func (c Change) converter() converter {
	switch FamilyOf(c.Next) {
	case Integer, Decimal:
		return c.toExactNumber()
	case Real:
		return c.toReal()
	case Text:
		return c.toText()
	case Bytes:
		return c.toBytes()
	case Enum:
		return c.toEnum()
	case Set:
		return c.toSet()
	case Date, DateTime, Timestamp:
		return c.toCalendar()
	case Time:
		return c.toTime()
	default:
		return c.unchanged()
	}
}

// unchanged is for a column that only stops taking NULL. It gives up on a batch that has one.
func (c Change) unchanged() converter {
	if !c.keepsType() {
		return nil
	}
	return func(arrow.Array, array.Builder) func(int) bool { return func(int) bool { return false } }
}

func isCalendar(c ddl.Column) bool {
	family := FamilyOf(c)
	return family == Date || family == DateTime || family == Timestamp
}

// appendForNull appends what a value has become that was delivered as NULL, and reports whether it is sure.
func (c Change) appendForNull(out array.Builder) bool {
	switch {
	case isCalendar(c.Old) && !isCalendar(c.Next): // it may be a zero date
		return false
	case !c.Next.NotNull:
		out.AppendNull()
		return true
	case FamilyOf(c.Next) == Timestamp, FamilyOf(c.Next) == Enum:
		return false
	case c.Dialect.MariaDB && !c.Old.NotNull: // in place a NULL becomes the column's former default, which is not tracked
		return false
	}
	return c.appendZero(out)
}

// appendZero appends the value that the column has where it can have neither NULL nor a default, and reports whether it is sure.
func (c Change) appendZero(out array.Builder) bool {
	switch FamilyOf(c.Next) {
	case Integer, Decimal, Real:
		return c.appendLiteral(out, ddl.Initial{Kind: ddl.NumberLiteral, Text: "0"})
	case Text, Bytes, Set:
		return c.appendLiteral(out, ddl.Initial{Kind: ddl.TextLiteral})
	case Enum:
		return len(c.Next.Labels) > 0 && c.appendLiteral(out, ddl.Initial{Kind: ddl.TextLiteral, Text: c.Next.Labels[0]})
	case Time:
		return c.appendLiteral(out, ddl.Initial{Kind: ddl.TextLiteral, Text: "00:00:00"})
	case Date, DateTime, Timestamp:
		out.AppendNull()
		return true
	default:
		return false
	}
}

// appendLiteral converts it as it would a column of text.
func (c Change) appendLiteral(out array.Builder, literal ddl.Initial) bool {
	family := FamilyOf(c.Next)
	isNumber := family == Integer || family == Decimal || family == Real
	if literal.Kind == ddl.NumberLiteral && !isNumber && (family != Text || !isCanonicalNumber(literal.Text)) {
		return false
	}
	c.Old, c.From = ddl.Column{Type: "longtext", Encoding: ddl.Encoding{Charset: "utf8mb4"}}, schema.String.Type()
	convert := c.converter()
	if convert == nil {
		return false
	}
	text := array.NewStringBuilder(memory.DefaultAllocator)
	text.Append(literal.Text)
	return convert(text.NewArray(), out)(0)
}

// Initial returns an array of the one value that a new column has in the existing rows, or nil if only the server knows. It needs no old column.
func (c Change) Initial(initial ddl.Initial) arrow.Array {
	out := array.NewBuilder(memory.DefaultAllocator, c.To.Arrow())
	var sure bool
	switch initial.Kind {
	case ddl.Implicit:
		sure = c.appendZero(out)
	case ddl.NumberLiteral, ddl.TextLiteral:
		sure = c.appendLiteral(out, initial)
	default:
	}
	if !sure {
		return nil
	}
	return out.NewArray()
}

// Now is Initial for the statement's time: an instant for a TIMESTAMP, and a reading on the clock for a DATETIME.
func (c Change) Now(at time.Time) arrow.Array {
	out, isTime := array.NewBuilder(memory.DefaultAllocator, c.To.Arrow()).(*array.TimestampBuilder)
	if !isTime || c.Dialect.MariaDB && c.Dialect.RoundsTimes() {
		return nil
	}
	out.Append(arrow.Timestamp(at.Truncate(c.resolution()).UnixMicro()))
	return out.NewArray()
}
