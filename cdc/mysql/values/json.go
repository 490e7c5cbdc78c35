package values

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"lakesync/cdc/mysql/wire"
)

// The value types of MySQL's binary JSON.
const (
	jsonSmallObject = iota
	jsonLargeObject
	jsonSmallArray
	jsonLargeArray
	jsonLiteral
	jsonInt16
	jsonUint16
	jsonInt32
	jsonUint32
	jsonInt64
	jsonUint64
	jsonDouble
	jsonString
	jsonOpaque = 15
)

// maxJSONDepth is the server's own limit.
const maxJSONDepth = 100

var jsonScalarSizes = [...]int{
	jsonLiteral: 1, jsonInt16: 2, jsonUint16: 2, jsonInt32: 4, jsonUint32: 4, jsonInt64: 8, jsonUint64: 8, jsonDouble: 8,
}

// appendJSON prints a binary JSON document byte for byte as the server does.
func (c *Codec) appendJSON(text, document []byte) ([]byte, error) {
	if len(document) == 0 { // what a NOT NULL column gets when it is given nothing
		return append(text, "null"...), nil
	}
	bare, err := c.BareDoubles()
	if err != nil {
		return nil, err
	}
	p := jsonPrinter{text: text, budget: len(document), bareDoubles: bare}
	err = p.value(document[0], document[1:], 0)
	return p.text, err
}

// escapingControls mends the JSON of MySQL 5.7, which does not escape U+001F, nor the line breaks
// that it puts into a long binary value. No server prints either outside a string.
func escapingControls(next decoder) decoder {
	escaper := strings.NewReplacer("\n", `\n`, "\x1f", `\u001f`)
	return func(text []byte) error {
		if bytes.IndexByte(text, '\n') >= 0 || bytes.IndexByte(text, 0x1F) >= 0 {
			text = []byte(escaper.Replace(string(text)))
		}
		return next(text)
	}
}

type jsonPrinter struct {
	text []byte
	// budget bounds the values and string bytes printed: in a damaged document,
	// many offsets could point at the same large part.
	budget int

	bareDoubles bool
}

func (p *jsonPrinter) value(kind byte, data []byte, depth int) error {
	p.budget--
	if p.budget < 0 || depth > maxJSONDepth {
		return wire.ErrMalformed
	}
	in := wire.Cursor{Rest: data}
	switch kind {
	case jsonSmallObject, jsonLargeObject, jsonSmallArray, jsonLargeArray:
		return p.container(kind, data, depth)
	case jsonLiteral:
		p.text = append(p.text, [...]string{"null", "true", "false"}[in.Uint(1)%3]...)
	case jsonInt16, jsonInt32, jsonInt64:
		p.text = strconv.AppendInt(p.text, signed(in.Uint(jsonScalarSizes[kind]), jsonScalarSizes[kind]), 10)
	case jsonUint16, jsonUint32, jsonUint64:
		p.text = strconv.AppendUint(p.text, in.Uint(jsonScalarSizes[kind]), 10)
	case jsonDouble:
		p.text = appendJSONDouble(p.text, math.Float64frombits(in.Uint(8)), p.bareDoubles)
	case jsonString:
		p.quote(readJSONBytes(&in))
	case jsonOpaque:
		if err := p.opaque(byte(in.Uint(1)), readJSONBytes(&in)); err != nil {
			return err
		}
	default:
		return wire.ErrMalformed
	}
	return in.Err()
}

func readJSONBytes(in *wire.Cursor) []byte {
	size, n := binary.Uvarint(in.Rest)
	if n <= 0 {
		return in.Bytes(-1)
	}
	in.Bytes(n)
	return in.Bytes(int(size))
}

// container prints an object or array: a count and a size, a table of keys, a
// table of values, and then what the offsets in those point at.
func (p *jsonPrinter) container(kind byte, data []byte, depth int) error {
	isObject, width := kind <= jsonLargeObject, 2<<(kind&1)
	values := wire.Cursor{Rest: data}
	count := int(values.Uint(width))
	values.Bytes(width)
	brackets, keys := "[]", wire.Cursor{}
	if isObject {
		brackets, keys.Rest = "{}", values.Bytes(count*(width+2))
	}
	at := func(offset uint64) []byte { return data[min(offset, uint64(len(data))):] }

	p.text = append(p.text, brackets[0])
	for i := range count {
		if i > 0 {
			p.text = append(p.text, ", "...)
		}
		if isObject {
			key := wire.Cursor{Rest: at(keys.Uint(width))}
			p.quote(key.Bytes(int(keys.Uint(2))))
			if key.Err() != nil {
				return wire.ErrMalformed
			}
			p.text = append(p.text, ": "...)
		}
		kind, item := byte(values.Uint(1)), values.Bytes(width)
		if inline := jsonLiteral <= kind && kind <= jsonDouble && jsonScalarSizes[kind] <= width; !inline {
			item = at(littleEndian(item))
		}
		if values.Err() != nil {
			return wire.ErrMalformed
		}
		if err := p.value(kind, item, depth+1); err != nil {
			return err
		}
	}
	p.text = append(p.text, brackets[1])
	return values.Err()
}

var jsonEscapes = [256]byte{'"': '"', '\\': '\\', '\b': 'b', '\f': 'f', '\n': 'n', '\r': 'r', '\t': 't'}

func (p *jsonPrinter) quote(s []byte) {
	p.budget -= len(s)
	p.text = append(p.text, '"')
	for _, c := range s {
		switch {
		case jsonEscapes[c] != 0:
			p.text = append(p.text, '\\', jsonEscapes[c])
		case c < ' ':
			p.text = fmt.Appendf(p.text, `\u%04x`, c)
		default:
			p.text = append(p.text, c)
		}
	}
	p.text = append(p.text, '"')
}

// opaque prints an SQL value that was put into a document.
func (p *jsonPrinter) opaque(sqlType byte, data []byte) (err error) {
	p.budget -= len(data)
	in := wire.Cursor{Rest: data}
	switch sqlType {
	case mysql.MYSQL_TYPE_NEWDECIMAL:
		precision, scale := int(in.Uint(1)), int(in.Uint(1))
		p.text, err = appendPackedDecimal(p.text, in.Rest, precision, scale)
		return err
	case mysql.MYSQL_TYPE_TIME:
		p.text = append(appendTime(append(p.text, '"'), unpackTime(int64(in.Uint(8)), 3), 6), '"')
	case mysql.MYSQL_TYPE_DATE, mysql.MYSQL_TYPE_DATETIME, mysql.MYSQL_TYPE_TIMESTAMP:
		packed := in.Uint(8)
		m := unpackMoment(packed>>24, packed&(1<<24-1))
		p.text = append(m.appendTo(append(p.text, '"'), sqlType != mysql.MYSQL_TYPE_DATE, 6), '"')
	default:
		const bytesPerLine = 57
		p.text = fmt.Appendf(p.text, `"base64:type%d:`, sqlType)
		for ; len(data) > bytesPerLine; data = data[bytesPerLine:] {
			p.text = append(base64.StdEncoding.AppendEncode(p.text, data[:bytesPerLine]), `\n`...)
		}
		p.text = append(base64.StdEncoding.AppendEncode(p.text, data), '"')
	}
	return in.Err()
}

// appendJSONDouble prints the shortest digits that identify f. The server
// takes an exponent only where plain digits would need over fifteen zeros' room.
func appendJSONDouble(text []byte, f float64, bare bool) []byte {
	const plainDigits = 15
	var scratch [32]byte
	mantissa, exponent, _ := bytes.Cut(strconv.AppendFloat(scratch[:0], f, 'e', -1, 64), []byte("e"))
	power, _ := strconv.Atoi(string(exponent))
	_, fraction, _ := bytes.Cut(mantissa, []byte("."))
	hasFraction := len(fraction) > power
	if power < -plainDigits || power >= plainDigits && !hasFraction {
		return strconv.AppendInt(append(append(text, mantissa...), 'e'), int64(power), 10)
	}
	text = strconv.AppendFloat(text, f, 'f', -1, 64)
	if !hasFraction && !bare {
		text = append(text, ".0"...)
	}
	return text
}
