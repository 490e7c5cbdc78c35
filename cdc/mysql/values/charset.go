package values

import (
	"errors"
	"sync"
	"unicode/utf16"
	"unicode/utf8"
)

// Character is how the server reads one code of a character set.
type Character struct {
	Rune rune
	// Exact is set if the rune converts back to this code, and so to no other.
	Exact bool
}

func (c Character) fidelity() Fidelity {
	switch {
	case c.Exact:
		return Exact
	case c.Rune == '?':
		return Lossy
	}
	return Ambiguous
}

// Block is the characters whose codes differ only in their last byte.
type Block [256]Character

// Charset converts text to UTF-8 as the server would. It is safe for concurrent use.
//
// The tables of legacy character sets come from the server itself, a block at
// a time: general libraries lack several of them, and map others differently.
type Charset struct {
	isUTF8 bool
	// unit reads a character of a Unicode encoding.
	unit func(text []byte) (r rune, size int)
	// ofPairs is the fidelity of a surrogate pair: Ambiguous if its character has a code of its own too.
	ofPairs Fidelity

	// size returns the bytes of the legacy character that text begins with.
	size   func(text []byte) int
	ask    func(prefix []byte) (*Block, error)
	blocks sync.Map // by prefix, as a big-endian number
}

var utf8Charset = &Charset{isUTF8: true, unit: utf8Unit, ofPairs: Ambiguous}

// NewCharset returns the character set that the server knows by name.
func NewCharset(name string, ask func(prefix []byte) (*Block, error)) *Charset {
	switch name {
	case "utf8mb4", "binary":
		return utf8Charset
	case "utf8mb3", "utf8":
		return &Charset{isUTF8: true, unit: utf8Unit}
	case "ucs2", "utf16":
		return &Charset{unit: fixedUnit(2, bigEndian)}
	case "utf16le":
		return &Charset{unit: fixedUnit(2, littleEndian)}
	case "utf32":
		return &Charset{unit: fixedUnit(4, bigEndian), ofPairs: Ambiguous}
	}
	return &Charset{size: characterSizes[name], ask: ask}
}

var characterSizes = map[string]func(text []byte) int{
	"big5": doubleByte, "euckr": doubleByte, "gb2312": doubleByte, "gbk": doubleByte,
	"sjis": shiftJIS, "cp932": shiftJIS, "ujis": eucJP, "eucjpms": eucJP,
	"gb18030": func(text []byte) int {
		if text[0] > 0x80 && len(text) > 1 && text[1] <= '9' {
			return 4
		}
		return doubleByte(text)
	},
}

func doubleByte(text []byte) int {
	if text[0] > 0x80 {
		return 2
	}
	return 1
}

func shiftJIS(text []byte) int {
	if halfWidthKana := 0xA0 <= text[0] && text[0] < 0xE0; halfWidthKana {
		return 1
	}
	return doubleByte(text)
}

func eucJP(text []byte) int {
	if text[0] == 0x8F {
		return 3
	}
	return doubleByte(text)
}

func fixedUnit(size int, read func([]byte) uint64) func([]byte) (rune, int) {
	return func(text []byte) (rune, int) {
		if len(text) < size {
			return -1, len(text)
		}
		return rune(read(text[:size])), size
	}
}

// utf8Unit also reads surrogates, which the servers let into their UTF-8.
func utf8Unit(text []byte) (rune, int) {
	r, size := utf8.DecodeRune(text)
	switch {
	case r != utf8.RuneError || size > 1:
		return r, size
	case len(text) >= 3 && text[0] == 0xED && text[1]&0xE0 == 0xA0 && text[2]&0xC0 == 0x80:
		return 0xD000 | rune(text[1]&0x3F)<<6 | rune(text[2]&0x3F), 3
	}
	return -1, size
}

var errNotUnicode = errors.New("the text is not valid Unicode")

// Fidelity says how much of a text its UTF-8 has.
type Fidelity int

// The fidelities, best first.
const (
	// Exact text is the only one that gives its UTF-8.
	Exact Fidelity = iota
	// Ambiguous text has a character for which its character set has another code too.
	Ambiguous
	// Lossy text has a code that is no character in Unicode, and that the server converts to a question mark.
	Lossy
)

// Decode appends text as UTF-8.
func (c *Charset) Decode(out, text []byte) ([]byte, Fidelity, error) {
	switch {
	case c.isUTF8 && utf8.Valid(text):
		return append(out, text...), Exact, nil
	case c.unit == nil:
		return c.decodeLegacy(out, text)
	}
	fidelity := Exact
	for len(text) > 0 {
		r, size := c.unit(text)
		// Clients that think in UTF-16 store an emoji as a surrogate pair, in any encoding that lets them.
		if utf16.IsSurrogate(r) {
			low, lowSize := c.unit(text[size:])
			if pair := utf16.DecodeRune(r, low); pair != utf8.RuneError {
				r, size, fidelity = pair, size+lowSize, c.ofPairs
			}
		}
		if !utf8.ValidRune(r) {
			return nil, Lossy, errNotUnicode
		}
		out, text = utf8.AppendRune(out, r), text[size:]
	}
	return out, fidelity, nil
}

func (c *Charset) decodeLegacy(out, text []byte) (decoded []byte, fidelity Fidelity, err error) {
	singles, err := c.block(nil)
	for err == nil && len(text) > 0 {
		size, block := 1, singles
		if c.size != nil {
			size = min(c.size(text), len(text))
		}
		if size > 1 {
			if block, err = c.block(text[:size-1]); err != nil {
				break
			}
		}
		character := block[text[size-1]]
		out, fidelity, text = utf8.AppendRune(out, character.Rune), max(fidelity, character.fidelity()), text[size:]
	}
	return out, fidelity, err
}

func (c *Charset) block(prefix []byte) (*Block, error) {
	id := bigEndian(prefix)
	if block, known := c.blocks.Load(id); known {
		return block.(*Block), nil
	}
	block, err := c.ask(prefix)
	if err == nil {
		c.blocks.Store(id, block)
	}
	return block, err
}
