package expression

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"lakesync/schema"
)

var typeNames = map[string]schema.Kind{
	"STRING": schema.String, "VARCHAR": schema.String, "CHAR": schema.String, "TEXT": schema.String, "BOOLEAN": schema.Boolean,
	"TINYINT": schema.Int, "SMALLINT": schema.Int, "INT": schema.Int, "INTEGER": schema.Int, "BIGINT": schema.Long,
	"FLOAT": schema.Float, "REAL": schema.Float, "DOUBLE": schema.Double, "DOUBLE PRECISION": schema.Double,
	"DECIMAL": schema.Decimal, "NUMERIC": schema.Decimal, "BYTES": schema.Binary, "BINARY": schema.Binary, "VARBINARY": schema.Binary,
	"DATE": schema.Date, "TIME": schema.Time, "TIMESTAMP": schema.Timestamp, "DATETIME": schema.Timestamp, "TIMESTAMP WITHOUT TIME ZONE": schema.Timestamp,
	"TIMESTAMP_LTZ": schema.Instant, "TIMESTAMP WITH LOCAL TIME ZONE": schema.Instant,
}

// smallIntegers has the largest value of the types that a target holds as an int.
var smallIntegers = map[string]int64{"TINYINT": math.MaxInt8, "SMALLINT": math.MaxInt16}

// parseType takes a name in upper case. Only a decimal's parameters count, since a target's texts and times have none.
func parseType(name string, parameters []int32) (t schema.Type, err error) {
	kind, known := typeNames[name]
	if !known {
		return t, fmt.Errorf("unknown type %s; there are %s", name, strings.Join(slices.Sorted(maps.Keys(typeNames)), ", "))
	}
	if kind != schema.Decimal {
		return kind.Type(), nil
	}
	digits := []int32{10, 0}
	copy(digits, parameters)
	if digits[0] < 1 || digits[0] > schema.MaxPrecision || digits[1] > digits[0] {
		return t, fmt.Errorf("a DECIMAL has from 1 to %d digits, and no more than those after the point", schema.MaxPrecision)
	}
	return schema.DecimalType(digits[0], digits[1]), nil
}

// cast is CAST, or with tries TRY_CAST, which gives NULL for a value that cannot be converted.
func (b *binder) cast(v *Value, words []string, parameters []int32, tries bool) (*Value, error) {
	name := strings.ToUpper(strings.Join(words, " "))
	to, err := parseType(name, parameters)
	if err != nil {
		return nil, err
	}
	most := smallIntegers[name]
	return b.derive(fmt.Sprint("CAST ", to, most, tries), []*Value{v}, func() (*Value, error) {
		input := *v
		if v.isJSON {
			input = *unquotedJSON(v)
		}
		input.Volatile = true // or convert would take a literal that does not fit for a mistake
		converted, err := b.convert(&input, to)
		if err != nil {
			return nil, err
		}
		result := &Value{Type: to, Millis: converted.Millis, read: converted.read}
		if most > 0 {
			result = apply1(to, result, func(n int64) (int64, error) {
				if n > most || n < -most-1 {
					return 0, errOutOfRange(name)
				}
				return n, nil
			})
		}
		if tries {
			result.read = result.read.nullOnFailure(v.read)
		}
		result.OneToOne = !tries && keepsApart(v, to)
		return result, nil
	})
}

// keepsApart reports whether different values stay different in another type.
func keepsApart(v *Value, to schema.Type) bool {
	switch to.Kind {
	case schema.String, schema.Binary:
		return !v.is(schema.Instant) && !v.isJSON // an hour on the clock may repeat
	case schema.Int, schema.Long:
		return v.is(schema.Boolean, schema.Int, schema.Long) || v.is(schema.Decimal) && v.Type.Scale == 0
	case schema.Decimal:
		return v.is(schema.Int, schema.Long, schema.Decimal) && v.Type.Scale <= to.Scale
	default:
		return v.Type == to
	}
}
