package values

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/wire"
)

// CanSpell reports whether Literal and Cast know the column's type.
func CanSpell(c ddl.Column) bool {
	switch FamilyOf(c) {
	case Integer, Real, Decimal, Year, Date, DateTime, Timestamp, Time, Text, Bytes, Enum, JSON:
		return true
	default:
		return false
	}
}

// Literal returns SQL that behaves in an expression as the column does when it holds a cell of the log. Nil is NULL.
func (c *Codec) Literal(cell []byte, f Format) (string, error) {
	def := *c.Definition
	value := "NULL"
	if cell != nil {
		var err error
		value, err = c.spell(cell, f)
		if err != nil {
			return "", err
		}
	}
	switch FamilyOf(def) {
	case Integer, Year:
		return castToInteger(def, value), nil
	case Real:
		return "(" + value + ")", nil
	case Enum:
		return castToText(def, value), nil
	default:
		return Cast(def, value), nil
	}
}

func (c *Codec) spell(cell []byte, f Format) (string, error) {
	def := *c.Definition
	switch FamilyOf(def) {
	case Integer:
		if def.Unsigned {
			return strconv.FormatUint(littleEndian(cell), 10), nil
		}
		return strconv.FormatInt(signed(littleEndian(cell), len(cell)), 10), nil
	case Real:
		if len(cell) == 4 {
			return strconv.FormatFloat(float64(math.Float32frombits(uint32(littleEndian(cell)))), 'e', -1, 64), nil
		}
		return strconv.FormatFloat(math.Float64frombits(littleEndian(cell)), 'e', -1, 64), nil
	case Decimal:
		digits, err := appendPackedDecimal(nil, cell, f.Length, f.Scale)
		return string(digits), err
	case Year:
		return strconv.Itoa(int(c.year(cell))), nil
	case Date, DateTime:
		return "'" + string(f.dateReader()(cell).appendTo(nil, true, 6)) + "'", nil
	case Timestamp:
		if f.timestampReader()(cell) == 0 {
			return "'0000-00-00'", nil
		}
		return "FROM_UNIXTIME(" + c.Epoch(cell, f) + ")", nil
	case Time:
		return "'" + string(appendTime(nil, f.timeReader()(cell), 6)) + "'", nil
	case Enum:
		if littleEndian(cell) == 0 {
			return "''", nil
		}
		label, err := c.Label(int(min(littleEndian(cell), math.MaxInt32)) - 1)
		return wire.Literal(label), err
	case JSON:
		document, err := c.appendJSON(nil, cell)
		return wire.Literal(string(document)), err
	default:
		return spellString(def, cell, f)
	}
}

func spellString(def ddl.Column, cell []byte, f Format) (_ string, err error) {
	if f.Compressed {
		cell, err = inflateColumn(nil, cell)
	}
	if def.Type == "binary" {
		cell = appendPadded(nil, cell, def.Length)
	}
	return fmt.Sprintf("X'%x'", cell), err
}

// Epoch returns SQL for the UNIX_TIMESTAMP of a TIMESTAMP's cell of the log.
func (c *Codec) Epoch(cell []byte, f Format) string {
	if cell == nil {
		return "NULL"
	}
	return Epoch(int64(f.timestampReader()(cell)), c.Definition.Length)
}

// Epoch returns SQL for the seconds since 1970, with that many fraction digits.
func Epoch(micros int64, digits int) string {
	text := fmt.Sprintf("%d.%06d", micros/microsPerSecond, micros%microsPerSecond)
	return strings.TrimSuffix(text[:len(text)-6+digits], ".")
}

// Cast returns SQL for the value of an expression once it is stored in the column. A TIMESTAMP becomes its reading on the session's clock.
func Cast(c ddl.Column, sql string) string {
	switch FamilyOf(c) {
	case Integer, Year:
		least, greatest := integerRange(c)
		return castToInteger(c, fmt.Sprintf("LEAST(GREATEST(CAST(%s AS DECIMAL(65, 0)), %d), %d)", sql, least, greatest))
	case Real:
		if c.Length > 0 {
			return fmt.Sprintf("ROUND((%s) + 0e0, %d)", sql, c.Scale)
		}
		return "((" + sql + ") + 0e0)"
	case Decimal:
		return fmt.Sprintf("CAST(%s AS DECIMAL(%d, %d))", sql, c.Length, c.Scale)
	case Date:
		return "CAST(" + sql + " AS DATE)"
	case DateTime, Timestamp:
		return fmt.Sprintf("CAST(%s AS DATETIME(%d))", sql, c.Length)
	case Time:
		return fmt.Sprintf("CAST(%s AS TIME(%d))", sql, c.Length)
	case Enum:
		labels := make([]string, len(c.Labels))
		for i, label := range c.Labels {
			labels[i] = wire.Literal(label)
		}
		// The server takes a label, or else a label's number.
		return castToText(c, fmt.Sprintf("COALESCE(ELT(FIELD(CONVERT(%s USING utf8mb4), %s), %[2]s), ELT(%[1]s, %[2]s))", sql, strings.Join(labels, ", ")))
	case JSON:
		return "CAST(" + sql + " AS JSON)"
	default:
		if c.Length > 0 {
			return fmt.Sprintf("LEFT(%s, %d)", castToText(c, sql), c.Length)
		}
		return castToText(c, sql)
	}
}

func integerRange(c ddl.Column) (least, greatest *big.Int) {
	bits := map[string]uint{"tinyint": 8, "smallint": 16, "year": 16, "mediumint": 24, "int": 32, "bigint": 64}[c.Type]
	one, least := big.NewInt(1), new(big.Int)
	if !c.Unsigned {
		bits--
		least.Neg(least.Lsh(one, bits))
	}
	greatest = new(big.Int).Lsh(one, bits)
	return least, greatest.Sub(greatest, one)
}

func castToInteger(c ddl.Column, sql string) string {
	if c.Unsigned {
		return "CAST(" + sql + " AS UNSIGNED)"
	}
	return "CAST(" + sql + " AS SIGNED)"
}

func castToText(c ddl.Column, sql string) string {
	switch {
	case c.Charset == "":
		return "CAST(" + sql + " AS BINARY)"
	case c.Collation == "":
		return fmt.Sprintf("CONVERT(%s USING %s)", sql, ddl.Quote(c.Charset))
	}
	return fmt.Sprintf("(CONVERT(%s USING %s) COLLATE %s)", sql, ddl.Quote(c.Charset), ddl.Quote(c.Collation))
}

// InUTC returns SQL for the DATETIME that a TIMESTAMP reads as in UTC, whatever the session's zone. A zero becomes NULL.
func InUTC(timestamp string) string {
	return "TIMESTAMPADD(MICROSECOND, NULLIF(UNIX_TIMESTAMP(" + timestamp + "), 0) * 1000000, TIMESTAMP '1970-01-01 00:00:00')"
}

// FitsInUTC is FitsResult for a result in which each TIMESTAMP has gone through InUTC.
func (c *Codec) FitsInUTC(t byte) bool {
	if FamilyOf(*c.Definition) == Timestamp {
		return t == mysql.MYSQL_TYPE_DATETIME
	}
	return c.FitsResult(t)
}

// Narrow returns a result's cell of a Cast as the column itself would give it. SQL computes only in doubles.
func (c *Codec) Narrow(cell []byte) []byte {
	if c.Definition.Type != "float" || len(cell) != 8 {
		return cell
	}
	return binary.LittleEndian.AppendUint32(nil, math.Float32bits(float32(math.Float64frombits(littleEndian(cell)))))
}
