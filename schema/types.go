// Package schema describes source tables and the targets made from them:
// types, selection, naming, computed columns and evolution. It does no I/O.
package schema

import (
	"fmt"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
)

// Kind is a family of values. Its text is part of the stored state.
type Kind string

// The kinds, named as Iceberg names them.
const (
	Boolean    Kind = "boolean"
	Int        Kind = "int"
	Long       Kind = "long"
	Float      Kind = "float"
	Double     Kind = "double"
	Decimal    Kind = "decimal"
	Date       Kind = "date"
	Time       Kind = "time"
	Timestamp  Kind = "timestamp"   // a wall-clock reading
	Instant    Kind = "timestamptz" // a point on the time line
	String     Kind = "string"
	Binary     Kind = "binary"
	Variant    Kind = "variant" // only a target has it
	StringList Kind = "list<string>"
	FloatList  Kind = "list<float>"
)

// MaxPrecision is the number of digits in Iceberg's widest decimal.
const MaxPrecision = 38

// Type is the type of a column. Only decimals, and lists of them, have a precision and a scale.
type Type struct {
	Kind      Kind  `json:"kind"`
	Precision int32 `json:"precision,omitempty"`
	Scale     int32 `json:"scale,omitempty"`
}

// Type returns the type of a kind that has no parameters.
func (k Kind) Type() Type { return Type{Kind: k} }

// DecimalType returns the decimal type with the given digits.
func DecimalType(precision, scale int32) Type {
	return Type{Kind: Decimal, Precision: precision, Scale: scale}
}

func (t Type) String() string {
	if t.IsList() {
		return "list<" + t.Element().String() + ">"
	} else if t.Kind == Decimal {
		return fmt.Sprintf("decimal(%d, %d)", t.Precision, t.Scale)
	}
	return string(t.Kind)
}

// IsList reports whether the values are lists.
func (t Type) IsList() bool { return strings.HasPrefix(string(t.Kind), "list<") }

// List returns the type of lists of t, which is no list itself. An element may be NULL.
func (t Type) List() Type { return Type{"list<" + t.Kind + ">", t.Precision, t.Scale} }

// Element is the inverse of List.
func (t Type) Element() Type { return Type{t.Kind[len("list<") : len(t.Kind)-1], t.Precision, t.Scale} }

// Arrow returns the type that the values have in memory.
func (t Type) Arrow() arrow.DataType {
	switch t.Kind {
	case Boolean:
		return arrow.FixedWidthTypes.Boolean
	case Int:
		return arrow.PrimitiveTypes.Int32
	case Long:
		return arrow.PrimitiveTypes.Int64
	case Float:
		return arrow.PrimitiveTypes.Float32
	case Double:
		return arrow.PrimitiveTypes.Float64
	case Decimal:
		return &arrow.Decimal128Type{Precision: t.Precision, Scale: t.Scale}
	case Date:
		return arrow.FixedWidthTypes.Date32
	case Time:
		return arrow.FixedWidthTypes.Time64us
	case Timestamp:
		return &arrow.TimestampType{Unit: arrow.Microsecond}
	case Instant:
		return arrow.FixedWidthTypes.Timestamp_us
	case String, Variant:
		return arrow.BinaryTypes.String
	case Binary:
		return arrow.BinaryTypes.Binary
	default:
		return arrow.ListOf(t.Element().Arrow())
	}
}

// Promotes reports whether Iceberg reads files of type t as the wider type.
func (t Type) Promotes(wider Type) bool {
	if t.Kind == Decimal && wider.Kind == Decimal {
		return t.Scale == wider.Scale && t.Precision <= wider.Precision
	}
	return t == wider || t.Kind == Int && wider.Kind == Long || t.Kind == Float && wider.Kind == Double
}

// Widest returns the narrowest type that holds every value of a and of b.
// Types of different families have only their text in common: the result is
// then a string, and related is false.
func Widest(a, b Type) (widest Type, related bool) {
	switch {
	case a.Promotes(b):
		return b, true
	case b.Promotes(a):
		return a, true
	case a.Kind == Decimal && b.Kind == Decimal:
		scale := max(a.Scale, b.Scale)
		if precision := max(a.Precision-a.Scale, b.Precision-b.Scale) + scale; precision <= MaxPrecision {
			return DecimalType(precision, scale), true
		}
	}
	return String.Type(), false
}

func isInteger(t Type) bool { return t.Kind == Int || t.Kind == Long }

// WidestOfColumn is Widest for the types that one column of a database has had, or has in several shards.
// There a boolean is a small integer that has so far held only 0 and 1.
func WidestOfColumn(a, b Type) (widest Type, related bool) {
	switch {
	case a.Kind == Boolean && isInteger(b):
		return b, true
	case b.Kind == Boolean && isInteger(a):
		return a, true
	}
	return Widest(a, b)
}
