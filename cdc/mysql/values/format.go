package values

import (
	"fmt"

	"github.com/go-mysql-org/go-mysql/mysql"

	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/wire"
)

// MariaDB's codes for compressed columns.
const (
	typeCompressedBlob    = 140
	typeCompressedVarchar = 141
)

// Format is how the row events of a table hold one column.
type Format struct {
	Type byte
	// A cell has a length prefix of Prefix bytes, or else is Size bytes long.
	Prefix, Size int
	// Length and Scale are as in a ddl.Column, for decimals and times.
	Length, Scale int
	Compressed    bool
}

// ReadFormat reads the metadata that a table map has for a column of type t.
func ReadFormat(t byte, metadata *wire.Cursor) (Format, error) {
	f := Format{Type: t}
	next := func() int { return int(metadata.Uint(1)) }
	prefixFor := func(maxBytes int) int { return 1 + min(maxBytes>>8, 1) }
	switch t {
	case mysql.MYSQL_TYPE_TINY, mysql.MYSQL_TYPE_YEAR:
		f.Size = 1
	case mysql.MYSQL_TYPE_SHORT:
		f.Size = 2
	case mysql.MYSQL_TYPE_INT24, mysql.MYSQL_TYPE_DATE, mysql.MYSQL_TYPE_NEWDATE, mysql.MYSQL_TYPE_TIME:
		f.Size = 3
	case mysql.MYSQL_TYPE_LONG, mysql.MYSQL_TYPE_TIMESTAMP:
		f.Size = 4
	case mysql.MYSQL_TYPE_LONGLONG, mysql.MYSQL_TYPE_DATETIME:
		f.Size = 8
	case mysql.MYSQL_TYPE_FLOAT, mysql.MYSQL_TYPE_DOUBLE:
		f.Size = next()
	case mysql.MYSQL_TYPE_NEWDECIMAL:
		f.Length, f.Scale = next(), next()
		if f.Scale > f.Length {
			return f, wire.ErrMalformed
		}
		f.Size = packedDecimalSize(f.Length, f.Scale)
	case mysql.MYSQL_TYPE_BIT:
		f.Size = min(next(), 1) + next()
	case mysql.MYSQL_TYPE_TIME2, mysql.MYSQL_TYPE_TIMESTAMP2, mysql.MYSQL_TYPE_DATETIME2:
		f.Length = next()
		if f.Length > 6 {
			return f, wire.ErrMalformed
		}
		f.Size = wholeSecondSizes[t] + (f.Length+1)/2
	case mysql.MYSQL_TYPE_VARCHAR, typeCompressedVarchar:
		f.Type, f.Prefix, f.Compressed = mysql.MYSQL_TYPE_VARCHAR, prefixFor(int(metadata.Uint(2))), t == typeCompressedVarchar
	case mysql.MYSQL_TYPE_BLOB, mysql.MYSQL_TYPE_GEOMETRY, mysql.MYSQL_TYPE_JSON, mysql.MYSQL_TYPE_VECTOR:
		f.Prefix = next()
	case typeCompressedBlob:
		f.Type, f.Prefix, f.Compressed = mysql.MYSQL_TYPE_BLOB, next(), true
	case mysql.MYSQL_TYPE_STRING:
		// The first byte is the real type, with two inverted high bits of the length.
		first, low := next(), next()
		f.Type = byte(first | 0x30)
		if f.Type == mysql.MYSQL_TYPE_STRING {
			f.Prefix = prefixFor((^first&0x30)<<4 | low)
		} else {
			f.Size = low
		}
	case typeTypedArray:
		// The hidden column of a multi-valued index: JSON, after its element's metadata.
		if element := byte(next()); element == mysql.MYSQL_TYPE_VARCHAR {
			metadata.Bytes(3)
		} else if _, err := ReadFormat(element, metadata); err != nil {
			return f, err
		}
		f.Prefix = 4
	default:
		return f, fmt.Errorf("a column has the unknown type code %d", t)
	}
	if f.Prefix > 4 || f.Prefix+f.Size == 0 {
		return f, wire.ErrMalformed
	}
	return f, metadata.Err()
}

const typeTypedArray = 20

var wholeSecondSizes = map[byte]int{mysql.MYSQL_TYPE_TIME2: 3, mysql.MYSQL_TYPE_TIMESTAMP2: 4, mysql.MYSQL_TYPE_DATETIME2: 5}

// oldTemporal gives the type code from before MySQL 5.6.4, which tables keep until they are rebuilt.
var oldTemporal = map[byte]byte{
	mysql.MYSQL_TYPE_TIME2:      mysql.MYSQL_TYPE_TIME,
	mysql.MYSQL_TYPE_TIMESTAMP2: mysql.MYSQL_TYPE_TIMESTAMP,
	mysql.MYSQL_TYPE_DATETIME2:  mysql.MYSQL_TYPE_DATETIME,
}

// hiresSizes gives, by the digits of the fraction, the size of a cell in MariaDB 5.3's formats. Tables
// have those if they are older than 10.1, or were made under mysql56_temporal_format=OFF.
var hiresSizes = map[byte][7]int{
	mysql.MYSQL_TYPE_TIME:      {3, 4, 4, 5, 5, 5, 6},
	mysql.MYSQL_TYPE_TIMESTAMP: {4, 5, 5, 6, 6, 7, 7},
	mysql.MYSQL_TYPE_DATETIME:  {8, 6, 6, 7, 7, 7, 8},
}

// Completed adds what only a column's definition tells: the fraction of a time in MariaDB 5.3's
// formats, which a table map gives the code of a time without one.
func (f Format) Completed(def ddl.Column) Format {
	sizes, isOld := hiresSizes[f.Type]
	if isOld && f.Type == oldTemporal[types[def.Type].logged] && def.Length < len(sizes) {
		f.Length, f.Size = def.Length, sizes[def.Length]
	}
	return f
}

// Fits reports whether a column of this definition is logged in format f.
func (c *Codec) Fits(f Format) bool {
	def := *c.Definition
	logged := types[def.Type].logged
	switch old, temporal := oldTemporal[logged]; {
	case temporal:
		return (f.Type == logged || f.Type == old) && f.Length == def.Length
	case logged == mysql.MYSQL_TYPE_NEWDECIMAL:
		return f.Type == logged && f.Length == def.Length && f.Scale == def.Scale
	case logged == mysql.MYSQL_TYPE_BIT:
		return f.Type == logged && f.Size == (def.Length+7)/8
	case logged == mysql.MYSQL_TYPE_VECTOR: // MariaDB's is a VARBINARY
		return f.Type == logged || f.Type == mysql.MYSQL_TYPE_VARCHAR
	}
	return f.Type == logged
}

// FitsResult reports whether a column of this definition has protocol type t in a result.
func (c *Codec) FitsResult(t byte) bool {
	logged := types[c.Definition.Type].logged
	switch FamilyOf(*c.Definition) {
	case DateTime, Timestamp, Time:
		return t == oldTemporal[logged]
	case Text, Bytes, Enum, Set, UUID, Inet:
		return mysql.MYSQL_TYPE_ENUM <= t && t <= mysql.MYSQL_TYPE_STRING
	case Vector:
		return t == logged || t == mysql.MYSQL_TYPE_VAR_STRING || t == mysql.MYSQL_TYPE_VARCHAR
	default:
		return t == logged
	}
}
