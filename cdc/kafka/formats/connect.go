package formats

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/shopspring/decimal"

	"lakesync/cdc/mysql/values"
	"lakesync/schema"
)

// connectSchema is a type of Kafka Connect, as its JSON converter writes it.
type connectSchema struct {
	Type       string            `json:"type"`
	Fields     []connectSchema   `json:"fields,omitempty"`
	Items      *connectSchema    `json:"items,omitempty"`
	Optional   bool              `json:"optional"`
	Name       string            `json:"name,omitempty"`
	Version    int               `json:"version,omitempty"`
	Parameters map[string]string `json:"parameters,omitempty"`
	Field      string            `json:"field,omitempty"`
}

// The names that are both read and written.
const (
	connectDecimal         = "org.apache.kafka.connect.data.Decimal"
	debeziumDate           = "io.debezium.time.Date"
	debeziumJSON           = "io.debezium.data.Json"
	debeziumMicroTime      = "io.debezium.time.MicroTime"
	debeziumMicroTimestamp = "io.debezium.time.MicroTimestamp"
	debeziumZonedTimestamp = "io.debezium.time.ZonedTimestamp"
	// ownList marks an array of lakesync's, which becomes a list whatever its items. Most of Debezium's become text.
	ownList            = "lakesync.List"
	scaleParameter     = "scale"
	precisionParameter = "connect.decimal.precision"
)

func (s connectSchema) number(parameter string) int {
	n, _ := strconv.ParseInt(s.Parameters[parameter], 10, 32) // zero stands for none
	return int(n)
}

func (s connectSchema) isEnvelope() bool {
	return slices.ContainsFunc(s.Fields, func(f connectSchema) bool { return f.Type == "struct" && (f.Field == "after" || f.Field == "source") })
}

// rowColumns returns those of an envelope's rows.
func (p *Parser) rowColumns(envelope connectSchema) []Column {
	for _, image := range envelope.Fields {
		if image.Field == "after" || image.Field == "before" {
			return p.columnsOf(image)
		}
	}
	return nil
}

func (p *Parser) columnsOf(row connectSchema) (columns []Column) {
	if len(row.Fields) > MaxColumns {
		p.failf("its schema has more than %d columns", MaxColumns)
		return nil
	}
	for _, field := range row.Fields {
		c := p.connectColumn(field)
		c.Name, c.Comment = field.Field, field.Parameters[declaredPrefix+"comment"]
		c.IsJSON = field.Name == debeziumJSON
		c.hasPlaceholder = field.Items != nil && field.Items.hasPlaceholder()
		columns = append(columns, c)
	}
	return columns
}

var connectKinds = map[string]schema.Kind{
	"boolean": schema.Boolean, "int8": schema.Int, "int16": schema.Int, "int32": schema.Int, "int64": schema.Long,
	"float": schema.Float, "float32": schema.Float, "double": schema.Double, "float64": schema.Double,
}

func (p *Parser) connectColumn(s connectSchema) Column {
	name := strings.TrimPrefix(strings.TrimPrefix(s.Name, "io.debezium."), "org.apache.kafka.connect.")
	if c, ok := p.declaredColumn(s); ok {
		return c
	} else if c, ok := p.temporalColumn(name, s); ok {
		return c
	}
	switch item := cmp.Or(s.Items, &connectSchema{}); {
	case s.Name == connectDecimal:
		return connectDecimals(cmp.Or(s.number(precisionParameter), schema.MaxPrecision), s.number(scaleParameter))
	case name == "data.VariableScaleDecimal":
		return textOf(variableScale)
	case name == "data.Bits":
		return p.bitColumn(s.Field, s.number("length"), func(v Value) ([]byte, error) {
			lowestFirst, err := fromBase64(v)
			slices.Reverse(lowestFirst)
			return lowestFirst, err
		})
	case name == "data.EnumSet":
		return listOf(schema.StringList, labels)
	case strings.HasPrefix(name, "data.geometry."):
		return textOf(geometry)
	case s.Type == "bytes":
		return columnOf(schema.Binary.Type(), fromBase64)
	case s.Name == ownList && item.Items == nil:
		return listOfColumn(p.connectColumn(*item))
	case s.Type == "array" && item.Type == "string":
		return arrayOf(schema.StringList, func(v Value) (string, error) { return string(v.Text()), nil })
	case s.Type == "array" && connectKinds[item.Type] == schema.Float:
		return arrayOf(schema.FloatList, float)
	}
	return plainColumn(connectKinds[s.Type].Type())
}

const declaredPrefix = "__debezium.source.column."

// declaredColumn goes by the source's own type, where Debezium passes it on and has lost some of it.
func (p *Parser) declaredColumn(s connectSchema) (Column, bool) {
	declared, length, scale := strings.ToUpper(s.Parameters[declaredPrefix+"type"]), s.number(declaredPrefix+"length"), s.number(declaredPrefix+"scale")
	declared = strings.TrimSuffix(declared, " ZEROFILL")
	switch {
	case (declared == "TINYINT" && length == 1 || declared == "BOOL" || declared == "BOOLEAN") && connectKinds[s.Type] == schema.Int && !p.mappingOf(s.Field).TinyIntAsNumber:
		return tinyInt(s.Field), true
	case declared == "MEDIUMINT UNSIGNED":
		return plainColumn(schema.Long.Type()), true
	case declared == "BIGINT UNSIGNED" && s.Name == connectDecimal:
		return connectDecimals(20, 0), true
	case declared == "BIGINT UNSIGNED" && !p.mappingOf(s.Field).UnsignedBigIntAsLong:
		return decimalColumn(schema.DecimalType(20, 0), func(v Value) (decimal.Decimal, error) {
			wrapped, err := integer(v)
			return decimal.NewFromUint64(uint64(wrapped)), err
		}), true
	case (strings.HasPrefix(declared, "DECIMAL") || declared == "NUMERIC") && s.Type == "string" && fitsDecimal(length, scale):
		return plainColumn(schema.DecimalType(int32(length), int32(scale))), true
	}
	return Column{}, false
}

func (p *Parser) temporalColumn(name string, s connectSchema) (c Column, ok bool) {
	switch name {
	case "time.Date", "data.Date":
		c = columnOf(schema.Date.Type(), days)
	case "time.Timestamp", "data.Timestamp":
		c = timestamps(time.Millisecond)
		c.Millis = true
	case "time.MicroTimestamp":
		c = timestamps(time.Microsecond)
	case "time.NanoTimestamp":
		c = timestamps(time.Nanosecond)
	case "time.Time", "data.Time":
		c = p.times(time.Millisecond, 3, s)
	case "time.MicroTime":
		c = p.times(time.Microsecond, 6, s)
	case "time.NanoTime":
		c = p.times(time.Nanosecond, 9, s)
	case "time.ZonedTimestamp":
		c = plainColumn(schema.Instant.Type())
	case "time.IsoDate":
		c = plainColumn(schema.Date.Type())
	case "time.IsoTimestamp":
		c = plainColumn(schema.Timestamp.Type())
	}
	return c, c.Append != nil
}

// micros reads a count of units, and drops what is finer than Iceberg keeps.
func micros(v Value, unit time.Duration) (int64, error) {
	n, err := integer(v)
	if unit == time.Nanosecond {
		return time.Unix(0, n).UnixMicro(), err
	} else if factor := unit.Microseconds(); math.MinInt64/factor <= n && n <= math.MaxInt64/factor {
		return n * factor, err
	}
	return 0, errRange
}

// times are text as MySQL prints it, since they may be negative, or longer than a day.
func (p *Parser) times(unit time.Duration, digits int, s connectSchema) Column {
	if p.mappingOf(s.Field).TimeOfDay {
		return columnOf(schema.Time.Type(), func(v Value) (arrow.Time64, error) {
			n, err := micros(v, unit)
			if n < 0 || n >= (24*time.Hour).Microseconds() {
				err = schema.Remap(errors.New("it is no time of day"), schema.DefaultMapping)
			}
			return arrow.Time64(n), err
		})
	}
	fewest := digits
	if s.Parameters[declaredPrefix+"type"] == "TIME" {
		fewest = min(max(s.number(declaredPrefix+"length"), 0), digits)
	}
	return textOf(func(v Value) (string, error) {
		n, err := integer(v)
		sign, size := "", uint64(n)
		if n < 0 {
			sign, size = "-", -size
		}
		seconds, fraction := size/uint64(time.Second/unit), fmt.Sprintf("%0*d", digits, size%uint64(time.Second/unit))
		fraction = fraction[:max(fewest, len(strings.TrimRight(fraction, "0")))]
		return strings.TrimSuffix(fmt.Sprintf("%s%02d:%02d:%02d.%s", sign, seconds/3600, seconds/60%60, seconds%60, fraction), "."), err
	})
}

func fromBase64(v Value) ([]byte, error) {
	data, err := base64.StdEncoding.AppendDecode([]byte{}, v.Text())
	if err != nil {
		return nil, errors.New("it is not base64")
	}
	return data, nil
}

func fitsDecimal(precision, scale int) bool {
	return 0 < precision && precision <= schema.MaxPrecision && 0 <= scale && scale <= precision
}

// connectDecimals reads both the bytes of the unscaled number, and the number of decimal.format=NUMERIC.
func connectDecimals(precision, scale int) Column {
	parse := func(v Value) (decimal.Decimal, error) {
		if !v.isString() {
			return number(v)
		}
		data, err := fromBase64(v)
		return unscaled(data, scale, err)
	}
	if fitsDecimal(precision, scale) {
		return decimalColumn(schema.DecimalType(int32(precision), int32(scale)), parse)
	}
	return textOf(func(v Value) (string, error) {
		n, err := parse(v)
		if err != nil {
			return "", err
		}
		return n.StringFixed(int32(min(max(scale, int(-n.Exponent()), 0), mostDigits))), nil
	})
}

// unscaled reads two's complement, as Java's BigInteger writes it.
func unscaled(data []byte, scale int, err error) (decimal.Decimal, error) {
	if err == nil && (len(data) > mostDigits || scale > mostDigits || scale < -mostDigits) {
		err = errRange
	}
	if err != nil {
		return decimal.Zero, err
	}
	n := new(big.Int).SetBytes(data)
	if len(data) > 0 && data[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(data))))
	}
	return decimal.NewFromBigInt(n, int32(-scale)), nil
}

func variableScale(v Value) (string, error) {
	var parts struct {
		Scale int
		Value []byte
	}
	err := json.Unmarshal(v, &parts)
	n, err := unscaled(parts.Value, parts.Scale, err)
	return n.StringFixed(max(-n.Exponent(), 0)), err
}

func geometry(v Value) (string, error) {
	var parts struct {
		WKB  []byte
		SRID uint32
	}
	if err := json.Unmarshal(v, &parts); err != nil {
		return "", err
	}
	const withSRID = 0x20 // in the last byte of the type, as PostGIS has it
	if wkb := parts.WKB; len(wkb) >= 9 && wkb[4] == withSRID {
		parts.WKB = slices.Concat(wkb[:4], []byte{0}, wkb[9:])
	}
	return values.GeoJSON(append(binary.LittleEndian.AppendUint32(nil, parts.SRID), parts.WKB...))
}
