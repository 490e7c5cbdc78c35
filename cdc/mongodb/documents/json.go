// Package documents turns MongoDB's values into the texts that a target stores. It does no I/O.
package documents

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/go-faster/jx"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"lakesync/schema"
)

// Value is one of BSON. It shares the bytes of its document.
type Value = bsoncore.Value

// Fields yields the names and values of a document, or of an array. The server has validated it.
func Fields(document []byte) iter.Seq2[[]byte, Value] {
	return func(yield func([]byte, Value) bool) {
		for rest := document[4 : len(document)-1]; len(rest) > 0; {
			end := 1 + bytes.IndexByte(rest[1:], 0)
			value, after, ok := bsoncore.ReadValue(rest[end+1:], bsoncore.Type(rest[0]))
			if !ok {
				panic("the server has sent a document that is not BSON") // to go on would lose its other fields
			}
			if !yield(rest[1:end], value) {
				return
			}
			rest = after
		}
	}
}

// StringBytes returns the content of a string, a symbol or some code.
func StringBytes(v Value) []byte { return v.Data[4 : len(v.Data)-1] }

// Dialect is a way to write BSON as compact JSON. Neither of the driver's ways is one of these.
type Dialect int

const (
	// Strict is the first version of MongoDB's extended JSON, which Paimon stores.
	Strict Dialect = iota
	// Lossless is the second version, in its relaxed form. Unlike that form it marks each 64-bit integer, so every value is read back in its own type.
	Lossless
	// canonical is Lossless with one text for all values that MongoDB takes for equal.
	canonical
)

// Append adds the JSON of a value. It is valid UTF-8 if the value's texts are.
func (d Dialect) Append(out []byte, v Value) []byte {
	if d == canonical && v.IsNumber() {
		return appendCanonicalNumber(out, v)
	}
	switch v.Type {
	case bsoncore.TypeString:
		return appendQuoted(out, StringBytes(v))
	case bsoncore.TypeInt32:
		return strconv.AppendInt(out, int64(v.Int32()), 10)
	case bsoncore.TypeInt64:
		return appendLong(out, v.Int64())
	case bsoncore.TypeDouble:
		return appendDouble(out, v.Double())
	case bsoncore.TypeDecimal128:
		return appendWrapped(out, "$numberDecimal", bson.NewDecimal128(v.Decimal128()).String())
	case bsoncore.TypeBoolean:
		return strconv.AppendBool(out, v.Boolean())
	case bsoncore.TypeNull:
		return append(out, "null"...)
	case bsoncore.TypeEmbeddedDocument:
		return d.AppendDocument(out, v.Data, nil)
	case bsoncore.TypeArray:
		return d.appendArray(out, v.Data)
	case bsoncore.TypeObjectID:
		return appendObjectID(out, v.Data)
	case bsoncore.TypeDateTime:
		return d.appendDate(out, v.DateTime())
	default:
		return d.appendRare(out, v)
	}
}

// AppendDocument is Append for a document. leavesOut, if set, is asked about each of its own fields.
func (d Dialect) AppendDocument(out, document []byte, leavesOut func(name []byte) bool) []byte {
	out = append(out, '{')
	start := len(out)
	for name, value := range Fields(document) {
		if leavesOut != nil && leavesOut(name) {
			continue
		}
		if len(out) > start {
			out = append(out, ',')
		}
		out = d.Append(append(appendQuoted(out, name), ':'), value)
	}
	return append(out, '}')
}

func (d Dialect) appendArray(out, array []byte) []byte {
	out = append(out, '[')
	start := len(out)
	for _, value := range Fields(array) {
		if len(out) > start {
			out = append(out, ',')
		}
		out = d.Append(out, value)
	}
	return append(out, ']')
}

func (d Dialect) appendDate(out []byte, millis int64) []byte {
	out = append(out, `{"$date":`...)
	switch at := time.UnixMilli(millis).UTC(); {
	case d == Strict:
		out = strconv.AppendInt(out, millis, 10)
	case millis >= 0 && at.Year() <= 9999:
		out = append(at.AppendFormat(append(out, '"'), time.RFC3339Nano), '"')
	default:
		out = appendLong(out, millis)
	}
	return append(out, '}')
}

func (d Dialect) appendRare(out []byte, v Value) []byte {
	quoted := func(text string) []byte { return appendQuoted(nil, []byte(text)) }
	switch v.Type {
	case bsoncore.TypeBinary:
		subtype, data := v.Binary()
		layout := `{"$binary":{"base64":"%s","subType":"%02x"}}`
		if d == Strict {
			layout = `{"$binary":"%s","$type":"%02X"}`
		}
		return fmt.Appendf(out, layout, base64.StdEncoding.AppendEncode(nil, data), subtype)
	case bsoncore.TypeRegex:
		pattern, options := v.Regex()
		layout := `{"$regularExpression":{"pattern":%s,"options":%s}}`
		if d == Strict {
			layout = `{"$regex":%s,"$options":%s}`
		}
		return fmt.Appendf(out, layout, quoted(pattern), quoted(options))
	case bsoncore.TypeDBPointer:
		collection, id := v.DBPointer()
		layout := `{"$dbPointer":{"$ref":%s,"$id":%s}}`
		if d == Strict {
			layout = `{"$ref":%s,"$id":%s}`
		}
		return fmt.Appendf(out, layout, quoted(collection), appendObjectID(nil, id[:]))
	case bsoncore.TypeTimestamp:
		seconds, increment := v.Timestamp()
		return fmt.Appendf(out, `{"$timestamp":{"t":%d,"i":%d}}`, seconds, increment)
	case bsoncore.TypeSymbol:
		if d == canonical {
			return appendQuoted(out, StringBytes(v))
		}
		return appendWrapped(out, "$symbol", v.Symbol())
	case bsoncore.TypeJavaScript:
		return appendWrapped(out, "$code", v.JavaScript())
	case bsoncore.TypeCodeWithScope:
		code, scope := v.CodeWithScope()
		return fmt.Appendf(out, `{"$code":%s,"$scope":%s}`, quoted(code), d.AppendDocument(nil, scope, nil))
	case bsoncore.TypeMinKey:
		return append(out, `{"$minKey":1}`...)
	case bsoncore.TypeMaxKey:
		return append(out, `{"$maxKey":1}`...)
	default: // Fields has let no unknown type through
		return append(out, `{"$undefined":true}`...)
	}
}

func appendQuoted(out, text []byte) []byte {
	if !slices.ContainsFunc(text, func(b byte) bool { return b < ' ' || b == '"' || b == '\\' }) { // a jx.Writer costs an allocation
		return append(append(append(out, '"'), text...), '"')
	}
	w := jx.Writer{Buf: out}
	w.ByteStr(text)
	return w.Buf
}

func appendWrapped(out []byte, wrapper, text string) []byte {
	out = append(append(append(out, `{"`...), wrapper...), `":`...)
	return append(appendQuoted(out, []byte(text)), '}')
}

func appendLong(out []byte, n int64) []byte {
	return append(strconv.AppendInt(append(out, `{"$numberLong":"`...), n, 10), `"}`...)
}

func appendObjectID(out, id []byte) []byte {
	return append(hex.AppendEncode(append(out, `{"$oid":"`...), id), `"}`...)
}

// appendDouble always writes a point, by which a reader tells a double from an integer.
func appendDouble(out []byte, f float64) []byte {
	switch {
	case math.IsNaN(f):
		return appendWrapped(out, "$numberDouble", "NaN")
	case math.IsInf(f, 1):
		return appendWrapped(out, "$numberDouble", "Infinity")
	case math.IsInf(f, -1):
		return appendWrapped(out, "$numberDouble", "-Infinity")
	}
	return append(out, schema.FormatFloat(f, 64)...)
}
