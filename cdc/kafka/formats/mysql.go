package formats

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/charmap"

	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/values"
	"lakesync/schema"
)

// mysqlColumn reads the values of a MySQL type as Canal writes them. A type that is unknown is text.
func (p *Parser) mysqlColumn(name, declared string) Column {
	if strings.EqualFold(declared, "decimal") {
		declared = "decimal(38, 18)"
	}
	definition := ddl.ParseType(declared)
	described, _ := values.Describe(definition, p.mappingOf(name))
	c := plainColumn(described.Type)
	if definition.IsBool() && described.Type.Kind == schema.Boolean {
		return tinyInt(name)
	}
	switch values.FamilyOf(definition) {
	case values.Timestamp: // the message has a clock's reading, and no zone
		c, described.Millis = plainColumn(schema.Timestamp.Type()), definition.Length <= 3
	case values.Bytes:
		c = columnOf(schema.Binary.Type(), latin1)
	case values.Text:
		if described.Type.Kind == schema.Binary {
			c = columnOf(described.Type, func(v Value) ([]byte, error) { return v.Text(), nil })
		}
	case values.Bit:
		if definition.Length > 1 {
			c = p.bitColumn(name, definition.Length, func(v Value) ([]byte, error) {
				n, err := strconv.ParseUint(string(v.Text()), 10, 64)
				return binary.BigEndian.AppendUint64(nil, n), errors.Unwrap(err)
			})
		}
	case values.Enum:
		c = textOf(func(v Value) (string, error) { return enumLabel(definition.Labels, string(v.Text())), nil })
	case values.Set:
		c = listOf(schema.StringList, func(v Value) ([]string, error) { return setLabels(definition.Labels, v) })
	case values.Geometry:
		c = textOf(func(v Value) (string, error) {
			stored, err := latin1(v)
			if err != nil {
				return "", err
			}
			return values.GeoJSON(stored)
		})
	default:
	}
	c.Name, c.Millis, c.IsJSON = name, described.Millis, described.IsJSON
	return c
}

func latin1(v Value) ([]byte, error) { return charmap.ISO8859_1.NewEncoder().Bytes(v.Text()) }

func enumLabel(labels []string, text string) string {
	if place, err := strconv.Atoi(text); err == nil && labels != nil && 0 <= place && place <= len(labels) {
		return slices.Concat([]string{""}, labels)[place]
	}
	return text
}

func setLabels(all []string, v Value) (chosen []string, err error) {
	mask, ok := new(big.Int).SetString(string(v.Text()[:min(len(v.Text()), 21)]), 10)
	if !ok || all == nil {
		return labels(v)
	}
	for i, label := range all {
		if mask.Bit(i) == 1 { // also of a mask that Java has made negative
			chosen = append(chosen, label)
		}
	}
	return chosen, nil
}

// bitColumn gives a number, with its highest byte first, the length of a BIT column.
func (p *Parser) bitColumn(name string, bits int, parse func(Value) ([]byte, error)) Column {
	const mostBits = 1 << 16 // beyond it, the length stands for any
	sized := func(v Value) ([]byte, error) {
		number, err := parse(v)
		if err != nil || bits <= 0 || bits > mostBits {
			return number, err
		}
		if n := new(big.Int).SetBytes(number); n.BitLen() <= bits {
			return n.FillBytes(make([]byte, (bits+7)/8)), nil
		}
		return nil, errRange
	}
	if !p.mappingOf(name).ToString {
		return columnOf(schema.Binary.Type(), sized)
	}
	return textOf(func(v Value) (string, error) {
		number, err := sized(v)
		return fmt.Sprintf("%0*b", min(max(bits, 0), 8*len(number)), new(big.Int).SetBytes(number)), err
	})
}
