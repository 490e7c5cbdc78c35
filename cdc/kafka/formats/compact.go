package formats

import (
	"encoding/binary"
	"math/bits"

	"github.com/go-faster/jx"
)

// Producers write JSON without spaces, and mostly with plain names, strings and integers. The functions here read
// that in under half the decoder's time: see BenchmarkEnvelope. They accept only what the decoder accepts, and
// read it as that does. On anything else they give up, and the decoder reads the text again or words its fault.
//
// Each takes the place at which something begins, and returns the place after it, or notCompact.
const notCompact = -1

// compactEnvelope is readEnvelope for a whole text without a schema, and reports whether it has read it.
func (p *Parser) compactEnvelope(text []byte, e *envelope) bool {
	if !hasAt(text, 0, '{') {
		return false
	}
	for at := 1; ; at++ {
		name, start := compactName(text, at)
		if start == notCompact || string(name) == "schema" || string(name) == "payload" {
			return false
		}
		if row := e.rowNamed(name); row != nil {
			*row, at = p.compactObject(text, start)
		} else if at = p.compactValue(text, start); at != notCompact {
			e.note(name, text[start:at])
		}
		e.members++
		if !hasAt(text, at, ',') {
			return hasAt(text, at, '}') && at+1 == len(text)
		}
	}
}

// compactObject is nextObject for null, or for an object that has some fields.
func (p *Parser) compactObject(text []byte, at int) (row Row, end int) {
	if !hasAt(text, at, '{') {
		return nil, literalEnd(text, at, "null")
	}
	fields, first := p.fields, len(p.fields)
	for len(fields)-first < MaxColumns {
		name, start := compactName(text, at+1)
		if start == notCompact {
			break
		}
		if at = p.compactValue(text, start); at == notCompact {
			break
		}
		fields = append(fields, Field{name, text[start:at]})
		if hasAt(text, at, '}') {
			p.fields = fields
			return fields[first:len(fields):len(fields)], at + 1
		}
		if !hasAt(text, at, ',') {
			break
		}
	}
	return nil, notCompact
}

// compactName also passes the colon.
func compactName(text []byte, at int) (name []byte, end int) {
	if !hasAt(text, at, '"') {
		return nil, notCompact
	}
	quote := plainTextEnd(text, at+1)
	if !hasAt(text, quote, '"') || !hasAt(text, quote+1, ':') {
		return nil, notCompact
	}
	return text[at+1 : quote], quote + 2
}

// compactValue leaves it to the caller to check what follows.
func (p *Parser) compactValue(text []byte, at int) (end int) {
	if at >= len(text) {
		return notCompact
	}
	switch first := text[at]; {
	case first == '"':
		if quote := plainTextEnd(text, at+1); hasAt(text, quote, '"') {
			return quote + 1
		}
	case first == 'n':
		return literalEnd(text, at, "null")
	case '0' <= first && first <= '9':
		end = at + 1
		for first != '0' && end < len(text) && text[end]-'0' <= 9 {
			end++
		}
		if hasAt(text, end, ',') || hasAt(text, end, '}') {
			return end
		}
	case first <= ' ':
		return notCompact
	}
	return p.decodedValueEnd(text, at)
}

// decodedValueEnd has the decoder read a single value.
func (p *Parser) decodedValueEnd(text []byte, at int) int {
	p.decoder.ResetBytes(text[at:])
	isNested := p.decoder.Next() == jx.Object || p.decoder.Next() == jx.Array
	value, err := p.decoder.Raw()
	if err != nil || isNested && len(value) > MaxDepth { // a longer one may be too deep together with what surrounds it
		return notCompact
	}
	return at + len(value)
}

func hasAt(text []byte, at int, c byte) bool { return uint(at) < uint(len(text)) && text[at] == c }

func literalEnd(text []byte, at int, literal string) int {
	if end := at + len(literal); end <= len(text) && string(text[at:end]) == literal {
		return end
	}
	return notCompact
}

// plainTextEnd returns the place of the next quote, backslash or control character, or the text's length.
func plainTextEnd(text []byte, at int) int {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	for ; at+8 <= len(text); at += 8 {
		// A subtraction sets the high bit of an ASCII byte that was too small. A borrow can only mark the bytes after that.
		word := binary.LittleEndian.Uint64(text[at:])
		marks := ((word ^ '"'*ones) - ones) | ((word ^ '\\'*ones) - ones) | (word - ' '*ones)
		if marks &= highBits &^ word; marks != 0 {
			return at + bits.TrailingZeros64(marks)/8
		}
	}
	for at < len(text) && text[at] != '"' && text[at] != '\\' && text[at] >= ' ' {
		at++
	}
	return at
}
