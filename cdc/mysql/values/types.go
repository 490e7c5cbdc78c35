// Package values turns MySQL's cells into Arrow values. A cell comes from a
// result row of the copy or from a row event of the binlog, and gives the same
// value either way.
package values

import (
	"fmt"

	"github.com/go-mysql-org/go-mysql/mysql"

	"lakesync/cdc/mysql/ddl"
	"lakesync/schema"
)

// Family is a group of MySQL types whose cells are read alike.
type Family int

// The families.
const (
	Integer Family = iota + 1
	Real
	Decimal
	Bit
	Year
	Date
	DateTime
	Timestamp
	Time
	Text
	Bytes
	Enum
	Set
	JSON
	Geometry
	Vector
	UUID
	Inet
)

type typeInfo struct {
	family Family
	// logged is the type's code in a table map.
	logged byte
}

var types = map[string]typeInfo{
	"tinyint":   {Integer, mysql.MYSQL_TYPE_TINY},
	"smallint":  {Integer, mysql.MYSQL_TYPE_SHORT},
	"mediumint": {Integer, mysql.MYSQL_TYPE_INT24},
	"int":       {Integer, mysql.MYSQL_TYPE_LONG},
	"bigint":    {Integer, mysql.MYSQL_TYPE_LONGLONG},
	"float":     {Real, mysql.MYSQL_TYPE_FLOAT},
	"double":    {Real, mysql.MYSQL_TYPE_DOUBLE},
	"decimal":   {Decimal, mysql.MYSQL_TYPE_NEWDECIMAL},
	"bit":       {Bit, mysql.MYSQL_TYPE_BIT},

	"year":      {Year, mysql.MYSQL_TYPE_YEAR},
	"date":      {Date, mysql.MYSQL_TYPE_DATE},
	"datetime":  {DateTime, mysql.MYSQL_TYPE_DATETIME2},
	"timestamp": {Timestamp, mysql.MYSQL_TYPE_TIMESTAMP2},
	"time":      {Time, mysql.MYSQL_TYPE_TIME2},

	"char":       {Text, mysql.MYSQL_TYPE_STRING},
	"varchar":    {Text, mysql.MYSQL_TYPE_VARCHAR},
	"tinytext":   {Text, mysql.MYSQL_TYPE_BLOB},
	"text":       {Text, mysql.MYSQL_TYPE_BLOB},
	"mediumtext": {Text, mysql.MYSQL_TYPE_BLOB},
	"longtext":   {Text, mysql.MYSQL_TYPE_BLOB},
	"binary":     {Bytes, mysql.MYSQL_TYPE_STRING},
	"varbinary":  {Bytes, mysql.MYSQL_TYPE_VARCHAR},
	"tinyblob":   {Bytes, mysql.MYSQL_TYPE_BLOB},
	"blob":       {Bytes, mysql.MYSQL_TYPE_BLOB},
	"mediumblob": {Bytes, mysql.MYSQL_TYPE_BLOB},
	"longblob":   {Bytes, mysql.MYSQL_TYPE_BLOB},
	"enum":       {Enum, mysql.MYSQL_TYPE_ENUM},
	"set":        {Set, mysql.MYSQL_TYPE_SET},
	"json":       {JSON, mysql.MYSQL_TYPE_JSON},
	"vector":     {Vector, mysql.MYSQL_TYPE_VECTOR},

	"geometry":           {Geometry, mysql.MYSQL_TYPE_GEOMETRY},
	"point":              {Geometry, mysql.MYSQL_TYPE_GEOMETRY},
	"linestring":         {Geometry, mysql.MYSQL_TYPE_GEOMETRY},
	"polygon":            {Geometry, mysql.MYSQL_TYPE_GEOMETRY},
	"multipoint":         {Geometry, mysql.MYSQL_TYPE_GEOMETRY},
	"multilinestring":    {Geometry, mysql.MYSQL_TYPE_GEOMETRY},
	"multipolygon":       {Geometry, mysql.MYSQL_TYPE_GEOMETRY},
	"geometrycollection": {Geometry, mysql.MYSQL_TYPE_GEOMETRY},

	"uuid":  {UUID, mysql.MYSQL_TYPE_STRING},
	"inet4": {Inet, mysql.MYSQL_TYPE_STRING},
	"inet6": {Inet, mysql.MYSQL_TYPE_STRING},
}

// FamilyOf returns the family of a column's type, or zero for an unknown type.
func FamilyOf(c ddl.Column) Family { return types[c.Type].family }

// Describe returns what a column becomes.
func Describe(c ddl.Column, options schema.TypeOptions) (schema.Column, error) {
	t := typeOf(c, options)
	if t.Kind == "" {
		return schema.Column{}, fmt.Errorf("column %s has the unknown type %s; leave it out with --excluding_columns", c.Name, c.Type)
	}
	return schema.Column{Name: c.Name, Type: t, Comment: c.Comment, Millis: c.Type == "datetime" && c.Length <= 3, IsJSON: FamilyOf(c) == JSON}, nil
}

func typeOf(c ddl.Column, options schema.TypeOptions) schema.Type {
	var kind schema.Kind
	either := func(condition bool, then, otherwise schema.Kind) {
		kind = otherwise
		if condition {
			kind = then
		}
	}
	switch FamilyOf(c) {
	case Integer:
		if c.Type == "bigint" && c.Unsigned && !options.UnsignedBigIntAsLong {
			return schema.DecimalType(20, 0)
		}
		either(c.Type == "bigint" || c.Unsigned && (c.Type == "int" || c.Type == "mediumint"), schema.Long, schema.Int)
		either(c.IsBool() && !c.Numeric && !options.TinyIntAsNumber, schema.Boolean, kind)
	case Real:
		either(c.Type == "float", schema.Float, schema.Double)
	case Decimal:
		if c.Length <= schema.MaxPrecision {
			return schema.DecimalType(int32(c.Length), int32(c.Scale))
		}
		kind = schema.String
	case Bit:
		either(options.ToString, schema.String, schema.Binary)
		either(c.Length == 1, schema.Boolean, kind)
	case Year:
		kind = schema.Int
	case Date:
		kind = schema.Date
	case DateTime:
		kind = schema.Timestamp
	case Timestamp:
		kind = schema.Instant
	case Time:
		either(options.TimeOfDay, schema.Time, schema.String)
	case Text:
		either(c.Type == "longtext" && options.LongTextAsBytes, schema.Binary, schema.String)
	case Bytes:
		kind = schema.Binary
	case Set:
		kind = schema.StringList
	case Vector:
		kind = schema.FloatList
	case Enum, JSON, Geometry, UUID, Inet:
		kind = schema.String
	}
	return kind.Type()
}
